//! From an editor's request for a session to the options of the session that serves it.

use std::path::PathBuf;

use crate::config::Home;
use crate::engine::{EditorCall, SessionMapping};
use crate::front::options::Options;
use crate::os::paths::canonical_or_same;
use crate::wire::acp::{FORK_SESSION, NEW_SESSION, OpeningParams};
use crate::wire::message::RpcError;

/// `flags` has what the command line says for every session.
pub(super) fn options_for(
    call: &EditorCall,
    flags: &Options,
    home: &Home,
) -> Result<Options, RpcError> {
    let params: OpeningParams = serde_json::from_value(call.params.clone()).map_err(|error| {
        RpcError::new(RpcError::INVALID_PARAMS, format!("Invalid params: {error}"))
    })?;
    if !params.cwd.is_absolute() {
        return Err(RpcError::new(
            RpcError::INVALID_PARAMS,
            "`cwd` must be an absolute path.",
        ));
    }
    let mut options = Options {
        work_dir: params.cwd,
        ..flags.clone()
    };
    if call.method == NEW_SESSION {
        options.kimi.add_dir = params.additional_directories.unwrap_or_default();
        return Ok(options);
    }
    let kimis_id = params
        .session_id
        .ok_or_else(|| RpcError::invalid_params(&call.method))?;
    let mut log_id = kimis_id.clone();
    // Kimi keeps a stored session's folders, whichever the editor names now.
    if let Some((session, mapping)) = SessionMapping::find(home, &kimis_id) {
        if let Some(folder) = session.work_dir().map(PathBuf::from)
            && folder != canonical_or_same(&options.work_dir)
        {
            options.work_dir = folder;
        }
        options.kimi.add_dir = mapping
            .add_dirs
            .into_iter()
            .filter(|folder| folder.is_dir())
            .collect();
        log_id = session.id;
    }
    if call.method != FORK_SESSION {
        options.session = Some(log_id);
    }
    Ok(options)
}
