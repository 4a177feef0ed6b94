//! The secrets that can be told by their look.

use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;

/// The well-known shapes of secrets. Each is a fixed prefix and a regex for the rest.
const SHAPES: &[(&str, &str)] = &[
    ("sk-", "[A-Za-z0-9_-]{20,}"),
    ("sk_live_", "[A-Za-z0-9]{16,}"),
    ("rk_live_", "[A-Za-z0-9]{16,}"),
    ("ghp_", "[A-Za-z0-9]{20,}"),
    ("gho_", "[A-Za-z0-9]{20,}"),
    ("ghu_", "[A-Za-z0-9]{20,}"),
    ("ghs_", "[A-Za-z0-9]{20,}"),
    ("ghr_", "[A-Za-z0-9]{20,}"),
    ("github_pat_", "[A-Za-z0-9_]{20,}"),
    ("glpat-", "[A-Za-z0-9_-]{20,}"),
    ("xox", "[abeprs]-[A-Za-z0-9-]{10,}"),
    ("AKIA", "[A-Z0-9]{16}"),
    ("ASIA", "[A-Z0-9]{16}"),
    ("AIza", "[A-Za-z0-9_-]{30,}"),
    ("hf_", "[A-Za-z0-9]{30,}"),
    ("npm_", "[A-Za-z0-9]{30,}"),
    ("pypi-", "[A-Za-z0-9_-]{40,}"),
    (
        "eyJ",
        r"[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}",
    ),
    ("Bearer ", "[A-Za-z0-9._~+/=-]{20,}"),
    (KEY_START, PRIVATE_KEY),
];

const KEY_START: &str = "-----BEGIN ";
/// Code that handles keys has their first line too, so a key's body may hold none of code's punctuation.
/// A key that has been cut off counts for as long as its lines go on.
const PRIVATE_KEY: &str = concat!(
    r"[A-Z ]*PRIVATE KEY[A-Z ]*-----",
    r"(?:[^(){}<>;.$*]*?(?:-----END [A-Z ]*-----|$)|(?:(?:\s|\\n)+[A-Za-z0-9+/=]{16,})+)"
);

/// Text with none of these prefixes needs no regex, so most runs never compile one. A JSON escape could
/// spell any prefix, so `\u00` counts as one.
static PREFIXES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let prefixes = SHAPES.iter().map(|(prefix, _)| *prefix);
    AhoCorasick::new(prefixes.chain(["\\u00"])).expect("fixed words")
});

static WHOLE: LazyLock<Regex> =
    LazyLock::new(|| any_shape(|prefix, rest| format!("{prefix}{rest}")));

/// This matches a prefix and whatever may follow it in a secret, up to the end of the text.
static BEGUN: LazyLock<Regex> = LazyLock::new(|| {
    any_shape(|prefix, _| match prefix {
        KEY_START => format!("{prefix}[A-Z ]*-{{0,4}}$"),
        _ => format!("{prefix}[A-Za-z0-9._~+/=-]*$"),
    })
});

/// The first group of a match is the secret.
fn any_shape(pattern: fn(&str, &str) -> String) -> Regex {
    let shapes = Vec::from_iter(SHAPES.iter().map(|(prefix, rest)| pattern(prefix, rest)));
    // Tool arguments are JSON within JSON, where a line break before a secret reads `\n`.
    let pattern = format!(r"(?:^|[^A-Za-z0-9]|\\[nrt])({})", shapes.join("|"));
    Regex::new(&pattern).expect("fixed patterns")
}

pub(super) fn may_be_in(text: &str) -> bool {
    PREFIXES.is_match(text)
}

pub(super) fn find_all(text: &str) -> Vec<Range<usize>> {
    if !may_be_in(text) {
        return Vec::new();
    }
    let secrets = WHOLE.captures_iter(text).filter_map(|found| found.get(1));
    let secrets = secrets.filter(|secret| !is_phrase(secret.as_str()));
    secrets.map(|secret| secret.range()).collect()
}

/// Returns where the text's end starts to look like the first part of a secret, if it does.
pub(super) fn begun_at(text: &str) -> Option<usize> {
    let begun = may_be_in(text).then(|| BEGUN.captures(text))??;
    Some(begun.get(1)?.start())
}

/// Whether a match is a name such as the CSS class `sk-fading-circle-2-large`, or `YOUR_ACCESS_TOKEN_HERE`.
fn is_phrase(found: &str) -> bool {
    let is_word = |word: &str| {
        let tests = [u8::is_ascii_lowercase, u8::is_ascii_uppercase];
        let is_small_number = word.len() < 4 && word.parse::<u16>().is_ok();
        is_small_number
            || (word.len() < 16 && tests.iter().any(|test| word.as_bytes().iter().all(test)))
    };
    found
        .trim_start_matches("Bearer ")
        .split(['-', '_'])
        .all(is_word)
}
