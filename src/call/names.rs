//! The names of tools. The two Kimis spell some built-in tools differently, and only Kimi Code puts the
//! server into the name of an MCP tool.

use serde::{Deserialize, Serialize};

pub(crate) const SHELL: &str = "Shell";
pub(crate) const WRITE_FILE: &str = "WriteFile";
pub(crate) const EDIT_FILE: &str = "StrReplaceFile";
pub(crate) const READ_FILE: &str = "ReadFile";
pub(crate) const ASK_USER_QUESTION: &str = "AskUserQuestion";
pub(crate) const ENTER_PLAN_MODE: &str = "EnterPlanMode";
pub(crate) const EXIT_PLAN_MODE: &str = "ExitPlanMode";

pub(crate) const TASK_STOP: &str = "TaskStop";
/// A question at a limit names this in place of a tool, so that no rule of a client's for a tool answers it.
pub(crate) const SANDBOX: &str = "Sandbox";
const MCP_PREFIX: &str = "mcp__";

/// Whose names for tools a hook expects. Kimi Code's are also Claude Code's.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Dialect {
    Wire,
    KimiCode,
}

impl Dialect {
    pub fn name(self) -> &'static str {
        match self {
            Self::Wire => "wire",
            Self::KimiCode => "kimi-code",
        }
    }
}

struct Renamed {
    wire: &'static str,
    kimi_code: &'static str,
}

#[rustfmt::skip]
const RENAMED: [Renamed; 6] = [
    Renamed { wire: SHELL, kimi_code: "Bash" },
    Renamed { wire: WRITE_FILE, kimi_code: "Write" },
    Renamed { wire: EDIT_FILE, kimi_code: "Edit" },
    Renamed { wire: READ_FILE, kimi_code: "Read" },
    Renamed { wire: "SetTodoList", kimi_code: "TodoList" },
    Renamed { wire: "SearchWeb", kimi_code: "WebSearch" },
];

/// Each of Claude Code's tools that has another name on Kimi, with that name.
pub(crate) const OF_CLAUDE_CODE: [(&str, &str); 4] = [
    ("MultiEdit", "Edit"),
    ("Task", "Agent"),
    ("WebFetch", "FetchURL"),
    ("TodoWrite", "TodoList"),
];

/// These tools change nothing outside the conversation. A subagent's own calls are judged one by one.
const READ_ONLY: &[&str] = &[
    READ_FILE,
    "ReadMediaFile",
    "Glob",
    "Grep",
    "SearchWeb",
    "FetchURL",
    "SetTodoList",
    "Think",
    "Agent",
    "AgentSwarm",
    ASK_USER_QUESTION,
    ENTER_PLAN_MODE,
    EXIT_PLAN_MODE,
    "TaskList",
    "TaskOutput",
    "Skill",
    "WaitFor",
    "GetGoal",
    "CronList",
    "SendDMail",
    "NotifyUser",
    "select_tools",
    "TowerInbox",
    "TowerStatus",
];

const OTHERS: &[&str] = &[
    TASK_STOP,
    "CreateGoal",
    "SetGoalBudget",
    "UpdateGoal",
    "CronCreate",
    "CronDelete",
    "TowerFinding",
    "TowerInit",
    "TowerMerge",
    "TowerMission",
    "TowerPlan",
    "TowerReview",
    "TowerSend",
    "TowerSpawn",
    "TowerTeardown",
];

pub(crate) fn renamed_wire_names() -> impl Iterator<Item = &'static str> {
    RENAMED.iter().map(|names| names.wire)
}

pub(crate) fn renamed_kimi_code_names() -> impl Iterator<Item = &'static str> {
    RENAMED.iter().map(|names| names.kimi_code)
}

/// Lists every built-in tool's name, on either Kimi.
pub(crate) fn built_in() -> impl Iterator<Item = &'static str> {
    let renamed = RENAMED
        .iter()
        .flat_map(|names| [names.wire, names.kimi_code]);
    renamed.chain(READ_ONLY.iter().chain(OTHERS).copied())
}

pub(crate) fn is_built_in(name: &str) -> bool {
    built_in().any(|known| known == name)
}

pub(super) fn is_read_only(wire_name: &str) -> bool {
    READ_ONLY.contains(&wire_name)
}

/// Whether kimi-cli would ask for an approval before it runs this tool.
pub(crate) fn needs_approval(wire_name: &str) -> bool {
    matches!(wire_name, SHELL | WRITE_FILE | EDIT_FILE | TASK_STOP) || is_mcp(wire_name)
}

fn is_mcp(name: &str) -> bool {
    name.starts_with(MCP_PREFIX)
}

/// Whether a matcher or a rule speaks of MCP tools by Kimi Code's names for them.
pub(crate) fn mentions_mcp(pattern: &str) -> bool {
    pattern.contains(MCP_PREFIX)
}

pub(crate) fn wire_name(name: &str) -> &str {
    let renamed = RENAMED.iter().find(|names| names.kimi_code == name);
    renamed.map_or(name, |names| names.wire)
}

pub(crate) fn kimis_name_for(claude_code_tool: &str) -> Option<&'static str> {
    let renamed = OF_CLAUDE_CODE
        .iter()
        .find(|(theirs, _)| *theirs == claude_code_tool);
    renamed.map(|(_, ours)| *ours)
}

pub(crate) fn kimi_code_name(name: &str) -> &str {
    aliases(name).last().unwrap_or(name)
}

/// Lists a tool's Wire name, and then Kimi Code's if that differs.
pub(crate) fn aliases(name: &str) -> impl Iterator<Item = &str> {
    let wire = wire_name(name);
    let renamed = RENAMED.iter().find(|names| names.wire == wire);
    std::iter::once(wire).chain(renamed.map(|names| names.kimi_code))
}

/// Lists the names of `tool` on which a rule or a matcher is tried, so that one `pattern` serves both Kimis.
///
/// Kimi Code's `mcp__mine__ping` is also tried as `ping`, which is its name on kimi-cli. That does not
/// apply to a pattern such as `(?!mcp__).*`, which tells the two forms apart on purpose.
pub(crate) fn names_to_match<'a>(tool: &'a str, pattern: &str) -> Vec<&'a str> {
    let mut names: Vec<_> = aliases(tool).collect();
    if let Some(short) = without_server(tool)
        && !mentions_mcp(pattern)
        // An MCP server must not gain what a rule grants to a built-in tool.
        && !is_built_in(short)
    {
        names.push(short);
    }
    names
}

/// Lists the names of the form `mcp__SERVER__tool` that `pattern` spells out.
///
/// kimi-cli does not say which server a tool belongs to. So a guard for `mcp__mine__ping` applies to
/// every `ping` there. An `allow` rule must not use these names.
pub(crate) fn qualified_names_in<'a>(pattern: &'a str, tool: &str) -> Vec<&'a str> {
    if is_built_in(tool) {
        return Vec::new();
    }
    pattern
        .split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter))
        .filter(|word| without_server(word) == Some(tool))
        .collect()
}

/// Whether `name` is one that [`qualified_names_in`] has made up for `tool`.
pub(crate) fn is_guess_at_server(name: &str, tool: &str) -> bool {
    without_server(name) == Some(tool)
}

fn without_server(name: &str) -> Option<&str> {
    let (_server, tool) = name.strip_prefix(MCP_PREFIX)?.split_once("__")?;
    Some(tool)
}

/// Whether a call of this built-in tool says nothing without its command, path or URL.
pub(super) fn needs_a_subject(wire_name: &str) -> bool {
    matches!(
        wire_name,
        SHELL | WRITE_FILE | EDIT_FILE | READ_FILE | "ReadMediaFile" | "FetchURL"
    )
}
