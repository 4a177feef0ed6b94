//! The MCP server through which the model reaches the client's tools.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};

use super::content::InlineImage;
use crate::os::scratch::accept_all;
use crate::wire::initialize::ExternalTool;
use crate::wire::json::str_of;
use crate::wire::line::{Line, LineReader};
use crate::wire::message::{self, Envelope, RpcError, RpcResult};
use crate::wire::tool_result::ToolReturn;

pub(super) const TOOL_SOCKET: &str = "tools";

/// A `tools/call` of Kimi's.
pub(super) struct ExternalCall {
    pub name: String,
    pub arguments: Value,
    pub reply: oneshot::Sender<ToolReturn>,
}

#[derive(Clone)]
pub(super) struct ToolServer {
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
                "protocolVersion": params["protocolVersion"],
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

fn describe(tool: &ExternalTool) -> Value {
    // MCP demands that the schema names its type, and Wire does not.
    let mut schema = tool.parameters.clone();
    schema.insert("type".into(), "object".into());
    json!({"name": tool.name, "description": tool.description, "inputSchema": schema})
}

fn to_mcp_content(part: &Value) -> Option<Value> {
    if let Some(image) = InlineImage::in_part(part) {
        return Some(json!({"type": "image", "mimeType": image.mime_type, "data": image.base64}));
    }
    match str_of(part, "text") {
        "" => None,
        text => Some(json!({"type": "text", "text": text})),
    }
}
