//! The gate for `wireward hook`: one event of a Kimi that runs by itself, with no daemon around it.

use std::path::Path;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::approval::configured_channel;
use crate::call::ToolCall;
use crate::config::SandboxMode;
use crate::engine::{HookEvent, HookInvocation};
use crate::gate::{CallerLink, ConfigSnapshot, Gate, GateMessage, GateOptions};
use crate::os::process_tree::ProcessTree;
use crate::policy::{Decision, Veto};
use crate::runlog::entry::{Actor, ApprovalDecided, ApprovalOutcome, Entry};
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::{Labels, LogError, RunLog};
use crate::wire::hook::{PRE_TOOL_USE, SESSION_END, USER_PROMPT_SUBMIT, is_gate_event};

const MESSAGE_QUEUE_LENGTH: usize = 16;
/// Kimi is at most this many processes above its hook. Shells and launchers may stand in between.
const MAX_STEPS_UP_TO_KIMI: usize = 3;

const NO_SANDBOX: &str = "The config requires the sandbox, and this Kimi runs without one. Exit, and start it with `wireward kimi`.";

/// Takes the event through the gate and into the log of its session. `work_dir` is canonical.
pub(crate) async fn judge(
    invocation: HookInvocation,
    mut config: ConfigSnapshot,
    work_dir: &Path,
    folder: &SessionFolder,
    withdrawn: CancellationToken,
) -> Result<Decision, LogError> {
    let request = invocation.request;
    let is_gate_event = is_gate_event(&request.event);
    // Loading a plugin takes time, and only these two events call one.
    if !matches!(request.event.as_str(), PRE_TOOL_USE | SESSION_END) {
        config.plugins.clear();
    }
    let requires_sandbox = config.sandbox_mode == SandboxMode::On;
    let log = RunLog::new(&folder.log_path(), config.redactor.clone());
    let options = GateOptions {
        configured_channel: configured_channel(
            &config.approvals,
            &config.home,
            &config.redactor,
            kimi_process_id,
        ),
        ..GateOptions::default()
    };
    let gate = Gate::new(config, work_dir, &folder.id, options);
    learn_secrets(&gate, folder, request.event == USER_PROMPT_SUBMIT).await;
    let (messages, inbox) = mpsc::channel(MESSAGE_QUEUE_LENGTH);
    let link = CallerLink {
        messages,
        can_ask_client: false,
        call_id: request.call_id().map(str::to_owned),
        withdrawn,
    };
    let mut event = HookEvent::from_outside(request, invocation.engine);
    // A skill starts a turn with no prompt, so commands are blocked too.
    let is_command = event
        .call
        .as_ref()
        .is_some_and(|call| call.command_line().is_some());
    if requires_sandbox && (is_command || event.request.event == USER_PROMPT_SUBMIT) {
        event.veto = Some(Veto(NO_SANDBOX.into()));
    }
    let (decision, logged) = tokio::join!(run_gate(&gate, event, link), write_records(inbox, log));
    match logged {
        // A refusal of Stop stands whether or not it is logged.
        Err(error) if decision.allows() || is_gate_event => Err(error),
        _ => Ok(decision),
    }
}

/// Each event has a process of its own, so the session's folder remembers a search that has failed.
async fn learn_secrets(gate: &Gate, folder: &SessionFolder, is_new_turn: bool) {
    let had_failed = folder.has_search_failed();
    gate.set_search_failed(had_failed && !is_new_turn);
    gate.learn_secrets().await;
    if gate.has_search_failed() != had_failed {
        // Without the mark, the next event only takes longer.
        _ = folder.set_search_failed(!had_failed);
    }
}

async fn run_gate(gate: &Gate, event: HookEvent, mut link: CallerLink) -> Decision {
    let end_reason = (event.request.event == SESSION_END).then(|| event.request.target.clone());
    if let Some((is_approved, reason)) = event.request.persons_answer() {
        let call = ToolCall::from_hook(&event.request);
        link.record(Entry::ApprovalDecided(ApprovalDecided {
            id: event.request.id.clone(),
            tool_call_id: call.id,
            tool: call.tool,
            outcome: ApprovalOutcome::approve_if(is_approved),
            by: "user".into(),
            reason,
            by_person: Some(true),
            grant: None,
            lasting: None,
            mid_command: false,
        }))
        .await;
    }
    let decision = gate.judge(event, &link).await;
    if let Some(reason) = end_reason {
        gate.plugins().on_session_shutdown(&reason).await;
    }

    link.call_id = None;
    let mail = gate.plugins().take_mail();
    for record in mail.records {
        link.record(Entry::Plugin(record)).await;
    }
    for note in mail.notifications {
        let request = gate
            .context
            .plugin_notification(&note.extension, &note.message, &note.level);
        gate.examine(&mut request.into(), &link).await;
    }
    decision
}

/// Writes whenever the gate has nothing more to say, so that the log is current while a hook or a person
/// is waited for. After a failure, the gate's messages go nowhere.
async fn write_records(
    mut inbox: mpsc::Receiver<GateMessage>,
    mut log: RunLog,
) -> Result<(), LogError> {
    while let Some(message) = inbox.recv().await {
        if let GateMessage::Record { entry, call_id } = message {
            log.queue(
                &entry,
                Labels {
                    actor: Actor::Wireward,
                    turn: None,
                    call_id: call_id.as_deref(),
                },
            );
        }
        if inbox.is_empty() {
            log.flush()?;
        }
    }
    Ok(())
}

/// Finds the Kimi that has spawned this hook. If there is none, this process stands in for it.
fn kimi_process_id() -> u32 {
    let own_id = std::process::id();
    let tree = ProcessTree::snapshot();
    let mut ancestors = tree.ancestry(own_id).skip(1).take(MAX_STEPS_UP_TO_KIMI);
    match ancestors.find(|ancestor| ancestor.name.to_lowercase().starts_with("kimi")) {
        Some(kimi) => kimi.id,
        None => own_id,
    }
}
