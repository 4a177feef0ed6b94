//! The files that the `secrets` preset protects.

use std::path::Path;
use std::sync::LazyLock;

use super::super::rule_set::RuleSet;
use crate::config::PathPatterns;

/// These count wherever they are. A folder called `.env` is a Python environment.
pub(crate) const ANYWHERE: &[&str] = &[
    ".env*",
    "!.env*/",
    "!.env*.{example,sample,template,tmpl,dist,defaults,schema}*",
    "!.env[-_]{example,sample,template}",
    "!.environment*.{yml,yaml}",
    ".dev.vars",
    ".netrc",
    ".git-credentials",
    "id_{rsa,dsa,ecdsa,ed25519}*",
    "!id_*.pub",
    "*.{pem,key,p12,pfx,jks,keystore,ppk}",
    "!{cacert,cert,chain,fullchain,ca,ca-bundle,public}.pem",
    "!*{.pub,-cert,_cert}.pem",
];

/// These count in the home folder.
pub(crate) const IN_HOME: &[&str] = &[
    ".ssh/",
    "!.ssh/{*.pub,config,known_hosts}",
    ".gnupg/",
    ".password-store/",
    ".local/share/keyrings/",
    ".config/git/credentials",
    ".config/gh/hosts.yml",
    ".config/glab-cli/",
    ".aws/",
    "!.aws/config",
    ".azure/",
    ".boto",
    ".s3cfg",
    ".config/gcloud/",
    ".kube/config",
    ".docker/config.json",
    ".config/containers/auth.json",
    ".terraform.d/credentials.tfrc.json",
    ".vault-token",
    ".config/rclone/",
    ".config/sops/",
    ".npmrc",
    ".pypirc",
    ".cargo/credentials*",
    ".gem/credentials",
    ".m2/settings.xml",
    ".pgpass",
    ".my.cnf",
    ".cache/huggingface/token",
    ".claude/.credentials.json",
    ".codex/auth.json",
];

/// Libraries ship keys for their tests, and a process's environment holds the model's key.
const FROM_ROOT: &[&str] = &[
    "!**/{node_modules,site-packages,.cargo/registry}/**",
    "!{etc/ssl/certs,usr}/**/*.pem",
    "proc/**/environ",
    "etc/{shadow,gshadow}",
    "etc/ssh/*_key",
];

pub(in crate::policy) const LISTS: [(&str, &[&str]); 3] =
    [("//**/", ANYWHERE), ("~/", IN_HOME), ("//", FROM_ROOT)];

static PATTERNS: LazyLock<Option<PathPatterns>> = LazyLock::new(|| {
    let lines = LISTS
        .into_iter()
        .flat_map(|(start, list)| list.iter().map(move |pattern| starting_at(start, pattern)));
    PathPatterns::parse(&lines.collect::<Vec<_>>()).ok()
});

pub(in crate::policy) fn patterns() -> Option<&'static PathPatterns> {
    PATTERNS.as_ref()
}

fn starting_at(start: &str, pattern: &str) -> String {
    match pattern.strip_prefix('!') {
        Some(exception) => format!("!{start}{exception}"),
        None => format!("{start}{pattern}"),
    }
}

/// If the lists above ever failed to compile, every path would count as a secret.
pub(in crate::policy) fn is_secret(path: &Path, is_folder: bool, rules: &RuleSet) -> bool {
    // Checkpoints have plain copies from every project, also from those whose policy protects nothing.
    path.starts_with(&rules.checkpoints)
        || rules.kimi_folders.holds_credentials(path)
        || PATTERNS
            .as_ref()
            .is_none_or(|patterns| patterns.contains(path, is_folder, &rules.bases))
}
