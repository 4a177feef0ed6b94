//! The thinnest client there can be, so that it is the server that is timed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use crate::support::{Value, json};

pub struct Pipe {
    pub child: Child,
    stdout: BufReader<ChildStdout>,
    line: Vec<u8>,
    /// How many lines came before the last reply.
    pub lines_before_reply: u64,
    /// Seconds from writing the last request to reading its reply.
    pub round_trip: f64,
    /// Whether to say yes to ACP's requests for permission, which Kimi Code makes for some commands even in yolo mode.
    pub approves: bool,
}

impl Pipe {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            stdout: BufReader::with_capacity(1 << 16, child.stdout.take().unwrap()),
            child,
            line: Vec::new(),
            lines_before_reply: 0,
            round_trip: 0.0,
            approves: false,
        }
    }

    /// Returns the result.
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let request = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": "bench", "method": method, "params": params})
        );
        let start = Instant::now();
        self.child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(request.as_bytes())
            .unwrap();
        for count in 0.. {
            self.line.clear();
            assert_ne!(
                self.stdout.read_until(b'\n', &mut self.line).unwrap(),
                0,
                "no reply to {method}"
            );
            if self.line.starts_with(br#"{"jsonrpc":"2.0","id":"bench""#) {
                (self.lines_before_reply, self.round_trip) = (count, start.elapsed().as_secs_f64());
                break;
            }
            if self.approves
                && memchr::memmem::find(&self.line, b"session/request_permission").is_some()
            {
                self.approve();
            }
        }
        let mut reply: Value = serde_json::from_slice(&self.line).unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply["result"].take()
    }

    fn approve(&mut self) {
        let request: Value = serde_json::from_slice(&self.line).unwrap();
        let outcome =
            json!({"outcome": "selected", "optionId": request["params"]["options"][0]["optionId"]});
        let answer = json!({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}});
        writeln!(self.child.stdin.as_mut().unwrap(), "{answer}").unwrap();
    }

    pub fn greeted(mut self) -> Self {
        self.call("initialize", json!({"protocol_version": "1.10"}));
        self
    }

    pub fn prompt(&mut self, input: &str) {
        assert_eq!(
            self.call("prompt", json!({"user_input": input}))["status"],
            "finished"
        );
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        self.child.wait().unwrap();
    }
}

/// A live process's peak resident memory, on Linux.
pub fn peak_mib(child: &Child) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    Some(
        status
            .split_once("VmHWM:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<f64>()
            .ok()?
            / 1024.0,
    )
}
