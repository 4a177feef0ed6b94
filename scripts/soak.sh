#!/bin/sh
# The seeded tests at full length: 200 kill -9s, 10,000 hook requests, 200 interleavings, 50,000 damaged logs,
# and 1.8 million mutated inputs for the parsers. Every loop is bounded.
set -eu
cd "$(dirname "$0")/.."
export WIREWARD_SOAK=1
cargo test --locked --test it -- properties --nocapture
cargo test --locked --lib -- fuzz mutated
