//! A session's rules and presets, and what they make of a call.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;

use super::command_rules::{is_exactly, is_glue};
use super::effect_rules::{EffectJudge, EffectRuling};
use super::file_rules::FileJudge;
use super::presets::secrets;
use super::protection::Protection;
use super::rule_set::RuleSet;
use super::ruling::{Ruling, Strictness};
use super::tool_rules;
use super::workspace::Workspace;
use crate::call::{Effect, FileAccess, Operation, ToolCall, Writing, effects_of};
use crate::config::git_settings::RunByGit;
use crate::config::home::KimiFolders;
use crate::config::rule::{Rule, RuleAction, RuleSubject};
use crate::config::{Config, Home, HostPattern, PatternBases, Preset, SearchRoot};
use crate::os::paths::follow_links;

#[derive(Debug)]
pub(crate) struct Policy(RuleSet);

impl Policy {
    pub fn of(config: &Config, home: &Home) -> Self {
        let (rules, presets) = (config.rules.clone(), config.presets.clone());
        Self::new(rules, presets, &config.root, home)
    }

    /// `root` is the project's folder.
    pub fn new(rules: Vec<Rule>, presets: BTreeSet<Preset>, root: &Path, home: &Home) -> Self {
        Self(RuleSet {
            rules,
            presets,
            bases: PatternBases::new(root),
            kimi_folders: KimiFolders::find(home),
            run_by_git: RunByGit::of(root),
            checkpoints: follow_links(&home.checkpoints()).unwrap_or_else(|| home.checkpoints()),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.rules.is_empty() && self.0.presets.is_empty()
    }

    /// Whether anything in it denies or asks.
    pub fn restricts(&self) -> bool {
        let restricts = |preset: &Preset| *preset != Preset::ReadOnly;
        self.0.rules.iter().any(Rule::restricts) || self.0.presets.iter().any(restricts)
    }

    fn allows_anything(&self) -> bool {
        let allows = |preset: &Preset| matches!(preset, Preset::ReadOnly | Preset::Workspace);
        self.0.presets.iter().any(allows) || !self.0.rules.iter().all(Rule::restricts)
    }

    fn looks_at_effects(&self) -> bool {
        let is_on_effects = |rule: &Rule| rule.tool_subject().is_none();
        !self.0.presets.is_empty() || self.0.rules.iter().any(is_on_effects)
    }

    /// A regex can be very slow, and this reads the disk. So it must not run on the session's thread.
    pub fn judge(&self, call: &ToolCall, workspace: &Workspace) -> Ruling {
        let workspace = &*self.for_call(call, workspace);
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let matches = tool_rules::judge(&self.0.rules, call, &effects, workspace);
        let exemptions = exemptions_by(&matches);
        let by_text = Ruling::strictest(matches.into_iter().map(|(_, ruling)| ruling));
        if !self.looks_at_effects() || by_text.strictness == Strictness::Deny {
            return by_text;
        }

        let judged = self.judge_effects(call, &effects, exemptions, workspace);
        let by_effects = combine(judged.into_iter().map(|judged| judged.ruling));
        // A rule that allows the whole call covers the effects that have no rule of their own.
        if by_text.strictness == Strictness::Allow && by_effects.strictness == Strictness::NoRule {
            return by_text;
        }
        let mut ruling = by_text.or_stricter(by_effects);
        // Where nothing could have allowed the call, its question is an ordinary one, and needs no reason.
        if ruling.strictness < Strictness::Suspect && !self.allows_anything() {
            ruling.reason.clear();
        }
        ruling
    }

    /// Lists each effect of a call with its own ruling.
    pub fn explain(&self, call: &ToolCall, workspace: &Workspace) -> Vec<(String, Ruling)> {
        let workspace = &*self.for_call(call, workspace);
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let exemptions =
            exemptions_by(&tool_rules::judge(&self.0.rules, call, &effects, workspace));
        let judged = self.judge_effects(call, &effects, exemptions, workspace);
        judged
            .into_iter()
            .map(|judged| (judged.effect.to_string(), judged.ruling))
            .collect()
    }

    /// Only a command runs in the sandbox, and only one that no rule lets out.
    fn for_call<'a>(&self, call: &ToolCall, workspace: &'a Workspace) -> Cow<'a, Workspace> {
        let mut workspace = Cow::Borrowed(workspace);
        if workspace.is_confined
            && (call.command_line().is_none() || self.runs_unconfined(call, &workspace))
        {
            workspace.to_mut().is_confined = false;
        }
        workspace
    }

    /// Whether a line is made only of commands for which a rule has `sandbox = false`, and of what joins them.
    pub fn runs_unconfined(&self, call: &ToolCall, workspace: &Workspace) -> bool {
        let exempting = || self.0.rules.iter().filter(|rule| rule.runs_unconfined);
        if exempting().next().is_none() {
            return false;
        }
        let effects = effects_of(call, &workspace.paths);
        let is_exempt = |effect: &Effect| matches!(effect, Effect::Exec(exec) if exempting().any(|rule| is_exactly(rule, exec, workspace)));
        let is_glue = |effect: &Effect| matches!(effect, Effect::Exec(exec) if is_glue(exec));
        effects.iter().any(is_exempt)
            && effects
                .iter()
                .all(|effect| is_exempt(effect) || is_glue(effect))
    }

    /// This does not read the disk.
    pub fn protection(&self, path: &Path, is_folder: bool, workspace: &Workspace) -> Protection {
        let strictness = |access| {
            self.file_judge(access, workspace)
                .protection(path, is_folder)
                .strictness
        };
        if strictness(FileAccess::Read) == Strictness::Deny {
            return Protection::ReadDenied;
        }
        match strictness(FileAccess::Write) {
            Strictness::Deny => Protection::WriteDenied,
            Strictness::Ask => Protection::WriteAsks,
            _ => Protection::Open,
        }
    }

    pub fn has_preset(&self, preset: Preset) -> bool {
        self.0.presets.contains(&preset)
    }

    /// Whether the `secrets` preset would deny reading a path if it were on.
    pub fn is_secret(&self, path: &Path, is_folder: bool, workspace: &Workspace) -> bool {
        secrets::is_secret(path, is_folder, &self.0)
            && !self.is_exempt_from_secrets(path, is_folder, workspace)
    }

    pub fn is_exempt_from_secrets(
        &self,
        path: &Path,
        is_folder: bool,
        workspace: &Workspace,
    ) -> bool {
        self.file_judge(FileAccess::Read, workspace)
            .is_exempt(Preset::Secrets, path, is_folder)
    }

    /// Whether a `deny` rule, and not only a preset, covers this access.
    pub fn has_rule_against(&self, access: FileAccess, path: &Path, workspace: &Workspace) -> bool {
        let judge = FileJudge {
            presets: &BTreeSet::new(),
            ..self.file_judge(access, workspace)
        };
        judge.protection(path, path.is_dir()).strictness == Strictness::Deny
    }

    fn file_judge<'a>(&'a self, access: FileAccess, workspace: &'a Workspace) -> FileJudge<'a> {
        FileJudge {
            rules: &self.0,
            presets: &self.0.presets,
            workspace,
            access,
            writing: Writing::InPlace,
        }
    }

    /// Returns a text that changes whenever [`Self::protection`] may, or `None` if no file is protected.
    pub fn describe_protection(&self) -> Option<String> {
        let has_secrets = self.0.presets.contains(&Preset::Secrets);
        let on_paths = || {
            self.0
                .rules
                .iter()
                .filter(|rule| rule.path_patterns().is_some())
        };
        if !has_secrets && !on_paths().any(Rule::restricts) {
            return None;
        }
        let rules =
            on_paths().map(|own| (own.subject.key(), &own.patterns, own.action, &own.overrides));
        let rules = Vec::from_iter(rules);
        let secrets = has_secrets.then_some(secrets::LISTS);
        let (bases, kimi_folders) = (&self.0.bases, &self.0.kimi_folders);
        Some(format!("{rules:?} {secrets:?} {bases:?} {kimi_folders:?}"))
    }

    /// Says where to look for protected files outside the project.
    pub fn search_roots(&self) -> Vec<SearchRoot> {
        let of_secrets = if self.0.presets.contains(&Preset::Secrets) {
            secrets::patterns()
        } else {
            None
        };
        let matters = |rule: &&Rule| rule.restricts() || !rule.overrides.is_empty();
        let rules = self.0.rules.iter().filter(matters);
        let lists = rules.filter_map(Rule::path_patterns).chain(of_secrets);
        lists
            .flat_map(|patterns| patterns.search_roots(&self.0.bases))
            .collect()
    }

    pub fn denied_hosts(&self) -> Vec<HostPattern> {
        let denying = self.0.with_action(RuleAction::Deny);
        let lists = denying.filter_map(|rule| match &rule.subject {
            RuleSubject::Host(patterns) => Some(patterns),
            _ => None,
        });
        lists.flatten().cloned().collect()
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
            writing: Writing::InPlace,
        };
        judge.each(effects)
    }
}

fn exemptions_by(matches: &[(&Rule, Ruling)]) -> BTreeSet<Preset> {
    let presets = matches.iter().flat_map(|(rule, _)| &rule.overrides);
    presets.copied().collect()
}

/// An approval names every rule that it rests on. Any other ruling names the first of the strictest.
fn combine(rulings: impl Iterator<Item = Ruling>) -> Ruling {
    let mut combined = Ruling::HARMLESS;
    for ruling in rulings {
        let both_allow =
            combined.strictness == Strictness::Allow && ruling.strictness == Strictness::Allow;
        if both_allow && !combined.reason.contains(&ruling.reason) {
            combined = combined.adding(&ruling.reason);
        } else {
            combined = combined.or_stricter(ruling);
        }
    }
    combined
}
