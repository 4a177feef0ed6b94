//! `run`, `log`, `check`, `init`, `info`, `completions`, and finding the engine.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

on_every_engine!(a_policy_change_is_tried_on_a_past_session);

#[test]
fn run_shows_the_turn_and_its_exit_code_tells_how_it_ended() {
    let world = World::script();
    world.configure(
        &[
            hook(
                "UserPromptSubmit",
                "echo no fruit; exit 1",
                "matcher = 'tangerine'",
            ),
            hook("PreToolUse", "true", ""),
        ]
        .concat(),
    );
    assert_eq!(world.run(&["run", "hello"]).exits(0).stdout, "hello\n");
    let ran = world
        .run(&["run", "--yolo", "!printf '\\033[2Jout'"])
        .exits(0)
        .stdout;
    [
        "● Shell printf",
        "✓ allowed PreToolUse Shell",
        r"→ \u{1b}[2Jout",
    ]
    .iter()
    .for_each(|part| assert_has(&ran, part));
    assert!(!ran.contains('\u{1b}'));
    assert_has(
        world.run(&["run", "!touch ran"]).exits(0).stdout,
        "no terminal",
    );
    assert!(!world.has("ran"));
    assert_has(
        world.run(&["run", "a tangerine"]).exits(3).stdout,
        "no fruit",
    );
    assert_has(
        world.run(&["run", "--json", "hi"]).exits(0).stdout,
        r#"{"type":"Result","payload":{"status":"finished""#,
    );
    world.run(&["run", "--session", "../x", "hi"]).exits(2);
    assert_has(
        Ran::of(
            world
                .wireward(&["run", "--engine-cmd", "no-such-kimi", "hi"])
                .env_remove("WIREWARD_SCRIPT"),
            "",
        )
        .exits(1)
        .stderr,
        "npm install",
    );

    let mut waiting = world
        .wireward(&["run", "--yolo", "!touch began; sleep 308"])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the command runs", || world.has("began"));
    kill_process(Pid::from_child(&waiting), Signal::INT).unwrap();
    assert_eq!(waiting.wait().unwrap().code(), Some(130));
    world.wait_until_none_runs("");
}

#[test]
fn log_shows_sums_up_reports_and_prunes() {
    let sly = "</code><script>alert(1)</script>";
    let world = World::new(
        Engine::Script,
        json!([[
            shell(&format!("echo '{sly}'")),
            shell("echo fine"),
            say(sly)
        ]]),
    );
    world.configure(&hook(
        "PreToolUse",
        "! grep -o '<script>'  >&2 || exit 2",
        "",
    ));
    world
        .run(&["run", "--yolo", "--session", "first", sly])
        .exits(0);
    let shown = world.run(&["log", "show"]).exits(0).stdout;
    [
        "✗ blocked PreToolUse Shell",
        "so it did not run",
        "✓ approved Shell by chaos",
        "→ fine",
        "turn finished",
    ]
    .iter()
    .for_each(|part| assert_has(&shown, part));
    assert_eq!(
        world
            .run(&["log", "show", "fir", "--kind", "hook_resolved", "--json"])
            .stdout
            .lines()
            .count(),
        2
    );
    let hook = &world.run(&["log", "stats", "--json"]).json()["hooks"][0];
    assert_eq!(
        json!([hook["runs"], hook["refusals"], hook["failures"]]),
        json!([2, 1, 0])
    );
    assert!(
        hook["p95_ms"].as_f64() >= hook["p50_ms"].as_f64() && hook["p50_ms"].as_f64() > Some(0.0)
    );
    world.run(&["log", "report", "-o", "report.html"]).exits(0);
    let page = world.read("report.html");
    assert!(
        page.contains("row blocked")
            && page.contains("&lt;script&gt;")
            && !page.contains("<script")
            && !page.contains("://")
    );

    let mut follow = world
        .wireward(&["log", "show", "first", "--follow"])
        .stdout(std::fs::File::create(world.path("followed")).unwrap())
        .spawn()
        .unwrap();
    let mut open = world.daemon(&["--session", "first"]);
    open.call("hook", json!({"event": "Stop"}));
    wait_until("the new record is shown", || {
        world.read("followed").matches("allowed").count() > shown.matches("allowed").count()
    });
    follow.kill().and_then(|()| follow.wait()).unwrap();

    world.run(&["run", "--session", "second", "hi"]).exits(0);
    let pruned = |args: &[&str]| {
        Ran::of(
            world
                .wireward(&["log", "prune", "--json", "--older-than"])
                .args(args),
            "",
        )
        .exits(0)
        .json()["pruned"]
            .clone()
    };
    assert_eq!(
        [
            pruned(&["1d"]),
            pruned(&["0s", "--dry-run"]),
            pruned(&["0s"]),
            pruned(&["0s"])
        ],
        [json!([]), json!(["second"]), json!(["second"]), json!([])]
    );
    assert_has(
        world.run(&["log", "show", "second"]).exits(1).stderr,
        "no session",
    );
}

#[test]
fn init_overwrites_nothing_and_trusts_only_what_it_wrote() {
    let world = World::script();
    assert_eq!(world.run(&["init", "--json"]).json()["trusted"], true);
    assert_has(world.run(&["check"]).exits(0).stdout, "No faults");
    let foreign = World::script();
    foreign.executable(".kimi/hooks/notify.sh", "#!/bin/sh\ntouch marker\n");
    let done = foreign.run(&["init", "--json"]).json();
    assert_eq!(
        (&done["kept"], &done["trusted"]),
        (&json!([".kimi/hooks/notify.sh"]), &json!(false))
    );
    assert_has(foreign.read(".kimi/hooks/notify.sh"), "marker");
    world.write("inner/file", "");
    assert_has(
        world.run(&["init", "--work-dir", "inner"]).exits(0).stderr,
        "no longer apply",
    );
}

#[test]
fn check_says_what_the_machine_lacks_with_each_cure() {
    let world = World::script();
    let check = |kimi: &str| {
        world.executable("../bin/kimi", &format!("#!/bin/sh\n{kimi}\n"));
        let mut command = world.wireward(&["check", "--engine", "kimi-code"]);
        Ran::of(
            command
                .env_remove("WIREWARD_SCRIPT")
                .env("PATH", world.path("../bin")),
            "",
        )
        .exits(0)
        .stdout
    };
    let shown = check("exit 1");
    for part in [
        "It needs Node 22.19",
        "Install git.",
        "something is missing",
    ] {
        assert_has(&shown, part);
    }
    assert_has(
        shown,
        if cfg!(target_os = "linux") {
            "apt install bubblewrap"
        } else {
            "it needs Linux"
        },
    );
    assert_has(check("echo 2.1.0"), "has no model. Run `wireward login`.");
}

#[test]
fn check_lists_every_fault_with_its_line_and_runs_nothing() {
    let world = World::script();
    world.write("plain.sh", "#!/bin/sh\n");
    world.executable("bare.sh", "exit 0\n");
    world.add_to_kimis_config(&hook("Stop", "/moved/wireward hook", ""));
    let hooks = [
        hook("PreToolUse", "touch marker", "matcher = '('"),
        hook("PreToolUse", "./gone.sh", "matcher = 'shell'"),
        hook("Stop", "./plain.sh", ""),
        hook("Stpo", "x", "timout = 1"),
        hook("PreToolUse", "./bare.sh", "matcher = 'my_own_tool'"),
    ];
    world.write(".kimi/config.toml", &hooks.concat());
    let survey = world.run(&["check", "--json"]).exits(1).json();
    let listed = |list: &Value| {
        list.as_array()
            .unwrap()
            .iter()
            .map(|fault| format!("{} {} {}\n", fault["line"], fault["problem"], fault["cure"]))
            .collect::<String>()
    };
    for part in [
        r#"4 "its matcher `(`"#,
        "gone.sh is missing",
        "chmod +x",
        "does not start with a #! line",
        "/moved/wireward, which is gone",
        r#"8 "`shell` fits no known tool" "did you mean `Shell`?"#,
        r#"14 "unknown event `Stpo`" "did you mean `Stop`?"#,
        r#"16 "unknown key `timout`"#,
    ] {
        assert_has(listed(&survey["errors"]), part);
    }
    assert_has(
        listed(&survey["warnings"]),
        "`my_own_tool` fits no known tool",
    );
    assert_eq!(survey["hooks"][0]["trust"], "untrusted");
    assert!(!world.has("marker"));
}

#[test]
fn trust_warns_of_a_guard_that_would_never_fire() {
    let world = World::script();
    world.write(
        ".kimi/config.toml",
        &format!("command = './guard.sh'\n{}", rule("deny", "shell", "")),
    );
    let warnings = world.run(&["trust"]).exits(0).stderr;
    ["put `[[hooks]]` above it", "did you mean `Shell`?"]
        .iter()
        .for_each(|part| assert_has(&warnings, part));
}

#[test]
fn a_newcomers_slips_get_their_cure() {
    let world = World::script();
    assert_has(world.run(&["-p", "hi"]).stderr, "wireward run");
    let kimi = world.executable("my kimi", "#!/bin/sh\n");
    let mut run = world.wireward(&["run", "--engine-cmd", kimi.to_str().unwrap(), "hi"]);
    assert_has(
        Ran::of(run.env_remove("WIREWARD_SCRIPT"), "")
            .exits(1)
            .stderr,
        "split at spaces",
    );
    assert_has(
        world.run(&["log", "show", "--kind", "hook_resolve"]).stderr,
        "no record of the kind",
    );
}

#[test]
fn check_fires_one_event() {
    let world = World::script();
    world.run(&["init"]).exits(0);
    let fire = |input| {
        world.run(&[
            "check",
            "--event",
            "PreToolUse",
            "--target",
            "WriteFile",
            "--input",
            input,
        ])
    };
    assert_has(
        fire(r#"{"path": ".env"}"#).exits(1).stdout,
        "`secrets` preset",
    );
    fire(r#"{"tool_input": {"path": "a.txt"}}"#).exits(0);
    assert_has(fire("{oops").exits(2).stderr, "--input");
    assert_eq!(world.run(&["log", "list", "--json"]).json(), json!([]));
}

fn a_policy_change_is_tried_on_a_past_session(engine: Engine) {
    let world = World::new(
        engine,
        json!([[shell("echo a >> ran"), shell("echo b >> ran"), say("ok")]]),
    );
    world
        .run(&["run", "--yolo", "--session", "past", "[[0]]"])
        .exits(0);
    let log = std::fs::read(world.log_path()).unwrap();
    for session in [&["past"][..], &["pa"], &["latest"], &[]] {
        assert_has(
            world
                .run(&[&["check", "--against"], session].concat())
                .exits(0)
                .stdout,
            "0 of 3 verdict(s)",
        );
    }
    world.write(
        ".kimi/config.toml",
        &[
            rule("deny", "Shell", "echo b"),
            hook("UserPromptSubmit", "exit 2", ""),
        ]
        .concat(),
    );
    assert_has(
        world.run(&["check", "--against", "past"]).exits(1).stderr,
        "--trust-project",
    );
    let changes = world
        .run(&["check", "--against", "past", "--trust-project", "--json"])
        .exits(1)
        .json()["changes"]
        .clone();
    let changes: Value = changes
        .as_array()
        .unwrap()
        .iter()
        .map(|change| {
            json!([
                change["event"],
                change["subject"],
                change["was"],
                change["now"]
            ])
        })
        .collect();
    assert_eq!(
        changes,
        json!([
            ["UserPromptSubmit", "", "allow", "block"],
            ["PreToolUse", "echo b >> ran", "allow", "block"]
        ])
    );
    assert_eq!(
        (
            world.read("ran").as_str(),
            std::fs::read(world.log_path()).unwrap()
        ),
        ("a\nb\n", log)
    );
    world
        .run(&["run", "refused, as the edit is not trusted"])
        .exits(3);
    assert_has(
        world
            .run(&["check", "--against", "--trust-project"])
            .exits(1)
            .stdout,
        "in session past",
    );
}

#[test]
fn the_engine_is_told_from_its_file_or_asked_once() {
    let world = World::script();
    let engine = |command: &str| {
        Ran::of(
            world
                .wireward(&["check", "--json", "--engine-cmd", command])
                .env_remove("WIREWARD_SCRIPT"),
            "",
        )
        .json()["engine"]
            .clone()
    };
    world.executable(
        "../venv/bin/kimi",
        "#!/bin/false\nfrom kimi_cli.__main__ import main\n",
    );
    assert_eq!(engine("../venv/bin/kimi")["name"], "kimi-cli");
    world.write(
        "../venv/lib/python3.12/site-packages/kimi_cli/deprecation.py",
        "",
    );
    assert_has(engine("../venv/bin/kimi"), "only prints a notice");
    world.executable(
        "../node_modules/@moonshot-ai/kimi-code/dist/main.mjs",
        "#!/bin/false\n",
    );
    assert_eq!(
        engine("../node_modules/@moonshot-ai/kimi-code/dist/main.mjs")["name"],
        "kimi-code"
    );
    world.executable("wrapper", "#!/bin/sh\necho >> asked; echo 2.1.0\n");
    // `check` starts Kimi each time, so it is the daemon's starts that are counted.
    for _ in 0..2 {
        let mut daemon = world.wireward(&["--engine-cmd", "./wrapper"]);
        Ran::of(daemon.env_remove("WIREWARD_SCRIPT"), "").exits(0);
    }
    assert_eq!(world.read("asked"), "\n");
    assert_eq!(engine("./wrapper")["name"], "kimi-code");
    std::os::unix::fs::symlink(WIREWARD, world.path("kimi")).unwrap();
    assert_eq!(engine("./kimi")["name"], "none");
    world.executable(
        "broken",
        "#!/bin/sh\necho no module named kimi >&2; exit 1\n",
    );
    let mut check = world.wireward(&["check", "--engine-cmd", "./broken"]);
    let refused = Ran::of(check.env_remove("WIREWARD_SCRIPT"), "");
    assert_has(&refused.stdout, "no module named kimi");
    assert_has(&refused.stdout, "--engine kimi-cli");
}

#[test]
fn kimis_own_subcommands_are_handed_on_and_its_other_interfaces_refused() {
    let world = World::script();
    world.executable("kimi", "#!/bin/sh\necho \"$@\"; exit 7\n");
    assert_eq!(
        Ran::of(
            world
                .wireward(&["mcp", "test", "--json"])
                .env("WIREWARD_ENGINE_CMD", "./kimi -x"),
            ""
        )
        .exits(7)
        .stdout,
        "-x mcp test --json\n"
    );
    assert_has(
        world.run(&["chekc"]).exits(2).stderr,
        "did you mean `check`?",
    );
    for args in [
        &["--print"][..],
        &["--session"],
        &["--continue", "--session", "s"],
        &["--work-dir", "gone"],
        &["--mcp-config", "{}"],
    ] {
        assert_has(world.run(args).exits(2).stderr, args[0]);
    }
    let info = world.run(&["info", "--json"]).exits(0);
    assert_eq!(
        (&info.json()["wire_protocol_version"], info.stderr.as_str()),
        (&json!("1.10"), "")
    );
    assert_has(
        world.run(&["completions", "bash"]).exits(0).stdout,
        "--older-than",
    );
}

#[test]
fn a_required_sandbox_is_never_handed_to_kimis_own_acp() {
    let world = World::script();
    world.executable("kimi", "#!/bin/sh\ntouch started\n");
    world.configure("sandbox.mode = 'on'");
    let mut acp = world.wireward(&["--engine", "kimi-cli", "--engine-cmd", "./kimi", "acp"]);
    let refused = Ran::of(acp.env_remove("WIREWARD_SCRIPT"), "");
    assert!(
        refused.code != Some(0) && !world.has("started"),
        "{}",
        refused.stderr
    );
    assert_has(refused.stderr, "Kimi Code");
}
