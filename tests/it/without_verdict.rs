//! A blocked Stop means "keep working". So where no verdict is reached, a gate blocks and a Stop does not.

use rustix::process::Signal;

use crate::support::*;

fn world_with_hanging_hooks() -> World {
    let world = World::script();
    let hanging = |event| {
        hook(
            event,
            &format!("touch {event}-began; sleep 303"),
            "timeout = 300",
        )
    };
    world.configure(&["Stop", "PreToolUse"].map(hanging).concat());
    world
}

#[test]
fn when_the_daemon_is_stopped() {
    let world = world_with_hanging_hooks();
    let mut daemon = world.daemon(&[]);
    let stop = daemon.begin("hook", json!({"event": "Stop"}));
    let gate = daemon.begin("hook", json!({"event": "PreToolUse"}));
    wait_until("both hooks run", || {
        world.has("Stop-began") && world.has("PreToolUse-began")
    });
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.finish(&stop).reply["result"]["action"], "allow");
    assert_eq!(daemon.finish(&gate).reply["result"]["action"], "block");
}

#[test]
fn when_too_many_hook_requests_are_open() {
    let world = world_with_hanging_hooks();
    let mut daemon = world.daemon(&[]);
    for _ in 0..256 {
        daemon.begin("hook", json!({"event": "PreToolUse"}));
    }
    for (event, expected) in [("Stop", "allow"), ("PreToolUse", "block")] {
        let (action, reason) = daemon.hook(event, "", json!({}));
        assert_eq!(action, expected);
        assert_has(reason, "Too many hook requests");
    }
}

#[test]
fn when_wireward_hook_runs_out_of_time() {
    let world = world_with_hanging_hooks();
    let fire = |event: &str, code| {
        let payload = json!({"hook_event_name": event}).to_string();
        let ran = Ran::of(&mut world.wireward(&["hook", "--deadline=1"]), &payload).exits(code);
        assert_has(ran.stderr, "timed out");
    };
    fire("Stop", 0);
    fire("PreToolUse", 2);
}

#[test]
fn when_the_log_fails_in_mid_turn() {
    let world = World::script();
    world.configure(&hook("Stop", "rm -r ../wireward/sessions", ""));
    let turn = world.daemon(&[]).prompt("hello");
    assert_eq!(turn.text(), "hello");
    assert_has(turn.fails(-32603), "run log");
}
