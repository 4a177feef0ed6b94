//! What earlier releases stored must open whole in this build. These tests and their data stay for good.

use std::fs;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use wireward::runlog::Reader;

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released-0.1.0");
const DAEMON_SESSIONS: [&str; 3] = ["script", "kimi-cli", "kimi-code"];

/// A stored file's text, as if it had been written in this world.
fn stored_text(world: &World, name: &str) -> String {
    let text = fs::read_to_string(Path::new(STORED).join(name)).unwrap();
    text.replace("/stored", world.root.to_str().unwrap())
}

/// The store names a project's folders and records by this hash.
fn project_hash(world: &World) -> String {
    hex::encode(Sha256::digest(world.project.to_str().unwrap()))
}

/// Puts a stored session where the release kept it, and returns its folder.
fn restore_session(world: &World, id: &str) -> PathBuf {
    let folder = format!(
        "../wireward/sessions/my_project-{}/{id}",
        &project_hash(world)[..16]
    );
    for file in fs::read_dir(Path::new(STORED).join("sessions").join(id)).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        let text = stored_text(world, &format!("sessions/{id}/{name}"));
        world.write(&format!("{folder}/{name}"), &text);
    }
    world.path(&folder)
}

fn stored_records(world: &World, id: &str) -> Vec<Value> {
    let text = stored_text(world, &format!("sessions/{id}/events.jsonl"));
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn restore_trusted_project(world: &World) {
    for name in ["rules.txt", "notes.txt", "tidy.sh", "scripts/my check.sh"] {
        world.write(name, &stored_text(world, &format!("project/{name}")));
    }
    world.write(
        ".kimi/config.toml",
        &stored_text(world, "project/dot-kimi/config.toml"),
    );
    world.executable(
        ".kimi/hooks/guard.sh",
        &stored_text(world, "project/dot-kimi/hooks/guard.sh"),
    );
    world.executable(
        "scripts/format.sh",
        &stored_text(world, "project/scripts/format.sh"),
    );
    let record = format!("../wireward/trust/{}.json", project_hash(world));
    world.write(&record, &stored_text(world, "trust.json"));
}

#[test]
fn every_stored_record_is_read_with_every_field() {
    for id in DAEMON_SESSIONS.into_iter().chain(["interactive"]) {
        let world = World::script();
        let folder = restore_session(&world, id);
        let expected = stored_records(&world, id);

        let mut reader = Reader::open(folder.join("events.jsonl")).unwrap();
        let mut read = Vec::new();
        while let Some(record) = reader.next_record().unwrap() {
            read.push(json!(record));
        }
        assert_eq!(read, expected, "{id}");

        let shown = world.run(&["log", "show", id, "--json"]).exits(0);
        let shown: Vec<Value> = shown
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(shown, expected, "{id}");
    }
}

#[test]
fn stored_logs_give_the_figures_that_they_gave() {
    for (id, expected) in [
        ("script", [2, 9, 2, 4, 1, 0, 0]),
        ("kimi-cli", [2, 9, 2, 4, 1, 11_000, 220]),
        ("kimi-code", [2, 9, 2, 4, 1, 11_000, 220]),
        ("interactive", [1, 2, 1, 0, 0, 0, 0]),
    ] {
        let world = World::script();
        restore_session(&world, id);
        let stats = world.run(&["log", "stats", id, "--json"]).exits(0).json();
        let counts =
            ["turns", "tool_calls", "blocked", "approved", "rejected"].map(|name| &stats[name]);
        let tokens = ["input", "output"].map(|name| &stats["tokens"][name]);
        assert_eq!(
            json!([&counts[..], &tokens[..]].concat()),
            json!(expected),
            "{id}"
        );
        assert_eq!(stats["records"], stored_records(&world, id).len(), "{id}");
        assert_eq!(stats["damaged_lines"], 0, "{id}");
        assert_has(&stats["hooks"], ".kimi/hooks/guard.sh");
    }
}

#[test]
fn stored_logs_are_listed_shown_and_reported() {
    let of_any_session = [
        "[[t]] go",
        "echo hello",
        "touch forbidden",
        "That name is not allowed.",
    ];
    let of_a_daemon = [
        "Planning.",
        "cat secret",
        "notes.txt",
        "Not now.",
        "a protocol",
        "All done.",
        "Resumed.",
    ];
    for id in DAEMON_SESSIONS.into_iter().chain(["interactive"]) {
        let world = World::script();
        restore_session(&world, id);
        let listed = world
            .run(&["log", "list", "--work-dir", ".", "--json"])
            .json();
        assert_eq!(listed[0]["id"], id);
        assert_eq!(listed[0]["work_dir"], json!(world.project));

        let shown = world.run(&["log", "show", id]).exits(0);
        assert_eq!(shown.stderr, "");
        world
            .run(&["log", "report", id, "-o", "report.html"])
            .exits(0);
        let mut expected = of_any_session.to_vec();
        if id != "interactive" {
            expected.extend(of_a_daemon);
        }
        for text in expected {
            assert_has(&shown.stdout, text);
            assert_has(world.read("report.html"), text);
        }
    }
}

#[test]
fn stored_logs_replay_and_grow() {
    for id in DAEMON_SESSIONS {
        let world = World::script();
        let folder = restore_session(&world, id);
        let stored = stored_records(&world, id);
        let is_replayed = |record: &&Value| match record["kind"].as_str().unwrap() {
            "wire_event" => record["payload"]["type"] != "ApprovalResponse",
            "wire_request" => record["payload"]["type"] == "QuestionRequest",
            _ => false,
        };
        let expected: Vec<_> = stored
            .iter()
            .filter(is_replayed)
            .map(|record| &record["payload"])
            .collect();

        let mut daemon = world.daemon(&["--session", id]);
        let replay = daemon.call("replay", json!({})).ends("finished");
        let replayed: Vec<_> = replay
            .messages
            .iter()
            .map(|message| &message["params"])
            .collect();
        assert_eq!(replayed, expected, "{id}");
        daemon.prompt("more").ends("finished");
        assert_eq!(daemon.close().exits(0).stderr, "");

        let log = fs::read_to_string(folder.join("events.jsonl")).unwrap();
        let records: Vec<Value> = log
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        assert_eq!(records[..stored.len()], stored);
        assert_eq!(records[stored.len()]["seq"], stored.len() + 1);
    }
}

#[test]
fn stored_logs_can_be_checked_against_a_new_policy() {
    for id in DAEMON_SESSIONS.into_iter().chain(["interactive"]) {
        let world = World::script();
        restore_session(&world, id);
        world.configure(&rule("deny", "Shell", "hello"));
        let compared = world
            .run(&["check", "--against", id, "--json"])
            .exits(1)
            .json();
        let changes = compared["changes"].as_array().unwrap();
        let change_of = |subject: &str| {
            let change = changes
                .iter()
                .find(|change| change["subject"] == subject)
                .unwrap();
            json!([change["was"], change["now"]])
        };
        assert_eq!(change_of("echo hello"), json!(["approve", "block"]), "{id}");
        assert_eq!(
            change_of("touch forbidden"),
            json!(["block", "allow"]),
            "{id}"
        );
    }
}

#[test]
fn a_stored_session_remembers_chaos_mode_and_its_approvals() {
    let write = call("WriteFile", json!({"path": "written", "content": "x"}));
    let world = World::new(Engine::Script, json!([[shell("touch ran"), write]]));
    restore_session(&world, "script");
    for (args, decided_by) in [
        (&["--continue"][..], "chaos"),
        (&["--continue", "--no-chaos"], "client"),
    ] {
        let mut daemon = world.daemon(args);
        daemon
            .prompt_with("go", |request| panic!("the client was asked: {request}"))
            .ends("finished");
        daemon.close().exits(0);
        for record in world.logged("approval_decided").iter().rev().take(2) {
            assert_eq!(
                json!([record["outcome"], record["by"]]),
                json!(["approve", decided_by])
            );
        }
    }
}

#[test]
fn a_stored_kimi_code_session_resumes_under_kimis_own_id() {
    let world = World::script();
    restore_session(&world, "kimi-code");
    world.write("../extra/file", "");
    world.write("../other/file", "");
    let mock = r#"#!/bin/sh
read -r _
echo '{"id":1,"result":{"protocolVersion":1}}'
read -r request
printf '%s' "$request" > request.json
"#;
    world.executable("../mock", mock);
    let resume = |added: &str| {
        let engine = ["--engine", "kimi-code", "--engine-cmd", "../mock"];
        let mut command = world.wireward(&engine);
        command
            .args(["--continue", "--add-dir", added])
            .env_remove("WIREWARD_SCRIPT");
        Ran::of(
            &mut command,
            r#"{"id":"1","method":"prompt","params":{"user_input":"go"}}"#,
        )
    };
    assert_has(resume("../other").exits(2).stderr, "only to a new session");

    resume("../extra");
    let request: Value = serde_json::from_str(&world.read("request.json")).unwrap();
    assert_eq!(request["method"], "session/resume");
    assert_eq!(
        request["params"]["sessionId"],
        "session_3fa22909-e9ff-4548-900d-5db5e2680c9e"
    );
}

#[test]
fn a_project_that_was_trusted_stays_trusted_until_it_changes() {
    let verdict = |world: &World| {
        let arguments = json!({"tool_input": {"command": "ls"}});
        world.daemon(&[]).hook("PreToolUse", "Shell", arguments)
    };
    for pinned in [
        ".kimi/hooks/guard.sh",
        "rules.txt",
        "scripts/my check.sh",
        "scripts/not-yet-written.py",
    ] {
        let world = World::script();
        restore_trusted_project(&world);
        assert_eq!(verdict(&world), ("allow".into(), String::new()));

        world.write(pinned, "changed");
        let (action, reason) = verdict(&world);
        assert_eq!(action, "block");
        assert_has(reason, pinned);
    }
}
