//! The things that a shell line does.

use std::path::PathBuf;

use super::word::Word;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Step {
    Command(Command),
    Redirect {
        access: Access,
        target: Word,
        /// This is `None` if the line does not tell, as after `cd "$dir"`.
        folder: Option<PathBuf>,
    },
    /// The line does something that its text does not reveal. The string says what.
    Unknown(&'static str),
}

impl Step {
    /// Returns the length of the step's words, with a space after each.
    pub(super) fn text_bytes(&self) -> usize {
        let length = |word: &Word| word.text.len() + 1;
        match self {
            Self::Command(command) => {
                let wrappers = command.wrappers.iter().flatten();
                wrappers
                    .chain(&command.assignments)
                    .chain(&command.argv)
                    .map(length)
                    .sum()
            }
            Self::Redirect { target, .. } => length(target),
            Self::Unknown(_) => 0,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

/// One simple command, with its wrappers taken off.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Command {
    /// The `NAME=value` words that apply to it, including those given to `env`.
    pub assignments: Vec<Word>,
    /// The words of each wrapper around it, outermost first, such as `timeout 60`.
    pub wrappers: Vec<Vec<Word>>,
    /// The program and its arguments. This is empty if the command only assigns variables.
    pub argv: Vec<Word>,
    /// The text of its heredoc, or what a pipe brings it.
    pub stdin: Option<Word>,
    /// A variable that the line has read so far, and that may hold a secret.
    pub private_variable: Option<String>,
    /// This is `None` if the line does not tell, as after `cd "$dir"`.
    pub folder: Option<PathBuf>,
}
