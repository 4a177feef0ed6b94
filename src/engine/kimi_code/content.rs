//! Wire's content parts and ACP's content blocks.

use agent_client_protocol_schema::v1::{ContentBlock, ImageContent, TextContent, ToolCallContent};
use serde_json::Value;

use crate::wire::json::str_of;
use crate::wire::message::RpcError;
use crate::wire::user_input::UserInput;

/// An image that is held in a data URL.
pub(super) struct InlineImage<'a> {
    pub mime_type: &'a str,
    pub base64: &'a str,
}

impl<'a> InlineImage<'a> {
    pub fn in_part(part: &'a Value) -> Option<Self> {
        let url = part["image_url"]["url"].as_str()?;
        let (mime_type, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(Self { mime_type, base64 })
    }
}

pub(super) fn blocks_of(input: &UserInput) -> Result<Vec<ContentBlock>, RpcError> {
    input.parts().iter().map(block_of).collect()
}

fn block_of(part: &Value) -> Result<ContentBlock, RpcError> {
    let kind = str_of(part, "type");
    if kind == "text" {
        return Ok(text_block(str_of(part, "text")));
    }
    match InlineImage::in_part(part) {
        Some(image) => Ok(ContentBlock::Image(ImageContent::new(
            image.base64,
            image.mime_type,
        ))),
        None => Err(RpcError::new(
            RpcError::UNSUPPORTED,
            format!(
                "Kimi Code takes text, and images as base64 data URLs, but not this `{kind}` part"
            ),
        )),
    }
}

pub(super) fn text_block(text: &str) -> ContentBlock {
    ContentBlock::Text(TextContent::new(text))
}

pub(super) fn text_in_block(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(block) => Some(&block.text),
        _ => None,
    }
}

pub(super) fn texts_in(content: &[ToolCallContent]) -> Vec<&str> {
    let texts = content.iter().filter_map(|item| match item {
        ToolCallContent::Content(item) => text_in_block(&item.content),
        _ => None,
    });
    texts.collect()
}

pub(super) fn is_slash_command(block: &ContentBlock) -> bool {
    text_in_block(block).is_some_and(|text| text.trim_start().starts_with('/'))
}
