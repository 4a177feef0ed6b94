//! ACP's terminals, which are the commands that wireward runs for Kimi.

use std::collections::{HashMap, VecDeque};
use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::exec::RunningCommand;
use crate::text::clip;
use crate::wire::message::{RpcError, RpcResult, new_id};

/// Output that Kimi has seen is forgotten once there is this much of it.
const MAX_SEEN_BYTES: usize = 64 << 10;

/// Kimi itself shows the model about this much of a command's output.
const EXCERPT_BYTES: usize = 50_000;
const KEPT_EXCERPTS: usize = 16;

struct Terminal {
    command: RunningCommand,
    /// The text of the latest answer to `terminal/output`.
    seen: String,
    /// The start of the output, once `seen` no longer has it.
    excerpt: Option<String>,
}

impl Terminal {
    /// Kimi asks for the whole output four times a second, and takes what lies past the length that it
    /// has seen. A shorter answer sets that length back. So an empty answer lets us start afresh, which
    /// bounds our memory and loses nothing. That must not be the last answer, so it is given only
    /// while the command runs.
    fn output(&mut self) -> Value {
        if self.seen.len() > MAX_SEEN_BYTES && self.command.status().is_none() {
            self.excerpt = Some(self.excerpt());
            self.seen = String::new();
        } else {
            self.seen += &self.command.take_output();
        }
        json!({"output": self.seen, "truncated": self.excerpt.is_some()})
    }

    fn excerpt(&self) -> String {
        match &self.excerpt {
            Some(excerpt) => excerpt.clone(),
            None => clip(&self.seen, EXCERPT_BYTES).into_owned(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Terminals {
    open: HashMap<String, Terminal>,
    /// The id and the excerpt of the latest released terminals. Kimi reports a call's end after the release.
    released: VecDeque<(String, String)>,
}

impl Terminals {
    /// Returns the result of `terminal/create`.
    pub fn add(&mut self, command: RunningCommand) -> Value {
        let id = new_id();
        let result = json!({"terminalId": id});
        self.open.insert(
            id,
            Terminal {
                command,
                seen: String::new(),
                excerpt: None,
            },
        );
        result
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn is_open(&self, id: &str) -> bool {
        self.open.contains_key(id)
    }

    pub fn output(&mut self, id: &str) -> RpcResult {
        Ok(self.find(id)?.output())
    }

    pub fn wait_for_exit(
        &mut self,
        id: &str,
    ) -> Result<impl Future<Output = Value> + use<>, RpcError> {
        let exit = self.find(id)?.command.wait();
        Ok(async {
            let status = exit.await;
            let signal = status.and_then(|status| status.signal());
            json!({"exitCode": status.and_then(|status| status.code()), "signal": signal.map(|number| number.to_string())})
        })
    }

    pub fn kill(&mut self, id: &str) -> RpcResult {
        self.find(id)?.command.stop();
        Ok(json!({}))
    }

    pub fn release(&mut self, id: &str) -> Value {
        if let Some((id, terminal)) = self.open.remove_entry(id) {
            self.released.push_front((id, terminal.excerpt()));
            self.released.truncate(KEPT_EXCERPTS);
        }
        json!({})
    }

    /// Returns the start of what Kimi has been shown of a terminal's output.
    pub fn excerpt(&self, id: &str) -> String {
        if let Some(terminal) = self.open.get(id) {
            return terminal.excerpt();
        }
        let released = self.released.iter().find(|(released, _)| released == id);
        released
            .map(|(_, excerpt)| excerpt.clone())
            .unwrap_or_default()
    }

    fn find(&mut self, id: &str) -> Result<&mut Terminal, RpcError> {
        self.open
            .get_mut(id)
            .ok_or_else(|| RpcError::new(RpcError::INVALID_PARAMS, "There is no such terminal."))
    }
}
