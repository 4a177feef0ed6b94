//! `wireward kimi`, with the real Kimis on a pty.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

on_both_kimis!(
    routine_work_runs_unasked_confined_logged_and_undone,
    the_last_line_leaves_out_what_was_undone,
    a_question_is_answered_in_the_same_terminal,
    a_limit_is_asked_about_there_too,
    ctrl_c_ends_a_question_and_its_turn,
    every_session_has_its_own_log_and_checkpoints,
    a_subagents_calls_are_guarded_and_logged,
    nothing_is_carried_out_without_a_hook,
    a_killed_kimi_leaves_the_terminal_whole,
    a_killed_wireward_leaves_a_session_that_asks,
    without_a_sandbox_kimi_keeps_its_questions,
    the_installed_hook_refuses_to_stand_in_for_a_required_sandbox,
);

const ASK: &str =
    "[[approvals.rules]]\ncommand = 'touch'\naction = 'ask'\nreason = 'Touching needs a yes.'\n";

/// Makes a project with the config that `init` writes, and `more`. Each turn ends with the words `End of N.`
fn project(engine: Engine, more: &str, turns: Value) -> World {
    let world = World::outside_tmp(engine, json!([]));
    let with_end = |(number, steps): (usize, &Value)| {
        Value::from_iter(
            steps
                .as_array()
                .unwrap()
                .iter()
                .cloned()
                .chain([say(&format!("End of {number}."))]),
        )
    };
    world.play(
        turns
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .map(with_end)
            .collect(),
    );
    world.sh("git init -q; echo a > a.txt");
    world.run(&["init"]).exits(0);
    world.configure(&(world.read(".kimi/config.toml") + more));
    world
}

fn play(tui: &mut Tui, turn: usize) {
    tui.submit(&format!("[[{turn}]] go"));
    tui.wait(&format!("End of {turn}."));
}

fn write(path: &str, content: &str) -> Value {
    call("WriteFile", json!({"path": path, "content": content}))
}

fn kimis_own_question(engine: Engine) -> &'static str {
    if engine == Engine::KimiCli {
        "Approve once"
    } else {
        "Run this command?"
    }
}

fn kill(id: u32) {
    kill_process(Pid::from_raw(id.cast_signed()).unwrap(), Signal::KILL).unwrap();
}

fn routine_work_runs_unasked_confined_logged_and_undone(engine: Engine) {
    let edit = call(
        "StrReplaceFile",
        json!({"path": "a.txt", "edit": {"old": "a", "new": "edited"}}),
    );
    let append = call(
        "WriteFile",
        json!({"path": "new/b.txt", "content": "2", "mode": "append"}),
    );
    let create = if engine == Engine::KimiCli {
        shell("mkdir new")
    } else {
        write("new/deep/c.txt", "c")
    };
    let world = project(
        engine,
        "",
        json!([[
            shell("sh job.sh"),
            create,
            write("new/b.txt", "1"),
            append,
            edit,
            write(".env", "x")
        ]]),
    );
    world.write(
        "job.sh",
        "touch ~/outside; echo key=$KIMI_MODEL_API_KEY.; exit 3",
    );
    let mut tui = world.tui(&[]);
    play(&mut tui, 0);
    tui.exit();
    assert_has(tui.wait("`wireward undo`"), "changed a.txt, new/b.txt");
    assert!(tui.echoes());
    assert_eq!(
        [world.read("a.txt"), world.read("new/b.txt")],
        ["edited\n", "12"]
    );
    assert!(!world.has("../home/outside") && !world.has(".env"));
    assert_has(world.model.heard(), "key=.");
    let shown = world.run(&["log", "show"]).exits(0).stdout;
    for part in [
        "[[0]] go",
        "sh job.sh",
        "Read-only file system",
        "End of 0.",
    ] {
        assert_has(&shown, part);
    }
    world.run(&["undo"]).exits(0);
    assert!(world.read("a.txt") == "a\n" && !world.has("new"));
}

fn the_last_line_leaves_out_what_was_undone(engine: Engine) {
    let world = project(engine, "", json!([[shell("echo b > a.txt")]]));
    let mut tui = world.tui(&[]);
    play(&mut tui, 0);
    wait_until("the turn can be undone", || {
        world.run(&["undo"]).code == Some(0)
    });
    tui.exit();
    tui.wait("no change is left to undo");
    assert_eq!(world.read("a.txt"), "a\n");
}

fn a_question_is_answered_in_the_same_terminal(engine: Engine) {
    let mut first = shell("touch first");
    first["text"] = "I will make a marker.".into();
    let long = Vec::from_iter((1..=200).map(|number| format!("line {number}\n"))).concat();
    let ask_to_write = "[[approvals.rules]]\nwrite = 'long.txt'\naction = 'ask'\n";
    let world = project(
        engine,
        &format!("{ASK}{ask_to_write}"),
        json!([[], [first, write("long.txt", &long), shell("touch second")]]),
    );
    let mut tui = world.tui(&[]);
    play(&mut tui, 0);
    tui.submit("[[1]] go");
    tui.question("touch first");
    assert_has(tui.wait("I will make a marker."), "Touching needs a yes.");
    tui.press("yes and so on");
    // A key that follows within a second is more of the same typing.
    std::thread::sleep(std::time::Duration::from_secs(2));
    tui.question("touch first");
    assert!(!world.has("first"));
    tui.press("y");
    tui.question("+line 1\n");
    tui.resize(30, 80);
    tui.wait("rows 1 to 2");
    tui.press(&"\x1b[6~".repeat(20));
    tui.question("+line 200");
    tui.press("y");
    tui.question("touch second");
    tui.press("n");
    // Kimi draws its input line anew only after the answer.
    let screen = tui.wait_for("what was typed", |screen| {
        screen.contains("End of 1.") && screen.contains("yes and so on")
    });
    assert!(
        !screen.contains("wireward: ") && !tui.screen().alternate_screen(),
        "{screen}"
    );
    assert!(world.has("first") && world.read("long.txt") == long && !world.has("second"));
    assert_eq!(
        world
            .logged("approval_decided")
            .iter()
            .filter(|record| record["by_person"] == true)
            .count(),
        3
    );
}

fn a_limit_is_asked_about_there_too(engine: Engine) {
    let world = project(
        engine,
        "",
        json!([[
            shell("wireward request write ~/exports --why 'For the report'"),
            shell("sh job.sh")
        ]]),
    );
    world.write("job.sh", "touch ~/exports/report");
    let mut tui = world.tui(&[]);
    tui.submit("[[0]] go");
    assert_has(tui.question("Lift this limit"), "For the report");
    tui.press("a");
    tui.wait("End of 0.");
    assert!(world.has("../home/exports/report"));
    assert_has(world.run(&["grants"]).stdout, "exports");
}

fn ctrl_c_ends_a_question_and_its_turn(engine: Engine) {
    let world = project(
        engine,
        ASK,
        json!([[shell("touch asked"), {"text": "slow ", "repeat": 600, "delay_ms": 100}], [shell("echo b > b.txt")]]),
    );
    let mut tui = world.tui(&[]);
    tui.submit("[[0]] go");
    tui.question("touch asked");
    tui.press("\x03");
    wait_until("the turn has ended", || {
        world.logged("response").iter().any(|reply| {
            reply["result"]["status"] == "cancelled"
                || (engine == Engine::KimiCli && reply["result"]["status"] == "finished")
        })
    });
    play(&mut tui, 1);
    assert!(!world.has("asked") && world.has("b.txt"));
}

fn every_session_has_its_own_log_and_checkpoints(engine: Engine) {
    let world = project(
        engine,
        "",
        json!([
            [write("0.txt", "x")],
            [write("1.txt", "x")],
            [write("2.txt", "x")],
            [write("3.txt", "x")]
        ]),
    );
    world.write(
        ".agents/skills/tidy/SKILL.md",
        "---\nname: tidy\ndescription: Tidies.\n---\n[[2]]\n",
    );
    let mut tui = world.tui(&[]);
    play(&mut tui, 0);
    tui.submit("/new");
    // kimi-cli loses the keys that come before its new input box.
    tui.wait_for("the new session", |screen| {
        match screen.split_once("New session created") {
            Some((_, below)) => below.contains("── input"),
            None => screen.contains("Started a new session"),
        }
    });
    play(&mut tui, 1);
    tui.submit("/skill:tidy");
    tui.wait("End of 2.");
    tui.exit();
    world.run(&["undo"]).exits(0);
    assert!(world.has("1.txt") && !world.has("2.txt"));

    let mut tui = world.tui(&["--continue", "--sandbox"]);
    play(&mut tui, 3);
    tui.exit();
    assert_eq!(
        world.model.heard().contains("has run `wireward undo`"),
        engine == Engine::KimiCode
    );
    assert_eq!(
        world
            .run(&["log", "list", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        2
    );
    world.run(&["undo", "--to", "1"]).exits(0);
    assert!(world.has("0.txt") && !world.has("1.txt") && !world.has("3.txt"));
}

fn a_subagents_calls_are_guarded_and_logged(engine: Engine) {
    let agent = call(
        "Agent",
        json!({"description": "Help", "prompt": "[[1]]", "subagent_type": "coder"}),
    );
    let world = project(
        engine,
        ASK,
        json!([[agent], [shell("touch by-subagent"), {"text": "Much was done. ", "repeat": 30}]]),
    );
    let mut tui = world.tui(&[]);
    tui.submit("[[0]] go");
    tui.question("touch by-subagent");
    tui.press("y");
    tui.wait("End of 0.");
    tui.exit();
    assert_has(world.run(&["log", "show"]).stdout, "touch by-subagent");
    assert_eq!(
        world.run(&["undo", "--json"]).json()["files"],
        json!(["by-subagent"])
    );
}

/// The hook's command ends in `|| exit 2`, and Kimi takes a hook that is killed for a yes.
fn nothing_is_carried_out_without_a_hook(engine: Engine) {
    for step in [shell("echo > marker"), write("marker", "x")] {
        let world = project(
            engine,
            &hook("PreToolUse", "sleep 80.1", "timeout = 80"),
            json!([[step]]),
        );
        let mut tui = world.tui(&[]);
        tui.submit("[[0]] go");
        wait_until("the guard runs", || {
            world
                .processes()
                .iter()
                .any(|command| command.contains("sleep 80.1"))
        });
        let mut hooks = world.processes_by_id();
        hooks.retain(|(_, command)| command.contains("relay-hook"));
        hooks.sort_by_key(|(_, command)| !command.contains("exit 2"));
        hooks.iter().for_each(|(id, _)| kill(*id));
        assert_eq!(tui.status().code(), Some(1));
        tui.wait("hook has stopped working");
        assert!(!world.has("marker"));
    }
}

fn a_killed_kimi_leaves_the_terminal_whole(engine: Engine) {
    let world = project(
        engine,
        ASK,
        json!([[shell("echo b > a.txt"), shell("touch asked")]]),
    );
    let mut tui = world.tui(&[]);
    tui.submit("[[0]] go");
    tui.question("touch asked");
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", tui.process.id())).unwrap();
    let is_kimi = |id: &&str| {
        std::fs::read_to_string(format!("/proc/{id}/comm"))
            .unwrap()
            .to_lowercase()
            .contains("kimi")
    };
    kill(children.split(' ').find(is_kimi).unwrap().parse().unwrap());
    assert_eq!(tui.status().code(), Some(137));
    tui.wait("changed a.txt");
    tui.wait_until_restored();
    assert!(tui.echoes() && !world.has("asked"));
    wait_until("nothing runs", || world.processes().is_empty());
}

fn a_killed_wireward_leaves_a_session_that_asks(engine: Engine) {
    let world = project(
        engine,
        ASK,
        json!([
            [shell("sleep 80.2 > /dev/null 2>&1 &"), shell("touch asked")],
            [shell("touch unguarded")]
        ]),
    );
    let mut tui = world.tui(&[]);
    tui.submit("[[0]] go");
    tui.question("touch asked");
    let session = world.run(&["log", "list", "--json"]).json()[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    kill(tui.process.id());
    tui.wait_until_restored();
    wait_until("nothing runs", || world.processes().is_empty());

    let mut plain = Tui::start(
        world
            .on_terminal(&world.kimi())
            .args(["--session", &session]),
    )
    .ready();
    plain.submit("[[1]] go");
    plain.wait(kimis_own_question(engine));
    assert!(!world.has("asked") && !world.has("unguarded"));
}

fn without_a_sandbox_kimi_keeps_its_questions(engine: Engine) {
    let world = World::outside_tmp(engine, json!([[shell("touch marker"), say("The end.")]]));
    let mut tui = Tui::start(world.on_terminal(WIREWARD).arg("kimi"));
    tui.wait("Run `wireward init`");
    tui.press("n\r");
    tui.wait("Kimi keeps its own questions");
    let mut tui = tui.ready();
    tui.submit("[[0]] go");
    tui.wait(kimis_own_question(engine));
    assert!(!world.has("marker") && !world.has(".kimi"));
    tui.press("1");
    tui.wait("The end.");
    tui.exit();
    assert_eq!(
        world.run(&["undo", "--json"]).json()["files"],
        json!(["marker"])
    );
}

fn the_installed_hook_refuses_to_stand_in_for_a_required_sandbox(engine: Engine) {
    let world = project(engine, "", json!([[shell("echo > marker")]]));
    world.configure("sandbox.mode = 'on'");
    world.run(&["install"]).exits(0);
    let mut plain = Tui::start(world.on_terminal(&world.kimi()).arg("--yolo")).ready();
    plain.submit("[[0]] go");
    plain.wait("requires the sandbox");
    assert!(world.model.requests().is_empty());
    drop(plain);
    play(&mut world.tui(&[]), 0);
    assert!(world.has("marker"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_users_own_command_runs_unasked_confined_and_under_deny_rules() {
    let world = project(
        Engine::KimiCode,
        &format!("{ASK}[[approvals.rules]]\ncommand = 'mkdir'\naction = 'deny'\n"),
        json!([]),
    );
    let mut tui = world.tui(&[]);
    tui.press("!");
    tui.submit("touch '<a&b>' && touch ~/outside");
    tui.wait("Read-only file system");
    tui.press("!");
    tui.submit("mkdir denied");
    tui.wait("Denied by the rule");
    assert!(world.has("<a&b>") && !world.has("../home/outside") && !world.has("denied"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn init_is_offered_and_a_question_is_drawn_over_the_full_screen() {
    let world = World::outside_tmp(
        Engine::KimiCode,
        json!([[
            write(".kimi/note", "x"),
            shell("git push --force"),
            say("The end.")
        ]]),
    );
    world.write(
        "../kimi-code/tui.toml",
        "disable_paste_burst = true\ntui_mode = 'fullscreen'\n",
    );
    let mut tui = Tui::start(world.on_terminal(WIREWARD).arg("kimi"));
    tui.wait("Run `wireward init`");
    tui.press("y\r");
    let mut tui = tui.ready();
    tui.submit("[[0]] go");
    tui.question("git push --force");
    tui.press("n");
    tui.wait_for("Kimi's own screen", |screen| {
        screen.contains("The end.") && screen.contains("[[0]] go") && !screen.contains("[y] yes")
    });
    assert!(
        tui.screen().alternate_screen()
            && world.has(".kimi/config.toml")
            && !world.has(".kimi/note")
    );
}

#[test]
fn without_a_terminal_it_points_to_run() {
    assert_has(
        World::script()
            .run(&["kimi", "--continue", "--yolo"])
            .exits(2)
            .stderr,
        "use `wireward run`",
    );
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_model_may_write_its_plan() {
    let world = project(Engine::KimiCode, "", json!([[]]));
    let mut tui = world.tui(&["--plan"]);
    play(&mut tui, 0);
    let heard = world.model.heard();
    let plan = regex::Regex::new(r#"/[^\s"\\]*/plans/[\w-]+\.md"#)
        .unwrap()
        .find(&heard)
        .unwrap()
        .as_str();
    world.play(json!([
        [],
        [write(plan, "step one"), say("End of 1.")],
        [say("End of 2.")]
    ]));
    play(&mut tui, 1);
    play(&mut tui, 2);
    assert_eq!(std::fs::read_to_string(plan).unwrap(), "step one");
}
