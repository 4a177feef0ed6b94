//! Judging each effect of a call by the rules and presets that are about such effects.

use std::collections::BTreeSet;

use super::command_rules;
use super::file_rules::FileJudge;
use super::hosts::{self, HostVerdict};
use super::rule_set::RuleSet;
use super::ruling::{Ruling, Strictness};
use super::workspace::Workspace;
use crate::call::{Effect, Writing};
use crate::config::Preset;
use crate::config::rule::RuleSubject;

pub(super) struct EffectRuling<'a> {
    pub effect: &'a Effect,
    pub ruling: Ruling,
}

#[derive(Clone)]
pub(super) struct EffectJudge<'a> {
    pub rules: &'a RuleSet,
    pub workspace: &'a Workspace,
    /// The presets that are on, without those from which a rule has exempted these effects.
    pub presets: BTreeSet<Preset>,
    /// That tool needs no approval, so a host that cannot be told would pass unless it is stopped.
    pub is_fetch_tool: bool,
    /// How the program that has these effects writes.
    pub writing: Writing,
}

impl EffectJudge<'_> {
    /// A command is followed in the list by the effects that it has through its arguments.
    pub fn each<'e>(&self, effects: &'e [Effect]) -> Vec<EffectRuling<'e>> {
        let mut judged = Vec::new();
        for effect in effects {
            let ruling = match effect {
                Effect::Exec(exec) => {
                    let command =
                        command_rules::judge(exec, self.rules, &self.presets, self.workspace);
                    judged.push(EffectRuling {
                        effect,
                        ruling: command.ruling,
                    });
                    judged.extend(
                        Self {
                            presets: command.presets,
                            writing: exec.writing,
                            ..self.clone()
                        }
                        .each(&exec.effects),
                    );
                    continue;
                }
                Effect::File(access, files) => FileJudge {
                    rules: self.rules,
                    presets: &self.presets,
                    workspace: self.workspace,
                    access: *access,
                    writing: self.writing,
                }
                .judge(files),
                Effect::Fetch(host) => self.connection(host, effect),
                Effect::Opaque(_) => self.opaque(effect),
                Effect::Unreadable(_) => self.unreadable(effect),
                Effect::Possible(possible) => self.possible(possible),
            };
            judged.push(EffectRuling { effect, ruling });
        }
        judged
    }

    fn connection(&self, host: &str, effect: &Effect) -> Ruling {
        match hosts::judge(host, self.rules, &self.workspace.grants) {
            HostVerdict::Denied(rule) | HostVerdict::Asked { rule, .. } => {
                Ruling::by_rule(rule, &effect.to_string())
            }
            HostVerdict::Allowed(Some(rule)) => Ruling::by_rule(rule, ""),
            HostVerdict::Allowed(None) => Ruling::new(
                Strictness::Allow,
                format!("The host {host} is listed or granted."),
            ),
            HostVerdict::Unlisted => Ruling::no_rule(effect),
        }
    }

    fn opaque(&self, effect: &Effect) -> Ruling {
        match self
            .rules
            .restricting()
            .find(|rule| matches!(rule.subject, RuleSubject::Host(_)))
        {
            Some(rule) if self.is_fetch_tool => Ruling::by_rule(rule, &effect.to_string()),
            _ => Ruling::no_rule(effect),
        }
    }

    /// Such a line could do anything, so the strictest rule of all is taken to match.
    fn unreadable(&self, effect: &Effect) -> Ruling {
        let deed = effect.to_string();
        let by_rule = self
            .rules
            .restricting()
            .find(|rule| rule.tool_subject().is_none())
            .map(|rule| Ruling::by_unchecked_rule(rule, &deed));
        let by_presets = self.presets.iter().filter_map(|preset| {
            let strictness = match preset {
                Preset::ReadOnly => return None,
                Preset::Workspace => Strictness::Ask,
                Preset::Destructive => Strictness::AskPerson,
                Preset::Secrets => Strictness::Deny,
            };
            Some(Ruling::by_unchecked_preset(*preset, strictness, &deed))
        });
        Ruling::strictest(by_rule.into_iter().chain(by_presets))
            .or_stricter(Ruling::no_rule(effect))
    }

    /// A guess can stop a call, but needs no rule to allow it.
    fn possible(&self, effect: &Effect) -> Ruling {
        // Most guessed paths are in no known folder, and that alone is no reason to ask.
        let judge = Self {
            presets: &self.presets - &[Preset::Workspace].into(),
            ..self.clone()
        };
        let rulings = judge
            .each(std::slice::from_ref(effect))
            .into_iter()
            .map(|judged| judged.ruling);
        Ruling::strictest(rulings.filter(|ruling| ruling.strictness >= Strictness::Ask))
    }
}
