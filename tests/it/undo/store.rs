//! The store: what it holds, damage, locks and pruning.

use std::fs::File;

use super::*;

const OBJECTS: &str = "../wireward/checkpoints/*/objects";

#[test]
fn secrets_stay_out_and_pruning_removes_the_rest() {
    let world = project("echo hunter2 > .env");
    assert_eq!(
        turn(&world, "echo hunter3 > .env; echo first-words > a"),
        json!(["a"])
    );
    assert_eq!(turn(&world, "true"), json!([]));
    assert_has(world.run(&["undo"]).exits(0).stdout, "has changed no file");
    world.run(&["undo", "--turn", "1"]).exits(0);
    world.run(&["run", "--session", "two", "hello"]).exits(0);
    let stored =
        || world.sh("find ../wireward/checkpoints -path '*/objects/*' -type f -exec cat {} +");
    assert!(stored().contains("first-words") && !stored().contains("hunter"));

    world.sh("touch -t 200001010000 ../wireward/sessions/*/one/events.jsonl");
    world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    assert!(!stored().contains("first-words") && stored().contains("presets"));
    world.run(&["log", "prune", "--older-than", "0s"]).exits(0);
    assert_eq!(
        world.sh("find ../wireward/checkpoints -mindepth 1 -type d"),
        ""
    );
}

#[test]
fn the_secrets_preset_keeps_the_agent_out_of_the_store() {
    let world = project("true");
    turn(&world, "true");
    let checked = world.run(&[
        "check",
        "--json",
        "--command",
        "grep -r KEY ../wireward/checkpoints",
    ]);
    assert_eq!(checked.json()["verdict"], "block");
}

#[test]
fn pruning_frees_a_deleted_large_file_and_what_deleted_sessions_have_left() {
    let world = project(LARGE);
    turn_of(&world, "old", "rm large.bin");
    turn_of(
        &world,
        "by-hand",
        "echo by-hand-words > a; rm a; echo by-hand-words > b",
    );
    world.sh("rm b; rm -r ../wireward/sessions/*/by-hand");
    turn_of(&world, "new", "touch made");
    let left = || {
        world.sh("cd ../wireward/checkpoints; find . -size +1M | wc -l; grep -rl by-hand-words . | wc -l").replace(' ', "")
    };
    assert_eq!(left(), "1\n1\n");
    world.sh("touch -t 200001010000 ../wireward/sessions/*/old/events.jsonl");
    world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    assert_eq!(left(), "0\n0\n");
    undo(&world, &[]);
    assert!(!world.has("made"));
}

#[test]
fn the_very_next_turn_after_any_damage_can_be_undone() {
    for damage in [
        format!("for file in {OBJECTS}/*/*; do : > \"$file\"; done"),
        format!("for file in $(grep -l first {OBJECTS}/*/*); do rm \"$file\"; done"),
        format!("for folder in {OBJECTS}/*; do rm -r \"$folder\"; touch \"$folder\"; done"),
        format!("for folder in {OBJECTS}; do rm -r \"$folder\"; touch \"$folder\"; done"),
        "for store in ../wireward/checkpoints/*/; do rm -r \"$store\"; touch \"${store%/}\"; done"
            .into(),
        "for file in ../wireward/checkpoints/*/summary.json; do echo { > \"$file\"; done".into(),
        "for file in ../wireward/sessions/*/one/checkpoints.json; do echo { > \"$file\"; done"
            .into(),
    ] {
        let world = project("mkdir src; echo first > src/a.txt");
        turn(&world, "touch other");
        world.sh(&damage);
        assert_eq!(
            turn(&world, "echo second > src/a.txt"),
            json!(["src/a.txt"]),
            "{damage}"
        );
        undo(&world, &[]);
        assert_eq!(world.read("src/a.txt"), "first\n", "{damage}");
        world.run(&["log", "diff"]).exits(0);
        world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    }
}

#[test]
fn a_damaged_copy_is_never_restored_and_costs_only_its_file() {
    let world = project("echo first > moved; echo a > a.txt");
    turn(&world, "mv moved here; echo more >> here; echo b > a.txt");
    world.sh(&format!("for file in $(grep -lx first {OBJECTS}/*/*); do grep -q more $file || echo FIRST > $file; done"));
    assert_has(undo(&world, &[]), "missing  moved (its copy is damaged)");
    assert_eq!(world.sh("cat a.txt here"), "a\nfirst\nmore\n");
}

#[test]
fn a_history_from_a_newer_release_is_left_alone() {
    let world = project("true");
    turn(&world, "touch made");
    let history = world.log_path().with_file_name("checkpoints.json");
    let newer = std::fs::read_to_string(&history)
        .unwrap()
        .replace(r#""version":2"#, r#""version":3"#);
    std::fs::write(&history, &newer).unwrap();
    assert_has(refusal(&world, &[]), "a newer wireward");
    assert_eq!(turn(&world, "true"), Value::Null);
    world.run(&["log", "prune", "--older-than", "1d"]).exits(1);
    assert_eq!(std::fs::read_to_string(&history).unwrap(), newer);
    assert_ne!(world.sh(&format!("ls {OBJECTS}")), "");
}

fn lock_of_store(world: &World) -> File {
    File::open(
        world
            .project
            .join(world.sh("ls ../wireward/checkpoints/*.lock").trim()),
    )
    .unwrap()
}

#[test]
fn one_session_takes_checkpoints_while_another_does() {
    let world = project("true");
    turn(&world, "true");
    let lock = lock_of_store(&world);
    lock.lock_shared().unwrap();
    assert_eq!(turn(&world, "touch made"), json!(["made"]));
}

#[test]
fn a_timeout_ends_the_wait_for_the_store() {
    let world = project("true");
    turn(&world, "true");
    let lock = lock_of_store(&world);
    lock.lock().unwrap();
    let ran = world
        .run(&["run", "--yolo", "--timeout", "4s", "!touch made"])
        .exits(5);
    assert!(
        !world.has("made") && !ran.stderr.contains("locked"),
        "{}",
        ran.stderr
    );
    // The daemon has ended the turn itself, and was not stopped from outside.
    assert_eq!(world.logged("run_ended")[0]["reason"], "end_of_input");
}

#[test]
fn a_cancel_ends_the_wait_for_the_closing_checkpoint() {
    let world = project("true");
    let mut daemon = world.daemon(&["--yolo"]);
    let prompt = daemon.begin_prompt("!touch made; until [ -e ../go ]; do sleep 0.05; done");
    wait_until("the command runs", || world.has("made"));
    let lock = lock_of_store(&world);
    lock.lock().unwrap();
    world.write("../go", "");
    daemon.until("TurnEnd");
    daemon.begin("cancel", json!({}));
    daemon.finish(&prompt).ends("finished");
    assert_eq!(daemon.close().stderr, "");
    drop(lock);
    undo(&world, &["--force"]);
    assert!(!world.has("made"));
}

#[test]
#[cfg(target_os = "linux")]
fn slow_work_shows_progress_on_a_terminal() {
    use std::io::Read;
    use std::process::Stdio;

    let world = project("true");
    turn(&world, "touch made");
    for args in ["undo", "run --yolo hello"] {
        let lock = lock_of_store(&world);
        lock.lock().unwrap();
        let mut on_terminal = world.command("script");
        on_terminal
            .args(["-qec", &format!("'{WIREWARD}' {args}"), "/dev/null"])
            .env("TERM", "xterm");
        let mut child = on_terminal
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut screen = child.stdout.take().unwrap();
        let mut shown = Vec::new();
        while !String::from_utf8_lossy(&shown).contains("waiting for another wireward") {
            let mut chunk = [0; 1024];
            let length = screen.read(&mut chunk).unwrap();
            assert_ne!(length, 0, "{args}: {}", String::from_utf8_lossy(&shown));
            shown.extend(&chunk[..length]);
        }
        drop(lock);
        screen.read_to_end(&mut shown).unwrap();
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn pruning_keeps_a_session_that_the_store_has_forgotten() {
    let world = project("true");
    turn(&world, "touch made");
    world.sh("rm -r ../wireward/checkpoints/*/sessions");
    world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    undo(&world, &[]);
    assert!(!world.has("made"));
}

#[test]
fn an_interrupted_undo_is_finished_even_if_its_plan_is_damaged() {
    let world = repository("");
    world.sh("git branch feature");
    turn(&world, "git branch -qD feature");
    world.write(".git/refs/heads/feature.lock", "");
    refusal(&world, &[]);
    let history: Value =
        serde_json::from_str(&world.sh("cat ../wireward/sessions/*/one/checkpoints.json")).unwrap();
    let (start, rest) = history["changes"][1]["undo"]["plan"]
        .as_str()
        .unwrap()
        .split_at(2);
    world.sh(&format!(
        "rm .git/refs/heads/feature.lock {OBJECTS}/{start}/{rest}"
    ));
    assert_has(undo(&world, &[]), "Brought back the branch feature");
}
