//! Wire's content parts and ACP's content blocks.

use agent_client_protocol_schema::v1::{
    ContentBlock, ImageContent, TextContent, ToolCallContent, ToolCallStatus, ToolCallUpdate,
};
use serde_json::Value;

use crate::wire::json::str_of;
use crate::wire::message::RpcError;
use crate::wire::user_input::UserInput;

/// The parts of a base64 data URL.
pub(crate) struct DataUrl<'a> {
    pub mime_type: &'a str,
    pub base64: &'a str,
}

impl<'a> DataUrl<'a> {
    pub fn parse(url: &'a str) -> Option<Self> {
        let (mime_type, base64) = url.strip_prefix("data:")?.split_once(";base64,")?;
        Some(Self { mime_type, base64 })
    }
}

pub(crate) fn blocks_of(input: &UserInput) -> Result<Vec<ContentBlock>, RpcError> {
    input.for_model().parts().iter().map(block_of).collect()
}

fn block_of(part: &Value) -> Result<ContentBlock, RpcError> {
    let kind = str_of(part, "type");
    if kind == "text" {
        return Ok(text_block(str_of(part, "text")));
    }
    match DataUrl::parse(str_of(&part["image_url"], "url")) {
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

pub(crate) fn text_block(text: &str) -> ContentBlock {
    ContentBlock::Text(TextContent::new(text))
}

pub(crate) fn text_in_block(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(block) => Some(&block.text),
        _ => None,
    }
}

pub(crate) fn texts_in(content: &[ToolCallContent]) -> Vec<&str> {
    let texts = content.iter().filter_map(|item| match item {
        ToolCallContent::Content(item) => text_in_block(&item.content),
        _ => None,
    });
    texts.collect()
}

/// Kimi Code takes any text that starts with a slash for a command, even a path.
pub(crate) fn is_slash_command(block: &ContentBlock) -> bool {
    text_in_block(block).is_some_and(|text| text.trim_start().starts_with('/'))
}

/// Returns the id of the terminal that an update shows, if the update ends its call.
pub(crate) fn finished_terminal(update: &ToolCallUpdate) -> Option<String> {
    if !matches!(
        update.fields.status?,
        ToolCallStatus::Completed | ToolCallStatus::Failed
    ) {
        return None;
    }
    let mut content = update.fields.content.iter().flatten();
    content.find_map(|item| match item {
        ToolCallContent::Terminal(terminal) => Some(terminal.terminal_id.to_string()),
        _ => None,
    })
}
