//! Walking words and redirects, and the commands that their expansion runs.

use rable::{Node, NodeKind};

use super::{EVALUATES_TEXT, HEREDOC_OPENERS, WORD_OPENERS, Walked, Walker};
use crate::call::shell::folders::Folders;
use crate::call::shell::step::{Access, Step};
use crate::call::shell::variables::origin_of_output;
use crate::call::shell::word::{PIPE_PATH, UNSEEN, Word, evaluates_text, expand};

impl Walker<'_> {
    /// Walks a command's redirects. Returns the text of its standard input, if the line gives that.
    pub(super) fn redirects(
        &mut self,
        redirects: &[Node],
        folders: &Folders,
    ) -> Walked<Option<Word>> {
        let mut stdin = None;
        for redirect in redirects {
            // The parser gives a descriptor of -1 where the line names none.
            match &redirect.kind {
                NodeKind::HereDoc {
                    content,
                    quoted,
                    fd,
                    ..
                } => {
                    let text = self.heredoc(content, *quoted, folders)?;
                    if *fd <= 0 {
                        stdin = Some(text);
                    }
                }
                NodeKind::Redirect { op, target, fd, .. } => {
                    let target = self.word(target, folders)?;
                    self.file_redirect(op, &target, folders)?;
                    if *fd == 0 || (*fd < 0 && op.starts_with('<')) {
                        stdin = (op == "<<<").then_some(target);
                    }
                }
                _ => self.push(Step::Unknown(
                    "the line has a redirect that wireward does not follow",
                ))?,
            }
        }
        Ok(stdin)
    }

    fn heredoc(&mut self, body: &str, is_quoted: bool, folders: &Folders) -> Walked<Word> {
        if is_quoted || !body.contains(['$', '`', '\\']) {
            return Ok(Word::literal(body));
        }
        // The shell joins continued lines first, and that can put a `$` and a `(` together.
        self.substitutions_in(&body.replace("\\\n", ""), HEREDOC_OPENERS, folders)?;
        Ok(Word::computed(body))
    }

    fn file_redirect(&mut self, operator: &str, target: &Word, folders: &Folders) -> Walked<()> {
        let is_descriptor = target
            .as_literal()
            .is_some_and(|text| text.parse::<u32>().is_ok());
        let accesses: &[Access] = match operator {
            "<<<" | "<&" | ">&-" => &[],
            ">&" if is_descriptor => &[],
            "<" => &[Access::Read],
            "<>" => &[Access::Read, Access::Write],
            _ => &[Access::Write],
        };
        for &access in accesses {
            for folder in folders.each() {
                self.push(Step::Redirect {
                    access,
                    target: target.clone(),
                    folder,
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn words(&mut self, nodes: &[Node], folders: &Folders) -> Walked<Vec<Word>> {
        nodes.iter().map(|node| self.word(node, folders)).collect()
    }

    /// Expands a word, and walks the commands that the expansion runs.
    pub(super) fn word(&mut self, node: &Node, folders: &Folders) -> Walked<Word> {
        let NodeKind::Word { value, parts, .. } = &node.kind else {
            self.push(Step::Unknown(
                "the line has a word that wireward does not follow",
            ))?;
            return Ok(Word::computed("$(…)"));
        };
        let expanded = expand(value, parts);
        for name in expanded.variables {
            self.variables.note_read(name);
        }
        let first_step = self.steps.len();
        for command in expanded.commands {
            self.subshell(command, folders)?;
        }
        let value_text = expanded
            .word
            .text
            .split_once('=')
            .map_or(&*expanded.word.text, |(_, value)| value);
        let origin = if [UNSEEN, PIPE_PATH].contains(&value_text) {
            origin_of_output(&self.commands_since(first_step))
        } else {
            self.variables.origin_of(&expanded.word)
        };
        if expanded.may_hide_substitutions {
            self.substitutions_in(value, WORD_OPENERS, folders)?;
        }
        if expanded.runs_unknown_code {
            self.push(Step::Unknown(
                "an expansion runs code that the line does not show",
            ))?;
        }
        Ok(expanded.word.coming_from(origin))
    }

    pub(super) fn substitutions_in(
        &mut self,
        text: &str,
        openers: &[&str],
        folders: &Folders,
    ) -> Walked<()> {
        self.variables.note_reads_in(text);
        let found = self.parser.substitutions_in(text, openers)?;
        for command in &found.commands {
            self.subshell(command, folders)?;
        }
        if evaluates_text(text) {
            self.push(EVALUATES_TEXT)?;
        }
        if found.has_unreadable {
            self.push(Step::Unknown(
                "the line has a substitution that cannot be parsed",
            ))?;
        }
        Ok(())
    }
}
