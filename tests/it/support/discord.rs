//! Discord's REST API for one channel, on loopback. It records every break of the documented rules.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const TOKEN: &str = "made.up.bot-token";
const BOT: &str = "1";

#[derive(Default)]
pub struct Channel {
    pub messages: Vec<Value>,
    /// Message, URL-encoded emoji, user, and whether it is a super reaction.
    pub reactions: Vec<(String, String, String, bool)>,
    pub calls: usize,
    /// Answer everything with this status.
    pub refuse: Option<u16>,
    /// Answer this many calls with 429.
    pub rate_limit: usize,
    /// The bot lacks the Message Content intent.
    pub hides_content: bool,
    violations: Vec<String>,
    quiet_until: Option<Instant>,
}

pub struct Discord {
    pub url: String,
    server: Arc<tiny_http::Server>,
    channel: Arc<Mutex<Channel>>,
}

impl Discord {
    pub fn start() -> Self {
        let (server, channel) = (
            Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap()),
            Arc::<Mutex<Channel>>::default(),
        );
        let discord = Self {
            url: format!("http://{}/api/v10", server.server_addr()),
            server: server.clone(),
            channel: channel.clone(),
        };
        std::thread::spawn(move || {
            for mut request in server.incoming_requests() {
                let (status, body) = channel.lock().unwrap().answer(&mut request);
                _ = request.respond(
                    tiny_http::Response::from_string(body.to_string()).with_status_code(status),
                );
            }
        });
        discord
    }

    pub fn channel(&self) -> MutexGuard<'_, Channel> {
        self.channel.lock().unwrap()
    }

    /// Waits for the bot's message about a call.
    pub fn post_about(&self, part: &str) -> Value {
        let find = || {
            self.channel()
                .messages
                .iter()
                .find(|message| {
                    message["author"]["id"] == BOT && message.to_string().contains(part)
                })
                .cloned()
        };
        super::wait_until("the request is posted", || find().is_some());
        find().unwrap()
    }

    pub fn say(&self, user: &str, content: &str, replying_to: Option<&Value>) {
        let reference = replying_to.map(|message| json!({"message_id": message["id"]}));
        self.channel().add(
            json!({"author": {"id": user}, "content": content, "message_reference": reference}),
        );
    }

    pub fn react(&self, user: &str, message: &Value, is_yes: bool, is_super: bool) {
        let emoji = if is_yes { "%E2%9C%85" } else { "%E2%9D%8C" };
        self.channel().reactions.push((
            message["id"].as_str().unwrap().into(),
            emoji.into(),
            user.into(),
            is_super,
        ));
    }

    /// Waits until the poller has been round more than once.
    pub fn let_it_poll(&self) {
        let before = self.channel().calls;
        super::wait_until("it has polled", || self.channel().calls > before + 30);
    }
}

impl Drop for Discord {
    fn drop(&mut self) {
        self.server.unblock();
        assert!(
            std::thread::panicking() || self.channel().violations.is_empty(),
            "{:?}",
            self.channel().violations
        );
    }
}

impl Channel {
    /// Ids start just under a power of ten, so that sorting them as text goes wrong.
    fn add(&mut self, mut message: Value) -> Value {
        message["id"] = (999 + self.messages.len()).to_string().into();
        self.messages.push(message.clone());
        message
    }

    fn require(&mut self, holds: bool, rule: &str) {
        self.violations.extend((!holds).then(|| rule.to_owned()));
    }

    fn answer(&mut self, request: &mut tiny_http::Request) -> (u16, Value) {
        self.calls += 1;
        let header = |name: &'static str| {
            request
                .headers()
                .iter()
                .find(|header| header.field.equiv(name))
                .map(|header| header.value.to_string())
                .unwrap_or_default()
        };
        self.require(
            header("User-Agent").starts_with("DiscordBot ("),
            "User-Agent",
        );
        self.require(
            header("Authorization") == format!("Bot {TOKEN}"),
            "Authorization",
        );
        self.require(
            self.quiet_until.is_none_or(|until| Instant::now() >= until),
            "retry_after",
        );
        if let Some(status) = self.refuse {
            return (status, json!({"message": "Missing Access"}));
        } else if self.rate_limit > 0 {
            self.rate_limit -= 1;
            self.quiet_until = Some(Instant::now() + Duration::from_millis(200));
            return (429, json!({"retry_after": 0.2, "global": false}));
        }
        let boundary = header("Content-Type")
            .split_once("boundary=")
            .map(|(_, boundary)| format!("\r\n--{boundary}"));
        let body = std::io::read_to_string(request.as_reader()).unwrap();
        let url = request
            .url()
            .strip_prefix("/api/v10/channels/42/messages")
            .unwrap();
        let (path, query) = url.split_once('?').unwrap_or((url, ""));
        let number = |name: &str| {
            query.split('&').find_map(|pair| {
                pair.strip_prefix(name)?
                    .strip_prefix('=')?
                    .parse::<usize>()
                    .ok()
            })
        };
        self.require(
            number("limit").is_none_or(|limit| (1..=100).contains(&limit)),
            "limit",
        );
        match (
            request.method().as_str(),
            &path.split('/').skip(1).collect::<Vec<_>>()[..],
        ) {
            ("POST", []) => {
                let parts: Vec<_> = boundary.map_or(vec![&*body], |boundary| {
                    body.split(&boundary)
                        .filter_map(|part| Some(part.split_once("\r\n\r\n")?.1))
                        .collect()
                });
                let payload = self.checked(parts[0]);
                self.require(
                    payload["nonce"]
                        .as_str()
                        .is_some_and(|nonce| nonce.len() <= 25)
                        && payload["enforce_nonce"] == true,
                    "nonce",
                );
                (200, self.add(json!({"author": {"id": BOT}, "content": payload["content"], "file": parts.get(1)})))
            }
            ("PATCH", [id]) => {
                let content = self.checked(&body)["content"].clone();
                self.messages
                    .iter_mut()
                    .find(|message| message["id"] == *id)
                    .unwrap()["content"] = content;
                (200, json!({}))
            }
            ("PUT", [id, "reactions", emoji, "@me"]) => {
                self.reactions
                    .push((id.to_string(), emoji.to_string(), BOT.into(), false));
                (204, Value::Null)
            }
            ("GET", [id, "reactions", emoji]) => {
                let is_super = number("type") == Some(1);
                let users = self.reactions.iter().filter(|reaction| {
                    (&*reaction.0, &*reaction.1, reaction.3) == (id, emoji, is_super)
                });
                let users =
                    users.filter(|reaction| Some(reaction.2.parse().unwrap()) > number("after"));
                (
                    200,
                    users
                        .take(number("limit").unwrap_or(25))
                        .map(|reaction| json!({"id": reaction.2}))
                        .collect(),
                )
            }
            ("GET", []) => {
                let limit = number("limit").unwrap_or(50);
                let start = number("after")
                    .map_or(self.messages.len().saturating_sub(limit), |after| {
                        after - 998
                    });
                let mut page: Vec<_> = self
                    .messages
                    .iter()
                    .skip(start)
                    .take(limit)
                    .rev()
                    .cloned()
                    .collect();
                page.iter_mut()
                    .filter(|message| self.hides_content && message["author"]["id"] != BOT)
                    .for_each(|message| message["content"] = "".into());
                (200, page.into())
            }
            _ => (404, json!({"message": "Not Found"})),
        }
    }

    fn checked(&mut self, payload: &str) -> Value {
        let payload: Value = serde_json::from_str(payload).unwrap();
        self.require(
            payload["content"].as_str().unwrap().encode_utf16().count() <= 2000,
            "length",
        );
        self.require(
            payload["allowed_mentions"] == json!({"parse": []}),
            "mentions",
        );
        payload
    }
}
