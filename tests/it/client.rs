//! The typed client library.

use std::time::Duration;

use wireward::client::{
    ChildTransport, Client, ClientError, ContentPart, Event, InitializeParams, MemoryTransport,
    Message, Request, RpcError, Status,
};

use crate::support::*;

fn event(kind: &str, payload: Value) -> Value {
    json!({"method": "event", "params": {"type": kind, "payload": payload}})
}

#[tokio::test]
async fn initialize_falls_back_on_an_old_server_and_ids_count_up() {
    let (transport, mut server) = MemoryTransport::pair();
    let mut client = Client::new(transport);
    server.inject(json!({"id": "req-1", "error": {"code": -32602, "message": "bad"}}));
    assert_eq!(
        client
            .initialize(&InitializeParams::default())
            .await
            .unwrap_err()
            .code(),
        Some(-32602)
    );
    assert!(!client.is_initialized());
    server.inject(json!({"id": "req-2", "error": {"code": -32601, "message": "unknown"}}));
    assert_eq!(
        client
            .initialize(&InitializeParams::default())
            .await
            .unwrap(),
        None
    );
    assert!(client.is_initialized());
    assert_eq!(client.start_prompt("hi").await.unwrap(), "req-3");
    client
        .respond_with_error("theirs", RpcError::new(-1, "no"))
        .await
        .unwrap();
    client.shutdown().await.unwrap();
    let mut sent = Vec::new();
    while let Some(message) = server.next_sent().await {
        sent.push(message);
    }
    assert_eq!(
        sent[2],
        json!({"jsonrpc": "2.0", "method": "prompt", "id": "req-3", "params": {"user_input": "hi"}})
    );
    assert_eq!(sent[3]["error"]["code"], -1);
}

#[tokio::test]
async fn waiting_keeps_other_messages_in_order_in_a_bounded_buffer() {
    let (transport, server) = MemoryTransport::pair();
    let mut client = Client::new(transport).with_buffer_limit(3);
    (1..=4).for_each(|n| server.inject(event("StepBegin", json!({"n": n}))));
    server.inject(json!({"id": "req-1", "result": {"done": true}}));
    assert!(matches!(
        client.wait_for::<Value>("req-1").await,
        Err(ClientError::BufferFull(3))
    ));
    for expected in 1..=4 {
        assert!(
            matches!(client.next_message().await.unwrap(), Message::Event(Event::StepBegin { n, .. }) if n == expected)
        );
        if expected == 2 {
            assert_eq!(
                client.wait_for::<Value>("req-1").await.unwrap(),
                json!({"done": true})
            );
        }
    }
    assert!(matches!(
        client.next_message_within(Duration::from_millis(1)).await,
        Err(ClientError::Timeout)
    ));
    server.inject("junk");
    drop(server);
    assert!(matches!(
        client.next_message().await,
        Err(ClientError::Malformed(_))
    ));
    assert!(matches!(
        client.next_message().await,
        Err(ClientError::Closed)
    ));
}

#[tokio::test]
async fn known_events_are_typed_and_others_are_kept() {
    let (transport, server) = MemoryTransport::pair();
    let mut client = Client::new(transport);
    let nested = json!({"agent_id": "a", "event": {"type": "Novel", "payload": 1}});
    for (kind, payload, is_known) in [
        (
            "StepRetry",
            json!({"n": 1, "next_attempt": 2, "max_attempts": 3, "wait_s": 0.4, "error_type": "E"}),
            true,
        ),
        (
            "Notification",
            json!({"title": "done", "new_field": 1}),
            true,
        ),
        (
            "ContentPart",
            json!({"type": "image_url", "image_url": {"url": "u"}}),
            true,
        ),
        ("SubagentEvent", nested, true),
        ("TurnEnd", json!({}), true),
        ("Novel", json!({"x": [1]}), false),
        ("StepBegin", json!({"n": "changed shape"}), false),
    ] {
        server.inject(event(kind, payload.clone()));
        let Message::Event(decoded) = client.next_message().await.unwrap() else {
            panic!("{kind}")
        };
        assert_eq!(
            decoded
                != Event::Unknown {
                    kind: kind.into(),
                    payload
                },
            is_known,
            "{kind}"
        );
    }
}

async fn converse(server: std::process::Command, world: &World) {
    let mut client = Client::new(ChildTransport::spawn(server).unwrap());
    assert_eq!(
        client
            .initialize(&InitializeParams::default())
            .await
            .unwrap()
            .unwrap()
            .protocol_version,
        "1.10"
    );
    let mut text = String::new();
    let turn = client.prompt("[[0]]", |message| match message {
        Message::Event(Event::ContentPart(ContentPart::Text { text: part, .. })) => {
            text.push_str(part);
            None
        }
        Message::Request {
            request: Request::ApprovalRequest(approval),
            ..
        } => Some(approval.approve()),
        Message::Event(Event::Unknown { kind, .. }) => panic!("{kind} did not decode"),
        _ => None,
    });
    assert_eq!(turn.await.unwrap().status, Status::Finished);
    assert!(text == "ok" && world.has("ran"));
    assert!(client.replay(|_| {}).await.unwrap().events > 5);
    assert!(client.set_plan_mode(true).await.unwrap());

    let id = client.start_prompt("[[1]]").await.unwrap();
    while !matches!(
        client.next_message().await.unwrap(),
        Message::Request { .. }
    ) {}
    client.steer("more").await.unwrap();
    client.cancel().await.unwrap();
    assert_eq!(
        client.wait_for::<Value>(&id).await.unwrap()["status"],
        "cancelled"
    );
    assert_eq!(
        client.cancel().await.unwrap_err().code(),
        Some(RpcError::WRONG_STATE)
    );
    client.shutdown().await.unwrap();
    world.wait_until_none_runs("");
}

fn two_turns() -> Value {
    json!([[shell("touch ran"), say("ok")], [shell("true")]])
}

#[tokio::test]
async fn it_drives_wireward() {
    let world = World::new(Engine::Script, two_turns());
    converse(world.wireward(&[]), &world).await;
}

#[tokio::test]
#[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
async fn it_drives_the_real_kimi_wire() {
    let world = World::new(Engine::KimiCli, two_turns());
    let mut kimi = world.command(&world.kimi());
    kimi.arg("--wire").stderr(std::process::Stdio::null());
    converse(kimi, &world).await;
}
