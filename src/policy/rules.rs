//! A session's rules and presets, and what they make of a call.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::effect_rules::{EffectJudge, EffectRuling};
use super::rule_set::RuleSet;
use super::ruling::{RuleVerdict, Ruling};
use super::tool_rules;
use super::workspace::Workspace;
use crate::call::{Effect, Operation, ToolCall, effects_of};
use crate::config::home::KimiFolders;
use crate::config::rule::Rule;
use crate::config::{Home, PatternBases, Preset};

#[derive(Debug)]
pub(crate) struct Policy(RuleSet);

impl Policy {
    /// `root` is the project's folder.
    pub fn new(rules: Vec<Rule>, presets: BTreeSet<Preset>, root: &Path, home: &Home) -> Self {
        Self(RuleSet {
            rules,
            presets,
            bases: PatternBases::new(root),
            kimi_folders: KimiFolders::find(home),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.rules.is_empty() && self.0.presets.is_empty()
    }

    /// Whether anything in it denies or asks.
    pub fn restricts(&self) -> bool {
        self.0.rules.iter().any(Rule::restricts)
            || self
                .0
                .presets
                .iter()
                .any(|preset| *preset != Preset::ReadOnly)
    }

    fn looks_at_effects(&self) -> bool {
        !self.0.presets.is_empty()
            || self
                .0
                .rules
                .iter()
                .any(|rule| rule.tool_subject().is_none())
    }

    /// A regex can be very slow, and this reads the disk. So it must not run on the session's thread.
    pub fn judge(&self, call: &ToolCall, workspace: &Workspace) -> Ruling {
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let matches = tool_rules::judge(&self.0.rules, call, &effects, workspace);
        let exemptions = exemptions_by(&matches);
        let by_text = Ruling::strictest(matches.into_iter().map(|(_, ruling)| ruling));
        if !self.looks_at_effects() || by_text.verdict == RuleVerdict::Deny {
            return by_text;
        }

        let judged = self.judge_effects(call, &effects, exemptions, workspace);
        let by_effects = combine(judged.into_iter().map(|judged| judged.ruling));
        // A rule that allows the whole call covers the effects that have no rule of their own.
        if by_text.verdict == RuleVerdict::Allow && by_effects.verdict == RuleVerdict::NoRule {
            return by_text;
        }
        by_text.or_stricter(by_effects)
    }

    /// Lists each effect of a call with its own ruling.
    pub fn explain(&self, call: &ToolCall, workspace: &Workspace) -> Vec<(String, Ruling)> {
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let exemptions =
            exemptions_by(&tool_rules::judge(&self.0.rules, call, &effects, workspace));
        let judged = self.judge_effects(call, &effects, exemptions, workspace);
        judged
            .into_iter()
            .map(|judged| (judged.effect.to_string(), judged.ruling))
            .collect()
    }

    fn judge_effects<'a>(
        &self,
        call: &ToolCall,
        effects: &'a [Effect],
        exemptions: BTreeSet<Preset>,
        workspace: &Workspace,
    ) -> Vec<EffectRuling<'a>> {
        let judge = EffectJudge {
            rules: &self.0,
            workspace,
            presets: &self.0.presets - &exemptions,
            is_fetch_tool: matches!(call.operation(), Operation::Fetch { .. }),
        };
        judge.each(effects)
    }
}

fn exemptions_by(matches: &[(&Rule, Ruling)]) -> BTreeSet<Preset> {
    matches
        .iter()
        .flat_map(|(rule, _)| &rule.overrides)
        .copied()
        .collect()
}

/// An approval names every rule that it rests on. Any other ruling names the first of the strictest.
fn combine(rulings: impl Iterator<Item = Ruling>) -> Ruling {
    let mut combined = Ruling::HARMLESS;
    for ruling in rulings {
        let both_allow =
            combined.verdict == RuleVerdict::Allow && ruling.verdict == RuleVerdict::Allow;
        if both_allow && !combined.reason.contains(&ruling.reason) {
            combined = combined.adding(&ruling.reason);
        } else {
            combined = combined.or_stricter(ruling);
        }
    }
    combined
}
