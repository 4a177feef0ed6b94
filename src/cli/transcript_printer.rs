//! Drawing a transcript's items in a terminal.

use std::io::{self, BufWriter, Write};

use anstyle::Style;

use super::screen::{BOLD, DIM, GREEN, RED, YELLOW, brief};
use crate::call::ToolCall;
use crate::runlog::transcript::{ApprovalItem, HookItem, Item, Settlement};
use crate::text::{one_line, visible};

const FIRST_LINES: usize = 2;
const LAST_LINES: usize = 3;
const MAX_LABELS: usize = 1024;

pub(super) struct TranscriptPrinter {
    out: BufWriter<anstream::Stdout>,
    /// The style of the streamed text whose last line has not ended yet, if there is such text.
    open_line: Option<Style>,
    /// The id and the label of each call since the last moment at which all had their results.
    calls: Vec<(String, String)>,
    open_call_count: usize,
}

impl TranscriptPrinter {
    pub fn new() -> Self {
        Self {
            out: BufWriter::new(anstream::stdout()),
            open_line: None,
            calls: Vec::new(),
            open_call_count: 0,
        }
    }

    pub fn is_in_mid_line(&self) -> bool {
        self.open_line.is_some()
    }

    pub fn print(&mut self, item: &Item) -> io::Result<()> {
        let line = match item {
            Item::Text(part) => return self.stream(Style::new(), part),
            Item::Think(part) => return self.stream(DIM.italic(), part),
            Item::Prompt(input) => {
                self.open_call_count = 0;
                format!("\n{BOLD}> {}{BOLD:#}", visible(input))
            }
            Item::Steer(input) => format!("{BOLD}> (steer) {}{BOLD:#}", visible(input)),
            Item::Call(call) => self.call_line(call),
            Item::Result {
                call_id,
                is_error,
                text,
            } => self.result_lines(call_id, *is_error, text),
            Item::Check(check) if check.has_passed() => {
                format!("{GREEN}✓ check{GREEN:#} {}", brief(&check.command, 400))
            }
            Item::Check(check) => {
                let output = excerpt(&check.output).join("\n    ");
                format!(
                    "{RED}✗ check{RED:#} {}: {}\n    {DIM}{output}{DIM:#}",
                    brief(&check.command, 400),
                    check.outcome()
                )
            }
            Item::Verified(verified) => match verified.changed_tests.as_deref().unwrap_or_default()
            {
                [] => return Ok(()),
                tests => format!(
                    "{YELLOW}The run changed tests:{YELLOW:#} {}",
                    brief(&tests.join(", "), 600)
                ),
            },
            Item::Usage(_) => return Ok(()),
            Item::FilesChanged(files) if files.is_empty() => return Ok(()),
            Item::FilesChanged(files) => {
                format!("{DIM}changed: {}{DIM:#}", brief(&files.join(", "), 600))
            }
            Item::AnswerCut => {
                format!("{YELLOW}The answer was cut at the model's limit of tokens.{YELLOW:#}")
            }
            Item::Hook(hook) => hook_line(hook),
            Item::Approval(approval) => approval_line(approval),
            Item::Limit(met) => format!("  {RED}✗ limit{RED:#}{}", reason_suffix(&met.limit)),
            Item::TurnEnded(status) => format!("{DIM}turn {}{DIM:#}", one_line(status)),
            Item::Error(message) | Item::Refusal(message) => {
                format!("{RED}error:{RED:#} {}", brief(message, 2000))
            }
            Item::Note(note) => format!("{DIM}{}{DIM:#}", brief(note, 2000)),
        };
        self.line(&line)
    }

    fn call_line(&mut self, call: &ToolCall) -> String {
        if self.open_call_count == 0 || self.calls.len() == MAX_LABELS {
            self.calls.clear();
        }
        self.open_call_count += 1;
        let summary = call.summary();
        self.calls.push((
            call.id.clone(),
            brief(&format!("{} {summary}", call.tool), 60),
        ));
        let tool = one_line(&call.tool);
        format!("{YELLOW}● {tool}{YELLOW:#} {}", brief(&summary, 400))
    }

    /// Parallel calls finish in any order, so each of their results says which call it belongs to.
    fn result_lines(&mut self, call_id: &str, is_error: bool, text: &str) -> String {
        self.open_call_count = self.open_call_count.saturating_sub(1);
        let label = self
            .calls
            .iter()
            .rfind(|(id, _)| id == call_id && self.calls.len() > 1)
            .map(|(_, label)| format!("[{label}] "))
            .unwrap_or_default();
        let state = if is_error {
            "error: "
        } else if text.trim().is_empty() {
            "done"
        } else {
            ""
        };
        format!(
            "  {DIM}→ {label}{state}{}{DIM:#}",
            excerpt(text).join("\n    ")
        )
    }

    /// `line` must be harmless already.
    pub fn line(&mut self, line: &str) -> io::Result<()> {
        self.end_line()?;
        writeln!(self.out, "{line}")
    }

    fn stream(&mut self, style: Style, part: &str) -> io::Result<()> {
        if part.is_empty() {
            return Ok(());
        }
        if self.open_line != Some(style) {
            self.end_line()?;
        }
        self.open_line = if part.ends_with('\n') {
            None
        } else {
            Some(style)
        };
        write!(self.out, "{style}{}{style:#}", visible(part))
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if self.is_in_mid_line() {
            self.open_line = None;
            writeln!(self.out)?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Returns the first and the last lines, as a command's verdict usually comes last.
fn excerpt(text: &str) -> Vec<String> {
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !line.trim().is_empty())
        .collect();
    let shown = |lines: &[&str]| {
        lines
            .iter()
            .map(|line| brief(line, 300))
            .collect::<Vec<_>>()
    };
    if lines.len() <= FIRST_LINES + LAST_LINES + 1 {
        return shown(&lines);
    }
    let gap = format!("… {} more lines", lines.len() - FIRST_LINES - LAST_LINES);
    [
        shown(&lines[..FIRST_LINES]),
        vec![gap],
        shown(&lines[lines.len() - LAST_LINES..]),
    ]
    .concat()
}

fn hook_line(hook: &HookItem) -> String {
    let verdict = if hook.stops_something() {
        format!("{RED}✗ blocked{RED:#}")
    } else if hook.is_blocked {
        format!("{YELLOW}↻ refused{YELLOW:#}")
    } else {
        format!("{GREEN}✓ allowed{GREEN:#}")
    };
    let mut words = vec![
        one_line(&hook.event),
        brief(&hook.target, 60),
        brief(&hook.subject, 80),
    ];
    words.retain(|word| !word.is_empty());
    let mut remark = format!("{} ms", hook.duration_ms);
    if !hook.hooks.is_empty() {
        remark = format!("{}, {remark}", brief(&hook.hooks, 200));
    }
    let (words, reason) = (words.join(" "), reason_suffix(&hook.reason));
    format!("  {verdict} {words}{reason} {DIM}({remark}){DIM:#}")
}

fn approval_line(approval: &ApprovalItem) -> String {
    let verdict = if approval.outcome == Settlement::Approved {
        format!("{GREEN}✓ approved{GREEN:#}")
    } else {
        format!("{RED}✗ {}{RED:#}", approval.outcome.name())
    };
    let by = if approval.by.is_empty() {
        String::new()
    } else {
        format!("by {}", approval.by)
    };
    let words: Vec<_> = [verdict, one_line(&approval.tool), one_line(&by)]
        .into_iter()
        .filter(|word| !word.is_empty())
        .collect();
    format!("  {}{}", words.join(" "), reason_suffix(&approval.reason))
}

fn reason_suffix(reason: &str) -> String {
    if reason.is_empty() {
        String::new()
    } else {
        format!(": {}", brief(reason, 600))
    }
}
