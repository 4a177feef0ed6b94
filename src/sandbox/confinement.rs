//! A sandbox that has been set up, and the command lines that run a program in it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use tokio::sync::broadcast;

use super::environment::{cache_variables, proxy_variables, without_secrets};
use super::error::SandboxError;
use super::hints::Hints;
use super::limits::Limits;
use super::mounts::{Access, Mounts, TEMP_FOLDER, top_in_temp_folder};
use super::network::Network;
use super::proxy::{Proxy, RefusedHost};
use super::restrictions::Restrictions;
use super::view::{View, hide_kimi_home, with_private_temp_folder};
use crate::os::files::create_private_dir;
use crate::os::paths::{canonical_or_same, user_home};
use crate::os::scratch::Scratch;
use crate::os::threads::lock;
use crate::policy::Protection;

/// The wireward executable is mounted here, because its own folder may be hidden.
pub(crate) const HELPER_PATH: &str = "/dev/wireward/helper";
/// NixOS keeps its programs here.
const SHOWN_IN_RUN: &str = "/run/current-system";

pub(crate) struct Confinement {
    pub(super) limits: Arc<Limits>,
    pub(super) view: Mutex<View>,
    bubblewrap: PathBuf,
    /// Without this, each command has a network of its own that leads nowhere.
    network: Option<Network>,
    refusals: broadcast::Sender<RefusedHost>,
    /// Hidden folders that commands may read all the same.
    shown: Mutex<Vec<PathBuf>>,
    scratch: Scratch,
}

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
    /// Sets up a session's sandbox, and proves that a command can run in it. This blocks the thread.
    pub(super) fn for_session(
        limits: Arc<Limits>,
        refusals: broadcast::Sender<RefusedHost>,
    ) -> Result<Self, SandboxError> {
        let confinement = Self::new(limits, refusals, true)?;
        let (mut trial, _) = confinement.supervised("/".as_ref(), &[])?;
        let (_ours, theirs) = UnixStream::pair()?;
        let tried = trial
            .args(["/bin/sh", "-c", ":"])
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .output()
            .map_err(|error| SandboxError::Refused(error.to_string()))?;
        if !tried.status.success() {
            return Err(SandboxError::Refused(
                String::from_utf8_lossy(&tried.stderr).trim().into(),
            ));
        }
        Ok(confinement)
    }

    pub fn for_one_command(limits: Arc<Limits>) -> Result<Self, SandboxError> {
        let needs_network = !limits.settings.hosts.is_empty() || !limits.settings.ports.is_empty();
        Self::new(limits, broadcast::channel(16).0, needs_network)
    }

    fn new(
        limits: Arc<Limits>,
        refusals: broadcast::Sender<RefusedHost>,
        needs_network: bool,
    ) -> Result<Self, SandboxError> {
        if !cfg!(target_os = "linux") {
            return Err(SandboxError::NotLinux);
        }
        let root = &limits.workspace.root;
        if root == Path::new(TEMP_FOLDER) || canonical_or_same(&user_home()).starts_with(root) {
            return Err(SandboxError::TooWide(root.clone()));
        }
        let bubblewrap = limits
            .find_program("bwrap")
            .ok_or(SandboxError::NoBubblewrap)?;
        let mut network = None;
        if needs_network {
            let proxy = Proxy {
                allowed: limits.settings.hosts.clone(),
                denied: limits.policy.denied_hosts(),
                refusals: refusals.clone(),
            };
            network = Some(Network::create(
                &bubblewrap,
                &limits.helper,
                &limits.settings.ports,
                proxy.into(),
            )?);
        }
        let scratch = Scratch::create(&limits.home.run(), "sandbox-")?;
        create_private_dir(&scratch.path().join("tmp"))?;
        // A cache may not exist yet, and a command could not create it.
        for folder in limits.writable.iter().filter(|folder| !folder.exists()) {
            std::fs::create_dir_all(folder).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", folder.display()))
            })?;
        }
        Ok(Self {
            view: View::new(&limits).into(),
            limits,
            bubblewrap,
            network,
            refusals,
            shown: Mutex::default(),
            scratch,
        })
    }

    /// Returns the folder that is `/tmp` inside the sandbox.
    pub(super) fn temp_folder(&self) -> PathBuf {
        self.scratch.path().join("tmp")
    }

    pub fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub fn show_to_commands(&self, folder: PathBuf) {
        lock(&self.shown).push(folder);
    }

    /// Starts to serve the proxy and the ports. This needs the async runtime.
    pub fn serve_network(&self) -> io::Result<()> {
        self.network.as_ref().map_or(Ok(()), Network::serve)
    }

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

    fn bubblewrap(&self) -> Command {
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

    fn base_mounts(&self) -> Mounts {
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
        view.hide_from_git(&mut mounts, self.scratch.path())?;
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

    fn caches_in(&self, folder: &Path) -> Vec<(&'static str, PathBuf)> {
        cache_variables(&user_home(), folder, |cache| {
            self.limits.is_in_writable_folder(&canonical_or_same(cache))
        })
    }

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
