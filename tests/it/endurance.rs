//! Commands, writes and checkpoints under `kill -9` and in long runs. `scripts/soak.sh` runs these at full length.

use std::time::Duration;

use rustix::process::Signal;

use crate::support::*;

const FILE_BYTES: usize = 1 << 20;

#[test]
fn kill_9_leaves_no_process_no_cut_file_and_no_broken_store() {
    kill_in_mid_turn("off");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn kill_9_in_the_sandbox_leaves_no_process_no_cut_file_and_no_broken_store() {
    kill_in_mid_turn("on");
}

fn kill_in_mid_turn(sandbox_mode: &str) {
    let world = World::script();
    world.configure(&format!(
        "log.checkpoints = true\nsandbox.mode = '{sandbox_mode}'"
    ));
    let mut random = fastrand::Rng::with_seed(17);
    let mut old_content = String::from("none");
    world.write("data", &old_content);

    for round in 0..rounds(8, 200) {
        let session = format!("s{}", round / 10);
        let new_content = format!("{round:08}").repeat(FILE_BYTES / 8);
        // New content in many files gives both of the turn's checkpoints something to do.
        for number in 0..30 {
            world.write(&format!("src/{number}"), &format!("{round} {number}"));
        }
        world.play(json!([[
            call("WriteFile", json!({"path": "data", "content": new_content})),
            shell("setsid sleep 317 & for file in src/*; do echo >> $file; done; sleep 0.02"),
        ]]));

        let mut daemon = world.daemon(&["--yolo", "--session", &session]);
        daemon.initialize(json!({}));
        daemon.begin_prompt("go");
        // These are followed by the write, the command and the closing checkpoint, in that order.
        let milestones = ["ToolCall", "ToolResult", "ToolResult"];
        for event in &milestones[..round as usize % 4] {
            daemon.until(event);
        }
        std::thread::sleep(Duration::from_micros(random.u64(..30_000)));
        daemon.signal(Signal::KILL);
        daemon.close();

        world.wait_until_none_runs("");
        let content = world.read("data");
        let is_whole = content == old_content || content == new_content;
        assert!(is_whole, "round {round}: {} bytes", content.len());
        old_content = content;
        assert_stores_work(&world, &session);
    }
}

/// Reads the session's log and checkpoints, resumes it for one turn, and takes that turn back.
fn assert_stores_work(world: &World, session: &str) {
    world.play(json!([[shell("touch marker")]]));
    let resume = ["run", "--yolo", "--session", session, "--output", "-", "go"];
    let result = world.run(&resume).exits(0).json();
    assert_eq!(result["changed_files"], json!(["marker"]));
    world.run(&["log", "stats", session]).exits(0);
    world.run(&["log", "diff", session]).exits(0);
    world.run(&["undo", session]).exits(0);
    assert!(!world.has("marker"));
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn confined_commands_leak_nothing() {
    const COMMANDS_PER_TURN: u64 = 10;
    let warm_up_turns = rounds(1, 100);
    let measured_turns = rounds(3, 1000);
    let turn = vec![shell("cat notes"); COMMANDS_PER_TURN as usize];
    let all_turns = 1 + warm_up_turns + measured_turns;
    let world = World::new(Engine::Script, json!(vec![turn; all_turns as usize]));
    world.write("notes", "text");
    world.configure("approvals.presets = 'secrets'\nsandbox.mode = 'on'");
    let mut daemon = world.daemon(&[]);
    let mut play = |turns| {
        for _ in 0..turns {
            let turn = daemon.prompt("go").ends("finished");
            assert!(
                turn.results()
                    .iter()
                    .all(|result| result["output"] == "text")
            );
        }
        Footprint::of(&daemon)
    };

    let idle = play(1);
    let warm = play(warm_up_turns);
    play(measured_turns);

    Footprint::assert_no_leak(&daemon, &idle, &warm);
    let records = world.logged("sandbox");
    let confined = records.iter().filter(|record| record["confined"] == true);
    assert_eq!(confined.count() as u64, all_turns * COMMANDS_PER_TURN);
}
