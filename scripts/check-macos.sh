#!/usr/bin/env bash
# Type-checks the crate for macOS, on Linux. Rust for that comes from rustup if it has the target, else from micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh

target=aarch64-apple-darwin
[ -d "$(rustc --print target-libdir --target $target)" ] || from_conda rust-macos rust=1.96.0 rust-std-$target=1.96.0
with_zig
CARGO_TARGET_DIR="$e2e/macos-target" cargo-zigbuild check --locked --target $target
