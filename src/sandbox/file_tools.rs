//! Holding the file tools to the limits of the commands.
//!
//! Kimi must be able to read its own credentials, so no mount can keep those from its tools. These checks do.

use std::io;
use std::path::{Path, PathBuf};

use super::confinement::Confinement;
use super::mounts::{TEMP_FOLDER, top_in_temp_folder};
use crate::call::{Effect, FileAccess, Files, PathContext, ToolCall, effects_of};
use crate::os::paths::{canonical_or_same, follow_links, follow_links_by};
use crate::os::threads::lock;
use crate::policy::Protection;

impl Confinement {
    /// Says why a file tool's call must not run, if it must not.
    pub fn refusal_of(&self, call: &ToolCall, paths: &PathContext) -> Option<String> {
        effects_of(call, paths).iter().find_map(|effect| {
            let (access, path, is_tree) = match effect {
                Effect::File(access, Files::One(path)) => (*access, path, false),
                Effect::File(access, Files::Tree(tree)) => (*access, &tree.root, true),
                _ => return None,
            };
            // Grep leaves `..` to the kernel, so that its path as written may lead elsewhere than its normal form.
            let as_written = call
                .searched_path()
                .map(|text| paths.as_a_shell_reads(text));
            path.before_links
                .iter()
                .chain(&as_written)
                .find_map(|spelling| self.refusal_of_spelling(access, spelling, is_tree))
        })
    }

    fn refusal_of_spelling(
        &self,
        access: FileAccess,
        path: &Path,
        is_tree: bool,
    ) -> Option<String> {
        let mut passes_proc = false;
        let real = follow_links_by(path, |step| {
            passes_proc |= step.starts_with("/proc");
            self.outside_path(step).read_link().ok()
        })?;
        let reaches_credentials = is_tree
            && (self.limits.kimi_folders.is_above_credentials(&real)
                || self
                    .limits
                    .credential_files
                    .iter()
                    .any(|file| file.starts_with(&real)));
        if passes_proc || (reaches_credentials && self.outside_path(&real) == real) {
            return Some(format!(
                "The sandbox keeps file tools from {}, through which Kimi's credentials could be \
                 read. Use a command, or name a smaller folder.",
                path.display()
            ));
        }
        self.refusal(access, &real)
    }

    /// Returns the file on which wireward must carry out an access to a real path, or else the reason not to.
    pub fn admit(&self, access: FileAccess, real: &Path) -> io::Result<PathBuf> {
        match self.refusal(access, real) {
            Some(reason) => Err(io::Error::new(io::ErrorKind::PermissionDenied, reason)),
            None => Ok(self.outside_path(real)),
        }
    }

    /// Returns the path that a file in the sandbox has outside it. That differs only in `/tmp`.
    fn outside_path(&self, path: &Path) -> PathBuf {
        let limits = &self.limits;
        let state = canonical_or_same(limits.home.state_dir());
        let mut known = limits
            .writable
            .iter()
            .map(PathBuf::as_path)
            .chain(limits.kimi_folders.homes())
            .chain([state.as_path()]);
        let is_shared =
            known.any(|folder| top_in_temp_folder(folder).is_some_and(|top| path.starts_with(top)));
        match path.strip_prefix(TEMP_FOLDER) {
            Ok(inner) if !is_shared => canonical_or_same(&self.temp_folder()).join(inner),
            _ => path.to_owned(),
        }
    }

    fn refusal(&self, access: FileAccess, real: &Path) -> Option<String> {
        let limits = &self.limits;
        let kimis = &limits.kimi_folders;
        if self.outside_path(real) != real || kimis.is_plan(real) {
            return None;
        }
        let shown = real.display();
        let protection = limits
            .policy
            .protection(real, real.is_dir(), &limits.workspace);
        let is_state = real.starts_with(canonical_or_same(limits.home.state_dir()))
            && !limits
                .workspace
                .root
                .starts_with(canonical_or_same(limits.home.state_dir()));
        let is_credential = kimis.holds_credentials(real)
            || kimis.is_linked_credential(real)
            || limits.credential_files.iter().any(|file| file == real)
            || real.starts_with("/proc");
        if is_credential
            || protection == Protection::ReadDenied
            || (is_state && !kimis.contains(real))
        {
            return Some(format!(
                "The sandbox hides {shown}, because a rule denies reading it, or it holds credentials or wireward's own state."
            ));
        }
        if access == FileAccess::Read {
            return None;
        }
        if !limits.is_in_writable_folder(real) {
            let folder = real.parent().unwrap_or(real);
            return Some(format!(
                "In the sandbox, only the project and /tmp can be written, and {shown} is in neither. To allow \
                 it, the user can add `write = [{folder:?}]` under [sandbox]."
            ));
        }
        let control_paths = lock(&self.view).control_paths(limits);
        let is_control = control_paths
            .iter()
            .filter_map(|control| follow_links(&control.path))
            .any(|control| real.starts_with(control));
        if is_control || kimis.contains(real) || protection == Protection::WriteDenied {
            return Some(format!(
                "The sandbox keeps {shown} read-only, because a rule protects it or it decides what \
                 git, Kimi or a hook runs. Ask the user to change it."
            ));
        }
        None
    }
}
