//! Running git on a repository that the agent could write to, and outside any sandbox.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use super::error::{CheckpointError, Result};
use crate::os::git_programs;
use crate::os::process::output_within;

/// Git would wait for ever at a file that is a named pipe.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// These are the settings by which the commands that we use could run a program.
const SETTINGS: [&str; 3] = [
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "log.showSignature=false",
];

#[derive(Clone)]
pub(super) struct Git {
    program: PathBuf,
    variables: Vec<(&'static str, PathBuf)>,
    options: Vec<String>,
}

impl Git {
    pub fn at(git_dir: &Path, project: &Path) -> Result<Self> {
        let program = crate::os::programs::find_unless("git", |git| git.starts_with(project));
        let git = Self {
            program: program.ok_or(CheckpointError::NoGit)?,
            variables: Vec::new(),
            options: Vec::new(),
        };
        // The work tree that the repository's config names may be gone.
        Ok(git
            .with("GIT_DIR", git_dir)
            .with("GIT_WORK_TREE", Path::new("/")))
    }

    pub fn with(mut self, variable: &'static str, path: &Path) -> Self {
        self.variables.push((variable, path.to_owned()));
        self
    }

    /// A change of a ref would run the hooks that the config itself defines.
    pub fn for_writing(mut self) -> Result<Self> {
        self.options = git_programs::switch_off(
            &String::from_utf8_lossy(&self.output(&git_programs::LIST)?.stdout),
            false,
        );
        Ok(self)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        for (name, _) in
            std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(b"GIT_"))
        {
            command.env_remove(name);
        }
        command
            .current_dir("/")
            .envs(self.variables.iter().cloned())
            // A partial clone would otherwise fetch what it lacks.
            .env("GIT_ALLOW_PROTOCOL", "")
            // A ref whose commit has been deleted must still be listed.
            .env("GIT_REF_PARANOIA", "1")
            .stdin(Stdio::null())
            .args(SETTINGS.iter().flat_map(|setting| ["-c", setting]))
            .args(&self.options)
            .args(args);
        command
    }

    /// A failure of git is no error here.
    pub fn output(&self, args: &[&str]) -> Result<Output> {
        Ok(output_within(&mut self.command(args), TIME_LIMIT)?)
    }

    /// Returns what git prints.
    pub fn run(&self, args: &[&str]) -> Result<Vec<u8>> {
        let output = self.output(args)?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        Err(CheckpointError::Git {
            command: args[0].into(),
            stderr: String::from_utf8_lossy(&output.stderr).trim().into(),
        })
    }

    pub fn text(&self, args: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(args)?).trim_end().into())
    }

    /// Lists the tracked files that an ignore pattern matches, by their full paths.
    pub fn tracked_despite_patterns(self, top: &Path) -> Result<Vec<PathBuf>> {
        let args = [
            "ls-files",
            "-z",
            "--cached",
            "--ignored",
            "--exclude-standard",
            "--full-name",
        ];
        let git = self.with("GIT_WORK_TREE", top);
        let output = output_within(git.command(&args).current_dir(top), TIME_LIMIT)?;
        Ok(fields(&output.stdout).map(|path| top.join(path)).collect())
    }
}

/// Splits what git prints under `-z`.
pub(super) fn fields(output: &[u8]) -> impl Iterator<Item = &OsStr> {
    let fields = output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty());
    fields.map(OsStr::from_bytes)
}
