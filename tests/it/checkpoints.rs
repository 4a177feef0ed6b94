//! `wireward log diff` and `wireward undo`.

use crate::support::*;

/// Lists every file outside the git folders, with its kind, mode and content.
const LISTING: &str = "find . -name .git -prune -o ! -type d -exec sh -c 'ls -ld \"$0\" | cut -c1-10; echo \"$0\"; readlink \"$0\" || cksum < \"$0\"' {} ';' | paste - - - | sort";

fn project(setup: &str) -> World {
    let world = World::script();
    world.configure("log.checkpoints = true\napprovals.presets = 'secrets'");
    world.sh(setup);
    world
}

/// The script is in a file, where no rule can read it.
fn turn(world: &World, script: &str) -> Value {
    world.write("../turn.sh", script);
    world
        .run(&[
            "run",
            "--yolo",
            "--session",
            "one",
            "--output",
            "-",
            "!sh -e ../turn.sh",
        ])
        .exits(0)
        .json()["changed_files"]
        .clone()
}

#[test]
fn every_kind_of_change_is_undone_and_redone_and_the_repository_is_untouched() {
    let world = project(
        r"git init -q; mkdir dir was-dir; echo '* text eol=lf' > .gitattributes; printf 'a\r\n' > crlf; printf '\0\1' > binary; echo a > dir/a; echo a > was-dir/a; echo a > was-file
      echo a > tool; echo a > private; chmod 600 private; ln -s crlf link; echo '*.log' > .gitignore; echo a > kept.log; git add -f kept.log; git init -q nested; echo a > nested/a",
    );
    let before = world.sh(LISTING);
    let repository = || world.sh("find .git -type f -exec cksum {} + | sort");
    let repository_before = repository();
    let changed = turn(
        &world,
        r#"echo b >> crlf; printf '\0\2' > binary; mv dir moved; chmod +x tool; echo b > private; ln -sf tool link; echo b > nested/a; echo b > kept.log
      rm -r was-dir was-file; ln -s .. was-dir; mkdir was-file; echo a > was-file/a; echo a > "$(printf 'odd\n*')""#,
    );
    assert_eq!(changed.as_array().unwrap().len(), 14, "{changed}");
    let after = world.sh(LISTING);
    let diff = world.run(&["log", "diff"]).exits(0).stdout;
    for part in [
        "rename from",
        "new mode 100755",
        "Binary files",
        "b/nested/a",
    ] {
        assert_has(&diff, part);
    }
    for expected in [&before, &after, &before] {
        world.run(&["undo"]).exits(0);
        assert_eq!(&world.sh(LISTING), expected);
    }
    assert!(!world.has("moved"));
    assert_eq!(repository(), repository_before);
}

#[test]
fn a_later_edit_is_never_lost() {
    let world = project("echo old > edited; echo old > deleted; echo old > other");
    turn(&world, "echo agent > edited; rm deleted");
    world.sh(
        "echo mine > edited; echo mine > deleted; echo deleted > .gitignore; echo mine > other",
    );
    assert_has(world.run(&["undo"]).exits(1).stderr, "deleted, edited");
    assert!(!world.run(&["log", "diff"]).stdout.contains("mine"));
    world.run(&["undo", "--force"]).exits(0);
    assert_eq!(world.sh("cat edited deleted other"), "old\nold\nmine\n");
    world.run(&["undo"]).exits(0);
    assert_eq!(world.sh("cat edited deleted"), "mine\nmine\n");
}

#[test]
fn what_was_never_recorded_is_never_deleted() {
    let world = project("echo precious > .gitignore; echo a > precious; echo a > place");
    turn(
        &world,
        "echo '*.tmp' > .gitignore; rm place; mkdir place; echo a > place/cache.tmp",
    );
    assert_has(
        world.run(&["undo", "--force"]).exits(1).stderr,
        "place/cache.tmp",
    );
    world.sh("rm place/cache.tmp");
    world.run(&["undo"]).exits(0);
    assert_eq!(world.sh("cat precious place"), "a\na\n");
}

#[test]
fn a_file_that_only_seems_new_is_kept_and_named() {
    let world = project(
        "git init -q; echo notes > .git/info/exclude; echo a > notes; mkdir data cache; echo '*' > data/.gitignore; echo b > data/db
        echo cache > .gitignore; echo c > cache/moved; truncate -s 70M large; sleep 0.1",
    );
    turn(
        &world,
        ": > .git/info/exclude; rm data/.gitignore; mv cache/moved .; echo d > trimmed; mv trimmed large; echo e > made",
    );
    let said = world.run(&["undo"]).exits(0).stdout;
    for line in [
        "removed  made",
        "kept     notes",
        "kept     data/db",
        "kept     moved",
        "kept     large",
    ] {
        assert_has(&said, line);
    }
    assert_eq!(world.sh("cat notes data/db moved large"), "a\nb\nc\nd\n");
}

#[test]
fn secrets_stay_out_and_pruning_removes_the_rest() {
    let world = project("echo hunter2 > .env");
    assert_eq!(
        turn(&world, "echo hunter3 > .env; echo first-words > a"),
        json!(["a"])
    );
    assert_eq!(turn(&world, "true"), json!([]));
    assert_has(world.run(&["undo"]).exits(0).stdout, "has changed no file");
    world.run(&["undo", "--turn", "1"]).exits(0);
    world.run(&["run", "--session", "two", "hello"]).exits(0);
    let stored = || {
        world.sh("for store in ../wireward/checkpoints/*/; do git --git-dir \"$store\" cat-file --batch-all-objects --batch; done")
    };
    assert!(stored().contains("first-words") && !stored().contains("hunter"));

    world.sh("touch -t 200001010000 ../wireward/sessions/*/one/events.jsonl");
    world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    assert!(!stored().contains("first-words") && stored().contains("checkpoints"));
    world.run(&["log", "prune", "--older-than", "0s"]).exits(0);
    assert_eq!(
        world.sh("find ../wireward/checkpoints -mindepth 1 -type d"),
        ""
    );
}

#[test]
fn a_diff_shows_no_line_of_a_private_key() {
    let world = project("true");
    turn(
        &world,
        "printf '%s\\n' before '-----BEGIN RSA PRIVATE KEY-----' hunter2 '-----END RSA PRIVATE KEY-----' after > notes",
    );
    assert_has(
        world.run(&["log", "diff"]).exits(0).stdout,
        "+before\n+[REDACTED]\n+after",
    );
}

#[test]
fn a_project_in_a_subfolder_follows_the_repositorys_ignore_rules() {
    let world = World::script();
    world.sh("git init -q; echo build > .gitignore; echo local > .git/info/exclude");
    world.write("app/.kimi/config.toml", "log.checkpoints = true");
    let ran = world.run(&[
        "run",
        "-w",
        "app",
        "--trust-project",
        "--yolo",
        "--output",
        "-",
        "!touch made build local ../beside",
    ]);
    assert_eq!(ran.exits(0).json()["changed_files"], json!(["made"]));
    world.run(&["undo", "-w", "app"]).exits(0);
    assert!(!world.has("app/made") && world.has("beside"));
}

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
fn without_git_it_says_so_once_and_goes_on() {
    let world = project("true");
    let mut daemon = Daemon::start(world.wireward(&[]).env("PATH", "/nowhere"));
    for _ in 0..2 {
        daemon.prompt("hello").ends("finished");
    }
    assert_eq!(
        daemon
            .close()
            .stderr
            .matches("git is not installed")
            .count(),
        1
    );
    assert_has(world.run(&["undo"]).exits(1).stderr, "checkpoints = true");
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
