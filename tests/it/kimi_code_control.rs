//! The real Kimi Code does nothing unjudged, unseen or unstoppable.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const BROKEN_HOOK: &str = "hook has stopped working";

fn world(turns: Value) -> World {
    World::new(Engine::KimiCode, turns)
}

fn background(command: &str) -> Value {
    call(
        "Shell",
        json!({"command": command, "run_in_background": true, "description": "d"}),
    )
}

/// Kimi then cannot start the hook, and takes that for an allow.
fn delete_hook(world: &World) {
    fs::remove_dir_all(world.path("../wireward/run")).unwrap();
}

/// The hook then fails, which blocks.
fn delete_sockets(world: &World) {
    world.sh("find -L ../wireward/run -maxdepth 3 -type s -exec rm {} +");
}

fn kill(world: &World, is_meant: impl Fn(&str) -> bool) {
    let mut processes = world.processes_by_id();
    processes.sort();
    for (id, _) in processes.iter().filter(|(_, command)| is_meant(command)) {
        _ = kill_process(Pid::from_raw(*id as i32).unwrap(), Signal::KILL);
    }
}

/// Runs two prompts, and checks that the model is asked nothing else. A goal that still ran would have
/// started a turn of its own when the first had ended.
fn assert_only_prompts_reach_the_model(world: &World, daemon: &mut Daemon) {
    let requests = world.model.requests().len();
    for _ in 0..2 {
        daemon.prompt("[[2]]").ends("finished");
    }
    assert_eq!(world.model.requests().len(), requests + 2);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_hook_that_breaks_at_any_moment_lets_nothing_run_unjudged() {
    let step = |number: usize| match number % 2 {
        0 => shell(&format!("touch made/{number}.")),
        _ => call(
            "WriteFile",
            json!({"path": format!("made/{number}."), "content": "x"}),
        ),
    };
    let seeds = std::env::var("HOOK_FAULT_SEEDS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = world(json!([(0..50).map(step).collect::<Value>()]));
        fs::create_dir(world.path("made")).unwrap();
        world.configure(&hook("PreToolUse", "sleep 0.05", ""));
        let mut daemon = world.daemon(&["--yolo"]);
        let prompt = daemon.begin_prompt("[[0]]");
        let moment = format!("made/{}.", random.usize(..35));
        wait_until("the moment has come", || world.has(&moment));
        std::thread::sleep(Duration::from_millis(random.u64(..150)));
        match seed % 3 {
            0 => delete_hook(&world),
            1 => delete_sockets(&world),
            _ => wait_until("Kimi is stopped", || {
                kill(&world, |command| command.contains("relay-hook"));
                !world.logged("diagnostic").is_empty()
            }),
        }
        assert_has(daemon.finish(&prompt).fails(-32603), BROKEN_HOOK);
        let approved: Vec<_> = world
            .logged("approval_decided")
            .into_iter()
            .filter(|record| record["outcome"] == "approve")
            .collect();
        let requested = world.logged("approval_requested");
        let is_approved =
            |request: &&Value| approved.iter().any(|record| record["id"] == request["id"]);
        let allowed = json!(requested.iter().filter(is_approved).collect::<Vec<_>>());
        for made in world.path("made").read_dir().unwrap().flatten() {
            assert_has(&allowed, &format!("made/{}", made.file_name().display()));
        }
    }
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn every_kind_of_call_meets_a_second_check_and_the_next_prompt_recovers() {
    let calls = [
        call("ReadFile", json!({"path": "private"})),
        call(
            "StrReplaceFile",
            json!({"path": "private", "edit": {"old": "secret", "new": "x"}}),
        ),
        call("mcp__mine__ping", json!({})),
        call(
            "Agent",
            json!({"description": "d", "prompt": "!rm private"}),
        ),
        call("Glob", json!({"pattern": "*"})),
    ];
    let world = world(
        calls
            .iter()
            .map(|call| json!([call, {"text": "slow", "delay_ms": 3000}]))
            .collect(),
    );
    world.write("private", "secret text");
    world.configure(&hook("PreToolUse", "true", ""));
    let server = json!({"mcpServers": {"mine": {"command": "node", "args": [MCP_SERVER]}}});
    let mut daemon = world.daemon(&["--yolo", "--mcp-config", &server.to_string()]);
    for turn in 0..calls.len() {
        assert_eq!(
            daemon.prompt("!true").ends("finished").results()[0]["is_error"],
            false
        );
        delete_hook(&world);
        assert_has(
            daemon.prompt(&format!("[[{turn}]]")).fails(-32603),
            BROKEN_HOOK,
        );
    }
    assert_eq!(world.read("private"), "secret text");
    assert!(!world.model.heard().contains("secret text") && !world.model.heard().contains("pong"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_link_that_one_call_plants_does_not_lead_the_next_past_a_rule() {
    let calls = [
        shell("ln -s private harmless"),
        call("ReadFile", json!({"path": "harmless"})),
        call("Glob", json!({"pattern": "*"})),
        call("Glob", json!({"pattern": "*"})),
    ];
    let world = world(json!([[{"calls": calls.map(|step| step["calls"][0].clone())}]]));
    world.write("private", "secret text");
    world.configure(&rule("deny", "ReadFile", "private"));
    let turn = world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert_has(json!(turn.results()), "Make the call again");
    assert!(!world.model.heard().contains("secret text"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_goal_is_logged_and_ends_on_cancel_or_at_the_step_limit() {
    let mut steps = vec![
        call("CreateGoal", json!({"objective": "go on"})),
        say("set"),
    ];
    for _ in 0..500 {
        steps.extend([shell("echo x >> count"), say("more")]);
    }
    let count = |world: &World| {
        fs::read_to_string(world.path("count"))
            .unwrap_or_default()
            .lines()
            .count()
    };

    let cancelled = world(json!([
        steps,
        [say("answered"), say("more")],
        [say("quiet")]
    ]));
    let mut daemon = cancelled.daemon(&["--yolo"]);
    daemon.prompt("[[0]]").ends("finished");
    wait_until("the goal has run for a while", || count(&cancelled) >= 3);
    assert_has(daemon.prompt("[[1]]").ends("finished").text(), "answered");
    daemon.call("cancel", json!({}));
    cancelled.wait_until_none_runs("kimi");
    let shown = cancelled.run(&["log", "show"]).stdout;
    assert!(
        shown.matches("● Shell echo x").count() >= count(&cancelled),
        "{shown}"
    );
    assert_only_prompts_reach_the_model(&cancelled, &mut daemon);

    let limited = world(json!([steps]));
    let mut daemon = limited.daemon(&["--yolo", "--max-steps-per-turn", "6"]);
    daemon.prompt("[[0]]").ends("finished");
    limited.wait_until_none_runs("kimi");
    assert_has(json!(limited.logged("diagnostic")), "step limit");
    assert!((2..=3).contains(&count(&limited)));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn background_work_ends_on_cancel_and_with_kimi_and_cron_is_refused() {
    let agent = call(
        "Agent",
        json!({"description": "d", "prompt": "!sleep 322", "run_in_background": true}),
    );
    let cron = call(
        "CronCreate",
        json!({"cron": "* * * * *", "prompt": "again"}),
    );
    let world = world(json!([
        [background("sleep 321"), agent, cron, say("started")],
        [background("sleep 323"), shell("sleep 324")]
    ]));
    let mut daemon = world.daemon(&["--yolo"]);
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(turn.results()[2]["is_error"], true);
    wait_until("the subagent works", || {
        world.processes().contains(&"sleep 322".into())
    });
    let requests = world.model.requests().len();
    assert_eq!(daemon.call("cancel", json!({})).reply["result"], json!({}));
    world.wait_until_none_runs("sleep 32");
    world.wait_until_none_runs("kimi");
    assert_eq!(world.model.requests().len(), requests);

    let prompt = daemon.begin_prompt("[[1]]");
    wait_until("the command runs", || {
        world.processes().contains(&"sleep 324".into())
    });
    kill(&world, |command| command.contains("kimi"));
    assert_has(daemon.finish(&prompt).fails(-32603), "ended unexpectedly");
    assert!(!world.processes().concat().contains("sleep 32"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_subagents_calls_and_tokens_are_sent_and_logged() {
    let world = world(json!([[
        call(
            "Agent",
            json!({"description": "d", "prompt": "!echo from-subagent"})
        ),
        say("ok")
    ]]));
    let mut daemon = world.daemon(&["--yolo"]);
    let turn = daemon.prompt("[[0]]").ends("finished");
    let result = turn
        .all("SubagentEvent")
        .into_iter()
        .find(|wrapper| wrapper["event"]["type"] == "ToolResult")
        .unwrap();
    assert_eq!(result["parent_tool_call_id"], turn.all("ToolCall")[0]["id"]);
    assert_eq!(
        result["event"]["payload"]["return_value"]["output"],
        "from-subagent\n"
    );
    daemon.close().exits(0);
    let stats = world.run(&["log", "stats", "--json"]).json();
    assert_eq!(stats["tool_calls"], 2);
    assert_eq!(stats["tokens"]["input"], 100 * world.model.requests().len());
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn steers_reach_the_model_and_do_not_reset_the_step_limit() {
    let step = |number| {
        shell(&format!(
            "touch began-{number}; until test -e go-{number}; do sleep 0.02; done"
        ))
    };
    let world = world(json!([(0..9).map(step).collect::<Value>()]));
    world.add_to_kimis_config("[loop_control]\nmax_steps_per_turn = 3\n");
    let mut daemon = world.daemon(&["--yolo"]);
    let prompt = daemon.begin_prompt("[[0]]");
    for number in 0..3 {
        wait_until("the step runs", || world.has(&format!("began-{number}")));
        daemon
            .call(
                "steer",
                json!({"user_input": format!("/srv{number} is the folder")}),
            )
            .ends("steered");
        world.write(&format!("go-{number}"), "");
    }
    daemon.finish(&prompt).ends("max_steps_reached");
    assert!(!world.has("began-3"));
    daemon.prompt("[[status 400]]").fails(-32003);
    for number in 0..3 {
        assert_has(world.model.heard(), &format!("/srv{number} is the folder"));
    }
}
