//! Reading past runs back: the list, the search, the report, and `check --against`.

use crate::support::*;

#[test]
fn the_list_and_the_search_tell_sessions_apart() {
    let world = World::script();
    world.configure("log.checkpoints = true");
    world
        .run(&[
            "run",
            "--yolo",
            "--session",
            "first",
            "!touch Alpha$((1+1))",
        ])
        .exits(0);
    world
        .run(&[
            "run",
            "--yolo",
            "--session",
            "second",
            "--timeout",
            "1s",
            "!sleep 987",
        ])
        .exits(5);
    let listed = world.run(&["log", "list", "--json"]).json();
    assert_eq!(
        [
            &listed[0]["prompt"],
            &listed[0]["outcome"],
            &listed[1]["outcome"]
        ],
        ["!sleep 987", "cancelled", "finished"]
    );
    let kinds = |text| {
        world
            .run(&["log", "search", "--json", text])
            .json()
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|session| session["matches"].as_array().unwrap().clone())
            .map(|found| found["kind"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds("alpha"), ["prompt", "Shell", "changed"]);
    assert_eq!(kinds("alpha2"), ["changed"]);
    assert!(kinds("beta").is_empty());
}

#[test]
fn the_report_has_the_date_the_diffs_and_the_rules() {
    let world = World::new(
        Engine::Script,
        json!([[
            call("WriteFile", json!({"path": "a", "content": "<b>"})),
            shell("echo by-command > b"),
            shell("cat .env")
        ]]),
    );
    world.configure(
        "log.checkpoints = true\napprovals.presets = ['read-only', 'workspace', 'secrets']",
    );
    world.run(&["run", "go"]).exits(0);
    world
        .run(&["log", "report", "-o", "../report.html"])
        .exits(0);
    let page = world.read("../report.html");
    let date = world.run(&["log", "list", "--json"]).json()[0]["updated"]
        .as_str()
        .unwrap()[..10]
        .to_owned();
    for part in [
        &format!("<h2>{date}"),
        "<b>1</b>turn<",
        "+&lt;b&gt;",
        "+by-command",
        "`workspace` preset",
        "`secrets` preset",
    ] {
        assert_has(&page, part);
    }
}

#[test]
fn an_unchanged_policy_changes_no_verdict() {
    let secret = format!("sk-{}", "a1".repeat(16));
    let world = World::new(
        Engine::Script,
        json!([[
            shell("grep -r a ."),
            shell("touch ../added/a"),
            shell(&format!("echo {secret}"))
        ]]),
    );
    world.write("../added/file", "");
    let config = format!(
        "approvals.presets = ['read-only', 'workspace', 'secrets']\n{}",
        hook("PreToolUse", "if grep -q sk-a1; then exit 2; fi", "")
    );
    world.configure(&config);
    world.run(&["run", "--add-dir", "../added", "go"]).exits(0);
    world.write(".env", "");
    assert_has(world.run(&["check", "--against"]).exits(0).stdout, "0 of 4");
    world.configure(&(config + &rule("deny", "Shell", "grep")));
    world.run(&["check", "--against"]).exits(1);
}

#[test]
fn an_answer_in_kimis_own_interface_is_logged() {
    let world = World::script();
    let payload = json!({
        "hook_event_name": "PermissionResult", "client_type": "kimi_code_cli", "session_id": "s", "cwd": world.project,
        "tool_name": "Bash", "tool_call_id": "c", "decision": "rejected", "feedback": "not now",
    });
    Ran::of(&mut world.wireward(&["hook"]), &payload.to_string()).exits(0);
    assert_has(
        world.run(&["log", "show"]).stdout,
        "rejected Shell by user: not now",
    );
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_real_kimi_code_tells_the_installed_hook_of_an_answer() {
    let world = World::new(Engine::KimiCode, json!([]));
    world.run(&["install"]).exits(0);
    let mut kimi = Editor::start(world.command(&world.kimi()).arg("acp"), json!({}));
    kimi.choice = "reject_once";
    let session = kimi.open(&world.project);
    kimi.prompt(&session, "!touch a");
    wait_until("the answer is logged", || {
        world
            .run(&["log", "show"])
            .stdout
            .contains("rejected Shell by user")
    });
}

#[test]
fn a_refused_steer_neither_ends_nor_blocks_its_turn() {
    let world = World::script();
    world.configure(&hook(
        "UserPromptSubmit",
        "if grep -q bad; then exit 2; fi",
        "",
    ));
    let mut daemon = world.daemon(&["--yolo"]);
    let prompt = daemon.begin_prompt("!touch began; until [ -e go ]; do sleep 0.01; done");
    wait_until("the command runs", || world.has("began"));
    let steer = daemon.begin("steer", json!({"user_input": "bad"}));
    daemon.finish_with(&steer, |_| None);
    world.write("go", "");
    daemon.finish_with(&prompt, |_| None).ends("finished");
    daemon.close();
    assert_eq!(
        world.run(&["log", "list", "--json"]).json()[0]["outcome"],
        "finished"
    );
}

#[test]
fn a_blocked_prompt_exits_3_also_with_the_go_sdks_setting() {
    let world = World::script();
    world.configure(&hook("UserPromptSubmit", "exit 2", ""));
    Ran::of(
        world
            .wireward(&["run", "hello"])
            .env("WIREWARD_NO_HOOK_EVENTS", "1"),
        "",
    )
    .exits(3);
}
