//! A Kimi that runs by itself, and calls `wireward hook` from its own config.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::detect::{EngineKind, Kimi, find_kimi};
use super::error::EngineError;
use super::kimi_cli::history;
use super::kimi_code::{self, STUCK_TERMINAL_ADVICE};
use super::launch::GUARDED_ENV;
use super::traits::EngineTraits;
use crate::call::PathStyle;
use crate::call::hook_payload::convert_from_kimi_code;
use crate::config::Home;
use crate::config::kimi_folders::{kimi_cli_home, kimi_code_home};
use crate::wire::hook::{EVENTS, HookRequest, KIMI_CLI_EVENTS, STOP, USER_PROMPT_SUBMIT};

/// Where one of the Kimis keeps its config, and which events it can send to a hook.
pub(crate) struct KimiInstallation {
    kind: EngineKind,
    home: PathBuf,
    pub events: &'static [&'static str],
}

impl KimiInstallation {
    /// Lists both Kimis, whether or not they are on this machine.
    pub fn all() -> [Self; 2] {
        [
            Self {
                kind: EngineKind::KimiCode,
                home: kimi_code_home(),
                events: &EVENTS,
            },
            Self {
                kind: EngineKind::KimiCli,
                home: kimi_cli_home(),
                events: KIMI_CLI_EVENTS,
            },
        ]
    }

    /// Lists the Kimi that `kind` names. For `Auto`, lists the one behind `command` and any that has a home.
    pub fn chosen(kind: EngineKind, command: &str, home: &Home) -> Result<Vec<Self>, EngineError> {
        let mut kimis = Vec::from(Self::all());
        if kind == EngineKind::Auto {
            let found = match find_kimi(kind, command, home)? {
                Kimi::Cli(_) => Some(EngineKind::KimiCli),
                Kimi::Code(_) => Some(EngineKind::KimiCode),
                Kimi::Absent { .. } => None,
            };
            kimis.retain(|kimi| found == Some(kimi.kind) || kimi.home.is_dir());
        } else {
            kimis.retain(|kimi| kimi.kind == kind);
        }
        Ok(kimis)
    }

    pub fn of(engine: EngineTraits) -> Option<Self> {
        let [kimi_code, kimi_cli] = Self::all();
        match engine {
            EngineTraits::KIMI_CODE => Some(kimi_code),
            EngineTraits::KIMI_CLI => Some(kimi_cli),
            _ => None,
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.home.join("config.toml")
    }
}

/// One event that a Kimi has handed to `wireward hook`.
pub(crate) struct HookInvocation {
    /// The event in Wire's form, whichever Kimi sent it.
    pub request: HookRequest,
    pub engine: EngineTraits,
    /// Whether only SessionStart names the session's folder, and other events name that of Kimi's process.
    pub may_name_wrong_folder: bool,
    /// What the person must know if the event is blocked.
    pub advice_on_block: Option<&'static str>,
}

impl HookInvocation {
    /// Returns `None` if the payload names no event.
    pub fn read(payload: Map<String, Value>) -> Option<Self> {
        let mut request = HookRequest::from_payload(payload)?;
        // Only Kimi Code sends this field.
        if request.input_data.contains_key("client_type") {
            convert_from_kimi_code(&mut request);
            if request.event == STOP
                && let Some(answer) = request.session_id().and_then(kimi_code::last_answer)
            {
                request.set_last_answer(&answer);
            }
            let is_prompt = request.event == USER_PROMPT_SUBMIT;
            return Some(Self {
                request,
                engine: EngineTraits::KIMI_CODE,
                may_name_wrong_folder: true,
                advice_on_block: is_prompt.then_some(STUCK_TERMINAL_ADVICE),
            });
        }
        complete_from_kimi_cli(&mut request);
        // kimi-cli's payload has no mark of its own, so its paths are read in every way.
        let engine = EngineTraits {
            path_style: PathStyle::Any,
            ..EngineTraits::KIMI_CLI
        };
        Some(Self {
            request,
            engine,
            may_name_wrong_folder: false,
            advice_on_block: None,
        })
    }

    /// Whether a daemon started this Kimi, and so judges the event itself.
    ///
    /// A Kimi that the agent starts inherits the variable. So it counts only for the very session, or
    /// Kimi Code home, that the daemon guards.
    pub fn is_left_to_daemon(&self) -> bool {
        let Ok(guarded) = std::env::var(GUARDED_ENV) else {
            return false;
        };
        if self.request.session_id() == Some(&guarded) {
            return true;
        }
        self.engine == EngineTraits::KIMI_CODE && std::env::var("KIMI_CODE_HOME") == Ok(guarded)
    }
}

fn complete_from_kimi_cli(request: &mut HookRequest) {
    let work_dir = PathBuf::from(request.cwd().unwrap_or_default());
    history::complete_prompt(request);
    if request.event == STOP
        && let Some(answer) = request
            .session_id()
            .and_then(|id| history::last_answer(&work_dir, id))
    {
        request.set_last_answer(&answer);
    }
}
