//! The file `kimi-code.json`. Kimi Code chooses its own session ids, so the client's id is mapped to one.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::engine::launch::Launch;
use crate::os::files::{read_json, replace_private};

#[derive(Serialize, Deserialize)]
pub(super) struct SessionMapping {
    pub session_id: String,
    pub add_dirs: Vec<PathBuf>,
}

impl SessionMapping {
    pub fn path(launch: &Launch) -> PathBuf {
        launch.session.path.join("kimi-code.json")
    }

    pub fn read(launch: &Launch) -> io::Result<Option<Self>> {
        read_json(&Self::path(launch))
    }

    /// Maps the client's session to Kimi's `session_id`, unless it is mapped already.
    pub fn create(launch: &Launch, session_id: &str) -> io::Result<()> {
        let path = Self::path(launch);
        if path.exists() {
            return Ok(());
        }
        let mapping = Self {
            session_id: session_id.into(),
            add_dirs: launch.added_folders(),
        };
        replace_private(&path, serde_json::to_vec(&mapping)?)
    }
}
