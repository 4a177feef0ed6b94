//! The script in which Kimi Code wraps a command line: `cd 'FOLDER' && LINE`.

use std::path::{Path, PathBuf};

const QUOTE: &str = r"'\''";

/// Returns the folder and the line, or `None` if the script has another form.
pub(crate) fn split_script(script: &str) -> Option<(PathBuf, &str)> {
    let (mut rest, mut folder) = (script.strip_prefix("cd '")?, String::new());
    loop {
        let (plain, from_quote) = rest.split_at(rest.find('\'')?);
        folder += plain;
        match from_quote.strip_prefix(QUOTE) {
            Some(after) => (folder, rest) = (folder + "'", after),
            None => return Some((folder.into(), from_quote.strip_prefix("' && ")?)),
        }
    }
}

/// Returns what we put before the line. With Kimi's `&&`, the `b` of `a; b` would run even if the `cd` failed, and
/// `a & echo $!` would name a subshell.
pub(crate) fn change_of_folder(folder: &Path) -> String {
    format!(
        "cd '{}' || exit; ",
        folder.to_string_lossy().replace('\'', QUOTE)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_may_hold_quotes_and_the_separator() {
        assert_eq!(
            split_script("cd '/a' && ls 'b' && c"),
            Some(("/a".into(), "ls 'b' && c"))
        );
        assert_eq!(
            split_script(r"cd '/it'\'' && s' && ls"),
            Some(("/it' && s".into(), "ls"))
        );
        for other in ["ls", "cd /a && ls", "cd '/a'; ls", "cd '/a"] {
            assert_eq!(split_script(other), None, "{other}");
        }
    }
}
