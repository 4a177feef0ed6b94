//! An ACP client that behaves like an editor.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use super::Daemon;

pub struct Editor {
    pub agent: Daemon,
    /// The kind or the id of the option that answers every request for permission.
    pub choice: &'static str,
    /// What every file holds in this editor.
    pub buffer: String,
}

impl Editor {
    pub fn start(command: &mut Command, capabilities: Value) -> Self {
        let mut editor = Self {
            agent: Daemon::start(command),
            choice: "allow_once",
            buffer: String::new(),
        };
        editor.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": capabilities}),
        );
        editor
    }

    /// Returns the result, or else the error.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        let id = self.agent.begin(method, params);
        self.finish(&id)
    }

    #[track_caller]
    pub fn finish(&mut self, id: &str) -> Value {
        loop {
            let message = self.agent.next();
            let params = &message["params"];
            let result = match message["method"].as_str() {
                None if message["id"] == id => {
                    return message.get("result").unwrap_or(&message["error"]).clone();
                }
                Some("session/request_permission") => {
                    let option = params["options"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .find(|option| {
                            option["kind"] == self.choice || option["optionId"] == self.choice
                        })
                        .unwrap();
                    json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}})
                }
                Some("fs/read_text_file") => json!({"content": self.buffer}),
                Some("fs/write_text_file") => {
                    self.buffer = params["content"].as_str().unwrap().into();
                    json!({})
                }
                _ => continue,
            };
            self.agent.respond(&message, result);
        }
    }

    #[track_caller]
    pub fn open(&mut self, folder: &Path) -> Value {
        let opened = self.call("session/new", json!({"cwd": folder, "mcpServers": []}));
        assert!(opened["sessionId"].is_string(), "{opened}");
        opened["sessionId"].clone()
    }

    pub fn begin_prompt(&mut self, session: &Value, text: &str) -> String {
        self.agent.begin(
            "session/prompt",
            json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]}),
        )
    }

    #[track_caller]
    pub fn prompt(&mut self, session: &Value, text: &str) {
        let id = self.begin_prompt(session, text);
        assert_eq!(self.finish(&id)["stopReason"], "end_turn");
    }

    pub fn set_mode(&mut self, session: &Value, mode: &str) -> Value {
        self.call(
            "session/set_config_option",
            json!({"sessionId": session, "configId": "mode", "value": mode}),
        )
    }

    /// Lists the parameters of the messages so far that have this method.
    pub fn got(&self, method: &str) -> Vec<&Value> {
        self.agent
            .seen
            .iter()
            .filter(|message| message["method"] == method)
            .map(|message| &message["params"])
            .collect()
    }

    pub fn shown(&self) -> String {
        json!(self.got("session/update")).to_string()
    }
}
