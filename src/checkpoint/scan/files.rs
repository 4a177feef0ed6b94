//! Recording one regular file: taking its copy from the previous snapshot, making a new one, or saying why there is none.

use std::io;

use rustix::fs::{FileType, OFlags};

use super::budget::Budgets;
use super::exclusions;
use super::item::{Item, Parent};
use super::request::{Purpose, Request};
use crate::checkpoint::tree::{Id, Kind, Listing, Node, Omission, Snapshot, Stamp};
use crate::os::files::is_absent;
use crate::os::folder::{Folder, Status};

/// A file that changes during each of this many reads counts as busy.
const READ_ATTEMPTS: usize = 3;
/// About this many of the copies that a scan relies on are looked for, so that damage does not go unnoticed.
const SPOT_CHECKS: u64 = 1000;
/// The coarsest clock of any file system, in nanoseconds. It is FAT's.
const COARSEST_TICK: i64 = 2_000_000_000;

pub(super) struct Files<'a> {
    request: &'a Request<'a>,
    budgets: &'a Budgets,
    previous_time: i64,
    is_policy_same: bool,
    spot_check_interval: u64,
    spot_check_offset: u64,
}

impl<'a> Files<'a> {
    pub fn new(request: &'a Request<'a>, budgets: &'a Budgets, previous: &Snapshot) -> Self {
        let names: u64 = previous.usage.iter().map(|usage| usage.names).sum();
        Self {
            request,
            budgets,
            previous_time: previous.taken_at,
            is_policy_same: previous.policy == request.exclusions.fingerprint,
            spot_check_interval: match request.purpose {
                Purpose::Undoing => 1,
                Purpose::Opening | Purpose::Closing => names / SPOT_CHECKS + 1,
            },
            spot_check_offset: fastrand::u32(..).into(),
        }
    }

    /// Returns `None` for a file that is gone again, or that is wireward's own.
    pub fn record(&self, parent: &Parent, item: &mut Item) -> Option<Kind> {
        let size = item.status.size;
        if exclusions::is_placeholder(parent.path, item.name, size) {
            return None;
        }
        let previous = item.previous.filter(|previous| previous.is_file());
        let is_denied = match previous {
            Some(previous) if self.is_policy_same => previous.kind == Kind::Denied,
            _ => self.request.exclusions.denies(&parent.path.join(item.name)),
        };
        if is_denied {
            return Some(Kind::Denied);
        }
        if size > self.request.limits.file_bytes {
            return Some(Kind::Uncopied(Omission::Large));
        }
        let mut replaced_size = None;
        if let Some(Node {
            kind: Kind::File(id),
            stamp,
            ..
        }) = previous
        {
            if self.is_unchanged(stamp, &item.status) && self.passes_spot_check(*id, size) {
                return Some(Kind::File(*id));
            }
            replaced_size = Some(stamp.version.size);
        }
        if !self.budgets.pay_for_copy(item.class, size, replaced_size) {
            return Some(Kind::Uncopied(Omission::OverBudget));
        }
        match self.copy(parent.folder, item) {
            Ok(kind) => Some(kind),
            Err(error) if is_absent(&error) => None,
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                Some(Kind::Uncopied(Omission::OverBudget))
            }
            Err(_) => Some(Kind::Uncopied(Omission::Unreadable)),
        }
    }

    fn is_unchanged(&self, stamp: &Stamp, status: &Status) -> bool {
        *stamp == Stamp::from(status) && self.was_settled(status)
    }

    /// Whether its last change came before the previous scan. A second change in the same tick leaves the same stamp.
    pub fn was_settled(&self, status: &Status) -> bool {
        let has_coarse_clock = status.changed % 1_000_000 == 0;
        let tick = if has_coarse_clock { COARSEST_TICK } else { 0 };
        status.changed.saturating_add(tick) < self.previous_time
    }

    /// Takes the files of a listing over without looking at them. Returns false if they have to be recorded anew.
    pub fn take_over(&self, listing: &Listing) -> bool {
        let nodes = || listing.entries.iter().map(|(_, node)| node);
        let has_copy = |node: &Node| matches!(node.kind, Kind::File(id) if self.passes_spot_check(id, node.stamp.version.size));
        if !self.is_policy_same || !nodes().all(has_copy) {
            return false;
        }
        nodes().for_each(|node| self.budgets.add_copy(node.class, node.stamp.version.size));
        true
    }

    fn passes_spot_check(&self, id: Id, size: u64) -> bool {
        let number = u64::from(u16::from_le_bytes([id.0[0], id.0[1]])) + self.spot_check_offset;
        !number.is_multiple_of(self.spot_check_interval) || self.request.store.objects.has(id, size)
    }

    /// A copy that mixed two states of a database would be worse than none, so the file must hold still.
    fn copy(&self, folder: &Folder, item: &mut Item) -> io::Result<Kind> {
        for _ in 0..READ_ATTEMPTS {
            let file = folder.open(item.name, OFlags::RDONLY)?;
            let status = Status::of_file(&file)?;
            if status.kind != FileType::RegularFile || status.size > self.request.limits.file_bytes
            {
                break;
            }
            let stored = self.request.store.objects.put_content(&file, status.size);
            item.status = Status::of_file(&file)?;
            if item.status == status {
                return Ok(Kind::File(stored?));
            }
        }
        Ok(Kind::Uncopied(Omission::Busy))
    }
}
