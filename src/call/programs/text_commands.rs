//! Programs whose operands are partly text or code, and which are harmless only with some of it.

use super::arguments::Arguments;
use super::findings::Findings;
use crate::call::shell::{Word, is_local_variable};

/// Code with one of these words may hand a string to a shell.
const RUNS_A_STRING: [&str; 6] = ["system", "subprocess", "popen", "exec", "spawn", "`"];
const INTERPRETERS: [&str; 6] = ["python", "node", "ruby", "perl", "php", "awk"];
const MAX_GUESSED_STRINGS: usize = 16;

/// An option can make `printf` assign a variable, so only the format must be known.
pub(super) fn printf(arguments: &Arguments, found: &mut Findings) {
    let format = arguments.words().next();
    found.doubt_if(format.is_some_and(|format| format.text.contains("%n")));
}

/// Bash's `test -v NAME` runs a substitution in a subscript, and that operator may itself be computed.
pub(super) fn test(arguments: &Arguments, found: &mut Findings) {
    found.doubt_if(arguments.words().any(|word| word.text.contains('[')));
}

pub(super) fn set(arguments: &Arguments, found: &mut Findings) {
    let is_strictness = |name: &Word| {
        matches!(
            name.as_literal(),
            Some("pipefail" | "errexit" | "nounset" | "xtrace")
        )
    };
    found.doubt_if(!arguments.operands.is_empty() || !arguments.values("-o").all(is_strictness));
}

pub(super) fn read(arguments: &Arguments, found: &mut Findings) {
    let is_local = |name: &Word| name.as_literal().is_some_and(is_local_variable);
    found.doubt_if(!arguments.words().all(is_local));
}

/// Any operand but a format sets the clock.
pub(super) fn date(arguments: &Arguments, found: &mut Findings) {
    found.doubt_if(!arguments.words().all(|word| word.text.starts_with('+')));
}

pub(super) fn cargo_listing(arguments: &Arguments, found: &mut Findings) {
    found.doubt_if(!arguments.has("--locked --frozen --no-deps") || !arguments.operands.is_empty());
}

pub(super) fn run_script(arguments: &Arguments, found: &mut Findings) {
    if !arguments.has("-c") {
        arguments
            .words()
            .take(1)
            .for_each(|script| found.read(script));
    }
}

pub(super) fn awk(arguments: &Arguments, found: &mut Findings) {
    let mut operands = arguments.words();
    if !arguments.has("-f")
        && let Some(program) = operands.next()
    {
        // Awk joins continued lines before it reads words.
        let code = program.text.replace("\\\n", "");
        let after_print = code
            .split_once("print")
            .map_or(String::new(), |(_, after)| after.replace("||", ""));
        let reaches_out = ["system", "getline", "ARGV", "ENVIRON", "SYMTAB", "@"]
            .iter()
            .any(|word| code.contains(word));
        found.doubt_if(
            program.as_literal().is_none() || reaches_out || after_print.contains(['>', '|']),
        );
    }
    for file in operands {
        // To gawk such a name is a connection.
        found.doubt_if(file.text.starts_with("/inet"));
        found.read(file);
    }
}

pub(super) fn jq(arguments: &Arguments, found: &mut Findings) {
    let mut operands = arguments.words();
    if !arguments.has("-f")
        && let Some(filter) = operands.next()
    {
        let loads_code = |text: &str| text.contains("import") || text.contains("include");
        found.doubt_if(filter.as_literal().is_none_or(loads_code));
    }
    operands.for_each(|file| found.read(file));
}

pub(super) fn perl(arguments: &Arguments, found: &mut Findings) {
    if arguments.has("-n -p") {
        for file in arguments.words().skip(usize::from(!arguments.has("-e -E"))) {
            found.read(file);
            if arguments.has("-i") {
                found.write(file);
            }
        }
    }
}

/// Lists the quoted strings in a one-liner that may run one of them as a shell line.
pub(super) fn lines_in_one_liner(program: &str, words: &[Word]) -> Vec<String> {
    let mut lines = Vec::new();
    if !INTERPRETERS
        .iter()
        .any(|interpreter| program.contains(interpreter))
    {
        return lines;
    }
    for code in words
        .iter()
        .filter(|word| RUNS_A_STRING.iter().any(|call| word.text.contains(call)))
    {
        for quote in ['"', '\'', '`'] {
            let strings = code.text.split(quote).skip(1).step_by(2);
            let with_spaces = strings.filter(|string| string.contains(' '));
            lines.extend(with_spaces.map(str::to_owned));
        }
    }
    lines.truncate(MAX_GUESSED_STRINGS);
    lines
}
