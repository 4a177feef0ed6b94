#!/usr/bin/env bash
# Feeds shell lines to the policy under libFuzzer. No line is run. This needs `cargo install cargo-fuzz`.
# The argument is the time in seconds, by default 600. What fails is kept in fuzz/artifacts/.
set -euo pipefail
cd "$(dirname "$0")/.."
fuzz="$PWD/fuzz"

mkdir -p "$fuzz/corpus" "$fuzz/artifacts"
split -l 1 "$fuzz/seeds.txt" "$fuzz/corpus/seed-"
# The policy has no `unsafe` code, so it needs no sanitizer, and therefore no nightly Rust.
cargo fuzz build --sanitizer none --target-dir "$fuzz/target" policy

# Globs and recursive reads look at the folder that the fuzzer runs in, so it gets a small one.
project=$(mktemp -d)
trap 'rm -rf "$project"' EXIT
cd "$project"
mkdir .git src deploy
touch .env src/a.py deploy/a
fuzzer=$(echo "$fuzz"/target/*/release/policy)
"$fuzzer" -max_total_time="${1:-600}" -max_len=512 -timeout=20 \
    -artifact_prefix="$fuzz/artifacts/" "$fuzz/corpus"
