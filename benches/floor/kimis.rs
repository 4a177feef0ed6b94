//! Whole turns on the real Kimis.

use rustix::process::Signal;

use crate::pipe::Pipe;
use crate::support::*;
use crate::{missed, seconds, side_by_side, time_row};

const KIMIS: [(Engine, &str); 2] = [
    (Engine::KimiCli, "kimi-cli"),
    (Engine::KimiCode, "Kimi Code"),
];
const ROUNDS: usize = 21;

pub fn turns() {
    for (engine, name) in KIMIS {
        let steps: Value = (0..20)
            .map(|n| shell(&format!("echo {n}")))
            .chain([say("ok")])
            .collect();
        let guard = hook("PreToolUse", "./guard.sh", "matcher = 'Shell|Bash'");
        // A new session each time: a growing context would slow Kimi and flatter the ratio.
        let turn = |start: &dyn Fn(&World) -> Box<dyn FnMut()>| {
            let world = World::new(engine, json!([steps]));
            world.executable("guard.sh", "#!/bin/sh\necho >> runs\n");
            let mut prompt = start(&world);
            let elapsed = seconds(&mut prompt);
            assert_eq!(world.read("runs").len(), 20);
            elapsed
        };
        let times = side_by_side(
            ROUNDS,
            || turn(&|world| under_wireward(world, &guard)),
            || turn(&|world| by_itself(world, &guard)),
        );
        time_row(
            &format!("A turn of 20 guarded calls on {name}"),
            times,
            "Kimi running the guard",
            1.05,
        );
    }
}

fn under_wireward(world: &World, guard: &str) -> Box<dyn FnMut()> {
    world.configure(guard);
    let mut daemon = Pipe::start(&mut world.wireward(&["--yolo"])).greeted();
    Box::new(move || daemon.prompt("[[0]]"))
}

fn by_itself(world: &World, guard: &str) -> Box<dyn FnMut()> {
    world.add_to_kimis_config(guard);
    let mut command = world.command(&world.kimi());
    if world.engine == Engine::KimiCli {
        let mut kimi = Pipe::start(command.args(["--wire", "--yolo"])).greeted();
        return Box::new(move || kimi.prompt("[[0]]"));
    }
    let mut kimi = Pipe::start(command.arg("acp"));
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
    Box::new(move || {
        drop(kimi.call(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": "[[0]]"}]}),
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
