//! Making an answer last: which earlier one covers a call, what may be offered, and keeping a new one.

use super::Gate;
use super::link::CallerLink;
use super::question::{Limit, Question};
use crate::approval::Offer;
use crate::call::{Effect, effects_of};
use crate::config::{Grant, MATCH_TIME_LIMIT};
use crate::os::threads::{lock, run_within};
use crate::policy::session_approval::SessionApproval;
use crate::policy::{
    Answerer, Decision, EarlierAnswer, Facts, HostVerdict, PersonsAnswer, Sandboxing, Strictness,
};
use crate::sandbox::create_granted_path;
use crate::wire::approval::Lasting;
use crate::wire::hook::PRE_TOOL_USE;

/// What a yes that lasts would cover. It is empty for a call that a hook or a rule has singled out.
#[derive(Default)]
pub(super) struct Reach {
    pub for_session: Option<SessionApproval>,
    always: Vec<Grant>,
}

impl Gate {
    pub(super) async fn reach_of(
        &self,
        question: &Question,
        facts: &Facts,
        link: &CallerLink,
    ) -> Reach {
        let Some(call) = facts.call.clone() else {
            return Reach::default();
        };
        let action = question.for_client.approval_subject().action;
        let (workspace, policy) = (
            self.workspace(question.engine),
            self.config().policy.clone(),
        );
        let commands = question.engine.command_approval;
        let resolve = move || Reach {
            for_session: Some(SessionApproval::of(&call, &action, &workspace, commands)),
            always: policy.grants_covering(&call, &workspace),
        };
        link.unless_withdrawn(run_within(MATCH_TIME_LIMIT, resolve))
            .await
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    pub(super) fn earlier_answer(&self, reach: &Reach) -> EarlierAnswer {
        let granted = self
            .options
            .grants
            .as_ref()
            .map_or(Vec::new(), |grants| grants.lasting());
        let approved = lock(&self.options.session_approvals);
        if !reach.always.is_empty() && reach.always.iter().all(|grant| granted.contains(grant)) {
            EarlierAnswer::Always
        } else if reach
            .for_session
            .as_ref()
            .is_some_and(|own| approved.contains(&own.key))
        {
            EarlierAnswer::ForSession
        } else {
            EarlierAnswer::None
        }
    }

    pub(super) fn offer(&self, question: &Question, reach: &Reach, facts: &Facts) -> Offer {
        let Some(Limit { grant, .. }) = &question.limit else {
            let can_last = facts.rules.strictness != Strictness::Suspect;
            return Offer {
                session: can_last
                    && reach.for_session.is_some()
                    && facts.asking.answerer != Answerer::Channel,
                always: in_words(&reach.always)
                    .filter(|_| can_last && self.options.grants.is_some()),
            };
        };
        // What a rule asks about is asked about each time.
        let can_last = match grant {
            Grant::Host { host } => !matches!(
                self.config().policy.host(host, &[]),
                HostVerdict::Asked { .. }
            ),
            grant => grant.can_last(),
        };
        Offer {
            session: can_last && !matches!(grant, Grant::Remotes { .. }),
            always: can_last.then(|| grant.to_string()),
        }
    }

    /// Keeps what a settled question has granted or refused. Returns the grant in words, and how long a yes to it holds.
    pub(super) async fn keep_answer(
        &self,
        question: &Question,
        reach: Reach,
        facts: &Facts,
        decision: &mut Decision,
        link: &CallerLink,
    ) -> (Option<String>, Option<Lasting>) {
        let Some(store) = &self.options.grants else {
            return (None, None);
        };
        let mut yes = match facts.persons_answer {
            Some(PersonsAnswer::Approved { lasting, .. })
                if decision.allows() && !link.is_withdrawn() =>
            {
                Some(if question.for_channel.offer.has(lasting) {
                    lasting
                } else {
                    Lasting::Once
                })
            }
            _ => None,
        };
        let grants = match &question.limit {
            Some(limit) => {
                if let (Some(_), Grant::Write { path }) = (yes, &limit.grant)
                    && let Err(error) = create_granted_path(path, limit.is_file)
                {
                    *decision = Decision::on_failure(
                        PRE_TOOL_USE,
                        format!("{} cannot be opened: {error}.", path.display()),
                    );
                    yes = None;
                }
                if yes == Some(Lasting::Once) && matches!(limit.grant, Grant::Remotes { .. }) {
                    yes = Some(Lasting::Session);
                }
                if yes.is_none() {
                    store.refuse(limit.grant.clone(), decision.reason.clone());
                }
                vec![limit.grant.clone()]
            }
            None if yes == Some(Lasting::Always) => reach.always,
            None if yes.is_some() && facts.sandboxing == Sandboxing::Confined => {
                yes = Some(Lasting::Once);
                self.limits_asked_about(question, facts).await
            }
            None => Vec::new(),
        };
        for (grant, lasting) in grants.iter().flat_map(|grant| Some((grant, yes?))) {
            if let Err(error) = store.add(grant.clone(), lasting) {
                self.warn(
                    format!("An answer cannot be stored, so it holds only once: {error}."),
                    link,
                )
                .await;
            }
        }
        (in_words(&grants), yes.filter(|_| !grants.is_empty()))
    }

    /// A person who has approved a line for its host, or for its forced push, must not be asked about that again.
    async fn limits_asked_about(&self, question: &Question, facts: &Facts) -> Vec<Grant> {
        let (call, paths, policy) = (
            facts.call.clone(),
            self.paths(question.engine),
            self.config().policy.clone(),
        );
        let find = move || {
            let effects = call.map_or(Vec::new(), |call| effects_of(&call, &paths));
            let asked =
                effects
                    .iter()
                    .flat_map(Effect::with_inner)
                    .filter_map(|effect| match effect {
                        Effect::Fetch(host)
                            if matches!(policy.host(host, &[]), HostVerdict::Asked { .. }) =>
                        {
                            Some(Grant::Host { host: host.clone() })
                        }
                        Effect::Exec(exec)
                            if exec.danger.is_some()
                                && exec.argv.iter().any(|word| word.text == "push") =>
                        {
                            Some(Grant::DropCommits { what: None })
                        }
                        _ => None,
                    });
            asked.collect()
        };
        run_within(MATCH_TIME_LIMIT, find).await.unwrap_or_default()
    }
}

fn in_words(grants: &[Grant]) -> Option<String> {
    (!grants.is_empty()).then(|| Vec::from_iter(grants.iter().map(Grant::to_string)).join(", and "))
}
