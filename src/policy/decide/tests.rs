//! The tables that pin the decision.

use std::time::Duration;

use serde_json::json;

use super::*;
use crate::call::ToolCall;

/// Makes the facts that a row names. Each reason is the name of its fact.
fn facts(names: &str) -> Facts {
    let mut facts = Facts::about(None);
    for name in names.split_whitespace() {
        let reason = name.to_owned();
        let rule = |strictness| Ruling::new(strictness, name.into());
        let by = "ada".to_owned();
        let input = json!({"command": "ls", "path": "a"});
        match name {
            "veto" => facts.veto = Some(Veto(reason)),
            "hook-blocks" => facts.hooks = Verdict::Block(reason),
            "hook-asks" => facts.hooks = Verdict::Ask(reason),
            "hook-allows" => facts.hooks = Verdict::Allow(reason),
            "deny-rule" => facts.rules = rule(Strictness::Deny),
            "ask-rule" => facts.rules = rule(Strictness::Ask),
            "allow-rule" => facts.rules = rule(Strictness::Allow),
            "destructive" => facts.rules = rule(Strictness::AskPerson),
            "no-rule" => facts.rules = rule(Strictness::NoRule),
            "suspect" => facts.rules = rule(Strictness::Suspect),
            "confined" => facts.sandboxing = Sandboxing::Confined,
            "exempt" => facts.sandboxing = Sandboxing::Exempt,
            "Shell" | "WriteFile" | "ReadFile" | "TaskStop" | "CreateGoal" => {
                facts.call = Some(ToolCall::new("c", name, input).into())
            }
            "needs-yes" => facts.occasion = Occasion::ApprovalRequest,
            "before-engine" => facts.occasion = Occasion::BeforeEngineAsks,
            "last-chance" => facts.occasion = Occasion::LastChance,
            "housekeeping" => facts.occasion = Occasion::Housekeeping,
            "auto" => facts.asking.mode = Mode::Auto,
            "chaos" => facts.asking.mode = Mode::Chaos,
            "on-channel" => facts.asking.answerer = Answerer::Channel,
            "no-person" => facts.asking.answerer = Answerer::UnattendedClient,
            "has-timeout" => facts.asking.has_timeout = true,
            "has-permission-hooks" => facts.asking.has_permission_hooks = true,
            "engine-approves" => facts.asking.engine_may_approve_itself = true,
            "session" => facts.earlier_answer = Some(EarlierAnswer::ForSession),
            "always" => facts.earlier_answer = Some(EarlierAnswer::Always),
            "limit" => facts.rules = rule(Strictness::OnlyPerson),
            "system-hooks" => facts.asking.has_system_hooks = true,
            "not-session" => facts.earlier_answer = Some(EarlierAnswer::None),
            "permission-yes" => facts.permission_hooks = Some(PermissionAnswer::Approved(reason)),
            "permission-no" => facts.permission_hooks = Some(PermissionAnswer::Refused(reason)),
            "permission-asks" => facts.permission_hooks = Some(PermissionAnswer::AskPerson),
            "permission-silent" => facts.permission_hooks = Some(PermissionAnswer::Undecided),
            "yes" => {
                facts.persons_answer = Some(PersonsAnswer::Approved {
                    by,
                    lasting: crate::wire::approval::Lasting::Once,
                })
            }
            "no" => {
                facts.persons_answer = Some(PersonsAnswer::Rejected {
                    by,
                    feedback: reason,
                })
            }
            "timeout" => {
                facts.persons_answer = Some(PersonsAnswer::TimedOut(Duration::from_secs(9)))
            }
            "cancel" => facts.persons_answer = Some(PersonsAnswer::Withdrawn),
            "unreachable" => facts.persons_answer = Some(PersonsAnswer::Unreachable(reason)),
            "unattended" => facts.persons_answer = Some(PersonsAnswer::Unattended(reason)),
            "no-channel" => facts.persons_answer = Some(PersonsAnswer::Absent),
            "prompt" => facts.occasion = Occasion::NotACall,
            "lenient" => facts.asking.approves_if_unreachable = true,
            unknown => panic!("no fact is called {unknown}"),
        }
    }
    facts
}

/// Each row has the fact that decides first, and then facts of later steps that would say otherwise.
#[test]
fn the_first_step_that_applies_decides() {
    use Action::{Allow, Block};
    use Decider::*;
    const ASK: Action = Action::Ask(Whom::Person);
    let person = || Person("ada".into());
    #[rustfmt::skip]
    let rows = [
        // 1. A veto.
        ("veto hook-blocks allow-rule chaos yes", Block, Veto, "veto"),
        // 2. A hook or a plugin blocks.
        ("hook-blocks deny-rule chaos permission-yes yes", Block, Hook, "hook-blocks"),
        // 3. A deny rule.
        ("deny-rule hook-asks chaos session permission-yes yes", Block, Rule, "deny-rule"),
        // 4. A hook or the `destructive` preset asks.
        ("destructive chaos session", ASK, Rule, "destructive"),
        ("hook-asks needs-yes chaos allow-rule session", ASK, Hook, "hook-asks"),
        ("hook-asks prompt", Block, Hook, "hook-asks"),
        // 5. Chaos mode.
        ("chaos ask-rule permission-no no", Allow, Chaos, "Chaos mode"),
        ("chaos needs-yes allow-rule", Allow, Chaos, "Chaos mode"),
        // 6. An ask rule.
        ("ask-rule", ASK, Rule, "ask-rule"),
        ("ask-rule needs-yes session", ASK, Rule, "ask-rule"),
        // 7. An allow rule, or the sandbox.
        ("allow-rule needs-yes session permission-no no", Allow, Rule, "allow-rule"),
        ("allow-rule chaos", Allow, Rule, "allow-rule"),
        ("confined needs-yes no-rule permission-no no", Allow, Sandbox, "sandbox"),
        ("confined needs-yes suspect", ASK, Default, "suspect"),
        ("confined auto last-chance Shell suspect not-session permission-silent", ASK, Default, "suspect"),
        ("confined ask-rule", ASK, Rule, "ask-rule"),
        // 8. A call that needs no approval.
        ("hook-allows chaos session permission-no no", Allow, Default, "hook-allows"),
        // 9. An approval for the session.
        ("needs-yes session permission-no no", Allow, SessionApproval, "for the session"),
        ("needs-yes no-rule", ASK, Default, "no-rule"),
        ("needs-yes suspect session", ASK, Default, "suspect"),
        ("needs-yes hook-allows", ASK, Default, ""),
        ("needs-yes session on-channel", ASK, Default, ""),
        ("needs-yes always on-channel", Allow, Grant, "always"),
        ("needs-yes always suspect", ASK, Default, "suspect"),
        ("needs-yes always ask-rule", ASK, Rule, "ask-rule"),
        // 10. A PermissionRequest hook.
        ("needs-yes permission-no yes", Block, Hook, "permission-no"),
        ("needs-yes permission-yes no", Allow, Hook, "permission-yes"),
        ("ask-rule permission-yes", Allow, Hook, "permission-yes"),
        ("hook-asks permission-yes", Allow, Hook, "permission-yes"),
        ("needs-yes permission-silent", ASK, Default, ""),
        ("needs-yes permission-asks", ASK, Default, ""),
        ("limit chaos confined always permission-yes", ASK, Rule, "limit"),
        ("limit permission-no yes", Block, Hook, "permission-no"),
        ("limit unreachable lenient", Block, Unreachable, "limit"),
        ("hook-asks system-hooks permission-yes", ASK, Hook, "hook-asks"),
        // 11. The channel.
        ("needs-yes permission-silent yes", Allow, person(), ""),
        ("hook-asks permission-asks yes", Allow, person(), ""),
        ("needs-yes no lenient", Block, person(), "no"),
        ("needs-yes timeout lenient", Block, Timeout, "after 9 s"),
        ("needs-yes cancel lenient", Block, Cancel, "withdrawn"),
        ("needs-yes unreachable", Block, Unreachable, "unreachable"),
        ("needs-yes unreachable lenient", Allow, Unreachable, "unreachable"),
        ("ask-rule unreachable lenient", Allow, Unreachable, "ask-rule"),
        ("hook-asks unreachable lenient", Block, Unreachable, "hook-asks"),
        ("needs-yes permission-asks unreachable lenient", Block, Unreachable, "unreachable"),
        ("destructive unreachable lenient", Block, Unreachable, "destructive"),
        ("needs-yes unattended lenient", Block, Unreachable, "unattended"),
        ("ask-rule no-channel lenient", Block, Unreachable, "no client"),
    ];
    for (names, action, by, reason) in rows {
        let decision = decide(&facts(names));
        assert_eq!((decision.action, &decision.by), (action, &by), "{names}");
        assert!(decision.reason.contains(reason), "{names}: {decision:?}");
    }
}

/// Each row gives what happens next, and whether the log gets an approval for it.
#[test]
fn the_occasion_and_the_session_say_who_is_asked_and_when() {
    use Action::{Allow, Ask, Block};
    use Whom::*;
    #[rustfmt::skip]
    let rows = [
        // An agent that runs by itself asks its own questions.
        ("Shell on-channel", Allow, false),
        ("Shell ask-rule", Ask(PermissionHooks), true),
        // An engine that will ask is left to do so, unless its question would not do.
        ("Shell before-engine", Allow, false),
        ("Shell before-engine no-person", Ask(EarlierAnswers), true),
        ("WriteFile before-engine has-timeout", Ask(EarlierAnswers), true),
        ("Shell before-engine has-permission-hooks", Ask(EarlierAnswers), true),
        ("Shell before-engine no-person chaos", Allow, false),
        ("TaskStop before-engine no-person", Allow, false),
        ("CreateGoal before-engine engine-approves", Ask(EarlierAnswers), true),
        ("CreateGoal before-engine on-channel", Ask(EarlierAnswers), true),
        ("ReadFile before-engine on-channel", Allow, false),
        // At the last chance, the gate asks what kimi-cli would.
        ("Shell last-chance", Ask(EarlierAnswers), true),
        ("TaskStop last-chance on-channel", Allow, false),
        ("TaskStop needs-yes", Allow, true),
        ("CreateGoal last-chance", Allow, false),
        ("Shell last-chance confined", Allow, true),
        ("Shell last-chance exempt", Ask(EarlierAnswers), true),
        ("Shell last-chance auto", Allow, false),
        ("Shell last-chance auto ask-rule", Ask(PermissionHooks), true),
        ("Shell last-chance auto on-channel", Ask(EarlierAnswers), true),
        ("Shell last-chance chaos", Allow, true),
        ("WriteFile housekeeping no-person", Allow, false),
        ("WriteFile housekeeping on-channel", Ask(EarlierAnswers), true),
        // The cheapest answer is sought first.
        ("ReadFile needs-yes auto", Ask(EarlierAnswers), true),
        ("Shell needs-yes not-session", Ask(PermissionHooks), true),
        ("Shell needs-yes not-session permission-silent", Ask(Person), true),
        ("Shell needs-yes hook-asks", Ask(PermissionHooks), true),
        ("needs-yes", Ask(Person), true),
        ("last-chance", Ask(Person), true),
        // A block counts as an approval only if a rule makes it, or the engine has asked.
        ("Shell last-chance deny-rule", Block, true),
        ("Shell last-chance hook-blocks deny-rule", Block, false),
        ("Shell last-chance veto ask-rule", Block, false),
        ("Shell needs-yes hook-blocks", Block, true),
        ("prompt hook-asks", Block, false),
    ];
    for (names, action, is_approval) in rows {
        let decision = decide(&facts(names));
        assert_eq!(
            (decision.action, decision.is_approval),
            (action, is_approval),
            "{names}"
        );
    }
}

#[test]
fn only_an_allowed_call_has_a_permit_and_only_an_exempt_one_leaves_the_sandbox() {
    let is_confined = |names| {
        decide(&facts(names))
            .permit
            .map(|permit| permit.sandboxing() != Sandboxing::Exempt)
    };
    assert_eq!(is_confined("Shell confined"), Some(true));
    assert_eq!(is_confined("Shell"), Some(true));
    assert_eq!(is_confined("Shell exempt"), Some(false));
    assert_eq!(is_confined("Shell exempt ask-rule"), None);
    assert_eq!(is_confined("Shell exempt ask-rule no"), None);
    assert_eq!(is_confined("Shell exempt ask-rule yes"), Some(false));
    assert_eq!(is_confined("prompt"), None);
}

#[test]
fn only_stop_goes_ahead_without_a_verdict() {
    for event in crate::wire::hook::EVENTS {
        assert_eq!(
            Decision::on_failure(event, "it crashed").allows(),
            event == "Stop"
        );
    }
}
