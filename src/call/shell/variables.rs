//! What a line's variables may hold.

use std::collections::HashMap;
use std::path::Path;

use super::step::Command;
use super::word::{Origin, Word, is_local_variable};
use super::wrappers::system_program;
use crate::text::is_among;

/// These say where things are and how to show them, and hold no secret.
const PUBLIC: &str = "BASH BASH_REMATCH BASH_SOURCE BASH_VERSION CARGO_HOME CI COLUMNS CONDA_DEFAULT_ENV CONDA_PREFIX \
    EDITOR EUID GOPATH GOROOT HOME HOSTNAME IFS JAVA_HOME LANG LC_ALL LD_LIBRARY_PATH LINENO LINES LOGNAME NODE_ENV \
    NODE_PATH OLDPWD OSTYPE PATH PIPESTATUS PPID PWD PYTHONPATH RANDOM REPLY SECONDS SHELL SHLVL TERM TMPDIR TZ UID \
    USER VIRTUAL_ENV XDG_CACHE_HOME XDG_CONFIG_HOME XDG_DATA_HOME";
/// With one of these in a line, any variable may have been set unseen.
const SETTERS: &str =
    "declare eval export getopts let local mapfile read readarray source typeset unset";
const DOWNLOADERS: &str = "aria2c curl fetch http https nc ncat wget xh";
const SHELL_SETUPS: &str = "brew conda dircolors direnv fnm goenv luarocks mamba micromamba minikube mise nodenv opam \
    pyenv rbenv ssh-agent";

/// The variables of one line, as far as it has been walked.
#[derive(Default)]
pub(super) struct Variables<'a> {
    line: &'a str,
    origins: HashMap<String, Origin>,
    /// The first variable read that may hold a secret.
    pub private: Option<String>,
}

impl<'a> Variables<'a> {
    pub fn of(line: &'a str) -> Self {
        Self {
            line,
            ..Self::default()
        }
    }

    pub fn note_read(&mut self, name: &str) {
        let is_named = name.starts_with(|first: char| first.is_alphabetic() || first == '_');
        let is_lines_own = is_local_variable(name) && std::env::var_os(name).is_none();
        if is_named && !is_lines_own && !is_among(PUBLIC, name) {
            self.private.get_or_insert_with(|| name.to_owned());
        }
    }

    /// Notes the variables in text that the parser leaves unparsed, such as a heredoc.
    pub fn note_reads_in(&mut self, text: &str) {
        let text = text.replace("\\\\", "").replace("\\$", "");
        for after_sign in text.split('$').skip(1) {
            let rest = after_sign.trim_start_matches(['{', '#', '!']);
            self.note_read(rest.split(is_separator).next().unwrap_or_default());
        }
    }

    /// Remembers what a variable is set to, if nothing else in the line or around it can set it.
    pub fn assign(&mut self, name: &str, origin: Option<Origin>) {
        if let Some(origin) = origin
            && self.count_settings(name) == Some(1)
            && std::env::var_os(name).is_none()
        {
            self.origins.insert(name.to_owned(), origin);
        }
    }

    /// Returns `None` if the line may set variables in ways that its text does not show.
    fn count_settings(&self, name: &str) -> Option<usize> {
        let words: Vec<_> = self
            .line
            .split(is_separator)
            .filter(|word| !word.is_empty())
            .collect();
        let loops = words
            .windows(2)
            .filter(|pair| matches!(pair[0], "for" | "select") && pair[1] == name);
        let assignments = self.line.match_indices(name).filter(|(start, _)| {
            let (before, after) = (&self.line[..*start], &self.line[start + name.len()..]);
            before.chars().next_back().is_none_or(is_separator)
                && after.trim_start_matches(['+', ':']).starts_with(['=', '['])
        });
        let has_setter = words.iter().any(|word| is_among(SETTERS, word));
        (!has_setter).then(|| loops.count() + assignments.count())
    }

    /// Says what a word such as `"$dir/cache"` stands for.
    pub fn origin_of(&self, word: &Word) -> Option<Origin> {
        let text = word
            .text
            .strip_prefix('$')
            .filter(|_| word.as_literal().is_none())?;
        let (name, rest) = text.split_at(text.find('/').unwrap_or(text.len()));
        // The variable may be empty after all, and `$dir/home` is then `/home`.
        let is_plain = !rest.contains(['$', '*', '?', '[', '{']) && !rest.contains("..");
        if !is_plain || Path::new(rest).exists() {
            return None;
        }
        match self.origins.get(name) {
            None if name == "TMPDIR" && self.count_settings(name) == Some(0) => {
                Some(Origin::Temporary)
            }
            Some(Origin::Temporary) => Some(Origin::Temporary),
            Some(Origin::OneOf(values)) => {
                let would_split = |value: &Word| {
                    value.text.contains([' ', '\t', '\n'])
                        || (value.as_literal().is_some() && value.text.contains(['*', '?', '[']))
                };
                if word.may_split() && values.iter().any(would_split) {
                    return None;
                }
                Some(Origin::OneOf(
                    values.iter().map(|value| value.followed_by(rest)).collect(),
                ))
            }
            _ => None,
        }
    }
}

fn is_separator(letter: char) -> bool {
    !letter.is_ascii_alphanumeric() && letter != '_'
}

/// Says what these commands print, where that matters. They are a substitution, or a pipeline's earlier stages.
pub(super) fn origin_of_output(commands: &[&Command]) -> Option<Origin> {
    let name_of = |command: &Command| {
        command
            .argv
            .first()
            .and_then(system_program)
            .map(str::to_owned)
    };
    if commands
        .iter()
        .filter_map(|command| name_of(command))
        .any(|name| is_among(DOWNLOADERS, &name))
    {
        return Some(Origin::Download);
    }
    let command = commands
        .first()
        .filter(|first| commands.iter().all(|other| other.argv == first.argv))?;
    let prints_other_text = |word: &Word| word.text == "-printf" || word.text == "-ls";
    match (name_of(command)?.as_str(), &command.argv[1..]) {
        ("mktemp", _) => Some(Origin::Temporary),
        ("find", words) if !words.iter().any(prints_other_text) => {
            Some(Origin::FoundBy(command.argv.clone()))
        }
        ("which", [program]) | ("command", [_, program]) if program.as_literal().is_some() => {
            Some(Origin::OneOf(vec![program.clone()]))
        }
        (name, _) => is_among(SHELL_SETUPS, name).then_some(Origin::ShellSetup),
    }
}
