//! Reading and writing through an editor, so that the agent sees buffers that are not saved yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;

use crate::call::FileAccess;
use crate::engine::editor::Editor;
use crate::engine::launch::Launch;
use crate::exec::Executor;
use crate::wire::message::RpcResult;

pub(super) struct EditorFiles {
    editor: Arc<Editor>,
    executor: Executor,
    /// The real path of each of the editor's folders, and the path by which the editor knows it.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl EditorFiles {
    pub fn of(launch: &Launch) -> Option<Self> {
        let given = std::iter::once(&launch.given_work_dir).chain(&launch.flags.add_dir);
        let folders = given
            .filter_map(|folder| Some((folder.canonicalize().ok()?, folder.clone())))
            .collect();
        Some(Self {
            editor: launch.editor.clone()?,
            executor: launch.executor.clone(),
            folders,
        })
    }

    /// Sends an allowed read, or with `content` an allowed write. Returns `None` if wireward must do it itself.
    pub fn forward(
        &self,
        real_path: &Path,
        content: Option<&str>,
    ) -> Option<impl Future<Output = RpcResult> + use<>> {
        let (capability, method, access) = match content {
            Some(_) => ("writeTextFile", "fs/write_text_file", FileAccess::Write),
            None => ("readTextFile", "fs/read_text_file", FileAccess::Read),
        };
        if self.editor.introduction["clientCapabilities"]["fs"][capability] != true {
            return None;
        }
        // The editor is outside the sandbox, so it gets only what the sandbox admits, and with no link left in the path.
        self.executor.admit(access, real_path.to_owned()).ok()?;
        let path = self
            .folders
            .iter()
            .find_map(|(real, given)| Some(given.join(real_path.strip_prefix(real).ok()?)))?;
        let mut params = json!({"sessionId": self.editor.session_id(), "path": path.to_str()?});
        if let Some(content) = content {
            params["content"] = content.into();
        }
        Some(self.editor.ask(method, params))
    }
}
