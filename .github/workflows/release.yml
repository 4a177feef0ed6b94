# Builds and tries the packages for each version tag, and keeps them with the run. It publishes nothing.
name: Release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  dist:
    # The packages are tried on the oldest Ubuntu that they are made for.
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Install Rust and bubblewrap
        run: |
          rustup toolchain install 1.95 --profile minimal --target aarch64-apple-darwin
          rustup default 1.95
          sudo apt-get update && sudo apt-get install -y bubblewrap
      - name: Check that the tag is the crate's version
        if: github.ref_type == 'tag'
        run: test "v$(cargo metadata --no-deps --format-version 1 | jq -r '.packages[0].version')" = "$GITHUB_REF_NAME"
      - run: cargo test --locked
      - run: scripts/check-macos.sh
      - run: scripts/dist.sh
      - uses: actions/upload-artifact@v6
        with:
          name: wireward
          path: dist
