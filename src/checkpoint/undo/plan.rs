//! What an undo is going to do. The plan is stored before anything is changed, and each step can be repeated. So an
//! undo that fails or is killed is finished by carrying out the same plan again.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::checkpoint::tree::{Kind, Node, Omission};
use crate::checkpoint::trees::Difference;

/// Like a snapshot, this is stored with `postcard`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(in crate::checkpoint) struct Plan {
    /// These are sorted by path, so a folder comes before what is in it.
    pub(super) steps: Vec<Step>,
    pub(super) refs: Vec<RefStep>,
    pub(super) stashes: Vec<StashStep>,
    /// The git folders that are changed, sorted.
    pub(super) repositories: Vec<OsString>,
    /// Those of them that are replaced whole.
    pub(super) replaced: Vec<OsString>,
    pub(super) kept: Vec<Kept>,
    /// What stays in repositories, in whole sentences.
    pub(super) notes: Vec<String>,
}

/// `None` stands for nothing being at the path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Step {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub from: Option<Node>,
    pub to: Option<Node>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct RefStep {
    #[serde(with = "any_path")]
    pub git_dir: PathBuf,
    /// `HEAD`, or a full name such as `refs/heads/main`.
    pub name: String,
    pub from: Option<Target>,
    pub to: Option<Target>,
}

/// What a ref points to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Target {
    Object(String),
    Ref(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct StashStep {
    #[serde(with = "any_path")]
    pub git_dir: PathBuf,
    /// The whole stash as it is, and as it is to be, oldest first.
    pub from: Vec<StashEntry>,
    pub to: Vec<StashEntry>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct StashEntry {
    pub commit: String,
    pub message: String,
}

impl StashEntry {
    pub fn is_in(&self, stash: &[Self]) -> bool {
        stash.iter().any(|other| other.commit == self.commit)
    }
}

/// A change that is not taken back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Kept {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub reason: Reason,
    /// Whether the change has deleted it.
    pub is_gone: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Reason {
    NewAndIgnored,
    ChangedSince,
    NotRecorded(Omission),
    Denied,
    Special,
    Damaged,
    MovedHere,
    /// It is new, and the file with this name is lost.
    MayHoldLost(String),
    OtherSession(String),
    WrittenTo,
    Locked,
    DatabaseChanged,
    NotEmpty,
    InTheWay,
    NewRepository,
    StillInUse,
    Placeholder,
    Failed(String),
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NewAndIgnored => "it is new, and git ignores it",
            Self::ChangedSince => "it has changed since",
            Self::NotRecorded(Omission::Large) => "it was too large to copy",
            Self::NotRecorded(Omission::OverBudget) => "the checkpoint had no room for it",
            Self::NotRecorded(Omission::Busy) => {
                "it was being written to when the checkpoint was taken"
            }
            Self::NotRecorded(Omission::Unreadable) => {
                "it could not be read, so no checkpoint has its content"
            }
            Self::NotRecorded(Omission::Rebuilt) => "a tool rebuilds it, so no checkpoint holds it",
            Self::Denied => "the policy denies reading it, so no checkpoint holds it",
            Self::Special => "it is a socket, a pipe or a device",
            Self::Damaged => "its copy is damaged",
            Self::MovedHere => "it is older than the turn, and may be the only copy",
            Self::MayHoldLost(name) => return write!(out, "it may hold what is left of {name}"),
            Self::OtherSession(id) => return write!(out, "the session {id} may have changed it"),
            Self::WrittenTo => "it was not copied, and is back as it was when the turn deleted it",
            Self::Locked => "a running program has it open as a database",
            Self::DatabaseChanged => {
                "this database or its journal has changed since, or was not recorded"
            }
            Self::NotEmpty => "it is not empty",
            Self::InTheWay => "something else stands in its place, or in that of its folder",
            Self::NewRepository => {
                "it is a new repository with commits of its own, which only --commits removes"
            }
            Self::StillInUse => "it is new, and belongs to files that stay",
            Self::Placeholder => "a running session needs it, and removes it when it ends",
            Self::Failed(cause) => cause,
        })
    }
}

impl Plan {
    pub(super) fn changes_nothing(&self) -> bool {
        self.steps.is_empty() && self.refs.is_empty() && self.stashes.is_empty()
    }

    /// Returns the outermost of the changed git folders that holds a path.
    pub(super) fn repository_of(&self, path: &Path) -> Option<&Path> {
        self.repositories
            .iter()
            .map(Path::new)
            .find(|git_dir| path.starts_with(git_dir))
    }

    pub(super) fn replaces(&self, path: &Path) -> bool {
        self.replaced
            .iter()
            .any(|git_dir| path.starts_with(git_dir))
    }

    pub(super) fn step_at(&self, path: &Path) -> Option<&Step> {
        let position = self
            .steps
            .binary_search_by(|step| step.path.as_path().cmp(path));
        Some(&self.steps[position.ok()?])
    }

    /// Whether a step has led to the later side of this difference, and not some edit that came in its way.
    pub(super) fn has_step_to(&self, difference: &Difference) -> bool {
        self.step_at(&difference.path)
            .is_some_and(|step| match (&step.to, &difference.after) {
                // A file that was held may have come back as a copy, with an inode of its own.
                (
                    Some(Node {
                        kind: Kind::Uncopied(_),
                        ..
                    }),
                    Some(after),
                ) => after.is_file(),
                (Some(to), Some(after)) => {
                    to.has_content_of(after) || (to.is_folder() && after.is_folder())
                }
                (to, after) => to.is_none() && after.is_none(),
            })
    }

    /// Whether carrying out the plan may have made this difference.
    pub fn accounts_for(&self, difference: &Difference) -> bool {
        self.has_step_to(difference) || self.repository_of(&difference.path).is_some()
    }
}

/// Says which repository a sentence is about, unless that is the project's own.
pub(super) fn note_about(git_dir: &Path, sentence: &str) -> String {
    if git_dir == Path::new(".git") || git_dir.is_absolute() {
        return sentence.to_owned();
    }
    format!("In {}: {sentence}", git_dir.display())
}

/// Serde's own way fails on a path that is not UTF-8.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}
