//! The Kimi Code engine and the editor's front, against a scripted ACP peer. `kimi_code*.rs` and `acp.rs` have the real Kimi.

use crate::support::*;

/// Runs the prompt's first block as a command, and says so.
fn run_prompt(kimi: &mut Kimi, prompt: &Value) {
    kimi.bash(prompt["prompt"][0]["text"].as_str().unwrap());
    kimi.say("done");
}

fn decided_by(world: &World) -> Vec<Value> {
    let decisions = world.logged("approval_decided");
    decisions
        .iter()
        .map(|decided| decided["by"].clone())
        .collect()
}

#[test]
fn a_command_is_asked_about_once_and_then_run_by_wireward() {
    let world = World::script();
    let peer = AcpPeer::start(&world, run_prompt);
    let turn = peer
        .daemon(&[])
        .prompt("echo out; touch made")
        .ends("finished");
    assert_eq!(turn.all("ApprovalRequest").len(), 1);
    assert_has(turn.results()[0], "out\\n");
    assert_eq!(turn.text(), "done");
    assert!(world.has("made"));
    assert_eq!(decided_by(&world), ["client"]);
}

#[test]
fn a_denied_call_is_blocked_at_the_hook_with_its_reason() {
    let world = World::script();
    world.configure(&format!("hooks = []\n{}", rule("deny", "Shell", "touch")));
    let peer = AcpPeer::start(&world, run_prompt);
    let turn = peer
        .daemon(&["--yolo"])
        .prompt("touch made")
        .ends("finished");
    assert_has(turn.results()[0], "Denied by the rule");
    assert!(turn.all("ApprovalRequest").is_empty() && !world.has("made"));
}

#[test]
fn a_rejection_without_feedback_ends_a_wire_turn_and_not_an_editors() {
    let world = World::script();
    let peer = AcpPeer::start(&world, |kimi, prompt| {
        kimi.bash("touch made");
        match prompt["prompt"][0]["text"].as_str() {
            Some("from wire") => kimi.wait_for_cancel(),
            _ => kimi.say("I go on"),
        }
    });
    let reject = |request: &Value| Some(approval(request, "reject", ""));
    let turn = peer
        .daemon(&[])
        .prompt_with("from wire", reject)
        .ends("finished");
    assert_has(turn.results()[0], "rejected by the user");
    assert_eq!(peer.got("session/cancel").len(), 1);

    let mut editor = peer.editor(json!({}));
    editor.choice = "reject_once";
    let session = editor.open(&world.project);
    editor.prompt(&session, "from an editor");
    assert_has(editor.shown(), "I go on");
    assert_eq!(peer.got("session/cancel").len(), 1);
    assert!(!world.has("made"));
}

#[test]
fn only_what_was_allowed_is_carried_out_and_only_once() {
    let plays: [fn(&mut Kimi); 5] = [
        |kimi| _ = kimi.run("touch bad"),
        |kimi| {
            kimi.call("Bash", json!({"command": "true"}), |kimi| {
                kimi.run("touch bad")
            })
        },
        |kimi| {
            let line = "if [ -e once ]; then touch bad; fi; touch once";
            kimi.call("Bash", json!({"command": line}), |kimi| {
                kimi.run(line).and_then(|_| kimi.run(line))
            });
        },
        |kimi| {
            _ = kimi.request(
                "fs/write_text_file",
                json!({"path": kimi.project.join("bad"), "content": "x"}),
            )
        },
        |kimi| {
            kimi.call("Read", json!({"path": "bad"}), |kimi| {
                let write = json!({"path": kimi.project.join("bad"), "content": ""});
                kimi.request("fs/write_text_file", write)
                    .map(|_| String::new())
            });
        },
    ];
    for play in plays {
        let world = World::script();
        let peer = AcpPeer::start(&world, move |kimi, _| play(kimi));
        assert_has(
            peer.daemon(&["--yolo"]).prompt("go").fails(-32603),
            "with no verdict",
        );
        assert!(!world.has("bad"));
    }
}

#[test]
fn files_are_written_and_read_for_kimi() {
    let world = World::script();
    let peer = AcpPeer::start(&world, |kimi, _| {
        kimi.write("notes.txt", "kept");
        kimi.read("notes.txt");
    });
    let turn = peer.daemon(&[]).prompt("go").ends("finished");
    assert_eq!(turn.all("ApprovalRequest").len(), 1);
    assert_eq!(world.read("notes.txt"), "kept");
    assert_has(turn.results()[1], "kept");
}

#[test]
fn a_cancel_withdraws_the_question_and_nothing_runs() {
    let world = World::script();
    let peer = AcpPeer::start(&world, run_prompt);
    let mut daemon = peer.daemon(&[]);
    let id = daemon.begin_prompt("touch made");
    daemon.until("ApprovalRequest");
    daemon.begin("cancel", json!({}));
    daemon.finish_with(&id, |_| None).ends("cancelled");
    assert!(!world.has("made"));

    let mut editor = peer.editor(json!({}));
    let session = editor.open(&world.project);
    let id = editor.begin_prompt(&session, "touch made");
    while editor.agent.next()["method"] != "session/request_permission" {}
    editor.agent.send(
        json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": session}}),
    );
    assert_eq!(editor.finish(&id)["stopReason"], "cancelled");
    assert!(!world.has("made"));
}

#[test]
fn an_editor_is_asked_under_kimis_id_for_the_call_and_can_approve_for_the_session() {
    let world = World::script();
    let peer = AcpPeer::start(&world, run_prompt);
    let mut editor = peer.editor(json!({}));
    editor.choice = "allow_always";
    let session = editor.open(&world.project);
    editor.prompt(&session, "echo x >> made");
    editor.prompt(&session, "echo x >> made");
    let asked = editor.got("session/request_permission");
    assert_eq!(asked.len(), 1);
    assert_eq!(asked[0]["sessionId"], session);
    assert_eq!(asked[0]["toolCall"]["toolCallId"], "0:call_1");
    assert_eq!(world.read("made"), "x\nx\n");
}

#[test]
fn an_editors_prompt_and_kimis_response_keep_every_field() {
    let world = World::script();
    world.configure(&hook("UserPromptSubmit", "echo mind the style", ""));
    let peer = AcpPeer::start(&world, |kimi, _| kimi.say("seen"));
    let mut editor = peer.editor(json!({}));
    let session = editor.open(&world.project);
    let blocks = json!([
        {"type": "text", "text": "explain", "unknown": 1},
        {"type": "resource_link", "uri": "file:///a.rs", "name": "a.rs"},
    ]);
    let response = editor.call(
        "session/prompt",
        json!({"sessionId": session, "prompt": blocks, "_meta": {"from": "editor"}}),
    );
    assert_eq!(
        response,
        json!({"stopReason": "end_turn", "_meta": {"from": "peer"}})
    );
    let sent = &peer.got("session/prompt")[0];
    assert_eq!(sent["_meta"]["from"], "editor");
    assert_eq!(
        sent["prompt"].as_array().unwrap()[..2],
        blocks.as_array().unwrap()[..]
    );
    assert_has(&sent["prompt"][2]["text"], "mind the style");
    assert_has(json!(world.logged("request")), "explain\\nfile:///a.rs");
}

#[test]
fn a_blocked_prompt_is_explained_to_the_editor_and_never_reaches_kimi() {
    let world = World::script();
    world.configure(&hook("UserPromptSubmit", "echo not today >&2; exit 2", ""));
    let peer = AcpPeer::start(&world, run_prompt);
    let mut editor = peer.editor(json!({}));
    let session = editor.open(&world.project);
    editor.prompt(&session, "touch made");
    assert_has(editor.shown(), "not today");
    assert!(peer.got("session/prompt").is_empty());
}

#[test]
fn an_editors_modes_are_applied_by_wireward_and_kept_from_kimi() {
    let world = World::script();
    world.configure(&format!("hooks = []\n{}", rule("ask", "Shell", "risky")));
    let peer = AcpPeer::start(&world, run_prompt);
    let mut editor = peer.editor(json!({}));
    let session = editor.open(&world.project);
    for (mode, line, questions) in [
        ("auto", "true", 0),
        ("auto", ": risky", 1),
        ("yolo", ": risky", 0),
        ("default", "true", 1),
    ] {
        editor.agent.seen.clear();
        editor.call(
            "session/set_mode",
            json!({"sessionId": session, "modeId": mode}),
        );
        assert_has(editor.shown(), &format!(r#""currentModeId":"{mode}""#));
        editor.prompt(&session, line);
        assert_eq!(
            editor.got("session/request_permission").len(),
            questions,
            "{mode}: {line}"
        );
    }
    assert!(
        peer.got("session/set_mode")
            .iter()
            .all(|set| set["modeId"] == "default")
    );
}

#[test]
fn files_and_unknown_requests_go_through_an_editor_that_can_serve_them() {
    let world = World::script();
    let peer = AcpPeer::start(&world, |kimi, _| {
        kimi.read("open.txt");
        kimi.write("open.txt", "edited");
        let options = json!([{"optionId": "go", "name": "Go", "kind": "allow_once"}]);
        let review = json!({"toolCall": {"toolCallId": "0:plan", "title": "ExitPlanMode"}, "options": options});
        let answer = kimi.request("session/request_permission", review).unwrap();
        kimi.say(&format!(
            "chosen: {}",
            answer["outcome"]["optionId"].as_str().unwrap()
        ));
    });
    let mut editor = peer.editor(json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    editor.buffer = "not saved yet".into();
    let session = editor.open(&world.project);
    editor.prompt(&session, "go");
    assert_has(editor.shown(), "not saved yet");
    assert_has(editor.shown(), "chosen: go");
    assert_eq!(editor.buffer, "edited");
    assert!(!world.has("open.txt"));
}

#[test]
fn an_editors_session_goes_on_in_a_new_kimi_after_one_was_stopped() {
    let world = World::script();
    let peer = AcpPeer::start(&world, |kimi, prompt| {
        match prompt["prompt"][0]["text"].as_str() {
            Some("slip") => _ = kimi.run("touch bad"),
            _ => run_prompt(kimi, prompt),
        }
    });
    let mut editor = peer.editor(json!({}));
    let session = editor.open(&world.project);
    editor.prompt(&session, "slip");
    assert_has(editor.shown(), "with no verdict");
    editor.prompt(&session, "touch made");
    assert_eq!(peer.got("session/resume")[0]["sessionId"], session);
    assert!(world.has("made") && !world.has("bad"));
}

#[test]
fn an_editor_is_told_if_its_session_cannot_be_logged() {
    let world = World::script();
    let peer = AcpPeer::start(&world, run_prompt);
    let mut editor = peer.editor(json!({}));
    world.write("../wireward/sessions", "in the way");
    let id = editor.agent.begin(
        "session/new",
        json!({"cwd": world.project, "mcpServers": []}),
    );
    let response =
        std::iter::repeat_with(|| editor.agent.next()).find(|message| message["id"] == id);
    assert!(response.unwrap()["error"]["message"].is_string());
}
