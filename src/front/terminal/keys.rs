//! Telling the keys that a person presses from what else a terminal sends.

use anstyle_parse::{Params, Parser, Perform};

const ESCAPE: u8 = 0x1b;
const CTRL_C: u8 = 0x03;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Key {
    Letter(char),
    Enter,
    /// Ctrl-C or Escape.
    Interrupt,
    /// An arrow or the mouse wheel. Upwards is negative.
    Lines(isize),
    Pages(isize),
    /// Any other key, or a part of pasted text.
    Other,
    Mouse,
    /// An answer of the terminal's, or a change of focus.
    Report,
}

#[derive(Default)]
pub(super) struct Keys {
    parser: Parser,
    state: State,
    /// The bytes of a key that has not come whole yet.
    partial: Vec<u8>,
}

#[derive(Default)]
struct State {
    key: Option<Key>,
    is_in_paste: bool,
    /// `ESC O` has come, so the next letter names a key.
    is_after_shift: bool,
    /// A report that ends with `ESC \` is under way.
    is_in_report: bool,
}

impl Keys {
    /// Returns each key with its bytes.
    pub fn read(&mut self, input: &[u8]) -> Vec<(Key, Vec<u8>)> {
        if input == [ESCAPE] && self.partial.is_empty() && !self.state.is_in_paste {
            return vec![(Key::Interrupt, input.into())];
        }
        let mut keys = Vec::new();
        for byte in input {
            self.partial.push(*byte);
            self.parser.advance(&mut self.state, *byte);
            if let Some(key) = self.state.key.take() {
                keys.push((
                    if self.state.is_in_paste {
                        Key::Other
                    } else {
                        key
                    },
                    std::mem::take(&mut self.partial),
                ));
            }
        }
        keys
    }

    /// Some keys, such as Alt-P, look like the start of a longer sequence, which would swallow the keys after them.
    pub fn forget_partial(&mut self) {
        self.parser = Parser::default();
        self.partial.clear();
    }
}

impl Perform for State {
    fn print(&mut self, letter: char) {
        self.key = Some(match (std::mem::take(&mut self.is_after_shift), letter) {
            (false, _) => Key::Letter(letter),
            (true, 'A') => Key::Lines(-1),
            (true, 'B') => Key::Lines(1),
            (true, _) => Key::Other,
        });
    }

    fn execute(&mut self, byte: u8) {
        self.key = Some(match byte {
            b'\r' | b'\n' => Key::Enter,
            CTRL_C => Key::Interrupt,
            _ => Key::Other,
        });
    }

    fn esc_dispatch(&mut self, _: &[u8], _: bool, byte: u8) {
        self.is_after_shift = byte == b'O';
        let key = if std::mem::take(&mut self.is_in_report) {
            Key::Report
        } else {
            Key::Other
        };
        self.key = (!self.is_after_shift).then_some(key);
    }

    fn osc_dispatch(&mut self, _: &[&[u8]], ends_with_bell: bool) {
        self.is_in_report = !ends_with_bell;
        self.key = ends_with_bell.then_some(Key::Report);
    }

    fn unhook(&mut self) {
        self.is_in_report = true;
    }

    fn csi_dispatch(&mut self, params: &Params, prefix: &[u8], _: bool, action: u8) {
        let numbers = Vec::from_iter(params.iter().filter_map(|parts| parts.first().copied()));
        self.key = Some(match (prefix, action, &numbers[..]) {
            (b"", b'~', [marker @ (200 | 201)]) => {
                self.is_in_paste = *marker == 200;
                Key::Other
            }
            // These are Ctrl-C with modifyOtherKeys and with kitty's protocol.
            (b"", b'~', [27, 5, 99]) | (b"", b'u', [99, 5]) => Key::Interrupt,
            (b"", b'A', _) | (b"<", b'M', [64, ..]) => Key::Lines(-1),
            (b"", b'B', _) | (b"<", b'M', [65, ..]) => Key::Lines(1),
            (b"", b'~', [5]) => Key::Pages(-1),
            (b"", b'~', [6]) => Key::Pages(1),
            (b"<", b'M' | b'm', _) => Key::Mouse,
            ([_, ..], ..) | (_, b'I' | b'O' | b'R' | b'n' | b't', _) => Key::Report,
            _ => Key::Other,
        });
    }
}
