//! Copies of files and listings of folders, each stored once under the hash of its content.
//!
//! An object that turns out to be damaged is set aside. The next checkpoint then stores it again, so damage costs
//! only the old versions that it has hit.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use crate::checkpoint::error::{CheckpointError, Result};
use crate::checkpoint::tree::Id;
use crate::os::files::{create_private_dir, entries, is_absent};

/// A file up to this size is hashed in memory, so that nothing is written if the store has it already.
const MAX_BUFFERED_BYTES: u64 = 128 << 10;
const CHUNK_BYTES: usize = 64 << 10;
const BLOCK_BYTES: u64 = 4096;

pub(in crate::checkpoint) struct Objects {
    folder: PathBuf,
    added_bytes: AtomicU64,
}

/// Returns about how much of the disk a file of this size takes.
pub(in crate::checkpoint) fn space_for(size: u64) -> u64 {
    size.max(1).next_multiple_of(BLOCK_BYTES)
}

impl Objects {
    pub(super) fn in_store(store: &Path) -> Self {
        Self {
            folder: store.join("objects"),
            added_bytes: AtomicU64::new(0),
        }
    }

    pub fn path_of(&self, id: Id) -> PathBuf {
        let name = id.to_string();
        self.folder.join(&name[..2]).join(&name[2..])
    }

    /// Returns the space that has been taken since the last call.
    pub(super) fn take_added_bytes(&self) -> u64 {
        self.added_bytes.swap(0, Ordering::Relaxed)
    }

    /// This finds an object that is missing or cut short, and does not read it.
    pub fn has(&self, id: Id, size: u64) -> bool {
        let found = self.path_of(id).metadata();
        found.is_ok_and(|file| file.is_file() && file.len() == size)
    }

    pub fn put(&self, value: &impl Serialize) -> io::Result<Id> {
        self.put_bytes(&postcard::to_stdvec(value).map_err(io::Error::other)?)
    }

    pub fn put_bytes(&self, bytes: &[u8]) -> io::Result<Id> {
        let id = Id::of(bytes);
        if !self.has(id, bytes.len() as u64) {
            let mut file = self.new_file()?;
            file.write_all(bytes)?;
            self.add(file, id, bytes.len() as u64)?;
        }
        Ok(id)
    }

    /// Stores the first `size` bytes of `source`.
    pub fn put_content(&self, mut source: impl Read, size: u64) -> io::Result<Id> {
        if size <= MAX_BUFFERED_BYTES {
            let mut bytes = vec![0; size as usize];
            source.read_exact(&mut bytes)?;
            return self.put_bytes(&bytes);
        }
        let mut file = self.new_file()?;
        let id = copy_hashing(source.take(size), &mut file)?;
        if file.as_file().metadata()?.len() < size {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !self.has(id, size) {
            self.add(file, id, size)?;
        }
        Ok(id)
    }

    fn new_file(&self) -> io::Result<NamedTempFile> {
        let folder = self.folder.join("incoming");
        NamedTempFile::new_in(&folder).or_else(|_| {
            ensure_folder(&self.folder)?;
            ensure_folder(&folder)?;
            NamedTempFile::new_in(&folder)
        })
    }

    fn add(&self, file: NamedTempFile, id: Id, size: u64) -> io::Result<()> {
        let path = self.path_of(id);
        if let Err(first_try) = file.persist(&path) {
            ensure_folder(path.parent().unwrap_or(&self.folder))?;
            set_aside(&path);
            first_try.file.persist(&path)?;
        }
        self.added_bytes
            .fetch_add(space_for(size), Ordering::Relaxed);
        Ok(())
    }

    pub fn get<T: DeserializeOwned>(&self, id: Id) -> Result<T> {
        let mut bytes = Vec::new();
        self.open(id)?.read_to_end(&mut bytes)?;
        self.check(id, Id::of(&bytes))?;
        postcard::from_bytes(&bytes).map_err(|_| CheckpointError::Damaged)
    }

    /// What is read from the file is not checked against its hash.
    pub fn open(&self, id: Id) -> Result<File> {
        File::open(self.path_of(id)).map_err(|error| {
            if is_absent(&error) {
                return CheckpointError::Damaged;
            }
            error.into()
        })
    }

    /// If this fails, what has been written must not be used.
    pub fn copy_to(&self, id: Id, target: impl Write) -> Result<()> {
        self.check(id, copy_hashing(self.open(id)?, target)?)
    }

    fn check(&self, id: Id, found: Id) -> Result<()> {
        if found == id {
            return Ok(());
        }
        set_aside(&self.path_of(id));
        Err(CheckpointError::Damaged)
    }

    /// Deletes every other object, and whatever was set aside or left by a crash. Nobody else may use the store.
    pub(super) fn retain(&self, is_needed: impl Fn(Id) -> bool) -> io::Result<()> {
        for folder in entries(&self.folder) {
            let start = folder.file_name().unwrap_or_default().to_string_lossy();
            for path in entries(&folder) {
                let rest = path.file_name().unwrap_or_default().to_string_lossy();
                if !format!("{start}{rest}").parse().is_ok_and(&is_needed) {
                    fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path))?;
                }
            }
            // This succeeds only if the folder is empty.
            _ = fs::remove_dir(&folder);
        }
        Ok(())
    }
}

pub(in crate::checkpoint) fn copy_hashing(
    mut source: impl Read,
    mut target: impl Write,
) -> io::Result<Id> {
    let mut hash = Sha256::new();
    let mut chunk = vec![0; CHUNK_BYTES];
    while let length @ 1.. = source.read(&mut chunk)? {
        hash.update(&chunk[..length]);
        target.write_all(&chunk[..length])?;
    }
    Ok(Id(hash.finalize().into()))
}

/// Creates a folder, also where damage has left something else under its name.
pub(super) fn ensure_folder(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_ok() && !path.is_dir() {
        set_aside(path);
    }
    create_private_dir(path)
}

/// Gives something damaged a name under which nothing looks for it. Pruning deletes it.
pub(in crate::checkpoint) fn set_aside(path: &Path) {
    // It may not exist, or another process may have been quicker.
    _ = fs::rename(path, path.with_added_extension("damaged"));
}
