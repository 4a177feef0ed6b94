//! The notation for a program's options in the table.

/// One entry of a row's options.
///
/// | Notation | Meaning |
/// |---|---|
/// | `-f\|--force` | One option with two spellings. The last is its usual name. |
/// | `-abc` | The three options `-a`, `-b` and `-c`. |
/// | `-#` | A number, as in `head -5`. |
/// | `-n=`, `--arg==` | It takes one value, or two. |
/// | `-n%` | Its value is a number. With any other, some version of the program reads the words differently. |
/// | `-I+` | It takes the next word, and is safe only as a word of its own. |
/// | `--color?` | It may have a value, but only in the same word. |
/// | `-f<`, `-o>` | Its value is a file that is read, or written. |
/// | `!-x` | The option is known, and is not safe. |
#[derive(Clone, Copy)]
pub(super) struct OptionSpec {
    spellings: &'static str,
    pub value: ValueKind,
    pub is_safe: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueKind {
    None,
    Attached,
    Text,
    Number,
    NextWord,
    TwoTexts,
    ReadFile,
    WrittenFile,
}

impl OptionSpec {
    pub fn parse(entry: &'static str) -> Self {
        let name = entry.trim_start_matches('!');
        let spellings = name.trim_end_matches(['=', '?', '<', '>', '%', '+']);
        let value = match &name[spellings.len()..] {
            "?" => ValueKind::Attached,
            "=" => ValueKind::Text,
            "%" => ValueKind::Number,
            "+" => ValueKind::NextWord,
            "==" => ValueKind::TwoTexts,
            "<" => ValueKind::ReadFile,
            ">" => ValueKind::WrittenFile,
            _ => ValueKind::None,
        };
        Self {
            spellings,
            value,
            is_safe: name == entry,
        }
    }

    pub fn as_unsafe_switch(self) -> Self {
        Self {
            value: ValueKind::None,
            is_safe: false,
            ..self
        }
    }

    pub fn has_letter(&self, letter: char) -> bool {
        self.spellings
            .split('|')
            .any(|spelling| !spelling.starts_with("--") && spelling[1..].contains(letter))
    }

    pub fn long_names(&self) -> impl Iterator<Item = &'static str> {
        self.spellings
            .split('|')
            .filter(|spelling| spelling.starts_with("--"))
    }

    /// Returns `None` for a run of letters, each of which is its own name.
    pub fn usual_name(&self) -> Option<&'static str> {
        self.spellings
            .rsplit('|')
            .next()
            .filter(|name| name.starts_with("--") || name.len() == 2)
    }
}
