//! Bad input, limits, and failures of the disk, the client and the engine.

use rustix::process::Signal;

use crate::support::*;

/// A `kimi --wire` that shakes hands, reads the prompt, and then does as the test says.
fn after_prompt(script: &str) -> String {
    format!("read -r _; echo '{{\"id\":\"2\",\"result\":{{}}}}'; read -r _\n{script}\n")
}

const FINISH: &str = r#"echo '{"id":"1","result":{"status":"finished"}}'; cat >/dev/null"#;

/// The daemon, started by a shell after `limits`.
fn limited(world: &World, limits: &str, args: &[&str]) -> Daemon {
    Daemon::start(
        world
            .command("sh")
            .args(["-c", &format!("{limits} && exec \"$0\" \"$@\""), WIREWARD])
            .args(args),
    )
}

#[test]
fn a_dead_engine_fails_every_request_with_its_last_words() {
    let world = World::script();
    let mut daemon =
        Daemon::start(&mut world.with_mock_engine(&after_prompt("echo out of cheese >&2; exit 3")));
    assert_has(daemon.prompt("hi").fails(-32603), "out of cheese");
    assert_eq!(daemon.exit_code(), Some(1));
    assert_eq!(world.logged("run_ended")[0]["reason"], "engine_failed");
    assert_eq!(
        world.run(&["log", "stats", "--json"]).json()["damaged_lines"],
        0
    );
}

#[test]
fn a_stalled_engine_is_stopped() {
    let world = World::script();
    for (script, cancels) in [
        ("sleep 303".to_owned(), false),
        (after_prompt("touch prompted; sleep 303"), true),
    ] {
        let mut daemon = Daemon::start(
            world
                .with_mock_engine(&script)
                .env("WIREWARD_STALL_SECS", "2"),
        );
        let prompt = daemon.begin_prompt("hi");
        if cancels {
            wait_until("the engine has the prompt", || world.has("prompted"));
            daemon.begin("cancel", json!({}));
        }
        assert_has(daemon.finish(&prompt).fails(-32603), "has not answered");
        assert_eq!(daemon.exit_code(), Some(1));
        world.wait_until_none_runs("sleep 303");
    }
}

#[test]
fn junk_from_the_engine_is_reported_and_unknown_events_pass_untouched() {
    let world = World::script();
    let event = concat!(
        r#"{"jsonrpc":"2.0","method":"event","params":{"type":"Novel","#,
        r#""payload":{"n":1.50,"big":123456789012345678901234567890}},"extra":1}"#
    );
    let mut daemon = Daemon::start(&mut world.with_mock_engine(&after_prompt(&format!(
        "echo Welcome!; echo '{event}'; {FINISH}"
    ))));
    let prompt = daemon.begin_prompt("hi");
    assert_eq!(daemon.next_line().unwrap().trim_end(), event);
    daemon.finish(&prompt).ends("finished");
    assert_has(daemon.close().exits(0).stderr, "not a message: Welcome!");
}

#[test]
fn an_unreadable_gate_request_from_the_engine_is_blocked() {
    let world = World::script();
    let head = r#"{"method":"request","id":"h","params":{"type":"HookRequest","payload":{"id":"h","event":"PreToolUse","input_data":{"x":"#;
    for line in [
        format!("{head}{}{}}}}}}}}}", "[".repeat(500), "]".repeat(500)),
        format!("{head}oops"),
    ] {
        let script = after_prompt(&format!(
            "echo '{line}'; read -r answer; echo \"$answer\" > answer; {FINISH}"
        ));
        Daemon::start(&mut world.with_mock_engine(&script))
            .prompt("hi")
            .ends("finished");
        assert_has(world.read("answer"), r#""action":"block""#);
    }
    let script =
        after_prompt(r#"echo '{oops "HookRequest"'; cat >/dev/null; touch allowed-at-eof"#);
    assert_has(
        Daemon::start(&mut world.with_mock_engine(&script))
            .prompt("hi")
            .fails(-32603),
        "cannot be read",
    );
    world.wait_until_none_runs("");
    assert!(!world.has("allowed-at-eof"));
}

#[test]
fn an_engine_behind_a_launcher_never_outlives_the_daemon() {
    for is_killed in [true, false] {
        let world = World::script();
        let script = after_prompt(
            "trap '' TERM; touch prompted; cat >/dev/null; touch allowed-at-eof; sleep 304",
        );
        let mut daemon = Daemon::start(&mut world.with_mock_engine(&script));
        daemon.begin_prompt("hi");
        wait_until("the engine has the prompt", || world.has("prompted"));
        if is_killed {
            daemon.signal(Signal::KILL)
        } else {
            daemon.close_stdout()
        }
        daemon.close_stdin();
        world.wait_until_none_runs("");
        assert!(!world.has("allowed-at-eof"));
    }
}

#[test]
fn a_client_that_stops_reading_can_still_cancel_and_is_given_up_on() {
    let world = World::new(
        Engine::Script,
        json!([[{"text": "word", "repeat": 100_000_000}, shell("touch ran")]]),
    );
    let mut slow = world.daemon(&["--yolo"]);
    let prompt = slow.begin_prompt("go");
    slow.until("ContentPart");
    slow.begin("cancel", json!({}));
    wait_until("the cancel is logged", || {
        world.logged("request").len() == 2
    });
    slow.finish(&prompt).ends("cancelled");

    let mut stuck = Daemon::start(world.wireward(&["--yolo"]).env("WIREWARD_STALL_SECS", "1"));
    stuck.begin_prompt("go");
    assert_eq!(stuck.exit_code(), Some(1));
    assert_has(stuck.stderr(), "stopped reading");
    assert!(!world.has("ran"));
}

#[test]
fn a_full_disk_ends_the_turn_and_blocks_the_gates() {
    let world = World::new(
        Engine::Script,
        json!([[{"text": "word", "repeat": 5000}, shell("touch ran")]]),
    );
    let mut daemon = limited(&world, "ulimit -f 64", &["--yolo", "--session", "s"]);
    let turn = daemon.prompt("go");
    let received = turn.messages.clone();
    assert_has(turn.fails(-32603), "cannot write the run log");
    let (action, reason) = daemon.hook("PreToolUse", "Shell", json!({}));
    assert!(action == "block" && reason.contains("run log"), "{reason}");
    daemon.close();
    assert!(!world.has("ran"));
    assert_eq!(
        world
            .daemon(&["--session", "s"])
            .call("replay", json!({}))
            .messages[..received.len()],
        received
    );
}

#[test]
fn a_state_folder_that_cannot_be_written_blocks() {
    let world = World::script();
    // A file in the folder's place, as permissions do not bind root.
    world.write("../wireward/sessions", "");
    let mut daemon = world.daemon(&["--yolo"]);
    assert_has(daemon.prompt("!touch ran").fails(-32603), "run log");
    assert_eq!(daemon.hook("PreToolUse", "Shell", json!({})).0, "block");
    assert_has(
        Ran::of(
            &mut world.wireward(&["hook"]),
            r#"{"hook_event_name":"PreToolUse"}"#,
        )
        .exits(2)
        .stderr,
        "run log",
    );
    assert!(!world.has("ran"));
}

#[test]
fn a_session_has_one_daemon() {
    let world = World::script();
    let mut first = world.daemon(&["--session", "s"]);
    first.initialize(json!({}));
    assert_has(
        world.run(&["--session", "s"]).exits(1).stderr,
        "in use by another wireward",
    );
    first.prompt("still mine").ends("finished");
}

#[test]
fn the_line_limit_holds_under_a_memory_cap() {
    let world = World::script();
    let mut daemon = limited(&world, "ulimit -d 800000", &[]);
    let padded = |method: &str, length: usize| {
        let (head, tail) = (
            format!(r#"{{"method":"{method}","params":{{"event":"Stop"}},"padding":""#),
            r#"","id":"big"}"#,
        );
        format!(
            "{head}{}{tail}",
            "x".repeat(length - head.len() - tail.len())
        )
    };
    daemon.send(padded("hook", 100 << 20));
    assert_eq!(daemon.next()["result"]["action"], "allow");
    daemon.send(padded("hook", (100 << 20) + 1));
    assert_eq!(
        daemon.next()["result"],
        json!({"request_id": "big", "action": "block", "reason": "The line is too long: the limit is 100 MiB."})
    );
    daemon.send(padded("prompt", 900 << 20));
    assert_has(
        daemon.next(),
        r#""id":"big","error":{"code":-32600,"message":"The line is too long"#,
    );
    daemon.prompt("next").ends("finished");
}

#[test]
fn the_nesting_limit_holds() {
    let world = World::script();
    let mut daemon = limited(&world, "ulimit -d 200000", &[]);
    for (depth, action) in [(128, "allow"), (129, "block"), (5_000_000, "block")] {
        let nested = format!("{}{}", "[".repeat(depth - 3), "]".repeat(depth - 3));
        daemon.send(format!(
            r#"{{"id":"d","method":"hook","params":{{"event":"PreToolUse","input_data":{{"x":{nested}}}}}}}"#
        ));
        assert_eq!(daemon.next()["result"]["action"], action, "{depth}");
    }
    daemon.send("[".repeat(1000));
    assert_has(daemon.next(), "nested too deeply");
    assert_eq!(
        world.run(&["log", "stats", "--json"]).json()["damaged_lines"],
        0
    );
}

#[test]
fn hook_requests_past_256_are_blocked_at_once() {
    let world = World::script();
    world.configure(&hook(
        "PreToolUse",
        "for i in $(seq 90); do test -e go && exit 0; sleep 1; done; exit 2",
        "timeout = 120",
    ));
    let mut daemon = limited(&world, "ulimit -d 200000 && ulimit -S -n 256", &[]);
    (0..1000).for_each(|_| drop(daemon.begin("hook", json!({"event": "PreToolUse"}))));
    (256..1000).for_each(|_| assert_has(daemon.next(), "the limit is 256"));
    world.write("go", "");
    (0..256).for_each(|_| {
        assert_eq!(
            daemon.next()["result"]["action"],
            "allow",
            "{:?}",
            daemon.seen.last()
        )
    });
}

#[test]
fn a_file_of_requests_is_served_in_order() {
    let world = World::script();
    let prompt = |id, text| json!({"id": id, "method": "prompt", "params": {"user_input": text}});
    let requests = format!(
        "\u{feff}{}\r\n\r\n{}\r\n{}",
        prompt("a", "one"),
        prompt("b", "!touch ran"),
        json!({"id": "c", "method": "replay"})
    );
    let output = world
        .wireward(&[])
        .stdin(std::fs::File::open(world.write("requests.jsonl", &requests)).unwrap())
        .output()
        .unwrap();
    let messages = String::from_utf8(output.stdout).unwrap();
    let replies = messages
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|message| message["method"].is_null());
    assert_eq!(
        replies
            .map(|reply| json!([reply["id"], reply["result"]["status"]]))
            .collect::<Value>(),
        json!([["a", "finished"], ["b", "finished"], ["c", "finished"]])
    );
    assert!(output.status.success() && output.stderr.is_empty() && !world.has("ran"));
}

#[test]
fn a_kimi_code_that_speaks_another_version_of_acp_is_refused() {
    let world = World::script();
    let reply = r#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":2}}"#;
    let mut command = world.with_mock_engine(&format!("read _; echo '{reply}'; cat"));
    let mut daemon =
        Daemon::start(command.args(["--engine", "kimi-code", "--engine-cmd", "../mock"]));
    assert_has(daemon.prompt("hi").fails(-32603), "version 2 of ACP");
}
