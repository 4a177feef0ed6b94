//! The environment of a confined command.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::LazyLock;

use super::git::relay_programs;
use super::limits::Limits;
use super::plan::TEMP_FOLDER;
use super::tool_folders;
use crate::os::files::read_text;
use crate::secrets::is_secret_variable;
use crate::text::is_among;

const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";

const PROXY_VARIABLES: [&str; 4] = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"];

pub(super) type Environment = BTreeMap<OsString, OsString>;

fn is_kimis(name: &str) -> bool {
    name.starts_with("KIMI_") || name.starts_with("MOONSHOT_")
}

/// Takes the secrets and this machine's proxies out of `given`. `passed` names the secrets that stay.
fn without_secrets(given: Environment, passed: &[String]) -> Environment {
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
        !is_kimis(&name)
            && !holds_model_key
            && !names_a_proxy(&name)
            && (!is_secret_variable(&name, &text(value)) || passed.contains(&name))
    };
    let (mut kept, withheld): (Environment, Environment) = given.into_iter().partition(is_kept);
    // Git refuses to run if a half of one of these pairs is missing.
    for name in withheld.keys().map(|name| text(name)) {
        if let Some(number) = name
            .strip_prefix("GIT_CONFIG_KEY_")
            .or(name.strip_prefix("GIT_CONFIG_VALUE_"))
        {
            kept.insert(
                format!("GIT_CONFIG_KEY_{number}").into(),
                "wireward.withheld".into(),
            );
            kept.insert(format!("GIT_CONFIG_VALUE_{number}").into(), "true".into());
        }
    }
    kept
}

/// An application's own setting, such as `TRUST_PROXY`, is none.
fn names_a_proxy(name: &str) -> bool {
    let name = name.to_lowercase();
    let is_about = |kind: &str| {
        is_among("all ftp no npm_config pip socks yarn", kind)
            || kind.ends_with("http")
            || kind.ends_with("https")
    };
    name.strip_suffix("_proxy").is_some_and(is_about)
}

/// `added` holds what the engine sets for this command.
pub(super) fn for_command(
    limits: &Limits,
    added: &[(String, String)],
    proxy_port: u16,
    has_git_relay: bool,
) -> Environment {
    let added = added
        .iter()
        .map(|(name, value)| (name.into(), value.into()));
    let mut environment = without_secrets(
        std::env::vars_os().chain(added).collect(),
        &limits.settings.env,
    );
    // The folder that the last of these names is not shown.
    for name in limits
        .secret_env
        .iter()
        .map(String::as_str)
        .chain(["XDG_RUNTIME_DIR"])
    {
        environment.remove(OsStr::new(name));
    }
    let mut java = environment
        .get(OsStr::new(JAVA_OPTIONS))
        .map_or(String::new(), |own| format!("{} ", own.display()));
    for scheme in ["http", "https"] {
        java += &format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={proxy_port} ");
    }
    java += "-Daether.connector.http.useSystemProperties=true";
    let mut ours = vec![
        ("TMPDIR", TEMP_FOLDER.to_owned()),
        ("WIREWARD_SANDBOX", "1".into()),
        ("NODE_USE_ENV_PROXY", "1".into()),
        (JAVA_OPTIONS, java),
        // A hard link cannot lead out of a cache's copy, and uv would warn of that at every install.
        ("UV_LINK_MODE", "copy".into()),
        // Looking for an update would be a question about a host, even in `npm test`.
        ("npm_config_update_notifier", "false".into()),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
    ];
    if has_git_relay {
        let settings = environment
            .get(OsStr::new("GIT_CONFIG_PARAMETERS"))
            .map(|own| own.to_string_lossy().into_owned());
        ours.extend(relay_programs::variables(&settings.unwrap_or_default()));
    }
    ours.extend(PROXY_VARIABLES.map(|name| (name, format!("http://127.0.0.1:{proxy_port}"))));
    ours.extend(["no_proxy", "NO_PROXY"].map(|name| (name, "localhost,127.0.0.1,::1".into())));
    environment.extend(
        ours.into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    if let Some(store) = &*PNPM_STORE {
        environment
            .entry("pnpm_config_store_dir".into())
            .or_insert(store.into());
    }
    environment
}

/// For the same reason, pnpm would make a store in the project, which the user's own pnpm then trips over.
/// This is `None` if the user has chosen a store.
static PNPM_STORE: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let names_store = |name| {
        read_text(&tool_folders::config_folder().join(name))
            .is_ok_and(|text| text.contains("store"))
    };
    let home = std::env::var_os("PNPM_HOME")
        .map_or_else(|| tool_folders::data_folder().join("pnpm"), PathBuf::from);
    (!["pnpm/rc", "pnpm/config.yaml"].into_iter().any(names_store)).then(|| home.join("store"))
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_of_gits_is_withheld_as_a_pair() {
        let given = [
            (
                "GIT_CONFIG_KEY_0",
                "url.https://a:secret@example.org.insteadOf",
            ),
            ("GIT_CONFIG_VALUE_0", "a"),
            ("TRUST_PROXY", "1"),
        ];
        let kept = without_secrets(
            given
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            &[],
        );
        assert_eq!(
            Vec::from_iter(kept.into_values()),
            ["wireward.withheld", "true", "1"]
        );
    }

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
