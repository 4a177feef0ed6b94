//! What a config file may hold without being broken, and that still does not do what it seems to.

use super::fault::Fault;
use super::table_reader::{Document, TableReader};

pub(super) const ODD_SPACE_CURE: &str =
    "the line has a no-break or zero-width space, as text from a web page may; type it again";

/// Each of these keys is ignored at the top level, and belongs under the header beside it.
const STRAY_KEYS: [(&str, &str); 4] = [
    ("command", "[[hooks]]"),
    ("action", "[[approvals.rules]]"),
    ("channel", "[approvals]"),
    ("presets", "[approvals]"),
];

pub(super) fn is_odd_space(character: char) -> bool {
    matches!(character, '\u{a0}' | '\u{2007}' | '\u{200b}' | '\u{202f}')
}

/// `top` is the file's top level, after all of our tables have been read from it.
pub(super) fn unread_entries(top: &TableReader, is_misspelt: impl Fn(&str) -> bool) -> Vec<Fault> {
    let mut faults = Vec::new();
    for (key, header) in STRAY_KEYS {
        if top.has(key) {
            faults.push(top.source_of(key).fault(
                format!("`{key}` is in no table, so it is ignored"),
                format!("put `{header}` above it"),
            ));
        }
    }
    // A misspelt table of ours is a fault, which has a cure of its own.
    for key in top
        .unread_tables()
        .into_iter()
        .filter(|key| !is_misspelt(key))
    {
        let cure = match key {
            "permission" | "permissions" | "policy" => {
                "write its rules as `[[approvals.rules]]`; `[[permission.rules]]` is Kimi's, and Kimi never reads this file"
            }
            _ => {
                "remove it; if it is Kimi's, move it to Kimi's own config.toml, as Kimi never reads this file"
            }
        };
        faults.push(
            top.source_of(key)
                .fault(format!("the table `{key}` is not read"), cure),
        );
    }
    faults
}

/// Such a space is valid inside a string, where it keeps a pattern from matching or joins two words.
pub(super) fn no_break_spaces(document: &Document) -> Vec<Fault> {
    let mut faults: Vec<Fault> = Vec::new();
    for (offset, _) in document.text.match_indices(is_odd_space).take(20) {
        let line = document.line_at(offset);
        let before_comment = line.split(" #").next().unwrap_or_default();
        if !before_comment.trim_start().starts_with('#') && before_comment.contains(is_odd_space) {
            let problem = "a character here only looks like a space";
            faults.push(document.source_at(offset).fault(problem, ODD_SPACE_CURE));
        }
    }
    faults.dedup();
    faults
}
