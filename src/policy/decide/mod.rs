//! The order in which the facts decide. docs/approvals.md lists the same steps.

use super::asking::{Answerer, Mode, Occasion};
use super::decision::{Action, Decider, Decision, Whom};
use super::facts::{EarlierAnswer, Facts, PermissionAnswer, PersonsAnswer, Veto};
use super::hook_verdict::Verdict;
use super::permit::{Permit, Sandboxing};
use super::ruling::{Ruling, Strictness};

/// Decides whether an event may go ahead. This does no I/O, and reads no clock and no lock.
///
/// The decision says whom to ask next, until the facts include an answer that settles it.
pub(crate) fn decide(facts: &Facts) -> Decision {
    let mut asking = facts.asking;
    // Auto mode leaves to the rules what they can judge, and they cannot judge a suspect call.
    if asking.mode == Mode::Auto && facts.rules.strictness == Strictness::Suspect {
        asking.mode = Mode::Ask;
    }
    let needs_approval = asking.needs_approval(facts.occasion, facts.call.as_deref());
    let mut decision = decide_unasked(facts, needs_approval);
    if decision.asks() {
        decision = decide_by_answers(facts, decision);
    }
    decision.is_approval = is_approval(facts, needs_approval);
    if decision.allows() {
        let sandboxing = facts.sandboxing;
        decision.permit = facts.call.clone().map(|call| Permit { call, sandboxing });
    }
    decision
}

/// Decides by everything that is known without asking anyone. The first step that applies wins.
fn decide_unasked(facts: &Facts, needs_approval: bool) -> Decision {
    let Ruling {
        strictness: by_rules,
        reason: rules_reason,
    } = &facts.rules;
    let ask = |by, reason: &str| Decision::new(Action::Ask(whom_to_ask(facts, &by)), by, reason);
    if let Some(Veto(reason)) = &facts.veto {
        return Decision::block(Decider::Veto, reason);
    }
    if let Verdict::Block(reason) = &facts.hooks {
        return Decision::block(Decider::Hook, reason);
    }
    if *by_rules == Strictness::Deny {
        return Decision::block(Decider::Rule, rules_reason);
    }
    if facts.occasion == Occasion::TypedByUser && *by_rules != Strictness::OnlyPerson {
        return Decision::allow(Decider::Default, "The user has typed it.");
    }
    if let Verdict::Ask(reason) = &facts.hooks {
        return ask(Decider::Hook, reason);
    }
    if *by_rules >= Strictness::AskPerson {
        return ask(Decider::Rule, rules_reason);
    }
    let would_ask = needs_approval || *by_rules == Strictness::Ask;
    if facts.asking.mode == Mode::Chaos && would_ask {
        return Decision::allow(Decider::Chaos, "Chaos mode is on.");
    }
    if *by_rules == Strictness::Ask {
        return ask(Decider::Rule, rules_reason);
    }
    if *by_rules == Strictness::Allow {
        return Decision::allow(Decider::Rule, rules_reason);
    }
    // The sandbox enforces the rules on paths. It cannot enforce those on commands.
    if facts.sandboxing == Sandboxing::Confined && *by_rules != Strictness::Suspect {
        return Decision::allow(Decider::Sandbox, "It runs in the sandbox.");
    }
    if !needs_approval {
        return Decision::allow(Decider::Default, facts.hooks.reason());
    }
    match facts
        .earlier_answer
        .filter(|_| *by_rules != Strictness::Suspect)
    {
        // Only the client can approve a call for the session.
        Some(EarlierAnswer::ForSession) if facts.asking.answerer != Answerer::Channel => {
            Decision::allow(Decider::SessionApproval, "Approved for the session.")
        }
        Some(EarlierAnswer::Always) => Decision::allow(
            Decider::Grant,
            "Approved for always; `wireward grants` lists that.",
        ),
        Some(EarlierAnswer::Outside) => {
            Decision::allow(Decider::Grant, "This line may run outside the sandbox.")
        }
        _ => ask(Decider::Default, rules_reason),
    }
}

/// Names the first who has not been asked yet. `by` is who wants the question.
fn whom_to_ask(facts: &Facts, by: &Decider) -> Whom {
    // No earlier answer covers a call that a hook or a rule has singled out.
    if facts.call.is_none() {
        Whom::Person
    } else if *by == Decider::Default && facts.earlier_answer.is_none() {
        Whom::EarlierAnswers
    } else if facts.permission_hooks.is_none() {
        Whom::PermissionHooks
    } else {
        Whom::Person
    }
}

/// A block by a veto or a hook is in the log already. One by a rule counts as a rejected approval.
fn is_approval(facts: &Facts, needs_approval: bool) -> bool {
    match (facts.occasion, &facts.veto, &facts.hooks) {
        (Occasion::ApprovalRequest, ..) => true,
        (Occasion::NotACall, ..) | (_, Some(_), _) | (.., Verdict::Block(_)) => false,
        (.., Verdict::Ask(_)) => true,
        (.., Verdict::Allow(_)) => needs_approval || facts.rules.strictness >= Strictness::Ask,
    }
}

/// Settles `question`, if there is an answer that does.
fn decide_by_answers(facts: &Facts, question: Decision) -> Decision {
    let may_be_systems_hook = question.by == Decider::Hook && facts.asking.has_system_hooks;
    let hook_may_approve = facts.rules.strictness != Strictness::OnlyPerson && !may_be_systems_hook;
    match (&facts.permission_hooks, &facts.persons_answer) {
        _ if facts.occasion == Occasion::NotACall => Decision::block(question.by, question.reason),
        (Some(PermissionAnswer::Refused(reason)), _) => Decision::block(Decider::Hook, reason),
        (Some(PermissionAnswer::Approved(reason)), _) if hook_may_approve => {
            Decision::allow(Decider::Hook, reason)
        }
        (_, Some(answer)) => decide_by_person(facts, question, answer),
        (_, None) => question,
    }
}

/// Settles `question` by what the channel answered.
fn decide_by_person(facts: &Facts, question: Decision, answer: &PersonsAnswer) -> Decision {
    let nobody_asked = |cause: &str| {
        let reason = format!(
            "{} Nobody could be asked for approval: {cause}.",
            question.reason
        );
        reason.trim_start().to_owned()
    };
    // A hook that asks wants a person, as does the `destructive` preset, and no setting
    // answers in that person's place.
    let wants_person = facts.rules.strictness >= Strictness::AskPerson
        || question.by == Decider::Hook
        || facts.permission_hooks == Some(PermissionAnswer::AskPerson);
    match answer {
        PersonsAnswer::Approved { by, .. } => Decision::allow(Decider::Person(by.clone()), ""),
        PersonsAnswer::Rejected { by, feedback } => {
            Decision::block(Decider::Person(by.clone()), feedback)
        }
        PersonsAnswer::TimedOut(limit) => {
            let seconds = limit.as_secs_f64();
            let reason = format!(
                "Nobody approved the call in time: the request timed out after {seconds:.0} s."
            );
            Decision::block(Decider::Timeout, reason)
        }
        PersonsAnswer::Withdrawn => Decision::block(Decider::Cancel, "The request was withdrawn."),
        PersonsAnswer::Unreachable(cause)
            if facts.asking.approves_if_unreachable && !wants_person =>
        {
            Decision::allow(Decider::Unreachable, nobody_asked(cause))
        }
        PersonsAnswer::Unreachable(cause) => {
            Decision::block(Decider::Unreachable, nobody_asked(cause))
        }
        PersonsAnswer::Absent => Decision::block(
            Decider::Unreachable,
            nobody_asked("no client is there to answer"),
        ),
        PersonsAnswer::Unattended(reason) => Decision::block(
            Decider::Unreachable,
            format!("{} {reason}", question.reason).trim(),
        ),
    }
}

#[cfg(test)]
mod tests;
