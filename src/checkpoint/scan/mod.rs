//! Taking a snapshot of the project.
//!
//! The previous snapshot serves as the cache. A file whose stamp is the same is not read again, and a folder in
//! which nothing has changed keeps its listing.

mod budget;
mod exclusions;
mod files;
mod ignore_rules;
mod item;
mod request;
mod walk;

use std::io;
use std::path::{Path, PathBuf};

use budget::Budgets;
pub(super) use budget::Limits;
pub(super) use exclusions::{Exclusions, is_made_by_tool};
use files::Files;
use ignore_rules::IgnoreRules;
pub(super) use request::{Purpose, Request};
use walk::Walk;

use super::error::Result;
use super::history::History;
use super::tree::{Class, Snapshot};

const MAX_THREADS: usize = 4;
const STACK_BYTES: usize = 32 << 20;

/// Returns the project's git folder, if that lies outside the project.
pub(super) fn outer_repository(root: &Path) -> Option<PathBuf> {
    let (_, checkout) = IgnoreRules::above(root);
    Some(checkout?.common_dir).filter(|git_dir| !git_dir.starts_with(root))
}

pub(super) fn scan(request: &Request) -> Result<Snapshot> {
    // A previous snapshot that is damaged only makes this scan slower.
    let previous: Option<Snapshot> = request
        .previous
        .and_then(|id| request.store.objects.get(id).ok());
    let previous = previous.unwrap_or_default();
    let taken_at = request.store.file_clock()?;
    let budgets = Budgets::new(request.limits, previous.usage, request.store.spare_bytes()?);
    let walk = Walk {
        request,
        budgets: &budgets,
        files: Files::new(request, &budgets, &previous),
        state_folder: request.exclusions.state_folder(),
    };
    let History {
        root,
        outer_repository,
        ..
    } = request.history;
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads.min(MAX_THREADS))
        .stack_size(STACK_BYTES)
        .build()
        .map_err(io::Error::other)?;
    let (project, outer_repository) = pool.install(|| -> Result<_> {
        let project = walk.top(root, Class::Source, previous.project.as_ref())?;
        let outer = match outer_repository {
            Some(path) => walk.top(path, Class::Git, previous.outer_repository.as_ref())?,
            None => None,
        };
        Ok((project, outer))
    })?;
    Ok(Snapshot {
        project,
        outer_repository,
        taken_at,
        policy: request.exclusions.fingerprint,
        usage: budgets.into_usage(),
    })
}
