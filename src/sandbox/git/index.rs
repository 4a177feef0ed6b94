//! What the sandbox needs of a repository's index. Starting git takes as long as a whole command, so it is asked only if the
//! index has changed, and its bytes suggest an answer.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use rustix::fs::OFlags;

use super::program::Git;
use crate::os::files::entries;
use crate::os::folder::Folder;
use crate::os::stamps::Sources;

/// A gitlink's mode, as an entry of the index holds it.
const GITLINK_MODE: [u8; 4] = 0o160_000_u32.to_be_bytes();
/// A larger file stays hidden altogether.
const MAX_VERSION_BYTES: usize = 1 << 20;

/// Every path starts at the top of the work tree.
#[derive(Default)]
pub(in crate::sandbox) struct Indexes {
    gitlinks: HashMap<PathBuf, (Sources, Vec<PathBuf>)>,
    versions: HashMap<PathBuf, (Sources, Vec<PathBuf>, Versions)>,
}

pub(in crate::sandbox) type Versions = BTreeMap<PathBuf, Vec<u8>>;

impl Indexes {
    /// Lists the submodules, and the other repositories that have been added.
    pub fn gitlinks(&mut self, git: &Git, git_dir: &Path) -> Vec<PathBuf> {
        if let Some((_, known)) = self
            .gitlinks
            .get(git_dir)
            .filter(|(sources, _)| sources.are_unchanged())
        {
            return known.clone();
        }
        let (sources, bytes) = read_index(git_dir);
        let may_have = bytes.is_none_or(|bytes| memmem::find(&bytes, &GITLINK_MODE).is_some());
        let listed = may_have
            .then(|| {
                git.read(Some(git_dir), &["ls-files", "--stage", "-z"], b"")
                    .ok()
            })
            .flatten()
            .unwrap_or_default();
        let paths = listed.split(|byte| *byte == 0).filter_map(|entry| {
            entry
                .strip_prefix(b"160000 ")?
                .splitn(2, |byte| *byte == b'\t')
                .nth(1)
        });
        let found = Vec::from_iter(paths.map(|path| PathBuf::from(OsStr::from_bytes(path))));
        self.gitlinks
            .insert(git_dir.into(), (sources, found.clone()));
        found
    }

    /// Returns the content that the index has for those of `paths` that git tracks.
    pub fn versions(&mut self, git: &Git, git_dir: &Path, paths: Vec<PathBuf>) -> Versions {
        if let Some((.., known)) = self
            .versions
            .get(git_dir)
            .filter(|(sources, asked, _)| *asked == paths && sources.are_unchanged())
        {
            return known.clone();
        }
        let (sources, bytes) = read_index(git_dir);
        let names = paths
            .iter()
            .filter_map(|path| path.to_str())
            .filter(|name| !name.contains(['\n', '\r']));
        let may_be_tracked = |name: &&str| {
            bytes
                .as_ref()
                .is_none_or(|bytes| memmem::find(bytes, format!("{name}\0").as_bytes()).is_some())
        };
        let found = read_versions(git, git_dir, &Vec::from_iter(names.filter(may_be_tracked)))
            .unwrap_or_default();
        self.versions
            .insert(git_dir.into(), (sources, paths, found.clone()));
        found
    }
}

/// The bytes are `None` if they may not hold every entry in plain, as with a split index or one of version 4.
fn read_index(git_dir: &Path) -> (Sources, Option<Vec<u8>>) {
    let (path, mut sources, mut bytes) = (git_dir.join("index"), Sources::default(), Vec::new());
    sources.add(&path);
    let file = Folder::around(&path).and_then(|(folder, name)| folder.open(name, OFlags::RDONLY));
    let is_read = file
        .and_then(|mut file| file.read_to_end(&mut bytes))
        .is_ok()
        || !path.exists();
    let is_shared = |file: PathBuf| {
        file.file_name()
            .is_some_and(|name| name.as_bytes().starts_with(b"sharedindex."))
    };
    let is_plain = is_read && bytes.get(7) != Some(&4) && !entries(git_dir).any(is_shared);
    (sources, is_plain.then_some(bytes))
}

fn read_versions(git: &Git, git_dir: &Path, names: &[&str]) -> Option<Versions> {
    names.first()?;
    let input = String::from_iter(names.iter().map(|name| format!(":0:{name}\n")));
    let output = git
        .read(
            Some(git_dir),
            &["cat-file", "--batch=%(objectsize)"],
            input.as_bytes(),
        )
        .ok()?;
    let (mut rest, mut versions) = (&output[..], Versions::new());
    for name in names {
        let (heading, after) = rest.split_at(memchr::memchr(b'\n', rest)?);
        rest = &after[1..];
        // For a path that git does not track, the heading says so, and no content follows.
        if let Some(size) = str::from_utf8(heading)
            .ok()
            .and_then(|size| size.parse::<usize>().ok())
        {
            versions.extend(
                (size <= MAX_VERSION_BYTES).then_some((name.into(), rest.get(..size)?.to_vec())),
            );
            rest = rest.get(size + 1..)?;
        }
    }
    Some(versions)
}
