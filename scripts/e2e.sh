#!/usr/bin/env bash
# Runs the tests that need the real Kimis. Only the model is scripted, on loopback.
# Arguments go to the test binary: `scripts/e2e.sh kimi_code` runs that engine's tests alone.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/kimis.sh
source scripts/kimis.sh
config/plugins/build.sh "$e2e/plugins"
export E2E_PLUGINS="$e2e/plugins"

cargo test --locked --all-features --test it -- --ignored "$@"
