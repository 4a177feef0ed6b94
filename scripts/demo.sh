#!/bin/sh
# Plays one turn in a temporary project: a guard blocks one write and allows another, and the run log shows both.
# The script engine stands in for the model, so this needs no account. Its tools and the guard really run.
set -eu
cd "$(dirname "$0")/.."
cargo build --locked
PATH="$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd):$PATH"
script="$PWD/config/demo.json"

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export WIREWARD_HOME="$folder/home"
mkdir "$folder/project"
cd "$folder/project"

show() {
    printf '\n$ %s\n' "$*"
    "$@"
}

cp "$script" demo.json
show wireward init
show wireward run --script demo.json --yolo "Set up this project"
show ls -A
show wireward log show
printf '\nThe record of the block, as it stands in events.jsonl:\n'
wireward log show --kind hook_resolved --json | sed -n 1p

test -e notes.md && test ! -e .env
