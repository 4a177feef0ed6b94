//! What "always" covers, when it is the answer to a call that no rule allows.

use super::effect_rules::EffectRuling;
use super::environment::harmful_variable;
use super::ruling::Strictness;
use super::workspace::Workspace;
use crate::call::shell::Word;
use crate::call::{Effect, Exec, Operation, ToolCall, base_name, names};
use crate::config::Grant;
use crate::text::is_among;

/// These run whatever they are given, so their first word says nothing of what a later call would do.
const RUN_ANYTHING: &str = ". ash awk bash bun bunx busybox command dash deno doas env eval exec find fish gawk java julia ksh \
    lua mawk node nodejs npx osascript perl php pkexec pnpx pwsh py pypy python Rscript ruby sed sh source ssh su sudo tclsh \
    ts-node tsx uvx watch xargs zsh";

/// After these subcommands, the next word says what is run.
const RUN_THE_NEXT: &str = "compose dlx exec run run-script tool x";

/// Lists the narrowest grants that together cover a call. There are none for a call that "always" is not offered for.
pub(super) fn covering(
    call: &ToolCall,
    judged: &[EffectRuling],
    workspace: &Workspace,
) -> Vec<Grant> {
    match call.operation() {
        Operation::Command { .. } => {
            let open = judged
                .iter()
                .filter(|one| one.ruling.strictness > Strictness::Allow);
            let by_command = open.map(|one| match one.effect {
                Effect::Exec(exec) => Some(Grant::Command {
                    words: leading_words(exec, workspace)?,
                }),
                _ => None,
            });
            let mut grants = by_command.collect::<Option<Vec<_>>>().unwrap_or_default();
            if grants.is_empty() {
                grants.extend(
                    workspace
                        .line_of(call)
                        .map(|(line, folder)| Grant::Line { line, folder }),
                );
            }
            grants.sort();
            grants.dedup();
            grants
        }
        Operation::Other if !names::is_built_in(&call.tool) => vec![Grant::Tool {
            name: call.tool.clone(),
        }],
        _ => Vec::new(),
    }
}

/// Returns the program with its subcommand, if those tell what the command is. A grant covers a later command only if that
/// has the very same ones, so `npm --version` does not stand for `npm publish`.
fn leading_words(exec: &Exec, workspace: &Workspace) -> Option<Vec<String>> {
    let is_plain = exec.wrappers.is_empty()
        && harmful_variable(&exec.assignments).is_none()
        && workspace.contains(exec.cwd.as_ref()?);
    let words = exec
        .expanded
        .iter()
        .map(Word::as_literal)
        .collect::<Option<Vec<_>>>()?;
    let is_name = |word: &&str| !word.starts_with(['-', '.']) && !word.contains('/');
    let count = match words[..] {
        [] => return None,
        [_, first, ..] if is_among(RUN_THE_NEXT, first) => {
            words.get(2).filter(|word| is_name(word)).and(Some(3))?
        }
        [_, first, ..] if is_name(&first) => 2,
        // After an option, there is no telling a subcommand from the option's value.
        _ if words[1..].iter().any(is_name) => return None,
        _ => 1,
    };
    let runs_anything = |word: &Word| {
        let name = base_name(word);
        is_among(RUN_ANYTHING, name)
            || is_among(
                RUN_ANYTHING,
                name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.'),
            )
    };
    let has_runner =
        runs_anything(&exec.expanded[0]) || (count == 3 && runs_anything(&exec.expanded[2]));
    (is_plain && !has_runner).then(|| {
        words[..count]
            .iter()
            .map(|word| (*word).to_owned())
            .collect()
    })
}
