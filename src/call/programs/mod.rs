//! What we know of programs. `table` has one row for each, and is where a new one goes.

mod arguments;
mod databases;
mod file_commands;
mod findings;
mod git;
mod network;
mod option_spec;
mod row;
mod runners;
mod search;
mod sed;
mod services;
mod table;
#[cfg(test)]
mod tests;
mod text_commands;
mod words;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::LazyLock;

pub(super) use arguments::{Arguments, GivenOption};
use findings::COMPUTED_NAME;
pub(super) use findings::Findings;
use row::{Operands, Row};
pub(super) use search::remove_what_is_found;
use table::{ANSWERS_VERSION, TABLE};

use super::effect::Role;
use super::shell::{Word, system_program};
use crate::text::is_among;

static ROWS: LazyLock<HashMap<&str, &Row>> = LazyLock::new(|| {
    TABLE
        .iter()
        .flat_map(|row| row.names.split(", ").map(move |name| (name, row)))
        .collect()
});

/// A command's words, sorted by its row in the table.
pub(super) struct Reading {
    row: Option<&'static Row>,
    /// The program's base name and its known subcommands, in their usual spelling, such as `git push`.
    pub name: String,
    /// The options that stand before a subcommand.
    pub global: Arguments,
    pub arguments: Arguments,
}

impl Reading {
    pub fn of(argv: &[Word]) -> Self {
        let program = argv.first().map(base_name).unwrap_or_default();
        let mut name = program.to_owned();
        let mut rest = argv.get(1..).unwrap_or_default();
        let mut row = find_row(program);
        let mut global = Arguments::default();
        while let Some(parent) = row {
            let mut with_parents = global.clone();
            let after_options = if matches!(parent.operands, Operands::Subcommand) {
                with_parents.read(rest, parent.options, true)
            } else {
                rest
            };
            let Some((subcommand, after)) = after_options.split_first() else {
                break;
            };
            let Some(child) = subcommand
                .as_literal()
                .and_then(|subcommand| ROWS.get(&*format!("{} {subcommand}", usual_name(parent))))
            else {
                break;
            };
            name = usual_name(child).to_owned();
            row = Some(child);
            global = with_parents;
            rest = after;
        }
        let mut arguments = Arguments::default();
        if name == "find" {
            arguments = search::read_find(rest);
        } else {
            arguments.read(rest, row.map_or("", |row| row.options), false);
        }
        if name == "git push" {
            git::add_options_of_refspecs(&mut arguments);
        }
        Self {
            row,
            name,
            global,
            arguments,
        }
    }

    /// Whether the table tells the operands from the values of options and from subcommands.
    pub fn knows_operands(&self) -> bool {
        self.row
            .is_some_and(|row| !matches!(row.operands, Operands::Subcommand))
    }

    pub fn is_safe_so_far(&self) -> bool {
        self.row.is_some() && !self.arguments.has_unsafe_option && !self.arguments.may_hide_option
    }

    pub fn options(&self) -> impl Iterator<Item = &GivenOption> {
        self.global.options.iter().chain(&self.arguments.options)
    }
}

fn usual_name(row: &Row) -> &'static str {
    row.names.split(", ").next().unwrap_or(row.names)
}

/// `mkfs.ext4` has the row of `mkfs`.
fn find_row(program: &str) -> Option<&'static Row> {
    ROWS.get(if program.starts_with("mkfs.") {
        "mkfs"
    } else {
        program
    })
    .copied()
    .filter(|_| !program.contains(' '))
}

/// Lists the usual name of each program and subcommand with this role.
pub(crate) fn names_with_role(role: Role) -> Vec<&'static str> {
    let rows = TABLE.iter().filter(|row| row.role == role);
    rows.map(usual_name).collect()
}

/// Lists the usual name of each program and subcommand that can destroy work.
pub(crate) fn destructive_commands() -> Vec<&'static str> {
    let is_risky = |row: &&Row| row.danger.is_some() || matches!(row.operands, Operands::Risky(_));
    let rows = TABLE.iter().filter(is_risky).map(usual_name);
    let mut names: Vec<_> = rows
        .chain(services::programs())
        .chain(databases::CLIENTS.split_ascii_whitespace())
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

pub(super) fn removes_its_operands(argv: &[Word]) -> bool {
    argv.first()
        .is_some_and(|program| base_name(program) == "rm")
}

pub(crate) fn base_name(program: &Word) -> &str {
    program.text.rsplit('/').next().unwrap_or_default()
}

/// Works out what a command does. Its globs must have been expanded.
///
/// `follows_write` says that an earlier command of the line may have changed what is on the disk.
pub(super) fn examine(
    argv: &[Word],
    stdin: Option<Word>,
    folder: Option<PathBuf>,
    follows_write: bool,
) -> Findings {
    let Some((program, words)) = argv.split_first() else {
        // The command only assigns variables, which the policy looks at by itself.
        return Findings::new(folder, Role::Reads);
    };
    if let (Some(name), [only]) = (system_program(program), words)
        && only.as_literal() == Some("--version")
        && is_among(ANSWERS_VERSION, name)
    {
        return Findings::new(folder, Role::Reads);
    }
    let reading = Reading::of(argv);
    let mut found = Findings::new(folder, reading.row.map_or(Role::Unknown, |row| row.role));
    found.follows_write = follows_write;
    found.stdin = stdin;
    found.writing = file_commands::writing_of(&reading.name);
    if reading.name.split(' ').next() == Some("git") {
        // An alias is no known subcommand, so the options before it have been read as its own.
        let global = if reading.name == "git" {
            &reading.arguments
        } else {
            &reading.global
        };
        git::apply_global_options(global, &reading.name, words, &mut found);
    }
    if let Some(row) = reading.row {
        apply_row(row, &reading, &mut found);
    }
    let name = base_name(program);
    if found.role == Role::Unknown {
        services::find_danger(name, words, &mut found);
        databases::find_danger(name, words, &mut found);
        runners::find_commands(name, words, &mut found);
    }
    text_commands::look_into_code(name, words, &mut found);
    found.destroys_if(
        program.as_literal().is_none() && name.contains(['$', '{']),
        COMPUTED_NAME,
    );
    // A program that is not the system's may be anything, whatever it is called.
    found.doubt_if(system_program(program).is_none());
    found
}

fn apply_row(row: &Row, reading: &Reading, found: &mut Findings) {
    let arguments = &reading.arguments;
    let may_hide_option = arguments.may_hide_option || reading.global.may_hide_option;
    if let Some(how) = row.danger {
        let is_dry_run =
            reading.name.starts_with("git ") && arguments.has("-n --dry-run --analyze");
        found.destroys_if(!arguments.has("--help") && !is_dry_run, how);
    }
    found.may_hide_danger =
        may_hide_option && matches!(row.operands, Operands::Risky(_) | Operands::Subcommand);
    if !matches!(row.operands, Operands::AnyWords) {
        found.doubt_if(arguments.has_unsafe_option || reading.global.has_unsafe_option);
        found.doubt_if(may_hide_option && !table::has_only_harmless_options(usual_name(row)));
    }
    for file in &arguments.read_files {
        found.read(file);
    }
    for file in &arguments.written_files {
        found.write(file);
    }
    match row.operands {
        Operands::None | Operands::Subcommand => found.doubt_if(!arguments.operands.is_empty()),
        Operands::Text | Operands::AnyWords => {}
        Operands::Read => {
            arguments.words().for_each(|word| found.read(word));
            // To the tools of binutils, `@FILE` names a file with further arguments.
            found.doubt_if(
                row.names == "strings" && arguments.words().any(|word| word.text.starts_with('@')),
            );
        }
        Operands::Write => arguments.words().for_each(|word| found.write(word)),
        Operands::InputOutput => {
            arguments.words().take(1).for_each(|word| found.read(word));
            arguments.words().skip(1).for_each(|word| found.write(word));
            // The old form `+2` is an option, and a late option would be taken for the output.
            found.doubt_if(
                arguments.has_late_option
                    || arguments.words().any(|word| word.text.starts_with('+')),
            );
        }
        Operands::Custom(examine) | Operands::Risky(examine) => examine(arguments, found),
    }
    let is_git = reading.name.starts_with("git ");
    if is_git && arguments.has("-h --help") {
        found.danger = None;
    }
    if arguments.has_late_option && !is_git && !is_among(table::SORT_THEIR_WORDS, usual_name(row)) {
        found.doubt_if(found.role != Role::Reads);
        if !matches!(row.operands, Operands::Text | Operands::AnyWords) {
            arguments
                .late_values
                .iter()
                .for_each(|word| found.read(word));
        }
    }
}
