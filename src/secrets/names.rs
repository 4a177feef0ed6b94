//! What the name of a variable, of a setting or of a file says about what it holds.

use crate::text::is_among;

const SECRET_WORDS: &str =
    "APIKEY AUTH AUTHORIZATION AUTHTOKEN CREDENTIAL CREDENTIALS KEY KEYS PASS PAT PW TOKEN WEBHOOK";
/// These count inside a word too, as in `PGPASSWORD`.
const SECRET_FRAGMENTS: &str = "PASSWORD PASSWD PASSPHRASE SECRET SSHPASS _PWD";
/// The values of such settings often mix letters and digits, and also stand in source code.
const PLAIN_WORDS: &str = "ADDR ADDRESS ALGORITHM BACKEND BRANCH BUCKET CLASS CLUSTER CONTEXT DATABASE DB DIR DOMAIN EMAIL ENDPOINT ENGINE \
    ENV FIELD FORMAT HASHER HEADER HOST HOSTNAME IMAGE LOGIN METHOD MODE MODEL MODULE NAME PATH PREFIX PROJECT PROVIDER REGION \
    SCHEME SCOPE SERVER STRATEGY TIMEZONE TYPE TZ USER USERNAME VERSION ZONE";

const ENDINGS_OF_BACKUPS: [&str; 5] = [".bak", ".backup", ".old", ".orig", "~"];

/// Returns a file's name without the ending that marks it as a backup.
pub(crate) fn original_name(name: &str) -> &str {
    ENDINGS_OF_BACKUPS
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .unwrap_or(name)
}

pub(super) fn is_secret_name(name: &str) -> bool {
    let has_word = words_of(name)
        .iter()
        .any(|word| is_among(SECRET_WORDS, word));
    // Git's settings in the environment are called GIT_CONFIG_KEY_0 and so on.
    (names_a_password(name) || has_word) && !name.starts_with("GIT_CONFIG_")
}

/// Such a name is hardly ever given to anything but a secret.
pub(super) fn names_a_password(name: &str) -> bool {
    let capitals = name.to_uppercase();
    SECRET_FRAGMENTS
        .split(' ')
        .any(|part| capitals.contains(part))
}

/// The value of `API_KEY` is a key, and that of `key_bindings` is not. `key` and `auth` alone mean too many things.
pub(super) fn ends_with_secret_word(name: &str) -> bool {
    let is_vague = is_among("auth Auth key Key keys Keys", name);
    !is_vague
        && words_of(name)
            .last()
            .is_some_and(|word| is_among(SECRET_WORDS, word) || names_a_password(word))
}

/// The last word says what the value is, so `AUTH_PROVIDER` is plain and `DB_PASSWORD` is not.
pub(super) fn is_plain_name(name: &str) -> bool {
    words_of(name)
        .last()
        .is_some_and(|word| is_among(PLAIN_WORDS, word))
}

/// Words are told apart as in `API_KEY`, `api-key` and `apiKey`.
fn words_of(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_small_letter = false;
    for letter in name.chars() {
        if follows_small_letter && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_uppercase());
        follows_small_letter = letter.is_lowercase();
    }
    spaced
        .split(|letter: char| !letter.is_alphanumeric())
        .map(str::to_owned)
        .collect()
}
