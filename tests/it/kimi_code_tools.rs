//! Kimi Code's tools, files and servers work as they do without wireward.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::support::*;

const PIXEL: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";

fn world(turns: Value) -> World {
    World::new(Engine::KimiCode, turns)
}

/// Returns the first path in what the model has heard that matches `pattern`.
fn path_heard(world: &World, pattern: &str) -> String {
    let pattern = regex::Regex::new(&format!(r#"/[^\s"\\]*{pattern}"#)).unwrap();
    pattern
        .find(&world.model.heard())
        .unwrap()
        .as_str()
        .to_owned()
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn commands_report_their_output_exit_code_and_timeout() {
    let world = world(json!([[
        shell("echo out; echo err >&2; printf '\\346\\227'; sleep 0.6; printf '\\245\\n'; exit 3"),
        call(
            "Shell",
            json!({"command": "pwd; read line; echo $? $TERM", "cwd": "it's/./here/"})
        ),
        shell("seq 1000000"),
        shell("yes"),
        call("Shell", json!({"command": "sleep 331", "timeout": 1})),
    ]]));
    world.write("it's/here/file", "");
    let turn = world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    let results = turn.results();
    assert_eq!(
        results[0]["output"],
        "out\nerr\n日\nCommand failed with exit code: 3."
    );
    assert_eq!(
        results[1]["output"],
        format!("{}\n1 dumb\n", world.path("it's/here").display())
    );
    assert_has(&results[2]["output"], "1000000");
    assert_eq!(results[3]["is_error"], true);
    assert_has(&results[3]["output"], "16 MiB");
    assert_has(&results[4]["output"], "task_id");
    assert_has(json!(world.logged("wire_event")), "exit code: 3");

    let all_numbers: String = (1..=1_000_000)
        .map(|number| format!("{number}\n"))
        .collect();
    let saved = Ran::of(
        world.command("sh").args([
            "-c",
            "find ../kimi-code/sessions -type f -size +6000k -size -7000k -exec cat {} +",
        ]),
        "",
    );
    assert!(saved.stdout.starts_with(&all_numbers));
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn files_keep_their_bytes_modes_and_links() {
    let edit = |path, old| {
        call(
            "StrReplaceFile",
            json!({"path": path, "edit": {"old": old, "new": "new"}}),
        )
    };
    let append = call(
        "WriteFile",
        json!({"path": "sub/deep/log", "content": "line\n", "mode": "append"}),
    );
    let tail = call(
        "ReadFile",
        json!({"path": "sub/deep/log", "line_offset": -2, "n_lines": 1}),
    );
    let world = world(json!([[
        edit("link", "old"),
        edit("latin", "caf"),
        append,
        append,
        tail
    ]]));
    let script = world.write("script", "\u{feff}old\r\nline\r\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o750)).unwrap();
    symlink("script", world.path("link")).unwrap();
    fs::write(world.path("latin"), b"caf\xE9 au lait, and more text").unwrap();
    world.write("sub/AGENTS.md", "Instructions");
    // This is how a linked worktree looks.
    fs::remove_dir(world.path(".git")).unwrap();
    world.write(".git", "gitdir: /elsewhere\n");

    let turn = world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert_eq!(
        turn.results()
            .iter()
            .map(|result| &result["is_error"])
            .collect::<Vec<_>>(),
        [false, true, false, false, false]
    );
    assert_eq!(world.read("script"), "\u{feff}new\r\nline\r\n");
    assert_eq!(mode_of(&script), 0o750);
    assert_eq!(
        fs::read(world.path("latin")).unwrap(),
        b"caf\xE9 au lait, and more text"
    );
    assert_eq!(world.read("sub/deep/log"), "line\nline\n");
    assert_has(world.model.heard(), "sub/AGENTS.md");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn the_plans_path_holds_after_a_resume_and_an_append_to_it_is_judged() {
    let world = world(json!([]));
    world.configure(&hook(
        "PreToolUse",
        "! grep -q forbidden || exit 2",
        "matcher = 'WriteFile'",
    ));
    let start = || {
        let mut daemon = world.daemon(&["--plan", "--session", "s"]);
        daemon.initialize(json!({"capabilities": {"supports_plan_mode": true}}));
        daemon
    };
    let mut first = start();
    first.prompt("plan it").ends("finished");
    first.close().exits(0);
    let plan = path_heard(&world, r"/plans/[\w-]+\.md");
    let append = |content| {
        call(
            "WriteFile",
            json!({"path": plan, "content": content, "mode": "append"}),
        )
    };
    world.play(json!([[append("step one"), append("forbidden")]]));
    let mut second = start();
    second.prompt("[[0]]").ends("finished");
    assert_eq!(fs::read_to_string(&plan).unwrap(), "step one");
    second
        .call("set_plan_mode", json!({"enabled": false}))
        .ends("ok");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn a_skill_reads_its_files_and_what_a_hook_stores_survives_a_crash() {
    let world = world(json!([[call("Skill", json!({"skill": "demo"}))]]));
    world.write(
        "../elsewhere/SKILL.md",
        "---\nname: demo\ndescription: A demo\n---\nRead ${KIMI_SKILL_DIR}/notes.md\n",
    );
    world.write("../elsewhere/notes.md", "THE NOTES");
    fs::create_dir(world.path("../skills")).unwrap();
    symlink("../elsewhere", world.path("../skills/demo")).unwrap();
    world.add_to_kimis_config(&hook(
        "Stop",
        r#"cd "$KIMI_CODE_HOME"; mkdir -p diary; echo turn >> diary/turns"#,
        "",
    ));
    let mut daemon = world.daemon(&["--skills-dir", "../skills"]);
    daemon.prompt("[[0]]").ends("finished");
    world.play(json!([
        [],
        [call(
            "ReadFile",
            json!({"path": path_heard(&world, "/notes.md")})
        )]
    ]));
    assert_has(
        &daemon.prompt("[[1]]").ends("finished").results()[0]["output"],
        "THE NOTES",
    );
    daemon.signal(rustix::process::Signal::KILL);
    world.wait_until_none_runs("");

    let mut next = world.daemon(&[]);
    next.prompt("hello").ends("finished");
    next.close().exits(0);
    assert_eq!(world.read("../kimi-code/diary/turns"), "turn\nturn\nturn\n");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn odd_schemas_images_a_servers_folder_and_a_long_tmpdir_work() {
    let world = world(json!([[
        call("any_value", json!({"v": 1})),
        call("mcp__mine__ping", json!({}))
    ]]));
    fs::copy(MCP_SERVER, world.write("tools/server.mjs", "")).unwrap();
    let server = json!({"mcpServers": {"mine": {"command": "node", "args": ["server.mjs"], "cwd": "tools"}}});
    let long = world.write(&format!("../{}/file", "t".repeat(120)), "");
    let mut command = world.wireward(&["--yolo", "--mcp-config", &server.to_string()]);
    command
        .env("TMPDIR", long.parent().unwrap())
        .env("KIMI_MODEL_CAPABILITIES", "image_in");
    let mut daemon = Daemon::start(&mut command);
    let parameters = json!({"properties": {"v": true, "never": false, "deep": {"type": "array", "items": true}}, "required": null});
    daemon.initialize(json!({"external_tools": [{"name": "any_value", "description": "d", "parameters": parameters}]}));
    let image = |url: &str| json!({"type": "image_url", "image_url": {"url": url}});
    let output = [
        image(&format!("data:image/png;base64,{PIXEL}")),
        image("https://example.org/chart.png"),
    ];
    let returned = json!({"is_error": false, "output": output, "message": "", "display": []});
    let turn = daemon.prompt_with("[[0]]", |_| Some(json!({"return_value": returned})));
    assert_eq!(turn.ends("finished").results()[1]["output"], "pong");
    assert_has(world.model.heard(), PIXEL);
    assert_has(world.model.heard(), "https://example.org/chart.png");
}

#[test]
#[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
fn an_edit_beside_a_read_never_writes_a_mask() {
    let together = |offset: i64, old: &str| {
        let read = call("ReadFile", json!({"path": "app.py", "line_offset": offset}));
        let edit = call(
            "StrReplaceFile",
            json!({"path": "app.py", "edit": {"old": old, "new": "new"}}),
        );
        json!({"calls": [read["calls"][0], edit["calls"][0]]})
    };
    let world = world(json!([[together(1, "first"), together(-2, "second")]]));
    let secret = "a7Kq93mZx41PwL58";
    world.write(".env", &format!("API_KEY={secret}\n"));
    world.write("app.py", &format!("{secret}\nfirst\nsecond\n"));
    world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert!(
        world
            .read("app.py")
            .starts_with(&format!("{secret}\nnew\n")),
        "{}",
        world.read("app.py")
    );
    assert!(!world.model.heard().contains(secret));
}
