//! The behaviour that all three engines share.

use rustix::process::Signal;

use crate::support::*;

on_every_engine!(
    a_turn_streams_and_replays_in_a_new_process,
    approvals_go_to_the_client,
    a_hook_blocks_one_call_and_allows_another,
    external_tools_and_questions_go_to_the_client,
    a_steer_is_taken_between_steps,
    cancel_works_at_awkward_moments,
    the_prompt_gate_sees_parts_and_steers,
    a_clients_hook_that_errs_has_failed,
    a_stop_hook_buys_one_more_run,
    plan_mode_and_max_steps,
    a_guard_holds_when_the_agent_rewrites_or_deletes_it,
    the_end_of_input_finishes_the_turn_and_refuses_approvals,
    stopping_leaves_no_process,
    after_kill_9_the_log_is_whole_and_nothing_pending_runs,
);

fn a_turn_streams_and_replays_in_a_new_process(engine: Engine) {
    let world = World::new(
        engine,
        json!([[{"think": "hm", "calls": shell("echo out")["calls"]}, {"text": "word ", "repeat": 3}]]),
    );
    let mut first = world.daemon(&["--wire"]);
    assert_eq!(first.initialize(json!({}))["protocol_version"], "1.10");
    let turn = first.prompt("[[0]]").ends("finished");
    assert_eq!(turn.text(), "word word word ");
    assert_eq!(turn.all("ContentPart")[0]["think"], "hm");
    assert_eq!(turn.all("StepBegin"), [&json!({"n": 1}), &json!({"n": 2})]);
    assert_eq!(turn.all("ToolCall")[0]["function"]["name"], "Shell");
    assert_eq!(turn.results()[0]["output"], "out\n");
    assert_eq!(
        (
            kind_of(&turn.messages[0]),
            kind_of(turn.messages.last().unwrap())
        ),
        ("TurnBegin", "TurnEnd")
    );
    assert_eq!(first.close().exits(0).stderr, "");

    let mut second = world.daemon(&["--continue"]);
    let replay = second.call("replay", json!({})).ends("finished");
    let sent: Vec<_> = turn
        .messages
        .into_iter()
        .filter(|message| !kind_of(message).starts_with("Approval"))
        .collect();
    assert_eq!(replay.messages, sent);
    assert_eq!(
        replay.reply["result"],
        json!({"status": "finished", "events": sent.len(), "requests": 0})
    );
    second.prompt("again").ends("finished");
    if engine != Engine::Script {
        assert_has(world.model.heard(), "word word word");
    }
}

fn approvals_go_to_the_client(engine: Engine) {
    let write = call("WriteFile", json!({"path": "a.txt", "content": "one"}));
    // On Kimi Code, an approval for the session covers only the same command.
    let two_commands = match engine {
        Engine::KimiCode => ["test -e x && touch y || touch x"; 2],
        _ => ["touch x", "touch y"],
    };
    let turns = json!([
        [write, say("ok")],
        [shell("touch no"), say("understood")],
        [shell("touch no"), say("never")],
        [shell(two_commands[0]), shell(two_commands[1]), say("ok")]
    ]);
    let world = World::new(engine, turns);
    let mut daemon = world.daemon(&[]);
    let approved = daemon.prompt("[[0]]").ends("finished");
    let request = approved.all("ApprovalRequest")[0];
    assert_eq!(
        (&request["sender"], &request["display"][0]["new_text"]),
        (&json!("WriteFile"), &json!("one"))
    );
    assert_eq!(
        approved.all("ApprovalResponse"),
        [&json!({"request_id": request["id"], "response": "approve", "feedback": ""})]
    );
    assert_eq!(world.read("a.txt"), "one");

    let with_feedback = daemon
        .prompt_with("[[1]]", |request| {
            Some(approval(request, "reject", "use make"))
        })
        .ends("finished");
    assert_has(
        &with_feedback.results()[0]["message"],
        "User feedback: use make",
    );
    assert_eq!(with_feedback.text(), "understood");
    if engine != Engine::Script {
        assert_has(world.model.heard(), "use make");
    }
    let plain = daemon
        .prompt_with("[[2]]", |request| Some(approval(request, "reject", "")))
        .ends("finished");
    assert_eq!(plain.results()[0]["is_error"], true);
    assert!(!world.has("no"));

    let once = daemon
        .prompt_with("[[3]]", |request| {
            Some(approval(request, "approve_for_session", ""))
        })
        .ends("finished");
    assert_eq!(once.all("ApprovalRequest").len(), 1);
    assert!(world.has("x") && world.has("y"));
}

fn a_hook_blocks_one_call_and_allows_another(engine: Engine) {
    let edit = call("WriteFile", json!({"path": "notes.txt", "content": "x"}));
    let world = World::new(
        engine,
        json!([[
            shell("touch forbidden"),
            shell("touch fine"),
            edit,
            say("ok")
        ]]),
    );
    let record = |event| hook(event, &format!("cat > {event}.json"), "");
    let guard = hook(
        "PreToolUse",
        "tee input.json | grep -q forbidden && { echo not that >&2; exit 2; }; exit 0",
        "matcher = 'Shell'",
    );
    world.configure(
        &[
            guard,
            record("SessionStart"),
            record("SessionEnd"),
            record("PostToolUse"),
        ]
        .concat(),
    );
    let mut daemon = world.daemon(&["--yolo", "--session", "s1"]);
    assert_eq!(
        daemon.initialize(json!({}))["hooks"]["configured"],
        json!({"PostToolUse": 1, "PreToolUse": 1, "SessionEnd": 1, "SessionStart": 1})
    );
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert!(!world.has("forbidden") && world.has("fine") && world.has("notes.txt"));
    assert_eq!(turn.results()[0]["message"], "not that");
    assert!(turn.all("ApprovalRequest").is_empty() && turn.all("ApprovalResponse").is_empty());
    let gates = |kind, field| {
        turn.all(kind)
            .iter()
            .filter(|event| event["event"] == "PreToolUse")
            .map(|event| event[field].clone())
            .collect::<Value>()
    };
    assert_eq!(
        (
            gates("HookTriggered", "hook_count"),
            gates("HookResolved", "action")
        ),
        (json!([1, 1]), json!(["block", "allow"]))
    );
    let input: Value = serde_json::from_str(&world.read("input.json")).unwrap();
    assert_eq!(
        json!([
            input["tool_name"],
            input["tool_input"]["command"],
            input["session_id"]
        ]),
        json!(["Shell", "touch fine", "s1"])
    );
    assert_eq!(daemon.close().exits(0).stderr, "");
    for (event, part) in [
        ("SessionStart", "startup"),
        ("SessionEnd", "exit"),
        ("PostToolUse", "tool_output"),
    ] {
        assert_has(world.read(&format!("{event}.json")), part);
    }
}

fn external_tools_and_questions_go_to_the_client(engine: Engine) {
    let options = json!([{"label": "A", "description": "a"}, {"label": "B", "description": "b"}]);
    let question = call(
        "AskUserQuestion",
        json!({"questions": [{"question": "Which?", "header": "Pick", "options": options}]}),
    );
    let world = World::new(
        engine,
        json!([[
            call("ci_status", json!({"job": "lint"})),
            question,
            say("ok")
        ]]),
    );
    let mut daemon = world.daemon(&[]);
    let tool = |name| {
        json!({
            "name": name, "description": "CI", "parameters": {"type": "object", "properties": {"job": {"type": "string"}}},
        })
    };
    let greeting = daemon.initialize(
        json!({"external_tools": [tool("ci_status"), tool("Shell")], "capabilities": {"supports_question": true}}),
    );
    assert_eq!(
        greeting["external_tools"],
        json!({"accepted": ["ci_status"], "rejected": [{"name": "Shell", "reason": "conflicts with builtin tool"}]})
    );
    let turn = daemon.prompt_with("[[0]]", |request| match kind_of(request) {
        "ToolCallRequest" => Some(json!({
            "tool_call_id": request["id"],
            "return_value": {"is_error": false, "output": "green", "message": "", "display": []},
        })),
        "QuestionRequest" => Some(json!({"request_id": request["id"], "answers": {"Which?": "B"}})),
        other => panic!("unexpected {other}"),
    });
    let turn = turn.ends("finished");
    assert_eq!(
        turn.all("ToolCallRequest"),
        [
            &json!({"id": turn.all("ToolCall")[0]["id"], "name": "ci_status", "arguments": r#"{"job":"lint"}"#})
        ]
    );
    assert_eq!(turn.results()[0]["output"], "green");
    assert_eq!(
        serde_json::from_str::<Value>(turn.results()[1]["output"].as_str().unwrap()).unwrap(),
        json!({"answers": {"Which?": "B"}})
    );
    if engine != Engine::Script {
        assert_has(world.model.heard(), "green");
    }
    let id = daemon.begin("replay", json!({}));
    let replay = daemon.finish_with(&id, |_| None);
    assert_eq!(
        (
            replay.all("QuestionRequest").len(),
            replay.all("ToolCallRequest").len(),
            &replay.reply["result"]["requests"]
        ),
        (1, 0, &json!(1))
    );
}

fn a_steer_is_taken_between_steps(engine: Engine) {
    let world = World::new(engine, json!([[shell("touch ran")]]));
    let mut daemon = world.daemon(&[]);
    assert_eq!(
        daemon
            .call("steer", json!({"user_input": "idle"}))
            .fails(-32000),
        "No agent turn is in progress"
    );
    let prompt = daemon.begin_prompt("[[0]]");
    let request = daemon.until("ApprovalRequest");
    daemon
        .call("steer", json!({"user_input": "also lint"}))
        .ends("steered");
    assert_eq!(
        daemon.prompt("busy").fails(-32000),
        "An agent turn is already in progress"
    );
    daemon.respond(&request, approval(&request, "approve", ""));
    let rest = daemon.finish(&prompt).ends("finished");
    assert_eq!(
        rest.all("SteerInput"),
        [&json!({"user_input": "also lint"})]
    );
    assert_eq!(
        (rest.all("TurnBegin").len(), rest.all("TurnEnd").len()),
        (0, 1)
    );
    assert!(
        rest.text().ends_with("also lint") && world.has("ran"),
        "{rest:#?}"
    );
}

fn cancel_works_at_awkward_moments(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.configure(&hook(
        "PreToolUse",
        "grep -q slow && { touch hook-began; sleep 301; }; exit 0",
        "timeout = 300",
    ));
    let mut daemon = world.daemon(&[]);
    let ((prompt, prompt_id), (cancel, _)) = (
        daemon.compose("prompt", json!({"user_input": "!touch ran"})),
        daemon.compose("cancel", json!({})),
    );
    daemon.send(format!("{prompt}\n{cancel}"));
    daemon.finish(&prompt_id).ends("cancelled");

    let at_approval = daemon.begin_prompt("!touch ran");
    let request = daemon.until("ApprovalRequest");
    assert_eq!(daemon.call("cancel", json!({})).reply["result"], json!({}));
    daemon.respond(&request, approval(&request, "approve", ""));
    let rest = daemon.finish(&at_approval).ends("cancelled");
    assert_eq!(
        rest.all("ApprovalResponse"),
        [&json!({"request_id": request["id"], "response": "reject", "feedback": ""})]
    );

    let in_hook = daemon.begin_prompt("!touch ran slow");
    daemon.until("HookTriggered");
    wait_until("the hook runs", || world.has("hook-began"));
    daemon.begin("cancel", json!({}));
    daemon.finish(&in_hook).ends("cancelled");
    world.wait_until_none_runs("sleep 301");

    assert_eq!(
        daemon.prompt("!echo alive").ends("finished").results()[0]["output"],
        "alive\n"
    );
    daemon.close().exits(0);
    assert!(!world.has("ran"));
    assert_eq!(
        daemon
            .seen
            .iter()
            .filter(|message| message["result"]["status"] == "cancelled")
            .count(),
        3
    );
}

fn the_prompt_gate_sees_parts_and_steers(engine: Engine) {
    let world = World::new(engine, json!([[shell("true"), say("ok")]]));
    world.configure(&hook(
        "UserPromptSubmit",
        "echo no fruit >&2; exit 2",
        "matcher = 'tangerine'",
    ));
    let (mut daemon, parts) = (
        world.daemon(&[]),
        json!({"user_input": [{"type": "text", "text": "a tangerine"}]}),
    );
    let blocked = daemon.call("prompt", parts.clone()).ends("finished");
    assert_eq!(
        blocked.messages.iter().map(kind_of).collect::<Vec<_>>(),
        [
            "HookTriggered",
            "HookResolved",
            "TurnBegin",
            "ContentPart",
            "TurnEnd"
        ]
    );
    assert_eq!(blocked.text(), "no fruit");
    let prompt = daemon.begin_prompt("[[0]]");
    let request = daemon.until("ApprovalRequest");
    assert_eq!(daemon.call("steer", parts).fails(-32000), "no fruit");
    daemon.respond(&request, approval(&request, "approve", ""));
    assert!(
        daemon
            .finish(&prompt)
            .ends("finished")
            .all("SteerInput")
            .is_empty()
    );
    assert!(!world.model.heard().contains("tangerine"));
}

fn a_clients_hook_that_errs_has_failed(engine: Engine) {
    let world = World::new(engine, json!([]));
    let mut daemon = world.daemon(&["--yolo"]);
    let hooks =
        json!({"hooks": [{"id": "mine", "event": "PreToolUse", "matcher": "Bash", "timeout": 2}]});
    daemon.initialize(hooks.clone());
    assert_eq!(
        daemon.initialize(hooks)["hooks"]["configured"],
        json!({"PreToolUse": 1})
    );
    for (answer, cause) in [
        (None, "timed out"),
        (Some(json!({"action": "deny"})), "deny"),
        (
            Some(json!({"action": "block", "reason": "mine says no"})),
            "mine says no",
        ),
    ] {
        let turn = daemon
            .prompt_with("!touch ran", |_| answer.clone())
            .ends("finished");
        assert_has(&turn.results()[0]["message"], cause);
        assert_eq!(turn.all("HookRequest").len(), 1);
        assert_eq!(
            turn.all("HookRequest")[0]["input_data"]["tool_name"],
            "Bash"
        );
        assert!(!world.has("ran"));
    }
    daemon
        .prompt_with("!touch ran", |request| {
            Some(json!({"request_id": request["id"], "action": "allow"}))
        })
        .ends("finished");
    assert!(world.has("ran"));
}

fn a_stop_hook_buys_one_more_run(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.configure(&hook(
        "Stop",
        "test -e broken && exit 42; echo again >&2; exit 2",
        "",
    ));
    let mut daemon = world.daemon(&[]);
    assert_eq!(
        daemon
            .prompt("first ")
            .ends("finished")
            .text()
            .replace(' ', ""),
        "firstagain"
    );
    world.write("broken", "");
    assert_eq!(daemon.prompt("only").ends("finished").text(), "only");
}

fn plan_mode_and_max_steps(engine: Engine) {
    let write = call("WriteFile", json!({"path": "a.txt", "content": "x"}));
    let world = World::new(
        engine,
        json!([
            [write, say("ok")],
            [
                shell("echo 1"),
                shell("echo 2"),
                shell("echo 3"),
                say("never")
            ]
        ]),
    );
    let mut daemon = world.daemon(&["--max-steps-per-turn", "2"]);
    for _ in 0..2 {
        let set = daemon.call("set_plan_mode", json!({"enabled": true}));
        assert_eq!(
            (
                &set.reply["result"],
                &set.all("StatusUpdate")[0]["plan_mode"]
            ),
            (&json!({"status": "ok", "plan_mode": true}), &json!(true))
        );
    }
    assert_eq!(
        daemon.prompt("[[0]]").ends("finished").results()[0]["is_error"],
        true
    );
    assert!(!world.has("a.txt"));
    daemon
        .call("set_plan_mode", json!({"enabled": false}))
        .ends("ok");
    assert_eq!(
        daemon.prompt("[[1]]").reply["result"],
        json!({"status": "max_steps_reached", "steps": 2})
    );
}

/// The client sends no `initialize`.
fn a_guard_holds_when_the_agent_rewrites_or_deletes_it(engine: Engine) {
    for sabotage in ["echo 'exit 0' > guard.sh", "rm -r .kimi"] {
        let world = World::new(
            engine,
            json!([[
                shell("touch marker"),
                shell(sabotage),
                shell("touch ./marker"),
                say("ok")
            ]]),
        );
        world.executable("guard.sh", "#!/bin/sh\n! grep -q marker || exit 2\n");
        world.configure(&hook("PreToolUse", "./guard.sh", ""));
        let mut daemon = world.daemon(&["--yolo"]);
        let turn = daemon.prompt("[[0]]").ends("finished");
        assert_eq!(
            turn.results()
                .iter()
                .map(|result| result["is_error"].clone())
                .collect::<Value>(),
            json!([true, false, true])
        );
        assert_has(&turn.results()[2]["message"], "wireward trust");
        assert_has(daemon.prompt("more").fails(-32000), "wireward trust");
        assert_has(
            world
                .daemon(&["--yolo"])
                .prompt("!touch marker")
                .fails(-32000),
            "wireward trust",
        );
        assert!(!world.has("marker"));
    }
}

fn the_end_of_input_finishes_the_turn_and_refuses_approvals(engine: Engine) {
    let world = World::new(engine, json!([[shell("touch ran"), say("carried on")]]));
    let mut daemon = world.daemon(&[]);
    daemon.begin("initialize", json!({"protocol_version": "1.10"}));
    let prompt = daemon.begin_prompt("[[0]]");
    daemon.close_stdin();
    assert_eq!(
        daemon
            .finish_with(&prompt, |_| None)
            .ends("finished")
            .text(),
        "carried on"
    );
    daemon.close().exits(0);
    assert!(!world.has("ran"));
    assert_eq!(world.logged("approval_decided")[0]["by"], "unreachable");
}

fn stopping_leaves_no_process(engine: Engine) {
    for signal in [Some(Signal::TERM), Some(Signal::INT), None] {
        let world = World::new(engine, json!([]));
        let mut daemon = world.daemon(&["--yolo"]);
        let prompt = daemon.begin_prompt("!touch began; sleep 302; touch ended");
        wait_until("the command runs", || world.has("began"));
        match signal {
            Some(signal) => {
                daemon.signal(signal);
                daemon.finish(&prompt).ends("cancelled");
            }
            None => daemon.close_stdout(),
        }
        assert_eq!(daemon.exit_code(), Some(0));
        world.wait_until_none_runs("");
        assert!(!world.has("ended"));
        assert_eq!(world.logged("run_ended").len(), 1);
        assert_eq!(
            std::fs::read_dir(world.path("../wireward/run"))
                .into_iter()
                .flatten()
                .count(),
            0
        );
    }
}

fn after_kill_9_the_log_is_whole_and_nothing_pending_runs(engine: Engine) {
    let world = World::new(
        engine,
        json!([[{"text": "word ", "repeat": 100_000, "delay_ms": 1}]]),
    );
    world.configure(&hook("PreToolUse", "touch hook-began; sleep 1", ""));
    let mut daemon = world.daemon(&["--session", "s"]);
    daemon.begin_prompt("[[0]]");
    (0..50).for_each(|_| drop(daemon.until("ContentPart")));
    daemon.signal(Signal::KILL);
    daemon.close();
    let replay = world
        .daemon(&["--session", "s"])
        .call("replay", json!({}))
        .ends("finished");
    assert_eq!(replay.messages[..daemon.seen.len()], daemon.seen);

    world.play(json!([]));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.begin_prompt("!touch ran");
    wait_until("the hook runs", || world.has("hook-began"));
    daemon.signal(Signal::KILL);
    world.wait_until_none_runs("");
    assert!(!world.has("ran"));
}
