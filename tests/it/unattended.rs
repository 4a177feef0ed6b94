//! `wireward run` as a script uses it: limits, exit codes and the result record.

use crate::support::*;

on_every_engine!(
    the_record_counts_what_ran_and_what_did_not,
    a_limit_on_calls_is_exact,
    a_timeout_ends_the_command,
    nobody_is_said_to_have_rejected_what_no_person_saw
);
on_both_kimis!(tokens_are_counted_and_limited);

fn result_of(world: &World, flags: &[&str], exit_code: i32) -> Value {
    world
        .run(&[&["run", "--output", "-"], flags, &["[[0]]"]].concat())
        .exits(exit_code)
        .json()
}

fn the_record_counts_what_ran_and_what_did_not(engine: Engine) {
    let world = World::new(
        engine,
        json!([[
            {"text": "First.", "calls": [{"name": "Shell", "args": {"command": "touch made"}}]},
            shell("touch denied"), shell("touch asked"), say("The answer."),
        ]]),
    );
    world.configure(&format!(
        "log.checkpoints = true\n{}{}",
        rule("allow", "Shell", "touch made"),
        rule("deny", "Shell", "denied")
    ));
    let result = result_of(&world, &["--fail-on-block"], 6);
    assert_eq!(
        result["calls"],
        json!({"ran": 1, "blocked": 1, "rejected": 1})
    );
    assert_eq!(
        [&result["status"], &result["answer"]],
        ["finished", "The answer."]
    );
    assert_eq!(result["changed_files"], json!(["made"]));
    assert_eq!(result["log"], json!(world.log_path()));

    let stats = world.run(&["log", "stats", "--json"]).json();
    let shown = world.run(&["log", "show"]).stdout;
    for (count, mark) in [
        ("tool_calls", "● "),
        ("blocked", "✗ blocked"),
        ("rejected", "✗ rejected"),
        ("approved", "✓ approved"),
    ] {
        assert_eq!(
            stats[count],
            shown.matches(mark).count(),
            "{count}\n{shown}"
        );
    }

    // A later run of the session counts only its own calls.
    let again = world
        .run(&["run", "--continue", "--json", "--fail-on-block", "[[1]]"])
        .stdout;
    let again: Value = serde_json::from_str(again.lines().last().unwrap()).unwrap();
    assert_eq!(again["payload"]["session_id"], result["session_id"]);
    assert!(again["payload"]["calls"]["blocked"].as_u64().unwrap() <= 1);
    assert_eq!(again["payload"]["changed_files"], json!([]));
}

fn a_limit_on_calls_is_exact(engine: Engine) {
    let steps: Vec<_> = (0..9)
        .map(|number| shell(&format!("echo {number} >> count")))
        .collect();
    let world = World::new(engine, json!([steps]));
    let result = result_of(&world, &["--yolo", "--max-calls", "2"], 5);
    assert_eq!(
        [&result["status"], &result["limit"]],
        ["limit", "max-calls"]
    );
    assert_eq!(world.read("count"), "0\n1\n");
    assert_eq!(result["calls"]["ran"], 2);
    world.run(&["check", "--against"]).exits(0);
}

fn a_timeout_ends_the_command(engine: Engine) {
    let world = World::new(engine, json!([[shell("sleep 987")]]));
    for limit in ["timeout", "idle-timeout"] {
        assert_eq!(
            result_of(&world, &["--yolo", &format!("--{limit}"), "4s"], 5)["limit"],
            limit
        );
        world.wait_until_none_runs("sleep 987");
    }
}

fn tokens_are_counted_and_limited(engine: Engine) {
    let steps: Vec<_> = (0..30)
        .map(|number| shell(&format!("echo {number}; sleep .2")))
        .collect();
    let world = World::new(engine, json!([steps]));
    let result = result_of(&world, &["--yolo", "--max-tokens", "250"], 5);
    assert_eq!(result["limit"], "max-tokens");
    assert!(
        result["tokens"]["input"].as_u64().unwrap() >= 300 && world.model.requests().len() < 30
    );
}

fn nobody_is_said_to_have_rejected_what_no_person_saw(engine: Engine) {
    let world = World::new(engine, json!([[shell("touch a"), say("done")]]));
    world.configure("approvals.on_unreachable = 'approve'");
    let shown = world.run(&["run", "[[0]]"]).exits(0).stdout;
    assert_has(&shown, "has no terminal");
    world.configure("approvals.timeout = 0.1");
    let turn = world.daemon(&[]).prompt_with("[[0]]", |_| None);
    assert_has(turn.results()[0], "timed out");
    for text in [shown, turn.results()[0].to_string(), world.model.heard()] {
        assert!(
            !text.contains("by the user") && !text.contains("by client"),
            "{text}"
        );
    }
    assert!(!world.has("a"));
}

#[test]
fn a_cut_answer_says_so() {
    answer_is_cut(Engine::Script);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_cut_answer_says_so_on_kimi_code() {
    answer_is_cut(Engine::KimiCode);
}

fn answer_is_cut(engine: Engine) {
    let world = World::new(engine, json!([[{"text": "Half a", "finish": "length"}]]));
    let result = result_of(&world, &[], 0);
    assert_eq!(
        (&result["truncated"], &result["changed_files"]),
        (&json!(true), &json!([]))
    );
}

#[test]
fn the_record_is_written_however_the_run_ends() {
    let world = World::script();
    let status_after = |flags: &[&str], exit_code| {
        world
            .run(&[&["run", "--output", "../result"], flags, &["hello"]].concat())
            .exits(exit_code);
        serde_json::from_str::<Value>(&world.read("../result")).unwrap()["status"].clone()
    };
    assert_eq!(status_after(&["--continue"], 2), "error");
    assert_eq!(status_after(&["--engine", "kimi-cli"], 2), "error");
    world.write(".kimi/config.toml", "[[hook]]");
    assert_eq!(status_after(&[], 3), "blocked");
    assert_has(
        world
            .run(&["run", "--output", "no/such/file", "hello"])
            .exits(2)
            .stderr,
        "no/such/file",
    );
    assert_has(
        world
            .run(&["run", "--timeout", "20", "hello"])
            .exits(2)
            .stderr,
        "with its unit",
    );
}

#[test]
fn parallel_results_are_labelled_and_show_their_last_lines() {
    let calls = ["seq 100", "echo two"]
        .map(|command| json!({"name": "Shell", "args": {"command": command}}));
    let world = World::new(Engine::Script, json!([[{"calls": calls}]]));
    let shown = world.run(&["run", "--yolo", "go"]).exits(0).stdout;
    assert_has(
        &shown,
        "[Shell seq 100] 1\n    2\n    … 95 more lines\n    98\n    99\n    100\n",
    );
    assert_has(&shown, "[Shell echo two] two");
    assert!(!shown.contains("approved"), "{shown}");
}

#[test]
fn json_keeps_unknown_fields_and_no_control_character() {
    let world = World::script();
    let event = r#"{"method":"event","params":{"type":"ContentPart","payload":{"type":"text","text":"\u009b2J","novel":1}}}"#;
    let reply = r#"read -r line; id=${line#*\"id\":}; echo "{\"id\":${id%%,*},\"result\":{\"status\":\"finished\"}}""#;
    let script = format!(
        "{reply}\n{}\ncat >/dev/null",
        reply.replace("; echo", &format!("; printf '%s\\n' '{event}'; echo"))
    );
    let printed = Ran::of(
        world
            .with_mock_engine(&script)
            .args(["run", "--json", "go"]),
        "",
    )
    .exits(0)
    .stdout;
    assert_has(&printed, r#""text":"\u009b2J","novel":1"#);
    assert!(!printed.contains('\u{9b}'));
}

#[test]
fn a_signal_before_the_turn_leaves_a_result_too() {
    let world = World::script();
    let result = world.path("../result.json");
    let mut command =
        world.wireward(&["run", "--verify", "true", "--output", "../result.json", "-"]);
    let mut run = command.stdin(std::process::Stdio::piped()).spawn().unwrap();
    let _prompt_never_ends = run.stdin.take();
    wait_until("the file is opened", || result.exists());
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&run),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert_eq!(run.wait().unwrap().code(), Some(130));
    let result: Value = serde_json::from_slice(&std::fs::read(result).unwrap()).unwrap();
    assert_eq!(
        (&result["status"], &result["verification"]["passed"]),
        (&json!("cancelled"), &json!(false))
    );
}
