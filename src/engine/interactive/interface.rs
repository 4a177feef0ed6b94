//! What differs between the two Kimis' own interfaces.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use tokio::net::UnixListener;
use tokio::process::Command;

use crate::call::ToolCall;
use crate::engine::traits::EngineTraits;
use crate::sandbox::KimiView;
use crate::wire::hook::HookRequest;
use crate::wire::message::RpcResult;
use crate::wire::raw_event::RawEvent;

pub(in crate::engine) trait Interface: Send + Sync {
    fn traits(&self) -> EngineTraits;

    /// Opens the socket that Kimi's hooks call.
    fn listen_for_hooks(&self) -> io::Result<UnixListener>;

    /// Gives Kimi our hooks, and then the user's `args`. With `stops_asking`, Kimi leaves the approvals to us.
    fn prepare(&self, kimi: &mut Command, args: &[OsString], stops_asking: bool);

    fn needs_in_sandbox(&self) -> KimiView;

    /// Brings a hook's payload into Wire's form.
    fn complete(&self, request: &mut HookRequest);

    /// Reads what Kimi gives to `bash -c`. Returns `None` if that is no command of the agent's or the user's.
    fn read_script(&self, script: &str) -> Option<WrappedCommand>;

    /// Starts to follow a session's journal from its present end.
    fn follow(&self, session_id: &str) -> Box<dyn Journal>;

    /// Returns what the user must know when a prompt has been blocked.
    fn advice_on_blocked_prompt(&self) -> Option<&'static str> {
        None
    }
}

pub(in crate::engine) struct WrappedCommand {
    pub folder: PathBuf,
    /// This goes before the line when it is run.
    pub prefix: String,
    pub line: String,
}

/// Kimi's own record of a session. Hooks alone do not tell where a turn begins and ends, or what the model has said.
pub(in crate::engine) trait Journal: Send + Sync {
    fn read_new(&mut self) -> Vec<Happening>;

    fn has_running_subagents(&self) -> bool {
        false
    }
}

pub(in crate::engine) enum Happening {
    /// This holds the prompt, or whatever else has started the main agent's turn.
    TurnBegan(String),
    TurnEnded(RpcResult),
    /// Any agent has made a call. Its event follows.
    Called(ToolCall),
    Finished {
        call: ToolCall,
        has_succeeded: bool,
    },
    /// The user has typed this line for the shell.
    UsersCommand(String),
    AnswerCut,
    Event(RawEvent),
}
