//! Drawing a transcript's items in a terminal.

use std::io::{self, BufWriter, Write};

use anstyle::Style;

use super::screen::{BOLD, DIM, GREEN, RED, YELLOW, brief};
use crate::runlog::transcript::{ApprovalItem, HookItem, Item};
use crate::text::{one_line, visible};

pub(super) struct TranscriptPrinter {
    out: BufWriter<anstream::Stdout>,
    /// The style of the streamed text whose last line has not ended yet, if there is such text.
    open_line: Option<Style>,
}

impl TranscriptPrinter {
    pub fn new() -> Self {
        Self {
            out: BufWriter::new(anstream::stdout()),
            open_line: None,
        }
    }

    pub fn is_in_mid_line(&self) -> bool {
        self.open_line.is_some()
    }

    pub fn print(&mut self, item: &Item) -> io::Result<()> {
        let line = match item {
            Item::Text(part) => return self.stream(Style::new(), part),
            Item::Think(part) => return self.stream(DIM.italic(), part),
            Item::Prompt(input) => format!("\n{BOLD}> {}{BOLD:#}", visible(input)),
            Item::Steer(input) => format!("{BOLD}> (steer) {}{BOLD:#}", visible(input)),
            Item::Call(call) => format!(
                "{YELLOW}● {}{YELLOW:#} {}",
                one_line(&call.tool),
                brief(&call.summary(), 400)
            ),
            Item::Result { is_error, text, .. } => {
                format!("  {DIM}→ {}{DIM:#}", result_text(*is_error, text))
            }
            Item::Hook(hook) => hook_line(hook),
            Item::Approval(approval) => approval_line(approval),
            Item::TurnEnded(status) => format!("{DIM}turn {}{DIM:#}", one_line(status)),
            Item::Error(message) => format!("{RED}error:{RED:#} {}", brief(message, 2000)),
            Item::Note(note) => format!("{DIM}{}{DIM:#}", brief(note, 2000)),
        };
        self.line(&line)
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

fn result_text(is_error: bool, text: &str) -> String {
    if is_error {
        format!("error: {}", brief(text, 300))
    } else if text.trim().is_empty() {
        "done".into()
    } else {
        brief(text, 160)
    }
}

fn hook_line(hook: &HookItem) -> String {
    let verdict = if hook.is_blocked {
        format!("{RED}✗ blocked{RED:#}")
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
    format!(
        "  {verdict} {}{} {DIM}({remark}){DIM:#}",
        words.join(" "),
        reason_suffix(&hook.reason)
    )
}

fn approval_line(approval: &ApprovalItem) -> String {
    let verdict = if approval.is_approved {
        format!("{GREEN}✓ approved{GREEN:#}")
    } else {
        format!("{RED}✗ rejected{RED:#}")
    };
    let what = one_line(format!("{} by {}", approval.tool, approval.by).trim_start());
    format!("  {verdict} {what}{}", reason_suffix(&approval.reason))
}

fn reason_suffix(reason: &str) -> String {
    if reason.is_empty() {
        String::new()
    } else {
        format!(": {}", brief(reason, 600))
    }
}
