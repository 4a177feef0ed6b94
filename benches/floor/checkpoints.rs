//! The cost of checkpoints: taking them, pruning them, and showing what they hold.

use std::process::Stdio;
use std::time::Duration;

use crate::pipe::{Pipe, peak_mib};
use crate::small::bare;
use crate::support::*;
use crate::{median, missed, seconds, side_by_side, time_row};

const FILES_PER_FOLDER: usize = 20;
const MAX_DIFF_MIB: f64 = 100.0;

pub fn all() {
    with_few_changes();
    pruning();
    memory_of_diffs();
}

fn write_files(world: &World, folder: &str, count: usize) {
    for number in 0..count {
        let name = format!("{folder}/{}/{number}.rs", number / FILES_PER_FOLDER);
        world.write(&name, &name);
    }
}

/// A committed project and its daemon.
struct Project {
    daemon: Pipe,
    world: World,
    round: usize,
}

impl Project {
    /// Its objects are loose, so its git folder has as many files again.
    fn new(files: usize, more: impl FnOnce(&World)) -> Self {
        let world = World::script();
        write_files(&world, "src", files);
        world.write(".gitignore", "node_modules\ndata\n");
        more(&world);
        world.configure("approvals.presets = 'secrets'");
        // Git reads a file again and again if it is as new as the index.
        std::thread::sleep(Duration::from_secs(2));
        world.sh("git init -q; git add -A; git -c gc.auto=0 commit -qm first; sync");
        Self {
            daemon: Pipe::start(&mut world.wireward(&["--yolo"])).greeted(),
            world,
            round: 0,
        }
    }

    /// A turn takes two checkpoints, so this returns half of its time.
    fn checkpoint(&mut self) -> f64 {
        self.round += 1;
        let round = self.round;
        self.world.write("src/1/20.rs", &round.to_string());
        self.daemon
            .prompt(&format!("!echo {round} > src/2/40.rs; echo {round} > new"));
        self.daemon.round_trip / 2.0
    }
}

fn with_few_changes() {
    let mut project = Project::new(20_000, |world| {
        write_files(world, "node_modules", 50_000);
        world.sh(
            "mkdir data; cd data; head -c 512M /dev/urandom | split -b 1M; head -c 512M /dev/urandom | split -b 128M - large-",
        );
    });
    let first = project.checkpoint() * 2.0;
    project.world.sh("sync");
    let mut status = project.world.command("git");
    status.arg("status").stdout(Stdio::null());
    time_row(
        "A checkpoint of 20,000 files, with 50,000 in `node_modules` and 1 GiB of ignored data",
        side_by_side(31, || project.checkpoint(), || bare(&mut status)),
        "`git status`",
        2.0,
    );
    let peak = peak_mib(&project.daemon.child).unwrap();
    println!(
        "| The first turn there, and the daemon's peak memory | {first:.2} s, {peak:.1} MiB | | | |"
    );
    assert_eq!(
        project.world.logged("files_changed").last().unwrap()["files"],
        json!(["new", "src/2/40.rs"])
    );
    drop(project);

    let (mut small, mut large) = (Project::new(10_000, |_| ()), Project::new(100_000, |_| ()));
    small.checkpoint();
    large.checkpoint();
    large.world.sh("sync");
    time_row(
        "A checkpoint of 100,000 files",
        side_by_side(15, || large.checkpoint(), || small.checkpoint()),
        "10,000 files",
        12.0,
    );
}

fn pruning() {
    let prune = |sessions: usize| {
        let world = World::script();
        write_files(&world, "src", 200);
        for number in 0..sessions {
            world
                .run(&["run", "--yolo", &format!("!echo {number} > src/0/0.rs")])
                .exits(0);
        }
        // The newer half stays, so the store has to be swept.
        world.sh(&format!(
            "ls -t ../wireward/sessions/*/*/events.jsonl | tail -n {} | xargs touch -t 200001010000",
            sessions / 2
        ));
        let times = (0..5).map(|_| {
            world.sh("cp -a ../wireward ../saved; sync");
            let time =
                seconds(|| drop(world.run(&["log", "prune", "--older-than", "1d"]).exits(0)));
            assert_eq!(
                world
                    .run(&["log", "list", "--json"])
                    .json()
                    .as_array()
                    .unwrap()
                    .len(),
                sessions / 2
            );
            world.sh("rm -r ../wireward; mv ../saved ../wireward");
            time
        });
        median(times.collect())
    };
    time_row(
        "Pruning half of 1,000 sessions",
        (prune(1000), prune(200)),
        "of 200",
        6.0,
    );
}

fn memory_of_diffs() {
    let line = "let value = compute(first_argument, second_argument);";
    for (shape, before, turn) in [
        (
            "in two new files",
            "true",
            "seq -f '%.0f LINE' 600000 > a; seq -f 'LINE %.0f' 600000 > b",
        ),
        (
            "in 12,000 new files",
            "true",
            "seq -f '%.0f LINE' 1200000 | split -l 100 -a 4",
        ),
        (
            "that replaces two files",
            "seq -f '%.0f  LINE' 600000 | tee a > b",
            "seq -f '%.0f LINE' 600000 > a; seq -f 'LINE %.0f' 600000 > b",
        ),
    ] {
        let world = World::script();
        world.sh(&before.replace("LINE", line));
        world
            .run(&["run", "--yolo", &format!("!{}", turn.replace("LINE", line))])
            .exits(0);
        let [diff, report] = [
            &["log", "diff"][..],
            &["log", "report", "-o", "../report.html"],
        ]
        .map(|args| {
            let mut timed = world.command("time");
            timed
                .args(["--format=%M", WIREWARD])
                .args(args)
                .stdout(Stdio::null());
            let output = timed.output().unwrap();
            assert!(output.status.success());
            String::from_utf8_lossy(&output.stderr)
                .trim()
                .parse::<f64>()
                .unwrap()
                / 1024.0
        });
        println!(
            "| `log diff` and `log report` of 73 MB of text {shape} | {diff:.1} MiB, {report:.1} MiB | | | at most {MAX_DIFF_MIB} MiB{} |",
            missed(diff.max(report) > MAX_DIFF_MIB)
        );
    }
}
