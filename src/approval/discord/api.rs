//! Discord's REST API for one channel, within its rate limits.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use ureq::Body;
use ureq::http::{Method, Request, Response};

pub(super) const PAGE: usize = 100;
const ATTEMPTS: u32 = 6;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum ApiError {
    /// Asking again would only risk a ban of the IP address.
    #[error("Discord answered {0}; check the bot's token and its permissions in the channel")]
    Denied(u16),
    #[error("Discord answered {0}: {1}")]
    Refused(u16, String),
    #[error("Discord cannot be reached: {0}")]
    Unreachable(String),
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
    #[serde(default)]
    message_reference: Value,
}

impl Message {
    /// Ids rise with time, as numbers and not as text.
    pub fn number(&self) -> u64 {
        self.id.parse().unwrap_or_default()
    }

    pub fn replies_to(&self) -> Option<&str> {
        self.message_reference["message_id"].as_str()
    }
}

pub(super) struct Api {
    agent: ureq::Agent,
    messages_url: String,
    authorization: String,
    not_before: Instant,
    denied: Option<ApiError>,
}

impl Api {
    pub fn new(base: &str, channel: &str, token: &str) -> Self {
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_global(Some(Duration::from_secs(10)))
            .user_agent(concat!(
                "DiscordBot (wireward, ",
                env!("CARGO_PKG_VERSION"),
                ")"
            ))
            .build()
            .into();
        let messages_url = format!("{}/channels/{channel}/messages", base.trim_end_matches('/'));
        Self {
            agent,
            messages_url,
            authorization: format!("Bot {token}"),
            not_before: Instant::now(),
            denied: None,
        }
    }

    /// `nonce` makes a repeated attempt safe.
    pub fn post(
        &mut self,
        content: &str,
        nonce: &str,
        attachment: Option<&str>,
    ) -> Result<Message, ApiError> {
        let mut payload = without_mentions(content);
        (payload["nonce"], payload["enforce_nonce"]) = (
            nonce.chars().take(25).collect::<String>().into(),
            true.into(),
        );
        let Some(attachment) = attachment else {
            return self.send(Method::POST, "", JSON, payload.to_string().as_bytes());
        };
        payload["attachments"] = json!([{"id": 0, "filename": "call.txt"}]);
        let payload = payload.to_string();
        let file =
            ureq::unversioned::multipart::Part::bytes(attachment.as_bytes()).file_name("call.txt");
        let mut form = ureq::unversioned::multipart::Form::new()
            .text("payload_json", &payload)
            .part("files[0]", file);
        let mut body = Vec::new();
        std::io::Read::read_to_end(&mut form, &mut body)
            .map_err(|error| ApiError::Unreachable(error.to_string()))?;
        self.send(
            Method::POST,
            "",
            &format!("multipart/form-data; boundary={}", form.boundary()),
            &body,
        )
    }

    pub fn edit(&mut self, message: &str, content: &str) -> Result<Value, ApiError> {
        self.send(
            Method::PATCH,
            &format!("/{message}"),
            JSON,
            without_mentions(content).to_string().as_bytes(),
        )
    }

    /// `emoji` is URL-encoded.
    pub fn react(&mut self, message: &str, emoji: &str) -> Result<Value, ApiError> {
        let reacted = self.send(
            Method::PUT,
            &format!("/{message}/reactions/{emoji}/@me"),
            JSON,
            b"",
        );
        // Only this permission may be missing, and answers can be read without it.
        self.denied
            .take_if(|denied| matches!(denied, ApiError::Denied(403)));
        reacted
    }

    /// Everyone who gave this reaction, normal or super.
    pub fn reactors(
        &mut self,
        message: &str,
        emoji: &str,
        is_super: bool,
    ) -> Result<Vec<User>, ApiError> {
        let mut users: Vec<User> = Vec::new();
        loop {
            let after = users
                .last()
                .map(|user| format!("&after={}", user.id))
                .unwrap_or_default();
            let page: Vec<User> = self.get(&format!(
                "/{message}/reactions/{emoji}?limit={PAGE}&type={}{after}",
                u8::from(is_super)
            ))?;
            let is_last = page.len() < PAGE || users.len() >= 50 * PAGE;
            users.extend(page);
            if is_last {
                return Ok(users);
            }
        }
    }

    /// The page next after a message, or the latest page; oldest first.
    pub fn page(&mut self, after: Option<u64>) -> Result<Vec<Message>, ApiError> {
        let mut page: Vec<Message> = self.get(&format!(
            "?limit={PAGE}{}",
            after.map(|id| format!("&after={id}")).unwrap_or_default()
        ))?;
        page.sort_by_key(Message::number);
        Ok(page)
    }

    fn get<T: DeserializeOwned>(&mut self, path: &str) -> Result<T, ApiError> {
        self.send(Method::GET, path, JSON, b"")
    }

    fn send<T: DeserializeOwned>(
        &mut self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<T, ApiError> {
        let mut failure = ApiError::Unreachable("no attempt was made".into());
        for attempt in 0..ATTEMPTS {
            if let Some(denied) = &self.denied {
                return Err(denied.clone());
            }
            let wait = self.not_before.saturating_duration_since(Instant::now());
            if wait > LONGEST_WAIT {
                return Err(ApiError::Refused(
                    429,
                    format!("rate limited for {} s", wait.as_secs()),
                ));
            }
            std::thread::sleep(wait);
            failure = match self.attempt(&method, path, content_type, body) {
                Ok(answer) => {
                    return serde_json::from_value(answer).map_err(|error| {
                        ApiError::Unreachable(format!("its answer is unreadable: {error}"))
                    });
                }
                Err(error @ ApiError::Refused(429, _)) => error,
                Err(error @ (ApiError::Refused(500.., _) | ApiError::Unreachable(_)))
                    if attempt < 2 =>
                {
                    self.wait(0.25 * f64::from(attempt + 1));
                    error
                }
                Err(error) => return Err(error),
            };
        }
        Err(failure)
    }

    fn attempt(
        &mut self,
        method: &Method,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<Value, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.messages_url))
            .header("Authorization", &self.authorization);
        let sent = match *method {
            Method::GET => request.body(()).map(|request| self.agent.run(request)),
            _ => request
                .header("Content-Type", content_type)
                .body(body)
                .map(|request| self.agent.run(request)),
        };
        let mut response = sent
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| ApiError::Unreachable(error.to_string()))?;
        let answer: Value = response.body_mut().read_json().unwrap_or_default();
        if number_in(&response, "X-RateLimit-Remaining") == Some(0.0) {
            self.wait(number_in(&response, "X-RateLimit-Reset-After").unwrap_or(1.0));
        }
        let status = response.status().as_u16();
        if status == 429 {
            self.wait(
                answer["retry_after"]
                    .as_f64()
                    .or(number_in(&response, "Retry-After"))
                    .unwrap_or(1.0),
            );
        }
        match status {
            200..300 => Ok(answer),
            401 | 403 => Err(self.denied.insert(ApiError::Denied(status)).clone()),
            _ => Err(ApiError::Refused(
                status,
                answer["message"].as_str().unwrap_or_default().into(),
            )),
        }
    }

    fn wait(&mut self, seconds: f64) {
        let wait = Duration::try_from_secs_f64(seconds.min(86400.0)).unwrap_or_default();
        self.not_before = self.not_before.max(Instant::now() + wait);
    }
}

const JSON: &str = "application/json";

fn without_mentions(content: &str) -> Value {
    json!({"content": content, "allowed_mentions": {"parse": []}})
}

fn number_in(response: &Response<Body>, header: &str) -> Option<f64> {
    response.headers().get(header)?.to_str().ok()?.parse().ok()
}
