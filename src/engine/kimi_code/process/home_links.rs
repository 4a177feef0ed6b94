//! A home made of links to the user's `KIMI_CODE_HOME`, and the way back for what is stored in it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::os::files::{create_private_dir, entries, lock_within};
use crate::os::paths::canonical_or_same;

/// These are made in the real home first, so that what Kimi puts there is shared at once. That includes
/// a refreshed login.
const SHARED_FOLDERS: [&str; 7] = [
    "sessions",
    "credentials",
    "oauth",
    "blobs",
    "bin",
    "logs",
    "file-history",
];

/// These are neither linked nor kept. They are indexes with paths into the home that Kimi sees.
const PRIVATE_ENTRIES: [&str; 4] = [
    "plugins/installed.json",
    "cache/query-store",
    "workspaces.json",
    "session_index.jsonl",
];

/// These are real folders of links, because they have private entries.
const MIXED_FOLDERS: [&str; 2] = ["plugins", "cache"];

const HOME: &str = "home";

/// The name of a link to the user's home. Its age is that of the linked home.
const REAL_HOME: &str = "real-home";

/// Dropping this moves what is new into the user's home. After a crash, the next start does.
pub(crate) struct LinkedHome {
    folder: PathBuf,
    /// The lock on the folder tells other processes that its owner is alive.
    _owner_lock: File,
}

impl LinkedHome {
    /// The same `parent` and `name` give the same path, so that paths in a session's history stay valid. While that is in
    /// use, the name gets a number.
    pub fn create(parent: &Path, name: &str, real_home: &Path) -> io::Result<Self> {
        create_private_dir(parent)?;
        let parent_lock = File::open(parent)?;
        lock_within(&parent_lock, Duration::from_secs(5))?;
        for folder in entries(parent) {
            if File::open(&folder).is_ok_and(|owner_lock| owner_lock.try_lock().is_ok()) {
                dissolve(&folder);
            }
        }
        let is_in_use = |folder: &Path| {
            File::open(folder).is_ok_and(|owner_lock| owner_lock.try_lock().is_err())
        };
        let (mut folder, mut number) = (parent.join(name), 1);
        while is_in_use(&folder) {
            number += 1;
            folder = parent.join(format!("{name}-{number}"));
        }
        create_private_dir(&folder)?;
        let owner_lock = File::open(&folder)?;
        lock_within(&owner_lock, Duration::from_secs(5))?;
        // Closing the file is not enough, because a child between fork and exec would keep the lock.
        parent_lock.unlock()?;

        for name in SHARED_FOLDERS {
            create_private_dir(&real_home.join(name))?;
        }
        link_unless_taken(real_home, &folder.join(REAL_HOME))?;
        link_entries(real_home, &folder.join(HOME), Path::new(""))?;
        Ok(Self {
            folder,
            _owner_lock: owner_lock,
        })
    }

    /// Returns the folder around the home, which may hold other things that need a lasting path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(HOME)
    }
}

impl Drop for LinkedHome {
    fn drop(&mut self) {
        dissolve(&self.folder);
    }
}

fn is_among(names: &[&str], relative: &Path) -> bool {
    names.iter().any(|name| relative == Path::new(name))
}

fn link_entries(real_home: &Path, home: &Path, relative: &Path) -> io::Result<()> {
    create_private_dir(&home.join(relative))?;
    for target in entries(&real_home.join(relative)) {
        let entry = relative.join(target.file_name().unwrap_or_default());
        if is_among(&MIXED_FOLDERS, &entry) {
            link_entries(real_home, home, &entry)?;
        } else if !is_among(&PRIVATE_ENTRIES, &entry) {
            link_unless_taken(&target, &home.join(entry))?;
        }
    }
    Ok(())
}

/// The name is taken if an earlier run could not move everything out.
fn link_unless_taken(target: &Path, link: &Path) -> io::Result<()> {
    match symlink(target, link) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        linked => linked,
    }
}

/// Moves what is new into the user's home, and then removes the folder. On an error the folder stays.
fn dissolve(folder: &Path) {
    let dissolved = || {
        let link = folder.join(REAL_HOME);
        if let Ok(real_home) = link.read_link() {
            let way_back = WayBack {
                home: folder.join(HOME),
                real_home,
                linked_at: link.symlink_metadata()?.modified()?,
            };
            way_back.move_entries(Path::new(""))?;
        }
        fs::remove_dir_all(folder)
    };
    if let Err(error) = dissolved()
        && folder.exists()
    {
        tracing::warn!(
            "what Kimi Code stored in {} cannot be moved to its home, so it stays there: {error}",
            folder.display()
        );
    }
}

struct WayBack {
    home: PathBuf,
    real_home: PathBuf,
    linked_at: SystemTime,
}

impl WayBack {
    fn move_entries(&self, relative: &Path) -> io::Result<()> {
        for source in entries(&self.home.join(relative)) {
            let entry = relative.join(source.file_name().unwrap_or_default());
            let destination = self.real_home.join(&entry);
            let is_our_link = source.read_link().is_ok_and(|target| target == destination);
            if is_our_link || is_among(&PRIVATE_ENTRIES, &entry) {
                continue;
            }
            if source.symlink_metadata()?.is_dir() {
                if !is_among(&MIXED_FOLDERS, &entry) {
                    create_private_dir(&destination)?;
                }
                self.move_entries(&entry)?;
            } else {
                // The user's file may be a link into a repository of dotfiles, which must stay one.
                self.move_file(&source, canonical_or_same(&destination))?;
            }
        }
        Ok(())
    }

    fn move_file(&self, source: &Path, mut destination: PathBuf) -> io::Result<()> {
        let last_change = destination
            .symlink_metadata()
            .and_then(|theirs| theirs.modified());
        // If someone else has written the same file meanwhile, both versions are kept.
        if last_change.is_ok_and(|changed| changed > self.linked_at) {
            if fs::read(source).ok() == fs::read(&destination).ok() {
                return Ok(());
            }
            destination.add_extension(format!(
                "wireward-{}",
                &uuid::Uuid::new_v4().to_string()[..8]
            ));
        }
        create_private_dir(destination.parent().unwrap_or(&self.real_home))?;
        match fs::rename(source, &destination) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                fs::copy(source, destination).map(drop)
            }
            renamed => renamed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::files::replace_private;

    #[test]
    fn what_is_new_or_replaced_goes_back_and_a_clash_keeps_both() {
        let root = tempfile::tempdir().unwrap();
        let real = root.path().join("real");
        replace_private(&real.join("config.toml"), "old").unwrap();
        replace_private(&real.join("plugins/installed.json"), "theirs").unwrap();
        let linked = LinkedHome::create(&root.path().join("homes"), "a", &real).unwrap();
        for name in [
            "config.toml",
            "diary/turns",
            "plugins/data/x",
            "plugins/installed.json",
            "clash",
        ] {
            replace_private(&linked.path().join(name), "new").unwrap();
        }
        replace_private(&real.join("clash"), "theirs").unwrap();
        File::open(real.join("clash"))
            .unwrap()
            .set_modified(SystemTime::now() + Duration::from_secs(9))
            .unwrap();
        drop(linked);

        let read = |name| fs::read_to_string(real.join(name)).unwrap();
        assert_eq!(
            ["config.toml", "diary/turns", "plugins/data/x"].map(read),
            ["new"; 3]
        );
        assert_eq!(["plugins/installed.json", "clash"].map(read), ["theirs"; 2]);
        let ours = entries(&real)
            .find(|path| path.to_string_lossy().contains("clash.wireward-"))
            .unwrap();
        assert_eq!(fs::read_to_string(ours).unwrap(), "new");
        assert_eq!(entries(&root.path().join("homes")).count(), 0);
    }
}
