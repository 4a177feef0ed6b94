//! What one command runs under, for those who watch it.

use std::sync::{Arc, Mutex};

use super::git::planted::Planted;
use super::limits::Limits;
use super::permissions::Permissions;
use super::plan::Plan;

#[derive(Clone)]
pub(super) struct Terms {
    /// These two are as they were when the command started.
    pub limits: Arc<Limits>,
    pub plan: Arc<Plan>,
    pub permissions: Arc<Permissions>,
    pub planted: Arc<Mutex<Planted>>,
}
