//! Where a run's result goes. It is written once, however the run ends.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Context;

use super::record::{ResultRecord, RunStatus};
use super::view::Stream;
use crate::cli::exit::Usage;
use crate::cli::runtime::{StopSignals, new_runtime};
use crate::cli::screen::say;
use crate::os::threads::lock;
use crate::text::visible_json;
use crate::wire::json::to_json;

pub(super) struct Output {
    file: Option<File>,
    stream: Stream,
    /// The result for a signal that comes before the turn. Whoever takes it decides how the run ends.
    if_stopped_early: Mutex<Option<ResultRecord>>,
}

impl Output {
    /// Call this first. Then a bad path fails before the work, an earlier result cannot pass for this one, and no link
    /// that the agent makes can lead the write elsewhere.
    pub fn open(
        path: Option<&Path>,
        stream: Stream,
        mut at_start: ResultRecord,
    ) -> anyhow::Result<Arc<Self>> {
        let create = |path: &Path| {
            File::create(path)
                .map_err(|error| Usage(format!("--output {}: {error}", path.display())))
        };
        let path = path.filter(|_| stream != Stream::Nothing);
        // Opening a named pipe can block, and a signal must still end that.
        let pipe = path
            .filter(|path| path.exists() && !path.is_file())
            .map(create);
        let runtime = new_runtime()?;
        let mut signals = runtime.block_on(async { StopSignals::listen() })?;
        let file = pipe.or_else(|| path.map(create)).transpose()?;
        at_start.status = RunStatus::Cancelled;
        let output = Arc::new(Self {
            file,
            stream,
            if_stopped_early: Mutex::new(Some(at_start)),
        });
        let shared = output.clone();
        // Before the turn, the main thread may be blocked in reading the prompt or in making a worktree.
        std::thread::Builder::new().spawn(move || {
            runtime.block_on(signals.next());
            // The lock is held until the exit, so that no turn starts.
            if let Some(record) = &*lock(&shared.if_stopped_early) {
                // The exit code tells enough if this fails.
                _ = shared.put(record);
                std::process::exit(record.exit_code(false).into());
            }
        })?;
        Ok(output)
    }

    /// Returns the signals, which from now on are the turn's to handle.
    pub fn hand_over_signals(&self) -> io::Result<StopSignals> {
        let signals = StopSignals::listen()?;
        lock(&self.if_stopped_early).take();
        Ok(signals)
    }

    pub fn write(&self, record: &ResultRecord) -> anyhow::Result<()> {
        lock(&self.if_stopped_early).take();
        self.put(record)
    }

    fn put(&self, record: &ResultRecord) -> anyhow::Result<()> {
        let json = to_json(record);
        let json = visible_json(&json);
        if let Some(mut file) = self.file.as_ref() {
            writeln!(file, "{json}").context("cannot write the result")?;
        }
        match self.stream {
            Stream::Nothing => say!("{json}")?,
            Stream::Json => say!(r#"{{"type":"Result","payload":{json}}}"#)?,
            Stream::Text => {}
        }
        Ok(())
    }
}
