//! The command lines that run a program in a sandbox that has been set up.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::confinement::Confinement;
use super::environment::{cache_variables, proxy_variables, without_secrets};
use super::error::SandboxError;
use super::hints::Hints;
use super::mounts::{Access, Mounts, TEMP_FOLDER, top_in_temp_folder};
use super::restrictions::Restrictions;
use super::view::{hide_kimi_home, with_private_temp_folder};
use crate::os::paths::{canonical_or_same, user_home};
use crate::os::threads::lock;
use crate::policy::Protection;

/// The wireward executable is mounted here, because its own folder may be hidden.
pub(crate) const HELPER_PATH: &str = "/dev/wireward/helper";
/// NixOS keeps its programs here.
const SHOWN_IN_RUN: &str = "/run/current-system";

impl Confinement {
    /// Starts the command line of a supervisor inside the sandbox. The command's own words are to be added.
    pub fn supervised(
        &self,
        folder: &Path,
        env: &[(String, String)],
    ) -> Result<(Command, Hints), SandboxError> {
        // When the first process of a namespace exits, the kernel kills all others.
        self.command(&["--as-pid-1"], "sandbox-supervise", folder, env)
    }

    /// Works like [`Self::supervised`] for a command that keeps its stdin, and ends when this thread does.
    pub fn in_foreground(&self, folder: &Path) -> Result<(Command, Hints), SandboxError> {
        // In a session of its own, a command cannot type into the user's terminal.
        self.command(
            &["--die-with-parent", "--new-session"],
            "sandbox-exec",
            folder,
            &[],
        )
    }

    fn command(
        &self,
        options: &[&str],
        helper_command: &str,
        folder: &Path,
        env: &[(String, String)],
    ) -> Result<(Command, Hints), SandboxError> {
        let mounts = self.mounts_for_command()?;
        let mut command = self.bubblewrap();
        command
            .args([
                "--disable-userns",
                "--unshare-pid",
                "--unshare-ipc",
                "--proc",
                "/proc",
            ])
            .args(options);
        match &self.network {
            Some(network) => network.join(&mut command),
            None => _ = command.arg("--unshare-net"),
        }
        mounts.add_arguments(&mut command);
        let restrictions = Restrictions::new(&mounts.writable_roots(), mounts.expected()?);
        command
            .arg("--chdir")
            .arg(folder)
            .args(["--", HELPER_PATH, helper_command])
            .args(restrictions.to_args())
            .arg("--");
        self.set_environment(&mut command, env);
        let hints = Hints {
            hidden: mounts.restricted_to(Access::Hidden),
            protected: mounts.restricted_to(Access::ReadOnly),
            refusals: self.refusals.subscribe(),
        };
        Ok((command, hints))
    }

    pub(super) fn bubblewrap(&self) -> Command {
        let mut command = Command::new(&self.bubblewrap);
        command.args([
            "--unshare-user",
            "--cap-drop",
            "ALL",
            "--ro-bind",
            "/",
            "/",
            "--dev",
            "/dev",
        ]);
        command
    }

    pub(super) fn base_mounts(&self) -> Mounts {
        let mut mounts = with_private_temp_folder(&self.temp_folder());
        mounts.replace(HELPER_PATH.as_ref(), &self.limits.helper, false);
        mounts
    }

    fn mounts_for_command(&self) -> Result<Mounts, SandboxError> {
        let mut mounts = self.base_mounts();
        mounts.set("/run".as_ref(), Access::Hidden);
        // A toolchain on the PATH must work even if it is installed in /tmp.
        for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
            .filter(|folder| top_in_temp_folder(folder).is_some())
        {
            let prefix = folder
                .parent()
                .filter(|prefix| {
                    top_in_temp_folder(prefix).is_some() && !user_home().starts_with(prefix)
                })
                .unwrap_or(&folder);
            if prefix.canonicalize().is_ok_and(|real| real == prefix)
                && !self.limits.is_in_writable_folder(prefix)
            {
                mounts.share(prefix, Access::ReadOnly);
            }
        }
        let mut view = lock(&self.view);
        let mut mounts = view.complete(mounts, &self.limits, Protection::WriteAsks)?;
        for home in self.limits.kimi_folders.homes() {
            hide_kimi_home(&mut mounts, home);
        }
        for file in &self.limits.credential_files {
            mounts.restrict(file, Access::Hidden);
        }
        for folder in lock(&self.shown)
            .iter()
            .map(PathBuf::as_path)
            .chain([Path::new(SHOWN_IN_RUN)])
            .filter(|folder| folder.is_dir() && top_in_temp_folder(folder).is_none())
        {
            mounts.replace(folder, folder, false);
        }
        view.hide_from_git(&mut mounts, self.scratch().path())?;
        mounts.pin_folders();
        Ok(mounts)
    }

    /// Bubblewrap itself gets this environment, because a command can read that of the first process.
    fn set_environment(&self, command: &mut Command, added: &[(String, String)]) {
        let given = std::env::vars_os().chain(
            added
                .iter()
                .map(|(name, value)| (name.into(), value.into())),
        );
        command
            .env_clear()
            .envs(without_secrets(given.collect(), &self.limits.settings.env));
        for name in &self.limits.secret_env {
            command.env_remove(name);
        }
        command
            .env("TMPDIR", TEMP_FOLDER)
            .env("WIREWARD_SANDBOX", "1");
        command.envs(self.caches_in(TEMP_FOLDER.as_ref()));
        if let Some(network) = &self.network {
            command.envs(proxy_variables(network.proxy_port));
        }
    }

    pub(super) fn caches_in(&self, folder: &Path) -> Vec<(&'static str, PathBuf)> {
        cache_variables(&user_home(), folder, |cache| {
            self.limits.is_in_writable_folder(&canonical_or_same(cache))
        })
    }
}
