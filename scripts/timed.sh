#!/usr/bin/env bash
# timed.sh PHASE COMMAND...: runs the command, and then prints how long it took, whether or not it failed.
TIMEFORMAT="== $1 took %0R s, and %0U + %0S s of processor time (user + system)"
shift
time "$@"
