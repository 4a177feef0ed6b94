//! The line `wireward request …`, by which the model asks to have a limit of the sandbox lifted. It is never run.

use std::path::{Path, PathBuf};

use super::analysis::effects_of;
use super::effect::{Effect, Exec};
use super::path::{PathContext, ResolvedPath};
use super::programs::base_name;
use super::tool_call::ToolCall;

#[derive(Debug, PartialEq)]
pub(crate) struct LimitRequest {
    pub wanted: Wanted,
    /// The model's own words.
    pub why: String,
}

/// Each path is absolute, and may still lead through links.
#[derive(Debug, PartialEq)]
pub(crate) enum Wanted {
    Read(PathBuf),
    /// A path that is missing is created on a yes.
    Write {
        path: PathBuf,
        is_file: bool,
    },
    Port(u16),
    Outside {
        line: String,
        folder: PathBuf,
    },
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum BadRequest {
    #[error(
        "`wireward request` must stand alone in its line, with no variable, wildcard, pipe or further command."
    )]
    NotAlone,
    #[error(
        "Write `wireward request read PATH`, `write [--file] PATH`, `port NUMBER` or `outside 'LINE'`, and perhaps `--why TEXT`."
    )]
    Usage,
}

impl LimitRequest {
    /// Returns `None` for any other call.
    pub fn in_call(call: &ToolCall, paths: &PathContext) -> Option<Result<Self, BadRequest>> {
        call.command_line()
            .filter(|line| line.contains("request"))?;
        let mut effects = effects_of(call, paths);
        // Models put a `cd` before most lines.
        effects.retain(|effect| !matches!(effect, Effect::Exec(exec) if exec.argv.first().is_some_and(|word| word.text == "cd")));
        let request = effects.iter().find_map(|effect| match effect {
            Effect::Exec(exec) if is_request(exec) => Some(exec),
            _ => None,
        })?;
        let words: Option<Vec<_>> = request.argv[2..]
            .iter()
            .map(|word| word.as_literal().filter(|_| word.as_pattern().is_none()))
            .collect();
        Some(
            match (words, request.cwd.as_ref().and_then(ResolvedPath::certain)) {
                (Some(words), Some(folder)) if effects.len() == 1 => Self::parse(&words, folder),
                _ => Err(BadRequest::NotAlone),
            },
        )
    }

    fn parse(words: &[&str], folder: &Path) -> Result<Self, BadRequest> {
        let (mut why, mut is_file, mut operands) = ("", false, Vec::new());
        let mut words = words.iter().copied();
        while let Some(word) = words.next() {
            match word.split_once('=').unwrap_or((word, "")) {
                ("--why", "") => why = words.next().ok_or(BadRequest::Usage)?,
                ("--why", text) => why = text,
                ("--file", "") => is_file = true,
                _ => operands.push(word),
            }
        }
        let wanted = match operands[..] {
            [_, ""] => return Err(BadRequest::Usage),
            ["read", path] => Wanted::Read(folder.join(path)),
            ["write", path] => Wanted::Write {
                path: folder.join(path),
                is_file,
            },
            ["port", number] => Wanted::Port(
                number
                    .parse()
                    .ok()
                    .filter(|port| *port > 0)
                    .ok_or(BadRequest::Usage)?,
            ),
            ["outside", line] => Wanted::Outside {
                line: line.trim().into(),
                folder: folder.into(),
            },
            _ => return Err(BadRequest::Usage),
        };
        Ok(Self {
            wanted,
            why: why.into(),
        })
    }
}

fn is_request(exec: &Exec) -> bool {
    let wants_help = exec.argv.iter().any(|word| word.text == "--help");
    matches!(&exec.argv[..], [program, first, ..] if base_name(program) == "wireward" && first.text == "request")
        && !wants_help
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::call::PathStyle;

    fn read(line: &str) -> Option<Result<Wanted, BadRequest>> {
        let paths = PathContext {
            style: PathStyle::Any,
            work_dir: "/".into(),
        };
        Some(LimitRequest::in_call(&ToolCall::shell(line), &paths)?.map(|request| request.wanted))
    }

    #[test]
    fn only_a_line_that_is_one_request_is_taken_for_it() {
        let outside = Wanted::Outside {
            line: "docker ps | wc -l".into(),
            folder: "/".into(),
        };
        for (line, wanted) in [
            (
                "cd /usr && wireward request read a --why 'b c' 2>&1",
                Ok(Wanted::Read("/usr/a".into())),
            ),
            (
                "/opt/wireward request write --file '/a b'",
                Ok(Wanted::Write {
                    path: "/a b".into(),
                    is_file: true,
                }),
            ),
            ("wireward request --why=a=b port 80", Ok(Wanted::Port(80))),
            ("wireward request outside 'docker ps | wc -l'", Ok(outside)),
            ("wireward request port 0", Err(BadRequest::Usage)),
            ("wireward request outside docker ps", Err(BadRequest::Usage)),
            ("wireward request read ''", Err(BadRequest::Usage)),
            (
                "wireward request port 80 && make",
                Err(BadRequest::NotAlone),
            ),
            ("wireward request read $(pwd)", Err(BadRequest::NotAlone)),
            ("wireward request read /u*", Err(BadRequest::NotAlone)),
            ("wireward request port 80 > file", Err(BadRequest::NotAlone)),
        ] {
            assert_eq!(read(line), Some(wanted), "{line}");
        }
        assert_eq!(read("echo wireward request port 80"), None);
    }
}
