//! The MCP servers of `--mcp-config` and `--mcp-config-file`, in ACP's form.

use std::collections::BTreeMap;
use std::path::PathBuf;

use agent_client_protocol_schema::v1::{
    EnvVariable, HttpHeader, McpServer, McpServerHttp, McpServerSse, McpServerStdio,
};
use serde::Deserialize;

use crate::engine::error::EngineError;
use crate::engine::flags::KimiFlags;
use crate::engine::kimi_code::tools::names::SERVER;
use crate::engine::traits::EngineTraits;
use crate::os::files::read_text;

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
    cwd: Option<String>,
    url: Option<String>,
    #[serde(alias = "type")]
    transport: String,
    headers: BTreeMap<String, String>,
}

#[derive(Debug, thiserror::Error)]
enum McpError {
    #[error("{}: {}", .0.display(), .1)]
    Unreadable(PathBuf, std::io::Error),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("the server name `{SERVER}` is taken by the client's external tools")]
    NameTaken,
    #[error("the server `{0}` has neither `command` nor `url`")]
    NoAddress(String),
}

pub(crate) fn configured_servers(flags: &KimiFlags) -> Result<Vec<McpServer>, EngineError> {
    let refuse = |flag, error: McpError| EngineError::Flag {
        engine: EngineTraits::KIMI_CODE.name,
        flag,
        why: error.to_string(),
    };
    let mut servers = Vec::new();
    for path in &flags.mcp_config_file {
        let text = read_text(path).map_err(|error| McpError::Unreadable(path.clone(), error));
        let parsed = text.and_then(|text| parse_servers(&text));
        servers.extend(parsed.map_err(|why| refuse("--mcp-config-file", why))?);
    }
    for text in &flags.mcp_config {
        servers.extend(parse_servers(text).map_err(|why| refuse("--mcp-config", why))?);
    }
    Ok(servers)
}

fn parse_servers(text: &str) -> Result<Vec<McpServer>, McpError> {
    let config: McpConfig = serde_json::from_str(text)?;
    config.servers.into_iter().map(to_acp).collect()
}

fn to_acp((name, config): (String, ServerConfig)) -> Result<McpServer, McpError> {
    if name == SERVER {
        return Err(McpError::NameTaken);
    }
    if let Some(mut command) = config.command {
        let mut args = config.args;
        // ACP has no field for a server's folder, so a shell changes to it.
        if let Some(folder) = config.cwd {
            let script = r#"CDPATH= cd -- "$0" && exec "$@""#;
            args.splice(..0, ["-c".into(), script.into(), folder, command]);
            command = "/bin/sh".into();
        }
        let to_variable = |(name, value)| EnvVariable::new(name, value);
        let env = config.env.into_iter().map(to_variable).collect();
        let server = McpServerStdio::new(name, command).args(args).env(env);
        return Ok(McpServer::Stdio(server));
    }
    let url = config.url.ok_or(McpError::NoAddress(name.clone()))?;
    let to_header = |(name, value)| HttpHeader::new(name, value);
    let headers = config.headers.into_iter().map(to_header).collect();
    Ok(match config.transport.as_str() {
        "sse" => McpServer::Sse(McpServerSse::new(name, url).headers(headers)),
        _ => McpServer::Http(McpServerHttp::new(name, url).headers(headers)),
    })
}
