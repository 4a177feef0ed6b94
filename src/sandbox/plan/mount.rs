//! The parts of which a plan is made.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::os::paths::as_bytes;

pub(in crate::sandbox) const TEMP_FOLDER: &str = "/tmp";

/// The wireward executable is mounted here, because its own folder may be hidden.
pub(crate) const HELPER_PATH: &str = "/dev/wireward/helper";

/// What can be done with a file of the machine. These are ordered from the mildest to the strictest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::sandbox) enum Access {
    Writable,
    ReadOnly,
    Hidden,
}

/// What stands at a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sandbox) enum Mount {
    /// The machine's own file or folder.
    Real {
        is_writable: bool,
    },
    Device,
    /// A writable folder whose changes the machine does not see at this path.
    Private {
        #[serde(with = "as_bytes")]
        source: PathBuf,
        /// Whether it starts with the content of the machine's folder.
        is_warm: bool,
    },
    /// Another file or folder of the machine.
    Replaced {
        #[serde(with = "as_bytes")]
        source: PathBuf,
        is_writable: bool,
    },
    /// A read-only file with this content.
    Text(Arc<[u8]>),
    Link(#[serde(with = "as_bytes")] PathBuf),
    /// A read-only folder with nothing in it but the mounts below it.
    Empty,
    /// A file that cannot be opened. With an id, it must be placed on that very file.
    Mask(Option<FileId>),
    /// A read-only file with the content that git's index has for a secret. The id is as for a mask.
    Tracked(Arc<[u8]>, Option<FileId>),
    /// The sandbox's own pseudo-terminals.
    Terminals,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(in crate::sandbox) struct FileId {
    pub device: u64,
    pub inode: u64,
}

/// Why a path is as it is. A hint names this.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Cause {
    /// The path is not part of the project, or of a folder that has been added to it.
    Outside,
    PrivateHome,
    /// The sandbox has a `/tmp`, a `/run` and a `/dev` of its own.
    SandboxOwn,
    Rule,
    /// The path holds wireward's state or Kimi's credentials.
    Guard,
    /// The path decides what git, Kimi or a hook runs.
    Control,
}

/// One mount, as the helper that makes it gets it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(in crate::sandbox) struct Step {
    #[serde(with = "as_bytes")]
    pub path: PathBuf,
    pub mount: Mount,
    /// Whether the path lies in a folder of the sandbox's own, where it is created if it is missing.
    pub is_in_own_folder: bool,
}

/// A plan, or a part of one, in the order in which it is carried out.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sandbox) struct Steps {
    pub pins: Vec<OsString>,
    pub mounts: Vec<Step>,
    /// The empty folders in which paths are created. Each is read-only afterwards.
    pub empty_folders: Vec<OsString>,
}
