//! One session's client: the prompts come from Kimi's interface, and the questions go to the screen.

use std::collections::{HashMap, VecDeque};

use futures_util::future::{AbortHandle, BoxFuture, abortable};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, oneshot};

use super::card::Card;
use super::relay::{Message, Remote};
use super::screen::Question;
use crate::engine::TypedPrompt;
use crate::session::{Client, FromClient, Request, ToClient};
use crate::wire::approval::ApprovalResponse;
use crate::wire::event_view::{AgentEvent, EventView};
use crate::wire::initialize::{InitializeParams, Peer};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::ServerRequest;

/// The session has one request of each kind open at most, so these do as ids.
const HANDSHAKE_ID: &str = "initialize";
const PROMPT_ID: &str = "prompt";
const MAX_WORDS_BYTES: usize = 4096;

pub(super) struct TerminalConnection {
    screen: Remote,
    /// This is `None` once Kimi has left the session.
    prompts: Option<mpsc::Receiver<TypedPrompt>>,
    open_prompt: Option<OpenPrompt>,
    for_session: VecDeque<FromClient>,
    answers: FuturesUnordered<BoxFuture<'static, Option<FromClient>>>,
    /// Each withdraws the question with its id.
    questions: HashMap<String, AbortHandle>,
    last_words: String,
    /// Whether the model has made a call since its last words, so that further text replaces them.
    are_words_complete: bool,
}

struct OpenPrompt {
    refusal: oneshot::Sender<String>,
    /// Why the gate has blocked it, if it has.
    reason: Option<String>,
}

impl TerminalConnection {
    pub fn new(screen: Remote, prompts: mpsc::Receiver<TypedPrompt>) -> Self {
        let handshake = InitializeParams {
            client: Some(Peer::new("wireward kimi", env!("CARGO_PKG_VERSION"))),
            ..InitializeParams::default()
        };
        let first = FromClient::Request {
            id: HANDSHAKE_ID.into(),
            request: Request::Initialize(Box::new(handshake.into())),
        };
        Self {
            screen,
            prompts: Some(prompts),
            open_prompt: None,
            for_session: [first].into(),
            answers: FuturesUnordered::new(),
            questions: HashMap::new(),
            last_words: String::new(),
            are_words_complete: false,
        }
    }

    fn ask(&mut self, request: &ServerRequest) {
        let (answer, choice) = oneshot::channel();
        let (choice, withdraw) = abortable(choice);
        self.questions.insert(request.id.clone(), withdraw);
        self.screen
            .send(Message::LastWords(self.last_words.clone()));
        self.screen.send(Message::Ask(Question {
            card: Card::of(request),
            answer,
        }));
        let id = request.id.clone();
        let answered = choice.map(|choice| match choice.ok()? {
            Ok(choice) => Some(FromClient::Answer {
                result: ApprovalResponse::new(&id, choice, "").to_answer(),
                id,
            }),
            // The terminal has gone, so nobody can answer any more.
            Err(_) => Some(FromClient::InputEnded),
        });
        self.answers.push(answered.boxed());
    }

    fn follow(&mut self, event: &RawEvent) {
        match AgentEvent::parse(event.params()).event {
            EventView::ApprovalResponse(response) => self
                .questions
                .remove(&response.request_id)
                .iter()
                .for_each(AbortHandle::abort),

            EventView::ToolCall { .. } => self.are_words_complete = true,
            EventView::Text(text) => {
                if std::mem::take(&mut self.are_words_complete) {
                    self.last_words.clear();
                }
                self.last_words += &text;
                self.last_words.drain(
                    ..self
                        .last_words
                        .ceil_char_boundary(self.last_words.len().saturating_sub(MAX_WORDS_BYTES)),
                );
                // The journal may be behind the hook, so the words can come after their question.
                if !self.questions.is_empty() {
                    self.screen
                        .send(Message::LastWords(self.last_words.clone()));
                }
            }
            _ => {}
        }
    }
}

impl Client for TerminalConnection {
    async fn next(&mut self, _: bool) -> FromClient {
        if let Some(message) = self.for_session.pop_front() {
            return message;
        }
        tokio::select! {
            Some(answer) = self.answers.next() => answer.unwrap_or(FromClient::Progress),
            Some(typed) = async { Some(self.prompts.as_mut()?.recv().await) }, if self.open_prompt.is_none() => match typed {
                Some(TypedPrompt { input, refusal }) => {
                    self.open_prompt = Some(OpenPrompt { refusal, reason: None });
                    self.last_words.clear();
                    FromClient::Request { id: PROMPT_ID.into(), request: Request::Prompt(input.into()) }
                }
                None => {
                    self.prompts = None;
                    FromClient::InputEnded
                }
            },
            else => std::future::pending().await,
        }
    }

    fn deliver(&mut self, message: ToClient) {
        match message {
            ToClient::Request(request) => self.ask(&request),
            ToClient::Event(event) => self.follow(&event),
            ToClient::PromptBlocked(reason) => self
                .open_prompt
                .iter_mut()
                .for_each(|prompt| prompt.reason = Some(reason.clone())),
            ToClient::Reply { id, result } if id == PROMPT_ID => {
                if let Some(OpenPrompt { refusal, reason }) = self.open_prompt.take() {
                    // Nobody listens to this any more if the turn has begun.
                    _ = result
                        .map_or_else(|error| Some(error.message), |_| reason)
                        .map(|reason| refusal.send(reason));
                }
            }
            ToClient::Reply { .. } | ToClient::Replayed(_) | ToClient::ForEditor(_) => {}
        }
    }

    fn unsent_bytes(&self) -> usize {
        0
    }

    async fn flush(&mut self) {}
}
