//! Keeping the hard links of the checkpoints out of a command's way.

use std::sync::Arc;

use crate::call::{Effect, FileAccess, Files, PathContext, ToolCall, Writing, effects_of};
use crate::checkpoint::Coverage;

/// A compressor refuses a file that has two names. So before one runs, its operands are held by copies instead.
pub(super) async fn make_way_for(
    call: Arc<ToolCall>,
    paths: PathContext,
    coverage: &Arc<Coverage>,
) {
    if !coverage.has_gaps() {
        return;
    }
    let coverage = coverage.clone();
    let unlink_operands = move || {
        for effect in effects_of(&call, &paths) {
            let Effect::Exec(exec) = effect else { continue };
            for effect in exec
                .effects
                .iter()
                .filter(|_| exec.writing == Writing::ByCompressing)
            {
                if let Effect::File(FileAccess::Write, Files::One(path)) = effect
                    && let Some(path) = path.certain()
                    && let Err(error) = coverage.unlink(path)
                {
                    tracing::warn!(
                        "A file that is about to be compressed cannot be copied for undo: {error}."
                    );
                }
            }
        }
    };
    // If this fails, the link stays. The compressor then refuses the file, and nothing is lost.
    _ = tokio::task::spawn_blocking(unlink_operands).await;
}
