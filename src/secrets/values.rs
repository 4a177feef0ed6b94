//! Finding the secret values in a variable or in a file of secrets.
//!
//! Such a file also holds ports, hosts and switches. Masking those would spoil every text that mentions them.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::names::{is_plain_name, is_secret_name};

const MAX_VALUE_BYTES: usize = 8 << 10;
/// A value counts from this length if its name says that it is a secret.
const MIN_NAMED_BYTES: usize = 8;
/// Any other counts from this length if it mixes letters and digits.
const MIN_MIXED_BYTES: usize = 12;
/// A value of this length counts unless it is several words, and so does a mixed run inside a URL.
const MIN_LONG_BYTES: usize = 20;

/// Whether a command in the sandbox must not get this variable, and its value must be masked.
pub(crate) fn is_secret_variable(name: &str, value: &str) -> bool {
    let has_password = |(name, _)| {
        ["password", "pwd"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(name))
    };
    is_secret_name(name)
        || urls_with_password(value).next().is_some()
        || settings_in(value).any(has_password)
}

pub(super) fn values_in_variable(name: &str, value: &str) -> Vec<String> {
    let mut found = Vec::new();
    if is_secret_variable(name, value) {
        add_setting(name, value.trim(), &mut found);
        found.extend(values_in_settings(value));
        value.lines().for_each(|line| add_unnamed(line, &mut found));
    }
    found
}

/// Reads any format that has `NAME=value` or `"name": "value"`, or a secret on a line of its own.
pub(crate) fn values_in_file(path: &Path, text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in text.trim_start_matches('\u{feff}').lines() {
        settings_in(line).for_each(|(name, value)| add_setting(name, value, &mut found));
        add_unnamed(line, &mut found);
        if path.ends_with(".pgpass") {
            let password = line.splitn(5, ':').nth(4);
            add_setting("password", password.unwrap_or_default(), &mut found);
        }
    }
    if path.ends_with(".netrc") {
        let words = Vec::from_iter(text.split_whitespace());
        for pair in words.windows(2).filter(|pair| pair[0] == "password") {
            add_setting("password", value_at_start(pair[1]), &mut found);
        }
    }
    found
}

/// Reads a file that is mostly plain settings. Only what is named as a secret counts there, and a password in a URL.
pub(crate) fn values_in_settings(text: &str) -> Vec<String> {
    let mut found = Vec::new();
    for line in text.lines() {
        for (name, value) in settings_in(line).filter(|(name, _)| is_secret_name(name)) {
            add_setting(name, value, &mut found);
        }
        add_passwords_in_urls(line, &mut found);
    }
    found
}

/// Lists each `name=value`, `name: value` and `<name>value` in a line, also those inside another's value.
pub(super) fn settings_in(line: &str) -> impl Iterator<Item = (&str, &str)> {
    line.match_indices(['=', ':', '>'])
        .filter_map(|(position, sign)| {
            let before = line[..position].trim_end().trim_end_matches(['"', '\'']);
            let name = before.rsplit(|letter| !is_in_names(letter)).next()?;
            let mut value = value_at_start(&line[position + 1..]);
            if sign == ">" {
                before.strip_suffix(name)?.strip_suffix('<')?;
                value = value.split('<').next()?;
            }
            // A URL has a colon after its user and after its host.
            let start = before.strip_suffix(name)?;
            let is_port =
                start.ends_with('@') && value.starts_with(|letter: char| letter.is_ascii_digit());
            let is_in_url = sign == ":" && (is_port || start.ends_with("://"));
            (!name.is_empty() && !is_in_url).then_some((name, value))
        })
}

fn is_in_names(letter: char) -> bool {
    letter.is_alphanumeric() || "_-.".contains(letter)
}

/// Returns the value without its quotes, or else without a comment after it.
pub(super) fn value_at_start(text: &str) -> &str {
    let text = text[..text.floor_char_boundary(MAX_VALUE_BYTES)].trim_start();
    let Some(quote @ ('"' | '\'')) = text.chars().next() else {
        let comment = memchr::memchr_iter(b'#', text.as_bytes())
            .find(|position| text[..*position].ends_with(' '));
        return text[..comment.unwrap_or(text.len())].trim_end();
    };
    let mut ends = text
        .match_indices(quote)
        .skip(1)
        .map(|(position, _)| position);
    let end = ends.find(|end| !text[..*end].ends_with('\\'));
    &text[1..end.unwrap_or(text.len())]
}

fn add_setting(name: &str, value: &str, found: &mut Vec<String>) {
    if is_plain_name(name) {
        return;
    }
    if !is_secret_name(name) {
        found.extend(is_token(value).then(|| value.to_owned()));
        return;
    }
    // A password in a connection string ends where the next setting starts, and a value may be a list of keys.
    let first = value
        .split([';', '&', ' ', '"'])
        .next()
        .filter(|first| !is_identifier(first));
    let readings = [value, &value.replace("\\\"", "\"")]
        .map(str::to_owned)
        .into_iter();
    let parts = first.into_iter().chain(value.split(',')).map(str::to_owned);
    found.extend(
        readings
            .chain(parts)
            .filter(|one| is_more_than_a_word(one) && !is_address(one)),
    );
}

/// Adds what is a secret by its form alone.
fn add_unnamed(line: &str, found: &mut Vec<String>) {
    let line = line.trim();
    let is_setting = line.trim_end_matches('=').contains(['=', ':', '[']);
    if !is_setting && is_mixed(line) && is_token(line) {
        found.push(line.to_owned());
    }
    let runs = line.split(|letter: char| !letter.is_ascii_alphanumeric());
    let random_runs = runs.filter(|run| run.len() >= MIN_LONG_BYTES && is_mixed(run));
    found.extend(random_runs.map(str::to_owned));
    add_passwords_in_urls(line, found);
}

fn add_passwords_in_urls(line: &str, found: &mut Vec<String>) {
    // Go's driver for MySQL takes `user:password@tcp(host)`, with no scheme.
    let line = if line.contains("@tcp(") {
        &format!("://{}", line.replace(['=', '"'], "://"))
    } else {
        line
    };
    for (login, password) in urls_with_password(line) {
        if is_more_than_a_word(password) {
            found.push(password.to_owned());
            found.push(percent_decode_str(password).decode_utf8_lossy().into());
        } else if login.len() >= MIN_NAMED_BYTES {
            found.push(login.to_owned());
        }
    }
}

/// Lists the `user:password@` and the password of each URL that has one.
pub(super) fn urls_with_password(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(['/', ' ', '"']).next()?;
        let login = &authority[..=authority.rfind('@')?];
        let user = &login[..login.len() - 1];
        // A token may stand in place of both.
        let as_token =
            (user.len() >= MIN_LONG_BYTES && is_mixed(user) && !user.contains(['.', '%']))
                .then_some(user);
        let password = user
            .split_once(':')
            .map(|(_, password)| password)
            .or(as_token)?;
        (!password.is_empty()).then_some((login, password))
    })
}

/// Whether a value that has a secret name looks the part too. Much that is no secret is called `key`.
pub(super) fn looks_secret(name: &str, value: &str) -> bool {
    let value = ["Basic ", "Bearer ", "token ", "Token "]
        .iter()
        .find_map(|scheme| value.strip_prefix(scheme))
        .unwrap_or(value);
    let is_one_word =
        !value.contains(' ') && !value.starts_with(['<', '[']) && !value.starts_with("${");
    is_one_word
        && if name.eq_ignore_ascii_case("key") {
            value.len() >= MIN_LONG_BYTES && is_token(value) && is_mixed(value)
        } else {
            is_more_than_a_word(value)
        }
}

/// A password such as `postgres`, or a key such as `session_id`, is also a word of the project.
fn is_more_than_a_word(value: &str) -> bool {
    let is_number = value.bytes().all(|byte| byte.is_ascii_digit());
    let is_lower_or_upper =
        !value.contains(char::is_uppercase) || !value.contains(char::is_lowercase);
    let is_word = is_identifier(value) && is_lower_or_upper;
    value.len()
        >= if is_word || is_number {
            MIN_MIXED_BYTES
        } else {
            MIN_NAMED_BYTES
        }
}

fn is_identifier(value: &str) -> bool {
    value
        .chars()
        .all(|letter| letter.is_alphabetic() || "_-./".contains(letter))
}

pub(super) fn is_token(value: &str) -> bool {
    let least = if is_mixed(value) {
        MIN_MIXED_BYTES
    } else {
        MIN_LONG_BYTES
    };
    let is_several_words = is_identifier(value) && !value.chars().all(char::is_alphabetic);
    value.len() >= least
        && !value.contains([' ', ',', '"'])
        && !is_several_words
        && !is_address(value)
}

/// Whether a value has a long run of letters and digits, as a token has and a name such as `1password-cli` has not.
pub(super) fn has_random_letters(value: &str) -> bool {
    let mut runs = value.split(|letter: char| !letter.is_ascii_alphanumeric());
    runs.any(|run| run.len() >= MIN_MIXED_BYTES && is_mixed(run))
}

fn is_mixed(value: &str) -> bool {
    value.contains(|letter: char| letter.is_ascii_digit()) && value.contains(char::is_alphabetic)
}

fn is_address(value: &str) -> bool {
    is_path(value) || value.contains("://") || value.starts_with("${")
}

/// A key in base 64 may start with a slash too, but it is unlikely to lack capitals or to start with a real folder.
pub(super) fn is_path(value: &str) -> bool {
    let top = Path::new(value)
        .ancestors()
        .filter(|folder| folder.file_name().is_some())
        .last();
    let is_absolute = value.starts_with('/')
        && (!value.contains(char::is_uppercase) || top.is_some_and(Path::exists));
    is_absolute
        || ["./", "../", "~/"]
            .iter()
            .any(|start| value.starts_with(start))
}
