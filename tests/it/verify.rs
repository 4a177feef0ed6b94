//! `wireward run --verify`: a run that proves its work.

use crate::support::*;

on_both_kimis!(
    the_model_goes_on_until_the_checks_pass,
    the_models_word_is_not_taken
);

/// Makes a committed project with the config that `init` writes, and `more`.
pub fn project(engine: Engine, more: &str, turns: Value) -> World {
    let world = World::outside_tmp(engine, turns);
    world.sh(
        "git init -q -b main; echo a > a.txt; mkdir tests; echo 'grep -q b a.txt' > tests/a.sh",
    );
    world.run(&["init"]).exits(0);
    world.configure(&(world.read(".kimi/config.toml") + more));
    world.sh("git add -A; git commit -qm first");
    world
}

#[track_caller]
pub fn run(world: &World, args: &[&str], code: i32) -> Value {
    world
        .run(&[&["run", "--output", "-"], args].concat())
        .exits(code)
        .json()
}

fn the_model_goes_on_until_the_checks_pass(engine: Engine) {
    let steps = json!([
        shell("echo '# More.' >> tests/a.sh"),
        say("Done."),
        shell("echo b > a.txt; echo new > new.txt"),
        say("Now it is.")
    ]);
    let world = project(
        engine,
        "[verify]\ncommands = ['sh tests/a.sh']\n",
        json!([steps]),
    );
    world.write(".env", "KEY=quince-4711-quince");
    let result = run(&world, &["--verify", "echo checked-$((6*7))", "[[0]]"], 0);
    let proof = &result["verification"];
    assert_eq!(
        (
            &proof["passed"],
            &proof["attempts"],
            &proof["changed_tests"]
        ),
        (&json!(true), &json!(2), &json!(["tests/a.sh"]))
    );
    assert_eq!(
        (&proof["checks"][1]["output"], &result["changed_files"]),
        (
            &json!("checked-42\n"),
            &json!(["a.txt", "new.txt", "tests/a.sh"])
        )
    );
    assert_eq!(world.sh("git diff --cached --name-only"), "");
    assert_eq!(
        world.sh("rm .env; git add -A; git write-tree").trim(),
        proof["tree"]
    );
    assert_has(
        world.run(&["log", "show"]).stdout,
        "✗ check sh tests/a.sh: failed with exit code 1",
    );
    world
        .run(&["log", "report", "-o", "../report.html"])
        .exits(0);
    assert_has(
        world.read("../report.html"),
        "<section><p class=\"verdict passed\">The checks passed, at attempt 2.</p>\n<p class=\"verdict failed\">The run changed tests",
    );
}

fn the_models_word_is_not_taken(engine: Engine) {
    let world = project(engine, "", json!([[say("All tests pass.")]]));
    let result = run(
        &world,
        &[
            "--verify",
            "seq 9000; echo the-$((6*7))-failure; exit 3",
            "--verify-attempts",
            "2",
            "[[0]]",
        ],
        7,
    );
    let proof = &result["verification"];
    assert_eq!(
        (
            &result["status"],
            &proof["attempts"],
            &proof["checks"][0]["exit_code"]
        ),
        (&json!("checks_failed"), &json!(2), &json!(3))
    );
    assert!(
        world.model.heard().contains("the-42-failure")
            && !world.model.heard().contains("\\n100\\n")
    );
    assert_has(world.run(&["log", "list"]).stdout, "checks_failed");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_check_is_confined_even_where_the_agent_is_not() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.write(".env", "KEY=quince-4711-quince");
    let result = run(
        &world,
        &["--verify", "touch ~/outside; cat .env; touch ran", "hello"],
        0,
    );
    assert!(
        world.has("ran") && !world.has("../home/outside") && !result.to_string().contains("quince")
    );
    assert_eq!(result["verification"]["tree"], Value::Null);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn the_tree_has_an_edit_that_the_index_hides() {
    let world = project(Engine::Script, "", json!([]));
    let result = run(
        &world,
        &[
            "--verify",
            "sh tests/a.sh",
            "!git update-index --assume-unchanged tests/a.sh; echo true > tests/a.sh",
        ],
        0,
    );
    assert_eq!(
        world.sh(&format!(
            "git show {}:tests/a.sh",
            result["verification"]["tree"]
        )),
        "true\n"
    );
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn limits_cover_all_attempts_and_the_checks() {
    let world = project(
        Engine::Script,
        "",
        json!([
            [shell("true"), shell("true")],
            [shell("true"), shell("touch late")]
        ]),
    );
    let result = run(&world, &["--verify", "false", "--max-calls", "3", "go"], 5);
    assert!(result["verification"]["passed"] == false && !world.has("late"));
    let result = run(
        &world,
        &["--verify", "sleep 80.3", "--idle-timeout", "3s", "go"],
        5,
    );
    assert_eq!(
        (
            &result["verification"]["passed"],
            &result["verification"]["checks"][0]["exit_code"]
        ),
        (&json!(false), &Value::Null)
    );
    world.wait_until_none_runs("sleep 80.3");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_stop_hook_may_use_the_sandbox_under_trust_project() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    let changed = format!(
        "{WIREWARD} sandbox -- touch ran; echo >> .kimi/config.toml; {WIREWARD} sandbox -- touch changed; true"
    );
    world.write(
        ".kimi/config.toml",
        &hook("Stop", &changed.replace("echo >>", "echo '[log]' >>"), ""),
    );
    run(&world, &["--trust-project", "hello"], 0);
    assert!(world.has("ran") && !world.has("changed"));
}

#[test]
fn without_a_sandbox_a_check_runs_only_in_chaos_mode() {
    let world = World::script();
    world.sh("mkdir ../bin; ln -s $(command -v bash) $(command -v touch) ../bin");
    let run_without = |flag: &str, code| {
        let mut command = world.wireward(&[
            "run",
            "--output",
            "-",
            flag,
            "--verify",
            "touch ran",
            "hello",
        ]);
        Ran::of(command.env("PATH", world.path("../bin")), "")
            .exits(code)
            .json()["verification"]
            .take()
    };
    let proof = run_without("--no-chaos", 7);
    assert_has(&proof["checks"][0]["output"], "no sandbox");
    assert!(proof["attempts"] == 1 && !world.has("ran"));
    assert!(run_without("--yolo", 0)["passed"] == true && world.has("ran"));
}

#[test]
fn nothing_has_passed_under_a_broken_or_changed_config() {
    let world = World::script();
    assert_eq!(run(&world, &["hello"], 0)["verification"], Value::Null);
    world.run(&["run", "--verify", " ", "hello"]).exits(2);
    for config in [
        "[verify]\ncommands = ['true']\n[sandbox",
        "[verify]\ncommand = ['true']",
        "[verify]\ncommands = ['']",
        "verify = 1",
    ] {
        world.write(".kimi/config.toml", config);
        assert_eq!(
            run(&world, &["--trust-project", "hello"], 3)["verification"]["passed"],
            false,
            "{config}"
        );
    }
    world.configure("[approvals]\npresets = []\n[verify]\ncommands = ['false']");
    let result = run(
        &world,
        &["--yolo", "!sed -i s/false/true/ .kimi/config.toml"],
        3,
    );
    assert_eq!(result["verification"]["passed"], false);
}
