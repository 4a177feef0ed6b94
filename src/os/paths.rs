//! Resolving paths: `..`, symbolic links and home folders.

use std::ffi::OsString;
use std::io;
use std::path::{Component, Path, PathBuf};

/// Linux's `PATH_MAX`. No system call takes a path this long.
pub(crate) const MAX_PATH_BYTES: usize = 4096;
/// Linux gives up on a path after following this many links.
const MAX_LINKS: usize = 40;

/// Puts the path into an error's text.
pub(crate) fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Replaces a leading `~/` by the home folder.
pub(crate) fn expand_home(path: &str) -> PathBuf {
    path.strip_prefix("~/")
        .map_or(path.into(), |rest| user_home().join(rest))
}

/// Returns the real path of a folder. The error names the path.
pub(crate) fn canonical_dir(path: &Path) -> io::Result<PathBuf> {
    let real = path.canonicalize().map_err(|error| naming(path, error))?;
    if !real.is_dir() {
        return Err(naming(path, io::ErrorKind::NotADirectory.into()));
    }
    Ok(real)
}

/// Returns the real path if the file exists, and otherwise the path as it is.
pub(crate) fn canonical_or_same(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

/// Removes each `..` together with the name before it. The disk is not read.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normal.pop();
        } else {
            normal.push(component);
        }
    }
    normal
}

/// Resolves an absolute path as the kernel does, following each link before the next `..`.
///
/// Unlike [`Path::canonicalize`], it accepts names that do not exist yet, also as the target of a link,
/// because a write creates them. Returns `None` if the links form a loop.
pub(crate) fn follow_links(path: &Path) -> Option<PathBuf> {
    follow_links_by(path, |link| link.read_link().ok())
}

/// Works like [`follow_links`] in another view of the disk. `read_link` is given each step of the path.
pub(crate) fn follow_links_by(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Option<PathBuf>,
) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    let mut remaining = components_in_reverse(path);
    let mut links_followed = 0;
    while let Some(name) = remaining.pop() {
        if name == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(name);
        if let Some(target) = read_link(&resolved) {
            links_followed += 1;
            if links_followed > MAX_LINKS {
                return None;
            }
            resolved.pop();
            remaining.extend(components_in_reverse(&target));
        }
    }
    Some(resolved)
}

fn components_in_reverse(path: &Path) -> Vec<OsString> {
    path.components()
        .filter(|component| *component != Component::CurDir)
        .map(|component| component.as_os_str().to_owned())
        .rev()
        .collect()
}

/// Returns the home folder of the user that wireward runs as.
pub(crate) fn user_home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

/// Returns the home folder of the user called `name`, which is what `~name` stands for.
pub(crate) fn home_of(name: &str) -> Option<PathBuf> {
    let user = nix::unistd::User::from_name(name).ok()??;
    Some(user.dir)
}

/// Returns a path as text, for a format that cannot hold other bytes. The error names the path.
pub(crate) fn utf8(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| {
        let problem = format!("the path {} is not valid UTF-8", path.display());
        io::Error::new(io::ErrorKind::InvalidData, problem)
    })
}

/// Has serde take a path whatever its bytes are, for one of our own processes to read.
pub(crate) mod as_bytes {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(crate) fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

/// Serializes a path that is only shown. Serde's own way fails on a path that is not UTF-8.
pub(crate) fn serialize_lossy<S: serde::Serializer>(
    path: &Path,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_are_followed_as_the_kernel_follows_them() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("a/b")).unwrap();
        symlink("a/b", root.join("deep")).unwrap();
        symlink("./deep/new", root.join("dangling")).unwrap();
        symlink(root.join("dangling"), root.join("a/absolute")).unwrap();
        symlink("loop", root.join("loop")).unwrap();
        for (path, expected) in [
            ("missing/file", Some("missing/file")),
            ("deep/../file", Some("a/file")),
            ("dangling", Some("a/b/new")),
            ("a/absolute/file", Some("a/b/new/file")),
            ("loop/file", None),
        ] {
            assert_eq!(
                follow_links(&root.join(path)),
                expected.map(|expected| root.join(expected)),
                "{path}"
            );
        }
    }
}
