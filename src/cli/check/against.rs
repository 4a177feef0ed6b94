//! `wireward check --against`.

use serde_json::json;

use crate::cli::screen::{BOLD, DIM, brief, print_json, say};
use crate::cli::{Exit, log, success_if};
use crate::runlog::past_gates::{PastGate, PastGates};
use crate::runlog::session::Session;
use crate::runlog::{Reader, kind};
use crate::wire::hook::{Origin, PRE_TOOL_USE};
use crate::wire::tool::Call;
use crate::worker::standalone::Rehearsal;

/// A run that was refused at the start has none.
pub(super) fn has_gates(session: &Session) -> bool {
    let Ok(mut reader) = Reader::open(session.log_path()) else {
        return false;
    };
    std::iter::from_fn(|| Some(reader.next_record().ok()??.kind == kind::GATE_CHECKED))
        .any(|is_gate| is_gate)
}

pub(super) fn compare(session: &Session, rehearsal: &Rehearsal, as_json: bool) -> Exit {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut gates = PastGates::new(Origin {
        session_id: session.id.clone(),
        cwd: session.work_dir().unwrap_or_default(),
    });
    let (mut checked, mut changes) = (0, Vec::new());
    log::read(session, true, |record| {
        let Some(PastGate {
            seq,
            request,
            verdict: was,
        }) = gates.read(record)
        else {
            return Ok(());
        };
        checked += 1;
        let (finding, _) = runtime.block_on(rehearsal.examine(&request));
        let (now, reason) = finding.parts();
        if now != was {
            let subject = if request.event == PRE_TOOL_USE {
                Call::of(&request).summary()
            } else {
                String::new()
            };
            if !as_json {
                say!(
                    "{BOLD}{} → {now}{BOLD:#}  {} {} {} {DIM}(seq {seq}){DIM:#}",
                    brief(&was, 20),
                    request.event,
                    brief(&request.target, 100),
                    brief(&subject, 200)
                )?;
                say!(
                    "    {}",
                    brief(
                        if reason.is_empty() {
                            "No hook or rule objects."
                        } else {
                            reason
                        },
                        600
                    )
                )?;
            }
            changes.push(json!({
                "seq": seq, "event": request.event, "target": request.target, "subject": subject, "was": was,
                "now": now, "reason": reason,
            }));
        }
        Ok(())
    })?;
    if as_json {
        print_json(&json!({"session": session.id, "checked": checked, "changes": changes}))?;
    } else {
        say!(
            "{} of {checked} verdict(s) in session {} would change.",
            changes.len(),
            brief(&session.id, 200)
        )?;
    }
    Ok(success_if(changes.is_empty()))
}
