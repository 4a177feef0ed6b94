//! The names of the presets. What each one does is in `policy::presets`.

use std::collections::BTreeSet;

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Preset {
    ReadOnly,
    Workspace,
    Secrets,
    Destructive,
}

impl Preset {
    pub const ALL: [Self; 4] = [
        Self::ReadOnly,
        Self::Workspace,
        Self::Secrets,
        Self::Destructive,
    ];

    /// Returns all presets that either file lists. Where neither has the key, those that only restrict are on.
    pub fn merge(
        user: &Option<BTreeSet<Self>>,
        project: &Option<BTreeSet<Self>>,
    ) -> BTreeSet<Self> {
        match (user, project) {
            (None, None) => [Self::Secrets, Self::Destructive].into(),
            _ => user.iter().chain(project).flatten().copied().collect(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Workspace => "workspace",
            Self::Secrets => "secrets",
            Self::Destructive => "destructive",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|preset| preset.name() == name)
    }
}
