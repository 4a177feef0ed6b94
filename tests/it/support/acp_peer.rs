//! A stand-in for `kimi acp`, so that the Kimi Code engine and the editor's front can be tested with Rust alone.
//!
//! It sends what Kimi Code 2.1.0 sends (see `tests/data/kimi-code-2.1.0`), runs the hooks that wireward has
//! installed, and keeps a journal. The test says what happens in a turn.

use std::fs::{self, OpenOptions};
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Daemon, Editor, Ran, WIREWARD, World};

pub struct AcpPeer<'a> {
    world: &'a World,
    received: Arc<Mutex<Vec<Value>>>,
}

impl<'a> AcpPeer<'a> {
    /// `play` gets the parameters of each prompt, and acts out its turn.
    pub fn start(
        world: &'a World,
        play: impl Fn(&mut Kimi, &Value) + Send + Sync + 'static,
    ) -> Self {
        let socket = world.path("../peer.sock");
        let listener = UnixListener::bind(&socket).unwrap();
        // `relay-mcp` only carries bytes between its stdio and a socket.
        let launcher = format!(
            "#!/bin/sh\n{{ printf '%s\\n' \"$KIMI_CODE_HOME\"; exec cat; }} | '{WIREWARD}' relay-mcp '{}'\n",
            socket.display()
        );
        world.executable("../peer", &launcher);
        let received = Arc::<Mutex<Vec<Value>>>::default();
        let (shared, play, project) = (received.clone(), Arc::new(play), world.project.clone());
        let sessions = world.path("../kimi-code/sessions/project");
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut lines = BufReader::new(stream.try_clone().unwrap()).lines();
                let mut kimi = Kimi {
                    home: lines.next().unwrap().unwrap().into(),
                    lines,
                    stream,
                    received: shared.clone(),
                    project: project.clone(),
                    sessions: sessions.clone(),
                    session: String::new(),
                    calls: 0,
                };
                let play = play.clone();
                std::thread::spawn(move || kimi.serve(&*play));
            }
        });
        Self { world, received }
    }

    fn wireward(&self, args: &[&str]) -> Command {
        let mut command = self.world.wireward(args);
        command.args(["--engine", "kimi-code", "--engine-cmd"]);
        command.arg(self.world.path("../peer"));
        command.env_remove("WIREWARD_SCRIPT");
        command
    }

    pub fn daemon(&self, args: &[&str]) -> Daemon {
        Daemon::start(&mut self.wireward(args))
    }

    pub fn editor(&self, capabilities: Value) -> Editor {
        Editor::start(&mut self.wireward(&["acp"]), capabilities)
    }

    /// Lists the parameters of the messages with this method that the peer has got so far.
    pub fn got(&self, method: &str) -> Vec<Value> {
        let received = self.received.lock().unwrap();
        let with_method = received
            .iter()
            .filter(|message| message["method"] == method);
        with_method
            .map(|message| message["params"].clone())
            .collect()
    }
}

/// One process of the peer.
pub struct Kimi {
    lines: Lines<BufReader<UnixStream>>,
    stream: UnixStream,
    received: Arc<Mutex<Vec<Value>>>,
    home: PathBuf,
    pub project: PathBuf,
    sessions: PathBuf,
    session: String,
    calls: u32,
}

impl Kimi {
    fn serve(&mut self, play: &dyn Fn(&mut Kimi, &Value)) {
        while let Some(message) = self.next() {
            let params = &message["params"];
            let result = match message["method"].as_str().unwrap_or_default() {
                _ if message["id"].is_null() => continue,
                "initialize" => json!({"protocolVersion": 1}),
                "session/new" | "session/resume" => self.open(params),
                "session/set_mode" => {
                    self.update(json!({"sessionUpdate": "current_mode_update", "currentModeId": params["modeId"]}));
                    json!({})
                }
                "session/prompt" => {
                    self.journal(json!({"type": "turn.prompt", "origin": {"kind": "user"}, "input": params["prompt"]}));
                    play(self, params);
                    self.journal(json!({"type": "turn.ended", "reason": "completed"}));
                    json!({"stopReason": "end_turn", "_meta": {"from": "peer"}})
                }
                _ => json!({}),
            };
            self.send(json!({"jsonrpc": "2.0", "id": message["id"], "result": result}));
        }
        _ = self.stream.shutdown(std::net::Shutdown::Both);
    }

    fn open(&mut self, params: &Value) -> Value {
        let fresh = format!("session_{}", self.received.lock().unwrap().len());
        self.session = params["sessionId"].as_str().map_or(fresh, str::to_owned);
        fs::create_dir_all(self.journal_path().parent().unwrap()).unwrap();
        self.hook(json!({"hook_event_name": "SessionStart", "source": "startup"}));
        self.update(json!({"sessionUpdate": "available_commands_update", "availableCommands": []}));
        json!({"sessionId": self.session})
    }

    fn next(&mut self) -> Option<Value> {
        let message: Value = serde_json::from_str(&self.lines.next()?.ok()?).unwrap();
        self.received.lock().unwrap().push(message.clone());
        Some(message)
    }

    /// wireward may have killed this Kimi, which is no fault of the peer's.
    fn send(&mut self, message: Value) {
        _ = writeln!(self.stream, "{message}");
    }

    fn update(&mut self, update: Value) {
        let params = json!({"sessionId": self.session, "update": update});
        self.send(json!({"jsonrpc": "2.0", "method": "session/update", "params": params}));
    }

    fn journal_path(&self) -> PathBuf {
        self.sessions
            .join(&self.session)
            .join("agents/main/wire.jsonl")
    }

    fn journal(&self, record: Value) {
        if let Ok(mut file) = OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.journal_path())
        {
            file.write_all(format!("{record}\n").as_bytes()).unwrap();
        }
    }

    /// Runs wireward's hook for an event. Returns the reason, if the hook blocks.
    fn hook(&self, mut payload: Value) -> Option<String> {
        let read = |path: PathBuf| {
            serde_json::from_str::<Value>(&fs::read_to_string(path).unwrap()).unwrap()
        };
        let index = read(self.home.join("plugins/installed.json"));
        let plugin = read(
            PathBuf::from(index["plugins"][0]["root"].as_str().unwrap()).join("kimi.plugin.json"),
        );
        let hooks = plugin["hooks"].as_array().unwrap();
        let hook = hooks
            .iter()
            .find(|hook| hook["event"] == payload["hook_event_name"])
            .unwrap();
        payload["session_id"] = json!(self.session);
        payload["cwd"] = json!(self.project);
        payload["client_type"] = json!("acp");
        let ran = Ran::of(
            Command::new("sh").args(["-c", hook["command"].as_str().unwrap()]),
            &payload.to_string(),
        );
        (ran.code == Some(2)).then_some(ran.stderr)
    }

    /// Sends wireward a request, and returns the result or the error's message.
    pub fn request(&mut self, method: &str, mut params: Value) -> Result<Value, String> {
        params["sessionId"] = json!(self.session);
        self.send(json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params}));
        while let Some(message) = self.next() {
            match (
                message["method"].as_str(),
                message["error"]["message"].as_str(),
            ) {
                (None, None) => return Ok(message["result"].clone()),
                (None, Some(error)) => return Err(error.into()),
                (Some(_), _) => {}
            }
        }
        Err("wireward has gone".into())
    }

    pub fn say(&mut self, text: &str) {
        self.update(json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}));
    }

    pub fn wait_for_cancel(&mut self) {
        while self
            .next()
            .is_some_and(|message| message["method"] != "session/cancel")
        {}
    }

    /// Announces a call and runs its hook. Unless that blocks, `work` carries the call out and returns its output.
    pub fn call(
        &mut self,
        tool: &str,
        input: Value,
        work: impl FnOnce(&mut Self) -> Result<String, String>,
    ) {
        self.calls += 1;
        let id = format!("call_{}", self.calls);
        let acp_id = format!("0:{id}");
        self.update(json!({"sessionUpdate": "tool_call", "toolCallId": acp_id, "title": tool, "status": "pending"}));
        let payload = json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input, "tool_call_id": id});
        let result = match self.hook(payload) {
            Some(reason) => Err(reason),
            None => work(self),
        };
        let (status, output) = match &result {
            Ok(output) => ("completed", output),
            Err(error) => ("failed", error),
        };
        let returned = json!({"output": output, "isError": result.is_err()});
        for event in [
            json!({"type": "tool.call", "toolCallId": id, "name": tool, "args": input}),
            json!({"type": "tool.result", "toolCallId": id, "result": returned}),
        ] {
            self.journal(json!({"type": "context.append_loop_event", "event": event}));
        }
        let content = json!([{"type": "content", "content": {"type": "text", "text": output}}]);
        self.update(json!({"sessionUpdate": "tool_call_update", "toolCallId": acp_id, "status": status, "content": content}));
    }

    /// Has wireward run a line in the project, with no hook before it.
    pub fn run(&mut self, line: &str) -> Result<String, String> {
        let script = format!("cd '{}' && {line}", self.project.display());
        let terminal = self.request(
            "terminal/create",
            json!({"command": "/bin/sh", "args": ["-c", script]}),
        )?;
        self.request("terminal/wait_for_exit", terminal.clone())?;
        let output = self.request("terminal/output", terminal.clone())?;
        self.request("terminal/release", terminal)?;
        Ok(output["output"].as_str().unwrap().into())
    }

    pub fn bash(&mut self, line: &str) {
        self.call("Bash", json!({"command": line}), |kimi| kimi.run(line));
    }

    pub fn write(&mut self, path: &str, content: &str) {
        self.call("Write", json!({"path": path, "content": content}), |kimi| {
            let params = json!({"path": kimi.project.join(path), "content": content});
            kimi.request("fs/write_text_file", params)
                .map(|_| "Written.".into())
        });
    }

    pub fn read(&mut self, path: &str) {
        self.call("Read", json!({"path": path}), |kimi| {
            let read = kimi.request(
                "fs/read_text_file",
                json!({"path": kimi.project.join(path)}),
            )?;
            Ok(read["content"].as_str().unwrap().into())
        });
    }
}
