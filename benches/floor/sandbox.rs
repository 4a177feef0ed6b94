//! The cost of confining a command.

use std::process::Stdio;
use std::time::Duration;

use crate::pipe::{Pipe, peak_mib};
use crate::small::bare;
use crate::support::*;
use crate::{side_by_side, time_row};

const ROUNDS: usize = 200;

/// A repository with the policy and the sandbox that `init` writes, and with 100 files in each of its `folders`.
pub fn project(folders: usize) -> World {
    let world = World::outside_tmp(Engine::Script, json!([]));
    for number in 0..folders * 100 {
        world.write(
            &format!("src/{}/{}/{number}.rs", number / 10_000, number / 100),
            "",
        );
    }
    world.sh("git init -q");
    world.run(&["init"]).exits(0);
    // The checkpoints and the hook on Stop would be timed with each turn, and they are no part of the sandbox.
    let config = world.read(".kimi/config.toml");
    let (policy_and_sandbox, _) = config.split_once("\n[log]").unwrap();
    world.configure(&format!(
        "hooks = []\nlog.checkpoints = false\n{policy_and_sandbox}"
    ));
    std::thread::sleep(Duration::from_secs(3));
    world
}

fn without_sandbox(world: World) -> World {
    world.configure(
        &world
            .read(".kimi/config.toml")
            .replace(r#"mode = "auto""#, r#"mode = "off""#),
    );
    world
}

pub fn turn_with(daemon: &mut Pipe, line: &str) -> f64 {
    daemon.prompt(&format!("!{line}"));
    daemon.round_trip
}

fn in_turn(daemon: &mut Pipe) -> f64 {
    turn_with(daemon, "true")
}

/// The listener sees each write, so these are the commands that pay most for it.
pub fn writes() {
    let worlds = [project(100), without_sandbox(project(100))];
    let [mut confined, mut unconfined] = worlds.each_ref().map(|world| {
        world.sh("git add -A; git commit -qm first");
        world.write(
            "files.sh",
            "mkdir a; for n in $(seq 3000); do echo $n > a/$n; done; cp -r a b; rm -r a b",
        );
        Pipe::start(&mut world.wireward(&["--yolo"])).greeted()
    });
    for (title, line, rounds, target) in [
        (
            "A confined `git status`, among 10,000 files",
            "git status",
            ROUNDS,
            1.2,
        ),
        (
            "A confined `git commit`",
            "echo a >> src/0/0/0.rs; git commit -qam more",
            ROUNDS,
            1.2,
        ),
        (
            "A confined command that creates, copies and deletes 3,000 files",
            "sh files.sh",
            20,
            1.5,
        ),
    ] {
        let times = side_by_side(
            rounds,
            || turn_with(&mut confined, line),
            || turn_with(&mut unconfined, line),
        );
        time_row(title, times, "no sandbox", target);
    }
    for world in &worlds {
        assert_eq!(
            world.sh("git rev-list --count HEAD").trim(),
            (ROUNDS + 1).to_string()
        );
    }
}

pub fn large_project() {
    let worlds = [project(0), project(0)];
    for number in 0..200_000 {
        let folder = number % 34_000;
        worlds[0].write(&format!("src/{}/{folder}/{number}.rs", folder / 200), "");
    }
    std::thread::sleep(Duration::from_secs(3));
    let [mut large, mut empty] = worlds
        .each_ref()
        .map(|world| Pipe::start(&mut world.wireward(&[])).greeted());
    let times = side_by_side(ROUNDS, || in_turn(&mut large), || in_turn(&mut empty));
    time_row(
        "A turn with one confined `true` among 200,000 files in 34,000 folders",
        times,
        "an empty project",
        2.0,
    );
    println!(
        "| The daemon's peak memory there | {:.1} MiB | | | at most 16 MiB |",
        peak_mib(&large.child).unwrap()
    );
}

pub fn commands() {
    let empty = project(0);
    let large = project(1000);
    let mut codex = empty.command(&installed("BENCH_CODEX"));
    codex
        .args(["sandbox", "-P", ":workspace", "--", "true"])
        .stderr(Stdio::null());
    let mut in_empty = Pipe::start(&mut empty.wireward(&[])).greeted();
    let mut in_large = Pipe::start(&mut large.wireward(&[])).greeted();
    let (unconfined, with_secrets) = (without_sandbox(project(0)), project(0));
    for number in 0..200 {
        with_secrets.write(&format!("services/{number}/.env"), "KEY=a");
    }
    let mut without_sandbox = Pipe::start(&mut unconfined.wireward(&[])).greeted();
    let mut among_secrets = Pipe::start(&mut with_secrets.wireward(&[])).greeted();
    for (title, daemon, target) in [
        ("A turn with one confined `true`", &mut in_empty, 1.2),
        ("The same among 200 secret files", &mut among_secrets, 2.0),
    ] {
        time_row(
            title,
            side_by_side(ROUNDS, || in_turn(daemon), || in_turn(&mut without_sandbox)),
            "no sandbox",
            target,
        );
    }
    let by_hand = |world: &World| bare(&mut world.wireward(&["sandbox", "--", "true"]));

    time_row(
        "A turn with one confined `true`, judged and logged",
        side_by_side(ROUNDS, || in_turn(&mut in_empty), || bare(&mut codex)),
        "`codex sandbox`",
        0.15,
    );
    time_row(
        "The same among 100,000 files",
        side_by_side(ROUNDS, || in_turn(&mut in_large), || in_turn(&mut in_empty)),
        "an empty project",
        2.0,
    );
    time_row(
        "`wireward sandbox -- true`",
        side_by_side(ROUNDS, || by_hand(&empty), || bare(&mut codex)),
        "`codex sandbox`",
        0.25,
    );
    time_row(
        "The same among 100,000 files",
        side_by_side(ROUNDS, || by_hand(&large), || by_hand(&empty)),
        "an empty project",
        2.0,
    );
    assert!(
        empty
            .logged("sandbox")
            .iter()
            .all(|record| record["confined"] == true)
    );
}
