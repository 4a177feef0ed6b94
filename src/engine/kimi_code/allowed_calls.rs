//! The calls that the gate has allowed and Kimi has not finished. Each entitles Kimi to the requests
//! that carry it out, once.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::call::{Operation, PathContext, ToolCall};
use crate::sandbox::CommandKey;

/// A call that Kimi abandons is never reported as finished, so the oldest make room.
const CAPACITY: usize = 1024;

/// A call, with the requests that it may still make.
pub(super) struct AllowedCall {
    pub call: ToolCall,
    /// The script of the `terminal/create` that runs the call's command.
    script: Option<(String, CommandKey)>,
    file: Option<AllowedFile>,
}

struct AllowedFile {
    /// The path as Kimi will send it.
    path: PathBuf,
    /// Where the path led when the call was judged.
    real_path: PathBuf,
    reads_left: u8,
    can_write: bool,
}

impl AllowedCall {
    /// This must be called before the call is judged, because it notes where links lead.
    pub fn new(call: ToolCall, paths: &PathContext) -> Self {
        let mut script = None;
        let mut file = None;
        match call.operation() {
            Operation::Command { line, cwd } => {
                let folder = paths.command_folder(cwd);
                let quoted = folder.to_string_lossy().replace('\'', r"'\''");
                script = Some((
                    format!("cd '{quoted}' && {line}"),
                    CommandKey {
                        line: line.into(),
                        folder,
                    },
                ));
            }
            // To show the last lines of a file, Kimi may read it twice.
            Operation::Read { path } => file = AllowedFile::new(path, 2, false, paths),
            Operation::Write { path, appends, .. } => {
                file = AllowedFile::new(path, appends.into(), true, paths)
            }
            Operation::Edit { path } => file = AllowedFile::new(path, 1, true, paths),
            _ => {}
        }
        Self { call, script, file }
    }

    /// For an append or an edit, Kimi sends the whole file as it will be.
    fn would_write(&self, whole_file: &str) -> bool {
        match self.call.operation() {
            Operation::Write {
                content,
                appends: true,
                ..
            } => whole_file.ends_with(content),
            Operation::Write { content, .. } => whole_file == content,
            _ => true,
        }
    }
}

impl AllowedFile {
    fn new(path: &str, reads_left: u8, can_write: bool, paths: &PathContext) -> Option<Self> {
        let resolved = paths.file(path);
        let path = resolved.before_links.first()?.clone();
        let real_path = resolved.certain().unwrap_or(&path).to_owned();
        Some(Self {
            path,
            real_path,
            reads_left,
            can_write,
        })
    }
}

#[derive(Default)]
pub(super) struct AllowedCalls(VecDeque<AllowedCall>);

impl AllowedCalls {
    pub fn add(&mut self, call: AllowedCall) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        self.0.push_back(call);
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn find(&self, id: &str, tool: &str) -> Option<&ToolCall> {
        self.0
            .iter()
            .map(|allowed| &allowed.call)
            .rfind(|call| call.id == id && call.tool == tool)
    }

    /// Whether the gate has allowed this call or its twin. Kimi runs the same call only once in a step.
    pub fn has_allowed(&self, call: &ToolCall) -> bool {
        self.0.iter().any(|allowed| {
            allowed.call.tool == call.tool
                && (allowed.call.id == call.id || allowed.call.input == call.input)
        })
    }

    /// Takes back whatever a finished call has not used.
    pub fn finish(&mut self, call: &ToolCall) {
        if let Some(position) = self.0.iter().position(|allowed| allowed.call == *call) {
            self.0.remove(position);
        }
    }

    /// Returns the command that was judged, if an allowed call runs this script.
    pub fn take_command(&mut self, script: &str) -> Option<CommandKey> {
        let (_, key) = self
            .0
            .iter_mut()
            .find_map(|allowed| allowed.script.take_if(|(own, _)| own == script))?;
        Some(key)
    }

    /// Returns the real path that was judged, if an allowed call reads this path.
    pub fn take_read(&mut self, path: &Path) -> Option<PathBuf> {
        let mut files = self
            .0
            .iter_mut()
            .filter_map(|allowed| allowed.file.as_mut());
        let file = files.find(|file| file.path == path && file.reads_left > 0)?;
        file.reads_left -= 1;
        Some(file.real_path.clone())
    }

    /// Returns the real path that was judged, if an allowed call makes this write.
    pub fn take_write(&mut self, path: &Path, content: &str) -> Option<PathBuf> {
        let writers = self
            .0
            .iter_mut()
            .filter(|allowed| allowed.would_write(content));
        let mut files = writers.filter_map(|allowed| allowed.file.as_mut());
        let file = files.find(|file| file.path == path && file.can_write)?;
        file.can_write = false;
        Some(file.real_path.clone())
    }

    /// Takes the call behind an MCP `tools/call`, which carries no id.
    pub fn take_external(&mut self, tool: &str, arguments: &Value) -> Option<ToolCall> {
        let exact = self
            .0
            .iter()
            .rposition(|allowed| allowed.call.tool == tool && allowed.call.input == *arguments);
        let position =
            exact.or_else(|| self.0.iter().rposition(|allowed| allowed.call.tool == tool))?;
        Some(self.0.remove(position)?.call)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::call::PathStyle;

    fn allowing(tool: &str, input: Value) -> AllowedCalls {
        let paths = PathContext {
            style: PathStyle::KimiCode,
            work_dir: "/no/it's".into(),
        };
        let mut allowed = AllowedCalls::default();
        allowed.add(AllowedCall::new(ToolCall::new("c", tool, input), &paths));
        allowed
    }

    #[test]
    fn a_command_runs_once_and_only_in_its_folder() {
        let mut allowed = allowing("Bash", json!({"command": "ls", "cwd": "src/"}));
        assert!(allowed.take_command(r"cd '/no/it'\''s' && ls").is_none());
        assert!(
            allowed
                .take_command(r"cd '/no/it'\''s/src' && ls; rm x")
                .is_none()
        );
        assert!(
            allowed
                .take_command(r"cd '/no/it'\''s/src' && ls")
                .is_some()
        );
        assert!(
            allowed
                .take_command(r"cd '/no/it'\''s/src' && ls")
                .is_none()
        );
    }

    #[test]
    fn a_write_covers_its_own_content_once_and_no_read() {
        let path = Path::new("/no/it's/a");
        let mut allowed = allowing("Write", json!({"path": "a", "content": "x"}));
        assert_eq!(allowed.take_read(path), None);
        assert_eq!(allowed.take_write(path, "other"), None);
        assert_eq!(allowed.take_write(path, "x").as_deref(), Some(path));
        assert_eq!(allowed.take_write(path, "x"), None);
        assert_eq!(
            allowing("Read", json!({"path": "a"})).take_write(path, ""),
            None
        );
    }

    #[test]
    fn an_edit_that_has_failed_leaves_no_write_behind() {
        let mut allowed = allowing("Edit", json!({"path": "a"}));
        allowed.finish(&ToolCall::new("c", "Edit", json!({"path": "a"})));
        assert_eq!(allowed.take_write(Path::new("/no/it's/a"), "x"), None);
    }
}
