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

/// The name of the folder of sockets. A socket's path must be short, so this may be a link to a temporary folder.
const SOCKETS: &str = "sockets";
const SOCKETS_PREFIX: &str = "wireward-";

/// A socket's path may have 103 bytes on macOS, and we add up to 30.
const MAX_FOLDER_BYTES: usize = 70;

pub(crate) struct Scratch {
    folder: TempDir,
    sockets: PathBuf,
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

        let owner_lock = File::open(folder.path())?;
        owner_lock.lock()?;
        let sockets = create_sockets_folder(folder.path())?;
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
        self.sockets.join(name)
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
        remove(self.path());
    }
}

fn create_sockets_folder(scratch_folder: &Path) -> io::Result<PathBuf> {
    let is_short =
        |folder: &Path| folder.is_absolute() && folder.as_os_str().len() <= MAX_FOLDER_BYTES;
    let own = scratch_folder.join(SOCKETS);
    if is_short(scratch_folder) {
        create_private_dir(&own)?;
        return Ok(own);
    }
    let parent = Some(std::env::temp_dir()).filter(|folder| is_short(folder));
    let elsewhere = private_temp_dir(parent.as_deref().unwrap_or("/tmp".as_ref()), SOCKETS_PREFIX)?;
    symlink(elsewhere.path(), own)?;
    Ok(elsewhere.keep())
}

pub(crate) fn private_temp_dir(parent: &Path, prefix: &str) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(prefix)
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir_in(parent)
}

/// Lists the socket called `name` of each scratch folder in `parent` that has one.
pub(crate) fn sockets_named(parent: &Path, name: &str) -> Vec<PathBuf> {
    entries(parent)
        .map(|folder| {
            linked_sockets_folder(&folder)
                .unwrap_or(folder.join(SOCKETS))
                .join(name)
        })
        .filter(|socket| socket.exists())
        .collect()
}

/// A link to anything but a folder of ours is ignored, because the target may get deleted.
fn linked_sockets_folder(scratch_folder: &Path) -> Option<PathBuf> {
    let target = fs::read_link(scratch_folder.join(SOCKETS)).ok()?;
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
        if is_abandoned {
            remove(&folder);
        }
    }
}

/// What cannot be removed now is tried again at the next start.
fn remove(scratch_folder: &Path) {
    if let Some(sockets) = linked_sockets_folder(scratch_folder) {
        _ = fs::remove_dir_all(sockets);
    }
    _ = remove_tree(scratch_folder);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sockets_of_an_abandoned_folder_go_with_it() {
        let top = tempfile::tempdir().unwrap();
        let parent = top.path().join("a".repeat(MAX_FOLDER_BYTES));
        let abandoned = parent.join("abandoned");
        create_private_dir(&abandoned).unwrap();
        let sockets = create_sockets_folder(&abandoned).unwrap();
        assert!(sockets.exists() && !sockets.starts_with(&parent));
        let _next = Scratch::create(&parent, "").unwrap();
        assert!(!sockets.exists() && !abandoned.exists());
    }
}
