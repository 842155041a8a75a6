#!/usr/bin/env bash
# Usage: install_packages.sh [--list-missing] PACKAGE...
# Installs those of the Debian packages that are missing. 'a|b' is the first of the two that the
# distribution has. When nothing is missing it needs neither root nor the network.
set -euo pipefail

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

# Pattern-Only keeps apt from reading an unknown name as a regular expression.
is_available() {
  [[ $(LC_ALL=C apt-cache -o APT::Cmd::Pattern-Only=true policy "$1" 2>/dev/null) =~ Candidate:\ [0-9] ]]
}

# Prints the first alternative that can be had, or else the first, so that apt names it in its error.
choose() {
  local names name
  IFS='|' read -ra names <<<"$1"
  if ((${#names[@]} > 1)); then
    for name in "${names[@]}"; do
      if is_installed "$name" || is_available "$name"; then
        echo "$name"
        return
      fi
    done
  fi
  echo "${names[0]}"
}

find_missing() {
  local wanted name
  missing=()
  for wanted in "$@"; do
    name=$(choose "$wanted")
    is_installed "$name" || missing+=("$name")
  done
}

only_list=false
if [[ ${1-} == --list-missing ]]; then
  only_list=true
  shift
fi

if ! command -v dpkg-query >/dev/null; then
  echo "This system has no apt. Going on as if it had the equivalents of: $*" >&2
  exit 0
fi

find_missing "$@"
((${#missing[@]} > 0)) || exit 0
if $only_list; then
  echo "${missing[*]}"
  exit 0
fi

apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet -o DPkg::Lock::Timeout=300)
if [[ $(id -u) != 0 ]]; then
  if ! command -v sudo >/dev/null; then
    echo "Packages are missing and there is no sudo. As root, run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  apt=(sudo "${apt[@]}")
fi

# One unreachable repository fails the update, though the packages may all be in the others.
"${apt[@]}" update || echo "apt-get update failed; trying with the package lists at hand." >&2
find_missing "$@"
((${#missing[@]} > 0)) || exit 0

echo "Installing ${missing[*]}"
if ! "${apt[@]}" install --yes --no-install-recommends --no-remove "${missing[@]}"; then
  echo "To see why, or to let apt remove conflicting packages, run as root: apt-get install ${missing[*]}" >&2
  exit 1
fi
