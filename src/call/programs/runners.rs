//! The programs that run another one in a way that we do not follow in full, such as `npx` and `npm run`.
//!
//! What is found here is a guess. A rule that denies or asks sees it, and a rule that allows must name the runner.

use std::collections::HashMap;

use ignore::WalkBuilder;
use serde::Deserialize;

use super::findings::Findings;
use super::words::{after, is_option, may_be_value};
use crate::call::shell::{Word, is_wrapper};
use crate::os::files::read_json;
use crate::text::is_among;

/// A command among another's operands is looked for at this many places.
const MAX_STARTS: usize = 8;

/// Each row has the programs, their words as [`after`] reads them, and how many operands come before the command.
type Runner = (&'static str, &'static str, usize);

#[rustfmt::skip]
const ON_THIS_MACHINE: &[Runner] = &[
    ("npx pnpx bunx uvx corepack dotenv dotenv-cli cross-env env-cmd caffeinate unbuffer watch strace ltrace fakeroot", "", 0),
    ("xvfb-run chronic entr parallel xcrun concurrently fish ash csh tcsh toybox pkexec", "", 0),
    ("chroot flock taskset su runuser script chrt", "", 1),
    ("npm pnpm yarn bun", "exec|x|dlx", 0),
    ("yarn", "workspace|workspaces … exec", 0),
    ("uv poetry pipenv pdm hatch rye pipx pixi conda mamba micromamba doppler op infisical dotenvx", "run", 0),
    ("uv", "tool run", 0),
    ("bundle asdf rbenv pyenv nodenv fnm volta composer stack cabal opam devbox", "exec|run", 0),
    ("mise", "exec|x", 1),
    ("direnv aws-vault", "exec", 1),
    ("rustup nvm", "run|exec", 1),
    ("nix nix-shell", "… -c|--command|--run", 0),
    ("fd fdfind", "… -x|-X|--exec|--exec-batch", 0),
    ("git", "submodule foreach", 0),
    ("git", "bisect run", 0),
    ("git", "rebase … -x|--exec", 0),
];

#[rustfmt::skip]
const ELSEWHERE: &[Runner] = &[
    ("docker podman nerdctl docker-compose podman-compose kubectl oc", "exec|run", 1),
    ("docker podman nerdctl", "compose|container exec|run", 1),
    ("ssh", "", 1),
    ("heroku railway", "run", 0),
];

/// Each of these programs does what the line beside it does.
const OTHER_NAMES: [(&str, &str); 6] = [
    ("pip3", "pip"),
    ("rimraf", "rm -rf"),
    ("grm", "rm"),
    ("gfind", "find"),
    ("gsed", "sed"),
    ("hub", "git"),
];
/// These add operands of their own to the command.
const ADD_OPERANDS: &str = "xargs parallel fd fdfind";
/// To pnpm, Yarn and Bun, any other word names a script or a program.
const OWN_SUBCOMMANDS: &str = "add audit bin cache config create dedupe dlx exec fetch i import info init install link list \
    login ls outdated pack patch prune publish rebuild remove rm root run store uninstall unlink unpublish up update \
    upgrade why workspace workspaces x";

const PACKAGE_FILE: &str = "package.json";
const PICK_PACKAGES: &str = "--prefix -C --dir --cwd -w --workspace --workspaces -ws --filter -F -r --recursive workspace workspaces";
const MAX_SEARCHED_ENTRIES: usize = 20_000;

pub(super) fn find_commands(program: &str, words: &[Word], found: &mut Findings) {
    let lines_by = |runners: &[Runner]| {
        let own = runners
            .iter()
            .filter(|(programs, ..)| is_among(programs, program));
        let rests = own.filter_map(|(_, pattern, count)| Some((after(pattern, words)?, *count)));
        Vec::from_iter(rests.flat_map(|(rest, count)| lines_in(rest, count)))
    };
    let mut lines = lines_by(ON_THIS_MACHINE);
    // This is a wrapper with options that we do not know, or an interpreter with a module or a script.
    if is_wrapper(program) || program.starts_with("python") || is_among("py php ruby node", program)
    {
        lines.extend(lines_in(words, usize::from(is_wrapper(program))));
    }
    let module = words
        .iter()
        .position(|word| word.text.starts_with("-m") && word.text.len() > 2);
    if let Some(start) = module.filter(|_| program.starts_with("python")) {
        lines.push(line_of(&words[start].text[2..], &words[start + 1..]));
    }
    if let Some((_, usual)) = OTHER_NAMES.iter().find(|(name, _)| *name == program) {
        lines.push(line_of(usual, words));
    }
    match program {
        "npm" | "pnpm" | "yarn" | "bun" => follow_package_script(program, words, &mut lines, found),
        "uv" => lines.extend(after("pip", words).map(|rest| line_of("pip", rest))),
        "node" | "deno" => {
            lines.extend(after("--run|task", words).map(|rest| line_of("npm run", rest)))
        }
        "run-s" | "run-p" | "npm-run-all" => {
            lines.extend(words.iter().map(|name| format!("npm run {name}")))
        }
        "npx" => lines.extend(
            words
                .iter()
                .filter_map(|word| word.text.strip_prefix("--call="))
                .map(str::to_owned),
        ),
        _ => {}
    }
    // The inner command gets the runner's input.
    let input = found.stdin.as_ref().filter(|input| !input.is_unseen());
    let input = input.map_or(String::new(), |input| {
        format!(" <<< {}", shell_words::quote(&input.text))
    });
    let operand = if is_among(ADD_OPERANDS, program) {
        " \"$input\""
    } else {
        ""
    };
    found
        .possible_lines
        .extend(lines.into_iter().map(|line| line + operand + &input));
    found
        .indirect_lines
        .extend(lines_by(ELSEWHERE).into_iter().map(|line| line + &input));
}

/// Lists the lines that `words` may hold, if up to `skipped` operands come first.
fn lines_in(words: &[Word], skipped: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for start in starts_in(words, skipped) {
        let word = &words[start];
        // An operand with a space in it is a whole line, as in `watch 'make test'`.
        let first = if word.text.contains(' ') {
            word.text.clone()
        } else {
            word.with_text(program_of_package(&word.text)).to_string()
        };
        lines.push(line_of(&first, &words[start + 1..]));
    }
    lines
}

fn starts_in(words: &[Word], skipped: usize) -> Vec<usize> {
    let mut starts = Vec::new();
    let mut sure_operands = 0;
    for (position, word) in words
        .iter()
        .enumerate()
        .filter(|(_, word)| !is_option(word))
    {
        starts.push(position);
        let is_assignment = word.text.contains('=') && !word.text.contains("==");
        sure_operands += usize::from(!may_be_value(words, position) && !is_assignment);
        if sure_operands > skipped || starts.len() == MAX_STARTS {
            break;
        }
    }
    starts
}

/// Takes the scope and the version off a name such as `@scope/tool@latest` or `tool==1.2`.
fn program_of_package(package: &str) -> &str {
    let name = package
        .strip_prefix('@')
        .and_then(|scoped| scoped.split_once('/'))
        .map_or(package, |(_, name)| name);
    name.split('@')
        .next()
        .and_then(|name| name.split("==").next())
        .unwrap_or(name)
}

fn line_of(start: &str, words: &[Word]) -> String {
    words
        .iter()
        .fold(start.to_owned(), |line, word| format!("{line} {word}"))
}

#[derive(Deserialize)]
struct Package {
    #[serde(default)]
    scripts: HashMap<String, String>,
}

/// `pnpm dev` and `pnpm run dev` are the same, and both run what `package.json` says.
fn follow_package_script(
    manager: &str,
    words: &[Word],
    lines: &mut Vec<String>,
    found: &mut Findings,
) {
    let packages = packages_meant(words, found);
    let words = after("workspace *", words)
        .filter(|_| manager == "yarn")
        .unwrap_or(words);
    let after_run = after("run|run-script", words);
    let rest = after_run.unwrap_or(words);
    for start in starts_in(rest, 0) {
        let (name, arguments) = (rest[start].to_string(), &rest[start + 1..]);
        let needs_no_run = if manager == "npm" {
            is_among("test start stop restart", &name)
        } else {
            !is_among(OWN_SUBCOMMANDS, &name)
        };
        if !needs_no_run && after_run.is_none() {
            continue;
        }
        if needs_no_run {
            lines.extend(
                [" ", " run "].map(|run| line_of(&format!("{manager}{run}{name}"), arguments)),
            );
        }
        let scripts = |name: String| {
            packages
                .iter()
                .filter_map(move |package| package.scripts.get(&name).cloned())
        };
        let passed = arguments
            .split_first()
            .filter(|(first, _)| first.text == "--")
            .map_or(arguments, |(_, rest)| rest);
        if manager != "npm" && scripts(name.clone()).next().is_none() {
            lines.push(line_of(&name, arguments));
        }
        found
            .indirect_lines
            .extend(scripts(name.clone()).map(|line| line_of(&line, passed)));
        found.indirect_lines.extend(
            ["pre", "post"]
                .into_iter()
                .flat_map(|stage| scripts(format!("{stage}{name}"))),
        );
    }
}

/// Reads the nearest `package.json`. If an option picks other packages, it reads all that are below too.
fn packages_meant(words: &[Word], found: &Findings) -> Vec<Package> {
    let mut folders = found.folder.iter().flat_map(|folder| folder.ancestors());
    let top = folders
        .find(|folder| folder.join(PACKAGE_FILE).is_file())
        .or(found.folder.as_deref());
    let picks_others = words.iter().any(|word| {
        is_among(
            PICK_PACKAGES,
            word.text.split('=').next().unwrap_or_default(),
        )
    });
    let depth = if picks_others { 4 } else { 0 };
    let walks = top.map(|top| {
        WalkBuilder::new(top)
            .max_depth(Some(depth))
            .filter_entry(|entry| entry.file_name() != "node_modules")
            .build()
    });
    let folders = walks
        .into_iter()
        .flatten()
        .flatten()
        .take(MAX_SEARCHED_ENTRIES)
        .filter(|entry| entry.path().is_dir());
    folders
        .filter_map(|folder| read_json(&folder.path().join(PACKAGE_FILE)).ok()?)
        .collect()
}
