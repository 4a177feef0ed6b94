//! Starting `kimi acp` and opening the session in it, with our hooks confirmed.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use agent_client_protocol_schema::ProtocolVersion;
use agent_client_protocol_schema::v1 as schema;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::acp::Acp;
use super::mcp_config::configured_servers;
use super::overlay::Overlay;
use super::session_mapping::SessionMapping;
use super::settings::{Settings, StartSettings};
use super::step_limit::{MAX_STEPS_ENV, step_limit};
use crate::engine::child::{Child, IfOrphaned};
use crate::engine::editor::ForEditor;
use crate::engine::error::{EngineError, EngineFailure};
use crate::engine::flags::KimiFlags;
use crate::engine::hook_relay::{HOOK_SOCKET, RelayAnswer, RelayedHook, serve_hooks};
use crate::engine::kimi_code::editor::relay::EditorRelay;
use crate::engine::kimi_code::editor::session as editor_session;
use crate::engine::kimi_code::tools::names::{self, ToolNames};
use crate::engine::kimi_code::tools::server::{ExternalCall, TOOL_SOCKET, ToolServer};
use crate::engine::kimi_code::turn::journal::Journal;
use crate::engine::launch::Launch;
use crate::engine::traits::EngineTraits;
use crate::os::paths::utf8;
use crate::os::threads::lock;
use crate::wire::hook::{PRE_TOOL_USE, SESSION_START, STOP_FAILURE};
use crate::wire::json::{items_of, str_of};
use crate::wire::message::RpcError;

const SOCKET_QUEUE_LENGTH: usize = 64;
const TOOL_TIMEOUT_ENV: &str = "KIMI_MCP_TOOL_TIMEOUT_MS";
/// Wire puts no limit on an external tool, and Kimi's default is a minute. This is a day.
const TOOL_TIMEOUT_MS: &str = "86400000";

const HOOK_NOT_CALLED: &str = "Kimi Code did not call wireward's hook at the start of the session, \
    so its tool calls could not be guarded and no prompt will run.";

/// The folder of each session whose SessionStart has arrived, by its id. That proves that Kimi's hooks reach us.
type StartedSessions = Arc<Mutex<HashMap<String, String>>>;

/// A running Kimi Code with the session open.
pub(crate) struct Connection {
    pub acp: Acp,
    /// Kimi's id for the session, which is not the client's.
    pub session_id: String,
    pub agent: Option<schema::Implementation>,
    pub journal: Journal,
    pub max_steps: Option<u64>,
    pub started_with: StartSettings,
    pub editor: Option<EditorRelay>,
    // This is dropped last, so that Kimi has gone before its home does.
    pub sockets: Sockets,
}

/// The servers that Kimi's helper processes connect to, and the home that tells Kimi of them.
pub(crate) struct Sockets {
    pub hooks: mpsc::Receiver<RelayedHook>,
    pub external_calls: mpsc::Receiver<ExternalCall>,
    started: StartedSessions,
    /// How Kimi reaches the client's tools, if there are any.
    tool_server: Option<schema::McpServer>,
    _servers: JoinSet<()>,
    pub overlay: Overlay,
}

impl Sockets {
    fn open(launch: &Launch, settings: &StartSettings) -> io::Result<Self> {
        let mut events = settings.events.clone();
        events.extend([PRE_TOOL_USE, SESSION_START, STOP_FAILURE].map(String::from));
        let overlay = Overlay::create(launch, &events)?;
        let mut servers = JoinSet::new();

        let (hook_sender, hooks) = mpsc::channel(SOCKET_QUEUE_LENGTH);
        let (relayed_sender, relayed) = mpsc::channel(SOCKET_QUEUE_LENGTH);
        let started = StartedSessions::default();
        servers.spawn(serve_hooks(
            overlay.scratch.listen(HOOK_SOCKET)?,
            relayed_sender,
        ));
        servers.spawn(note_starts(relayed, hook_sender, started.clone()));

        let (calls, external_calls) = mpsc::channel(SOCKET_QUEUE_LENGTH);
        let mut tool_server = None;
        if !settings.tools.is_empty() {
            let server = ToolServer {
                tools: settings.tools.clone().into(),
                calls,
            };
            servers.spawn(server.serve(overlay.scratch.listen(TOOL_SOCKET)?));
            let socket = overlay.scratch.socket_path(TOOL_SOCKET);
            let args = vec!["relay-mcp".to_owned(), utf8(&socket)?.to_owned()];
            let helper = schema::McpServerStdio::new(names::SERVER, &launch.executable).args(args);
            tool_server = Some(schema::McpServer::Stdio(helper));
        }
        Ok(Self {
            hooks,
            external_calls,
            started,
            tool_server,
            _servers: servers,
            overlay,
        })
    }
}

/// The session fires SessionStart itself, so Kimi's is only noted. Every other event goes on to `others`.
async fn note_starts(
    mut all: mpsc::Receiver<RelayedHook>,
    others: mpsc::Sender<RelayedHook>,
    started: StartedSessions,
) {
    while let Some(hook) = all.recv().await {
        // If either send fails, the hook's process gets no answer or has gone.
        if hook.request.event != SESSION_START {
            _ = others.send(hook).await;
            continue;
        }
        if let Some(id) = hook.request.session_id() {
            lock(&started).insert(id.into(), hook.request.cwd().unwrap_or_default().into());
        }
        _ = hook.reply.send(RelayAnswer::Allow);
    }
}

impl Connection {
    /// A refusal is what a prompt is told for as long as there is no session.
    pub async fn open(
        program: &[String],
        launch: &Launch,
        settings: &mut Settings,
    ) -> Result<Self, EngineFailure> {
        let sockets = Sockets::open(launch, &settings.at_start).map_err(EngineFailure::Hooks)?;
        let mut mcp_servers = configured_servers(&launch.flags)?;
        mcp_servers.extend(sockets.tool_server.clone());

        let mut command = command_line(program, launch, &sockets);
        if let Some(confinement) = launch.confinement().await {
            for folder in sockets.overlay.skill_folders() {
                confinement.show_to_commands(folder);
            }
            let mut needs = sockets.overlay.needs_in_sandbox();
            if let Some(editor) = &launch.editor {
                needs
                    .mentions
                    .push(editor.opening.params.to_string().into());
            }
            Child::confine(&mut command, launch, confinement, needs)?;
        }
        let mut acp = Acp::new(Child::spawn(command, IfOrphaned::CloseThenKill)?);
        let introduction = match &launch.editor {
            Some(editor) => editor_session::initialize_params(editor),
            None => json!(initialize_request()),
        };
        let handshake: schema::InitializeResponse = match acp.call("initialize", introduction).await
        {
            Err(EngineFailure::Refused(error)) => return Err(EngineFailure::Handshake(error)),
            answered => answered?,
        };
        if handshake.protocol_version != ProtocolVersion::V1 {
            return Err(EngineFailure::AcpVersion(handshake.protocol_version));
        }

        let (session_id, result) = match &launch.editor {
            Some(editor) => {
                editor_session::open(&mut acp, editor, launch, settings.editors_session.clone())
                    .await?
            }
            None => open_session(&mut acp, launch, mcp_servers)
                .await
                .map_err(explain_refusal)?,
        };
        let folder = lock(&sockets.started).get(&session_id).cloned();
        let folder = folder.ok_or_else(|| RpcError::wrong_state(HOOK_NOT_CALLED))?;
        // Kimi opens a stored session in its own folder, whichever the editor names. That may have another policy.
        if launch.editor.is_some() && launch.work_dir != Path::new(&folder) {
            let advice = format!("This session belongs to {folder}. Open it there.");
            return Err(RpcError::new(RpcError::INVALID_PARAMS, advice).into());
        }
        let is_first_opening = settings.editors_session.is_none();
        let mut editor = launch.editor.as_ref().map(|_| EditorRelay::default());
        if let Some(relay) = &mut editor
            && is_first_opening
        {
            editor_session::take_history(&mut acp, relay);
        }
        let mut connection = Self {
            acp,
            editor,
            journal: Journal::follow(&session_id, ToolNames::new(&settings.at_start.tools)),
            max_steps: step_limit(&launch.flags),
            session_id: session_id.clone(),
            agent: handshake.agent_info,
            started_with: settings.at_start.clone(),
            sockets,
        };
        connection.apply_flags(&launch.flags, &result).await?;
        // The mode is always set, because Kimi reports `default` even when its config or the session says yolo.
        connection.set_plan_mode(settings.plan_mode).await?;
        if let Some(relay) = &mut connection.editor {
            editor_session::hide_own_settings(&mut connection.acp);
            if is_first_opening {
                SessionMapping::create(launch, &session_id)?;
                settings.editors_session = Some(session_id.clone());
                relay.send(ForEditor::Opened { session_id, result });
            }
        }
        Ok(connection)
    }

    pub async fn set_plan_mode(&mut self, enabled: bool) -> Result<(), EngineFailure> {
        let mode = if enabled {
            "plan"
        } else if self.started_with.may_stop_asking {
            "yolo"
        } else {
            "default"
        };
        let request = schema::SetSessionModeRequest::new(self.session_id.clone(), mode);
        let is_no_change =
            |error: &RpcError| error.data.to_string().contains("Already in plan mode");
        match self.acp.call::<Value>("session/set_mode", request).await {
            Err(EngineFailure::Refused(error)) if is_no_change(&error) => Ok(()),
            answered => answered.map(drop),
        }
    }

    /// `opened` is Kimi's answer to the opening of the session, which lists its options.
    async fn apply_flags(
        &mut self,
        flags: &KimiFlags,
        opened: &Value,
    ) -> Result<(), EngineFailure> {
        let mut options = opened.clone();
        if let Some(model) = &flags.model {
            let models = SelectOption::find(&options, "model").values;
            if !models.contains(model) {
                return Err(refused_flag(
                    "--model",
                    format!("it has no model {model}, only {}", models.join(", ")),
                ));
            }
            options = self.set_option("--model", "model", model).await?;
        }
        // A model that cannot think, or must, stays as it is. kimi-cli does the same.
        let thinking = SelectOption::find(&options, "thinking");
        if flags.thinking
            && thinking.current == "off"
            && let Some(level) = thinking.values.iter().find(|level| *level != "off")
        {
            self.set_option("--thinking", "thinking", level).await?;
        }
        if flags.no_thinking && thinking.values.iter().any(|level| level == "off") {
            self.set_option("--no-thinking", "thinking", "off").await?;
        }
        Ok(())
    }

    /// Returns the session's options as they are afterwards.
    async fn set_option(
        &mut self,
        flag: &'static str,
        option: &'static str,
        value: &str,
    ) -> Result<Value, EngineFailure> {
        let value = schema::SessionConfigValueId::new(value);
        let request =
            schema::SetSessionConfigOptionRequest::new(self.session_id.clone(), option, value);
        match self.acp.call("session/set_config_option", request).await {
            Err(EngineFailure::Refused(error)) => Err(refused_flag(flag, error.to_string())),
            answered => answered,
        }
    }

    /// Sends `session/close`, and returns the request's id.
    pub fn start_closing(&mut self) -> Result<u64, EngineFailure> {
        // Kimi waits for its hooks before it closes, so each one must fail at once.
        self.sockets.hooks.close();
        self.sockets.external_calls.close();
        while self.sockets.hooks.try_recv().is_ok() {}
        while self.sockets.external_calls.try_recv().is_ok() {}
        let request = schema::CloseSessionRequest::new(self.session_id.clone());
        self.acp.start("session/close", request)
    }
}

fn command_line(program: &[String], launch: &Launch, sockets: &Sockets) -> Command {
    let flags = &launch.flags;
    let mut command = Child::command(program, launch);
    command.arg("acp");
    command.current_dir(&launch.work_dir);
    command.envs(sockets.overlay.env());
    // A cron job that the session got without wireward would start turns that no cancel stops.
    command.env("KIMI_DISABLE_CRON", "1");
    if let Some(steps) = flags.max_steps_per_turn {
        command.env(MAX_STEPS_ENV, steps.to_string());
    }
    if let Some(attempts) = flags.max_retries_per_step {
        command.env("KIMI_LOOP_MAX_ATTEMPTS_PER_STEP", attempts.to_string());
    }
    if flags.debug || flags.verbose {
        command.env("KIMI_LOG_LEVEL", "debug");
    }
    if sockets.tool_server.is_some() && std::env::var_os(TOOL_TIMEOUT_ENV).is_none() {
        command.env(TOOL_TIMEOUT_ENV, TOOL_TIMEOUT_MS);
    }
    command
}

fn initialize_request() -> schema::InitializeRequest {
    let files = schema::FileSystemCapabilities::new()
        .read_text_file(true)
        .write_text_file(true);
    let forms =
        schema::ElicitationCapabilities::new().form(schema::ElicitationFormCapabilities::new());
    let capabilities = schema::ClientCapabilities::new().fs(files).terminal(true);
    let client = schema::Implementation::new("wireward", env!("CARGO_PKG_VERSION"));
    schema::InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(capabilities.elicitation(forms))
        .client_info(client)
}

/// Returns Kimi's id for the session, and its answer to `session/new` or `session/resume`.
async fn open_session(
    acp: &mut Acp,
    launch: &Launch,
    servers: Vec<schema::McpServer>,
) -> Result<(String, Value), EngineFailure> {
    let mut resume = async |id: String| {
        let request = schema::ResumeSessionRequest::new(id.clone(), &launch.work_dir);
        let request = request.mcp_servers(servers.clone());
        Ok((id, acp.call("session/resume", request).await?))
    };
    let path = SessionMapping::path(launch);
    let unreadable = |cause| EngineFailure::SessionMapping { path, cause };
    if let Some(mapping) = SessionMapping::read(launch).map_err(unreadable)? {
        return resume(mapping.session_id).await;
    }
    // A client may also give one of Kimi's own ids.
    if launch.session.id.starts_with("session_") {
        match resume(launch.session.id.clone()).await {
            Err(EngineFailure::Refused(error)) if error.code == RpcError::INVALID_PARAMS => {}
            resumed => return resumed,
        }
    }
    let request = schema::NewSessionRequest::new(&launch.work_dir)
        .mcp_servers(servers)
        .additional_directories(launch.flags.added_folders());
    let created: schema::NewSessionResponse = acp.call("session/new", request).await?;
    Ok((created.session_id.to_string(), json!(created)))
}

fn refused_flag(flag: &'static str, why: String) -> EngineFailure {
    EngineError::Flag {
        engine: EngineTraits::KIMI_CODE.name,
        flag,
        why,
    }
    .into()
}

fn explain_refusal(failure: EngineFailure) -> EngineFailure {
    let EngineFailure::Refused(RpcError {
        code,
        message,
        data,
    }) = failure
    else {
        return failure;
    };
    // ACP uses this code for "authentication required".
    if code == RpcError::WRONG_STATE {
        let advice = "Kimi Code has no model set up. Run `wireward login`, or add a provider to its config.toml.";
        return RpcError::new(RpcError::NO_MODEL, advice).into();
    }
    RpcError::internal(format!(
        "Kimi Code cannot open the session: {message} {data}"
    ))
    .into()
}

/// One of the session's config options. An option that Kimi does not have has no values.
struct SelectOption {
    current: String,
    values: Vec<String>,
}

impl SelectOption {
    fn find(answer: &Value, id: &str) -> Self {
        let option = items_of(&answer["configOptions"])
            .iter()
            .find(|option| option["id"] == id)
            .unwrap_or(&Value::Null);
        let values = items_of(&option["options"])
            .iter()
            .map(|choice| str_of(choice, "value").to_owned());
        Self {
            current: str_of(option, "currentValue").to_owned(),
            values: values.collect(),
        }
    }
}
