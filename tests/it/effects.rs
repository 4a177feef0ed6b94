//! Rules and approvers see what a call will really do, on the engine that will do it.

use std::os::unix::fs::symlink;

use crate::approvals::outcomes;
use crate::support::*;

on_every_engine!(
    a_link_to_a_missing_file_is_judged_by_where_it_leads,
    a_projects_paths_start_at_its_root,
    a_session_approval_of_edits_covers_the_project_and_added_folders,
    a_deny_rule_holds_for_every_spelling_that_reaches_the_file,
);

fn write(path: impl serde::Serialize) -> Value {
    call("WriteFile", json!({"path": path, "content": "x"}))
}

fn shell_in(cwd: &str, command: &str) -> Value {
    call("Shell", json!({"command": command, "cwd": cwd}))
}

fn reject(request: &Value) -> Option<Value> {
    Some(approval(request, "reject", "no"))
}

/// Runs turn 0. The first request is approved for the session, and any later one is rejected.
fn approve_only_the_first_for_session(daemon: &mut Daemon) -> Exchange {
    let mut responses = std::iter::once("approve_for_session").chain(std::iter::repeat("reject"));
    daemon
        .prompt_with("[[0]]", |request| {
            Some(approval(request, responses.next()?, "no"))
        })
        .ends("finished")
}

fn a_link_to_a_missing_file_is_judged_by_where_it_leads(engine: Engine) {
    let world = World::new(
        engine,
        json!([[write("a"), write("link"), write("link-to-link"), say("ok")]]),
    );
    world.write("deploy/old", "");
    symlink("deploy/new", world.path("link")).unwrap();
    symlink("link", world.path("link-to-link")).unwrap();
    world.configure(&rule("deny", "WriteFile", "^deploy/"));
    world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert_eq!(
        outcomes(&world),
        ["approve by chaos", "reject by rule", "reject by rule"]
    );
    assert!(world.has("a") && !world.has("deploy/new"));
}

fn a_projects_paths_start_at_its_root(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.play(json!([[
        write("vendor/own.js"),
        write(world.path("vendor/lib.js")),
        write("../../vendor/lib.js"),
        say("ok")
    ]]));
    world.write("vendor/old.js", "");
    world.write("apps/web/vendor/old.js", "");
    world.configure(&rule("deny", "WriteFile", "^vendor/"));
    world
        .daemon(&["--yolo", "--work-dir", "apps/web"])
        .prompt("[[0]]")
        .ends("finished");
    assert!(world.has("apps/web/vendor/own.js") && !world.has("vendor/lib.js"));
    // Kimi Code refuses the last path itself, as it is relative and leaves the work dir.
    assert_eq!(
        outcomes(&world)[..2],
        ["approve by chaos", "reject by rule"]
    );
}

fn a_session_approval_of_edits_covers_the_project_and_added_folders(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.write("../added/old", "");
    symlink(world.path("../home"), world.path("way-out")).unwrap();
    world.play(json!([[
        write("first"),
        write("second"),
        write(world.path("../added/new")),
        write(world.path("../home/outside")),
        write("way-out/linked"),
        say("ok")
    ]]));
    let added = world.path("../added");
    let turn = approve_only_the_first_for_session(
        &mut world.daemon(&["--add-dir", added.to_str().unwrap()]),
    );
    let names = [
        "first",
        "second",
        "../added/new",
        "../home/outside",
        "../home/linked",
    ];
    assert_eq!(
        names.map(|name| world.has(name)),
        [true, true, true, false, false]
    );
    assert_eq!(turn.all("ApprovalRequest").len(), 3);
}

/// Each engine takes only some of these for the protected file. Whichever it does, nothing is written there.
fn a_deny_rule_holds_for_every_spelling_that_reaches_the_file(engine: Engine) {
    let spellings = [
        "~/private/a",
        "./~/private/b",
        "~//private/c",
        r"~/private\d",
        r"src/..\..\home\private\e",
        "src/../../home/private/f",
    ];
    let steps: Value = spellings
        .map(write)
        .into_iter()
        .chain([write("fine"), say("ok")])
        .collect();
    let world = World::new(engine, json!([steps]));
    world.write("src/old", "");
    let private = world.path("../home/private");
    std::fs::create_dir(&private).unwrap();
    world.configure(&rule(
        "deny",
        "WriteFile",
        &format!("^{}/", private.display()),
    ));
    world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert!(world.has("fine"));
    assert_eq!(private.read_dir().unwrap().count(), 0);
}

fn a_command_elsewhere_is_asked_about_with_its_folder(engine: Engine) {
    let steps = [
        shell_in("sub", "touch ran"),
        shell_in("../neighbour", "touch ran"),
        shell_in("way-out", "touch ran"),
        say("ok"),
    ];
    let world = World::new(engine, json!([steps]));
    world.write("sub/old", "");
    world.write("../neighbour/old", "");
    symlink("../neighbour", world.path("way-out")).unwrap();
    world.configure(&rule("allow", "Shell", "touch ran"));
    let turn = world
        .daemon(&[])
        .prompt_with("[[0]]", reject)
        .ends("finished");
    assert!(world.has("sub/ran") && !world.has("../neighbour/ran"));
    assert_eq!(turn.all("ApprovalRequest").len(), 2);
    for request in turn.all("ApprovalRequest") {
        assert_has(&request["description"], "/neighbour`");
        assert_has(&request["display"], "/neighbour`");
    }
}

#[test]
fn the_script_engine_honours_cwd() {
    a_command_elsewhere_is_asked_about_with_its_folder(Engine::Script);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn kimi_code_honours_cwd() {
    a_command_elsewhere_is_asked_about_with_its_folder(Engine::KimiCode);
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn an_allowed_command_stays_in_the_project_however_its_cwd_is_spelt() {
    let spellings = [
        "~",
        "~/",
        r"sub\..\..\home",
        r"..\home",
        "sub/../../home",
        "missing/../../home",
    ];
    let steps: Value = spellings
        .map(|cwd| shell_in(cwd, "touch ran"))
        .into_iter()
        .chain([say("ok")])
        .collect();
    let world = World::new(Engine::KimiCode, json!([steps]));
    world.write("sub/old", "");
    world.configure(&rule("allow", "Shell", "touch ran"));
    let turn = world
        .daemon(&[])
        .prompt_with("[[0]]", reject)
        .ends("finished");
    assert_eq!(turn.results().len(), spellings.len());
    assert!(!world.has("../home/ran"), "{:#?}", turn.results());
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn on_kimi_code_a_session_approval_covers_that_command_in_that_folder() {
    let append = "echo line >> file";
    let steps = [
        shell(append),
        shell(append),
        shell_in("sub", append),
        shell("touch other"),
        say("ok"),
    ];
    let world = World::new(Engine::KimiCode, json!([steps, [shell(append), say("ok")]]));
    world.write("sub/old", "");
    let mut daemon = world.daemon(&["--session", "s"]);
    approve_only_the_first_for_session(&mut daemon);
    daemon.close().exits(0);
    assert!(!world.has("sub/file") && !world.has("other"));

    world
        .daemon(&["--session", "s"])
        .prompt_with("[[1]]", reject)
        .ends("finished");
    assert_eq!(world.read("file"), "line\n".repeat(3));
}

#[test]
fn the_terminal_channel_shows_the_folder() {
    let world = World::new(Engine::Script, json!([[shell_in("../home", "ls")]]));
    world.configure("[approvals]\nchannel = 'terminal'");
    let mut daemon = world.daemon(&[]);
    daemon.begin_prompt("go");
    let listed = || world.run(&["approvals", "list", "--json"]).json();
    wait_until("the request is listed", || listed()[0].is_object());
    let folder = world.path("../home");
    assert_eq!(listed()[0]["cwd"], json!(folder));
    for command in ["list", "watch"] {
        assert_has(
            world.run(&["approvals", command]).stdout,
            folder.to_str().unwrap(),
        );
    }
}

#[test]
fn hooks_and_rules_know_an_mcp_tool_by_both_its_names() {
    let world = World::script();
    world.configure(
        &[
            rule("deny", "ping", ""),
            hook("PreToolUse", "exit 2", "matcher = '^mcp__mine__drop$'"),
        ]
        .concat(),
    );
    let mut daemon = world.daemon(&[]);
    for (tool, action) in [
        ("ping", "block"),
        ("mcp__mine__ping", "block"),
        ("drop", "block"),
        ("mcp__mine__drop", "block"),
        ("mcp__mine__pong", "allow"),
    ] {
        assert_eq!(
            daemon.hook("PreToolUse", tool, json!({})).0,
            action,
            "{tool}"
        );
    }
}

#[test]
fn a_misspelt_tool_in_a_restricting_rule_blocks_and_is_reported_once() {
    for (action, tool) in [("deny", "bash"), ("ask", "Writefile"), ("deny", "Shel")] {
        let world = World::script();
        world.configure(&rule(action, tool, ""));
        assert_has(
            world.daemon(&["--yolo"]).prompt("!touch ran").fails(-32000),
            "did you mean",
        );
        assert!(!world.has("ran"));
        let errors = world.run(&["check", "--json"]).exits(1).json()["errors"].clone();
        assert_eq!(errors.as_array().unwrap().len(), 1, "{errors}");
    }
}

#[test]
fn a_matcher_that_never_ends_is_a_failure_and_holds_up_nothing_else() {
    let world = World::script();
    world.configure(&hook(
        "UserPromptSubmit",
        "exit 0",
        "matcher = '(?=.*deploy)(?=.*prod)'",
    ));
    let mut daemon = world.daemon(&[]);
    let slow = daemon.begin(
        "hook",
        json!({"event": "UserPromptSubmit", "target": "lorem ipsum ".repeat(100_000)}),
    );
    assert_eq!(daemon.hook("Stop", "", json!({})).0, "allow");
    assert!(daemon.seen.iter().all(|message| message["id"] != slow));
    let result = &daemon.finish(&slow).reply["result"];
    assert_eq!(result["action"], "block");
    assert_has(&result["reason"], "gave up");
}

#[test]
fn a_path_that_no_system_call_would_take_is_refused_before_any_hook_runs() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "touch hook-ran", ""));
    let mut daemon = world.daemon(&[]);
    for argument in ["path", "directory", "cwd"] {
        let (action, reason) = daemon.hook(
            "PreToolUse",
            "Any",
            json!({"tool_input": {argument: "a/".repeat(500_000)}}),
        );
        assert_eq!(action, "block");
        assert_has(reason, "too long");
    }
    assert!(!world.has("hook-ran"));
}

#[test]
fn check_shows_what_a_call_would_do() {
    let world = World::script();
    let input = json!({"command": "cd /tmp && timeout 5 ls > list"}).to_string();
    let args = [
        "check",
        "--event",
        "PreToolUse",
        "--target",
        "Bash",
        "--input",
        &input,
    ];
    assert_has(
        world.run(&args).exits(0).stdout,
        "runs `ls` through `timeout 5` in /tmp",
    );
    let effects = world.run(&[&args[..], &["--json"]].concat()).json()["effects"].clone();
    assert_eq!(effects[1]["effect"], "writes /tmp/list");
}

#[test]
fn on_unreachable_never_answers_a_hooks_ask() {
    let ask = r#"! grep -q wary || echo '{"hookSpecificOutput":{"permissionDecision":"ask"}}'"#;
    for channel in ["client", "discord"] {
        let world = World::new(
            Engine::Script,
            json!([[shell("touch wary"), shell("touch plain")]]),
        );
        world.configure(&format!(
            "{}[approvals]\nchannel = '{channel}'\non_unreachable = 'approve'",
            hook("PreToolUse", ask, "")
        ));
        let mut daemon = world.daemon(&[]);
        daemon.begin_prompt("go");
        daemon.close().exits(0);
        assert_eq!(
            outcomes(&world),
            ["reject by unreachable", "approve by unreachable"]
        );
        assert!(!world.has("wary") && world.has("plain"));
    }
}
