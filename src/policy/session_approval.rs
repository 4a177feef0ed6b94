//! What a client's `approve_for_session` covers.

use super::workspace::Workspace;
use crate::call::{Operation, ToolCall};
use crate::os::files::sha256;

/// The key for all edits inside the project and the added folders.
const EDITS_IN_WORKSPACE: &str = "edit file";

/// How far the approval of one shell command reaches on an engine.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum CommandApproval {
    /// It covers every later command, as it does on kimi-cli by itself.
    EveryCommand,
    /// It covers the same command in the same folder.
    SameCommand,
}

/// The calls that one `approve_for_session` covers, which are those with the same key.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct SessionApproval {
    /// This is stored in `session.json`. A command or a path is hashed, because it may hold a secret.
    pub key: String,
    /// Whether this covers less than all calls with the request's `action`.
    pub is_narrower_than_action: bool,
}

impl SessionApproval {
    /// `action` is the phrase in the ApprovalRequest, such as `run command`.
    pub fn of(
        call: &ToolCall,
        action: &str,
        workspace: &Workspace,
        commands: CommandApproval,
    ) -> Self {
        let narrow = |key| Self {
            key,
            is_narrower_than_action: true,
        };
        match call.operation() {
            Operation::Command { line, cwd } if commands == CommandApproval::SameCommand => {
                let folder = workspace.paths.command_folder(cwd);
                let real_folder = folder.canonicalize().unwrap_or(folder);
                narrow(format!(
                    "{action} {}",
                    sha256(format!("{}\0{line}", real_folder.display()))
                ))
            }
            Operation::Write { path, .. } | Operation::Edit { path } => {
                let file = workspace.paths.file(path);
                if workspace.contains(&file) {
                    narrow(EDITS_IN_WORKSPACE.into())
                } else {
                    narrow(format!("{EDITS_IN_WORKSPACE} {}", sha256(file.to_string())))
                }
            }
            _ => Self {
                key: action.into(),
                is_narrower_than_action: false,
            },
        }
    }
}
