//! The permits for the commands and writes that Kimi is about to make. Neither names its call or its session.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};

use crate::call::{Operation, PathContext, ToolCall};
use crate::exec::Executor;
use crate::policy::Permit;

/// A call that Kimi abandons is never reported as finished, so the oldest make room.
const CAPACITY: usize = 1024;

/// A permit, and the executor of the session that has given it.
pub(super) struct Allowed {
    pub permit: Permit,
    pub executor: Executor,
}

/// Where a call takes effect: the folder of a command, or the real path of the file that is written.
#[derive(PartialEq)]
pub(super) enum Target {
    Folder(PathBuf),
    File(PathBuf),
}

impl Target {
    /// This must be called before the call is judged, because it notes where links lead.
    pub fn of(call: &ToolCall, paths: &PathContext) -> Option<Self> {
        match call.operation() {
            Operation::Command { .. } => Some(Self::Folder(call.start_folder(paths))),
            Operation::Write { path, .. } | Operation::Edit { path } => {
                Some(Self::File(paths.file(path).certain()?.into()))
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Permits(VecDeque<(Target, Allowed)>);

impl Permits {
    pub fn add(&mut self, target: Target, allowed: Allowed) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back((target, allowed));
    }

    /// `line` is `None` for a write. The newest permit is taken, as it has the latest verdict.
    pub fn take(&mut self, target: &Target, line: Option<&str>) -> Option<Allowed> {
        let fits = |allowed: &Allowed| {
            line.is_none_or(|line| allowed.permit.call().command_line() == Some(line))
        };
        let position = self
            .0
            .iter()
            .rposition(|(own, allowed)| own == target && fits(allowed))?;
        Some(self.0.remove(position)?.1)
    }

    /// Creates a folder if an allowed write needs it. Returns `None` if none does.
    pub fn create_folder(&self, folder: &Path) -> Option<io::Result<()>> {
        self.0
            .iter()
            .find_map(|(target, Allowed { permit, executor })| match target {
                Target::File(file) if file.parent()?.starts_with(folder) => {
                    Some(executor.create_folders_above(permit, file.clone()))
                }
                _ => None,
            })
    }

    /// Takes back what a finished call has not used. The command of a background task may start after its call's result.
    pub fn withdraw(&mut self, call: &ToolCall, has_succeeded: bool) {
        let position = self.0.iter().position(|(_, allowed)| {
            allowed.permit.call().id == call.id && allowed.permit.call().tool == call.tool
        });
        if let Some(position) = position.filter(|_| !(has_succeeded && call.runs_in_background())) {
            self.0.remove(position);
        }
    }
}
