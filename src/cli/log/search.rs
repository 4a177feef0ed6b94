//! `wireward log search`.

use serde::Serialize;

use crate::cli::args::Common;
use crate::cli::screen::{BOLD, DIM, brief, print_json, say};
use crate::cli::session_logs::{in_scope, read};
use crate::config::Home;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::transcript::{Item, Transcript};
use crate::text::{clip, one_line};

const MAX_SHOWN_MATCHES: usize = 5;

/// Find the sessions in which a prompt, a command or a path has a text, in any case
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  wireward log search 'git push'\n  wireward log search src/main.rs --work-dir ."
)]
pub(in crate::cli) struct Args {
    /// What to look for
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new(), allow_hyphen_values = true)]
    text: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct SessionMatches {
    id: String,
    work_dir: Option<String>,
    count: usize,
    matches: Vec<Match>,
}

#[derive(Serialize)]
struct Match {
    ts: String,
    /// This is `prompt`, `changed` or a tool's name.
    kind: String,
    /// The first line that has the text.
    text: String,
}

impl SessionMatches {
    fn add(&mut self, item: Item, timestamp: &str, wanted: &str) {
        let (kind, text) = match item {
            Item::Prompt(text) | Item::Steer(text) => ("prompt".into(), text),
            Item::Call(call) => (call.tool.clone(), call.summary()),
            Item::FilesChanged(files) => ("changed".into(), files.join("\n")),
            _ => return,
        };
        if !text.to_lowercase().contains(wanted) {
            return;
        }
        self.count += 1;
        if self.matches.len() < MAX_SHOWN_MATCHES {
            let line = text
                .lines()
                .find(|line| line.to_lowercase().contains(wanted))
                .unwrap_or(&text);
            self.matches.push(Match {
                ts: timestamp.into(),
                kind,
                text: clip(line, 300).into(),
            });
        }
    }
}

fn search(session: &SessionFolder, wanted: &str) -> anyhow::Result<SessionMatches> {
    let mut found = SessionMatches {
        id: session.id.clone(),
        work_dir: session.work_dir(),
        count: 0,
        matches: Vec::new(),
    };
    let mut transcript = Transcript::default();
    read(session, true, |record| {
        for item in transcript.read_without_text(record) {
            found.add(item, &record.ts, wanted);
        }
        Ok(())
    })?;
    for item in transcript.finish() {
        let time = crate::os::clock::rfc3339_millis(session.modified());
        found.add(item, &time, wanted);
    }
    Ok(found)
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let wanted = args.text.to_lowercase();
    let mut sessions = Vec::new();
    for session in in_scope(home, common)? {
        let found = search(&session, &wanted)?;
        if found.count > 0 {
            sessions.push(found);
        }
    }
    if args.json {
        return Ok(print_json(&sessions)?);
    }
    if sessions.is_empty() {
        say!("No session has that text in a prompt, a command or a path.")?;
    }
    for session in sessions {
        let work_dir = one_line(&session.work_dir.unwrap_or_default());
        say!("{BOLD}{}{BOLD:#}  {work_dir}", one_line(&session.id))?;
        for found in &session.matches {
            let (time, kind) = (brief(&found.ts, 30), brief(&found.kind, 60));
            say!("  {DIM}{time} {kind}{DIM:#} {}", one_line(&found.text))?;
        }
        if session.count > session.matches.len() {
            say!(
                "  {DIM}and {} more{DIM:#}",
                session.count - session.matches.len()
            )?;
        }
    }
    Ok(())
}
