//! Running the user's git outside the sandbox, on a repository whose content commands can change.

use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::os::process::output_within;
use crate::sandbox::limits::Limits;

const TIME_LIMIT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(in crate::sandbox) struct Git(pub PathBuf);

impl Git {
    pub fn find(limits: &Limits) -> Option<Self> {
        limits.find_program("git").map(Self)
    }

    /// Runs a command that only reads, and returns what it prints. Without `git_dir`, it sees no repository.
    pub fn read(&self, git_dir: Option<&Path>, args: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input)?;
        stdin.rewind()?;
        let mut command = Command::new(&self.0);
        // A command can write replacements, grafts and a commit graph, each of which could fake a commit's parents.
        command.args([
            "--no-replace-objects",
            "-c",
            "core.commitGraph=false",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "protocol.allow=never",
        ]);
        command
            .env("GIT_GRAFT_FILE", "/dev/null")
            .env("GIT_NO_LAZY_FETCH", "1")
            .env_remove("GIT_INDEX_FILE")
            .env_remove("GIT_WORK_TREE");
        command
            .env("GIT_DIR", git_dir.unwrap_or("/dev/null".as_ref()))
            .current_dir("/")
            .args(args)
            .stdin(stdin);
        let output = output_within(&mut command, TIME_LIMIT)?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(io::Error::other(
                String::from_utf8_lossy(&output.stderr).trim().to_owned(),
            ))
        }
    }

    /// Works like [`Self::read`] for text. Returns `None` if git fails, as it does for a setting that is missing.
    pub fn text(&self, git_dir: Option<&Path>, args: &[&str]) -> Option<String> {
        Some(
            String::from_utf8(self.read(git_dir, args, b"").ok()?)
                .ok()?
                .trim_end_matches('\n')
                .to_owned(),
        )
    }
}
