//! Faults in hooks and rules that can be seen without running them.

use std::collections::BTreeSet;
use std::path::Path;

use super::claude_code::unmet_needs;
use super::command::{PROJECT_VARIABLES, crlf_script};
use super::dialect::source_of;
use crate::call::names::{self, kimis_name_for};
use crate::config::rule::Rule;
use crate::config::schema::ConfigFile;
use crate::config::{Fault, Source, Subscription};
use crate::os::files::{first_bytes, is_executable};
use crate::text::nearest;
use crate::wire::hook::is_about_a_tool;

/// Published hooks read these, and no Kimi sets them.
const CLAUDE_CODE_VARIABLES: [&str; 7] = [
    "CLAUDE_FILE_PATH",
    "CLAUDE_FILE_PATHS",
    "CLAUDE_TOOL_INPUT",
    "CLAUDE_TOOL_NAME",
    "CLAUDE_TOOL_OUTPUT",
    "CLAUDE_PLUGIN_ROOT",
    "CLAUDE_ENV_FILE",
];

#[derive(Debug, Default)]
pub(crate) struct Lint {
    pub errors: Vec<Fault>,
    /// Oddities that may be meant, such as a matcher for a client's own tool.
    pub warnings: Vec<Fault>,
}

impl Lint {
    pub fn check_file(&mut self, file: &ConfigFile, root: &Path) {
        self.warnings.extend_from_slice(&file.warnings);
        self.check_names(file.hooks(), &file.rules, root);
        for hook in file.hooks() {
            self.check_command(hook);
            self.check_variables(hook);
            self.warnings.extend(unmet_needs(hook));
        }
    }

    /// Looks for matchers and rules that fit no tool or no path. This reads no file.
    pub fn check_names(&mut self, hooks: &[Subscription], rules: &[Rule], root: &Path) {
        for hook in hooks {
            self.check_matcher(hook);
        }
        for rule in rules {
            self.check_rule(rule);
            self.check_paths(rule, root);
        }
    }

    fn check_variables(&mut self, hook: &Subscription) {
        let mut unset = BTreeSet::new();
        if hook.script.is_none() {
            unset.extend(variables_in(&hook.command).into_iter().map(str::to_owned));
        }
        // A script sets most of its variables itself, but never these.
        let source = source_of(hook);
        let words = source.split(|letter: char| !is_name_character(letter));
        let of_claude_code = words.filter(|word| CLAUDE_CODE_VARIABLES.contains(word));
        unset.extend(of_claude_code.map(str::to_owned));
        for name in unset {
            if std::env::var_os(&name).is_none() && !PROJECT_VARIABLES.contains(&name.as_str()) {
                let cure = "set it, or use `$WIREWARD_PROJECT_DIR` for the project and the JSON on stdin for the call";
                self.warnings.push(hook.command_source.fault(
                    format!("the hook uses the variable `{name}`, which is not set"),
                    cure,
                ));
            }
        }
    }

    fn check_matcher(&mut self, hook: &Subscription) {
        if let Some(error) = hook.compiled.syntax_error() {
            let cure = "correct it, or escape the character with a backslash";
            self.errors
                .push(hook.matcher_source.fault(error.to_string(), cure));
        } else if is_about_a_tool(&hook.event) {
            let matches = |name: &str| hook.compiled.is_match(name) == Ok(true);
            self.check_fits_a_tool(hook.compiled.pattern(), &hook.matcher_source, matches);
        }
    }

    fn check_command(&mut self, hook: &Subscription) {
        let mut add_error = |file: &Path, problem: &str, cure: &str| {
            self.errors.push(
                hook.command_source
                    .fault(format!("{} {problem}", file.display()), cure),
            );
        };
        let words = shell_words::split(&hook.command).unwrap_or_default();
        let first_word = words.first().map_or("", String::as_str);
        let script = hook.script.clone();
        let program = script.clone().unwrap_or_else(|| hook.base.join(first_word));

        let files = Vec::from_iter(hook.files().into_iter().map(|file| file.path));
        for file in &files {
            // After `cd sub;` a script is listed in both folders, and needs to be in only one.
            let is_found = files
                .iter()
                .any(|other| other.file_name() == file.file_name() && other.exists());
            if !is_found && (*file == program || file.extension().is_some()) {
                let cure = "create it, or correct the path, which starts from the project's folder";
                add_error(file, "is missing", cure);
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
            let cure = "add one, such as `#!/bin/sh`";
            add_error(&script, "does not start with a #! line", cure);
        }
        if let Some(script) = crlf_script(hook) {
            let cure = "save it with LF line endings";
            add_error(&script, "has Windows (CRLF) line endings", cure);
        }
    }

    /// As in `.gitignore`, one slash starts at the project. Someone who writes `/etc/hosts` means the other thing.
    fn check_paths(&mut self, rule: &Rule, root: &Path) {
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

    fn check_rule(&mut self, rule: &Rule) {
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

fn is_name_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// Lists the variables that a command takes from its environment, and has no default for.
fn variables_in(command: &str) -> Vec<&str> {
    // The shell sets these itself.
    const OF_THE_SHELL: [&str; 5] = ["PWD", "OLDPWD", "PPID", "IFS", "RANDOM"];
    let mut used = Vec::new();
    let mut quote = None;
    let mut letters = command.char_indices();
    while let Some((position, letter)) = letters.next() {
        match (quote, letter) {
            (None, '\'' | '"') => quote = Some(letter),
            (Some(open), _) if open == letter => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => _ = letters.next(),
            (_, '$') => {
                let rest = command[position + 1..].trim_start_matches('{');
                let (name, after) = rest.split_at(
                    rest.find(|letter| !is_name_character(letter))
                        .unwrap_or(rest.len()),
                );
                let has_default = command[position + 1..].starts_with('{')
                    && after.starts_with([':', '-', '=', '+']);
                if name.starts_with(|first: char| first.is_ascii_alphabetic())
                    && !has_default
                    && !OF_THE_SHELL.contains(&name)
                {
                    used.push(name);
                }
            }
            _ => {}
        }
    }
    // A name that also stands without a `$` is being set, as in `x=1`, `read x` or `for x in`.
    let words: Vec<_> = command
        .split(|letter: char| !is_name_character(letter) && !"${".contains(letter))
        .collect();
    used.retain(|name| !words.contains(name));
    used
}

/// A text file can only be executed if it starts with `#!`. A binary has a NUL among its first bytes.
fn lacks_interpreter(script: &Path) -> bool {
    let start = first_bytes(script);
    !start.starts_with(b"#!") && !start.contains(&0)
}
