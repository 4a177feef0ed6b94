//! What a command may do with each name in a git folder.
//!
//! A submodule's name may have slashes, so there is no telling where in `modules/` a git folder begins. The rules
//! therefore hold at any depth, apart from the references and the logs of the repository and of its worktrees.

use std::path::Path;

/// The daemon writes a vetted file under this name, and then renames it.
pub(in crate::sandbox) const DRAFT: &str = "wireward-draft";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::sandbox) enum Name {
    Free,
    /// It may only be replaced whole, by a text that has been vetted.
    Config,
    /// It sends git to another folder for its config, so the daemon chooses its content.
    CommonDir,
    Refused,
}

/// `inner` starts at the git folder.
pub(in crate::sandbox) fn classify(inner: &Path) -> Name {
    let names = as_any_file_system_reads(inner);
    match &Vec::from_iter(names.iter().map(String::as_str))[..] {
        names if is_reference_or_log(names) => Name::Free,
        names if names.contains(&".git") => Name::Refused,
        [.., "hooks", name] if name.ends_with(".sample") => Name::Free,
        [above @ .., _] if above.contains(&"hooks") => Name::Refused,
        [.., "config" | "config.worktree"] => Name::Config,
        [.., "worktrees", _, "commondir"] => Name::CommonDir,
        [.., "commondir" | "alternates" | "http-alternates" | DRAFT] => Name::Refused,
        [above @ .., "remotes" | "branches", _] if !above.contains(&"refs") => Name::Refused,
        _ => Name::Free,
    }
}

/// Whether the rules hold for all that lies in this folder, so that git may safely take it for a repository.
pub(in crate::sandbox) fn is_vetted_folder(inner: &Path) -> bool {
    classify(&inner.join("config")) == Name::Config
}

fn is_reference_or_log(names: &[&str]) -> bool {
    matches!(
        names,
        ["refs" | "logs", _, ..] | ["worktrees", _, "refs" | "logs", _, ..]
    )
}

/// Some file systems ignore case, ligatures, and dots at the end.
fn as_any_file_system_reads(path: &Path) -> Vec<String> {
    path.iter()
        .map(|name| {
            name.to_string_lossy()
                .to_uppercase()
                .to_lowercase()
                .trim_end_matches(['.', ' '])
                .to_owned()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_git_would_run_or_obey_is_not_free_at_any_depth() {
        for (kind, paths) in [
            (
                Name::Free,
                "index refs/heads/config logs/refs/heads/hooks/a worktrees/a/refs/bisect/config hooks hooks/a.sample config.lock",
            ),
            (Name::Free, "modules/a/refs/remotes/origin"),
            (
                Name::Config,
                "config CONFIG con\u{fb01}g config. modules/a/b/config modules/refs/config worktrees/a/config.worktree",
            ),
            (
                Name::CommonDir,
                "worktrees/a/commondir modules/a/worktrees/b/commondir",
            ),
            (
                Name::Refused,
                "commondir modules/a/commondir hooks/pre-push Hooks/a.d/b modules/refs/hooks/a objects/info/alternates",
            ),
            (Name::Refused, "remotes/origin other/.git"),
        ] {
            paths
                .split(' ')
                .for_each(|path| assert_eq!(classify(path.as_ref()), kind, "{path}"));
        }
        let vetted = [
            "",
            "modules/a",
            "worktrees/a",
            "refs",
            "logs/a",
            "worktrees/a/refs",
        ]
        .map(|path| is_vetted_folder(path.as_ref()));
        assert_eq!(vetted, [true, true, true, false, false, false]);
    }
}
