//! What the name of a variable or of a setting says about its value.

const SECRET_WORDS: &str = "APIKEY AUTH AUTHTOKEN CREDENTIAL CREDENTIALS KEY PASS PAT TOKEN";
/// These count inside a word too, as in `PGPASSWORD`.
const SECRET_FRAGMENTS: &str = "PASSWORD PASSWD PASSPHRASE SECRET SSHPASS _PWD";
/// The values of such settings often mix letters and digits, and also stand in source code.
const PLAIN_WORDS: &str = "BRANCH BUCKET CLUSTER CONTEXT DIR DOMAIN EMAIL ENDPOINT ENV HOST HOSTNAME IMAGE \
    LOGIN MODEL NAME PATH PROJECT PROVIDER REGION TYPE USER USERNAME VERSION ZONE";

pub(super) fn is_secret_name(name: &str) -> bool {
    let capitals = name.to_uppercase();
    let has_fragment = SECRET_FRAGMENTS
        .split(' ')
        .any(|part| capitals.contains(part));
    // Git's settings in the environment are called GIT_CONFIG_KEY_0 and so on.
    (has_fragment || has_word(name, SECRET_WORDS)) && !name.starts_with("GIT_CONFIG_")
}

pub(super) fn is_plain_name(name: &str) -> bool {
    has_word(name, PLAIN_WORDS)
}

/// Words are told apart as in `API_KEY`, `api-key` and `apiKey`.
fn has_word(name: &str, list: &str) -> bool {
    let mut spaced = String::new();
    let mut follows_small_letter = false;
    for letter in name.chars() {
        if follows_small_letter && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.push(letter.to_ascii_uppercase());
        follows_small_letter = letter.is_lowercase();
    }
    let mut words = spaced.split(|letter: char| !letter.is_alphanumeric());
    words.any(|word| list.split(' ').any(|known| known == word))
}
