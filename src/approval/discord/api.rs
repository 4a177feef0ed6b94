//! Discord's REST API for one channel, within its rate limits.

use std::io::Read;
use std::time::{Duration, Instant};

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::Body;
use ureq::http::{Method, Request, Response};
use ureq::unversioned::multipart::{Form, Part};

use crate::wire::json::to_json;

/// The most messages or users that Discord lists in one answer.
pub(super) const PAGE_SIZE: usize = 100;
const MAX_REACTOR_PAGES: usize = 50;
const MAX_ATTEMPTS: u32 = 6;
/// A server error or a lost connection is tried less often than a rate limit.
const MAX_ATTEMPTS_AFTER_FAILURE: u32 = 3;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
const MAX_NONCE_CHARACTERS: usize = 25;
const ATTACHMENT_NAME: &str = "call.txt";

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum ApiError {
    /// The status is 401 or 403. Asking again would only risk a ban of the IP address.
    #[error("Discord answered {0}; check the bot's token and its permissions in the channel")]
    Denied(u16),
    #[error("Discord answered {status}: {message}")]
    Refused { status: u16, message: String },
    #[error(
        "The call is too long to show in a message, and Discord refused it as an attachment ({0}). Split it into shorter calls."
    )]
    AttachmentRefused(String),
    #[error("Discord cannot be reached: {0}")]
    Unreachable(String),
}

fn unreachable(cause: impl ToString) -> ApiError {
    ApiError::Unreachable(cause.to_string())
}

#[derive(Debug, Deserialize)]
pub(super) struct User {
    pub id: String,
}

#[derive(Debug, Deserialize)]
pub(super) struct Message {
    pub id: String,
    pub author: Option<User>,
    #[serde(default)]
    pub content: String,
    message_reference: Option<MessageReference>,
}

#[derive(Debug, Deserialize)]
struct MessageReference {
    message_id: Option<String>,
}

impl Message {
    /// Returns the id as a number. Ids rise with time as numbers, but not as text.
    pub fn number(&self) -> u64 {
        self.id.parse().unwrap_or_default()
    }

    pub fn replies_to(&self) -> Option<&str> {
        self.message_reference.as_ref()?.message_id.as_deref()
    }
}

#[derive(Default, Serialize)]
struct OutgoingMessage<'a> {
    content: &'a str,
    allowed_mentions: AllowedMentions,
    #[serde(skip_serializing_if = "Option::is_none")]
    nonce: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    enforce_nonce: Option<bool>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<Attachment>,
}

/// The list stays empty, so that nothing in a call can mention anyone.
#[derive(Default, Serialize)]
struct AllowedMentions {
    parse: Vec<String>,
}

#[derive(Serialize)]
struct Attachment {
    id: u32,
    filename: &'static str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ErrorBody {
    message: String,
    retry_after: Option<f64>,
}

/// Discord lists super reactions apart from normal ones. The values are its `type` parameter.
#[derive(Clone, Copy)]
pub(super) enum ReactionKind {
    Normal = 0,
    Super = 1,
}

struct RequestBody {
    content_type: String,
    bytes: Vec<u8>,
}

impl RequestBody {
    fn json(text: String) -> Self {
        Self {
            content_type: "application/json".into(),
            bytes: text.into_bytes(),
        }
    }

    fn with_file(json: &str, file: &str) -> Result<Self, ApiError> {
        let part = Part::bytes(file.as_bytes()).file_name(ATTACHMENT_NAME);
        let mut form = Form::new()
            .text("payload_json", json)
            .part("files[0]", part);
        let mut bytes = Vec::new();
        form.read_to_end(&mut bytes).map_err(unreachable)?;
        Ok(Self {
            content_type: format!("multipart/form-data; boundary={}", form.boundary()),
            bytes,
        })
    }
}

pub(super) struct Api {
    agent: ureq::Agent,
    messages_url: String,
    authorization: String,
    /// The rate limit allows no request before this time.
    not_before: Instant,
    /// The status with which Discord has denied access. Once this is set, no more requests are sent.
    denied_with: Option<u16>,
}

impl Api {
    pub fn new(base: &str, channel: &str, token: &str) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(Duration::from_secs(10)))
            .user_agent(concat!(
                "DiscordBot (wireward, ",
                env!("CARGO_PKG_VERSION"),
                ")"
            ))
            .build();
        Self {
            agent: config.into(),
            messages_url: format!("{}/channels/{channel}/messages", base.trim_end_matches('/')),
            authorization: format!("Bot {token}"),
            not_before: Instant::now(),
            denied_with: None,
        }
    }

    /// Posts a message. The `nonce` keeps a repeated attempt from posting it twice.
    pub fn post(
        &mut self,
        content: &str,
        nonce: &str,
        attachment: Option<&str>,
    ) -> Result<Message, ApiError> {
        let was_denied = self.denied_with.is_some();
        let mut message = OutgoingMessage {
            content,
            nonce: Some(nonce.chars().take(MAX_NONCE_CHARACTERS).collect()),
            enforce_nonce: Some(true),
            ..OutgoingMessage::default()
        };
        let body = match attachment {
            Some(file) => {
                message.attachments.push(Attachment {
                    id: 0,
                    filename: ATTACHMENT_NAME,
                });
                RequestBody::with_file(&to_json(&message), file)?
            }
            None => RequestBody::json(to_json(&message)),
        };
        match self.send(Method::POST, "", Some(body)) {
            // The bot may lack only the permission to attach files, and can then still post shorter calls.
            Err(ApiError::Denied(403)) if attachment.is_some() && !was_denied => {
                self.denied_with = None;
                Err(ApiError::AttachmentRefused(
                    "403: the bot needs the Attach Files permission".into(),
                ))
            }
            Err(ApiError::Refused {
                status: status @ (400 | 413),
                message,
            }) if attachment.is_some() => {
                Err(ApiError::AttachmentRefused(format!("{status}: {message}")))
            }
            // A large upload can time out, and the model chooses the size, so this must not count as unreachable.
            Err(ApiError::Unreachable(cause)) if attachment.is_some() => {
                Err(ApiError::AttachmentRefused(cause))
            }
            posted => posted,
        }
    }

    pub fn edit(&mut self, message_id: &str, content: &str) -> Result<(), ApiError> {
        let message = OutgoingMessage {
            content,
            ..OutgoingMessage::default()
        };
        let body = RequestBody::json(to_json(&message));
        self.send::<IgnoredAny>(Method::PATCH, &format!("/{message_id}"), Some(body))?;
        Ok(())
    }

    /// Adds the bot's own reaction. `emoji` must be URL-encoded.
    pub fn react(&mut self, message_id: &str, emoji: &str) -> Result<(), ApiError> {
        let path = format!("/{message_id}/reactions/{emoji}/@me");
        let reacted =
            self.send::<IgnoredAny>(Method::PUT, &path, Some(RequestBody::json(String::new())));
        // The bot may lack only this permission, and answers can be read without it.
        if self.denied_with == Some(403) {
            self.denied_with = None;
        }
        reacted.map(drop)
    }

    /// Lists everyone who gave a reaction.
    pub fn reactors(
        &mut self,
        message_id: &str,
        emoji: &str,
        kind: ReactionKind,
    ) -> Result<Vec<User>, ApiError> {
        let mut users: Vec<User> = Vec::new();
        for _ in 0..MAX_REACTOR_PAGES {
            let mut path = format!(
                "/{message_id}/reactions/{emoji}?limit={PAGE_SIZE}&type={}",
                kind as u8
            );
            if let Some(last) = users.last() {
                path += &format!("&after={}", last.id);
            }
            let page: Vec<User> = self.send(Method::GET, &path, None)?;
            let is_last_page = page.len() < PAGE_SIZE;
            users.extend(page);
            if is_last_page {
                break;
            }
        }
        Ok(users)
    }

    /// Lists the page of messages that follows one, or else the latest page. The oldest comes first.
    pub fn messages(&mut self, after: Option<u64>) -> Result<Vec<Message>, ApiError> {
        let mut path = format!("?limit={PAGE_SIZE}");
        if let Some(number) = after {
            path += &format!("&after={number}");
        }
        let mut page: Vec<Message> = self.send(Method::GET, &path, None)?;
        page.sort_by_key(Message::number);
        Ok(page)
    }

    fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        body: Option<RequestBody>,
    ) -> Result<T, ApiError> {
        let mut attempts = 0;
        let answer = loop {
            self.wait_for_rate_limit()?;
            attempts += 1;
            match self.send_once(&method, path, body.as_ref()) {
                Err(ApiError::Refused { status: 429, .. }) if attempts < MAX_ATTEMPTS => {}
                Err(ApiError::Refused { status: 500.., .. } | ApiError::Unreachable(_))
                    if attempts < MAX_ATTEMPTS_AFTER_FAILURE =>
                {
                    self.delay_next_request(0.25 * f64::from(attempts));
                }
                result => break result?,
            }
        };
        serde_json::from_value(answer)
            .map_err(|error| unreachable(format!("its answer is unreadable: {error}")))
    }

    fn wait_for_rate_limit(&self) -> Result<(), ApiError> {
        if let Some(status) = self.denied_with {
            return Err(ApiError::Denied(status));
        }
        let wait = self.not_before.saturating_duration_since(Instant::now());
        if wait > LONGEST_WAIT {
            return Err(ApiError::Refused {
                status: 429,
                message: format!("rate limited for {} s", wait.as_secs()),
            });
        }
        std::thread::sleep(wait);
        Ok(())
    }

    fn send_once(
        &mut self,
        method: &Method,
        path: &str,
        body: Option<&RequestBody>,
    ) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.messages_url))
            .header("Authorization", &self.authorization);
        let response = match body {
            Some(body) => {
                let request = request.header("Content-Type", &body.content_type);
                self.agent
                    .run(request.body(body.bytes.as_slice()).map_err(unreachable)?)
            }
            None => self.agent.run(request.body(()).map_err(unreachable)?),
        };
        self.read_response(response.map_err(unreachable)?)
    }

    fn read_response(&mut self, mut response: Response<Body>) -> Result<Value, ApiError> {
        let answer: Value = response.body_mut().read_json().unwrap_or_default();
        let header = |name: &str| {
            let value = response.headers().get(name)?;
            value.to_str().ok()?.parse::<f64>().ok()
        };
        if header("X-RateLimit-Remaining") == Some(0.0) {
            self.delay_next_request(header("X-RateLimit-Reset-After").unwrap_or(1.0));
        }
        let status = response.status().as_u16();
        if response.status().is_success() {
            return Ok(answer);
        }
        if matches!(status, 401 | 403) {
            self.denied_with = Some(status);
            return Err(ApiError::Denied(status));
        }
        let error: ErrorBody = serde_json::from_value(answer).unwrap_or_default();
        if status == 429 {
            self.delay_next_request(error.retry_after.or(header("Retry-After")).unwrap_or(1.0));
        }
        Err(ApiError::Refused {
            status,
            message: error.message,
        })
    }

    fn delay_next_request(&mut self, seconds: f64) {
        let delay = Duration::try_from_secs_f64(seconds.min(86400.0)).unwrap_or_default();
        self.not_before = self.not_before.max(Instant::now() + delay);
    }
}
