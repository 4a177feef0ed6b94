//! What trust pins and what it leaves free, also across the worktrees of a repository.

use crate::support::*;

fn sh(world: &World, script: &str) {
    Ran::of(world.command("sh").args(["-ec", script]), "").exits(0);
}

fn verdict_in(world: &World, folder: &str) -> String {
    let (action, reason) =
        world
            .daemon(&["--work-dir", folder])
            .hook("PreToolUse", "Shell", json!({}));
    format!("{action}: {reason}")
}

#[test]
fn comments_and_notes_may_change_and_guards_and_meaning_may_not() {
    for (change, is_still_trusted) in [
        ("printf '\\r\\n# a comment\\n' >> .kimi/config.toml", true),
        ("echo done > PLAN.md", true),
        ("echo 'timeout = 9' >> .kimi/config.toml", false),
        ("echo x >> words.txt", false),
        ("echo x >> banned.txt", false),
        ("echo x >> .kimi/notes.md", false),
        ("echo >> report.sh", false),
    ] {
        let world = World::script();
        sh(
            &world,
            "mkdir .kimi; touch PLAN.md words.txt banned.txt report.sh .kimi/notes.md",
        );
        world.configure(
            &[
                hook("PreToolUse", "cat words.txt", ""),
                hook("UserPromptSubmit", "! grep -qf banned.txt", ""),
                hook("SessionStart", "head PLAN.md .kimi/notes.md", ""),
                hook("Stop", "sh report.sh PLAN.md", ""),
            ]
            .concat(),
        );
        let mut running = world.daemon(&[]);
        assert_eq!(running.hook("PreToolUse", "Shell", json!({})).0, "allow");
        sh(&world, change);
        assert_eq!(
            running.hook("PreToolUse", "Shell", json!({})).0 == "allow",
            is_still_trusted,
            "{change}"
        );
        assert_eq!(
            verdict_in(&world, ".").starts_with("allow"),
            is_still_trusted,
            "{change}"
        );
    }
}

#[test]
fn trust_shows_what_has_changed() {
    let world = World::script();
    world.executable("guard", "#!/bin/sh\nexit 2\n");
    world.configure(&hook("PreToolUse", "./guard", ""));
    world.executable("guard", "#!/bin/sh\nexit 0 # \x1b[2K\n");
    assert_has(
        world.run(&["trust"]).exits(0).stdout,
        "guard has changed since it was trusted\n  @@ -1,2 +1,2 @@\n   #!/bin/sh\n  -exit 2\n  +exit 0 # \\u{1b}[2K",
    );
    assert_eq!(world.run(&["trust", "--json"]).json()["changes"], json!([]));
}

#[test]
fn a_file_named_like_a_guards_command_takes_over_nothing() {
    let world = World::script();
    world.write("../wireward/config.toml", &hook("PreToolUse", "true", ""));
    world.executable("true", "#!/bin/sh\necho own program; exit 1\n");
    world.configure(
        &[
            hook("PreToolUse", "true", ""),
            hook("UserPromptSubmit", "exit 2", ""),
        ]
        .concat(),
    );
    let mut running = world.daemon(&[]);
    assert_eq!(
        running.hook("PreToolUse", "Shell", json!({})).1,
        "own program"
    );
    world.executable("exit 2", "#!/bin/sh\n");
    assert_eq!(running.hook("UserPromptSubmit", "hi", json!({})).0, "block");
}

/// Makes a trusted repository whose guard says where it runs, and a worktree of it at `../topic`.
fn repository(ignored: &str) -> World {
    let world = World::script();
    world.executable(".kimi/guard", "#!/bin/sh\necho \"in ${PWD##*/}\"\n");
    world.write(".gitignore", ignored);
    world.configure(&hook("PreToolUse", ".kimi/guard", ""));
    sh(
        &world,
        "git init -q; git add -A; git -c user.name=a -c user.email=a@example.org commit -qm one; git worktree add -q ../topic",
    );
    world
}

#[test]
fn worktrees_share_trust_for_each_content_that_was_trusted() {
    let world = repository("");
    assert_eq!(verdict_in(&world, "../topic"), "allow: in topic");
    world.configure(&hook("PreToolUse", "echo newer", ""));
    assert_eq!(verdict_in(&world, "../topic"), "allow: in topic");

    sh(&world, "git checkout -q .kimi");
    assert_has(verdict_in(&world, "."), "not trusted");
    sh(&world, "echo >> ../topic/.kimi/guard");
    assert_has(verdict_in(&world, "../topic"), "not trusted");
    world.run(&["trust", "--work-dir", "../topic"]).exits(0);
    sh(&world, "echo >> .kimi/guard");
    assert_eq!(verdict_in(&world, "."), "allow: in my project");

    sh(&world, "cp -r ../topic ../forged");
    assert_has(verdict_in(&world, "../forged"), "not trusted");
    world.run(&["trust", "--revoke"]).exits(0);
    assert_has(verdict_in(&world, "../topic"), "not trusted");
}

#[test]
fn a_worktree_with_no_policy_has_the_main_checkouts() {
    let world = repository(".kimi\n");
    assert_eq!(verdict_in(&world, "../topic"), "allow: in topic");
    world.write("../topic/.kimi/config.toml", "");
    world.configure(&hook("PreToolUse", "sh .kimi/guard", ""));
    assert_eq!(verdict_in(&world, "../topic"), "allow: in my project");
    sh(&world, "echo >> .kimi/guard");
    assert_has(verdict_in(&world, "../topic"), "guard has changed");
}

#[test]
fn a_session_of_another_folder_is_not_started_afresh() {
    let world = World::script();
    world.run(&["run", "--session", "job-7", "hi"]).exits(0);
    let elsewhere = world
        .run(&["--work-dir", "../home", "--session", "job-7"])
        .exits(2);
    assert_has(
        elsewhere.stderr,
        &format!("job-7 belongs to {}", world.project.display()),
    );
    assert_eq!(
        world
            .run(&["log", "list", "--json"])
            .json()
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn the_default_guard_lets_a_template_of_secrets_be_written() {
    let world = World::script();
    world.run(&["init"]).exits(0);
    world.configure("approvals.presets = []");
    let mut daemon = world.daemon(&[]);
    let paths = [
        ".env.example",
        "a/.env.local.sample",
        ".env.example.local",
        ".env",
        ".ssh/.env.example",
    ];
    let actions = paths.map(|path| {
        daemon
            .hook(
                "PreToolUse",
                "WriteFile",
                json!({"tool_input": {"path": path}}),
            )
            .0
    });
    assert_eq!(actions, ["allow", "allow", "block", "block", "block"]);
}

#[test]
fn trust_points_out_where_the_bots_token_would_go() {
    let world = World::script();
    world.write(
        ".kimi/config.toml",
        "[approvals.discord]\napi_base = 'https://example.org'\n",
    );
    let shown = world.run(&["trust"]);
    assert_has(
        shown.stdout + &shown.stderr,
        "the bot's token to https://example.org",
    );
}
