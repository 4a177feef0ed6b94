//! Presets and rules through every way into the gate.

use crate::support::*;

const TEAM: &str = r#"
[approvals]
presets = ["read-only", "workspace", "secrets", "destructive"]
rules = [{ command = "git push --force", action = "deny", reason = "Open a pull request instead." }]
"#;

on_every_engine!(
    routine_work_runs_unasked_and_a_block_says_why,
    chaos_mode_still_asks_before_destroying_work
);

fn routine_work_runs_unasked_and_a_block_says_why(engine: Engine) {
    let write = call("WriteFile", json!({"path": "written", "content": "a"}));
    let world = World::new(
        engine,
        json!([[
            shell("ls && touch made"),
            write,
            shell("git push -uf"),
            shell("cat .en*"),
            say("done")
        ]]),
    );
    world.write(".env", "KEY=hunter2");
    world.configure(TEAM);
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert_eq!(turn.all("ApprovalRequest"), [&Value::Null; 0]);
    assert!(world.has("made") && world.has("written"));
    assert_has(turn.results()[2], "Open a pull request instead.");
    assert_has(turn.results()[3], "`secrets` preset");
    assert!(!format!("{turn:?}").contains("hunter2"));
    assert_has(world.run(&["check", "--against"]).exits(0).stdout, "0 of 5");
}

fn chaos_mode_still_asks_before_destroying_work(engine: Engine) {
    let world = World::new(
        engine,
        json!([[
            shell("sh -c 'touch ../outside'"),
            shell("rm -r ../neighbour"),
            say("done")
        ]]),
    );
    world.write("../neighbour/work", "");
    world.configure(TEAM);
    let turn = world
        .daemon(&["--yolo"])
        .prompt_with("[[0]]", |request| Some(approval(request, "reject", "no")));
    assert_eq!(turn.all("ApprovalRequest").len(), 1);
    assert_has(
        &turn.all("ApprovalRequest")[0]["display"],
        "`destructive` preset",
    );
    assert!(world.has("../outside") && world.has("../neighbour/work"));
}

#[test]
fn check_and_the_hook_agree() {
    let world = World::script();
    world.configure(TEAM);
    for (line, verdict, hook_exit_code) in [
        ("ls | wc", "approve", 0),
        ("make", "allow", 0),
        ("git push -f", "block", 2),
        ("git reset --hard", "ask", 2),
    ] {
        assert_eq!(
            world.run(&["check", "--json", "--command", line]).json()["verdict"],
            verdict
        );
        let payload = json!({
            "hook_event_name": "PreToolUse", "session_id": "s", "cwd": world.project,
            "tool_name": "Shell", "tool_input": {"command": line},
        });
        Ran::of(&mut world.wireward(&["hook"]), &payload.to_string()).exits(hook_exit_code);
    }
    let shown = world
        .run(&["check", "--command", "ls > a; make"])
        .exits(0)
        .stdout;
    for part in [
        "approve  writes",
        "`workspace` preset",
        "no rule  runs `make`",
        "may still ask",
    ] {
        assert_has(&shown, part);
    }
    assert!(!world.has("a"));
}

#[test]
fn init_writes_the_presets_and_rules_that_work_once_uncommented() {
    let world = World::script();
    world.write("Cargo.toml", "");
    assert_eq!(world.run(&["init", "--json"]).json()["trusted"], true);
    // In the sandbox, every command would be approved.
    world.configure(
        &world
            .read(".kimi/config.toml")
            .replace(r#"mode = "auto""#, r#"mode = "off""#),
    );
    let verdict =
        |line| world.run(&["check", "--json", "--command", line]).json()["verdict"].clone();
    assert_eq!(
        [verdict("ls"), verdict("cat .env"), verdict("cargo test")],
        ["approve", "block", "allow"]
    );

    let config = world.read(".kimi/config.toml");
    assert!(!config.contains("npm test"));
    world.configure(
        &[
            "[[approvals.rules]]",
            "command = \"cargo",
            "command = [",
            "command = \"git",
            "action",
            "reason",
            "write = [\"deploy",
        ]
        .iter()
        .fold(config, |config, key| {
            config.replace(&format!("\n# {key}"), &format!("\n{key}"))
        }),
    );
    assert_eq!(
        [
            verdict("cargo test"),
            verdict("git push -f"),
            verdict("touch deploy/a")
        ],
        ["approve", "block", "ask"]
    );
}

#[test]
fn presets_are_listed_and_a_misspelt_one_blocks() {
    let world = World::script();
    assert_has(world.run(&["presets"]).exits(0).stdout, "destructive");
    assert_has(
        world.run(&["presets", "read-only"]).exits(0).stdout,
        "git log",
    );
    assert_has(
        world.run(&["presets", "secret"]).exits(2).stderr,
        "did you mean `secrets`",
    );
    world.write("../wireward/config.toml", "approvals.presets = ['secret']");
    assert_has(
        world.run(&["check", "--command", "ls"]).exits(1).stdout,
        "there is no preset `secret`",
    );
}

#[test]
fn an_absolute_path_with_one_slash_gets_a_warning() {
    let world = World::script();
    world.configure(
        "approvals.rules = [{ read = ['/etc/hosts', '/build', '//usr'], action = 'deny' }]",
    );
    let warnings = world.run(&["check", "--json"]).json()["warnings"].take();
    assert_eq!(warnings.as_array().unwrap().len(), 1);
    assert_has(warnings, "`//etc/hosts`");
}

#[test]
fn a_rule_in_another_tools_syntax_is_a_fault_that_shows_the_right_spelling() {
    let world = World::script();
    for (subject, spelling) in [
        (
            "command = 'Bash(npm publish *)'",
            r#"command = "npm publish""#,
        ),
        ("tool = 'Bash(git push:*)'", r#"command = "git push""#),
        ("tool = 'Read(./.env)'", r#"read = ".env""#),
        (
            "host = 'WebFetch(domain:example.org)'",
            r#"host = "example.org""#,
        ),
        ("host = 'https://example.org/a'", r#"host = "example.org""#),
        ("tool = 'mcp__db__*'", r#"tool = "mcp__db__.*""#),
        ("tool = 'mcp__db'", r#"tool = "mcp__db__.*""#),
        ("tool = 'Edit, Write'", r#"tool = "Edit|Write""#),
        (
            "command = ['gh', 'run', 'list']",
            r#"command = "gh run list""#,
        ),
        (r"command = '^git\s+push'", r#"command = "git push""#),
        ("command = ['git', 'diff']", r#"command = "git diff""#),
        (
            "command = 'git (push|pull)'",
            r#"command = ["git push", "git pull"]"#,
        ),
        (
            "command = 'run_shell_command(git push * --force)'",
            r#"command = "git push --force""#,
        ),
        ("tool = 'mcp__*__delete'", r#"tool = "mcp__.*__delete""#),
        ("host = '.example.org'", r#"host = "*.example.org""#),
        ("read = 'a.txt,b.txt'", r#"read = ["a.txt", "b.txt"]"#),
        ("read = '$HOME/.ssh'", r#"read = "~/.ssh""#),
        (r"write = '.*\.lock$'", r#"write = "*.lock""#),
    ] {
        world.write(
            "../wireward/config.toml",
            &format!("[[approvals.rules]]\naction = 'deny'\n{subject}"),
        );
        assert_has(world.run(&["check"]).exits(1).stdout, spelling);
    }
    let sound = "approvals.rules = [{ action = 'deny', command = ['sudo', 'install', 'make'] }, { action = 'ask', tool = 'mcp__db__.*' }]";
    world.write("../wireward/config.toml", sound);
    world.run(&["check"]).exits(0);
}
