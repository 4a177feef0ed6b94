//! Finding the files that the policy protects, again before every command.
//!
//! Adding, removing or renaming a file changes its folder's timestamp. So a folder is listed again only if
//! that has changed, and what was found is kept for the next session.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::SearchRoot;
use crate::os::files::{read_json, replace_private};
use crate::os::stamps::{Sources, Stamp};
use crate::policy::{Protection, is_watched_by_sandbox};
use crate::sandbox::error::SandboxError;

const MAX_ENTRIES: usize = 2_000_000;
const KERNEL_FOLDERS: [&str; 3] = ["/dev", "/proc", "/sys"];

#[derive(Debug)]
pub(in crate::sandbox) struct ProtectedFiles {
    listings: HashMap<PathBuf, Listing>,
    /// The listings are saved here after the first search.
    cache_file: Option<PathBuf>,
    latest: Option<Search>,
}

/// A whole search, which holds for as long as none of its folders has changed.
#[derive(Debug)]
struct Search {
    roots: Vec<SearchRoot>,
    folders: Sources,
    found: BTreeMap<PathBuf, Finding>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Listing {
    /// This is `None` if the folder could still change without getting a new timestamp.
    stamp: Option<Stamp>,
    subfolders: Vec<PathBuf>,
    /// The folder itself if it is protected, and each entry whose protection differs from the folder's.
    findings: Vec<(PathBuf, Finding)>,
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
    fn of_folder(protection: Protection) -> Self {
        Self {
            protection,
            is_folder: true,
            is_indirect: true,
            inode: 0,
        }
    }
}

impl ProtectedFiles {
    /// The name of `cache_file` must depend on the policy.
    pub fn new(cache_file: Option<PathBuf>) -> Self {
        let saved = cache_file.as_ref().and_then(|file| read_json(file).ok()?);
        Self {
            listings: saved.unwrap_or_default(),
            cache_file,
            latest: None,
        }
    }

    /// Lists the paths at which the protection changes, with folders before what is in them.
    pub fn find(
        &mut self,
        roots: &[SearchRoot],
        protection_of: impl Fn(&Path, bool) -> Protection,
    ) -> Result<BTreeMap<PathBuf, Finding>, SandboxError> {
        if let Some(latest) = self
            .latest
            .as_ref()
            .filter(|latest| latest.roots == roots && latest.folders.are_unchanged())
        {
            return Ok(latest.found.clone());
        }
        let (mut found, mut folders) = (BTreeMap::new(), Sources::default());
        let mut current = HashMap::with_capacity(self.listings.len());
        let mut listed_entries = 0;
        // The deepest search comes first, so that a folder need not be visited twice.
        let mut pending: Vec<_> = roots
            .iter()
            .map(|root| (root.depth, root.folder.clone()))
            .collect();
        pending.sort();
        while let Some((depth, folder)) = pending.pop() {
            if KERNEL_FOLDERS
                .iter()
                .any(|kernels| folder.starts_with(kernels))
                || current.contains_key(&folder)
            {
                continue;
            }
            let Some(metadata) = folders.add(&folder).filter(Metadata::is_dir) else {
                continue;
            };
            let stamp = Stamp::of(&metadata);
            let listing = match self.listings.remove(&folder) {
                Some(known) if known.stamp == Some(stamp) => known,
                _ => match list(&folder, stamp, &protection_of, &mut listed_entries) {
                    Ok(listing) => listing,
                    // A command could make its owner's folder readable again, and then read what was not found.
                    Err(_) => {
                        found.insert(folder, Finding::of_folder(Protection::ReadDenied));
                        continue;
                    }
                },
            };
            if listed_entries > MAX_ENTRIES {
                return Err(SandboxError::TooManyFiles { limit: MAX_ENTRIES });
            }
            found.extend(listing.findings.iter().cloned());
            if depth > 1 {
                pending.extend(
                    listing
                        .subfolders
                        .iter()
                        .map(|name| (depth - 1, folder.join(name))),
                );
            }
            current.insert(folder, listing);
        }
        self.listings = current;
        // Without the cache, the next session only starts more slowly.
        if let Some(file) = self.cache_file.take()
            && listed_entries > 1000
            && let Ok(json) = serde_json::to_vec(&self.listings)
        {
            _ = replace_private(&file, json);
        }
        self.latest = Some(Search {
            roots: roots.to_vec(),
            folders,
            found: found.clone(),
        });
        Ok(found)
    }
}

fn list(
    folder: &Path,
    stamp: Stamp,
    protection_of: impl Fn(&Path, bool) -> Protection,
    count: &mut usize,
) -> io::Result<Listing> {
    let inherited = protection_of(folder, true);
    let mut listing = Listing {
        stamp: stamp.is_settled().then_some(stamp),
        subfolders: Vec::new(),
        findings: Vec::new(),
    };
    if inherited != Protection::Open {
        listing
            .findings
            .push((folder.to_owned(), Finding::of_folder(inherited)));
    }
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        let path = entry.path();
        *count += 1;
        let is_folder = kind.is_dir() || (kind.is_symlink() && path.is_dir());
        let protection = protection_of(&path, is_folder);
        if kind.is_dir() && is_watched_by_sandbox(entry.file_name().as_ref()) {
            listing.subfolders.push(entry.file_name().into());
        }
        if protection != inherited {
            let is_indirect = kind.is_symlink() || folder.canonicalize()? != folder;
            listing.findings.push((
                path,
                Finding {
                    protection,
                    is_folder,
                    is_indirect,
                    inode: entry.ino(),
                },
            ));
        }
    }
    Ok(listing)
}
