//! Checking a request for a path against the disk, and making ready for a yes.

use std::io;
use std::path::Path;

use super::confinement::Confinement;
use super::error::SandboxError;
use super::grantable::{NeverGranted, grant_for};
use crate::config::Grant;
use crate::os::folder::Folder;
use crate::os::paths::follow_links;

impl Confinement {
    /// Works like [`grant_for`] on a path as the model has written it. This may search a whole folder.
    pub fn grant_for(&self, path: &Path, is_write: bool) -> Result<Option<Grant>, NeverGranted> {
        let unusable = |error: SandboxError| NeverGranted::Unusable(error.to_string());
        let real = follow_links(path).ok_or(NeverGranted::Missing)?;
        let sight = self.sight().map_err(unusable)?;
        let grant = grant_for(&sight.limits, &sight.plan, &real, is_write)?;
        // A folder that is too large to search would make every later command fail.
        sight
            .limits
            .with(grant.as_slice())
            .protected_paths()
            .map_err(unusable)?;
        Ok(grant)
    }
}

/// Only what exists can be mounted. This fails if a link has been put into the path since the person saw it.
pub(crate) fn create_granted_path(path: &Path, is_file: bool) -> io::Result<()> {
    let (folder, name) = Folder::created_around(path)?;
    match folder.status(name)? {
        Some(status) if status.kind.is_symlink() => Err(rustix::io::Errno::LOOP.into()),
        Some(_) => Ok(()),
        None if path.starts_with("/dev") => Err(io::ErrorKind::NotFound.into()),
        None if is_file => folder.create_file(name, 0o666).map(drop),
        None => folder.create_folder(name, 0o777),
    }
}
