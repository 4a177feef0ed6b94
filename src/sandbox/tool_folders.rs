//! Where tools keep their settings, their caches and their state in the user's home folder.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::os::paths::{follow_links, user_home};

/// Each row has the variable that moves the folder, and its usual place. Every tool has a folder in these.
const SHARED: [(&str, &str); 4] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_CACHE_HOME", ".cache"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];
const MOVABLE: [(&str, &str); 4] = [
    ("CARGO_HOME", ".cargo"),
    ("npm_config_cache", ".npm"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("PUB_CACHE", ".pub-cache"),
];
/// Their tools create these on first use, which fails in a read-only home folder.
const FIXED: &str = ".bun .bundle .dotnet .gem .hex .ivy2 .m2 .mix .nuget .sbt .yarn";
/// A tool would change its ways if one of these appeared.
const IF_PRESENT: &str =
    ".cabal .ccache .composer .conan2 .deno .ipython .node-gyp .pnpm-store .stack";
const VARIABLES: &str =
    "GOCACHE GOMODCACHE NPM_CONFIG_CACHE PIP_CACHE_DIR PNPM_HOME PRE_COMMIT_HOME UV_CACHE_DIR";

fn from_variable(name: &str) -> Option<PathBuf> {
    let first = std::env::split_paths(&std::env::var_os(name)?).next();
    first.filter(|path| path.is_absolute())
}

fn place((variable, usual): (&str, &str)) -> PathBuf {
    from_variable(variable).unwrap_or_else(|| user_home().join(usual))
}

pub(super) fn config_folder() -> PathBuf {
    place(SHARED[0])
}

pub(super) fn data_folder() -> PathBuf {
    place(SHARED[2])
}

/// The real paths of the rows of [`SHARED`].
static REAL_SHARED: LazyLock<[Option<PathBuf>; 4]> =
    LazyLock::new(|| SHARED.map(|row| follow_links(&place(row))));

pub(super) fn is_shared_by_tools(real: &Path) -> bool {
    REAL_SHARED.iter().flatten().any(|own| own == real)
}

pub(super) fn is_in_config_folder(real: &Path) -> bool {
    REAL_SHARED[0]
        .as_ref()
        .is_some_and(|own| real.starts_with(own))
}

pub(super) fn is_in_cache_folder(real: &Path) -> bool {
    REAL_SHARED[1]
        .as_ref()
        .is_some_and(|own| real.starts_with(own))
}

/// Lists the folders in which tools keep the source code of libraries, which the model's file tools may want to read.
pub(super) fn folders_of_sources() -> [PathBuf; 3] {
    let cargo = place(MOVABLE[0]);
    [
        cargo.join("registry"),
        cargo.join("git"),
        place(("GOPATH", "go")).join("pkg/mod"),
    ]
}

/// Lists the folders as their tools spell them.
pub(super) fn spellings() -> Vec<PathBuf> {
    let in_home = |names: &'static str| names.split(' ').map(|name| user_home().join(name));
    let mut folders = Vec::from_iter(
        SHARED
            .into_iter()
            .chain(MOVABLE)
            .map(place)
            .chain(in_home(FIXED)),
    );
    folders.extend(in_home(IF_PRESENT).filter(|folder| folder.is_dir()));
    folders.extend(VARIABLES.split(' ').filter_map(from_variable));
    folders.push(place(("GOPATH", "go")).join("pkg"));
    folders
}
