//! Judging a command's write to a guarded git folder.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{self, MemfdFlags, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use crate::os::files::{is_absent, read_text};
use crate::os::folder::Status;
use crate::sandbox::git::names::{DRAFT, Name, classify};
use crate::sandbox::git::program::Git;
use crate::sandbox::git::settings::{self, Change, MAX_CONFIG_BYTES, Verdict, is_in_reach};
use crate::sandbox::linux::file_call::{Action, FileCall, place_of};
use crate::sandbox::terms::Terms;

/// How the daemon makes a write.
pub(super) enum Making {
    AsItIs,
    /// The command may still have the vetted file open, so its text goes into a new one.
    ConfigFrom(Vec<u8>),
    /// The daemon writes the pointer itself, and the command writes into nothing.
    CommonDir,
    /// There is nothing to remove. The kernel would say that the mount is read-only, which git takes for a failure.
    Missing,
}

pub(super) enum Judgement {
    Make(Making),
    /// The call is left to fail at the read-only mount, which git can cope with.
    Leave,
    /// This reads on from "because it would".
    Refuse(String),
    /// A person may allow this change.
    Ask(String, Making),
}

#[derive(Default)]
pub(super) struct GitFolderJudge {
    /// The configs that this command has created, in which it may say what kind of repository it is.
    new_configs: HashSet<PathBuf>,
}

impl GitFolderJudge {
    pub fn judge(&mut self, call: &FileCall, top: &Path, terms: &Terms) -> Judgement {
        let name_of = |path: &Path| Some(classify(path.strip_prefix(top).ok()?));
        let refuse = || {
            Judgement::Refuse(format!(
                "change {}, which decides what git runs",
                call.path.display()
            ))
        };
        let is_served = |path: &Path| {
            let first = path
                .strip_prefix(top)
                .ok()
                .and_then(|inner| inner.iter().next());
            // A bare repository may hold work trees.
            let is_in_work_tree = first.is_none_or(|name| top.join(name).join(".git").exists());
            let is_closed = terms
                .plan
                .repositories
                .closed
                .iter()
                .any(|own| path.starts_with(own));
            terms.plan.guarded_git_folder_of(path) == Some(top) && !is_in_work_tree && !is_closed
        };
        if !call.paths().all(is_served) {
            return Judgement::Leave;
        }
        let old = Status::of_path(&call.path).ok();
        match (&call.action, name_of(&call.path).unwrap_or(Name::Refused)) {
            (Action::Remove | Action::RemoveFolder, _) if old.is_none() => {
                Judgement::Make(Making::Missing)
            }
            (Action::Remove | Action::RemoveFolder, _)
                if is_of_unseen_worktree(&call.path, top, terms) =>
            {
                Judgement::Leave
            }
            // Git renames where it cannot link.
            (Action::HardLink, _) => Judgement::Leave,
            (Action::MakeFolder(_), _) if old.is_some() => Judgement::Leave,
            (_, Name::Refused) => refuse(),
            (Action::MakeFolder(_) | Action::RemoveFolder, _) => Judgement::Make(Making::AsItIs),
            // A whole folder, or a link, could bring any name with it.
            (Action::Replace { from, .. }, _)
                if name_of(from) != Some(Name::Free)
                    || Status::of_path(from).is_ok_and(|own| !own.kind.is_file()) =>
            {
                refuse()
            }
            (Action::Replace { from, .. }, Name::Config) => {
                self.vet(from, &call.path, terms).unwrap_or_else(|error| {
                    Judgement::Refuse(format!("write a config that cannot be checked ({error})"))
                })
            }
            // Git tries whether the file system has links in this way.
            (Action::Link(target), Name::Free)
                if target == Path::new("testing") && is_probe(&call.path) =>
            {
                Judgement::Make(Making::AsItIs)
            }
            (Action::Link(_), _) => Judgement::Leave,
            // A local clone shares its objects with another repository.
            (Action::Open { .. }, Name::Free)
                if old.is_some_and(|own| own.links > 1)
                    && call.path.iter().any(|name| name == "objects") =>
            {
                Judgement::Leave
            }
            (Action::SetMode(_), _) if call.path == top.join("hooks") => refuse(),
            (_, Name::Free)
            | (Action::SetMode(_), Name::Config)
            | (Action::Remove, Name::CommonDir) => Judgement::Make(Making::AsItIs),
            (Action::Remove, Name::Config)
                if self.new_configs.contains(&call.path)
                    || call.path.starts_with(top.join("worktrees")) =>
            {
                Judgement::Make(Making::AsItIs)
            }
            (Action::Open { .. }, Name::CommonDir) => Judgement::Make(Making::CommonDir),
            _ => refuse(),
        }
    }

    fn vet(&mut self, draft: &Path, config: &Path, terms: &Terms) -> io::Result<Judgement> {
        let git = Git::find(&terms.limits)
            .ok_or_else(|| io::Error::other("there is no git outside the sandbox"))?;
        let old = match read_config(config) {
            Err(error) if is_absent(&error) => {
                self.new_configs
                    .extend(config.ends_with("config").then(|| config.to_owned()));
                Vec::new()
            }
            text => settings::read(&git, &text?)?,
        };
        let text = read_config(draft)?;
        let change = Change {
            old: &old,
            new: &settings::read(&git, &text)?,
            git_dir: config.parent().unwrap_or(config),
            is_new: self.new_configs.contains(config),
            is_writable: &|path| is_in_reach(path, &terms.limits),
        };
        Ok(match change.judge() {
            Verdict::Harmless => Judgement::Make(Making::ConfigFrom(text)),
            Verdict::ChangesRemotes(change) => Judgement::Ask(change, Making::ConfigFrom(text)),
            Verdict::Unsafe(key) => Judgement::Refuse(format!(
                "change `{key}` in git's config, which is not known to be harmless"
            )),
        })
    }
}

impl Making {
    /// An `open` returns its file.
    pub fn carry_out(self, call: &FileCall) -> io::Result<Option<File>> {
        match self {
            Self::AsItIs => call.carry_out(),
            Self::Missing => Err(Errno::NOENT.into()),
            Self::ConfigFrom(text) => {
                let draft = call.source().ok_or(io::ErrorKind::InvalidInput)?;
                put_in_place(&call.path, &text, Status::of_path(draft)?.mode)?;
                FileCall {
                    path: draft.into(),
                    action: Action::Remove,
                }
                .carry_out()
            }
            Self::CommonDir => {
                put_in_place(&call.path, b"../..\n", 0o644)?;
                Ok(Some(
                    fs::memfd_create("commondir", MemfdFlags::CLOEXEC)?.into(),
                ))
            }
        }
    }
}

/// The file is written under a name that the rules refuse to commands, so that none can open it meanwhile.
fn put_in_place(path: &Path, text: &[u8], mode: u32) -> io::Result<()> {
    let draft = path.with_file_name(DRAFT);
    let make = |path: &Path, action| {
        FileCall {
            path: path.into(),
            action,
        }
        .carry_out()
    };
    _ = make(&draft, Action::Remove);
    let file = make(
        &draft,
        Action::Open {
            flags: OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL,
            mode: Mode::RUSR,
        },
    )?;
    let mut file = file.ok_or(io::ErrorKind::InvalidInput)?;
    file.write_all(text)?;
    fs::fchmod(file, Mode::from_raw_mode(mode))?;
    make(
        path,
        Action::Replace {
            from: draft,
            flags: RenameFlags::empty(),
        },
    )
    .map(drop)
}

fn read_config(path: &Path) -> io::Result<Vec<u8>> {
    let (folder, name) = place_of(path)?;
    let file = File::from(fs::openat(
        folder,
        name,
        OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?);
    let mut text = Vec::new();
    let size = file.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut text)?;
    if size as u64 > MAX_CONFIG_BYTES {
        Err(io::ErrorKind::FileTooLarge.into())
    } else {
        Ok(text)
    }
}

fn is_probe(path: &Path) -> bool {
    path.file_name().is_some_and(|name| {
        name.len() == "tXXXXXX".len()
            && name.as_encoded_bytes().starts_with(b"t")
            && name != "testing"
    })
}

/// To a command, a worktree in the private home folder seems to be gone, so `git worktree prune` would drop its index.
fn is_of_unseen_worktree(path: &Path, top: &Path, terms: &Terms) -> bool {
    let worktrees = top.join("worktrees");
    let Some(name) = path
        .strip_prefix(&worktrees)
        .ok()
        .and_then(|inner| inner.iter().next())
    else {
        return false;
    };
    let folder = worktrees.join(name);
    let dot_git = read_text(&folder.join("gitdir"))
        .ok()
        .and_then(|text| folder.join(text.trim_end()).canonicalize().ok());
    let is_unseen = dot_git
        .as_deref()
        .and_then(Path::parent)
        .is_some_and(|work_tree| !terms.plan.is_writable(work_tree));
    is_unseen
        && !terms
            .limits
            .root()
            .starts_with(dot_git.as_deref().and_then(Path::parent).unwrap_or(top))
        && path.extension().is_none_or(|own| own != "lock")
}
