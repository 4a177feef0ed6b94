//! The form of one row of the table of programs.

use super::arguments::Arguments;
use super::findings::Findings;
use crate::call::effect::Role;

/// What we know of one program or subcommand.
pub(super) struct Row {
    /// Its names with commas between them, such as `npm install, npm i`. The first is the usual one.
    pub names: &'static str,
    /// This holds only while every option is one of the safe ones in `options`.
    pub role: Role,
    /// The options, with spaces between them. `OptionSpec` has the notation.
    pub options: &'static str,
    pub operands: Operands,
    /// How every use of it destroys work, if it does.
    pub danger: Option<&'static str>,
}

/// What a program does with the arguments that are not options.
#[derive(Clone, Copy)]
pub(super) enum Operands {
    /// It must have none. With one it does something else, as `hostname` does.
    None,
    /// They are text, or files of which it shows no content.
    Text,
    /// It takes no options either, and only prints its arguments.
    AnyWords,
    /// The first picks another row. With none, the role is this row's.
    Subcommand,
    Read,
    Write,
    /// The first is read, and the second is written.
    InputOutput,
    /// A function of its own works out what it does.
    Custom(fn(&Arguments, &mut Findings)),
    /// The same, for a program that destroys work with some arguments.
    Risky(fn(&Arguments, &mut Findings)),
}

pub(super) const fn reads(names: &'static str, operands: Operands, options: &'static str) -> Row {
    Row {
        names,
        role: Role::Reads,
        options,
        operands,
        danger: None,
    }
}

pub(super) const fn edits(names: &'static str, operands: Operands, options: &'static str) -> Row {
    Row {
        role: Role::Edits,
        ..reads(names, operands, options)
    }
}

/// No preset allows such a program. Its row serves rules that deny or ask.
pub(super) const fn other(names: &'static str, operands: Operands, options: &'static str) -> Row {
    Row {
        role: Role::Unknown,
        ..reads(names, operands, options)
    }
}

pub(super) const fn destroys(names: &'static str, danger: &'static str) -> Row {
    Row {
        danger: Some(danger),
        ..other(names, Operands::Text, "")
    }
}
