//! `wireward fixture`: play conversations against a daemon.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::args::Common;
use super::exit::{Exit, success_if};
use super::runtime::block_on;
use super::screen::{GREEN, RED, print_json, say};
use crate::client::fixture::Fixture;
use crate::client::{ChildTransport, Client};
use crate::config::project::CONFIG_FILE;
use crate::engine::EngineKind;
use crate::os::files::replace_private;
use crate::text::{one_line, visible};

/// Play files of `send` and `expect` steps against a daemon, and show any difference
#[derive(clap::Args)]
#[command(
    after_help = r#"The script engine is used unless --engine or --engine-cmd names a Kimi. Exits 1 if any file fails.

Example, with these two lines in idle.jsonl:
  {"send": {"id": "1", "method": "cancel"}}
  {"expect": {"id": "1", "error": {"code": -32000}}}
  wireward fixture idle.jsonl"#
)]
pub(super) struct Args {
    /// Each is played against a daemon of its own
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How long to wait for each expected message
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct FixtureResult {
    file: String,
    passed: bool,
    failure: Option<String>,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let timeout = Duration::from_secs(args.timeout.into());
    let mut results = Vec::new();
    for file in &args.files {
        let failure = block_on(play(file, common, timeout))
            .err()
            .map(|error| format!("{error:#}"));
        let name = one_line(&file.to_string_lossy());
        if !args.json {
            match &failure {
                None => say!("{GREEN}ok{GREEN:#}     {name}")?,
                Some(failure) => say!("{RED}FAILED{RED:#} {name}: {}", visible(failure))?,
            }
        }
        results.push(FixtureResult {
            file: name,
            passed: failure.is_none(),
            failure,
        });
    }
    if args.json {
        print_json(&results)?;
    }
    Ok(success_if(results.iter().all(|result| result.passed)))
}

async fn play(file: &Path, common: &Common, timeout: Duration) -> anyhow::Result<()> {
    let fixture = Fixture::read(file)?;
    let folder = tempfile::tempdir()?;
    let mut daemon = common.daemon_command()?;
    if common.engine == EngineKind::Auto && common.engine_cmd.is_none() {
        daemon.arg("--engine=script");
    }
    if let Some(config) = &fixture.setup.config {
        replace_private(&folder.path().join(CONFIG_FILE), config)?;
        daemon.arg("--trust-project");
        daemon.arg("--work-dir").arg(folder.path());
    }
    if let Some(script) = &fixture.setup.script {
        let script_file = folder.path().join("script.json");
        replace_private(&script_file, script.to_string())?;
        daemon.arg("--engine=script");
        daemon.arg("--script").arg(script_file);
    }
    daemon.args(&fixture.setup.args);
    let mut client = Client::new(ChildTransport::spawn(daemon)?);
    let played = fixture.play(&mut client, timeout).await;
    client.terminate();
    client.shutdown().await?;
    Ok(played?)
}
