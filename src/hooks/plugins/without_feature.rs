//! Stands in for the WASM runtime in a build without it. No module ever loads.

use std::path::Path;
use std::sync::Arc;

use super::exports::{Export, PluginFailure, PluginInfo};
use super::mailbox::Mailbox;
use crate::config::schema::PluginSpec;

pub(super) enum Instance {}

impl Instance {
    pub fn load(_: &PluginSpec, _: &Path, _: &Arc<Mailbox>) -> Result<Self, PluginFailure> {
        Err(PluginFailure::NotBuiltIn)
    }

    pub fn info(&self) -> PluginInfo {
        match *self {}
    }

    pub fn call(&mut self, _: Export, _: &str) -> Result<String, PluginFailure> {
        match *self {}
    }
}
