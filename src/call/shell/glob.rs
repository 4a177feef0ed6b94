//! Expanding braces and globs as bash does, against the files that exist now.

use std::path::Path;

use glob::{MatchOptions, Pattern};

use crate::os::files::entries;
use crate::os::paths::user_home;

const MAX_WORDS: usize = 10_000;
const MAX_LISTED_ENTRIES: usize = 100_000;
const MAX_PATTERN_BYTES: usize = 4096;

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error(
    "its patterns stand for more than {MAX_WORDS} words, or search more than {MAX_LISTED_ENTRIES} files"
)]
pub(crate) struct TooManyMatches;

/// Expands the patterns of one line, under one shared limit.
#[derive(Default)]
pub(crate) struct Globber {
    words: usize,
    listed_entries: usize,
}

impl Globber {
    /// `pattern` has a backslash before each quoted character. A glob that matches nothing stands for itself.
    pub fn expand(&mut self, pattern: &str, folder: &Path) -> Result<Vec<String>, TooManyMatches> {
        if pattern.len() > MAX_PATTERN_BYTES {
            return Err(TooManyMatches);
        }
        let mut words = Vec::new();
        let mut remaining = vec![pattern.to_owned()];
        while let Some(pattern) = remaining.pop() {
            self.count_words(1)?;
            if let Some(alternatives) = expand_first_braces(&pattern)? {
                remaining.extend(alternatives.into_iter().rev());
                continue;
            }
            // The shell expands a `~` that the braces have brought to the front.
            let pattern = match pattern.strip_prefix("~/") {
                Some(rest) => format!("{}/{rest}", user_home().display()),
                None => pattern,
            };
            let matches = self.matching_paths(&pattern, folder)?;
            self.count_words(matches.len())?;
            if matches.is_empty() {
                words.push(unescaped(&pattern));
            }
            words.extend(matches);
        }
        Ok(words)
    }

    fn count_words(&mut self, count: usize) -> Result<(), TooManyMatches> {
        self.words += count;
        if self.words > MAX_WORDS {
            Err(TooManyMatches)
        } else {
            Ok(())
        }
    }

    fn matching_paths(
        &mut self,
        pattern: &str,
        folder: &Path,
    ) -> Result<Vec<String>, TooManyMatches> {
        let mut found = vec![String::new()];
        for component in pattern.split_inclusive('/') {
            let name = component.trim_end_matches('/');
            let slash = &component[name.len()..];
            let mut next = Vec::new();
            for start in &found {
                let names = match compile(name) {
                    Some(glob) => self.matching_names(&glob, name, &folder.join(start))?,
                    None => vec![unescaped(name)],
                };
                next.extend(names.iter().map(|name| format!("{start}{name}{slash}")));
            }
            next.retain(|path| folder.join(path).symlink_metadata().is_ok());
            found = next;
        }
        found.sort();
        Ok(found)
    }

    fn matching_names(
        &mut self,
        glob: &Pattern,
        written: &str,
        folder: &Path,
    ) -> Result<Vec<String>, TooManyMatches> {
        let mut names = Vec::new();
        for path in entries(folder) {
            self.listed_entries += 1;
            if self.listed_entries > MAX_LISTED_ENTRIES {
                return Err(TooManyMatches);
            }
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if (written.starts_with('.') || !name.starts_with('.'))
                && glob.matches_with(&name, MatchOptions::new())
            {
                names.push(name.into_owned());
            }
        }
        Ok(names)
    }
}

/// Pairs each character and its position with whether it was quoted.
fn characters(pattern: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut rest = pattern.char_indices();
    std::iter::from_fn(move || match rest.next()? {
        (_, '\\') => rest
            .next()
            .map(|(position, quoted)| (position, quoted, true)),
        (position, plain) => Some((position, plain, false)),
    })
}

fn unescaped(pattern: &str) -> String {
    characters(pattern)
        .map(|(_, character, _)| character)
        .collect()
}

/// Returns `None` for a name with no wildcard. Syntax that the `glob` crate lacks matches every name.
fn compile(name: &str) -> Option<Pattern> {
    let mut text = String::new();
    let mut has_wildcard = false;
    let mut has_class = false;
    let mut has_quoted_in_class = false;
    for (_, character, is_quoted) in characters(name) {
        if is_quoted {
            has_quoted_in_class |= has_class;
            text += &Pattern::escape(character.encode_utf8(&mut [0; 4]));
        } else if !(character == '*' && text.ends_with('*')) {
            has_wildcard |= matches!(character, '*' | '?' | '[');
            has_class |= character == '[';
            text.push(character);
        }
    }
    if !has_wildcard {
        return None;
    }
    let is_unsupported =
        has_quoted_in_class || ["[:", "[=", "[."].iter().any(|class| text.contains(class));
    let exact = Pattern::new(&text.replace("[^", "[!"))
        .ok()
        .filter(|_| !is_unsupported);
    exact.or_else(|| Pattern::new("*").ok())
}

/// Replaces the first pair of braces that the shell acts on with each of its alternatives.
fn expand_first_braces(pattern: &str) -> Result<Option<Vec<String>>, TooManyMatches> {
    // Each entry has the position of an open brace, and then of each comma inside it.
    let mut open: Vec<Vec<usize>> = Vec::new();
    for (position, character, _) in characters(pattern).filter(|(_, _, is_quoted)| !is_quoted) {
        match (character, open.last_mut()) {
            ('{', _) => open.push(vec![position]),
            (',', Some(marks)) => marks.push(position),
            ('}', Some(marks)) => {
                marks.push(position);
                let mut parts: Vec<String> = marks
                    .windows(2)
                    .map(|pair| pattern[pair[0] + 1..pair[1]].to_owned())
                    .collect();
                if let [only] = &parts[..] {
                    parts = sequence(only)?;
                }
                if !parts.is_empty() {
                    let (before, after) = (&pattern[..marks[0]], &pattern[position + 1..]);
                    let words = parts.iter().map(|part| format!("{before}{part}{after}"));
                    return Ok(Some(words.collect()));
                }
                open.pop();
            }
            _ => {}
        }
    }
    Ok(None)
}

/// Lists the items of `1..5` or `a..e`. A step is ignored, which only lists more.
fn sequence(text: &str) -> Result<Vec<String>, TooManyMatches> {
    let ([first, last] | [first, last, _]) = text.split("..").collect::<Vec<_>>()[..] else {
        return Ok(Vec::new());
    };
    if let (Ok(from), Ok(to)) = (first.parse::<i64>(), last.parse::<i64>()) {
        if from.abs_diff(to) > MAX_WORDS as u64 {
            return Err(TooManyMatches);
        }
        let is_padded = [first, last]
            .iter()
            .any(|end| end.len() > 1 && end.starts_with('0'));
        let width = if is_padded {
            first.len().max(last.len())
        } else {
            0
        };
        return Ok((from.min(to)..=from.max(to))
            .map(|number| format!("{number:0width$}"))
            .collect());
    }
    let (&[from], &[to]) = (first.as_bytes(), last.as_bytes()) else {
        return Ok(Vec::new());
    };
    Ok((from.min(to)..=from.max(to))
        .filter(u8::is_ascii_alphabetic)
        .map(|letter| char::from(letter).to_string())
        .collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_expand_as_in_bash() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("a[1]")).unwrap();
        for name in [".env", "b.rs", "a[1]/c"] {
            std::fs::write(folder.path().join(name), "").unwrap();
        }
        for (pattern, expected) in [
            ("*", "a[1] b.rs"),
            ("*/", "a[1]/"),
            (".e*", ".env"),
            ("?env", "?env"),
            (".[^x]nv", ".env"),
            (".[[:alpha:]]nv", ".env a[1] b.rs"),
            (r"a\[1\]/*", "a[1]/c"),
            ("{b,x{1..2}}.r?", "b.rs x1.r? b.rs x2.r?"),
            (r"{a\,b}{08..10}", "{a,b}08 {a,b}09 {a,b}10"),
        ] {
            assert_eq!(
                Globber::default()
                    .expand(pattern, folder.path())
                    .unwrap()
                    .join(" "),
                expected,
                "{pattern}"
            );
        }
        assert_eq!(
            Globber::default().expand(&"{a,b}".repeat(40), folder.path()),
            Err(TooManyMatches)
        );
    }
}
