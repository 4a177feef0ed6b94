//! Starting `kimi acp` and opening the session in it, with our hooks confirmed.

use std::collections::BTreeSet;
use std::path::PathBuf;

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1 as acp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::acp::Acp;
use super::journal::Journal;
use super::overlay::Overlay;
use super::{NAME, Relayed, mcp, relay};
use crate::engine::child::{Child, Orphaned};
use crate::engine::{Died, EngineError, GUARDED_ENV, Launch};
use crate::os::files::{read_json, replace_private};
use crate::os::threads::lock;
use crate::wire::hook::{PRE_TOOL_USE, SESSION_START};
use crate::wire::message::RpcError;
use crate::wire::params::{ExternalTool, str_of};

/// Kimi chooses its own session ids, so the client's id is mapped to one.
#[derive(Serialize, Deserialize)]
struct Mapping {
    session_id: String,
    add_dirs: Vec<PathBuf>,
}

fn mapping_path(launch: &Launch) -> PathBuf {
    launch.session.folder.join("kimi-code.json")
}

fn add_dirs(launch: &Launch) -> Vec<PathBuf> {
    launch
        .flags
        .add_dir
        .iter()
        .filter_map(|dir| dir.canonicalize().ok())
        .collect()
}

pub(in crate::engine) fn check_flags(launch: &Launch) -> Result<(), EngineError> {
    let flags = &launch.flags;
    flags.refuse(
        NAME,
        &["--config", "--config-file"],
        "Kimi Code reads only the config.toml in KIMI_CODE_HOME",
    )?;
    flags.refuse(
        NAME,
        &["--agent", "--agent-file", "--max-ralph-iterations"],
        "`kimi acp` has nothing like it",
    )?;
    for (flag, dirs) in [
        ("--add-dir", &flags.add_dir),
        ("--skills-dir", &flags.skills_dir),
    ] {
        if let Some(missing) = dirs.iter().find(|dir| !dir.is_dir()) {
            return Err(EngineError::Flag {
                engine: NAME,
                flag,
                why: format!("{} is not a folder", missing.display()),
            });
        }
    }
    if let Ok(Some(mapping)) = read_json::<Mapping>(&mapping_path(launch))
        && !add_dirs(launch)
            .iter()
            .all(|dir| mapping.add_dirs.contains(dir))
    {
        return Err(EngineError::Flag {
            engine: NAME,
            flag: "--add-dir",
            why: "Kimi Code adds folders only to a new session".into(),
        });
    }
    mcp::configured_servers(flags).map(drop)
}

/// What Kimi fixes at start, so that a change needs a new process.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Setup {
    pub events: BTreeSet<String>,
    pub tools: Vec<ExternalTool>,
    /// Whatever passes the gate is approved, so Kimi need not ask again.
    pub chaos: bool,
}

/// A running Kimi Code with the session open.
pub(super) struct Connection {
    pub acp: Acp,
    pub session_id: String,
    pub server: Option<acp::Implementation>,
    pub relayed: mpsc::Receiver<Relayed>,
    pub journal: Journal,
    pub setup: Setup,
    _servers: JoinSet<()>,
    // Last, so that Kimi has gone before its home does.
    _overlay: Overlay,
}

impl Connection {
    /// The inner error is what a prompt is told for as long as there is no session.
    pub async fn open(
        program: &[String],
        launch: &Launch,
        setup: Setup,
        plan_mode: bool,
    ) -> Result<Result<Self, RpcError>, Died> {
        let events = setup
            .events
            .iter()
            .cloned()
            .chain([PRE_TOOL_USE, SESSION_START, "StopFailure"].map(String::from))
            .collect();
        let unprepared = |error| Died(format!("The hooks for Kimi Code cannot be set up: {error}"));
        let overlay = Overlay::create(launch, &events).map_err(unprepared)?;
        let (started, (inbox, relayed), mut servers) =
            (relay::Started::default(), mpsc::channel(64), JoinSet::new());
        servers.spawn(relay::serve(
            overlay
                .scratch
                .listen(relay::HOOK_SOCKET)
                .map_err(unprepared)?,
            started.clone(),
            inbox.clone(),
        ));
        let mut mcp_servers =
            mcp::configured_servers(&launch.flags).map_err(|error| Died(error.to_string()))?;
        if !setup.tools.is_empty() {
            servers.spawn(mcp::serve(
                overlay
                    .scratch
                    .listen(mcp::TOOL_SOCKET)
                    .map_err(unprepared)?,
                setup.tools.clone().into(),
                inbox,
            ));
            let args = vec![
                "relay-mcp".into(),
                overlay
                    .scratch
                    .socket_path(mcp::TOOL_SOCKET)
                    .to_string_lossy()
                    .into_owned(),
            ];
            mcp_servers.push(acp::McpServer::Stdio(
                acp::McpServerStdio::new(mcp::SERVER, &launch.helper).args(args),
            ));
        }

        let mut link = Acp::new(Child::spawn(
            command(program, launch, &overlay, &setup),
            Orphaned::CloseThenKill,
        )?);
        let hello: acp::InitializeResponse = link
            .call("initialize", introduction())
            .await?
            .map_err(|error| Died(format!("Kimi Code refused the handshake: {error}")))?;
        let (session_id, options) = match open_session(&mut link, launch, mcp_servers).await? {
            Ok(opened) => opened,
            Err(error) => return Ok(Err(error)),
        };
        if !lock(&started).contains(&session_id) {
            let cause = "Kimi Code did not call wireward's hook at the start of the session, \
                so its tool calls could not be guarded and no prompt will run.";
            return Ok(Err(RpcError::new(RpcError::WRONG_STATE, cause)));
        }
        let journal = Journal::follow(&session_id);
        let mut connection = Self {
            acp: link,
            session_id,
            server: hello.agent_info,
            relayed,
            journal,
            setup,
            _servers: servers,
            _overlay: overlay,
        };
        connection.apply_flags(launch, options).await?;
        // Kimi reports `default` even when its config or the resumed session says yolo.
        Ok(connection
            .set_plan_mode(plan_mode)
            .await?
            .map(|()| connection))
    }

    pub async fn set_plan_mode(&mut self, enabled: bool) -> Result<Result<(), RpcError>, Died> {
        let mode = match (enabled, self.setup.chaos) {
            (true, _) => "plan",
            (false, true) => "yolo",
            (false, false) => "default",
        };
        let request = acp::SetSessionModeRequest::new(self.session_id.clone(), mode);
        Ok(
            match self.acp.call::<Value>("session/set_mode", request).await? {
                Err(error) if !error.data.to_string().contains("Already in plan mode") => {
                    Err(error)
                }
                _ => Ok(()),
            },
        )
    }

    async fn apply_flags(&mut self, launch: &Launch, mut options: Value) -> Result<(), Died> {
        if let Some(model) = &launch.flags.model {
            let known = choices(&options, "model").1;
            if !known.contains(model) {
                return Err(Died(format!(
                    "The {NAME} engine cannot honour --model {model}: its models are {}",
                    known.join(", ")
                )));
            }
            options = self.set_option("--model", "model", model).await?;
        }
        // A model that cannot think, or must, stays as it is, as on kimi-cli.
        let (current, levels) = choices(&options, "thinking");
        if launch.flags.thinking
            && current == "off"
            && let Some(level) = levels.iter().find(|level| *level != "off")
        {
            self.set_option("--thinking", "thinking", level).await?;
        } else if launch.flags.no_thinking && levels.contains(&"off".into()) {
            self.set_option("--no-thinking", "thinking", "off").await?;
        }
        Ok(())
    }

    async fn set_option(
        &mut self,
        flag: &str,
        option: &'static str,
        value: &str,
    ) -> Result<Value, Died> {
        let request = acp::SetSessionConfigOptionRequest::new(
            self.session_id.clone(),
            option,
            acp::SessionConfigValueId::new(value),
        );
        let answer: Value = self
            .acp
            .call("session/set_config_option", request)
            .await?
            .map_err(|error| Died(format!("The {NAME} engine cannot honour {flag}: {error}")))?;
        Ok(answer["configOptions"].clone())
    }

    /// Called at the first prompt, as a session with no turn is not worth resuming.
    pub fn remember(&self, launch: &Launch) -> std::io::Result<()> {
        if mapping_path(launch).exists() {
            return Ok(());
        }
        replace_private(
            &mapping_path(launch),
            serde_json::to_vec(&Mapping {
                session_id: self.session_id.clone(),
                add_dirs: add_dirs(launch),
            })?,
        )
    }

    /// Closing the session first is what stops Kimi's commands, which are outside its process group.
    pub async fn close(mut self) {
        self.relayed.close();
        while self.relayed.try_recv().is_ok() {}
        _ = self
            .acp
            .call::<Value>(
                "session/close",
                acp::CloseSessionRequest::new(self.session_id),
            )
            .await;
        self.acp.child.close().await;
    }
}

fn command(
    program: &[String],
    launch: &Launch,
    overlay: &Overlay,
    setup: &Setup,
) -> tokio::process::Command {
    // Kimi runs in the work dir, so a relative word of its command would no longer resolve.
    let anchored = |word: &String| {
        std::path::absolute(word)
            .ok()
            .filter(|path| word.contains('/') && path.is_file())
            .map(|path| path.to_string_lossy().into_owned())
    };
    let mut command = Child::command(
        &program
            .iter()
            .map(|word| anchored(word).unwrap_or_else(|| word.clone()))
            .collect::<Vec<_>>(),
        launch,
    );
    command
        .arg("acp")
        .current_dir(&launch.work_dir)
        .env("KIMI_CODE_HOME", &overlay.home)
        .env(GUARDED_ENV, &overlay.home);
    command.envs(
        launch
            .flags
            .max_steps_per_turn
            .map(|steps| ("KIMI_LOOP_MAX_STEPS_PER_TURN", steps.to_string())),
    );
    command.envs(
        launch
            .flags
            .max_retries_per_step
            .map(|tries| ("KIMI_LOOP_MAX_ATTEMPTS_PER_STEP", tries.to_string())),
    );
    command.envs(launch.flags.debug.then_some(("KIMI_LOG_LEVEL", "debug")));
    // Wire puts no limit on an external tool; Kimi's default is a minute.
    if !setup.tools.is_empty() && std::env::var_os("KIMI_MCP_TOOL_TIMEOUT_MS").is_none() {
        command.env("KIMI_MCP_TOOL_TIMEOUT_MS", "86400000");
    }
    command
}

fn introduction() -> acp::InitializeRequest {
    // A write to the plan file skips PreToolUse; with `write_text_file` it comes to us instead.
    let capabilities = acp::ClientCapabilities::new()
        .fs(acp::FileSystemCapabilities::new().write_text_file(true))
        .elicitation(
            acp::ElicitationCapabilities::new().form(acp::ElicitationFormCapabilities::new()),
        );
    acp::InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(capabilities)
        .client_info(acp::Implementation::new(
            "wireward",
            env!("CARGO_PKG_VERSION"),
        ))
}

/// Kimi's id for the session, and its config options.
async fn open_session(
    link: &mut Acp,
    launch: &Launch,
    servers: Vec<acp::McpServer>,
) -> Result<Result<(String, Value), RpcError>, Died> {
    let mapping: Option<Mapping> = read_json(&mapping_path(launch)).map_err(|error| {
        Died(format!(
            "{} cannot be read: {error}",
            mapping_path(launch).display()
        ))
    })?;
    let explain = |error: RpcError| match error.code {
        RpcError::WRONG_STATE => RpcError::new(
            RpcError::NO_MODEL,
            "Kimi Code has no model set up. Run `kimi login`, or add a provider to its config.toml.",
        ),
        _ => RpcError::internal(format!(
            "Kimi Code cannot open the session: {} {}",
            error.message, error.data
        )),
    };
    let is_mapped = mapping.is_some();
    // A client may also give one of Kimi's own ids.
    if let Some(id) = mapping.map(|mapping| mapping.session_id).or_else(|| {
        launch
            .session
            .id
            .starts_with("session_")
            .then(|| launch.session.id.clone())
    }) {
        let request = acp::ResumeSessionRequest::new(id.clone(), &launch.work_dir)
            .mcp_servers(servers.clone());
        match link.call::<Value>("session/resume", request).await? {
            Err(error) if !is_mapped && error.code == RpcError::INVALID_PARAMS => {}
            resumed => {
                return Ok(resumed
                    .map(|answer| (id, answer["configOptions"].clone()))
                    .map_err(explain));
            }
        }
    }
    let request = acp::NewSessionRequest::new(&launch.work_dir)
        .mcp_servers(servers)
        .additional_directories(add_dirs(launch));
    let opened = link
        .call::<acp::NewSessionResponse>("session/new", request)
        .await?;
    Ok(opened
        .map(|answer| {
            (
                answer.session_id.to_string(),
                serde_json::json!(answer.config_options),
            )
        })
        .map_err(explain))
}

/// The current value of a select option, and all of its values.
fn choices(options: &Value, id: &str) -> (String, Vec<String>) {
    let option = options
        .as_array()
        .into_iter()
        .flatten()
        .find(|option| option["id"] == id)
        .unwrap_or(&Value::Null);
    let values = option["options"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|choice| str_of(choice, "value").to_owned());
    (str_of(option, "currentValue").to_owned(), values.collect())
}
