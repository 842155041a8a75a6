#!/usr/bin/env bash
# Runs a compiler, and fails if it says that a kernel will be slow. ptxas only remarks on having made wgmma
# synchronous or ignored setmaxnreg, and no flag makes that an error.
set -uo pipefail

said=$("$@" 2>&1)
status=$?
[[ -z $said ]] || echo "$said" >&2
[[ $said != *"Potential Performance Loss"* && $said != *"is injected"* ]] && exit $status
exit 1
