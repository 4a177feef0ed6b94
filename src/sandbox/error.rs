//! Why there is no sandbox. Each message names the cure.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SandboxError {
    #[error("it needs Linux; on this system, set `mode = \"off\"` under [sandbox]")]
    NotLinux,
    #[error(
        "bubblewrap is not installed; install it, for example with `sudo apt install bubblewrap`"
    )]
    NoBubblewrap,
    #[error(
        "bubblewrap cannot start ({0}). It needs version 0.8 or later, and unprivileged user namespaces: on Ubuntu, load \
         AppArmor's `bwrap-userns-restrict` profile; in a container, allow namespaces and a new /proc"
    )]
    Refused(String),
    #[error("{} is too wide to be a project, as commands could write to all of it; work in a project's own folder", .0.display())]
    TooWide(PathBuf),
    #[error(
        "there are more than {limit} files to search for those that the policy protects; work in a smaller folder"
    )]
    TooManyFiles { limit: usize },
    #[error(
        "the policy protects more than {limit} single files and folders; write rules for whole \
         folders, or exempt test data with `overrides`"
    )]
    TooManyMounts { limit: usize },
    #[error("it cannot be set up: {0}")]
    Io(#[from] io::Error),
}
