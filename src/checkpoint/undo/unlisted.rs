//! Naming the folders that no checkpoint looks into, and in which a turn has changed something all the same.
//!
//! To look into `node_modules` at every checkpoint would be slow. An undo is rare, so it can afford to.

use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::draft::Draft;
use super::plan::Reason;
use crate::checkpoint::error::Result;
use crate::checkpoint::tree::{Class, Kind, Node};

/// Of a folder with more names than this, only this many are looked at.
const MAX_NAMES: usize = 500_000;

/// `times` are those of the turns, by the clock that stamps files.
pub(super) fn name_changed_folders(
    draft: &mut Draft,
    path: &Path,
    node: &Node,
    times: &[RangeInclusive<i64>],
) -> Result<()> {
    if let Kind::Unlisted(omission) = node.kind
        && has_changed_during(&draft.root.join(path), times)
    {
        draft.keep(path, Reason::NotRecorded(omission));
    }
    let children = draft.trees.listing(Some(node))?.entries;
    for (name, child) in children
        .iter()
        .filter(|(_, child)| child.is_folder() && child.class != Class::Git)
    {
        name_changed_folders(draft, &path.join(name), child, times)?;
    }
    Ok(())
}

/// A file that was deleted has left its mark on the folder above it.
fn has_changed_during(folder: &Path, times: &[RangeInclusive<i64>]) -> bool {
    let entries = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .build()
        .flatten();
    let mut files = entries
        .take(MAX_NAMES)
        .filter_map(|entry| entry.metadata().ok());
    files.any(|file| {
        let changed = file
            .ctime()
            .saturating_mul(1_000_000_000)
            .saturating_add(file.ctime_nsec());
        times.iter().any(|time| time.contains(&changed))
    })
}
