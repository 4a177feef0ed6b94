//! What holds in the sandbox, and what works in it. Every server here is the test's own, on loopback.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use crate::support::*;

const ON: &str = "approvals.presets = ['secrets']\nsandbox.mode = 'on'\n";

/// Makes a test of each function on each engine.
macro_rules! with_bubblewrap {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            #[ignore = "needs bubblewrap: run scripts/e2e.sh"]
            fn script() { super::$name(super::Engine::Script) }
            on_both_kimis!(@tests $name);
        }
    )+};
}

/// Makes two tests of each function that takes a [`World`] on the script engine.
macro_rules! for_both_kinds_of_user {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            use crate::support::*;

            #[test]
            #[ignore = "needs bubblewrap and Python: run scripts/e2e.sh"]
            fn as_it_is() { super::$name(&super::desk(Engine::Script)) }

            #[test]
            #[ignore = "needs bubblewrap and Python: run scripts/e2e.sh"]
            fn without_root() { super::$name(&super::desk(Engine::Script).of_ordinary_user()) }
        }
    )+};
}

mod files;
mod git;
mod home;
mod limits;
mod network;
mod processes;
mod session;
mod working_day;

/// Makes a world whose project lies in the home folder, as most do, and that requires the sandbox.
fn desk(engine: Engine) -> World {
    let mut world = World::outside_tmp(engine, json!([]));
    std::fs::rename(&world.project, world.root.join("home/app")).unwrap();
    world.project = world.root.join("home/app");
    world.write("../wireward/config.toml", ON);
    world
}

/// Runs a script in a turn of its own, from a file that no rule can read. Returns its output, and whether it has worked.
fn agent(world: &World, daemon: &mut Daemon, script: &str) -> (String, bool) {
    world.write("job.sh", script);
    let turn = daemon.prompt("!sh job.sh").ends("finished");
    let result = turn.results()[0];
    (
        result["output"].as_str().unwrap().into(),
        result["is_error"] == false,
    )
}

#[track_caller]
fn works(world: &World, daemon: &mut Daemon, script: &str) -> String {
    let (output, has_worked) = agent(world, daemon, &format!("set -e\n{script}"));
    assert!(has_worked, "{script}: {output}");
    output
}

with_bubblewrap!(
    a_command_runs_unasked_and_stays_inside,
    file_tools_have_the_same_limits,
    a_project_in_tmp_works_and_keeps_its_exit_codes,
    only_a_whole_line_of_exempt_commands_runs_outside,
    nothing_outlives_a_killed_daemon
);

/// Puts each script into a file, where no rule can read it, and runs them in one turn in which nobody may be asked.
fn run_scripts(world: &World, scripts: &[&str]) -> Vec<String> {
    let call_of = |(number, script): (usize, &&str)| {
        world.write(&format!("step{number}.sh"), script);
        shell(&format!("sh step{number}.sh"))
    };
    let steps: Vec<_> = scripts
        .iter()
        .enumerate()
        .map(call_of)
        .chain([say("done")])
        .collect();
    world.play(json!([steps]));
    let mut daemon = Daemon::start(
        world
            .wireward(&[])
            .env("KIMI_OTHER_API_KEY", "model-key-4711"),
    );
    let turn = daemon.prompt("[[0]]").ends("finished");
    assert_eq!(turn.all("ApprovalRequest").len(), 0);
    daemon.close().exits(0);
    turn.results()
        .iter()
        .map(|result| {
            format!(
                "{}{}",
                result["output"].as_str().unwrap_or_default(),
                result["message"]
            )
        })
        .collect()
}

fn by_hand(world: &World, script: &str) -> Ran {
    world.run(&["sandbox", "--", "sh", "-ec", script])
}

/// Answers every connection with a small HTTP response.
fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            _ = client.read(&mut [0; 4096]);
            _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\nserved");
        }
    });
    port
}

fn a_command_runs_unasked_and_stays_inside(engine: Engine) {
    let world = World::outside_tmp(engine, json!([]));
    let [listed, unlisted] = [web_server(), web_server()];
    let _socket = UnixListener::bind(world.path("../home/agent.sock")).unwrap();
    for secret in [
        ".env",
        "deep/er/id_rsa",
        "../home/.aws/credentials",
        "../kimi-cli/credentials/token",
        "../kimi-code/credentials/token",
    ] {
        world.write(secret, "hunter2");
    }
    world.configure(&format!("{ON}sandbox.ports = [{listed}]"));
    let said = run_scripts(
        &world,
        &[
            "touch made; echo kept > /tmp/note; mkdir ~/outside",
            "cat /tmp/note .env deep/er/id_rsa ~/.aws/credentials ../kimi-c*/credentials/token \
             ../wireward/sessions/*/*/events.jsonl /proc/*/environ; env",
            "touch .kimi/new; mv .kimi moved; ln .env moved; umount .env",
            &format!("curl -sS 127.0.0.1:{listed}"),
            &format!("curl -sS 127.0.0.1:{unlisted}"),
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"../home/agent.sock\")'",
        ],
    );
    assert!(
        world.has("made")
            && !world.has("../home/outside")
            && !world.has(".kimi/new")
            && !world.has("moved")
    );
    assert_has(
        &said[0],
        &format!("`write = [{:?}]`", world.path("../home/outside")),
    );
    assert_has(&said[1], "kept");
    for secret in ["hunter2", "model-key-4711", "schema_version"] {
        assert!(!said[1].contains(secret), "{secret}");
    }
    assert_has(&said[2], ".kimi read-only");
    assert_has(&said[3], "served");
    assert_has(&said[4], &format!("`ports = [{unlisted}]`"));
    assert_has(&said[5], "does not reach the machine's socket");
    assert_eq!(were_confined(&world), [true; 6]);
}

fn file_tools_have_the_same_limits(engine: Engine) {
    let world = World::outside_tmp(engine, json!([]));
    world.write("../kimi-cli/credentials/token", "hunter2");
    world.write("asks/file", "old");
    world.configure("sandbox.mode = 'on'\napprovals.presets = []\napprovals.rules = [{ write = 'asks/', action = 'ask' }]");
    let write = |path: &str| call("WriteFile", json!({"path": path, "content": "new"}));
    let read = |path: &str| call("ReadFile", json!({"path": path}));
    let token = world.path("../kimi-cli/credentials/token");
    world.play(json!([[
        shell(&format!(
            "ln -s ~ out; ln -s {} /tmp/link; echo from-a-command > /tmp/note",
            token.display()
        )),
        write("inside"),
        write("asks/file"),
        write("out/outside"),
        write(".kimi/new"),
        write(".git/hooks/pre-commit"),
        read("/tmp/note"),
        read("/tmp/link"),
        read(token.to_str().unwrap()),
        read("/proc/self/environ"),
        call(
            "Grep",
            json!({"pattern": "hunter", "path": world.root, "output_mode": "content"})
        ),
        say("done"),
    ]]));
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert_eq!([world.read("inside"), world.read("asks/file")], ["new"; 2]);
    assert!(
        !world.has("../home/outside")
            && !world.has(".kimi/new")
            && !world.has(".git/hooks/pre-commit")
    );
    assert_eq!(turn.all("ApprovalRequest").len(), 2);
    assert_has(turn.results()[3], "under [sandbox]");
    assert_has(turn.results()[6], "from-a-command");
    assert!(
        turn.results()[7..]
            .iter()
            .all(|result| result["is_error"] == true),
        "{:#?}",
        turn.results()
    );
}

fn a_project_in_tmp_works_and_keeps_its_exit_codes(engine: Engine) {
    let world = World::new(engine, json!([]));
    world.configure(ON);
    let said = run_scripts(
        &world,
        &[
            "touch made; echo to-stderr > /dev/stderr; exit 7",
            "touch ../beside",
        ],
    );
    assert!(world.has("made") && !world.has("../beside"));
    assert_has(&said[0], "to-stderr");
    assert_has(&said[0], "7");
}

fn only_a_whole_line_of_exempt_commands_runs_outside(engine: Engine) {
    let world = World::outside_tmp(
        engine,
        json!([[
            shell("touch ../alone"),
            shell("touch ../chained; true"),
            shell("PATH=$PATH touch ../varied"),
            shell("cd . && touch ../piped /tmp/../dev/null 2>&1 | tail -1"),
            say("done")
        ]]),
    );
    world.configure(&format!(
        "{ON}approvals.rules = [{{ command = 'mkdir', action = 'ask' }}, {{ \
        command = 'touch', action = 'ask', sandbox = false }}]"
    ));
    let turn = world.daemon(&[]).prompt("[[0]]").ends("finished");
    assert!(world.has("../alone") && !world.has("../chained") && !world.has("../varied"));
    assert_has(
        turn.all("ApprovalRequest")[0],
        "It runs outside the sandbox.",
    );
    assert_eq!(were_confined(&world), [false, true, true, false]);
    assert_has(turn.results()[3], "its /tmp was the machine's");
}

fn nothing_outlives_a_killed_daemon(engine: Engine) {
    let world = World::outside_tmp(engine, json!([]));
    world.configure(ON);
    let mut daemon = world.daemon(&[]);
    daemon.begin_prompt("!setsid sleep 987 & touch began; sleep 987");
    wait_until("the command runs", || world.has("began"));
    daemon.signal(rustix::process::Signal::KILL);
    wait_until("nothing runs", || world.processes().is_empty());
}

on_both_kimis!(the_users_mcp_server_works);

fn the_users_mcp_server_works(engine: Engine) {
    let tool = if engine == Engine::KimiCli {
        "ping"
    } else {
        "mcp__mine__ping"
    };
    let world = World::new(engine, json!([[call(tool, json!({})), say("done")]]));
    world.configure(ON);
    let servers = json!({"mcpServers": {"mine": {"command": "bash", "args": ["-c", format!("exec node '{MCP_SERVER}'")]}}});
    let turn = world
        .daemon(&["--mcp-config", &servers.to_string()])
        .prompt("[[0]]")
        .ends("finished");
    assert_has(turn.results()[0], "pong");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_project_keeps_its_limits_wherever_it_lies() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.write("../wireward/config.toml", ON);
    let inside = |folder: &str, script: &str| {
        world.run(&["sandbox", "-w", folder, "--", "sh", "-ec", script])
    };
    for folder in ["../kimi-cli/skills/mine", "../wireward/mine"] {
        world.sh(&format!(
            "git init -q {folder}; echo hunter2 > {folder}/.env"
        ));
        inside(folder, "touch made").exits(0);
        for script in ["touch .git/hooks/pre-commit", "touch .kimi/new", "cat .env"] {
            inside(folder, script).exits(1);
        }
    }
    world.write("../home/worktrees/plain/file", "");
    let folder = "../home/worktrees/plain";
    inside(
        folder,
        "echo 'gitdir: .' > .git; echo ../.. > commondir; echo .git > gitdir",
    )
    .exits(0);
    inside(folder, "touch ~/outside").exits(1);
    world.sh("git init -q; git commit -q --allow-empty -m first; git worktree add -q ../linked; echo hunter2 > .env");
    inside("../linked", "cat '../my project/.env'").exits(1);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn no_mcp_server_can_be_planted_where_kimi_code_would_start_it() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.configure(&format!("{ON}log.checkpoints = true"));
    world.write(
        "../kimi-code/workspace-trust/wd_a",
        &json!({"root": world.project}).to_string(),
    );
    let said = run_scripts(
        &world,
        &["echo {} > .mcp.json", "touch .kimi-code/mcp.json"],
    );
    assert_has(&said[0], ".mcp.json read-only");
    assert_has(&said[1], ".kimi-code read-only");
    assert!(!world.has(".mcp.json") && !world.has(".kimi-code"));
    assert_eq!(world.logged("files_changed"), [json!({"files": []})]);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_planted_pointer_opens_no_other_repository() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.sh("rmdir .git; git init -q ../other; echo 'gitdir: ../other/.git' > .git");
    by_hand(&world, "touch ../other/.git/new").exits(1);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn rules_with_exceptions_hold_for_files_that_come_later() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    for name in [
        "deploy/prod",
        "deploy/README.md",
        "private/a",
        "private/public",
        "../home/notes/a",
        "sub/other",
    ] {
        world.write(name, name);
    }
    world.configure(&format!("{ON}sandbox.write = '~/.cache/new'\napprovals.rules = [{{ write = ['deploy/', \
        '!deploy/README.md'], action = 'ask' }}, {{ read = ['private/', '!private/public', '~/notes'], action = 'deny' }}]"));
    by_hand(
        &world,
        "echo a > deploy/README.md; cat deploy/prod private/public; touch ~/.cache/new/a",
    )
    .exits(0);
    for script in ["touch deploy/new", "cat private/a", "cat ~/notes/a"] {
        assert_ne!(by_hand(&world, script).code, Some(0), "{script}");
    }

    world.write("show.sh", "cat sub/.env");
    let mut daemon = world.daemon(&[]);
    daemon.prompt("!true").ends("finished");
    world.write("sub/.env", "hunter2");
    assert_has(
        daemon.prompt("!sh show.sh").results()[0],
        "The sandbox hides",
    );
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn the_proxy_serves_only_listed_hosts_and_the_log_has_the_others() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    let port = web_server();
    world.configure(&format!("{ON}sandbox.hosts = 'localhost'"));
    let fetch = |options: &str, host: &str| {
        format!("curl -sS --noproxy '' {options} http://{host}:{port}/a?b")
    };
    let said = run_scripts(
        &world,
        &[
            &fetch("", "localhost"),
            &fetch("--proxytunnel", "localhost"),
            &fetch("--proxytunnel", "example.org"),
        ],
    );
    assert_has(&said[0], "served");
    assert_has(&said[1], "served");
    assert_has(&said[2], "`hosts = [\"example.org\"]`");
    assert!(
        world
            .logged("sandbox")
            .contains(&json!({
                "type": "host_refused", "host": "example.org", "port": port, "config": "[sandbox]\nhosts = [\"example.org\"]",
            }))
    );
}

#[test]
#[ignore = "needs bubblewrap, Python and Node: run scripts/e2e.sh"]
fn everyday_tools_work_with_the_config_of_init() {
    let world = World::outside_tmp(Engine::Script, json!([]));
    world.write(
        "Cargo.toml",
        "[package]\nname = 'a'\nedition = '2021'\n[dependencies]\nitoa = '1'",
    );
    world.write("src/lib.rs", "#[test] fn serves() { std::net::TcpListener::bind(\"127.0.0.1:0\").unwrap(); itoa::Buffer::new(); }");
    world.write(
        "package.json",
        r#"{"name": "a", "version": "1.0.0", "scripts": {"test": "node -e 0"}}"#,
    );
    world.run(&["init"]).exits(0);
    let real_home = std::env::home_dir().unwrap();
    let folder = |name, usual| std::env::var_os(name).map_or(real_home.join(usual), Into::into);
    let cargo = format!(
        "CARGO_HOME={:?} RUSTUP_HOME={:?} cargo test --offline -q",
        folder("CARGO_HOME", ".cargo"),
        folder("RUSTUP_HOME", ".rustup")
    );
    let scripts = [
        &cargo,
        "npm test && npm pack",
        "python3 -c 'import asyncio, multiprocessing, pty; asyncio.run(asyncio.sleep(0)); multiprocessing.Manager().dict(); pty.openpty()'",
        "python3 -m http.server -b 127.0.0.1 8123 >/dev/null 2>&1 & true",
        "curl -sS --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8123/package.json",
    ];
    for said in run_scripts(&world, &scripts) {
        assert_has(said, "executed successfully");
    }
}

#[test]
fn without_bubblewrap_on_runs_nothing_and_auto_asks() {
    let world = World::script();
    let without = |args: &[&str]| {
        let mut command = world.wireward(args);
        command.env("PATH", "/nowhere");
        command
    };
    let cure = if cfg!(target_os = "linux") {
        "apt install bubblewrap"
    } else {
        "needs Linux"
    };
    world.configure("sandbox.mode = 'auto'");
    let mut daemon = Daemon::start(&mut without(&[]));
    for _ in 0..2 {
        assert_eq!(
            daemon
                .prompt("!echo a")
                .ends("finished")
                .all("ApprovalRequest")
                .len(),
            1
        );
    }
    assert_eq!(daemon.close().stderr.matches(cure).count(), 1);
    assert_eq!(
        world.logged("sandbox"),
        vec![json!({"type": "command", "confined": false}); 2]
    );
    assert_has(Ran::of(&mut without(&["check"]), "").exits(0).stdout, cure);

    assert_has(
        Ran::of(
            &mut without(&["run", "--sandbox", "--yolo", "!echo > ran"]),
            "",
        )
        .exits(3)
        .stderr,
        cure,
    );
    assert_has(
        Ran::of(
            &mut without(&["sandbox", "/bin/sh", "-c", "echo > ran"]),
            "",
        )
        .exits(1)
        .stderr,
        cure,
    );
    assert!(!world.has("ran"));
}

#[test]
#[cfg(target_os = "linux")]
fn refused_namespaces_are_named_and_the_strictest_mode_wins() {
    let world = World::script();
    let stand_in = world.executable(
        "../bin/bwrap",
        "#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2; exit 1",
    );
    world.write("../wireward/config.toml", "sandbox.mode = 'on'");
    world.configure("sandbox.mode = 'off'");
    for (args, code) in [
        (&["run", "--yolo", "hello"][..], 3),
        (&["sandbox", "--", "sh", "-c", ":"], 1),
    ] {
        let said = Ran::of(
            world.wireward(args).env("PATH", stand_in.parent().unwrap()),
            "",
        )
        .exits(code)
        .stderr;
        assert_has(&said, "No permissions to create new namespace");
        assert_has(&said, "AppArmor");
    }
}

/// Says for each command in the log whether it was confined.
fn were_confined(world: &World) -> Vec<bool> {
    world
        .logged("sandbox")
        .iter()
        .filter_map(|record| record["confined"].as_bool())
        .collect()
}
