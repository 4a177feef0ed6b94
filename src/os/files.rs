//! Reading files, and writing files that only their owner can read.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub(crate) fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens a file for reading and appending. The file and its folders are created if they are missing.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    if let Some(folder) = path.parent() {
        create_private_dir(folder)?;
    }
    OpenOptions::new()
        .read(true)
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

/// Replaces a file in one step, so that a crash leaves either the old content or the new.
pub(crate) fn replace_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    replace_private_with(path, |file| file.write_all(content.as_ref()))
}

/// Works like [`replace_private`], for content that is too large to hold.
pub(crate) fn replace_private_with(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    create_private_dir(folder)?;
    let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
    write(&mut file)?;
    file.into_inner()?.persist(path)?;
    Ok(())
}

/// Returns a file's text without its byte order mark.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let text = std::fs::read_to_string(path)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

/// Returns enough of a file to tell what kind of program it is. A file that cannot be read gives nothing.
pub(crate) fn first_bytes(path: &Path) -> Vec<u8> {
    let mut start = Vec::new();
    if let Ok(file) = File::open(path) {
        _ = file.take(1024).read_to_end(&mut start);
    }
    start
}

/// Returns a JSON file's content, or `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match read_text(path) {
        Ok(text) => Ok(Some(serde_json::from_str(&text)?)),
        Err(error) if is_absent(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Whether an error only says that there is no such file.
pub(crate) fn is_absent(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
    )
}

pub(crate) fn is_executable(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// Lists the paths in a folder. A folder that cannot be read counts as empty.
pub(crate) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let listing = std::fs::read_dir(folder).into_iter().flatten();
    listing.flatten().map(|entry| entry.path())
}

/// Removes a folder with all that is in it, even where its owner has taken away their own permissions.
pub(crate) fn remove_tree(top: &Path) -> io::Result<()> {
    if std::fs::remove_dir_all(top).is_ok() || top.symlink_metadata().is_err() {
        return Ok(());
    }
    let mut folders = vec![top.to_owned()];
    while let Some(folder) = folders.pop() {
        // If this fails, so does the removal, with its own error.
        _ = std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
        folders.extend(
            entries(&folder).filter(|path| path.symlink_metadata().is_ok_and(|own| own.is_dir())),
        );
    }
    std::fs::remove_dir_all(top)
}

/// Returns how many bytes may be written to a folder's disk, so that 1 GiB stays free, or a tenth of a small disk.
pub(crate) fn spare_bytes(folder: &Path) -> io::Result<u64> {
    let disk = rustix::fs::statvfs(folder)?;
    // Some file systems do not tell their size.
    if disk.f_blocks == 0 {
        return Ok(u64::MAX);
    }
    let left_free = (disk.f_blocks.saturating_mul(disk.f_frsize) / 10).min(1 << 30);
    Ok(disk
        .f_bavail
        .saturating_mul(disk.f_frsize)
        .saturating_sub(left_free))
}

/// Takes a file's lock. Fails with `WouldBlock` if another process still holds it after `timeout`.
pub(crate) fn lock_within(file: &File, timeout: Duration) -> io::Result<()> {
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if start.elapsed() < timeout => {
                std::thread::sleep(Duration::from_millis(1))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::new(
                    io::ErrorKind::WouldBlock,
                    "another process holds its lock",
                ));
            }
        }
    }
}

/// Works like [`sha256`] on a file's content, of which it holds only a little at a time.
pub(crate) fn sha256_of_file(path: &Path) -> io::Result<String> {
    let mut file = BufReader::with_capacity(64 << 10, File::open(path)?);
    let mut hash = Sha256::new();
    while let chunk @ [_, ..] = file.fill_buf()? {
        hash.update(chunk);
        let length = chunk.len();
        file.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}

/// Returns the SHA-256 of `bytes` in hexadecimal.
pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A file on which this process has taken a lock. Dropping it releases the lock.
///
/// Closing the file would not do. A child that another thread is starting has a copy of the descriptor
/// until it has loaded its program, and would hold the lock for that long.
#[derive(Debug)]
pub(crate) struct Locked(pub File);

impl Drop for Locked {
    fn drop(&mut self) {
        // If this fails, closing the file releases the lock.
        _ = self.0.unlock();
    }
}

/// Reads the last 4 MiB of a text file. The first line may be cut.
pub(crate) fn last_lines(path: &Path) -> Option<String> {
    use io::{Read, Seek};
    let mut file = File::open(path).ok()?;
    let start = file.metadata().ok()?.len().saturating_sub(4 << 20);
    file.seek(io::SeekFrom::Start(start)).ok()?;
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
