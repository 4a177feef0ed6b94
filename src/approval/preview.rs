//! What a person is shown of a call before approving it.

use std::path::PathBuf;

use anstyle::{AnsiColor, Style};

use super::channel::Request;
use crate::call::{Operation, PathContext, PathStyle, ToolCall};
use crate::wire::tool_result::{Diff, DisplayBlock};

/// A larger file is not read for a diff.
const MAX_REPLACED_BYTES: u64 = 1 << 20;

/// Where a call is shown.
#[derive(PartialEq)]
pub(crate) enum Audience {
    ThisMachine,
    /// Another service gets the call's arguments, but no text that is read from the disk.
    #[cfg(feature = "discord")]
    Elsewhere,
}

/// A file whose whole content a call would replace.
struct ReplacedFile {
    path: PathBuf,
    bytes: u64,
}

fn replaced_file(call: &ToolCall, paths: &PathContext) -> Option<ReplacedFile> {
    let Operation::Write {
        path,
        appends: false,
        ..
    } = call.operation()
    else {
        return None;
    };
    let real_paths = paths.file(path).after_links;
    let path = real_paths.into_iter().find(|path| path.is_file())?;
    let bytes = path.metadata().ok()?.len();
    Some(ReplacedFile { path, bytes })
}

/// Returns the text that a write would replace. Without it, the diff would look like a new file.
pub(crate) fn replaced_text(call: &ToolCall, paths: &PathContext) -> Option<String> {
    let file = replaced_file(call, paths)?;
    if file.bytes > MAX_REPLACED_BYTES {
        return None;
    }
    std::fs::read_to_string(file.path).ok()
}

/// Says that a write replaces a file, for a question that cannot show its text.
pub(crate) fn replacement_remark(call: &ToolCall, paths: &PathContext) -> Option<String> {
    replaced_file(call, paths).map(|file| format!("replaces a file of {} bytes", file.bytes))
}

/// Describes the whole call as text: the command or the diff, and then every other argument.
///
/// The caller makes the text safe for wherever it goes.
pub(crate) fn details(request: &Request, audience: Audience) -> String {
    if let Some(limit) = &request.limit {
        return limit.clone();
    }
    let call = request.call();
    let paths = PathContext {
        style: PathStyle::Any,
        work_dir: PathBuf::from(&request.work_dir),
    };
    let mut text = match call.operation() {
        Operation::Command { line, .. }
            if request.cwd.is_empty() || request.cwd == request.work_dir =>
        {
            line.to_owned()
        }
        Operation::Command { line, .. } => format!("{line}\n# runs in {}", request.cwd),
        Operation::Write { .. } | Operation::Edit { .. } => file_changes(&call, &paths, audience),
        _ => return format!("{:#}", call.input),
    };
    for (name, value) in call.undisplayed_arguments() {
        text += &format!("\n# {name}: {value}");
    }
    text
}

fn file_changes(call: &ToolCall, paths: &PathContext, audience: Audience) -> String {
    let mut text = String::new();
    for block in call.display() {
        let DisplayBlock::Diff(mut diff) = block else {
            continue;
        };
        if audience == Audience::ThisMachine
            && let Some(replaced) = replaced_text(call, paths)
        {
            diff.old_text = replaced;
        }
        text += &unified_diff(&diff);
    }
    if let Some(remark) = replacement_remark(call, paths) {
        text += &format!("# {remark}");
    }
    text
}

/// What an ApprovalRequest shows of its call. The caller makes the texts safe for wherever they go.
pub(crate) struct Shown {
    /// The command, the diff, or else the request's description.
    pub details: String,
    /// These include the reason for the question.
    pub remarks: Vec<String>,
}

impl Shown {
    pub fn of(description: &str, blocks: impl IntoIterator<Item = DisplayBlock>) -> Self {
        let (mut details, mut remarks) = (String::new(), Vec::new());
        for block in blocks {
            match block {
                DisplayBlock::Shell { command, .. } => details += &command,
                DisplayBlock::Diff(diff) => details += &unified_diff(&diff),
                DisplayBlock::Brief { text } => remarks.push(text),
                DisplayBlock::Todo { .. } => {}
            }
        }
        Self {
            details: if details.is_empty() {
                description.into()
            } else {
                details
            },
            remarks,
        }
    }
}

pub(crate) fn diff_style(line: &str) -> Style {
    match line.chars().next() {
        Some('+') => AnsiColor::Green.on_default(),
        Some('-') => AnsiColor::Red.on_default(),
        _ => Style::new(),
    }
}

fn unified_diff(diff: &Diff) -> String {
    format!("--- {path}\n+++ {path}\n{}", diff.hunks(), path = diff.path)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_overwrite_does_not_look_like_a_new_file() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a"), "private\n").unwrap();
        std::fs::write(folder.path().join("binary"), [0xff]).unwrap();
        let show = |input: Value, audience| {
            let request = json!({
                "id": "", "session_id": "", "work_dir": folder.path(), "call_id": "", "tool": "WriteFile",
                "input": input, "reason": "",
            });
            details(&serde_json::from_value(request).unwrap(), audience)
        };
        let write = |path: &str| json!({"path": path, "content": "new\n"});
        assert!(
            show(write("a"), Audience::ThisMachine)
                .ends_with("-private\n+new\n# replaces a file of 8 bytes")
        );
        assert!(
            show(write("binary"), Audience::ThisMachine)
                .ends_with("@@\n+new\n# replaces a file of 1 bytes")
        );
        assert!(show(write("absent"), Audience::ThisMachine).ends_with("@@\n+new\n"));
        let append = json!({"path": "a", "content": "new\n", "mode": "append"});
        assert!(!show(append, Audience::ThisMachine).contains("private"));
        #[cfg(feature = "discord")]
        assert!(
            show(write("a"), Audience::Elsewhere)
                .ends_with("@@\n+new\n# replaces a file of 8 bytes")
        );
    }
}
