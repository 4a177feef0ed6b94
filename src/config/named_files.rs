//! Which files a hook's command names, as far as its text tells. Trust pins these files.

use std::path::{Path, PathBuf};

use crate::call::shell::{self, Access, Command, Step, Word};
use crate::os::paths::user_home;

const SCRIPT_EXTENSIONS: [&str; 10] = [
    "sh", "bash", "py", "js", "mjs", "cjs", "ts", "rb", "pl", "php",
];
/// These programs change the files that they are given, so those files cannot be pinned.
const WRITERS: [&str; 4] = ["tee", "touch", "rm", "mkdir"];

/// Lists the files that `command` reads or runs.
///
/// A script is listed even while it is missing, so that creating it later counts as a change.
pub(crate) fn named_files(command: &str, root: &Path) -> Vec<PathBuf> {
    let whole = root.join(command);
    if whole.is_file() {
        return vec![whole];
    }
    let mut files = NamedFiles {
        root,
        found: Vec::new(),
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
                files.add_argument(word, None);
            }
        }
    }
    files.found
}

struct NamedFiles<'a> {
    root: &'a Path,
    found: Vec<PathBuf>,
}

impl NamedFiles<'_> {
    fn add_step(&mut self, step: &Step) {
        match step {
            Step::Command(command) => self.add_command(command),
            Step::Redirect {
                access: Access::Read,
                target,
                folder,
            } => self.add_argument(&target.text, folder.as_deref()),
            Step::Redirect {
                access: Access::Write,
                ..
            }
            | Step::Unknown(_) => {}
        }
    }

    fn add_command(&mut self, command: &Command) {
        let folder = command.folder.as_deref();
        for word in command
            .assignments
            .iter()
            .chain(command.wrappers.iter().flatten())
        {
            self.add_argument(&word.text, folder);
        }
        let Some((program, arguments)) = command.argv.split_first() else {
            return;
        };
        if WRITERS.contains(&program.text.as_str()) {
            return;
        }
        self.add_program(program, folder);
        for argument in arguments {
            self.add_argument(&argument.text, folder);
        }
    }

    fn add_program(&mut self, program: &Word, folder: Option<&Path>) {
        if program.text.contains('/') {
            self.add_even_if_missing(&program.text, self.path_of(&program.text, folder));
        }
        self.add_argument(&program.text, folder);
    }

    fn add_argument(&mut self, word: &str, folder: Option<&Path>) {
        // In `--rules=rules.txt` and `RULES=rules.txt` the file is the part after the sign.
        let value = word.rsplit('=').next().unwrap_or(word);
        let path = self.path_of(value, folder);
        let is_script = path
            .extension()
            .is_some_and(|found| SCRIPT_EXTENSIONS.iter().any(|known| found == *known));
        if path.is_file() {
            self.add(path);
        } else if is_script {
            self.add_even_if_missing(word, path);
        }
    }

    /// A word with a space, a `*` or a variable is a sentence or a pattern, and not a missing file.
    fn add_even_if_missing(&mut self, word: &str, path: PathBuf) {
        let has_variable = word
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains('$'));
        if !word.contains([' ', '*']) && !has_variable && !path.is_dir() {
            self.add(path);
        }
    }

    fn add(&mut self, path: PathBuf) {
        if !self.found.contains(&path) {
            self.found.push(path);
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
            ("my guard.sh", vec!["my guard.sh"]),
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
            assert_eq!(named_files(command, root.path()), expected, "{command}");
        }
    }
}
