//! One word of a shell line: its text without quotes, and whether the shell will change it.

use std::fmt;

use rable::{Node, NodeKind};

use crate::os::paths::{home_of, user_home};

/// The path that bash passes in place of a process substitution.
const PIPE_PATH: &str = "/dev/fd/63";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Word {
    /// Quotes are removed and `~` is expanded. An expansion stands as `$NAME`, `${…}` or `$(…)`.
    pub text: String,
    kind: WordKind,
}

/// How much of a word is known before the line runs, from most to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WordKind {
    Literal,
    /// The word has a glob or braces, so it may become several words.
    Pattern,
    /// The word depends on a variable or on the output of a command.
    Computed,
}

impl Word {
    pub(super) fn literal(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind: WordKind::Literal,
        }
    }

    pub(super) fn computed(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind: WordKind::Computed,
        }
    }

    /// Returns the text if the program will get exactly that.
    pub fn as_literal(&self) -> Option<&str> {
        (self.kind == WordKind::Literal).then_some(&self.text)
    }
}

impl fmt::Display for Word {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.as_literal() {
            Some(text) => out.write_str(&shell_words::quote(text)),
            None => out.write_str(&self.text),
        }
    }
}

/// A word, and what the shell runs in order to expand it.
pub(super) struct Expanded<'a> {
    pub word: Word,
    /// The commands of the substitutions that the parser has parsed.
    pub commands: Vec<&'a Node>,
    /// Whether the word may hold substitutions that the parser has left as text.
    pub may_hide_substitutions: bool,
    /// Whether the word runs code in a way that we do not follow.
    pub runs_unknown_code: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Quote {
    None,
    Single,
    Double,
}

/// Expands a word from the parts that the parser split it into. `raw` is the word as it was written.
pub(super) fn expand<'a>(raw: &str, parts: &'a [Node]) -> Expanded<'a> {
    let mut expanded = Expanded {
        word: Word::literal(""),
        commands: Vec::new(),
        may_hide_substitutions: false,
        runs_unknown_code: false,
    };
    // A quote can open in one part and close in a later one.
    let mut quote = Quote::None;
    for part in parts {
        match &part.kind {
            NodeKind::WordLiteral { value } => expanded.add_text(value, &mut quote),
            expansion => expanded.add_expansion(expansion),
        }
    }
    // Between backticks a backslash can start a further substitution, which the parser does not see.
    if !expanded.commands.is_empty() && raw.contains('`') && raw.contains('\\') {
        expanded.runs_unknown_code = true;
    }
    expand_tilde(raw, &mut expanded.word);
    expanded
}

impl<'a> Expanded<'a> {
    fn push(&mut self, text: &str, kind: WordKind) {
        self.word.text.push_str(text);
        self.word.kind = self.word.kind.max(kind);
    }

    fn add_expansion(&mut self, expansion: &'a NodeKind) {
        match expansion {
            NodeKind::AnsiCQuote { decoded, .. } => {
                // Bash ends the string at a NUL.
                let text = decoded.split('\0').next().unwrap_or_default();
                self.push(text, WordKind::Literal);
            }
            NodeKind::BraceExpansion { content } => {
                self.push(content, WordKind::Pattern);
                if content.contains(['$', '`', '(']) {
                    self.add_unparsed("");
                }
            }
            NodeKind::CommandSubstitution { command, .. } => {
                self.commands.push(command);
                self.push("$(…)", WordKind::Computed);
            }
            NodeKind::ProcessSubstitution { command, .. } => {
                self.commands.push(command);
                self.push(PIPE_PATH, WordKind::Literal);
            }
            NodeKind::ParamExpansion {
                param, op: None, ..
            } if is_parameter_name(param) => {
                self.push(&format!("${param}"), WordKind::Computed);
            }
            NodeKind::ParamExpansion { param, op, .. } => {
                // `${ command; }` runs a command, and `${name@P}` runs those in the variable's value.
                let is_command = param.starts_with([' ', '\t', '\n', '|']);
                let is_transformation = op
                    .as_ref()
                    .is_some_and(|operator| operator.starts_with('@'));
                self.runs_unknown_code |= is_command || is_transformation || param.contains("@P");
                self.add_unparsed("${…}");
            }
            _ => self.add_unparsed("${…}"),
        }
    }

    fn add_unparsed(&mut self, placeholder: &str) {
        self.may_hide_substitutions = true;
        self.push(placeholder, WordKind::Computed);
    }

    /// Adds text that the parser took for literal, and removes its quotes.
    fn add_text(&mut self, text: &str, quote: &mut Quote) {
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let rest = characters.as_str();
            match (*quote, character) {
                (Quote::Single, '\'') | (Quote::Double, '"') => *quote = Quote::None,
                (Quote::Single, _) => self.word.text.push(character),
                (Quote::None, '\'') => *quote = Quote::Single,
                (Quote::None, '"') => *quote = Quote::Double,
                (_, '\\') => self.add_escaped(characters.next(), *quote),
                // The parser gives up on deeply nested substitutions, and returns them as text.
                _ if starts_expansion(character, rest, *quote) => return self.add_unparsed("$(…)"),
                (Quote::None, _) if starts_pattern(character, rest) => {
                    self.push(&character.to_string(), WordKind::Pattern)
                }
                _ => self.word.text.push(character),
            }
        }
    }

    fn add_escaped(&mut self, escaped: Option<char>, quote: Quote) {
        match escaped {
            // A backslash before a line feed continues the line.
            Some('\n') => {}
            Some(character) if quote == Quote::None || "$`\"\\".contains(character) => {
                self.word.text.push(character)
            }
            _ => {
                self.word.text.push('\\');
                self.word.text.extend(escaped);
            }
        }
    }
}

fn is_parameter_name(name: &str) -> bool {
    name.len() == 1
        || name
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || character == '_')
}

fn starts_expansion(character: char, rest: &str, quote: Quote) -> bool {
    match character {
        '`' => true,
        '$' => rest
            .starts_with(|next: char| next.is_ascii_alphanumeric() || "_({[@*#?$!-".contains(next)),
        '<' | '>' => quote == Quote::None && rest.starts_with('('),
        _ => false,
    }
}

fn starts_pattern(character: char, rest: &str) -> bool {
    match character {
        '*' | '?' => true,
        '[' => rest.contains(']'),
        '{' => rest.contains(',') || rest.contains(".."),
        _ => false,
    }
}

/// Expands a leading `~` or `~name`. The shell does so only if no part of it is quoted.
fn expand_tilde(raw: &str, word: &mut Word) {
    let first_name = raw.split('/').next().unwrap_or_default();
    let Some(user) = first_name.strip_prefix('~') else {
        return;
    };
    if user.contains(['\'', '"', '\\']) || !word.text.starts_with(first_name) {
        return;
    }
    let home = if user.is_empty() {
        Some(user_home())
    } else {
        home_of(user)
    };
    match home.as_deref().and_then(|home| home.to_str()) {
        Some(home) => word.text.replace_range(..first_name.len(), home),
        // `~+`, `~-` and `~1` stand for folders that the shell remembers.
        None => word.kind = WordKind::Computed,
    }
}
