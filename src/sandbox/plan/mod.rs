//! What a sandbox shows, hides and lets be written, as plain data. Nothing here does I/O.
//!
//! `make` turns the `findings` of a survey into a `layout` of mounts.

mod findings;
mod layout;
mod make;
mod mount;
#[cfg(test)]
mod tests;

pub(super) use findings::{
    Findings, Item, Occupant, Protected, Repositories, Surroundings, ToolFolder, ToolSecrets,
};
pub(super) use layout::Plan;
pub(crate) use mount::HELPER_PATH;
pub(super) use mount::{Access, Cause, FileId, Mount, Step, Steps, TEMP_FOLDER};
