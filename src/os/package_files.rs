//! pnpm and uv install a package as hard links into a store. A write to such a file would change every project that has it.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use rustix::fs::OFlags;

use super::folder::Folder;

const PACKAGE_FOLDERS: [&str; 2] = ["node_modules", "site-packages"];

pub(crate) fn is_in_package(path: &Path) -> bool {
    path.iter()
        .any(|name| PACKAGE_FOLDERS.iter().any(|folder| name == *folder))
}

/// Puts a copy in the place of a package's file that has other names. This follows no link.
pub(crate) fn part_from_store(path: &Path) -> io::Result<()> {
    // A path that cannot be reached is the error of the write that follows.
    let Some(Ok((folder, name))) = is_in_package(path).then(|| Folder::around(path)) else {
        return Ok(());
    };
    let Some(shared) = folder
        .status(name)?
        .filter(|own| own.kind.is_file() && own.links > 1)
    else {
        return Ok(());
    };
    let temporary = OsString::from(format!(".wireward-{}", uuid::Uuid::new_v4().simple()));
    let mut copy = folder.create_file(&temporary, 0o600)?;
    let mut replace = || {
        io::copy(&mut folder.open(name, OFlags::RDONLY)?, &mut copy)?;
        folder.set_mode(&temporary, shared.mode & 0o777)?;
        folder.rename(&temporary, name)
    };
    replace().inspect_err(|_| _ = folder.remove_file(&temporary))
}
