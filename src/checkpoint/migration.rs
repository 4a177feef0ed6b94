//! Converting version 1 of `checkpoints.json`, whose snapshots were trees in a bare git repository.
//!
//! A session is converted when its checkpoints are first used. Each change gets two snapshots that hold only the
//! paths which differ, because that is all that undo and `log diff` read. The old store goes with its last session.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::FileType;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;

use super::error::{CheckpointError, Result};
use super::git::{Git, fields};
use super::history::{Change, Checkpoint, Header, History, Undo, read_as};
use super::store::{self, Access, Objects, Store};
use super::tree::{Class, Id, Kind, Listing, Node, Omission, Snapshot, Stamp, Subtree};
use crate::config::Home;
use crate::os::files::{entries, is_absent, sha256};
use crate::os::folder::Status;
use crate::os::process::missing_pipe;
use crate::os::progress::Progress;
use crate::runlog::session_folder::SessionFolder;

const OLD_VERSION: u32 = 1;
/// Git knows this tree without having stored it.
const EMPTY_TREE: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";

#[derive(Deserialize)]
struct OldHistory {
    root: PathBuf,
    /// The folder from which the paths in the trees start.
    work_tree: PathBuf,
    changes: Vec<OldChange>,
}

#[derive(Deserialize)]
struct OldChange {
    turn: u64,
    is_undo: bool,
    before: String,
    after: Option<String>,
    started: Option<SystemTime>,
    /// The files that were too large or unreadable. `before` lacks them, or has an older version.
    skipped: Vec<PathBuf>,
}

impl OldHistory {
    fn read(session: &SessionFolder) -> Result<Option<Self>> {
        match Header::read(session)? {
            Some(header) if header.version == OLD_VERSION => read_as(session),
            _ => Ok(None),
        }
    }

    fn store(&self, home: &Home) -> PathBuf {
        let key = [&self.root, &self.work_tree]
            .map(|path| path.as_os_str().as_bytes())
            .join(&0);
        home.checkpoints().join(&sha256(key)[..32])
    }
}

pub(super) fn is_old_store(folder: &Path) -> bool {
    folder.join("HEAD").is_file()
}

/// Converts every session, and deletes the old stores, but for those of sessions that could not be converted.
pub(super) fn migrate_all(home: &Home, progress: &Progress) -> Vec<CheckpointError> {
    let mut errors = Vec::new();
    let mut unneeded: HashSet<_> = entries(&home.checkpoints())
        .filter(|folder| is_old_store(folder))
        .collect();
    if unneeded.is_empty() {
        return errors;
    }
    for session in SessionFolder::list(home, None) {
        if let Ok(Some(old)) = OldHistory::read(&session)
            && let Err(error) = migrate(home, &session, progress, &CancellationToken::new())
        {
            unneeded.remove(&old.store(home));
            errors.push(error);
        }
    }
    for folder in &unneeded {
        errors.extend(delete_old_store(folder).err().map(Into::into));
    }
    errors
}

/// Does nothing unless the session's checkpoints have version 1.
pub(super) fn migrate(
    home: &Home,
    session: &SessionFolder,
    progress: &Progress,
    cancelled: &CancellationToken,
) -> Result<()> {
    let Some(old) = OldHistory::read(session)? else {
        return Ok(());
    };
    let folder = store::folder_of(home, &old.root);
    let store = Store::open(folder, Access::Exclusive, cancelled)?;
    // Another process may have converted it while we waited.
    let Some(old) = OldHistory::read(session)? else {
        return Ok(());
    };
    progress.begin("converting the checkpoints of an earlier release");
    let old_store = old.store(home);
    let git = Git::at(&old_store, &old.root)?;
    // If git fails for a reason of its own, such as a fault in its config, the changes must not count as damaged.
    if is_old_store(&old_store) && old_store.join("objects").is_dir() {
        git.run(&["rev-parse", "--git-dir"])?;
    }
    let mut converter = Converter {
        git,
        blobs: None,
        copies: HashMap::new(),
        objects: &store.objects,
        old: &old,
    };
    let history = converter.history(progress)?;
    store.register(home, session)?;
    store.update_summary(None)?;
    history.save(session)?;

    // A store that could not be read whole stays for its owner to look at, until it is pruned.
    if history.changes.iter().all(|change| !change.is_expired) {
        let sessions = old_store.join("refs/sessions");
        _ = fs::remove_dir_all(sessions.join(&sha256(session.path.as_os_str().as_bytes())[..32]));
        if fs::remove_dir(sessions).is_ok() {
            delete_old_store(&old_store)?;
        }
    }
    Ok(())
}

fn delete_old_store(folder: &Path) -> io::Result<()> {
    _ = fs::remove_file(folder.with_extension("lock"));
    match fs::remove_dir_all(folder) {
        Err(error) if is_absent(&error) => Ok(()),
        deleted => deleted,
    }
}

struct Converter<'a> {
    git: Git,
    blobs: Option<BlobReader>,
    /// The id and size of each blob that has been copied, by git's id.
    copies: HashMap<String, (Id, u64)>,
    objects: &'a Objects,
    old: &'a OldHistory,
}

/// One side of a line of `git diff-tree`.
struct GitEntry {
    mode: String,
    id: String,
}

impl Converter<'_> {
    fn history(&mut self, progress: &Progress) -> Result<History> {
        let old_changes = &self.old.changes;
        let mut history = History::new(&self.old.root, None, None);
        let mut time = UNIX_EPOCH;
        let mut latest_turn = 0;
        for (position, change) in old_changes.iter().enumerate() {
            time = change.started.unwrap_or(time);
            latest_turn = latest_turn.max(change.turn);
            // A change that was cut off reaches to the next checkpoint, if there is one.
            let after = change
                .after
                .as_ref()
                .or(old_changes.get(position + 1).map(|next| &next.before));
            let (snapshots, is_expired) = match self.snapshots(change, after, progress) {
                Ok(snapshots) => (snapshots, false),
                Err(CheckpointError::Git { .. } | CheckpointError::Damaged) => {
                    self.blobs = None;
                    ([self.objects.put(&Snapshot::default())?; 2], true)
                }
                Err(error) => return Err(error),
            };
            let [before, end] = snapshots.map(|snapshot| Checkpoint { snapshot, time });
            history.changes.push(Change {
                turn: change.turn,
                before,
                after: after.map(|_| end),
                is_cut_off: change.after.is_none() && after.is_some(),
                is_expired,
                is_migrated: true,
                undo: change.is_undo.then(|| Undo {
                    reverts: Vec::from_iter(
                        old_changes[..position]
                            .iter()
                            .rposition(|other| other.turn == change.turn),
                    ),
                    plan: None,
                    moves_commits: false,
                    latest_turn,
                    is_model_told: true,
                }),
            });
        }
        Ok(history)
    }

    /// A change with no end will be compared with the present, so its first snapshot is converted whole.
    fn snapshots(
        &mut self,
        change: &OldChange,
        after: Option<&String>,
        progress: &Progress,
    ) -> Result<[Id; 2]> {
        let other = after.map_or(EMPTY_TREE, String::as_str);
        let listing = self.git.run(&[
            "diff-tree",
            "-r",
            "-t",
            "-z",
            "--no-renames",
            &change.before,
            other,
        ])?;
        let scope = self.old.root.strip_prefix(&self.old.work_tree);
        let scope = scope.unwrap_or(Path::new(""));
        let mut sides = [BTreeMap::new(), BTreeMap::new()];
        let fields: Vec<_> = fields(&listing).collect();
        for [line, path] in fields.as_chunks().0 {
            let Ok(inner) = Path::new(path).strip_prefix(scope) else {
                continue;
            };
            for (side, entry) in sides.iter_mut().zip(entries_in(&line.to_string_lossy())?) {
                if let Some(node) = self.node(inner, &entry)? {
                    side.insert(inner.to_owned(), node);
                }
            }
            progress.count_files(1);
        }
        let [mut before, end] = sides;
        for path in change
            .skipped
            .iter()
            .filter_map(|path| path.strip_prefix(scope).ok())
        {
            if after.is_none() || before.contains_key(path) || end.contains_key(path) {
                before.insert(
                    path.to_owned(),
                    self.bare_node(path, Kind::Uncopied(Omission::Large), false),
                );
            }
        }
        Ok([self.snapshot(before)?, self.snapshot(end)?])
    }

    fn node(&mut self, path: &Path, entry: &GitEntry) -> Result<Option<Node>> {
        let mut size = 0;
        let kind = match entry.mode.as_str() {
            // `snapshot` gives each folder its listing.
            "040000" => Kind::Unlisted(Omission::Unreadable),
            "120000" => {
                let mut target = Vec::new();
                self.blobs()?
                    .read(&entry.id, |blob, _| blob.read_to_end(&mut target))?;
                Kind::Link(OsString::from_vec(target))
            }
            "100644" | "100755" => {
                let id;
                (id, size) = self.copy(&entry.id)?;
                Kind::File(id)
            }
            _ => return Ok(None),
        };
        let mut node = self.bare_node(path, kind, entry.mode == "100755");
        node.stamp.version.size = size;
        Ok(Some(node))
    }

    /// Git has recorded only whether a file is executable. The rest of its mode is taken from what is there now.
    fn bare_node(&self, path: &Path, kind: Kind, is_executable: bool) -> Node {
        let is_folder = matches!(kind, Kind::Unlisted(_));
        let wanted = if is_folder {
            FileType::Directory
        } else {
            FileType::RegularFile
        };
        let present = Status::of_path(&self.old.root.join(path))
            .ok()
            .filter(|status| status.kind == wanted);
        let mode = present.map_or(if is_folder { 0o755 } else { 0o644 }, |status| status.mode);
        let us = (
            rustix::process::geteuid().as_raw(),
            rustix::process::getegid().as_raw(),
        );
        Node {
            kind,
            class: Class::Source,
            mode: match (is_executable, mode & 0o100 != 0) {
                (true, false) => mode | (mode & 0o444) >> 2,
                (false, true) if !is_folder => mode & !0o111,
                _ => mode,
            },
            owner: present.map_or(us, |status| status.owner),
            stamp: Stamp::default(),
        }
    }

    fn copy(&mut self, git_id: &str) -> Result<(Id, u64)> {
        if let Some(copy) = self.copies.get(git_id) {
            return Ok(*copy);
        }
        let objects = self.objects;
        let copy = self.blobs()?.read(git_id, |blob, size| {
            Ok((objects.put_content(blob, size)?, size))
        })?;
        self.copies.insert(git_id.into(), copy);
        Ok(copy)
    }

    fn blobs(&mut self) -> Result<&mut BlobReader> {
        let reader = match self.blobs.take() {
            Some(reader) => reader,
            None => BlobReader::start(&self.git)?,
        };
        Ok(self.blobs.insert(reader))
    }

    /// Stores nodes that are given by their paths as one tree.
    fn snapshot(&self, mut nodes: BTreeMap<PathBuf, Node>) -> Result<Id> {
        let folders = nodes
            .keys()
            .flat_map(|path| path.ancestors().skip(1))
            .map(Path::to_owned);
        for folder in folders.chain([PathBuf::new()]).collect::<BTreeSet<_>>() {
            let node = self.bare_node(&folder, Kind::Unlisted(Omission::Unreadable), false);
            nodes.insert(folder, node);
        }
        let mut listings: HashMap<PathBuf, Listing> = HashMap::new();
        let mut snapshot = Snapshot::default();
        // In reverse order, everything in a folder comes before the folder.
        for (path, mut node) in nodes.into_iter().rev() {
            if node.is_folder() {
                let mut listing = listings.remove(&path).unwrap_or_default();
                listing.entries.reverse();
                node.kind = Kind::Folder(Subtree {
                    listing: self.objects.put(&listing)?,
                    has_gaps: listing.entries.iter().any(|(_, node)| node.has_gaps()),
                    repository: None,
                });
            }
            match path.parent().zip(path.file_name()) {
                Some((parent, name)) => listings
                    .entry(parent.into())
                    .or_default()
                    .entries
                    .push((name.into(), node)),
                None => snapshot.project = Some(node),
            }
        }
        Ok(self.objects.put(&snapshot)?)
    }
}

/// Reads a line such as `:100644 000000 OLD_ID NEW_ID D`.
fn entries_in(line: &str) -> Result<[GitEntry; 2]> {
    let [old_mode, new_mode, old_id, new_id, _] =
        line.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..]
    else {
        return Err(CheckpointError::Damaged);
    };
    Ok(
        [(old_mode, old_id), (new_mode, new_id)].map(|(mode, id)| GitEntry {
            mode: mode.into(),
            id: id.into(),
        }),
    )
}

/// A running `git cat-file --batch`.
struct BlobReader {
    git: Child,
    requests: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl BlobReader {
    fn start(git: &Git) -> io::Result<Self> {
        let mut command = git.command(&["cat-file", "--batch"]);
        let mut git = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self {
            requests: git.stdin.take().ok_or_else(missing_pipe)?,
            answers: BufReader::new(git.stdout.take().ok_or_else(missing_pipe)?),
            git,
        })
    }

    /// `consume` is given the blob and its size, and must read all of it.
    fn read<T>(
        &mut self,
        id: &str,
        consume: impl FnOnce(&mut dyn Read, u64) -> io::Result<T>,
    ) -> Result<T> {
        writeln!(self.requests, "{id}").map_err(|_| CheckpointError::Damaged)?;
        let mut header = String::new();
        self.answers.read_line(&mut header)?;
        let size = header
            .trim_end()
            .rsplit_once(" blob ")
            .and_then(|(_, size)| size.parse().ok());
        let size = size.ok_or(CheckpointError::Damaged)?;
        let consumed = consume(&mut self.answers.by_ref().take(size), size);
        // A line feed follows each blob, unless git has died at a damaged one.
        match consumed.and_then(|value| self.answers.read_exact(&mut [0]).map(|()| value)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(CheckpointError::Damaged)
            }
            consumed => Ok(consumed?),
        }
    }
}

impl Drop for BlobReader {
    fn drop(&mut self) {
        // It may have ended already.
        _ = self.git.kill();
        _ = self.git.wait();
    }
}
