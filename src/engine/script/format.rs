//! The file that the script engine plays.

use std::collections::VecDeque;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::call::names::SHELL;
use crate::engine::error::EngineError;
use crate::os::files::read_text;
use crate::wire::user_input::UserInput;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::engine) struct Script {
    turns: VecDeque<VecDeque<Step>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Step {
    pub think: Option<String>,
    pub text: Option<String>,
    /// How often the text is sent.
    pub repeat: Option<u64>,
    pub delay_ms: u64,
    /// With `length`, the answer counts as cut.
    pub finish: Option<String>,
    pub calls: Vec<ScriptedCall>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScriptedCall {
    pub id: Option<String>,
    pub name: String,
    #[serde(default)]
    pub args: Map<String, Value>,
}

impl Script {
    pub fn read(path: &Path) -> Result<Self, EngineError> {
        let bad_script = |cause| EngineError::BadScript {
            path: path.to_owned(),
            cause,
        };
        let text = read_text(path).map_err(|error| bad_script(error.to_string()))?;
        serde_json::from_str(&text).map_err(|error| bad_script(error.to_string()))
    }

    /// Takes the steps of the next turn. Past the end of the script, the turn echoes its input.
    pub(super) fn next_turn(&mut self, input: &UserInput) -> VecDeque<Step> {
        self.turns
            .pop_front()
            .unwrap_or_else(|| [Step::echo(input)].into())
    }
}

impl Step {
    /// Makes a step that says the input back, or runs it as a command if it starts with `!`.
    pub fn echo(input: &UserInput) -> Self {
        let text = input.text();
        let Some(command) = text.strip_prefix('!') else {
            return Self::say(text);
        };
        let args = Map::from_iter([("command".to_owned(), command.trim().into())]);
        Self {
            calls: vec![ScriptedCall {
                id: None,
                name: SHELL.into(),
                args,
            }],
            ..Self::default()
        }
    }

    pub fn say(text: String) -> Self {
        Self {
            text: Some(text),
            ..Self::default()
        }
    }
}
