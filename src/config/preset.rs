//! The names of the presets. What each one does is in `policy::presets`.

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
