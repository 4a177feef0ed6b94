//! Private folders that live as long as a process does, and are swept after a crash.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::UnixListener;

use super::files::{create_private_dir, entries, lock_within};

/// A link to the folder of sockets, which lies elsewhere because socket paths must be short.
const SOCKETS: &str = "sockets";
const SOCKETS_PREFIX: &str = "wireward-";

pub(crate) struct Scratch {
    folder: TempDir,
    sockets: TempDir,
    /// Its lock tells a sweeper that the owner is alive.
    _owner: File,
}

impl Scratch {
    pub fn create(parent: &Path, prefix: &str) -> io::Result<Self> {
        create_private_dir(parent)?;
        // Held until the new folder is locked, so that no other process sweeps it first.
        let turn = File::open(parent)?;
        lock_within(&turn, Duration::from_secs(5))?;
        sweep(parent);
        let private = |prefix: &str, parent: &Path| {
            tempfile::Builder::new()
                .prefix(prefix)
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir_in(parent)
        };
        let (folder, sockets) = (
            private(prefix, parent)?,
            private(SOCKETS_PREFIX, &std::env::temp_dir())?,
        );
        let owner = File::open(folder.path())?;
        owner.lock()?;
        symlink(sockets.path(), folder.path().join(SOCKETS))?;
        // Explicitly, as a child between fork and exec would keep a closed file's lock.
        turn.unlock()?;
        Ok(Self {
            folder,
            sockets,
            _owner: owner,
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

/// The socket called `name` of each scratch folder that has one.
pub(crate) fn sockets_named(parent: &Path, name: &str) -> Vec<PathBuf> {
    entries(parent)
        .filter_map(|folder| Some(fs::read_link(folder.join(SOCKETS)).ok()?.join(name)))
        .filter(|path| path.exists())
        .collect()
}

fn sweep(parent: &Path) {
    for folder in entries(parent)
        .filter(|folder| File::open(folder).is_ok_and(|owner| owner.try_lock().is_ok()))
    {
        let sockets = fs::read_link(folder.join(SOCKETS)).ok();
        let sockets = sockets.filter(|path| {
            path.file_name()
                .is_some_and(|name| name.to_string_lossy().starts_with(SOCKETS_PREFIX))
        });
        // What cannot be removed now is tried again at the next start.
        sockets
            .iter()
            .chain([&folder])
            .for_each(|path| _ = fs::remove_dir_all(path));
    }
}

/// Serves each connection on a task of its own. Dropping the future ends them all.
pub(crate) async fn accept_all<F: Future<Output: Send> + Send + 'static>(
    listener: UnixListener,
    serve: impl Fn(tokio::net::UnixStream) -> F,
) {
    let mut connections = tokio::task::JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = connections.spawn(serve(stream)),
            // Out of descriptors, most likely; they come back as connections end.
            Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
        }
        while connections.try_join_next().is_some() {}
    }
}
