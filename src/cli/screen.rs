//! Printing for people. Colour is used only on a terminal, and text from elsewhere is made harmless.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use crate::approval::Offer;
pub(super) use crate::approval::preview::diff_style;
use crate::text::{clip, one_line, visible, visible_json};

pub(super) const RED: Style = AnsiColor::Red.on_default().bold();
pub(super) const GREEN: Style = AnsiColor::Green.on_default();
pub(super) const YELLOW: Style = AnsiColor::Yellow.on_default();
pub(super) const BOLD: Style = Style::new().bold();
pub(super) const DIM: Style = Style::new().dimmed();

/// One long cell does not widen its whole column past this.
const MAX_COLUMN_WIDTH: usize = 100;
/// A command that is longer than this may not fit on the screen, so its length is stated.
const LONG_DETAILS_BYTES: usize = 200;

/// Works like `println!`, but returns an error where that would panic.
macro_rules! say {
    ($($arg:tt)*) => {
        $crate::cli::screen::print_line(&format!($($arg)*))
    };
}
pub(super) use say;

pub(super) fn print_line(line: &str) -> io::Result<()> {
    write_lines(|out| writeln!(out, "{line}"))
}

/// A reader that has gone, such as `head`, is no error. The command goes on, and ends with its own exit code.
pub(super) fn write_lines(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = io::BufWriter::new(anstream::stdout());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// Returns text from elsewhere as one harmless line of about `limit` bytes at most.
pub(super) fn brief(text: &str, limit: usize) -> String {
    one_line(&clip(text.trim_end(), limit))
}

pub(super) fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print_line(&visible_json(&serde_json::to_string_pretty(value)?))
}

/// Prints rows in columns that are as wide as their content.
pub(super) fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let heading = heading.map(str::to_owned);
    let rows: Vec<_> = rows
        .into_iter()
        .map(|row| row.map(|cell| one_line(&cell)))
        .collect();
    let mut widths = [0; N];
    for row in rows.iter().chain([&heading]) {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }
    let padded = |row: &[String; N]| {
        let pad = |(cell, width)| format!("{cell:width$}");
        let cells: Vec<_> = row.iter().zip(widths).map(pad).collect();
        cells.join("  ").trim_end().to_owned()
    };
    print_line(&format!("{BOLD}{}{BOLD:#}", padded(&heading)))?;
    for row in &rows {
        print_line(&padded(row))?;
    }
    Ok(())
}

/// Shows a command or a diff whole.
///
/// The bar at the left keeps it from passing for our own text. The count at the end shows if its start
/// has scrolled away.
pub(super) fn print_for_approval(details: &str) -> io::Result<()> {
    let details = visible(details);
    for line in details.lines() {
        let style = diff_style(line);
        print_line(&format!("  {DIM}│{DIM:#} {style}{line}{style:#}"))?;
    }
    let lines = details.lines().count();
    if lines > 1 || details.len() > LONG_DETAILS_BYTES {
        let characters = details.chars().count();
        print_line(&format!(
            "  {DIM}└ {lines} line(s), {characters} characters{DIM:#}"
        ))?;
    }
    Ok(())
}

/// Says what "always" would cover. Returns the lasting answers for the question's own line, each with a comma after it.
pub(super) fn print_offer(offer: &Offer, for_session: &str) -> io::Result<String> {
    let mut answers = if offer.session {
        format!("{for_session}, ")
    } else {
        String::new()
    };
    if let Some(what) = &offer.always {
        print_line(&format!(
            "  {DIM}With \"always\", the agent may {}{DIM:#}",
            brief(what, 300)
        ))?;
        answers += "[a]lways, ";
    }
    Ok(answers)
}

/// Prints a question, after dropping what was typed before it could be seen. This fails if nobody can see it.
pub(super) fn print_question(question: &str) -> io::Result<()> {
    // This fails if stdin is no terminal, and then nothing was typed.
    _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
    let mut out = anstream::stdout();
    write!(out, "{BOLD}{question}{BOLD:#} ")?;
    out.flush()
}

/// Asks the person at the terminal. Anything but a yes is a no.
pub(super) fn is_confirmed(question: &str) -> io::Result<bool> {
    print_question(&format!("{question} [y]es, [n]o:"))?;
    let typed = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(typed.trim().to_lowercase().as_str(), "y" | "yes"))
}
