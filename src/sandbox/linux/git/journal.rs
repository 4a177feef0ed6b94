//! What one git command has changed, in such a form that it can be taken back.
//!
//! A command may be changing the same folders meanwhile, so no link is followed.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use tempfile::TempDir;

use crate::os::folder::Status;
use crate::sandbox::linux::file_call::{Action, FileCall, place_of};

/// Each is noted before its call is made, and must do no harm if that call has failed.
enum Step {
    Created,
    RemovedFolder {
        mode: u32,
    },
    /// The journal's folder has the old file under this name.
    Replaced {
        saved: PathBuf,
    },
    Grew {
        length: u64,
    },
    Moved {
        from: PathBuf,
    },
    ChangedMode {
        mode: u32,
    },
}

pub(super) struct Journal {
    scratch: PathBuf,
    /// This is made when the first file is saved.
    folder: Option<TempDir>,
    steps: Vec<(PathBuf, Step)>,
    /// The first thing that could not be noted.
    failure: Option<io::Error>,
}

impl Journal {
    pub fn new(scratch: &Path) -> Self {
        Self {
            scratch: scratch.into(),
            folder: None,
            steps: Vec::new(),
            failure: None,
        }
    }

    pub fn note(&mut self, call: &FileCall) {
        if let Err(error) = self.try_note(call) {
            self.failure.get_or_insert(error);
        }
    }

    fn try_note(&mut self, call: &FileCall) -> io::Result<()> {
        let path = &call.path;
        let step = match (&call.action, Status::of_path(path).ok()) {
            (
                Action::Open { .. } | Action::MakeFolder(_) | Action::Link(_) | Action::HardLink,
                None,
            ) => Some(Step::Created),
            (Action::RemoveFolder, Some(old)) if old.kind.is_dir() => {
                Some(Step::RemovedFolder { mode: old.mode })
            }
            (Action::SetMode(_), Some(old)) => Some(Step::ChangedMode { mode: old.mode }),
            (Action::Open { flags, .. }, Some(old))
                if old.kind.is_file() && !flags.contains(OFlags::EXCL) =>
            {
                let only_appends = flags.contains(OFlags::APPEND) && !flags.contains(OFlags::TRUNC);
                Some(if only_appends {
                    Step::Grew { length: old.size }
                } else {
                    self.save(path, false)?
                })
            }
            (Action::Remove | Action::Replace { .. }, Some(old)) if !old.kind.is_dir() => {
                Some(self.save(path, true)?)
            }
            _ => None,
        };
        let moved = call
            .source()
            .filter(|from| Status::of_path(from).is_ok())
            .map(|from| Step::Moved { from: from.into() });
        self.steps.extend(
            step.into_iter()
                .chain(moved)
                .map(|step| (path.clone(), step)),
        );
        Ok(())
    }

    /// A file that is about to lose its name needs only another one.
    fn save(&mut self, path: &Path, may_link: bool) -> io::Result<Step> {
        let own = match &self.folder {
            Some(folder) => folder,
            None => self.folder.insert(tempfile::tempdir_in(&self.scratch)?),
        };
        let saved = own.path().join(self.steps.len().to_string());
        let (folder, name) = place_of(path)?;
        if !may_link || fs::linkat(folder, name, CWD, &saved, AtFlags::empty()).is_err() {
            copy(path, &saved)?;
        }
        Ok(Step::Replaced { saved })
    }

    /// Takes back as much as it can, and returns the first error.
    pub fn take_back(&mut self) -> io::Result<()> {
        let results = Vec::from_iter(
            self.steps
                .drain(..)
                .rev()
                .map(|(path, step)| undo(&path, step)),
        );
        self.failure
            .take()
            .map(Err)
            .into_iter()
            .chain(results)
            .collect()
    }
}

fn undo(path: &Path, step: Step) -> io::Result<()> {
    let make = |path: &Path, action| {
        FileCall {
            path: path.into(),
            action,
        }
        .carry_out()
    };
    let result = match step {
        Step::Created => make(path, Action::Remove)
            .or_else(|_| make(path, Action::RemoveFolder))
            .map(drop),
        Step::RemovedFolder { mode } => {
            make(path, Action::MakeFolder(Mode::from_raw_mode(mode))).map(drop)
        }
        Step::ChangedMode { mode } => {
            make(path, Action::SetMode(Mode::from_raw_mode(mode))).map(drop)
        }
        Step::Moved { from } => make(
            &from,
            Action::Replace {
                from: path.into(),
                flags: RenameFlags::NOREPLACE,
            },
        )
        .map(drop),
        Step::Grew { length } => make(
            path,
            Action::Open {
                flags: OFlags::WRONLY,
                mode: Mode::empty(),
            },
        )
        .and_then(|file| file.map_or(Ok(()), |file| file.set_len(length))),
        Step::Replaced { saved } => {
            // The journal may lie on another file system.
            return make(
                path,
                Action::Replace {
                    from: saved.clone(),
                    flags: RenameFlags::empty(),
                },
            )
            .map(drop)
            .or_else(|_| {
                _ = make(path, Action::Remove);
                copy(&saved, path)
            });
        }
    };
    // These say that the call had failed, or that a hook has put something into a new folder.
    result.or_else(|error| match Errno::from_io_error(&error) {
        Some(Errno::NOENT | Errno::EXIST | Errno::NOTEMPTY | Errno::NOTDIR) => Ok(()),
        _ => Err(error),
    })
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let ((old_folder, old_name), (folder, name)) = (place_of(from)?, place_of(to)?);
    if let Ok(target) = fs::readlinkat(&old_folder, old_name, Vec::new()) {
        return Ok(fs::symlinkat(target, folder, name)?);
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let mut old = File::from(fs::openat(old_folder, old_name, flags, Mode::empty())?);
    let mut new = File::from(fs::openat(
        folder,
        name,
        flags | OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
        Mode::RUSR,
    )?);
    io::copy(&mut old, &mut new)?;
    let metadata = old.metadata()?;
    new.set_permissions(metadata.permissions())?;
    new.set_modified(metadata.modified()?)
}
