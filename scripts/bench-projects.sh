#!/usr/bin/env bash
# Makes the three projects that the benchmark builds, in the folder given. Each holds its dependencies, and needs no network.
set -euo pipefail
mkdir -p "$1"/{cargo/src,cargo/.cargo,npm,pytest}

cd "$1/cargo"
printf '[package]\nname = "app"\nedition = "2024"\n[dependencies]\nserde_json = "=1.0.157"\n[workspace]\n' >Cargo.toml
echo '#[test] fn prints() { assert_eq!(serde_json::json!([1]).to_string(), "[1]") }' >src/lib.rs
cargo vendor --quiet
printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\ndirectory = "vendor"\n' >.cargo/config.toml

# The package toolz ships its own tests.
python3 -m pip install --quiet --target "$1/pytest" pytest==8.4.2 toolz==1.0.0

cd "$1/npm"
echo '{"scripts": {"test": "tsc --strict --module nodenext --outDir out test.ts && node --test out/test.js"}}' >package.json
cat >test.ts <<'END'
import assert from "node:assert";
import test from "node:test";
import { z } from "zod";
test("parses", () => assert.equal(z.number().parse(1), 1));
END
npm install --silent --no-audit --no-fund typescript@5.9.3 @types/node@22 zod@4
