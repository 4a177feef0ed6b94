//! An editor that drives the real Kimi Code through `wireward acp`.

use rustix::process::Signal;

use crate::support::*;

const PERMISSION: &str = "session/request_permission";

fn world(turns: Value) -> World {
    World::new(Engine::KimiCode, turns)
}

/// Takes out what differs from run to run, and the two differences that docs/editors.md lists for this turn.
fn comparable(editor: &Editor, session: &Value, world: &World) -> Vec<String> {
    let times = regex::Regex::new(r#""(updatedAt|used)":[^,}]*"#).unwrap();
    let mut messages = editor.agent.seen.clone();
    for message in messages
        .iter_mut()
        .filter(|message| message["method"] == PERMISSION)
    {
        message["id"] = Value::Null;
        message["params"]["toolCall"]["content"] = Value::Null;
    }
    let texts = messages.iter().map(|message| {
        message
            .to_string()
            .replace(session.as_str().unwrap(), "ID")
            .replace(world.root.to_str().unwrap(), "ROOT")
    });
    texts
        .map(|text| times.replace_all(&text, "").into_owned())
        .collect()
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn with_nothing_configured_the_editor_gets_what_kimi_alone_sends() {
    let conversation = |is_guarded: bool| {
        let world = world(
            json!([[shell("echo out; exit 3"), call("ReadFile", json!({"path": "a"})), {"think": "hm", "text": "bye"}]]),
        );
        world.write("a", "text");
        let mut editor = if is_guarded {
            world.editor(json!({}))
        } else {
            Editor::start(world.command(&world.kimi()).arg("acp"), json!({}))
        };
        let session = editor.open(&world.project);
        editor.call("_vendor/unknown", json!({"sessionId": session}));
        editor.prompt(&session, "[[0]]");
        while !editor.shown().contains("usage_update") {
            editor.agent.next();
        }
        editor.set_mode(&session, "yolo");
        for method in ["_vendor/unknown", "session/list"] {
            editor.call(method, json!({}));
        }
        editor.call(
            "session/prompt",
            json!({"sessionId": "nobody", "prompt": []}),
        );
        editor.call("session/close", json!({"sessionId": session}));
        // Kimi itself does not keep the order of its last updates and a response.
        let mut messages = comparable(&editor, &session, &world);
        // This answer is wireward's own.
        let always = r#"{"optionId":"approve_in_project","name":"Always approve in this project","kind":"allow_always"},"#;
        messages
            .iter_mut()
            .for_each(|text| *text = text.replace(always, ""));
        messages.sort_by_key(|text| !text.contains("tool") && !text.contains("_chunk"));
        let ordered_count = messages
            .iter()
            .filter(|text| text.contains("tool") || text.contains("_chunk"))
            .count();
        messages[ordered_count..].sort();
        messages
    };
    let [guarded, alone] = [true, false].map(conversation);
    assert!(
        guarded == alone,
        "{}",
        similar::TextDiff::from_lines(alone.join("\n"), guarded.join("\n"))
            .unified_diff()
            .context_radius(0)
    );
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn sessions_have_their_own_projects_and_survive_the_process() {
    let world = world(json!([]));
    world.configure(&rule("deny", "Shell", "marker"));
    let other = world.write("../other/file", "").with_file_name("");
    let mut editor = world.editor(json!({}));
    let [guarded, free] = [&world.project, &other].map(|folder| editor.open(folder));
    for session in [&guarded, &free] {
        editor.prompt(session, "!touch marker");
    }
    assert!(!world.has("marker") && world.has("../other/marker"));
    assert_has(editor.shown(), "Denied by the rule");
    let fork = editor.call(
        "session/fork",
        json!({"sessionId": guarded, "cwd": world.project}),
    )["sessionId"]
        .clone();
    editor.prompt(&fork, "hello");
    assert_has(world.model.heard(), "Denied by the rule");
    assert_has(
        editor.call("session/list", json!({})),
        fork.as_str().unwrap(),
    );
    editor.agent.close().exits(0);

    // The session keeps its project, although the editor now names the other folder.
    let mut editor = world.editor(json!({}));
    assert_has(
        editor.call("session/list", json!({})),
        free.as_str().unwrap(),
    );
    editor.call(
        "session/load",
        json!({"sessionId": guarded, "cwd": other, "mcpServers": []}),
    );
    assert_has(editor.shown(), "touch marker");
    editor.prompt(&guarded, "!touch marker again");
    assert!(!world.has("marker") && !world.has("../other/again"));
    assert_eq!(
        editor.call(
            "session/resume",
            json!({"sessionId": "session_x", "cwd": other})
        )["code"],
        -32602
    );
    let shown = world
        .run(&["log", "show", guarded.as_str().unwrap()])
        .exits(0)
        .stdout;
    assert_eq!(shown.matches("run started").count(), 2, "{shown}");
    assert_eq!(
        editor.call("session/delete", json!({"sessionId": guarded})),
        json!({})
    );
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn each_mode_asks_about_less_and_none_lifts_a_guard() {
    let world = world(json!([[
        shell("touch plain"),
        shell("touch asked"),
        shell("git reset --hard"),
        shell("touch denied"),
        say("done")
    ]]));
    world.configure(&format!(
        "approvals.presets = 'destructive'\n{}{}",
        rule("ask", "Shell", "asked"),
        rule("deny", "Shell", "denied")
    ));
    let mut editor = world.editor(json!({}));
    editor.choice = "reject_once";
    let session = editor.open(&world.project);
    for (mode, questions, made) in [
        ("default", 3, [false, false]),
        ("auto", 2, [true, false]),
        ("yolo", 1, [true, true]),
        ("default", 3, [true, true]),
    ] {
        editor.agent.seen.clear();
        assert_has(
            editor.set_mode(&session, mode),
            &format!(r#""currentValue":"{mode}""#),
        );
        editor.prompt(&session, "[[0]]");
        assert_eq!(editor.got(PERMISSION).len(), questions, "{mode}");
        assert_eq!([world.has("plain"), world.has("asked")], made, "{mode}");
    }
    assert!(!world.has("denied"));
    assert_has(editor.got(PERMISSION)[2], "`destructive` preset");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_plan_review_and_the_editors_mcp_server_pass_through() {
    let world = world(json!([[
        call("ExitPlanMode", json!({})),
        call("mcp__mine__ping", json!({})),
        say("done")
    ]]));
    let mut editor = world.editor(json!({}));
    let servers = json!([{"name": "mine", "command": "node", "args": [MCP_SERVER], "env": []}]);
    let session = editor.call(
        "session/new",
        json!({"cwd": world.project, "mcpServers": servers}),
    )["sessionId"]
        .clone();
    editor.set_mode(&session, "plan");
    editor.prompt(&session, "hello");
    let plan = regex::Regex::new(r"/[^ \\]*/plans/[\w-]+\.md")
        .unwrap()
        .find(&world.model.heard())
        .unwrap()
        .as_str()
        .to_owned();
    world.write(&plan, "my plan");
    editor.prompt(&session, "[[0]]");
    assert_has(editor.got(PERMISSION)[0], "plan_approve");
    assert_eq!(editor.got(PERMISSION).len(), 2);
    assert_has(editor.shown(), "pong");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn unsaved_text_is_seen_and_a_denied_path_never_reaches_the_editor() {
    let edit = call(
        "StrReplaceFile",
        json!({"path": "a", "edit": {"old": "unsaved", "new": "edited"}}),
    );
    let world = World::outside_tmp(
        Engine::KimiCode,
        json!([[
            call("ReadFile", json!({"path": "a"})),
            edit,
            call("ReadFile", json!({"path": ".env"})),
            shell("touch made ../outside"),
            say("done")
        ]]),
    );
    for name in ["a", ".env"] {
        world.write(name, "on the disk");
    }
    world.configure("approvals.presets = 'secrets'\nsandbox.mode = 'on'");
    std::os::unix::fs::symlink(&world.project, world.path("../link")).unwrap();
    let mut editor = world
        .editor(json!({"fs": {"readTextFile": true, "writeTextFile": true}, "terminal": true}));
    editor.buffer = "unsaved text".into();
    let session = editor.open(&world.path("../link"));
    editor.prompt(&session, "[[0]]");
    assert_has(world.model.heard(), "unsaved text");
    assert_eq!(
        [&editor.buffer, &world.read("a")],
        ["edited text", "on the disk"]
    );
    assert!(
        editor
            .got("fs/read_text_file")
            .iter()
            .all(|read| read["path"] == json!(world.path("../link/a")))
    );
    assert!(world.has("made") && !world.has("../outside"));
    assert_has(editor.shown(), "Read-only file system");
    assert_eq!(editor.got(PERMISSION).len(), 1);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_fault_or_a_refused_prompt_shows_as_text_and_hooks_add_context() {
    let world = world(json!([]));
    world.write(
        ".kimi/config.toml",
        &hook(
            "UserPromptSubmit",
            "if grep -q rude; then echo be-polite >&2; exit 2; \
        fi; echo '{\"hookSpecificOutput\":{\"additionalContext\":\"from-the-hook\"}}'",
            "",
        ),
    );
    let mut editor = world.editor(json!({}));
    let untrusted = editor.open(&world.project);
    editor.prompt(&untrusted, "hello");
    assert_has(editor.shown(), "wireward trust");
    world.run(&["trust"]).exits(0);
    let session = editor.open(&world.project);
    let resource = json!({"type": "resource", "resource": {"uri": "file:///a", "text": "rude"}});
    editor.call(
        "session/prompt",
        json!({"sessionId": session, "prompt": [resource]}),
    );
    assert_has(editor.shown(), "be-polite");
    assert!(world.model.requests().is_empty());
    editor.prompt(&session, "hello");
    assert_has(world.model.heard(), "from-the-hook");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_cancel_and_every_ending_leave_no_process() {
    for ending in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let world = world(json!([]));
        let mut editor = Editor::start(&mut world.wireward(&["acp", "--yolo"]), json!({}));
        let session = editor.open(&world.project);
        let id = editor.begin_prompt(&session, "!touch first; sleep 987");
        wait_until("the command runs", || world.has("first"));
        let (method, params) = if ending.is_none() {
            ("session/cancel", json!({"sessionId": session}))
        } else {
            ("$/cancel_request", json!({"requestId": id}))
        };
        editor
            .agent
            .send(json!({"jsonrpc": "2.0", "method": method, "params": params}));
        assert_eq!(editor.finish(&id)["stopReason"], "cancelled");
        world.wait_until_none_runs("sleep 987");

        editor.begin_prompt(&session, "!touch second; sleep 987");
        wait_until("the command runs", || world.has("second"));
        match ending {
            Some(signal) => editor.agent.signal(signal),
            None => editor.agent.close_stdin(),
        }
        wait_until("nothing runs", || world.processes().is_empty());
        assert_has(world.run(&["log", "show"]).exits(0).stdout, "touch second");
        assert_eq!(
            world.logged("run_ended").len(),
            usize::from(ending != Some(Signal::KILL))
        );
    }
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn acpx_is_guarded_and_resumes_in_a_new_process() {
    let world = world(json!([[
        shell("touch denied"),
        shell("touch made"),
        say("done")
    ]]));
    world.configure(&rule("deny", "Shell", "denied"));
    let acpx = |args: &[&str]| {
        let mut command = world.command(&format!("{}/.bin/acpx", installed("E2E_NODE_MODULES")));
        command.args([
            "--agent",
            &format!("'{WIREWARD}' acp"),
            "--approve-all",
            "--no-fs",
            "--no-terminal",
            "--format",
            "json",
            "--ttl",
            "1",
        ]);
        Ran::of(command.args(args), "").exits(0).stdout
    };
    acpx(&["sessions", "new"]);
    assert_has(acpx(&["prompt", "[[0]]"]), "Denied by the rule");
    assert!(world.has("made") && !world.has("denied"));
    wait_until("the agent has gone", || world.processes().is_empty());
    assert_has(acpx(&["prompt", "hello again"]), "session/resume");
    assert_has(world.model.heard(), "touch made");
    wait_until("the agent has gone", || world.processes().is_empty());
    assert_eq!(
        world
            .run(&["log", "list", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn what_is_handed_to_kimi_unguarded_warns_unless_the_hook_is_installed() {
    let world = World::script();
    let kimi = world.executable("../kimi", "#!/bin/sh\necho \"ran $*\"");
    let run = |args: &[&str]| {
        Ran::of(
            world
                .wireward(&[
                    "--engine",
                    "kimi-cli",
                    "--engine-cmd",
                    kimi.to_str().unwrap(),
                ])
                .args(args)
                .env_remove("WIREWARD_SCRIPT"),
            "",
        )
        .exits(0)
    };
    for name in ["web", "acp"] {
        assert_has(run(&[name]).stderr, "unguarded");
    }
    assert_eq!(run(&["acp", "--login"]).stdout, "ran acp --login\n");
    run(&["install"]);
    assert_eq!(run(&["web"]).stderr, "");
}
