//! One thing that a person has said yes to, beyond the call at hand.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::files::sha256;

/// This is also the content of a grant's file. Each `path` is real, and each `folder` starts at the project's root.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Grant {
    Host {
        host: String,
    },
    /// The secrets below the path stay hidden.
    Read {
        path: PathBuf,
    },
    /// Commands may read this one file, and the model's own tools may not.
    Secret {
        path: PathBuf,
    },
    Write {
        path: PathBuf,
    },
    /// A rule asks before this path is written, so a yes holds only once.
    Protected {
        path: PathBuf,
    },
    Port {
        port: u16,
    },
    Outside {
        line: String,
        folder: PathBuf,
    },
    /// Git may use the user's credentials for these remotes, and to sign. Any yes lasts for the session at least.
    Remotes {
        urls: Vec<String>,
    },
    /// One git command may make one change that it was stopped at.
    GitChange {
        line: String,
        change: String,
    },
    /// One push may drop these commits. With `None`, a person has approved the next command for its forced push.
    DropCommits {
        what: Option<String>,
    },
    /// A program with its subcommand needs no approval.
    Command {
        words: Vec<String>,
    },
    /// This very line needs no approval.
    Line {
        line: String,
        folder: PathBuf,
    },
    /// An MCP tool, or a client's, needs no approval.
    Tool {
        name: String,
    },
}

/// The lines of config that would allow what a grant does.
pub(crate) struct Setting {
    pub table: &'static str,
    pub lines: Vec<String>,
}

impl Grant {
    pub fn id(&self) -> String {
        sha256(serde_json::to_vec(self).unwrap_or_default())[..12].into()
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Read { path }
            | Self::Secret { path }
            | Self::Write { path }
            | Self::Protected { path } => Some(path),
            _ => None,
        }
    }

    /// Whether it opens the sandbox, and does not only spare a question.
    pub fn lifts_a_limit(&self) -> bool {
        !matches!(
            self,
            Self::Command { .. } | Self::Line { .. } | Self::Tool { .. }
        )
    }

    pub fn can_last(&self) -> bool {
        !matches!(
            self,
            Self::Protected { .. } | Self::GitChange { .. } | Self::DropCommits { .. }
        )
    }

    pub fn setting(&self) -> Option<Setting> {
        let text = |text: &str| serde_json::Value::from(text).to_string();
        let list = |key: &str, value: String| ("[sandbox]", vec![format!("{key} = [{value}]")]);
        let rule = |subject: String, action: &str, more: &str| {
            (
                "[[approvals.rules]]",
                vec![subject, format!("action = {action:?}"), more.into()],
            )
        };
        let (table, lines) = match self {
            Self::Host { host } => list("hosts", text(host)),
            Self::Read { path } => list("read", text(path.to_str()?)),
            Self::Write { path } => list("write", text(path.to_str()?)),
            Self::Port { port } => list("ports", port.to_string()),
            Self::Secret { path } => rule(
                format!("read = {}", text(&format!("/{}", path.to_str()?))),
                "allow",
                "overrides = \"secrets\"",
            ),
            Self::Outside { .. } => rule("command = \"PROGRAM\"".into(), "ask", "sandbox = false"),
            _ => return None,
        };
        Some(Setting { table, lines })
    }
}

/// This reads on from "The agent may".
impl fmt::Display for Grant {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let place = |folder: &Path| {
            if folder == Path::new("") {
                String::new()
            } else {
                format!(" in {}", folder.display())
            }
        };
        match self {
            Self::Host { host } => write!(out, "connect to {host}"),
            Self::Read { path } => write!(out, "read {}", path.display()),
            Self::Secret { path } => {
                write!(out, "run commands that read the secret {}", path.display())
            }
            Self::Write { path } => write!(out, "write {}", path.display()),
            Self::Protected { path } => write!(out, "change the protected {}", path.display()),
            Self::Port { port } => write!(out, "connect to this machine's port {port}"),
            Self::Outside { line, folder } => write!(
                out,
                "run this line{} outside the sandbox: {line}",
                place(folder)
            ),
            Self::Remotes { urls } if urls.is_empty() => {
                write!(out, "sign commits and tags with your key")
            }
            Self::Remotes { urls } => write!(
                out,
                "sign commits, and fetch and push with your credentials, at {}",
                urls.join(", ")
            ),
            Self::GitChange { line, change } => write!(out, "have `{line}` {change}"),
            Self::DropCommits { what } => write!(
                out,
                "push, and so drop commits: {}",
                what.as_deref().unwrap_or("those that the line drops")
            ),
            Self::Command { words } => write!(
                out,
                "run `{}` with any further arguments",
                shell_words::join(words)
            ),
            Self::Line { line, folder } => write!(out, "run this line{}: {line}", place(folder)),
            Self::Tool { name } => write!(out, "call {name} with any arguments"),
        }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}\n{}", self.table, self.lines.join("\n"))
    }
}
