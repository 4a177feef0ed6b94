//! Which session and which turns an undo takes back, and what it leaves to other sessions.

use super::*;

on_both_kimis!(the_model_is_told_once_which_files_went_back);

#[test]
fn a_turn_that_was_cut_off_is_undone_only_by_force() {
    let world = project("true");
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.begin_prompt("!touch made; sleep 987");
    wait_until("the command runs", || world.has("made"));
    world.run(&["undo", "--force"]).exits(1);
    daemon.signal(rustix::process::Signal::KILL);
    daemon.exit_code();
    assert_has(world.run(&["log", "diff"]).exits(0).stdout, "did not end");
    assert_has(world.run(&["undo"]).exits(1).stderr, "--force");
    world.run(&["undo", "--force"]).exits(0);
    assert!(!world.has("made"));
}

#[test]
fn undoing_a_turn_that_was_cut_off_leaves_the_later_turns() {
    let world = project("true");
    let mut daemon = world.daemon(&["--yolo", "--session", "one"]);
    daemon.begin_prompt("!touch first; sleep 987");
    wait_until("the command runs", || world.has("first"));
    daemon.signal(rustix::process::Signal::KILL);
    daemon.exit_code();
    turn(&world, "touch second");
    world.run(&["undo", "--turn", "1", "--force"]).exits(0);
    assert!(!world.has("first") && world.has("second"));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn an_editors_turn_is_undone_while_its_session_is_open() {
    let world = World::new(Engine::KimiCode, json!([]));
    world.configure("log.checkpoints = true");
    let mut editor = world.editor(json!({}));
    let session = editor.open(&world.project);
    editor.prompt(&session, "!touch made");
    assert!(world.has("made"));
    world.run(&["undo", session.as_str().unwrap()]).exits(0);
    assert!(!world.has("made"));
}

#[test]
fn an_older_session_or_turn_is_never_taken_for_the_latest() {
    let world = project("true");
    turn_of(&world, "good", "touch feature");
    world.configure("log.checkpoints = false");
    assert_eq!(turn_of(&world, "bad", "touch bad"), Value::Null);
    let said = refusal(&world, &[]);
    assert_has(&said, "the session bad has no checkpoints");
    assert_has(&said, "name it: good");
    world.run(&["log", "diff"]).exits(1);

    turn_of(&world, "good", "touch worse");
    assert_has(refusal(&world, &[]), "no checkpoint of turn 2");
    assert!(world.has("feature"));
    assert_has(undo(&world, &["--to", "1"]), "Turn 2 has no checkpoint");
    assert_eq!(world.sh("ls"), "bad\nworse\n");
}

#[test]
fn a_later_session_in_a_subfolder_is_not_passed_over() {
    let world = World::script();
    world.sh("mkdir sub");
    world.run(&["run", "--yolo", "!touch a"]).exits(0);
    world
        .run(&[
            "--work-dir",
            "sub",
            "run",
            "--yolo",
            "--session",
            "below",
            "!touch b",
        ])
        .exits(0);
    assert_has(
        refusal(&world, &[]),
        "the latest session, below, has worked in",
    );
    assert!(world.has("a"));
}

#[test]
fn several_turns_go_back_at_once() {
    let world = repository("echo '*.log' > .gitignore; echo old > app.log");
    turn(&world, "echo one > a.txt");
    turn(&world, "echo two > a.txt; echo two > b.txt; rm app.log");
    world.write("mine", "mine");
    turn(&world, "echo undone > a.txt");
    undo(&world, &[]);
    turn(
        &world,
        "echo four > a.txt; mv b.txt c.txt; echo new > app.log",
    );
    let after = world.sh(LISTING);

    assert_has(undo(&world, &["--to", "2"]), "turns 2 to 4");
    assert_eq!(
        world.sh("ls; cat a.txt app.log"),
        "a.txt\napp.log\nmine\none\nold\n"
    );
    assert_has(
        undo(&world, &["--to", "2"]),
        "no file that is still to be taken back",
    );
    undo(&world, &[]);
    assert_eq!(world.sh(LISTING), after);
    assert_has(refusal(&world, &["--to", "9"]), "no checkpoint of turn 9");
}

#[test]
fn an_edit_between_two_turns_is_not_lost_with_them() {
    let world = project("echo old > a.txt");
    turn(&world, "echo one >> a.txt");
    world.sh("echo mine >> a.txt");
    turn(&world, "echo two >> a.txt");
    assert_has(refusal(&world, &["--to", "1"]), "changed since: a.txt");
    assert_eq!(world.read("a.txt"), "old\none\nmine\ntwo\n");
}

/// Runs `meanwhile` while a turn of the session `first`, which has written `a.txt`, waits in a command.
fn during_a_turn(world: &World, meanwhile: impl FnOnce()) {
    let mut first = world.daemon(&["--yolo", "--session", "first"]);
    let prompt = first.begin_prompt(
        "!echo one > a.txt; sh -c 'until [ -e ../go ]; do sleep 0.05; done'; sh /dev/null",
    );
    wait_until("the command runs", || world.has("a.txt"));
    meanwhile();
    world.write("../go", "");
    first.finish(&prompt).ends("finished");
    first.close().exits(0);
}

#[test]
fn what_another_session_has_written_meanwhile_stays() {
    for has_checkpoints in [true, false] {
        let world = World::script();
        during_a_turn(&world, || {
            world.write(
                "../wireward/config.toml",
                &format!("log.checkpoints = {has_checkpoints}"),
            );
            let write = call("WriteFile", json!({"path": "new/theirs", "content": "x"}));
            world.play(json!([[write, shell("echo x > also-theirs")]]));
            world
                .run(&["run", "--yolo", "--session", "second", "go"])
                .exits(0);
        });
        assert_has(
            undo(&world, &["first", "--force"]),
            "kept     new/theirs (the session second",
        );
        assert_eq!(
            world.sh("ls . new"),
            ".:\nalso-theirs\nnew\n\nnew:\ntheirs\n"
        );
    }
}

#[test]
fn work_that_cannot_be_told_apart_is_refused_and_the_other_session_is_named() {
    let world = World::script();
    during_a_turn(&world, || drop(turn_of(&world, "second", "touch whose")));
    assert_has(
        refusal(&world, &["first"]),
        "the session second ran at the same time, and either may have changed these: whose.",
    );
    assert_has(refusal(&world, &["second"]), "the session first");
    assert_eq!(world.sh("ls"), "a.txt\nwhose\n");
    undo(&world, &["first", "--force"]);
    assert_eq!(world.sh("ls"), "");
}

#[test]
fn a_session_that_only_reads_meanwhile_stops_nothing() {
    let world = World::script();
    during_a_turn(&world, || {
        world
            .run(&["run", "--yolo", "--session", "second", "!cat a.txt"])
            .exits(0);
    });
    undo(&world, &["first"]);
    assert!(!world.has("a.txt"));
}

#[test]
fn an_undo_during_another_sessions_turn_is_not_that_turns_doing() {
    let world = World::script();
    turn_of(&world, "earlier", "touch unwanted");
    during_a_turn(&world, || drop(undo(&world, &["earlier"])));
    undo(&world, &["first"]);
    assert_eq!(world.sh("ls"), "");
}

#[test]
fn a_renamed_project_is_told_so() {
    let world = project("mkdir src");
    turn(&world, "touch made");
    let renamed = world.path("../renamed");
    std::fs::rename(&world.project, &renamed).unwrap();
    for (args, expected) in [
        (&["undo"][..], "was renamed from"),
        (&["log", "diff"], "was renamed from"),
        (&["undo", "one"], "is gone. If it was renamed"),
    ] {
        let ran = Ran::of(world.wireward(args).current_dir(renamed.join("src")), "");
        assert_has(ran.exits(1).stderr, expected);
    }
    assert!(!world.project.exists() && renamed.join("made").exists());
}

fn the_model_is_told_once_which_files_went_back(engine: Engine) {
    let world = World::new(engine, json!([]));
    let prompt = |text: &str| {
        world
            .run(&["run", "--yolo", "--session", "job", text])
            .exits(0)
    };
    world.write("../turn.sh", "rm -r data; touch '<made>'");
    world.sh("mkdir data; echo a > data/one.csv; echo data > .gitignore");
    prompt("!sh ../turn.sh");
    undo(&world, &[]);
    assert_eq!(world.sh("ls; cat data/one.csv"), "data\na\n");

    assert!(!prompt("hello").stdout.contains("wireward undo"));
    prompt("hello again");
    let last_request = world.model.requests().pop().unwrap().to_string();
    assert_eq!(last_request.matches("wireward undo").count(), 1);
    assert_has(last_request, r#"[\"\\u003cmade>\",\"data/one.csv\"]"#);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_model_behind_an_editor_is_told_too() {
    let world = World::new(Engine::KimiCode, json!([]));
    let mut editor = world.editor(json!({}));
    let session = editor.open(&world.project);
    editor.prompt(&session, "!touch made");
    undo(&world, &[]);
    editor.prompt(&session, "hello");
    assert_has(world.model.heard(), "has run `wireward undo`");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn undo_leaves_the_placeholders_of_a_running_sandbox() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.sh("git init -q");
    let mut daemon = world.daemon(&["--sandbox"]);
    daemon.prompt("!touch made").ends("finished");
    let result = world.run(&["undo", "--json"]).exits(0).json();
    assert_eq!(
        (&result["files"], &result["kept"]),
        (&json!(["made"]), &json!([]))
    );
    assert!(world.has(".kimi"));
}

#[test]
fn what_another_session_has_done_with_git_meanwhile_is_not_undone_unasked() {
    for script in [
        "git branch -qD old",
        "rm -rf .git; git init -q; git commit -q --allow-empty -m theirs",
    ] {
        let world = project("git init -q; git commit -q --allow-empty -m first; git branch old");
        during_a_turn(&world, || drop(turn_of(&world, "second", script)));
        assert_has(refusal(&world, &["first"]), "the session second");
        assert_eq!(world.sh("git branch --list old"), "");
    }
}
