//! Where the session's turns begin and end, while Kimi takes its prompts from the user. Nothing here does I/O.
//!
//! Kimi announces most turns with a hook, for which it waits. A skill or a finished background task starts one without.
//! Either way the session must have a turn, with its checkpoint, before any call is judged.

use std::time::{Duration, Instant};

use crate::engine::interface::Ticket;
use crate::wire::message::{RpcResult, status};

/// A prompt that the journal has not shown after this long has started no turn of the main agent's.
const START_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Turns {
    pub current: Option<Turn>,
    /// Whether the journal shows the main agent at work.
    pub is_kimi_working: bool,
}

pub(super) struct Turn {
    pub phase: Phase,
    /// The prompt, until the journal has shown the turn's beginning.
    pub unlogged_prompt: Option<String>,
    /// Whether Kimi has waited for our verdict on the prompt.
    pub was_announced: bool,
    pub result: Option<RpcResult>,
    pub last_activity: Instant,
}

#[derive(PartialEq)]
pub(super) enum Phase {
    /// The session is judging the prompt and taking the checkpoint.
    Starting,
    Running(Ticket),
    /// The session has no turn, for this reason. Kimi may go on all the same, and then each of its calls is blocked.
    Refused(String),
}

impl Turns {
    pub fn start(&mut self, prompt: String, was_announced: bool, now: Instant) {
        self.current = Some(Turn {
            phase: Phase::Starting,
            unlogged_prompt: Some(prompt),
            was_announced,
            result: None,
            last_activity: now,
        });
    }

    pub fn set_phase(&mut self, phase: Phase, now: Instant) {
        if let Some(turn) = &mut self.current {
            (turn.phase, turn.last_activity) = (phase, now);
        }
    }

    pub fn note_activity(&mut self, now: Instant) {
        if let Some(turn) = &mut self.current {
            turn.last_activity = now;
        }
    }

    pub fn phase(&self) -> Option<&Phase> {
        Some(&self.current.as_ref()?.phase)
    }

    /// Whether a beginning in the journal is that of the current turn.
    pub fn expects_beginning(&self) -> bool {
        self.current
            .as_ref()
            .is_some_and(|turn| turn.unlogged_prompt.is_some())
    }

    /// Whether the journal tells of a prompt that we have blocked. The session has logged that already.
    pub fn is_echo_of_refusal(&self) -> bool {
        self.current
            .as_ref()
            .is_some_and(|turn| turn.was_announced && matches!(turn.phase, Phase::Refused(_)))
    }

    pub fn journal_began(&mut self) {
        self.is_kimi_working = true;
        if let Some(turn) = &mut self.current {
            turn.unlogged_prompt = None;
        }
    }

    pub fn journal_ended(&mut self, result: RpcResult) {
        self.is_kimi_working = false;
        if let Some(turn) = self
            .current
            .as_mut()
            .filter(|turn| turn.unlogged_prompt.is_none())
        {
            turn.result = Some(result);
        }
    }

    /// Whether the current turn is over, given that no call is being judged and no subagent runs.
    pub fn is_over(&self, now: Instant) -> bool {
        let is_done = |turn: &Turn| {
            turn.phase != Phase::Starting
                && (turn.result.is_some() || now >= turn.last_activity + START_TIMEOUT)
        };
        !self.is_kimi_working && self.current.as_ref().is_some_and(is_done)
    }

    /// Ends the current turn. One that Kimi is still working on counts as cancelled.
    pub fn end(&mut self) -> Option<(Turn, RpcResult)> {
        let mut turn = self.current.take()?;
        let result = turn.result.take().unwrap_or_else(|| {
            status(if self.is_kimi_working {
                "cancelled"
            } else {
                "finished"
            })
        });
        Some((turn, result))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn running(now: Instant) -> Turns {
        let mut turns = Turns::default();
        turns.start("go".into(), true, now);
        assert!(
            !turns.is_over(now + START_TIMEOUT * 9),
            "a first checkpoint may take long"
        );
        turns.set_phase(Phase::Running(1), now);
        turns
    }

    #[test]
    fn a_turn_lasts_until_the_journal_ends_it() {
        let now = Instant::now();
        let mut turns = running(now);
        turns.journal_began();
        assert!(!turns.is_over(now + START_TIMEOUT * 9));
        turns.journal_ended(status("cancelled"));
        assert!(turns.is_over(now));
        assert_eq!(turns.end().unwrap().1, status("cancelled"));
    }

    #[test]
    fn the_late_end_of_an_earlier_turn_does_not_end_this_one() {
        let now = Instant::now();
        let mut turns = running(now);
        turns.journal_ended(status("finished"));
        assert!(!turns.is_over(now));
        assert!(
            turns.is_over(now + START_TIMEOUT),
            "a side question never reaches the main journal"
        );
    }
}
