//! Finding the secrets below the folders that are shown for tools: denied files such as `~/.deploy/apps/shop/.env`, and
//! credentials among settings.
//!
//! Installed packages are left out. They come with test keys and certificates, which they need and which are no secret.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::protected_files::{ProtectedFiles, Scope};
use super::settings_files::{SettingsFiles, Verdict, may_be_settings};
use crate::config::SearchRoot;
use crate::policy::Protection;
use crate::sandbox::error::SandboxError;
use crate::sandbox::plan::{Item, Surroundings, ToolSecrets};
use crate::text::is_among;

/// With a `bin` beside it, each of these is part of a toolchain.
const INSTALLED_BESIDE_BIN: &str =
    "conda-meta gems include lib lib64 libexec packages pkg pkgs share";
/// Package managers keep their downloads in the folders whose paths end like this.
const PACKAGE_STORES: &str = ".asdf/installs .julia/artifacts .julia/packages .julia/registries .vscode/extensions \
    .vscode-insiders/extensions .vscode-oss/extensions aws-cli/v2 mise/installs pnpm/store share/flatpak";
/// Each part of Android's SDK has this.
const MARK_OF_PACKAGE: &str = "source.properties";
/// Conda's `pkgs` has this, wherever it lies.
const MARK_OF_CONDA_STORE: &str = "urls.txt";

/// A file of this name holds nothing else, in any syntax.
const FILES_OF_CREDENTIALS: &str = ".credentials credentials credentials.json credentials.sbt";
/// Each secret is a mount, so a folder with more than this is hidden whole.
const MAX_SECRETS_OF_ROOT: usize = 200;
/// The search reports the files that may be settings, and git's folders, under this protection.
const SETTINGS: Protection = Protection::WriteDenied;

const SCOPE: Scope = Scope {
    enters: |folder| (Scope::PROJECTS.enters)(folder) && !is_installed(folder),
    max_entries_of_root: 100_000,
    max_entries: usize::MAX,
};

#[derive(Debug)]
pub(in crate::sandbox) struct ToolSearch {
    files: ProtectedFiles,
    settings: SettingsFiles,
}

impl ToolSearch {
    pub fn new(cache_file: PathBuf) -> Self {
        Self {
            settings: SettingsFiles::new(cache_file.with_extension("settings")),
            files: ProtectedFiles::new(SCOPE, Some(cache_file)),
        }
    }

    pub fn find(
        &mut self,
        around: &Surroundings,
        is_denied: impl Fn(&Path, bool) -> bool,
        is_exempt: impl Fn(&Path) -> bool,
    ) -> Result<ToolSecrets, SandboxError> {
        let protection_of = |path: &Path, is_folder| {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            if is_denied(path, is_folder) || (!is_folder && is_among(FILES_OF_CREDENTIALS, &name)) {
                Protection::ReadDenied
            } else if (is_folder && name == ".git") || (!is_folder && may_be_settings(&name)) {
                SETTINGS
            } else {
                Protection::Open
            }
        };
        let (mut secrets, mut settings) = (ToolSecrets::default(), Vec::new());
        for (path, finding) in self.files.find(&around.to_search, protection_of)? {
            let real = match finding.protection {
                Protection::Open => None,
                // Git's folder is not searched, but a remote's URL may have a token.
                SETTINGS if finding.is_folder => path.join("config").canonicalize().ok(),
                _ if finding.is_indirect => path.canonicalize().ok(),
                _ => Some(path),
            };
            if finding.protection == SETTINGS {
                settings.extend(real);
            } else {
                secrets.denied.extend(real.map(|path| Item {
                    path,
                    is_folder: finding.is_folder,
                }));
            }
        }
        for (path, verdict) in self.settings.check(settings) {
            match verdict {
                _ if is_exempt(&path) => {}
                Verdict::Scrubbed(text) => secrets.scrubbed.push((path, text)),
                _ => secrets.denied.push(Item {
                    path,
                    is_folder: false,
                }),
            }
        }
        hide_crowded_roots(&mut secrets, &around.to_search);
        Ok(secrets)
    }
}

fn hide_crowded_roots(secrets: &mut ToolSecrets, roots: &[SearchRoot]) {
    let mut counts =
        HashMap::<&Path, usize>::from_iter(roots.iter().map(|root| (&*root.folder, 0)));
    for path in secrets
        .denied
        .iter()
        .map(|item| &item.path)
        .chain(secrets.scrubbed.iter().map(|(path, _)| path))
    {
        if let Some((&root, _)) = path
            .ancestors()
            .find_map(|folder| counts.get_key_value(folder))
        {
            *counts.entry(root).or_default() += 1;
        }
    }
    let crowded = roots.iter().filter(|root| {
        counts
            .get(&*root.folder)
            .is_some_and(|count| *count > MAX_SECRETS_OF_ROOT)
    });
    secrets.denied.extend(crowded.map(|root| Item {
        path: root.folder.clone(),
        is_folder: true,
    }));
}

/// Says how to search a subfolder of a tool's own folder. Deep in a cache there are only downloads.
pub(super) fn search_of(folder: &Path, is_cache: bool) -> Option<SearchRoot> {
    let name = folder.file_name()?.as_encoded_bytes();
    let is_named_by_hash = name.iter().all(u8::is_ascii_hexdigit)
        && (name.iter().any(u8::is_ascii_digit) || folder.with_file_name("00").exists());
    let depth = if is_cache { 1 } else { usize::MAX };
    ((SCOPE.enters)(folder) && !(is_cache && is_named_by_hash)).then(|| SearchRoot {
        folder: folder.to_owned(),
        depth,
    })
}

fn is_installed(folder: &Path) -> bool {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    (is_among(INSTALLED_BESIDE_BIN, &name) && folder.with_file_name("bin").is_dir())
        || PACKAGE_STORES
            .split_ascii_whitespace()
            .any(|store| folder.ends_with(store))
        || folder.join(MARK_OF_PACKAGE).exists()
        || (name == "pkgs" && folder.join(MARK_OF_CONDA_STORE).exists())
}
