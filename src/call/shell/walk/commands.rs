//! Walking one simple command, through the wrappers and the scripts that it has.

use rable::Node;

use super::{Walked, Walker};
use crate::call::shell::folders::{After, Folders};
use crate::call::shell::other_shells::{as_dash_reads, reads_as_bash};
use crate::call::shell::step::{Command, Step};
use crate::call::shell::syntax::ParseError;
use crate::call::shell::word::{Origin, Word};
use crate::call::shell::wrappers::{Unwrapped, Wrapped, commands_of_find, system_program, unwrap};

impl Walker<'_> {
    pub(super) fn simple_command(
        &mut self,
        assignments: &[Node],
        words: &[Node],
        redirects: &[Node],
        folders: &Folders,
    ) -> Walked {
        let assignments = self.words(assignments, folders)?;
        let argv = self.words(words, folders)?;
        let stdin = self.redirects(redirects, folders)?.or(self.piped.clone());
        for assignment in assignments.iter().filter(|_| argv.is_empty()) {
            let (name, value) = assignment.text.split_once('=').unwrap_or_default();
            let literal = assignment
                .as_literal()
                .filter(|_| !value.starts_with(['~', '(']));
            let as_given = literal.map(|_| Origin::OneOf(vec![Word::literal(value)]));
            self.variables
                .assign(name, as_given.or(assignment.origin.clone()));
        }
        if argv.is_empty() && assignments.is_empty() {
            return Ok(After::either_way(folders.clone()));
        }
        let outer_assignments = self.assignments.len();
        self.assignments.extend(assignments);
        let mut after = self.command(&argv, stdin.as_ref(), folders)?;
        self.assignments.truncate(outer_assignments);
        if !redirects.is_empty() {
            // A redirect that fails keeps the command from running, even if it is `exit`.
            after.failure = after.failure.union(folders);
        }
        Ok(after)
    }

    /// Walks a command whose words are expanded. `stdin` is the text of its heredoc or here-string.
    fn command(&mut self, argv: &[Word], stdin: Option<&Word>, folders: &Folders) -> Walked {
        let unchanged = After::either_way(folders.clone());
        match (unwrap(argv, stdin), stdin) {
            (Unwrapped::Command(wrapped), _) => {
                let runs_in_this_shell = matches!(argv[0].text.as_str(), "builtin" | "command");
                let after = self.wrapped_command(wrapped, stdin, folders)?;
                return Ok(if runs_in_this_shell { after } else { unchanged });
            }
            (Unwrapped::Script { wrapper, script }, _) => {
                self.inner_script(wrapper, &script, folders)?;
            }
            (Unwrapped::ScriptOnStdin, Some(script)) if !script.is_unseen() => {
                // The script has used the pipe up.
                self.piped = None;
                self.inner_script(argv.to_vec(), script, folders)?;
            }
            (Unwrapped::ScriptOnStdin | Unwrapped::Unknown, _) => {
                self.push_command(argv, stdin, folders)?;
                self.push(Step::Unknown(
                    "a wrapper runs a command that its arguments do not show",
                ))?;
            }
            (Unwrapped::Plain, _) => return self.plain_command(argv, stdin, folders),
        }
        Ok(unchanged)
    }

    fn wrapped_command(
        &mut self,
        wrapped: Wrapped,
        stdin: Option<&Word>,
        folders: &Folders,
    ) -> Walked {
        let folders = match &wrapped.folder {
            Some(target) => folders.after_chdir(target),
            None => folders.clone(),
        };
        self.nested(|walker| {
            walker.wrappers.push(wrapped.wrapper);
            walker.assignments.extend(wrapped.assignments);
            walker.command(&wrapped.argv, stdin, &folders)
        })
    }

    /// Walks a script that `wrapper` is given as text, as in `sh -c` or `eval`.
    fn inner_script(&mut self, wrapper: Vec<Word>, script: &Word, folders: &Folders) -> Walked {
        if script.origin == Some(Origin::ShellSetup) {
            return self.unknown_code("the line has a tool set up the shell", folders);
        }
        if !reads_as_bash(&wrapper, &script.text) {
            self.push(Step::Unknown(
                "the shell that gets this script may read it in another way than bash",
            ))?;
        }

        let walked = self.nested(|walker| {
            let other_reading = as_dash_reads(&wrapper, &script.text);
            walker.wrappers.push(wrapper);
            if let Some(text) = other_reading {
                walker.script(&text, folders)?;
            }
            walker.script(&script.text, folders)
        });
        if script.as_literal().is_some() {
            return walked;
        }
        // The fixed parts of a computed script still tell something, even if they do not parse whole.
        match walked {
            Ok(_) | Err(ParseError::Syntax(_)) => {
                self.unknown_code("the line computes a script and runs it", folders)
            }
            Err(error) => Err(error),
        }
    }

    /// Walks a command that is not a wrapper. A few of these still run code or change the folder.
    fn plain_command(&mut self, argv: &[Word], stdin: Option<&Word>, folders: &Folders) -> Walked {
        let unchanged = After::either_way(folders.clone());
        let Some((program, arguments)) = argv.split_first() else {
            self.push_command(argv, stdin, folders)?;
            return Ok(unchanged);
        };
        if program.as_literal() == Some("eval") {
            return self.inner_script(vec![program.clone()], &joined(arguments), folders);
        }
        self.push_command(argv, stdin, folders)?;
        if system_program(program) == Some("find") {
            for wrapped in commands_of_find(argv) {
                self.wrapped_command(wrapped, None, folders)?;
            }
        }
        let moves_to = |success| After {
            success,
            failure: folders.clone(),
        };
        match program.as_literal() {
            None => self.unknown_code("the line computes the name of a program", folders),
            // `CDPATH` and `HOME` change where `cd` goes.
            Some("cd") if !self.assignments.is_empty() => {
                Ok(moves_to(folders.after_cd(arguments).or_unknown()))
            }
            Some("cd") => Ok(moves_to(folders.after_cd(arguments))),
            Some("pushd") if arguments.len() == 1 => Ok(moves_to(folders.after_cd(arguments))),
            Some("pushd" | "popd") => Ok(moves_to(folders.or_unknown())),
            // A Python environment's script stays where it is.
            Some("source" | ".")
                if arguments
                    .first()
                    .is_some_and(|script| script.text.ends_with("/bin/activate")) =>
            {
                Ok(unchanged)
            }
            Some("source" | ".") => Ok(After::either_way(folders.or_unknown())),
            Some("exit") if arguments.len() <= 1 && !self.has_functions => {
                Ok(After::either_way(Folders::default()))
            }
            Some("trap") => {
                if let Some(handler) = arguments.iter().find(|word| !word.text.starts_with('-')) {
                    self.inner_script(vec![program.clone()], handler, &folders.or_unknown())?;
                }
                Ok(unchanged)
            }
            Some(_) => Ok(unchanged),
        }
    }

    pub(super) fn push_command(
        &mut self,
        argv: &[Word],
        stdin: Option<&Word>,
        folders: &Folders,
    ) -> Walked<()> {
        for folder in folders.each() {
            self.push(Step::Command(Command {
                assignments: self.assignments.clone(),
                wrappers: self.wrappers.clone(),
                argv: argv.to_vec(),
                stdin: stdin.cloned(),
                private_variable: self.variables.private.clone(),
                folder,
            }))?;
        }
        Ok(())
    }
}

/// Joins words with spaces, as `eval` does.
fn joined(words: &[Word]) -> Word {
    if let [only] = words
        && only.origin.is_some()
    {
        return only.clone();
    }
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    if words.iter().all(|word| word.as_literal().is_some()) {
        Word::literal(texts.join(" "))
    } else {
        Word::computed(texts.join(" "))
    }
}
