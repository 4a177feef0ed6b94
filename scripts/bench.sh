#!/usr/bin/env bash
# Measures each of wireward's costs beside its baseline, on a release build, and prints a Markdown table.
# Arguments pick groups, which benches/floor/main.rs lists. Linux only, as it reads /proc.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/kimis.sh
source scripts/kimis.sh

if [[ $# -eq 0 || " $* " == *" sandbox "* ]]; then
    [ -d "$e2e/codex" ] || npm install --silent --no-audit --no-fund --prefix "$e2e/codex" @openai/codex@0.177.3
    # The package's own launcher is a Node script, which would double the baseline.
    BENCH_CODEX=$(find "$e2e/codex" -type f -name codex -path '*/vendor/*')
    export BENCH_CODEX
fi

if [[ $# -eq 0 || " $* " == *" builds "* ]]; then
    export BENCH_PROJECTS="$e2e/projects"
    [ -d "$BENCH_PROJECTS" ] || scripts/bench-projects.sh "$BENCH_PROJECTS"
fi

printf '| What | wireward | Baseline | Ratio | Target |\n|---|---|---|---|---|\n'
cargo bench --quiet --locked --bench floor -- "$@"
if [[ $# -eq 0 || " $* " == *" plugin "* ]]; then
    cargo bench --quiet --locked --features plugins --bench floor -- hook plugin
fi
