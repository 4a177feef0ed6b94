//! Telling whose names for tools a hook expects.

use std::fs::File;
use std::io::Read;

use crate::call::names::{Dialect, renamed_kimi_code_names, renamed_wire_names};
use crate::config::Subscription;
use crate::wire::hook::is_about_a_tool;

/// Only this much of each file is searched.
const MAX_SOURCE_BYTES: u64 = 1 << 20;

/// This reads the hook's files.
pub(crate) fn dialect_of(hook: &Subscription) -> Dialect {
    if let Some(stated) = hook.stated_dialect {
        return stated;
    }
    let source = source_of(hook);
    if renamed_wire_names().any(|name| quotes(&source, name)) {
        return Dialect::Wire;
    }
    if let Some(dialect) = dialect_of_matcher(hook) {
        return dialect;
    }
    if renamed_kimi_code_names().any(|name| quotes(&source, name)) {
        Dialect::KimiCode
    } else {
        Dialect::Wire
    }
}

/// Returns `None` if the matcher matches whole names of both dialects, or of neither.
fn dialect_of_matcher(hook: &Subscription) -> Option<Dialect> {
    if hook.matcher.is_empty() || !is_about_a_tool(&hook.event) {
        return None;
    }
    let matches = |name| hook.compiled.matches_whole(name);
    match (
        renamed_wire_names().any(matches),
        renamed_kimi_code_names().any(matches),
    ) {
        (true, false) => Some(Dialect::Wire),
        (false, true) => Some(Dialect::KimiCode),
        _ => None,
    }
}

/// Returns the hook's command and the text of its scripts, without the lines that are comments.
pub(super) fn source_of(hook: &Subscription) -> String {
    let mut bytes = hook.command.clone().into_bytes();
    for file in hook
        .files()
        .iter()
        .filter(|file| !file.is_only_notes && file.path.is_file())
    {
        let mut content = Vec::new();
        // A script that cannot be read fails when it runs.
        _ = File::open(&file.path)
            .and_then(|file| file.take(MAX_SOURCE_BYTES).read_to_end(&mut content));
        // A compiled program has such words for other reasons.
        if !content.contains(&0) {
            bytes.push(b'\n');
            bytes.extend(content);
        }
    }
    let is_code =
        |line: &&str| !line.trim_start().starts_with('#') && !line.trim_start().starts_with("//");
    Vec::from_iter(String::from_utf8_lossy(&bytes).lines().filter(is_code)).join("\n")
}

/// Whether `name` stands in code as a value: in quotes, in a pattern such as `Write|Edit)`, or after `=`.
pub(super) fn quotes(source: &str, name: &str) -> bool {
    source.match_indices(name).any(|(start, _)| {
        let before = &source[..start];
        let after = &source[start + name.len()..];
        let is_opened = before.ends_with(['"', '\'', '`', '|', '(', '^']);
        let is_closed = after.starts_with(['"', '\'', '`', '|', ')', '$', '\\']);
        let is_case_pattern = after.starts_with([')', '|'])
            && (before.ends_with(" in ") || before.trim_end_matches([' ', '\t']).ends_with('\n'));
        let is_compared = before.ends_with("= ") && after.starts_with([' ', ';']);
        (is_opened && is_closed) || is_case_pattern || is_compared
    })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;
    use crate::config::{Scope, parse_config};

    #[test]
    fn the_key_then_a_wire_name_then_the_matcher_then_the_script_decide() {
        for (keys, command, expected) in [
            ("", "true", "wire"),
            ("dialect = 'kimi-code'", "grep 'Shell'", "kimi-code"),
            ("matcher = 'Write|Edit'", "true", "kimi-code"),
            ("matcher = '^(Bash)$'", "true", "kimi-code"),
            ("matcher = 'Write|Edit'", "grep 'WriteFile'", "wire"),
            ("matcher = 'Shell'", "grep 'Bash'", "wire"),
            (
                "matcher = '.*'",
                r#"jq -e '.tool_name == "Bash"'"#,
                "kimi-code",
            ),
            ("", "case $1 in Write|Edit) exit 2;; esac", "kimi-code"),
            ("", "[ $1 = Bash ]", "kimi-code"),
            ("", "# 'Bash'\necho 'Read the docs'", "wire"),
        ] {
            let text = format!(
                "[[hooks]]\nevent = 'PreToolUse'\ncommand = {}\n{keys}",
                json!(command)
            );
            let file = parse_config(Path::new("c"), &text, Scope::User, Path::new("/")).file;
            assert_eq!(
                dialect_of(&file.hooks()[0]).name(),
                expected,
                "{keys} {command}"
            );
        }
    }
}
