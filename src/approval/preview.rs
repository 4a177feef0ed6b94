//! What a person is shown of a call before approving it.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::Request;
use super::rules::full_path;
use crate::wire::params::str_of;
use crate::wire::tool::Call;

/// A larger file is not read for a diff.
const OLD_TEXT_BYTES: u64 = 1 << 20;

/// The file whose content a call would replace, and its size.
fn overwritten(call: &Call, work_dir: &Path) -> Option<(PathBuf, u64)> {
    if call.tool != "WriteFile" || call.input["mode"] == "append" {
        return None;
    }
    let path = full_path(call.input["path"].as_str()?, work_dir);
    let bytes = path.metadata().ok().filter(|file| file.is_file())?.len();
    Some((path, bytes))
}

/// Puts the text that a write would replace into its diff, which would otherwise look like a new file.
pub(crate) fn add_old_text(block: &mut Value, call: &Call, work_dir: &Path) {
    let small = overwritten(call, work_dir).filter(|(_, bytes)| *bytes <= OLD_TEXT_BYTES);
    if let Some(text) = small.and_then(|(path, _)| std::fs::read_to_string(path).ok()) {
        block["old_text"] = text.into();
    }
}

/// Where a call is shown.
#[derive(PartialEq)]
pub(crate) enum Audience {
    ThisMachine,
    /// It gets the call's arguments, and nothing that is read from the disk.
    #[cfg(feature = "discord")]
    Elsewhere,
}

/// The whole call as text: the command or the diff, then every other argument.
/// The caller makes it safe for wherever it goes.
pub(crate) fn details(request: &Request, audience: Audience) -> String {
    let call = Call {
        id: String::new(),
        tool: request.tool.clone(),
        input: request.input.clone(),
    };
    let (mut blocks, work_dir) = (call.display(), Path::new(&request.work_dir));
    if let Some(block) = blocks
        .first_mut()
        .filter(|_| audience == Audience::ThisMachine)
    {
        add_old_text(block, &call, work_dir);
    }
    let (mut text, shown): (_, &[&str]) = match blocks.first().map(|block| str_of(block, "type")) {
        Some("shell") => (call.summary(), &["command"]),
        Some("diff") => (
            blocks.iter().map(diff).collect(),
            &["path", "content", "edit", "old_string", "new_string"],
        ),
        _ => return format!("{:#}", call.input),
    };
    if let Some((_, bytes)) = overwritten(&call, work_dir) {
        _ = write!(text, "# replaces a file of {bytes} bytes");
    }
    for (name, value) in call
        .input
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !shown.contains(&name.as_str()))
    {
        _ = write!(text, "\n# {name}: {value}");
    }
    text
}

/// A Wire `diff` block as a unified diff.
pub(crate) fn diff(block: &Value) -> String {
    let path = str_of(block, "path");
    let lines = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(str_of(block, "old_text"), str_of(block, "new_text"));
    format!(
        "--- {path}\n+++ {path}\n{}",
        lines.unified_diff().missing_newline_hint(false)
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
