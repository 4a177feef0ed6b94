//! What would lift a limit, in the words of a hint: a line for the model to run, or config for the user to add.

use std::path::Path;

use super::grantable::grant_for;
use super::limits::Limits;
use super::obstacle::{HostRefusal, Obstacle};
use super::plan::{Cause, Plan};
use crate::config::{Grant, SystemSandbox};

/// A longer line is not repeated in a hint.
const MAX_QUOTED_BYTES: usize = 300;

pub(crate) struct Advice {
    pub limit: String,
    pub grant: Option<Grant>,
    /// Whether a missing path that is to be written would be a file.
    pub(super) is_file: bool,
    /// Whether config can lift the limit, which it cannot under a system policy's sandbox.
    is_configurable: bool,
}

impl Advice {
    pub fn new(limit: String, grant: Option<Grant>, limits: &Limits) -> Self {
        let grant = grant.filter(|grant| limits.policy.honours(grant));
        let is_file = grant
            .as_ref()
            .and_then(Grant::path)
            .is_some_and(|path| path.extension().is_some());
        Self {
            limit,
            grant,
            is_file,
            is_configurable: limits.settings.system == SystemSandbox::Absent,
        }
    }

    /// `line` is that of the command which has met the obstacle.
    pub(super) fn about(obstacle: &Obstacle, limits: &Limits, plan: &Plan, line: &str) -> Self {
        let for_path = |path: &Path, is_write| {
            let exact = grant_for(limits, plan, path, is_write).ok()??;
            let wider = || grant_for(limits, plan, folder_to_open(path, limits)?, is_write).ok()?;
            Some(
                matches!(exact, Grant::Read { .. } | Grant::Write { .. })
                    .then(wider)
                    .flatten()
                    .unwrap_or(exact),
            )
        };
        let grant = match obstacle {
            Obstacle::Hidden(_, Cause::Guard)
            | Obstacle::ReadOnly(_, Cause::Guard | Cause::Control) => None,
            Obstacle::Hidden(path, _) | Obstacle::Unloaded(path) | Obstacle::Scrubbed(path) => {
                for_path(path, path.starts_with("/dev"))
            }
            Obstacle::ReadOnly(path, _) => for_path(path, true),
            Obstacle::Host(refused) if refused.cause == HostRefusal::NotListed => {
                Some(Grant::Host {
                    host: refused.host.clone(),
                })
            }
            Obstacle::Port(port) => Some(Grant::Port { port: *port }),
            Obstacle::NoProxy | Obstacle::Socket(_) | Obstacle::ForeignProgram => {
                Some(Grant::Outside {
                    line: line.trim().into(),
                    folder: "".into(),
                })
            }
            _ => None,
        };
        Self::new(obstacle.to_string(), grant, limits)
    }

    pub fn config(&self) -> Option<String> {
        Some(
            self.grant
                .as_ref()
                .filter(|_| self.is_configurable)?
                .setting()?
                .to_string(),
        )
    }

    /// `asks` says whether a request would be put to a person.
    pub fn text(&self, asks: bool) -> String {
        let by_request = || {
            self.request()
                .filter(|_| asks)
                .map(|how| format!(" If the task needs that, {how}."))
        };
        let by_config = || {
            let setting = self
                .grant
                .as_ref()
                .filter(|_| self.is_configurable)?
                .setting()?;
            let is_secret = matches!(self.grant, Some(Grant::Secret { .. }));
            let wider = if is_secret {
                " Then the model can read that file too."
            } else {
                ""
            };
            Some(format!(
                " To allow it, the user can add `{}` under {}.{wider}",
                setting.lines.join("`, `"),
                setting.table
            ))
        };
        format!(
            "{}{}",
            self.limit,
            by_request().or_else(by_config).unwrap_or_default()
        )
    }

    fn request(&self) -> Option<String> {
        // A backtick would end the quotation, and let the rest of a name pass for our words.
        let quoted = |text: &str| {
            let is_plain = text.len() <= MAX_QUOTED_BYTES
                && !text.contains(|letter: char| letter == '`' || letter.is_control());
            is_plain.then(|| shell_words::quote(text).into_owned())
        };
        let words = match self.grant.as_ref()? {
            Grant::Read { path } | Grant::Secret { path } => {
                format!("read {}", quoted(path.to_str()?)?)
            }
            Grant::Write { path } if self.is_file && !path.exists() => {
                format!("write --file {}", quoted(path.to_str()?)?)
            }
            Grant::Write { path } | Grant::Protected { path } => {
                format!("write {}", quoted(path.to_str()?)?)
            }
            Grant::Port { port } => format!("port {port}"),
            Grant::Outside { line, .. } => match quoted(line) {
                Some(line) => format!("outside {line}"),
                None => {
                    return Some(
                        "run wireward request outside with the whole line in single quotes".into(),
                    );
                }
            },
            _ => return None,
        };
        Some(format!("run `wireward request {words}`"))
    }
}

/// A command that needs one file of a folder usually needs its neighbours too. But it does not need all of `/opt`, or the
/// other projects beside this one.
fn folder_to_open<'a>(path: &'a Path, limits: &Limits) -> Option<&'a Path> {
    let is_narrow = |folder: &&Path| {
        folder.iter().count() > 2
            && !limits.root().starts_with(folder)
            && !folder.starts_with("/dev")
    };
    path.parent().filter(|_| !path.is_dir()).filter(is_narrow)
}
