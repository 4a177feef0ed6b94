//! Reading and writing the agent's files, by paths that have no links in them.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use xattr::FileExt as _;

use crate::os::folder::Folder;
use crate::os::package_files::part_from_store;

const MAX_READ_BYTES: u64 = 64 << 20;

/// The umask narrows this mode.
const NEW_FILE_MODE: u32 = 0o666;

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = Place::open(path, MissingFolders::Fail)?.open_file(OFlags::RDONLY)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    if metadata.len() > MAX_READ_BYTES {
        let problem = format!(
            "it is larger than {} MiB; use a command such as `head` or `sed` on it",
            MAX_READ_BYTES >> 20
        );
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, problem));
    }
    let mut content = Vec::with_capacity(metadata.len() as usize);
    file.take(MAX_READ_BYTES).read_to_end(&mut content)?;
    Ok(content)
}

/// Writes a new file and renames it into place, so that a failure leaves the old content whole.
pub(super) fn write(path: &Path, content: &[u8]) -> io::Result<()> {
    let place = Place::open(path, MissingFolders::Create)?;
    part_from_store(path)?;
    // A rename would also replace a read-only file. Opening it first refuses that.
    let mut old = match place.open_file(OFlags::WRONLY) {
        Ok(file) => file,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return place.replace(content, None);
        }
        Err(error) => return Err(error),
    };
    let metadata = old.metadata()?;
    if !metadata.is_file() {
        return old.write_all(content);
    }
    // A rename would part the file from its other names.
    if metadata.nlink() > 1 {
        return overwrite(&old, metadata.len(), content);
    }
    match place.replace(content, Some(&old)) {
        Err(error) if forbids_only_renaming(&error) => overwrite(&old, metadata.len(), content),
        replaced => replaced,
    }
}

/// Opens a regular file for another process to write, and creates it and the folders above it if they are missing.
pub(super) fn open_for_writing(path: &Path, appends: bool) -> io::Result<File> {
    let place = Place::open(path, MissingFolders::Create)?;
    part_from_store(path)?;
    match place.folder.create_file(place.name, NEW_FILE_MODE) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        _ => {}
    }
    let file = place.open_file(
        OFlags::WRONLY
            | if appends {
                OFlags::APPEND
            } else {
                OFlags::TRUNC
            },
    )?;
    if file.metadata()?.is_file() {
        Ok(file)
    } else {
        Err(Errno::INVAL.into())
    }
}

pub(super) fn create_folders_above(path: &Path) -> io::Result<()> {
    Place::open(path, MissingFolders::Create).map(drop)
}

/// Each of our threads has a folder in `/proc`, and the first has the process's id.
fn is_about_this_process(path: &Path) -> bool {
    let id = path
        .strip_prefix("/proc")
        .ok()
        .and_then(|rest| rest.iter().next());
    id.is_some_and(|id| Path::new("/proc/self/task").join(id).exists())
}

/// Whether the folder is not ours, the file has another owner, or the file is a mount point.
fn forbids_only_renaming(error: &io::Error) -> bool {
    use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem, ResourceBusy};
    matches!(
        error.kind(),
        PermissionDenied | ReadOnlyFilesystem | ResourceBusy
    )
}

/// Copies the owner, the mode and the extended attributes, among which is the access control list.
fn copy_attributes(from: &File, to: &File) -> io::Result<()> {
    let metadata = from.metadata()?;
    fchown(to, Some(metadata.uid()), Some(metadata.gid()))?;
    // The kernel gives a new file its own security label, and takes capabilities from a file that is written.
    let names = from.list_xattr().into_iter().flatten();
    for name in names.filter(|name| !name.as_encoded_bytes().starts_with(b"security.")) {
        to.set_xattr(&name, &from.get_xattr(&name)?.unwrap_or_default())?;
    }
    to.set_permissions(metadata.permissions())
}

/// Writes in place. The file is grown first, so that a full disk is met before any old byte has changed.
fn overwrite(file: &File, old_length: u64, content: &[u8]) -> io::Result<()> {
    let (start, growth) = content.split_at(content.len().min(old_length as usize));
    if let Err(error) = file.write_all_at(growth, old_length) {
        file.set_len(old_length)?;
        return Err(error);
    }
    file.write_all_at(start, 0)?;
    file.set_len(content.len() as u64)
}

#[derive(PartialEq)]
enum MissingFolders {
    Create,
    Fail,
}

/// A name in an open folder.
struct Place<'a> {
    folder: Folder,
    name: &'a OsStr,
}

impl<'a> Place<'a> {
    /// Opens the folders of `path` one by one, and fails at any link.
    fn open(path: &'a Path, missing: MissingFolders) -> io::Result<Self> {
        // `/proc/self` would be wireward here, whose environment has secrets that the agent's lacks.
        if is_about_this_process(path) {
            return Err(Errno::ACCESS.into());
        }
        let (folder, name) = match missing {
            MissingFolders::Create => Folder::created_around(path)?,
            MissingFolders::Fail => Folder::around(path)?,
        };
        Ok(Self { folder, name })
    }

    fn open_file(&self, access: OFlags) -> io::Result<File> {
        self.folder.open(self.name, access)
    }

    fn replace(&self, content: &[u8], old: Option<&File>) -> io::Result<()> {
        let fill = |mut file: &File| {
            if let Some(old) = old {
                copy_attributes(old, file)?;
            }
            file.write_all(content)
        };
        let temporary = OsString::from(format!(".wireward-{}", uuid::Uuid::new_v4().simple()));
        let mut replaced = self.create(&temporary, fill);
        if replaced.is_ok() {
            replaced = self.folder.rename(&temporary, self.name);
        }
        if replaced.is_err() {
            // The file may not have been created at all.
            _ = self.folder.remove_file(&temporary);
        }
        replaced
    }

    fn create(&self, name: &OsStr, fill: impl Fn(&File) -> io::Result<()>) -> io::Result<()> {
        // Where the file system can, the file gets its name only when it is whole. A crash then leaves nothing.
        #[cfg(target_os = "linux")]
        if let Ok(unnamed) = rustix::fs::openat(
            &self.folder,
            ".",
            OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
            NEW_FILE_MODE.into(),
        ) {
            let file = File::from(unnamed);
            fill(&file)?;
            let descriptor = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
            if rustix::fs::linkat(
                rustix::fs::CWD,
                descriptor,
                &self.folder,
                name,
                rustix::fs::AtFlags::SYMLINK_FOLLOW,
            )
            .is_ok()
            {
                return Ok(());
            }
        }
        fill(&self.folder.create_file(name, NEW_FILE_MODE)?)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn a_write_keeps_the_mode_and_the_other_names_and_leaves_no_stray_file() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let script = root.join("new/script");
        write(&script, b"first").unwrap();
        fs::set_permissions(&script, fs::Permissions::from_mode(0o751)).unwrap();
        write(&script, b"a\r\nb").unwrap();
        assert_eq!(read(&script).unwrap(), b"a\r\nb");
        assert_eq!(script.metadata().unwrap().mode() & 0o777, 0o751);
        assert_eq!(root.join("new").read_dir().unwrap().count(), 1);

        fs::hard_link(&script, root.join("twin")).unwrap();
        for content in ["much longer", "short"] {
            write(&script, content.as_bytes()).unwrap();
            assert_eq!(fs::read_to_string(root.join("twin")).unwrap(), content);
        }
    }

    #[test]
    fn a_write_keeps_extended_attributes() {
        // Before Linux 6.6, a tmpfs has none.
        let file = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
        xattr::set(&file, "user.origin", b"mail").unwrap();
        write(&file.path().canonicalize().unwrap(), b"new").unwrap();
        assert_eq!(xattr::get(&file, "user.origin").unwrap().unwrap(), b"mail");
    }

    #[test]
    fn a_write_to_a_package_leaves_its_store_alone() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let [stored, written, appended] =
            ["store", "node_modules/a.js", "node_modules/b.js"].map(|name| root.join(name));
        fs::create_dir(root.join("node_modules")).unwrap();
        fs::write(&stored, "old").unwrap();
        fs::hard_link(&stored, &written).unwrap();
        fs::hard_link(&stored, &appended).unwrap();
        write(&written, b"new").unwrap();
        open_for_writing(&appended, true)
            .unwrap()
            .write_all(b"er")
            .unwrap();
        assert_eq!(
            [stored, written, appended].map(|path| fs::read_to_string(path).unwrap()),
            ["old", "new", "older"]
        );
    }

    #[test]
    fn no_link_is_followed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        write(&root.join("real/file"), b"old").unwrap();
        symlink("real", root.join("to-folder")).unwrap();
        symlink("real/file", root.join("to-file")).unwrap();
        for path in ["to-folder/file", "to-file"].map(|name| root.join(name)) {
            assert!(read(&path).is_err());
            assert!(write(&path, b"new").is_err());
        }
        assert_eq!(read(&root.join("real/file")).unwrap(), b"old");
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn our_environment_cannot_be_read_by_the_id_of_any_thread() {
        let thread = std::thread::spawn(|| {
            let id = rustix::thread::gettid().as_raw_nonzero();
            read(format!("/proc/{id}/environ").as_ref())
        });
        assert_eq!(
            thread.join().unwrap().unwrap_err().kind(),
            io::ErrorKind::PermissionDenied
        );
    }

    #[test]
    fn a_huge_file_and_a_device_are_refused_at_once() {
        let huge = tempfile::NamedTempFile::new().unwrap();
        huge.as_file().set_len(MAX_READ_BYTES + 1).unwrap();
        let error = read(&huge.path().canonicalize().unwrap()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(
            read(Path::new("/dev/zero")).unwrap_err().to_string(),
            "it is not a regular file"
        );
    }
}
