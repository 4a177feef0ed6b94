//! Programs whose operands are partly text or code, and which are harmless only with some of it.

use super::arguments::Arguments;
use super::findings::Findings;
use crate::call::shell::{Origin, Word, is_local_variable};

/// Code with one of these words may hand a string to a shell.
const RUNS_A_STRING: [&str; 6] = ["system", "subprocess", "popen", "exec", "spawn", "`"];
const INTERPRETERS: [&str; 6] = ["python", "node", "ruby", "perl", "php", "awk"];
const STDIN_NAMES: [&str; 2] = ["-", "/dev/stdin"];
const RUNS_DOWNLOAD: &str = "runs what has just been downloaded";
const MAX_GUESSED_STRINGS: usize = 16;

/// An option can make `printf` assign a variable, so only the format must be known.
pub(super) fn printf(arguments: &Arguments, found: &mut Findings) {
    let format = arguments.words().next();
    // `%n` assigns one too, with any flags, width or size.
    let assigns = |directive: &str| {
        directive
            .trim_start_matches(|letter| "#'-+ .*0123456789hjlLtz".contains(letter))
            .starts_with('n')
    };
    found.doubt_if(format.is_some_and(|format| format.text.split('%').skip(1).any(assigns)));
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
    // With no arguments it prints every variable.
    found.doubt_if(arguments.options.is_empty() || !arguments.operands.is_empty());
    found.doubt_if(!arguments.values("-o").all(is_strictness));
}

pub(super) fn read(arguments: &Arguments, found: &mut Findings) {
    let is_local = |name: &Word| name.as_literal().is_some_and(is_local_variable);
    found.doubt_if(!arguments.words().all(is_local));
}

/// Any operand but a format sets the clock.
pub(super) fn date(arguments: &Arguments, found: &mut Findings) {
    found.doubt_if(!arguments.words().all(|word| word.text.starts_with('+')));
}

/// In BSD's form, `e` shows each process's environment. Linux falls back on that form for a cluster such as `-auxe`.
pub(super) fn ps(arguments: &Arguments, found: &mut Findings) {
    let mut letters = arguments.words().chain(arguments.values("-u"));
    found.doubt_if(letters.any(|word| word.text.contains('e')));
    found.doubt_if(arguments.has("-e") && arguments.has("-u -x -a"));
    found.doubt_if(arguments.values("-o").any(|columns| {
        columns
            .as_literal()
            .is_none_or(|columns| columns.contains("env"))
    }));
}

/// Given `a`, these programs read `a.gz` if there is no `a`.
pub(super) fn decompress(arguments: &Arguments, found: &mut Findings) {
    for word in arguments.words() {
        found.read(word);
        for suffix in [".gz", ".z", "-gz", "-z", "_z", ".Z"] {
            let longer = word.with_text(&format!("{}{suffix}", word.text));
            if found.path_of(&longer).is_some_and(|path| path.exists()) {
                found.read(&longer);
            }
        }
    }
}

pub(super) fn run_script(arguments: &Arguments, found: &mut Findings) {
    if arguments.has("-c") {
        return;
    }
    let script = arguments
        .words()
        .next()
        .filter(|script| !arguments.has("-s") && !STDIN_NAMES.contains(&script.text.as_str()));
    match script {
        Some(script) => {
            found.read(script);
            found.destroys_if(is_download(script), RUNS_DOWNLOAD);
        }
        None if found.stdin.as_ref().is_some_and(is_download) => {
            found.destroys_if(true, RUNS_DOWNLOAD)
        }
        None => found.destroys_if(
            found.stdin.as_ref().is_some_and(Word::is_unseen),
            "runs commands that the line does not show",
        ),
    }
}

fn is_download(word: &Word) -> bool {
    word.origin == Some(Origin::Download)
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
        // After a dot, such a word is only the name of a field.
        let reaches_out = |text: &str| {
            let mut words =
                text.split(|letter: char| !letter.is_alphanumeric() && !"._".contains(letter));
            words.any(|word| {
                ["import", "include", "modulemeta", "env", "ENV"]
                    .contains(&word.split('.').next().unwrap_or_default())
            })
        };
        found.doubt_if(filter.as_literal().is_none_or(reaches_out));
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

/// Looks at the code that an interpreter is given. It may be a download, or run one of its strings as a shell line.
pub(super) fn look_into_code(program: &str, words: &[Word], found: &mut Findings) {
    if !INTERPRETERS.iter().any(|name| program.contains(name)) {
        return;
    }
    let first_operand = words
        .iter()
        .find(|word| !word.text.starts_with('-') || word.text == "-");
    let names_code = words.iter().any(|word| {
        ["-m", "-c", "-e", "-pe", "-ne"]
            .iter()
            .any(|option| word.text.starts_with(option))
    });
    let reads_code = !program.contains("awk")
        && !names_code
        && first_operand.is_none_or(|word| word.text == "-");
    let stdin = found.stdin.clone().filter(|_| reads_code);
    found.destroys_if(
        first_operand.into_iter().chain(&stdin).any(is_download),
        RUNS_DOWNLOAD,
    );
    let may_run_a_string = |word: &&Word| RUNS_A_STRING.iter().any(|call| word.text.contains(call));
    let mut lines = Vec::new();
    for code in words.iter().chain(&stdin).filter(may_run_a_string) {
        for quote in ['"', '\'', '`'] {
            let strings = code.text.split(quote).skip(1).step_by(2);
            lines.extend(
                strings
                    .filter(|string| string.contains(' '))
                    .map(str::to_owned),
            );
        }
    }
    lines.truncate(MAX_GUESSED_STRINGS);
    found.possible_lines.extend(lines);
}
