//! Faults in hooks and rules that can be seen without running them.

use std::path::Path;

use super::runner::crlf_script;
use crate::config::schema::{ConfigFile, Rule};
use crate::config::{Fault, Matcher, Source, Subscription, named_files};
use crate::os::files::first_bytes;
use crate::os::files::is_executable;
use crate::text::nearest;
use crate::wire::{hook, tool};

#[derive(Debug, Default)]
pub(crate) struct Lint {
    pub errors: Vec<Fault>,
    /// What may be meant, such as a matcher for a client's own tool.
    pub warnings: Vec<Fault>,
}

impl Lint {
    pub fn layer(&mut self, layer: &ConfigFile, root: &Path) {
        self.warnings.extend_from_slice(&layer.stray_keys);
        layer
            .hooks
            .iter()
            .flatten()
            .for_each(|hook| self.hook(hook, root));
        layer.rules.iter().for_each(|rule| self.rule(rule));
    }

    fn hook(&mut self, hook: &Subscription, root: &Path) {
        if let Matcher::Invalid(cause) = &hook.compiled {
            self.errors.push(hook.matcher_source.fault(
                cause,
                "correct it, or escape the character with a backslash",
            ));
        } else if hook::is_about_a_tool(&hook.event) {
            self.fits_a_tool(&hook.matcher, &hook.matcher_source, |name| {
                hook.compiled.is_match(name) == Ok(true)
            });
        }
        let mut fault = |problem: String, cure: String| {
            self.errors.push(hook.command_source.fault(problem, cure))
        };
        let first_word = shell_words::split(&hook.command)
            .ok()
            .and_then(|words| words.into_iter().next())
            .unwrap_or_default();
        let program = hook.script(root).unwrap_or_else(|| root.join(&first_word));
        for file in named_files(&hook.command, root)
            .into_iter()
            .filter(|file| !file.exists() && (*file == program || file.extension().is_some()))
        {
            fault(
                format!("{} is missing", file.display()),
                "create it, or correct the path, which starts from the project's folder".into(),
            );
        }
        if program.is_file()
            && (hook.script(root).is_some() || first_word.contains('/'))
            && !is_executable(&program)
        {
            fault(
                format!("{} is not executable", program.display()),
                format!(
                    "run `chmod +x {}`",
                    shell_words::quote(&program.to_string_lossy())
                ),
            );
        }
        let is_bare_text = |start: Vec<u8>| !start.starts_with(b"#!") && !start.contains(&0);
        if hook.script(root).is_some() && program.is_file() && is_bare_text(first_bytes(&program)) {
            fault(
                format!("{} does not start with a #! line", program.display()),
                "add one, such as `#!/bin/sh`".into(),
            );
        }
        if let Some(script) = crlf_script(hook, root) {
            fault(
                format!("{} has Windows (CRLF) line endings", script.display()),
                "save it with LF line endings".into(),
            );
        }
    }

    fn rule(&mut self, rule: &Rule) {
        self.fits_a_tool(&rule.tool.text, &rule.source, |name| {
            rule.tool.regex.is_match(name).unwrap_or(false)
        });
    }

    fn fits_a_tool(&mut self, pattern: &str, source: &Source, matches: impl FnMut(&str) -> bool) {
        if !tool::known_names().any(matches) && !pattern.contains("mcp__") {
            let fault = |cure| source.fault(format!("`{pattern}` fits no known tool"), cure);
            match nearest(pattern, &tool::known_names().collect::<Vec<_>>()) {
                Some(meant) => self
                    .errors
                    .push(fault(format!("did you mean `{meant}`? Case matters"))),
                None => self.warnings.push(fault(
                    "correct it, unless it is for an external or MCP tool".into(),
                )),
            }
        }
    }
}
