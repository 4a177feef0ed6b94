//! Faults in hooks and rules that can be seen without running them.

use std::path::Path;

use super::command::crlf_script;
use crate::call::names;
use crate::config::schema::{ConfigFile, Rule};
use crate::config::{Fault, Source, Subscription, named_files};
use crate::os::files::{first_bytes, is_executable};
use crate::text::nearest;
use crate::wire::hook::is_about_a_tool;

#[derive(Debug, Default)]
pub(crate) struct Lint {
    pub errors: Vec<Fault>,
    /// Oddities that may be meant, such as a matcher for a client's own tool.
    pub warnings: Vec<Fault>,
}

impl Lint {
    pub fn check_file(&mut self, file: &ConfigFile, root: &Path) {
        self.warnings.extend_from_slice(&file.stray_keys);
        for hook in file.hooks() {
            self.check_matcher(hook);
            self.check_command(hook, root);
        }
        for rule in &file.rules {
            self.check_rule(rule);
        }
    }

    fn check_matcher(&mut self, hook: &Subscription) {
        if let Some(error) = hook.compiled.syntax_error() {
            let cure = "correct it, or escape the character with a backslash";
            self.errors
                .push(hook.matcher_source.fault(error.to_string(), cure));
        } else if is_about_a_tool(&hook.event) {
            let matches = |name: &str| hook.compiled.is_match(name) == Ok(true);
            self.check_fits_a_tool(&hook.matcher, &hook.matcher_source, matches);
        }
    }

    fn check_command(&mut self, hook: &Subscription, root: &Path) {
        let mut add_error = |file: &Path, problem: &str, cure: &str| {
            self.errors.push(
                hook.command_source
                    .fault(format!("{} {problem}", file.display()), cure),
            );
        };
        let words = shell_words::split(&hook.command).unwrap_or_default();
        let first_word = words.first().map_or("", String::as_str);
        let script = hook.script(root);
        let program = script.clone().unwrap_or_else(|| root.join(first_word));

        let files = named_files(&hook.command, root);
        for file in &files {
            // After `cd sub;` a script is listed in both folders, and needs to be in only one.
            let is_found = files
                .iter()
                .any(|other| other.file_name() == file.file_name() && other.exists());
            if !is_found && (*file == program || file.extension().is_some()) {
                add_error(
                    file,
                    "is missing",
                    "create it, or correct the path, which starts from the project's folder",
                );
            }
        }
        let is_run_by_path = script.is_some() || first_word.contains('/');
        if is_run_by_path && program.is_file() && !is_executable(&program) {
            let cure = format!(
                "run `chmod +x {}`",
                shell_words::quote(&program.to_string_lossy())
            );
            add_error(&program, "is not executable", &cure);
        }
        if let Some(script) = script
            && lacks_interpreter(&script)
        {
            add_error(
                &script,
                "does not start with a #! line",
                "add one, such as `#!/bin/sh`",
            );
        }
        if let Some(script) = crlf_script(hook, root) {
            add_error(
                &script,
                "has Windows (CRLF) line endings",
                "save it with LF line endings",
            );
        }
    }

    fn check_rule(&mut self, rule: &Rule) {
        if let Some(misspelling) = &rule.misspelling {
            self.errors.push(misspelling.clone());
        } else {
            let matches = |name: &str| rule.tool.regex.is_match(name).unwrap_or(false);
            self.check_fits_a_tool(&rule.tool.text, &rule.source, matches);
        }
    }

    fn check_fits_a_tool(
        &mut self,
        pattern: &str,
        source: &Source,
        matches: impl Fn(&str) -> bool,
    ) {
        if names::mentions_mcp(pattern) || names::built_in().any(matches) {
            return;
        }
        let problem = format!("`{pattern}` fits no known tool");
        let known: Vec<_> = names::built_in().collect();
        match nearest(pattern, &known) {
            Some(meant) => self
                .errors
                .push(source.fault(problem, format!("did you mean `{meant}`? Case matters"))),
            None => self.warnings.push(source.fault(
                problem,
                "correct it, unless it is for an external or MCP tool",
            )),
        }
    }
}

/// A text file can only be executed if it starts with `#!`. A binary has a NUL among its first bytes.
fn lacks_interpreter(script: &Path) -> bool {
    let start = first_bytes(script);
    !start.starts_with(b"#!") && !start.contains(&0)
}
