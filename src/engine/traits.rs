//! How the engines and the clients differ, as far as the other modules need to know.

use std::time::Duration;

use crate::call::PathStyle;
use crate::policy::session_approval::CommandApproval;

/// The longest that a Kimi waits for a hook's process. It then allows the call.
pub(crate) const HOOK_TIMEOUT_SECONDS: u64 = 600;
/// A hook process of ours gives up after this long, so that it blocks before Kimi would allow.
pub(crate) const HOOK_DEADLINE: Duration = Duration::from_secs(HOOK_TIMEOUT_SECONDS - 10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct EngineTraits {
    /// The engine's name in the log and in `session.json`.
    pub name: &'static str,
    pub path_style: PathStyle,
    pub command_approval: CommandApproval,
    /// How long the engine waits for the decision on a call. `None` means that it waits for ever.
    pub decision_timeout: Option<Duration>,
    /// Whether the calls of a subagent that runs in the background come to the gate.
    pub hooks_reach_background_agents: bool,
    /// Whether the engine, once told to approve every call itself, still does so when the session resumes.
    pub remembers_auto_approval: bool,
    /// Whether the calls are carried out under this session, so that its sandbox holds them.
    pub can_be_confined: bool,
    /// Whether `wireward acp` can guard the engine.
    pub serves_editors: bool,
    /// Whether the engine can replay turns that it ran without wireward.
    pub replays_own_history: bool,
    /// Whether a cancel also stops background commands and the turns that the engine starts by itself.
    pub cancels_background_work: bool,
    /// Whether the engine's `login` lacks `--json`, so that its text must be translated.
    pub logs_in_with_text_only: bool,
}

impl EngineTraits {
    /// These apply to an event whose source is not known, such as a `hook` request from the client.
    pub const UNKNOWN: Self = Self {
        name: "none",
        serves_editors: false,
        can_be_confined: false,
        path_style: PathStyle::Any,
        command_approval: CommandApproval::EveryCommand,
        decision_timeout: None,
        hooks_reach_background_agents: true,
        remembers_auto_approval: false,
        replays_own_history: false,
        cancels_background_work: false,
        logs_in_with_text_only: false,
    };

    pub(super) const SCRIPT: Self = Self {
        name: "script",
        can_be_confined: true,
        cancels_background_work: true,
        ..Self::UNKNOWN
    };

    pub(super) const KIMI_CLI: Self = Self {
        name: "kimi-cli",
        serves_editors: false,
        can_be_confined: true,
        path_style: PathStyle::KimiCli,
        command_approval: CommandApproval::EveryCommand,
        decision_timeout: None,
        hooks_reach_background_agents: false,
        remembers_auto_approval: true,
        replays_own_history: true,
        cancels_background_work: false,
        logs_in_with_text_only: false,
    };

    pub(super) const KIMI_CODE: Self = Self {
        name: "kimi-code",
        serves_editors: true,
        can_be_confined: true,
        path_style: PathStyle::KimiCode,
        command_approval: CommandApproval::SameCommand,
        decision_timeout: Some(HOOK_DEADLINE),
        hooks_reach_background_agents: true,
        remembers_auto_approval: false,
        replays_own_history: false,
        cancels_background_work: true,
        logs_in_with_text_only: true,
    };

    /// Returns the traits of the engine that a log or a `session.json` names.
    pub fn named(name: &str) -> Self {
        let known = [Self::KIMI_CLI, Self::KIMI_CODE, Self::SCRIPT];
        known
            .into_iter()
            .find(|traits| traits.name == name)
            .unwrap_or(Self::UNKNOWN)
    }
}

/// How the clients differ. The default is a program that speaks Wire for a person.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ClientTraits {
    /// Whether the requests come from a file, so that they wait their turn and nobody answers ours.
    pub is_file: bool,
    /// Whether there is no person behind the client.
    pub is_unattended: bool,
    /// Whether the model goes on after a rejection with no feedback, which otherwise ends the turn.
    pub goes_on_after_rejection: bool,
    /// Whether it is wireward's own, and so can show which answers a question has beside Wire's.
    pub takes_offers: bool,
}
