//! Programs whose job is to run another command, and how to find that command among their arguments.

use super::word::{Origin, UNSEEN, Word};

/// How to read one wrapper's arguments. An option that is not listed makes the command unknown.
struct Syntax {
    program: &'static str,
    /// The options that take no value.
    flags: &'static [&'static str],
    /// The options that take a value.
    valued: &'static [&'static str],
    /// How many operands come before the command, such as the duration of `timeout`.
    operands: usize,
}

const fn syntax(
    program: &'static str,
    flags: &'static [&'static str],
    valued: &'static [&'static str],
    operands: usize,
) -> Syntax {
    Syntax {
        program,
        flags,
        valued,
        operands,
    }
}

#[rustfmt::skip]
const WRAPPERS: &[Syntax] = &[
    syntax("builtin", &[], &[], 0),
    syntax("busybox", &[], &[], 0),
    syntax("command", &["-p", "-v", "-V"], &[], 0),
    syntax("doas", &["-n"], &["-u"], 0),
    syntax("env", &["-", "-i", "-v", "--ignore-environment"],
        &["-u", "--unset", "-C", "--chdir", "-S", "--split-string"], 0),
    syntax("exec", &["-c", "-l"], &[], 0),
    syntax("ionice", &["-t"], &["-c", "--class", "-n", "--classdata"], 0),
    syntax("nice", &[], &["-n", "--adjustment"], 0),
    syntax("nohup", &[], &[], 0),
    syntax("setsid", &["-c", "-f", "-w", "--fork", "--wait"], &[], 0),
    syntax("stdbuf", &[], &["-i", "--input", "-o", "--output", "-e", "--error"], 0),
    syntax("sudo", &["-A", "-b", "-E", "-H", "-k", "-n", "-S", "--non-interactive"],
        &["-u", "--user", "-g", "--group", "-p", "-D", "--chdir"], 0),
    syntax("time", &["-p", "-v", "--verbose"], &["-f", "--format"], 0),
    syntax("timeout", &["-v", "--verbose", "--foreground", "--preserve-status"],
        &["-s", "--signal", "-k", "--kill-after"], 1),
    syntax("xargs", &["-0", "--null", "-r", "--no-run-if-empty", "-t", "-x"],
        &["-a", "-d", "-E", "-I", "-L", "-n", "--max-args", "-P", "--max-procs", "-s"], 0),
];

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "ksh", "zsh"];
const SHELL_SYNTAX: Syntax = syntax(
    "sh",
    &[
        "-c",
        "-e",
        "-f",
        "-l",
        "-s",
        "-u",
        "-v",
        "-x",
        "--login",
        "--noprofile",
        "--norc",
        "--posix",
    ],
    &["-o"],
    0,
);

/// A program elsewhere, such as `./env`, could be anything.
const SYSTEM_FOLDERS: [&str; 3] = ["/bin/", "/usr/bin/", "/usr/local/bin/"];

/// What a command turns out to be.
pub(super) enum Unwrapped {
    /// The program is not a wrapper, or it runs no command this time.
    Plain,
    Command(Wrapped),
    /// A shell runs `script`. `wrapper` holds the shell's other words.
    Script {
        wrapper: Vec<Word>,
        script: Word,
    },
    /// A shell reads its script from its standard input.
    ScriptOnStdin,
    /// The program is a wrapper, but its arguments cannot be understood.
    Unknown,
}

/// A command that a wrapper runs.
pub(super) struct Wrapped {
    /// The wrapper's program and its own arguments.
    pub wrapper: Vec<Word>,
    pub assignments: Vec<Word>,
    /// The folder that the wrapper changes to first, if it does.
    pub folder: Option<Word>,
    pub argv: Vec<Word>,
}

/// The options at the start of an argument list, and the words that follow them.
struct Arguments<'a> {
    options: Vec<(&'static str, Option<Word>)>,
    rest: &'a [Word],
}

impl Arguments<'_> {
    fn has(&self, name: &str) -> bool {
        self.options.iter().any(|(option, _)| *option == name)
    }

    fn value_of(&self, names: &[&str]) -> Option<&Word> {
        let (_, value) = self
            .options
            .iter()
            .rfind(|(option, _)| names.contains(option))?;
        value.as_ref()
    }
}

pub(crate) fn is_wrapper(program: &str) -> bool {
    syntax_of(program).is_some() || SHELLS.contains(&program)
}

fn syntax_of(program: &str) -> Option<&'static Syntax> {
    WRAPPERS.iter().find(|syntax| syntax.program == program)
}

/// Returns the name of the program, if it is one that the system provides.
pub(crate) fn system_program(word: &Word) -> Option<&str> {
    let text = word.as_literal()?;
    let name = SYSTEM_FOLDERS
        .iter()
        .find_map(|folder| text.strip_prefix(folder))
        .unwrap_or(text);
    (!name.contains('/')).then_some(name)
}

/// Lists the files that a wrapper itself reads. Of all their options, only the `-a` of xargs names one.
pub(crate) fn input_files_of(wrapper: &[Word]) -> Vec<Word> {
    let program = wrapper.first().and_then(system_program);
    let Some(
        syntax @ Syntax {
            program: "xargs", ..
        },
    ) = program.and_then(syntax_of)
    else {
        return Vec::new();
    };
    let Some(arguments) = read_options(syntax, &wrapper[1..]) else {
        return Vec::new();
    };
    let options = arguments.options.into_iter();
    let lists = options.filter(|(option, _)| *option == "-a");
    lists.filter_map(|(_, file)| file).collect()
}

pub(super) fn unwrap(argv: &[Word], stdin: Option<&Word>) -> Unwrapped {
    let Some(program) = argv.first().and_then(system_program) else {
        return Unwrapped::Plain;
    };
    let unwrapped = if SHELLS.contains(&program) {
        unwrap_shell(argv)
    } else if let Some(syntax) = syntax_of(program) {
        unwrap_command(syntax, argv, stdin)
    } else {
        Some(Unwrapped::Plain)
    };
    unwrapped.unwrap_or(Unwrapped::Unknown)
}

fn unwrap_shell(argv: &[Word]) -> Option<Unwrapped> {
    let arguments = read_options(&SHELL_SYNTAX, &argv[1..])?;
    if arguments.has("-c") {
        let mut wrapper = argv.to_vec();
        arguments.rest.first()?;
        let script = wrapper.remove(argv.len() - arguments.rest.len());
        Some(Unwrapped::Script { wrapper, script })
    } else if arguments.has("-s") || arguments.rest.is_empty() {
        Some(Unwrapped::ScriptOnStdin)
    } else {
        Some(Unwrapped::Plain)
    }
}

fn unwrap_command(syntax: &Syntax, argv: &[Word], stdin: Option<&Word>) -> Option<Unwrapped> {
    let arguments = read_options(syntax, &argv[1..])?;
    // `command -v` only looks a name up.
    if syntax.program == "command" && (arguments.has("-v") || arguments.has("-V")) {
        return Some(Unwrapped::Plain);
    }
    let (operands, rest) = arguments.rest.split_at_checked(syntax.operands)?;
    // An operand that the shell expands may become several words, which moves the command.
    if operands
        .iter()
        .any(|operand| operand.as_literal().is_none())
    {
        return None;
    }
    let mut inner = rest.to_vec();
    let mut assignments = Vec::new();
    if syntax.program == "env"
        && let Some(string) = arguments.value_of(&["-S", "--split-string"])
    {
        inner.splice(..0, split_env_string(string)?);
    }
    if matches!(syntax.program, "env" | "sudo") {
        let count = inner
            .iter()
            .take_while(|word| word.text.contains('='))
            .count();
        assignments.extend(inner.drain(..count));
    }
    if inner.is_empty() {
        return Some(Unwrapped::Plain);
    }
    if syntax.program == "xargs" {
        let origin = stdin
            .filter(|_| !arguments.has("-a"))
            .and_then(|input| input.origin.clone());
        add_xargs_input(&mut inner, arguments.value_of(&["-I"]), origin);
    }
    Some(Unwrapped::Command(Wrapped {
        wrapper: argv[..argv.len() - rest.len()].to_vec(),
        assignments,
        folder: arguments.value_of(&["-C", "-D", "--chdir"]).cloned(),
        argv: inner,
    }))
}

/// `env -S` has escapes, variables and options of its own, which we do not follow.
fn split_env_string(string: &Word) -> Option<Vec<Word>> {
    let text = string.as_literal()?;
    if text.contains(['\\', '$']) || text.trim_start().starts_with('-') {
        return None;
    }
    let words = shell_words::split(text).ok()?;
    Some(words.into_iter().map(Word::literal).collect())
}

/// `xargs` puts its input in place of a marker, or else after the last argument.
fn add_xargs_input(argv: &mut Vec<Word>, marker: Option<&Word>, origin: Option<Origin>) {
    let input = Word::computed(UNSEEN).coming_from(origin);
    match marker {
        Some(marker) => replace_marked(argv, &marker.text, &input),
        None => argv.push(input),
    }
}

/// `input` says how well the words that take the marker's place are known.
fn replace_marked(argv: &mut [Word], marker: &str, input: &Word) {
    for word in argv.iter_mut().filter(|word| word.text.contains(marker)) {
        let origin = input.origin.clone().filter(|_| word.text == marker);
        let text = std::mem::take(&mut word.text);
        *word = input.clone().coming_from(origin);
        word.text = text;
    }
}

/// Lists the commands that `find` runs through `-exec` and its kin.
pub(super) fn commands_of_find(argv: &[Word]) -> Vec<Wrapped> {
    let mut commands = Vec::new();
    let mut words = argv.iter();
    while let Some(action) = words.next() {
        if !matches!(
            action.text.as_str(),
            "-exec" | "-execdir" | "-ok" | "-okdir"
        ) {
            continue;
        }
        let mut inner: Vec<Word> = Vec::new();
        for word in words.by_ref() {
            let follows_marker = inner.last().is_some_and(|last| last.text == "{}");
            if word.text == ";" || (word.text == "+" && follows_marker) {
                break;
            }
            inner.push(word.clone());
        }
        let found = Word::one_unknown("{}").coming_from(Some(Origin::FoundBy(argv.to_vec())));
        replace_marked(&mut inner, "{}", &found);
        commands.push(Wrapped {
            wrapper: vec![argv[0].clone(), action.clone()],
            assignments: Vec::new(),
            folder: action.text.ends_with("dir").then(|| Word::computed("{}")),
            argv: inner,
        });
    }
    commands
}

/// Reads options up to the first operand. Returns `None` for one that `syntax` does not list.
fn read_options<'a>(syntax: &Syntax, words: &'a [Word]) -> Option<Arguments<'a>> {
    let mut arguments = Arguments {
        options: Vec::new(),
        rest: words,
    };
    while let Some((word, rest)) = arguments.rest.split_first() {
        if !word.text.starts_with('-') {
            break;
        }
        arguments.rest = rest;
        let text = word.as_literal()?;
        if text == "--" {
            break;
        }
        if text == "-" || text.starts_with("--") {
            let (name, value) = text
                .split_once('=')
                .map_or((text, None), |(name, value)| (name, Some(value)));
            read_option(syntax, name, value, &mut arguments)?;
        } else {
            read_short_options(syntax, &text[1..], &mut arguments)?;
        }
    }
    Some(arguments)
}

/// Reads a cluster such as `-ec` or `-n5`. An option that takes a value takes the rest of the cluster.
fn read_short_options(syntax: &Syntax, cluster: &str, arguments: &mut Arguments) -> Option<()> {
    let mut letters = cluster.chars();
    while let Some(letter) = letters.next() {
        let name = format!("-{letter}");
        if syntax.valued.contains(&name.as_str()) {
            let attached = Some(letters.as_str()).filter(|value| !value.is_empty());
            return read_option(syntax, &name, attached, arguments);
        }
        read_option(syntax, &name, None, arguments)?;
    }
    Some(())
}

fn read_option(
    syntax: &Syntax,
    name: &str,
    attached: Option<&str>,
    arguments: &mut Arguments,
) -> Option<()> {
    if let Some(flag) = syntax.flags.iter().find(|flag| **flag == name) {
        arguments.options.push((flag, None));
        return Some(());
    }
    let option = syntax.valued.iter().find(|option| **option == name)?;
    let value = match attached {
        Some(value) => Word::literal(value),
        None => {
            let (value, rest) = arguments.rest.split_first()?;
            arguments.rest = rest;
            // A value that the shell expands may become several words, which moves the command.
            Word::literal(value.as_literal()?)
        }
    };
    arguments.options.push((option, Some(value)));
    Some(())
}
