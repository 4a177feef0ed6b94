#!/usr/bin/env bash
# Builds wireward for Linux on x86-64 with glibc 2.28 or later, and packs it into dist/ as an archive, an npm package
# and a wheel. Then installs and tries each. This needs Rust, Python and npm, and publishes nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/tools.sh
source scripts/tools.sh
with_zig

rm -rf dist
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# Maturin fails if the executable needs a newer glibc than the tag says.
maturin build --locked --release --zig --target x86_64-unknown-linux-gnu --compatibility manylinux_2_28 --out dist
python3 -m zipfile --extract dist/*.whl "$stage/wheel"

field() { cargo metadata --no-deps --format-version 1 | node -p "JSON.parse(fs.readFileSync(0)).packages[0].$1"; }
version=$(field version)
name="wireward-$version-linux-x86_64"
install -D "$stage"/wheel/*.data/scripts/wireward "$stage/$name/wireward"
cp -r README.md CHANGELOG.md docs "$stage/$name"
tar --create --gzip --owner=0 --group=0 --file "dist/$name.tar.gz" --directory "$stage" "$name"

# The package's command is the executable itself, so no Node starts with it and no script runs at the install.
cp packaging/package.json "$stage/$name"
npm pkg set --prefix "$stage/$name" version="$version" description="$(field description)"
npm pack --silent --pack-destination dist "$stage/$name"

scripts/try-dist.sh
