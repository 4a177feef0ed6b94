//! What the listener does about a write that has nothing to do with git.

use std::io;
use std::path::PathBuf;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::call::Call;
use super::file_call::{Action, FileCall};
use crate::os::package_files::{is_in_package, part_from_store};
use crate::os::paths::follow_links;
use crate::sandbox::activity::Activity;
use crate::sandbox::obstacle::Obstacle;
use crate::sandbox::plan::Cause;
use crate::sandbox::terms::Terms;

/// A read-only mount of the store does not stop a write through a file's other name.
pub(super) fn spare_package_store(write: &FileCall, terms: &Terms) -> io::Result<()> {
    let changes_file =
        matches!(write.action, Action::Open { flags, .. } if !flags.contains(OFlags::EXCL));
    if !changes_file || !is_in_package(&write.path) {
        return Ok(());
    }
    let is_real = |path: &PathBuf| {
        terms.limits.is_in_writable_folder(path)
            && terms.plan.is_writable(path)
            && !terms.plan.is_private(path)
    };
    follow_links(&write.path)
        .filter(is_real)
        .map_or(Ok(()), |real| part_from_store(&real))
}

/// Only what exists can be made read-only, so this is what keeps a command from creating a path that a rule protects.
pub(super) fn serve_outside_git(call: Call, write: &FileCall, terms: &Terms, activity: &Activity) {
    let may_be_refused = terms.limits.policy.has_write_rules();
    let is_folder = match &write.action {
        _ if !may_be_refused => return call.proceed(),
        Action::Remove | Action::RemoveFolder | Action::SetMode(_) | Action::SetTimes(_) => {
            return call.proceed();
        }
        Action::Replace { from, .. } => from.is_dir(),
        action => matches!(action, Action::MakeFolder(_)),
    };
    let is_refused = |real: &PathBuf| {
        terms.plan.is_writable(real) && terms.limits.keeps_from_creating(real, is_folder)
    };
    match follow_links(&write.path).filter(is_refused) {
        Some(real) => {
            activity.meets(Obstacle::ReadOnly(real, Cause::Rule));
            call.finish(Err(Errno::ROFS.into()));
        }
        None => call.proceed(),
    }
}
