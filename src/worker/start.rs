//! From options to a claimed session, a gate, a log and an engine.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::gate::Gate;
use super::{ChaosSwitch, DaemonError, Options};
use crate::approval::{self, Channel};
use crate::config::{Config, Home};
use crate::engine::kimi_cli::history;
use crate::engine::{Engine, Launch};
use crate::runlog::RunLog;
use crate::runlog::redact::Redactor;
use crate::runlog::session::{Session, SessionState};
use crate::wire::new_id;

/// A client that restarts us may not wait for the old process to be quite gone.
const CLAIM_PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Prepared {
    pub gate: Gate,
    pub engine: Engine,
    pub launch: Launch,
    pub log: RunLog,
    pub state: SessionState,
    pub input_is_file: bool,
    /// `None` if the state folder cannot be written, which the log then reports.
    pub claim: Option<File>,
}

pub(super) fn prepare(
    options: Options,
    channel: Option<Arc<dyn Channel>>,
    switch: Option<ChaosSwitch>,
) -> Result<Prepared, DaemonError> {
    let failed = |what: &str| {
        let what = what.to_owned();
        move |cause| DaemonError::Io { what, cause }
    };
    let home = options
        .home
        .as_deref()
        .map_or_else(Home::from_env, Home::at)
        .map_err(failed("cannot find wireward's home"))?;
    let work_dir = crate::os::paths::canonical_dir(&options.work_dir)
        .map_err(|error| usage(format!("--work-dir {error}")))?;
    let engine = Engine::choose(
        options.engine,
        &options.engine_cmd,
        options.script.as_deref(),
        &home,
    )
    .map_err(usage)?;
    let config = Config::load(&home, &work_dir, options.trust_project);
    let id = match options.session {
        Some(id) => id,
        None if options.resume_latest => {
            latest_session(&home, &work_dir, &options.work_dir, &engine)?
        }
        None => new_id(),
    };
    let session = Session::new(&home, &work_dir, &id).map_err(usage)?;
    let secret_env = config.approvals.secret_env();
    let launch = Launch {
        home,
        session,
        work_dir,
        given_work_dir: options.work_dir,
        flags: options.kimi,
        secret_env,
        helper: options.executable,
    };
    engine.check(&launch).map_err(usage)?;

    let claim = match launch.session.claim(CLAIM_PATIENCE) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(DaemonError::SessionInUse(id));
        }
        claim => claim.ok(),
    };
    let mut state = launch.session.state().map_err(failed(&format!(
        "cannot read session.json in {}",
        launch.session.folder.display()
    )))?;
    state.older_than_log |= state.engine.is_none()
        && matches!(engine, Engine::KimiCli(_))
        && history::last_activity(&launch.given_work_dir, &id).is_some();

    let redactor = Redactor::new(&config.redact, &launch.secret_env);
    let channel = channel.or_else(|| {
        approval::configured(&config.approvals, &launch.home, &redactor, std::process::id)
    });
    let mut gate = Gate::new(config, &launch.home, &launch.work_dir, &id);
    (gate.channel, gate.chaos_may_end, gate.chaos) =
        (channel, switch.is_some(), switch.unwrap_or_default());
    let switched = *gate.chaos.0.borrow();
    gate.chaos.set(
        switched
            .or(options.chaos)
            .unwrap_or(state.chaos || launch.flags.afk),
    );
    // kimi-cli remembers `--yolo` in its own session, and has no flag that takes it back.
    let may_not_ask =
        state.engine_approves_alone || (state.older_than_log && options.chaos == Some(false));
    gate.distrusts_engine = may_not_ask && (!gate.chaos.is_on() || gate.chaos_may_end);
    gate.approved_actions = Mutex::new(state.approved_actions.clone());
    let log = RunLog::new(&launch.session.log_path(), redactor);
    Ok(Prepared {
        gate,
        engine,
        launch,
        log,
        state,
        input_is_file: options.input_is_file,
        claim,
    })
}

fn usage(error: impl ToString) -> DaemonError {
    DaemonError::Usage(error.to_string())
}

/// The latest session that had a turn on this engine, with or without wireward.
fn latest_session(
    home: &Home,
    work_dir: &std::path::Path,
    given_work_dir: &std::path::Path,
    engine: &Engine,
) -> Result<String, DaemonError> {
    let fits = |session: &Session| {
        let used = session.state().ok().and_then(|state| state.engine);
        used.is_some_and(|used| used == engine.name() || matches!(engine, Engine::Absent(_)))
    };
    let ours = Session::list(home, Some(work_dir))
        .into_iter()
        .find(fits)
        .map(|session| (session.modified(), session.id));
    let kimis = matches!(engine, Engine::KimiCli(_))
        .then(|| history::last_session(given_work_dir))
        .flatten();
    let kimis = kimis.and_then(|id| Some((history::last_activity(given_work_dir, &id)?, id)));
    ours.max(kimis)
        .map(|(_, id)| id)
        .ok_or_else(|| usage("--continue: No previous session found for the working directory"))
}
