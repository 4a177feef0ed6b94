//! Running hooks, through hook requests on stdin.

use crate::support::*;

fn guarded_by(config: &str) -> (World, Daemon) {
    let world = World::script();
    world.configure(config);
    let daemon = world.daemon(&[]);
    (world, daemon)
}

fn gate(command: &str, more: &str) -> String {
    hook("PreToolUse", command, more)
}

fn big() -> Value {
    json!({"padding": "x".repeat(1 << 20)})
}

fn verdict(action: &str, reason: &str) -> (String, String) {
    (action.into(), reason.into())
}

#[test]
fn the_deadline_covers_writing_stdin_and_output_is_capped() {
    let flood = "head -c 5000000 /dev/zero | tr '\\0' x";
    let late_deny = format!(r#"{flood}; echo '{{"decision":"block"}}'"#);
    let hooks = [
        gate("sleep 300", "timeout = 1\nmatcher = 'A'"),
        gate(&format!("{flood}; {flood} >&2; cat"), "matcher = 'B'"),
        gate(&late_deny, "matcher = 'C'"),
    ];
    let (_world, mut daemon) = guarded_by(&hooks.concat());
    assert_has(
        daemon.hook("PreToolUse", "A", big()).1,
        "timed out after 1 s",
    );
    let (action, reason) = daemon.hook("PreToolUse", "B", big());
    assert!(
        action == "allow" && reason.len() < 20_000,
        "{action} {}",
        reason.len()
    );
    assert_eq!(daemon.hook("PreToolUse", "C", json!({})).0, "block");
}

#[test]
fn a_hook_need_not_read_its_input() {
    let (_world, mut daemon) = guarded_by(&gate("exit 0", ""));
    for input in std::iter::repeat_n(json!({}), 200).chain([big()]) {
        assert_eq!(
            daemon.hook("PreToolUse", "Shell", input),
            verdict("allow", "")
        );
    }
}

#[test]
fn every_hook_sees_the_end_of_its_input() {
    let (world, mut daemon) = guarded_by(
        &(0..8)
            .map(|n| gate(&format!("x=$(cat); touch {n}"), ""))
            .collect::<String>(),
    );
    assert_eq!(
        daemon.hook("PreToolUse", "Shell", big()),
        verdict("allow", "")
    );
    assert!((0..8).all(|n| world.has(&n.to_string())));
}

#[test]
fn a_helper_neither_delays_the_verdict_nor_dies_of_it() {
    let helper = "(for i in $(seq 900); do test -e go && break; sleep 0.1; done; echo late; touch survived) & echo fine";
    let (world, mut daemon) = guarded_by(&gate(helper, ""));
    assert_eq!(
        daemon.hook("PreToolUse", "Shell", json!({})),
        verdict("allow", "fine")
    );
    world.write("go", "");
    wait_until("the helper finishes", || world.has("survived"));
}

#[test]
fn a_hooks_paths_may_have_spaces() {
    let world = World::script();
    world.executable(".kimi/hooks/my guard.sh", "#!/bin/sh\npwd\n");
    world.configure(&gate(".kimi/hooks/my guard.sh", ""));
    assert_eq!(
        world.daemon(&[]).hook("PreToolUse", "Shell", json!({})),
        verdict("allow", world.project.to_str().unwrap())
    );
}

#[test]
fn crlf_is_named_however_the_script_is_run() {
    let world = World::script();
    world.executable("h.sh", "#!/bin/sh\r\nexit 0\r\n");
    for command in ["./h.sh", "./h.sh --flag", "bash h.sh"] {
        world.configure(&gate(command, ""));
        let (action, reason) = world.daemon(&[]).hook("PreToolUse", "Shell", json!({}));
        assert!(
            action == "block" && reason.contains("CRLF"),
            "{command}: {reason}"
        );
        assert_has(world.run(&["check"]).exits(1).stdout, "CRLF");
    }
}

#[test]
fn hooks_run_from_the_root_and_a_broken_one_stays_on() {
    let world = World::script();
    world.executable("ok.sh", "#!/bin/sh\necho found\n");
    world.write("sub/folder/file", "");
    world.configure(
        &[
            gate("./ok.sh", "matcher = 'A'"),
            gate("sh gone.sh", "matcher = 'B'"),
        ]
        .concat(),
    );
    let mut daemon = world.daemon(&["--work-dir", "sub/folder"]);
    assert_eq!(
        daemon.hook("PreToolUse", "A", json!({"cwd": world.path("sub")})),
        verdict("allow", "found")
    );
    (0..20).for_each(|_| assert_eq!(daemon.hook("PreToolUse", "B", json!({})).0, "block"));
    let logged = &world.logged("hook_resolved")[20]["hooks"][0];
    assert_eq!(logged["name"], "sh gone.sh");
    assert_has(&logged["source"], ".kimi/config.toml:5");
}

#[test]
fn a_matcher_is_a_case_sensitive_regex_on_either_tool_name() {
    let world = World::script();
    for (matcher, target, expected) in [
        ("*", "Shell", "ran"),
        ("^(?!Read)", "Shell", "ran"),
        ("^(?!Read)", "ReadFile", "No matching"),
        ("File", "ReadFile", "ran"),
        ("shell", "Shell", "No matching"),
        ("^Bash$", "Shell", "ran"),
        ("WriteFile", "Write", "ran"),
        ("(", "Shell", "not a valid regex"),
    ] {
        world.configure(&gate("echo ran", &format!("matcher = '{matcher}'")));
        assert_has(
            world.daemon(&[]).hook("PreToolUse", target, json!({})).1,
            expected,
        );
    }
}

#[test]
fn no_profile_is_read_and_noise_does_not_hide_a_deny() {
    let (world, mut daemon) = guarded_by(&gate(
        r#"echo hello; echo '{"hookSpecificOutput":{"permissionDecision":"deny"}}'; echo bye"#,
        "",
    ));
    world.write("../home/.profile", "touch profile-was-read\n");
    assert_eq!(daemon.hook("PreToolUse", "Shell", json!({})).0, "block");
    assert!(!world.has("profile-was-read"));
}

#[test]
fn a_hook_gets_ascii_and_may_print_any_bytes() {
    let (world, mut daemon) = guarded_by(&gate(r"cat > input; printf 'caf\351' >&2; exit 2", ""));
    let input = json!({"text": "表\"😀"});
    assert_eq!(
        daemon.hook("PreToolUse", "Shell", input.clone()),
        verdict("block", "caf\u{fffd}")
    );
    assert!(world.read("input").is_ascii());
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("input")).unwrap(),
        input
    );
}

#[test]
fn the_log_tells_refused_from_failed_and_observers_only_warn() {
    let hooks = [
        gate("exit 2", "matcher = 'A'"),
        gate("exit 1", "matcher = 'B'"),
        hook("PostToolUse", "exit 42", ""),
    ];
    let (world, mut daemon) = guarded_by(&hooks.concat());
    let actions = [
        ("PreToolUse", "A"),
        ("PreToolUse", "B"),
        ("PostToolUse", "A"),
    ]
    .map(|(event, target)| daemon.hook(event, target, json!({})).0);
    assert_eq!(actions, ["block", "block", "allow"]);
    let outcomes: Value = world
        .logged("hook_resolved")
        .iter()
        .map(|record| record["hooks"][0]["outcome"].clone())
        .collect();
    assert_eq!(outcomes, json!(["refused", "failed", "failed"]));
    assert_has(daemon.close().stderr, "exit code 42");
}

#[test]
fn parallel_requests_run_together() {
    // Each hook waits for all ten, so taking them in turn would time out.
    let (_world, mut daemon) = guarded_by(&gate(
        "touch here.$$; while [ $(ls here.* | wc -l) -lt 10 ]; do sleep 0.05; done; echo together >&2; exit 2",
        "",
    ));
    let ids: Vec<_> = (0..10)
        .map(|_| daemon.begin("hook", json!({"event": "PreToolUse"})))
        .collect();
    ids.iter()
        .for_each(|id| assert_eq!(daemon.finish(id).reply["result"]["reason"], "together"));
}

#[test]
fn lone_surrogates_and_line_separators_break_no_line() {
    let (world, mut daemon) = guarded_by(&gate("cat; printf '\\342\\200\\250.'", ""));
    daemon.send(r#"{"id":"1","method":"hook","params":{"event":"PreToolUse","input_data":{"command":"echo \ud83d"}}}"#);
    let line = daemon.next_line().unwrap();
    assert_has(&line, r#"echo \\ufffd\"}\u2028."#);
    assert!(
        !std::fs::read_to_string(world.log_path())
            .unwrap()
            .contains('\u{2028}')
    );
}

#[test]
fn any_block_wins_and_identical_commands_run_once() {
    let twin = "echo x >> runs; exit 42";
    let hooks = [
        gate("echo fine", ""),
        gate("sleep 0.2; echo first; exit 1", ""),
        gate("echo second >&2; exit 2", ""),
        gate(twin, ""),
        gate(twin, "matcher = 'Shell'"),
    ];
    let (world, mut daemon) = guarded_by(&hooks.concat());
    assert_eq!(
        daemon.hook("PreToolUse", "Shell", json!({})),
        verdict("block", "first")
    );
    assert_eq!(world.read("runs"), "x\n");
}

#[test]
fn on_error_allow_keeps_kimis_own_rule() {
    let world = World::script();
    for (command, action) in [
        ("exit 42", "allow"),
        ("echo no; exit 1", "allow"),
        ("exit 2", "block"),
        (r#"echo '{"decision":"block"}'"#, "block"),
    ] {
        world.configure(&gate(command, "on_error = 'allow'"));
        assert_eq!(
            world.daemon(&[]).hook("PreToolUse", "Shell", json!({})).0,
            action,
            "{command}"
        );
    }
}

#[test]
fn a_hook_sees_the_name_that_it_matched_and_wires_arguments() {
    let (world, mut daemon) = guarded_by(
        &[
            gate("cat > code.json", "matcher = '^Edit'"),
            gate("cat > both.json", ""),
        ]
        .concat(),
    );
    daemon.hook(
        "PreToolUse",
        "",
        json!({"tool_name": "Edit", "tool_input": {"old_string": "a", "new_string": "b"}}),
    );
    let [code, both] = ["code.json", "both.json"]
        .map(|name| serde_json::from_str::<Value>(&world.read(name)).unwrap());
    assert_eq!(
        (&code["tool_name"], &both["tool_name"]),
        (&json!("Edit"), &json!("StrReplaceFile"))
    );
    assert_eq!(
        both["tool_input"],
        json!({"old_string": "a", "new_string": "b", "edit": {"old": "a", "new": "b", "replace_all": false}})
    );
}

#[test]
fn kimi_codes_argument_names_cannot_mask_wires_own() {
    let (world, mut daemon) = guarded_by(&gate("cat > input.json", ""));
    let arguments = json!({"edit": {"old": "real", "new": "real"}, "old_string": "decoy", "new_string": "decoy"});
    daemon.hook(
        "PreToolUse",
        "StrReplaceFile",
        json!({"tool_input": arguments}),
    );
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("input.json")).unwrap()["tool_input"],
        arguments
    );
}

#[test]
fn the_default_hooks_work() {
    let world = World::script();
    world.run(&["init"]).exits(0);
    world.configure("approvals.presets = []");
    std::os::unix::fs::symlink(".env", world.path("innocent")).unwrap();
    let mut daemon = world.daemon(&[]);
    let mut write = |path: &str| {
        daemon
            .hook(
                "PreToolUse",
                "WriteFile",
                json!({"tool_input": {"content": r#"{"path": ".env"}"#, "path": path}}),
            )
            .0
    };
    for secret in [
        ".env",
        "a b/.env.local",
        "/x/.ENV",
        ".env/.",
        "keys/server.pem",
        "/home/u/.ssh/config",
        "id_ed25519",
        "innocent",
        "é\"/.envrc",
    ] {
        assert_eq!(write(secret), "block", "{secret}");
    }
    for harmless in [
        "src/env.rs",
        "id_rsa.pub",
        "keyboard.md",
        "-n",
        "$(touch x)",
    ] {
        assert_eq!(write(harmless), "allow", "{harmless}");
    }
    assert_eq!(
        daemon.hook(
            "SubagentStart",
            "",
            json!({"hook_event_name": "SubagentStart", "agent_name": "coder"})
        ),
        verdict("allow", "Subagent coder started")
    );

    let in_git = |script| Ran::of(world.command("sh").args(["-c", script]), "").exits(0);
    in_git("git init -q && echo a > f && git add f");
    assert_eq!(daemon.hook("Stop", "", json!({})).0, "allow");
    in_git("echo '<<<<<<< ours' >> f");
    assert_has(
        daemon.hook("Stop", "", json!({})).1,
        "f:2: leftover conflict marker",
    );
}
