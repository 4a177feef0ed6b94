//! A list of paths in gitignore syntax, in which `~/` starts at the home folder and `//` at the file system's root.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::os::case;
use crate::os::paths::{canonical_or_same, user_home};

#[derive(Debug, Clone)]
pub(crate) struct PathPatterns {
    /// Neighbouring patterns with the same start are compiled together.
    groups: Vec<Group>,
    /// The gitignore lines of the patterns that do not start at the project.
    outer_lines: Vec<(Start, String)>,
}

#[derive(Debug, Clone)]
struct Group {
    start: Start,
    lines: Vec<String>,
    exact: Gitignore,
    /// This is compiled only where a file system ignores case.
    ignoring_case: OnceLock<Gitignore>,
}

fn compile(lines: &[String], ignores_case: bool) -> Result<Gitignore, ignore::Error> {
    let mut builder = GitignoreBuilder::new(".");
    builder
        .allow_unclosed_class(false)
        .case_insensitive(ignores_case)?;
    for line in lines {
        builder.add_line(None, line)?;
    }
    builder.build()
}

/// The folder from which a pattern starts.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Start {
    Project,
    Home,
    Root,
}

/// A folder to search, and how many levels of it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SearchRoot {
    pub folder: PathBuf,
    pub depth: usize,
}

/// The folders from which patterns start in one session.
#[derive(Debug, Clone)]
pub(crate) struct PatternBases {
    project: PathBuf,
    /// The home folder as it is written and with its links followed.
    homes: [PathBuf; 2],
    /// Whether the file systems of the project, of the home folder and of the root ignore case.
    ignore_case: [bool; 3],
}

impl PatternBases {
    pub fn new(project: &Path) -> Self {
        let home = user_home();
        Self {
            project: project.to_owned(),
            ignore_case: [project, &home, Path::new("/")].map(case::ignores_case),
            homes: [canonical_or_same(&home), home],
        }
    }

    fn ignores_case_at(&self, path: &Path) -> bool {
        let [in_project, in_home, elsewhere] = self.ignore_case;
        match self.ignore_case {
            [false, false, false] => false,
            _ if path.starts_with(&self.project) => in_project,
            _ if path.starts_with(self.real_home()) => in_home,
            _ => elsewhere,
        }
    }

    /// Returns the name under which a file is stored, if a file system may know it by others too.
    pub fn as_stored(&self, path: &Path) -> Option<PathBuf> {
        self.ignore_case
            .contains(&true)
            .then(|| case::as_stored(path))
    }

    pub fn real_home(&self) -> &Path {
        &self.homes[0]
    }

    fn relative<'a>(&self, path: &'a Path, start: Start) -> Option<&'a Path> {
        match start {
            Start::Project => path.strip_prefix(&self.project).ok(),
            Start::Home => self
                .homes
                .iter()
                .find_map(|home| path.strip_prefix(home).ok())
                .filter(|rest| rest.is_relative()),
            Start::Root => path.strip_prefix("/").ok(),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PathPatternError {
    #[error("`{0}` has `..` in it, which no path has once it is resolved")]
    ParentFolder(String),
    #[error("the list has only exceptions, so it matches nothing")]
    OnlyExceptions,
    #[error(transparent)]
    Syntax(#[from] ignore::Error),
}

impl PathPatterns {
    pub fn parse(texts: &[impl AsRef<str>]) -> Result<Self, PathPatternError> {
        let lines = texts
            .iter()
            .map(|text| to_gitignore_line(text.as_ref()))
            .collect::<Result<Vec<_>, _>>()?;
        if lines.iter().all(|(_, line)| line.starts_with('!')) {
            return Err(PathPatternError::OnlyExceptions);
        }
        let mut groups = Vec::new();
        for group in lines.chunk_by(|(one, _), (next, _)| one == next) {
            let lines = Vec::from_iter(group.iter().map(|(_, line)| line.clone()));
            groups.push(Group {
                start: group[0].0,
                exact: compile(&lines, false)?,
                lines,
                ignoring_case: OnceLock::new(),
            });
        }
        let outer_lines = lines
            .into_iter()
            .filter(|(start, _)| *start != Start::Project)
            .collect();
        Ok(Self {
            groups,
            outer_lines,
        })
    }

    /// Says where to look for the files outside the project that the patterns match.
    ///
    /// A pattern that may match anywhere is looked for only at the top of the home folder.
    pub fn search_roots(&self, bases: &PatternBases) -> Vec<SearchRoot> {
        let root_of = |(start, line): &(Start, String)| {
            let names = line.trim_start_matches('!').split('/');
            let names: Vec<_> = names.filter(|name| !name.is_empty()).collect();
            let fixed_count = names
                .iter()
                .take(names.len().saturating_sub(1))
                .take_while(|name| !name.contains(['*', '?', '[', '{', '\\']))
                .count();
            let (fixed, rest) = names.split_at(fixed_count);
            let folder = if *start == Start::Home {
                bases.real_home()
            } else {
                Path::new("/")
            }
            .join(fixed.join("/"));
            match rest.contains(&"**") {
                false => SearchRoot {
                    folder,
                    depth: rest.len(),
                },
                true if fixed.is_empty() => SearchRoot {
                    folder: bases.real_home().into(),
                    depth: 1,
                },
                true => SearchRoot {
                    folder,
                    depth: usize::MAX,
                },
            }
        };
        self.outer_lines.iter().map(root_of).collect()
    }

    /// Whether an absolute path, or a folder above it, is in the list. The last pattern that applies decides.
    pub fn contains(&self, path: &Path, is_folder: bool, bases: &PatternBases) -> bool {
        let ignores_case = bases.ignores_case_at(path);
        for group in self.groups.iter().rev() {
            let Some(relative) = bases.relative(path, group.start) else {
                continue;
            };
            // These lines have compiled once, so they compile again.
            let again = || compile(&group.lines, true).unwrap_or_else(|_| group.exact.clone());
            let patterns = if ignores_case {
                group.ignoring_case.get_or_init(again)
            } else {
                &group.exact
            };
            match patterns.matched_path_or_any_parents(relative, is_folder) {
                Match::Ignore(_) => return true,
                Match::Whitelist(_) => return false,
                Match::None => {}
            }
        }
        false
    }
}

fn to_gitignore_line(text: &str) -> Result<(Start, String), PathPatternError> {
    if text.split('/').any(|name| name == "..") {
        return Err(PathPatternError::ParentFolder(text.into()));
    }
    let (negation, pattern) = match text.strip_prefix('!') {
        Some(pattern) => ("!", pattern),
        None => ("", text),
    };
    let (start, anchored) = match pattern.split_once('/').unwrap_or((pattern, "")) {
        ("~", rest) => (Start::Home, rest),
        ("", rest) if rest.starts_with('/') => (Start::Root, &rest[1..]),
        // Git itself would match nothing with `./a` or `/`, but what they mean is clear.
        ("" | ".", rest) => (Start::Project, rest),
        // To git, a line that starts with `#` is a comment.
        _ if pattern.starts_with('#') => {
            return Ok((Start::Project, format!("{negation}\\{pattern}")));
        }
        _ => return Ok((Start::Project, text.into())),
    };
    // With `**`, the pattern would match each file itself, and so beat an exception for its folder.
    let anchored = if anchored.is_empty() { "*" } else { anchored };
    Ok((start, format!("{negation}/{anchored}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_start_where_they_say_and_the_last_one_decides() {
        let bases = PatternBases {
            project: "/h/p[1]".into(),
            homes: ["/h".into(), "/link".into()],
            ignore_case: [false; 3],
        };
        for (patterns, path, expected) in [
            ("*.key", "/h/p[1]/a/b.key", true),
            ("*.key", "/h/b.key", false),
            ("/a", "/h/p[1]/a/b", true),
            ("./a", "/h/p[1]/a", true),
            ("./a", "/h/p[1]/b/a", false),
            (".", "/h/p[1]/b", true),
            ("a/ !a/ok", "/h/p[1]/a/b/c", true),
            ("a/ !a/ok", "/h/p[1]/a/ok", false),
            ("a/", "/h/p[1]/a", false),
            ("~/.ssh", "/link/.ssh/id", true),
            ("~/.ssh", "/h/p[1]/.ssh", false),
            ("~/ !src/", "/h/p[1]/src/a", false),
            ("~/ !src/", "/h/p[1]/a", true),
            ("~/ !~/work/app/", "/h/work/app/a/b", false),
            ("~/ !~/work/app/", "/h/work/b", true),
            ("~/ !.", "/h/p[1]/a/b", false),
            ("//etc", "/etc/hosts", true),
            ("/etc", "/etc/hosts", false),
            ("#a#", "/h/p[1]/#a#", true),
        ] {
            let list = PathPatterns::parse(&patterns.split(' ').collect::<Vec<_>>()).unwrap();
            assert_eq!(
                list.contains(Path::new(path), false, &bases),
                expected,
                "{patterns}: {path}"
            );
        }
    }
}
