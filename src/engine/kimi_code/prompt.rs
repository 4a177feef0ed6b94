//! Wire's user input as ACP content.

use agent_client_protocol_schema::v1::{ContentBlock, ImageContent, TextContent};
use serde_json::Value;

use crate::wire::message::RpcError;
use crate::wire::params::{parts_of, str_of};

pub(super) fn content_of(input: &Value) -> Result<Vec<ContentBlock>, RpcError> {
    let block = |part: &Value| match (str_of(part, "type"), inline_image(part)) {
        ("text", _) => Ok(text(str_of(part, "text"))),
        (_, Some((mime_type, data))) => Ok(ContentBlock::Image(ImageContent::new(data, mime_type))),
        (kind, None) => Err(RpcError::new(
            RpcError::UNSUPPORTED,
            format!(
                "Kimi Code takes text, and images as base64 data URLs, but not this `{kind}` part"
            ),
        )),
    };
    parts_of(input).iter().map(block).collect()
}

pub(super) fn text(text: &str) -> ContentBlock {
    ContentBlock::Text(TextContent::new(text))
}

/// The MIME type and base64 data of an image part.
pub(super) fn inline_image(part: &Value) -> Option<(&str, &str)> {
    part["image_url"]["url"]
        .as_str()?
        .strip_prefix("data:")?
        .split_once(";base64,")
}

pub(super) fn is_slash_command(block: &ContentBlock) -> bool {
    matches!(block, ContentBlock::Text(block) if block.text.trim_start().starts_with('/'))
}
