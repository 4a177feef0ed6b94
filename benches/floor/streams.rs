//! Rates and memory for long streams and long logs.

use std::process::Stdio;

use crate::pipe::{Pipe, peak_mib};
use crate::small::time_to_initialize;
use crate::support::*;
use crate::{median, missed, seconds, side_by_side, time_row};

/// A world whose engine answers a prompt by copying `events` lines out of a file, so that it never waits.
fn flood(events: usize) -> World {
    let world = World::script();
    let event = r#"{"jsonrpc":"2.0","method":"event","params":{"type":"ContentPart","payload":{"type":"text","text":"word "}}}"#;
    world.write("../events", &format!("{event}\n").repeat(events));
    world
}

fn start_on_flood(world: &World, session: &str) -> Pipe {
    let reply = r#"read -r line; id=${line#*\"id\":}; echo "{\"id\":${id%%,*},\"result\":{\"status\":\"finished\"}}""#;
    let script = format!(
        "{reply}\n{}\ncat >/dev/null",
        reply.replace("; echo", "; cat ../events; echo")
    );
    Pipe::start(world.with_mock_engine(&script).args(["--session", session])).greeted()
}

/// Events a second.
fn rate(server: &mut Pipe, method: &str) -> f64 {
    let elapsed = seconds(|| {
        assert_eq!(
            server.call(method, json!({"user_input": "go"}))["status"],
            "finished"
        )
    });
    assert!(server.lines_before_reply >= 100_000);
    server.lines_before_reply as f64 / elapsed
}

pub fn rates() {
    let world = flood(100_000);

    let (_world, mut kimi) = kimi_cli_that_says(&"text: word\n".repeat(100_000));
    let streamed = rate(&mut kimi, "prompt");
    let relay = |round: u32| rate(&mut start_on_flood(&world, &round.to_string()), "prompt");
    let relayed = median((0..9).map(relay).collect());
    rate_row(
        "Relaying and logging 100,000 events",
        (relayed, streamed),
        25.0,
    );

    // Text and thinking take turns, as kimi-cli would otherwise store them as one event.
    let (_world, mut kimi) = kimi_cli_that_says(&"think: word\ntext: word\n".repeat(50_000));
    kimi.prompt("go");
    let mut daemon = start_on_flood(&world, "0");
    // One replay of ours is too short to stand against one of kimi-cli's, which takes many seconds.
    let replay_often = || median((0..21).map(|_| rate(&mut daemon, "replay")).collect());
    let rates = side_by_side(3, replay_often, || rate(&mut kimi, "replay"));
    rate_row("Replay of 100,000 events", rates, 300.0);
}

fn kimi_cli_that_says(reply: &str) -> (World, Pipe) {
    let world = World::new(Engine::KimiCli, json!([]));
    world.use_kimis_scripted_model(&[reply]);
    let kimi = Pipe::start(world.command(&world.kimi()).arg("--wire")).greeted();
    (world, kimi)
}

fn rate_row(what: &str, (ours, baseline): (f64, f64), at_least: f64) {
    let ratio = ours / baseline;
    println!(
        "| {what} | {ours:.0}/s | {baseline:.0}/s (kimi-cli) | {ratio:.0} × | at least {at_least} ×{} |",
        missed(ratio < at_least)
    );
}

pub fn memory() {
    let (long, short) = (flood(1_000_000), flood(100_000));
    let row = |what: &str, limit_mib: Option<f64>, cost: &dyn Fn(&World, u32) -> (f64, f64)| {
        let (long, short) = (0..7)
            .map(|round| (cost(&long, round), cost(&short, round)))
            .unzip();
        let ((long_time, long_peak), (short_time, short_peak)) = (typical(long), typical(short));
        let target = limit_mib.map_or("flat memory".into(), |limit| {
            format!(
                "under {limit} MiB, linear{}",
                missed(long_peak.max(short_peak) >= limit)
            )
        });
        println!(
            "| {what} 1,000,000 events | {long_peak:.1} MiB, {long_time:.2} s \
             | {short_peak:.1} MiB, {short_time:.2} s (100,000) | {:.1} × the time | {target} |",
            long_time / short_time
        );
    };
    for (what, method) in [("Relaying", "prompt"), ("Replaying", "replay")] {
        row(what, Some(16.0), &|world, round| {
            let mut daemon = start_on_flood(world, &round.to_string());
            rate(&mut daemon, method);
            (daemon.round_trip, peak_mib(&daemon.child).unwrap())
        });
    }
    let collector = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", collector.server_addr());
    std::thread::spawn(move || {
        collector
            .incoming_requests()
            .try_for_each(|request| request.respond(tiny_http::Response::empty(200)))
    });
    for args in [
        &["log", "show"][..],
        &["log", "stats"],
        &["log", "search", "go"],
        &["log", "export", "--content", "--otlp", &url],
        &["log", "report", "-o", "report.html"],
    ] {
        row(&format!("`log {}` of", args[1]), None, &|world, _| {
            cost_of(world, args)
        });
    }
    let resume = |session| time_to_initialize(&mut long.wireward(&["--session", session]));
    time_row(
        "Resuming a session with 1,000,000 events",
        side_by_side(200, || resume("0"), || resume("empty")),
        "an empty one",
        2.0,
    );
}

/// The median time and the highest peak.
fn typical(costs: Vec<(f64, f64)>) -> (f64, f64) {
    let (times, peaks): (_, Vec<_>) = costs.into_iter().unzip();
    (median(times), peaks.into_iter().fold(0.0, f64::max))
}

/// Seconds and peak MiB.
fn cost_of(world: &World, args: &[&str]) -> (f64, f64) {
    let (mut child, mut peak) = (
        world.wireward(args).stdout(Stdio::null()).spawn().unwrap(),
        0.0,
    );
    let elapsed = seconds(|| {
        while child.try_wait().unwrap().is_none() {
            peak = peak_mib(&child).unwrap_or(peak);
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    });
    assert!(child.wait().unwrap().success());
    (elapsed, peak)
}
