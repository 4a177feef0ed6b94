//! The run log, and replay from it.

use std::io::Write;

use crate::support::*;

#[test]
fn secrets_reach_hooks_but_not_the_log() {
    let (key, token) = (format!("sk-{}", "made0up".repeat(5)), "made.up.bot-token");
    let world = World::new(
        Engine::Script,
        json!([[
            shell(&format!("env > tool-env; echo {key} corp-1234")),
            say(&key)
        ]]),
    );
    world.configure(&format!(
        "{}[log]\nredact = ['corp-\\d+']",
        hook("PreToolUse", "env > hook-env; tee input", "")
    ));
    let mut daemon = Daemon::start(world.wireward(&["--yolo"]).env("DISCORD_BOT_TOKEN", token));
    let turn = daemon
        .prompt(&format!("use {key} and {token}"))
        .ends("finished");
    assert_eq!(turn.results()[0]["output"], "[REDACTED] corp-1234\n");
    assert_has(world.read("input"), &key);
    let path = world.log_path();
    let log = std::fs::read_to_string(&path).unwrap();
    assert!(
        [&key, token, "corp-1234"]
            .iter()
            .all(|secret| !log.contains(secret)),
        "{log}"
    );
    assert_has(&log, "echo [REDACTED] [REDACTED]");

    assert!(!world.read("hook-env").contains(token) && !world.read("tool-env").contains(token));
    assert_eq!(
        path.ancestors().take(5).map(mode_of).collect::<Vec<_>>(),
        [0o600, 0o700, 0o700, 0o700, 0o700]
    );
}

#[test]
fn a_torn_line_is_closed_and_writers_take_turns() {
    let world = World::script();
    world
        .daemon(&["--session", "s"])
        .prompt("before")
        .ends("finished");
    std::fs::File::options()
        .append(true)
        .open(world.log_path())
        .unwrap()
        .write_all(br#"{"kind":"ho"#)
        .unwrap();
    let mut daemon = world.daemon(&["--session", "s"]);
    let payload =
        json!({"hook_event_name": "Stop", "session_id": "s", "cwd": world.project}).to_string();
    std::thread::scope(|scope| {
        (0..4).for_each(|_| {
            _ = scope.spawn(|| {
                (0..5).for_each(|_| _ = Ran::of(&mut world.wireward(&["hook"]), &payload).exits(0))
            })
        });
        (0..20).for_each(|_| _ = daemon.prompt(".").ends("finished"));
    });
    assert_eq!(
        daemon.call("replay", json!({})).text(),
        format!("before{}", ".".repeat(20))
    );
    assert_has(daemon.close().stderr, "skipped 1 damaged line");
    let log = std::fs::read_to_string(world.log_path()).unwrap();
    let seqs: Vec<_> = log
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok()?["seq"].as_u64())
        .collect();
    assert_eq!(seqs, (1..log.lines().count() as u64).collect::<Vec<_>>());
    assert_eq!(world.logged("hook_resolved").len(), 20);
}

#[test]
fn a_large_session_replays_to_a_slow_reader_and_can_be_cancelled() {
    let world = World::new(
        Engine::Script,
        json!([[say(&"x".repeat(2 << 20)), {"text": "w", "repeat": 200_000}]]),
    );
    world.configure(&hook("UserPromptSubmit", "echo >> runs", ""));
    let mut daemon = world.daemon(&[]);
    let read_to_reply = |daemon: &mut Daemon| {
        let mut lines = std::iter::from_fn(|| daemon.next_line()).enumerate();
        let (count, reply) = lines.find(|(_, line)| line.contains("\"status\"")).unwrap();
        (
            count as u64,
            serde_json::from_str::<Value>(&reply).unwrap()["result"].clone(),
        )
    };
    daemon.begin_prompt("go");
    let (sent, _) = read_to_reply(&mut daemon);
    daemon.begin("replay", json!({}));
    assert_eq!(
        read_to_reply(&mut daemon),
        (
            sent,
            json!({"status": "finished", "events": sent, "requests": 0})
        )
    );

    daemon.begin("replay", json!({}));
    (0..100_000).for_each(|_| drop(daemon.next_line()));
    daemon.begin("cancel", json!({}));
    let (rest, result) = read_to_reply(&mut daemon);
    assert_eq!(
        result,
        json!({"status": "cancelled", "events": 100_000 + rest - 1, "requests": 0})
    );
    assert!(
        rest < 50_000,
        "the replay ran {rest} events ahead of its reader"
    );
    assert_eq!(world.read("runs"), "\n");
}

#[test]
fn a_version_1_log_is_read_whole() {
    let world = World::script();
    world.daemon(&["--session", "old"]).close().exits(0);
    let stored = include_str!("../data/events-v1.jsonl");
    std::fs::write(
        world.log_path(),
        format!("\u{feff}{}\r\n", stored.replace('\n', "\r\n")),
    )
    .unwrap();
    let mut daemon = world.daemon(&["--session", "old"]);
    assert_eq!(daemon.call("replay", json!({})).text(), "Done.");
    assert_eq!(daemon.close().stderr, "");
    let stats = world.run(&["log", "stats", "--json"]).json();
    assert_eq!(
        json!([
            stats["turns"],
            stats["blocked"],
            stats["approved"],
            stats["damaged_lines"]
        ]),
        json!([1, 1, 1, 0])
    );
}

#[test]
fn a_session_id_is_never_a_path() {
    let world = World::script();
    for id in ["../up", "/abs", "..", ""] {
        assert_has(
            world.run(&["--session", id]).exits(2).stderr,
            "not a session id",
        );
    }
    assert_has(
        world.run(&["--continue"]).exits(2).stderr,
        "No previous session",
    );
}
