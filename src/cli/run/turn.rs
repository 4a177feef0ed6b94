//! Playing the client for a turn and the attempts at its checks, until they end or are stopped.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, interval};

use super::limits::{Consumed, Limit, Limits};
use super::prompter::Prompter;
use super::record::{LogStart, ResultRecord};
use super::view::View;
use crate::cli::runtime::StopSignals;
use crate::client::{
    ChildTransport, Client, ClientError, Event, InitializeParams, Message, Peer, PromptResult,
    Status, typed,
};
use crate::session::CheckResults;
use crate::wire::event_view::AgentEvent;

/// The spinner turns, and the clock is checked, this often.
const TICK: Duration = Duration::from_millis(100);
/// A daemon that has not ended the turn this long after a cancel is told to exit.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Turn<'a> {
    pub client: Client<ChildTransport>,
    pub passed_limit: Option<Limit>,
    view: &'a mut View,
    has_terminal: bool,
    prompter: Prompter,
    consumed: Consumed<'a>,
    /// The id of the open `prompt`, or of the open `verify`.
    prompt_id: Option<String>,
    is_checking: bool,
    cancelled_at: Option<Instant>,
}

impl<'a> Turn<'a> {
    pub fn new(
        client: Client<ChildTransport>,
        view: &'a mut View,
        limits: &'a Limits,
        has_terminal: bool,
    ) -> Self {
        Self {
            client,
            passed_limit: None,
            view,
            has_terminal,
            prompter: Prompter::new(has_terminal),
            consumed: Consumed::new(limits),
            prompt_id: None,
            is_checking: false,
            cancelled_at: None,
        }
    }

    pub async fn run(
        &mut self,
        prompt: &str,
        record: &mut ResultRecord,
        log: &LogStart,
        mut signals: StopSignals,
    ) -> Result<Status, ClientError> {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let handshake_id = self
            .client
            .start("initialize", initialize_params(self.has_terminal))
            .await?;
        loop {
            let mut must_stop = false;
            tokio::select! {
                _ = signals.next() => must_stop = true,
                received = self.client.next_with_params() => match received? {
                    (Message::Response { id, outcome }, _) if id.as_ref() == Some(&handshake_id) => {
                        outcome?;
                        self.consumed.note_activity();
                        self.view.leave_terminal_to_daemon()?;
                        self.prompt_id = Some(self.client.start_prompt(prompt).await?);
                    }
                    (Message::Response { id, outcome }, _) if id == self.prompt_id => {
                        if let Some(status) = self.go_on(outcome?, record, log).await? {
                            return Ok(status);
                        }
                    }
                    (message, params) => self.handle(message, &params)?,
                },
                () = self.prompter.read_answer(), if self.prompter.is_waiting() => {}
                _ = ticks.tick() => self.tick(),
            }
            if self.cancelled_at.is_none()
                && let Some(limit) = self.consumed.passed_limit()
            {
                self.passed_limit = Some(limit);
                must_stop = true;
            }
            let is_overdue = self
                .cancelled_at
                .is_some_and(|since| since.elapsed() > CANCEL_TIMEOUT);
            if must_stop || is_overdue {
                // Before the turn there is nothing to cancel, and a second Ctrl-C does not want to wait.
                if self.prompt_id.is_none() || self.cancelled_at.is_some() {
                    self.client.terminate();
                    return Ok(Status::Cancelled);
                }
                self.cancelled_at = Some(Instant::now());
                self.prompter.clear()?;
                self.client.start("cancel", json!({})).await?;
            }
            self.answer_requests().await?;
        }
    }

    /// Takes the result of a turn or of the checks, and starts what follows. Returns the run's status if nothing does.
    async fn go_on(
        &mut self,
        result: Value,
        record: &mut ResultRecord,
        log: &LogStart,
    ) -> Result<Option<Status>, ClientError> {
        self.consumed.note_activity();
        if std::mem::take(&mut self.is_checking) {
            let results: CheckResults = typed(result)?;
            self.view.show_checks(&results)?;
            let next_prompt = record
                .verification
                .as_mut()
                .and_then(|verification| verification.take_results(results));
            match next_prompt {
                _ if self.cancelled_at.is_some() => return Ok(Some(Status::Cancelled)),
                Some(prompt) => self.prompt_id = Some(self.client.start_prompt(prompt).await?),
                None => return Ok(Some(Status::Finished)),
            }
            self.view.leave_terminal_to_daemon()?;
            return Ok(None);
        }
        let status = typed::<PromptResult>(result)?.status;
        if record.verification.is_none()
            || status != Status::Finished
            || self.view.is_prompt_blocked
        {
            return Ok(Some(status));
        }
        if self.cancelled_at.is_some() {
            return Ok(Some(Status::Cancelled));
        }
        record.add_from_log(log, None);
        let request = record
            .verification
            .as_mut()
            .map(|verification| verification.next_attempt(record.changed_files.as_deref()));
        self.prompt_id = Some(self.client.start("verify", request).await?);
        self.is_checking = true;
        self.view.wait_for_checks();
        Ok(None)
    }

    fn handle(&mut self, message: Message, params: &str) -> std::io::Result<()> {
        self.consumed.note_activity();
        match message {
            Message::Event(event) => {
                if let Event::ApprovalResponse { request_id, .. } = &event {
                    self.prompter.withdraw(request_id)?;
                }
                let event = AgentEvent::parse(params);
                self.consumed.count(&event.event);
                self.view.show(event, params)?;
            }
            Message::Request { id, request } => self.prompter.add(id, request),
            Message::Response { .. } => {}
        }
        Ok(())
    }

    /// The time that a person takes to answer is not idle time.
    fn tick(&mut self) {
        if self.prompter.is_waiting() {
            self.consumed.note_activity();
        } else {
            self.view.spin();
        }
    }

    async fn answer_requests(&mut self) -> Result<(), ClientError> {
        if self.prompter.has_work() {
            self.view.pause()?;
            for answer in self.prompter.work()? {
                self.client
                    .respond(&answer.request_id, answer.result)
                    .await?;
            }
        }
        Ok(())
    }
}

fn initialize_params(has_terminal: bool) -> InitializeParams {
    let mut params = InitializeParams {
        client: Some(Peer::new("wireward run", env!("CARGO_PKG_VERSION"))),
        ..InitializeParams::default()
    };
    params.capabilities.supports_question = has_terminal;
    params.capabilities.supports_plan_mode = has_terminal;
    params
}
