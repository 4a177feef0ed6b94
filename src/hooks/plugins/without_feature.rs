//! Stands in for the WASM runtime in a build without it: no module loads.

use std::path::Path;
use std::sync::Arc;

use super::{MISSING_FEATURE, Mailbox};
use crate::config::schema::PluginSpec;

pub(super) enum Instance {}

impl Instance {
    pub fn load(_: &PluginSpec, _: &Path, _: &Arc<Mailbox>) -> Result<Self, String> {
        Err(MISSING_FEATURE.into())
    }

    pub fn about(&self) -> super::thread::About {
        match *self {}
    }

    pub fn call(&mut self, _: &str, _: &str) -> Result<String, String> {
        match *self {}
    }
}
