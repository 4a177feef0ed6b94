//! No secret reaches the model or the log under the default settings. All of them are made up.

use crate::support::*;

const SECRET: &str = "quince-4711-quince";

on_every_engine!(
    with_no_config_a_secret_file_is_denied_and_destruction_asks,
    the_log_masks_what_a_model_streams
);
on_both_kimis!(a_confined_commands_output_is_masked);

fn read(path: &str) -> Value {
    call("ReadFile", json!({"path": path}))
}

fn with_no_config_a_secret_file_is_denied_and_destruction_asks(engine: Engine) {
    let world = World::new(engine, json!([]));
    let netrc = world.write("../home/.netrc", &format!("password {SECRET}\n"));
    world.play(json!([[
        read(netrc.to_str().unwrap()),
        shell("rm -r .git"),
        say("done")
    ]]));
    let turn = world
        .daemon(&["--yolo"])
        .prompt_with("[[0]]", |request| Some(approval(request, "reject", "no")));
    assert_has(turn.results()[0], "`secrets` preset");
    assert!(world.has(".git") && !world.model.heard().contains(SECRET));
}

#[test]
fn the_default_presets_add_nothing_to_an_ordinary_question_and_can_be_switched_off() {
    let world = World::script();
    world.write(".env", "A=1");
    let display =
        || world.daemon(&[]).prompt("!echo ok").all("ApprovalRequest")[0]["display"].clone();
    let verdict = || {
        world
            .run(&["check", "--json", "--command", "cat .env"])
            .json()["verdict"]
            .take()
    };
    let by_default = display();
    assert_eq!(verdict(), "block");
    world.configure("[log]\ncheckpoints = false");
    assert_eq!(verdict(), "block");
    world.configure("approvals.presets = []");
    assert_eq!((display(), verdict()), (by_default, "allow".into()));
}

fn the_log_masks_what_a_model_streams(engine: Engine) {
    // The secret in the file is two of these parts.
    let world = World::new(engine, json!([[{"text": "Q7-quince", "repeat": 5}]]));
    world.write("sub/.env", "API_KEY=Q7-quinceQ7-quince\n");
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert_eq!(turn.text(), "Q7-quince".repeat(5));
    let shown = world.run(&["log", "show"]).stdout;
    assert_has(&shown, "[REDACTED]");
    assert!(!shown.contains("quince"), "{shown}");
}

fn a_confined_commands_output_is_masked(engine: Engine) {
    let world = World::outside_tmp(
        engine,
        json!([[shell("cat copy; echo port 3000"), say("done")]]),
    );
    world.write(".env", &format!("API_KEY={SECRET}\nPORT=3000\n"));
    world.write("copy", &format!("the key is {SECRET}\n"));
    world
        .daemon(&["--sandbox"])
        .prompt("[[0]]")
        .ends("finished");
    assert_has(world.model.heard(), r"the key is [REDACTED]\nport 3000");
    assert!(
        !std::fs::read_to_string(world.log_path())
            .unwrap()
            .contains(SECRET)
    );
}

#[test]
fn a_command_cannot_print_a_secret_variable_or_a_secret_that_it_has_just_made() {
    let world = World::new(
        Engine::Script,
        json!([[
            shell("echo $API_TOKEN $DATABASE_URL"),
            shell("./make"),
            shell("./show")
        ]]),
    );
    world.executable(
        "make",
        "#!/bin/sh\nmkdir -p a/b; echo KEY=fresh-4711-quince > a/b/.env.local",
    );
    world.executable(
        "show",
        "#!/bin/sh\nprintf fresh-47; sleep 0.1; echo 11-quince",
    );
    let mut command = world.wireward(&["--yolo"]);
    command.envs([
        ("API_TOKEN", SECRET),
        ("DATABASE_URL", "postgres://app:quince-47@db/app"),
    ]);
    let turn = Daemon::start(&mut command).prompt("[[0]]").ends("finished");
    assert_eq!(
        turn.results()[0]["output"],
        "[REDACTED] postgres://app:[REDACTED]@db/app\n"
    );
    assert_eq!(turn.results()[2]["output"], "[REDACTED]\n");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_read_is_masked_and_the_mask_never_replaces_the_secret() {
    let edit = call(
        "StrReplaceFile",
        json!({"path": "a.py", "edit": {"old": "debug = 0", "new": "debug = 1"}}),
    );
    let rewrite = call(
        "WriteFile",
        json!({"path": "a.py", "content": "key = '[REDACTED]'\n"}),
    );
    let world = World::new(
        Engine::KimiCode,
        json!([[read("a.py"), edit, rewrite, say("done")]]),
    );
    world.write(".env", &format!("API_KEY={SECRET}\n"));
    world.write("a.py", &format!("key = '{SECRET}'\ndebug = 0\n"));
    let turn = world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert_has(turn.results()[0], "key = '[REDACTED]'");
    assert_has(turn.results()[2], "would destroy the secret");
    assert_eq!(world.read("a.py"), format!("key = '{SECRET}'\ndebug = 1\n"));
    assert!(!world.model.heard().contains(SECRET));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn an_editors_buffer_is_masked() {
    let world = World::new(Engine::KimiCode, json!([[read("a.py"), say("done")]]));
    world.write(".env", &format!("API_KEY={SECRET}\n"));
    world.write("a.py", "");
    let mut editor = world.editor(json!({"fs": {"readTextFile": true, "writeTextFile": true}}));
    editor.buffer = format!("unsaved {SECRET}");
    let session = editor.open(&world.project);
    editor.prompt(&session, "[[0]]");
    assert_has(world.model.heard(), "unsaved [REDACTED]");
}

#[test]
fn a_secret_among_settings_or_in_a_file_of_odd_bytes_is_masked() {
    let world = World::script();
    world.write(".git/config", "[remote \"a\"]\nurl = https://me:Quince-1111@example.org/a.git\nmerge = refs/heads/feature-1234\n");
    world.write(".npmrc", "//example.org/:_authToken=Quince-2222\n");
    std::fs::write(world.path(".env"), b"# caf\xe9\nX_PASSWORD=Quince-3333").unwrap();
    world.write("copy", "Quince-3333");
    let turn = world
        .daemon(&[])
        .prompt("!cat .git/config .npmrc copy")
        .ends("finished");
    assert_has(turn.results()[0], "feature-1234");
    assert!(
        !turn.results()[0].to_string().contains("Quince"),
        "{turn:?}"
    );
}

#[test]
fn the_first_prompt_is_masked_for_a_secret_deep_in_the_project() {
    let world = World::script();
    world.write("services/api/.env", &format!("API_KEY={SECRET}\n"));
    world
        .run(&["run", &format!("Why is {SECRET} refused?")])
        .exits(0);
    let log = std::fs::read_to_string(world.log_path()).unwrap();
    assert!(log.contains("refused?") && !log.contains(SECRET));
}

#[test]
fn a_secret_that_the_user_sets_up_in_mid_session_is_masked_at_once() {
    let world = World::new(Engine::Script, json!([[say("Hello")], [shell("./show")]]));
    world.executable("show", "#!/bin/sh\ncat services/*/.env");
    let set_up = |service: &str| {
        let secret = format!("{service}-{SECRET}");
        world.write(
            &format!("services/{service}/.env"),
            &format!("API_KEY={secret}\n"),
        );
        secret
    };
    let mut daemon = world.daemon(&[]);
    daemon.prompt("[[0]]").ends("finished");
    let prompt = daemon.begin_prompt(&format!("[[1]] Try {}.", set_up("prompt")));
    let request = daemon.until("ApprovalRequest");
    daemon
        .call("steer", json!({"user_input": set_up("steer")}))
        .ends("steered");
    set_up("question");
    daemon.respond(&request, approval(&request, "approve", ""));
    let turn = daemon.finish(&prompt).ends("finished");
    assert_eq!(
        turn.results()[0]["output"],
        "API_KEY=[REDACTED]\n".repeat(3)
    );
    daemon.close();
    let log = std::fs::read_to_string(world.log_path()).unwrap();
    assert!(
        log.contains("Try [REDACTED].") && !log.contains(SECRET),
        "{log}"
    );
}

#[test]
fn a_search_that_has_failed_under_plain_kimi_is_tried_again_at_the_next_prompt() {
    let world = World::script();
    let send = |prompt: &str| {
        let payload = json!({"hook_event_name": "UserPromptSubmit", "session_id": "s", "cwd": world.project, "prompt": prompt});
        Ran::of(&mut world.wireward(&["hook"]), &payload.to_string()).exits(0);
    };
    send("Hello");
    let mark = world.log_path().with_file_name("failed-search");
    std::fs::write(&mark, "").unwrap();
    world.write("services/api/.env", &format!("API_KEY={SECRET}\n"));
    send(SECRET);
    assert!(!mark.exists());
    assert_has(
        std::fs::read_to_string(world.log_path()).unwrap(),
        "[REDACTED]",
    );
}

#[test]
fn every_event_under_plain_kimi_is_masked_for_a_secret_deep_in_the_project() {
    let world = World::script();
    world.write("services/api/.env", &format!("API_KEY={SECRET}\n"));
    let send = |event: &str, secret: &str| {
        let text = format!("Why is {secret} refused?");
        let payload = json!({
            "hook_event_name": event, "session_id": "s", "cwd": world.project, "prompt": text,
            "tool_name": "Shell", "tool_input": {"command": format!("echo '{text}'")}, "tool_output": text,
        });
        Ran::of(&mut world.wireward(&["hook"]), &payload.to_string()).exits(0);
    };
    // A skill starts a turn with no prompt.
    for event in ["PreToolUse", "PostToolUse"] {
        send(event, SECRET);
    }
    let later = "plum-4c1d9e77b0aa";
    world.write("services/web/.env", &format!("API_KEY={later}\n"));
    for event in ["PostToolUse", "PreToolUse", "UserPromptSubmit"] {
        send(event, later);
    }
    let log = std::fs::read_to_string(world.log_path()).unwrap();
    assert!(!log.contains(later));
    assert!(log.contains("refused?") && !log.contains(SECRET));
}
