//! Resolving a path in a tool's arguments as the engine will resolve it.

use std::fmt;
use std::path::{Path, PathBuf};

use crate::os::paths::{MAX_PATH_BYTES, follow_links, home_of, normalize, user_home};

/// How an engine reads the paths in its tools' arguments.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum PathStyle {
    /// `~` is the home folder even after `./`. A command always runs in the work dir.
    KimiCli,
    /// A backslash is a separator. A command runs in the folder that its `cwd` argument names.
    KimiCode,
    /// The path may be read in the way of either Kimi, or be handed to the kernel as it is.
    Any,
}

/// What the paths of a session's calls are resolved against.
#[derive(Debug, Clone)]
pub(crate) struct PathContext {
    pub style: PathStyle,
    /// This path is canonical.
    pub work_dir: PathBuf,
}

/// The files that a path may lead to. There is only one, unless the ways to read the path disagree.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ResolvedPath {
    /// Each reading as an absolute path without `..`, in which links are still names.
    pub before_links: Vec<PathBuf>,
    /// Each reading with every link followed. This is empty if the kernel would refuse the path.
    pub after_links: Vec<PathBuf>,
}

impl ResolvedPath {
    /// Resolves each reading, which is an absolute path in the form that the kernel would be given.
    fn of(readings: impl IntoIterator<Item = PathBuf>) -> Self {
        let mut resolved = Self {
            before_links: Vec::new(),
            after_links: Vec::new(),
        };
        for reading in readings {
            push_distinct(&mut resolved.before_links, normalize(&reading));
            if reading.as_os_str().len() < 2 * MAX_PATH_BYTES
                && let Some(real) = follow_links(&reading)
            {
                push_distinct(&mut resolved.after_links, real);
            }
        }
        resolved
    }

    /// Resolves an absolute path that goes to the kernel unchanged, as the target of a redirect does.
    pub fn of_kernel_path(path: PathBuf) -> Self {
        Self::of([path])
    }

    /// Returns the real path, if there is no doubt about it.
    pub fn certain(&self) -> Option<&Path> {
        match &self.after_links[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    /// Whether the path leads into one of `folders`, however it is read. The folders must be canonical.
    pub fn is_within(&self, folders: &[PathBuf]) -> bool {
        let is_inside = |path: &PathBuf| folders.iter().any(|folder| path.starts_with(folder));
        !self.after_links.is_empty() && self.after_links.iter().all(is_inside)
    }
}

impl fmt::Display for ResolvedPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let paths = if self.after_links.is_empty() {
            &self.before_links
        } else {
            &self.after_links
        };
        let shown: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        out.write_str(&shown.join(" or "))
    }
}

fn push_distinct(paths: &mut Vec<PathBuf>, path: PathBuf) {
    if !paths.contains(&path) {
        paths.push(path);
    }
}

impl PathContext {
    /// Resolves the path that a file tool is given.
    pub fn file(&self, path: &str) -> ResolvedPath {
        ResolvedPath::of(match self.style {
            PathStyle::KimiCli => vec![self.as_kimi_cli_reads(path)],
            PathStyle::KimiCode => vec![self.as_kimi_code_reads(path)],
            PathStyle::Any => self.every_reading(path),
        })
    }

    /// Resolves the path that Grep is given. kimi-cli expands `~name` there, and leaves `..` to the kernel.
    pub fn grep_target(&self, path: &str) -> ResolvedPath {
        match self.style {
            PathStyle::KimiCli => ResolvedPath::of([self.as_a_shell_reads(path)]),
            PathStyle::KimiCode | PathStyle::Any => self.file(path),
        }
    }

    /// Resolves a path for a tool that is not built in, and so may read it in any way.
    pub fn for_unknown_tool(&self, path: &str) -> ResolvedPath {
        ResolvedPath::of(self.every_reading(path))
    }

    /// Returns the folder in which a command starts, given its `cwd` argument.
    pub fn command_folder(&self, cwd: Option<&str>) -> PathBuf {
        match (self.style, cwd) {
            (PathStyle::KimiCli, _) | (_, None) => self.work_dir.clone(),
            // Kimi Code gives `~` and backslashes no meaning in this argument.
            (PathStyle::KimiCode | PathStyle::Any, Some(cwd)) => {
                normalize(&self.work_dir.join(cwd))
            }
        }
    }

    /// Expands a leading `~` or `~name`, and leaves the rest to the kernel.
    pub fn as_a_shell_reads(&self, path: &str) -> PathBuf {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let home = match first.strip_prefix('~') {
            Some("") => Some(user_home()),
            Some(user) => home_of(user),
            None => None,
        };
        match home {
            Some(home) => self.work_dir.join(home).join(rest.trim_start_matches('/')),
            None => self.work_dir.join(path),
        }
    }

    /// Python's `pathlib` drops `.` and doubled slashes before kimi-cli looks for the `~`.
    fn as_kimi_cli_reads(&self, path: &str) -> PathBuf {
        let path = Path::new(path);
        let without_dot = path.strip_prefix(".").unwrap_or(path);
        let expanded = match without_dot.strip_prefix("~") {
            Ok(rest) => user_home().join(rest),
            Err(_) => path.to_owned(),
        };
        normalize(&self.work_dir.join(expanded))
    }

    /// Kimi Code looks for the `~` first, and then turns every backslash into a slash.
    fn as_kimi_code_reads(&self, path: &str) -> PathBuf {
        let with_slashes = path.replace('\\', "/");
        let expanded = if path == "~" || path.starts_with("~/") {
            user_home().join(with_slashes[1..].trim_start_matches('/'))
        } else {
            PathBuf::from(with_slashes)
        };
        normalize(&self.work_dir.join(expanded))
    }

    fn every_reading(&self, path: &str) -> Vec<PathBuf> {
        let mut readings = vec![self.as_a_shell_reads(path)];
        push_distinct(&mut readings, self.as_kimi_cli_reads(path));
        push_distinct(&mut readings, self.as_kimi_code_reads(path));
        readings
    }
}

#[cfg(test)]
mod tests {
    use super::PathStyle::{Any, KimiCli, KimiCode};
    use super::*;

    #[test]
    fn each_engine_reads_a_path_in_its_own_way() {
        let home = user_home();
        for (style, path, expected) in [
            (KimiCli, "a/../b", vec!["/no/work/b"]),
            (KimiCli, "~", vec!["HOME"]),
            (KimiCli, "././~/a", vec!["HOME/a"]),
            (KimiCli, "~//a", vec!["HOME/a"]),
            (KimiCli, "a/../~/b", vec!["/no/work/~/b"]),
            (KimiCli, r"a\..\b", vec![r"/no/work/a\..\b"]),
            (KimiCode, r"src/..\deploy\a", vec!["/no/work/deploy/a"]),
            (KimiCode, r"\etc\a", vec!["/etc/a"]),
            (KimiCode, r"~//a\b", vec!["HOME/a/b"]),
            (KimiCode, r"~\a", vec!["/no/work/~/a"]),
            (KimiCode, "./~/a", vec!["/no/work/~/a"]),
            (Any, "a/b", vec!["/no/work/a/b"]),
            (Any, "./~/a", vec!["/no/work/~/a", "HOME/a"]),
            (Any, r"a\b", vec![r"/no/work/a\b", "/no/work/a/b"]),
        ] {
            let context = PathContext {
                style,
                work_dir: "/no/work".into(),
            };
            let expected: Vec<_> = expected
                .iter()
                .map(|path| PathBuf::from(path.replace("HOME", home.to_str().unwrap())))
                .collect();
            assert_eq!(
                context.file(path).before_links,
                expected,
                "{style:?} {path}"
            );
        }
    }

    #[test]
    fn the_kimis_remove_dot_dot_before_links_and_the_kernel_after() {
        let folder = tempfile::tempdir().unwrap();
        let work_dir = folder.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("a/b", work_dir.join("deep")).unwrap();
        let context = |style| PathContext {
            style,
            work_dir: work_dir.clone(),
        };
        let path = "deep/../file";
        assert_eq!(
            context(KimiCli).file(path).after_links,
            [work_dir.join("file")]
        );
        assert_eq!(
            context(KimiCli).grep_target(path).after_links,
            [work_dir.join("a/file")]
        );
        assert_eq!(context(Any).file(path).certain(), None);
    }
}
