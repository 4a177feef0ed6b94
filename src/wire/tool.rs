//! Tool calls, and the names that the two Kimis give the same tools.

use serde_json::{Value, json};

use super::hook::HookRequest;
use super::params::{str_of, text_of};

/// Wire's name beside Kimi Code's.
const RENAMED: [(&str, &str); 6] = [
    ("Shell", "Bash"),
    ("WriteFile", "Write"),
    ("StrReplaceFile", "Edit"),
    ("ReadFile", "Read"),
    ("SetTodoList", "TodoList"),
    ("SearchWeb", "WebSearch"),
];

/// Tools that change nothing outside the conversation. A subagent's calls are judged one by one.
const READ_ONLY: [&str; 20] = [
    "ReadFile",
    "ReadMediaFile",
    "Glob",
    "Grep",
    "SearchWeb",
    "FetchURL",
    "SetTodoList",
    "Think",
    "Agent",
    "AgentSwarm",
    "AskUserQuestion",
    "EnterPlanMode",
    "ExitPlanMode",
    "TaskList",
    "TaskOutput",
    "Skill",
    "WaitFor",
    "GetGoal",
    "CronList",
    "SendDMail",
];

const OTHERS: [&str; 6] = [
    "TaskStop",
    "CreateGoal",
    "SetGoalBudget",
    "UpdateGoal",
    "CronCreate",
    "CronDelete",
];

pub(crate) fn wire_name(name: &str) -> &str {
    RENAMED
        .iter()
        .find(|(_, code)| *code == name)
        .map_or(name, |(wire, _)| wire)
}

/// A tool's names, Wire's first.
pub(crate) fn names(name: &str) -> impl Iterator<Item = &str> {
    let wire = wire_name(name);
    std::iter::once(wire).chain(
        RENAMED
            .iter()
            .filter(move |pair| pair.0 == wire)
            .map(|pair| pair.1),
    )
}

/// Every built-in tool's name, on either Kimi.
pub(crate) fn known_names() -> impl Iterator<Item = &'static str> {
    RENAMED
        .into_iter()
        .flat_map(<[_; 2]>::from)
        .chain(READ_ONLY)
        .chain(OTHERS)
}

pub(crate) fn lacks_wire_arguments(tool: &str, input: &Value) -> bool {
    matches!(
        (wire_name(tool), &input["edit"], &input["directory"]),
        ("StrReplaceFile", Value::Null, _) | ("Glob", _, Value::Null)
    )
}

/// Whether a hook's payload comes from Kimi Code.
pub(crate) fn is_kimi_codes(request: &HookRequest) -> bool {
    !request.field("client_type").is_null()
}

/// Adds Wire's argument names beside Kimi Code's own. On kimi-cli it is Wire's that count, and they must stay.
pub(crate) fn add_wire_arguments(tool: &str, input: &mut Value) {
    match wire_name(tool) {
        // Overwritten, not kept: the model could send a harmless `edit` beside the real arguments.
        "StrReplaceFile" if input["old_string"].is_string() => {
            input["edit"] = json!({
                "old": input["old_string"], "new": input["new_string"], "replace_all": input["replace_all"] == true,
            });
        }
        "Glob" if input["path"].is_string() => input["directory"] = input["path"].clone(),
        _ => {}
    }
}

/// Brings a payload of Kimi Code's into Wire's form.
pub(crate) fn to_wire_form(request: &mut HookRequest) {
    if let Some(input) = request.input_data.get_mut("tool_input") {
        add_wire_arguments(&request.target, input);
    }
    if let Some(prompt) = request
        .input_data
        .get_mut("prompt")
        .filter(|prompt| prompt.is_array())
    {
        *prompt = text_of(prompt).into();
    }
}

/// One call of a tool, under its Wire name.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Call {
    pub id: String,
    pub tool: String,
    pub input: Value,
}

impl Call {
    pub fn of(request: &HookRequest) -> Self {
        Self {
            id: text_of(request.field("tool_call_id")),
            tool: wire_name(&request.target).to_owned(),
            input: request
                .input_data
                .get("tool_input")
                .cloned()
                .unwrap_or_else(|| json!({})),
        }
    }

    /// As much of a call as an ApprovalRequest shows.
    pub fn shown_in(approval: &Value) -> Self {
        let block = &approval["display"][0];
        let input = match str_of(block, "type") {
            "shell" => json!({"command": block["command"]}),
            "diff" => json!({"path": block["path"], "content": block["new_text"]}),
            _ => json!({"description": approval["description"]}),
        };
        Self {
            id: str_of(approval, "tool_call_id").to_owned(),
            tool: wire_name(str_of(approval, "sender")).to_owned(),
            input,
        }
    }

    /// The fields that describe this call in a hook's payload.
    pub fn hook_fields(&self) -> Value {
        json!({"tool_name": self.tool, "tool_input": self.input, "tool_call_id": self.id})
    }

    pub fn only_reads(&self) -> bool {
        READ_ONLY.contains(&self.tool.as_str())
    }

    /// The command, path or URL, or else all of the arguments.
    pub fn summary(&self) -> String {
        let field = match self.tool.as_str() {
            "Shell" => "command",
            "FetchURL" => "url",
            "WriteFile" | "StrReplaceFile" | "ReadFile" | "ReadMediaFile" => "path",
            _ => "",
        };
        self.input[field]
            .as_str()
            .map_or_else(|| self.input.to_string(), str::to_owned)
    }

    /// Wire's display blocks for the call.
    pub fn display(&self) -> Vec<Value> {
        let input = &self.input;
        let diff = |old: &str, new: &str| {
            json!({
                "type": "diff", "path": str_of(input, "path"), "old_text": old, "new_text": new, "old_start": 1,
                "new_start": 1, "is_summary": false,
            })
        };
        match self.tool.as_str() {
            "Shell" => vec![
                json!({"type": "shell", "language": "bash", "command": str_of(input, "command")}),
            ],
            "WriteFile" => vec![diff("", str_of(input, "content"))],
            "StrReplaceFile" => {
                let edits = input["edit"]
                    .as_array()
                    .map_or(std::slice::from_ref(&input["edit"]), Vec::as_slice);
                edits
                    .iter()
                    .map(|edit| diff(str_of(edit, "old"), str_of(edit, "new")))
                    .collect()
            }
            "SetTodoList" if input["todos"].is_array() => {
                vec![json!({"type": "todo", "items": input["todos"]})]
            }
            _ => Vec::new(),
        }
    }

    /// The payload of an ApprovalRequest for the call, worded as kimi-cli words it.
    pub fn approval_request(&self) -> Value {
        let subject = self.summary();
        let (action, description) = match self.tool.as_str() {
            "Shell" => ("run command".to_owned(), format!("Run command `{subject}`")),
            "WriteFile" => ("edit file".to_owned(), format!("Write file `{subject}`")),
            "StrReplaceFile" => ("edit file".to_owned(), format!("Edit file `{subject}`")),
            tool => (
                format!("call {tool}"),
                format!("Call {tool} with `{subject}`"),
            ),
        };
        json!({
            "id": super::new_id(), "tool_call_id": self.id, "sender": self.tool, "action": action,
            "description": description,
            "source_kind": "foreground_turn", "source_id": null, "agent_id": null, "subagent_type": null,
            "source_description": null,
            "display": self.display(),
        })
    }
}
