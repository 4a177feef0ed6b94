//! Finding the permit for a command that reaches the shim.

use std::io;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::open_calls::OpenCalls;
use crate::call::ToolCall;
use crate::engine::for_gate::HookEvent;
use crate::engine::interface::Output;
use crate::engine::launch::Launch;
use crate::engine::shell_shim::Shell;
use crate::engine::traits::EngineTraits;
use crate::exec::{CommandSpec, RunningCommand};
use crate::os::threads::lock;
use crate::policy::{Occasion, Permit};

pub(super) struct SessionShell {
    pub launch: Launch,
    pub calls: Arc<Mutex<OpenCalls>>,
    pub outputs: mpsc::Sender<Output>,
}

impl Shell for SessionShell {
    async fn start(&self, line: &str, spec: CommandSpec) -> io::Result<Option<RunningCommand>> {
        let spec = CommandSpec {
            folder: self.launch.work_dir.clone(),
            ..spec
        };
        self.launch
            .executor
            .start(self.permit_for(line).await?, spec)
            .map(Some)
    }
}

impl SessionShell {
    /// Kimi can lose a PreToolUse, so a line that has no permit is judged now.
    async fn permit_for(&self, line: &str) -> io::Result<Permit> {
        if let Some(permit) = lock(&self.calls).take_permit(line) {
            return Ok(permit);
        }
        let call = ToolCall::shell(line).into();
        let context = self.launch.hook_context();
        let event = HookEvent::before(call, &context, EngineTraits::KIMI_CLI, Occasion::LastChance);
        let withdraw_on_drop = CancellationToken::new().drop_guard();
        let (output, decision) = Output::for_gate(event, withdraw_on_drop.token().clone());
        // If the session has gone, the decision is a block.
        _ = self.outputs.send(output).await;
        let mut decision = decision.await;
        decision
            .permit
            .take()
            .ok_or_else(|| io::Error::other(decision.message()))
    }
}
