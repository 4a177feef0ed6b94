//! `wireward log export` against a collector of the test's own.

use std::io::Read;
use std::thread::JoinHandle;

use crate::support::*;

struct Received {
    url: String,
    headers: String,
    body: Vec<u8>,
}

/// Gives each of `answers` in turn. A status of 429 comes with `Retry-After: 0`.
fn collector(answers: Vec<(u16, &'static [u8])>) -> (String, JoinHandle<Vec<Received>>) {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.server_addr());
    let answer = move |(status, reply): (u16, &[u8])| {
        let mut request = server.recv_timeout(PATIENCE).unwrap().unwrap();
        let mut body = Vec::new();
        request.as_reader().read_to_end(&mut body).unwrap();
        let received = Received {
            url: request.url().into(),
            headers: request
                .headers()
                .iter()
                .map(|header| format!("{header}\n").to_lowercase())
                .collect(),
            body,
        };
        let mut response = tiny_http::Response::from_data(reply).with_status_code(status);
        if status == 429 {
            response.add_header("Retry-After: 0".parse::<tiny_http::Header>().unwrap());
        }
        request.respond(response).unwrap();
        received
    };
    (
        url,
        std::thread::spawn(move || answers.into_iter().map(answer).collect()),
    )
}

/// Returns the length-delimited fields with this number. It shares no code with the product's encoder.
fn fields(mut message: &[u8], number: u64) -> Vec<&[u8]> {
    let varint = |bytes: &mut &[u8]| {
        let (digits, rest) =
            bytes.split_at(bytes.iter().position(|byte| *byte < 0x80).unwrap() + 1);
        *bytes = rest;
        digits
            .iter()
            .rev()
            .fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
    };
    let mut found = Vec::new();
    while !message.is_empty() {
        let key = varint(&mut message);
        let value = if key & 7 == 1 {
            8
        } else {
            varint(&mut message)
        };
        let (field, rest) = message.split_at(if key & 7 == 0 { 0 } else { value as usize });
        if key == number << 3 | 2 {
            found.push(field);
        }
        message = rest;
    }
    found
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn session(engine: Engine) -> World {
    let world = World::new(
        engine,
        json!([[
            shell("echo private-output"),
            shell("touch private-denied"),
            say("private-answer")
        ]]),
    );
    world.configure("approvals.rules = [{ command = 'touch', action = 'deny' }]");
    world
        .run(&["run", "--yolo", "[[0]] private-prompt"])
        .exits(0);
    world
}

on_every_engine!(a_turn_is_a_trace_and_content_goes_only_when_asked_for);

fn a_turn_is_a_trace_and_content_goes_only_when_asked_for(engine: Engine) {
    let world = session(engine);
    let (url, received) = collector(vec![(200, b""); 3]);
    for flags in [&[][..], &[], &["--content"]] {
        world
            .run(&[&["log", "export", "--otlp", &url], flags].concat())
            .exits(0);
    }
    let received = received.join().unwrap();
    assert_eq!(received[0].body, received[1].body);
    assert!(!text(&received[0].body).contains("private"));
    for part in ["prompt", "output", "denied", "answer"] {
        assert_has(text(&received[2].body), &format!("private-{part}"));
    }

    assert_has(text(&received[2].body), r#""finish_reason":"stop""#);
    assert_eq!(
        text(&received[0].body).contains("openai"),
        engine != Engine::Script
    );
    let spans = fields(fields(fields(&received[0].body, 1)[0], 2)[0], 2);
    let (turn, children) = spans.split_last().unwrap();
    assert_eq!(text(fields(turn, 5)[0]), "invoke_agent kimi");
    assert!(
        children
            .iter()
            .all(|span| fields(span, 1) == fields(turn, 1) && fields(span, 4) == fields(turn, 2))
    );
    let named = |name: &str| {
        children
            .iter()
            .filter(|span| text(fields(span, 5)[0]) == name)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        named("chat").len(),
        if engine == Engine::Script { 0 } else { 3 }
    );
    assert_eq!(
        named("execute_tool Shell")
            .iter()
            .map(|span| text(span).contains("blocked"))
            .collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn the_checks_stand_under_their_turn() {
    let world = World::script();
    world
        .run(&[
            "run",
            "--yolo",
            "--verify",
            "echo out-$((6*7)); exit 3",
            "--verify-attempts",
            "1",
            "Hi",
        ])
        .exits(7);
    let (url, received) = collector(vec![(200, b""); 2]);
    for flags in [&[][..], &["--content"]] {
        world
            .run(&[&["log", "export", "--otlp", &url], flags].concat())
            .exits(0);
    }
    let received = received.join().unwrap();
    assert_eq!(
        Vec::from_iter(
            received
                .iter()
                .map(|sent| text(&sent.body).contains("out-42"))
        ),
        [false, true]
    );
    let spans = fields(fields(fields(&received[0].body, 1)[0], 2)[0], 2);
    let named = |name: &str| {
        *spans
            .iter()
            .find(|span| text(fields(span, 5)[0]) == name)
            .unwrap()
    };
    for span in [named("check"), named("verify")] {
        assert_eq!(fields(span, 4), fields(named("invoke_agent kimi"), 2));
        assert_has(text(span), "check_failed");
    }
}

#[test]
fn the_standard_variables_apply_and_only_passing_faults_are_retried() {
    let world = session(Engine::Script);
    let export = |answers, exit_code| {
        let (url, received) = collector(answers);
        let mut command = world.wireward(&["log", "export"]);
        command.envs([
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*url),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP"),
            ("HTTPS_PROXY", "not a proxy"),
            ("OTEL_SERVICE_NAME", "nightly"),
        ]);
        (
            Ran::of(&mut command, "").exits(exit_code).stderr,
            received.join().unwrap(),
        )
    };
    let (_, received) = export(vec![(429, b""), (503, b""), (200, b"")], 0);
    assert_eq!(received[2].url, "/v1/traces");
    for header in ["x-key: a b", "content-type: application/x-protobuf"] {
        assert_has(&received[2].headers, header);
    }
    let mut body = Vec::new();
    flate2::read::GzDecoder::new(&received[2].body[..])
        .read_to_end(&mut body)
        .unwrap();
    assert_has(text(&body), "nightly");

    assert_has(export(vec![(400, b"\x12\x03bad")], 1).0, "400: bad");
    assert_has(export(vec![(429, b""); 5], 1).0, "429");
    assert_has(
        export(vec![(200, b"\x0a\x07\x08\x02\x12\x03old")], 1).0,
        "rejected 2 of the spans: old",
    );
}

#[test]
fn a_rejected_span_does_not_cost_the_later_batches() {
    let world = World::script();
    let mut daemon = world.daemon(&[]);
    (0..600).for_each(|_| _ = daemon.prompt("a"));
    daemon.close().exits(0);
    let (url, received) = collector(vec![(200, b"\x0a\x07\x08\x01\x12\x03old"), (200, b"")]);
    assert_has(
        world
            .run(&["log", "export", "--otlp", &url])
            .exits(1)
            .stderr,
        "rejected 1 of the spans",
    );
    let count = |batch: &Received| fields(fields(fields(&batch.body, 1)[0], 2)[0], 2).len();
    assert_eq!(
        received.join().unwrap().iter().map(count).sum::<usize>(),
        600
    );
}
