//! Following what Kimi's output switches on in the terminal, so that a question and an exit can put it right.

use std::collections::BTreeSet;

use anstyle_parse::{Params, Parser, Perform};

pub(super) const CURSOR: u16 = 25;
pub(super) const ALTERNATE_SCREEN: u16 = 1049;
pub(super) const BRACKETED_PASTE: u16 = 2004;
/// Kimi Code wraps each frame in this mode.
const SYNCHRONIZED_OUTPUT: u16 = 2026;
const LINE_WRAP: u16 = 7;
const ON_BY_DEFAULT: [u16; 2] = [LINE_WRAP, CURSOR];

#[derive(Default)]
pub(super) struct Modes {
    parser: Parser,
    state: State,
}

#[derive(Default)]
struct State {
    /// The private modes that are not as a shell expects them.
    changed: BTreeSet<u16>,
    /// How often kitty's key protocol has been pushed on the main screen, and on the alternate one.
    kitty_depth: [u16; 2],
    modifies_other_keys: bool,
    is_in_sequence: bool,
}

impl Modes {
    pub fn follow(&mut self, output: &[u8]) {
        for byte in output {
            self.state.is_in_sequence = true;
            self.parser.advance(&mut self.state, *byte);
        }
    }

    pub fn is_on(&self, mode: u16) -> bool {
        self.state.changed.contains(&mode) != ON_BY_DEFAULT.contains(&mode)
    }

    pub fn uses_kitty_keys(&self) -> bool {
        self.state.kitty_depth != [0; 2]
    }

    /// Whether other output could follow now without cutting a frame, an escape sequence or a character.
    pub fn is_between_frames(&self) -> bool {
        !self.state.is_in_sequence && !self.is_on(SYNCHRONIZED_OUTPUT)
    }

    /// Returns the output that takes back all that is still switched on.
    pub fn reset(&self) -> String {
        let State {
            changed,
            kitty_depth: [on_main, on_alternate],
            modifies_other_keys,
            ..
        } = &self.state;
        let pop = |depth: u16| (depth > 0).then(|| format!("\x1b[<{depth}u"));
        let modes = changed
            .iter()
            .map(|mode| set_mode(*mode, ON_BY_DEFAULT.contains(mode)));
        let other_keys = modifies_other_keys.then(|| "\x1b[>4;0m".to_owned());
        // A Kimi that is killed leaves the rest of its screen below the cursor.
        let erase = self.is_on(BRACKETED_PASTE).then(|| "\x1b[J".to_owned());
        pop(*on_alternate)
            .into_iter()
            .chain(modes)
            .chain(pop(*on_main))
            .chain(other_keys)
            .chain(erase)
            .collect()
    }
}

pub(super) fn set_mode(mode: u16, is_on: bool) -> String {
    format!("\x1b[?{mode}{}", if is_on { 'h' } else { 'l' })
}

impl Perform for State {
    fn print(&mut self, _: char) {
        self.is_in_sequence = false;
    }

    fn execute(&mut self, _: u8) {
        self.is_in_sequence = false;
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, _: u8) {
        self.is_in_sequence = false;
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], ends_with_bell: bool) {
        self.is_in_sequence = !ends_with_bell;
    }

    fn csi_dispatch(&mut self, params: &Params, prefix: &[u8], _: bool, action: u8) {
        self.is_in_sequence = false;
        let numbers = Vec::from_iter(params.iter().filter_map(|parts| parts.first().copied()));
        let depth = &mut self.kitty_depth[usize::from(self.changed.contains(&ALTERNATE_SCREEN))];
        match (prefix, action, &numbers[..]) {
            (b">", b'u', _) => *depth = depth.saturating_add(1),
            (b"<", b'u', count) => {
                *depth = depth.saturating_sub(count.first().map_or(1, |count| 1.max(*count)))
            }
            (b">", b'm', [4, level @ ..]) => {
                self.modifies_other_keys = level.iter().any(|level| *level > 0)
            }
            (b"?", b'h' | b'l', modes) => {
                for mode in modes {
                    match (action == b'h') == ON_BY_DEFAULT.contains(mode) {
                        true => self.changed.remove(mode),
                        false => self.changed.insert(*mode),
                    };
                }
                if !self.changed.contains(&ALTERNATE_SCREEN) {
                    self.kitty_depth[1] = 0;
                }
            }
            _ => {}
        }
    }
}
