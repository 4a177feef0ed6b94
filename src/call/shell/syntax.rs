//! Calling the parser, within limits that bound its time and its stack.

use rable::{Node, NodeKind};

use crate::os::threads::Unfinished;

/// Linux passes no longer argument to a program, so `bash -c` could not be given a longer line.
pub(super) const MAX_LINE_BYTES: usize = 128 << 10;
/// The parser's time grows steeply with nested substitutions. Quotes can disguise how deeply they nest,
/// so their total number is limited, wherever they stand.
pub(super) const MAX_SUBSTITUTIONS: usize = 200;
pub(super) const MAX_NESTING: usize = 32;
pub(super) const MAX_STEPS: usize = 4096;
/// Each step repeats the words of its wrappers. This limits the text of all steps together.
pub(super) const MAX_STEP_BYTES: usize = 16 * MAX_LINE_BYTES;
/// Parts of a line are parsed again, such as the script of `sh -c`. This limits the sum.
const MAX_PARSED_BYTES: usize = 16 * MAX_LINE_BYTES;

/// Why the steps of a line are unknown.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub(crate) enum ParseError {
    #[error("the line is not valid shell syntax: {0}")]
    Syntax(String),
    #[error("the line is longer than {} KiB", MAX_LINE_BYTES >> 10)]
    TooLong,
    #[error("the line has more than {MAX_SUBSTITUTIONS} substitutions")]
    TooManySubstitutions,
    #[error("the line nests more than {MAX_NESTING} levels deep")]
    TooDeep,
    #[error("the line has more than {MAX_STEPS} commands and redirects, or too many long ones")]
    TooManySteps,
    #[error("the line holds too much text that is itself a script")]
    TooMuchScript,
    #[error("the line could not be parsed: {0}")]
    Unfinished(#[from] Unfinished),
}

pub(super) fn check_size(line: &str) -> Result<(), ParseError> {
    if line.len() > MAX_LINE_BYTES {
        return Err(ParseError::TooLong);
    }
    let substitutions: usize = ["$(", "<(", ">("]
        .iter()
        .map(|opener| line.matches(opener).count())
        .sum();
    if substitutions > MAX_SUBSTITUTIONS {
        return Err(ParseError::TooManySubstitutions);
    }
    Ok(())
}

/// Parses one line and the scripts inside it, under one shared limit.
#[derive(Default)]
pub(super) struct Parser {
    parsed_bytes: usize,
}

/// What [`Parser::substitutions_in`] found.
#[derive(Default)]
pub(super) struct Substitutions {
    pub commands: Vec<Node>,
    /// Whether something looked like a substitution but could not be parsed.
    pub has_unreadable: bool,
}

impl Parser {
    pub fn parse(&mut self, script: &str) -> Result<Vec<Node>, ParseError> {
        check_size(script)?;
        self.parsed_bytes += script.len();
        if self.parsed_bytes > MAX_PARSED_BYTES {
            return Err(ParseError::TooMuchScript);
        }
        rable::parse(script, false).map_err(|error| match error.message() {
            // The parser's own limit is far above ours.
            "maximum parsing depth exceeded" => ParseError::TooDeep,
            message => ParseError::Syntax(message.to_owned()),
        })
    }

    /// Finds the substitutions in text that the parser leaves unparsed, such as the body of a heredoc.
    ///
    /// `openers` lists what starts a substitution there. Quotes are ignored, so this may find too much.
    pub fn substitutions_in(
        &mut self,
        text: &str,
        openers: &[&str],
    ) -> Result<Substitutions, ParseError> {
        let mut found = Substitutions::default();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let mut consumed = first.len_utf8();
            if first == '\\' {
                consumed += rest[1..].chars().next().map_or(0, char::len_utf8);
            } else if openers.iter().any(|opener| rest.starts_with(opener)) {
                match self.expansion_at_start(rest)? {
                    Some((
                        NodeKind::CommandSubstitution { command, .. }
                        | NodeKind::ProcessSubstitution { command, .. },
                        length,
                    )) => {
                        found.commands.push(*command);
                        found.has_unreadable |= first == '`' && rest[..length].contains('\\');
                        consumed = length;
                    }
                    // The search goes on inside arithmetic, which can hold substitutions of its own.
                    Some((NodeKind::ArithmeticExpansion { .. }, _)) => {}
                    _ => found.has_unreadable = true,
                }
            }
            rest = &rest[consumed..];
        }
        Ok(found)
    }

    /// Returns the expansion that `text` starts with, and its length. It ends at the first closing
    /// character up to which the parser reads one whole expansion.
    fn expansion_at_start(&mut self, text: &str) -> Result<Option<(NodeKind, usize)>, ParseError> {
        let closer = if text.starts_with('`') { '`' } else { ')' };
        for (position, _) in text
            .match_indices(closer)
            .filter(|(position, _)| *position > 0)
        {
            let candidate = &text[..=position];
            match self.parse(candidate) {
                Ok(nodes) => return Ok(only_word_part(nodes).map(|part| (part, candidate.len()))),
                Err(ParseError::Syntax(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Returns the single part of a script that consists of one word.
fn only_word_part(nodes: Vec<Node>) -> Option<NodeKind> {
    let NodeKind::Command { words, .. } = only(nodes)? else {
        return None;
    };
    let NodeKind::Word { parts, .. } = only(words)? else {
        return None;
    };
    only(parts)
}

fn only(nodes: Vec<Node>) -> Option<NodeKind> {
    let [node] = <[Node; 1]>::try_from(nodes).ok()?;
    Some(node.kind)
}
