//! The executor, the log and the daemon, used from Rust.

use std::sync::Mutex;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::task::JoinHandle;
use wireward::approval::{Channel, Reply, Request};
use wireward::hooks::{HookRequest, Hooks, Verdict};
use wireward::{DaemonError, EngineKind, Options};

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

/// A daemon that runs inside the test, and the client's end of its connection.
struct Embedded {
    connection: BufReader<DuplexStream>,
    served: JoinHandle<Result<(), DaemonError>>,
}

impl Embedded {
    fn serve(daemon: wireward::Daemon) -> Self {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let (input, output) = tokio::io::split(theirs);
        Self {
            connection: BufReader::new(ours),
            served: tokio::spawn(daemon.serve(input, output)),
        }
    }

    async fn run_turn(&mut self, input: &str) {
        let prompt = json!({"id": "p", "method": "prompt", "params": {"user_input": input}});
        self.connection
            .write_all(format!("{prompt}\n").as_bytes())
            .await
            .unwrap();
        let mut received = String::new();
        while !received.contains("\"finished\"") {
            assert_ne!(self.connection.read_line(&mut received).await.unwrap(), 0);
        }
    }

    async fn close(self) {
        drop(self.connection);
        self.served.await.unwrap().unwrap();
    }
}

fn options_in(world: &World) -> Options {
    let mut options = Options::default();
    options.engine = EngineKind::Script;
    options.work_dir = world.project.clone();
    options.home = Some(world.path("../wireward"));
    options
}

struct Refusing;

impl Channel for Refusing {
    fn ask(&self, _: Request, reply: Reply) {
        reply.reject("me", "no");
    }
}

#[tokio::test]
async fn a_program_sets_the_model() {
    let world = World::script();
    let arguments = world.path("../arguments");
    let mock = world.executable(
        "../mock",
        &format!("#!/bin/sh\necho \"$@\" > '{}'\n", arguments.display()),
    );
    let mut options = options_in(&world);
    options.engine = EngineKind::KimiCli;
    options.engine_cmd = mock.to_str().unwrap().into();
    options.model = Some("my-model".into());
    let input = r#"{"id":"1","method":"prompt","params":{"user_input":"hello"}}"#;
    let served = wireward::Daemon::new(options)
        .serve(input.as_bytes(), Vec::new())
        .await;
    assert!(matches!(served, Err(DaemonError::Engine(_))), "{served:?}");
    assert_has(world.read("../arguments"), "--model=my-model");
}

#[tokio::test]
async fn a_program_supplies_its_own_channel_and_switches_chaos_for_one_session() {
    let world = World::script();
    let mut daemon = wireward::Daemon::new(options_in(&world)).channel(OwnInterface::default());
    let chaos = daemon.chaos_switch();
    let mut session = Embedded::serve(daemon);

    let other_world = World::script();
    let mut other_daemon = wireward::Daemon::new(options_in(&other_world)).channel(Refusing);
    let other_chaos = other_daemon.chaos_switch();
    let mut other_session = Embedded::serve(other_daemon);

    for n in 1..=5 {
        other_chaos.set(false);
        chaos.set(n == 4);
        other_session.run_turn("!touch ran").await;
        session.run_turn(&format!("!touch {n}")).await;
    }
    session.close().await;
    other_session.close().await;
    assert_eq!(outcomes(&other_world), ["reject by me"; 5]);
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
