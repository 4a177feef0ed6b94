//! Which paths a turn, or an undo, has changed.

use super::error::Result;
use super::history::{Change, Undo};
use super::tree::Id;
use super::trees::{Difference, Trees};
use super::undo::plan::Plan;

/// Lists the wanted differences between the start of a change and the snapshot `after`.
pub(super) fn differences_of(
    trees: &Trees,
    change: &Change,
    after: Id,
    is_wanted: impl Fn(&Difference) -> bool,
) -> Result<Vec<Difference>> {
    // Days may pass before an interrupted undo is finished. What is edited meanwhile is not the undo's doing.
    let plan = plan_of(trees, change.undo.as_ref())?;
    trees.differences_where(change.before.snapshot, after, |difference| {
        is_wanted(difference)
            && plan
                .as_ref()
                .is_none_or(|plan| plan.accounts_for(difference))
    })
}

pub(super) fn plan_of(trees: &Trees, undo: Option<&Undo>) -> Result<Option<Plan>> {
    undo.and_then(|undo| undo.plan)
        .map(|id| trees.objects.get(id))
        .transpose()
}

pub(super) fn names_of(differences: &[Difference]) -> Vec<String> {
    let names = differences
        .iter()
        .map(|difference| difference.path.to_string_lossy().into_owned());
    let mut names: Vec<_> = names.collect();
    names.sort();
    names
}
