//! From a daemon's options to a locked session, a gate, a log and an engine.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::options::Options;
use crate::approval::{Channel, configured_channel};
use crate::config::{Config, Grants, Home};
use crate::engine::{Engine, Launch};
use crate::exec::Executor;
use crate::gate::{ChaosSwitch, ConfigSnapshot, ConfigSource, Gate, GateOptions};
use crate::hooks::lint::Lint;
use crate::os::paths::canonical_dir;
use crate::runlog::RunLog;
use crate::runlog::session_folder::{SessionFolder, SessionState};
use crate::sandbox::Sandbox;
use crate::session::{DaemonError, SessionSetup};
use crate::text::one_line;
use crate::wire::message::new_id;
use crate::worktree::CheckoutUse;

/// A client that restarts the daemon may not wait until the old process is quite gone.
const SESSION_LOCK_TIMEOUT: Duration = Duration::from_millis(1500);

/// Sets up the one session that the options name.
pub(super) fn prepare(
    options: Options,
    channel: Option<Arc<dyn Channel>>,
    switch: Option<ChaosSwitch>,
) -> Result<SessionSetup, DaemonError> {
    let (groundwork, engine) = Groundwork::lay(options)?;
    let Groundwork {
        options,
        home,
        work_dir,
        ..
    } = &groundwork;
    let id = match &options.session {
        Some(id) => id.clone(),
        None if options.resume_latest => {
            latest_session(home, work_dir, &options.work_dir, &engine)?
        }
        None => new_id(),
    };
    groundwork.open_session(groundwork.session_folder(&id)?, engine, channel, switch)
}

/// What does not depend on the session. Kimi's own interface has several sessions on one of these.
pub(super) struct Groundwork {
    pub options: Options,
    pub home: Home,
    pub sandbox: Option<Arc<Sandbox>>,
    work_dir: PathBuf,
    source: ConfigSource,
    /// This is read once, because `--trust-project` is for the files as they are at the start.
    config: ConfigSnapshot,
    grants: Arc<Grants>,
    checkout_use: Option<Arc<CheckoutUse>>,
}

impl Groundwork {
    pub fn lay(mut options: Options) -> Result<(Self, Engine), DaemonError> {
        let home = match &options.home {
            Some(folder) => Home::at(folder),
            None => Home::from_env(),
        };
        let home = home.map_err(|cause| DaemonError::Io {
            what: "cannot find wireward's home".into(),
            cause,
        })?;
        let work_dir = canonical_dir(&options.work_dir)
            .map_err(|error| usage(format!("--work-dir {error}")))?;
        let script = options.script.as_deref();
        let engine =
            Engine::choose(options.engine, &options.engine_cmd, script, &home).map_err(usage)?;
        options.kimi.model = options.model.take().or(options.kimi.model);
        let source = ConfigSource {
            home: home.clone(),
            work_dir: work_dir.clone(),
            flags: options.kimi.clone(),
            executable: options.executable.clone(),
            requires_sandbox: options.sandbox,
            trust_store: Default::default(),
        };
        let config = source.load(options.trust_project);
        warn_of_typos(&config);
        let mut config = ConfigSnapshot::new(&config, &home, &options.kimi, &options.executable);
        let checkout_use = CheckoutUse::begin(&home, &work_dir).map(Arc::new);
        if checkout_use.as_ref().is_some_and(|own| own.is_shared) {
            tracing::warn!(
                "Another session is running in this checkout. `--worktree NAME` gives `run` or `kimi` a checkout of its own."
            );
        }
        let grants = Arc::new(Grants::new(&home, &config.root));
        let sandbox = config.open_sandbox(grants.clone());
        Ok((
            Self {
                options,
                home,
                sandbox,
                work_dir,
                source,
                config,
                grants,
                checkout_use,
            },
            engine,
        ))
    }

    pub fn veto(&self) -> Option<String> {
        Some(self.config.veto()?.0)
    }

    pub fn session_folder(&self, id: &str) -> Result<SessionFolder, DaemonError> {
        SessionFolder::new(&self.home, &self.work_dir, id).map_err(usage)
    }

    /// The folder of this launch's session is never created. It only gives Kimi's private home a lasting name.
    pub fn launch_without_session(&self) -> Result<Launch, DaemonError> {
        Ok(self.launch(self.session_folder("terminal")?))
    }

    fn launch(&self, session: SessionFolder) -> Launch {
        let Self {
            options, config, ..
        } = self;
        let supervisor = options
            .is_executable_running
            .then(|| options.executable.clone());
        Launch {
            session,
            home: self.home.clone(),
            work_dir: self.work_dir.clone(),
            given_work_dir: options.work_dir.clone(),
            flags: options.kimi.clone(),
            secret_env: config.approvals.secret_env(),
            executor: Executor::new(
                supervisor,
                config.approvals.secret_env(),
                &config.redactor,
                self.sandbox.clone(),
            ),
            executable: options.executable.clone(),
            client: options.client,
            editor: options.editor.clone(),
        }
    }

    pub fn open_session(
        &self,
        session: SessionFolder,
        engine: Engine,
        channel: Option<Arc<dyn Channel>>,
        switch: Option<ChaosSwitch>,
    ) -> Result<SessionSetup, DaemonError> {
        let (options, config, sandbox) = (&self.options, self.config.clone(), self.sandbox.clone());
        let id = session.id.clone();
        let launch = self.launch(session);
        engine.check(&launch).map_err(usage)?;
        refuse_session_of_other_folder(&launch, &engine)?;

        let session_lock = match launch.session.lock(SESSION_LOCK_TIMEOUT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(DaemonError::SessionInUse(id));
            }
            locked => locked.ok(),
        };
        let state = read_state(&launch, &engine)?;
        self.grants.enter_session(&launch.session.path);

        let is_chaos_switchable = switch.is_some();
        let chaos = switch.unwrap_or_default();
        let chosen = chaos.setting().or(options.chaos);
        chaos.set(chosen.unwrap_or(state.chaos || launch.flags.afk));
        // An engine may remember `--yolo` in its own session, with no flag that takes it back.
        let might_auto_approve = state.engine_auto_approves
            || (state.has_unlogged_turns && options.chaos == Some(false));
        let is_chaos_fixed = chaos.is_on() && !is_chaos_switchable;

        let configured_channel = channel
            .is_none()
            .then(|| {
                configured_channel(
                    &config.approvals,
                    &launch.home,
                    &config.redactor,
                    std::process::id,
                )
            })
            .flatten();
        let has_person = channel.is_some()
            || configured_channel.is_some()
            || !(options.client.is_unattended || options.client.is_file);
        let sandbox_messages = sandbox
            .as_ref()
            .map(|sandbox| sandbox.permissions.connect(has_person));
        let gate_options = GateOptions {
            channel,
            configured_channel,
            config_source: Some(self.source.clone()),
            grants: Some(self.grants.clone()),
            client_takes_offers: options.client.takes_offers,
            chaos,
            is_chaos_switchable,
            engine_may_approve_itself: might_auto_approve && !is_chaos_fixed,
            session_approvals: state.approved_actions.clone().into(),
            sandbox,
            coverage: Some(Arc::default()),
            expected_gaps: None,
            assumes_sandbox: false,
            max_calls: options.max_calls,
            is_unattended: options.client.is_unattended,
        };
        Ok(SessionSetup {
            sandbox_messages,
            // A program that embeds the daemon may be drawing on the terminal itself.
            shows_progress: options.is_executable_running,
            log: RunLog::new(&launch.session.log_path(), config.redactor.clone()),
            gate: Gate::new(config, &launch.work_dir, &id, gate_options),
            engine,
            launch,
            state,
            sends_hook_events: options.hook_events,
            session_lock,
            checkout_use: self.checkout_use.clone(),
        })
    }
}

fn usage(error: impl ToString) -> DaemonError {
    DaemonError::Usage(error.to_string())
}

/// A guard with a typo in its matcher would otherwise do nothing, and nobody would know.
fn warn_of_typos(config: &Config) {
    let mut lint = Lint::default();
    // A config that cannot be used has a warning of its own, which must come first.
    if config.unusable.is_none() {
        lint.check_names(&config.hooks, &config.rules, &config.root);
        let found = lint.errors.iter().chain(&lint.warnings);
        for fault in found.chain(&config.warnings) {
            tracing::warn!("{}", one_line(&fault.to_string()));
        }
    }
}

/// Whoever names a known session means to go on with it, and an empty one would pass for it.
fn refuse_session_of_other_folder(launch: &Launch, engine: &Engine) -> Result<(), DaemonError> {
    let id = &launch.session.id;
    if launch.session.log_path().exists() {
        return Ok(());
    }
    match SessionFolder::find_anywhere(&launch.home, id).and_then(|session| session.work_dir()) {
        Some(folder) if engine.last_activity(&launch.given_work_dir, id).is_none() => {
            Err(usage(format!(
                "the session {id} belongs to {folder}; resume it there with --work-dir, or choose another id for a new session here"
            )))
        }
        _ => Ok(()),
    }
}

fn read_state(launch: &Launch, engine: &Engine) -> Result<SessionState, DaemonError> {
    let session = &launch.session;
    let mut state = session.read_state().map_err(|cause| DaemonError::Io {
        what: format!("cannot read session.json in {}", session.path.display()),
        cause,
    })?;
    if state.engine.is_none()
        && engine
            .last_activity(&launch.given_work_dir, &session.id)
            .is_some()
    {
        state.has_unlogged_turns = true;
    }
    Ok(state)
}

/// Finds the latest session that had a turn on this engine, with or without wireward.
pub(crate) fn latest_session(
    home: &Home,
    work_dir: &Path,
    given_work_dir: &Path,
    engine: &Engine,
) -> Result<String, DaemonError> {
    let can_resume = |session: &SessionFolder| {
        session
            .last_engine()
            .is_some_and(|name| engine.can_resume_session_of(&name))
    };
    let mut candidates = Vec::new();
    if let Some(ours) = SessionFolder::list(home, Some(work_dir))
        .into_iter()
        .find(can_resume)
    {
        candidates.push((ours.modified(), ours.id));
    }
    if let Some(id) = engine.last_session(given_work_dir)
        && let Some(modified) = engine.last_activity(given_work_dir, &id)
    {
        candidates.push((modified, id));
    }
    match candidates.into_iter().max() {
        Some((_modified, id)) => Ok(id),
        None => Err(usage(
            "--continue: No previous session found for the working directory",
        )),
    }
}
