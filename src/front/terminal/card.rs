//! A question as it stands on the screen.

use anstyle::{AnsiColor, Style};
use textwrap::{Options, WordSplitter};

use crate::approval::Offer;
use crate::approval::preview::{Shown, diff_style};
use crate::call::names::{EDIT_FILE, SANDBOX, SHELL, WRITE_FILE};
use crate::text::{one_line, visible};
use crate::wire::approval::ApprovalChoice;
use crate::wire::server_request::ServerRequest;

const HEADING: Style = AnsiColor::Yellow.on_default().bold();
const BOLD: Style = Style::new().bold();
const DIM: Style = Style::new().dimmed();
const PLAIN: Style = Style::new();
/// The model's last words get this many rows at most.
const ROWS_OF_WORDS: usize = 3;
const MARGIN: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Size {
    pub rows: usize,
    pub columns: usize,
}

pub(super) struct Card {
    heading: String,
    shown: Shown,
    offer: Offer,
    /// The command or the diff, wrapped for this width.
    wrapped: (usize, Vec<String>),
    /// The first row of that which is on the screen, and how many fit.
    top: usize,
    page: usize,
}

impl Card {
    pub fn of(request: &ServerRequest) -> Self {
        let subject = request.approval_subject();
        let heading = match subject.tool.as_str() {
            SHELL => "Approve this command?".into(),
            WRITE_FILE | EDIT_FILE => "Approve this change?".into(),
            SANDBOX => "Lift this limit of the sandbox?".into(),
            tool => format!("Approve this call of {}?", one_line(tool)),
        };
        let shown = Shown::of(&subject.description, subject.display);
        Self {
            heading,
            shown,
            offer: request.offer(),
            wrapped: (0, Vec::new()),
            top: 0,
            page: 1,
        }
    }

    /// Returns the answer that a letter gives, if this question has it.
    pub fn choice_for(&self, letter: char) -> Option<ApprovalChoice> {
        match letter {
            'y' => Some(ApprovalChoice::Approve),
            's' if self.offer.session => Some(ApprovalChoice::ApproveForSession),
            'a' if self.offer.always.is_some() => Some(ApprovalChoice::ApproveAlways),
            'n' => Some(ApprovalChoice::Reject),
            _ => None,
        }
    }

    pub fn scroll(&mut self, lines: isize, pages: isize) {
        self.top = self
            .top
            .saturating_add_signed(lines + pages * self.page.cast_signed());
    }

    /// Returns the rows of the screen. The keys are dimmed while they would count as typing.
    pub fn draw(&mut self, size: Size, last_words: &str, is_ready: bool) -> Vec<String> {
        let width = size.columns.saturating_sub(MARGIN).max(1);
        let prose = |text: &str, style: Style, most: usize| {
            let mut rows = wrap(text, width);
            if rows.len() > most {
                rows.truncate(most.max(1));
                rows.iter_mut()
                    .last()
                    .into_iter()
                    .for_each(|last| last.push('…'));
            }
            Vec::from_iter(
                rows.into_iter()
                    .map(|row| format!("  {style}{row}{style:#}")),
            )
        };
        let mut above = prose(&format!("wireward: {}", self.heading), HEADING, 2);
        above.push(String::new());
        let mut below = Vec::new();
        for remark in &self.shown.remarks {
            below.extend(prose(
                &one_line(remark),
                PLAIN,
                size.rows / (2 + self.shown.remarks.len()),
            ));
        }
        let words = Vec::from_iter(last_words.split_whitespace()).join(" ");
        if !words.is_empty() {
            let start =
                words.ceil_char_boundary(words.len().saturating_sub(width * (ROWS_OF_WORDS - 1)));
            let cut = if start > 0 { "…" } else { "" };
            below.extend(prose(
                &format!("The model's last words: {cut}{}", one_line(&words[start..])),
                DIM,
                ROWS_OF_WORDS,
            ));
        }
        if let Some(what) = &self.offer.always {
            below.extend(prose(
                &format!("With \"always\", the agent may {}", one_line(what)),
                DIM,
                size.rows / 6,
            ));
        }
        below.push(String::new());
        let session = if self.offer.session {
            "[s] for this session   "
        } else {
            ""
        };
        let always = if self.offer.always.is_some() {
            "[a] always   "
        } else {
            ""
        };
        below.extend(prose(
            &format!("[y] yes   {session}{always}[n] no"),
            if is_ready { BOLD } else { DIM },
            2,
        ));
        let details = self.details(
            width,
            size.rows
                .saturating_sub(above.len() + below.len() + 1)
                .max(1),
        );
        let mut rows = [above, details, below].concat();
        rows.truncate(size.rows);
        rows
    }

    /// The bar at the left keeps the model's text from passing for ours. The last row says if there is more.
    fn details(&mut self, width: usize, room: usize) -> Vec<String> {
        if self.wrapped.0 != width {
            let mut rows = Vec::new();
            for line in visible(&self.shown.details).lines() {
                let style = diff_style(line);
                for (number, row) in
                    wrap(&line.replace('\t', "    "), width.saturating_sub(1).max(1))
                        .iter()
                        .enumerate()
                {
                    rows.push(format!(
                        "  {DIM}{}{DIM:#} {style}{row}{style:#}",
                        if number == 0 { '│' } else { '┆' }
                    ));
                }
            }
            self.wrapped = (width, rows);
        }
        let all = &self.wrapped.1;
        (self.page, self.top) = (room, self.top.min(all.len().saturating_sub(room)));
        let mut rows = Vec::from_iter(all.iter().skip(self.top).take(room).cloned());
        let position = format!(
            "  {HEADING}└ rows {} to {} of {}; scroll with ↑ ↓ PgUp PgDn{HEADING:#}",
            self.top + 1,
            self.top + rows.len(),
            all.len()
        );
        rows.push(if rows.len() < all.len() {
            position
        } else {
            String::new()
        });
        rows
    }
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    textwrap::wrap(text, options)
        .into_iter()
        .map(String::from)
        .collect()
}
