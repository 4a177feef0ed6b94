//! A tool call, and its arguments as types.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::names::{self, EDIT_FILE, READ_FILE, SHELL, WRITE_FILE};
use super::path::{PathContext, ResolvedPath};
use crate::os::paths::MAX_PATH_BYTES;
use crate::wire::hook::{HookContext, HookRequest};
use crate::wire::json::str_of;
use crate::wire::message::new_id;
use crate::wire::tool_result::{Diff, DisplayBlock};

/// The arguments that hold a path, in any tool.
const PATH_ARGUMENTS: [&str; 2] = ["path", "directory"];

/// One call of a tool.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ToolCall {
    /// The model chooses this id, so two calls can share one.
    pub id: String,
    /// The tool's Wire name. [`names::aliases`] also gives Kimi Code's.
    pub tool: String,
    /// The arguments as the model wrote them, which is what hooks and plugins get.
    pub input: Value,
}

/// What a call of a built-in tool asks for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Operation<'a> {
    Command {
        line: &'a str,
        cwd: Option<&'a str>,
    },
    Write {
        path: &'a str,
        content: &'a str,
        appends: bool,
    },
    Edit {
        path: &'a str,
    },
    Read {
        path: &'a str,
    },
    /// Without a path, Glob and Grep search the work dir.
    Glob {
        path: Option<&'a str>,
    },
    Grep {
        path: Option<&'a str>,
    },
    Fetch {
        url: &'a str,
    },
    /// Any other tool, or a call that lacks the argument that its tool needs.
    Other,
}

/// A command, path or URL among a call's arguments. This is what a rule's `input` is tried on.
#[derive(Debug)]
pub(crate) enum Subject<'a> {
    Command(&'a str),
    Url(&'a str),
    Path {
        as_written: &'a str,
        resolved: ResolvedPath,
    },
}

impl ToolCall {
    /// `tool` may be either Kimi's name for the tool.
    pub fn new(id: &str, tool: &str, input: Value) -> Self {
        Self {
            id: id.to_owned(),
            tool: names::wire_name(tool).to_owned(),
            input,
        }
    }

    pub fn shell(line: &str) -> Self {
        Self::new(&new_id(), SHELL, json!({"command": line}))
    }

    pub fn shell_in(line: &str, folder: &Path) -> Self {
        Self::new(
            &new_id(),
            SHELL,
            json!({"command": line, "cwd": folder.to_string_lossy()}),
        )
    }

    pub fn read_file(path: &Path) -> Self {
        let input = json!({"path": path.to_string_lossy()});
        Self::new(&new_id(), READ_FILE, input)
    }

    pub fn write_file(path: &Path, content: &str) -> Self {
        let input = json!({"path": path.to_string_lossy(), "content": content});
        Self::new(&new_id(), WRITE_FILE, input)
    }

    /// Reads the call that a PreToolUse, or another event about a tool, describes.
    pub fn from_hook(request: &HookRequest) -> Self {
        let input = request.input_data.get("tool_input").cloned();
        let id = request.call_id().unwrap_or_default();
        Self::new(id, &request.target, input.unwrap_or_else(|| json!({})))
    }

    /// Works like [`Self::from_hook`], but returns `None` if the request has no object of arguments.
    pub fn with_arguments_in(request: &HookRequest) -> Option<Self> {
        request
            .field("tool_input")
            .is_object()
            .then(|| Self::from_hook(request))
    }

    /// Makes the hook request for an event about this call.
    pub fn to_hook(&self, event: &str, context: &HookContext) -> HookRequest {
        context.request(
            event,
            json!({"tool_name": self.tool, "tool_input": self.input, "tool_call_id": self.id}),
        )
    }

    /// Words the reason to refuse the call, if it has a path that no system call would take.
    pub fn overlong_path(&self) -> Option<String> {
        let names = PATH_ARGUMENTS.iter().chain(&["cwd"]);
        let longest = names
            .filter_map(|name| self.argument(name))
            .map(str::len)
            .max()?;
        (longest >= MAX_PATH_BYTES).then(|| {
            format!("A path in this call is too long: it has {longest} bytes, and must have fewer than {MAX_PATH_BYTES}.")
        })
    }

    pub fn command_line(&self) -> Option<&str> {
        self.argument("command").filter(|_| self.tool == SHELL)
    }

    pub fn runs_in_background(&self) -> bool {
        // kimi-cli also reads "true", "yes" and 1 as true.
        !matches!(
            self.input["run_in_background"],
            Value::Null | Value::Bool(false)
        )
    }

    fn argument(&self, name: &str) -> Option<&str> {
        self.input[name].as_str()
    }

    pub fn operation(&self) -> Operation<'_> {
        self.built_in_operation().unwrap_or(Operation::Other)
    }

    fn built_in_operation(&self) -> Option<Operation<'_>> {
        Some(match self.tool.as_str() {
            SHELL => Operation::Command {
                line: self.argument("command")?,
                cwd: self.argument("cwd"),
            },
            WRITE_FILE => Operation::Write {
                path: self.argument("path")?,
                content: str_of(&self.input, "content"),
                appends: self.input["mode"] == "append",
            },
            EDIT_FILE => Operation::Edit {
                path: self.argument("path")?,
            },
            READ_FILE | "ReadMediaFile" => Operation::Read {
                path: self.argument("path")?,
            },
            "Glob" => Operation::Glob {
                path: self.argument("directory").or(self.argument("path")),
            },
            "Grep" => Operation::Grep {
                path: self.argument("path"),
            },
            "FetchURL" => Operation::Fetch {
                url: self.argument("url")?,
            },
            _ => return None,
        })
    }

    /// Returns the folder in which the call's command starts. For any other tool, that is the work dir.
    pub fn start_folder(&self, paths: &PathContext) -> PathBuf {
        match self.operation() {
            Operation::Command { cwd, .. } => paths.command_folder(cwd),
            _ => paths.work_dir.clone(),
        }
    }

    /// Returns the path that a call of Grep names, as it was written.
    pub fn searched_path(&self) -> Option<&str> {
        match self.operation() {
            Operation::Grep { path } => path,
            _ => None,
        }
    }

    /// Whether the tool changes nothing outside the conversation.
    pub fn only_reads(&self) -> bool {
        names::is_read_only(&self.tool)
    }

    /// Returns the command, path or URL, or else all of the arguments as JSON.
    pub fn summary(&self) -> String {
        match self.operation() {
            Operation::Command { line, .. } => line.into(),
            Operation::Write { path, .. } | Operation::Edit { path } | Operation::Read { path } => {
                path.into()
            }
            Operation::Fetch { url } => url.into(),
            Operation::Glob { .. } | Operation::Grep { .. } | Operation::Other => {
                self.input.to_string()
            }
        }
    }

    /// Lists every argument that is a command, a path or a URL, whether or not the tool will use it.
    pub fn subjects(&self, paths: &PathContext) -> Vec<Subject<'_>> {
        let mut subjects = Vec::new();
        subjects.extend(self.argument("command").map(Subject::Command));
        subjects.extend(self.argument("url").map(Subject::Url));
        for as_written in PATH_ARGUMENTS.iter().filter_map(|name| self.argument(name)) {
            let resolved = match self.operation() {
                Operation::Grep { .. } => paths.grep_target(as_written),
                Operation::Other => paths.for_unknown_tool(as_written),
                _ => paths.file(as_written),
            };
            subjects.push(Subject::Path {
                as_written,
                resolved,
            });
        }
        subjects
    }

    /// Makes Wire's display blocks for the call.
    pub fn display(&self) -> Vec<DisplayBlock> {
        match self.operation() {
            Operation::Command { line, .. } => vec![DisplayBlock::Shell {
                language: "bash".into(),
                command: line.into(),
                cwd: None,
            }],
            Operation::Write { path, content, .. } => {
                vec![DisplayBlock::Diff(Diff::new(path, "", content))]
            }
            Operation::Edit { path } => {
                // kimi-cli takes one edit or a list of them.
                let edits = match &self.input["edit"] {
                    Value::Array(edits) => edits.as_slice(),
                    edit => std::slice::from_ref(edit),
                };
                let diff = |edit| {
                    DisplayBlock::Diff(Diff::new(path, str_of(edit, "old"), str_of(edit, "new")))
                };
                edits.iter().map(diff).collect()
            }
            _ if self.tool == "SetTodoList" && self.input["todos"].is_array() => {
                vec![DisplayBlock::Todo {
                    items: self.input["todos"].clone(),
                }]
            }
            _ => Vec::new(),
        }
    }

    /// Returns the arguments that the command or the diff of [`Self::display`] does not show.
    pub fn undisplayed_arguments(&self) -> Map<String, Value> {
        let displayed: &[&str] = match self.operation() {
            Operation::Command { .. } => &["command"],
            Operation::Write { .. } | Operation::Edit { .. } => {
                &["path", "content", "edit", "old_string", "new_string"]
            }
            _ => &[],
        };
        let arguments = self.input.as_object().into_iter().flatten();
        arguments
            .filter(|(name, _)| !displayed.contains(&name.as_str()))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }
}
