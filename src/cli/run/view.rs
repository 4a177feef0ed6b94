//! What `wireward run` prints of a turn.

use std::io::{self, Write};

use indicatif::ProgressBar;

use super::record::{ResultRecord, RunStatus};
use crate::cli::transcript_printer::TranscriptPrinter;
use crate::config::schema::ChannelKind;
use crate::runlog::transcript::{Item, Transcript};
use crate::session::CheckResults;
use crate::text::{visible, visible_json};
use crate::wire::event_view::{AgentEvent, EventView};
use crate::wire::hook::{STOP, USER_PROMPT_SUBMIT};

/// What is printed while the turn runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stream {
    Text,
    Json,
    Nothing,
}

pub(super) struct View {
    stream: Stream,
    /// The text of the model's latest step.
    pub answer: String,
    transcript: Transcript,
    printer: TranscriptPrinter,
    spinner: Option<ProgressBar>,
    spinner_message: &'static str,
    /// Before the turn begins and after it has ended, the daemon may be showing the progress of a checkpoint.
    is_daemon_drawing: bool,
    pub is_prompt_blocked: bool,
}

impl View {
    pub fn new(stream: Stream, channel: ChannelKind) -> Self {
        let spinner_message = match channel {
            ChannelKind::Client => "waiting",
            ChannelKind::Terminal => "waiting; answer any approval with `wireward approvals watch`",
            ChannelKind::Discord => "waiting; approvals go to Discord",
        };
        Self {
            stream,
            answer: String::new(),
            transcript: Transcript::default(),
            printer: TranscriptPrinter::new(),
            spinner: None,
            spinner_message,
            is_daemon_drawing: false,
            is_prompt_blocked: false,
        }
    }

    /// `json` is the event as the daemon has sent it.
    pub fn show(
        &mut self,
        AgentEvent { subagent, event }: AgentEvent,
        json: &str,
    ) -> io::Result<()> {
        match event {
            EventView::HookResolved {
                event,
                is_blocked: true,
                ..
            } if event == USER_PROMPT_SUBMIT => self.is_prompt_blocked = true,
            EventView::Text(part) if subagent.is_none() && !self.is_prompt_blocked => {
                self.answer += &part
            }
            EventView::ToolCall { .. } | EventView::StepBegin if subagent.is_none() => {
                self.answer.clear()
            }
            EventView::TurnBegin(_) if subagent.is_none() => self.is_daemon_drawing = false,
            EventView::TurnEnd if subagent.is_none() => self.leave_terminal_to_daemon()?,
            _ => {}
        }
        self.stop_spinner();
        match self.stream {
            Stream::Json => return writeln!(io::stdout(), "{}", visible_json(json)),
            Stream::Nothing => return Ok(()),
            Stream::Text => {}
        }
        let mut items = self.transcript.read_event(json);
        items.extend(self.transcript.take_complete_call());
        for item in items {
            match item {
                // The user has just typed the prompt.
                Item::Prompt(_) => {}
                // A hook that lets the turn end tells a person nothing.
                Item::Hook(hook)
                    if hook.event == STOP && !hook.is_blocked && hook.reason.is_empty() => {}
                // A blocked prompt's reason has been shown with its verdict.
                Item::Text(_) if self.is_prompt_blocked => {}
                item => self.printer.print(&item)?,
            }
        }
        self.printer.flush()
    }

    pub fn wait_for_checks(&mut self) {
        self.is_daemon_drawing = false;
    }

    pub fn show_checks(&mut self, results: &CheckResults) -> io::Result<()> {
        self.stop_spinner();
        if self.stream == Stream::Text {
            results
                .checks
                .iter()
                .try_for_each(|check| self.printer.print(&Item::Check(check.clone())))?;
        }
        self.printer.flush()
    }

    pub fn leave_terminal_to_daemon(&mut self) -> io::Result<()> {
        self.is_daemon_drawing = true;
        self.pause()
    }

    pub fn spin(&mut self) {
        if !self.is_daemon_drawing && !self.printer.is_in_mid_line() {
            let spinner = self.spinner.get_or_insert_with(|| {
                ProgressBar::new_spinner().with_message(self.spinner_message)
            });
            spinner.tick();
        }
    }

    fn stop_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }

    /// Leaves the cursor at the start of a clean line.
    pub fn pause(&mut self) -> io::Result<()> {
        self.stop_spinner();
        self.printer.end_line()?;
        self.printer.flush()
    }

    /// Tells a person how the turn has ended, unless all is well.
    pub fn conclude(&mut self, record: &ResultRecord, fails_on_block: bool) -> io::Result<()> {
        if self.stream != Stream::Text {
            return Ok(());
        }
        if record.truncated {
            self.printer.print(&Item::AnswerCut)?;
        }
        self.printer.print(&Item::FilesChanged(
            record.changed_files.clone().unwrap_or_default(),
        ))?;
        if let Some(verification) = &record.verification {
            self.printer
                .print(&Item::Verified(verification.latest.clone()))?;
        }
        if let Some(worktree) = &record.worktree {
            self.printer.print(&Item::Note(worktree.to_string()))?;
        }
        self.printer.flush()?;
        let status: &str = record.status.into();
        match (&record.error, record.limit) {
            (_, Some(limit)) => writeln!(
                io::stderr(),
                "{status}: the run has passed its {}",
                limit.flag()
            ),
            (Some(error), None) => {
                writeln!(io::stderr(), "{status}: {}", with_cure(&error.message))
            }
            _ if record.status != RunStatus::Finished => writeln!(io::stderr(), "{status}"),
            _ if fails_on_block && record.stopped_calls() > 0 => writeln!(
                io::stderr(),
                "{status}, but {} of the calls did not run",
                record.stopped_calls()
            ),
            _ => Ok(()),
        }
    }
}

/// kimi-cli's own message for a missing model names no cure.
fn with_cure(message: &str) -> String {
    let mut shown = visible(message).into_owned();
    if message.contains("LLM is not set") {
        shown += ". Run `wireward login`, or check --model.";
    }
    shown
}
