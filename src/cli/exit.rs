//! How a subcommand ends.

use std::process::ExitCode;

/// An error exits 1, unless it is a [`Usage`] error.
pub(super) type Exit = anyhow::Result<ExitCode>;

pub(super) const USAGE_EXIT_CODE: u8 = 2;

/// The command line itself is wrong.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Usage(pub String);

pub(super) fn success_if(has_succeeded: bool) -> ExitCode {
    if has_succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}
