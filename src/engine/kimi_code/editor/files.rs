//! Reading and writing through an editor, so that the agent sees buffers that are not saved yet.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::call::FileAccess;
use crate::engine::editor::Editor;
use crate::engine::launch::Launch;
use crate::exec::Executor;
use crate::os::package_files::is_in_package;

pub(crate) struct EditorFiles {
    editor: Option<Arc<Editor>>,
    /// Kimi's id for the session.
    session_id: String,
    executor: Executor,
    /// The real path of each of the editor's folders, and the path by which the editor knows it.
    folders: Vec<(PathBuf, PathBuf)>,
}

impl EditorFiles {
    pub fn of(launch: &Launch, session_id: &str) -> Self {
        let given = std::iter::once(&launch.given_work_dir).chain(&launch.flags.add_dir);
        let folders = given
            .filter_map(|folder| Some((folder.canonicalize().ok()?, folder.clone())))
            .collect();
        Self {
            editor: launch.editor.clone(),
            session_id: session_id.to_owned(),
            executor: launch.executor.clone(),
            folders,
        }
    }

    /// Makes the editor's request for a read, or with `content` for a write. Returns `None` if wireward must do it itself.
    pub fn request(&self, real_path: &Path, content: Option<&str>) -> Option<Value> {
        let (capability, access) = match content {
            Some(_) => ("writeTextFile", FileAccess::Write),
            None => ("readTextFile", FileAccess::Read),
        };
        if self.editor.as_ref()?.introduction["clientCapabilities"]["fs"][capability] != true {
            return None;
        }
        // An editor would write through the hard link into a package manager's store.
        if content.is_some() && is_in_package(real_path) {
            return None;
        }
        // The editor is outside the sandbox, so it gets only what the sandbox admits, and with no link left in the path.
        self.executor.admit(access, real_path.to_owned()).ok()?;
        let path = self
            .folders
            .iter()
            .find_map(|(real, given)| Some(given.join(real_path.strip_prefix(real).ok()?)))?;
        let mut params = json!({"sessionId": self.session_id, "path": path.to_str()?});
        if let Some(content) = content {
            params["content"] = content.into();
        }
        Some(params)
    }
}
