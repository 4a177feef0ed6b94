//! Serving ACP's `terminal` and `fs` requests, by which Kimi has wireward carry out its calls.
//!
//! Kimi lets a call through whenever it cannot run our hook. So a request is served only if it belongs
//! to a call that the gate has allowed, or is Kimi's own housekeeping, which is judged on the spot.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    CreateTerminalRequest, ReadTextFileRequest, WriteTextFileRequest,
};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, ready};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::allowed_calls::AllowedCalls;
use super::own_files::{is_instruction_file, is_plan_file};
use super::terminals::Terminals;
use crate::call::ToolCall;
use crate::engine::kimi_code::editor::files::EditorFiles;
use crate::engine::launch::Launch;
use crate::exec::{CommandSpec, Executor, WhenFull};
use crate::os::files::is_absent;
use crate::policy::{Decision, Permit};
use crate::secrets::Redactor;
use crate::text::clip;
use crate::wire::json::str_of;
use crate::wire::message::{RpcError, RpcResult};

/// ACP's code for a missing file. Kimi needs it in order to append to a new one.
const NOT_FOUND: i64 = -32002;

type PendingDecision = BoxFuture<'static, Decision>;

/// How a request is served.
pub(crate) enum Served {
    Here(BoxFuture<'static, RpcResult>),
    /// The request goes on to the editor with these parameters. The content in its answer is masked, if there is a mask.
    ByEditor(Value, Option<Redactor>),
}

impl Served {
    fn with(result: Value) -> Self {
        Self::Here(ready(Ok(result)).boxed())
    }
}

pub(crate) enum Refusal {
    /// The request shows that a call has got past the hook. This holds what it asked to do.
    Unjudged(String),
    Error(RpcError),
}

impl From<RpcError> for Refusal {
    fn from(error: RpcError) -> Self {
        Self::Error(error)
    }
}

pub(crate) struct ToolHost {
    pub allowed: AllowedCalls,
    pub terminals: Terminals,
    executor: Executor,
    editor_files: EditorFiles,
    /// Kimi's id for the session.
    session_id: String,
    /// The variables by which a Kimi that the agent starts gets our hooks too.
    command_env: Vec<(String, String)>,
    /// Kimi reads its instruction files again after every call, and each is judged only the first time.
    instruction_decisions: HashMap<PathBuf, Shared<BoxFuture<'static, Arc<Decision>>>>,
}

impl ToolHost {
    pub fn new(launch: &Launch, session_id: &str, command_env: Vec<(String, String)>) -> Self {
        Self {
            allowed: AllowedCalls::default(),
            terminals: Terminals::default(),
            executor: launch.executor.clone(),
            editor_files: EditorFiles::of(launch, session_id),
            session_id: session_id.to_owned(),
            command_env,
            instruction_decisions: HashMap::new(),
        }
    }

    pub fn serves(method: &str) -> bool {
        method.starts_with("fs/") || method.starts_with("terminal/")
    }

    /// Starts to serve a request. `judge` takes a call that no hook has announced to the gate.
    pub fn serve(
        &mut self,
        method: &str,
        params: Value,
        judge: impl FnOnce(ToolCall) -> PendingDecision,
    ) -> Result<Served, Refusal> {
        let terminal = str_of(&params, "terminalId");
        let result = match method {
            "fs/read_text_file" => return self.read(parse(method, params)?, judge),
            "fs/write_text_file" => return self.write(parse(method, params)?, judge),
            "terminal/create" => self.start_command(parse(method, params)?)?,
            "terminal/wait_for_exit" => {
                return Ok(Served::Here(
                    self.terminals.wait_for_exit(terminal)?.map(Ok).boxed(),
                ));
            }
            "terminal/output" => self.terminals.output(terminal)?,
            "terminal/kill" => self.terminals.kill(terminal)?,
            "terminal/release" => self.terminals.release(terminal),
            _ => return Err(RpcError::unknown_method(method).into()),
        };
        Ok(Served::with(result))
    }

    /// Withdraws every allow so far, because the user has cancelled.
    pub fn forget_decisions(&mut self) {
        self.allowed.clear();
        self.instruction_decisions.clear();
    }

    fn start_command(&mut self, request: CreateTerminalRequest) -> Result<Value, Refusal> {
        let judged = match &request.args[..] {
            [flag, script] if flag == "-c" => self.allowed.take_command(script),
            _ => None,
        };
        let Some((permit, prefix)) = judged else {
            let script = request.args.last().unwrap_or(&request.command);
            return Err(Refusal::Unjudged(format!("run `{}`", clip(script, 500))));
        };
        let mut env = self.command_env.clone();
        env.extend(request.env.into_iter().map(|own| (own.name, own.value)));
        let spec = CommandSpec {
            shell: request.command,
            prefix,
            // The script begins with a `cd` to the call's own folder.
            folder: request.cwd.unwrap_or_else(|| "/".into()),
            env,
            when_full: WhenFull::Wait,
        };
        let command = self
            .executor
            .start(permit, spec)
            .map_err(|error| RpcError::internal(format!("The command cannot start: {error}")))?;
        Ok(self.terminals.add(command))
    }

    fn read(
        &mut self,
        request: ReadTextFileRequest,
        judge: impl FnOnce(ToolCall) -> PendingDecision,
    ) -> Result<Served, Refusal> {
        let path = request.path;
        let real_path =
            Executor::resolve(&path).map_err(|error| file_error("read", &path, &error))?;
        let reading = if is_plan_file(&real_path, &self.session_id) {
            // Plan mode breaks if the plan is reported as missing.
            if !real_path.exists() {
                return Ok(Served::with(json!({"content": ""})));
            }
            self.executor
                .read(&Permit::for_plan_file(&path), real_path)
                .map(Ok)
                .boxed()
        } else if let Some((permit, judged_path)) = self.allowed.take_read(&path) {
            require_unmoved(&path, &judged_path, &real_path)?;
            if let Some(params) = self.editor_files.request(&real_path, None) {
                return Ok(Served::ByEditor(params, self.executor.mask_for(permit)));
            }
            self.executor.read(permit, real_path).map(Ok).boxed()
        } else if is_instruction_file(&path) {
            if !real_path.is_file() {
                return Err(file_error("read", &path, &io::ErrorKind::NotFound.into()).into());
            }
            let ask = || judge(ToolCall::read_file(&path)).map(Arc::new).boxed();
            let known = self.instruction_decisions.entry(real_path.clone());
            let decision = known.or_insert_with(|| ask().shared()).clone();
            let executor = self.executor.clone();
            let reading = async move {
                let decision = decision.await;
                let permit = decision.permit.as_ref().ok_or_else(|| refusal(&decision))?;
                Ok::<_, RpcError>(executor.read(permit, real_path).await)
            };
            reading.boxed()
        } else {
            return Err(Refusal::Unjudged(format!("read {}", path.display())));
        };
        let response = async move {
            let bytes = reading
                .await?
                .map_err(|error| file_error("read", &path, &error))?;
            // Kimi writes back what it reads, so a lossy answer would damage the file.
            let content = String::from_utf8(bytes).map_err(|_| {
                RpcError::internal(format!(
                    "cannot read {}: it is not valid UTF-8 text",
                    path.display()
                ))
            })?;
            Ok(Value::from_iter([("content", content)]))
        };
        Ok(Served::Here(response.boxed()))
    }

    fn write(
        &mut self,
        request: WriteTextFileRequest,
        judge: impl FnOnce(ToolCall) -> PendingDecision,
    ) -> Result<Served, Refusal> {
        let WriteTextFileRequest { path, content, .. } = request;
        let real_path =
            Executor::resolve(&path).map_err(|error| file_error("write", &path, &error))?;
        let permit = if let Some(write) = self.allowed.take_write(&path, &content) {
            require_unmoved(&path, &write.judged_path, &real_path)?;
            if write.has_skipped_its_read {
                let advice = format!(
                    "{} was being read by another call. Make this call again.",
                    path.display()
                );
                return Err(RpcError::internal(advice).into());
            }
            if let Some(params) = self.editor_files.request(&real_path, Some(&content)) {
                return Ok(Served::ByEditor(params, None));
            }
            ready(Ok(write.permit)).boxed()
        } else if !is_plan_file(&real_path, &self.session_id) {
            return Err(Refusal::Unjudged(format!("write {}", path.display())));
        } else if content.is_empty() && !real_path.exists() {
            ready(Ok(Permit::for_plan_file(&path))).boxed()
        } else {
            judge(ToolCall::write_file(&path, &content))
                .map(|mut decision| decision.permit.take().ok_or_else(|| refusal(&decision)))
                .boxed()
        };
        let executor = self.executor.clone();
        let response = async move {
            executor
                .write(permit.await?, real_path, content.into())
                .await
                .map_err(|error| file_error("write", &path, &error))?;
            Ok(json!({}))
        };
        Ok(Served::Here(response.boxed()))
    }
}

fn parse<T: DeserializeOwned>(method: &str, params: Value) -> Result<T, RpcError> {
    serde_json::from_value(params).map_err(|_| RpcError::invalid_params(method))
}

/// Kimi has all calls of a step judged before it runs any, so one of them can plant a link for the next.
fn require_unmoved(path: &Path, judged_path: &Path, real_path: &Path) -> Result<(), RpcError> {
    if judged_path == real_path {
        return Ok(());
    }
    Err(RpcError::internal(format!(
        "{} leads to another file than it did when this call was judged. Make the call again.",
        path.display()
    )))
}

fn refusal(decision: &Decision) -> RpcError {
    RpcError::internal(decision.message())
}

fn file_error(action: &str, path: &Path, error: &io::Error) -> RpcError {
    let code = if is_absent(error) {
        NOT_FOUND
    } else {
        RpcError::INTERNAL
    };
    RpcError::new(code, format!("cannot {action} {}: {error}", path.display()))
}
