//! One self-contained HTML page of a session, written as the log is read.

use std::io::{self, Write};

use super::Record;
use super::stats::Stats;
use super::story::{Item, Story};
use crate::text::{clip, visible};

const MAX_BLOCK_BYTES: usize = 20_000;

pub(crate) struct Report<W> {
    out: W,
    story: Story,
    stats: Stats,
    /// The class of the row that streamed text is being added to.
    streaming: Option<&'static str>,
}

/// Logged text stays text.
fn text(raw: &str) -> String {
    html_escape::encode_quoted_attribute(&visible(raw)).into_owned()
}

impl<W: Write> Report<W> {
    pub fn begin(mut out: W, session_id: &str) -> io::Result<Self> {
        let (id, style) = (text(session_id), include_str!("report.css"));
        write!(
            out,
            "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <title>wireward: {id}</title><style>\n{style}</style></head>\n\
             <body><header><h1>wireward run report</h1><p>Session <code>{id}</code></p></header>\n<main>\n"
        )?;
        Ok(Self {
            out,
            story: Story::default(),
            stats: Stats::default(),
            streaming: None,
        })
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.stats.add(record);
        self.story
            .record(record)
            .iter()
            .try_for_each(|item| self.item(item, &record.ts))
    }

    fn item(&mut self, item: &Item, ts: &str) -> io::Result<()> {
        let code = |raw: &str| format!("<code>{}</code>", text(&clip(raw, MAX_BLOCK_BYTES)));
        let because = |reason: &str| {
            if reason.is_empty() {
                String::new()
            } else {
                format!("<p>{}</p>", text(reason))
            }
        };
        let (class, label, body) = match item {
            Item::Text(part) => return self.stream("text", "model", part, ts),
            Item::Think(part) => return self.stream("think", "thinking", part, ts),
            Item::Prompt(input) => ("prompt", "prompt", text(input)),
            Item::Steer(input) => ("steer", "steer", text(input)),
            Item::Call(call) => (
                "call",
                "call",
                format!("<b>{}</b> {}", text(&call.tool), code(&call.summary())),
            ),
            Item::Result {
                is_error,
                text: output,
                ..
            } => {
                let first_line = output.lines().next().unwrap_or("(no output)");
                let body = match output.trim_end().len() > first_line.len().min(160) {
                    true => format!(
                        "<details><summary>{}</summary>{}</details>",
                        text(&clip(first_line, 160)),
                        code(output)
                    ),
                    false => text(first_line),
                };
                if *is_error {
                    ("failed", "error", body)
                } else {
                    ("result", "result", body)
                }
            }
            Item::Hook {
                event,
                target,
                subject,
                blocked,
                reason,
                duration_ms,
                hooks,
            } => {
                let subject = if subject.is_empty() {
                    String::new()
                } else {
                    code(subject)
                };
                let body = format!(
                    "<b>{}</b> {} {subject} <small>{} · {duration_ms} ms</small>{}",
                    text(event),
                    text(&clip(target, 80)),
                    text(hooks),
                    because(reason)
                );
                if *blocked {
                    ("blocked", "blocked", body)
                } else {
                    ("hook", "hook", body)
                }
            }
            Item::Approval {
                tool,
                approved,
                by,
                reason,
            } => {
                let body = format!("<b>{}</b> by {}{}", text(tool), text(by), because(reason));
                let refusal = if by == "rule" { "blocked" } else { "rejected" };
                if *approved {
                    ("approved", "approved", body)
                } else {
                    ("blocked", refusal, body)
                }
            }
            Item::Ended(status) => ("note", "turn", text(status)),
            Item::Error(message) => ("failed", "error", text(message)),
            Item::Note(note) => ("note", "run", text(note)),
        };
        self.open_row(class, label, ts)?;
        writeln!(self.out, "{body}</div></div>")
    }

    fn stream(&mut self, class: &'static str, label: &str, part: &str, ts: &str) -> io::Result<()> {
        if self.streaming != Some(class) {
            self.open_row(class, label, ts)?;
            self.streaming = Some(class);
        }
        self.out.write_all(text(part).as_bytes())
    }

    fn close_stream(&mut self) -> io::Result<()> {
        self.streaming
            .take()
            .map_or(Ok(()), |_| writeln!(self.out, "</div></div>"))
    }

    fn open_row(&mut self, class: &str, label: &str, ts: &str) -> io::Result<()> {
        self.close_stream()?;
        write!(
            self.out,
            "<div class=\"row {class}\"><time title=\"{}\">{}</time><span>{label}</span><div>",
            text(ts),
            text(ts.get(11..19).unwrap_or(ts))
        )
    }

    /// Writes the summary, which the style sheet moves above the timeline.
    pub fn end(mut self, damaged_lines: u64) -> io::Result<()> {
        self.close_stream()?;
        let Self { mut out, stats, .. } = self;
        writeln!(out, "</main>\n<section><ul>")?;
        let tokens = stats.tokens.input.saturating_add(stats.tokens.output);
        let figures = [
            ("turns", stats.turns, false),
            ("tool calls", stats.tool_calls, false),
            ("blocked", stats.blocked, true),
            ("rejected", stats.rejected, true),
            ("approved", stats.approved, false),
            ("tokens", tokens, false),
        ];
        for (name, count, is_alarming) in figures
            .into_iter()
            .chain((damaged_lines > 0).then_some(("damaged lines", damaged_lines, true)))
        {
            writeln!(
                out,
                "<li{}><b>{count}</b>{name}</li>",
                if is_alarming && count > 0 {
                    " class=\"alarm\""
                } else {
                    ""
                }
            )?;
        }
        writeln!(out, "</ul>")?;
        if stats.hooks().next().is_some() {
            writeln!(
                out,
                "<table><tr><th>Hook<th>Event<th>Runs<th>Refused<th>Failed<th>p50 ms<th>p95 ms"
            )?;
            for row in stats.hooks() {
                let (name, event) = (text(&clip(row.name, 120)), text(row.event));
                writeln!(
                    out,
                    "<tr><td><code>{name}</code><td>{event}<td>{}<td>{}<td>{}<td>{:.1}<td>{:.1}",
                    row.runs, row.refusals, row.failures, row.p50_ms, row.p95_ms
                )?;
            }
            writeln!(out, "</table>")?;
        }
        writeln!(out, "</section></body></html>")?;
        out.flush()
    }
}
