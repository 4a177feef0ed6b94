//! One self-contained HTML page of a session, written while the log is read.

use std::io::{self, Write};

use super::entry::Verified;
use super::reader::Record;
use super::stats::{HookStats, Stats};
use super::transcript::{ApprovalItem, HookItem, Item, Settlement, Transcript};
use crate::call::ToolCall;
use crate::text::{clip, visible};
use crate::wire::tool_result::DisplayBlock;

const MAX_BLOCK_BYTES: usize = 20_000;
const MAX_SUMMARY_BYTES: usize = 160;

pub(crate) struct HtmlReport<W> {
    out: W,
    transcript: Transcript,
    stats: Stats,
    /// The CSS class of the row that streamed text is being added to, if one is open.
    streaming_class: Option<&'static str>,
    /// The date of the latest row.
    date: String,
    latest_timestamp: String,
    /// The latest checks, and whether a turn has followed them.
    verified: Option<(Verified, bool)>,
}

/// One row of the timeline.
struct Row {
    class: &'static str,
    label: &'static str,
    html: String,
}

impl Row {
    fn new(class: &'static str, label: &'static str, html: String) -> Self {
        Self { class, label, html }
    }
}

impl<W: Write> HtmlReport<W> {
    pub fn begin(mut out: W, session_id: &str) -> io::Result<Self> {
        let id = escape(session_id);
        let style = include_str!("report.css");
        write!(
            out,
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>wireward: {id}</title><style>\n{style}</style></head>\n\
             <body><header><h1>wireward run report</h1>\
             <p>Session <code>{id}</code></p></header>\n<main>\n"
        )?;
        Ok(Self {
            out,
            transcript: Transcript::default(),
            stats: Stats::default(),
            streaming_class: None,
            date: String::new(),
            latest_timestamp: String::new(),
            verified: None,
        })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.stats.add(record);
        self.latest_timestamp.replace_range(.., &record.ts);
        let items = self.transcript.read_record(record);
        self.write_items(items, &record.ts)
    }

    fn write_items(&mut self, items: Vec<Item>, timestamp: &str) -> io::Result<()> {
        for item in items {
            match (&item, &mut self.verified) {
                (Item::Verified(verified), latest) => *latest = Some((verified.clone(), false)),
                (Item::Prompt(_), Some((_, is_stale))) => *is_stale = true,
                _ => {}
            }
            let Some(row) = row_of(&item) else { continue };
            if matches!(item, Item::Text(_) | Item::Think(_)) {
                self.write_streamed(&row, timestamp)?;
            } else {
                self.open_row(&row, timestamp)?;
                writeln!(self.out, "{}</div></div>", row.html)?;
            }
        }
        Ok(())
    }

    /// Consecutive parts of one kind share a row.
    fn write_streamed(&mut self, part: &Row, timestamp: &str) -> io::Result<()> {
        if self.streaming_class != Some(part.class) {
            self.open_row(part, timestamp)?;
            self.streaming_class = Some(part.class);
        }
        self.out.write_all(part.html.as_bytes())
    }

    fn close_streamed_row(&mut self) -> io::Result<()> {
        if self.streaming_class.take().is_some() {
            writeln!(self.out, "</div></div>")?;
        }
        Ok(())
    }

    fn open_row(&mut self, Row { class, label, .. }: &Row, timestamp: &str) -> io::Result<()> {
        self.close_streamed_row()?;
        let date = timestamp.get(..10).unwrap_or_default();
        if date != self.date {
            writeln!(self.out, "<h2>{} <small>UTC</small></h2>", escape(date))?;
            self.date = date.into();
        }
        let time_of_day = escape(timestamp.get(11..19).unwrap_or(timestamp));
        let timestamp = escape(timestamp);
        write!(
            self.out,
            "<div class=\"row {class}\"><time title=\"{timestamp}\">{time_of_day}</time>\
             <span>{label}</span><div>"
        )
    }

    /// After a crash, the log may end with a call that has no verdict.
    fn end_timeline(&mut self) -> io::Result<()> {
        let calls = self.transcript.finish();
        self.write_items(calls, &self.latest_timestamp.clone())?;
        self.close_streamed_row()
    }

    /// Adds a patch from the checkpoints after the timeline.
    pub fn add_patch(&mut self, title: &str, patch: &str) -> io::Result<()> {
        self.end_timeline()?;
        writeln!(self.out, "<h2>{}</h2>{}", escape(title), diff_html(patch))
    }

    /// Writes the summary, which the style sheet moves above the timeline.
    pub fn end(mut self, damaged_lines: u64) -> io::Result<()> {
        self.end_timeline()?;
        self.stats.finish();
        self.stats.damaged_lines = damaged_lines;
        let verdict = self
            .verified
            .as_ref()
            .map(|(verified, is_stale)| verdict(verified, *is_stale));
        writeln!(
            self.out,
            "</main>\n<section>{}{}",
            verdict.unwrap_or_default(),
            figures(&self.stats)
        )?;
        write_hook_table(&mut self.out, &self.stats.hooks)?;
        writeln!(self.out, "</section></body></html>")?;
        self.out.flush()
    }
}

/// Makes logged text safe to put into an element or an attribute.
fn escape(text: &str) -> String {
    html_escape::encode_quoted_attribute(&visible(text)).into_owned()
}

fn code(text: &str) -> String {
    format!("<code>{}</code>", escape(&clip(text, MAX_BLOCK_BYTES)))
}

fn paragraph(text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("<p>{}</p>", escape(text))
    }
}

fn row_of(item: &Item) -> Option<Row> {
    Some(match item {
        Item::Text(part) => Row::new("text", "model", escape(part)),
        Item::Think(part) => Row::new("think", "thinking", escape(part)),
        Item::Prompt(input) => Row::new("prompt", "prompt", escape(input)),
        Item::Steer(input) => Row::new("steer", "steer", escape(input)),
        Item::Call(call) => Row::new("call", "call", call_html(call)),
        Item::Result {
            is_error: true,
            text,
            ..
        } => Row::new("failed", "error", collapsed(text)),
        Item::Result { text, .. } => Row::new("result", "result", collapsed(text)),
        Item::Hook(hook) => hook_row(hook),
        Item::Approval(approval) => approval_row(approval),
        Item::Limit(met) => Row::new("blocked", "limit", escape(&met.limit)),
        Item::TurnEnded(status) => Row::new("note", "turn", escape(status)),
        Item::Error(message) | Item::Refusal(message) => {
            Row::new("failed", "error", escape(message))
        }
        Item::Note(note) => Row::new("note", "run", escape(note)),
        Item::Check(check) => {
            let html = format!(
                "{} {}{}",
                code(&check.command),
                check.outcome(),
                if check.output.is_empty() {
                    String::new()
                } else {
                    format!("<br>{}", collapsed(&check.output))
                }
            );
            Row::new(
                if check.has_passed() {
                    "approved"
                } else {
                    "failed"
                },
                "check",
                html,
            )
        }
        Item::Usage(_) | Item::Verified(_) => return None,
        Item::FilesChanged(files) if files.is_empty() => return None,
        Item::FilesChanged(files) => Row::new("note", "changed", code(&files.join(", "))),
        Item::AnswerCut => Row::new(
            "failed",
            "cut",
            "The answer was cut at the model's limit of tokens.".into(),
        ),
    })
}

fn call_html(call: &ToolCall) -> String {
    let mut html = format!("<b>{}</b> {}", escape(&call.tool), code(&call.summary()));
    for block in call.display() {
        if let DisplayBlock::Diff(diff) = block {
            html += &diff_html(&clip(&diff.hunks(), MAX_BLOCK_BYTES));
        }
    }
    html
}

fn diff_html(patch: &str) -> String {
    let line_html = |line: &str| {
        let class = match line.chars().next() {
            Some('+') => "added",
            Some('-') => "removed",
            Some(' ') => "kept",
            _ => "heading",
        };
        format!("<span class=\"{class}\">{}</span>", escape(line))
    };
    format!(
        "<pre>{}</pre>",
        patch.lines().map(line_html).collect::<String>()
    )
}

/// Shows the first line of a tool's output, which opens to all of it if there is more.
fn collapsed(output: &str) -> String {
    let first_line = output.lines().next().unwrap_or("(no output)");
    if output.trim_end().len() <= first_line.len().min(MAX_SUMMARY_BYTES) {
        return escape(first_line);
    }
    let summary = escape(&clip(first_line, MAX_SUMMARY_BYTES));
    format!(
        "<details><summary>{summary}</summary>{}</details>",
        code(output)
    )
}

fn hook_row(hook: &HookItem) -> Row {
    let subject = if hook.subject.is_empty() {
        String::new()
    } else {
        code(&hook.subject)
    };
    let html = format!(
        "<b>{}</b> {} {subject} <small>{} · {} ms</small>{}",
        escape(&hook.event),
        escape(&clip(&hook.target, 80)),
        escape(&hook.hooks),
        hook.duration_ms,
        paragraph(&hook.reason)
    );
    if hook.stops_something() {
        Row::new("blocked", "blocked", html)
    } else {
        Row::new("hook", "hook", html)
    }
}

fn approval_row(approval: &ApprovalItem) -> Row {
    let (tool, by) = (escape(&approval.tool), escape(&approval.by));
    let html = format!("<b>{tool}</b> by {by}{}", paragraph(&approval.reason));
    let is_approved = approval.outcome == Settlement::Approved;
    let class = if is_approved { "approved" } else { "blocked" };
    Row::new(class, approval.outcome.name(), html)
}

fn verdict(verified: &Verified, is_stale: bool) -> String {
    let (class, words) = match (is_stale, verified.passed) {
        (true, _) => (
            "failed",
            "The work was not checked after its last turn".into(),
        ),
        (false, true) => (
            "passed",
            format!("The checks passed, at attempt {}", verified.attempts),
        ),
        (false, false) => (
            "failed",
            format!("The checks failed, at attempt {}", verified.attempts),
        ),
    };
    let tests = verified
        .changed_tests
        .as_ref()
        .filter(|tests| !tests.is_empty());
    let warning = tests.map(|tests| {
        format!(
            "<p class=\"verdict failed\">The run changed tests: {}</p>\n",
            code(&tests.join(", "))
        )
    });
    format!(
        "<p class=\"verdict {class}\">{words}.</p>\n{}",
        warning.unwrap_or_default()
    )
}

fn figures(stats: &Stats) -> String {
    let plain = |count: u64, name: &str| format!("<li><b>{count}</b>{name}</li>\n");
    let alarming = |count: u64, name: &str| match count {
        0 => plain(count, name),
        _ => format!("<li class=\"alarm\"><b>{count}</b>{name}</li>\n"),
    };
    let counted = |count: u64, one: &str| {
        let plural = if count == 1 { "" } else { "s" };
        plain(count, &format!("{one}{plural}"))
    };
    let mut items = vec![
        counted(stats.turns, "turn"),
        counted(stats.tool_calls, "tool call"),
        alarming(stats.blocked, "blocked"),
        alarming(stats.rejected, "rejected"),
        plain(stats.approved, "approved"),
        plain(stats.answered_by_person, "answered by a person"),
        alarming(stats.refused_by_sandbox, "refused by the sandbox"),
        counted(
            stats.tokens.input.saturating_add(stats.tokens.output),
            "token",
        ),
    ];
    if stats.damaged_lines > 0 {
        let count = stats.damaged_lines;
        let plural = if count == 1 { "" } else { "s" };
        items.push(alarming(count, &format!("damaged line{plural}")));
    }
    format!("<ul>\n{}</ul>", items.concat())
}

fn write_hook_table(out: &mut impl Write, hooks: &HookStats) -> io::Result<()> {
    if hooks.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "<table><tr><th>Hook<th>Event<th>Runs<th>Refused<th>Failed<th>p50 ms<th>p95 ms"
    )?;
    for row in hooks.rows() {
        let name = escape(&clip(row.name, 120));
        let event = escape(row.event);
        writeln!(
            out,
            "<tr><td><code>{name}</code><td>{event}<td>{}<td>{}<td>{}<td>{:.1}<td>{:.1}",
            row.runs, row.refusals, row.failures, row.p50_ms, row.p95_ms
        )?;
    }
    writeln!(out, "</table>")
}
