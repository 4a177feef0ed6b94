//! Holding the file tools to the plan of the commands.
//!
//! Kimi must be able to read its own credentials, so no mount can keep those from its tools. These checks do.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::advice::Advice;
use super::confinement::Confinement;
use super::error::SandboxError;
use super::kimi::shared_sources;
use super::limits::Limits;
use super::obstacle::Obstacle;
use super::plan::{Cause, Mount, Plan, ToolFolder};
use crate::call::{Effect, FileAccess, Files, PathContext, ToolCall, effects_of};
use crate::config::Grant;
use crate::os::paths::{follow_links, follow_links_by};
use crate::os::threads::lock;
use crate::policy::Protection;

/// What the sandbox has against a file tool's call.
pub(crate) enum FileToolLimit {
    Refused {
        reason: String,
        /// The config that would lift the limit, if any would.
        config: Option<String>,
    },
    /// The call reads this path in the private home folder, which takes an approval.
    Private(PathBuf),
}

impl FileToolLimit {
    pub fn refused(reason: String) -> Self {
        Self::Refused {
            reason,
            config: None,
        }
    }
}

/// The files as a command sees them just now, but for the secrets that have been granted.
pub(super) struct Sight<'a> {
    confinement: &'a Confinement,
    pub limits: Arc<Limits>,
    pub plan: Arc<Plan>,
    tool_folders: Vec<ToolFolder>,
}

impl Confinement {
    pub(super) fn sight(&self) -> Result<Sight<'_>, SandboxError> {
        let survey = &mut lock(&self.views).survey;
        let limits = self.permissions.current();
        let plan = Plan::new(&survey.look(&limits)?).into();
        Ok(Sight {
            confinement: self,
            limits,
            plan,
            tool_folders: survey.tool_folders.clone(),
        })
    }

    /// Returns the strictest limit that the call meets.
    pub fn limit_on(&self, call: &ToolCall, paths: &PathContext) -> Option<FileToolLimit> {
        let mut accesses = Vec::new();
        for effect in effects_of(call, paths) {
            let (access, path, is_tree) = match effect {
                Effect::File(access, Files::One(path)) => (access, path, false),
                Effect::File(access, Files::Tree(tree)) => (access, tree.root, true),
                _ => continue,
            };
            // Grep leaves `..` to the kernel, so that its path as written may lead elsewhere than its normal form.
            let as_written = call
                .searched_path()
                .map(|text| paths.as_a_shell_reads(text));
            accesses.extend(
                path.before_links
                    .into_iter()
                    .chain(as_written)
                    .map(|spelling| (access, spelling, is_tree)),
            );
        }
        accesses.first()?;
        let sight = match self.sight() {
            Ok(sight) => sight,
            Err(error) => {
                return Some(FileToolLimit::refused(format!(
                    "The sandbox has failed: {error}."
                )));
            }
        };
        let limits = accesses.iter().filter_map(|(access, spelling, is_tree)| {
            sight.limit_on_spelling(*access, spelling, *is_tree)
        });
        limits.min_by_key(|limit| matches!(limit, FileToolLimit::Private(_)))
    }

    /// Returns the file on which wireward must carry out an allowed access to a real path, or else the reason not to.
    pub fn admit(&self, access: FileAccess, real: &Path) -> io::Result<PathBuf> {
        let sight = self.sight().map_err(io::Error::other)?;
        match sight.limit_on(access, real) {
            Some(FileToolLimit::Refused { reason, .. }) => {
                Err(io::Error::new(io::ErrorKind::PermissionDenied, reason))
            }
            _ => Ok(sight.outside_path(real)),
        }
    }
}

impl Sight<'_> {
    fn limit_on_spelling(
        &self,
        access: FileAccess,
        path: &Path,
        is_tree: bool,
    ) -> Option<FileToolLimit> {
        let limits = &self.limits;
        let mut passes_proc = false;
        let real = follow_links_by(path, |step| {
            passes_proc |= step.starts_with("/proc");
            self.outside_path(step).read_link().ok()
        })?;
        let is_above_credentials = limits.kimi_folders.is_above_credentials(&real)
            || limits
                .credential_files
                .iter()
                .any(|file| file.starts_with(&real));
        if passes_proc || (is_tree && is_above_credentials && self.outside_path(&real) == real) {
            return Some(FileToolLimit::refused(format!(
                "The sandbox keeps file tools from {}, through which Kimi's credentials could be \
                 read. Use a command, or name a smaller folder.",
                path.display()
            )));
        }
        match self.limit_on(access, &real)? {
            FileToolLimit::Private(_) => Some(FileToolLimit::Private(path.into())),
            refused => Some(refused),
        }
    }

    fn tool_folder_of(&self, path: &Path) -> Option<&ToolFolder> {
        let (top, Mount::Private { .. }, _) = self.plan.covering(path)? else {
            return None;
        };
        self.tool_folders.iter().find(|folder| folder.path == top)
    }

    /// Returns the path that a file in the sandbox has outside it. That differs in `/tmp`, and where a command has
    /// written to a tool's folder.
    fn outside_path(&self, path: &Path) -> PathBuf {
        let Some((top, Mount::Private { source, .. }, _)) = self.plan.covering(path) else {
            return path.to_owned();
        };
        let inner = path.strip_prefix(top).unwrap_or(path);
        match self
            .tool_folder_of(path)
            .map(|folder| folder.changes.join(inner))
        {
            Some(changed) if changed.symlink_metadata().is_ok_and(|own| !own.is_dir()) => changed,
            Some(_) => path.to_owned(),
            None => source.join(inner),
        }
    }

    fn limit_on(&self, access: FileAccess, real: &Path) -> Option<FileToolLimit> {
        let limits = &self.limits;
        let kimis = &limits.kimi_folders;
        let is_write = access != FileAccess::Read;
        let refuse = |obstacle: Obstacle| {
            let mut advice = Advice::about(&obstacle, limits, &self.plan, "");
            advice.is_file = true;
            advice
                .grant
                .take_if(|grant| matches!(grant, Grant::Secret { .. }));
            Some(FileToolLimit::Refused {
                reason: advice.text(self.confinement.permissions.asks()),
                config: advice.config(),
            })
        };
        if kimis.is_plan(real)
            || (self.plan.is_private(real) && self.tool_folder_of(real).is_none())
        {
            return None;
        }
        let is_credential = kimis.holds_credentials(real)
            || kimis.is_linked_credential(real)
            || real.starts_with("/proc");
        if is_credential {
            return refuse(Obstacle::Hidden(real.into(), Cause::Guard));
        }
        // The plan has only what exists, and a file tool may be about to create a file.
        match limits.protection(real, real.is_dir()) {
            Protection::ReadDenied => return refuse(Obstacle::Hidden(real.into(), Cause::Rule)),
            Protection::WriteDenied if is_write => {
                return refuse(Obstacle::ReadOnly(real.into(), Cause::Rule));
            }
            _ => {}
        }
        let control_paths = if is_write {
            lock(&self.confinement.views).survey.control_paths(limits)
        } else {
            Vec::new()
        };
        if let Some(control) = control_paths
            .iter()
            .filter_map(|path| follow_links(path))
            .find(|control| real.starts_with(control))
        {
            return refuse(Obstacle::ReadOnly(control, Cause::Control));
        }
        if let Some(folder) = self.tool_folder_of(real) {
            return self.limit_in_tool_folder(folder, is_write, real);
        }
        match Obstacle::at(&self.plan, real, is_write)? {
            // A person who says yes to an edit expects it to work.
            Obstacle::ReadOnly(_, Cause::Rule) if limits.is_in_writable_folder(real) => None,
            // Kimi keeps there what it has the model read, such as a command's long output.
            Obstacle::Hidden(_, Cause::Guard) if kimis.contains(real) && !is_write => None,
            Obstacle::Hidden(_, Cause::PrivateHome) => {
                real.exists().then(|| FileToolLimit::Private(real.into()))
            }
            obstacle => refuse(obstacle),
        }
    }

    fn limit_in_tool_folder(
        &self,
        folder: &ToolFolder,
        is_write: bool,
        real: &Path,
    ) -> Option<FileToolLimit> {
        let is_shared = || {
            shared_sources(&self.tool_folders)
                .iter()
                .any(|(path, _)| real.starts_with(path))
        };
        let is_changed = self.outside_path(real) != real;
        if is_write || (is_changed && !is_shared()) {
            let reason = format!(
                "{} lies in the commands' private copy of {}. Use a command.",
                real.display(),
                folder.path.display()
            );
            return Some(FileToolLimit::refused(reason));
        }
        (!folder.is_warm && real.exists()).then(|| FileToolLimit::Private(real.into()))
    }
}
