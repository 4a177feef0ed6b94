//! What wireward asks of the operating system: processes, files, sockets, threads and the time.

pub(crate) mod case;
pub(crate) mod clock;
pub(crate) mod files;
pub(crate) mod folder;
pub(crate) mod folder_watch;
pub(crate) mod git_programs;
pub(crate) mod growing_file;
pub(crate) mod package_files;
pub(crate) mod paths;
pub(crate) mod process;
pub(crate) mod process_tree;
pub(crate) mod programs;
pub(crate) mod progress;
pub(crate) mod proxy;
pub(crate) mod scratch;
pub(crate) mod stamps;
pub(crate) mod stdio;
pub(crate) mod terminal;
pub(crate) mod threads;
