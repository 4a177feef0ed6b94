//! Working in an open folder without following links.
//!
//! A command may still be running in the project. If it swapped a folder for a link, a path would lead outside.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags, RawMode, Stat};
use rustix::io::Errno;

/// Without `NONBLOCK`, opening a named pipe would wait for its other end.
const OPEN_FLAGS: OFlags = OFlags::NOFOLLOW
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

/// On Linux, a folder that may be entered but not listed can be opened too.
#[cfg(target_os = "linux")]
const PASSING_FLAGS: OFlags = OFlags::DIRECTORY.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const PASSING_FLAGS: OFlags = OFlags::DIRECTORY;

const PERMISSION_BITS: u32 = 0o7777;

/// What the file system says of one name.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Status {
    pub kind: FileType,
    /// The permission bits alone.
    pub mode: u32,
    pub owner: (u32, u32),
    pub inode: u64,
    pub links: u64,
    pub size: u64,
    /// The `mtime`, in nanoseconds since 1970.
    pub modified: i64,
    /// The `ctime`, which no program can set.
    pub changed: i64,
}

impl Status {
    pub fn of_file(file: &File) -> io::Result<Self> {
        Ok(fs::fstat(file)?.into())
    }

    /// A link at the end of the path is not followed.
    pub fn of_path(path: &Path) -> io::Result<Self> {
        Ok(fs::lstat(path)?.into())
    }
}

impl From<Stat> for Status {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn from(stat: Stat) -> Self {
        let nanoseconds =
            |seconds: i64, rest: i64| seconds.saturating_mul(1_000_000_000).saturating_add(rest);
        Self {
            kind: FileType::from_raw_mode(stat.st_mode),
            mode: stat.st_mode as u32 & PERMISSION_BITS,
            owner: (stat.st_uid, stat.st_gid),
            inode: stat.st_ino as u64,
            links: stat.st_nlink as u64,
            size: stat.st_size as u64,
            modified: nanoseconds(stat.st_mtime as i64, stat.st_mtime_nsec as i64),
            changed: nanoseconds(stat.st_ctime as i64, stat.st_ctime_nsec as i64),
        }
    }
}

pub(crate) struct Folder(OwnedFd);

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    /// Opens the folder that holds an absolute path, and returns it with the path's last name.
    ///
    /// The folder cannot be listed. This fails at any link on the way.
    pub fn around(path: &Path) -> io::Result<(Self, &OsStr)> {
        Self::around_with(path, |folder, name| folder.enter(name))
    }

    /// Works like [`Self::around`], and creates the folders that are missing.
    pub fn created_around(path: &Path) -> io::Result<(Self, &OsStr)> {
        Self::around_with(path, |folder, name| match folder.enter(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                folder.create_folder(name, 0o777)?;
                folder.enter(name)
            }
            entered => entered,
        })
    }

    fn around_with(
        path: &Path,
        enter: impl Fn(&Self, &OsStr) -> io::Result<Self>,
    ) -> io::Result<(Self, &OsStr)> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(Errno::ISDIR.into());
        };
        let flags = OPEN_FLAGS | PASSING_FLAGS;
        let mut folder = Self(fs::openat(CWD, "/", flags, Mode::empty())?);
        for step in parent.iter().skip(1) {
            folder = enter(&folder, step)?;
        }
        Ok((folder, name))
    }

    fn enter(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(self.open(name, PASSING_FLAGS)?.into()))
    }

    /// Opens a subfolder so that it can be listed.
    pub fn subfolder(&self, name: &OsStr) -> io::Result<Self> {
        Ok(Self(self.open(name, OFlags::DIRECTORY)?.into()))
    }

    pub fn open(&self, name: &OsStr, access: OFlags) -> io::Result<File> {
        Ok(fs::openat(self, name, OPEN_FLAGS | access, Mode::empty())?.into())
    }

    /// Lists the names in the folder, in no order. This can be done only once.
    pub fn names(&self) -> io::Result<impl Iterator<Item = io::Result<OsString>>> {
        let names = Dir::new(self.0.try_clone()?)?
            .map(|entry| Ok(OsStr::from_bytes(entry?.file_name().to_bytes()).to_owned()));
        Ok(names.filter(|name| !matches!(name, Ok(name) if name == "." || name == "..")))
    }

    /// Returns `None` if there is no such name.
    pub fn status(&self, name: &OsStr) -> io::Result<Option<Status>> {
        match fs::statat(self, name, AtFlags::SYMLINK_NOFOLLOW) {
            Ok(stat) => Ok(Some(stat.into())),
            Err(Errno::NOENT) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    pub fn read_link(&self, name: &OsStr) -> io::Result<OsString> {
        let target = fs::readlinkat(self, name, Vec::new())?;
        Ok(OsString::from_vec(target.into_bytes()))
    }

    /// The umask narrows `mode`. It is no error if the name exists.
    pub fn create_folder(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        match fs::mkdirat(self, name, to_mode(mode)) {
            Ok(()) | Err(Errno::EXIST) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// The umask narrows `mode`. This fails if the name exists.
    pub fn create_file(&self, name: &OsStr, mode: u32) -> io::Result<File> {
        let flags = OPEN_FLAGS | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        Ok(fs::openat(self, name, flags, to_mode(mode))?.into())
    }

    pub fn set_mode(&self, name: &OsStr, mode: u32) -> io::Result<()> {
        match self.open(name, OFlags::RDONLY) {
            Ok(file) => Ok(fs::fchmod(file, to_mode(mode))?),
            // A link would have given another error.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Ok(fs::chmodat(self, name, to_mode(mode), AtFlags::empty())?)
            }
            Err(error) => Err(error),
        }
    }

    pub fn rename(&self, from: &OsStr, to: &OsStr) -> io::Result<()> {
        Ok(fs::renameat(self, from, self, to)?)
    }

    pub fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::empty())?)
    }

    /// This fails unless the folder is empty.
    pub fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        Ok(fs::unlinkat(self, name, AtFlags::REMOVEDIR)?)
    }
}

fn to_mode(mode: u32) -> Mode {
    Mode::from_raw_mode(mode as RawMode)
}
