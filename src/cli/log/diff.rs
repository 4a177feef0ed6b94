//! `wireward log diff`.

use std::io;

use serde::Serialize;

use crate::checkpoint::{CheckpointError, Patch, Patches};
use crate::cli::args::Common;
use crate::cli::screen::{BOLD, diff_style, print_json, say, write_lines};
use crate::cli::session_checkpoints::{checkpoints_of, session_to_show};
use crate::config::{Config, Home};
use crate::gate::ConfigSnapshot;
use crate::os::progress::Progress;
use crate::runlog::session_folder::SessionFolder;
use crate::sandbox::Reach;
use crate::secrets::Redactor;
use crate::text::visible;

/// Show what a session has changed in the project's files, through any tool
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward log diff\n  wireward log diff 3f2a --json")]
pub(in crate::cli) struct Args {
    /// The session [default: this project's latest]
    session: Option<String>,
    /// Print each turn's changed files as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct ChangeRow {
    turn: u64,
    is_undo: bool,
    files: Vec<String>,
}

/// A session's changes, with secrets masked as they are in the log.
pub(super) struct Diff {
    patches: Patches,
    redactor: Redactor,
}

impl Diff {
    pub fn of(home: &Home, session: &SessionFolder, common: &Common) -> anyhow::Result<Self> {
        let config = Config::load(home, session.work_dir().unwrap_or_default().as_ref(), true);
        let config = ConfigSnapshot::without_flags(&config, home)?;
        config.secret_files.learn(Reach::Everywhere, &[]);
        Ok(Self {
            patches: Patches::of(
                &checkpoints_of(home, session, common)?,
                &Progress::on_terminal(),
            )?,
            redactor: config.redactor,
        })
    }

    /// Turns that have changed nothing are left out, and so is whatever was edited between two turns.
    pub fn patches(&self) -> impl Iterator<Item = Result<Patch<'_>, CheckpointError>> {
        self.patches.iter().filter(|patch| match patch {
            Err(expired @ CheckpointError::Expired(_)) => {
                tracing::warn!("{expired}");
                false
            }
            _ => true,
        })
    }

    pub fn for_each_line(
        &self,
        patch: &Patch,
        mut visit: impl FnMut(&str) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut keys = KeyLines::default();
        patch.write(&mut |line| {
            if !keys.hides(line) {
                visit(&self.redactor.text(line))?;
            }
            Ok(())
        })
    }
}

/// Finds the lines of a private key after its first, which the redactor masks.
#[derive(Default)]
struct KeyLines {
    is_open: bool,
    follows_key_line: bool,
}

impl KeyLines {
    /// A key's lines are at least this long, but for its last.
    const FULL_LINE: usize = 40;

    /// Code that handles keys has their first line too, so only what looks like a key's body is hidden.
    fn hides(&mut self, line: &str) -> bool {
        let Some(text) = line.strip_prefix(['+', '-', ' ']) else {
            *self = Self::default();
            return false;
        };
        let text = text.replace("\\n", "");
        let body = text
            .trim_matches(|letter: char| letter.is_whitespace() || "\"'`,+#\\".contains(letter));
        let is_base64 = !body.is_empty()
            && body
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "+/=".contains(letter));
        let is_last = body.starts_with("-----END ") && body.ends_with("-----");
        let is_hidden = self.is_open
            && (is_last || (is_base64 && (self.follows_key_line || body.len() >= Self::FULL_LINE)));
        let is_first = body.contains("-----BEGIN ") && body.contains("PRIVATE KEY");
        self.is_open = (self.is_open || is_first) && !body.contains("-----END ");
        self.follows_key_line = is_hidden || is_first;
        is_hidden
    }
}

pub(super) fn title_of(patch: &Patch) -> String {
    let kind = if patch.is_undo {
        "The undo of turn"
    } else {
        "The changes of turn"
    };
    let remark = if patch.has_ended {
        ""
    } else {
        ", which did not end, with all that was changed after it"
    };
    format!("{kind} {}{remark}", patch.turn)
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let session = session_to_show(home, common, args.session.as_deref())?;
    let diff = Diff::of(home, &session, common)?;
    if args.json {
        let row = |patch: Patch| ChangeRow {
            turn: patch.turn,
            is_undo: patch.is_undo,
            files: patch.files(),
        };
        let rows: Result<Vec<_>, _> = diff.patches().map(|patch| patch.map(row)).collect();
        return Ok(print_json(&rows?)?);
    }
    let mut patches = diff.patches().peekable();
    if patches.peek().is_none() {
        say!("The session has changed no file.")?;
    }
    for patch in patches {
        let patch = patch?;
        write_lines(|out| {
            writeln!(out, "{BOLD}# {}{BOLD:#}", title_of(&patch))?;
            diff.for_each_line(&patch, |line| {
                let style = diff_style(line);
                writeln!(out, "{style}{}{style:#}", visible(line))
            })
        })?;
    }
    Ok(())
}
