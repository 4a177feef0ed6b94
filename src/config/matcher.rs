//! A hook's matcher, compiled once.

use std::sync::Arc;
use std::time::Duration;

use fancy_regex::Regex;

use crate::call::names;
use crate::os::threads::run_within;
use crate::wire::hook::is_about_a_tool;

/// How long one matcher, or all of the rules together, may take on one event.
pub(crate) const MATCH_TIME_LIMIT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone)]
pub(crate) struct Matcher {
    pattern: String,
    compiled: Compiled,
}

#[derive(Debug, Clone)]
enum Compiled {
    Everything,
    /// The usual `A|B|C` of plain words, which needs no regex and cannot be slow.
    Words,
    Regex(Arc<Regex>),
    /// The error is kept, because a guard with a broken matcher must fail and not vanish.
    Invalid(MatchError),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum MatchError {
    #[error("its matcher `{pattern}` is not a valid regex: {cause}")]
    Invalid { pattern: String, cause: String },
    #[error("its matcher `{pattern}` gave up: {cause}")]
    GaveUp { pattern: String, cause: String },
}

impl Matcher {
    /// Claude Code also takes a list of names such as `Edit, Write`. In a prompt, commas and spaces are text.
    pub fn of_event(event: &str, pattern: &str) -> Self {
        let names = Vec::from_iter(pattern.split([',', '|']).map(str::trim));
        let is_name = |name: &&str| {
            !name.is_empty()
                && name
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "_-".contains(letter))
        };
        if !event.starts_with("UserPrompt") && names.iter().all(is_name) {
            return Self::new(&names.join("|"));
        }
        Self::new(pattern)
    }

    pub fn pattern(&self) -> &str {
        &self.pattern
    }

    pub fn new(pattern: &str) -> Self {
        let is_word_character =
            |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '|');
        let compiled = if matches!(pattern, "" | "*") {
            Compiled::Everything
        } else if pattern.chars().all(is_word_character) {
            Compiled::Words
        } else {
            match Regex::new(pattern) {
                Ok(regex) => Compiled::Regex(regex.into()),
                Err(error) => Compiled::Invalid(MatchError::Invalid {
                    pattern: pattern.into(),
                    cause: error.to_string(),
                }),
            }
        };
        Self {
            pattern: pattern.into(),
            compiled,
        }
    }

    /// Returns the name under which the target matches. For a tool, Wire's name is tried first.
    pub async fn find(&self, event: &str, target: &str) -> Result<Option<String>, MatchError> {
        let is_tool = is_about_a_tool(event);
        if !matches!(self.compiled, Compiled::Regex(_)) {
            return self.find_now(target, is_tool);
        }
        // Lookaround can take minutes on a long prompt.
        let matcher = self.clone();
        let target = target.to_owned();
        let found = run_within(MATCH_TIME_LIMIT, move || matcher.find_now(&target, is_tool)).await;
        found.map_err(|unfinished| self.gave_up(unfinished))?
    }

    fn find_now(&self, target: &str, is_tool: bool) -> Result<Option<String>, MatchError> {
        let mut candidates = vec![target];
        if is_tool {
            candidates = names::names_to_match(target, &self.pattern);
            candidates.extend(names::qualified_names_in(&self.pattern, target));
        }
        for name in candidates {
            if self.is_match(name)? {
                return Ok(Some(name.to_owned()));
            }
        }
        Ok(None)
    }

    /// Matches on the caller's thread, so it is only for short texts.
    pub fn is_match(&self, text: &str) -> Result<bool, MatchError> {
        match &self.compiled {
            Compiled::Everything => Ok(true),
            Compiled::Words => Ok(self.pattern.split('|').any(|word| text.contains(word))),
            Compiled::Regex(regex) => regex.is_match(text).map_err(|error| self.gave_up(error)),
            Compiled::Invalid(error) => Err(error.clone()),
        }
    }

    /// Whether a match covers all of a short text.
    pub fn matches_whole(&self, text: &str) -> bool {
        match &self.compiled {
            Compiled::Everything => true,
            Compiled::Words => self.pattern.split('|').any(|word| word == text),
            Compiled::Regex(regex) => regex
                .find(text)
                .ok()
                .flatten()
                .is_some_and(|found| found.as_str() == text),
            Compiled::Invalid(_) => false,
        }
    }

    /// Returns why the pattern is not a regex, if it is not.
    pub fn syntax_error(&self) -> Option<&MatchError> {
        match &self.compiled {
            Compiled::Invalid(error) => Some(error),
            _ => None,
        }
    }

    fn gave_up(&self, cause: impl ToString) -> MatchError {
        MatchError::GaveUp {
            pattern: self.pattern.clone(),
            cause: cause.to_string(),
        }
    }
}
