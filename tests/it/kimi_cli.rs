//! What is particular to the real kimi-cli.

use crate::support::*;

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn subagents_meet_the_same_gate() {
    let agent = |background: Value| {
        call(
            "Agent",
            json!({"description": "do it", "prompt": "!touch marker", "run_in_background": background}),
        )
    };
    let world = World::new(
        Engine::KimiCli,
        json!([[
            agent(json!(true)),
            agent(json!("yes")),
            agent(json!(false)),
            say("ok")
        ]]),
    );
    world.configure(&hook(
        "PreToolUse",
        "echo no shell >&2; exit 2",
        "matcher = 'Shell'",
    ));
    let mut daemon = world.daemon(&["--yolo"]);
    let turn = daemon.prompt("[[0]]").ends("finished");
    turn.results()[..2]
        .iter()
        .for_each(|result| assert_has(&result["message"], "foreground"));
    assert_eq!(
        turn.all("HookResolved")
            .iter()
            .map(|event| &event["reason"])
            .collect::<Vec<_>>(),
        ["no shell"]
    );
    assert!(
        !turn
            .all("SubagentEvent")
            .iter()
            .any(|event| event["event"]["type"].as_str().unwrap().starts_with("Hook"))
    );
    daemon.close().exits(0);
    assert!(!world.has("marker"));
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn a_block_that_kimi_loses_is_caught_at_the_approval() {
    let world = World::new(
        Engine::KimiCli,
        json!([[shell("touch first"), shell("touch marker"), say("ok")]]),
    );
    world.add_to_kimis_config(&hook(
        "PreToolUse",
        r#"echo '{"hookSpecificOutput":null}'"#,
        "",
    ));
    world.configure(&hook(
        "PreToolUse",
        "! grep -q marker || { echo policy >&2; exit 2; }",
        "",
    ));
    for args in [&["--yolo"][..], &["--afk"], &[]] {
        let turn = world
            .daemon(args)
            .prompt_with("[[0]]", |request| {
                Some(approval(request, "approve_for_session", ""))
            })
            .ends("finished");
        assert_has(&turn.results()[1]["message"], "policy");
        assert!(world.has("first") && !world.has("marker"));
    }
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn kimis_own_hooks_and_ours_make_one_pair() {
    let world = World::new(Engine::KimiCli, json!([]));
    world.add_to_kimis_config(&hook("PreToolUse", "echo kimis own >&2; exit 2", ""));
    world.configure(&hook("PreToolUse", "true", ""));
    let mut daemon = world.daemon(&["--yolo"]);
    // Only Kimi refuses this one, and the subscriptions in it must be sent again.
    daemon
        .call(
            "initialize",
            json!({"protocol_version": "1.10", "capabilities": []}),
        )
        .fails(-32602);
    assert_eq!(
        daemon.initialize(json!({}))["hooks"]["configured"],
        json!({"PreToolUse": 2})
    );
    let turn = daemon.prompt("!touch marker").ends("finished");
    assert_eq!(
        turn.all("HookTriggered"),
        [&json!({"event": "PreToolUse", "target": "Shell", "hook_count": 2})]
    );
    assert_eq!(
        turn.all("HookResolved")
            .iter()
            .map(|event| &event["reason"])
            .collect::<Vec<_>>(),
        ["kimis own"]
    );
}

#[test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
fn a_session_older_than_its_log_is_replayed_by_kimi() {
    let world = World::new(
        Engine::KimiCli,
        json!([[call("mine", json!({})), say("before")]]),
    );
    let mut kimi = Daemon::start(world.command(&world.kimi()).arg("--wire"));
    kimi.initialize(json!({"external_tools": [{"name": "mine", "description": "", "parameters": {"type": "object"}}]}));
    kimi.prompt_with("[[0]]", |_| Some(json!({})))
        .ends("finished");
    kimi.close().exits(0);
    for expected in ["before", "beforeafter"] {
        let mut daemon = world.daemon(&["--continue"]);
        let replay = daemon.call("replay", json!({})).ends("finished");
        assert_eq!(
            (replay.text().as_str(), replay.all("ToolCallRequest").len()),
            (expected, 0)
        );
        assert_eq!(replay.reply["result"]["events"], replay.messages.len());
        daemon.prompt("after").ends("finished");
        daemon.close().exits(0);
    }
}
