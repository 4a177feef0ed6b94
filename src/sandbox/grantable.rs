//! Which grant would give what is asked for, and what is never granted.

use std::path::Path;

use super::limits::Limits;
use super::plan::{Access, Cause, Mount, Plan};
use crate::call::FileAccess;
use crate::config::Grant;
use crate::policy::{Protection, is_control_path};

/// Each reads on from the path and "cannot be granted, because".
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum NeverGranted {
    #[error("a `deny` rule covers it")]
    Denied,
    #[error("it holds wireward's state or Kimi's credentials")]
    Guarded,
    #[error("it decides what git, Kimi or a hook runs")]
    Control,
    #[error("it holds too much; name a folder inside it")]
    TooWide,
    #[error("it belongs to the kernel")]
    Kernel,
    #[error("it holds secrets; ask to read one file")]
    Secret,
    #[error("it does not exist")]
    Missing,
    #[error("the sandbox would fail: {0}")]
    Unusable(String),
}

/// Returns `None` if commands can do that already. The path must be real.
pub(super) fn grant_for(
    limits: &Limits,
    plan: &Plan,
    path: &Path,
    is_write: bool,
) -> Result<Option<Grant>, NeverGranted> {
    let is_denied = |access| {
        limits
            .policy
            .has_rule_against(access, path, &limits.workspace)
    };
    let needed = if is_write {
        Access::Writable
    } else {
        Access::ReadOnly
    };
    // A missing path may become a folder, and a rule for a file covers a folder of that name too.
    let is_kept_missing =
        is_write && plan.is_writable(path) && limits.keeps_from_creating(path, true);
    if plan.access(path) <= needed && !path.starts_with("/proc") && !is_kept_missing {
        return Ok(None);
    }
    if limits.is_guarded(path) {
        return Err(NeverGranted::Guarded);
    }
    if is_denied(FileAccess::Read) || (is_write && is_denied(FileAccess::Write)) {
        return Err(NeverGranted::Denied);
    }
    if path.starts_with("/proc") || path.starts_with("/sys") {
        return Err(NeverGranted::Kernel);
    }
    if limits.is_too_wide(path) || ["/dev", "/run"].iter().any(|own| path == Path::new(own)) {
        return Err(NeverGranted::TooWide);
    }
    let is_masked = matches!(
        plan.covering(path),
        Some((_, Mount::Mask(_), Cause::Rule) | (_, Mount::Text(_), Cause::PrivateHome))
    );
    let is_secret = is_masked || limits.is_denied(path, path.is_dir());
    let path = path.to_owned();
    if !is_write {
        return match (is_secret, path.is_file()) {
            _ if !path.exists() => Err(NeverGranted::Missing),
            (true, true) => Ok(Some(Grant::Secret { path })),
            (true, false) => Err(NeverGranted::Secret),
            (false, _) => Ok(Some(Grant::Read { path })),
        };
    }
    match plan.covering(&path) {
        _ if is_secret => Err(NeverGranted::Secret),
        _ if is_kept_missing => match limits.protection(&path, true) {
            Protection::WriteAsks => Ok(Some(Grant::Protected { path })),
            _ => Err(NeverGranted::Denied),
        },
        Some((.., Cause::Control)) => Err(NeverGranted::Control),
        Some((top, _, Cause::Rule))
            if is_control_path(top) && !limits.projects().any(|own| top.starts_with(own)) =>
        {
            Err(NeverGranted::Control)
        }
        Some((top, _, Cause::Rule)) if limits.is_in_writable_folder(top) => {
            Ok(Some(Grant::Protected { path: top.into() }))
        }
        _ if is_control_path(&path) || limits.outer_controls().any(|own| path.starts_with(own)) => {
            Err(NeverGranted::Control)
        }
        _ if limits.outer_controls().any(|own| own.starts_with(&path)) => {
            Err(NeverGranted::TooWide)
        }
        _ => Ok(Some(Grant::Write { path })),
    }
}
