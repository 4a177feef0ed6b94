//! The MCP server through which the model reaches the client's tools.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use crate::engine::kimi_code::turn::content::DataUrl;
use crate::os::scratch::accept_all;
use crate::wire::initialize::ExternalTool;
use crate::wire::json::str_of;
use crate::wire::line::{Line, LineReader};
use crate::wire::message::{self, Envelope, RpcError, RpcResult};
use crate::wire::tool_result::ToolReturn;

pub(crate) const TOOL_SOCKET: &str = "tools";

/// The versions of MCP in which this server's few messages are valid, newest first.
const MCP_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

/// A `tools/call` of Kimi's.
pub(crate) struct ExternalCall {
    pub name: String,
    pub arguments: Value,
    pub reply: oneshot::Sender<ToolReturn>,
}

#[derive(Clone)]
pub(crate) struct ToolServer {
    pub tools: Arc<[ExternalTool]>,
    pub calls: mpsc::Sender<ExternalCall>,
}

impl ToolServer {
    pub async fn serve(self, listener: UnixListener) {
        accept_all(listener, |stream| self.clone().serve_connection(stream)).await;
    }

    /// Returns when the connection ends or breaks.
    async fn serve_connection(self, stream: UnixStream) -> Option<()> {
        let (reader, mut writer) = stream.into_split();
        let mut lines = LineReader::new(reader);
        let mut responses = FuturesUnordered::new();
        loop {
            tokio::select! {
                line = lines.next() => {
                    let Line::Text(line) = line.ok()?? else { return None };
                    let message = Envelope::parse(&line).ok()?;
                    if let Some(id) = message.id.clone()
                        && let Some(method) = message.method()
                    {
                        let params = message.params().unwrap_or_default();
                        let result = self.answer(method.to_owned(), params);
                        responses.push(async move { message::response(id, &result.await) });
                    }
                }
                Some(response) = responses.next() => {
                    writer.write_all(format!("{response}\n").as_bytes()).await.ok()?;
                }
            }
        }
    }

    async fn answer(&self, method: String, params: Value) -> RpcResult {
        match method.as_str() {
            "initialize" => Ok(json!({
                "protocolVersion": negotiate(str_of(&params, "protocolVersion")),
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "wireward", "version": env!("CARGO_PKG_VERSION")},
            })),
            "ping" => Ok(json!({})),
            "tools/list" => {
                Ok(json!({"tools": self.tools.iter().map(describe).collect::<Value>()}))
            }
            "tools/call" => self.call(&params).await,
            _ => Err(RpcError::unknown_method(&method)),
        }
    }

    async fn call(&self, params: &Value) -> RpcResult {
        let (reply, returned) = oneshot::channel();
        let call = ExternalCall {
            name: str_of(params, "name").into(),
            arguments: params["arguments"].clone(),
            reply,
        };
        self.calls.send(call).await.map_err(RpcError::internal)?;
        let returned = returned
            .await
            .map_err(|_| RpcError::internal("The call did not reach the client."))?;
        let content: Value = returned.parts().iter().filter_map(to_mcp_content).collect();
        Ok(json!({"isError": returned.is_error(), "content": content}))
    }
}

/// A client that asks for a version that we do not know is offered our newest, and may then hang up.
fn negotiate(requested: &str) -> &str {
    if MCP_VERSIONS.contains(&requested) {
        requested
    } else {
        MCP_VERSIONS[0]
    }
}

/// MCP takes fewer schemas than Wire does, and Kimi drops every tool of a server if it refuses one.
fn describe(tool: &ExternalTool) -> Value {
    let mut schema = tool.parameters.clone();
    schema.insert("type".into(), "object".into());
    schema.retain(|keyword, value| match keyword.as_str() {
        "properties" => value.is_object(),
        "required" => value
            .as_array()
            .is_some_and(|names| names.iter().all(Value::is_string)),
        _ => true,
    });
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        for property in properties
            .values_mut()
            .filter(|property| !property.is_object())
        {
            *property = if *property == false {
                json!({"not": {}})
            } else {
                json!({})
            };
        }
    }
    json!({"name": tool.name, "description": tool.description, "inputSchema": schema})
}

fn to_mcp_content(part: &Value) -> Option<Value> {
    let kind = str_of(part, "type");
    let Some(url) = part[kind]["url"].as_str() else {
        let text = part["text"].as_str().filter(|text| !text.is_empty())?;
        return Some(json!({"type": "text", "text": text}));
    };
    Some(match (kind, DataUrl::parse(url)) {
        ("image_url", Some(image)) => {
            json!({"type": "image", "mimeType": image.mime_type, "data": image.base64})
        }
        (_, Some(media)) => {
            json!({"type": "resource", "resource": {"uri": "wire:result", "mimeType": media.mime_type, "blob": media.base64}})
        }
        (_, None) => {
            json!({"type": "resource_link", "uri": url, "name": "result", "mimeType": usual_media_type(kind)})
        }
    })
}

/// Wire gives a link no media type, and Kimi drops a link that has none. It passes on only the URL.
fn usual_media_type(part_kind: &str) -> &'static str {
    match part_kind {
        "audio_url" => "audio/mpeg",
        "video_url" => "video/mp4",
        _ => "image/png",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_known_version_is_agreed_to() {
        assert_eq!(negotiate("2025-03-26"), "2025-03-26");
        assert_eq!(negotiate("2099-01-01"), "2025-11-25");
    }
}
