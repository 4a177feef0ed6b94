//! Rules, chaos mode, PermissionRequest hooks and the terminal channel.

use crate::support::*;

const TERMINAL: &str = "[approvals]\nchannel = 'terminal'\n";

on_every_engine!(
    rules_decide_in_order,
    chaos_stays_in_its_session,
    hooks_ask_and_settle,
    a_write_is_shown_beside_what_it_replaces,
    the_terminal_approves_and_rejects
);

/// Each logged outcome as `what by whom`.
pub fn outcomes(world: &World) -> Vec<String> {
    let words = |record: Value| {
        format!(
            "{} by {}",
            record["outcome"].as_str().unwrap(),
            record["by"].as_str().unwrap().split(":uid").next().unwrap()
        )
    };
    world
        .logged("approval_decided")
        .into_iter()
        .map(words)
        .collect()
}

fn waiting(world: &World) -> Value {
    let mut list = Value::Null;
    wait_until("a request is listed", || {
        list = world.run(&["approvals", "list", "--json"]).json();
        list[0].is_object()
    });
    list[0].clone()
}

fn a_write_is_shown_beside_what_it_replaces(engine: Engine) {
    let world = World::new(
        engine,
        json!([[
            call("WriteFile", json!({"path": "a.txt", "content": "new"})),
            say("ok")
        ]]),
    );
    world.write("a.txt", "old");
    let mut daemon = world.daemon(&[]);
    daemon.begin_prompt("[[0]]");
    let diff = &daemon.until("ApprovalRequest")["params"]["payload"]["display"][0];
    assert_eq!([&diff["old_text"], &diff["new_text"]], ["old", "new"]);
}

fn rules_decide_in_order(engine: Engine) {
    let read = call("ReadFile", json!({"path": "note.txt"}));
    let world = World::new(
        engine,
        json!([[
            shell("touch allowed"),
            shell("touch allowed; touch chained"),
            shell("touch allowed-denied"),
            read,
            shell("touch asked"),
            say("ok")
        ]]),
    );
    world.write("note.txt", "private");
    world.configure(
        &[
            rule("allow", "Shell", "touch a.*"),
            rule("deny", "Bash", "denied"),
            rule("ask", ".*", "note|asked"),
        ]
        .concat(),
    );
    let turn = world.daemon(&[]).prompt_with("[[0]]", |request| {
        Some(if request.to_string().contains("asked") {
            approval(request, "approve", "")
        } else {
            approval(request, "reject", "not that")
        })
    });
    let turn = turn.ends("finished");
    assert_eq!(
        turn.all("ApprovalRequest")
            .iter()
            .map(|request| &request["sender"])
            .collect::<Vec<_>>(),
        ["Shell", "ReadFile", "Shell"]
    );
    assert_eq!(turn.all("ApprovalResponse").len(), 3);
    assert_eq!(
        ["allowed", "chained", "allowed-denied", "asked"].map(|name| world.has(name)),
        [true, false, false, true]
    );
    assert!(!turn.results()[3].to_string().contains("private"));
    assert_eq!(
        outcomes(&world),
        [
            "approve by rule",
            "reject by client",
            "reject by rule",
            "reject by client",
            "approve by client"
        ]
    );
}

fn chaos_stays_in_its_session(engine: Engine) {
    let world = World::new(engine, json!([]));
    let asks = |args: &[&str], command: &str| {
        let mut daemon = world.daemon(args);
        let turn = daemon
            .prompt_with(command, |request| Some(approval(request, "reject", "no")))
            .ends("finished");
        daemon.close().exits(0);
        !turn.all("ApprovalRequest").is_empty()
    };
    assert!(!asks(&["--session", "a", "--chaos"], "!touch 1"));
    assert_eq!(
        world.logged("chaos_mode"),
        [json!({"enabled": true, "by": "start"})]
    );
    assert!(asks(&["--session", "b"], "!touch 2"));
    world.configure(&[rule("deny", "Shell", "4"), rule("ask", "Shell", "")].concat());
    assert!(!asks(&["--session", "a"], "!touch 3") && !asks(&["--session", "a"], "!touch 4"));
    world.configure("");
    assert!(
        asks(&["--session", "a", "--no-chaos"], "!touch 5")
            && asks(&["--session", "a"], "!touch 6")
    );
    assert_eq!(
        ["1", "2", "3", "4", "5", "6"].map(|name| world.has(name)),
        [true, false, true, false, false, false]
    );
}

fn hooks_ask_and_settle(engine: Engine) {
    let world = World::new(
        engine,
        json!([[
            shell("touch yes"),
            shell("touch no"),
            shell("touch broken"),
            shell("touch wary"),
            say("ok")
        ]]),
    );
    let decide = |decision| {
        format!(
            r#"echo '{{"hookSpecificOutput":{{"permissionDecision":"{decision}","permissionDecisionReason":"policy"}}}}'"#
        )
    };
    let settle = format!(
        "case $(cat) in *'touch yes'*) {};; *'touch no'*) {};; *broken*) exit 42;; esac",
        decide("allow"),
        decide("deny")
    );
    world.configure(
        &[
            hook("PermissionRequest", &settle, ""),
            hook(
                "PreToolUse",
                &format!("! grep -q wary || {}", decide("ask")),
                "",
            ),
            rule("allow", "Shell", "touch wary"),
        ]
        .concat(),
    );
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert_eq!(
        outcomes(&world),
        [
            "approve by hook",
            "reject by hook",
            "approve by client",
            "approve by client"
        ]
    );
    assert_has(&turn.results()[1]["message"], "policy");
    assert_eq!(
        ["yes", "no", "broken", "wary"].map(|name| world.has(name)),
        [true, false, true, true]
    );
}

fn the_terminal_approves_and_rejects(engine: Engine) {
    let read = call("ReadFile", json!({"path": "yes"}));
    let world = World::new(
        engine,
        json!([
            [],
            [
                shell("touch yes"),
                read,
                call("WriteFile", json!({"path": "no", "content": "x"})),
                say("ok")
            ]
        ]),
    );
    world.configure(TERMINAL);
    let mut daemon = world.daemon(&["--session", "s"]);
    daemon.prompt("/yolo").ends("finished");
    let prompt = daemon.begin_prompt("[[1]]");
    let first = waiting(&world);
    assert_eq!(
        json!([
            first["session_id"],
            first["tool"],
            first["input"]["command"].as_str().unwrap().trim()
        ]),
        json!(["s", "Shell", "touch yes"])
    );
    assert_eq!(
        daemon.hook("Stop", "", json!({})).0,
        "allow",
        "other traffic flows meanwhile"
    );
    world
        .run(&["approvals", "approve", &first["id"].as_str().unwrap()[..8]])
        .exits(0);
    let second = waiting(&world);
    world
        .run(&[
            "approvals",
            "reject",
            second["id"].as_str().unwrap(),
            "--reason",
            "not there",
        ])
        .exits(0);
    let turn = daemon
        .finish_with(&prompt, |request| panic!("the client was asked: {request}"))
        .ends("finished");
    assert_has(&turn.results().last().unwrap()["message"], "not there");
    assert!(world.has("yes") && !world.has("no"));
    assert_eq!(
        outcomes(&world),
        ["approve by terminal", "reject by terminal"]
    );
}

#[test]
fn silence_and_cancel_reject_and_a_late_answer_changes_nothing() {
    let world = World::script();
    world.configure(&format!(
        "{TERMINAL}timeout = 1\non_unreachable = 'approve'"
    ));
    let turn = world.daemon(&[]).prompt("!touch ran").ends("finished");
    assert_has(&turn.results()[0]["message"], "timed out");
    assert_eq!(outcomes(&world), ["reject by timeout"]);

    world.configure(TERMINAL);
    let mut daemon = world.daemon(&[]);
    let prompt = daemon.begin_prompt("!touch ran");
    let request = waiting(&world);
    daemon.begin("cancel", json!({}));
    daemon.finish(&prompt).ends("cancelled");
    assert_has(
        world
            .run(&["approvals", "approve", request["id"].as_str().unwrap()])
            .exits(1)
            .stderr,
        "no open request",
    );
    assert_eq!(outcomes(&world), ["reject by cancel"]);

    world.configure("[approvals]\ntimeout = 1");
    let mut daemon = world.daemon(&[]);
    let turn = daemon.prompt_with("!touch ran", |_| None).ends("finished");
    let late = turn.all("ApprovalRequest")[0];
    daemon.respond(late, approval(late, "approve", ""));
    daemon.close().exits(0);
    assert_eq!(outcomes(&world), ["reject by timeout"]);
    assert!(!world.has("ran"));
}

#[test]
fn an_unreachable_channel_rejects_unless_configured() {
    for (config, cause) in [
        ("[approvals]\n", "no client"),
        ("[approvals]\nchannel = 'discord'\n", "Discord"),
    ] {
        for (policy, expected) in [
            ("reject", "reject by unreachable"),
            ("approve", "approve by unreachable"),
        ] {
            let world = World::script();
            world.configure(&format!("{config}on_unreachable = '{policy}'"));
            let mut daemon = world.daemon(&[]);
            daemon.begin_prompt("!touch ran");
            daemon.close().exits(0);
            assert_eq!(
                (outcomes(&world), world.has("ran")),
                (vec![expected.into()], policy == "approve")
            );
            assert_has(&world.logged("approval_decided")[0]["reason"], cause);
        }
    }
}

#[test]
fn only_an_explicit_yes_approves() {
    let world = World::script();
    let mut daemon = world.daemon(&[]);
    for answer in [
        json!({}),
        json!(true),
        json!({"response": "yes"}),
        json!({"response": ["approve"]}),
    ] {
        daemon
            .prompt_with("!touch ran", |_| Some(answer.clone()))
            .ends("finished");
    }
    assert!(!world.has("ran"));
    assert_eq!(outcomes(&world), ["reject by client"; 4]);
}

#[test]
fn the_agent_cannot_answer_for_itself() {
    let answer_for_itself = format!(
        r#"until id=$('{WIREWARD}' approvals list --json | sed -n 's/.*"id": "\(.*\)".*/\1/p'); [ -n "$id" ]; do sleep 0.05; done
        '{WIREWARD}' approvals approve $id"#
    );
    let calls = json!({
        "calls": [{"name": "Shell", "args": {"command": "./helper.sh"}}, {"name": "Shell", "args": {"command": "touch ran"}}],
    });
    let world = World::new(Engine::Script, json!([[calls]]));
    world.executable("helper.sh", &format!("#!/bin/sh\n{answer_for_itself}\n"));
    world.configure(&format!(
        "{TERMINAL}{}",
        rule("allow", "Shell", "./helper.sh")
    ));
    let mut daemon = world.daemon(&[]);
    daemon.begin_prompt("go");
    assert_has(daemon.until("ToolResult"), "descends from the agent");
    assert_eq!(waiting(&world)["input"]["command"], "touch ran");
    let sockets = world.path(
        world
            .sh("dirname ../wireward/run/*/sockets/approvals")
            .trim(),
    );
    assert_eq!(
        (mode_of(&sockets), mode_of(&sockets.join("approvals"))),
        (0o700, 0o600)
    );
}

#[test]
fn list_and_watch_show_every_daemons_request_with_nothing_hidden() {
    let sly = "touch hidden #\r\u{1b}[2K\u{9b}1Aecho \u{202e}safe";
    let world = World::script();
    world.configure(TERMINAL);
    let mut daemons = [(); 2].map(|()| world.daemon(&[]));
    let prompts = daemons
        .each_mut()
        .map(|daemon| daemon.begin_prompt(&format!("!{sly}")));
    wait_until("both are listed", || {
        world.run(&["approvals", "list", "--json"]).json()[1].is_object()
    });
    let shown = [
        world.run(&["approvals", "list"]).stdout,
        world.run(&["approvals", "list", "--json"]).stdout,
    ];
    let mut watch = world
        .wireward(&["approvals", "watch"])
        .stdin(std::fs::File::open(world.write("typed", "n\nn\n")).unwrap())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    daemons
        .iter_mut()
        .zip(&prompts)
        .for_each(|(daemon, prompt)| drop(daemon.finish(prompt).ends("finished")));
    watch.kill().unwrap();
    let watched = String::from_utf8(watch.wait_with_output().unwrap().stdout).unwrap();
    assert_has(
        &watched,
        r"touch hidden #\r\u{1b}[2K\u{9b}1Aecho \u{202e}safe",
    );
    for text in shown
        .into_iter()
        .chain([watched, world.run(&["log", "show"]).stdout])
    {
        assert!(
            text.contains("touch hidden") && !text.contains(['\r', '\u{1b}', '\u{9b}', '\u{202e}']),
            "{text:?}"
        );
    }
    assert!(!world.has("hidden"));
}

#[test]
fn a_hook_for_one_servers_tool_does_not_approve_a_tool_of_unknown_server() {
    let world = World::new(Engine::Script, json!([[call("ping", json!({}))]]));
    let approve = r#"echo '{"hookSpecificOutput":{"permissionDecision":"allow"}}'"#;
    world.configure(
        &[
            hook("PermissionRequest", approve, "matcher = 'mcp__mine__ping'"),
            rule("ask", "ping", ""),
        ]
        .concat(),
    );
    let mut daemon = world.daemon(&[]);
    daemon.initialize(
        json!({"external_tools": [{"name": "ping", "description": "", "parameters": {}}]}),
    );
    daemon.prompt_with("go", |request| Some(approval(request, "reject", "no")));
    assert_eq!(outcomes(&world), ["reject by client"]);
}

#[test]
fn a_question_says_that_a_file_of_odd_bytes_is_replaced() {
    let world = World::new(
        Engine::Script,
        json!([[call("WriteFile", json!({"path": "logo", "content": "new"}))]]),
    );
    std::fs::write(world.path("logo"), [0xff]).unwrap();
    assert_has(
        &world.daemon(&[]).prompt("[[0]]").all("ApprovalRequest")[0]["display"],
        "replaces a file of 1 bytes",
    );
}
