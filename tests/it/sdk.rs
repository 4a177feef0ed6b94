//! Kimi's unmodified Node SDK, with `executable` set to wireward.

use crate::support::*;

on_both_kimis!(the_node_sdk_works);

fn the_node_sdk_works(engine: Engine) {
    let world = World::new(
        engine,
        json!([[call("ci_status", json!({
            "job": "lint",
        })), shell("touch approved")], [{"text": "word ", "repeat": 5000, "delay_ms": 10}], [say("further")], [say("resumed")]]),
    );
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/sdk.mjs");
    let turns = Ran::of(
        world
            .command("node")
            .args([script, WIREWARD, &installed("E2E_NODE_MODULES")]),
        "",
    )
    .exits(0)
    .json();
    assert_eq!(
        turns,
        json!([
            ["finished", "also check the docs"],
            ["cancelled", "word"],
            ["finished", "further"],
            ["finished", "resumed"]
        ])
    );
    assert!(world.has("approved"));
    ["lint is green", "also check the docs", "further"]
        .iter()
        .for_each(|part| assert_has(world.model.heard(), part));
    assert_eq!(world.logged("run_started").len(), 2);
}
