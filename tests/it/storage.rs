//! A log that is locked, a state that cannot be saved, and unusual paths, clocks and readers.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;

use crate::support::*;

fn locked_log(world: &World) -> File {
    let log = File::open(world.log_path()).unwrap();
    log.lock().unwrap();
    log
}

#[test]
fn an_approval_waits_for_a_locked_log_and_a_cancel_still_overtakes_it() {
    let world = World::script();
    let mut daemon = world.daemon(&[]);
    for (is_cancelled, status) in [(true, "cancelled"), (false, "finished")] {
        let prompt = daemon.begin_prompt("!touch ran");
        let request = daemon.until("ApprovalRequest");
        let log = locked_log(&world);
        daemon.respond(&request, approval(&request, "approve", ""));
        // The pipe holds much less than this, so the daemon has read the approval once this is sent.
        daemon.send(json!({"method": "ignored", "params": "x".repeat(1 << 20)}));
        assert!(!world.has("ran"));
        if is_cancelled {
            daemon.begin("cancel", json!({}));
            daemon.send(json!({"method": "ignored", "params": "x".repeat(1 << 20)}));
        }
        drop(log);
        daemon.finish(&prompt).ends(status);
        assert_eq!(world.has("ran"), !is_cancelled);
    }
}

#[test]
fn a_log_that_stays_locked_fails_the_turn_and_does_not_hold_up_the_exit() {
    let world = World::script();
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.initialize(json!({}));
    let _log = locked_log(&world);
    assert_has(daemon.prompt("!touch ran").fails(-32603), "holds its lock");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));
    assert!(!world.has("ran"));
}

#[test]
fn a_state_that_cannot_be_saved_fails_the_turn_until_it_can() {
    let world = World::script();
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.initialize(json!({}));
    // A folder stands in the file's place, as permissions do not bind root.
    let state = world.log_path().with_file_name("session.json");
    let break_state = || {
        std::fs::remove_file(&state).unwrap();
        std::fs::create_dir(&state).unwrap();
    };
    break_state();
    assert_has(
        daemon.prompt("!touch ran").fails(-32603),
        "cannot save session.json",
    );
    assert_eq!(daemon.hook("PreToolUse", "Shell", json!({})).0, "block");
    assert!(!world.has("ran"));

    std::fs::remove_dir(&state).unwrap();
    daemon.prompt("!touch ran").ends("finished");
    assert!(world.has("ran"));

    break_state();
    daemon.prompt("again").fails(-32603);
    assert_has(
        daemon.close().exits(1).stderr,
        "error: cannot save session.json",
    );
}

#[test]
fn an_engine_is_not_told_to_stop_asking_unless_that_can_be_remembered() {
    let world = World::script();
    world.executable("mock", "#!/bin/sh\necho \"$@\" > arguments");
    let mut command = world.wireward(&["--yolo", "--engine=kimi-cli", "--engine-cmd=./mock"]);
    let mut daemon = Daemon::start(command.env_remove("WIREWARD_SCRIPT"));
    daemon.hook("Stop", "", json!({}));
    let state = world.log_path().with_file_name("session.json");
    std::fs::remove_file(&state).unwrap();
    std::fs::create_dir(&state).unwrap();
    daemon.call("initialize", json!({"protocol_version": "1.10"}));
    assert_has(world.read("arguments"), "--wire");
    assert!(!world.read("arguments").contains("--yolo"));
}

#[test]
fn records_carry_their_turn_and_call_also_after_a_resume() {
    let turn =
        |id: &str| json!([[{"calls": [{"id": id, "name": "Shell", "args": {"command": "true"}}]}]]);
    let world = World::script();
    world.configure(&hook("PreToolUse", "true", ""));
    for id in ["first", "second"] {
        world.play(turn(id));
        let mut daemon = world.daemon(&["--session", "s"]);
        daemon.prompt("go").ends("finished");
        daemon.close().exits(0);
    }
    let log = std::fs::read_to_string(world.log_path()).unwrap();
    let records: Vec<Value> = log
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    for (turn, id) in [(1, "first"), (2, "second")] {
        let about_call: Vec<_> = records
            .iter()
            .filter(|record| record["call_id"] == id)
            .collect();
        assert!(about_call.iter().all(|record| record["turn"] == turn));
        assert_eq!(
            about_call
                .iter()
                .map(|record| &record["kind"])
                .collect::<Vec<_>>(),
            [
                "wire_event",
                "hook_triggered",
                "hook_resolved",
                "gate_checked",
                "approval_requested",
                "wire_request",
                "response",
                "approval_decided",
                "wire_event"
            ]
        );
    }
    let between_turns = records
        .iter()
        .filter(|record| record["kind"] == "run_started" || record["kind"] == "run_ended");
    assert_eq!(
        between_turns
            .map(|record| record.get("turn"))
            .collect::<Vec<_>>(),
        [None; 4]
    );
}

#[test]
#[cfg(target_os = "linux")]
fn paths_that_are_not_utf8_work_or_are_refused_by_name() {
    let world = World::script();
    let project = world.root.join(OsStr::from_bytes(b"caf\xe9"));
    std::fs::create_dir(&project).unwrap();
    let run = |args: &[&str]| {
        let mut command = world.wireward(args);
        command
            .current_dir(&project)
            .env("WIREWARD_HOME", project.join("home"));
        command.env_remove("WIREWARD_SCRIPT");
        Ran::of(&mut command, "")
    };
    for args in [
        &["init", "--json"][..],
        &["trust", "--json"],
        &["check", "--json"],
        &["run", "--engine=script", "--yolo", "!touch ran"],
        &["check", "--against", "--json"],
        &["log", "list", "--json"],
        &["log", "show"],
        &["log", "report", "-o", "report.html"],
    ] {
        run(args).exits(0);
    }
    assert!(project.join("ran").exists());
    let refused = run(&["--engine=kimi-code", "--engine-cmd=true"]).exits(2);
    assert_has(refused.stderr, "not valid UTF-8");
}

#[test]
fn a_log_from_before_1970_is_listed_and_pruned() {
    let world = World::script();
    world.run(&["run", "hello"]).exits(0);
    let log = File::options().append(true).open(world.log_path()).unwrap();
    log.set_modified(SystemTime::UNIX_EPOCH - Duration::from_secs(86400))
        .unwrap();
    assert_eq!(
        world.run(&["log", "list", "--json"]).json()[0]["updated"],
        "1970-01-01T00:00:00Z"
    );
    assert_has(
        world.run(&["log", "prune", "--older-than", "1d"]).stdout,
        "Deleted 1",
    );
}

#[test]
fn a_reader_that_has_gone_hides_no_failure() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "exit 2", ""));
    world.run(&["run", "hello"]).exits(0);
    let fixture = world.write("fails.jsonl", "not a step");
    let exit_code = |args: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        world
            .wireward(args)
            .stdout(writer)
            .output()
            .unwrap()
            .status
            .code()
    };
    for (args, expected) in [
        (&["check", "--event", "PreToolUse"][..], 1),
        (&["check", "--event", "PreToolUse", "--json"], 1),
        (&["fixture", fixture.to_str().unwrap()], 1),
        (&["run", "hello"], 1),
        (&["check"], 0),
        (&["log", "show"], 0),
        (&["log", "list"], 0),
    ] {
        assert_eq!(exit_code(args), Some(expected), "{args:?}");
    }
}
