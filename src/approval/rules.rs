//! Which rule, if any, applies to a call.

use std::path::{Path, PathBuf};

use crate::config::schema::{Pattern, Rule, RuleAction};
use crate::os::paths::{follow_links, normalize};
use crate::wire::tool::{Call, names};

/// Whatever lets one command line run a second command, or touch a file that it does not name as an argument.
const SHELL_SYNTAX: [char; 9] = [';', '&', '|', '<', '>', '`', '$', '(', ')'];

/// The first `deny` rule that matches, else the first `ask`, else the first `allow`.
pub(crate) fn strictest<'a>(rules: &'a [Rule], call: &Call, work_dir: &Path) -> Option<&'a Rule> {
    if rules.is_empty() {
        return None;
    }
    let subjects = subjects(call, work_dir);
    [RuleAction::Deny, RuleAction::Ask, RuleAction::Allow]
        .into_iter()
        .find_map(|action| {
            rules
                .iter()
                .find(|rule| rule.action == action && applies(rule, call, &subjects))
        })
}

/// A command, path or URL in a call's arguments.
struct Subject {
    /// Every way to write it, for `deny` and `ask` rules.
    spellings: Vec<String>,
    /// Those that an `allow` rule may match; none if it must not.
    resolved: Vec<String>,
}

fn applies(rule: &Rule, call: &Call, subjects: &[Subject]) -> bool {
    let is_allow = rule.action == RuleAction::Allow;
    // A regex that gives up counts as whichever answer is stricter.
    let finds = |pattern: &Pattern, text: &str| pattern.regex.is_match(text).unwrap_or(!is_allow);
    if !names(&call.tool).any(|name| finds(&rule.tool, name)) {
        return false;
    }
    // Every subject must pass, or the model could add a harmless `command` to a write.
    match (&rule.input, is_allow) {
        (None, false) => true,
        (None, true) => subjects.iter().all(|subject| !subject.resolved.is_empty()),
        (Some(input), true) => {
            !subjects.is_empty()
                && subjects
                    .iter()
                    .all(|subject| subject.resolved.iter().any(|text| finds(input, text)))
        }
        (Some(input), false) => {
            let spellings = subjects.iter().flat_map(|subject| &subject.spellings);
            spellings
                .chain([&call.summary()])
                .any(|text| finds(input, text))
        }
    }
}

fn subjects(call: &Call, work_dir: &Path) -> Vec<Subject> {
    let subject = |field: &str| {
        let text = call.input[field].as_str()?;
        let chains = || {
            text.trim()
                .contains(|c: char| SHELL_SYNTAX.contains(&c) || (c.is_control() && c != '\t'))
        };
        let spellings = vec![text.to_owned(), text.trim().to_owned()];
        Some(match field {
            "command" if chains() => Subject {
                spellings,
                resolved: Vec::new(),
            },
            "command" | "url" => Subject {
                spellings,
                resolved: vec![text.trim().to_owned()],
            },
            _ => path_subject(text, work_dir),
        })
    };
    ["command", "path", "directory", "url"]
        .into_iter()
        .filter_map(subject)
        .collect()
}

/// A tool's path argument, as the Kimis read it.
pub(super) fn full_path(text: &str, work_dir: &Path) -> PathBuf {
    text.strip_prefix("~/").map_or_else(
        || work_dir.join(text),
        |rest| crate::os::paths::user_home().join(rest),
    )
}

/// The Kimis drop `..` as text, and the kernel does so after following links. `allow` needs both to agree.
fn path_subject(text: &str, work_dir: &Path) -> Subject {
    let path = full_path(text, work_dir);
    let plain = normalize(&path);
    let kernels = follow_links(&path).unwrap_or_else(|| plain.clone());
    let kimis = follow_links(&plain).unwrap_or_else(|| plain.clone());
    let spell = |path: &Path| -> Vec<String> {
        path.strip_prefix(work_dir)
            .into_iter()
            .chain([path])
            .map(|path| path.to_string_lossy().into_owned())
            .collect()
    };
    // A link that is still in the path leads to something that does not exist yet.
    let is_certain = kernels == kimis && !kernels.ancestors().any(Path::is_symlink);
    Subject {
        spellings: [
            vec![text.to_owned()],
            spell(&plain),
            spell(&kernels),
            spell(&kimis),
        ]
        .concat(),
        resolved: if is_certain {
            spell(&kernels)
        } else {
            Vec::new()
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::RuleAction::{Allow, Ask, Deny};
    use super::*;
    use crate::config::Scope;

    const RULES: &str = r#"approvals.rules = [
        { tool = "Shell", input = "git status.*", action = "allow" },
        { tool = "Write", input = "src/.*", action = "allow" },
        { tool = "Shell", input = "--force", action = "ask" },
        { tool = ".*", input = '^\.env', action = "deny" },
    ]"#;

    fn action(tool: &str, input: Value) -> Option<RuleAction> {
        let folder = tempfile::tempdir().unwrap();
        let work_dir = folder.path().canonicalize().unwrap();
        std::fs::create_dir_all(work_dir.join("src/a/b")).unwrap();
        std::os::unix::fs::symlink("src/a/b", work_dir.join("deep")).unwrap();
        std::os::unix::fs::symlink("../new", work_dir.join("src/dangling")).unwrap();
        std::os::unix::fs::symlink(&work_dir, work_dir.join("src/up")).unwrap();
        let parsed =
            crate::config::parse_config(Path::new("config.toml"), RULES, Scope::User, &work_dir);
        let (layer, faults) = (parsed.file, parsed.faults);
        assert_eq!(faults, []);
        strictest(
            &layer.rules,
            &Call {
                id: "c".into(),
                tool: tool.into(),
                input,
            },
            &work_dir,
        )
        .map(|rule| rule.action)
    }

    #[test]
    fn allow_never_covers_a_second_command() {
        assert_eq!(
            action("Shell", json!({"command": "git status -s"})),
            Some(Allow)
        );
        for tail in [
            "; touch x",
            " && touch x",
            " | tee x",
            " & touch x",
            "\ntouch x",
            "\rtouch x",
            " > x",
            " $(touch x)",
            " `touch x`",
            " <(touch x)",
            " ${x@P}",
        ] {
            assert_eq!(
                action("Shell", json!({"command": format!("git status{tail}")})),
                None,
                "{tail}"
            );
        }
        assert_eq!(action("Shell", json!({"command": "echo git status"})), None);
    }

    #[test]
    fn paths_are_resolved_before_they_are_matched() {
        for (path, expected) in [
            ("src/a.rs", Some(Allow)),
            ("./src/x/../a.rs", Some(Allow)),
            ("src/../a.rs", None),
            ("src/up/a.rs", None),
            ("deep/../a.rs", None),
            ("deep/../.env", Some(Deny)),
            ("src/dangling", None),
            ("src/../.env", Some(Deny)),
        ] {
            assert_eq!(
                action("WriteFile", json!({"path": path})),
                expected,
                "{path}"
            );
        }
        assert_eq!(
            action("WriteFile", json!({"path": "a.rs", "command": "src/a"})),
            None
        );
    }

    #[test]
    fn ask_beats_allow_and_tool_names_match_whole() {
        assert_eq!(
            action("Shell", json!({"command": "git status --force"})),
            Some(Ask)
        );
        assert_eq!(action("MyShell", json!({"command": "git status"})), None);
    }
}
