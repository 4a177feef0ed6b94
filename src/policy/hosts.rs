//! The one decision about a host: for FetchURL, for what a line shows, and for the sandbox's proxy.

use super::rule_set::RuleSet;
use crate::config::Grant;
use crate::config::rule::{Rule, RuleAction, RuleSubject};

#[derive(Debug, Clone, Copy)]
pub(crate) enum HostVerdict<'a> {
    Denied(&'a Rule),
    /// No grant spares this question. `is_listed` says whether the host would be allowed without the rule.
    Asked {
        rule: &'a Rule,
        is_listed: bool,
    },
    /// Without a rule, `[sandbox] hosts` or a grant allows it.
    Allowed(Option<&'a Rule>),
    Unlisted,
}

/// `host` must be in lower case.
pub(super) fn judge<'a>(host: &str, rules: &'a RuleSet, grants: &[Grant]) -> HostVerdict<'a> {
    let matches = |rule: &&Rule| matches!(&rule.subject, RuleSubject::Host(patterns) if patterns.iter().any(|own| own.matches(host)));
    let [denying, asking, allowing] = [RuleAction::Deny, RuleAction::Ask, RuleAction::Allow]
        .map(|action| rules.with_action(action).find(matches));
    let is_granted = grants
        .iter()
        .any(|grant| matches!(grant, Grant::Host { host: own } if own == host));
    let is_listed =
        allowing.is_some() || is_granted || rules.hosts.iter().any(|own| own.matches(host));
    match (denying, asking) {
        (Some(rule), _) => HostVerdict::Denied(rule),
        (None, Some(rule)) => HostVerdict::Asked { rule, is_listed },
        (None, None) if is_listed => HostVerdict::Allowed(allowing),
        (None, None) => HostVerdict::Unlisted,
    }
}
