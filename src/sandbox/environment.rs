//! The environment of a confined command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use crate::secrets::is_secret_variable;

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

/// These tools fail without a cache that they can write. Each row has a variable, and the cache's usual
/// place in the home folder.
const CACHES: [(&str, &str); 4] = [
    ("npm_config_cache", ".npm"),
    ("GOCACHE", ".cache/go-build"),
    ("PIP_CACHE_DIR", ".cache/pip"),
    ("UV_CACHE_DIR", ".cache/uv"),
];

pub(super) type Environment = BTreeMap<OsString, OsString>;

fn is_kimis(name: &str) -> bool {
    name.starts_with("KIMI_") || name.starts_with("MOONSHOT_")
}

/// Takes the secrets and this machine's proxies out of `given`. `passed` names the secrets that stay.
pub(super) fn without_secrets(given: Environment, passed: &[String]) -> Environment {
    let text = |name: &OsStr| name.to_string_lossy().into_owned();
    let model_keys: Vec<_> = given
        .iter()
        .filter(|(name, value)| {
            is_kimis(&text(name)) && is_secret_variable(&text(name), "") && value.len() >= 8
        })
        .map(|(_, value)| text(value))
        .collect();
    let is_kept = |(name, value): &(OsString, OsString)| {
        let name = text(name);
        let holds_model_key = model_keys.iter().any(|key| text(value).contains(key));
        let is_proxy = name.to_lowercase().ends_with("_proxy");
        !is_kimis(&name)
            && !holds_model_key
            && !is_proxy
            && (!is_secret_variable(&name, &text(value)) || passed.contains(&name))
    };
    given.into_iter().filter(is_kept).collect()
}

pub(super) fn proxy_variables(port: u16) -> Vec<(&'static str, String)> {
    let mut variables: Vec<_> = PROXY_VARIABLES
        .map(|name| (name, format!("http://127.0.0.1:{port}")))
        .into();
    variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name, "localhost,127.0.0.1,::1".into())));
    variables.push(("NODE_USE_ENV_PROXY", "1".into()));
    variables
}

/// Moves each cache that cannot be written where it is into `folder`.
pub(super) fn cache_variables(
    home: &Path,
    folder: &Path,
    is_writable: impl Fn(&Path) -> bool,
) -> Vec<(&'static str, PathBuf)> {
    let place =
        |name: &str, usual: &str| std::env::var_os(name).map_or(home.join(usual), PathBuf::from);
    CACHES
        .into_iter()
        .filter(|(name, usual)| !is_writable(&place(name, usual)))
        .map(|(name, usual)| (name, folder.join(usual)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_models_key_is_removed_under_any_name() {
        let given = [
            ("KIMI_API_KEY", "sk-12345678"),
            ("COPY", "Bearer sk-12345678"),
            ("GH_TOKEN", "a"),
            ("PGPASSWORD", "a"),
            ("MYSQL_PWD", "a"),
            ("DB_PASSWORD", "a"),
            ("all_proxy", "a"),
            ("PATH", "a"),
            ("TOKENIZERS_PARALLELISM", "a"),
            ("GIT_AUTHOR_NAME", "a"),
        ];
        let kept = without_secrets(
            given
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            &["DB_PASSWORD".into(), "KIMI_API_KEY".into()],
        );
        assert_eq!(
            kept.into_keys().collect::<Vec<_>>(),
            [
                "DB_PASSWORD",
                "GIT_AUTHOR_NAME",
                "PATH",
                "TOKENIZERS_PARALLELISM"
            ]
        );
    }
}
