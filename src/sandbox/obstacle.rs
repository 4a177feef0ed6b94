//! The limits that a command can meet, in the words that the model and the person are told.

use std::fmt;
use std::path::{Path, PathBuf};

use super::plan::{Access, Cause, Plan};
use crate::config::Grant;

/// The processes of one command, with all that it has started.
pub(crate) const MAX_PROCESSES: usize = 2000;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Obstacle {
    Hidden(PathBuf, Cause),
    ReadOnly(PathBuf, Cause),
    /// The command has failed, and might have loaded this hidden `.env`.
    Unloaded(PathBuf),
    /// A registry has refused the command, whose login is in this file of settings.
    Scrubbed(PathBuf),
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
    /// This holds the whole hint.
    Git(String),
    /// A git command has been stopped, and may be run again if a person grants this.
    GitStopped {
        what: String,
        grant: Grant,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct RefusedHost {
    pub host: String,
    pub port: u16,
    pub cause: HostRefusal,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum HostRefusal {
    NotListed,
    /// The command has stopped waiting for the answer.
    Unanswered,
    /// This holds the reason, if one was given.
    NotApproved(String),
    DeniedByRule,
    LocalAddress,
}

impl Obstacle {
    pub(super) fn planted(set_aside: std::io::Result<PathBuf>) -> Self {
        Self::Git(match set_aside {
            Ok(path) => format!(
                "Through {}, the user's own git could have run a program outside the sandbox. It is now called *.set-aside, and what \
                 was harmless in it has been kept.",
                path.display()
            ),
            Err(error) => format!(
                "A command has left a file through which git could run a program, and it cannot be set aside: {error}."
            ),
        })
    }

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

impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Hidden(path, Cause::Rule) => write!(
                out,
                "The sandbox hides {}, because a rule or the `secrets` preset denies reading it.",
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
                write!(out, "The sandbox has no device {}.", path.display())
            }
            Self::Hidden(path, Cause::PrivateHome) => write!(
                out,
                "The sandbox does not show {}, because the home folder is private.",
                path.display()
            ),
            Self::Hidden(path, _) => write!(
                out,
                "The sandbox does not show {}, because it has a /tmp and a /run of its own.",
                path.display()
            ),
            Self::Unloaded(path) => write!(
                out,
                "The command may have failed because it cannot load {}, which the sandbox hides.",
                path.display()
            ),
            Self::Scrubbed(path) => write!(
                out,
                "The command may have failed because the sandbox shows {} without its credentials.",
                path.display()
            ),
            Self::ReadOnly(path, Cause::Rule) => write!(
                out,
                "The sandbox keeps {} read-only, because a rule protects it.",
                path.display()
            ),
            Self::ReadOnly(path, Cause::Control) => write!(
                out,
                "The sandbox keeps {} read-only, because it decides what git, Kimi or a hook runs. Leave that step to the user.",
                path.display()
            ),
            Self::ReadOnly(path, _) => write!(
                out,
                "The sandbox does not let commands write {}.",
                path.display()
            ),
            Self::Fixed(path) => write!(
                out,
                "In the sandbox, {} cannot be renamed or removed, because it is protected or holds something that is.",
                path.display()
            ),
            Self::Host(RefusedHost { host, cause, .. }) => {
                let refused = format!("The sandbox refused a connection to {host}");
                match cause {
                    HostRefusal::NotListed => write!(out, "{refused}."),
                    HostRefusal::Unanswered => write!(
                        out,
                        "The command gave up while the user was asked about {host}. Run it again."
                    ),
                    HostRefusal::NotApproved(reason) => out.write_str(
                        format!("{refused}, which the user has not approved. {reason}").trim_end(),
                    ),
                    HostRefusal::DeniedByRule => {
                        write!(out, "{refused}, which a `host` rule denies.")
                    }
                    HostRefusal::LocalAddress => write!(
                        out,
                        "{refused}, which leads to this machine, or to a link-local or metadata address."
                    ),
                }
            }
            Self::Port(port) => write!(
                out,
                "The sandbox has a loopback of its own, and does not reach the service on the machine's port {port}."
            ),
            Self::NoProxy => write!(
                out,
                "The sandbox reaches other machines only through the HTTP proxy in `HTTPS_PROXY`."
            ),
            Self::Socket(path) => write!(
                out,
                "The sandbox does not reach the machine's socket {}.",
                path.display()
            ),
            Self::Git(hint) => out.write_str(hint),
            Self::GitStopped { what, .. } => write!(
                out,
                "{what} The user is being asked. Run that git command again later."
            ),
            Self::ForeignProgram => write!(
                out,
                "The sandbox has ended a 32-bit program, as it cannot confine those."
            ),
            Self::Runaway => write!(
                out,
                "The sandbox has ended a command that had more than {MAX_PROCESSES} processes."
            ),
        }
    }
}
