//! Checkpoints, `wireward undo` and `wireward log diff`.

mod diff;
mod files;
#[cfg(target_os = "linux")]
mod needs_root;
mod random_trees;
mod repositories;
mod sessions;
mod store;

use crate::support::*;

/// Lists every file outside the git folders, with its kind, mode and content.
const LISTING: &str = "find . -name .git -prune -o ! -type d -exec sh -c \
    'ls -ld \"$0\" | cut -c1-10; echo \"$0\"; readlink \"$0\" || cksum < \"$0\"' {} ';' | paste - - - | sort";
/// Makes a file that is too large to copy. It has a hole, and so takes no space.
const LARGE: &str = "echo start > large.bin; truncate -s 65M large.bin";

fn project(setup: &str) -> World {
    let world = World::script();
    world.configure("approvals.presets = 'secrets'");
    world.sh(setup);
    world
}

/// Works like [`project`], with everything committed on `main`.
fn repository(setup: &str) -> World {
    project(&format!(
        "git init -q -b main; echo a > a.txt\n{setup}\ngit add -A; git commit -qm first"
    ))
}

/// Runs a script as a turn of the session `one`, and returns the files that it has changed.
fn turn(world: &World, script: &str) -> Value {
    turn_of(world, "one", script)
}

/// The script is in a file, where no rule can read it.
fn turn_of(world: &World, session: &str, script: &str) -> Value {
    let file = world.write(&format!("../{session}.sh"), script);
    let prompt = format!("!sh -e '{}' && touch '{0}.worked'", file.display());
    let ran = world
        .run(&[
            "run",
            "--yolo",
            "--session",
            session,
            "--output",
            "-",
            &prompt,
        ])
        .exits(0);
    std::fs::remove_file(file.with_extension("sh.worked")).expect("the script has worked");
    ran.json()["changed_files"].clone()
}

/// Returns what a successful undo prints.
#[track_caller]
fn undo(world: &World, args: &[&str]) -> String {
    world.run(&[&["undo"], args].concat()).exits(0).stdout
}

/// Returns why an undo has refused.
#[track_caller]
fn refusal(world: &World, args: &[&str]) -> String {
    world.run(&[&["undo"], args].concat()).exits(1).stderr
}

/// Plays one command on a session that asks, and returns the reason of the question if there is one.
fn question_about(world: &World, command: &str) -> Option<String> {
    let mut daemon = world.daemon(&["--yolo"]);
    let mut question = None;
    daemon.prompt_with(&format!("!{command}"), |request| {
        question = Some(request.to_string());
        Some(approval(request, "reject", ""))
    });
    daemon.close().exits(0);
    question
}
