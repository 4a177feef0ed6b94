//! Walking a line's syntax tree in the order in which the shell runs it.

use std::path::PathBuf;

use rable::{CasePattern, ListItem, ListOperator, Node, NodeKind};

use super::folders::{After, Folders};
use super::step::{Access, Command, Step};
use super::syntax::{MAX_NESTING, MAX_STEP_BYTES, MAX_STEPS, ParseError, Parser};
use super::word::{Word, evaluates_text, expand, is_local_variable};
use super::wrappers::{Unwrapped, Wrapped, commands_of_find, system_program, unwrap};

/// What starts a substitution in the body of a heredoc, and in any other text.
const HEREDOC_OPENERS: &[&str] = &["$(", "`"];
const WORD_OPENERS: &[&str] = &["$(", "`", "<(", ">("];

/// Arithmetic takes a variable's value for an expression, and runs a substitution in a subscript of that.
const EVALUATES_TEXT: Step =
    Step::Unknown("arithmetic or a subscript can run commands that stand in a value");

type Walked<T = After> = Result<T, ParseError>;

pub(super) fn steps_of(line: &str, start_folders: Vec<PathBuf>) -> Walked<Vec<Step>> {
    let mut walker = Walker::default();
    walker.script(line, &Folders::of(start_folders))?;
    Ok(walker.steps)
}

#[derive(Default)]
struct Walker {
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

impl Walker {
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
                for command in commands {
                    self.node(command, folders)?;
                }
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
                let assign = |value: &Word| Word::computed(format!("{var}={}", value.text));
                self.assignments.extend(values.iter().map(assign));
                // The variable keeps its last value after the loop, even if the body has no command.
                if !is_local_variable(var) {
                    self.assignments.push(Word::computed(format!("{var}=$@")));
                    self.push_command(&[], folders)?;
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

    fn simple_command(
        &mut self,
        assignments: &[Node],
        words: &[Node],
        redirects: &[Node],
        folders: &Folders,
    ) -> Walked {
        let assignments = self.words(assignments, folders)?;
        let argv = self.words(words, folders)?;
        let stdin = self.redirects(redirects, folders)?;
        if argv.is_empty() && assignments.is_empty() {
            return Ok(After::either_way(folders.clone()));
        }
        let outer_assignments = self.assignments.len();
        self.assignments.extend(assignments);
        let mut after = self.command(&argv, stdin.as_ref(), folders)?;
        self.assignments.truncate(outer_assignments);
        if !redirects.is_empty() {
            // A redirect that fails keeps the command from running, even if it is `exit`.
            after.failure = after.failure.union(folders);
        }
        Ok(after)
    }

    /// Walks a command whose words are expanded. `stdin` is the text of its heredoc or here-string.
    fn command(&mut self, argv: &[Word], stdin: Option<&Word>, folders: &Folders) -> Walked {
        let unchanged = After::either_way(folders.clone());
        match (unwrap(argv), stdin) {
            (Unwrapped::Command(wrapped), _) => {
                let runs_in_this_shell = matches!(argv[0].text.as_str(), "builtin" | "command");
                let after = self.wrapped_command(wrapped, stdin, folders)?;
                return Ok(if runs_in_this_shell { after } else { unchanged });
            }
            (Unwrapped::Script { wrapper, script }, _) => {
                self.inner_script(wrapper, &script, folders)?;
            }
            (Unwrapped::ScriptOnStdin, Some(script)) => {
                self.inner_script(argv.to_vec(), script, folders)?;
            }
            (Unwrapped::ScriptOnStdin | Unwrapped::Unknown, _) => {
                self.push_command(argv, folders)?;
                self.push(Step::Unknown(
                    "a wrapper runs a command that its arguments do not show",
                ))?;
            }
            (Unwrapped::Plain, _) => return self.plain_command(argv, folders),
        }
        Ok(unchanged)
    }

    fn wrapped_command(
        &mut self,
        wrapped: Wrapped,
        stdin: Option<&Word>,
        folders: &Folders,
    ) -> Walked {
        let folders = match &wrapped.folder {
            Some(target) => folders.after_chdir(target),
            None => folders.clone(),
        };
        self.nested(|walker| {
            walker.wrappers.push(wrapped.wrapper);
            walker.assignments.extend(wrapped.assignments);
            walker.command(&wrapped.argv, stdin, &folders)
        })
    }

    /// Walks a script that `wrapper` is given as text, as in `sh -c` or `eval`.
    fn inner_script(&mut self, wrapper: Vec<Word>, script: &Word, folders: &Folders) -> Walked {
        let walked = self.nested(|walker| {
            walker.wrappers.push(wrapper);
            walker.script(&script.text, folders)
        });
        if script.as_literal().is_some() {
            return walked;
        }
        // The fixed parts of a computed script still tell something, even if they do not parse whole.
        match walked {
            Ok(_) | Err(ParseError::Syntax(_)) => {
                self.unknown_code("the line computes a script and runs it", folders)
            }
            Err(error) => Err(error),
        }
    }

    /// Walks a command that is not a wrapper. A few of these still run code or change the folder.
    fn plain_command(&mut self, argv: &[Word], folders: &Folders) -> Walked {
        let unchanged = After::either_way(folders.clone());
        let Some((program, arguments)) = argv.split_first() else {
            self.push_command(argv, folders)?;
            return Ok(unchanged);
        };
        if program.as_literal() == Some("eval") {
            return self.inner_script(vec![program.clone()], &joined(arguments), folders);
        }
        self.push_command(argv, folders)?;
        if system_program(program) == Some("find") {
            for wrapped in commands_of_find(argv) {
                self.wrapped_command(wrapped, None, folders)?;
            }
        }
        let moves_to = |success| After {
            success,
            failure: folders.clone(),
        };
        match program.as_literal() {
            None => self.unknown_code("the line computes the name of a program", folders),
            // `CDPATH` and `HOME` change where `cd` goes.
            Some("cd") if !self.assignments.is_empty() => {
                Ok(moves_to(folders.after_cd(arguments).or_unknown()))
            }
            Some("cd") => Ok(moves_to(folders.after_cd(arguments))),
            Some("pushd") if arguments.len() == 1 => Ok(moves_to(folders.after_cd(arguments))),
            Some("pushd" | "popd") => Ok(moves_to(folders.or_unknown())),
            Some("source" | ".") => Ok(After::either_way(folders.or_unknown())),
            Some("exit") if arguments.len() <= 1 && !self.has_functions => {
                Ok(After::either_way(Folders::default()))
            }
            Some("trap") => {
                if let Some(handler) = arguments.iter().find(|word| !word.text.starts_with('-')) {
                    self.inner_script(vec![program.clone()], handler, &folders.or_unknown())?;
                }
                Ok(unchanged)
            }
            Some(_) => Ok(unchanged),
        }
    }

    fn push_command(&mut self, argv: &[Word], folders: &Folders) -> Walked<()> {
        for folder in folders.each() {
            self.push(Step::Command(Command {
                assignments: self.assignments.clone(),
                wrappers: self.wrappers.clone(),
                argv: argv.to_vec(),
                folder,
            }))?;
        }
        Ok(())
    }

    /// Walks a command's redirects. Returns the text of its standard input, if the line gives that.
    fn redirects(&mut self, redirects: &[Node], folders: &Folders) -> Walked<Option<Word>> {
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

    fn words(&mut self, nodes: &[Node], folders: &Folders) -> Walked<Vec<Word>> {
        nodes.iter().map(|node| self.word(node, folders)).collect()
    }

    /// Expands a word, and walks the commands that the expansion runs.
    fn word(&mut self, node: &Node, folders: &Folders) -> Walked<Word> {
        let NodeKind::Word { value, parts, .. } = &node.kind else {
            self.push(Step::Unknown(
                "the line has a word that wireward does not follow",
            ))?;
            return Ok(Word::computed("$(…)"));
        };
        let expanded = expand(value, parts);
        for command in expanded.commands {
            self.subshell(command, folders)?;
        }
        if expanded.may_hide_substitutions {
            self.substitutions_in(value, WORD_OPENERS, folders)?;
        }
        if expanded.runs_unknown_code {
            self.push(Step::Unknown(
                "an expansion runs code that the line does not show",
            ))?;
        }
        Ok(expanded.word)
    }

    fn substitutions_in(&mut self, text: &str, openers: &[&str], folders: &Folders) -> Walked<()> {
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

/// Joins words with spaces, as `eval` does.
fn joined(words: &[Word]) -> Word {
    let texts: Vec<_> = words.iter().map(|word| word.text.as_str()).collect();
    if words.iter().all(|word| word.as_literal().is_some()) {
        Word::literal(texts.join(" "))
    } else {
        Word::computed(texts.join(" "))
    }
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
