//! With nothing configured, a client gets from wireward what it gets from kimi-cli alone.

use regex::Regex;

use crate::support::*;

/// A reply of kimi-cli's own scripted model.
fn calls(name: &str, arguments: Value) -> String {
    static COUNT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let id = format!(
        "c{}",
        COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    );
    format!(
        "tool_call: {}",
        json!({"id": id, "name": name, "arguments": arguments.to_string()})
    )
}

fn runs(command: &str) -> String {
    calls("Shell", json!({"command": command}))
}

/// Plays a scenario on both, each in a world of its own, and compares every message.
/// With no `replies` the model server answers, and its turn 0 starts a background agent.
fn compare(
    replies: &[&str],
    flags: &[&str],
    scenario: impl Fn(&dyn Fn(&[&str]) -> Daemon) -> Vec<Value> + Sync,
) {
    let play = |through_wireward: bool| {
        let agent = call(
            "Agent",
            json!({"description": "later", "prompt": "!true", "run_in_background": true}),
        );
        let world = World::new(Engine::KimiCli, json!([[agent, say("started")]]));
        if replies.is_empty() {
            // The default presets block a background agent, which kimi-cli would run without them.
            world.write("../wireward/config.toml", "approvals.presets = []");
        } else {
            world.use_kimis_scripted_model(replies);
        }
        world.write(
            "../skills/greet/SKILL.md",
            "---\nname: greet\ndescription: Greets\n---\nHello.\n",
        );
        let program = if through_wireward {
            WIREWARD.into()
        } else {
            world.kimi()
        };
        let seen = scenario(&|more| {
            Daemon::start(world.command(&program).arg("--wire").args(flags).args(more))
        });
        let varying = Regex::new(concat!(
            r"[0-9a-f-]{32,36}|\ba[0-9a-f]{8}\b|agent-[0-9a-z]{8}|\bn[0-9a-f]{8}\b|",
            r#"call_\d+|plans/[a-z0-9-]+|\d{10}\.\d+|"duration_\w+":[\d.e-]+"#
        ))
        .unwrap();
        seen.iter()
            .map(|message| {
                varying
                    .replace_all(
                        &message
                            .to_string()
                            .replace(world.root.to_str().unwrap(), ""),
                        "_",
                    )
                    .into_owned()
            })
            .collect::<Vec<_>>()
    };
    let (alone, through) = (play(false), play(true));
    assert!(alone.len() > 3);
    assert!(
        alone == through,
        "{}",
        similar::TextDiff::from_lines(alone.join("\n"), through.join("\n")).unified_diff()
    );
}

fn greeted(mut daemon: Daemon) -> Daemon {
    let tool = |name| json!({"name": name, "description": "CI", "parameters": {"type": "object"}});
    let capabilities = json!({"supports_question": true, "supports_plan_mode": true});
    daemon.initialize(json!({
        "client": {"name": "test"}, "external_tools": [tool("ci"), tool("Shell")], "capabilities": capabilities,
    }));
    daemon
}

fn all_seen(mut daemon: Daemon) -> Vec<Value> {
    daemon.close().exits(0);
    daemon.seen.clone()
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn turns_tools_approvals_and_questions() {
    let question =
        json!({"questions": [{"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}]});
    let replies = [
        "think: hm\ntext: Hel\ntext: lo",
        &runs("echo hi"),
        &calls("WriteFile", json!({"path": "a", "content": "one\n"})),
        &calls(
            "StrReplaceFile",
            json!({"path": "a", "edit": {"old": "one", "new": "two"}}),
        ),
        "text: ok",
        &calls("Nope", json!({})),
        &calls("Shell", json!({"wrong": 1})),
        &calls("ci", json!({})),
        &calls("AskUserQuestion", question),
        "text: ok",
        &runs("echo plain"),
        &runs("echo feedback"),
        "text: understood",
        &runs("echo 1"),
        &runs("echo 2"),
        "text: ok",
        "error: 400 scripted",
    ];
    compare(&replies, &[], |start| {
        let mut daemon = greeted(start(&[]));
        for (response, feedback) in [
            ("", ""),
            ("approve", ""),
            ("", ""),
            ("reject", ""),
            ("reject", "use make"),
            ("approve_for_session", ""),
            ("", ""),
        ] {
            daemon.prompt_with("go", |request| match kind_of(request) {
                "ApprovalRequest" => Some(approval(request, response, feedback)),
                "QuestionRequest" => Some(json!({"request_id": request["id"], "answers": {"Which?": "B"}})),
                _ => Some(json!({
                    "tool_call_id": request["id"],
                    "return_value": {"is_error": false, "output": "green", "message": "", "display": []},
                })),
            });
        }
        all_seen(daemon)
    });
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn steer_cancel_plan_mode_and_slash_yolo() {
    let write = calls("WriteFile", json!({"path": "a", "content": "x"}));
    let replies = [
        &runs("true"),
        "text: steered",
        &runs("touch ran"),
        &runs("sleep 30"),
        &write,
        "text: ok",
        &runs("echo unasked"),
        "text: ok",
    ];
    compare(&replies, &[], |start| {
        let mut daemon = greeted(start(&[]));
        let prompt = daemon.begin_prompt("steer");
        let request = daemon.until("ApprovalRequest");
        for (method, params) in [
            ("steer", json!({"user_input": "also"})),
            ("prompt", json!({"user_input": "busy"})),
            ("replay", json!({})),
            ("initialize", json!({"protocol_version": "1"})),
        ] {
            daemon.call(method, params);
        }
        daemon.respond(&request, approval(&request, "approve", ""));
        daemon.finish(&prompt);
        for in_tool in [false, true] {
            let prompt = daemon.begin_prompt("cancel");
            let request = daemon.until("ApprovalRequest");
            if in_tool {
                daemon.respond(&request, approval(&request, "approve", ""));
                daemon.until("ApprovalResponse");
            }
            daemon.begin("cancel", json!({}));
            daemon.finish(&prompt).ends("cancelled");
            daemon.respond(&request, approval(&request, "approve", ""));
        }
        daemon.call("set_plan_mode", json!({"enabled": true}));
        daemon.prompt("plan");
        daemon.call("set_plan_mode", json!({"enabled": false}));
        daemon.prompt("/yolo");
        daemon.prompt("go");
        all_seen(daemon)
    });
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn errors() {
    let lines = [
        "{oops",
        "",
        "42",
        "{}",
        r#"[{"id":"b","method":"cancel"}]"#,
        r#"{"id":7,"method":"cancel"}"#,
        r#"{"id":"u","method":"nope"}"#,
        r#"{"method":"nope"}"#,
        r#"{"id":"n","method":"cancel"}"#,
        r#"{"jsonrpc":"1.0","id":"v","method":"cancel"}"#,
        r#"{"id":null,"method":"cancel"}"#,
        r#"{"id":"stray","result":{}}"#,
        r#"{"id":"bare"}"#,
        r#"{"id":"p","method":"prompt","params":{}}"#,
        r#"{"id":"q","method":"prompt","params":{"user_input":[{"type":"text"}]}}"#,
        r#"{"id":"s","method":"steer","params":{"user_input":"idle"}}"#,
        r#"{"id":"m","method":"set_plan_mode"}"#,
        r#"{"id":"f","method":"initialize","params":{"protocol_version":"1.10","hooks":[{"id":"h","event":"Stop","timeout":0.5}]}}"#,
    ];
    compare(&[], &[], |start| {
        let mut daemon = start(&[]);
        daemon.call("initialize", json!({"protocol_version": "99", "x": 1}));
        for line in lines {
            daemon.send(line);
            daemon.call("cancel", json!({}));
        }
        all_seen(daemon)
    });
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn flags_and_resuming() {
    let flags = [
        "-y",
        "--no-thinking",
        "--model=m",
        "--max-steps-per-turn",
        "2",
        "--max-retries-per-step",
        "1",
        "--agent",
        "okabe",
        "--skills-dir",
        "../skills",
        "--add-dir",
        "../skills",
        "-w.",
        "--verbose",
    ];
    compare(
        &[&runs("echo 1"), &runs("echo 2"), "text: never"],
        &flags,
        |start| {
            let mut first = greeted(start(&["--plan", "--session", "mine"]));
            first.prompt("go").ends("max_steps_reached");
            let before = all_seen(first);
            let mut second = greeted(start(&["--continue", "--afk"]));
            second.call("replay", json!({}));
            second.prompt("again");
            [before, all_seen(second)].concat()
        },
    );
}

/// The foreground and the background race, so each kind of message is compared by itself.
#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn a_background_agent_asks_after_the_turn() {
    compare(&[], &[], |start| {
        let mut daemon = greeted(start(&[]));
        daemon.prompt_with("[[0]]", |_| None).ends("finished");
        let asked = daemon
            .seen
            .iter()
            .find(|message| kind_of(message) == "ApprovalRequest")
            .cloned();
        let request = asked.unwrap_or_else(|| daemon.until("ApprovalRequest"));
        assert_eq!(
            request["params"]["payload"]["source_kind"],
            "background_agent"
        );
        daemon.respond(&request, approval(&request, "approve", ""));
        daemon.until("ApprovalResponse");
        daemon
            .seen
            .sort_by_key(|message| kind_of(message).to_owned());
        daemon.seen.clone()
    });
}
