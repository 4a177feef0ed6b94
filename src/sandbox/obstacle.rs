//! The limits that a command can meet, in the words that the model and the person are told.

use std::fmt;
use std::path::{Path, PathBuf};

use super::plan::{Access, Cause, Plan};
use crate::os::paths::user_home;

/// The processes of one command, with all that it has started.
pub(crate) const MAX_PROCESSES: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Obstacle {
    Hidden(PathBuf, Cause),
    ReadOnly(PathBuf, Cause),
    /// The path is protected, or holds something that is, and so cannot be renamed or removed.
    Fixed(PathBuf),
    Host(RefusedHost),
    /// A service of the machine listens on this port.
    Port(u16),
    /// The command has tried to reach another machine without the proxy.
    NoProxy,
    Socket(PathBuf),
    ForeignProgram,
    Runaway,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RefusedHost {
    pub host: String,
    pub port: u16,
    pub cause: HostRefusal,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum HostRefusal {
    NotListed,
    DeniedByRule,
    LocalAddress,
}

impl Obstacle {
    /// Says what keeps a command from a real path, if anything does.
    pub(super) fn at(plan: &Plan, path: &Path, is_write: bool) -> Option<Self> {
        if plan.is_private(path) {
            return None;
        }
        let cause = plan.cause(path);
        // For a rule or a guard, the hint names all that is protected.
        let whole = match (cause, plan.covering(path)) {
            (Cause::Rule | Cause::Guard | Cause::Control, Some((top, ..))) => top,
            _ => path,
        };
        match (plan.access(path), cause) {
            (Access::Writable, _) => None,
            (Access::Hidden, Cause::Rule | Cause::Guard) => Some(Self::Hidden(whole.into(), cause)),
            _ if is_write => Some(Self::ReadOnly(whole.into(), cause)),
            (Access::Hidden, _) if !path.starts_with("/proc") => {
                Some(Self::Hidden(whole.into(), cause))
            }
            _ => None,
        }
    }
}

/// Commands that could write to the whole home folder could change what the user's shell runs.
pub(super) fn folder_to_open(path: &Path) -> &Path {
    let above = path
        .parent()
        .filter(|folder| !user_home().starts_with(folder) && !path.starts_with("/dev"));
    above.filter(|_| !path.is_dir()).unwrap_or(path)
}

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const OUTSIDE: &str = "the user can add a `command` rule with `sandbox = false`";
        let setting = |key: &str, path: &Path| {
            format!(
                "the user can add `{key} = [{:?}]` under [sandbox]",
                folder_to_open(path)
            )
        };
        match self {
            Self::Hidden(path, Cause::Rule) => write!(
                out,
                "The sandbox hides {}, because a rule or the `secrets` preset denies reading it. If it is the preset, \
                 the user can add an allow rule with `read` and `overrides = \"secrets\"`.",
                path.display()
            ),
            Self::Hidden(path, Cause::Guard) | Self::ReadOnly(path, Cause::Guard) => {
                write!(
                    out,
                    "The sandbox guards {}, which holds wireward's state or Kimi's credentials.",
                    path.display()
                )
            }
            Self::Hidden(path, _) if path.starts_with("/dev") => {
                write!(
                    out,
                    "The sandbox has no device {}. To allow it, {}.",
                    path.display(),
                    setting("write", path)
                )
            }
            Self::Hidden(path, cause) => {
                let why = if *cause == Cause::PrivateHome {
                    "the home folder is private"
                } else {
                    "it has a /tmp and a /run of its own"
                };
                write!(
                    out,
                    "The sandbox does not show {}, because {why}. To show it, {}.",
                    path.display(),
                    setting("read", path)
                )
            }
            Self::ReadOnly(path, Cause::Rule) => write!(
                out,
                "The sandbox keeps {} read-only, because a rule protects it. If the rule only asks, edit it with a file tool.",
                path.display()
            ),
            Self::ReadOnly(path, Cause::Control) => write!(
                out,
                "The sandbox keeps {} read-only, because it decides what git, Kimi or a hook runs. Ask the user to change it.",
                path.display()
            ),
            Self::ReadOnly(path, _) => {
                write!(
                    out,
                    "The sandbox does not let commands write {}. To allow it, {}.",
                    path.display(),
                    setting("write", path)
                )
            }
            Self::Fixed(path) => write!(
                out,
                "In the sandbox, {} cannot be renamed or removed, because it is protected or holds something that is.",
                path.display()
            ),
            Self::Host(RefusedHost { host, cause, .. }) => {
                write!(out, "The sandbox refused a connection to {host}")?;
                match cause {
                    HostRefusal::NotListed => write!(
                        out,
                        ". To allow it, the user can add `hosts = [\"{host}\"]` under [sandbox]."
                    ),
                    HostRefusal::DeniedByRule => write!(out, ", which a `host` rule denies."),
                    HostRefusal::LocalAddress => write!(
                        out,
                        ", which leads to this machine, or to a link-local or metadata address."
                    ),
                }
            }
            Self::Port(port) => write!(
                out,
                "The sandbox has a loopback of its own. To reach the service on the machine's port {port}, the user can add \
                 `ports = [{port}]` under [sandbox]."
            ),
            Self::NoProxy => write!(
                out,
                "The sandbox reaches other machines only through the HTTP proxy in `HTTPS_PROXY`. \
                 For a program that can use none, {OUTSIDE}."
            ),
            Self::Socket(path) => {
                write!(
                    out,
                    "The sandbox does not reach the machine's socket {}. For a program that needs it, {OUTSIDE}.",
                    path.display()
                )
            }
            Self::ForeignProgram => write!(
                out,
                "The sandbox has ended a 32-bit program, as it cannot confine those. To run one, {OUTSIDE}."
            ),
            Self::Runaway => write!(
                out,
                "The sandbox has ended a command that had more than {MAX_PROCESSES} processes."
            ),
        }
    }
}
