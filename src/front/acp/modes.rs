//! The modes in which Kimi would stop asking. wireward plays them itself and leaves Kimi in its default mode,
//! because Kimi's permission requests are the second check on MCP tools.

use serde_json::Value;

use crate::engine::EditorRequest;
use crate::policy::Mode;
use crate::wire::acp::replace_default_mode;

const NAMES: [(Mode, &str); 2] = [(Mode::Auto, "auto"), (Mode::Chaos, "yolo")];

pub(super) struct Modes {
    pub current: Mode,
    /// The mode that the editor has last asked for. If it allows more, it applies only once Kimi has agreed.
    requested: Mode,
}

impl Modes {
    pub fn new(mode: Mode) -> Self {
        Self {
            current: mode,
            requested: mode,
        }
    }

    /// Notes the mode that a call asks for, if it asks for one, and makes the call fit for Kimi.
    pub fn request(&mut self, call: &mut EditorRequest) {
        let Some(field) = call.mode_field() else {
            return;
        };
        if let Some((mode, _)) = NAMES.into_iter().find(|(_, name)| field == name) {
            *field = "default".into();
            self.requested = mode;
        } else if field == "default" || field == "plan" {
            self.requested = Mode::Ask;
        }
        self.current = self.current.min(self.requested);
    }

    pub fn answered(&mut self, is_accepted: bool) {
        if is_accepted {
            self.current = self.requested;
        } else {
            self.requested = self.current;
        }
    }

    /// Shows the mode that the editor has chosen, where Kimi reports the one that it was given instead.
    pub fn show_in(&self, message: &mut Value) {
        if let Some((_, name)) = NAMES.into_iter().find(|(mode, _)| *mode == self.requested) {
            replace_default_mode(message, name);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mode_allows_more_only_once_kimi_has_agreed_and_less_at_once() {
        let set_mode = |mode: &str| EditorRequest {
            id: Some(1.into()),
            method: "session/set_mode".into(),
            params: json!({"modeId": mode}),
        };
        let mut modes = Modes::new(Mode::Ask);
        for (is_accepted, expected) in [(false, Mode::Ask), (true, Mode::Chaos)] {
            modes.request(&mut set_mode("yolo"));
            assert_eq!(modes.current, Mode::Ask);
            modes.answered(is_accepted);
            assert_eq!(modes.current, expected);
        }
        modes.request(&mut set_mode("default"));
        assert_eq!(modes.current, Mode::Ask);
    }
}
