//! What `wireward run` prints of a turn, and the exit code that its end comes to.

use std::io::{self, Write};
use std::process::ExitCode;

use indicatif::ProgressBar;
use serde::Serialize;

use crate::cli::transcript_printer::TranscriptPrinter;
use crate::client::{ClientError, Event, RpcError, Status};
use crate::config::schema::ChannelKind;
use crate::runlog::transcript::{Item, Transcript};
use crate::text::visible;
use crate::wire::hook::USER_PROMPT_SUBMIT;
use crate::wire::json::to_json;

#[derive(Clone, Copy, PartialEq)]
enum RunStatus {
    Finished,
    Error,
    Blocked,
    MaxStepsReached,
    Cancelled,
}

impl RunStatus {
    fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Error => "error",
            Self::Blocked => "blocked",
            Self::MaxStepsReached => "max_steps_reached",
            Self::Cancelled => "cancelled",
        }
    }

    fn exit_code(self) -> u8 {
        match self {
            Self::Finished => 0,
            Self::Error => 1,
            Self::Blocked => 3,
            Self::MaxStepsReached => 4,
            Self::Cancelled => 130,
        }
    }
}

/// The last line of `--json`, which has the form of an event.
#[derive(Serialize)]
#[serde(tag = "type", content = "payload")]
enum LastLine {
    Result {
        status: &'static str,
        error: Option<ErrorSummary>,
    },
}

#[derive(Serialize)]
struct ErrorSummary {
    code: Option<i64>,
    message: String,
}

pub(super) struct View {
    as_json: bool,
    transcript: Transcript,
    printer: TranscriptPrinter,
    spinner: Option<ProgressBar>,
    spinner_message: &'static str,
    is_prompt_blocked: bool,
}

impl View {
    pub fn new(as_json: bool, channel: ChannelKind) -> Self {
        let spinner_message = match channel {
            ChannelKind::Client => "waiting",
            ChannelKind::Terminal => "waiting; answer any approval with `wireward approvals watch`",
            ChannelKind::Discord => "waiting; approvals go to Discord",
        };
        Self {
            as_json,
            transcript: Transcript::default(),
            printer: TranscriptPrinter::new(),
            spinner: None,
            spinner_message,
            is_prompt_blocked: false,
        }
    }

    pub fn show(&mut self, event: &Event) -> io::Result<()> {
        if let Event::HookResolved { event, action, .. } = event
            && event == USER_PROMPT_SUBMIT
            && action == "block"
        {
            self.is_prompt_blocked = true;
        }
        self.stop_spinner();
        let json = to_json(event);
        if self.as_json {
            return writeln!(io::stdout(), "{json}");
        }
        let mut items = self.transcript.read_event(&json);
        items.extend(self.transcript.take_complete_call());
        for item in items {
            match item {
                // The user has just typed the prompt.
                Item::Prompt(_) => {}
                // A blocked prompt's reason has been shown with its verdict.
                Item::Text(_) if self.is_prompt_blocked => {}
                item => self.printer.print(&item)?,
            }
        }
        self.printer.flush()
    }

    pub fn spin(&mut self) {
        if !self.printer.is_in_mid_line() {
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

    /// Says how the turn has ended, and returns the exit code.
    pub fn conclude(&self, ended: Result<Status, ClientError>) -> io::Result<ExitCode> {
        let status = match &ended {
            Ok(Status::Finished) if self.is_prompt_blocked => RunStatus::Blocked,
            Ok(Status::Finished) => RunStatus::Finished,
            Ok(Status::Cancelled) => RunStatus::Cancelled,
            Ok(Status::MaxStepsReached) => RunStatus::MaxStepsReached,
            Err(error) if error.code() == Some(RpcError::WRONG_STATE) => RunStatus::Blocked,
            Ok(Status::Unknown(_)) | Err(_) => RunStatus::Error,
        };
        let error = ended.err().map(|error| ErrorSummary {
            code: error.code(),
            message: error.to_string(),
        });
        if self.as_json {
            writeln!(
                io::stdout(),
                "{}",
                to_json(&LastLine::Result {
                    status: status.name(),
                    error
                })
            )?;
        } else if let Some(error) = error {
            writeln!(
                io::stderr(),
                "{}: {}",
                status.name(),
                with_cure(&error.message)
            )?;
        } else if status != RunStatus::Finished {
            writeln!(io::stderr(), "{}", status.name())?;
        }
        Ok(status.exit_code().into())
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
