//! WASM plugins.

use crate::support::*;

fn plugin(path: &str, more: &str) -> String {
    format!("[[plugins]]\npath = \"{path}\"\n{more}\n")
}

fn with_the_example_guard(engine: Engine, turns: Value) -> World {
    let world = World::new(engine, turns);
    world.write("guard.wat", include_str!("../../config/plugins/guard.wat"));
    world.configure(&plugin("guard.wat", ""));
    world
}

#[cfg(not(feature = "plugins"))]
#[test]
fn a_build_without_plugins_blocks_and_says_how_to_get_them() {
    let world = with_the_example_guard(Engine::Script, json!([]));
    let mut daemon = world.daemon(&[]);
    let (action, reason) = daemon.hook("PreToolUse", "Shell", json!({}));
    assert!(
        action == "block" && reason.contains("--features plugins"),
        "{reason}"
    );
    assert_has(daemon.prompt("hi").fails(-32000), "--features plugins");
    assert_has(world.run(&["check"]).exits(1).stdout, "--features plugins");
}

#[cfg(feature = "plugins")]
mod with_the_feature;
