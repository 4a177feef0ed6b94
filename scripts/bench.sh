#!/usr/bin/env bash
# Measures each of wireward's costs beside its baseline, on a release build, and prints a Markdown table.
# Arguments pick groups: verdicts, start, rates, memory, turns, stop. Linux only, as it reads /proc.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/kimis.sh
source scripts/kimis.sh

cargo bench --locked --all-features --bench floor -- "$@"
