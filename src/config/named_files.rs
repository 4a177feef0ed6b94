//! Which files a hook's command names, as far as its text tells. Trust pins these files.

use std::path::{Path, PathBuf};

use crate::call::shell::{self, Access, Command, Step, Word};
use crate::os::paths::user_home;

const SCRIPT_EXTENSIONS: [&str; 10] = [
    "sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php",
];
/// These programs change the files that they are given, so those files cannot be pinned.
const WRITERS: [&str; 4] = ["tee", "touch", "rm", "mkdir"];

/// These programs only show or reformat the files that they are given.
#[rustfmt::skip]
const PRINTERS: &[&str] = &[
    "cat", "head", "tail", "tac", "nl", "wc", "cut", "sort", "uniq", "ls", "stat", "diff", "echo", "printf", "test", "[",
    "prettier", "black", "isort", "ruff", "rustfmt", "gofmt", "shfmt", "clang-format", "mdformat", "markdownlint",
];

/// These programs do the same, except with a file that an option such as `-f` names.
const FILTERS: [&str; 6] = ["grep", "rg", "sed", "awk", "jq", "git"];

/// Any other program may run its operand, unless that has one of these extensions.
const NOTES_EXTENSIONS: [&str; 4] = ["md", "txt", "rst", "org"];

/// These programs run their input or their operand, whatever it is called. A version may follow the name.
#[rustfmt::skip]
const INTERPRETERS: &[&str] = &[
    "sh", "bash", "dash", "zsh", "source", "", "python", "node", "deno", "bun", "ruby", "perl", "php", "lua", "make",
];

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct NamedFile {
    pub path: PathBuf,
    /// Whether the command merely prints or formats the file.
    pub is_only_notes: bool,
}

/// Lists the files that `command` reads or runs.
///
/// A script is listed even while it is missing, so that creating it later counts as a change.
pub(super) fn named_files(command: &str, root: &Path) -> Vec<NamedFile> {
    let mut files = NamedFiles {
        root,
        found: Vec::new(),
        may_run_its_input: false,
    };
    match shell::parse(command, vec![root.to_owned()]) {
        Ok(steps) => {
            for step in &steps {
                files.add_step(step);
            }
        }
        // The shell runs a script up to its first syntax error, so any word in it may name a file.
        Err(_) => {
            for word in command
                .split(|letter: char| letter.is_whitespace() || ";&|()<>`'\"".contains(letter))
            {
                files.add_argument(word, None, false);
            }
        }
    }
    if files.may_run_its_input {
        for file in &mut files.found {
            file.is_only_notes = false;
        }
    }
    files.found
}

struct NamedFiles<'a> {
    root: &'a Path,
    found: Vec<NamedFile>,
    /// Whether text that one command prints may be run by another, as in `cat notes | sh`.
    may_run_its_input: bool,
}

impl NamedFiles<'_> {
    fn add_step(&mut self, step: &Step) {
        match step {
            Step::Command(command) => self.add_command(command),
            Step::Redirect {
                access: Access::Read,
                target,
                folder,
            } => self.add_argument(
                &target.text,
                folder.as_deref(),
                looks_like_notes(&target.text),
            ),
            Step::Redirect {
                access: Access::Write,
                ..
            } => {}
            Step::Unknown(_) => self.may_run_its_input = true,
        }
    }

    fn add_command(&mut self, command: &Command) {
        let folder = command.folder.as_deref();
        for word in command
            .assignments
            .iter()
            .chain(command.wrappers.iter().flatten())
        {
            self.add_argument(&word.text, folder, false);
        }
        let Some((program, arguments)) = command.argv.split_first() else {
            return;
        };
        if WRITERS.contains(&program.text.as_str()) {
            return;
        }
        self.add_program(program, folder);
        let name = program.text.rsplit('/').next().unwrap_or_default();
        let is_interpreter = INTERPRETERS.contains(
            &name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.'),
        );
        let script = arguments
            .iter()
            .position(|argument| !argument.text.starts_with('-'));
        if is_interpreter
            && script.is_none_or(|script| !self.path_of(&arguments[script].text, folder).is_file())
        {
            self.may_run_its_input = true;
        }
        for (position, argument) in arguments.iter().enumerate() {
            let before = &command.argv[position].text;
            let is_options_file = argument.text.contains('=')
                || (before.starts_with('-') && (before.ends_with('f') || before.ends_with("file")));
            let is_only_notes = if PRINTERS.contains(&program.text.as_str()) {
                !argument.text.contains('=')
            } else if is_options_file || (is_interpreter && script == Some(position)) {
                false
            } else {
                FILTERS.contains(&program.text.as_str()) || looks_like_notes(&argument.text)
            };
            self.add_argument(&argument.text, folder, is_only_notes);
        }
    }

    fn add_program(&mut self, program: &Word, folder: Option<&Path>) {
        if program.text.contains('/') {
            self.add_even_if_missing(&program.text, self.path_of(&program.text, folder), false);
        }
        self.add_argument(&program.text, folder, false);
    }

    fn add_argument(&mut self, word: &str, folder: Option<&Path>, is_only_notes: bool) {
        // In `--rules=rules.txt` and `RULES=rules.txt` the file is the part after the sign.
        let value = word.rsplit('=').next().unwrap_or(word);
        let path = self.path_of(value, folder);
        let is_script = path
            .extension()
            .is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known));
        if path.is_file() {
            self.add(path, is_only_notes);
        } else if is_script {
            self.add_even_if_missing(word, path, is_only_notes);
        }
    }

    /// A word with a space, a `*` or a variable is a sentence or a pattern, and not a missing file.
    fn add_even_if_missing(&mut self, word: &str, path: PathBuf, is_only_notes: bool) {
        let has_variable = word
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('$'));
        if !word.contains([' ', '*']) && !has_variable && !path.is_dir() {
            self.add(path, is_only_notes);
        }
    }

    fn add(&mut self, path: PathBuf, is_only_notes: bool) {
        match self.found.iter_mut().find(|file| file.path == path) {
            Some(file) => file.is_only_notes &= is_only_notes,
            None => self.found.push(NamedFile {
                path,
                is_only_notes,
            }),
        }
    }

    /// A computed folder, as in `$PWD/x` or `cd "$(git rev-parse --show-toplevel)"`, is taken to be the
    /// one that the command is in, or else the project's.
    fn path_of(&self, text: &str, folder: Option<&Path>) -> PathBuf {
        let folder = folder.unwrap_or(self.root);
        match text.split_once('/') {
            Some(("~" | "$HOME", rest)) => user_home().join(rest),
            Some((computed, rest)) if computed.starts_with('$') => folder.join(rest),
            _ => folder.join(text),
        }
    }
}

fn looks_like_notes(word: &str) -> bool {
    word.rsplit_once('.')
        .is_some_and(|(_, extension)| NOTES_EXTENSIONS.contains(&extension))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_and_inputs_are_named_and_outputs_are_not() {
        let root = tempfile::tempdir().unwrap();
        for name in ["my guard.sh", "rules.txt", "audit.log", "guard"] {
            std::fs::write(root.path().join(name), "").unwrap();
        }
        for (command, expected) in [
            ("sh 'my guard.sh'>>audit.log 2>&1", vec!["my guard.sh"]),
            ("grep -qf rules.txt|tee -a audit.log", vec!["rules.txt"]),
            ("python3 gone.py;./gone", vec!["gone.py", "gone"]),
            (
                r#"bash -c '"$PWD"/guard --rules=rules.txt'"#,
                vec!["guard", "rules.txt"],
            ),
            ("cd sub && sh x.sh", vec!["sub/x.sh"]),
            ("touch marker; exit 2", vec![]),
            ("# don't skip\n./guard", vec!["guard"]),
            ("$(git rev-parse --show-toplevel)/guard", vec!["guard"]),
            ("env sh -ec './guard x'", vec!["guard"]),
            ("grep -c -f rules.txt", vec!["rules.txt"]),
            (
                r#"test -z "$(./guard < rules.txt)""#,
                vec!["rules.txt", "guard"],
            ),
            ("(cd sub; true); ./guard", vec!["guard"]),
            (r#"cd "$PROJECT" && timeout 5 ./guard"#, vec!["guard"]),
            (r#"sh -c "./guard $LEVEL""#, vec!["guard"]),
            ("for check in guard; do ./$check; done", vec!["guard"]),
            ("./guard\nfi", vec!["guard"]),
        ] {
            let expected: Vec<_> = expected.iter().map(|name| root.path().join(name)).collect();
            let found: Vec<_> = named_files(command, root.path())
                .into_iter()
                .map(|file| file.path)
                .collect();
            assert_eq!(found, expected, "{command}");
        }
    }

    #[test]
    fn a_file_is_only_notes_if_nothing_can_run_it() {
        let root = tempfile::tempdir().unwrap();
        for name in ["PLAN.md", "tool.py", "list"] {
            std::fs::write(root.path().join(name), "").unwrap();
        }
        for (command, notes) in [
            ("test -f PLAN.md && head -n 20 PLAN.md list", "PLAN.md list"),
            ("black tool.py", "tool.py"),
            ("grep TODO list", "list"),
            ("python3 tool.py PLAN.md list", "PLAN.md"),
            ("wc -l < PLAN.md", "PLAN.md"),
            ("grep -qf PLAN.md", ""),
            ("sh PLAN.md", ""),
            (". PLAN.md", ""),
            ("cat PLAN.md | sh", ""),
            ("cat tool.py | python3.12 -", ""),
            (r#"eval "$(cat PLAN.md)""#, ""),
            ("black tool.py; uv run tool.py", ""),
            ("./cat list", ""),
        ] {
            let files = named_files(command, root.path());
            let found: Vec<_> = files
                .iter()
                .filter(|file| file.is_only_notes)
                .map(|file| file.path.file_name().unwrap().to_str().unwrap())
                .collect();
            assert_eq!(found.join(" "), notes, "{command}");
        }
    }
}
