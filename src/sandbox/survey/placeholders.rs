//! Paths that a command must not create, such as `.kimi`. Only what exists can be mounted read-only, so they
//! are created for as long as a session runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Placeholder {
    Folder,
    File(&'static str),
}

#[derive(Debug, Default)]
pub(super) struct Placeholders(BTreeMap<PathBuf, Held>);

#[derive(Debug)]
struct Held {
    /// Removing a path would end its mount in another session, so each session holds a shared lock on it.
    lock: File,
    /// This is set if the path is ours to remove.
    removable: Option<Placeholder>,
}

impl Placeholders {
    pub fn created(&self) -> impl Iterator<Item = &PathBuf> {
        self.0
            .iter()
            .filter(|(_, held)| held.removable.is_some())
            .map(|(path, _)| path)
    }

    /// The folder above `path` must exist.
    pub fn ensure(&mut self, path: &Path, placeholder: Placeholder) -> io::Result<()> {
        let exists = path.symlink_metadata().is_ok();
        if exists && (self.0.contains_key(path) || !(path.is_dir() || path.is_file())) {
            return Ok(());
        }
        if !exists {
            match create(path, placeholder) {
                // What we may not create, a command may not create either.
                Err(error) if error.kind() == io::ErrorKind::ReadOnlyFilesystem => return Ok(()),
                Err(error)
                    if error.kind() == io::ErrorKind::PermissionDenied
                        && is_in_foreign_folder(path) =>
                {
                    return Ok(());
                }
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(crate::os::paths::naming(path, error));
                }
                _ => {}
            }
        }
        let lock = File::open(path)?;
        lock.lock_shared()?;
        // A file with our very text is one that another session has made, or that a crash has left behind.
        let has_text =
            |text: &str| !text.is_empty() && crate::os::files::first_bytes(path) == text.as_bytes();
        let is_ours = !exists || matches!(placeholder, Placeholder::File(text) if has_text(text));
        self.0.insert(
            path.to_owned(),
            Held {
                lock,
                removable: is_ours.then_some(placeholder),
            },
        );
        Ok(())
    }
}

/// In a folder of the user's own, a command could give itself the missing permission.
fn is_in_foreign_folder(path: &Path) -> bool {
    let folder = path.parent().unwrap_or(path).metadata();
    folder.is_ok_and(|folder| folder.uid() != rustix::process::geteuid().as_raw())
}

fn create(path: &Path, placeholder: Placeholder) -> io::Result<()> {
    let Placeholder::File(text) = placeholder else {
        return fs::create_dir(path);
    };
    // Git must never see the file without its text.
    let mut file = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.persist_noclobber(path)?;
    Ok(())
}

impl Drop for Placeholders {
    /// What has got other content meanwhile stays.
    fn drop(&mut self) {
        for (path, held) in self
            .0
            .iter()
            .rev()
            .filter(|(_, held)| held.lock.try_lock().is_ok())
        {
            match held.removable {
                Some(Placeholder::Folder) => _ = fs::remove_dir(path),
                Some(Placeholder::File(text))
                    if fs::read(path).is_ok_and(|found| found == text.as_bytes()) =>
                {
                    _ = fs::remove_file(path)
                }
                _ => {}
            }
        }
    }
}
