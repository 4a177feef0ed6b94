#!/bin/sh
# The seeded property tests at full length: 200 kill -9s, 10,000 hook requests, 200 interleavings
# and 50,000 damaged logs. Every loop is bounded.
set -eu
cd "$(dirname "$0")/.."
WIREWARD_SOAK=1 cargo test --locked --test it -- properties --nocapture "$@"
