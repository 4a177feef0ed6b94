//! The files and folders from which git takes programs to run, as its config names them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use super::repository::Checkout;
use crate::os::files::entries;
use crate::os::paths::{follow_links, user_home};
use crate::os::process::output_within;
use crate::os::programs::find_unless;
use crate::os::stamps::Sources;
use crate::os::threads::lock;

const TIME_LIMIT: Duration = Duration::from_secs(2);

/// Each holds a real path.
#[derive(Debug, Clone)]
pub(crate) enum NamedByConfig {
    Hooks(PathBuf),
    Program(PathBuf),
    /// A further file of settings.
    Config(PathBuf),
    /// A file that git only reads, such as a list of what to ignore.
    Data(PathBuf),
}

impl NamedByConfig {
    pub fn path(&self) -> &Path {
        let (Self::Hooks(path) | Self::Program(path) | Self::Config(path) | Self::Data(path)) =
            self;
        path
    }

    /// `git config` itself runs no program that a config names.
    pub fn list(git: &Path, checkout: &Checkout) -> Vec<Self> {
        let mut command = Command::new(git);
        command.args([
            "-c",
            "safe.directory=*",
            "config",
            "--list",
            "--show-origin",
            "-z",
        ]);
        command.current_dir(&checkout.top).stdin(Stdio::null());
        let listed = output_within(&mut command, TIME_LIMIT).map_or(Vec::new(), |own| own.stdout);
        let fields: Vec<_> = listed.split(|byte| *byte == 0).collect();
        let mut named = Vec::new();
        for [origin, setting] in fields.as_chunks().0 {
            let mut halves = setting.splitn(2, |byte| *byte == b'\n');
            let key = halves.next().unwrap_or_default();
            let value = Path::new(OsStr::from_bytes(halves.next().unwrap_or_default()));
            let in_home = value.strip_prefix("~").map(|rest| user_home().join(rest));
            let from =
                |folder: &Path| follow_links(in_home.as_ref().unwrap_or(&folder.join(value)));
            let file = OsStr::from_bytes(origin.strip_prefix(b"file:").unwrap_or_default());
            match key {
                // An empty value switches a setting off, and would stand for the whole project here.
                _ if value.as_os_str().is_empty() && key.starts_with(b"core.") => {}
                b"core.hookspath" => {
                    let folder = from(&checkout.top);
                    // Husky's hooks are in `.husky/_`, and run the scripts in the folder above.
                    let above = folder
                        .as_ref()
                        .filter(|own| own.ends_with("_"))
                        .and_then(|own| own.parent())
                        .map(Path::to_owned);
                    named.extend(above.into_iter().chain(folder).map(Self::Hooks));
                }
                b"core.fsmonitor" => named.extend(from(&checkout.top).map(Self::Program)),
                b"core.excludesfile"
                | b"core.attributesfile"
                | b"commit.template"
                | b"http.sslcainfo"
                | b"gpg.ssh.allowedsignersfile" => {
                    named.extend(from(&checkout.top).map(Self::Data));
                }
                b"extensions.worktreeconfig" => {
                    let folders = [&checkout.git_dir, &checkout.common_dir];
                    named
                        .extend(folders.map(|folder| Self::Config(folder.join("config.worktree"))));
                }
                _ if key.starts_with(b"include") && key.ends_with(b".path") => {
                    named.extend(
                        checkout
                            .top
                            .join(file)
                            .parent()
                            .and_then(from)
                            .map(Self::Config),
                    );
                }
                _ => {}
            }
        }
        named
    }
}

/// Lists the hooks in a folder that are links, as they often are to a script in the project.
pub(crate) fn linked_hooks(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(folder).filter(|hook| hook.extension().is_none() && hook.is_symlink())
}

/// The paths whose content a project's git runs or obeys. Git is asked again when its config or its hooks change.
#[derive(Debug)]
pub(crate) struct RunByGit {
    root: PathBuf,
    known: Mutex<Option<Known>>,
}

#[derive(Debug)]
struct Known {
    sources: Sources,
    paths: Vec<PathBuf>,
}

impl RunByGit {
    pub fn of(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            known: Mutex::default(),
        }
    }

    /// Whether a write to a real path, or with `is_tree` to all below it, changes one of them.
    pub fn touches(&self, path: &Path, is_tree: bool) -> bool {
        let mut known = lock(&self.known);
        known.take_if(|known| !known.sources.are_unchanged());
        let mut paths = known.get_or_insert_with(|| self.find()).paths.iter();
        paths.any(|own| path.starts_with(own) || (is_tree && own.starts_with(path) && own.exists()))
    }

    fn find(&self) -> Known {
        let mut sources = Sources::default();
        sources.add(&self.root.join(".git/config"));
        sources.add(&user_home().join(".gitconfig"));
        let mut paths = Vec::new();
        if let Some(checkout) = Checkout::around(&self.root) {
            let git = find_unless("git", |git| git.starts_with(&self.root));
            let mut named = git.map_or(Vec::new(), |git| NamedByConfig::list(&git, &checkout));
            named.push(NamedByConfig::Hooks(checkout.common_dir.join("hooks")));
            named.push(NamedByConfig::Config(checkout.common_dir.join("config")));
            for one in named {
                let (NamedByConfig::Hooks(path)
                | NamedByConfig::Program(path)
                | NamedByConfig::Config(path)) = one
                else {
                    continue;
                };
                sources.add(&path);
                paths.extend(
                    linked_hooks(&path)
                        .chain([path.clone()])
                        .filter_map(|own| follow_links(&own)),
                );
            }
        }
        // With `core.hooksPath = .` or an empty one, the project as a whole is no folder of hooks.
        paths.retain(|path| !self.root.starts_with(path));
        Known { sources, paths }
    }
}
