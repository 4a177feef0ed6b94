//! What a call will do: the programs that it runs, the files that it touches and the hosts that it reaches.

use std::fmt;
use std::path::{Path, PathBuf};

use super::names;
use super::path::{PathContext, ResolvedPath};
use super::shell::{self, Access, Step, Word};
use super::tool_call::{Operation, ToolCall};

/// A redirect to one of these touches no file.
const STANDARD_STREAMS: [&str; 4] = ["/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr"];

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Effect {
    /// One simple command of a shell line.
    Exec {
        /// The `NAME=value` words that apply to the command.
        assignments: Vec<Word>,
        /// The wrappers that were seen through, outermost first, each with its own arguments.
        wrappers: Vec<Vec<Word>>,
        argv: Vec<Word>,
        /// This is `None` if the line does not tell where the command runs.
        cwd: Option<ResolvedPath>,
    },
    Read(ResolvedPath),
    Write(ResolvedPath),
    /// A connection to a host, whose name is in lower case.
    Fetch(String),
    /// The call does something that cannot be told from its arguments. The string says why.
    Opaque(String),
}

impl fmt::Display for Effect {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Exec {
                assignments,
                wrappers,
                argv,
                cwd,
            } => {
                let joined = |words: &[Word]| {
                    words
                        .iter()
                        .map(Word::to_string)
                        .collect::<Vec<_>>()
                        .join(" ")
                };
                write!(out, "runs `{}`", joined(argv))?;
                if !assignments.is_empty() {
                    write!(out, " with `{}`", joined(assignments))?;
                }
                if !wrappers.is_empty() {
                    write!(out, " through `{}`", joined(&wrappers.concat()))?;
                }
                match cwd {
                    Some(cwd) => write!(out, " in {cwd}"),
                    None => write!(out, " in an unknown folder"),
                }
            }
            Self::Read(path) => write!(out, "reads {path}"),
            Self::Write(path) => write!(out, "writes {path}"),
            Self::Fetch(host) => write!(out, "connects to {host}"),
            Self::Opaque(cause) => write!(out, "does something unknown, as {cause}"),
        }
    }
}

/// Works out a call's effects. It reads links on the disk and may parse a long line, so it can be slow.
pub(crate) fn effects_of(call: &ToolCall, paths: &PathContext) -> Vec<Effect> {
    match call.operation() {
        Operation::Command { line, cwd } => effects_of_line(line, cwd, paths),
        Operation::Write { path, .. } => vec![Effect::Write(paths.file(path))],
        Operation::Edit { path } => {
            let file = paths.file(path);
            vec![Effect::Read(file.clone()), Effect::Write(file)]
        }
        Operation::Read { path } => vec![Effect::Read(paths.file(path))],
        Operation::Glob { path } => vec![Effect::Read(paths.file(path.unwrap_or(".")))],
        Operation::Grep { path } => vec![Effect::Read(paths.grep_target(path.unwrap_or(".")))],
        Operation::Fetch { url } => vec![effect_of_url(url)],
        Operation::Other if !names::is_built_in(&call.tool) => {
            vec![Effect::Opaque("the tool is not built in".into())]
        }
        Operation::Other if names::needs_a_subject(&call.tool) => vec![Effect::Opaque(
            "the call lacks its command, path or URL".into(),
        )],
        // The other built-in tools act only on the conversation and on Kimi's own tasks.
        Operation::Other => Vec::new(),
    }
}

fn effects_of_line(line: &str, cwd: Option<&str>, paths: &PathContext) -> Vec<Effect> {
    let mut start_folders = vec![paths.command_folder(cwd)];
    // Kimi Code runs `cd FOLDER && LINE`. If the `cd` fails, the part after a `;` runs in the work dir.
    if !start_folders[0].is_dir() && start_folders[0] != paths.work_dir {
        start_folders.push(paths.work_dir.clone());
    }
    match shell::parse(line, start_folders) {
        Ok(steps) => steps.into_iter().filter_map(effect_of_step).collect(),
        Err(error) => vec![Effect::Opaque(error.to_string())],
    }
}

fn effect_of_step(step: Step) -> Option<Effect> {
    match step {
        Step::Command(command) => Some(Effect::Exec {
            assignments: command.assignments,
            wrappers: command.wrappers,
            argv: command.argv,
            cwd: command.folder.map(ResolvedPath::of_kernel_path),
        }),
        Step::Redirect {
            access,
            target,
            folder,
        } => effect_of_redirect(access, &target, folder),
        Step::Unknown(cause) => Some(Effect::Opaque(cause.into())),
    }
}

fn effect_of_redirect(access: Access, target: &Word, folder: Option<PathBuf>) -> Option<Effect> {
    let Some(target) = target.as_literal() else {
        return Some(Effect::Opaque(
            "the line computes the target of a redirect".into(),
        ));
    };
    let is_descriptor = target
        .strip_prefix("/dev/fd/")
        .is_some_and(|number| number.parse::<u32>().is_ok());
    if is_descriptor || STANDARD_STREAMS.contains(&target) {
        return None;
    }
    // Bash opens a connection for these paths.
    if let Some(address) = target
        .strip_prefix("/dev/tcp/")
        .or(target.strip_prefix("/dev/udp/"))
    {
        let host = address.split('/').next().unwrap_or_default();
        return Some(Effect::Fetch(host.to_lowercase()));
    }
    let path = match folder {
        Some(folder) => folder.join(target),
        None if Path::new(target).is_absolute() => target.into(),
        None => {
            return Some(Effect::Opaque(
                "a redirect starts from an unknown folder".into(),
            ));
        }
    };
    let path = ResolvedPath::of_kernel_path(path);
    Some(match access {
        Access::Read => Effect::Read(path),
        Access::Write => Effect::Write(path),
    })
}

/// The parser is strict, so a URL that two programs might read differently has no known host.
fn effect_of_url(url: &str) -> Effect {
    let without_query = url.split(['?', '#']).next().unwrap_or_default();
    let uri: Option<http::Uri> = without_query.parse().ok();
    let web_uri = uri.filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    match web_uri.as_ref().and_then(http::Uri::host) {
        Some(host) => Effect::Fetch(host.to_lowercase()),
        None => Effect::Opaque("the URL's host cannot be read".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::path::PathStyle::{self, KimiCli, KimiCode};
    use super::*;

    /// Describes the effects of a call in a project that has `src/`, and a link to a file that is missing.
    fn described(style: PathStyle, tool: &str, input: Value) -> String {
        let folder = tempfile::tempdir().unwrap();
        let work_dir = folder.path().canonicalize().unwrap();
        std::fs::create_dir(work_dir.join("src")).unwrap();
        std::os::unix::fs::symlink("deploy/new", work_dir.join("link")).unwrap();
        let paths = PathContext {
            style,
            work_dir: work_dir.clone(),
        };
        let effects = effects_of(&ToolCall::new("c", tool, input), &paths);
        let described: Vec<_> = effects.iter().map(Effect::to_string).collect();
        described
            .join("; ")
            .replace(work_dir.to_str().unwrap(), "/p")
    }

    #[test]
    fn each_tool_has_its_effects() {
        for (tool, input, expected) in [
            ("Write", json!({"path": "link"}), "writes /p/deploy/new"),
            (
                "Edit",
                json!({"path": r"src\a"}),
                "reads /p/src/a; writes /p/src/a",
            ),
            ("Read", json!({"path": "src/../a"}), "reads /p/a"),
            (
                "Glob",
                json!({"pattern": "*", "path": "src"}),
                "reads /p/src",
            ),
            ("Grep", json!({"pattern": "x"}), "reads /p"),
            (
                "FetchURL",
                json!({"url": "https://me@Example.org:8080/a?q=a b"}),
                "connects to example.org",
            ),
            (
                "FetchURL",
                json!({"url": r"https://example.org\@example.com"}),
                "does something unknown, as the URL's host cannot be read",
            ),
            ("TodoList", json!({}), ""),
            (
                "Write",
                json!({"path": 1}),
                "does something unknown, as the call lacks its command, path or URL",
            ),
            (
                "mcp__mine__ping",
                json!({"path": "a"}),
                "does something unknown, as the tool is not built in",
            ),
        ] {
            assert_eq!(described(KimiCode, tool, input), expected, "{tool}");
        }
    }

    #[test]
    fn a_line_has_the_effects_of_its_commands_and_redirects() {
        for (line, expected) in [
            (
                "A=1 timeout 5 ls 'a b' 2>/dev/null",
                "runs `ls 'a b'` with `'A=1'` through `timeout 5` in /p",
            ),
            (
                "cd src && cat <../a >../link",
                "runs `cd src` in /p; reads /p/a; writes /p/deploy/new; runs `cat` in /p/src",
            ),
            ("> /dev/tcp/Example.org/80", "connects to example.org"),
            (
                "> $file",
                "does something unknown, as the line computes the target of a redirect",
            ),
            (
                "cd $d && >a",
                "runs `cd $d` in /p; does something unknown, as a redirect starts from an unknown folder",
            ),
        ] {
            assert_eq!(
                described(KimiCli, "Shell", json!({"command": line})),
                expected
            );
        }
        assert!(
            described(KimiCli, "Shell", json!({"command": "ls 'a"}))
                .contains("not valid shell syntax")
        );
    }

    #[test]
    fn a_command_starts_in_its_cwd_only_where_the_engine_honours_that() {
        let ls_in = |style, cwd| described(style, "Bash", json!({"command": "ls", "cwd": cwd}));
        assert_eq!(ls_in(KimiCode, "src"), "runs `ls` in /p/src");
        assert_eq!(
            ls_in(KimiCode, "gone"),
            "runs `ls` in /p/gone; runs `ls` in /p"
        );
        assert_eq!(ls_in(KimiCli, "src"), "runs `ls` in /p");
    }
}
