//! The files that a recursive command reaches.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;

use super::path::ResolvedPath;

const MAX_ENTRIES: usize = 500_000;
const TIME_LIMIT: Duration = Duration::from_secs(2);

/// A folder, and how a program walks it. The default reaches everything, and follows no link.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Tree {
    pub root: ResolvedPath,
    pub skips_hidden: bool,
    /// Whether files that git ignores are left out.
    pub skips_ignored: bool,
    pub follows_links: bool,
    /// Whether the program searches the tree. Then nobody has named its files, and it goes on past one that it cannot open.
    pub is_searched: bool,
    /// Whether the folder is renamed as a whole, so that none of its files is opened.
    pub is_moved: bool,
    /// Whether tests that `globs` cannot express leave most files out, as `find -empty` does.
    pub is_narrowed: bool,
    /// These pick files as ripgrep's `--glob` does, with `!` for those to leave out.
    pub globs: Vec<String>,
    /// Whether a folder that `globs` picks goes with all that is in it.
    pub takes_folders: bool,
    /// These pick files as ripgrep's `--type` does.
    pub types: Vec<String>,
    /// If the files are copies that do not exist yet, this is the folder whose content they will have.
    pub copied_from: Option<PathBuf>,
    /// How to make the program leave out the file `NAME`.
    pub exclusion: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[error("the folder has more than {MAX_ENTRIES} files, or more than can be listed in {} s", TIME_LIMIT.as_secs())]
pub(crate) struct TooManyFiles;

impl Tree {
    /// Calls `visit` with each path under the root and whether it is a folder, until that returns a value.
    pub fn find<T>(
        &self,
        mut visit: impl FnMut(&Path, bool) -> Option<T>,
    ) -> Result<Option<T>, TooManyFiles> {
        let start = Instant::now();
        for root in &self.root.after_links {
            let listed = self.copied_from.as_ref().unwrap_or(root);
            if !listed.is_dir() {
                continue;
            }
            // What cannot be listed here cannot be listed by the program either.
            for (count, entry) in self.walker(listed).build().flatten().enumerate().skip(1) {
                if count > MAX_ENTRIES || start.elapsed() > TIME_LIMIT {
                    return Err(TooManyFiles);
                }
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                let path = root.join(entry.path().strip_prefix(listed).unwrap_or(entry.path()));
                let mut found = visit(&path, is_folder);
                if found.is_none()
                    && self.follows_links
                    && let Ok(real) = path.canonicalize()
                    && real != path
                {
                    found = visit(&real, is_folder);
                }
                if found.is_none() && is_folder && self.takes_whole(&path) {
                    let inner = Self {
                        root: ResolvedPath::of_kernel_path(path),
                        ..Self::default()
                    };
                    found = inner.find(&mut visit as &mut dyn FnMut(&Path, bool) -> Option<T>)?;
                }
                if found.is_some() {
                    return Ok(found);
                }
            }
        }
        Ok(None)
    }

    fn takes_whole(&self, folder: &Path) -> bool {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        self.takes_folders
            && self
                .globs
                .iter()
                .any(|glob| glob::Pattern::new(glob).is_ok_and(|glob| glob.matches(&name)))
    }

    /// A glob or a type that cannot be read picks nothing out, so that more files count and not fewer.
    fn walker(&self, root: &Path) -> WalkBuilder {
        let mut walker = WalkBuilder::new(root);
        walker
            .standard_filters(self.skips_ignored)
            .hidden(self.skips_hidden)
            .follow_links(self.follows_links);
        if self.skips_ignored {
            walker.add_custom_ignore_filename(".rgignore");
        }
        // Git's objects are many, and no rule can mean one of them.
        walker.filter_entry(|entry| !entry.path().ends_with(".git/objects"));
        let mut globs = OverrideBuilder::new(root);
        // A glob with a folder in it starts from wherever the program runs, so only those without count.
        let are_readable = self
            .globs
            .iter()
            .all(|glob| globs.add(&without_folders(glob)).is_ok());
        match globs.build() {
            Ok(globs) if are_readable => walker.overrides(globs),
            _ => walker.standard_filters(false),
        };
        if !self.types.is_empty() {
            let mut types = TypesBuilder::new();
            types.add_defaults();
            for name in &self.types {
                types.select(name);
            }
            match types.build() {
                Ok(types) => walker.types(types),
                Err(_) => walker.hidden(false),
            };
        }
        walker
    }
}

/// Widens a glob that picks files to its last name. One that leaves files out is dropped if it names a folder.
fn without_folders(glob: &str) -> String {
    match glob.strip_prefix('!') {
        Some(excluded)
            if excluded
                .trim_start_matches("**/")
                .trim_end_matches("/**")
                .trim_end_matches('/')
                .contains('/') =>
        {
            String::new()
        }
        Some(_) => glob.to_owned(),
        None if glob
            .strip_suffix('/')
            .is_some_and(|name| !name.contains('/')) =>
        {
            glob.to_owned()
        }
        None => glob.rsplit('/').next().unwrap_or(glob).replace("**", "*"),
    }
}
