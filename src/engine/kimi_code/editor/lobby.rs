//! A Kimi that answers what an editor asks outside any session, such as `initialize` and `session/list`.
//!
//! It has no hooks of ours, so it must never be given a session or a prompt.

use crate::engine::child::{Child, IfOrphaned};
use crate::engine::error::EngineFailure;
use crate::wire::line::Line;

pub(crate) struct Lobby(Child);

impl Lobby {
    pub(in crate::engine) fn start(program: &[String]) -> Result<Self, EngineFailure> {
        let mut command = tokio::process::Command::new(&program[0]);
        command.args(&program[1..]).arg("acp");
        Child::spawn(command, IfOrphaned::Kill).map(Self)
    }

    pub fn send(&self, line: &str) -> Result<(), EngineFailure> {
        self.0.send(line)
    }

    /// Returns the next message. It is safe to cancel this.
    pub async fn next(&mut self) -> Result<String, EngineFailure> {
        loop {
            match self.0.next_line().await {
                Some(Line::Text(line)) if line.starts_with('{') => return Ok(line),
                Some(_) => {}
                None => return Err(self.0.explain_exit().await),
            }
        }
    }
}
