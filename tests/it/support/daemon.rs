//! A Wire client that is written apart from the library's, so that each checks the other.

use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::{PATIENCE, Ran, wait_until};

pub struct Daemon {
    pub child: Child,
    stdin: Option<ChildStdin>,
    lines: Option<Receiver<String>>,
    stderr: std::fs::File,
    last_id: u32,
    /// Every message received so far.
    pub seen: Vec<Value>,
}

/// What came between a request and its reply.
#[derive(Debug)]
pub struct Exchange {
    pub reply: Value,
    pub messages: Vec<Value>,
}

impl Exchange {
    /// The payloads of the events or requests of one type.
    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.messages
            .iter()
            .filter(|message| kind_of(message) == kind)
            .map(|message| &message["params"]["payload"])
            .collect()
    }

    pub fn text(&self) -> String {
        self.all("ContentPart")
            .iter()
            .filter_map(|part| part["text"].as_str())
            .collect()
    }

    pub fn results(&self) -> Vec<&Value> {
        self.all("ToolResult")
            .iter()
            .map(|result| &result["return_value"])
            .collect()
    }

    #[track_caller]
    pub fn ends(self, status: &str) -> Self {
        assert_eq!(self.reply["result"]["status"], status, "{:#?}", self);
        self
    }

    #[track_caller]
    pub fn fails(self, code: i64) -> String {
        assert_eq!(self.reply["error"]["code"], code, "{:#?}", self);
        self.reply["error"]["message"].as_str().unwrap().into()
    }
}

pub fn kind_of(message: &Value) -> &str {
    message["params"]["type"].as_str().unwrap_or_default()
}

/// The result that answers an ApprovalRequest.
pub fn approval(request: &Value, response: &str, feedback: &str) -> Value {
    json!({"request_id": request["id"], "response": response, "feedback": feedback})
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let stderr = tempfile::tempfile().unwrap();
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(stderr.try_clone().unwrap())
            .spawn()
            .unwrap();
        // Nothing is read ahead, so a test that stops reading is a slow client.
        let ((sender, lines), mut stdout) = (
            sync_channel(0),
            BufReader::new(child.stdout.take().unwrap()),
        );
        std::thread::spawn(move || {
            let mut line = String::new();
            while stdout.read_line(&mut line).is_ok()
                && line.ends_with('\n')
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
        Self {
            stdin: child.stdin.take(),
            child,
            lines: Some(lines),
            stderr,
            last_id: 0,
            seen: Vec::new(),
        }
    }

    pub fn send(&mut self, line: impl ToString) {
        self.stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{}\n", line.to_string()).as_bytes())
            .unwrap();
    }

    /// A request as a line, and its id.
    pub fn compose(&mut self, method: &str, params: Value) -> (String, String) {
        self.last_id += 1;
        let id = format!("t{}", self.last_id);
        (
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
            id,
        )
    }

    pub fn begin(&mut self, method: &str, params: Value) -> String {
        let (line, id) = self.compose(method, params);
        self.send(line);
        id
    }

    pub fn begin_prompt(&mut self, input: &str) -> String {
        self.begin("prompt", json!({"user_input": input}))
    }

    pub fn respond(&mut self, request: &Value, result: Value) {
        self.send(json!({"jsonrpc": "2.0", "id": request["id"], "result": result}));
    }

    pub fn next_line(&mut self) -> Option<String> {
        self.lines.as_ref()?.recv_timeout(PATIENCE).ok()
    }

    #[track_caller]
    pub fn next(&mut self) -> Value {
        let Some(line) = self.next_line() else {
            let last: Vec<_> = self
                .seen
                .iter()
                .rev()
                .take(8)
                .map(Value::to_string)
                .collect();
            panic!(
                "no further message; the last were {last:#?}\nstderr: {}",
                self.stderr()
            );
        };
        self.seen.push(serde_json::from_str(&line).unwrap());
        self.seen.last().unwrap().clone()
    }

    #[track_caller]
    pub fn until(&mut self, kind: &str) -> Value {
        loop {
            let message = self.next();
            if kind_of(&message) == kind {
                return message;
            }
            assert!(
                message["error"].is_null() && message["result"]["status"] != "finished",
                "no {kind} came: {:#?}",
                self.seen
            );
        }
    }

    /// Reads up to a reply, and answers each request with what `answer` returns.
    #[track_caller]
    pub fn finish_with(
        &mut self,
        id: &str,
        mut answer: impl FnMut(&Value) -> Option<Value>,
    ) -> Exchange {
        let is_reply = |message: &Value| message["id"] == id && message["method"].is_null();
        if let Some(reply) = self
            .seen
            .iter()
            .rev()
            .take(1000)
            .find(|message| is_reply(message))
        {
            return Exchange {
                reply: reply.clone(),
                messages: Vec::new(),
            };
        }
        let mut messages = Vec::new();
        loop {
            let message = self.next();
            if is_reply(&message) {
                return Exchange {
                    reply: message,
                    messages,
                };
            }
            if message["method"] == "request"
                && let Some(result) = answer(&message)
            {
                self.respond(&message, result);
            }
            messages.push(message);
        }
    }

    /// Reads up to a reply, approving whatever is asked.
    #[track_caller]
    pub fn finish(&mut self, id: &str) -> Exchange {
        self.finish_with(id, |request| {
            (kind_of(request) == "ApprovalRequest").then(|| approval(request, "approve", ""))
        })
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Exchange {
        let id = self.begin(method, params);
        self.finish(&id)
    }

    #[track_caller]
    pub fn initialize(&mut self, mut params: Value) -> Value {
        params["protocol_version"] = "1.10".into();
        let reply = self.call("initialize", params).reply;
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].clone()
    }

    #[track_caller]
    pub fn prompt(&mut self, input: &str) -> Exchange {
        self.call("prompt", json!({"user_input": input}))
    }

    #[track_caller]
    pub fn prompt_with(
        &mut self,
        input: &str,
        answer: impl FnMut(&Value) -> Option<Value>,
    ) -> Exchange {
        let id = self.begin_prompt(input);
        self.finish_with(&id, answer)
    }

    /// The action and reason for a hook request.
    #[track_caller]
    pub fn hook(&mut self, event: &str, target: &str, input_data: Value) -> (String, String) {
        let result = self
            .call(
                "hook",
                json!({"event": event, "target": target, "input_data": input_data}),
            )
            .reply["result"]
            .clone();
        (
            result["action"].as_str().unwrap().into(),
            result["reason"].as_str().unwrap().into(),
        )
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn close_stdin(&mut self) {
        self.stdin = None;
    }

    /// Takes effect when the daemon next writes, which this provokes.
    pub fn close_stdout(&mut self) {
        self.lines = None;
        self.send("provoke an error reply");
    }

    pub fn stderr(&mut self) -> String {
        let mut text = String::new();
        self.stderr
            .rewind()
            .and_then(|()| self.stderr.read_to_string(&mut text))
            .unwrap();
        text
    }

    /// Waits for the exit without reading.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_until("the daemon exits", || {
            self.child.try_wait().unwrap().is_some()
        });
        self.child.wait().unwrap().code()
    }

    /// Ends the input, reads what is left into `seen`, and waits for the exit.
    #[track_caller]
    pub fn close(&mut self) -> Ran {
        self.close_stdin();
        while let Some(line) = self.next_line() {
            self.seen.push(serde_json::from_str(&line).unwrap());
        }
        Ran {
            code: self.exit_code(),
            stdout: String::new(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|exit| exit.is_none()) {
            self.signal(Signal::TERM);
            _ = self.child.wait();
        }
    }
}
