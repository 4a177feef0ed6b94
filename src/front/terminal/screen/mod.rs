//! Sharing one terminal between Kimi and our questions. Nothing here does I/O or reads a clock.
//!
//! A question is drawn on the alternate screen, while Kimi's output is held back. So afterwards the screen and the
//! scrollback are as if there had been no question.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::card::{Card, Size};
use super::keys::{Key, Keys};
use super::modes::{ALTERNATE_SCREEN, BRACKETED_PASTE, CURSOR, Modes, set_mode};
use crate::wire::approval::ApprovalChoice;

/// A question waits for this much silence, and a key after less is part of what the user is typing.
pub(super) const PAUSE_BEFORE: Duration = Duration::from_millis(700);
/// No key answers a question that has been on the screen for less than this.
pub(super) const TIME_TO_NOTICE: Duration = Duration::from_millis(500);
/// A letter that another key follows within this time was the start of a word.
pub(super) const PAUSE_AFTER: Duration = Duration::from_millis(400);
/// A question does not wait longer than this for Kimi to finish a frame.
const FRAME_TIMEOUT: Duration = Duration::from_secs(1);
/// While this much of Kimi's output is held back, no more is read.
const MAX_HELD_BYTES: usize = 8 << 20;

pub(super) struct Question {
    pub card: Card,
    /// The question is withdrawn when this is closed.
    pub answer: oneshot::Sender<ApprovalChoice>,
}

/// What the relay must do next.
#[derive(Default)]
pub(super) struct Effects {
    pub for_terminal: Vec<u8>,
    pub for_kimi: Vec<u8>,
    /// A question was drawn over Kimi's own alternate screen, so Kimi must be made to draw it again.
    pub needs_redraw: bool,
}

struct Showing {
    question: Question,
    /// Until this moment, keys count as typing.
    ready_at: Instant,
    is_drawn_ready: bool,
    /// A letter that answers unless another key follows, with its bytes and its time.
    tentative: Option<(ApprovalChoice, Vec<u8>, Instant)>,
}

pub(super) struct Screen {
    pub effects: Effects,
    /// These are the modes of the output that has reached the terminal.
    modes: Modes,
    keys: Keys,
    size: Size,
    last_words: String,
    last_key: Option<Instant>,
    /// Each has the time at which it came.
    queue: VecDeque<(Question, Instant)>,
    showing: Option<Showing>,
    held: Vec<u8>,
}

impl Screen {
    pub fn new(size: Size) -> Self {
        Self {
            effects: Effects::default(),
            modes: Modes::default(),
            keys: Keys::default(),
            size,
            last_words: String::new(),
            last_key: None,
            queue: VecDeque::new(),
            showing: None,
            held: Vec::new(),
        }
    }

    /// Whether [`Self::advance`] must be called as time passes.
    pub fn has_question(&self) -> bool {
        self.showing.is_some() || !self.queue.is_empty()
    }

    pub fn takes_output(&self) -> bool {
        self.held.len() < MAX_HELD_BYTES
    }

    /// Returns the output that would give the terminal back to a shell just now.
    pub fn reset(&self) -> String {
        self.showing
            .as_ref()
            .map(|_| self.end_of_question())
            .unwrap_or_default()
            + &self.modes.reset()
    }

    pub fn kimi_wrote(&mut self, output: &[u8]) {
        if self.showing.is_some() {
            self.held.extend(output);
        } else {
            self.modes.follow(output);
            self.effects.for_terminal.extend(output);
        }
    }

    pub fn ask(&mut self, question: Question, now: Instant) {
        self.queue.push_back((question, now));
    }

    pub fn set_last_words(&mut self, words: String) {
        self.last_words = words;
        self.draw();
    }

    pub fn resize(&mut self, size: Size) {
        self.size = size;
        self.draw();
    }

    pub fn user_typed(&mut self, input: &[u8], now: Instant) {
        let keys = self.keys.read(input);

        if self.showing.is_none() {
            self.effects.for_kimi.extend(input);
            if keys
                .iter()
                .any(|(key, _)| !matches!(key, Key::Report | Key::Mouse))
            {
                self.last_key = Some(now);
            }
            return;
        }

        for (key, bytes) in keys {
            self.press(key, bytes, now);
        }
    }

    /// What is no answer goes to Kimi, so that nothing is lost of a prompt that the user is typing.
    fn press(&mut self, key: Key, bytes: Vec<u8>, now: Instant) {
        let Some(showing) = &mut self.showing else {
            return self.effects.for_kimi.extend(bytes);
        };
        match key {
            Key::Report => return self.effects.for_kimi.extend(bytes),
            Key::Mouse => return,
            Key::Lines(lines) => showing.question.card.scroll(lines, 0),
            Key::Pages(pages) => showing.question.card.scroll(0, pages),
            Key::Interrupt => {
                self.effects.for_kimi.extend(bytes);
                return self.close(Some(ApprovalChoice::Reject));
            }
            Key::Enter if let Some((choice, ..)) = showing.tentative => {
                return self.close(Some(choice));
            }
            Key::Letter(letter)
                if now >= showing.ready_at
                    && let Some(choice) = showing.question.card.choice_for(letter) =>
            {
                showing.tentative = Some((choice, bytes, now));
                showing.ready_at = now + PAUSE_BEFORE;
                return;
            }
            // Kimi may have a dialog of its own under ours, which a lone Enter would answer unseen.
            Key::Enter
                if self
                    .last_key
                    .is_none_or(|typed| now >= typed + PAUSE_BEFORE) =>
            {
                return;
            }
            Key::Letter(_) | Key::Enter | Key::Other => {
                self.effects.for_kimi.extend(
                    showing
                        .tentative
                        .take()
                        .map(|(_, first, _)| first)
                        .unwrap_or_default(),
                );
                self.effects.for_kimi.extend(bytes);
                (showing.ready_at, showing.is_drawn_ready) = (now + PAUSE_BEFORE, false);
                self.last_key = Some(now);
            }
        }
        self.draw();
    }

    /// Opens, answers and withdraws questions as time has passed.
    pub fn advance(&mut self, now: Instant) {
        self.queue
            .retain(|(question, _)| !question.answer.is_closed());
        if let Some(showing) = &mut self.showing {
            match showing.tentative {
                _ if showing.question.answer.is_closed() => self.close(None),
                Some((choice, _, pressed)) if now >= pressed + PAUSE_AFTER => {
                    self.close(Some(choice))
                }
                None if now >= showing.ready_at && !showing.is_drawn_ready => {
                    showing.is_drawn_ready = true;
                    self.draw();
                }
                _ => {}
            }
        }
        let is_silent = self
            .last_key
            .is_none_or(|pressed| now >= pressed + PAUSE_BEFORE);
        let may_open = |(_, since): &mut (Question, Instant)| {
            is_silent && (self.modes.is_between_frames() || now >= *since + FRAME_TIMEOUT)
        };
        if self.showing.is_none()
            && let Some((question, _)) = self.queue.pop_front_if(may_open)
        {
            self.open(question, now);
        }
    }

    /// Takes any question off the screen, and gives the terminal back.
    pub fn finish(&mut self) {
        self.close(None);
        self.write(&self.modes.reset());
    }

    fn open(&mut self, question: Question, now: Instant) {
        // Kimi has had the bytes of a key that is still partial.
        self.keys.forget_partial();
        let own_screen = if self.modes.is_on(ALTERNATE_SCREEN) {
            "\x1b7".into()
        } else {
            set_mode(ALTERNATE_SCREEN, true)
        };
        let plain_keys = if self.modes.uses_kitty_keys() {
            "\x1b[>0u"
        } else {
            ""
        };
        self.write(
            &[
                &own_screen,
                plain_keys,
                &set_mode(CURSOR, false),
                &set_mode(BRACKETED_PASTE, true),
            ]
            .concat(),
        );
        self.showing = Some(Showing {
            question,
            ready_at: now + TIME_TO_NOTICE,
            is_drawn_ready: false,
            tentative: None,
        });
        self.draw();
    }

    fn close(&mut self, choice: Option<ApprovalChoice>) {
        let Some(showing) = self.showing.take() else {
            return;
        };
        // The question may have been withdrawn just now.
        _ = choice.map(|choice| showing.question.answer.send(choice));
        self.write(&self.end_of_question());
        self.effects.needs_redraw |= self.modes.is_on(ALTERNATE_SCREEN);
        let held = std::mem::take(&mut self.held);
        self.kimi_wrote(&held);
    }

    fn end_of_question(&self) -> String {
        let kimis_keys = if self.modes.uses_kitty_keys() {
            "\x1b[<u"
        } else {
            ""
        };
        let kimis_screen = if self.modes.is_on(ALTERNATE_SCREEN) {
            "\x1b[2J\x1b8".into()
        } else {
            set_mode(ALTERNATE_SCREEN, false)
        };
        let kimis_modes =
            [CURSOR, BRACKETED_PASTE].map(|mode| set_mode(mode, self.modes.is_on(mode)));
        [kimis_keys, &kimis_screen, &kimis_modes.concat()].concat()
    }

    /// Each row is overwritten in place, because clearing the screen would flicker.
    fn draw(&mut self) {
        if let Some(showing) = &mut self.showing {
            let rows =
                showing
                    .question
                    .card
                    .draw(self.size, &self.last_words, showing.is_drawn_ready);
            self.write(&format!(
                "\x1b[0m\x1b[H{}\x1b[K\x1b[J",
                rows.join("\x1b[K\r\n")
            ));
        }
    }

    fn write(&mut self, output: &str) {
        self.effects.for_terminal.extend(output.as_bytes());
    }
}

#[cfg(test)]
mod tests;
