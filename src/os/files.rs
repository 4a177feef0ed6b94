//! Files and folders that only their owner can read.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for reading and appending, and makes it and its folders if need be.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    path.parent().map_or(Ok(()), create_private_dir)?;
    OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

/// Replaces a file in one step, so that a crash leaves the old content or the new.
pub(crate) fn replace_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content.as_ref())?;
    file.persist(path)?;
    Ok(())
}

/// A file's text without its byte order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    Ok(std::fs::read_to_string(path)?
        .trim_start_matches('\u{feff}')
        .to_owned())
}

/// Enough of a file to tell what kind of program it is; nothing if it cannot be read.
pub(crate) fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    _ = File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start));
    start
}

/// A JSON file's content, or `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match read_text(path) {
        Ok(text) => Ok(Some(serde_json::from_str(&text)?)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

/// The paths in a folder; none if it cannot be listed.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// Takes a file's lock, or fails with `WouldBlock` once `patience` has run out.
pub(crate) fn lock_within(file: &File, patience: Duration) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if start.elapsed() < patience => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::new(
                    io::ErrorKind::WouldBlock,
                    "another process holds its lock",
                ));
            }
            other => return Ok(other?),
        }
    }
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The real path of a folder. The error names the path.
pub(crate) fn canonical_dir(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize().and_then(|real| {
        if real.is_dir() {
            Ok(real)
        } else {
            Err(io::ErrorKind::NotADirectory.into())
        }
    });
    real.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
}

/// `path` with each `..` taking away the part before it. `step` sees every partial path, and may follow its links.
pub(crate) fn without_dot_dot(path: &Path, step: impl Fn(PathBuf) -> PathBuf) -> PathBuf {
    path.components()
        .fold(PathBuf::new(), |mut so_far, part| match part {
            Component::ParentDir => {
                so_far.pop();
                so_far
            }
            part => step(so_far.join(part)),
        })
}
