//! Reading tools' files of settings, to decide how each is shown.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::os::files::replace_private;
use crate::os::paths::{canonical_or_same, user_home};
use crate::os::stamps::Stamp;
use crate::sandbox::tool_folders;
use crate::secrets::{Credentials, Evidence, original_name};
use crate::text::is_among;

const ENDINGS: &str = "bash cfg clj cnf conf edn env fish gradle hcl ini json json5 jsonc kts nu properties sbt service sh tfvars toml \
    xml yaml yml zsh";
const ENDINGS_OF_CODE: &str = "c cc cjs cpp el go h java js lua mjs pl py rb rs ts vim";
/// Up to this many levels below the home folder, `config.py` is the user's settings. Deeper down it is a tool's own code.
const MAX_LEVELS_OF_CODE_AS_SETTINGS: usize = 4;
/// A file with one of these in its name is settings, whatever its ending.
const WORDS: [&str; 2] = ["config", "settings"];
/// As for git, a file is binary if it has a zero among this many first bytes.
const BYTES_OF_START: u64 = 8000;
/// A larger script is an installed program, whose built-in keys are no secret of the user's.
const MAX_OWN_SCRIPT_BYTES: u64 = 256 << 10;
/// A scrubbed copy is kept in memory. A larger file with credentials is hidden.
const MAX_SCRUBBED_BYTES: u64 = 1 << 20;
/// A larger text would take too long to check, and is hidden.
const MAX_CHECKED_BYTES: u64 = 32 << 20;
/// Reading less than this again costs less than saving the verdicts.
const BYTES_WORTH_SAVING: u64 = 256 << 10;

/// How a command sees a file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Verdict {
    /// No secret has been found, or the file is binary or an installed program.
    Whole,
    Hidden,
    /// A command sees this text instead.
    Scrubbed(Arc<str>),
}

/// Reads each file once, and again when it has changed.
#[derive(Debug)]
pub(super) struct SettingsFiles {
    verdicts: HashMap<Stamp, Verdict>,
    /// The verdicts are kept here for the next session.
    cache_file: PathBuf,
}

impl SettingsFiles {
    pub fn new(cache_file: PathBuf) -> Self {
        let saved = std::fs::read(&cache_file).unwrap_or_default();
        Self {
            verdicts: postcard::from_bytes(&saved).unwrap_or_default(),
            cache_file,
        }
    }

    /// Lists the files that cannot be shown whole.
    pub fn check(&mut self, paths: Vec<PathBuf>) -> Vec<(PathBuf, Verdict)> {
        let earlier = std::mem::take(&mut self.verdicts);
        let (mut covered, mut bytes_read) = (Vec::new(), 0);
        for path in paths {
            let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else {
                continue;
            };
            let stamp = Stamp::of(&file);
            let verdict = earlier.get(&stamp).cloned().or_else(|| {
                bytes_read += file.len();
                verdict_on(&path).ok()
            });
            if let Some(verdict) = verdict.as_ref().filter(|_| stamp.is_settled()) {
                self.verdicts.insert(stamp, verdict.clone());
            }
            // A file that cannot be read is hidden, and is tried again before the next command.
            match verdict.unwrap_or(Verdict::Hidden) {
                Verdict::Whole => {}
                verdict => covered.push((path, verdict)),
            }
        }
        if bytes_read > BYTES_WORTH_SAVING {
            // Without the cache, the next session only starts more slowly.
            _ = self.save();
        }
        covered
    }

    /// No text of the user's is saved.
    fn save(&self) -> io::Result<()> {
        let mut plain = self.verdicts.clone();
        plain.retain(|_, verdict| !matches!(verdict, Verdict::Scrubbed(_)));
        replace_private(
            &self.cache_file,
            postcard::to_stdvec(&plain).map_err(io::Error::other)?,
        )
    }
}

/// A file with no ending counts too, as a private key or a login often has none.
pub(super) fn may_be_settings(lowercase_name: &str) -> bool {
    let name = original_name(lowercase_name).trim_start_matches('.');
    name.rsplit_once('.')
        .is_none_or(|(_, ending)| is_among(ENDINGS, ending))
        || name.ends_with("rc")
        || WORDS.iter().any(|word| name.contains(word))
}

fn verdict_on(path: &Path) -> io::Result<Verdict> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let metadata = file.metadata()?;
    (&file).take(BYTES_OF_START).read_to_end(&mut bytes)?;
    let is_script = bytes.starts_with(b"#!") && metadata.mode() & 0o111 != 0;
    if bytes.contains(&0) || (is_script && metadata.len() > MAX_OWN_SCRIPT_BYTES) {
        return Ok(Verdict::Whole);
    }
    if metadata.len() > MAX_CHECKED_BYTES {
        return Ok(Verdict::Hidden);
    }
    (&file).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    // One sure secret makes the doubtful ones among settings likely too. Code must stay as it is around a secret.
    let (to_find, to_remove) = if is_code_or_data(path, is_script) {
        (Evidence::Look, Evidence::Look)
    } else {
        (Evidence::Name, Evidence::Weak)
    };
    let credentials = Credentials::find(path, &text);
    Ok(match credentials.has_any(to_find) {
        false => Verdict::Whole,
        true if metadata.len() > MAX_SCRUBBED_BYTES => Verdict::Hidden,
        true => Verdict::Scrubbed(credentials.remove(to_remove).into()),
    })
}

/// In such a file a name like `password` proves nothing, as in the option `--password=*)` of a completion.
fn is_code_or_data(path: &Path, is_script: bool) -> bool {
    let name_of = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let is_completion = path.extension().is_none()
        && (name_of(path).starts_with('_')
            || path
                .parent()
                .is_some_and(|folder| name_of(folder).contains("completion")));
    let is_source = path
        .extension()
        .is_some_and(|ending| is_among(ENDINGS_OF_CODE, &ending.to_string_lossy()))
        && path
            .strip_prefix(canonical_or_same(&user_home()))
            .unwrap_or(path)
            .iter()
            .count()
            > MAX_LEVELS_OF_CODE_AS_SETTINGS;
    tool_folders::is_in_cache_folder(path)
        || is_completion
        || ((is_script || is_source) && !tool_folders::is_in_config_folder(path))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::OpenOptionsExt;
    use std::time::Duration;

    use super::*;

    const LOGIN: &str = "password = quince\n";

    #[test]
    fn settings_are_scrubbed_or_hidden_whatever_their_size_and_programs_stay() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        File::options()
            .create_new(true)
            .write(true)
            .mode(0o700)
            .open(&path)
            .unwrap();
        let lines = |bytes: u64| "#".repeat(bytes as usize) + "\n";
        let (medium, large) = (lines(MAX_SCRUBBED_BYTES / 2), lines(MAX_SCRUBBED_BYTES));
        let token = format!("ghp_{}", "Q7".repeat(18));
        for (text, expected) in [
            (
                format!("{medium}{LOGIN}"),
                Verdict::Scrubbed(format!("{medium}password = \n").into()),
            ),
            (format!("{large}{LOGIN}"), Verdict::Hidden),
            (large, Verdict::Whole),
            (lines(MAX_CHECKED_BYTES), Verdict::Hidden),
            (format!("\0{}", lines(MAX_CHECKED_BYTES)), Verdict::Whole),
            (format!("#!/bin/sh\n{LOGIN}"), Verdict::Whole),
            (
                format!("#!/bin/sh\nA={token}"),
                Verdict::Scrubbed("#!/bin/sh\nA=".into()),
            ),
            (format!("#!/bin/sh\n{medium}A={token}"), Verdict::Whole),
        ] {
            std::fs::write(&path, &text).unwrap();
            assert!(
                verdict_on(&path).unwrap() == expected,
                "{text:.20} {}",
                text.len()
            );
        }
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_that_cannot_be_read_is_hidden() {
        // Even root cannot read the start of this.
        let path = PathBuf::from("/proc/self/mem");
        let folder = tempfile::tempdir().unwrap();
        let covered = SettingsFiles::new(folder.path().join("cache")).check(vec![path.clone()]);
        assert_eq!(covered, [(path, Verdict::Hidden)]);
    }

    #[test]
    fn a_saved_verdict_holds_until_the_file_changes_and_no_text_is_saved() {
        let folder = tempfile::tempdir().unwrap();
        let [cache, data, login] = ["cache", "data", "login"].map(|name| folder.path().join(name));
        std::fs::write(&data, "#".repeat(BYTES_WORTH_SAVING as usize)).unwrap();
        std::fs::write(&login, LOGIN).unwrap();
        // Only a verdict on a settled file is kept.
        std::thread::sleep(Duration::from_millis(60));
        let count_covered = || {
            SettingsFiles::new(cache.clone())
                .check(vec![data.clone(), login.clone()])
                .len()
        };
        assert_eq!(count_covered(), 1);
        assert_eq!(
            Vec::from_iter(SettingsFiles::new(cache.clone()).verdicts.into_values()),
            [Verdict::Whole]
        );
        std::fs::write(&data, LOGIN).unwrap();
        assert_eq!(count_covered(), 2);
    }
}
