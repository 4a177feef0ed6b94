//! File systems that ignore the case of names, as those of macOS and of most USB sticks do.

use std::path::{Path, PathBuf};

use super::files::entries;

/// Tries the name of something in the folder, or else the folder's own, in the other case.
pub(crate) fn ignores_case(folder: &Path) -> bool {
    let mut paths = entries(folder).chain([folder.to_owned()]);
    let in_other_case = paths.find_map(|path| {
        let name = path.file_name()?.to_str()?;
        let spellings = [name.to_ascii_uppercase(), name.to_ascii_lowercase()];
        Some(path.with_file_name(spellings.into_iter().find(|other| other != name)?))
    });
    in_other_case.is_some_and(|other| {
        let is_listed = || {
            other
                .parent()
                .is_some_and(|folder| entries(folder).any(|entry| entry == other))
        };
        other.symlink_metadata().is_ok() && !is_listed()
    })
}

/// Spells each name of an absolute path as its folder lists it.
pub(crate) fn as_stored(path: &Path) -> PathBuf {
    let lowercase = |path: &Path| path.to_string_lossy().to_lowercase();
    path.iter().fold(PathBuf::new(), |folder, name| {
        let given = folder.join(name);
        let spellings = entries(&folder).filter(|entry| lowercase(entry) == lowercase(&given));
        spellings
            .min_by_key(|entry| *entry != given)
            .unwrap_or(given)
    })
}
