//! What the rules and presets make of one effect, or of a whole call.

use crate::config::Preset;
use crate::config::rule::{Rule, RuleAction};

/// These are ordered from the mildest to the strictest, and a call gets the strictest of its effects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Strictness {
    /// No rule objects, and none is needed, as for a plain read.
    Harmless,
    Allow,
    /// No rule objects, and none allows it.
    NoRule,
    /// A computed path may be one that a rule protects, so no rule can allow it.
    UnknownPath,
    /// A computed word may make it something that a rule restricts and that the sandbox does not stop.
    /// Neither a rule, nor the sandbox, nor an approval for the session can allow it.
    Suspect,
    Ask,
    /// A person must be asked, even in chaos mode.
    AskPerson,
    /// Not even a hook may answer in that person's place. A system policy asks so, and so does the sandbox.
    OnlyPerson,
    Deny,
}

impl From<RuleAction> for Strictness {
    fn from(action: RuleAction) -> Self {
        match action {
            RuleAction::Allow => Self::Allow,
            RuleAction::Ask => Self::Ask,
            RuleAction::Deny => Self::Deny,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Ruling {
    pub strictness: Strictness,
    /// What the model and the person are told.
    pub reason: String,
}

impl Ruling {
    pub const HARMLESS: Self = Self {
        strictness: Strictness::Harmless,
        reason: String::new(),
    };

    pub(super) fn new(strictness: Strictness, reason: String) -> Self {
        Self { strictness, reason }
    }

    /// `deed` says what the call does, as in `writes /a`. It may be empty.
    pub(super) fn by_rule(rule: &Rule, deed: &str) -> Self {
        let authority = format!("rule at {}", rule.source);
        let ruling = Self::by(&authority, rule.action.into(), deed);
        match &rule.reason {
            Some(reason) => ruling.adding(reason),
            None => ruling,
        }
    }

    pub(super) fn by_preset(preset: Preset, strictness: Strictness, deed: &str) -> Self {
        Self::by(&format!("`{}` preset", preset.name()), strictness, deed)
    }

    /// The call hides what `rule` is about, so the rule is taken to match.
    pub(super) fn by_unchecked_rule(rule: &Rule, deed: &str) -> Self {
        let source = &rule.source;
        let reason = format!("The rule at {source} cannot be checked: this {deed}.");
        Self::new(rule.action.into(), reason)
    }

    pub(super) fn by_unchecked_preset(preset: Preset, strictness: Strictness, deed: &str) -> Self {
        let name = preset.name();
        let reason = format!("The `{name}` preset cannot be checked: this {deed}.");
        Self::new(strictness, reason)
    }

    fn by(authority: &str, strictness: Strictness, deed: &str) -> Self {
        let start = match strictness {
            Strictness::Deny => format!("Denied by the {authority}"),
            Strictness::Ask | Strictness::AskPerson | Strictness::OnlyPerson => {
                format!("The {authority} asks for approval")
            }
            Strictness::Harmless | Strictness::Allow => format!("Allowed by the {authority}"),
            Strictness::NoRule | Strictness::UnknownPath | Strictness::Suspect => {
                format!("The {authority} may apply")
            }
        };
        match deed {
            "" => Self::new(strictness, format!("{start}.")),
            _ => Self::new(strictness, format!("{start}: this {deed}.")),
        }
    }

    pub(super) fn no_rule(deed: impl std::fmt::Display) -> Self {
        Self::new(
            Strictness::NoRule,
            format!("This {deed}, which no rule allows."),
        )
    }

    pub(super) fn adding(mut self, sentence: &str) -> Self {
        self.reason = format!("{} {sentence}", self.reason);
        self
    }

    /// Of two equally strict rulings, this keeps `self`.
    pub(super) fn or_stricter(self, other: Self) -> Self {
        if other.strictness > self.strictness {
            other
        } else {
            self
        }
    }

    pub(super) fn strictest(rulings: impl IntoIterator<Item = Self>) -> Self {
        rulings.into_iter().fold(Self::HARMLESS, Self::or_stricter)
    }
}
