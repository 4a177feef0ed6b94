//! A hook's matcher, compiled once.

use fancy_regex::Regex;

use crate::wire::{hook, tool};

#[derive(Debug, Clone)]
pub(crate) enum Matcher {
    All,
    /// `A|B|C` with plain words, the usual case, which costs nothing to compile.
    Words(Vec<String>),
    Pattern(Box<Regex>),
    /// Kept, because a guard whose matcher is broken must fail and not vanish.
    Invalid(String),
}

impl Matcher {
    pub fn new(pattern: &str) -> Self {
        if matches!(pattern, "" | "*") {
            Self::All
        } else if pattern
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '|'))
        {
            Self::Words(pattern.split('|').map(str::to_owned).collect())
        } else {
            match Regex::new(pattern) {
                Ok(regex) => Self::Pattern(regex.into()),
                Err(error) => Self::Invalid(format!(
                    "its matcher `{pattern}` is not a valid regex: {error}"
                )),
            }
        }
    }

    pub fn is_match(&self, text: &str) -> Result<bool, String> {
        match self {
            Self::All => Ok(true),
            Self::Words(words) => Ok(words.iter().any(|word| text.contains(word))),
            Self::Pattern(regex) => regex
                .is_match(text)
                .map_err(|error| format!("its matcher `{regex}` gave up: {error}")),
            Self::Invalid(cause) => Err(cause.clone()),
        }
    }

    /// The name under which the target matches: for a tool, Wire's name before Kimi Code's.
    pub fn find<'a>(&self, event: &str, target: &'a str) -> Result<Option<&'a str>, String> {
        if !hook::is_about_a_tool(event) {
            return Ok(self.is_match(target)?.then_some(target));
        }
        for name in tool::names(target) {
            if self.is_match(name)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }
}
