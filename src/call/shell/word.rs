//! One word of a shell line: its text without quotes, and whether the shell will change it.

use std::fmt;

use rable::{Node, NodeKind};

use crate::os::paths::{home_of, user_home};

/// This stands for the path that bash passes in place of a process substitution. The kernel knows no
/// descriptor by a number that starts with 0, so a line cannot use this path to open a file again.
pub(super) const PIPE_PATH: &str = "/dev/fd/063";
/// This stands for the output of a command.
pub(super) const UNSEEN: &str = "$(…)";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Word {
    /// Quotes are removed and `~` is expanded. An expansion stands as `$NAME`, `${…}` or `$(…)`.
    pub text: String,
    /// The same text with a backslash before each quoted character that a glob or braces would act on.
    pattern: String,
    kind: WordKind,
    /// What a computed word is likely to be. This can spare a question or raise one, but never gets a line approved.
    pub origin: Option<Origin>,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Origin {
    /// The word is one of these, which the line has assigned to a variable.
    OneOf(Vec<Word>),
    /// It names something that `mktemp` has made, or that lies in `$TMPDIR`.
    Temporary,
    /// It names a file that the line itself creates, and that a glob then matches.
    NewMatch,
    /// It names what the `find` with these words finds.
    FoundBy(Vec<Word>),
    Download,
    /// It is the code by which a tool such as `ssh-agent` sets up the shell.
    ShellSetup,
}

/// How much of a word is known before the line runs, from most to least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum WordKind {
    Literal,
    /// The word has a glob or braces, so it may become several words.
    Pattern,
    /// The word depends on a variable or on the output of a command, and stays one word.
    Computed,
    /// The word is computed outside quotes, so it may become any number of words.
    Split,
}

impl Word {
    /// Whether the word holds a path such as `/dev/stdin`, which opens the file behind a descriptor again.
    pub fn names_descriptor(&self) -> bool {
        let text = self.text.replace(PIPE_PATH, "");
        text.contains("/dev/std") || text.contains("/dev/fd/")
    }

    fn new(text: impl Into<String>, kind: WordKind) -> Self {
        Self {
            text: text.into(),
            pattern: String::new(),
            kind,
            origin: None,
        }
    }

    pub fn literal(text: impl Into<String>) -> Self {
        Self::new(text, WordKind::Literal)
    }

    pub fn computed(text: impl Into<String>) -> Self {
        Self::new(text, WordKind::Split)
    }

    /// Makes a word that is not known, but is sure to be exactly one.
    pub(super) fn one_unknown(text: impl Into<String>) -> Self {
        Self::new(text, WordKind::Computed)
    }

    /// Returns a word that is known as well as this one, and has another text.
    pub fn with_text(&self, text: &str) -> Self {
        let kind = match self.kind {
            WordKind::Literal => WordKind::Literal,
            _ => WordKind::Computed,
        };
        Self::new(text, kind)
    }

    /// `rest` has nothing that a glob would act on.
    pub(super) fn followed_by(&self, rest: &str) -> Self {
        Self {
            text: self.text.clone() + rest,
            pattern: self.pattern.clone() + rest,
            ..self.clone()
        }
    }

    pub fn coming_from(self, origin: Option<Origin>) -> Self {
        Self { origin, ..self }
    }

    /// Whether the line tells nothing of the word's text.
    pub fn is_unseen(&self) -> bool {
        self.as_literal().is_none() && self.text == UNSEEN
    }

    /// Returns the glob or braces, if the word is nothing else.
    pub fn as_pattern(&self) -> Option<&str> {
        (self.kind == WordKind::Pattern).then_some(&self.pattern)
    }

    pub fn may_split(&self) -> bool {
        self.kind == WordKind::Split
    }

    /// Whether the program may get an option here that the line does not show.
    pub fn may_hide_option(&self) -> bool {
        self.may_split() || (self.kind != WordKind::Literal && self.text.starts_with(['$', '-']))
    }

    /// Returns the text if the program will get exactly that.
    pub fn as_literal(&self) -> Option<&str> {
        (self.kind == WordKind::Literal).then_some(&self.text)
    }
}

/// By convention, a name in lower case is the line's own. Few programs break that convention.
pub(crate) fn is_local_variable(name: &str) -> bool {
    let is_lower_case = name
        .chars()
        .all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
    let is_search_path = name.ends_with("path") && name.len() <= "manpath".len();
    let is_npm_setting = ["npm_", "pnpm_", "yarn_"]
        .iter()
        .any(|start| name.starts_with(start));
    is_lower_case && !is_search_path && !is_npm_setting && !name.ends_with("proxy")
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
    /// The variables that the parser has found in the word.
    pub variables: Vec<&'a str>,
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
        variables: Vec::new(),
    };
    // A quote can open in one part and close in a later one.
    let mut quote = Quote::None;
    for part in parts {
        match &part.kind {
            NodeKind::WordLiteral { value } => expanded.add_text(value, &mut quote),
            expansion => expanded.add_expansion(expansion, quote),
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
        self.word.pattern.push_str(text);
        self.word.kind = self.word.kind.max(kind);
    }

    fn push_quoted(&mut self, character: char) {
        if "*?[]{},\\".contains(character) {
            self.word.pattern.push('\\');
        }
        self.push(character.encode_utf8(&mut [0; 4]), WordKind::Literal);
    }

    fn add_expansion(&mut self, expansion: &'a NodeKind, quote: Quote) {
        let computed = if quote == Quote::Double {
            WordKind::Computed
        } else {
            WordKind::Split
        };
        match expansion {
            NodeKind::AnsiCQuote { decoded, .. } => {
                // Bash ends the string at a NUL.
                let text = decoded.split('\0').next().unwrap_or_default();
                for character in text.chars() {
                    self.push_quoted(character);
                }
            }
            NodeKind::BraceExpansion { content } => {
                self.add_text(content, &mut Quote::None);
                self.push("", WordKind::Pattern);
                if content.contains(['$', '`', '(']) {
                    self.add_unparsed("");
                }
            }
            NodeKind::CommandSubstitution { command, .. } => {
                self.commands.push(command);
                self.push(UNSEEN, computed);
            }
            NodeKind::ProcessSubstitution { command, .. } => {
                self.commands.push(command);
                self.push(PIPE_PATH, WordKind::Literal);
            }
            NodeKind::ParamExpansion {
                param, op: None, ..
            } if is_parameter_name(param) => {
                self.variables.push(param);
                self.push(
                    &format!("${param}"),
                    if param == "@" {
                        WordKind::Split
                    } else {
                        computed
                    },
                );
            }
            NodeKind::ParamExpansion {
                param,
                op: Some(op),
                arg: Some(default),
            } if param == "TMPDIR" && op == ":-" && default == "/tmp" => {
                self.push("$TMPDIR", computed)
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
        self.push(placeholder, WordKind::Split);
    }

    /// Adds text that the parser took for literal, and removes its quotes.
    fn add_text(&mut self, text: &str, quote: &mut Quote) {
        let mut characters = text.chars();
        while let Some(character) = characters.next() {
            let rest = characters.as_str();
            match (*quote, character) {
                (Quote::Single, '\'') | (Quote::Double, '"') => *quote = Quote::None,
                (Quote::Single, _) => self.push_quoted(character),
                (Quote::None, '\'') => *quote = Quote::Single,
                (Quote::None, '"') => *quote = Quote::Double,
                (_, '\\') => self.add_escaped(characters.next(), *quote),
                // The parser gives up on deeply nested substitutions, and returns them as text.
                _ if starts_expansion(character, rest, *quote) => return self.add_unparsed(UNSEEN),
                (Quote::None, _) if starts_pattern(character, rest) => {
                    self.push(&character.to_string(), WordKind::Pattern)
                }
                (Quote::None, _) => {
                    self.push(character.encode_utf8(&mut [0; 4]), WordKind::Literal)
                }
                (Quote::Double, _) => self.push_quoted(character),
            }
        }
    }

    fn add_escaped(&mut self, escaped: Option<char>, quote: Quote) {
        match escaped {
            // A backslash before a line feed continues the line.
            Some('\n') => {}
            Some(character) if quote == Quote::None || "$`\"\\".contains(character) => {
                self.push_quoted(character)
            }
            _ => {
                for character in std::iter::once('\\').chain(escaped) {
                    self.push_quoted(character);
                }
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
        Some(home) => {
            word.text.replace_range(..first_name.len(), home);
            word.pattern = word.pattern.replacen(first_name, home, 1);
        }
        // `~+`, `~-` and `~1` stand for folders that the shell remembers.
        None => word.kind = WordKind::Split,
    }
}

/// Whether text has arithmetic on more than numbers, or an expansion with a subscript, an offset or an indirection.
pub(super) fn evaluates_text(text: &str) -> bool {
    let is_plain_sum = |rest: &str| {
        rest.split_once("))").is_some_and(|(sum, _)| {
            sum.chars()
                .all(|character| "0123456789+-*/% ".contains(character))
        })
    };
    let is_plain_expansion = |rest: &str| {
        let after_name = rest.trim_start_matches(|character: char| {
            character.is_ascii_alphanumeric() || "_#@*".contains(character)
        });
        let is_offset = after_name
            .strip_prefix(':')
            .is_some_and(|operator| !operator.starts_with(['-', '+', '?']));
        !is_offset && !after_name.starts_with(['[', '!', '='])
    };
    text.contains("$[")
        || !text.split("$((").skip(1).all(is_plain_sum)
        || !text.split("${").skip(1).all(is_plain_expansion)
}
