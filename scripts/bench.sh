#!/usr/bin/env bash
# Measures each of wireward's costs beside its baseline, on a release build, and prints a Markdown table.
# Arguments pick groups: hook, policy, start, rates, memory, turns, stop, plugin. Linux only, as it reads /proc.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/kimis.sh
source scripts/kimis.sh

printf '| What | wireward | Baseline | Ratio | Target |\n|---|---|---|---|---|\n'
cargo bench --quiet --locked --bench floor -- "$@"
if [[ $# -eq 0 || " $* " == *" plugin "* ]]; then
    cargo bench --quiet --locked --features plugins --bench floor -- plugin
fi
