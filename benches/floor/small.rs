//! The costs of one verdict and of starting up.

use std::fs::File;
use std::process::Command;

use crate::pipe::Pipe;
use crate::support::*;
use crate::{seconds, side_by_side, time_row};

pub fn bare(command: &mut Command) -> f64 {
    seconds(|| assert!(command.status().unwrap().success()))
}

fn guarded_by(file: &str, content: &str, config: &str) -> (World, Pipe) {
    let world = World::script();
    world.executable(file, content);
    world.configure(config);
    // Files that have only just changed are hashed again at each gate.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let daemon = Pipe::start(&mut world.wireward(&[]));
    (world, daemon)
}

fn verdict(daemon: &mut Pipe) -> f64 {
    let request = json!({
        "event": "PreToolUse", "target": "Shell", "input_data": {"tool_name": "Shell", "tool_input": {"command": "ls"}},
    });
    assert_eq!(daemon.call("hook", request)["reason"], "");
    daemon.round_trip
}

fn with_trivial_hook() -> (World, Pipe) {
    guarded_by(
        "guard.sh",
        "#!/bin/sh\nexit 0\n",
        &hook("PreToolUse", "./guard.sh", ""),
    )
}

pub fn hooks() {
    let (world, mut daemon) = with_trivial_hook();
    let mut script = world.command(world.path("guard.sh").to_str().unwrap());
    let times = side_by_side(3000, || verdict(&mut daemon), || bare(&mut script));
    time_row(
        if cfg!(feature = "plugins") {
            "A trivial hook, with plugins built in"
        } else {
            "A trivial hook, request to reply, logged"
        },
        times,
        "bare spawn and wait",
        1.3,
    );
}

pub fn safety_check() {
    let (_world, mut trivial) = with_trivial_hook();
    let (_world, mut checked) = guarded_by(
        "guard.sh",
        include_str!("../../config/hooks/safety-check.sh"),
        &hook("PreToolUse", "./guard.sh", ""),
    );
    let write = |daemon: &mut Pipe| {
        let input = json!({"tool_name": "WriteFile", "tool_input": {"path": "src/README.md", "content": "word\n".repeat(200)}});
        let request = json!({"event": "PreToolUse", "target": "WriteFile", "input_data": input});
        assert_eq!(daemon.call("hook", request)["action"], "allow");
        daemon.round_trip
    };
    let times = side_by_side(1000, || write(&mut checked), || write(&mut trivial));
    time_row("The default safety check", times, "the trivial hook", 3.0);
}

pub fn plugin() {
    if cfg!(feature = "plugins") {
        let (_world, mut daemon) = with_trivial_hook();
        let (_world, mut with_plugin) = guarded_by(
            "guard.wat",
            include_str!("../../config/plugins/guard.wat"),
            "[[plugins]]\npath = 'guard.wat'",
        );
        let times = side_by_side(3000, || verdict(&mut with_plugin), || verdict(&mut daemon));
        time_row(
            "A plugin's verdict, request to reply, logged",
            times,
            "the trivial hook",
            0.2,
        );
    }
}

/// From the spawn to the reply; the exit is not timed.
pub fn time_to_initialize(command: &mut Command) -> f64 {
    let mut daemon = None;
    seconds(|| daemon = Some(Pipe::start(command).greeted()))
}

pub fn start() {
    let world = World::script();
    world.run(&["init"]).exits(0);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let mut spawn_true = world.command(which::which("true").unwrap().to_str().unwrap());
    let times = side_by_side(
        500,
        || time_to_initialize(&mut world.wireward(&[])),
        || bare(&mut spawn_true),
    );
    time_row(
        "Spawn to the `initialize` reply, script engine",
        times,
        "spawning `true`",
        8.0,
    );
    let payload = json!({
        "hook_event_name": "PreToolUse", "session_id": "s", "cwd": world.project, "tool_name": "Shell",
        "tool_input": {},
    });
    let payload = world.write("../payload.json", &payload.to_string());
    let times = side_by_side(
        500,
        || {
            bare(
                world
                    .wireward(&["hook"])
                    .stdin(File::open(&payload).unwrap()),
            )
        },
        || bare(&mut spawn_true),
    );
    time_row(
        "`wireward hook` when nothing matches",
        times,
        "spawning `true`",
        8.0,
    );
}

const EVERYDAY_COMMANDS: [&str; 8] = [
    "ls -la",
    "git status --short && git diff --stat",
    "cd src && cat a.py | wc -l",
    "sed -n '1,40p' src/a.py",
    "grep -n main src/a.py",
    "find . -name '*.py' | sort",
    "mkdir -p src/new && touch src/new/a.py",
    "git add -A && git commit -m 'Fix it'",
];

/// The cost of the policy is what it adds to a request that is read, logged and answered either way.
pub fn policy() {
    let (_world, mut with_presets) = guarded_by(
        "src/a.py",
        "",
        "approvals.presets = ['read-only', 'workspace', 'secrets', 'destructive']",
    );
    let (_world, mut without) = guarded_by("src/a.py", "", "approvals.presets = []");
    let judge = |daemon: &mut Pipe, command: Option<&&str>| {
        let payload = json!({"tool_name": "Shell", "tool_input": {"command": command}});
        let request = json!({"event": "PreToolUse", "target": "Shell", "input_data": payload});
        assert_eq!(daemon.call("hook", request)["action"], "allow");
        daemon.round_trip
    };
    let mut commands = EVERYDAY_COMMANDS.iter().cycle();
    let mut same_commands = commands.clone();
    let (ours, baseline) = side_by_side(
        8000,
        || judge(&mut with_presets, commands.next()),
        || judge(&mut without, same_commands.next()),
    );
    let cost = (ours - baseline) * 1e3;
    println!(
        "| The four presets' verdict on an everyday command | {cost:.3} ms | added to {:.3} ms (a \
         request with no policy) | | at most 0.1 ms{} |",
        baseline * 1e3,
        crate::missed(cost > 0.1)
    );
}
