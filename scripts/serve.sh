#!/usr/bin/env bash
# Usage: [MODEL=name-or-folder] serve.sh TENON [FLAG...]
# Serves MODEL, or else the default model. Only the default ever falls back to another.
set -euo pipefail

default_model=HuggingFaceTB/SmolLM2-135M-Instruct
fallback_model=openai-community/gpt2

tenon=$1
shift

# `serve` downloads a named model by itself, and so honours flags such as --revision.
model=${MODEL:-}
if [[ -z $model ]]; then
  model=$default_model
  # The flags that say what to download, and where to.
  flags=("$@")
  where=()
  for i in "${!flags[@]}"; do
    case ${flags[i]} in
      --download[-_]dir=* | --revision=*) where+=("${flags[i]}") ;;
      --download[-_]dir | --revision) where+=("${flags[@]:i:2}") ;;
    esac
  done
  "$tenon" download "$model" "${where[@]}" >/dev/null || {
    status=$?
    ((status < 128)) || exit "$status" # Interrupted, rather than refused.
    echo "$default_model cannot be had here. Serving $fallback_model instead," \
      "which completes text but does not chat." >&2
    model=$fallback_model
  }
fi
exec "$tenon" serve "$model" "$@"
