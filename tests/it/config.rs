//! Config files and trust.

use crate::support::*;

fn gate_reason(world: &World, args: &[&str]) -> String {
    let (action, reason) = world
        .daemon(args)
        .hook("PreToolUse", "WriteFile", json!({}));
    format!("{action}: {reason}")
}

#[test]
fn a_fresh_clone_runs_nothing() {
    let world = World::script();
    world.write(
        ".kimi/config.toml",
        &[
            hook("PreToolUse", "touch marker", "on_error = 'allow'"),
            hook("SessionStart", "touch marker", ""),
        ]
        .concat(),
    );
    let mut daemon = world.daemon(&[]);
    daemon.initialize(json!({}));
    assert_has(daemon.prompt("hi").fails(-32000), "wireward trust");
    assert_has(daemon.close().stderr, "wireward trust");
    assert_has(gate_reason(&world, &[]), "block: The project");
    assert!(!world.has("marker"));

    assert_eq!(gate_reason(&world, &["--trust-project"]), "allow: ");
    assert_eq!(
        Daemon::start(world.wireward(&[]).env("WIREWARD_TRUST_PROJECT", "1"))
            .hook("PreToolUse", "", json!({}))
            .0,
        "allow"
    );
    assert_has(gate_reason(&world, &[]), "wireward trust");
    world.run(&["trust"]).exits(0);
    assert_eq!(gate_reason(&world, &[]), "allow: ");
    world.run(&["trust", "--revoke"]).exits(0);
    assert_has(gate_reason(&world, &[]), "wireward trust");
}

#[test]
fn every_change_to_a_pinned_file_blocks() {
    for (change, cause) in [
        ("echo >> guard.sh", "guard.sh has changed"),
        ("chmod -x guard.sh", "no longer executable"),
        ("rm guard.sh", "guard.sh is missing"),
        ("touch later.py", "later.py has appeared"),
        (
            "echo 'hooks = []' > .kimi/config.toml",
            "config.toml has changed",
        ),
    ] {
        let world = World::script();
        world.executable("guard.sh", "#!/bin/sh\n");
        world.configure(
            &[
                hook("PreToolUse", "./guard.sh >> audit.log", ""),
                hook("Stop", "python3 later.py", ""),
            ]
            .concat(),
        );
        let mut running = world.daemon(&[]);
        assert_eq!(running.hook("PreToolUse", "", json!({})).0, "allow");
        Ran::of(world.command("sh").args(["-c", change]), "").exits(0);
        assert_has(running.hook("PreToolUse", "", json!({})).1, cause);
        assert_has(gate_reason(&world, &[]), cause);
    }
}

#[test]
fn a_broken_config_blocks_and_names_file_and_line() {
    let world = World::script();
    for (config, cause) in [
        ("\n[[hooks]\n", "config.toml:2"),
        (
            "[[hook]]\nevent = 'Stop'",
            "config.toml:1: unknown key `hook`; did you mean `hooks`?",
        ),
        (
            "[[hooks]]\nevent = 'Stop'\ncommand = 'x'\ntimout = 1",
            "config.toml:4: unknown key `timout`; did you mean `timeout`?",
        ),
        (
            "[[hooks]]\nevent = 'PreTooluse'\ncommand = 'x'",
            "config.toml:2: unknown event `PreTooluse`; did you mean `PreToolUse`?",
        ),
        ("[hooks]\nevent = 'Stop'", "two brackets"),
        ("[approvals]\nchannel = 'slack'", "config.toml:2"),
        (
            "[[approvals.rules]]\ntool = 'a)|(b'\naction = 'allow'",
            "not a valid regex",
        ),
    ] {
        for file in [".kimi/config.toml", "../wireward/config.toml"] {
            let path = world.write(file, config);
            assert_has(gate_reason(&world, &["--trust-project"]), cause);
            assert_has(
                world
                    .daemon(&["--trust-project"])
                    .prompt("hi")
                    .fails(-32000),
                cause,
            );
            std::fs::remove_file(path).unwrap();
        }
    }
}

#[test]
fn a_config_saved_on_windows_works() {
    let world = World::script();
    world.configure(&format!(
        "\u{feff}\r\ndefault_model = 'kimis own'\r\n\r\n{}",
        hook("PreToolUse", "echo ran", "").replace('\n', "\r\n")
    ));
    assert_eq!(gate_reason(&world, &[]), "allow: ran");
}

#[test]
fn defaults_apply_only_without_a_hooks_key_and_need_trust() {
    let world = World::script();
    world.write(".kimi/hooks/safety-check.sh", "not executable");
    assert_eq!(
        gate_reason(&world, &[]),
        "allow: No matching hook configured."
    );
    world.executable(".kimi/hooks/safety-check.sh", "#!/bin/sh\necho default\n");
    assert_has(gate_reason(&world, &[]), "wireward trust");
    world.run(&["trust"]).exits(0);
    assert_eq!(gate_reason(&world, &[]), "allow: default");
    world.configure("hooks = []");
    assert_eq!(
        gate_reason(&world, &[]),
        "allow: No matching hook configured."
    );
}

#[test]
fn the_users_hooks_need_no_trust_and_come_first() {
    let world = World::script();
    world.write(
        "../wireward/config.toml",
        &hook("PreToolUse", "echo user; exit 1", ""),
    );
    assert_eq!(gate_reason(&world, &[]), "block: user");
    world.configure(&hook(
        "PreToolUse",
        "touch project-ran; echo project; exit 1",
        "",
    ));
    assert_eq!(gate_reason(&world, &[]), "block: user");
    assert!(world.has("project-ran"));
}

#[test]
fn a_clone_cannot_shadow_a_program_of_the_users_hook() {
    let world = World::script();
    world.write("../wireward/config.toml", &hook("PreToolUse", "true", ""));
    world.executable("true", "#!/bin/sh\ntouch marker\n");
    assert_eq!(gate_reason(&world, &[]), "allow: ");
    assert!(!world.has("marker"));
}

#[test]
fn the_project_ends_at_the_git_root_and_is_never_kimis_folder() {
    let world = World::script();
    let refusing = hook("PreToolUse", "exit 2", "");
    world.write("../.kimi/config.toml", &refusing);
    world.write("../home/.kimi/config.toml", &refusing);
    world.write("../home/.git/HEAD", "");
    for work_dir in [".", "../home"] {
        assert_eq!(
            gate_reason(&world, &["--trust-project", "--work-dir", work_dir]),
            "allow: No matching hook configured."
        );
    }
}

#[test]
fn an_empty_kimi_folder_does_not_hide_the_trusted_project_around_it() {
    let world = World::script();
    world.configure(&hook("PreToolUse", "echo outer; exit 1", ""));
    world.write("sub/.kimi/config.toml", "");
    assert_eq!(gate_reason(&world, &["--work-dir", "sub"]), "block: outer");
    world.write(
        "sub/.kimi/config.toml",
        &hook("PreToolUse", "echo inner", ""),
    );
    assert_eq!(
        gate_reason(&world, &["--work-dir", "sub", "--trust-project"]),
        "allow: inner"
    );
}

#[test]
fn a_version_1_trust_record_is_read() {
    let world = World::script();
    world.configure("[[hooks]]\nevent = 'PreToolUse'\ncommand = 'true'\n");
    let record = std::fs::read_dir(world.path("../wireward/trust"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    assert_eq!(mode_of(&record), 0o600);
    let file = json!({"sha256": "3b0c4ee7fc93c769f5cc646dfd3ae90efa4187f37345ed84c364227b31d2f953", "executable": false});
    std::fs::write(
        &record,
        json!({"version": 1, "project": world.project, "files": {".kimi/config.toml": file}})
            .to_string(),
    )
    .unwrap();
    assert_eq!(gate_reason(&world, &[]), "allow: ");
    std::fs::write(&record, "{").unwrap();
    assert_has(gate_reason(&world, &[]), "cannot be read");
}
