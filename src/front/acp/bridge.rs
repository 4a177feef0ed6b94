//! One of the editor's sessions. To the session that judges and logs, this is an ordinary Wire client.

use std::io;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::call::names::kimi_code_name;
use crate::engine::{Editor, EditorCall, PermissiveMode};
use crate::front::options::Options;
use crate::front::start::prepare;
use crate::gate::ChaosSwitch;
use crate::os::threads::lock;
use crate::session::{self, DaemonError};
use crate::wire::acp::{self, FOR_EDITOR, PROMPT};
use crate::wire::approval::ApprovalResponse;
use crate::wire::event_view::{AgentEvent, EventView};
use crate::wire::initialize::PROTOCOL_VERSION;
use crate::wire::line::{Line, LineReader};
use crate::wire::message::{self, Envelope, RpcError, RpcResult};
use crate::wire::server_request::ServerRequest;

const PIPE_BYTES: usize = 256 << 10;

/// The bridge's ends of its connections to the router.
pub(super) struct Link {
    pub editor: Arc<Editor>,
    pub calls: mpsc::Receiver<EditorCall>,
    pub to_editor: mpsc::Sender<String>,
    pub stop: CancellationToken,
}

struct Bridge {
    link: Link,
    to_session: DuplexStream,
    chaos: ChaosSwitch,
    prompt: Option<OpenPrompt>,
    /// The editor's answers to come, each as the line that answers the session's ApprovalRequest.
    approvals: FuturesUnordered<BoxFuture<'static, String>>,
}

struct OpenPrompt {
    id: Value,
    /// What the session has said of a prompt that never reached Kimi.
    refusal: String,
}

/// Serves the session that the request `opening_id` asks for, until it is stopped or fails.
pub(super) async fn run(opening_id: Value, options: Options, link: Link) {
    let chaos = ChaosSwitch::default();
    chaos.set(link.editor.permissive_mode() == Some(PermissiveMode::Yolo));
    let (to_session, session_input) = duplex(PIPE_BYTES);
    let (session_output, from_session) = duplex(PIPE_BYTES);
    let stop = link
        .stop
        .clone()
        .cancelled_owned()
        .map(|()| "editor_closed")
        .boxed();
    let options = Options {
        editor: Some(link.editor.clone()),
        ..options
    };
    let switch = chaos.clone();
    let serving = async move {
        // This may wait for a lock or start a sandbox, and the other sessions must go on meanwhile.
        let prepared = tokio::task::spawn_blocking(|| prepare(options, None, Some(switch)))
            .await
            .map_err(|error| DaemonError::Usage(error.to_string()))??;
        let _held_until_the_end = prepared.session_lock;
        session::serve(prepared.setup, session_input, session_output, stop).await
    };
    let mut bridge = Bridge {
        link,
        to_session,
        chaos,
        prompt: None,
        approvals: FuturesUnordered::new(),
    };
    // The bridge fails only because the session has ended, and the session says why.
    let (ended, _) = tokio::join!(serving, bridge.serve(from_session));
    bridge.finish(&opening_id, ended).await;
}

impl Bridge {
    async fn serve(&mut self, from_session: DuplexStream) -> io::Result<()> {
        let capabilities = json!({"supports_question": true, "supports_plan_mode": true});
        self.request("initialize", json!({"protocol_version": PROTOCOL_VERSION, "client": {"name": "wireward acp"}, "capabilities": capabilities})).await;
        let mut lines = LineReader::new(from_session);
        loop {
            tokio::select! {
                line = lines.next() => match line? {
                    Some(Line::Text(line)) => self.handle_sessions_line(&line).await,
                    Some(Line::TooLong(_)) => tracing::warn!("dropped a message that is too long for the editor"),
                    None => return Ok(()),
                },
                Some(call) = self.link.calls.recv() => self.handle_editors_call(call).await,
                Some(answer) = self.approvals.next() => self.write(answer).await,
            }
        }
    }

    /// Answers whatever the editor still waits for.
    async fn finish(&mut self, opening_id: &Value, ended: Result<(), DaemonError>) {
        let mut error = RpcError::internal(
            ended
                .err()
                .map_or("The session has been closed.".into(), |error| {
                    error.to_string()
                }),
        );
        if self.link.editor.session_id().is_none() {
            error = lock(&self.link.editor.state)
                .opening_error
                .take()
                .unwrap_or(error);
            self.respond(opening_id, &Err(error.clone())).await;
        }
        self.link.calls.close();
        let mut open_ids: Vec<_> = self
            .prompt
            .take()
            .map(|prompt| prompt.id)
            .into_iter()
            .collect();
        while let Ok(call) = self.link.calls.try_recv() {
            open_ids.extend(call.id);
        }
        for id in open_ids {
            self.respond(&id, &Err(error.clone())).await;
        }
    }

    async fn handle_editors_call(&mut self, call: EditorCall) {
        match (call.method.as_str(), call.id.clone()) {
            (PROMPT, Some(id)) if self.prompt.is_some() => {
                self.respond(
                    &id,
                    &Err(RpcError::new(
                        RpcError::INVALID_REQUEST,
                        "A turn is already in progress.",
                    )),
                )
                .await
            }
            (PROMPT, Some(id)) => {
                let text = acp::prompt_text(&call.params);
                lock(&self.link.editor.state).prompt = Some(call.params);
                self.prompt = Some(OpenPrompt {
                    id,
                    refusal: String::new(),
                });
                self.request("prompt", json!({"user_input": text})).await;
            }
            (PROMPT, None) => {}
            ("session/cancel", None) => self.request("cancel", json!({})).await,
            ("$/cancel_request", _) => {
                let named = serde_json::from_value::<acp::Addressee>(call.params)
                    .unwrap_or_default()
                    .request_id;
                if self
                    .prompt
                    .as_ref()
                    .is_some_and(|prompt| Some(&prompt.id) == named.as_ref())
                {
                    self.request("cancel", json!({})).await;
                }
            }
            (_, id) => {
                let relayed = self.link.editor.relay(call);
                self.follow_mode();
                if let (Some(id), Err(error)) = (id, relayed) {
                    self.respond(&id, &Err(error)).await;
                }
            }
        }
    }

    fn follow_mode(&self) {
        self.chaos
            .set(self.link.editor.permissive_mode() == Some(PermissiveMode::Yolo));
    }

    /// Each request to the session has its method for its id.
    async fn handle_sessions_line(&mut self, line: &str) {
        let Ok(message) = Envelope::parse(line) else {
            return;
        };
        let params = message.params.map_or("null", |params| params.get());
        match (
            message.method(),
            message.id.as_ref().and_then(Value::as_str),
        ) {
            (Some(FOR_EDITOR), _) => {
                // This may be the answer that makes a new mode apply.
                self.follow_mode();
                self.tell_editor(params.to_owned()).await
            }
            (Some("request"), Some(id)) => {
                self.ask_permission(id, message.params().unwrap_or_default())
                    .await
            }
            (Some("event"), _) if lock(&self.link.editor.state).prompt.is_some() => {
                if let (Some(prompt), EventView::Text(text)) =
                    (&mut self.prompt, AgentEvent::parse(params).event)
                {
                    prompt.refusal += &text;
                }
            }
            (None, Some("prompt")) => self.end_prompt(message.result()).await,
            (None, Some("initialize")) if self.link.editor.session_id().is_none() => {
                if let Err(error) = message.result() {
                    lock(&self.link.editor.state)
                        .opening_error
                        .get_or_insert(error);
                }
                self.link.stop.cancel();
            }
            _ => {}
        }
    }

    /// The session has no client's hooks and no external tools, and questions pass it by. So it asks only for approvals.
    async fn ask_permission(&mut self, id: &str, params: Value) {
        let editor = &self.link.editor;
        let subject = ServerRequest::from_log(params).approval_subject();
        let params = acp::permission_request(
            &editor.session_id().unwrap_or_default(),
            &editor.acp_call_id(&subject.tool_call_id),
            kimi_code_name(&subject.tool),
            &subject,
        );
        let (request, answer) = editor.request("session/request_permission", params);
        let id = id.to_owned();
        let for_session = move |answer| {
            message::response(
                &id,
                &ApprovalResponse::new(&id, acp::permission_choice(&answer), "").to_answer(),
            )
        };
        self.approvals.push(answer.map(for_session).boxed());
        self.tell_editor(request.to_string()).await;
    }

    async fn end_prompt(&mut self, result: RpcResult) {
        let Some(prompt) = self.prompt.take() else {
            return;
        };
        self.approvals.clear();
        let from_kimi = {
            let mut state = lock(&self.link.editor.state);
            state.prompt = None;
            state.prompt_response.take()
        };
        let response = match from_kimi {
            Some(Err(error)) => return self.respond(&prompt.id, &Err(error)).await,
            Some(Ok(response)) => response,
            None => Value::Null,
        };
        // Some editors hide an error, and drop text that comes outside a turn. So the cause is told as part of the turn.
        let explanation = result
            .as_ref()
            .err()
            .map_or(prompt.refusal, |error| error.message.clone());
        if !explanation.is_empty() {
            let text = format!("\n\nwireward:\n{}\n", acp::as_code_block(&explanation));
            self.tell_editor(
                acp::message_chunk(&self.link.editor.session_id().unwrap_or_default(), &text)
                    .to_string(),
            )
            .await;
        }
        self.respond(
            &prompt.id,
            &Ok(acp::with_stop_reason(
                response,
                result.is_ok_and(|result| acp::is_cancelled(&result)),
            )),
        )
        .await;
    }

    async fn request(&mut self, method: &str, params: Value) {
        self.write(message::request(method, method, params)).await;
    }

    async fn write(&mut self, line: String) {
        // If the session has ended, so will its output in a moment.
        _ = self.to_session.write_all((line + "\n").as_bytes()).await;
    }

    async fn respond(&mut self, id: &Value, result: &RpcResult) {
        self.tell_editor(message::response_value(id, result).to_string())
            .await;
    }

    async fn tell_editor(&mut self, line: String) {
        // If the editor has gone, the router stops every session.
        _ = self.link.to_editor.send(line).await;
    }
}
