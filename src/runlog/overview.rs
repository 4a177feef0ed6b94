//! A session's first prompt and its outcome, from the two ends of its log.

use std::time::Duration;

use super::reader::Reader;
use super::session_folder::SessionFolder;
use super::transcript::{Item, Transcript};
use crate::wire::hook::USER_PROMPT_SUBMIT;

const TAIL_BYTES: u64 = 256 << 10;

pub(crate) fn first_prompt(session: &SessionFolder) -> Option<String> {
    let mut reader = Reader::open(session.log_path()).ok()?;
    let mut transcript = Transcript::default();
    loop {
        for item in transcript.read_without_text(&reader.next_record().ok()??) {
            if let Item::Prompt(text) = item {
                return Some(text);
            }
        }
    }
}

/// Says how the last turn has ended. Returns `None` if there was none.
pub(crate) fn outcome(session: &SessionFolder) -> Option<String> {
    let offset = session.log_bytes().saturating_sub(TAIL_BYTES);
    let mut reader = Reader::open_at(&session.log_path(), offset).ok()?;
    let mut transcript = Transcript::default();
    let mut outcome = None;
    let mut is_in_turn = offset > 0;
    let mut is_prompt_blocked = false;
    while let Ok(Some(record)) = reader.next_record() {
        for item in transcript.read_without_text(&record) {
            match item {
                Item::Prompt(_) => is_in_turn = true,
                // Within a turn, this event is about a steer.
                Item::Hook(hook) if hook.event == USER_PROMPT_SUBMIT && !is_in_turn => {
                    is_prompt_blocked = hook.is_blocked
                }
                Item::TurnEnded(status) => {
                    is_in_turn = false;
                    outcome = Some(if std::mem::take(&mut is_prompt_blocked) {
                        "blocked".into()
                    } else {
                        status
                    });
                }
                Item::Verified(verified) => {
                    outcome = Some(
                        if verified.passed {
                            "verified"
                        } else {
                            "checks_failed"
                        }
                        .into(),
                    )
                }
                Item::Error(_) if is_in_turn || outcome.is_none() => {
                    is_in_turn = false;
                    outcome = Some("error".into());
                }
                Item::Refusal(_) if !is_in_turn && outcome.is_none() => {
                    outcome = Some("error".into())
                }
                _ => {}
            }
        }
    }
    if !is_in_turn {
        return outcome;
    }
    let is_running = session.lock(Duration::ZERO).is_err();
    Some(if is_running { "running" } else { "unfinished" }.into())
}
