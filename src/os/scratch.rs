//! Private folders and sockets that live as long as their process. The next process removes those
//! that a crash left behind.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::{UnixListener, UnixStream};

use super::files::{create_private_dir, entries, lock_within, remove_tree};

/// The name of the link to the folder of sockets. That folder is elsewhere, because socket paths must
/// be short.
const SOCKETS_LINK: &str = "sockets";
const SOCKETS_PREFIX: &str = "wireward-";

/// A socket's path may have 103 bytes on macOS, and we add up to 30.
const MAX_TEMP_DIR_BYTES: usize = 70;

pub(crate) struct Scratch {
    folder: TempDir,
    sockets: TempDir,
    /// The lock on this file tells other processes that the folder's owner is alive.
    _owner_lock: File,
}

impl Scratch {
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        create_private_dir(parent)?;
        // The parent stays locked until the new folder is, so that no other process removes it first.
        let parent_lock = File::open(parent)?;
        lock_within(&parent_lock, Duration::from_secs(5))?;
        remove_abandoned(parent);

        let folder = private_temp_dir(parent, prefix)?;
        let sockets = private_temp_dir(&short_temp_dir(), SOCKETS_PREFIX)?;
        let owner_lock = File::open(folder.path())?;
        owner_lock.lock()?;
        symlink(sockets.path(), folder.path().join(SOCKETS_LINK))?;
        // Closing the file is not enough, because a child between fork and exec would keep the lock.
        parent_lock.unlock()?;
        Ok(Self {
            folder,
            sockets,
            _owner_lock: owner_lock,
        })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket_path(&self, name: &str) -> PathBuf {
        self.sockets.path().join(name)
    }

    pub fn listen(&self, name: &str) -> io::Result<UnixListener> {
        let path = self.socket_path(name);
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        Ok(listener)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What cannot be removed now is tried again at the next start.
        _ = remove_tree(self.path());
    }
}

/// Returns `TMPDIR` if a socket's path would fit under it, and otherwise `/tmp`.
fn short_temp_dir() -> PathBuf {
    let folder = std::env::temp_dir();
    if folder.is_absolute() && folder.as_os_str().len() <= MAX_TEMP_DIR_BYTES {
        folder
    } else {
        "/tmp".into()
    }
}

fn private_temp_dir(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)
}

/// Lists the socket called `name` of each scratch folder in `parent` that has one.
pub(crate) fn sockets_named(parent: &Path, name: &str) -> Vec<PathBuf> {
    entries(parent)
        .filter_map(|folder| sockets_folder(&folder))
        .map(|sockets| sockets.join(name))
        .filter(|socket| socket.exists())
        .collect()
}

/// A link to anything but a folder of ours is ignored, because the target may get deleted.
fn sockets_folder(scratch_folder: &Path) -> Option<PathBuf> {
    let target = fs::read_link(scratch_folder.join(SOCKETS_LINK)).ok()?;
    let is_ours = target
        .file_name()?
        .to_string_lossy()
        .starts_with(SOCKETS_PREFIX);
    is_ours.then_some(target)
}

fn remove_abandoned(parent: &Path) {
    for folder in entries(parent) {
        let is_abandoned =
            File::open(&folder).is_ok_and(|owner_lock| owner_lock.try_lock().is_ok());
        if !is_abandoned {
            continue;
        }
        // What cannot be removed now is tried again at the next start.
        if let Some(sockets) = sockets_folder(&folder) {
            _ = fs::remove_dir_all(sockets);
        }
        _ = remove_tree(&folder);
    }
}

/// Serves each connection on a task of its own. Dropping the future ends them all.
pub(crate) async fn accept_all<F>(listener: UnixListener, serve: impl Fn(UnixStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                connections.spawn(serve(stream));
            }
            // We are most likely out of descriptors, which come back as connections end.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}
