//! Handing each of the editor's messages to the session that it is about, or else to the lobby.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::{FromEditor, Link};
use super::opening::{options_for, serve_session};
use crate::config::Home;
use crate::engine::{Editor, EditorRequest, EngineFailure, Lobby};
use crate::front::options::Options;
use crate::session::DaemonError;
use crate::wire::acp::{Addressee, FORK_SESSION, OPENING_METHODS, PROMPT};
use crate::wire::line::{Line, LineReader, MAX_LINE_BYTES};
use crate::wire::message::{Envelope, PartialMessage, RpcError, RpcResult, response_value};

const QUEUE_LENGTH: usize = 256;
/// A session stops within two seconds, unless the editor takes no more of its output.
const STOP_TIMEOUT: Duration = Duration::from_millis(2400);

struct Router {
    flags: Options,
    home: Home,
    lobby: Lobby,
    /// The parameters of the editor's `initialize`.
    introduction: Value,
    sessions: Vec<OpenSession>,
    to_editor: mpsc::Sender<String>,
}

struct OpenSession {
    id: Arc<OnceLock<String>>,
    messages: mpsc::Sender<FromEditor>,
    stop: CancellationToken,
    task: JoinHandle<()>,
}

impl OpenSession {
    async fn close(self) {
        self.stop.cancel();
        // A task that has panicked has nothing left to close.
        _ = self.task.await;
    }
}

/// Serves one editor until its input ends or `stop` completes. `flags` applies to every session.
pub(crate) async fn serve(
    flags: Options,
    home: Home,
    lobby: Lobby,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin + Send + 'static,
    stop: impl Future,
) -> Result<(), DaemonError> {
    let (to_editor, lines) = mpsc::channel(QUEUE_LENGTH);
    let writer = tokio::spawn(write_lines(lines, output));
    let mut router = Router {
        flags,
        home,
        lobby,
        introduction: json!({}),
        sessions: Vec::new(),
        to_editor,
    };
    let ended = tokio::select! {
        ended = router.route_all(LineReader::new(input)) => ended,
        _ = stop => Ok(()),
    };
    let closing = async move {
        futures_util::future::join_all(router.sessions.drain(..).map(OpenSession::close)).await;
        drop(router);
        _ = writer.await;
    };
    // What is left after that is killed with the runtime.
    _ = timeout(STOP_TIMEOUT, closing).await;
    ended.map_err(|failure| DaemonError::Engine(failure.to_string()))
}

async fn write_lines(
    mut lines: mpsc::Receiver<String>,
    mut output: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    while let Some(line) = lines.recv().await {
        output.write_all((line + "\n").as_bytes()).await?;
        output.flush().await?;
    }
    Ok(())
}

impl Router {
    /// Fails if the lobby's Kimi has gone.
    async fn route_all(
        &mut self,
        mut input: LineReader<impl AsyncRead + Unpin>,
    ) -> Result<(), EngineFailure> {
        loop {
            tokio::select! {
                line = input.next() => match line {
                    Ok(Some(Line::Text(line))) if line.trim().is_empty() => {}
                    Ok(Some(Line::Text(line))) => self.route(&line).await?,
                    Ok(Some(Line::TooLong(ends))) => self.refuse_too_long(&ends).await,
                    Ok(None) | Err(_) => return Ok(()),
                },
                line = self.lobby.next() => self.tell_editor(line?).await,
            }
        }
    }

    async fn route(&mut self, line: &str) -> Result<(), EngineFailure> {
        self.sessions.retain(|session| !session.task.is_finished());
        // What cannot be read here must not reach the lobby, whose Kimi might read it as a prompt.
        let parsed = Envelope::parse(line).and_then(|message| {
            let params = message.params().map_err(|_| RpcError::invalid_request())?;
            Ok((params, message))
        });
        let (params, message) = match parsed {
            Ok(parsed) => parsed,
            Err(error) => {
                let id = PartialMessage::read(line).id.unwrap_or_default();
                self.respond(Some(id), Err(error)).await;
                return Ok(());
            }
        };
        let Some(method) = message.method() else {
            return match &message.id {
                Some(Value::String(id)) => {
                    self.hand_over_answer(id, &message.result()).await;
                    Ok(())
                }
                _ => self.lobby.send(line),
            };
        };
        let session_id = message.params::<Addressee>().unwrap_or_default().session_id;
        let position = self
            .sessions
            .iter()
            .position(|session| session_id.is_some() && session.id.get() == session_id.as_ref());
        let call = EditorRequest {
            id: message.id.clone(),
            method: method.into(),
            params,
        };
        match (method, position) {
            (_, _) if OPENING_METHODS.contains(&method) => self.open(call, position).await,
            ("session/close", Some(position)) => {
                self.sessions.remove(position).close().await;
                self.respond(call.id, Ok(json!({}))).await;
            }
            ("session/delete", Some(position)) => {
                self.sessions.remove(position).close().await;
                self.lobby.send(line)?;
            }
            (_, Some(position)) => {
                let id = call.id.clone();
                let session = &self.sessions[position];
                if session.messages.try_send(FromEditor::Call(call)).is_err() {
                    let error = RpcError::internal("The session has stopped taking requests.");
                    self.respond(id, Err(error)).await;
                }
            }
            (PROMPT, None) => {
                let id = session_id.unwrap_or_default();
                let unknown = format!("Invalid params: Unknown sessionId: {id}");
                let error = RpcError::new(RpcError::INVALID_PARAMS, unknown);
                self.respond(call.id, Err(error)).await;
            }
            (_, None) => {
                self.note(call);
                self.lobby.send(line)?;
            }
        }
        Ok(())
    }

    /// Acts on the two messages for the lobby that also concern the sessions.
    fn note(&mut self, call: EditorRequest) {
        if call.method == "initialize" && call.params.is_object() {
            self.introduction = call.params;
        } else if call.method == "$/cancel_request" {
            for session in &self.sessions {
                _ = session.messages.try_send(FromEditor::Call(call.clone()));
            }
        }
    }

    /// An answer names no session, so each gets it. The ids are unique.
    async fn hand_over_answer(&self, id: &str, result: &RpcResult) {
        // A session that is still opening has asked nothing, and may not be reading yet.
        for session in self.sessions.iter().filter(|own| own.id.get().is_some()) {
            let (id, result) = (id.to_owned(), result.clone());
            let answer = FromEditor::Answer { id, result };
            // A session that has ended waits for nothing.
            _ = session.messages.send(answer).await;
        }
    }

    /// `position` is that of the session that the call names, if it is open already.
    async fn open(&mut self, call: EditorRequest, position: Option<usize>) {
        let Some(id) = call.id.clone() else { return };
        let mut options = match options_for(&call, &self.flags, &self.home) {
            Ok(options) => options,
            Err(error) => return self.respond(call.id, Err(error)).await,
        };
        if let Some(position) = position
            && call.method != FORK_SESSION
        {
            self.sessions.remove(position).close().await;
        }
        let introduction = self.introduction.clone();
        options.editor = Some(Arc::new(Editor {
            introduction,
            opening: call,
        }));
        let (messages, from_editor) = mpsc::channel(QUEUE_LENGTH);
        let link = Link {
            from_editor,
            to_editor: self.to_editor.clone(),
            session_id: Arc::default(),
            stop: CancellationToken::new(),
        };
        self.sessions.push(OpenSession {
            id: link.session_id.clone(),
            messages,
            stop: link.stop.clone(),
            task: tokio::spawn(serve_session(id, options, link)),
        });
    }

    async fn refuse_too_long(&mut self, ends: &str) {
        let limit = MAX_LINE_BYTES >> 20;
        let reason = format!("The message is too long: the limit is {limit} MiB.");
        let error = RpcError::new(RpcError::INVALID_REQUEST, reason);
        match PartialMessage::read(ends) {
            PartialMessage {
                id: Some(Value::String(id)),
                method: None,
            } => self.hand_over_answer(&id, &Err(error)).await,
            PartialMessage { id, .. } => {
                self.respond(Some(id.unwrap_or_default()), Err(error)).await
            }
        }
    }

    /// A notification has no id, and gets no response.
    async fn respond(&mut self, id: Option<Value>, result: RpcResult) {
        if let Some(id) = id {
            self.tell_editor(response_value(&id, &result).to_string())
                .await;
        }
    }

    async fn tell_editor(&mut self, line: String) {
        // If the editor has gone, its input ends too.
        _ = self.to_editor.send(line).await;
    }
}
