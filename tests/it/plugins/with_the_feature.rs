use wireward::plugins::Plugins;

use super::{plugin, with_the_example_guard};
use crate::support::*;

on_every_engine!(a_plugin_blocks_a_real_call);
on_both_kimis!(the_model_receives_what_a_pdk_plugin_has_masked);

/// A module with these exports. In a body, `<text>` stands for an Extism block that holds the text.
fn module(imports: &str, exports: &[(&str, &str)]) -> String {
    let mut data = String::new();
    let texts = regex::Regex::new("<(.*?)>").unwrap();
    let mut functions = String::new();
    for (name, body) in exports {
        let body = texts.replace_all(body, |found: &regex::Captures| {
            data.push_str(&found[1]);
            format!(
                "(call $text (i32.const {}) (i32.const {}))",
                data.len() - found[1].len(),
                found[1].len()
            )
        });
        functions.push_str(&format!(
            "(func (export \"{name}\") (result i32) {body} (i32.const 0))\n"
        ));
    }
    format!(
        r#"{}{imports}{}(data (i32.const 0) {data:?}){functions})"#,
        include_str!("imports.wat"),
        include_str!("helpers.wat")
    )
}

fn world_with(exports: &[(&str, &str)], settings: &str, turns: Value) -> World {
    let world = World::new(Engine::Script, turns);
    world.write("mine.wat", &module("", exports));
    world.configure(&plugin("mine.wat", settings));
    world
}

fn a_plugin_blocks_a_real_call(engine: Engine) {
    let world = with_the_example_guard(
        engine,
        json!([[shell("rm -rf keep"), shell("touch fine"), say("ok")]]),
    );
    world.write("keep/file", "");
    let turn = world.daemon(&["--yolo"]).prompt("[[0]]").ends("finished");
    assert_has(&turn.results()[0]["message"], "hard to undo");
    assert!(world.has("keep/file") && world.has("fine"));
    let row = &world.run(&["log", "stats", "--json"]).json()["hooks"][0];
    assert_eq!(
        json!([row["name"], row["kind"], row["runs"], row["refusals"]]),
        json!(["guard", "plugin", 2, 1])
    );
}

fn the_model_receives_what_a_pdk_plugin_has_masked(engine: Engine) {
    let secret = "hf_madeUpMadeUpMadeUp00";
    let world = World::new(
        engine,
        json!([
            [call("vault", json!({})), say("ok")],
            [shell("cat secret"), say("ok")]
        ]),
    );
    world.write("secret", secret);
    world.configure(&plugin(
        &format!("{}/mask-secrets.wasm", installed("E2E_PLUGINS")),
        "",
    ));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.initialize(
        json!({"external_tools": [{"name": "vault", "description": "", "parameters": {"type": "object"}}]}),
    );
    let result = json!({"is_error": false, "output": format!("clé:\n{secret}"), "message": "", "display": []});
    let turn = daemon
        .prompt_with("[[0]]", |request| {
            Some(json!({"tool_call_id": request["id"], "return_value": result}))
        })
        .ends("finished");
    assert_eq!(turn.results()[0]["output"], "clé:\n[MASKED]");
    assert!(world.model.heard().contains("[MASKED]") && !world.model.heard().contains(secret));
    assert_eq!(daemon.prompt("[[1]]").results()[0]["output"], "[MASKED]");
    assert!(
        !std::fs::read_to_string(world.log_path())
            .unwrap()
            .contains(secret)
    );
    assert_eq!(
        world
            .logged("plugin")
            .iter()
            .filter(|record| record["message"] == "masked 1 secret(s)")
            .count(),
        2
    );
}

#[test]
fn each_fault_blocks_by_name_and_the_next_call_works() {
    for (fault, cause) in [
        ("unreachable", "unreachable"),
        ("(loop $ever (br $ever))", "timed out"),
        (
            "(loop $ever (drop (memory.grow (i32.const 64))) (br $ever))",
            "memory limit",
        ),
        (
            "(call $say <not json>) (return (i32.const 0))",
            "not the expected JSON",
        ),
        (
            r#"(call $say <{"block":"yes"}>) (return (i32.const 0))"#,
            "not the expected JSON",
        ),
        ("(return (i32.const 0))", "not the expected JSON"),
    ] {
        // It misbehaves on a long input only.
        let body = format!(
            "(if (i64.gt_u (call $input_length) (i64.const 200)) (then {fault})) (call $say <{{}}>)"
        );
        for (on_error, action) in [("block", "block"), ("allow", "allow")] {
            let world = world_with(
                &[("on_tool_call", &body)],
                &format!("timeout = 1\non_error = '{on_error}'"),
                json!([]),
            );
            let mut daemon = world.daemon(&[]);
            let verdict = daemon.hook(
                "PreToolUse",
                "Shell",
                json!({"tool_input": {"command": "x".repeat(200)}}),
            );
            assert!(
                verdict.0 == action
                    && verdict.1.contains("plugin `mine`")
                    && verdict.1.contains(cause),
                "{fault}: {verdict:?}"
            );
            assert_eq!(
                daemon.hook("PreToolUse", "Shell", json!({})),
                ("allow".into(), String::new())
            );
        }
    }
}

#[test]
fn memory_cannot_creep_past_its_limit_over_many_calls() {
    let body = "(if (i32.lt_s (memory.grow (i32.const 48)) (i32.const 0)) (then unreachable)) (call $say <{}>)";
    let world = world_with(&[("on_tool_call", body)], "memory_mb = 8", json!([]));
    let mut daemon = world.daemon(&[]);
    assert_eq!(
        [(); 4].map(|()| daemon.hook("PreToolUse", "Shell", json!({})).0),
        ["allow", "allow", "block", "allow"]
    );
}

#[test]
fn a_module_that_does_not_load_blocks_by_name() {
    let other_host_function = module(
        r#"(import "extism:host/user" "oxi_exec" (func (param i64) (result i64)))"#,
        &[],
    );
    for (content, cause) in [
        ("\0asm corrupt", "does not load"),
        (other_host_function.as_str(), "oxi_exec"),
    ] {
        let world = World::script();
        world.write("bad.wasm", content);
        world.configure(&plugin("bad.wasm", ""));
        let mut daemon = world.daemon(&[]);
        for _ in 0..2 {
            let (action, reason) = daemon.hook("PreToolUse", "Shell", json!({}));
            assert!(
                action == "block" && reason.contains("plugin `bad`") && reason.contains(cause),
                "{reason}"
            );
        }
        assert_has(world.run(&["check"]).exits(1).stdout, cause);
    }
}

#[test]
fn plugins_are_trusted_cached_and_run_under_wireward_hook() {
    let world = with_the_example_guard(Engine::Script, json!([]));
    let fire = |command| {
        Ran::of(
            &mut world.wireward(&["hook"]),
            &json!({"hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": {"command": command}})
                .to_string(),
        )
    };
    assert_has(fire("git push --force").exits(2).stderr, "hard to undo");
    fire("git push").exits(0);
    assert!(world.has("../wireward/cache/plugins/modules"));
    assert_eq!(
        world.run(&["check", "--json"]).exits(0).json()["plugins"][0]["name"],
        "guard"
    );
    world.write("guard.wat", "(module)");
    assert_has(fire("git push").exits(2).stderr, "guard.wat has changed");
}

#[test]
fn a_looping_observer_holds_up_nothing_and_its_drops_are_logged() {
    let world = world_with(
        &[("on_agent_event", "(loop $ever (br $ever))")],
        "timeout = 300",
        json!([[{"text": "w", "repeat": 5000}]]),
    );
    let mut daemon = world.daemon(&[]);
    assert_eq!(daemon.prompt("go").ends("finished").text().len(), 5000);
    daemon.close().exits(0);
    let dropped = world.run(&["log", "stats", "--json"]).json()["plugin_events_dropped"]
        .as_u64()
        .unwrap();
    assert!((5003..=5004).contains(&dropped), "{dropped}");
}

#[test]
fn notifications_reach_hooks_and_messages_reach_the_model() {
    let exports = [
        (
            "init",
            r#"(call $send <{"content":"read the style guide"}>) (call $say <{"name":"coach"}>)"#,
        ),
        (
            "on_tool_call",
            r#"(call $notify <{"message":"saw a call"}>) (call $send <{"content":"and run the tests"}>) (call $say <{}>)"#,
        ),
        (
            "on_tool_result",
            r#"(call $say <{"content":"rewritten","is_error":true}>)"#,
        ),
        ("on_session_shutdown", "(call $log <goodbye>)"),
    ];
    // A steer that comes after the turn's last step waits for the next prompt, so the command outlasts its judging.
    let hooks = hook("Notification", "cat > notified", "")
        + &hook(
            "UserPromptSubmit",
            "! grep -q run.the.tests || touch steered",
            "",
        );
    let line =
        "until test -e steered; do sleep 0.1; done; sleep 0.3; echo original-output | tr - _";
    let world = world_with(&exports, &hooks, json!([[shell(line)]]));
    let mut daemon = world.daemon(&["--yolo"]);
    daemon.initialize(json!({}));
    wait_until("the plugin has loaded", || {
        !world.logged("plugin").is_empty()
    });
    let turn = daemon.prompt("go").ends("finished");
    assert_eq!(
        turn.all("TurnBegin")[0]["user_input"],
        json!([{"type": "text", "text": "read the style guide"}, {"type": "text", "text": "go"}])
    );
    assert_eq!(
        turn.all("SteerInput"),
        [&json!({"user_input": "and run the tests"})]
    );
    assert_eq!(
        (&turn.results()[0]["output"], &turn.results()[0]["is_error"]),
        (&json!("rewritten"), &json!(true))
    );
    daemon.close().exits(0);
    assert_has(
        world.read("notified"),
        r#""title":"coach","body":"saw a call","severity":"info""#,
    );
    assert!(
        world
            .logged("plugin")
            .contains(&json!({"type": "log", "extension": "coach", "message": "goodbye"}))
    );
    assert!(
        !std::fs::read_to_string(world.log_path())
            .unwrap()
            .contains("original_output")
    );
}

#[test]
fn files_and_hosts_need_a_grant() {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let fetch = format!(
        r#"(drop (call $http <{{"url":"http://{}/"}}> (i64.const 0))) (call $say <{{}}>)"#,
        server.server_addr()
    );
    std::thread::spawn(move || {
        server
            .recv()
            .unwrap()
            .respond(tiny_http::Response::empty(200))
    });
    let list =
        "(if (call $prestat (i32.const 3) (i32.const 4096)) (then unreachable)) (call $say <{}>)";
    for (body, grant) in [
        (fetch.as_str(), "allowed_hosts = ['127.0.0.1']"),
        (list, "allowed_paths = { 'ro:.' = '/project' }"),
    ] {
        let verdicts = ["", grant].map(|settings| {
            world_with(&[("on_tool_call", body)], settings, json!([]))
                .daemon(&[])
                .hook("PreToolUse", "Shell", json!({}))
                .0
        });
        assert_eq!(verdicts, ["block", "allow"], "{grant}");
    }
}

#[test]
fn a_result_is_withheld_if_its_rewrite_fails() {
    for (settings, shown) in [
        ("", "The result is withheld"),
        ("on_error = 'allow'", "quince"),
    ] {
        let world = world_with(&[("on_tool_result", "unreachable")], settings, json!([]));
        let turn = world
            .daemon(&["--yolo"])
            .prompt("!echo quince")
            .ends("finished");
        assert!(
            turn.results()[0]["output"]
                .as_str()
                .unwrap()
                .starts_with(shown),
            "{settings}"
        );
    }
}

#[tokio::test]
async fn the_library_fires_each_export_and_drains_each_queue() {
    let world = World::script();
    let says = |name: &str, call: &str, result: &str| {
        let noting = format!(
            r#"(call $notify <{{"message":"{name}"}}>) (call $send <{{"content":"bye"}}>)"#
        );
        let (call, result) = (
            format!("(call $say <{call}>)"),
            format!("(call $say <{result}>)"),
        );
        world.write(
            &format!("{name}.wat"),
            &module(
                "",
                &[
                    ("on_tool_call", &call),
                    ("on_tool_result", &result),
                    ("on_agent_event", &noting),
                    ("on_session_shutdown", &noting),
                ],
            ),
        );
        plugin(&format!("{name}.wat"), "")
    };
    let plugins = [
        says("a", "{}", r#"{"content":"same"}"#),
        says("b", r#"{"block":true,"reason":"b"}"#, r#"{"content":"b"}"#),
        says("c", r#"{"block":true}"#, r#"{"content":"c"}"#),
    ];
    world.write(".kimi/config.toml", &plugins.concat());
    let plugins = Plugins::discover(&world.project, Some(&world.path("../cache"))).unwrap();
    assert_eq!(plugins.names().await, ["a", "b", "c"]);
    assert_eq!(
        plugins.on_tool_call("Shell", "1", &json!({})).await,
        wireward::hooks::Verdict::Block("b".into())
    );
    assert_eq!(
        plugins
            .on_tool_result("Shell", "1", "same", false)
            .await
            .unwrap()
            .content,
        "b"
    );
    plugins.on_agent_event("TurnEnd", &json!({}));
    plugins.on_session_shutdown("done").await;
    let (notes, messages) = (plugins.drain_notifications(), plugins.drain_messages());
    assert!(
        notes.len() == 6
            && notes
                .iter()
                .all(|note| note.level == "info" && note.extension == note.message)
    );
    assert!(messages.len() == 6 && messages.iter().all(|message| message.role == "user"));
    assert!(plugins.drain_notifications().is_empty() && plugins.drain_messages().is_empty());
}

#[test]
fn an_export_of_the_wrong_type_blocks() {
    for export in [
        r#"(func (export "on_tool_call") (param i32))"#,
        r#"(global (export "on_tool_call") i32 (i32.const 0))"#,
    ] {
        let world = World::script();
        world.write("p.wat", &format!("(module {export})"));
        world.configure("[[plugins]]\npath = 'p.wat'");
        let (action, reason) = world.daemon(&[]).hook("PreToolUse", "Shell", json!({}));
        assert_eq!(action, "block");
        assert_has(reason, "`on_tool_call` has the wrong type");
    }
}

#[test]
fn allowed_hosts_hold_after_a_redirect() {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let port = server.server_addr().to_ip().unwrap().port();
    let (sender, paths) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            sender.send(request.url().to_owned()).unwrap();
            let status = if request.url() == "/end" { 200 } else { 302 };
            let location: tiny_http::Header = format!("Location: http://localhost:{port}/end")
                .parse()
                .unwrap();
            request
                .respond(tiny_http::Response::empty(status).with_header(location))
                .unwrap();
        }
    });
    let fetch = format!(
        r#"(drop (call $http <{{"url":"http://127.0.0.1:{port}/"}}> (i64.const 0))) (call $say <{{}}>)"#
    );
    for (hosts, action, requests) in [
        ("'127.0.0.1'", "block", 1),
        ("'127.0.0.1', 'local*'", "allow", 2),
    ] {
        let world = world_with(
            &[("on_tool_call", &fetch)],
            &format!("allowed_hosts = [{hosts}]"),
            json!([]),
        );
        assert_eq!(
            world.daemon(&[]).hook("PreToolUse", "Shell", json!({})).0,
            action
        );
        assert_eq!(paths.try_iter().count(), requests);
    }
}
