//! What a call will do: the programs that it runs, the files that it touches and the hosts that it reaches.

use std::fmt;
use std::path::{Path, PathBuf};

use super::path::ResolvedPath;
use super::shell::Word;
use super::tree::Tree;
use crate::os::paths::{normalize, user_home};
use crate::text::clip;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    /// One simple command of a shell line.
    Exec(Box<Exec>),
    File(FileAccess, Files),
    /// A connection to a host, whose name is in lower case.
    Fetch(String),
    /// The call does something that cannot be told from its arguments. The string says why.
    Opaque(String),
    /// The line is past a limit or is not valid, so it may do anything. The string says why.
    Unreadable(String),
    /// An effect that the text suggests and does not prove. It can stop a call, and needs no rule to allow it.
    Possible(Box<Effect>),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum FileAccess {
    Read,
    Write,
    /// A rule on writes covers this too.
    Remove,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Files {
    One(ResolvedPath),
    Tree(Box<Tree>),
    /// The line computes the path.
    Unknown {
        is_tree: bool,
    },
}

/// What we can vouch for in a command, from most to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// It changes nothing.
    Reads,
    /// It changes only the files that its effects name, or the repository that it runs in.
    Edits,
    Unknown,
}

/// What a program does to a file that it writes, and so to the file's other names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Writing {
    InPlace,
    /// It moves the file, or puts a new one in its place.
    ByReplacing,
    /// It replaces the file, but refuses one that has another name.
    ByCompressing,
    OnlyMetadata,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Danger {
    /// This reads on from "The command".
    pub how: &'static str,
    /// Whether all that it destroys lies in the folder or the repository that it runs in, where undo can bring it back.
    pub can_be_undone: bool,
    /// Whether that includes ignored files, of which a checkpoint may lack some.
    pub takes_ignored_files: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Exec {
    /// The `NAME=value` words that apply to the command.
    pub assignments: Vec<Word>,
    /// The wrappers that were seen through, outermost first, each with its own arguments.
    pub wrappers: Vec<Vec<Word>>,
    /// The program and its arguments as they were written. This is empty for a bare assignment.
    pub argv: Vec<Word>,
    /// The same with globs and braces expanded.
    pub expanded: Vec<Word>,
    /// This is `None` if the line does not tell where the command runs.
    pub cwd: Option<ResolvedPath>,
    pub role: Role,
    pub writing: Writing,
    /// How the command destroys work, if it does so whatever its paths are.
    pub danger: Option<Danger>,
    /// Whether other arguments could make the program destroy work, and some of them are computed.
    pub may_hide_danger: bool,
    /// A variable that the line has read so far, and that may hold a secret.
    pub private_variable: Option<String>,
    /// What the program does with its arguments.
    pub effects: Vec<Effect>,
}

impl Effect {
    /// Lists the effects of reading or writing the path in `word`, for a program that runs in `folder`.
    ///
    /// `tree` is the walk that the program makes if the path is a folder. Its root is filled in here.
    pub(super) fn of_path(
        access: FileAccess,
        word: &Word,
        folder: Option<&Path>,
        tree: Option<&Tree>,
    ) -> Vec<Self> {
        let text = word.text.as_str();
        let is_descriptor = text
            .strip_prefix("/dev/fd/")
            .is_some_and(|number| number.parse::<u32>().is_ok());
        if word.as_literal().is_some()
            && access != FileAccess::Remove
            && (is_descriptor || STANDARD_STREAMS.contains(&text))
        {
            return Vec::new();
        }
        // No file has an empty name.
        if word.as_literal() == Some("") {
            return Vec::new();
        }
        let touch = |path: PathBuf| {
            let root = ResolvedPath::of_kernel_path(path);
            let files = match tree.cloned() {
                Some(tree) => Files::Tree(Tree { root, ..tree }.into()),
                None => Files::One(root),
            };
            Self::File(access, files)
        };
        let path = folder.unwrap_or(UNKNOWN_FOLDER.as_ref()).join(text);
        let is_placed = folder.is_some() || text.starts_with('/');
        if word.as_literal().is_some() && is_placed && !depends_on_process(&path) {
            return vec![touch(path)];
        }
        // The fixed parts may still name a file that a rule protects, as in `$HOME/.ssh/id_rsa` or `$dir/.env`.
        let guess = match text.split_once('/').unwrap_or((text, "")) {
            ("$HOME", rest) => user_home().join(rest),
            ("$PWD", rest) => folder.unwrap_or(UNKNOWN_FOLDER.as_ref()).join(rest),
            _ => folder
                .zip(text.split_once("/cwd/"))
                .map_or(path, |(folder, (_, rest))| folder.join(rest)),
        };
        vec![
            Self::File(
                access,
                Files::Unknown {
                    is_tree: tree.is_some(),
                },
            ),
            touch(guess).possible(),
        ]
    }

    /// The parser is strict, so a URL that two programs might read differently has no known host.
    pub(super) fn of_url(url: &str) -> Self {
        let without_query = url.split(['?', '#']).next().unwrap_or_default();
        let uri: Option<http::Uri> = without_query.parse().ok();
        let web_uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
        match web_uri.as_ref().and_then(http::Uri::host) {
            Some(host) => Self::of_host(host),
            None => Self::Opaque("the URL's host cannot be read".into()),
        }
    }

    /// Lists this effect, and for a command those that it has through its arguments.
    pub fn with_inner(&self) -> impl Iterator<Item = &Self> {
        let inner = match self {
            Self::Exec(exec) => &exec.effects[..],
            _ => &[],
        };
        std::iter::once(self).chain(inner)
    }

    pub(super) fn possible(self) -> Self {
        Self::Possible(self.into())
    }

    pub(super) fn of_host(host: &str) -> Self {
        Self::Fetch(host.trim_end_matches('.').to_lowercase())
    }
}

/// Reading or writing one of these touches no file.
const STANDARD_STREAMS: [&str; 4] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

/// A guess at a path starts here if the line does not tell the folder.
const UNKNOWN_FOLDER: &str = "/…";

/// Whether a path leads through a link whose target differs from process to process, such as `/proc/self/cwd`.
fn depends_on_process(path: &Path) -> bool {
    let path = normalize(path);
    let has_own_link = path
        .iter()
        .any(|name| name == "cwd" || name == "root" || name == "fd");
    (path.starts_with("/proc") || path.starts_with("/dev")) && has_own_link
}

fn joined(words: &[Word]) -> String {
    Vec::from_iter(words.iter().map(Word::to_string)).join(" ")
}

impl fmt::Display for Exec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "runs `{}`", clip(&joined(&self.argv), 300))?;
        if !self.assignments.is_empty() {
            write!(out, " with `{}`", clip(&joined(&self.assignments), 300))?;
        }
        if !self.wrappers.is_empty() {
            let wrappers = joined(&self.wrappers.concat());
            write!(out, " through `{}`", clip(&wrappers, 300))?;
        }
        match &self.cwd {
            Some(cwd) => write!(out, " in {cwd}"),
            None => write!(out, " in an unknown folder"),
        }
    }
}

impl FileAccess {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "reads",
            Self::Write => "writes",
            Self::Remove => "removes",
        }
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exec(exec) => exec.fmt(out),
            Self::File(access, Files::One(path)) => write!(out, "{} {path}", access.verb()),
            Self::File(access, Files::Tree(tree)) => {
                write!(out, "{} {} and what is in it", access.verb(), tree.root)
            }
            Self::File(access, Files::Unknown { .. }) => {
                write!(out, "{} a path that the line computes", access.verb())
            }
            Self::Fetch(host) => write!(out, "connects to {host}"),
            Self::Opaque(cause) | Self::Unreadable(cause) => {
                write!(out, "does something unknown, as {cause}")
            }
            Self::Possible(effect) => write!(out, "probably {effect}"),
        }
    }
}
