//! Telling the model and the person which limit a command has met, and what would lift it.
//!
//! The kernel gives a command only an error code, so all but the proxy's refusals are read from its output.

use std::path::{Path, PathBuf};

use tokio::sync::broadcast;

use super::proxy::RefusedHost;
use crate::os::paths::user_home;
use crate::text::one_line;

const READ_ONLY: [&str; 3] = ["read-only file system", "erofs", "resource busy"];
const DENIED: [&str; 6] = [
    "permission denied",
    "eacces",
    "no such file",
    "enoent",
    "unsupported file type",
    "can only add regular files",
];
const NO_NETWORK: [&str; 6] = [
    "could not resolve host",
    "name resolution",
    "network is unreachable",
    "eai_again",
    "enetunreach",
    "name or service not known",
];
const NO_PORT: [&str; 4] = [
    "connection refused",
    "econnrefused",
    "couldn't connect to server",
    "could not connect to server",
];
const AROUND_PATHS: [char; 7] = ['\'', '"', '`', '‘', '’', ' ', ':'];
const MAX_HINTS: usize = 4;

pub(crate) struct Hints {
    pub(super) hidden: Vec<PathBuf>,
    /// The read-only paths inside writable folders.
    pub(super) protected: Vec<PathBuf>,
    pub(super) refusals: broadcast::Receiver<RefusedHost>,
}

impl Hints {
    /// How much of the end of a command's output is looked at.
    pub const OUTPUT_BYTES: usize = 8 << 10;

    /// Returns the lines to add to the output. There are none unless the command has probably met a limit.
    pub fn explain(&mut self, output: &str, has_failed: bool) -> String {
        let mut hints = Vec::new();
        while !self.refusals.is_empty() {
            hints.extend(
                self.refusals
                    .try_recv()
                    .ok()
                    .map(|refused| refused.explanation()),
            );
        }
        // A pipeline may succeed although a command in it has failed, so the clear signs count either way.
        hints.extend(
            output
                .lines()
                .filter_map(|line| self.explain_file_error(line)),
        );
        if has_failed && hints.is_empty() {
            hints.extend(
                output
                    .lines()
                    .find_map(explain_connection_error)
                    .map(str::to_owned),
            );
        }
        let mut distinct = Vec::new();
        for hint in hints {
            if !distinct.contains(&hint) && distinct.len() < MAX_HINTS {
                distinct.push(hint);
            }
        }
        distinct
            .iter()
            .map(|hint| format!("\n[wireward] {}\n", one_line(hint)))
            .collect()
    }

    fn explain_file_error(&self, line: &str) -> Option<String> {
        let is_read_only = has_any(line, &READ_ONLY);
        if !is_read_only && !has_any(line, &DENIED) {
            return None;
        }
        if let Some(path) = named_in(line, &self.hidden) {
            return Some(format!(
                "The sandbox hides {}, because a rule denies reading it or it holds credentials. If a preset hides it, the \
                 user can add an allow rule with `read` and `overrides = \"secrets\"`.",
                path.display()
            ));
        }
        if !is_read_only {
            return None;
        }
        if let Some(path) = named_in(line, &self.protected) {
            return Some(format!(
                "The sandbox keeps {} read-only, because a rule protects it or it decides what git, Kimi \
                 or a hook runs. If a rule only asks, edit it with a file tool. Otherwise the user can \
                 add a `command` rule with `sandbox = false`.",
                path.display()
            ));
        }
        if has_any(line, &["resource busy"]) {
            return None;
        }
        let written = line.split(AROUND_PATHS).rfind(|word| word.starts_with('/'));
        let folder = written.map_or("FOLDER".into(), |path| {
            folder_to_suggest(path.as_ref()).to_string_lossy()
        });
        Some(format!(
            "In the sandbox, only the project and /tmp can be written. To allow another folder, \
             the user can add `write = [{folder:?}]` under [sandbox]."
        ))
    }
}

/// Commands that could write to the whole home folder could change what the user's shell runs.
fn folder_to_suggest(written: &Path) -> &Path {
    written
        .parent()
        .filter(|folder| !user_home().starts_with(folder))
        .unwrap_or(written)
}

fn has_any(line: &str, signs: &[&str]) -> bool {
    let line = line.to_lowercase();
    signs.iter().any(|sign| line.contains(sign))
}

/// A message may have a path in full, or as a relative path.
fn named_in<'a>(line: &str, paths: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let words: Vec<_> = line
        .split(AROUND_PATHS)
        .map(|word| Path::new(word.trim_start_matches("../").trim_start_matches("./")))
        .collect();
    paths.iter().find(|path| {
        line.contains(&*path.to_string_lossy())
            || words
                .iter()
                .flat_map(|word| word.ancestors())
                .any(|start| start.file_name().is_some() && path.ends_with(start))
    })
}

fn explain_connection_error(line: &str) -> Option<&'static str> {
    if has_any(line, &NO_NETWORK) {
        Some(
            "The sandbox reaches other machines only through its HTTP proxy. The user can add `hosts = [\"HOST\"]` under \
             [sandbox], or, for a program that uses no proxy, a `command` rule with `sandbox = false`.",
        )
    } else if has_any(line, &NO_PORT) {
        Some(
            "The sandbox has a loopback of its own. To reach a service that runs outside it, the \
             user can add `ports = [PORT]` under [sandbox].",
        )
    } else if has_any(line, &["unix://", ".sock:", ".sock'"]) {
        Some(
            "The sandbox reaches no socket of this machine. For a program that needs one, the user \
             can add a `command` rule with `sandbox = false`.",
        )
    } else {
        None
    }
}
