//! Answers that last, a config that is trusted in mid-session, and the system policy, all with no sandbox.

use crate::support::*;

on_both_kimis!(always_serves_an_mcp_tool_and_stopping_a_task_needs_no_answer);

/// Says "always" to every question as `wireward run` would, and returns what each has offered.
fn offers(world: &World, prompt: &str) -> Vec<Value> {
    offers_with(world, &[], prompt)
}

fn offers_with(world: &World, flags: &[&str], prompt: &str) -> Vec<Value> {
    let mut daemon = world.daemon(&[&["--offers"], flags].concat());
    let turn = daemon
        .prompt_with(prompt, |request| {
            Some(approval(request, "approve_always", ""))
        })
        .ends("finished");
    turn.all("ApprovalRequest")
        .iter()
        .map(|request| request["offer"].clone())
        .collect()
}

#[test]
fn always_covers_a_subcommand_or_else_the_very_line() {
    let world = World::script();
    world.configure("approvals.rules = [{ command = 'true ask', action = 'ask' }]");
    for (line, covers) in [
        (
            "true test -q && false",
            Some("run `false` with any further arguments, and run `true test` with"),
        ),
        ("true test other/words", None),
        ("true publish", Some("`true publish`")),
        ("true --version", Some("run `true` with")),
        (
            "true -C . publish",
            Some("run this line: true -C . publish"),
        ),
        ("true run build", Some("`true run build`")),
        ("true run python3.12 -c 0", Some("this line")),
        ("sh -c 'true test'", Some("this line")),
        ("sh -c 'true test'", None),
        ("sh -c 'true test '", Some("this line")),
        ("true test > file", Some("this line")),
        ("LD_PRELOAD= true test", Some("this line")),
        ("cd / && true test", Some("this line")),
    ] {
        match (covers, &offers(&world, &format!("!{line}"))[..]) {
            (Some(part), [offer]) => assert_has(offer["always"].as_str().unwrap(), part),
            (covers, offered) => assert!(
                covers.is_none() && offered.is_empty(),
                "{line}: {offered:?}"
            ),
        }
    }
    for _ in 0..2 {
        assert_eq!(
            offers(&world, "!true ask"),
            [json!({"session": false, "always": null})]
        );
    }
    world.run(&["grants", "revoke", "--all"]).exits(0);
    assert_eq!(offers(&world, "!true publish").len(), 1);
}

#[test]
fn a_client_that_was_offered_nothing_cannot_say_always() {
    let world = World::script();
    let turn = world.daemon(&[]).prompt_with("!true", |request| {
        Some(approval(request, "approve_always", ""))
    });
    assert!(turn.all("ApprovalRequest")[0].get("offer").is_none());
    assert_eq!(world.run(&["grants", "--json"]).json(), json!([]));
}

fn always_serves_an_mcp_tool_and_stopping_a_task_needs_no_answer(engine: Engine) {
    let tool = if engine == Engine::KimiCli {
        "ping"
    } else {
        "mcp__mine__ping"
    };
    let world = World::new(engine, json!([[call(tool, json!({})), say("done")]]));
    let servers =
        json!({"mcpServers": {"mine": {"command": "node", "args": [MCP_SERVER]}}}).to_string();
    for questions in [1, 0] {
        world.play(json!([[
            call(tool, json!({})),
            call("TaskStop", json!({"task_id": "bash-1"})),
            say("done")
        ]]));
        assert_eq!(
            offers_with(&world, &["--mcp-config", &servers], "[[0]]").len(),
            questions
        );
        assert_has(world.run(&["log", "show"]).stdout, "pong");
    }
}

#[test]
fn only_what_is_trusted_is_taken_up_and_a_sandbox_needs_a_new_session() {
    let world = World::script();
    world.write(".kimi/config.toml", &rule("deny", "Shell", "touch"));
    let mut daemon = world.daemon(&["--trust-project", "--yolo"]);
    daemon.prompt("!true").ends("finished");
    std::fs::remove_dir_all(world.path(".kimi")).unwrap();
    world.write("../wireward/trust/of-another-project", "");
    assert_has(daemon.prompt("!touch a").fails(-32000), "is missing");
    world.configure("log.redact = ['corp-[0-9]+']");
    daemon.prompt("!touch a; echo corp-4711").ends("finished");
    assert!(
        world.has("a")
            && !json!(world.logged("wire_event"))
                .to_string()
                .contains("4711")
    );
    world.configure("sandbox.mode = 'auto'");
    assert_has(
        daemon.prompt("!touch b").fails(-32000),
        "switches the sandbox on",
    );
}

#[test]
fn trust_points_out_what_a_project_loosens() {
    let world = World::script();
    let config = "sandbox.hosts = '*'\nlog.checkpoints = false\napprovals.presets = ['secrets']\n\
        approvals.rules = [{ command = 'sh', action = 'allow', sandbox = false }, { command = 'rm', action = 'deny' }]";
    world.write(".kimi/config.toml", config);
    let said = world.run(&["trust"]).exits(0).stdout;
    for part in [
        "leaves out the `destructive`",
        "outside the sandbox",
        r#"`hosts = ["*"]`"#,
        "no checkpoints",
    ] {
        assert_has(&said, part);
    }
    assert!(!said.contains("\"rm\""), "{said}");
}

#[test]
fn a_system_policy_holds_against_the_project_and_the_flags() {
    let world = World::script();
    let system = "log.checkpoints = true\napprovals.presets = ['secrets']\napprovals.rules = [{ command = 'touch', action = 'ask' }]";
    let path = world.write(
        "../system.toml",
        &format!("\u{feff}{}", system.replace('\n', "\r\n\r\n")),
    );
    world.write(".env", "KEY=1");
    world.configure("log.checkpoints = false\napprovals.rules = [{ read = '.env', action = 'allow', overrides = 'secrets' }]");
    let run = |args: &[&str]| {
        Ran::of(
            world.wireward(args).env("WIREWARD_SYSTEM_CONFIG", &path),
            "",
        )
    };
    run(&["run", "--yolo", "--fail-on-block", "!cat .env"]).exits(6);
    run(&["run", "--yolo", "--fail-on-block", "!touch a"]).exits(6);
    assert_eq!(
        run(&["run", "--yolo", "--output", "-", "!echo > b"]).json()["changed_files"],
        json!(["b"])
    );
    let said = run(&["check"]).exits(0).stdout;
    assert_has(&said, "`overrides = \"secrets\"` has no effect");
    assert_has(&said, "`checkpoints = false` has no effect");
    std::fs::remove_file(&path).unwrap();
    assert_has(
        run(&["run", "--yolo", "!true"]).exits(3).stderr,
        "system.toml: is missing",
    );
}
