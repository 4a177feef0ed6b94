//! Real work: builds with their tests, and a working day.

use std::process::Stdio;

use crate::kimis::{KIMIS, in_yolo_mode};
use crate::pipe::{Pipe, peak_mib};
use crate::sandbox::{project, turn_with};
use crate::small::bare;
use crate::support::*;
use crate::{seconds, side_by_side, time_row};

/// `scripts/bench.sh` has made a project of each of these names. Each line builds from nothing and tests, that many times.
const BUILDS: [(&str, &str, usize); 3] = [
    ("cargo", "rm -rf target && cargo test --offline", 11),
    (
        "pytest",
        "rm -rf toolz/__pycache__ toolz/*/__pycache__ && python3 -m pytest toolz",
        25,
    ),
    ("npm", "rm -rf out && npm test", 5),
];

pub fn builds() {
    let home = std::env::home_dir().unwrap();
    let toolchain = [(
        "RUSTUP_HOME",
        std::env::var_os("RUSTUP_HOME").unwrap_or(home.join(".rustup").into()),
    )];
    for (name, line, rounds) in BUILDS {
        let world = project(0);
        world.sh(&format!(
            "cp -a '{}/{name}/.' .",
            installed("BENCH_PROJECTS")
        ));
        let line = format!("{line} >build.log 2>&1 && echo >>passed");
        let mut daemon = Pipe::start(world.wireward(&["--yolo"]).envs(toolchain.clone())).greeted();
        let mut shell = world.command("bash");
        shell
            .args(["-c", &line])
            .envs(toolchain.clone())
            .stdin(Stdio::null());
        bare(&mut shell);

        let times = side_by_side(
            rounds,
            || turn_with(&mut daemon, &line),
            || bare(&mut shell),
        );
        assert_eq!(
            world.read("passed").len(),
            1 + 2 * rounds,
            "{}",
            world.read("build.log")
        );
        assert_eq!(
            world
                .logged("sandbox")
                .iter()
                .filter(|record| record["confined"] == true)
                .count(),
            rounds
        );
        time_row(
            &format!("A confined build and test with {name}"),
            times,
            "bare",
            1.05,
        );
    }
}

pub fn day() {
    for (engine, name) in KIMIS {
        let mut peak = 0.0;
        let guarded = || {
            let world = World::outside_tmp(engine, json!([]));
            let mut daemon = Daemon::start(world.wireward(&[]).envs(day::set_up(&world)));
            daemon.initialize(json!({}));
            let elapsed = time_day(&world, |text| {
                drop(daemon.prompt_with(text, |request| {
                    Some(approval(request, "approve_for_session", ""))
                }))
            });
            peak = peak_mib(&daemon.child).unwrap().max(peak);
            daemon.close().exits(0);
            elapsed
        };
        let alone = || {
            let world = World::outside_tmp(engine, json!([]));
            let prompt = in_yolo_mode(
                &world,
                world.command(&world.kimi()).envs(day::set_up(&world)),
            );
            time_day(&world, prompt)
        };
        let times = side_by_side(3, guarded, alone);
        time_row(
            &format!("A working day with all that `init` writes, on {name}"),
            times,
            "Kimi alone in yolo mode",
            1.1,
        );
        println!("| The daemon's peak memory on that day | {peak:.1} MiB | | | at most 16 MiB |");
    }
}

fn time_day(world: &World, mut prompt: impl FnMut(&str)) -> f64 {
    let mut turns = Vec::new();
    seconds(|| {
        day::play(|line| {
            turns.push(json!([shell(line), say("done")]));
            world.model.play(json!(turns));
            prompt(&format!("[[{}]]", turns.len() - 1));
            let said = world.model.last_result();
            let signs_of_failure = [
                "command again",
                "run `wireward request",
                "Command failed",
                "timed out",
            ];
            let has_worked = !signs_of_failure.iter().any(|sign| said.contains(sign));
            (said, has_worked)
        })
    })
}
