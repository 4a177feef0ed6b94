//! Telling what is personal from tools' settings, among the hidden entries of the home folder.

use std::ffi::OsStr;

use crate::text::is_among;

/// These hold browsing, messages, logins, or what was done in other projects. Names are in lower case, with no dot in front.
const PERSONAL: &str = "aider atuin baloo bash_sessions bitcoin bravesoftware claude claude-cli-nodejs claude.json code codex \
    containers continue copilot cursor discord dropbox electrum epiphany evolution falkon geary gemini github-copilot \
    gvfs-metadata jetbrains keyrings kwalletd lesshst librewolf mail maildir mcfly mozilla nvim opencode opera pki \
    qutebrowser qwen recently-used.xbel signal slack steam telegramdesktop thumbnails thunderbird tracker3 var vim \
    viminfo vivaldi vscode-server waterfox wine xsession-errors zen zoxide zsh_sessions";
const PERSONAL_STARTS: [&str; 5] = [
    "chromium",
    "google-chrome",
    "microsoft-edge",
    "trash",
    "1password",
];
/// A browser, or a program that is built on one, keeps its logins beside these.
const PROFILE_MARKS: [&str; 6] = [
    "Local State",
    "Local Storage",
    "Cookies",
    "profiles.ini",
    "logins.json",
    "places.sqlite",
];

/// Whether an entry of the home folder, or of a folder such as `~/.config`, is personal.
pub(super) fn is_personal(name: &OsStr, is_folder: bool) -> bool {
    let lowercase = name.to_string_lossy().to_lowercase();
    let plain = lowercase.trim_start_matches('.');
    is_among(PERSONAL, plain)
        || PERSONAL_STARTS.iter().any(|start| plain.starts_with(start))
        || is_personal_inside(name, is_folder)
}

/// Whether an entry of one tool's own folder is its history or its login.
pub(super) fn is_personal_inside(name: &OsStr, is_folder: bool) -> bool {
    let lowercase = name.to_string_lossy().to_lowercase();
    let words = || lowercase.split(|letter: char| !letter.is_alphabetic());
    if is_folder {
        return is_among("credentials history secrets", &lowercase);
    }
    let is_history =
        |word: &str| word.ends_with("history") || word.ends_with("hist") || word == "histfile";
    words().any(|word| {
        is_history(word)
            || is_among(
                "auth cookie cookies credential credentials secret secrets token tokens",
                word,
            )
    })
}

pub(super) fn marks_a_profile(name: &OsStr) -> bool {
    PROFILE_MARKS.iter().any(|mark| name == *mark)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn histories_logins_and_browsers_are_personal_and_settings_are_not() {
        for name in [
            ".zsh_history",
            ".Rhistory",
            ".histfile",
            ".mozilla",
            "google-chrome-beta",
            "Trash",
            ".api_token",
            "auth.json",
        ] {
            assert!(is_personal(name.as_ref(), false), "{name}");
        }
        for name in [
            ".gitconfig",
            ".rustup",
            "pip",
            "tokenizers",
            "authors.txt",
            ".tool-versions",
        ] {
            assert!(!is_personal(name.as_ref(), false), "{name}");
        }
    }
}
