//! The sandbox around Kimi itself, beside that of its commands.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use super::confinement::Confinement;
use super::error::SandboxError;
use super::mounts::{Access, TEMP_FOLDER};
use super::view::hide_kimi_home;
use crate::os::files::create_private_dir;
use crate::os::paths::canonical_or_same;
use crate::os::threads::lock;
use crate::policy::Protection;

/// What Kimi needs beside what its commands have. It keeps this machine's network.
#[derive(Default)]
pub(crate) struct KimiView {
    pub home: PathBuf,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Each path with the file that it shows.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    /// The paths in `/tmp` that these texts mention stay readable, as do those in Kimi's command line.
    pub mentions: Vec<OsString>,
}

impl Confinement {
    /// Wraps Kimi's command line, so that its own tools and its MCP servers meet the same limits on files.
    pub fn around_kimi(&self, kimi: &Command, needs: KimiView) -> Result<Command, SandboxError> {
        let mut mounts = self.base_mounts();
        let program =
            which::which(kimi.get_program()).unwrap_or_else(|_| kimi.get_program().into());
        let mut texts = vec![
            program.clone().into(),
            canonical_or_same(&program).into(),
            self.limits.helper.clone().into(),
        ];
        texts.extend(
            kimi.get_args()
                .map(OsString::from)
                .chain(std::env::vars_os().map(|(_, value)| value))
                .chain(needs.mentions),
        );
        for folder in texts
            .iter()
            .flat_map(|text| temp_folders_in(text))
            .filter(|folder| folder.exists())
        {
            // A command may have put a link where the mount will be.
            _ = std::fs::remove_file(
                self.temp_folder()
                    .join(folder.file_name().unwrap_or_default()),
            );
            mounts.share(&folder, Access::ReadOnly);
        }
        // Commands must not write to the caches from which MCP servers are started.
        let caches = self.limits.home.cache().join("mcp-servers");
        for folder in [&needs.home, &caches].into_iter().chain(&needs.writable) {
            create_private_dir(folder)?;
            mounts.share(&folder.canonicalize()?, Access::Writable);
        }
        for path in &needs.readable {
            mounts.share(&path.canonicalize()?, Access::ReadOnly);
        }
        for (path, source) in &needs.replaced {
            mounts.replace(path, source, false);
        }

        // A person who says yes to an edit expects it to work, so a rule that only asks is left to the gate.
        let mut mounts =
            lock(&self.view).complete(mounts, &self.limits, Protection::WriteDenied)?;
        let own_home = needs.home.canonicalize()?;
        for other in self.limits.kimi_folders.homes().into_iter().filter(|home| {
            *home != own_home
                && !program.starts_with(home)
                && !canonical_or_same(&program).starts_with(home)
        }) {
            hide_kimi_home(&mut mounts, other);
        }
        for name in ["config.toml", "mcp.json"] {
            mounts.restrict(&own_home.join(name), Access::ReadOnly);
        }
        mounts.pin_folders();

        let mut command = self.bubblewrap();
        mounts.add_arguments(&mut command);
        command.arg("--").arg(program).args(kimi.get_args());
        if let Some(folder) = kimi.get_current_dir() {
            command.current_dir(folder);
        }
        for (name, value) in kimi.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
            .env("TMPDIR", TEMP_FOLDER)
            .envs(self.caches_in(&caches));
        Ok(command)
    }
}

/// Lists the entries of `/tmp` that a text mentions.
fn temp_folders_in(text: &OsStr) -> Vec<PathBuf> {
    static MENTION: LazyLock<Option<regex::Regex>> =
        LazyLock::new(|| regex::Regex::new(r#"(?:^|[=:" ])(/tmp/[^/:"]+)"#).ok());
    let text = text.to_string_lossy();
    MENTION
        .iter()
        .flat_map(|mention| mention.captures_iter(&text))
        .map(|found| PathBuf::from(&found[1]))
        .filter(|folder| folder.file_name().is_some() && !folder.is_symlink())
        .collect()
}
