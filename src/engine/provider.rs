//! Which kind of provider serves the model, as Kimi's own config says.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;

use super::flags::KimiFlags;
use crate::os::files::read_text;

#[derive(Deserialize)]
struct KimiConfig {
    default_model: Option<String>,
    #[serde(default)]
    models: HashMap<String, Model>,
    #[serde(default)]
    providers: HashMap<String, Provider>,
}

#[derive(Deserialize)]
struct Model {
    provider: Option<String>,
}

#[derive(Deserialize)]
struct Provider {
    r#type: Option<String>,
}

impl KimiConfig {
    fn read(kimi_home: &Path, flags: &KimiFlags) -> Option<Self> {
        let file = flags
            .config_file
            .clone()
            .unwrap_or(kimi_home.join("config.toml"));
        let text = flags.config.clone().or_else(|| read_text(&file).ok())?;
        // kimi-cli takes its config as JSON too.
        toml::from_str(&text)
            .ok()
            .or_else(|| serde_json::from_str(&text).ok())
    }
}

pub(super) fn names_a_model(kimi_home: &Path) -> bool {
    KimiConfig::read(kimi_home, &KimiFlags::default())
        .is_some_and(|config| !config.models.is_empty())
}

/// Returns the provider's `type`, such as `kimi` or `anthropic`.
pub(super) fn from_config(kimi_home: &Path, flags: &KimiFlags) -> Option<String> {
    let config = KimiConfig::read(kimi_home, flags)?;
    let model = config
        .models
        .get(flags.model.as_ref().or(config.default_model.as_ref())?)?;
    config
        .providers
        .get(model.provider.as_ref()?)?
        .r#type
        .clone()
}

/// Kimi Code takes a model that the environment defines in place of its config's default.
pub(super) fn from_environment(flags: &KimiFlags) -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    variable("KIMI_MODEL_NAME").filter(|_| flags.model.is_none())?;
    Some(variable("KIMI_MODEL_PROVIDER_TYPE").unwrap_or("kimi".into()))
}
