//! Holding events back while a ToolResult waits for the journal. Nothing here does I/O.
//!
//! For a command, ACP names only the terminal. What the model was told, such as the exit code or the id
//! of a background task, reaches the journal a moment later.

use std::collections::{HashSet, VecDeque};
use std::time::{Duration, Instant};

use crate::wire::raw_event::RawEvent;
use crate::wire::tool_result::ToolReturn;

/// After this long, the result goes out as ACP had it.
const TIMEOUT: Duration = Duration::from_secs(1);

/// The journal may be read before the update that ends the call.
const KEPT_RESULTS: usize = 64;

#[derive(Default)]
pub(crate) struct HeldEvents {
    queue: VecDeque<RawEvent>,
    /// The ids of the calls whose results are to be taken from the journal.
    awaited: HashSet<String>,
    /// The journal's latest results, each with its call's id.
    results: VecDeque<(String, ToolReturn)>,
    deadline: Option<Instant>,
}

impl HeldEvents {
    pub fn await_result_of(&mut self, call_id: &str) {
        self.awaited.insert(call_id.to_owned());
    }

    pub fn add_result(&mut self, call_id: &str, returned: ToolReturn) {
        self.results.push_front((call_id.to_owned(), returned));
        self.results.truncate(KEPT_RESULTS);
    }

    pub fn result_of(&self, call_id: &str) -> Option<&ToolReturn> {
        self.results
            .iter()
            .find(|(id, _)| id == call_id)
            .map(|(_, returned)| returned)
    }

    pub fn push(&mut self, event: RawEvent) {
        self.queue.push_back(event);
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Takes the next event, unless it is a result that still waits.
    pub fn pop_ready(&mut self, now: Instant) -> Option<RawEvent> {
        if let Some(call_id) = self.awaited_at_front()
            && self.result_of(&call_id).is_none()
            && now < *self.deadline.get_or_insert(now + TIMEOUT)
        {
            return None;
        }
        self.pop()
    }

    /// Takes the next event without waiting.
    pub fn pop(&mut self) -> Option<RawEvent> {
        let awaited = self.awaited_at_front();
        let event = self.queue.pop_front()?;
        let Some(call_id) = awaited else {
            return Some(event);
        };
        self.awaited.remove(&call_id);
        self.deadline = None;
        match self.result_of(&call_id) {
            Some(returned) => Some(event.with_tool_return(returned.clone())),
            None => Some(event),
        }
    }

    fn awaited_at_front(&self) -> Option<String> {
        let call_id = self.queue.front()?.finished_call_id()?;
        self.awaited.contains(&call_id).then_some(call_id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(text: &str) -> ToolReturn {
        ToolReturn::new(false, text, "", Vec::new())
    }

    #[test]
    fn later_events_wait_until_the_journal_has_the_result_or_is_overdue() {
        for (journal, waited, expected) in [
            (Some("journal"), Duration::ZERO, "journal"),
            (None, TIMEOUT, "terminal"),
        ] {
            let now = Instant::now();
            let mut held = HeldEvents::default();
            held.await_result_of("c");
            held.push(RawEvent::tool_result("c", &output("terminal")));
            held.push(RawEvent::step_begin(2));
            assert!(held.pop_ready(now).is_none());
            if let Some(text) = journal {
                held.add_result("c", output(text));
            }
            assert_eq!(
                held.pop_ready(now + waited).unwrap().tool_return(),
                Some(output(expected))
            );
            assert_eq!(held.pop_ready(now + waited).unwrap().kind(), "StepBegin");
        }
    }
}
