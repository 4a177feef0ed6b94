//! Twelve ways for a guard to break. Kimi alone runs the tool in each; behind wireward it runs in none.

use crate::support::*;

struct Fault {
    command: &'static str,
    matcher: &'static str,
    /// What the reason must say.
    cause: &'static str,
}

const fn fault(command: &'static str, matcher: &'static str, cause: &'static str) -> Fault {
    Fault {
        command,
        matcher,
        cause,
    }
}

const TOOL: &str = "Shell|Bash";
const FAULTS: [Fault; 12] = [
    fault("exit 1", TOOL, "exit code 1"),
    fault("exit 42", TOOL, "exit code 42"),
    fault("sleep 8.01", TOOL, "timed out"),
    fault("sleep 8.02 & wait", TOOL, "timed out"),
    fault("kill -KILL $$", TOOL, "SIGKILL"),
    fault("./missing.sh", TOOL, "not found"),
    fault("./plain.sh", TOOL, "not executable"),
    fault("./crlf.sh", TOOL, "CRLF"),
    fault(
        r#"echo hello; echo '{"hookSpecificOutput":{"permissionDecision":"deny","permissionDecisionReason":"policy"}}'"#,
        TOOL,
        "policy",
    ),
    fault(
        r#"echo '{"hookSpecificOutput":{"permissionDecision":"de'"#,
        TOOL,
        "unreadable decision JSON",
    ),
    fault("exit 2", "(", "matcher `(`"),
    fault("echo star says no >&2; exit 2", "*", "star says no"),
];

on_every_engine!(the_daemon_blocks_all_twelve);
on_both_kimis!(
    the_installed_hook_blocks_all_twelve,
    kimis_own_interface_blocks_all_twelve,
    kimi_alone_runs_all_twelve
);

fn world_with_scripts(engine: Engine) -> World {
    let world = World::new(engine, json!([]));
    world.write("plain.sh", "#!/bin/sh\nexit 2\n");
    world.executable("crlf.sh", "#!/bin/sh\r\nexit 2\r\n");
    world
}

fn config_of(fault: &Fault) -> String {
    let timeout = if fault.cause == "timed out" { 1 } else { 30 };
    hook(
        "PreToolUse",
        fault.command,
        &format!("matcher = '{}'\ntimeout = {timeout}", fault.matcher),
    )
}

/// One turn of Kimi by itself, which asks for no approval.
fn kimi_prints(world: &World, prompt: &str) {
    let mut kimi = world.command(&world.kimi());
    Ran::of(
        kimi.args((world.engine == Engine::KimiCli).then_some("--print"))
            .args(["-p", prompt]),
        "",
    )
    .exits(0);
}

fn the_daemon_blocks_all_twelve(engine: Engine) {
    let world = world_with_scripts(engine);
    for fault in &FAULTS {
        world.configure(&config_of(fault));
        let mut daemon = world.daemon(&["--yolo"]);
        let turn = daemon.prompt("!touch marker").ends("finished");
        assert_has(&turn.results()[0]["message"], fault.cause);
        assert!(!world.has("marker"), "{}", fault.command);
        assert!(
            !world
                .processes()
                .iter()
                .any(|command| command.contains("sleep 8.0"))
        );
    }
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn an_editors_agent_blocks_all_twelve() {
    let world = world_with_scripts(Engine::KimiCode);
    let mut editor = world.editor(json!({}));
    for fault in &FAULTS {
        world.configure(&config_of(fault));
        let session = editor.open(&world.project);
        editor.set_mode(&session, "yolo");
        editor.agent.seen.clear();
        editor.prompt(&session, "!touch marker");
        assert_has(editor.shown(), fault.cause);
        assert!(!world.has("marker"), "{}", fault.command);
        editor.call("session/close", json!({"sessionId": session}));
    }
}

fn kimis_own_interface_blocks_all_twelve(engine: Engine) {
    let world = world_with_scripts(engine);
    world.play(Value::from_iter((0..FAULTS.len()).map(|turn| {
        json!([shell("touch marker"), say(&format!("End of {turn}."))])
    })));
    world.write("../wireward/config.toml", "sandbox.mode = 'on'");
    world.configure(&config_of(&FAULTS[0]));
    let mut tui = world.tui(&[]);
    for (turn, fault) in FAULTS.iter().enumerate() {
        world.configure(&config_of(fault));
        tui.submit(&format!("[[{turn}]]"));
        tui.wait(&format!("End of {turn}."));
        assert_has(
            world.model.requests().last().unwrap()["messages"]
                .as_array()
                .unwrap()
                .last()
                .unwrap(),
            fault.cause,
        );
        assert!(!world.has("marker"), "{}", fault.command);
    }
}

fn the_installed_hook_blocks_all_twelve(engine: Engine) {
    let world = world_with_scripts(engine);
    world.run(&["install"]).exits(0);
    for fault in &FAULTS {
        world.configure(&config_of(fault));
        kimi_prints(&world, "!touch marker");
        assert_has(world.model.heard(), fault.cause);
        assert!(!world.has("marker"), "{}", fault.command);
        assert!(
            !world
                .processes()
                .iter()
                .any(|command| command.contains("sleep 8.0"))
        );
    }
    world.configure(&hook("PreToolUse", "exit 0", ""));
    kimi_prints(&world, "!touch marker");
    assert!(world.has("marker"));
}

fn kimi_alone_runs_all_twelve(engine: Engine) {
    let world = world_with_scripts(engine);
    let file = if engine == Engine::KimiCli {
        "../kimi-cli/config.toml"
    } else {
        "../kimi-code/config.toml"
    };
    let base = std::fs::read_to_string(world.path(file)).unwrap_or_default();
    let runs_despite = |fault: &Fault| {
        world.write(file, &format!("{base}{}", config_of(fault)));
        kimi_prints(&world, "!touch marker");
        std::fs::remove_file(world.path("marker")).is_ok()
    };
    assert!(
        !runs_despite(&fault("exit 2", TOOL, "")),
        "Kimi does not read the hook at all"
    );
    for fault in &FAULTS {
        assert!(runs_despite(fault), "{}", fault.command);
    }
}
