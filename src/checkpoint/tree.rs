//! What a checkpoint holds: a tree with a node for every name in the project.
//!
//! Something whose content is left out still has its node, with the reason. So undo knows what was there, and
//! never has to guess it. These types are stored with `postcard`, which goes by the order of fields and variants.
//! To change that order is to change the format.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use crate::os::folder::Status;

/// The SHA-256 of a stored object, which is also its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(pub [u8; 32]);

/// The project at one moment.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// This is `None` if the project's folder was gone.
    pub project: Option<Node>,
    /// The git folder of a project that is a linked worktree, or a subfolder of its repository.
    pub outer_repository: Option<Node>,
    /// When the scan began, by the clock of [`Stamp`].
    pub taken_at: i64,
    /// This stands for the rules by which files were denied.
    pub policy: Option<Id>,
    /// What each of the budgets has been spent on.
    pub usage: [Usage; 3],
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Usage {
    pub names: u64,
    pub bytes: u64,
}

/// The content of one folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Listing {
    /// This stands for the ignore rules that begin in this folder, if any do.
    pub ignore_rules: Option<Id>,
    /// These are sorted by name.
    pub entries: Vec<(OsString, Node)>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Node {
    pub kind: Kind,
    pub class: Class,
    pub mode: u32,
    pub owner: (u32, u32),
    pub stamp: Stamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    /// A file of which the store has a copy.
    File(Id),
    /// A file of which it has none. A hard link may hold it against deletion.
    Uncopied(Omission),
    /// A file whose reading the policy denies.
    Denied,
    Link(OsString),
    Folder(Subtree),
    /// A folder that was not looked into.
    Unlisted(Omission),
    /// A socket, a pipe or a device.
    Special,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Subtree {
    pub listing: Id,
    /// Whether anything below it [is a gap](Node::is_gap).
    pub has_gaps: bool,
    /// For a git folder, this is when it was created. That tells it from one that has taken its place.
    pub repository: Option<i64>,
}

/// Why a file was not copied, or a folder was not listed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Omission {
    Large,
    OverBudget,
    /// It kept changing while it was read.
    Busy,
    Unreadable,
    /// Git ignores the folder, and a tool rebuilds it.
    Rebuilt,
}

/// What git makes of a path.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Class {
    /// No pattern matches it.
    Source,
    Ignored,
    /// A pattern matches it, but git tracks it or something in it.
    TrackedDespitePattern,
    /// It is a git folder, or is in one.
    Git,
}

/// What tells, without reading a file, that it has not changed. Times are in nanoseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    pub version: Version,
    /// The `ctime`. It is recorded only for copied files, because holding a file by a link changes it.
    pub changed: i64,
}

/// One state of one file, under whatever name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Version {
    pub inode: u64,
    pub size: u64,
    pub modified: i64,
}

impl Id {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl FromStr for Id {
    type Err = hex::FromHexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

/// An id is text in JSON, and bytes in the store.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return serializer.collect_str(self);
        }
        self.0.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            let text = String::deserialize(deserializer)?;
            return text.parse().map_err(serde::de::Error::custom);
        }
        Deserialize::deserialize(deserializer).map(Self)
    }
}

impl Listing {
    pub fn get(&self, name: &OsStr) -> Option<&Node> {
        let position = self
            .entries
            .binary_search_by(|(other, _)| other.as_os_str().cmp(name));
        Some(&self.entries[position.ok()?].1)
    }
}

impl From<&Status> for Version {
    fn from(status: &Status) -> Self {
        Self {
            inode: status.inode,
            size: status.size,
            modified: status.modified,
        }
    }
}

impl From<&Status> for Stamp {
    fn from(status: &Status) -> Self {
        Self {
            version: status.into(),
            changed: status.changed,
        }
    }
}

impl Node {
    pub fn subtree(&self) -> Option<&Subtree> {
        match &self.kind {
            Kind::Folder(subtree) => Some(subtree),
            _ => None,
        }
    }

    /// Returns the mode and the owner.
    pub fn access(&self) -> (u32, (u32, u32)) {
        (self.mode, self.owner)
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.kind, Kind::Folder(_) | Kind::Unlisted(_))
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        matches!(self.kind, Kind::File(_) | Kind::Uncopied(_) | Kind::Denied)
    }

    pub fn is_repository(&self) -> bool {
        self.subtree()
            .is_some_and(|subtree| subtree.repository.is_some())
    }

    /// Whether the store lacks its content, although no tool rebuilds it and no rule protects it.
    pub fn is_gap(&self) -> bool {
        match self.kind {
            Kind::Uncopied(_) => true,
            Kind::Unlisted(omission) => omission != Omission::Rebuilt,
            _ => false,
        }
    }

    pub fn has_gaps(&self) -> bool {
        self.is_gap() || self.subtree().is_some_and(|subtree| subtree.has_gaps)
    }

    /// What is in a listed folder does not count, as it has nodes of its own.
    pub fn has_content_of(&self, other: &Self) -> bool {
        match (&self.kind, &other.kind) {
            (Kind::File(one), Kind::File(another)) => one == another,
            (Kind::Link(one), Kind::Link(another)) => one == another,
            (Kind::Folder(_), Kind::Folder(_)) | (Kind::Special, Kind::Special) => true,
            (Kind::Unlisted(_), Kind::Unlisted(_)) => self.stamp.version == other.stamp.version,
            _ => self.is_file() && other.is_file() && self.stamp.version == other.stamp.version,
        }
    }
}

/// Whether two states of a path are the same to its user. `None` stands for nothing being there.
pub(super) fn is_same(one: Option<&Node>, other: Option<&Node>) -> bool {
    match (one, other) {
        (Some(one), Some(other)) => {
            let has_no_mode = matches!(one.kind, Kind::Link(_));
            one.has_content_of(other) && (has_no_mode || one.access() == other.access())
        }
        (None, None) => true,
        _ => false,
    }
}
