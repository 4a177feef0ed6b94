#!/bin/sh
# Builds mask-secrets.wasm into the folder given, by default the current one. Needs Node and npm.
set -eu
source_folder=$(cd "$(dirname "$0")" && pwd)
mkdir -p "${1:-.}"
out=$(cd "${1:-.}" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cd "$work"
npm install --silent --no-audit --no-fund --prefix . assemblyscript@0.27.37 @extism/as-pdk@1.0.0
cp "$source_folder/mask-secrets.ts" .
# `abort=` turns a failed assertion into a trap, in place of an import that no host has. 904 notes every bounds check.
node_modules/.bin/asc mask-secrets.ts --optimize --pedantic --disableWarning 904 --use abort= \
    --outFile "$out/mask-secrets.wasm"
