//! `wireward check --against`: which of a past session's verdicts today's config would change.

use std::io;

use serde::Serialize;

use super::event::in_words;
use crate::call::ToolCall;
use crate::cli::exit::{Exit, success_if};
use crate::cli::runtime::new_runtime;
use crate::cli::screen::{BOLD, DIM, brief, print_json, say};
use crate::cli::session_logs::read;
use crate::engine::{EngineTraits, HookEvent};
use crate::front::dry_run::DryRun;
use crate::policy::Decision;
use crate::runlog::Reader;
use crate::runlog::entry::{CheckResult, CheckedBy, Entry};
use crate::runlog::past_checks::{PastCheck, PastChecks};
use crate::runlog::session_folder::SessionFolder;
use crate::secrets::MASK;
use crate::wire::hook::{HookContext, PRE_TOOL_USE};
use crate::wire::json::to_json;

#[derive(Serialize)]
struct Comparison<'a> {
    session: &'a str,
    checked: u64,
    changes: Vec<Change>,
}

#[derive(Serialize)]
struct Change {
    seq: u64,
    event: String,
    target: String,
    subject: String,
    was: CheckResult,
    now: CheckResult,
    reason: String,
}

impl Change {
    fn new(past: PastCheck, now: Decision) -> Self {
        let request = past.request;
        let subject = if request.event == PRE_TOOL_USE {
            ToolCall::from_hook(&request).summary()
        } else {
            String::new()
        };
        Self {
            seq: past.seq,
            event: request.event,
            target: request.target,
            subject,
            was: past.verdict,
            now: now.check_result(),
            reason: now.reason,
        }
    }

    fn print(&self) -> io::Result<()> {
        let verdicts = format!("{} → {}", in_words(self.was), in_words(self.now));
        let (event, target) = (brief(&self.event, 100), brief(&self.target, 100));
        let what = format!("{event} {target} {}", brief(&self.subject, 200));
        say!(
            "{BOLD}{verdicts}{BOLD:#}  {what} {DIM}(seq {}){DIM:#}",
            self.seq
        )?;
        let reason = if self.reason.is_empty() {
            "No hook or rule objects."
        } else {
            &self.reason
        };
        say!("    {}", brief(reason, 600))
    }
}

/// A verdict also depends on the files of the day, on the run's flags, and on secrets that the log has masked.
fn is_due_to_policy(past: &PastCheck, now: &Decision, dry_run: &DryRun) -> bool {
    if past.by == Some(CheckedBy::Veto) {
        return false;
    }
    if past.config.as_deref() != Some(dry_run.gate.config().fingerprint.as_str()) {
        return true;
    }
    // A hook may load files that the fingerprint does not cover.
    let is_by_hook = past.by == Some(CheckedBy::Hook) || now.checked_by() == CheckedBy::Hook;
    is_by_hook && !to_json(&past.request.input_data).contains(MASK)
}

/// Whether the session has any verdict to compare. A run that was refused at the start has none.
pub(super) fn has_gates(session: &SessionFolder) -> bool {
    let Ok(mut reader) = Reader::open(session.log_path()) else {
        return false;
    };
    while let Ok(Some(record)) = reader.next_record() {
        if let Some(Entry::GateChecked(_)) = Entry::decode(&record) {
            return true;
        }
    }
    false
}

pub(super) fn compare(session: &SessionFolder, dry_run: &DryRun, as_json: bool) -> Exit {
    let runtime = new_runtime()?;
    let engine = EngineTraits::named(&session.last_engine().unwrap_or_default());
    let mut gates = PastChecks::new(HookContext {
        session_id: session.id.clone(),
        cwd: session.work_dir().unwrap_or_default(),
    });
    let mut comparison = Comparison {
        session: &session.id,
        checked: 0,
        changes: Vec::new(),
    };
    read(session, true, |record| {
        let Some(past) = gates.read(record) else {
            return Ok(());
        };
        comparison.checked += 1;
        let event = HookEvent::from_outside(past.request.clone(), engine);
        let (decision, _) = runtime.block_on(dry_run.examine(event));
        if decision.check_result() != past.verdict && is_due_to_policy(&past, &decision, dry_run) {
            let change = Change::new(past, decision);
            if !as_json {
                change.print()?;
            }
            comparison.changes.push(change);
        }
        Ok(())
    })?;

    if as_json {
        print_json(&comparison)?;
    } else {
        let changed = comparison.changes.len();
        let (checked, id) = (comparison.checked, brief(&session.id, 200));
        say!("{changed} of {checked} verdict(s) in session {id} would change.")?;
    }
    Ok(success_if(comparison.changes.is_empty()))
}
