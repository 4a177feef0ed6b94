//! `wireward log show`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use super::{find, read};
use crate::cli::args::Common;
use crate::cli::screen::{DIM, Transcript};
use crate::config::Home;
use crate::runlog::story::Story;
use crate::runlog::{Reader, Record};
use crate::text::one_line;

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

struct Shown<'a> {
    args: &'a Args,
    story: Story,
    transcript: Transcript,
    has_any: bool,
}

impl Shown<'_> {
    fn record(&mut self, record: &Record) -> anyhow::Result<()> {
        // The story also needs the records that are left out.
        let items = if self.args.json {
            Vec::new()
        } else {
            self.story.record(record)
        };
        if !self.args.kind.is_empty() && !self.args.kind.iter().any(|kind| *kind == record.kind) {
            return Ok(());
        }
        self.has_any = true;
        if self.args.json {
            return Ok(self
                .transcript
                .line(&crate::text::visible_json(&serde_json::to_string(record)?))?);
        }
        // A kind that was asked for is shown even where the transcript has no words for it.
        if items.is_empty()
            && !self.args.kind.is_empty()
            && record.kind != crate::runlog::kind::WIRE_EVENT
        {
            self.transcript.line(&format!(
                "{DIM}{} {}{DIM:#} {}",
                one_line(&record.ts),
                one_line(&record.kind),
                one_line(record.payload.get())
            ))?;
        }
        Ok(items
            .iter()
            .try_for_each(|item| self.transcript.print(item))?)
    }
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let session = find(home, common, args.session.as_deref())?;
    let mut shown = Shown {
        args,
        story: Story::default(),
        transcript: Transcript::new(),
        has_any: false,
    };
    if !args.follow {
        // On a terminal the transcript is its own progress.
        read(
            &session,
            !io::stdout().is_terminal() || !args.kind.is_empty(),
            |record| shown.record(record),
        )?;
        if args.kind.is_empty() {
            shown
                .story
                .finish_call("")
                .iter()
                .try_for_each(|item| shown.transcript.print(item))?;
        } else if !shown.has_any {
            tracing::warn!(
                "the session has no record of the kind {}",
                one_line(&args.kind.join(" or "))
            );
        }
        shown.transcript.end_line()?;
        return Ok(shown.transcript.flush()?);
    }
    let (mut reader, mut reported) = (Reader::open(session.log_path())?, None);
    reader.follow();
    loop {
        reader.for_each(|record, _| shown.record(record))?;
        shown.transcript.flush()?;
        if reported != reader.damage_report() {
            reported = reader
                .damage_report()
                .inspect(|report| tracing::warn!("{report}"));
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}
