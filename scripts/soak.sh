#!/bin/sh
# The seeded tests at full length: 200 kill -9s in a stream of events and 400 in commands, writes and checkpoints,
# 10,000 confined commands, 10,000 hook requests, 200 interleavings, 50,000 damaged logs, 1,500 undos of random
# changes, and mutated inputs for the parsers. Every loop is bounded. This needs bubblewrap.
set -eu
cd "$(dirname "$0")/.."
export WIREWARD_SOAK=1
cargo test --locked --test it -- properties endurance random_trees --include-ignored --nocapture
cargo test --locked --lib -- fuzz mutated
