//! The order in which the facts decide. docs/approvals.md lists the same steps.

use super::decision::{Action, Decider, Decision};
use super::facts::{ChannelAnswer, Facts, PermissionAnswer, Veto};
use super::hook_verdict::Verdict;
use super::ruling::{RuleVerdict, Ruling};

/// Decides whether an event may go ahead. This does no I/O, and reads no clock and no lock.
///
/// The answer is an ask until the facts include an answer that settles it.
pub(crate) fn decide(facts: &Facts) -> Decision {
    let unasked = decide_unasked(facts);
    if unasked.action != Action::Ask {
        return unasked;
    }
    match (&facts.permission_hooks, &facts.channel) {
        (Some(PermissionAnswer::Refused(reason)), _) => Decision::block(Decider::Hook, reason),
        (Some(PermissionAnswer::Approved(reason)), _) => Decision::allow(Decider::Hook, reason),
        (_, Some(answer)) => decide_by_channel(facts, unasked, answer),
        (_, None) => unasked,
    }
}

/// Decides by everything that is known without asking anyone. The first step that applies wins.
fn decide_unasked(facts: &Facts) -> Decision {
    let Ruling {
        verdict: by_rules,
        reason: rules_reason,
    } = &facts.rules;

    if let Some(Veto(reason)) = &facts.veto {
        return Decision::block(Decider::Veto, reason);
    }
    if let Verdict::Block(reason) = &facts.hooks {
        return Decision::block(Decider::Hook, reason);
    }
    if *by_rules == RuleVerdict::Deny {
        return Decision::block(Decider::Rule, rules_reason);
    }
    if let Verdict::Ask(reason) = &facts.hooks {
        return Decision::ask(Decider::Hook, reason);
    }
    if *by_rules == RuleVerdict::AskPerson {
        return Decision::ask(Decider::Rule, rules_reason);
    }
    let would_ask = facts.needs_approval || *by_rules == RuleVerdict::Ask;
    if facts.is_chaos_on && would_ask {
        return Decision::allow(Decider::Chaos, "Chaos mode is on.");
    }
    if *by_rules == RuleVerdict::Ask {
        return Decision::ask(Decider::Rule, rules_reason);
    }
    if *by_rules == RuleVerdict::Allow {
        return Decision::allow(Decider::Rule, rules_reason);
    }
    // The sandbox enforces the rules on paths. It cannot enforce those on commands.
    if facts.is_confined && *by_rules != RuleVerdict::Suspect {
        return Decision::allow(Decider::Sandbox, "It runs in the sandbox.");
    }
    if !facts.needs_approval {
        return Decision::allow(Decider::Default, facts.hooks.reason());
    }
    if facts.is_approved_for_session && *by_rules != RuleVerdict::Suspect {
        return Decision::allow(Decider::SessionApproval, "Approved for the session.");
    }
    Decision::ask(Decider::Default, rules_reason)
}

/// Settles `question` by what the channel answered.
fn decide_by_channel(facts: &Facts, question: Decision, answer: &ChannelAnswer) -> Decision {
    let nobody_asked = |cause: &str| {
        let reason = format!(
            "{} Nobody could be asked for approval: {cause}.",
            question.reason
        );
        reason.trim_start().to_owned()
    };
    // A hook that asks wants a person, as does the `destructive` preset, and no setting
    // answers in that person's place.
    let wants_person = facts.rules.verdict == RuleVerdict::AskPerson
        || question.by == Decider::Hook
        || facts.permission_hooks == Some(PermissionAnswer::AskPerson);
    match answer {
        ChannelAnswer::Approved { by } => Decision::allow(Decider::Person(by.clone()), ""),
        ChannelAnswer::Rejected { by, feedback } => {
            Decision::block(Decider::Person(by.clone()), feedback)
        }
        ChannelAnswer::TimedOut(limit) => {
            let seconds = limit.as_secs_f64();
            let reason = format!(
                "Nobody approved the call in time: the request timed out after {seconds:.0} s."
            );
            Decision::block(Decider::Timeout, reason)
        }
        ChannelAnswer::Withdrawn => Decision::block(Decider::Cancel, "The request was withdrawn."),
        ChannelAnswer::Unreachable(cause) if facts.approves_if_unreachable && !wants_person => {
            Decision::allow(Decider::Unreachable, nobody_asked(cause))
        }
        ChannelAnswer::Unreachable(cause) => {
            Decision::block(Decider::Unreachable, nobody_asked(cause))
        }
        ChannelAnswer::Absent => Decision::block(
            Decider::Unreachable,
            nobody_asked("no client is there to answer"),
        ),
        ChannelAnswer::Unattended(reason) => Decision::block(
            Decider::Unreachable,
            format!("{} {reason}", question.reason).trim(),
        ),
        ChannelAnswer::NotACall => Decision::block(question.by, question.reason),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Makes the facts that a row names. Each reason is the name of its fact.
    fn facts(names: &str) -> Facts {
        let mut facts = Facts::of_hooks(None, Verdict::Allow(String::new()));
        for name in names.split_whitespace() {
            let reason = name.to_owned();
            let rule = |verdict| Ruling::new(verdict, name.into());
            let by = "ada".to_owned();
            match name {
                "veto" => facts.veto = Some(Veto(reason)),
                "hook-blocks" => facts.hooks = Verdict::Block(reason),
                "hook-asks" => facts.hooks = Verdict::Ask(reason),
                "hook-allows" => facts.hooks = Verdict::Allow(reason),
                "deny-rule" => facts.rules = rule(RuleVerdict::Deny),
                "ask-rule" => facts.rules = rule(RuleVerdict::Ask),
                "allow-rule" => facts.rules = rule(RuleVerdict::Allow),
                "destructive" => facts.rules = rule(RuleVerdict::AskPerson),
                "no-rule" => facts.rules = rule(RuleVerdict::NoRule),
                "suspect" => facts.rules = rule(RuleVerdict::Suspect),
                "confined" => facts.is_confined = true,
                "needs-yes" => facts.needs_approval = true,
                "chaos" => facts.is_chaos_on = true,
                "session" => facts.is_approved_for_session = true,
                "permission-yes" => {
                    facts.permission_hooks = Some(PermissionAnswer::Approved(reason))
                }
                "permission-no" => facts.permission_hooks = Some(PermissionAnswer::Refused(reason)),
                "permission-asks" => facts.permission_hooks = Some(PermissionAnswer::AskPerson),
                "permission-silent" => facts.permission_hooks = Some(PermissionAnswer::Undecided),
                "yes" => facts.channel = Some(ChannelAnswer::Approved { by }),
                "no" => {
                    facts.channel = Some(ChannelAnswer::Rejected {
                        by,
                        feedback: reason,
                    })
                }
                "timeout" => facts.channel = Some(ChannelAnswer::TimedOut(Duration::from_secs(9))),
                "cancel" => facts.channel = Some(ChannelAnswer::Withdrawn),
                "unreachable" => facts.channel = Some(ChannelAnswer::Unreachable(reason)),
                "unattended" => facts.channel = Some(ChannelAnswer::Unattended(reason)),
                "no-channel" => facts.channel = Some(ChannelAnswer::Absent),
                "prompt" => facts.channel = Some(ChannelAnswer::NotACall),
                "lenient" => facts.approves_if_unreachable = true,
                unknown => panic!("no fact is called {unknown}"),
            }
        }
        facts
    }

    /// Each row has the fact that decides first, and then facts of later steps that would say otherwise.
    #[test]
    fn the_first_step_that_applies_decides() {
        use Action::{Allow, Ask, Block};
        use Decider::*;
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
            ("destructive chaos session", Ask, Rule, "destructive"),
            ("hook-asks needs-yes chaos allow-rule session", Ask, Hook, "hook-asks"),
            ("hook-asks prompt", Block, Hook, "hook-asks"),
            // 5. Chaos mode.
            ("chaos ask-rule permission-no no", Allow, Chaos, "Chaos mode"),
            ("chaos needs-yes allow-rule", Allow, Chaos, "Chaos mode"),
            // 6. An ask rule.
            ("ask-rule", Ask, Rule, "ask-rule"),
            ("ask-rule needs-yes session", Ask, Rule, "ask-rule"),
            // 7. An allow rule, or the sandbox.
            ("allow-rule needs-yes session permission-no no", Allow, Rule, "allow-rule"),
            ("allow-rule chaos", Allow, Rule, "allow-rule"),
            ("confined needs-yes no-rule permission-no no", Allow, Sandbox, "sandbox"),
            ("confined needs-yes suspect", Ask, Default, "suspect"),
            ("confined ask-rule", Ask, Rule, "ask-rule"),
            // 8. A call that needs no approval.
            ("hook-allows chaos session permission-no no", Allow, Default, "hook-allows"),
            // 9. An approval for the session.
            ("needs-yes session permission-no no", Allow, SessionApproval, "for the session"),
            ("needs-yes no-rule", Ask, Default, "no-rule"),
            ("needs-yes suspect session", Ask, Default, "suspect"),
            ("needs-yes hook-allows", Ask, Default, ""),
            // 10. A PermissionRequest hook.
            ("needs-yes permission-no yes", Block, Hook, "permission-no"),
            ("needs-yes permission-yes no", Allow, Hook, "permission-yes"),
            ("ask-rule permission-yes", Allow, Hook, "permission-yes"),
            ("hook-asks permission-yes", Allow, Hook, "permission-yes"),
            ("needs-yes permission-silent", Ask, Default, ""),
            ("needs-yes permission-asks", Ask, Default, ""),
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

    #[test]
    fn only_stop_goes_ahead_without_a_verdict() {
        for event in crate::wire::hook::EVENTS {
            assert_eq!(
                Decision::without_verdict(event, "it crashed").allows(),
                event == "Stop"
            );
        }
    }
}
