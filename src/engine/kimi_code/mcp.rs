//! MCP: the server through which the model reaches the client's tools, and the user's own servers.

use std::collections::BTreeMap;
use std::sync::Arc;

use agent_client_protocol_schema::v1::{
    EnvVariable, HttpHeader, McpServer, McpServerHttp, McpServerSse, McpServerStdio,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::{NAME, Relayed};
use crate::engine::{EngineError, KimiFlags};
use crate::os::files::read_text;
use crate::wire::line::{Line, LineReader};
use crate::wire::message::{self, Envelope, Outcome, RpcError};
use crate::wire::params::{ExternalTool, parts_of, str_of};

pub(super) const SERVER: &str = "wire";
pub(super) const TOOL_SOCKET: &str = "tools";

/// The name under which Kimi offers one of the client's tools to the model.
pub(super) fn qualified(name: &str) -> String {
    let mut plain = String::new();
    for letter in name.chars().map(|c| {
        if c.is_ascii_alphanumeric() || c == '-' {
            c
        } else {
            '_'
        }
    }) {
        plain.extend((letter != '_' || !plain.ends_with('_')).then_some(letter));
    }
    format!("mcp__{SERVER}__{plain}")
}

/// Why Kimi Code could not offer a tool beside the others.
pub(super) fn objection(tool: &ExternalTool, others: &[ExternalTool]) -> Option<&'static str> {
    let name = qualified(&tool.name);
    if name.len() > 64 {
        return Some("the name is too long for Kimi Code");
    }
    others
        .iter()
        .any(|other| qualified(&other.name) == name)
        .then_some("Kimi Code cannot tell its name from another tool's")
}

/// A `tools/call`. `reply` takes Wire's `return_value`.
pub(super) struct RelayedCall {
    pub name: String,
    pub arguments: Value,
    pub reply: oneshot::Sender<Value>,
}

pub(super) async fn serve(
    listener: UnixListener,
    tools: Arc<[ExternalTool]>,
    inbox: mpsc::Sender<Relayed>,
) {
    crate::os::scratch::accept_all(listener, |stream| {
        converse(stream, tools.clone(), inbox.clone())
    })
    .await;
}

async fn converse(
    stream: UnixStream,
    tools: Arc<[ExternalTool]>,
    inbox: mpsc::Sender<Relayed>,
) -> Option<()> {
    let (reader, mut writer) = stream.into_split();
    let (mut lines, mut open) = (LineReader::new(reader), FuturesUnordered::new());
    loop {
        tokio::select! {
            line = lines.next() => {
                let Line::Text(line) = line.ok()?? else { return None };
                let message = Envelope::parse(&line).ok()?;
                if let (Some(id), Some(method)) = (message.id.clone(), message.method()) {
                    let answer = answer(method.to_owned(), message.params().unwrap_or_default(), &tools, &inbox);
                    open.push(async move { message::response(id, &answer.await) });
                }
            }
            Some(response) = open.next() => writer.write_all(format!("{response}\n").as_bytes()).await.ok()?,
        }
    }
}

async fn answer(
    method: String,
    params: Value,
    tools: &[ExternalTool],
    inbox: &mpsc::Sender<Relayed>,
) -> Outcome {
    match method.as_str() {
        "initialize" => {
            let server = json!({"name": "wireward", "version": env!("CARGO_PKG_VERSION")});
            Ok(json!({
                "protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": server,
            }))
        }
        "ping" => Ok(json!({})),
        "tools/list" => Ok(json!({"tools": tools.iter().map(describe).collect::<Value>()})),
        "tools/call" => {
            let (reply, result) = oneshot::channel();
            let call = RelayedCall {
                name: str_of(&params, "name").into(),
                arguments: params["arguments"].clone(),
                reply,
            };
            inbox
                .send(Relayed::Tool(call))
                .await
                .map_err(RpcError::internal)?;
            Ok(call_result(&result.await.map_err(|_| {
                RpcError::internal("The call did not reach the client.")
            })?))
        }
        _ => Err(RpcError::unknown_method(&method)),
    }
}

fn describe(tool: &ExternalTool) -> Value {
    // MCP demands this, and Wire does not.
    let mut schema = tool.parameters.clone();
    schema.insert("type".into(), "object".into());
    json!({"name": tool.name, "description": tool.description, "inputSchema": schema})
}

fn call_result(return_value: &Value) -> Value {
    let content = |part: Value| match super::prompt::inline_image(&part) {
        Some((mime_type, data)) => {
            Some(json!({"type": "image", "mimeType": mime_type, "data": data}))
        }
        None => part["text"]
            .as_str()
            .filter(|text| !text.is_empty())
            .map(|text| json!({"type": "text", "text": text})),
    };
    let parts = parts_of(&return_value["message"])
        .into_iter()
        .chain(parts_of(&return_value["output"]));
    json!({"isError": return_value["is_error"], "content": parts.filter_map(content).collect::<Value>()})
}

#[derive(Deserialize)]
struct McpConfig {
    #[serde(rename = "mcpServers")]
    servers: BTreeMap<String, ServerConfig>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ServerConfig {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    #[serde(alias = "type")]
    transport: String,
    headers: BTreeMap<String, String>,
}

/// The servers of `--mcp-config` and `--mcp-config-file`.
pub(super) fn configured_servers(flags: &KimiFlags) -> Result<Vec<McpServer>, EngineError> {
    let inline = flags
        .mcp_config
        .iter()
        .map(|text| ("--mcp-config", Ok(text.clone())));
    let files = flags.mcp_config_file.iter().map(|path| {
        (
            "--mcp-config-file",
            read_text(path).map_err(|error| format!("{}: {error}", path.display())),
        )
    });
    let mut servers = Vec::new();
    for (flag, text) in files.chain(inline) {
        let failed = |why| EngineError::Flag {
            engine: NAME,
            flag,
            why,
        };
        let config: McpConfig = text
            .and_then(|text| serde_json::from_str(&text).map_err(|error| error.to_string()))
            .map_err(failed)?;
        for (name, config) in config.servers {
            servers.push(server(name, config).map_err(failed)?);
        }
    }
    Ok(servers)
}

fn server(name: String, config: ServerConfig) -> Result<McpServer, String> {
    let headers = config
        .headers
        .into_iter()
        .map(|(name, value)| HttpHeader::new(name, value))
        .collect();
    let env = config
        .env
        .into_iter()
        .map(|(name, value)| EnvVariable::new(name, value))
        .collect();
    match (config.command, config.url) {
        _ if name == SERVER => Err(format!(
            "the server name `{SERVER}` is taken by the client's external tools"
        )),
        (Some(command), _) => Ok(McpServer::Stdio(
            McpServerStdio::new(name, command)
                .args(config.args)
                .env(env),
        )),
        (None, Some(url)) if config.transport == "sse" => Ok(McpServer::Sse(
            McpServerSse::new(name, url).headers(headers),
        )),
        (None, Some(url)) => Ok(McpServer::Http(
            McpServerHttp::new(name, url).headers(headers),
        )),
        (None, None) => Err(format!(
            "the server `{name}` has neither `command` nor `url`"
        )),
    }
}
