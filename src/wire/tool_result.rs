//! What a tool returns, and the blocks that show a call or its result to the user.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::json::{parts_of, text_of};
use super::message::RpcResult;
use crate::diff::{self, NO_NEWLINE, USUAL_CONTEXT};

/// One entry of a `display` list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum DisplayBlock {
    Shell {
        #[serde(default)]
        language: String,
        command: String,
        /// This is wireward's addition, for a command that does not run in the work dir.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cwd: Option<String>,
    },
    Diff(Diff),
    Todo {
        items: Value,
    },
    Brief {
        text: String,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Diff {
    pub path: String,
    pub old_text: String,
    pub new_text: String,
    old_start: u64,
    new_start: u64,
    is_summary: bool,
}

impl Diff {
    /// Returns the changed lines in the unified format, without its heading.
    pub fn hunks(&self) -> String {
        // An edit's texts are often parts of a file, so their last line says nothing of the file's end.
        let hunks = diff::hunks(&self.old_text, &self.new_text, USUAL_CONTEXT);
        hunks
            .split_inclusive('\n')
            .filter(|line| line.trim_end() != NO_NEWLINE)
            .collect()
    }

    pub fn new(path: &str, old_text: &str, new_text: &str) -> Self {
        Self {
            path: path.into(),
            old_text: old_text.into(),
            new_text: new_text.into(),
            old_start: 1,
            new_start: 1,
            is_summary: false,
        }
    }
}

/// A tool's `return_value`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct ToolReturn(Value);

impl ToolReturn {
    pub fn new(is_error: bool, output: &str, message: &str, display: Vec<DisplayBlock>) -> Self {
        Self(
            json!({"is_error": is_error, "output": output, "message": message, "display": display, "extras": null}),
        )
    }

    /// Makes the result of a call that failed or was stopped. `brief` is the short form for the user.
    pub fn error(message: &str, brief: &str) -> Self {
        let display = vec![DisplayBlock::Brief { text: brief.into() }];
        Self::new(true, "", message, display)
    }

    /// Reads the client's answer to a ToolCallRequest. A bad answer becomes an error in Kimi's words.
    pub fn from_client(answer: RpcResult) -> Self {
        match answer {
            Ok(mut result) if result["return_value"]["is_error"].is_boolean() => {
                let mut value = result["return_value"].take();
                // Kimi always sends this field, and indexing adds it as null if it is missing.
                value["extras"] = value["extras"].take();
                Self(value)
            }
            Ok(_) => Self::error(
                "Invalid tool result payload from client.",
                "Invalid tool result",
            ),
            Err(error) => Self::error(&error.message, "External tool error"),
        }
    }

    /// Reads the `return_value` of a ToolResult's payload, or of the client's answer to a ToolCallRequest.
    pub fn within(holder: &Value) -> Option<Self> {
        let value = &holder["return_value"];
        value.is_object().then(|| Self(value.clone()))
    }

    /// Replaces the `return_value` that [`Self::within`] has read.
    pub fn put_into(self, holder: &mut Value) {
        holder["return_value"] = self.0;
    }

    pub fn is_error(&self) -> bool {
        self.0["is_error"] == true
    }

    pub fn output(&self) -> String {
        text_of(&self.0["output"])
    }

    pub fn message(&self) -> String {
        text_of(&self.0["message"])
    }

    /// Lists the content parts of the message, and then those of the output.
    pub fn parts(&self) -> Vec<Value> {
        [parts_of(&self.0["message"]), parts_of(&self.0["output"])].concat()
    }

    pub fn rewrite(&mut self, output: String, is_error: bool) {
        let old_output = self.output();
        if output != old_output {
            // Kimi Code reports an error as one text, which serves as both the message and the output.
            if !old_output.is_empty() && self.0["message"] == old_output {
                self.0["message"] = output.as_str().into();
            }
            self.0["output"] = output.into();
        }
        self.0["is_error"] = is_error.into();
    }
}
