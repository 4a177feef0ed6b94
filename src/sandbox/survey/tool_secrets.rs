//! Finding the secrets below the folders that are shown for tools: denied files such as `~/.deploy/apps/shop/.env`, and
//! credentials among settings.
//!
//! Installed packages are left out. They come with test keys and certificates, which they need and which are no secret.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::protected_files::{ProtectedFiles, Scope};
use crate::config::SearchRoot;
use crate::os::stamps::Stamp;
use crate::policy::Protection;
use crate::sandbox::error::SandboxError;
use crate::sandbox::plan::{Item, Surroundings, ToolSecrets};
use crate::sandbox::tool_folders;
use crate::secrets::{holds_credentials, without_credentials};
use crate::text::is_among;

/// With a `bin` beside it, each of these is part of a toolchain.
const INSTALLED_BESIDE_BIN: &str = "gems include lib lib64 libexec packages pkg pkgs share";
/// Package managers keep their downloads in the folders whose paths end like this.
const PACKAGE_STORES: &str = ".asdf/installs .julia/artifacts .julia/packages .julia/registries .vscode/extensions \
    .vscode-insiders/extensions .vscode-oss/extensions mise/installs pnpm/store share/flatpak";
/// Each part of Android's SDK has this.
const MARK_OF_PACKAGE: &str = "source.properties";

const ENDINGS_OF_SETTINGS: &str =
    "bash cfg conf env fish gradle ini json jsonc nu properties service sh toml xml yaml yml zsh";
/// A file with one of these in its name is settings, whatever its ending.
const WORDS_OF_SETTINGS: [&str; 2] = ["config", "settings"];
/// A file of this name holds nothing else, in any syntax.
const FILES_OF_CREDENTIALS: &str = ".credentials credentials credentials.json credentials.sbt";
/// Outside `~/.config`, what lies deeper below a tool's folder is its data or its code.
const MAX_LEVELS_OF_SETTINGS: usize = 3;
pub(super) const MAX_SETTINGS_BYTES: u64 = 256 << 10;
/// Each secret is a mount, so a folder with more than this is hidden whole.
const MAX_SECRETS_OF_ROOT: usize = 200;
/// The search reports the files that may be settings under this protection.
const SETTINGS: Protection = Protection::WriteDenied;

const SCOPE: Scope = Scope {
    enters: |folder| (Scope::PROJECTS.enters)(folder) && !is_installed(folder),
    max_entries_of_root: 100_000,
    max_entries: usize::MAX,
};

#[derive(Debug)]
pub(in crate::sandbox) struct ToolSearch {
    files: ProtectedFiles,
    /// Each file of settings that has been read, with its text without credentials if it has any.
    read: HashMap<Stamp, Option<String>>,
}

impl ToolSearch {
    pub fn new(cache_file: PathBuf) -> Self {
        Self {
            files: ProtectedFiles::new(SCOPE, Some(cache_file)),
            read: HashMap::new(),
        }
    }

    pub fn find(
        &mut self,
        around: &Surroundings,
        is_denied: impl Fn(&Path, bool) -> bool,
    ) -> Result<ToolSecrets, SandboxError> {
        let tools = HashSet::from_iter(around.folders_of_settings.iter().map(PathBuf::as_path));
        let protection_of = |path: &Path, is_folder| {
            let name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .to_lowercase();
            if is_denied(path, is_folder) || (!is_folder && is_among(FILES_OF_CREDENTIALS, &name)) {
                Protection::ReadDenied
            } else if !is_folder && may_be_settings(path, &name, &tools) {
                SETTINGS
            } else {
                Protection::Open
            }
        };
        let (mut secrets, earlier) = (ToolSecrets::default(), std::mem::take(&mut self.read));
        for (path, finding) in self.files.find(&around.to_search, protection_of)? {
            if finding.protection == Protection::Open {
                continue;
            }
            let Some(path) = (if finding.is_indirect {
                path.canonicalize().ok()
            } else {
                Some(path)
            }) else {
                continue;
            };
            if finding.protection == SETTINGS {
                secrets
                    .scrubbed
                    .extend(self.scrub(&path, &earlier).map(|text| (path, text)));
            } else {
                secrets.denied.push(Item {
                    path,
                    is_folder: finding.is_folder,
                });
            }
        }
        hide_crowded_roots(&mut secrets, &around.to_search);
        Ok(secrets)
    }

    /// Returns `None` if the file holds no credentials, or is a program or data.
    fn scrub(&mut self, path: &Path, earlier: &HashMap<Stamp, Option<String>>) -> Option<String> {
        let file = path
            .metadata()
            .ok()
            .filter(|file| file.is_file() && file.len() <= MAX_SETTINGS_BYTES)?;
        let stamp = Stamp::of(&file);
        let scrubbed = match earlier.get(&stamp) {
            Some(known) => known.clone(),
            None => match std::fs::read(path) {
                Ok(bytes) => scrubbed(path, &file, &bytes),
                // A file that cannot be checked is shown empty, and is tried again before the next command.
                Err(_) => return Some(String::new()),
            },
        };
        if stamp.is_settled() {
            self.read.insert(stamp, scrubbed.clone());
        }
        scrubbed
    }
}

fn scrubbed(path: &Path, file: &Metadata, bytes: &[u8]) -> Option<String> {
    let is_program = file.mode() & 0o111 != 0
        && bytes.starts_with(b"#!")
        && !tool_folders::is_in_config_folder(path);
    if is_program || bytes.contains(&0) {
        return None;
    }
    let text = String::from_utf8_lossy(bytes);
    holds_credentials(path, &text).then(|| without_credentials(path, &text))
}

/// `name` is in lower case. A private key often has no ending.
fn may_be_settings(file: &Path, name: &str, tools: &HashSet<&Path>) -> bool {
    let is_within = |levels| {
        tool_folders::is_in_config_folder(file)
            || file
                .ancestors()
                .skip(1)
                .take(levels)
                .any(|folder| tools.contains(folder))
    };
    let has_ending = name.ends_with("rc")
        || name
            .rsplit_once('.')
            .is_some_and(|(_, ending)| is_among(ENDINGS_OF_SETTINGS, ending));
    let has_word = WORDS_OF_SETTINGS.iter().any(|word| name.contains(word));
    ((has_ending || has_word) && is_within(MAX_LEVELS_OF_SETTINGS))
        || (file.extension().is_none() && is_within(1))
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
    (is_among(INSTALLED_BESIDE_BIN, &name) && folder.with_file_name("bin").is_dir())
        || PACKAGE_STORES
            .split_ascii_whitespace()
            .any(|store| folder.ends_with(store))
        || folder.join(MARK_OF_PACKAGE).exists()
}
