//! Seeded random runs of the session and the log. `WIREWARD_SOAK=1`, which `scripts/soak.sh` sets, makes each one long.

use std::collections::HashMap;

use rustix::process::Signal;
use wireward::runlog::{Reader, RunLog};

use crate::support::*;

#[test]
fn any_interleaving_gives_one_reply_for_each_request() {
    for seed in 0..rounds(12, 200) {
        let mut random = fastrand::Rng::with_seed(seed);
        let world = World::new(
            Engine::Script,
            json!(vec![
                json!([{"text": "w", "repeat": 30}, shell("true"), {"text": "w", "delay_ms": 1}]);
                30
            ]),
        );
        world.configure(
            &["PreToolUse", "UserPromptSubmit", "Stop"]
                .map(|event| hook(event, "! grep -q bad", ""))
                .concat(),
        );
        let (mut daemon, mut ids) = (world.daemon(&[]), Vec::new());
        for _ in 0..60 {
            let input = json!({"user_input": if random.u8(..5) == 0 { "bad" } else { "fine" }});
            let (method, params) = match random.u8(..12) {
                0..=3 => ("prompt", input),
                4 | 5 => ("cancel", json!({})),
                6 => ("steer", input),
                7 => ("replay", json!({})),
                8 => ("initialize", json!({"protocol_version": "1.10"})),
                9 => ("set_plan_mode", json!({"enabled": random.bool()})),
                10 => ("hook", json!({"event": "PreToolUse"})),
                _ => ("prompt", json!({})),
            };
            ids.push(daemon.begin(method, params));
            // Reads on for a while, so that the next request meets the turn at a random point.
            if random.bool() {
                std::thread::sleep(std::time::Duration::from_millis(random.u64(..8)));
                ids.push(daemon.begin("nope", json!({})));
                daemon.finish_with(&ids[ids.len() - 1], |request| {
                    random.bool().then(|| approval(request, "approve", ""))
                });
            }
        }
        if seed % 3 == 0 {
            ids.push(daemon.begin("nope", json!({})));
            daemon.finish_with(&ids[ids.len() - 1], |_| None);
            daemon.signal(Signal::TERM);
        }
        daemon.close().exits(0);
        let mut answered: Vec<_> = daemon
            .seen
            .iter()
            .filter(|message| message["method"].is_null())
            .map(|reply| reply["id"].as_str().unwrap())
            .collect();
        answered.sort_unstable();
        ids.sort_unstable();
        assert_eq!(answered, ids, "seed {seed}");
        assert_eq!(
            world.logged("approval_requested").len(),
            world.logged("approval_decided").len(),
            "seed {seed}"
        );
    }
}

#[test]
fn damage_loses_only_the_lines_that_it_touches() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("events.jsonl");
    let mut log = RunLog::open(&path).unwrap();
    (0..20).for_each(|n| {
        log.append(
            "note",
            "test",
            &json!({"n": n, "text": "é\u{2028}".repeat(n)}),
        )
        .unwrap()
    });
    let whole = std::fs::read(&path).unwrap();
    let line_at = |offset: usize| {
        whole[..offset]
            .iter()
            .filter(|byte| **byte == b'\n')
            .count()
    };
    for seed in 0..rounds(500, 50_000) {
        let mut random = fastrand::Rng::with_seed(seed);
        let start = random.usize(..whole.len());
        let end = if random.bool() {
            whole.len()
        } else {
            (start + random.usize(..300)).min(whole.len())
        };
        let junk: Vec<_> = (0..random.usize(..40)).map(|_| random.u8(..)).collect();
        std::fs::write(&path, [&whole[..start], &junk, &whole[end..]].concat()).unwrap();
        RunLog::open(&path)
            .unwrap()
            .append("note", "test", &json!({"n": 99}))
            .unwrap();

        let (mut reader, mut read) = (Reader::open(&path).unwrap(), Vec::new());
        while let Some(record) = reader.next_record().unwrap() {
            read.extend(record.value()["n"].as_u64());
        }
        let untouched = (0..20)
            .filter(|n| !(line_at(start)..=line_at(end)).contains(n))
            .chain([99]);
        untouched.for_each(|n| assert!(read.contains(&(n as u64)), "seed {seed} lost line {n}"));
    }
}

#[test]
fn kill_9_at_any_point_loses_nothing_and_runs_nothing() {
    let calls = json!({
        "calls": [{"name": "Shell", "args": {"command": "touch at-approval"}}, {"name": "Shell", "args": {"command": "touch in-hook"}}],
    });
    let world = World::new(
        Engine::Script,
        json!([[{"text": "w", "repeat": 1500}, calls]]),
    );
    world.configure(&hook("PreToolUse", "! grep -q in-hook || sleep 0.5", ""));
    let mut random = fastrand::Rng::with_seed(9);
    let mut replayed_before = 0;
    for round in 0..rounds(10, 200) {
        let session = ["--session", &format!("s{}", round / 5)].map(str::to_owned);
        let session = [session[0].as_str(), &session[1]];
        let mut daemon = world.daemon(&session);
        daemon.begin_prompt("go");
        match random.u8(..4) {
            0 => drop(daemon.until("ApprovalRequest")),
            1 => std::thread::sleep(std::time::Duration::from_micros(random.u64(..20_000))),
            _ => (0..random.usize(..1500)).for_each(|_| drop(daemon.next())),
        }
        daemon.signal(Signal::KILL);
        daemon.close();
        daemon.seen.retain(|message| message["method"] == "event");
        let replay = world
            .daemon(&session)
            .call("replay", json!({}))
            .ends("finished")
            .messages;
        let start = if round % 5 == 0 { 0 } else { replayed_before };
        assert_eq!(
            replay[start..start + daemon.seen.len()],
            daemon.seen,
            "round {round}"
        );
        replayed_before = replay.len();
    }
    world.wait_until_none_runs("");
    assert!(!world.has("at-approval") && !world.has("in-hook"));
}

#[test]
fn a_mix_of_hooks_under_load_gets_right_answers_and_leaks_nothing() {
    let kinds = [
        ("fine", "echo fine", "fine"),
        ("no", "echo no >&2; exit 2", "no"),
        ("crash", "kill -KILL $$", "SIGKILL"),
        ("hang", "sleep 305 & wait", "timed out"),
    ];
    let world = World::script();
    let timeout = |target| if target == "hang" { 1 } else { 60 };
    world.configure(
        &kinds
            .map(|(target, command, _)| {
                hook(
                    "PreToolUse",
                    command,
                    &format!("matcher = '{target}'\ntimeout = {}", timeout(target)),
                )
            })
            .concat(),
    );
    let (mut daemon, mut random) = (world.daemon(&[]), fastrand::Rng::with_seed(5));
    let mut load = |daemon: &mut Daemon, count: u64| {
        let (mut open, mut sent) = (HashMap::new(), 0);
        while sent < count || !open.is_empty() {
            if sent < count && open.len() < 64 {
                let kind = kinds[if random.u8(..20) == 0 {
                    3
                } else {
                    random.usize(..3)
                }];
                open.insert(
                    daemon.begin("hook", json!({"event": "PreToolUse", "target": kind.0})),
                    kind,
                );
                sent += 1;
                continue;
            }
            let reply = daemon.next();
            let (target, _, reason) = open
                .remove(reply["id"].as_str().unwrap())
                .expect("one reply each");
            assert_eq!(
                reply["result"]["action"],
                if target == "fine" { "allow" } else { "block" }
            );
            assert_has(&reply["result"]["reason"], reason);
        }
        world.wait_until_none_runs("sleep 305");
    };
    daemon.hook("PreToolUse", "fine", json!({}));
    let idle = Footprint::of(&daemon);
    load(&mut daemon, rounds(100, 2000));
    let warm = Footprint::of(&daemon);
    load(&mut daemon, rounds(300, 10_000));
    Footprint::assert_no_leak(&daemon, &idle, &warm);
}
