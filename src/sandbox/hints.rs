//! Telling the model which limit a command has met, and where its servers are.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use super::activity::Activity;
use super::advice::Advice;
use super::error_messages::{has_any, obstacle_in};
use super::network::{Network, OpenPort};
use super::obstacle::{HostRefusal, Obstacle};
use super::plan::Mount;
use super::terms::Terms;
use crate::call::{Effect, Exec, PathContext, PathStyle, Role, ToolCall, effects_of};
use crate::config::Grant;
use crate::os::process::shell_exit_code;
use crate::os::threads::lock;
use crate::runlog::entry::SandboxRecord;
use crate::text::one_line;

const NO_NAME: [&str; 6] = [
    "could not resolve host",
    "name resolution",
    "eai_again",
    "name or service not known",
    "unknownhostexception",
    "network is unreachable",
];
/// Of a private index that refuses it, pip says only that the package is not there.
const NO_LOGIN: [&str; 5] = [
    "e401",
    "eneedauth",
    "unauthorized",
    "user for ",
    "no matching distribution",
];
/// Each row has a file of settings, and a part of the name of the programs that keep their logins there.
const LOGIN_FILES: [(&str, &str); 7] = [
    (".npmrc", "npm"),
    (".npmrc", "yarn"),
    (".yarnrc.yml", "yarn"),
    ("gradle.properties", "gradle"),
    ("pip.conf", "pip"),
    ("settings.xml", "mvn"),
    ("uv.toml", "uv"),
];

const MAX_HINTS: usize = 4;
const MAX_ENV_FILES: usize = 2;
/// A shell reports a process that the filter of system calls has ended with this code.
const BAD_SYSTEM_CALL: u8 = 128 + 31;

pub(crate) struct Hints {
    pub(super) terms: Terms,
    pub(super) _open_ports: Vec<Arc<OpenPort>>,

    pub(super) activity: Arc<Activity>,
    pub(super) network: Arc<Network>,
    /// Where the command has started.
    pub(super) folder: PathBuf,
}

impl Hints {
    /// How much of the end of a command's output is looked at.
    pub const OUTPUT_BYTES: usize = 8 << 10;
    /// A server is announced in mid-command once it has lasted this long. A test's own servers rarely do.
    pub const NEWS_INTERVAL: Duration = Duration::from_secs(1);

    pub fn note_runaway(&self) {
        self.activity.meets(Obstacle::Runaway);
    }

    /// Returns the lines to add to the output of a command that still runs.
    pub fn news(&self) -> String {
        as_lines(self.network.servers.take_news(Self::NEWS_INTERVAL))
    }

    /// Puts the questions that the command's git has left behind, and waits for the answers. They stay open if this is dropped.
    pub async fn ask_for_git(&self) {
        for obstacle in self.activity.obstacles() {
            if let Obstacle::GitStopped { what, grant } = &obstacle {
                let outcome = match self
                    .terms
                    .permissions
                    .ask(grant, &self.activity.origin)
                    .await
                {
                    Ok(()) => "The user has approved it. Run the command again, unchanged.".into(),
                    Err(reason) => format!("The user has not approved it. {reason}"),
                };
                self.activity.gets_past(&obstacle);
                self.activity
                    .meets(Obstacle::Git(format!("{what} {}", outcome.trim_end())));
            }
        }
    }

    fn check_repositories(&self) -> impl Iterator<Item = Obstacle> {
        lock(&self.terms.planted)
            .check(&self.terms.limits, &self.terms.plan, false)
            .into_iter()
            .map(Obstacle::planted)
    }

    /// Checks the repositories once more, when the last process of the command has gone.
    pub fn conclude(&self) {
        for obstacle in self.check_repositories() {
            self.terms
                .permissions
                .warn_of(&obstacle, Some(&self.activity.origin));
        }
        self.network.activities.note_checked();
    }

    /// Returns the lines to add at the end. There are none unless the command has met a limit or left a server.
    pub fn explain(&self, output: &str, status: ExitStatus) -> String {
        let seen = self.activity.end();
        let mut obstacles = Vec::from_iter(self.check_repositories().chain(seen.obstacles));
        let outer_writes = Vec::from(seen.outer_writes);
        obstacles.extend(
            self.network
                .unreached_services(&seen.ports)
                .into_iter()
                .map(Obstacle::Port),
        );
        // A pipeline may succeed although a command in it has failed, so the clear signs count either way.
        obstacles.extend(
            output.lines().filter_map(|line| {
                obstacle_in(line, &self.terms.plan, &self.folder, &outer_writes)
            }),
        );
        if !status.success() && obstacles.is_empty() && has_any(output, &NO_NAME) {
            obstacles.push(Obstacle::NoProxy);
        }
        if shell_exit_code(status) == BAD_SYSTEM_CALL
            || (status.signal().is_none() && output.contains("Bad system call"))
        {
            obstacles.push(Obstacle::ForeignProgram);
        }
        let has_failed = status.code().is_some_and(|code| code != 0);
        if has_failed && obstacles.is_empty() && has_any(output, &NO_LOGIN) {
            obstacles.extend(self.scrubbed_login_files().map(Obstacle::Scrubbed));
        }
        if has_failed && obstacles.is_empty() && self.runs_unknown_program() {
            obstacles.extend(
                self.hidden_env_files()
                    .take(MAX_ENV_FILES)
                    .map(Obstacle::Unloaded),
            );
        }
        self.network.servers.refresh();
        as_lines(
            [
                self.advise(&obstacles, &outer_writes),
                self.network.servers.take_news(Duration::ZERO),
            ]
            .concat(),
        )
    }

    /// Words the hints, and logs their limits.
    fn advise(&self, obstacles: &[Obstacle], outer_writes: &[(PathBuf, bool)]) -> Vec<String> {
        let origin = &self.activity.origin;
        let mut told: Vec<Advice> = Vec::new();
        for obstacle in obstacles {
            let mut advice =
                Advice::about(obstacle, &self.terms.limits, &self.terms.plan, &origin.line);
            let is_repeated = told.iter().any(|own| {
                own.limit == advice.limit || (own.grant.is_some() && own.grant == advice.grant)
            });
            let is_guess = matches!(obstacle, Obstacle::Unloaded(_) | Obstacle::Scrubbed(_));
            if is_repeated || (is_guess && advice.grant.is_none()) {
                continue;
            }
            if let Some((_, is_file)) = outer_writes
                .iter()
                .find(|(path, _)| Some(&**path) == advice.grant.as_ref().and_then(Grant::path))
            {
                advice.is_file = *is_file;
            }
            let record = match obstacle {
                _ if is_guess => None,
                // The proxy has logged a refusal already.
                Obstacle::Host(refused) if refused.cause != HostRefusal::Unanswered => None,
                _ => Some(SandboxRecord::LimitMet {
                    limit: advice.limit.clone(),
                    config: advice.config(),
                }),
            };
            record
                .into_iter()
                .for_each(|record| self.terms.permissions.record(record, Some(origin)));
            advice.grant.iter().for_each(|grant| {
                self.terms
                    .permissions
                    .note_hint(grant.clone(), &origin.line)
            });
            told.push(advice);
            if told.len() == MAX_HINTS {
                break;
            }
        }
        told.iter()
            .map(|advice| advice.text(self.terms.permissions.asks()))
            .collect()
    }

    /// Programs such as git and grep load no `.env`, and often fail for reasons of their own.
    fn runs_unknown_program(&self) -> bool {
        let paths = PathContext {
            style: PathStyle::Any,
            work_dir: self.folder.clone(),
        };
        let is_known = |exec: &Exec| {
            exec.role != Role::Unknown
                || exec
                    .argv
                    .first()
                    .is_some_and(|word| ["git", "curl"].contains(&word.text.as_str()))
        };
        let is_unknown = |effect: &Effect| match effect {
            Effect::Exec(exec) => !is_known(exec),
            other => matches!(other, Effect::Opaque(_) | Effect::Unreadable(_)),
        };
        let call = ToolCall::shell(&self.activity.origin.line);
        effects_of(&call, &paths).iter().any(is_unknown)
    }

    /// Lists those of the programs that the command's line names.
    fn scrubbed_login_files(&self) -> impl Iterator<Item = PathBuf> {
        let line = &self.activity.origin.line;
        let is_used = move |path: &Path| {
            LOGIN_FILES
                .iter()
                .any(|(name, program)| path.ends_with(name) && line.contains(program))
        };
        self.terms
            .plan
            .scrubbed_files()
            .filter(move |path| is_used(path))
            .map(Path::to_owned)
    }

    /// Lists those in the project's root, and in the folders where the command has started or that its line names.
    fn hidden_env_files(&self) -> impl Iterator<Item = PathBuf> {
        let is_near = |folder: &Path| {
            let inner = folder
                .strip_prefix(self.terms.limits.root())
                .ok()
                .and_then(Path::to_str);
            folder == self.folder
                || inner.is_some_and(|inner| self.activity.origin.line.contains(inner))
        };
        let masked = self
            .terms
            .plan
            .restrictions()
            .filter(|(_, mount, _)| matches!(mount, Mount::Mask(_)))
            .map(|(path, ..)| path);
        let is_env = |path: &&Path| {
            path.file_name()
                .is_some_and(|name| name == ".env" || name.as_encoded_bytes().starts_with(b".env."))
        };
        masked
            .filter(is_env)
            .filter(move |path| path.parent().is_some_and(is_near))
            .map(Path::to_owned)
    }
}

fn as_lines(hints: Vec<String>) -> String {
    hints
        .iter()
        .map(|hint| format!("\n[wireward] {}\n", one_line(hint)))
        .collect()
}
