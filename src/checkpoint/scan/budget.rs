//! How much a checkpoint may list and copy.
//!
//! Source files, ignored files and git folders have a budget each, so that one cannot crowd out another. A scan starts
//! from what the previous one has spent, and pays only for what is new. So what was recorded stays recorded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::checkpoint::store::space_for;
use crate::checkpoint::tree::{Class, Usage};

/// The last quarter of a budget is kept for files up to this size, which are more often written by hand.
const SMALL_FILE_BYTES: u64 = 64 << 10;

/// docs/undo.md states these.
#[derive(Debug, Clone, Copy)]
pub(in crate::checkpoint) struct Limits {
    /// A larger file is not copied.
    pub file_bytes: u64,
    /// The size of each budget.
    pub budget: Usage,
    /// How many files that are over the budget are held by a link during a turn. Large files always are.
    pub links: usize,
    /// Past this size, the store drops its oldest changes.
    pub store_bytes: u64,
}

impl Limits {
    pub const DEFAULT: Self = Self {
        file_bytes: 64 << 20,
        budget: Usage {
            names: 300_000,
            bytes: 2 << 30,
        },
        links: 10_000,
        store_bytes: 10 << 30,
    };
}

#[derive(Default)]
struct Counter {
    names: AtomicU64,
    bytes: AtomicU64,
}

pub(super) struct Budgets {
    limit: Usage,
    /// What the previous scan has spent, and what this one has added.
    spent: [Counter; 3],
    /// What this scan holds.
    held: [Counter; 3],
    room_on_disk: AtomicU64,
}

fn budget_of(class: Class) -> usize {
    match class {
        Class::Source | Class::TrackedDespitePattern => 0,
        Class::Ignored => 1,
        Class::Git => 2,
    }
}

impl Budgets {
    pub fn new(limits: &Limits, previous: [Usage; 3], room_on_disk: u64) -> Self {
        Self {
            limit: limits.budget,
            spent: previous.map(|usage| Counter {
                names: usage.names.into(),
                bytes: usage.bytes.into(),
            }),
            held: Default::default(),
            room_on_disk: room_on_disk.into(),
        }
    }

    /// Returns how many names a folder may have, which had `known` names before.
    pub fn names_allowed(&self, class: Class, known: usize) -> usize {
        let spent = self.spent[budget_of(class)].names.load(Relaxed);
        known + self.limit.names.saturating_sub(spent) as usize
    }

    pub fn add_names(&self, class: Class, count: usize, known: usize) {
        let budget = budget_of(class);
        self.spent[budget]
            .names
            .fetch_add(count.saturating_sub(known) as u64, Relaxed);
        self.held[budget].names.fetch_add(count as u64, Relaxed);
    }

    /// Pays for copying a file, if there is enough left. `known` is the size of the copy that it replaces.
    pub fn pay_for_copy(&self, class: Class, size: u64, known: Option<u64>) -> bool {
        let growth = space_for(size).saturating_sub(known.map_or(0, space_for));
        let limit = match size {
            ..=SMALL_FILE_BYTES => self.limit.bytes,
            _ if known.is_some() => self.limit.bytes,
            _ => self.limit.bytes / 4 * 3,
        };
        let spend = |spent: u64| (growth == 0 || spent + growth <= limit).then_some(spent + growth);
        let take_room = |room: u64| room.checked_sub(space_for(size));
        let spent = &self.spent[budget_of(class)].bytes;
        let room = &self.room_on_disk;
        spent.fetch_update(Relaxed, Relaxed, spend).is_ok()
            && room.fetch_update(Relaxed, Relaxed, take_room).is_ok()
    }

    pub fn add_copy(&self, class: Class, size: u64) {
        self.held[budget_of(class)]
            .bytes
            .fetch_add(space_for(size), Relaxed);
    }

    pub fn into_usage(self) -> [Usage; 3] {
        self.held.map(|counter| Usage {
            names: counter.names.into_inner(),
            bytes: counter.bytes.into_inner(),
        })
    }
}
