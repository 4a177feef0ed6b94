//! `wireward log show`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use crate::cli::args::Common;
use crate::cli::screen::DIM;
use crate::cli::session_logs::{find, read};
use crate::cli::transcript_printer::TranscriptPrinter;
use crate::config::Home;
use crate::runlog::entry::Entry;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::transcript::Transcript;
use crate::runlog::{Reader, Record};
use crate::text::{one_line, visible_json};

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);

/// Print a session as a transcript
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wireward log show
  wireward log show --follow
  wireward log show 3f2a --kind hook_resolved --json")]
pub(in crate::cli) struct Args {
    /// The session [default: the latest]
    session: Option<String>,
    /// Keep printing as the log grows
    #[arg(long, short)]
    follow: bool,
    /// Only records of these kinds, such as hook_resolved or approval_decided
    #[arg(long, value_name = "KIND", value_delimiter = ',')]
    kind: Vec<String>,
    /// Print the records themselves, one a line
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let session = find(home, common, args.session.as_deref())?;
    let viewer = Viewer {
        args,
        transcript: Transcript::default(),
        printer: TranscriptPrinter::new(),
        has_shown_any: false,
    };
    let shown = if args.follow {
        viewer.follow(&session)
    } else {
        viewer.show_all(&session)
    };
    match shown {
        // `wireward log show | head` is no failure.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(())
        }
        shown => shown,
    }
}

struct Viewer<'a> {
    args: &'a Args,
    transcript: Transcript,
    printer: TranscriptPrinter,
    has_shown_any: bool,
}

impl Viewer<'_> {
    fn show_all(mut self, session: &SessionFolder) -> anyhow::Result<()> {
        let is_filtered = !self.args.kind.is_empty();
        // On a terminal, the whole transcript is its own sign of progress.
        let with_progress = is_filtered || !io::stdout().is_terminal();
        read(session, with_progress, |record| self.show(record))?;
        if !is_filtered && !self.args.json {
            for call in self.transcript.finish() {
                self.printer.print(&call)?;
            }
        }
        if is_filtered && !self.has_shown_any {
            tracing::warn!(
                "the session has no record of the kind {}",
                one_line(&self.args.kind.join(" or "))
            );
        }
        self.printer.end_line()?;
        Ok(self.printer.flush()?)
    }

    fn follow(mut self, session: &SessionFolder) -> anyhow::Result<()> {
        let mut reader = Reader::open(session.log_path())?;
        reader.follow();
        let mut reported_damage = 0;
        loop {
            reader.for_each(|record, _| self.show(record))?;
            self.printer.flush()?;
            if reader.damaged_lines() > reported_damage
                && let Some(report) = reader.damage_report()
            {
                tracing::warn!("{report}");
                reported_damage = reader.damaged_lines();
            }
            std::thread::sleep(FOLLOW_INTERVAL);
        }
    }

    fn show(&mut self, record: &Record) -> anyhow::Result<()> {
        let is_asked_for = self.args.kind.iter().any(|kind| *kind == record.kind);
        let is_shown = is_asked_for || self.args.kind.is_empty();
        self.has_shown_any |= is_shown;
        if self.args.json {
            if is_shown {
                self.printer
                    .line(&visible_json(&serde_json::to_string(record)?))?;
            }
            return Ok(());
        }

        // The transcript must also see the records that are not shown.
        let items = self.transcript.read_record(record);
        if !is_shown {
            return Ok(());
        }
        // A kind that was asked for is shown even where the transcript has no words for it.
        if is_asked_for
            && items.is_empty()
            && !matches!(Entry::decode_message(record), Some(Entry::WireEvent(_)))
        {
            let heading = one_line(&format!("{} {}", record.ts, record.kind));
            self.printer.line(&format!(
                "{DIM}{heading}{DIM:#} {}",
                one_line(record.payload.get())
            ))?;
        }
        for item in &items {
            self.printer.print(item)?;
        }
        Ok(())
    }
}
