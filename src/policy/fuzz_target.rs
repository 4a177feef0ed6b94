//! What `scripts/fuzz.sh` runs. This exists only in a build for the fuzzer.

use std::path::Path;
use std::sync::LazyLock;

use serde_json::json;

use super::{Policy, Strictness, Workspace};
use crate::call::ToolCall;
use crate::config::{Home, Scope, parse_config};

const CONFIG: &str = r#"
[approvals]
presets = ["read-only", "workspace", "secrets", "destructive"]
rules = [
    { action = "allow", command = ["cargo test", "python -m pytest"] },
    { action = "deny", command = ["git push --force", "tool -fd --mode=a"] },
    { action = "ask", write = "deploy/" },
    { action = "deny", host = "*.example.org" },
]"#;

static PROJECT: LazyLock<(Policy, Workspace)> = LazyLock::new(|| {
    let root = std::env::current_dir().expect("the fuzzer has a folder");
    let file = parse_config(Path::new("config"), CONFIG, Scope::Project, &root).file;
    let home = Home::at(&root.join("state")).expect("the path is absolute");
    let policy = Policy::new(file.rules, file.presets.unwrap_or_default(), &root, &home);
    (policy, Workspace::at(&root))
});

/// Judges a line, and panics if any text can hide a denied command that stands before it.
pub fn judge_line(text: &str) {
    let (policy, workspace) = &*PROJECT;
    let call = ToolCall::shell(&format!("git push -f\n{text}"));
    let ruling = policy.judge(&call, workspace);
    assert_eq!(ruling.strictness, Strictness::Deny, "{ruling:?}");
}
