//! Matchers and rules that fit no tool or no path.

use std::path::Path;

use super::{Lint, is_name_character};
use crate::call::names::{self, kimis_name_for};
use crate::config::rule::Rule;
use crate::config::{Source, Subscription};
use crate::text::nearest;
use crate::wire::hook::is_about_a_tool;

impl Lint {
    pub(super) fn check_matcher(&mut self, hook: &Subscription) {
        if let Some(error) = hook.compiled.syntax_error() {
            let cure = "correct it, or escape the character with a backslash";
            self.errors
                .push(hook.matcher_source.fault(error.to_string(), cure));
        } else if is_about_a_tool(&hook.event) {
            let matches = |name: &str| hook.compiled.is_match(name) == Ok(true);
            self.check_fits_a_tool(hook.compiled.pattern(), &hook.matcher_source, matches);
        }
    }

    /// As in `.gitignore`, one slash starts at the project. Someone who writes `/etc/hosts` means the other thing.
    pub(super) fn check_paths(&mut self, rule: &Rule, root: &Path) {
        if rule.path_patterns().is_none() {
            return;
        }
        for pattern in &rule.patterns {
            let Some(path) = pattern.trim_start_matches('!').strip_prefix('/') else {
                continue;
            };
            let top = path.split('/').next().unwrap_or_default();
            if !top.is_empty() && Path::new("/").join(top).is_dir() && !root.join(top).exists() {
                self.warnings.push(rule.source.fault(
                    format!("`{pattern}` starts at the project, which has no `{top}`"),
                    format!("for an absolute path, write two slashes: `//{path}`"),
                ));
            }
        }
    }

    pub(super) fn check_rule(&mut self, rule: &Rule) {
        let Some(subject) = rule.tool_subject() else {
            return;
        };
        if let Some(misspelling) = &subject.misspelling {
            self.errors.push(misspelling.clone());
        } else {
            let matches = |name: &str| subject.tool.regex.is_match(name).unwrap_or(false);
            self.check_fits_a_tool(&subject.tool.text, &rule.source, matches);
        }
    }

    fn check_fits_a_tool(
        &mut self,
        pattern: &str,
        source: &Source,
        matches: impl Fn(&str) -> bool,
    ) {
        // A group may span several alternatives, which then cannot be looked at one by one.
        let is_plain = pattern
            .chars()
            .all(|letter| is_name_character(letter) || letter.is_whitespace() || letter == '|');
        if is_plain && pattern.contains('|') {
            for word in pattern.split('|').filter(|word| {
                !word.is_empty() && !names::is_built_in(word) && !names::mentions_mcp(word)
            }) {
                self.check_alternative(word, source, &matches);
            }
        } else if !names::mentions_mcp(pattern)
            && (!names::built_in().any(&matches) || kimis_name_for(pattern).is_some())
        {
            self.check_alternative(pattern, source, &matches);
        }
    }

    fn check_alternative(&mut self, word: &str, source: &Source, matches: &impl Fn(&str) -> bool) {
        let problem = format!("`{word}` fits no known tool");
        let known: Vec<_> = names::built_in().collect();
        let is_covered = |name: &str| names::aliases(name).any(matches);
        let (first, rest) = word.split_at(
            word.find(|letter| !is_name_character(letter))
                .unwrap_or(word.len()),
        );
        if let Some(ours) = kimis_name_for(word) {
            if !is_covered(ours) {
                self.warnings.push(source.fault(
                    problem,
                    format!("that is Claude Code's name; Kimi's is `{ours}`"),
                ));
            }
        } else if names::is_built_in(first) && rest.starts_with('(') {
            let cure = format!(
                "this sees only the tool's name: write `{first}`, and test the arguments in the hook or in a rule"
            );
            self.errors.push(source.fault(problem, cure));
        } else if names::is_built_in(first) && rest.trim_start().starts_with(char::is_alphabetic) {
            self.errors.push(source.fault(
                problem,
                "join the names with `|` or commas, as in `Write|Bash`",
            ));
        } else if let Some(meant) = nearest(word, &known) {
            if !is_covered(meant) {
                self.errors
                    .push(source.fault(problem, format!("did you mean `{meant}`? Case matters")));
            }
        } else if !known
            .iter()
            .any(|name| name.contains(word) && matches(name))
        {
            self.warnings.push(source.fault(
                problem,
                "correct it, unless it is for an external or MCP tool",
            ));
        }
    }
}
