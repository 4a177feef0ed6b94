//! Whole turns on the real Kimis.

use std::process::Command;

use rustix::process::Signal;

use crate::pipe::Pipe;
use crate::support::*;
use crate::{missed, seconds, side_by_side, time_row};

pub const KIMIS: [(Engine, &str); 2] = [
    (Engine::KimiCli, "kimi-cli"),
    (Engine::KimiCode, "Kimi Code"),
];
const ROUNDS: usize = 21;

/// Published guards are mostly in Python, and none does less than this one.
const PYTHON_GUARD: &str = "import json, sys; json.load(sys.stdin); open('runs', 'a').write('x')";

type Prompt = Box<dyn FnMut(&str)>;

/// Times 20 calls in a new session. A growing context would slow Kimi and flatter the ratio.
fn time_turn(
    engine: Engine,
    start: impl Fn(&World) -> Prompt,
    count_judged: impl Fn(&World) -> usize,
) -> f64 {
    let steps: Value = (0..20)
        .map(|n| shell(&format!("echo {n}")))
        .chain([say("ok")])
        .collect();
    let world = World::outside_tmp(engine, json!([steps]));
    world.executable("guard.sh", "#!/bin/sh\necho >> runs\n");
    world.write("guard.py", PYTHON_GUARD);
    world.sh("git init -q");
    let mut prompt = start(&world);
    let elapsed = seconds(|| prompt("[[0]]"));
    assert_eq!(count_judged(&world), 20);
    elapsed
}

fn guard_runs(world: &World) -> usize {
    world.read("runs").len()
}

fn confined_commands(world: &World) -> usize {
    world
        .logged("sandbox")
        .iter()
        .filter(|record| record["confined"] == true)
        .count()
}

fn guard(command: &str) -> String {
    hook("PreToolUse", command, "matcher = 'Shell|Bash'")
}

pub fn turns() {
    let guard = guard("./guard.sh");
    for ((engine, name), at_most) in KIMIS.into_iter().zip([1.05, 1.0]) {
        let with_guard = |world: &World| {
            world.configure(&guard);
            under_wireward(world, &["--yolo"])
        };
        let times = side_by_side(
            ROUNDS,
            || time_turn(engine, with_guard, guard_runs),
            || time_turn(engine, |world| by_itself(world, &guard), guard_runs),
        );
        time_row(
            &format!("A turn of 20 guarded calls on {name}"),
            times,
            "Kimi running the guard",
            at_most,
        );
    }
}

pub fn turns_with_everything() {
    // The `python3` on the PATH may be a version manager's script, which would slow the baseline.
    let python = World::script().sh("python3 -c 'import sys; print(sys.executable)'");
    let guard = guard(&format!("{} guard.py", python.trim()));
    let after_init = |world: &World| {
        world.run(&["init"]).exits(0);
        under_wireward(world, &[])
    };
    for (engine, name) in KIMIS {
        let times = side_by_side(
            ROUNDS,
            || time_turn(engine, after_init, confined_commands),
            || time_turn(engine, |world| by_itself(world, &guard), guard_runs),
        );
        time_row(
            &format!("The same turn with all that `init` writes, on {name}"),
            times,
            "Kimi with a one-line Python guard",
            0.5,
        );
    }
}

fn under_wireward(world: &World, args: &[&str]) -> Prompt {
    let mut daemon = Pipe::start(&mut world.wireward(args)).greeted();
    Box::new(move |text| daemon.prompt(text))
}

fn by_itself(world: &World, guard: &str) -> Prompt {
    world.add_to_kimis_config(guard);
    in_yolo_mode(world, &mut world.command(&world.kimi()))
}

/// `command` starts a Kimi with no wireward.
pub fn in_yolo_mode(world: &World, command: &mut Command) -> Prompt {
    if world.engine == Engine::KimiCli {
        let mut kimi = Pipe::start(command.args(["--wire", "--yolo"])).greeted();
        return Box::new(move |text| kimi.prompt(text));
    }
    let mut kimi = Pipe::start(command.arg("acp"));
    kimi.approves = true;
    kimi.call("initialize", json!({"protocolVersion": 1}));
    let session = kimi.call(
        "session/new",
        json!({"cwd": world.project, "mcpServers": []}),
    )["sessionId"]
        .clone();
    kimi.call(
        "session/set_mode",
        json!({"sessionId": session, "modeId": "yolo"}),
    );
    Box::new(move |text| {
        drop(kimi.call(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
        ))
    })
}

pub fn stop() {
    for (engine, name) in KIMIS {
        let stop_in_mid_command = |_| {
            let world = World::new(engine, json!([]));
            let mut daemon = world.daemon(&["--yolo"]);
            daemon.begin_prompt("!touch began; sleep 60");
            wait_until("the command runs", || world.has("began"));
            seconds(|| {
                daemon.signal(Signal::TERM);
                daemon.child.wait().unwrap();
            })
        };
        let slowest = (0..3).map(stop_in_mid_command).fold(0.0, f64::max);
        println!(
            "| SIGTERM to exit in mid-command on {name}, slowest of 3 | {slowest:.2} s | | | at most 2.5 s{} |",
            missed(slowest > 2.5)
        );
    }
}
