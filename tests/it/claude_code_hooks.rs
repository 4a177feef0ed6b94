//! Hooks in the style of those published for Claude Code work, or `check` says why not.

use crate::support::*;

on_every_engine!(
    a_guard_a_formatter_a_notifier_and_a_stop_check_work,
    a_matcher_may_be_a_list_and_payloads_have_the_call_and_the_answer
);
on_both_kimis!(
    context_reaches_the_model_and_not_the_client,
    an_edit_has_claude_codes_fields
);

fn a_guard_a_formatter_a_notifier_and_a_stop_check_work(engine: Engine) {
    let write = call(
        "WriteFile",
        json!({"path": "./a.txt", "content": "plain", "file_path": "/decoy"}),
    );
    let write = if engine == Engine::KimiCode {
        call("WriteFile", json!({"path": "./a.txt", "content": "plain"}))
    } else {
        write
    };
    let world = World::new(
        engine,
        json!([[
            shell("touch control"),
            shell("touch marker"),
            write,
            say("done")
        ]]),
    );
    world.executable(
        ".claude/guard",
        "#!/bin/sh\ngrep '\"tool_name\":\"Bash\"' | grep -q marker && exit 2\nexit 0\n",
    );
    let format =
        r#"file=$(sed 's/.*"file_path":"\([^"]*\)".*/\1/'); cd /; echo formatted > "$file""#;
    let stop_check = r#"grep -q '"stop_hook_active":false' && echo '{"decision":"block","reason":"run the tests"}'"#;
    world.configure(
        &[
            hook("PreToolUse", r#""$CLAUDE_PROJECT_DIR"/.claude/guard"#, ""),
            hook("PostToolUse", format, "matcher = 'Write|Edit'"),
            hook(
                "PermissionRequest",
                r#"cat > "$WIREWARD_PROJECT_DIR/notified""#,
                "matcher = 'Bash'",
            ),
            hook("Stop", stop_check, ""),
        ]
        .concat(),
    );
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert!(world.has("control") && !world.has("marker"));
    wait_until("the file is formatted", || {
        world.read("a.txt") == "formatted\n"
    });
    assert_has(world.read("notified"), "session_id");
    assert_has(turn.text() + &world.model.heard(), "run the tests");
}

fn a_matcher_may_be_a_list_and_payloads_have_the_call_and_the_answer(engine: Engine) {
    let write = call("WriteFile", json!({"path": "marker", "content": "a"}));
    let world = World::new(
        engine,
        json!([[shell("touch control"), write, say("all done")]]),
    );
    world.configure(
        &(hook(
            "PreToolUse",
            "cat > call; exit 2",
            "matcher = 'Edit, Write'",
        ) + &hook("Stop", "cat > stop", "")),
    );
    world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert!(world.has("control") && !world.has("marker"));
    let [call, stop] =
        ["call", "stop"].map(|name| serde_json::from_str::<Value>(&world.read(name)).unwrap());
    assert!(
        call["tool_use_id"].is_string() && call["tool_use_id"] == call["tool_call_id"],
        "{call}"
    );
    assert_eq!(stop["last_assistant_message"], "all done");
}

fn context_hooks() -> String {
    [
        hook(
            "SessionStart",
            r#"echo '{"hookSpecificOutput":{"additionalContext":"on branch topic"}}'"#,
            "",
        ),
        hook("UserPromptSubmit", "echo release freeze", ""),
        hook(
            "UserPromptSubmit",
            r#"echo '{"message":"be brief","suppressOutput":true}'"#,
            "",
        ),
    ]
    .concat()
}

fn context_reaches_the_model_and_not_the_client(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.configure(&context_hooks());
    let mut daemon = world.daemon(&[]);
    for prompt in ["one", "two"] {
        assert_eq!(
            daemon.prompt(prompt).ends("finished").all("TurnBegin")[0]["user_input"],
            prompt
        );
    }
    let counts = [
        "on branch topic",
        "release freeze",
        "be brief",
        "suppressOutput",
    ]
    .map(|text| world.model.heard().matches(text).count());
    assert_eq!(counts, [1, 2, 2, 0]);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn context_reaches_the_model_under_the_installed_hook() {
    let world = World::new(Engine::KimiCode, json!([]));
    world.run(&["install"]).exits(0);
    world.configure(&context_hooks());
    Ran::of(world.command(&world.kimi()).args(["-p", "hello"]), "").exits(0);
    for text in ["on branch topic", "release freeze", "be brief"] {
        assert_has(world.model.heard(), text);
    }
}

fn an_edit_has_claude_codes_fields(engine: Engine) {
    let world = World::new(
        engine,
        json!([[call(
            "StrReplaceFile",
            json!({"path": "a", "edit": {"old": "one", "new": "two"}})
        )]]),
    );
    world.write("a", "one");
    world.configure(
        &[
            hook("PreToolUse", "cat > theirs", "matcher = 'Edit'"),
            hook(
                "PreToolUse",
                "cat > ours",
                "matcher = 'Edit'\ndialect = 'wire'",
            ),
        ]
        .concat(),
    );
    world
        .daemon(&["--yolo", "--session", "s"])
        .prompt("[[0]]")
        .ends("finished");
    let [theirs, ours] =
        ["theirs", "ours"].map(|name| serde_json::from_str::<Value>(&world.read(name)).unwrap());
    assert_eq!(
        [&theirs["tool_name"], &theirs["tool_input"]["new_string"]],
        ["Edit", "two"]
    );
    assert_eq!(theirs["tool_input"]["file_path"], json!(world.path("a")));
    assert_eq!(
        [&ours["tool_name"], &ours["session_id"]],
        ["StrReplaceFile", "s"]
    );
    assert_eq!(
        theirs["session_id"]
            .as_str()
            .unwrap()
            .starts_with("session_"),
        engine == Engine::KimiCode
    );
}

#[test]
fn check_and_the_daemon_name_each_typo_with_its_cure() {
    let matcher = |text: &str| hook("PreToolUse", "true", &format!("matcher = '{text}'"));
    for (config, cure, daemon_warns) in [
        (matcher("Write, Bsh"), "did you mean `Bash`", true),
        (matcher("Bash(touch *)"), "write `Bash`", true),
        (matcher("Write|bash"), "did you mean `Bash`", true),
        (matcher("Task"), "Kimi's is `Agent`", true),
        (rule("deny", "WebFetch", ""), r#"tool = "FetchURL""#, true),
        (rule("deny", "Shell", "git\u{a0}push"), "no-break", true),
        ("hooks\u{a0}= []".into(), "no-break", true),
        (
            "[[permission.rules]]\npattern = 'Bash'".into(),
            "`[[approvals.rules]]`",
            true,
        ),
        ("[loop_control]".into(), "Kimi's own config", true),
        (
            hook("Stop", r#""$HOOKS_DIR"/x"#, ""),
            "`HOOKS_DIR`, which is not set",
            false,
        ),
        (
            hook("PostToolUse", "sh -c 'fmt $CLAUDE_FILE_PATH'", ""),
            "`CLAUDE_FILE_PATH`",
            false,
        ),
        (
            hook("Stop", "jq .transcript_path", ""),
            "wireward log show",
            false,
        ),
        (
            hook("Notification", "jq .message", ""),
            "PermissionRequest",
            false,
        ),
    ] {
        let world = World::script();
        world.write(".kimi/config.toml", &config);
        assert_has(world.run(&["check", "--trust-project"]).stdout, cure);
        assert_eq!(
            world.run(&["--trust-project"]).stderr.contains(cure),
            daemon_warns,
            "{config}"
        );
    }
    let world = World::script();
    let sound = hook(
        "PreToolUse",
        r#"read x; echo "$x ${Y:-} $CLAUDE_PROJECT_DIR" '$Z'"#,
        "matcher = 'Write|Edit|MultiEdit|File'",
    );
    world.configure(&sound);
    let checked = world.run(&["check"]).exits(0).stdout;
    assert_has(&checked, "No faults");
    assert_has(&checked, "kimi-code");
}

#[test]
fn a_hook_that_times_out_may_clean_up_and_is_then_killed() {
    let world = World::script();
    world.configure(&hook(
        "PreToolUse",
        "sh -c 'trap \"\" TERM; sleep 341' & (trap 'touch cleaned' TERM; sleep 342)",
        "timeout = 1",
    ));
    assert_has(
        world.daemon(&[]).hook("PreToolUse", "Shell", json!({})).1,
        "timed out",
    );
    assert!(world.has("cleaned"));
    world.wait_until_none_runs("sleep 34");
}

#[test]
fn hook_events_can_be_kept_from_a_client_that_stalls_on_them() {
    let world = World::script();
    world.configure(
        &[
            hook("UserPromptSubmit", "true", ""),
            hook("PreToolUse", "true", ""),
        ]
        .concat(),
    );
    let mut daemon = Daemon::start(
        world
            .wireward(&["--yolo"])
            .env("WIREWARD_NO_HOOK_EVENTS", "1"),
    );
    let turn = daemon.prompt("!true").ends("finished");
    assert_eq!(kind_of(&turn.messages[0]), "TurnBegin");
    daemon.call("replay", json!({})).ends("finished");
    assert!(
        !daemon
            .seen
            .iter()
            .any(|message| kind_of(message).starts_with("Hook"))
    );
    assert_eq!(world.logged("hook_resolved").len(), 2);
}

#[test]
fn login_json_is_made_from_kimi_codes_text() {
    let world = World::script();
    let text =
        "Opening browser for Kimi device login: https://example.org/d?c=1\nLogin failed: expired";
    world.executable(
        "../kimi",
        &format!("#!/bin/sh\ntest \"$*\" = login && echo '{text}' >&2\nexit 1\n"),
    );
    let mut command = world.wireward(&[
        "--engine",
        "kimi-code",
        "--engine-cmd",
        "../kimi",
        "login",
        "--json",
    ]);
    let ran = Ran::of(command.env_remove("WIREWARD_SCRIPT"), "").exits(1);
    let events: Vec<Value> = ran
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert_eq!(
        events[0]["data"]["verification_url"],
        "https://example.org/d?c=1"
    );
    assert_eq!(
        events[1],
        json!({"type": "error", "message": "Login failed: expired"})
    );
}
