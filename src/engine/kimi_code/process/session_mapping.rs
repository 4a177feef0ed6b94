//! The file `kimi-code.json`. Kimi Code chooses its own session ids, so the client's id is mapped to one.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Home;
use crate::engine::launch::Launch;
use crate::os::files::{read_json, replace_private};
use crate::runlog::session_folder::SessionFolder;
use crate::wire::message::RpcError;

const FILE_NAME: &str = "kimi-code.json";

#[derive(Serialize, Deserialize)]
pub(crate) struct SessionMapping {
    pub session_id: String,
    pub add_dirs: Vec<PathBuf>,
}

impl SessionMapping {
    /// Finds the latest session that is mapped to Kimi's `session_id`.
    pub fn find(home: &Home, session_id: &str) -> Option<(SessionFolder, Self)> {
        SessionFolder::list(home, None)
            .into_iter()
            .find_map(|session| {
                let mapping: Self = read_json(&session.path.join(FILE_NAME)).ok()??;
                (mapping.session_id == session_id).then_some((session, mapping))
            })
    }

    pub(crate) fn path(launch: &Launch) -> PathBuf {
        launch.session.path.join(FILE_NAME)
    }

    pub(crate) fn read(launch: &Launch) -> io::Result<Option<Self>> {
        read_json(&Self::path(launch))
    }

    /// Maps the client's session to Kimi's `session_id`, unless it is mapped already.
    pub(crate) fn create(launch: &Launch, session_id: &str) -> Result<(), RpcError> {
        let path = Self::path(launch);
        if path.exists() {
            return Ok(());
        }
        let mapping = Self {
            session_id: session_id.into(),
            add_dirs: launch.flags.added_folders(),
        };
        let saved = serde_json::to_vec(&mapping)
            .map_err(io::Error::from)
            .and_then(|json| replace_private(&path, json));
        saved.map_err(|error| {
            RpcError::internal(format!("cannot save Kimi Code's session id: {error}"))
        })
    }
}
