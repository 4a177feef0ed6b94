//! What a shell line runs and redirects, as far as its text tells. Nothing is ever run here.
//!
//! The `rable` crate parses the line. This module walks the syntax tree, follows `cd`, and sees
//! through wrappers such as `env`, `timeout` and `sh -c`.

mod folders;
pub(super) mod glob;
mod other_shells;
mod step;
mod syntax;
#[cfg(test)]
mod tests;
mod variables;
mod walk;
mod word;
mod wrappers;

use std::path::PathBuf;
use std::time::Duration;

pub(crate) use step::{Access, Command, Step};
pub(crate) use syntax::ParseError;
pub(crate) use word::{Origin, Word, is_local_variable};
pub(crate) use wrappers::{input_files_of, is_wrapper, system_program};

use crate::os::threads::{WORKER_STACK_BYTES, is_on_worker, run_on_large_stack};

/// Within the limits on its size, a line still exists that keeps the parser busy for seconds.
const TIME_LIMIT: Duration = Duration::from_secs(2);
/// The parser nests up to 1,000 commands, which takes this much stack in a debug build.
const BASE_STACK_BYTES: usize = 32 << 20;
/// The parser does not limit the nesting of expansions, in which one byte can open a level.
const STACK_BYTES_PER_BYTE: usize = 2 << 10;

/// A worker's own stack is enough for a line up to this length.
const SHORT_LINE_BYTES: usize = (WORKER_STACK_BYTES - BASE_STACK_BYTES) / STACK_BYTES_PER_BYTE;

/// Lists the steps of a line that starts in one of `start_folders`.
///
/// A step that may happen in several folders, as after `cd a;`, is listed once for each.
pub(crate) fn parse(line: &str, start_folders: Vec<PathBuf>) -> Result<Vec<Step>, ParseError> {
    syntax::check_size(line)?;
    // Starting a thread takes longer than parsing such a line does.
    if line.len() <= SHORT_LINE_BYTES && is_on_worker() {
        return walk::steps_of(line, start_folders);
    }
    let stack_bytes = BASE_STACK_BYTES + line.len() * STACK_BYTES_PER_BYTE;
    let line = line.to_owned();
    run_on_large_stack(TIME_LIMIT, stack_bytes, move || {
        walk::steps_of(&line, start_folders)
    })?
}
