//! One of the editor's sessions: ACP on one side, and the session's port on the other.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::modes::Modes;
use crate::call::names::{SANDBOX, kimi_code_name};
use crate::engine::{EditorRequest, ForEditor, Prompt};
use crate::policy::Mode;
use crate::session::{Client, DaemonError, FromClient, Request, ToClient};
use crate::wire::acp::{self, PROMPT};
use crate::wire::approval::ApprovalResponse;
use crate::wire::initialize::{Capabilities, InitializeParams, Peer};
use crate::wire::message::{RpcError, RpcResult, new_id, response_value};
use crate::wire::server_request::ServerRequest;
use crate::wire::user_input::UserInput;

const KEPT_CALL_IDS: usize = 256;
/// The session has one request of each kind open at most, so these do as ids.
const HANDSHAKE_ID: &str = "initialize";
const PROMPT_ID: &str = "prompt";
const CANCEL_ID: &str = "cancel";

pub(super) enum FromEditor {
    Call(EditorRequest),
    Answer { id: String, result: RpcResult },
}

/// A session's ends of its connections to the router.
pub(super) struct Link {
    pub from_editor: mpsc::Receiver<FromEditor>,
    pub to_editor: mpsc::Sender<String>,
    /// Kimi's id for the session, once it is open.
    pub session_id: Arc<OnceLock<String>>,
    pub stop: CancellationToken,
}

pub(super) struct EditorConnection {
    link: Link,
    /// The id of the request that opens the session, until it has been answered.
    opening_id: Option<Value>,
    /// Why the session could not be opened. The editor is told once the session has let go of its lock.
    opening_error: Option<RpcError>,
    prompt: Option<OpenPrompt>,
    modes: Modes,
    /// The latest calls' ids as the editor knows them.
    call_ids: VecDeque<String>,
    /// Who waits for the editor's answer to each open request.
    askers: HashMap<String, Asker>,
    for_session: VecDeque<FromClient>,
    for_editor: VecDeque<String>,
    unsent_bytes: usize,
}

struct OpenPrompt {
    id: Value,
    kimis_answer: RpcResult,
    /// Why the prompt has never reached Kimi, if it has not.
    refusal: String,
}

enum Asker {
    /// A question at a limit stays open when its command has given up.
    Gate {
        outlives_turn: bool,
    },
    Engine(oneshot::Sender<RpcResult>),
}

impl Client for EditorConnection {
    async fn next(&mut self, takes_more: bool) -> FromClient {
        // This comes first, so that a new mode applies before the editor learns of it.
        if let Some(message) = self.for_session.pop_front() {
            return message;
        }
        let received = tokio::select! {
            biased;
            room = self.link.to_editor.reserve(), if self.unsent_bytes > 0 => {
                let line = self.for_editor.pop_front().unwrap_or_default();
                self.unsent_bytes -= line.len();
                // If the editor has gone, the router stops every session.
                _ = room.map(|room| room.send(line));
                return FromClient::Progress;
            }
            Some(received) = self.link.from_editor.recv(), if takes_more => received,
            else => std::future::pending().await,
        };
        match received {
            FromEditor::Call(call) => self.take_call(call),
            FromEditor::Answer { id, result } => self.take_answer(id, result),
        }
        self.for_session.pop_front().unwrap_or(FromClient::Progress)
    }

    fn deliver(&mut self, message: ToClient) {
        match message {
            ToClient::ForEditor(message) => self.relay(*message),
            ToClient::Request(request) => self.ask_permission(&request),
            ToClient::PromptBlocked(reason) => {
                if let Some(prompt) = &mut self.prompt {
                    prompt.refusal = reason;
                }
            }
            ToClient::Reply { id, result } if id == PROMPT_ID => self.end_prompt(result),
            // The engine reports an open session before this reply, so by now it is open or never will be.
            ToClient::Reply { id, result } if id == HANDSHAKE_ID => {
                let not_opened =
                    RpcError::internal("Kimi Code was not found, or the log cannot be written.");
                self.refuse_opening(result.err().unwrap_or(not_opened));
            }
            // The editor gets Kimi's own updates, which say more than Wire's events.
            ToClient::Event(_) | ToClient::Replayed(_) | ToClient::Reply { .. } => {}
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.unsent_bytes
    }

    async fn flush(&mut self) {
        while let Ok(room) = self.link.to_editor.reserve().await
            && let Some(line) = self.for_editor.pop_front()
        {
            room.send(line);
        }
    }
}

impl EditorConnection {
    pub fn new(link: Link, opening_id: Value, mode: Mode) -> Self {
        let handshake = InitializeParams {
            client: Some(Peer::new("wireward acp", env!("CARGO_PKG_VERSION"))),
            capabilities: Capabilities {
                supports_question: true,
                supports_plan_mode: true,
            },
            ..InitializeParams::default()
        };
        let mut connection = Self {
            link,
            opening_id: Some(opening_id),
            opening_error: None,
            prompt: None,
            modes: Modes::new(mode),
            call_ids: VecDeque::new(),
            askers: HashMap::new(),
            for_session: VecDeque::new(),
            for_editor: VecDeque::new(),
            unsent_bytes: 0,
        };
        connection.request(
            HANDSHAKE_ID,
            Request::Initialize(Box::new(handshake.into())),
        );
        connection
    }

    /// Answers whatever the editor still waits for.
    pub async fn finish(mut self, ended: Result<(), DaemonError>) {
        let cause = ended.map_or_else(RpcError::internal, |()| {
            RpcError::internal("The session has been closed.")
        });
        let error = self.opening_error.take().unwrap_or(cause);
        let mut open_ids = vec![
            self.opening_id.take(),
            self.prompt.take().map(|prompt| prompt.id),
        ];
        self.link.from_editor.close();
        while let Ok(received) = self.link.from_editor.try_recv() {
            if let FromEditor::Call(call) = received {
                open_ids.push(call.id);
            }
        }
        for id in open_ids {
            self.respond(id, Err(error.clone()));
        }
        self.flush().await;
    }

    fn take_call(&mut self, mut call: EditorRequest) {
        match (call.method.as_str(), call.id.clone()) {
            (PROMPT, None) => {}
            (PROMPT, id) if self.prompt.is_some() => {
                let error =
                    RpcError::new(RpcError::INVALID_REQUEST, "A turn is already in progress.");
                self.respond(id, Err(error));
            }
            (PROMPT, Some(id)) => {
                self.prompt = Some(OpenPrompt {
                    id,
                    kimis_answer: Ok(Value::Null),
                    refusal: String::new(),
                });
                let input = UserInput::from_text(acp::prompt_text(&call.params));
                let original = Some(call.params);
                self.request(PROMPT_ID, Request::Prompt(Prompt { input, original }));
            }
            ("session/cancel", None) => self.request(CANCEL_ID, Request::Cancel),
            ("$/cancel_request", _) => {
                let named: acp::Addressee = serde_json::from_value(call.params).unwrap_or_default();
                if self
                    .prompt
                    .as_ref()
                    .is_some_and(|prompt| Some(&prompt.id) == named.request_id.as_ref())
                {
                    self.request(CANCEL_ID, Request::Cancel);
                }
            }
            _ => {
                self.modes.request(&mut call);
                self.for_session
                    .push_back(FromClient::SetMode(self.modes.current));
                self.for_session.push_back(FromClient::ForEngine(call));
            }
        }
    }

    fn take_answer(&mut self, id: String, result: RpcResult) {
        match self.askers.remove(&id) {
            Some(Asker::Gate { .. }) => {
                let result =
                    ApprovalResponse::new(&id, acp::permission_choice(&result), "").to_answer();
                self.for_session
                    .push_back(FromClient::Answer { id, result });
            }
            // The engine may have stopped waiting.
            Some(Asker::Engine(reply)) => _ = reply.send(result),
            None => {}
        }
    }

    fn relay(&mut self, message: ForEditor) {
        match message {
            ForEditor::Opened { session_id, result } => {
                self.link.session_id.get_or_init(|| session_id);
                let id = self.opening_id.take();
                self.respond(id, Ok(result));
            }

            ForEditor::Notification { method, params } => {
                if let Some(id) = acp::announced_call(&params) {
                    self.call_ids.push_front(id.to_owned());
                    self.call_ids.truncate(KEPT_CALL_IDS);
                }
                self.send(acp::notification(&method, params));
            }
            ForEditor::Request {
                method,
                params,
                reply,
            } => self.ask(new_id(), &method, params, Asker::Engine(reply)),
            ForEditor::Response { mut call, result } => {
                if call.mode_field().is_some() {
                    self.modes.answered(result.is_ok());
                    self.for_session
                        .push_back(FromClient::SetMode(self.modes.current));
                }
                self.respond(call.id, result);
            }
            ForEditor::PromptAnswered(answer) => {
                if let Some(prompt) = &mut self.prompt {
                    prompt.kimis_answer = answer;
                }
            }
        }
    }

    fn refuse_opening(&mut self, error: RpcError) {
        if self.opening_id.is_some() {
            self.opening_error.get_or_insert(error);
            self.link.stop.cancel();
        }
    }

    /// An editor has no hooks and no tools of its own, and Kimi puts the model's questions to it directly. So the
    /// session asks it only for approvals.
    fn ask_permission(&mut self, request: &ServerRequest) {
        let subject = request.approval_subject();
        // ACP's id for a call is the model's, after the number of the turn. A subagent's call has none yet.
        let is_this_call = |id: &&String| {
            id.split_once(':')
                .is_some_and(|(_, id)| id == subject.tool_call_id)
        };
        let known_id = self.call_ids.iter().find(is_this_call);
        let call_id = known_id.unwrap_or(&subject.tool_call_id);
        let tool = kimi_code_name(&subject.tool);
        let params =
            acp::permission_request(self.session_id(), call_id, tool, &subject, &request.offer());
        let id = request.id.clone();
        let outlives_turn = subject.tool == SANDBOX;
        self.ask(
            id,
            "session/request_permission",
            params,
            Asker::Gate { outlives_turn },
        );
    }

    fn end_prompt(&mut self, result: RpcResult) {
        let Some(prompt) = self.prompt.take() else {
            return;
        };
        self.askers.retain(|_, asker| match asker {
            Asker::Gate { outlives_turn } => *outlives_turn,
            Asker::Engine(reply) => !reply.is_closed(),
        });
        let is_cancelled = result.as_ref().is_ok_and(acp::is_cancelled);
        // Some editors hide an error, and drop text that comes outside a turn. So the cause is told as part of the turn.
        let explanation = result.map_or_else(|error| error.message, |_| prompt.refusal);
        if prompt.kimis_answer.is_ok() && !explanation.is_empty() {
            let text = format!("\n\nwireward:\n{}\n", acp::as_code_block(&explanation));
            self.send(acp::message_chunk(self.session_id(), &text));
        }
        let answer = prompt
            .kimis_answer
            .map(|answer| acp::with_stop_reason(answer, is_cancelled));
        self.respond(Some(prompt.id), answer);
    }

    fn session_id(&self) -> &str {
        self.link.session_id.get().map_or("", String::as_str)
    }

    fn request(&mut self, id: &str, request: Request) {
        let id = id.to_owned();
        self.for_session
            .push_back(FromClient::Request { id, request });
    }

    fn ask(&mut self, id: String, method: &str, params: Value, asker: Asker) {
        self.send(acp::request(&id, method, params));
        self.askers.insert(id, asker);
    }

    /// A notification has no id, and gets no response.
    fn respond(&mut self, id: Option<Value>, result: RpcResult) {
        if let Some(id) = id {
            self.send(response_value(&id, &result));
        }
    }

    fn send(&mut self, mut message: Value) {
        self.modes.show_in(&mut message);
        let line = message.to_string();
        self.unsent_bytes += line.len();
        self.for_editor.push_back(line);
    }
}
