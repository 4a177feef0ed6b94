//! Judging one read or write.

use std::collections::BTreeSet;
use std::path::Path;

use super::presets::{destructive, secrets, workspace};
use super::protection::is_watched_by_sandbox;
use super::rule_set::RuleSet;
use super::ruling::{Ruling, Strictness};
use super::workspace::Workspace;
use crate::call::{FileAccess, Files, ResolvedPath, Tree, Writing};
use crate::config::rule::{Rule, RuleAction, RuleSubject};
use crate::config::{Grant, PathPatterns, Preset};

pub(super) struct FileJudge<'a> {
    pub rules: &'a RuleSet,
    pub presets: &'a BTreeSet<Preset>,
    pub workspace: &'a Workspace,
    pub access: FileAccess,
    pub writing: Writing,
}

impl FileJudge<'_> {
    pub fn judge(&self, files: &Files) -> Ruling {
        match files {
            Files::One(path) => self
                .protection_of_name(path)
                .or_stricter(self.by_place(path, None)),
            Files::Tree(tree) => self
                .protection_of_tree(tree)
                .or_stricter(self.by_place(&tree.root, Some(tree))),
            Files::Unknown { is_tree } => self.unknown(*is_tree),
        }
    }

    /// Says which rule or preset denies this path or asks about it, if any does. This does not read the disk.
    pub fn protection(&self, path: &Path, is_folder: bool) -> Ruling {
        let deed = || format!("{} {}", self.access.verb(), path.display());
        let by_rule = self
            .rules
            .restricting()
            .find(|rule| self.matches(rule, path, is_folder))
            .map_or(Ruling::HARMLESS, |rule| Ruling::by_rule(rule, &deed()));
        if self.presets.contains(&Preset::Secrets)
            && secrets::is_secret(path, is_folder, self.rules)
            && !self.is_exempt(Preset::Secrets, path, is_folder)
        {
            return by_rule.or_stricter(self.denial_of_secret(path, is_folder, &deed()));
        }
        by_rule
    }

    /// A confined command may read a secret that has been granted, and is told how to ask for one.
    fn denial_of_secret(&self, path: &Path, is_folder: bool, deed: &str) -> Ruling {
        let denied = Ruling::by_preset(Preset::Secrets, Strictness::Deny, deed);
        if !self.workspace.is_confined || self.access != FileAccess::Read {
            return denied;
        }
        if self
            .workspace
            .grants
            .contains(&Grant::Secret { path: path.into() })
        {
            Ruling::HARMLESS
        } else if self.workspace.takes_requests
            && !is_folder
            && path.starts_with(&self.workspace.root)
        {
            let quoted = shell_words::quote(&path.to_string_lossy()).into_owned();
            denied.adding(&format!(
                "If a program must load it, run `wireward request read {quoted}`."
            ))
        } else {
            denied
        }
    }

    fn patterns<'r>(&self, rule: &'r Rule) -> Option<&'r PathPatterns> {
        match (&rule.subject, self.access) {
            (RuleSubject::Read(patterns), FileAccess::Read)
            | (RuleSubject::Write(patterns), FileAccess::Write | FileAccess::Remove) => {
                Some(patterns)
            }
            _ => None,
        }
    }

    fn matches(&self, rule: &Rule, path: &Path, is_folder: bool) -> bool {
        self.patterns(rule)
            .is_some_and(|patterns| patterns.contains(path, is_folder, &self.rules.bases))
    }

    pub fn is_exempt(&self, preset: Preset, path: &Path, is_folder: bool) -> bool {
        self.rules
            .rules
            .iter()
            .any(|rule| rule.overrides.contains(&preset) && self.matches(rule, path, is_folder))
    }

    /// Makes the ruling of the strictest rule or preset that protects any path from this access.
    fn any_protection(&self, deed: &str) -> Ruling {
        let rule = self
            .rules
            .restricting()
            .find(|rule| self.patterns(rule).is_some());
        let by_rule = rule.map_or(Ruling::HARMLESS, |rule| {
            Ruling::by_unchecked_rule(rule, deed)
        });
        if !self.presets.contains(&Preset::Secrets) {
            return by_rule;
        }
        let denied = Ruling::by_unchecked_preset(Preset::Secrets, Strictness::Deny, deed);
        by_rule.or_stricter(denied)
    }

    fn protection_of_name(&self, path: &ResolvedPath) -> Ruling {
        let real_paths = path
            .after_links
            .iter()
            .filter(|real| !path.before_links.contains(real));
        let as_stored = path
            .after_links
            .iter()
            .filter_map(|real| self.rules.bases.as_stored(real));
        let as_stored: Vec<_> = as_stored.collect();
        let rulings = path
            .before_links
            .iter()
            .chain(real_paths)
            .chain(&as_stored)
            .map(|spelling| match spelling.metadata() {
                Ok(metadata) => self.protection(spelling, metadata.is_dir()),
                // What does not exist yet may become a file or a folder.
                Err(_) => self
                    .protection(spelling, false)
                    .or_stricter(self.protection(spelling, true)),
            });
        Ruling::strictest(rulings)
    }

    fn protection_of_tree(&self, tree: &Tree) -> Ruling {
        let only_picks_files = self.access == FileAccess::Read || !tree.globs.is_empty();
        let is_folder = tree.root.certain().is_some_and(Path::is_dir);
        let mut strictest =
            if only_picks_files && is_folder && tree.root.before_links == tree.root.after_links {
                Ruling::HARMLESS
            } else {
                self.protection_of_name(&tree.root)
            };
        let strictest_possible = self.any_protection("").strictness;
        if strictest.strictness >= strictest_possible {
            return strictest;
        }

        // The sandbox keeps a search from what is denied in the project, and keeps that hidden when its folder moves.
        // It leaves questions to the gate.
        let is_kept_out = |path: &Path| {
            (tree.is_searched || tree.is_moved)
                && self.workspace.is_confined
                && self
                    .workspace
                    .relative(path)
                    .is_some_and(is_watched_by_sandbox)
        };

        let has_own_rule = self
            .rules
            .restricting()
            .any(|rule| self.patterns(rule).is_some());
        if !has_own_rule && !tree.follows_links && tree.root.certain().is_some_and(is_kept_out) {
            return strictest;
        }
        let walked = tree.find(|path, is_folder| {
            let ruling = if is_folder && only_picks_files {
                Ruling::HARMLESS
            } else {
                self.protection(path, is_folder)
            };
            // The sandbox does not keep a file from arriving at a protected path.
            let source = tree.copied_from.as_ref().zip(
                tree.root
                    .certain()
                    .and_then(|root| path.strip_prefix(root).ok()),
            );
            let was_denied = || {
                source.is_none_or(|(folder, inner)| {
                    self.protection(&folder.join(inner), is_folder).strictness == Strictness::Deny
                })
            };
            let is_left_to_sandbox =
                ruling.strictness == Strictness::Deny && is_kept_out(path) && was_denied();
            if ruling.strictness > strictest.strictness && !is_left_to_sandbox {
                strictest = with_exclusion(ruling, path, tree);
            }
            (strictest.strictness == strictest_possible).then_some(())
        });
        match walked {
            Ok(_) => strictest,
            Err(limit) => self
                .any_protection(&format!(
                    "{} all of {}, and {limit}",
                    self.access.verb(),
                    tree.root
                ))
                .adding("Name a smaller folder."),
        }
    }

    /// Judges by where the path is: by the allow rules, and by the presets that are about the project's bounds.
    fn by_place(&self, path: &ResolvedPath, tree: Option<&Tree>) -> Ruling {
        let is_folder = |real: &Path| tree.is_some() || real.is_dir();
        let applies = |preset| {
            self.presets.contains(&preset)
                && !path
                    .certain()
                    .is_some_and(|real| self.is_exempt(preset, real, is_folder(real)))
        };
        let allowing = self.rules.with_action(RuleAction::Allow).find(|rule| {
            self.patterns(rule).is_some()
                && path
                    .certain()
                    .is_some_and(|real| self.matches(rule, real, is_folder(real)))
        });
        let by_rule = allowing.map(|rule| Ruling::by_rule(rule, ""));
        if self.access == FileAccess::Read {
            return by_rule.unwrap_or(Ruling::HARMLESS);
        }

        let deed = format!("{} {path}", self.access.verb());
        let by_workspace = if applies(Preset::Workspace) {
            workspace::judge_write(path, tree, &deed, self.rules, self.workspace)
        } else {
            None
        };
        let mut ruling = by_rule
            .into_iter()
            .chain(by_workspace)
            .reduce(Ruling::or_stricter)
            .unwrap_or_else(|| Ruling::no_rule(&deed));
        if applies(Preset::Destructive)
            && let Some(danger) =
                destructive::danger_of(self.access, path, tree, self.rules, self.workspace)
                    .map(str::to_owned)
                    .or_else(|| {
                        destructive::loss_of(self.access, self.writing, path, tree, self.workspace)
                    })
        {
            ruling = ruling.or_stricter(Ruling::by_preset(
                Preset::Destructive,
                Strictness::AskPerson,
                &format!("{deed}, {danger}"),
            ));
        }
        ruling
    }

    fn unknown(&self, is_tree: bool) -> Ruling {
        let deed = format!("{} a path that the line computes", self.access.verb());
        if is_tree
            && self.access == FileAccess::Remove
            && self.presets.contains(&Preset::Destructive)
        {
            return Ruling::by_preset(
                Preset::Destructive,
                Strictness::AskPerson,
                &format!("{deed}, with all that is in it"),
            )
            .adding("Write the path out.");
        }
        // The sandbox hides what may not be read, but not what may be read after a question.
        let asking_rule = self
            .rules
            .with_action(RuleAction::Ask)
            .find(|rule| self.access == FileAccess::Read && self.patterns(rule).is_some());
        if let Some(rule) = asking_rule {
            return Ruling {
                strictness: Strictness::Suspect,
                ..Ruling::by_unchecked_rule(rule, &deed)
            }
            .adding("Write the path out.");
        }
        let protection = self.any_protection(&deed);
        if protection.strictness > Strictness::Harmless {
            return Ruling {
                strictness: Strictness::UnknownPath,
                ..protection
            }
            .adding("Write the path out.");
        }
        if self.access == FileAccess::Read {
            Ruling::HARMLESS
        } else {
            Ruling::no_rule(deed)
        }
    }
}

/// Tells the model how to run the same command without the file.
fn with_exclusion(ruling: Ruling, path: &Path, tree: &Tree) -> Ruling {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    // The advice is meant to be pasted into a command, so a name that a shell would act on stays out of it.
    let is_plain = name
        .chars()
        .all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    match tree.exclusion {
        Some(option) if is_plain => ruling.adding(&format!(
            "Leave that file out with {}, or name a folder that does not hold it.",
            option.replace("NAME", &name)
        )),
        _ => ruling.adding("Name only files and folders that do not hold it."),
    }
}
