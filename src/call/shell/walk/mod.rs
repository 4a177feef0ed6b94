//! Walking a line's syntax tree in the order in which the shell runs it.

mod commands;
mod words;

use std::path::PathBuf;

use rable::{CasePattern, ListItem, ListOperator, Node, NodeKind};

use super::folders::{After, Folders};
use super::step::{Command, Step};
use super::syntax::{MAX_NESTING, MAX_STEP_BYTES, MAX_STEPS, ParseError, Parser};
use super::variables::{Variables, origin_of_output};
use super::word::{Origin, UNSEEN, Word, is_local_variable};
use super::wrappers::system_program;

/// What starts a substitution in the body of a heredoc, and in any other text.
const HEREDOC_OPENERS: &[&str] = &["$(", "`"];
const WORD_OPENERS: &[&str] = &["$(", "`", "<(", ">("];

/// Arithmetic takes a variable's value for an expression, and runs a substitution in a subscript of that.
const EVALUATES_TEXT: Step =
    Step::Unknown("arithmetic or a subscript can run commands that stand in a value");

type Walked<T = After> = Result<T, ParseError>;

pub(super) fn steps_of(line: &str, start_folders: Vec<PathBuf>) -> Walked<Vec<Step>> {
    let mut walker = Walker {
        variables: Variables::of(line),
        ..Walker::default()
    };
    let after = walker.script(line, &Folders::of(start_folders))?;
    // A test such as `[[ $KEY = a* ]]` tells of a variable by its exit code alone.
    if walker.variables.private.is_some()
        && walker
            .commands_since(0)
            .iter()
            .all(|command| command.private_variable.is_none())
    {
        walker.push_command(&[], None, &after.any())?;
    }
    Ok(walker.steps)
}

#[derive(Default)]
struct Walker<'a> {
    variables: Variables<'a>,
    /// What the earlier stages of a pipeline print, while a later one is walked.
    piped: Option<Word>,
    parser: Parser,
    steps: Vec<Step>,
    step_bytes: usize,
    depth: usize,
    /// The wrappers and assignments that apply to every command at this point of the walk.
    wrappers: Vec<Vec<Word>>,
    assignments: Vec<Word>,
    /// A function can take over any name, so after one `exit` may no longer exit.
    has_functions: bool,
}

impl Walker<'_> {
    fn push(&mut self, step: Step) -> Walked<()> {
        self.step_bytes += step.text_bytes();
        if self.steps.len() == MAX_STEPS || self.step_bytes > MAX_STEP_BYTES {
            return Err(ParseError::TooManySteps);
        }
        self.steps.push(step);
        Ok(())
    }

    /// Runs `walk` one level deeper. Wrappers and assignments that it adds end with it.
    fn nested(&mut self, walk: impl FnOnce(&mut Self) -> Walked) -> Walked {
        if self.depth == MAX_NESTING {
            return Err(ParseError::TooDeep);
        }
        let outer_wrappers = self.wrappers.len();
        let outer_assignments = self.assignments.len();
        self.depth += 1;
        let walked = walk(self);
        self.depth -= 1;
        self.wrappers.truncate(outer_wrappers);
        self.assignments.truncate(outer_assignments);
        walked
    }

    fn script(&mut self, script: &str, folders: &Folders) -> Walked {
        let mut after = After::either_way(folders.clone());
        for node in self.parser.parse(script)? {
            after = self.node(&node, &after.any())?;
        }
        Ok(after)
    }

    /// Walks code whose `cd` does not reach the rest of the line.
    fn subshell(&mut self, node: &Node, folders: &Folders) -> Walked {
        self.nested(|walker| walker.node(node, folders))?;
        Ok(After::either_way(folders.clone()))
    }

    fn node(&mut self, node: &Node, folders: &Folders) -> Walked {
        match &node.kind {
            NodeKind::Command {
                assignments,
                words,
                redirects,
            } => self.simple_command(assignments, words, redirects, folders),
            NodeKind::List { items } => self.list(items, folders),
            NodeKind::Pipeline { commands, .. } => {
                self.pipeline(commands, folders)?;
                Ok(After::either_way(folders.clone()))
            }
            NodeKind::Negation { pipeline } => {
                let After { success, failure } = self.node(pipeline, folders)?;
                Ok(After {
                    success: failure,
                    failure: success,
                })
            }
            NodeKind::Time { pipeline, .. } => self.node(pipeline, folders),
            NodeKind::Coproc { command, .. } => self.subshell(command, folders),
            NodeKind::Function { body, .. } => self.function(body, folders),
            NodeKind::Empty | NodeKind::Comment { .. } => Ok(After::either_way(folders.clone())),
            compound => self.nested(|walker| walker.compound_command(compound, folders)),
        }
    }

    fn pipeline(&mut self, stages: &[Node], folders: &Folders) -> Walked<()> {
        let outer = self.piped.clone();
        let first_step = self.steps.len();
        for stage in stages {
            self.node(stage, folders)?;
            self.piped = output_of(&self.commands_since(first_step));
        }
        self.piped = outer;
        Ok(())
    }

    fn commands_since(&self, first_step: usize) -> Vec<&Command> {
        let commands = self.steps[first_step..]
            .iter()
            .filter_map(|step| match step {
                Step::Command(command) => Some(command),
                _ => None,
            });
        commands.collect()
    }

    fn list(&mut self, items: &[ListItem], folders: &Folders) -> Walked {
        let mut so_far = After::either_way(folders.clone());
        let mut operator_before = None;
        for item in items {
            so_far = match operator_before {
                Some(ListOperator::And) => {
                    let after = self.list_item(item, &so_far.success)?;
                    After {
                        failure: after.failure.union(&so_far.failure),
                        ..after
                    }
                }
                Some(ListOperator::Or) => {
                    let after = self.list_item(item, &so_far.failure)?;
                    After {
                        success: after.success.union(&so_far.success),
                        ..after
                    }
                }
                _ => self.list_item(item, &so_far.any())?,
            };
            operator_before = item.operator;
        }
        Ok(so_far)
    }

    fn list_item(&mut self, item: &ListItem, folders: &Folders) -> Walked {
        let after = self.node(&item.command, folders)?;
        if item.operator != Some(ListOperator::Background) {
            return Ok(after);
        }
        // A background command keeps its `cd` to itself. But the parser may group earlier commands of
        // the line with it, so after a list either set of folders is possible.
        let is_list = matches!(item.command.kind, NodeKind::List { .. });
        Ok(After::either_way(if is_list {
            folders.union(&after.any())
        } else {
            folders.clone()
        }))
    }

    fn compound_command(&mut self, command: &NodeKind, folders: &Folders) -> Walked {
        self.redirects(redirects_of(command), folders)?;
        let unchanged = After::either_way(folders.clone());
        match command {
            NodeKind::BraceGroup { body, .. } => self.node(body, folders),
            NodeKind::Subshell { body, .. } => {
                self.node(body, folders)?;
                Ok(unchanged)
            }
            NodeKind::If {
                condition,
                then_body,
                else_body,
                ..
            } => {
                let tested = self.node(condition, folders)?;
                let after_then = self.node(then_body, &tested.success)?.any();
                let after_else = match else_body {
                    Some(body) => self.node(body, &tested.failure)?.any(),
                    None => tested.failure,
                };
                Ok(After::either_way(after_then.union(&after_else)))
            }
            NodeKind::While {
                condition, body, ..
            }
            | NodeKind::Until {
                condition, body, ..
            } => self.repeated(&[condition, body], folders),
            NodeKind::For {
                var, words, body, ..
            }
            | NodeKind::Select {
                var, words, body, ..
            } => {
                let values = self.words(words.as_deref().unwrap_or_default(), folders)?;
                let is_known = |value: &Word| value.as_literal().or(value.as_pattern()).is_some();
                let are_known = words.is_some() && values.iter().all(is_known);
                self.variables
                    .assign(var, are_known.then(|| Origin::OneOf(values.clone())));
                let assign = |value: &Word| Word::computed(format!("{var}={}", value.text));
                self.assignments.extend(values.iter().map(assign));
                // The variable keeps its last value after the loop, even if the body has no command.
                if !is_local_variable(var) {
                    self.assignments.push(Word::computed(format!("{var}=$@")));
                    self.push_command(&[], None, folders)?;
                }
                self.repeated(&[body], folders)
            }
            NodeKind::ForArith {
                init,
                cond,
                incr,
                body,
                ..
            } => {
                self.substitutions_in(&format!("{init};{cond};{incr}"), HEREDOC_OPENERS, folders)?;
                self.push(EVALUATES_TEXT)?;
                self.repeated(&[body], folders)
            }
            NodeKind::Case { word, patterns, .. } => {
                self.word(word, folders)?;
                self.case_branches(patterns, folders)
            }
            NodeKind::ArithmeticCommand { raw_content, .. } => {
                self.substitutions_in(raw_content, HEREDOC_OPENERS, folders)?;
                self.push(EVALUATES_TEXT)?;
                Ok(unchanged)
            }
            NodeKind::ConditionalExpr { body, .. } => {
                self.condition(body, folders)?;
                Ok(unchanged)
            }
            _ => self.unknown_code(
                "the line uses syntax that wireward does not follow",
                folders,
            ),
        }
    }

    /// Walks the parts of a loop, which may run any number of times.
    fn repeated(&mut self, parts: &[&Node], folders: &Folders) -> Walked {
        let first_step = self.steps.len();
        let after_one_round = self.one_round(parts, folders)?;
        if folders.includes(&after_one_round) {
            return Ok(After::either_way(after_one_round));
        }
        // The loop changes folder, so each round may start somewhere else.
        let possible = after_one_round.or_unknown();
        if !folders.includes(&Folders::unknown()) {
            self.steps.truncate(first_step);
            self.one_round(parts, &possible)?;
        }
        Ok(After::either_way(possible))
    }

    /// Returns every folder that the shell may be in before, between or after the parts.
    fn one_round(&mut self, parts: &[&Node], folders: &Folders) -> Walked<Folders> {
        let mut possible = folders.clone();
        for part in parts {
            possible = possible.union(&self.node(part, &possible)?.any());
        }
        Ok(possible)
    }

    fn case_branches(&mut self, branches: &[CasePattern], folders: &Folders) -> Walked {
        // A branch can fall through to the next, so each may start where an earlier one ended.
        let mut possible = folders.clone();
        for branch in branches {
            self.words(&branch.patterns, &possible)?;
            if let Some(body) = &branch.body {
                possible = self.one_round(&[body], &possible)?;
            }
        }
        Ok(After::either_way(possible))
    }

    /// Walks the inside of `[[ … ]]`, whose operands the parser leaves as text.
    fn condition(&mut self, node: &Node, folders: &Folders) -> Walked<()> {
        if let NodeKind::UnaryTest { op, .. } | NodeKind::BinaryTest { op, .. } = &node.kind
            && matches!(
                op.as_str(),
                "-v" | "-R" | "-eq" | "-ne" | "-lt" | "-le" | "-gt" | "-ge"
            )
        {
            self.push(EVALUATES_TEXT)?;
        }
        match &node.kind {
            NodeKind::CondTerm { value, .. } => self.substitutions_in(value, WORD_OPENERS, folders),
            NodeKind::UnaryTest { operand, .. }
            | NodeKind::CondNot { operand }
            | NodeKind::CondParen { inner: operand } => self.condition(operand, folders),
            NodeKind::BinaryTest { left, right, .. }
            | NodeKind::CondAnd { left, right }
            | NodeKind::CondOr { left, right } => {
                self.condition(left, folders)?;
                self.condition(right, folders)
            }
            _ => self.word(node, folders).map(drop),
        }
    }

    fn function(&mut self, body: &Node, folders: &Folders) -> Walked {
        self.has_functions = true;
        self.subshell(body, &folders.or_unknown())?;
        self.unknown_code(
            "the line defines a function, which can take over any name",
            folders,
        )
    }

    /// Notes code that runs in this shell but cannot be seen. Such code may also change the folder.
    fn unknown_code(&mut self, cause: &'static str, folders: &Folders) -> Walked {
        self.push(Step::Unknown(cause))?;
        Ok(After::either_way(folders.or_unknown()))
    }
}

/// Says what a pipeline's stages so far print. With `None` it is only the content of files.
fn output_of(commands: &[&Command]) -> Option<Word> {
    if let [command] = commands
        && let Some((program, words)) = command.argv.split_first()
    {
        let words = words.iter().skip_while(|word| word.text.starts_with('-'));
        let text = Vec::from_iter(words.map(|word| word.text.as_str())).join(" ");
        match system_program(program) {
            // These act on backslashes, so their output is never sure.
            Some("echo" | "printf") => return Some(Word::computed(text.replace("\\n", "\n"))),
            Some("cat") if text.is_empty() => {
                return command
                    .stdin
                    .as_ref()
                    .map(|input| Word::computed(&input.text));
            }
            Some("cat") => return None,
            _ => {}
        }
    }
    Some(Word::computed(UNSEEN).coming_from(origin_of_output(commands)))
}

fn redirects_of(command: &NodeKind) -> &[Node] {
    match command {
        NodeKind::If { redirects, .. }
        | NodeKind::While { redirects, .. }
        | NodeKind::Until { redirects, .. }
        | NodeKind::For { redirects, .. }
        | NodeKind::ForArith { redirects, .. }
        | NodeKind::Select { redirects, .. }
        | NodeKind::Case { redirects, .. }
        | NodeKind::Subshell { redirects, .. }
        | NodeKind::BraceGroup { redirects, .. }
        | NodeKind::ArithmeticCommand { redirects, .. }
        | NodeKind::ConditionalExpr { redirects, .. } => redirects,
        _ => &[],
    }
}
