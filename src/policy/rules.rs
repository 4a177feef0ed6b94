//! A session's rules and presets, and what they make of a call.

use std::borrow::Cow;
use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::command_rules::{is_exactly, is_glue};
use super::effect_rules::{EffectJudge, EffectRuling};
use super::file_rules::FileJudge;
use super::hosts::{self, HostVerdict};
use super::presets::secrets;
use super::protection::Protection;
use super::rule_set::RuleSet;
use super::ruling::{Ruling, Strictness};
use super::workspace::Workspace;
use super::{grants, tool_rules};
use crate::call::{Effect, FileAccess, Operation, ToolCall, Writing, effects_of};
use crate::config::git_settings::RunByGit;
use crate::config::kimi_folders::KimiFolders;
use crate::config::rule::{Rule, RuleSubject};
use crate::config::schema::ConfigFile;
use crate::config::{
    Config, Grant, Home, PatternBases, Preset, SandboxMode, SearchRoot, SystemSandbox,
};
use crate::os::paths::follow_links;

#[derive(Debug)]
pub(crate) struct Policy {
    set: RuleSet,
    floors: Vec<Floor>,
    system_sandbox: SystemSandbox,
}

/// One file of the system policy by itself.
#[derive(Debug)]
struct Floor {
    policy: Policy,
    /// The real paths of the folders that this file makes writable.
    folders: Vec<PathBuf>,
}

impl Policy {
    pub fn of(config: &Config, home: &Home) -> Self {
        let root = &config.root;
        let floor = |file: &ConfigFile| Floor {
            policy: Self::new(
                file.rules.clone(),
                file.presets.clone().unwrap_or_default(),
                root,
                home,
            ),
            folders: file
                .sandbox
                .folders_outside(root)
                .iter()
                .filter_map(|folder| follow_links(folder))
                .collect(),
        };
        let mut policy = Self::new(config.rules.clone(), config.presets.clone(), root, home);
        policy.floors = config.system.iter().map(floor).collect();
        policy.system_sandbox = config.sandbox.system;
        if config.sandbox.mode != SandboxMode::Off {
            policy.set.hosts.clone_from(&config.sandbox.hosts);
        }
        policy
    }

    /// `root` is the project's folder.
    pub fn new(rules: Vec<Rule>, presets: BTreeSet<Preset>, root: &Path, home: &Home) -> Self {
        let set = RuleSet {
            rules,
            presets,
            hosts: Vec::new(),
            bases: PatternBases::new(root),
            kimi_folders: KimiFolders::find(home),
            run_by_git: RunByGit::of(root),
            checkpoints: follow_links(&home.checkpoints()).unwrap_or_else(|| home.checkpoints()),
        };
        Self {
            set,
            floors: Vec::new(),
            system_sandbox: SystemSandbox::Absent,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.set.rules.is_empty() && self.set.presets.is_empty()
    }

    /// Whether anything in it denies or asks.
    pub fn restricts(&self) -> bool {
        let restricts = |preset: &Preset| *preset != Preset::ReadOnly;
        self.set.rules.iter().any(Rule::restricts) || self.set.presets.iter().any(restricts)
    }

    fn allows_anything(&self) -> bool {
        let allows = |preset: &Preset| matches!(preset, Preset::ReadOnly | Preset::Workspace);
        self.set.presets.iter().any(allows) || !self.set.rules.iter().all(Rule::restricts)
    }

    fn looks_at_effects(&self) -> bool {
        let is_on_effects = |rule: &Rule| rule.tool_subject().is_none();
        !self.set.presets.is_empty() || self.set.rules.iter().any(is_on_effects)
    }

    /// A regex can be very slow, and this reads the disk. So it must not run on the session's thread.
    pub fn judge(&self, call: &ToolCall, workspace: &Workspace) -> Ruling {
        let workspace = &*self.for_call(call, workspace);
        let by_floors = self.floors.iter().map(|floor| floor.judge(call, workspace));
        by_floors.fold(
            self.judge_by_own_rules(call, workspace),
            Ruling::or_stricter,
        )
    }

    fn judge_by_own_rules(&self, call: &ToolCall, workspace: &Workspace) -> Ruling {
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let matches = tool_rules::judge(&self.set.rules, call, &effects, workspace);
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
        self.with_each_effect(call, workspace, |judged| {
            judged
                .iter()
                .map(|one| (one.effect.to_string(), one.ruling.clone()))
                .collect()
        })
    }

    /// Lists what "always" would store for a call that nothing objects to.
    pub fn grants_covering(&self, call: &ToolCall, workspace: &Workspace) -> Vec<Grant> {
        self.with_each_effect(call, workspace, |judged| {
            grants::covering(call, judged, workspace)
        })
    }

    fn with_each_effect<T>(
        &self,
        call: &ToolCall,
        workspace: &Workspace,
        read: impl FnOnce(&[EffectRuling]) -> T,
    ) -> T {
        let workspace = &*self.for_call(call, workspace);
        let effects = LazyCell::new(|| effects_of(call, &workspace.paths));
        let exemptions = exemptions_by(&tool_rules::judge(
            &self.set.rules,
            call,
            &effects,
            workspace,
        ));
        read(&self.judge_effects(call, &effects, exemptions, workspace))
    }

    /// Whether a grant may have any effect. One that was stored may be older than a rule or the system policy.
    pub fn honours(&self, grant: &Grant) -> bool {
        let has_secrets = |floor: &Floor| floor.policy.has_preset(Preset::Secrets);
        match grant {
            _ if !grant.lifts_a_limit() => true,
            _ if self.system_sandbox == SystemSandbox::Closed => false,
            Grant::Outside { .. } => self.system_sandbox == SystemSandbox::Absent,
            Grant::Secret { path } => {
                !self.floors.iter().any(has_secrets)
                    && !self.has_rule_against(FileAccess::Read, path, &Workspace::at(path))
            }
            _ => true,
        }
    }

    /// Only a command runs in the sandbox, and only one that no rule or grant lets out.
    fn for_call<'a>(&self, call: &ToolCall, workspace: &'a Workspace) -> Cow<'a, Workspace> {
        let mut workspace = Cow::Borrowed(workspace);
        if workspace.is_confined
            && (call.command_line().is_none()
                || workspace.grant_to_leave(call).is_some()
                || self.runs_unconfined(call, &workspace))
        {
            workspace.to_mut().is_confined = false;
        }
        workspace
    }

    /// Whether a line is made only of commands for which a rule has `sandbox = false`, and of what joins them.
    pub fn runs_unconfined(&self, call: &ToolCall, workspace: &Workspace) -> bool {
        let exempting = || self.set.rules.iter().filter(|rule| rule.runs_unconfined);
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
        let ruling = |access| {
            self.file_judge(access, workspace)
                .protection(path, is_folder)
        };
        if ruling(FileAccess::Read).strictness == Strictness::Deny {
            return Protection::ReadDenied;
        }
        Protection::of_writing(ruling(FileAccess::Write).strictness)
    }

    pub fn has_preset(&self, preset: Preset) -> bool {
        self.set.presets.contains(&preset)
    }

    /// Whether the `secrets` preset would deny reading a path if it were on.
    pub fn is_secret(&self, path: &Path, is_folder: bool, workspace: &Workspace) -> bool {
        secrets::is_secret(path, is_folder, &self.set)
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

    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn has_write_rules(&self) -> bool {
        self.set
            .restricting()
            .any(|rule| matches!(rule.subject, RuleSubject::Write(_)))
    }

    /// Works like [`Self::protection`], but leaves out the presets and the rules on reading.
    pub fn protection_by_write_rules(
        &self,
        path: &Path,
        is_folder: bool,
        workspace: &Workspace,
    ) -> Protection {
        let judge = FileJudge {
            presets: &BTreeSet::new(),
            ..self.file_judge(FileAccess::Write, workspace)
        };
        Protection::of_writing(judge.protection(path, is_folder).strictness)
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
            rules: &self.set,
            presets: &self.set.presets,
            workspace,
            access,
            writing: Writing::InPlace,
        }
    }

    /// Returns a text that changes whenever [`Self::protection`] may, or `None` if no file is protected.
    pub fn describe_protection(&self) -> Option<String> {
        let has_secrets = self.set.presets.contains(&Preset::Secrets);
        let on_paths = || {
            self.set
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
        let (bases, kimi_folders) = (&self.set.bases, &self.set.kimi_folders);
        Some(format!("{rules:?} {secrets:?} {bases:?} {kimi_folders:?}"))
    }

    /// Says where to look for protected files outside the project.
    pub fn search_roots(&self) -> Vec<SearchRoot> {
        let of_secrets = if self.set.presets.contains(&Preset::Secrets) {
            secrets::patterns()
        } else {
            None
        };
        let matters = |rule: &&Rule| rule.restricts() || !rule.overrides.is_empty();
        let rules = self.set.rules.iter().filter(matters);
        let lists = rules.filter_map(Rule::path_patterns).chain(of_secrets);
        lists
            .flat_map(|patterns| patterns.search_roots(&self.set.bases))
            .collect()
    }

    pub fn host(&self, host: &str, grants: &[Grant]) -> HostVerdict<'_> {
        hosts::judge(host, &self.set, grants)
    }

    fn judge_effects<'a>(
        &self,
        call: &ToolCall,
        effects: &'a [Effect],
        exemptions: BTreeSet<Preset>,
        workspace: &Workspace,
    ) -> Vec<EffectRuling<'a>> {
        let judge = EffectJudge {
            rules: &self.set,
            workspace,
            presets: &self.set.presets - &exemptions,
            is_fetch_tool: matches!(call.operation(), Operation::Fetch { .. }),
            writing: Writing::InPlace,
        };
        judge.each(effects)
    }
}

impl Floor {
    /// Whatever a system policy questions, only a person can let through. What it allows is left to the whole policy.
    fn judge(&self, call: &ToolCall, workspace: &Workspace) -> Ruling {
        let workspace = Workspace {
            added_folders: self.folders.clone(),
            ..workspace.clone()
        };
        let ruling = self.policy.judge_by_own_rules(call, &workspace);
        match ruling.strictness {
            Strictness::Deny => ruling,
            // The sandbox keeps a computed path from what the rules protect. Without it, any allow would lift them.
            Strictness::UnknownPath if workspace.is_confined => Ruling::HARMLESS,
            strictness if strictness >= Strictness::UnknownPath => Ruling {
                strictness: Strictness::OnlyPerson,
                ..ruling
            },
            _ => Ruling::HARMLESS,
        }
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
