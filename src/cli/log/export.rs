//! `wireward log export`.

use crate::cli::args::Common;
use crate::cli::exit::Usage;
use crate::cli::screen::say;
use crate::cli::session_logs::{find, read};
use crate::config::Home;
use crate::otlp::{Exporter, Settings, SpanBuilder};

/// Send a session to an OpenTelemetry collector, as one trace for each turn
#[derive(clap::Args)]
#[command(
    after_help = "The standard OTEL_EXPORTER_OTLP_* variables apply.\nExample:\n  wireward log export --otlp http://localhost:4318"
)]
pub(in crate::cli) struct Args {
    /// The session [default: the latest]
    session: Option<String>,
    /// The collector's address for OTLP over HTTP [default: OTEL_EXPORTER_OTLP_ENDPOINT, or http://localhost:4318]
    #[arg(long, value_name = "URL", num_args = 0..=1)]
    otlp: Option<Option<String>>,
    /// Also send prompts, answers, arguments, results and reasons
    #[arg(long)]
    content: bool,
}

pub(super) fn run(args: &Args, home: &Home, common: &Common) -> anyhow::Result<()> {
    let variable = |name: &str| std::env::var(name).ok();
    let settings = Settings::read(args.otlp.clone().flatten(), variable)
        .map_err(|error| Usage(error.to_string()))?;
    let session = find(home, common, args.session.as_deref())?;
    let mut exporter = Exporter::new(settings);
    let mut builder = SpanBuilder::new(&session.id, args.content);
    read(&session, true, |record| {
        Ok(exporter.add(builder.read(record))?)
    })?;
    exporter.add(builder.finish())?;
    let count = exporter.finish()?;
    Ok(say!(
        "Sent {count} span{}.",
        if count == 1 { "" } else { "s" }
    )?)
}
