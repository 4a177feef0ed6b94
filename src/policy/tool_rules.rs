//! The rules with a `tool` and an `input`, which are regexes on a call's text.

use std::cell::LazyCell;
use std::path::Path;

use super::ruling::Ruling;
use super::workspace::Workspace;
use crate::call::{Effect, Operation, ResolvedPath, Subject, ToolCall, names};
use crate::config::Scope;
use crate::config::rule::{Pattern, Rule};

/// With one of these, a line can run a second command or touch a file that is not among its arguments.
const SHELL_SYNTAX: [char; 9] = [';', '&', '|', '<', '>', '`', '$', '(', ')'];

/// A regex can give up on a text, when it has backtracked too often.
type Matched = Result<bool, Box<fancy_regex::Error>>;

/// Lists what each rule with a `tool` makes of the call. A regex can be very slow.
pub(super) fn judge<'a>(
    rules: &'a [Rule],
    call: &ToolCall,
    effects: &LazyCell<Vec<Effect>, impl FnOnce() -> Vec<Effect>>,
    workspace: &Workspace,
) -> Vec<(&'a Rule, Ruling)> {
    let subjects = LazyCell::new(|| call.subjects(&workspace.paths));
    let mut rulings = Vec::new();
    for rule in rules {
        let Some(subject) = rule.tool_subject() else {
            continue;
        };
        let tool_rule = ToolRule {
            tool: &subject.tool,
            input: subject.input.as_ref(),
            base: base_of(rule, workspace),
        };
        if rule.restricts() {
            match restricts(&tool_rule, call, &subjects, workspace) {
                Ok(false) => {}
                Ok(true) => rulings.push((rule, Ruling::by_rule(rule, ""))),
                Err(error) => {
                    let reason = format!(
                        "The rule at {} could not be checked, so it is taken to match. Its regex gave up: {error}.",
                        rule.source
                    );
                    rulings.push((rule, Ruling::new(rule.action.into(), reason)));
                }
            }
        } else if allows(&tool_rule, call, &subjects)
            && runs_only_in_project(call, effects, workspace)
        {
            rulings.push((rule, Ruling::by_rule(rule, "")));
        }
    }
    rulings
}

struct ToolRule<'a> {
    tool: &'a Pattern,
    input: Option<&'a Pattern>,
    /// The folder from which the rule's relative paths start.
    base: &'a Path,
}

/// Whether a `deny` or an `ask` rule matches. One subject is enough, in any spelling.
fn restricts(
    rule: &ToolRule,
    call: &ToolCall,
    subjects: &[Subject],
    workspace: &Workspace,
) -> Matched {
    let mut tool_names = names::names_to_match(&call.tool, &rule.tool.text);
    tool_names.extend(names::qualified_names_in(&rule.tool.text, &call.tool));
    if !matches_any(rule.tool, &tool_names)? {
        return Ok(false);
    }
    let Some(input) = rule.input else {
        return Ok(true);
    };
    let mut texts = Vec::new();
    for subject in subjects {
        match subject {
            Subject::Command(text) | Subject::Url(text) => {
                texts.extend([text, text.trim()].map(str::to_owned))
            }
            Subject::Path {
                as_written,
                resolved,
            } => texts.extend(path_forms(as_written, resolved, rule.base, workspace)),
        }
    }
    if matches!(
        call.operation(),
        Operation::Glob { .. } | Operation::Grep { .. } | Operation::Other
    ) {
        texts.push(call.input.to_string());
    }
    texts.dedup();
    matches_any(input, &texts)
}

/// Whether an `allow` rule matches. Every subject must, or the model could add a harmless `command`
/// argument to a write. A regex that gives up does not match.
fn allows(rule: &ToolRule, call: &ToolCall, subjects: &[Subject]) -> bool {
    let names = names::names_to_match(&call.tool, &rule.tool.text);
    if !matches_any(rule.tool, &names).unwrap_or(false) {
        return false;
    }
    if rule.input.is_some() && subjects.is_empty() {
        return false;
    }
    subjects.iter().all(|subject| {
        let texts = allowable_spellings(subject, rule.base);
        match rule.input {
            Some(input) => matches_any(input, &texts).unwrap_or(false),
            None => !texts.is_empty(),
        }
    })
}

fn matches_any(pattern: &Pattern, texts: &[impl AsRef<str>]) -> Matched {
    for text in texts {
        if pattern.regex.is_match(text.as_ref())? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the folder from which a rule's relative paths start.
fn base_of<'a>(rule: &Rule, workspace: &'a Workspace) -> &'a Path {
    match rule.scope {
        Scope::Project | Scope::System => &workspace.root,
        Scope::User => &workspace.paths.work_dir,
    }
}

/// Lists every way to write a path, before and after links.
fn path_forms(
    as_written: &str,
    resolved: &ResolvedPath,
    base: &Path,
    workspace: &Workspace,
) -> Vec<String> {
    let mut texts = Vec::new();
    // In a session that started in a subfolder, the text `vendor/a` is not the project's `vendor/a`.
    if base == workspace.paths.work_dir
        || as_written.starts_with(['/', '~'])
        || as_written.starts_with("..")
    {
        texts.push(as_written.to_owned());
    }
    for path in resolved.before_links.iter().chain(&resolved.after_links) {
        texts.extend(relative_and_absolute(path, base));
    }
    texts
}

/// Lists the texts of a subject that an `allow` rule may match. There are none if it is in any doubt.
fn allowable_spellings(subject: &Subject, base: &Path) -> Vec<String> {
    let can_chain =
        |letter: char| SHELL_SYNTAX.contains(&letter) || (letter.is_control() && letter != '\t');
    match subject {
        Subject::Command(line) if line.trim().contains(can_chain) => Vec::new(),
        Subject::Command(text) | Subject::Url(text) => vec![text.trim().to_owned()],
        Subject::Path { resolved, .. } => match resolved.certain() {
            Some(path) => relative_and_absolute(path, base),
            None => Vec::new(),
        },
    }
}

fn relative_and_absolute(path: &Path, base: &Path) -> Vec<String> {
    let relative = path.strip_prefix(base).ok();
    let spellings = relative.into_iter().chain([path]);
    Vec::from_iter(spellings.map(|path| path.to_string_lossy().into_owned()))
}

/// A rule that allows a command was written with the project in mind, so it does not hold elsewhere.
fn runs_only_in_project(
    call: &ToolCall,
    effects: &LazyCell<Vec<Effect>, impl FnOnce() -> Vec<Effect>>,
    workspace: &Workspace,
) -> bool {
    let Operation::Command { cwd, .. } = call.operation() else {
        return true;
    };
    let project = std::slice::from_ref(&workspace.root);
    let start = ResolvedPath::of_kernel_path(workspace.paths.command_folder(cwd));
    if !start.is_within(project) {
        return false;
    }
    // A wrapper can move the command too, as `env -C` does.
    effects.iter().all(|effect| match effect {
        Effect::Exec(exec) => exec.cwd.as_ref().is_some_and(|cwd| cwd.is_within(project)),
        Effect::Opaque(_) | Effect::Unreadable(_) => false,
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use serde_json::{Value, json};

    use super::super::Policy;
    use super::super::ruling::Strictness::{self, Allow, Ask, Deny};
    use super::*;
    use crate::call::{PathContext, PathStyle};
    use crate::config::{Home, parse_config};

    const RULES: &str = r#"approvals.rules = [
        { tool = "Shell", input = "git status.*", action = "allow" },
        { tool = "Shell", input = "env .*", action = "allow" },
        { tool = "Write", input = "src/.*", action = "allow" },
        { tool = "Shell", input = "--force", action = "ask" },
        { tool = ".*", input = '^\.env', action = "deny" },
    ]"#;

    /// A project with some links in it, and a session that starts in one of its folders.
    struct Setting {
        rules: &'static str,
        scope: Scope,
        style: PathStyle,
        start: &'static str,
    }

    const USUAL: Setting = Setting {
        rules: RULES,
        scope: Scope::Project,
        style: PathStyle::Any,
        start: "",
    };

    impl Setting {
        fn matching(&self, tool: &str, input: Value) -> Option<Ruling> {
            let folder = tempfile::tempdir().unwrap();
            let root = folder.path().canonicalize().unwrap();
            std::fs::create_dir_all(root.join("src/a/b")).unwrap();
            symlink("src/a/b", root.join("deep")).unwrap();
            symlink("../new", root.join("src/dangling")).unwrap();
            symlink("../.env", root.join("src/to-secret")).unwrap();
            symlink("loop", root.join("src/loop")).unwrap();
            symlink(&root, root.join("src/up")).unwrap();
            symlink("/", root.join("out")).unwrap();
            let parsed = parse_config(Path::new("config.toml"), self.rules, self.scope, &root);
            assert_eq!(parsed.faults, []);
            let paths = PathContext {
                style: self.style,
                work_dir: root.join(self.start),
            };
            let workspace = Workspace {
                paths,
                ..Workspace::at(&root)
            };
            let policy = Policy::new(
                parsed.file.rules,
                [].into(),
                &workspace.root,
                &Home::at(folder.path()).unwrap(),
            );
            Some(policy.judge(&ToolCall::new("c", tool, input), &workspace))
                .filter(|ruling| ruling.strictness != Strictness::Harmless)
        }

        fn action(&self, tool: &str, input: Value) -> Option<Strictness> {
            self.matching(tool, input).map(|ruling| ruling.strictness)
        }
    }

    fn action(tool: &str, input: Value) -> Option<Strictness> {
        USUAL.action(tool, input)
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
            ("src/to-secret", Some(Deny)),
            ("src/loop", None),
            (r"src/..\a.rs", None),
            (r"src/..\.env", Some(Deny)),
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

    #[test]
    fn a_command_is_allowed_only_in_the_project() {
        for (cwd, expected) in [
            ("src", Some(Allow)),
            ("src/..", Some(Allow)),
            ("..", None),
            ("/", None),
            ("out", None),
        ] {
            assert_eq!(
                action("Bash", json!({"command": "git status", "cwd": cwd})),
                expected,
                "{cwd}"
            );
            assert_eq!(
                action("Bash", json!({"command": format!("env -C {cwd} ls")})),
                expected,
                "{cwd}"
            );
        }
        assert_eq!(
            action(
                "Bash",
                json!({"command": "git status 'unclosed", "cwd": "/"})
            ),
            None
        );
        assert_eq!(action("Bash", json!({"command": "env -C /et[c] ls"})), None);
        let kimi_cli = Setting {
            style: PathStyle::KimiCli,
            ..USUAL
        };
        assert_eq!(
            kimi_cli.action("Shell", json!({"command": "git status", "cwd": "/"})),
            Some(Allow)
        );
    }

    #[test]
    fn a_projects_paths_start_at_its_root_and_the_users_at_the_work_dir() {
        let project = Setting {
            start: "src/a",
            style: PathStyle::KimiCli,
            ..USUAL
        };
        let user = Setting {
            scope: Scope::User,
            ..project
        };
        for (path, by_project, by_user) in [
            ("../../.env", Some(Deny), None),
            (".env", Some(Allow), Some(Deny)),
            ("../../src/b", Some(Allow), None),
            ("../../b", None, None),
        ] {
            assert_eq!(
                project.action("WriteFile", json!({"path": path})),
                by_project,
                "{path}"
            );
            assert_eq!(
                user.action("WriteFile", json!({"path": path})),
                by_user,
                "{path}"
            );
        }
    }

    #[test]
    fn an_mcp_tool_matches_under_either_kimis_name() {
        let rules = r#"approvals.rules = [
            { tool = "ping", action = "deny" },
            { tool = "mcp__mine__drop|mcp__mine__erase", action = "ask" },
            { tool = "ReadFile|look|mcp__mine__trusted", action = "allow" },
            { tool = "peek|Glob", action = "allow" },
            { tool = "(?!mcp__)own_.*", action = "allow" },
        ]"#;
        for (tool, expected) in [
            ("ping", Some(Deny)),
            ("mcp__mine__ping", Some(Deny)),
            ("mcp__mine__pings", None),
            ("erase", Some(Ask)),
            ("mcp__other__erase", None),
            ("mcp__mine__peek", Some(Allow)),
            ("trusted", None),
            ("mcp__mine__Glob", None),
            ("own_tool", Some(Allow)),
            ("mcp__mine__own_tool", None),
        ] {
            assert_eq!(
                Setting { rules, ..USUAL }.action(tool, json!({})),
                expected,
                "{tool}"
            );
        }
    }

    #[test]
    fn a_regex_that_gives_up_restricts_and_says_so_but_never_allows() {
        let call = || json!({"command": format!("echo {}", "x".repeat(3000))});
        let rules = r#"approvals.rules = [{ tool = "Shell", input = '.*(?<!\.example)\.env', action = "deny" }]"#;
        let denied = Setting { rules, ..USUAL }
            .matching("Shell", call())
            .unwrap();
        assert_eq!(denied.strictness, Deny);
        assert!(
            denied.reason.contains("config.toml:1 could not be checked"),
            "{denied:?}"
        );

        let rules = r#"approvals.rules = [{ tool = "Shell", input = 'echo (x+x+)+(?<!x)y|.*', action = "allow" }]"#;
        assert_eq!(Setting { rules, ..USUAL }.action("Shell", call()), None);
    }
}
