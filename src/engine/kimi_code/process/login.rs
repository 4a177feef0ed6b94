//! `login --json` for Kimi Code, which has no such flag. SDKs read kimi-cli's events, one a line.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, ExitStatus, Stdio};

use serde_json::{Value, json};

use crate::os::process::missing_pipe;

/// Runs `login`, which is Kimi Code's own command, and turns the text on its stderr into events on stdout.
pub(crate) fn login_with_json(mut login: Command) -> io::Result<ExitStatus> {
    let mut kimi = login.stdout(io::stderr()).stderr(Stdio::piped()).spawn()?;
    for line in BufReader::new(kimi.stderr.take().ok_or_else(missing_pipe)?).lines() {
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }
        let event = event_for(line.trim());
        // The Node SDK takes the reason for a failure from stderr.
        if event["type"] == "error" {
            writeln!(io::stderr(), "{line}")?;
        }
        writeln!(io::stdout(), "{event}")?;
    }
    kimi.wait()
}

fn event_for(line: &str) -> Value {
    if let Some((_, url)) = line.split_once("device login: ") {
        return json!({"type": "verification_url", "message": line, "data": {"verification_url": url}});
    }
    let starts = [
        ("Waiting", "waiting"),
        ("Logged in", "success"),
        ("Login ", "error"),
    ];
    let kind = starts
        .iter()
        .find(|(start, _)| line.starts_with(start))
        .map_or("info", |(_, kind)| kind);
    json!({"type": kind, "message": line})
}
