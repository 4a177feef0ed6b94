//! The executor, the log and the daemon, used from Rust.

use std::sync::Mutex;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use wireward::approval::{Channel, Reply, Request};
use wireward::hooks::{HookRequest, Hooks, Verdict};
use wireward::{EngineKind, Options};

use crate::approvals::outcomes;
use crate::support::*;

#[tokio::test]
async fn discovery_gives_ids_defaults_and_clamped_timeouts() {
    let world = World::script();
    let summary = || -> Vec<_> {
        Hooks::discover(&world.project)
            .subscriptions()
            .iter()
            .map(|hook| format!("{} {}", hook.id, hook.timeout.as_secs()))
            .collect()
    };
    assert!(summary().is_empty());
    ["safety-check", "completion-check", "notify"]
        .iter()
        .for_each(|name| drop(world.executable(&format!(".kimi/hooks/{name}.sh"), "#!/bin/sh\n")));
    assert_eq!(
        summary(),
        [
            "pre_tool_use-writefile|strreplacefile 10",
            "stop 60",
            "subagent_start 5",
            "subagent_stop 5"
        ]
    );
    world.write(
        ".kimi/config.toml",
        &["timeout = 0", "timeout = 9999", "timeout = -4", ""]
            .map(|timeout| hook("PostToolUseFailure", "x", timeout))
            .concat(),
    );
    assert_eq!(
        summary(),
        [1, 300, 1, 30].map(|seconds| format!("post_tool_use_failure {seconds}"))
    );

    world.write(".kimi/config.toml", "[[hooks");
    let broken = Hooks::discover(&world.project);
    assert!(broken.subscriptions().is_empty());
    assert_eq!(
        broken.run(&HookRequest::new("PreToolUse", "Shell")).await,
        Verdict::Block(broken.diagnostic().unwrap().into())
    );
    assert!(broken.run(&HookRequest::new("Stop", "")).await.allows());
}

#[tokio::test]
async fn a_subscription_id_selects_its_hook_whatever_the_target() {
    let world = World::script();
    world.write(
        ".kimi/config.toml",
        &hook("PreToolUse", "echo no; exit 1", "matcher = 'WriteFile'"),
    );
    let (hooks, mut request) = (
        Hooks::discover(&world.project),
        HookRequest::new("PreToolUse", "Other"),
    );
    assert!(hooks.run(&request).await.allows());
    request.subscription_id = "pre_tool_use-writefile".into();
    assert_eq!(
        hooks.run(&request).await.to_response(&request),
        json!({"request_id": request.id, "action": "block", "reason": "no"})
    );
}

/// Approves, rejects, and then drops the reply.
#[derive(Default)]
struct OwnInterface(Mutex<u32>);

impl Channel for OwnInterface {
    fn ask(&self, request: Request, reply: Reply) {
        assert!(
            request.tool == "Shell"
                && request.call_id.starts_with("call-")
                && request.input["command"].is_string()
        );
        let mut count = self.0.lock().unwrap();
        *count += 1;
        match *count {
            1 => drop(std::thread::spawn(|| reply.approve("me"))),
            2 => reply.reject("me", "no"),
            _ => drop(reply),
        }
    }
}

#[tokio::test]
async fn a_program_supplies_its_own_channel_and_switches_chaos_for_one_session() {
    let world = World::script();
    let mut options = Options::default();
    (options.engine, options.work_dir, options.home) = (
        EngineKind::Script,
        world.project.clone(),
        Some(world.path("../wireward")),
    );
    let (mut daemon, mut other) = (
        wireward::Daemon::new(options.clone()).channel(OwnInterface::default()),
        wireward::Daemon::new(options),
    );
    let (chaos, (ours, theirs)) = (daemon.chaos_switch(), tokio::io::duplex(1 << 16));
    let ((input, output), mut ours) = (tokio::io::split(theirs), BufReader::new(ours));
    let served = tokio::spawn(daemon.serve(input, output));
    for n in 1..=5 {
        chaos.set(n == 4);
        assert!(!other.chaos_switch().is_on());
        let prompt =
            json!({"id": "p", "method": "prompt", "params": {"user_input": format!("!touch {n}")}});
        ours.write_all(format!("{prompt}\n").as_bytes())
            .await
            .unwrap();
        let mut received = String::new();
        while !received.contains("\"finished\"") {
            assert_ne!(ours.read_line(&mut received).await.unwrap(), 0);
        }
    }
    drop(ours);
    served.await.unwrap().unwrap();
    assert_eq!(
        outcomes(&world),
        [
            "approve by me",
            "reject by me",
            "reject by unreachable",
            "approve by chaos",
            "reject by unreachable"
        ]
    );
    assert_eq!(
        ["1", "2", "3", "4", "5"].map(|name| world.has(name)),
        [true, false, false, true, false]
    );
    assert_eq!(
        world.logged("chaos_mode"),
        [true, false].map(|enabled| json!({"enabled": enabled, "by": "library"}))
    );
}
