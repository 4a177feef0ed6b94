//! A model server on loopback that speaks OpenAI's streaming API and behaves like the script engine.
//!
//! The prompt `[[n]]` plays turn `n`, `[[status 401]]` fails so, `!cmd` runs a command, and any other is echoed.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

pub struct Model {
    pub url: String,
    server: Arc<tiny_http::Server>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    turns: Value,
    requests: Vec<Value>,
}

impl Model {
    pub fn start() -> Self {
        let (server, state) = (
            Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap()),
            Arc::<Mutex<State>>::default(),
        );
        let model = Self {
            url: format!("http://{}/v1", server.server_addr()),
            server: server.clone(),
            state: state.clone(),
        };
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let state = state.clone();
                std::thread::spawn(move || answer(request, &state));
            }
        });
        model
    }

    pub fn play(&self, turns: Value) {
        self.state.lock().unwrap().turns = turns;
    }

    pub fn requests(&self) -> Vec<Value> {
        self.state.lock().unwrap().requests.clone()
    }

    /// What the latest tool has returned to the model.
    #[allow(dead_code, reason = "the benchmark uses it")]
    pub fn last_result(&self) -> String {
        let state = self.state.lock().unwrap();
        let messages = state.requests.last().unwrap()["messages"]
            .as_array()
            .unwrap();
        let result = messages
            .iter()
            .rfind(|message| message["role"] == "tool")
            .unwrap();
        result["content"]
            .as_str()
            .map_or_else(|| result["content"].to_string(), String::from)
    }

    /// The conversation as the model last saw it, as JSON text.
    pub fn heard(&self) -> String {
        self.requests()
            .last()
            .map(|request| request["messages"].to_string())
            .unwrap_or_default()
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

fn text_of(message: &Value) -> String {
    static REMINDERS: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new("(?s)<system.*?</system[^>]*>").unwrap());
    let parts = message["content"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|part| part["text"].as_str());
    let text = message["content"]
        .as_str()
        .map_or_else(|| parts.collect(), str::to_owned);
    REMINDERS.replace_all(&text, "").trim().to_owned()
}

fn next_step(messages: &[Value], turns: &Value) -> Value {
    let prompts = || {
        messages
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, message)| message["role"] == "user")
            .map(|(at, message)| (at, text_of(message)))
    };
    let replies_after = |at: usize| {
        messages[at..]
            .iter()
            .filter(|message| message["role"] == "assistant")
            .count()
    };
    let (last_at, last) = prompts()
        .find(|(_, text)| !text.is_empty())
        .unwrap_or_default();
    let marked = prompts().find_map(|(at, text)| {
        let marker = text.rsplit_once("[[")?.1.split_once("]]")?.0;
        marker
            .ends_with(char::is_numeric)
            .then(|| (at, marker.to_owned()))
    });
    // kimi-cli joins the prompts of cancelled turns into one message.
    let step = match (
        last.rsplit_once('!')
            .map(|(_, command)| command)
            .filter(|_| last.starts_with('!')),
        marked,
    ) {
        (Some(command), _) => (replies_after(last_at) == 0).then(|| super::shell(command)),
        (None, Some((at, marker))) => match marker.strip_prefix("status ") {
            Some(status) => Some(json!({"status": status.parse::<u16>().unwrap()})),
            None => turns[marker.parse::<usize>().unwrap()]
                .get(replies_after(at))
                .cloned(),
        },
        (None, None) => None,
    };
    step.unwrap_or_else(|| {
        super::say(if replies_after(last_at) == 0 {
            &last
        } else {
            "done"
        })
    })
}

/// A call in Wire's names, as this Kimi offers the tool.
fn as_offered(call: &Value, tools: &Value) -> (String, Value) {
    let (name, mut args) = (call["name"].as_str().unwrap(), call["args"].clone());
    let kimi_code_name = match name {
        "Shell" => "Bash".into(),
        "WriteFile" => "Write".into(),
        "ReadFile" => "Read".into(),
        "StrReplaceFile" => "Edit".into(),
        "SetTodoList" => "TodoList".into(),
        external => format!("mcp__wire__{external}"),
    };
    if !tools
        .as_array()
        .into_iter()
        .flatten()
        .any(|tool| tool["function"]["name"] == kimi_code_name)
    {
        return (name.into(), args);
    }
    if name == "StrReplaceFile" {
        args = json!({"path": args["path"], "old_string": args["edit"]["old"], "new_string": args["edit"]["new"]});
    }
    (kimi_code_name, args)
}

fn answer(mut request: tiny_http::Request, state: &Mutex<State>) -> io::Result<()> {
    let body: Value = serde_json::from_reader(io::BufReader::new(request.as_reader()))?;
    let (step, number) = {
        let mut state = state.lock().unwrap();
        state.requests.push(body.clone());
        (
            next_step(body["messages"].as_array().unwrap(), &state.turns),
            state.requests.len(),
        )
    };
    if let Some(status) = step["status"].as_u64() {
        let error = json!({"error": {"message": format!("scripted {status}")}}).to_string();
        return request
            .respond(tiny_http::Response::from_string(error).with_status_code(status as u16));
    }
    let mut out = request.into_writer();
    write!(
        out,
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )?;
    let mut send = |delta: Value, finish: Option<&str>| {
        let usage = finish
            .map(|_| json!({"prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107}));
        let choices = json!([{"index": 0, "delta": delta, "finish_reason": finish}]);
        let chunk = json!({
            "id": "scripted", "object": "chat.completion.chunk", "created": 0, "model": "scripted", "choices": choices,
            "usage": usage,
        });
        let data = format!(
            "data: {chunk}\n\n{}",
            if finish.is_some() {
                "data: [DONE]\n\n"
            } else {
                ""
            }
        );
        write!(
            out,
            "{:x}\r\n{data}\r\n{}",
            data.len(),
            if finish.is_some() { "0\r\n\r\n" } else { "" }
        )?;
        if step["delay_ms"].is_u64() || finish.is_some() {
            out.flush()
        } else {
            Ok(())
        }
    };
    if step["think"].is_string() {
        send(
            json!({"role": "assistant", "reasoning_content": step["think"]}),
            None,
        )?;
    }
    for _ in 0..step["repeat"]
        .as_u64()
        .unwrap_or(step["text"].is_string().into())
    {
        std::thread::sleep(Duration::from_millis(
            step["delay_ms"].as_u64().unwrap_or(0),
        ));
        send(json!({"role": "assistant", "content": step["text"]}), None)?;
    }
    for (index, call) in step["calls"].as_array().into_iter().flatten().enumerate() {
        let (name, args) = as_offered(call, &body["tools"]);
        let id = call["id"]
            .as_str()
            .map_or_else(|| format!("call_{number}_{index}"), str::to_owned);
        send(
            json!({
                "tool_calls": [{"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": ""}}],
            }),
            None,
        )?;
        send(
            json!({"tool_calls": [{"index": index, "function": {"arguments": args.to_string()}}]}),
            None,
        )?;
    }
    send(
        json!({}),
        Some(if step["calls"].is_array() {
            "tool_calls"
        } else {
            step["finish"].as_str().unwrap_or("stop")
        }),
    )
}
