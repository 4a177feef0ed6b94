//! Finding the denied files below the folders that are shown for tools, such as `~/.deploy/apps/shop/.env`.
//!
//! Installed packages are left out. They come with test keys and certificates, which they need and which are no secret.

use std::path::Path;

use super::protected_files::{ProtectedFiles, Scope};
use crate::config::SearchRoot;
use crate::os::threads::lock;
use crate::policy::Protection;
use crate::sandbox::error::SandboxError;
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::Item;
use crate::text::is_among;

/// With a `bin` beside it, each of these is part of a toolchain.
const PARTS_OF_TOOLCHAINS: &str = "gems include lib lib64 libexec packages pkg pkgs share";
/// Package managers keep their downloads in the folders whose paths end like this.
const PACKAGE_STORES: &str = ".asdf/installs .julia/artifacts .julia/packages .julia/registries .vscode/extensions \
    .vscode-insiders/extensions .vscode-oss/extensions mise/installs pnpm/store share/flatpak";
/// Each part of Android's SDK has this.
const MARK_OF_PACKAGE: &str = "source.properties";

const SCOPE: Scope = Scope {
    enters: |folder| (Scope::PROJECTS.enters)(folder) && !is_installed(folder),
    max_entries_of_root: 100_000,
    // Each finding is a mount.
    max_findings_of_root: 200,
};

pub(super) fn find(limits: &Limits, roots: &[SearchRoot]) -> Result<Vec<Item>, SandboxError> {
    let mut search = lock(&limits.search_of_tools);
    let search = search
        .get_or_insert_with(|| ProtectedFiles::new(SCOPE, Some(limits.cache_of_search("tools"))));
    let protection_of = |path: &Path, is_folder| {
        if limits.is_denied(path, is_folder) {
            Protection::ReadDenied
        } else {
            Protection::Open
        }
    };
    let found = search.find(roots, protection_of)?.into_iter();
    let denied = found.filter(|(_, finding)| finding.protection == Protection::ReadDenied);
    let items = denied.filter_map(|(path, finding)| {
        let path = if finding.is_indirect {
            path.canonicalize().ok()?
        } else {
            path
        };
        Some(Item {
            path,
            is_folder: finding.is_folder,
        })
    });
    Ok(items.collect())
}

/// Says how to search a subfolder of a tool's own folder. Deep in a cache there are only downloads.
pub(super) fn search_of(folder: &Path, is_cache: bool) -> Option<SearchRoot> {
    let name = folder.file_name()?.as_encoded_bytes();
    let is_named_by_hash =
        name.iter().all(u8::is_ascii_hexdigit) && name.iter().any(u8::is_ascii_digit);
    let depth = if is_cache { 1 } else { usize::MAX };
    ((SCOPE.enters)(folder) && !(is_cache && is_named_by_hash)).then(|| SearchRoot {
        folder: folder.to_owned(),
        depth,
    })
}

fn is_installed(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    (is_among(PARTS_OF_TOOLCHAINS, &name) && folder.with_file_name("bin").is_dir())
        || PACKAGE_STORES
            .split_ascii_whitespace()
            .any(|store| folder.ends_with(store))
        || folder.join(MARK_OF_PACKAGE).exists()
}
