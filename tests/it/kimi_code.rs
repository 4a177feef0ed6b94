//! What is particular to the real Kimi Code.

use rustix::process::Signal;

use crate::support::*;

fn world(turns: Value) -> World {
    World::new(Engine::KimiCode, turns)
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn model_errors_are_errors() {
    let world = world(json!([]));
    let mut daemon = world.daemon(&["--max-retries-per-step", "1"]);
    for (status, code) in [(400, -32003), (429, -32003), (500, -32003), (401, -32004)] {
        let turn = daemon.prompt(&format!("[[status {status}]]"));
        assert_eq!(turn.all("TurnEnd").len(), 1);
        assert_has(turn.fails(code), &status.to_string());
    }
    let mut no_model = Daemon::start(world.wireward(&[]).env_remove("KIMI_MODEL_NAME"));
    no_model.initialize(json!({}));
    assert_has(no_model.prompt("hi").fails(-32001), "wireward login");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn usage_display_blocks_images_and_slash_commands() {
    let edit = call(
        "StrReplaceFile",
        json!({"path": "a.txt", "edit": {"old": "one", "new": "two"}}),
    );
    let todos = json!([{"title": "t", "status": "pending"}]);
    let world = world(json!([[
        call("ReadFile", json!({"path": "a.txt"})),
        edit,
        call("SetTodoList", json!({"todos": todos})),
        say("ok")
    ]]));
    world.write("a.txt", "one");
    let mut daemon = Daemon::start(
        world
            .wireward(&[])
            .env("KIMI_MODEL_CAPABILITIES", "image_in"),
    );
    assert_has(
        &daemon.initialize(json!({}))["slash_commands"],
        r#""name":"compact""#,
    );
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(world.read("a.txt"), "two");
    assert_eq!(
        turn.all("ApprovalRequest").len(),
        1,
        "a write asks, also inside a git tree"
    );
    assert_eq!(
        json!([
            turn.results()[1]["display"][0]["new_text"],
            turn.results()[2]["display"][0]["items"]
        ]),
        json!(["two", todos])
    );
    assert_eq!(
        turn.all("StatusUpdate")
            .iter()
            .filter(|status| status["token_usage"]["output"] == 7)
            .count(),
        4
    );
    assert!(
        turn.all("StatusUpdate")
            .iter()
            .any(|status| status["context_usage"].is_f64())
    );

    assert_has(daemon.prompt("/usage").ends("finished").text(), "400");
    let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
    let image = |url: String| {
        json!({
            "user_input": [{"type": "text", "text": "see"}, {"type": "image_url", "image_url": {"url": url}}],
        })
    };
    daemon
        .call("prompt", image(format!("data:image/png;base64,{pixel}")))
        .ends("finished");
    assert_has(world.model.heard(), pixel);
    daemon
        .call("prompt", image("file.png".into()))
        .fails(-32002);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn flags_are_honoured_or_refused_by_name() {
    let world = world(json!([[call("mcp__mine__ping", json!({})), say("ok")]]));
    let models = ["a", "b"].map(|name| {
        format!(
            "[models.{name}]\nprovider = 'p'\nmodel = \
        'model-{name}'\nmax_context_size = 100000\ncapabilities = ['thinking']\n"
        )
    });
    world.write(
        "../kimi-code/config.toml",
        &format!(
            "default_model = 'a'\n[providers.p]\ntype = 'openai'\nbase_url = '{}'\napi_key = 'none'\n{}",
            world.model.url,
            models.concat()
        ),
    );
    world.write(
        "../skills/greet/SKILL.md",
        "---\nname: greet\ndescription: Greets in Welsh\n---\nSay shwmae.\n",
    );
    world.write("../extra-folder/file", "");
    let server = json!({
        "mcpServers": {"mine": {"command": "node", "args": [MCP_SERVER]}},
    })
    .to_string();
    let start = |args: &[&str]| Daemon::start(world.wireward(args).env_remove("KIMI_MODEL_NAME"));
    let mut daemon = start(&[
        "--model",
        "b",
        "--no-thinking",
        "--skills-dir",
        "../skills",
        "--add-dir",
        "../extra-folder",
        "--mcp-config",
        &server,
    ]);
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(
        (
            turn.all("ApprovalRequest").len(),
            &turn.results()[0]["output"]
        ),
        (1, &json!("pong"))
    );
    assert_eq!(world.model.requests()[0]["model"], "model-b");
    ["Greets in Welsh", "extra-folder"]
        .iter()
        .for_each(|part| assert_has(world.model.heard(), part));
    assert_has(daemon.prompt("/status").text(), "thinking: off");
    assert_has(
        start(&["--thinking"]).prompt("/status").text(),
        "thinking: on",
    );

    assert_has(
        start(&["--model", "nope"]).prompt("hi").fails(-32603),
        "--model: it has no model nope",
    );
    for flag in [
        "--agent-file",
        "--config-file",
        "--mcp-config",
        "--skills-dir",
    ] {
        assert_has(world.run(&[flag, "x"]).exits(2).stderr, flag);
    }
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn subagents_meet_the_gate_and_the_users_home_is_left_alone() {
    let agent = |background| {
        call(
            "Agent",
            json!({"description": "do it", "prompt": "!touch marker", "run_in_background": background}),
        )
    };
    let refresh =
        r#"cd "$KIMI_CODE_HOME/credentials" && echo new > token.tmp && mv token.tmp token"#;
    let world = world(json!([[
        agent(false),
        agent(true),
        shell(refresh),
        say("ok")
    ]]));
    // One invalid entry disables all of that file's hooks, and its mode would stop Kimi from asking.
    let config = "default_permission_mode = 'auto'\n[[hooks]]\nevent = 'Nope'\ncommand = 'x'\n";
    world.write("../kimi-code/config.toml", config);
    world.configure(&hook(
        "PreToolUse",
        "! grep -q '\"command\":\"touch marker' || exit 2",
        "",
    ));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.prompt("[[0]]").ends("finished");
    wait_until("both subagents are blocked", || {
        world
            .logged("hook_resolved")
            .iter()
            .filter(|record| record["action"] == "block")
            .count()
            == 2
    });
    daemon.close().exits(0);
    assert!(!world.has("marker"));
    assert_eq!(
        (
            world.read("../kimi-code/config.toml").as_str(),
            world.read("../kimi-code/credentials/token").as_str()
        ),
        (config, "new\n")
    );
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_plan_file_meets_the_gate_and_the_plan_is_put_to_the_client() {
    let world = world(json!([[call("EnterPlanMode", json!({})), say("ok")]]));
    world.configure(&hook(
        "PreToolUse",
        "! grep -q forbidden || { echo not in a plan >&2; exit 2; }",
        "matcher = 'WriteFile'",
    ));
    let mut daemon = world.daemon(&[]);
    daemon.initialize(
        json!({"capabilities": {"supports_question": true, "supports_plan_mode": true}}),
    );
    let entered = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(
        entered.all("StatusUpdate").last().unwrap()["plan_mode"],
        true
    );
    let path = entered.results()[0]["output"]
        .as_str()
        .unwrap()
        .split_once("Plan file: ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let write = |content| call("WriteFile", json!({"path": path, "content": content}));
    world.play(json!([
        [],
        [
            write("forbidden"),
            write("# the plan"),
            call("ExitPlanMode", json!({})),
            say("ok")
        ]
    ]));
    let turn = daemon.prompt_with("[[1]]", |request| {
        Some(json!({"answers": {request["params"]["payload"]["questions"][0]["question"].as_str()?: "Approve"}}))
    });
    let turn = turn.ends("finished");
    assert_eq!(
        turn.results()
            .iter()
            .map(|result| &result["is_error"])
            .collect::<Vec<_>>(),
        [true, false, false]
    );
    assert_eq!(turn.all("PlanDisplay")[0]["content"], "# the plan");
    assert_eq!(turn.all("StatusUpdate").last().unwrap()["plan_mode"], false);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_turn_that_a_background_task_starts_swallows_no_prompt() {
    let background = call(
        "Shell",
        json!({"command": "until test -e go; do sleep 0.05; done", "run_in_background": true, "description": "wait"}),
    );
    let world = world(json!([
        [
            background,
            say("started"),
            shell("touch own-turn; sleep 2"),
            say("own turn over")
        ],
        [say("answered")]
    ]));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.prompt("[[0]]").ends("finished");
    world.write("go", "");
    wait_until("Kimi's own turn runs", || world.has("own-turn"));
    assert_eq!(daemon.prompt("[[1]]").ends("finished").text(), "answered");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn no_prompt_runs_unless_the_hooks_are_confirmed() {
    let world = world(json!([]));
    let wrapper = world.executable(
        "../kimi",
        &format!(
            "#!/bin/sh\nKIMI_CODE_HOME='{}' exec '{}' \"$@\"\n",
            world.path("../kimi-code").display(),
            world.kimi()
        ),
    );
    assert_has(
        world
            .daemon(&["--yolo", "--engine-cmd", wrapper.to_str().unwrap()])
            .prompt("!touch ran")
            .fails(-32000),
        "could not be guarded",
    );
    assert!(world.model.requests().is_empty());
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn cancel_kills_the_command_and_a_crashs_overlay_is_swept() {
    let world = world(json!([]));
    let left_over = || {
        std::fs::read_dir(world.path("../wireward/run"))
            .unwrap()
            .count()
    };
    let mut daemon = world.daemon(&["--yolo"]);
    let prompt = daemon.begin_prompt("!touch began; sleep 306");
    wait_until("the command runs", || world.has("began"));
    daemon.begin("cancel", json!({}));
    daemon.finish(&prompt).ends("cancelled");
    world.wait_until_none_runs("sleep 306");
    daemon.signal(Signal::KILL);
    world.wait_until_none_runs("");
    assert_eq!(left_over(), 1);
    let mut next = world.daemon(&[]);
    next.initialize(json!({}));
    next.close().exits(0);
    assert_eq!(left_over(), 0);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_later_initialize_brings_new_tools_and_free_text_reaches_the_model() {
    let question = call(
        "AskUserQuestion",
        json!({"questions": [{"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}]}),
    );
    let world = world(json!([[question], [call("late", json!({})), say("ok")]]));
    let mut daemon = world.daemon(&[]);
    daemon.initialize(json!({"capabilities": {"supports_question": true}}));
    daemon
        .prompt_with("[[0]]", |_| {
            Some(json!({"answers": {"Which?": "neither, use purple"}}))
        })
        .ends("finished");
    daemon.initialize(
        json!({"external_tools": [{"name": "late", "description": "", "parameters": {}}]}),
    );
    assert_eq!(
        daemon
            .prompt_with("[[1]]", |_| Some(json!({})))
            .ends("finished")
            .all("ToolCallRequest")
            .len(),
        1
    );
    assert_has(world.model.heard(), "neither, use purple");
}
