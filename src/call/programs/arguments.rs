//! Sorting a command's words into subcommands, options and operands, as GNU's getopt does.

use super::option_spec::{OptionSpec, ValueKind};
use crate::call::shell::Word;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::call) struct GivenOption {
    /// The option's usual name if it is known, and otherwise as it was written.
    pub name: String,
    pub value: Option<Word>,
}

#[derive(Debug, Clone, PartialEq)]
pub(in crate::call) struct Operand {
    pub word: Word,
    /// Whether it follows an option that we do not know, and so may be that option's value.
    pub may_be_value: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(in crate::call) struct Arguments {
    pub options: Vec<GivenOption>,
    pub operands: Vec<Operand>,
    /// How many of the operands stand before `--`, if there is one.
    pub before_separator: Option<usize>,
    /// Whether an option is unknown, cut short, or known not to be safe.
    pub has_unsafe_option: bool,
    /// Whether a computed word may turn out to be an option.
    pub may_hide_option: bool,
    /// Whether an option follows an operand. BSD's programs take that for an operand too, and also its value.
    pub has_late_option: bool,
    pub late_values: Vec<Word>,
    /// The files that options name for reading.
    pub read_files: Vec<Word>,
    pub written_files: Vec<Word>,
    /// All of the words as they were given.
    pub raw: Vec<Word>,
}

impl Arguments {
    /// Whether one of the options is given. `names` has usual names with spaces between them.
    pub fn has(&self, names: &str) -> bool {
        self.named(names).next().is_some()
    }

    /// Whether a switch is given, and not taken back by a later `--no-NAME`.
    pub fn is_on(&self, name: &str) -> bool {
        self.switch(name) == Some(true)
    }

    pub fn named(&self, names: &str) -> impl Iterator<Item = &GivenOption> {
        self.options
            .iter()
            .filter(move |option| names.split(' ').any(|name| name == option.name))
    }

    pub fn values(&self, names: &str) -> impl Iterator<Item = &Word> {
        self.named(names).filter_map(|option| option.value.as_ref())
    }

    /// Says how the last of `--NAME` and `--no-NAME` sets a switch, if one is given.
    pub fn switch(&self, name: &str) -> Option<bool> {
        self.options
            .iter()
            .rev()
            .find_map(|option| match option.name.strip_prefix("--no-") {
                Some(negated) => (name.strip_prefix("--") == Some(negated)).then_some(false),
                None => (option.name == name).then_some(true),
            })
    }

    pub fn words(&self) -> impl DoubleEndedIterator<Item = &Word> + ExactSizeIterator {
        self.operands.iter().map(|operand| &operand.word)
    }

    /// Reads `words` by the notation in `options`. With `stops_at_operand`, it reads up to the first operand
    /// and returns the rest.
    pub(super) fn read<'a>(
        &mut self,
        words: &'a [Word],
        options: &'static str,
        stops_at_operand: bool,
    ) -> &'a [Word] {
        self.raw = words.to_vec();
        let mut reader = Reader {
            arguments: self,
            options,
            rest: words,
        };
        let mut follows_unknown = false;
        while let Some((word, rest)) = reader.rest.split_first() {
            let takes_options = reader.arguments.before_separator.is_none();
            reader.arguments.may_hide_option |=
                takes_options && word.may_hide_option() && !reader.is_value_of_known_option(word);
            let is_option = takes_options && word.text.starts_with('-') && word.text != "-";
            if !is_option && stops_at_operand {
                reader.arguments.has_unsafe_option |= follows_unknown;
                break;
            }
            reader.rest = rest;
            reader.arguments.has_late_option |= is_option && !reader.arguments.operands.is_empty();
            if !is_option {
                reader.arguments.operands.push(Operand {
                    word: word.clone(),
                    may_be_value: follows_unknown,
                });
                follows_unknown = false;
            } else if word.text == "--" {
                reader.arguments.before_separator = Some(reader.arguments.operands.len());
            } else if word.text.starts_with("--") {
                follows_unknown = !reader.long_option(word) && !word.text.contains('=');
            } else {
                follows_unknown = !reader.short_options(word);
            }
        }
        reader.rest
    }
}

struct Reader<'a, 'words> {
    arguments: &'a mut Arguments,
    options: &'static str,
    rest: &'words [Word],
}

impl Reader<'_, '_> {
    fn specs(&self) -> impl Iterator<Item = OptionSpec> + use<> {
        self.options.split_ascii_whitespace().map(OptionSpec::parse)
    }

    /// Whether only the value in a word such as `--message="$text"` is computed.
    fn is_value_of_known_option(&self, word: &Word) -> bool {
        let name = word.text.split_once('=').map(|(name, _)| name);
        !word.may_split()
            && self
                .specs()
                .any(|spec| spec.long_names().any(|long| Some(long) == name))
    }

    /// Returns whether the option is known.
    fn long_option(&mut self, word: &Word) -> bool {
        let (name, attached) = match word.text.split_once('=') {
            Some((name, value)) => (name, Some(word.with_text(value))),
            None => (word.text.as_str(), None),
        };
        let mut known = self
            .specs()
            .find(|spec| spec.long_names().any(|long| long == name));
        if known.is_none() {
            // The program may have further options with this start, so the guess is never safe.
            self.arguments.has_unsafe_option = true;
            let completions = self
                .specs()
                .filter(|spec| spec.long_names().any(|long| long.starts_with(name)));
            known = completions.min_by_key(|spec| spec.usual_name().map(str::len));
        }
        self.add(known, name, attached);
        known.is_some()
    }

    /// Returns whether the last letter is a known option.
    fn short_options(&mut self, word: &Word) -> bool {
        let mut is_known = false;
        // In the old form `-100c`, the letters after the count are units and take no value.
        let is_count = word.text[1..].starts_with(|first: char| first.is_ascii_digit())
            && self.specs().any(|spec| spec.has_letter('#'));
        for (position, letter) in word.text.char_indices().skip(1) {
            let known = self.specs().find(|spec| {
                spec.has_letter(letter) || (letter.is_ascii_digit() && spec.has_letter('#'))
            });
            let name = format!("-{letter}");
            is_known = known.is_some();
            let shares_its_word =
                known.is_some_and(|spec| spec.value == ValueKind::NextWord) && word.text.len() > 2;
            if shares_its_word || (is_count && !letter.is_ascii_digit()) {
                self.add(known.map(OptionSpec::as_unsafe_switch), &name, None);
                continue;
            }
            if known.is_some_and(|spec| spec.value != ValueKind::None) {
                let rest = &word.text[position + letter.len_utf8()..];
                let value = (!rest.is_empty()).then(|| word.with_text(rest));
                self.add(known, &name, value);
                break;
            }
            self.add(known, &name, None);
        }
        // To a program such as terraform, the whole word is one option.
        if self.options.is_empty() && word.text.len() > 2 {
            self.add(None, word.text.split('=').next().unwrap_or_default(), None);
        }
        is_known || word.text.contains('=')
    }

    fn add(&mut self, known: Option<OptionSpec>, as_written: &str, mut value: Option<Word>) {
        let kind = known.map_or(ValueKind::Attached, |spec| spec.value);
        let is_no_number = |word: &Word| {
            kind == ValueKind::Number && word.as_literal().is_some_and(|text| !is_number(text))
        };
        if value.is_none() && !matches!(kind, ValueKind::None | ValueKind::Attached) {
            // What cannot be the option's value may be a file.
            let next = self.rest.first();
            self.arguments.has_unsafe_option |= next.is_some_and(is_no_number);
            value = next
                .filter(|next| !is_no_number(next))
                .and_then(|_| self.take_value());
            if self.arguments.has_late_option {
                self.arguments.late_values.extend(value.clone());
            }
        }
        self.arguments.has_unsafe_option |= value.as_ref().is_some_and(is_no_number);
        match kind {
            ValueKind::TwoTexts => _ = self.take_value(),
            ValueKind::ReadFile => self.arguments.read_files.extend(value.clone()),
            ValueKind::WrittenFile => self.arguments.written_files.extend(value.clone()),
            _ => {}
        }
        self.arguments.has_unsafe_option |= known.is_none_or(|spec| !spec.is_safe);
        let name = known
            .and_then(|spec| spec.usual_name())
            .unwrap_or(as_written);
        self.arguments.options.push(GivenOption {
            name: name.to_owned(),
            value,
        });
    }

    fn take_value(&mut self) -> Option<Word> {
        let (value, rest) = self.rest.split_first()?;
        self.rest = rest;
        self.arguments.may_hide_option |= value.may_split();
        Some(value.clone())
    }
}

/// A number may have a sign and a unit, as in `+5` and `10KiB`.
fn is_number(text: &str) -> bool {
    let digits = text
        .trim_start_matches(['+', '-'])
        .trim_end_matches(|unit| "bkKmMgGiB".contains(unit));
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}
