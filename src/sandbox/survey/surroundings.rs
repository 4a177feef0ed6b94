//! Finding what tools need in the places that the sandbox hides: their settings, and the toolchains.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::FileType;
use std::path::{Path, PathBuf};

use super::personal::{is_personal, is_personal_inside, marks_a_profile};
use super::tool_secrets;
use crate::config::SearchRoot;
use crate::os::files::entries;
use crate::os::paths::{canonical_or_same, follow_links_by, user_home};
use crate::os::stamps::Sources;
use crate::policy::is_watched_by_sandbox;
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::{Item, Surroundings, TEMP_FOLDER, ToolFolder};
use crate::sandbox::tool_folders;
use crate::secrets::without_credentials;
use crate::text::is_among;

/// Each names a toolchain or settings, or is a list of them.
const VARIABLES: &str = "ANDROID_HOME ANDROID_SDK_ROOT ASDF_DATA_DIR ASDF_DIR BUN_INSTALL CONDA_PREFIX CPATH CUDA_HOME \
    DENO_INSTALL DOTNET_ROOT FLUTTER_ROOT FNM_DIR GEM_HOME GEM_PATH GIT_CONFIG_GLOBAL GOROOT GRADLE_HOME JAVA_HOME \
    LD_LIBRARY_PATH M2_HOME MAMBA_ROOT_PREFIX MAVEN_HOME NODE_PATH NPM_CONFIG_USERCONFIG NVM_DIR PIP_CONFIG_FILE \
    PKG_CONFIG_PATH PYENV_ROOT PYTHONPATH RBENV_ROOT RUSTUP_HOME SDKMAN_DIR SSL_CERT_DIR UV_CONFIG_FILE VIRTUAL_ENV VOLTA_HOME";
/// Each names a file of trusted certificates. The `secrets` preset would take a name such as `corp.pem` for a key's.
const CERTIFICATE_VARIABLES: &str = "CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS NPM_CONFIG_CAFILE \
    PIP_CERT REQUESTS_CA_BUNDLE SSL_CERT_FILE";
/// These files in a tool's own folder may have credentials among their settings.
const SETTINGS_FILES: &str = "config config.toml config.yaml config.yml gradle.properties init.gradle pip.conf rc settings.xml uv.toml";
/// A larger file is not shown by itself. In a folder that is shown, the search for secrets deals with it.
const MAX_SHOWN_BYTES: u64 = 256 << 10;
/// The `secrets` preset denies these, and their tools still need the rest of them.
const SHARED_WITH_TOKENS: [&str; 2] = [".npmrc", "settings.xml"];
/// With one of these beside it, a `bin` is part of a toolchain.
const PARTS_OF_TOOLCHAINS: [&str; 7] = [
    "lib",
    "lib64",
    "libexec",
    "share",
    "packages",
    "pyvenv.cfg",
    "versions",
];
/// The system's own programs lead into no hidden place, and there are thousands of them.
const SYSTEM_PROGRAMS: [&str; 4] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin"];

/// What the search depends on, beside the disk and the environment.
#[derive(PartialEq)]
pub(super) struct Needs {
    pub writable: Vec<PathBuf>,
    pub named_by_git: Vec<PathBuf>,
    pub programs: Vec<PathBuf>,
    pub spellings: Vec<PathBuf>,
}

pub(super) fn find(
    limits: &Limits,
    tool_folders: &[ToolFolder],
    needs: &Needs,
) -> (Surroundings, Sources) {
    let home = canonical_or_same(&user_home());
    let mut search = Search {
        limits,
        tool_folders,
        needs,
        home,
        found: Surroundings::default(),
        sources: Sources::default(),
        targets: HashMap::new(),
    };
    search.add_home();
    let listed_in = |name: &str| {
        Vec::from_iter(std::env::split_paths(
            &std::env::var_os(name).unwrap_or_default(),
        ))
    };
    for folder in listed_in("PATH") {
        search.add_programs(&folder);
    }
    for path in VARIABLES
        .split_ascii_whitespace()
        .flat_map(listed_in)
        .chain(needs.named_by_git.iter().cloned())
    {
        search.show(&path);
    }
    for path in CERTIFICATE_VARIABLES
        .split_ascii_whitespace()
        .flat_map(listed_in)
    {
        search.add_certificates(&path);
    }
    // NixOS keeps its programs here.
    search.show("/run/current-system".as_ref());
    let skills = [".agents", ".config/agents"].map(|folder| search.home.join(folder));
    for folder in limits
        .kimi_folders
        .homes()
        .into_iter()
        .chain(skills.iter().map(PathBuf::as_path))
    {
        entries(&folder.join("skills"))
            .filter(|skill| skill.is_symlink())
            .for_each(|skill| search.show(&skill));
    }
    for path in &needs.programs {
        search.add_program_of_kimi(path);
    }
    for path in needs
        .spellings
        .iter()
        .chain(&tool_folders::spellings())
        .chain(&listed_in("PWD"))
        .chain(&listed_in("HOME"))
    {
        search.follow(path);
    }
    (search.found, search.sources)
}

struct Search<'a> {
    limits: &'a Limits,
    tool_folders: &'a [ToolFolder],
    needs: &'a Needs,
    home: PathBuf,
    found: Surroundings,
    sources: Sources,
    /// Where each path that has been looked at links to. Most paths start alike.
    targets: HashMap<OsString, Option<PathBuf>>,
}

impl Search<'_> {
    /// Returns the real path, and keeps the links on the way. A link that a command could have made leads nowhere.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let mut links = Vec::new();
        let real = follow_links_by(Some(path).filter(|path| path.is_absolute())?, |step| {
            let target = self
                .targets
                .entry(step.into())
                .or_insert_with(|| step.read_link().ok())
                .clone()?;
            links.push((step.to_owned(), target.clone()));
            Some(target)
        })?;
        if links
            .iter()
            .map(|(link, _)| link)
            .chain([&real])
            .any(|path| self.is_writable(path))
        {
            links.retain(|(link, _)| !self.is_writable(link));
            self.found.links.extend(links);
            return None;
        }
        self.found.links.extend(links);
        Some(real)
    }

    fn is_writable(&self, path: &Path) -> bool {
        self.needs
            .writable
            .iter()
            .any(|folder| path.starts_with(folder))
    }

    /// Whether showing a folder whole would show all that is meant to be hidden in some place.
    fn is_too_wide(&self, folder: &Path) -> bool {
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
        let places = [
            self.home.join(".local/share"),
            self.home.join(".config"),
            TEMP_FOLDER.into(),
            "/run/user".into(),
        ];
        places
            .iter()
            .chain(&runtime)
            .any(|place| place.starts_with(folder))
            || self.limits.root().starts_with(folder)
    }

    fn list(&mut self, folder: &Path) -> Vec<(PathBuf, FileType)> {
        self.sources.add(folder);
        let listing = std::fs::read_dir(folder).into_iter().flatten().flatten();
        listing
            .filter_map(|entry| Some((entry.path(), entry.file_type().ok()?)))
            .collect()
    }

    fn add_home(&mut self) {
        let mut places = vec![self.home.clone(), self.home.join(".local")];
        let tools = self.tool_folders.iter().map(|folder| folder.path.clone());
        let (shared, of_one_tool): (Vec<_>, Vec<_>) =
            tools.partition(|path| tool_folders::is_shared_by_tools(path));
        places.extend(shared);
        for place in &places {
            let Some(place) = self.follow(place) else {
                continue;
            };
            // An overlay shows every file here, including those that `show` passes over, so the search must see them.
            if self.is_tool_folder(&place) {
                self.search_top(&place);
            }
            for (path, _) in self.list(&place) {
                let name = path.file_name().unwrap_or_default();
                let is_setting = place != self.home || name.as_encoded_bytes().starts_with(b".");
                if is_setting && !places.contains(&path) && !of_one_tool.contains(&path) {
                    self.add_entry(&path);
                }
            }
        }
        for folder in of_one_tool {
            self.look_into(&folder);
        }
    }

    fn add_entry(&mut self, path: &Path) {
        let is_folder = path.is_dir();
        if is_personal(path.file_name().unwrap_or_default(), is_folder) {
            self.hide(path, is_folder);
            // Kimi takes skills from other agents' folders.
            if is_folder {
                self.show(&path.join("skills"));
            }
        } else if path.is_symlink()
            && self.limits.is_secret(path, is_folder)
            && !is_shared_with_tokens(path)
        {
            self.hide(path, is_folder);
        } else {
            self.show(path);
        }
    }

    fn hide(&mut self, path: &Path, is_folder: bool) {
        self.found.personal.extend(
            path.canonicalize()
                .ok()
                .map(|path| Item { path, is_folder }),
        );
    }

    fn show(&mut self, path: &Path) {
        let Some(real) = self.follow(path).filter(|real| !self.is_too_wide(real)) else {
            return;
        };
        let Ok(metadata) = real.metadata() else {
            return;
        };
        if metadata.is_dir()
            && !self.limits.is_denied(&real, true)
            && !self.found.shown.contains(&real)
        {
            self.found.shown.push(real.clone());
            self.look_into(&real);
        } else if metadata.is_dir() && self.limits.is_denied(&real, true) {
            self.found.personal.push(Item {
                path: real.clone(),
                is_folder: true,
            });
            // The preset has exceptions, such as the list of known hosts.
            let allowed =
                entries(&real).filter(|path| path.is_file() && !self.limits.is_denied(path, false));
            Vec::from_iter(allowed)
                .iter()
                .for_each(|path| self.show(path));
        } else if metadata.is_file() && metadata.len() <= MAX_SHOWN_BYTES {
            self.add_settings(&real, is_shared_with_tokens(path));
        }
    }

    fn add_certificates(&mut self, path: &Path) {
        match self.follow(path).filter(|real| real.is_file()) {
            Some(file) => self.add_settings(&file, true),
            None => self.show(path),
        }
    }

    fn add_settings(&mut self, file: &Path, is_shared_with_tokens: bool) {
        self.sources.add(file);
        let is_denied = self.limits.is_denied(file, false);
        if is_denied && !(is_shared_with_tokens && self.limits.is_denied_only_as_secret(file)) {
            return self.hide(file, false);
        }
        let Ok(text) = std::fs::read_to_string(file) else {
            return;
        };
        let scrubbed = without_credentials(file, &text);
        if is_denied || (scrubbed != text && !self.limits.is_exempt_from_secrets(file)) {
            self.found.scrubbed.push((file.to_owned(), scrubbed.into()));
        } else {
            self.found.shown.push(file.to_owned());
        }
    }

    /// Hides what is personal or denied at the top of one tool's folder, and notes the folders below for a search.
    /// Folders that no command could see anyway are passed over.
    fn look_into(&mut self, folder: &Path) {
        if ![&self.home, Path::new(TEMP_FOLDER)]
            .iter()
            .any(|place| folder.starts_with(place))
            && !self.is_tool_folder(folder)
        {
            return;
        }
        let is_cache = (self.is_tool_folder(folder) && !has_deep_settings(folder))
            || tool_folders::is_in_cache_folder(folder);
        self.sources.add(folder);
        let mut below = Vec::new();
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            let (path, name) = (entry.path(), entry.file_name());
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if marks_a_profile(&name) {
                return self.hide(folder, true);
            }
            if is_among(SETTINGS_FILES, &name.to_string_lossy()) && path.is_file() {
                self.show(&path);
            } else if self.limits.is_denied(&path, is_folder)
                || (is_personal_inside(&name, is_folder) && !holds_programs(folder))
            {
                self.hide(&path, path.is_dir());
            } else if is_folder {
                below.extend(tool_secrets::search_of(&path, is_cache));
            }
        }
        // Commands see nothing that is guarded, and Kimi needs its own files as they are. So does an installed package.
        if self.limits.is_guarded(folder) || !is_watched_by_sandbox(folder) {
            return;
        }
        self.found.to_search.extend(below);
        self.search_top(folder);
    }

    fn search_top(&mut self, folder: &Path) {
        self.found.to_search.push(SearchRoot {
            folder: folder.to_owned(),
            depth: 1,
        });
    }

    fn is_tool_folder(&self, folder: &Path) -> bool {
        self.tool_folders.iter().any(|own| own.path == folder)
    }

    /// Shows a folder on `PATH` with its toolchain, and those to which its links lead.
    fn add_programs(&mut self, folder: &Path) {
        let Some(real) = self
            .follow(folder)
            .filter(|real| !SYSTEM_PROGRAMS.iter().any(|own| real == Path::new(own)))
        else {
            return;
        };
        self.add_toolchain(&real);
        for (link, _) in self
            .list(&real)
            .into_iter()
            .filter(|(_, kind)| kind.is_symlink())
        {
            if let Some(program) = self.follow(&link).filter(|program| {
                program.parent() != Some(&real)
                    && program.is_file()
                    && !self.limits.is_denied(program, false)
            }) && let Some(folder) = program.parent()
            {
                if holds_programs(folder) || folder.parent() != Some(&self.home) {
                    self.add_toolchain(folder);
                }
                self.found.shown.push(program);
            }
        }
    }

    /// `~/work/bin` does not make all of `~/work` a toolchain.
    fn add_toolchain(&mut self, programs: &Path) {
        let is_toolchain = |prefix: &&Path| {
            let has_parts = || {
                PARTS_OF_TOOLCHAINS
                    .iter()
                    .any(|name| prefix.join(name).exists())
            };
            holds_programs(programs)
                && !self.is_too_wide(prefix)
                && (prefix.parent() != Some(&self.home) || has_parts())
        };
        self.show(programs.parent().filter(is_toolchain).unwrap_or(programs));
    }

    /// Kimi and its MCP servers may be run from a checkout, of which they need all.
    fn add_program_of_kimi(&mut self, path: &Path) {
        let Some(real) = self.follow(path).filter(|real| real.exists()) else {
            return;
        };
        let is_package = |folder: &&Path| {
            ["package.json", "pyproject.toml", "pyvenv.cfg"]
                .iter()
                .any(|name| folder.join(name).exists())
        };
        let package = real
            .ancestors()
            .take_while(|folder| !self.is_too_wide(folder))
            .filter(is_package)
            .last();
        let folder = real
            .parent()
            .filter(|folder| real.is_file() && !self.is_too_wide(folder));
        match (package, folder) {
            (Some(package), _) => {
                self.found.shown.push(package.to_owned());
                for environment in ["bin", ".venv/bin"] {
                    self.add_programs(&package.join(environment));
                }
            }
            (None, Some(folder)) => self.add_toolchain(folder),
            (None, None) if !self.is_too_wide(&real) => self.found.shown.push(real),
            (None, None) => {}
        }
    }
}

fn holds_programs(folder: &Path) -> bool {
    folder
        .file_name()
        .is_some_and(|name| is_among("bin sbin shims condabin", &name.to_string_lossy()))
}

/// Commands get a copy of these as of any cache, but users keep files such as `1.0/plugins/credentials.sbt` in them.
fn has_deep_settings(tool_folder: &Path) -> bool {
    [".sbt", ".ipython"]
        .iter()
        .any(|name| tool_folder.ends_with(name))
}

fn is_shared_with_tokens(path: &Path) -> bool {
    SHARED_WITH_TOKENS.iter().any(|name| path.ends_with(name))
}
