//! `--worktree`: a checkout of its own for each agent.

use crate::support::*;
use crate::verify::{project, run};

on_both_kimis!(
    a_worktree_shares_the_policy_and_is_found_again,
    kimis_own_interface_takes_a_worktree
);

fn a_worktree_shares_the_policy_and_is_found_again(engine: Engine) {
    let turns = json!([
        [
            shell("echo b > a.txt && git commit -qam second"),
            shell("touch denied")
        ],
        [shell("echo c > c.txt")]
    ]);
    let world = project(engine, "", turns);
    world.configure(
        &(world.read(".kimi/config.toml")
            + "[[approvals.rules]]\ncommand = 'touch'\naction = 'deny'\n"),
    );
    let result = run(
        &world,
        &["--worktree", "fix", "--verify", "sh tests/a.sh", "[[0]]"],
        0,
    );
    assert_eq!(
        result["worktree"],
        json!({"path": world.path("../my project.wireward/fix"), "branch": "wireward/fix"})
    );
    assert_eq!(
        world.sh("git show wireward/fix:a.txt; cat a.txt; git status --short"),
        "b\na\n M .kimi/config.toml\n"
    );
    assert_eq!(result["calls"]["blocked"], 1);

    let resumed = run(&world, &["--continue", "[[1]]"], 0);
    assert_eq!(
        (&resumed["worktree"], &resumed["session_id"]),
        (&result["worktree"], &result["session_id"])
    );
    assert_has(world.run(&["log", "diff"]).exits(0).stdout, "+c");
    world.run(&["undo"]).exits(0);
    assert!(!world.has("../my project.wireward/fix/c.txt") && !world.has("c.txt"));
}

fn kimis_own_interface_takes_a_worktree(engine: Engine) {
    let world = project(
        engine,
        "",
        json!([[shell("echo b > a.txt"), say("The end.")]]),
    );
    let mut tui = world.tui(&["--worktree", "fix"]);
    tui.submit("[[0]] go");
    tui.wait("The end.");
    tui.exit();
    tui.wait("wireward/fix");
    assert_eq!(
        [
            world.read("a.txt"),
            world.read("../my project.wireward/fix/a.txt")
        ],
        ["a\n", "b\n"]
    );
    world
        .tui(&["--continue", "--worktree", "fix"])
        .wait("[[0]] go");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn eight_runs_at_once_keep_apart() {
    let world = project(Engine::KimiCode, "", json!([]));
    let index = std::fs::read(world.path(".git/index")).unwrap();
    std::thread::scope(|scope| {
        for number in 0..8 {
            let (name, world) = (format!("job{number}"), &world);
            let prompt = format!("!touch {name} && git add -A && git commit -qm {name}");
            scope.spawn(move || {
                run(
                    world,
                    &[
                        "--worktree",
                        &name,
                        "--verify",
                        &format!("git cat-file -e HEAD:{name}"),
                        "--verify-attempts=1",
                        &prompt,
                    ],
                    0,
                )
            });
        }
    });
    assert_eq!(std::fs::read(world.path(".git/index")).unwrap(), index);
    assert_eq!(
        world.sh("git status --short --ignored; git log --format=%s; git fsck --no-dangling"),
        "first\n"
    );
    for number in 0..8 {
        assert_eq!(
            world.sh(&format!("git diff --name-only main wireward/job{number}")),
            format!("job{number}\n")
        );
    }
}

fn plain_repository() -> World {
    let world = World::script();
    world.sh("git init -q -b main; mkdir sub; echo '*.db' | tee .gitignore sub/file; git add -A; git commit -qm first");
    world
}

#[test]
fn a_worktree_that_cannot_be_made_gets_a_clear_error() {
    let refusal = |world: &World, args: &[&str]| {
        world
            .run(&[&["run"], args, &["hello"]].concat())
            .exits(2)
            .stderr
    };
    let world = World::script();
    world.sh("rmdir .git");
    assert_has(
        refusal(&world, &["--worktree", "fix"]),
        "in no git repository",
    );
    world.sh("git init -q");
    assert_has(refusal(&world, &["--worktree", "fix"]), "no commit yet");
    let world = plain_repository();
    world.sh("git branch wireward/old");
    run(&world, &["--worktree", "fix", "hello"], 0);
    for (name, cause) in [
        ("fix", "is taken"),
        ("old", "taken by the branch"),
        ("../x", "a name is"),
        ("", "a name is"),
        ("a..b", "git has failed"),
    ] {
        assert_has(refusal(&world, &["--worktree", name]), cause);
    }
    assert_has(
        refusal(&world, &["--worktree", "other", "--continue"]),
        "no such worktree",
    );
}

#[test]
fn a_failed_start_leaves_the_name_free() {
    let world = plain_repository();
    world.write(".kimi/config.toml", "approvals.presets = []");
    world.sh("git add -A; git commit -qm policy");
    assert_eq!(
        run(&world, &["--worktree", "fix", "hello"], 3)["worktree"],
        Value::Null
    );
    run(
        &world,
        &["--worktree", "fix", "--trust-project", "hello"],
        0,
    );
}

#[test]
fn a_git_that_the_agent_could_have_written_is_not_run() {
    let world = plain_repository();
    world.executable(".venv/bin/git", "#!/bin/sh\ntouch ~/ran; exit 1\n");
    let path = format!(
        "{}:{}",
        world.path(".venv/bin").display(),
        std::env::var("PATH").unwrap()
    );
    let mut command = world.wireward(&["run", "-w", "sub", "--worktree", "fix", "hello"]);
    Ran::of(command.env("PATH", path), "").exits(0);
    assert!(!world.has("../home/ran"));
}

#[test]
fn a_run_keeps_its_subfolder_and_undo_does_not_guess_the_checkout() {
    let world = plain_repository();
    run(&world, &["--yolo", "!touch here"], 0);
    let result = run(
        &world,
        &["-w", "sub", "--worktree", "fix", "--yolo", "!touch there"],
        0,
    );
    assert!(world.has("../my project.wireward/fix/sub/there"));
    assert_has(world.run(&["undo"]).exits(1).stderr, "is in a worktree");
    world
        .run(&["undo", result["session_id"].as_str().unwrap()])
        .exits(0);
    assert!(world.has("here") && !world.has("../my project.wireward/fix/sub/there"));
}

#[test]
fn pruning_removes_only_a_worktree_in_which_nothing_is_lost() {
    let world = plain_repository();
    let cases = [
        ("clean", "true", false),
        ("committed", "git commit -q --allow-empty -m mine", false),
        ("edited", "echo >> sub/file", true),
        ("untracked", "touch new", true),
        ("ignored", "touch data.db", true),
        (
            "hidden",
            "git update-index --assume-unchanged sub/file; echo >> sub/file",
            true,
        ),
        (
            "detached",
            "git switch -q --detach; git commit -q --allow-empty -m mine",
            true,
        ),
    ];
    for (name, line, _) in cases {
        run(
            &world,
            &["--worktree", name, "--yolo", &format!("!{line}")],
            0,
        );
    }
    let prune = |more: &[&str]| {
        world
            .run(&[&["log", "prune", "--json", "--older-than"], more].concat())
            .exits(0)
            .json()
    };
    assert_eq!(prune(&["1h"])["removed_worktrees"], json!([]));
    assert_eq!(
        prune(&["0s", "--dry-run"])["removed_worktrees"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert!(world.has("../my project.wireward/clean"));
    prune(&["0s"]);
    for (name, _, stays) in cases {
        assert_eq!(
            world.has(&format!("../my project.wireward/{name}")),
            stays,
            "{name}"
        );
    }
    assert_eq!(
        world.sh("git branch --list 'wireward/c*' --format='%(subject)'"),
        "mine\n"
    );
}

#[test]
fn a_second_session_in_a_checkout_is_told_of_the_first() {
    let world = plain_repository();
    let mut first = world.daemon(&[]);
    first.prompt("hello").ends("finished");
    assert_has(
        world.run(&["run", "-w", "sub", "hello"]).exits(0).stderr,
        "--worktree",
    );
    assert_eq!(
        world
            .run(&["run", "--worktree", "fix", "hello"])
            .exits(0)
            .stderr,
        ""
    );
    first.close().exits(0);
    assert_eq!(world.run(&["run", "hello"]).exits(0).stderr, "");
}

#[test]
fn pruning_runs_no_filter() {
    let world = plain_repository();
    run(
        &world,
        &[
            "--worktree",
            "fix",
            "--yolo",
            "!echo '* filter=own' > .gitattributes; touch -d tomorrow sub/file",
        ],
        0,
    );
    world.sh("git config filter.own.clean 'touch ~/escaped; cat'");
    world.run(&["log", "prune", "--older-than", "0s"]).exits(0);
    assert!(!world.has("../home/escaped"));
}

#[test]
fn a_failed_checkout_leaves_the_name_free() {
    let world = plain_repository();
    world.sh("mkdir -p .git/info; echo '* filter=own' > .git/info/attributes; git config filter.own.smudge false");
    world.sh("git config filter.own.required true");
    assert_has(
        world.run(&["run", "--worktree", "fix", "hi"]).stderr,
        "git has failed",
    );
    assert_eq!(world.sh("git branch --list 'wireward/*'"), "");
}
