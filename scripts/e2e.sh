#!/usr/bin/env bash
# Runs the tests that need the real Kimis. Only the model is scripted, on loopback.
# Arguments go to the test binary: `scripts/e2e.sh kimi_code` runs that engine's tests alone.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/kimis.sh
source scripts/kimis.sh
config/plugins/build.sh "$e2e/plugins"
export E2E_PLUGINS="$e2e/plugins"

# Only root can mount the small and the case-insensitive disks that a few tests need.
[ "$(id -u)" = 0 ] || set -- --skip needs_root "$@"
cargo test --locked --all-features --test it -- --ignored "$@"
