//! `wireward hook`, `install` and `uninstall`.

use crate::support::*;

on_both_kimis!(
    under_the_daemon_an_installed_hook_runs_nothing_twice,
    a_stop_hook_gets_the_last_answer
);

fn fire(world: &World, event: &str, args: &[&str]) -> Ran {
    let payload = json!({
        "hook_event_name": event, "session_id": "s", "cwd": world.project, "tool_name": "Bash",
        "tool_input": {"command": "ls"},
    });
    Ran::of(
        world
            .wireward(&["hook"])
            .args(args)
            .current_dir(&world.root),
        &payload.to_string(),
    )
}

#[test]
fn it_answers_in_kimis_terms_for_the_payloads_project() {
    let world = World::script();
    assert_eq!(fire(&world, "PreToolUse", &[]).exits(0).stdout, "");
    world.configure(
        &[
            hook("PreToolUse", "echo no; exit 1", "matcher = 'Shell'"),
            hook("Stop", "exit 42", ""),
        ]
        .concat(),
    );
    assert_eq!(fire(&world, "PreToolUse", &[]).exits(2).stderr, "no\n");
    fire(&world, "Stop", &[]).exits(0);
    assert_eq!(
        world
            .logged("hook_resolved")
            .iter()
            .map(|record| &record["action"])
            .collect::<Vec<_>>(),
        ["allow", "block", "allow"]
    );
    world.configure(&rule("deny", "Shell", "ls"));
    assert_has(
        fire(&world, "PreToolUse", &[]).exits(2).stderr,
        "Denied by the rule",
    );
    world.configure(&format!(
        "[approvals]\non_unreachable = 'approve'\n{}",
        rule("ask", "Shell", "")
    ));
    assert_has(
        fire(&world, "PreToolUse", &[]).exits(2).stderr,
        "Nobody could be asked",
    );
}

#[test]
fn its_log_reads_as_a_transcript() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "true", ""));
    for event in [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolUseFailure",
        "Stop",
    ] {
        fire(&world, event, &[]).exits(0);
    }
    let shown = world.run(&["log", "show"]).stdout;
    let starts = [
        "SessionStart",
        "",
        ">",
        "● Shell ls",
        "  ✓ allowed PreToolUse Shell",
        "  → error",
        "turn finished",
    ];
    assert!(
        shown.lines().count() == 7
            && shown
                .lines()
                .zip(starts)
                .all(|(line, start)| line.starts_with(start)),
        "{shown}"
    );
    assert_has(
        world.run(&["log", "stats"]).stdout,
        "1 turn(s), 1 tool call(s)",
    );
}

#[test]
fn a_gate_keeps_kimi_cli_from_launching_background_agents() {
    let world = World::script();
    let launch = r#"{"hook_event_name":"PreToolUse","tool_name":"Agent","tool_input":{"run_in_background":true}}"#;
    world.configure("approvals.presets = []");
    Ran::of(&mut world.wireward(&["hook"]), launch).exits(0);
    world.configure(&format!(
        "approvals.presets = []\n{}",
        hook("PreToolUse", "true", "matcher = 'Shell'")
    ));
    assert_has(
        Ran::of(&mut world.wireward(&["hook"]), launch)
            .exits(2)
            .stderr,
        "foreground",
    );
}

#[test]
fn its_own_failures_block() {
    let world = World::script();
    for payload in [
        "",
        "{oops",
        "[]",
        "{}",
        r#"{"hook_event_name":"PreToolUse","session_id":"../x"}"#,
        r#"{"hook_event_name":"PreToolUse","cwd":"/no/such"}"#,
    ] {
        assert_has(
            Ran::of(&mut world.wireward(&["hook"]), payload)
                .exits(2)
                .stderr,
            "wireward",
        );
    }
    world.configure(&hook("PreToolUse", "sleep 307", "timeout = 300"));
    assert_has(
        fire(&world, "PreToolUse", &["--deadline", "1"])
            .exits(2)
            .stderr,
        "timed out",
    );
    world.wait_until_none_runs("sleep 307");
}

#[test]
fn the_daemons_marker_does_not_cover_another_session() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "exit 2", ""));
    for (marker, code) in [("s", 0), ("other", 2)] {
        Ran::of(
            world.wireward(&["hook"]).env("WIREWARD_GUARDED", marker),
            r#"{"hook_event_name":"PreToolUse","session_id":"s"}"#,
        )
        .exits(code);
    }
}

#[test]
fn install_twice_changes_nothing_and_uninstall_restores_both_configs() {
    let world = World::script();
    let original = world.read("../kimi-cli/config.toml");
    let run = |command| {
        Ran::of(
            world
                .wireward(&[command])
                .env("WIREWARD_ENGINE_CMD", "no-such-kimi"),
            "",
        )
        .exits(0)
    };
    run("install");
    let installed =
        ["../kimi-cli/config.toml", "../kimi-code/config.toml"].map(|file| world.read(file));
    assert_eq!(
        installed
            .each_ref()
            .map(|config| config.matches("[[hooks]]").count()),
        [13, 20]
    );
    assert_has(run("install").stdout, "Already installed");
    assert_eq!(world.read("../kimi-cli/config.toml"), installed[0]);
    run("uninstall");
    assert_eq!(
        (
            world.read("../kimi-cli/config.toml"),
            world.has("../kimi-code/config.toml")
        ),
        (original, false)
    );
}

fn under_the_daemon_an_installed_hook_runs_nothing_twice(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.run(&["install"]).exits(0);
    world.configure(
        &["SessionStart", "UserPromptSubmit", "PreToolUse", "Stop"]
            .map(|event| hook(event, &format!("echo {event} >> runs"), ""))
            .concat(),
    );
    let mut daemon = world.daemon(&["--yolo"]);
    assert_eq!(
        daemon.initialize(json!({}))["hooks"]["configured"]
            .as_object()
            .unwrap()
            .len(),
        4
    );
    let turn = daemon.prompt("!true").ends("finished");
    daemon.close().exits(0);
    assert_eq!(
        world.read("runs"),
        "SessionStart\nUserPromptSubmit\nPreToolUse\nStop\n"
    );
    assert_eq!(
        (
            turn.all("HookTriggered").len(),
            turn.all("HookResolved").len()
        ),
        (4, 4)
    );
}

#[test]
fn kimi_codes_events_are_judged_in_the_folder_that_session_start_named() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "cat > payload; exit 2", ""));
    let fire = |event: &str, session: &str, cwd: &std::path::Path| {
        let payload = json!({"hook_event_name": event, "session_id": session, "cwd": cwd, "client_type": "web", "tool_name": "Bash"});
        Ran::of(&mut world.wireward(&["hook"]), &payload.to_string())
    };
    let elsewhere = world.path("../home");
    fire("SessionStart", "s", &world.project).exits(0);
    fire("PreToolUse", "s", &elsewhere).exits(2);
    assert_has(world.read("payload"), &json!(world.project).to_string());
    fire("PreToolUse", "other", &elsewhere).exits(0);
}

fn a_stop_hook_gets_the_last_answer(engine: Engine) {
    let world = World::new(engine, json!([[say("all done")]]));
    world.run(&["install"]).exits(0);
    world.configure(&hook("Stop", "cat > stop", ""));
    let flags: &[&str] = if engine == Engine::KimiCli {
        &["--print", "-p"]
    } else {
        &["-p"]
    };
    Ran::of(world.command(&world.kimi()).args(flags).arg("[[0]]"), "").exits(0);
    assert_has(world.read("stop"), r#""last_assistant_message":"all done""#);
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn a_prompt_typed_into_kimi_cli_reaches_the_hooks_and_the_log() {
    use std::io::Write;

    let world = World::new(Engine::KimiCli, json!([]));
    world.run(&["install"]).exits(0);
    world.configure(&hook(
        "UserPromptSubmit",
        "cat > part; mv part prompt",
        "matcher = 'typed'",
    ));
    let mut terminal = world.command("script");
    terminal
        .args(["-qfec", &world.kimi(), "../screen"])
        .env("TERM", "xterm");
    let mut terminal = terminal
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let mut keys = terminal.stdin.take().unwrap();
    // This sequence switches on bracketed paste, which the prompt does once it takes keys.
    wait_until("Kimi takes input", || {
        world.has("../screen") && world.read("../screen").contains("\x1b[?2004h")
    });
    keys.write_all(b"typed words\r").unwrap();
    wait_until("the turn is logged", || {
        world.run(&["log", "show"]).stdout.contains("turn finished")
    });
    terminal.kill().unwrap();
    terminal.wait().unwrap();
    assert_has(world.read("prompt"), r#""prompt":"typed words""#);
    assert_has(world.run(&["log", "show"]).stdout, "> typed words");
}
