//! Taking the credentials out of a file of settings, and leaving it valid.

use std::ops::Range;

use super::names::{is_plain_name, is_secret_name};
use super::shapes;
use super::values::{settings_in, urls_with_password};

/// Each secret's value becomes empty, and a URL loses its login.
pub(crate) fn without_credentials(text: &str) -> String {
    // A private key spans lines, so the shapes go first.
    let text = without(text, &shapes::find_all(text));
    let mut scrubbed = String::new();
    for line in text.split_inclusive('\n') {
        let named = settings_in(line)
            .map(|(name, value)| {
                (
                    name,
                    value.split_once("; ").map_or(value, |(first, _)| first),
                )
            })
            .filter(|(name, value)| is_credential(name, value))
            .map(|(_, value)| value);
        let secrets = named.chain(urls_with_password(line).map(|(login, _)| login));
        let spans = Vec::from_iter(secrets.map(|secret| {
            let start = secret.as_ptr().addr() - line.as_ptr().addr();
            start..start + secret.len()
        }));
        scrubbed += &without(line, &spans);
    }
    scrubbed
}

fn without(text: &str, spans: &[Range<usize>]) -> String {
    let kept = text
        .char_indices()
        .filter(|(position, _)| !spans.iter().any(|span| span.contains(position)));
    kept.map(|(_, letter)| letter).collect()
}

/// A switch, a path, and a shell's code for getting a secret are none.
fn is_credential(name: &str, value: &str) -> bool {
    let is_switch = ["true", "false", "yes", "no", "0", "1"].contains(&value);
    // A password may have any of the signs of code, but hardly in these places.
    let is_code = value.contains("$(")
        || value.starts_with('`')
        || (value.starts_with('$') && !value.starts_with("${"))
        || value
            .trim_end_matches([';', ','])
            .ends_with([')', '(', '{']);
    is_secret_name(name)
        && !is_plain_name(name)
        && !is_switch
        && !is_code
        && !value.starts_with(['~', '[', '{'])
}
