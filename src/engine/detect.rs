//! Finding the Kimi behind a command, and telling the two apart without starting one if possible.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Engine, EngineError, EngineKind};
use crate::config::Home;
use crate::os::files::{entries, first_bytes, read_text, replace_private, sha256};
use crate::os::process;

const PROBE_DEADLINE: Duration = Duration::from_secs(30);
const INSTALL: &str = "Install Kimi Code with `npm install -g @moonshot-ai/kimi-code`, \
    or the Python Kimi with `pip install kimi-cli==1.49.0`, or name yours with --engine-cmd. \
    To try wireward with no model, use --engine script.";
pub(super) const NOTICE_ONLY: &str =
    "kimi-cli 1.52.0 only prints a notice and exits; it cannot run a turn.";

pub(super) fn kimi(kind: EngineKind, command: &str, home: &Home) -> Result<Engine, EngineError> {
    let Some(words) = locate(command, kind == EngineKind::Auto)? else {
        return Ok(Engine::Absent(
            match command.contains(' ') && Path::new(command).is_file() {
                true => format!(
                    "No Kimi was found: --engine-cmd is split at spaces, so write it as \"'{command}'\"."
                ),
                false => {
                    format!(
                        "No Kimi was found: `{command}` is not an executable here, or is wireward itself. {INSTALL}"
                    )
                }
            },
        ));
    };
    let flavour = match (kind, words.iter().find_map(|word| sniff(Path::new(word)))) {
        (_, Some(Flavour::NoticeOnly)) => Flavour::NoticeOnly,
        (EngineKind::KimiCli, _) => Flavour::Cli,
        (EngineKind::KimiCode, _) => Flavour::Code,
        (_, Some(flavour)) => flavour,
        (_, None) => Flavour::of_version(&version(&words, home)),
    };
    Ok(match flavour {
        Flavour::Cli => Engine::KimiCli(words),
        Flavour::Code => Engine::KimiCode(words),
        Flavour::NoticeOnly => Engine::Absent(format!("{NOTICE_ONLY} {INSTALL}")),
        Flavour::Wireward => Engine::Absent(format!(
            "No Kimi was found: `{command}` is wireward itself. {INSTALL}"
        )),
    })
}

/// The command's words, with the first resolved to an executable file.
pub(crate) fn locate(command: &str, skip_self: bool) -> Result<Option<Vec<String>>, EngineError> {
    let bad_command = || EngineError::BadCommand(command.into());
    let mut words = shell_words::split(command).map_err(|_| bad_command())?;
    let program = words.first_mut().ok_or_else(bad_command)?;
    let own = std::env::current_exe().and_then(std::fs::canonicalize).ok();
    let found = which::which_all(&*program)
        .into_iter()
        .flatten()
        .find(|path| !skip_self || path.canonicalize().ok() != own);
    let Some(found) = found else { return Ok(None) };
    *program = found.to_string_lossy().into_owned();
    Ok(Some(words))
}

#[derive(Debug, PartialEq)]
enum Flavour {
    Cli,
    Code,
    NoticeOnly,
    Wireward,
}

impl Flavour {
    /// kimi-cli prints `kimi, version 1.49.0`, and Kimi Code a bare number. Anything else is taken to speak Wire.
    fn of_version(printed: &str) -> Self {
        let is_bare_number = |line: &str| {
            line.starts_with(|c: char| c.is_ascii_digit())
                && line.contains('.')
                && !line.contains(' ')
        };
        match printed {
            _ if printed.starts_with("wireward ") => Self::Wireward,
            _ if printed.contains("version 1.52") => Self::NoticeOnly,
            _ if !printed.contains("kimi, version") && printed.lines().any(is_bare_number) => {
                Self::Code
            }
            _ => Self::Cli,
        }
    }
}

fn sniff(path: &Path) -> Option<Flavour> {
    let path = path.canonicalize().ok().filter(|path| path.is_file())?;
    if path
        .ancestors()
        .any(|folder| folder.ends_with("@moonshot-ai/kimi-code"))
    {
        return Some(Flavour::Code);
    }
    memchr::memmem::find(&first_bytes(&path), b"from kimi_cli.")?;
    // The launcher is the same in every version, so the package beside it has to tell.
    let prefix = path.parent()?.parent()?;
    let mut packages = entries(&prefix.join("lib"))
        .map(|python| python.join("site-packages"))
        .chain([prefix.to_owned()])
        .map(|site| site.join("kimi_cli"));
    let is_notice = packages
        .find(|package| package.is_dir())
        .is_some_and(|package| package.join("deprecation.py").exists());
    Some(if is_notice {
        Flavour::NoticeOnly
    } else {
        Flavour::Cli
    })
}

/// What the command prints for `--version`, asked once for as long as its files stay the same.
fn version(words: &[String], home: &Home) -> String {
    let stamp = |word: &String| {
        std::fs::metadata(word)
            .ok()
            .map(|file| (file.len(), file.modified().ok()))
    };
    let key = sha256(format!(
        "{words:?}{:?}",
        words.iter().map(stamp).collect::<Vec<_>>()
    ));
    let cached: PathBuf = home.cache().join(format!("engine-{}", &key[..32]));
    read_text(&cached).unwrap_or_else(|_| {
        let printed = probe(words).unwrap_or_default();
        if !printed.trim().is_empty() {
            // A cache that cannot be written only costs another probe.
            _ = replace_private(&cached, &printed);
        }
        printed
    })
}

fn probe(words: &[String]) -> Option<String> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).arg("--version");
    // On a thread and runtime of its own, as the caller may or may not be inside one.
    let ask = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .ok()?
            .block_on(process::run(command, b"", PROBE_DEADLINE, &[]))
            .ok()
    };
    let finished = std::thread::scope(|scope| scope.spawn(ask).join().ok())??;
    finished.status?.success().then(|| finished.stdout.text())
}
