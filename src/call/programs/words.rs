//! Matching the words of a program whose options the table does not list.

use crate::call::shell::Word;

/// Returns the words after `pattern`, if the command's operands start with it.
///
/// The pattern has spaces between its words, and `|` between the choices for one word. A choice may start or end
/// with `*`, and the word `…` stands for any words. An operand after an option is passed over if it does not fit,
/// because it may be the option's value.
pub(super) fn after<'a>(pattern: &str, words: &'a [Word]) -> Option<&'a [Word]> {
    let mut position = 0;
    let mut passes_any = false;
    for wanted in pattern.split_ascii_whitespace() {
        if wanted == "…" {
            passes_any = true;
            continue;
        }
        while !fits(wanted, &words.get(position)?.text) {
            if !passes_any && !is_option(&words[position]) && !may_be_value(words, position) {
                return None;
            }
            position += 1;
        }
        position += 1;
        passes_any = false;
    }
    Some(&words[position..])
}

fn fits(choices: &str, text: &str) -> bool {
    choices.split('|').any(
        |choice| match (choice.strip_prefix('*'), choice.strip_suffix('*')) {
            (Some(end), _) => text.ends_with(end),
            (_, Some(start)) => text.starts_with(start),
            _ => choice == text,
        },
    )
}

/// The `+` is that of `cargo +nightly`.
pub(super) fn is_option(word: &Word) -> bool {
    word.text.starts_with(['-', '+']) && word.text.len() > 1
}

pub(super) fn may_be_value(words: &[Word], position: usize) -> bool {
    let before = words[..position].last();
    before.is_some_and(|word| {
        word.text.starts_with('-') && word.text != "--" && !word.text.contains('=')
    })
}

/// Whether one of the options in `names` is switched on. They have spaces between them.
pub(super) fn has_option(names: &str, words: &[Word]) -> bool {
    let given = words.iter().filter(|word| is_option(word));
    given
        .map(|word| word.text.split_once('=').unwrap_or((&word.text, "")))
        .any(|(given, value)| {
            let is_in_cluster = |name: &str| {
                name.len() == 2
                    && !given.starts_with("--")
                    && given.len() <= 5
                    && given.contains(&name[1..])
            };
            // Programs written in Go take one dash or two.
            let is_same =
                |name: &str| name.trim_start_matches('-') == given.trim_start_matches('-');
            !matches!(value, "false" | "none")
                && names
                    .split(' ')
                    .any(|name| is_same(name) || is_in_cluster(name))
        })
}
