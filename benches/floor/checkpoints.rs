//! The cost of a checkpoint.

use std::process::Stdio;

use crate::pipe::Pipe;
use crate::small::bare;
use crate::support::*;
use crate::{side_by_side, time_row};

pub fn with_few_changes() {
    let world = World::script();
    for number in 0..20_000 {
        world.write(
            &format!("src/{}/{number}.rs", number / 20),
            &number.to_string(),
        );
    }
    world.configure("log.checkpoints = true\napprovals.presets = 'secrets'");
    std::thread::sleep(std::time::Duration::from_secs(2));
    world.sh("git init -q; git add -A; git -c gc.auto=0 commit -qm first");
    let mut daemon = Pipe::start(&mut world.wireward(&["--yolo"])).greeted();
    let mut status = world.command("git");
    status.arg("status").stdout(Stdio::null());
    let mut round = 0;
    let half_a_turn = || {
        round += 1;
        world.write("src/1/20.rs", &round.to_string());
        daemon.prompt(&format!("!echo {round} > src/2/40.rs; echo {round} > new"));
        daemon.round_trip / 2.0
    };
    time_row(
        "A checkpoint of 20,000 files with few changes",
        side_by_side(31, half_a_turn, || bare(&mut status)),
        "`git status`",
        3.0,
    );
    assert_eq!(
        world.logged("files_changed").last().unwrap()["files"],
        json!(["new", "src/2/40.rs"])
    );
}
