//! From an editor's request for a session to the session that serves it.

use std::path::PathBuf;

use futures_util::FutureExt;
use serde_json::Value;

use super::connection::{EditorConnection, Link};
use crate::config::Home;
use crate::engine::{EditorRequest, SessionMapping};
use crate::front::options::Options;
use crate::front::start::prepare;
use crate::gate::ChaosSwitch;
use crate::os::paths::canonical_or_same;
use crate::policy::Mode;
use crate::session;
use crate::wire::acp::{FORK_SESSION, NEW_SESSION, OpeningParams};
use crate::wire::message::RpcError;

/// Serves the session that the request `opening_id` asks for, until it is stopped or fails.
pub(super) async fn serve_session(opening_id: Value, options: Options, link: Link) {
    let mode = if options.chaos == Some(true) {
        Mode::Chaos
    } else {
        Mode::Ask
    };
    // The editor may change the mode at any time, and what a stored session had does not count.
    let chaos = ChaosSwitch::default();
    chaos.set(mode == Mode::Chaos);
    let closed = link.stop.clone().cancelled_owned();
    let stop = closed.map(|()| "editor_closed");
    let mut editor = EditorConnection::new(link, opening_id, mode);
    let serving = async {
        // This may wait for a lock or start a sandbox, and the other sessions must go on meanwhile.
        let setup = tokio::task::spawn_blocking(|| prepare(options, None, Some(chaos))).await??;
        session::serve(setup, &mut editor, stop.boxed()).await
    };
    let ended = serving.await;
    editor.finish(ended).await;
}

/// `flags` has what the command line says for every session.
pub(super) fn options_for(
    call: &EditorRequest,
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
    options.client.goes_on_after_rejection = true;
    options.client.takes_offers = true;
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
        options.kimi.add_dir = mapping.add_dirs;
        options.kimi.add_dir.retain(|folder| folder.is_dir());
        log_id = session.id;
    }
    if call.method != FORK_SESSION {
        options.session = Some(log_id);
    }
    Ok(options)
}
