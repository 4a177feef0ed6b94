//! What a search for protected files remembers of each folder. A project may have 100,000, so every byte counts.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::os::stamps::Stamp;
use crate::policy::Protection;

/// No name has this in it.
const SEPARATOR: u8 = b'/';

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Folder {
    pub stamp: Stamp,
    /// Whether the folder has been listed, and any change since then would have given a new stamp.
    pub is_settled: bool,
    #[serde(skip)]
    pub care: Care,
    /// Whether this folder and all below it are watched and have no findings. While the watch is quiet, none needs a visit.
    #[serde(skip)]
    pub is_dormant: bool,
    /// Most folders have neither subfolders nor findings.
    contents: Option<Box<Contents>>,
}

/// How a change of a folder is noticed.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(super) enum Care {
    #[default]
    NotYetWatched,
    Watched,
    /// Its timestamp is read each time. It cannot be watched, or it has changed and will likely do so again.
    Polled,
}

#[derive(Debug, Serialize, Deserialize)]
struct Contents {
    /// The subfolders' names, joined.
    names: Box<[u8]>,
    subfolders: Box<[Folder]>,
    findings: Box<[(PathBuf, Finding)]>,
}

/// A path at which the protection changes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub protection: Protection,
    pub is_folder: bool,
    /// Whether the path may lead through a link.
    pub is_indirect: bool,
    pub inode: u64,
}

impl Finding {
    pub(super) fn of_folder(protection: Protection) -> Self {
        Self {
            protection,
            is_folder: true,
            is_indirect: true,
            inode: 0,
        }
    }
}

impl Folder {
    pub fn fill(&mut self, subfolders: Vec<(OsString, Self)>, findings: Vec<(PathBuf, Finding)>) {
        self.contents = (!subfolders.is_empty() || !findings.is_empty()).then(|| {
            let names = Vec::from_iter(subfolders.iter().map(|(name, _)| name.as_bytes()));
            Box::new(Contents {
                names: names.join(&SEPARATOR).into(),
                subfolders: subfolders.into_iter().map(|(_, folder)| folder).collect(),
                findings: findings.into(),
            })
        });
    }

    /// Lists the folder itself if it is protected, and each entry whose protection differs from the folder's.
    pub fn findings(&self) -> &[(PathBuf, Finding)] {
        self.contents
            .as_ref()
            .map_or(&[], |contents| &contents.findings)
    }

    pub fn subfolders(&mut self) -> impl Iterator<Item = (&OsStr, &mut Self)> {
        self.contents.iter_mut().flat_map(|contents| {
            let names = contents.names.split(|byte| *byte == SEPARATOR);
            names.map(OsStr::from_bytes).zip(&mut contents.subfolders)
        })
    }

    pub fn take_subfolders(&mut self) -> HashMap<OsString, Self> {
        self.subfolders()
            .map(|(name, folder)| (name.to_owned(), std::mem::take(folder)))
            .collect()
    }
}
