//! Judging one simple command, apart from the files and hosts that it touches.

use std::collections::BTreeSet;

use super::environment::{harmful_variable, is_transparent};
use super::rule_set::RuleSet;
use super::ruling::{Ruling, Strictness};
use super::undo_gaps::Harm;
use super::workspace::Workspace;
use crate::call::shell::Word;
use crate::call::{CommandPattern, Danger, Exec, Fit, ResolvedPath, Role};
use crate::config::Preset;
use crate::config::rule::{Rule, RuleAction, RuleSubject};
use crate::text::is_among;

pub(super) struct CommandRuling {
    pub ruling: Ruling,
    /// The presets that still apply to what the command touches.
    pub presets: BTreeSet<Preset>,
}

pub(super) fn judge(
    exec: &Exec,
    rules: &RuleSet,
    presets: &BTreeSet<Preset>,
    workspace: &Workspace,
) -> CommandRuling {
    let allowing: Vec<_> = rules
        .with_action(RuleAction::Allow)
        .filter(|rule| is_exactly(rule, exec, workspace))
        .collect();
    let mut presets = presets.clone();
    presets.retain(|preset| !allowing.iter().any(|rule| rule.overrides.contains(preset)));

    let allowance = match allowing.first() {
        Some(rule) => Ruling::by_rule(rule, ""),
        None => allowance_by_preset(exec, &presets, workspace),
    };
    let restrict = |rule| restriction(rule, exec);
    let mut ruling = Ruling::strictest(rules.restricting().filter_map(restrict));
    if presets.contains(&Preset::Destructive) {
        ruling = ruling.or_stricter(danger(exec, workspace));
    }
    CommandRuling {
        ruling: ruling.or_stricter(allowance),
        presets,
    }
}

fn patterns_of(rule: &Rule) -> &[CommandPattern] {
    match &rule.subject {
        RuleSubject::Command(patterns) => patterns,
        _ => &[],
    }
}

/// Returns the command's words from its wrapper number `first` on, so that a rule can be about `sudo` itself.
fn words_from(exec: &Exec, first: usize) -> Vec<Word> {
    let wrappers = exec.wrappers[first..].iter().flatten();
    wrappers.chain(&exec.expanded).cloned().collect()
}

fn restriction(rule: &Rule, exec: &Exec) -> Option<Ruling> {
    let fit = |pattern: &CommandPattern| {
        let with_wrappers =
            (0..exec.wrappers.len()).map(|first| pattern.restricts(&words_from(exec, first)));
        with_wrappers.fold(pattern.restricts(&exec.expanded), Fit::max)
    };
    match patterns_of(rule).iter().map(fit).max()? {
        Fit::Yes => Some(Ruling::by_rule(rule, &exec.to_string())),
        Fit::Perhaps => Some(Ruling::new(
            Strictness::Suspect,
            format!("The rule at {} may apply: this {exec}.", rule.source),
        )),
        Fit::No => None,
    }
}

fn danger(exec: &Exec, workspace: &Workspace) -> Ruling {
    let folder = exec.cwd.as_ref().and_then(ResolvedPath::certain);
    let can_undo = folder.is_some_and(|folder| workspace.can_undo_at(folder));
    let lacks_files = || {
        let (gaps, folder) = workspace.undo_gaps.as_ref().zip(folder)?;
        gaps.first_lost(folder, Harm::Deletion)
    };
    let is_lasting = |danger: &Danger| {
        !(danger.can_be_undone && can_undo)
            || (danger.takes_ignored_files && lacks_files().is_some())
    };
    match exec.danger.filter(is_lasting) {
        Some(Danger { how, .. }) => Ruling::by_preset(
            Preset::Destructive,
            Strictness::AskPerson,
            &format!("{exec}, which {how}"),
        ),
        None if exec.may_hide_danger => Ruling::by_preset(
            Preset::Destructive,
            Strictness::Suspect,
            &format!("{exec}, with words that the line computes"),
        ),
        None => Ruling::HARMLESS,
    }
}

/// Whether a command is beyond doubt one that the rule names. The rule was written with the project in mind,
/// so it does not hold elsewhere.
pub(super) fn is_exactly(rule: &Rule, exec: &Exec, workspace: &Workspace) -> bool {
    // The pattern must name the first wrapper that changes what the command can do.
    let wrappers = exec.wrappers.iter();
    let last_start = wrappers.take_while(|own| is_transparent(own)).count();
    let matches = |pattern: &CommandPattern| {
        (0..=last_start).any(|first| pattern.allows(&words_from(exec, first)))
    };
    patterns_of(rule).iter().any(matches)
        && harmful_variable(&exec.assignments).is_none()
        && runs_in(workspace, exec)
}

/// Whether a command only changes folder, or filters what a pipe brings it, and so can do no harm outside the sandbox.
pub(super) fn is_glue(exec: &Exec) -> bool {
    let is_listed = |program: &Word| {
        is_among(
            "cat cd cut grep head jq sort tail tr uniq wc",
            &program.text,
        )
    };
    let is_plain = exec.assignments.is_empty()
        && exec.wrappers.is_empty()
        && exec.argv.iter().all(|word| word.as_literal().is_some());
    exec.argv.first().is_some_and(is_listed)
        && is_plain
        && exec.role == Role::Reads
        && exec.effects.is_empty()
}

fn runs_in(workspace: &Workspace, exec: &Exec) -> bool {
    exec.cwd.as_ref().is_some_and(|cwd| workspace.contains(cwd))
}

fn allowance_by_preset(exec: &Exec, presets: &BTreeSet<Preset>, workspace: &Workspace) -> Ruling {
    if let Some(name) = harmful_variable(&exec.assignments) {
        return Ruling::no_rule(exec)
            .adding(&format!("The variable {name} is not known to be harmless."));
    }
    if let Some(name) = &exec.private_variable {
        return Ruling::no_rule(exec).adding(&format!("The variable {name} may hold a secret."));
    }
    let preset = match exec.role {
        _ if !exec.wrappers.iter().all(|wrapper| is_transparent(wrapper)) => None,
        Role::Reads => Some(Preset::ReadOnly),
        Role::Edits if runs_in(workspace, exec) => Some(Preset::Workspace),
        Role::Edits | Role::Unknown => None,
    };
    match preset {
        Some(preset) if presets.contains(&preset) => {
            Ruling::by_preset(preset, Strictness::Allow, "")
        }
        _ => Ruling::no_rule(exec),
    }
}
