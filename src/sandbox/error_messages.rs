//! Reading off a program's error message which file the sandbox has kept from it.
//!
//! The kernel gives the command only an error code, so the path is read from its output and then checked against the plan.

use std::path::{Path, PathBuf};

use super::obstacle::Obstacle;
use super::plan::{Access, Cause, Mount, Plan};
use crate::os::paths::{expand_home, follow_links};

const READ_ONLY: [&str; 2] = ["read-only file system", "erofs"];
const BUSY: [&str; 2] = ["resource busy", "ebusy"];
const DENIED: [&str; 4] = [
    "permission denied",
    "eacces",
    "unsupported file type",
    "can only add regular files",
];
const MISSING: [&str; 6] = [
    "no such file",
    "enoent",
    "not found",
    "does not exist",
    "cannot find",
    "does not appear to be a git",
];

pub(super) fn has_any(text: &str, signs: &[&str]) -> bool {
    let text = text.to_lowercase();
    signs.iter().any(|sign| text.contains(sign))
}

pub(super) fn obstacle_in(
    line: &str,
    plan: &Plan,
    folder: &Path,
    outer_writes: &[(PathBuf, bool)],
) -> Option<Obstacle> {
    let [is_read_only, is_busy, is_denied, is_missing] =
        [&READ_ONLY[..], &BUSY, &DENIED, &MISSING].map(|signs| has_any(line, signs));
    if !(is_read_only || is_busy || is_denied || is_missing) {
        return None;
    }
    let names = names_in(line);
    let exact = names
        .iter()
        .filter_map(|name| follow_links(&folder.join(name)));
    // After a `cd`, a relative path is not from the start folder. It may still be the end of a protected one.
    let ending_so = |name: &PathBuf| {
        let starts = Vec::from_iter(
            name.ancestors()
                .filter(|start| start.file_name().is_some() && start.is_relative()),
        );
        plan.restrictions()
            .find(|(path, ..)| starts.iter().any(|start| path.ends_with(start)))
            .map(|(path, ..)| path.to_owned())
    };
    let tried = |name: &PathBuf| {
        let end = PathBuf::from_iter(name.iter().filter(|part| *part != "." && *part != ".."));
        follow_links(
            outer_writes
                .iter()
                .map(|(path, _)| path)
                .find(|path| is_read_only && end.file_name().is_some() && path.ends_with(&end))?,
        )
    };
    exact
        .chain(names.iter().filter_map(ending_so))
        .chain(names.iter().filter_map(tried))
        .find_map(|path| {
            if is_busy {
                let is_mount = plan
                    .covering(&path)
                    .is_some_and(|(top, ..)| top == path && plan.access(top) != Access::Writable);
                return (is_mount || plan.is_pinned(&path)).then_some(Obstacle::Fixed(path));
            }
            // A file cannot be created in a folder that is hidden, and the error then says that the folder is missing.
            let is_new_file = is_missing
                && !path.exists()
                && path
                    .parent()
                    .is_some_and(|above| is_hidden_folder(plan, above));
            // Node reports a folder that it cannot create as missing.
            let is_refused_folder = is_missing
                && line.contains("mkdir")
                && outer_writes.iter().any(|(own, _)| *own == path);
            let is_write = is_read_only
                || is_refused_folder
                || (is_new_file && has_any(line, &["create", "touch", "write", "writing"]));
            let is_mask = matches!(plan.covering(&path), Some((_, Mount::Mask(_), _)));
            Obstacle::at(plan, &path, is_write)
                .filter(|_| is_write || is_mask || (is_missing && path.exists()))
        })
}

fn is_hidden_folder(plan: &Plan, folder: &Path) -> bool {
    folder.is_dir()
        && plan.access(folder) == Access::Hidden
        && plan.cause(folder) == Cause::PrivateHome
}

/// Lists what may be a path in a message, the likeliest first. A message names its program first and the culprit last.
fn names_in(line: &str) -> Vec<PathBuf> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let after_program = line.split_once(": ").map(|(_, rest)| rest);
    let line = after_program
        .filter(|rest| line.starts_with(['/', '.']) && rest.contains(": "))
        .unwrap_or(line);
    let quoted = Vec::from_iter(line.split(QUOTES).skip(1).step_by(2));
    let fields = line
        .rsplit(": ")
        .map(|field| field.find(" /").map_or(field, |start| &field[start + 1..]));
    let words = line
        .rsplit([' ', ':', ',', '(', ')'])
        .map(|word| word.trim_matches(QUOTES));
    let names = quoted
        .into_iter()
        .rev()
        .chain(fields.filter(|field| field.starts_with('/')))
        .chain(words);
    names
        .filter(|name| !name.is_empty())
        .take(100)
        .map(expand_home)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::plan::{Findings, Item};

    #[test]
    fn a_hint_names_the_path_and_the_cause_that_the_plan_has() {
        let folder = tempfile::tempdir_in("/var/tmp").unwrap();
        let home = folder.path().canonicalize().unwrap();
        let app = home.join("my app");
        std::fs::create_dir_all(home.join("lib")).unwrap();
        let plan = Plan::new(&Findings {
            private_home: Some(home.clone()),
            writable: vec![app.clone()],
            control: vec![app.join(".kimi"), app.join("tools/hooks")],
            guarded: vec![Item {
                path: home.join(".kimi"),
                is_folder: true,
            }],
            ..Findings::default()
        });
        let shown = home.display();
        for (line, expected) in [
            (
                "rm: cannot remove '.kimi/config.toml': Read-only file system".into(),
                Some(Obstacle::ReadOnly(app.join(".kimi"), Cause::Control)),
            ),
            (
                "touch: cannot touch 'hooks/a': Read-only file system".into(),
                Some(Obstacle::ReadOnly(app.join("tools/hooks"), Cause::Control)),
            ),
            (
                "mv: cannot move 'tools' to 'b': Device or resource busy".into(),
                Some(Obstacle::Fixed(app.join("tools"))),
            ),
            (
                format!("/bin/sh: 1: cannot create {shown}/a b: Read-only file system"),
                Some(Obstacle::ReadOnly(home.join("a b"), Cause::PrivateHome)),
            ),
            (
                format!("touch: cannot touch '{shown}/lib/a': No such file"),
                Some(Obstacle::ReadOnly(home.join("lib/a"), Cause::PrivateHome)),
            ),
            (
                "ls: ../lib: No such file or directory".into(),
                Some(Obstacle::Hidden(home.join("lib"), Cause::PrivateHome)),
            ),
            ("ls: ../typo: No such file or directory".into(), None),
            ("cat: /etc/shadow: Permission denied".into(), None),
        ] {
            assert_eq!(obstacle_in(&line, &plan, &app, &[]), expected, "{line}");
        }
    }
}
