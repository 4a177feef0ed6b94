//! Finding the Kimi behind a command, and telling the two apart without starting one if possible.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::error::EngineError;
use crate::config::Home;
use crate::os::files::{entries, first_bytes, read_text, replace_private, sha256};
use crate::os::process::output_within;
use crate::text::{clip, one_line};

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
const HOW_TO_INSTALL: &str = "Install Kimi Code with `npm install -g @moonshot-ai/kimi-code`, \
    or the Python Kimi with `pip install kimi-cli==1.49.0`, or name yours with --engine-cmd. \
    To try wireward with no model, use --engine script.";
pub(super) const NOTICE_ONLY: &str =
    "kimi-cli 1.52.0 only prints a notice and exits; it cannot run a turn.";

/// Which engine to use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
#[non_exhaustive]
pub enum EngineKind {
    /// Whichever Kimi the engine command is
    #[default]
    Auto,
    /// The Python Kimi, through `kimi --wire`
    KimiCli,
    /// Today's Kimi Code, through `kimi acp`
    KimiCode,
    /// The built-in stand-in for a model
    Script,
}

/// What the engine command turned out to be. A usable Kimi comes with the words of its command.
#[derive(Debug)]
pub(super) enum Kimi {
    Cli(Vec<String>),
    Code(Vec<String>),
    Absent { advice: String },
}

pub(super) fn find_kimi(kind: EngineKind, command: &str, home: &Home) -> Result<Kimi, EngineError> {
    let Some(words) = locate(command, kind == EngineKind::Auto)? else {
        return Ok(Kimi::Absent {
            advice: advice_for_missing(command),
        });
    };
    let from_files = words
        .iter()
        .find_map(|word| Program::from_file(Path::new(word)));
    let program = match (kind, from_files) {
        (_, Some(Program::NoticeOnly)) => Program::NoticeOnly,
        (EngineKind::KimiCli, _) => Program::KimiCli,
        (EngineKind::KimiCode, _) => Program::KimiCode,
        (_, Some(program)) => program,
        (_, None) => Program::from_version(&cached_version(&words, home).map_err(|cause| {
            EngineError::Probe {
                command: command.into(),
                cause,
            }
        })?),
    };
    Ok(match program {
        Program::KimiCli => Kimi::Cli(words),
        Program::KimiCode => Kimi::Code(words),
        Program::NoticeOnly => Kimi::Absent {
            advice: format!("{NOTICE_ONLY} {HOW_TO_INSTALL}"),
        },
        Program::Wireward => Kimi::Absent {
            advice: format!("No Kimi was found: `{command}` is wireward itself. {HOW_TO_INSTALL}"),
        },
    })
}

fn advice_for_missing(command: &str) -> String {
    if command.contains(' ') && Path::new(command).is_file() {
        format!(
            "No Kimi was found: --engine-cmd is split at spaces, so write it as \"'{command}'\"."
        )
    } else {
        format!(
            "No Kimi was found: `{command}` is not an executable here, or is wireward itself. {HOW_TO_INSTALL}"
        )
    }
}

/// Returns the command's words, with the first resolved to an executable file, if there is one.
///
/// With `skips_wireward`, a `kimi` that is a link to this executable is passed over.
pub(crate) fn locate(
    command: &str,
    skips_wireward: bool,
) -> Result<Option<Vec<String>>, EngineError> {
    let bad_command = || EngineError::BadCommand(command.into());
    let mut words = shell_words::split(command).map_err(|_| bad_command())?;
    let program = words.first_mut().ok_or_else(bad_command)?;
    let own_path = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let mut candidates = which::which_all(program.clone()).into_iter().flatten();
    let Some(path) =
        candidates.find(|path| !skips_wireward || path.canonicalize().ok() != own_path)
    else {
        return Ok(None);
    };
    match path.to_str() {
        Some(text) => *program = text.to_owned(),
        None => {
            return Err(EngineError::PathNotUtf8 {
                what: "the executable",
                path,
            });
        }
    }
    Ok(Some(words))
}

#[derive(Debug, PartialEq)]
enum Program {
    KimiCli,
    KimiCode,
    /// The last release of kimi-cli.
    NoticeOnly,
    Wireward,
}

impl Program {
    /// kimi-cli prints `kimi, version 1.49.0`, and Kimi Code a bare number. Anything else is taken to speak Wire.
    fn from_version(printed: &str) -> Self {
        let is_bare_number = |line: &str| {
            line.starts_with(|first: char| first.is_ascii_digit())
                && line.contains('.')
                && !line.contains(' ')
        };
        if printed.starts_with("wireward ") {
            Self::Wireward
        } else if printed.contains("version 1.52") {
            Self::NoticeOnly
        } else if !printed.contains("kimi, version") && printed.lines().any(is_bare_number) {
            Self::KimiCode
        } else {
            Self::KimiCli
        }
    }

    fn from_file(path: &Path) -> Option<Self> {
        let path = path.canonicalize().ok()?;
        if !path.is_file() {
            return None;
        }
        if path
            .ancestors()
            .any(|folder| folder.ends_with("@moonshot-ai/kimi-code"))
        {
            return Some(Self::KimiCode);
        }
        memchr::memmem::find(&first_bytes(&path), b"from kimi_cli.")?;

        // The launcher is the same in every version, so the package beside it has to tell.
        let prefix = path.parent()?.parent()?;
        let package = entries(&prefix.join("lib"))
            .map(|python| python.join("site-packages"))
            .chain([prefix.to_owned()])
            .map(|site| site.join("kimi_cli"))
            .find(|package| package.is_dir());
        let is_notice_only = package.is_some_and(|package| package.join("deprecation.py").exists());
        Some(if is_notice_only {
            Self::NoticeOnly
        } else {
            Self::KimiCli
        })
    }
}

/// Returns what the command prints for `--version`.
pub(super) fn version(words: &[String]) -> io::Result<String> {
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .arg("--version")
        .stdin(Stdio::null());
    let output = output_within(&mut command, PROBE_TIMEOUT)?;
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    if !output.status.success() {
        let said = one_line(&clip(String::from_utf8_lossy(&output.stderr).trim(), 500));
        return Err(io::Error::other(
            format!("{} {said}", output.status).trim_end(),
        ));
    }
    if printed.trim().is_empty() {
        return Err(io::Error::other("it printed nothing"));
    }
    Ok(printed)
}

/// The command is asked once for as long as its files stay the same.
fn cached_version(words: &[String], home: &Home) -> io::Result<String> {
    let size_and_time = |word: &String| {
        let file = std::fs::metadata(word).ok()?;
        Some((file.len(), file.modified().ok()))
    };
    let stamps: Vec<_> = words.iter().map(size_and_time).collect();
    let key = sha256(format!("{words:?}{stamps:?}"));
    let cache_file = home.cache().join(format!("engine-{}", &key[..32]));
    if let Ok(printed) = read_text(&cache_file) {
        return Ok(printed);
    }
    let printed = version(words)?;
    // A launcher such as `uvx` stays the same when the user replaces a Kimi that cannot be used.
    if !matches!(
        Program::from_version(&printed),
        Program::NoticeOnly | Program::Wireward
    ) {
        // A cache that cannot be written only costs another start of the program.
        _ = replace_private(&cache_file, &printed);
    }
    Ok(printed)
}
