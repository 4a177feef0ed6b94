//! The calls that the gate has allowed and Kimi has not finished. Each entitles Kimi to the requests
//! that carry it out, once.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::script::{change_of_folder, split_script};
use crate::call::{Operation, PathContext, ToolCall};
use crate::engine::for_gate::JudgedCall;
use crate::policy::Permit;

/// A call that Kimi abandons is never reported as finished, so the oldest make room.
const CAPACITY: usize = 1024;

/// The requests by which Kimi will carry out a call.
pub(crate) struct ExpectedRequests {
    /// The folder in which a command starts.
    folder: PathBuf,
    file: Option<ExpectedFile>,
}

struct ExpectedFile {
    /// The path as Kimi will send it.
    path: PathBuf,
    /// Where the path led when the call was judged.
    real_path: PathBuf,
    reads_left: u8,
}

impl ExpectedRequests {
    /// This must be called before the call is judged, because it notes where links lead.
    pub fn of(call: &ToolCall, paths: &PathContext) -> Self {
        let file = |path: &str, reads_left: u8| {
            let resolved = paths.file(path);
            let path = resolved.before_links.first()?.clone();
            let real_path = resolved.certain().unwrap_or(&path).to_owned();
            Some(ExpectedFile {
                path,
                real_path,
                reads_left,
            })
        };
        Self {
            folder: call.start_folder(paths),
            file: match call.operation() {
                // To show the last lines of a file, Kimi may read it twice.
                Operation::Read { path }
                    if call.input["line_offset"]
                        .as_i64()
                        .is_some_and(i64::is_negative) =>
                {
                    file(path, 2)
                }
                Operation::Read { path } => file(path, 1),
                Operation::Write { path, appends, .. } => file(path, appends.into()),
                Operation::Edit { path } => file(path, 1),
                _ => None,
            },
        }
    }
}

struct AllowedCall {
    judged: JudgedCall,
    expected: ExpectedRequests,
    /// A command or a write uses this up.
    permit: Option<Permit>,
}

impl AllowedCall {
    fn would_run(&self, script: &str) -> bool {
        let is_own = |(folder, line)| {
            folder == self.expected.folder && Some(line) == self.judged.call.command_line()
        };
        split_script(script).is_some_and(is_own)
    }

    /// For an append or an edit, Kimi sends the whole file as it will be.
    fn would_write(&self, whole_file: &str) -> bool {
        match self.judged.call.operation() {
            Operation::Write {
                content,
                appends: true,
                ..
            } => whole_file.ends_with(content),
            Operation::Write { content, .. } => whole_file == content,
            operation => matches!(operation, Operation::Edit { .. }),
        }
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct AllowedWrite {
    pub permit: Permit,
    /// Where the path led when the call was judged.
    pub judged_path: PathBuf,
    /// A read names no call. If this edit's was taken for a Read's, its content has masks in the place of secrets.
    pub has_skipped_its_read: bool,
}

#[derive(Default)]
pub(crate) struct AllowedCalls(VecDeque<AllowedCall>);

impl AllowedCalls {
    pub fn add(&mut self, judged: JudgedCall, expected: ExpectedRequests, permit: Permit) {
        if self.0.len() == CAPACITY {
            self.0.pop_front();
        }
        let permit = Some(permit);
        self.0.push_back(AllowedCall {
            judged,
            expected,
            permit,
        });
    }

    fn calls(&self) -> impl DoubleEndedIterator<Item = &ToolCall> + ExactSizeIterator {
        self.0.iter().map(|allowed| &*allowed.judged.call)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn find(&self, id: &str, tool: &str) -> Option<&JudgedCall> {
        let mut judged = self.0.iter().map(|allowed| &allowed.judged);
        judged.rfind(|judged| judged.call.id == id && judged.call.tool == tool)
    }

    /// Whether the gate has allowed this call or its twin. Kimi runs the same call only once in a step.
    pub fn has_allowed(&self, call: &ToolCall) -> bool {
        self.calls()
            .any(|own| own.tool == call.tool && (own.id == call.id || own.input == call.input))
    }

    /// Takes back whatever a finished call has not used.
    pub fn finish(&mut self, call: &ToolCall) {
        let position = self.calls().position(|own| own == call);
        position.and_then(|position| self.0.remove(position));
    }

    /// Takes the permit of the call that runs this script, and returns it with what precedes the call's line.
    pub fn take_command(&mut self, script: &str) -> Option<(Permit, String)> {
        let mut runners = self
            .0
            .iter_mut()
            .filter(|allowed| allowed.would_run(script));
        runners.find_map(|allowed| {
            Some((
                allowed.permit.take()?,
                change_of_folder(&allowed.expected.folder),
            ))
        })
    }

    /// Returns the permit of a call that reads this path, and the real path that was judged.
    pub fn take_read(&mut self, path: &Path) -> Option<(&Permit, PathBuf)> {
        self.0.iter_mut().find_map(|allowed| {
            let permit = allowed.permit.as_ref()?;
            let file = allowed.expected.file.as_mut();
            let file = file.filter(|file| file.path == path)?;
            file.reads_left = file.reads_left.checked_sub(1)?;
            Some((permit, file.real_path.clone()))
        })
    }

    /// Takes the permit of a call that makes this write.
    pub fn take_write(&mut self, path: &Path, content: &str) -> Option<AllowedWrite> {
        let mut writers = self
            .0
            .iter_mut()
            .filter(|allowed| allowed.would_write(content));
        writers.find_map(|allowed| {
            let file = allowed.expected.file.as_ref();
            let file = file.filter(|file| file.path == path)?;
            Some(AllowedWrite {
                permit: allowed.permit.take()?,
                judged_path: file.real_path.clone(),
                has_skipped_its_read: file.reads_left > 0,
            })
        })
    }

    /// Takes the permit of the call behind an MCP `tools/call`, which carries no id.
    pub fn take_external(&mut self, tool: &str, arguments: &Value) -> Option<Permit> {
        let exact = self
            .calls()
            .rposition(|call| call.tool == tool && call.input == *arguments);
        let position = exact.or_else(|| self.calls().rposition(|call| call.tool == tool))?;
        self.0.remove(position)?.permit
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::call::PathStyle;
    use crate::policy::{Facts, decide};

    fn allowing(tool: &str, input: Value) -> AllowedCalls {
        let paths = PathContext {
            style: PathStyle::KimiCode,
            work_dir: "/no/it's".into(),
        };
        let mut allowed = AllowedCalls::default();
        let call = std::sync::Arc::new(ToolCall::new("c", tool, input));
        let decision = decide(&Facts::about(Some(call.clone())));
        let expected = ExpectedRequests::of(&call, &paths);
        allowed.add(
            JudgedCall::new(call, &decision),
            expected,
            decision.permit.unwrap(),
        );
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
        assert_eq!(allowed.take_write(path, "x").unwrap().judged_path, path);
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
