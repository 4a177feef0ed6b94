//! Printing for people: colour only on a terminal, and text from elsewhere made harmless.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::runlog::story::Item;
use crate::text::{clip, one_line, visible};

pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const GREEN: Style = AnsiColor::Green.on_default();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();

/// `println!` that drops colour off a terminal and returns a closed pipe as an error.
macro_rules! say {
    ($($arg:tt)*) => {
        std::io::Write::write_all(&mut anstream::stdout(), format!("{}\n", format_args!($($arg)*)).as_bytes())
    };
}
pub(super) use say;

/// A short, single-line form of text from elsewhere.
pub(super) fn brief(text: &str, limit: usize) -> String {
    one_line(&clip(text.trim_end(), limit))
}

pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{}",
        crate::text::visible_json(&serde_json::to_string_pretty(value)?)
    )
}

/// Prints rows in columns as wide as their content. The first row is the heading.
pub(super) fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows.into_iter().map(|row| row.map(|cell| one_line(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
            .min(100)
    });
    for (number, row) in rows.iter().enumerate() {
        let line: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        let style = if number == 0 { BOLD } else { Style::new() };
        say!("{style}{}{style:#}", line.join("  ").trim_end())?;
    }
    Ok(())
}

/// Shows a command or a diff whole. The gutter and the count keep it from passing for our own text, or scrolling its
/// start away unnoticed.
pub(super) fn print_for_approval(details: &str) -> io::Result<()> {
    let details = visible(details);
    for line in details.lines() {
        let style = match line.chars().next() {
            Some('+') => GREEN,
            Some('-') => AnsiColor::Red.on_default(),
            _ => Style::new(),
        };
        say!("  {DIM}│{DIM:#} {style}{line}{style:#}")?;
    }
    match details.lines().count() {
        lines if lines > 1 || details.len() > 200 => {
            say!(
                "  {DIM}└ {lines} line(s), {} characters{DIM:#}",
                details.chars().count()
            )
        }
        _ => Ok(()),
    }
}

/// Asks on stdout, after dropping what was typed before the question could be seen.
pub(super) fn pose(question: &str) -> io::Result<()> {
    // This fails where stdin is no terminal, and then nothing was typed.
    _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    let mut out = anstream::stdout();
    write!(out, "{BOLD}{question}{BOLD:#} ")?;
    out.flush()
}

/// Prints a session's items as a transcript.
pub(super) struct Transcript {
    out: io::BufWriter<anstream::Stdout>,
    /// The style of the streamed text that is being printed, and whether its last line is still open.
    streaming: Option<(Style, bool)>,
}

impl Transcript {
    pub fn new() -> Self {
        Self {
            out: io::BufWriter::new(anstream::stdout()),
            streaming: None,
        }
    }

    pub fn is_in_mid_line(&self) -> bool {
        matches!(self.streaming, Some((_, true)))
    }

    pub fn print(&mut self, item: &Item) -> io::Result<()> {
        let because = |reason: &str| {
            if reason.is_empty() {
                String::new()
            } else {
                format!(": {}", brief(reason, 600))
            }
        };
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
            Item::Result {
                is_error: false,
                text,
                ..
            } => {
                format!(
                    "  {DIM}→ {}{DIM:#}",
                    if text.trim().is_empty() {
                        "done".into()
                    } else {
                        brief(text, 160)
                    }
                )
            }
            Item::Result { text, .. } => format!("  {DIM}→ error: {}{DIM:#}", brief(text, 300)),
            Item::Hook {
                event,
                target,
                subject,
                blocked,
                reason,
                duration_ms,
                hooks,
            } => {
                let what = [one_line(event), brief(target, 60), brief(subject, 80)]
                    .into_iter()
                    .filter(|part| !part.is_empty())
                    .collect::<Vec<_>>()
                    .join(" ");
                let hooks = if hooks.is_empty() {
                    String::new()
                } else {
                    format!("{}, ", brief(hooks, 200))
                };
                let verdict = if *blocked {
                    format!("{RED}✗ blocked{RED:#}")
                } else {
                    format!("{GREEN}✓ allowed{GREEN:#}")
                };
                format!(
                    "  {verdict} {what}{} {DIM}({hooks}{duration_ms} ms){DIM:#}",
                    because(reason)
                )
            }
            Item::Approval {
                tool,
                approved,
                by,
                reason,
            } => {
                let verdict = if *approved {
                    format!("{GREEN}✓ approved{GREEN:#}")
                } else {
                    format!("{RED}✗ rejected{RED:#}")
                };
                format!(
                    "  {verdict} {}{}",
                    one_line(format!("{tool} by {by}").trim_start()),
                    because(reason)
                )
            }
            Item::Ended(status) => format!("{DIM}turn {}{DIM:#}", one_line(status)),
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
        if self.streaming.is_some_and(|(current, _)| current != style) {
            self.end_line()?;
        }
        self.streaming = Some((style, !part.ends_with('\n')));
        write!(self.out, "{style}{}{style:#}", visible(part))
    }

    pub fn end_line(&mut self) -> io::Result<()> {
        if self.streaming.take().is_some_and(|(_, is_open)| is_open) {
            writeln!(self.out)
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
