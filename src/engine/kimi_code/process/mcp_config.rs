//! The MCP servers of `--mcp-config` and `--mcp-config-file`, in ACP's form.

use std::collections::BTreeMap;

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

pub(crate) fn configured_servers(flags: &KimiFlags) -> Result<Vec<McpServer>, EngineError> {
    let refuse = |flag, why| EngineError::Flag {
        engine: EngineTraits::KIMI_CODE.name,
        flag,
        why,
    };
    let mut servers = Vec::new();
    for path in &flags.mcp_config_file {
        let text = read_text(path).map_err(|error| format!("{}: {error}", path.display()));
        let parsed = text.and_then(|text| parse_servers(&text));
        servers.extend(parsed.map_err(|why| refuse("--mcp-config-file", why))?);
    }
    for text in &flags.mcp_config {
        servers.extend(parse_servers(text).map_err(|why| refuse("--mcp-config", why))?);
    }
    Ok(servers)
}

fn parse_servers(text: &str) -> Result<Vec<McpServer>, String> {
    let config: McpConfig = serde_json::from_str(text).map_err(|error| error.to_string())?;
    config
        .servers
        .into_iter()
        .map(|(name, server)| to_acp(name, server))
        .collect()
}

fn to_acp(name: String, config: ServerConfig) -> Result<McpServer, String> {
    if name == SERVER {
        return Err(format!(
            "the server name `{SERVER}` is taken by the client's external tools"
        ));
    }
    if let Some(mut command) = config.command {
        let mut args = config.args;
        // ACP has no field for a server's folder, so a shell changes to it.
        if let Some(folder) = config.cwd {
            args.splice(
                ..0,
                [
                    "-c".into(),
                    r#"CDPATH= cd -- "$0" && exec "$@""#.into(),
                    folder,
                    command,
                ],
            );
            command = "/bin/sh".into();
        }
        let env = config
            .env
            .into_iter()
            .map(|(name, value)| EnvVariable::new(name, value));
        return Ok(McpServer::Stdio(
            McpServerStdio::new(name, command)
                .args(args)
                .env(env.collect()),
        ));
    }
    let Some(url) = config.url else {
        return Err(format!(
            "the server `{name}` has neither `command` nor `url`"
        ));
    };
    let headers = config
        .headers
        .into_iter()
        .map(|(name, value)| HttpHeader::new(name, value))
        .collect();
    if config.transport == "sse" {
        Ok(McpServer::Sse(
            McpServerSse::new(name, url).headers(headers),
        ))
    } else {
        Ok(McpServer::Http(
            McpServerHttp::new(name, url).headers(headers),
        ))
    }
}
