//! What git's subcommands read, change and destroy.

use std::path::Path;

use super::arguments::{Arguments, GivenOption};
use super::findings::Findings;
use super::network;
use crate::call::effect::FileAccess::{self, Read, Write};
use crate::call::effect::Role;
use crate::call::shell::Word;
use crate::call::tree::Tree;
use crate::os::paths::follow_links;

const DISCARDS_EDITS: &str = "discards edits that are not committed";

pub(super) fn apply_global_options(global: &Arguments, found: &mut Findings) {
    for folder in global.values("-C") {
        found.folder = found
            .path_of(folder)
            .and_then(|folder| follow_links(&folder));
    }
    // Git takes any folder with a `HEAD` for a repository, and runs the programs that its config names.
    let is_in_plain_folder = |folder: &Path| {
        let mut below_top = folder
            .ancestors()
            .take_while(|folder| !folder.join(".git").exists());
        folder.is_dir() && !below_top.any(|folder| folder.join("HEAD").exists())
    };
    found.doubt_if(!found.folder.as_deref().is_some_and(is_in_plain_folder));
}

/// Notes an access to the tracked files that a pathspec picks.
fn touch_pathspec(access: FileAccess, pathspec: &Word, found: &mut Findings) {
    let mut tree = Tree {
        skips_ignored: true,
        exclusion: Some("`':!NAME'`"),
        ..Tree::default()
    };
    if pathspec.text.starts_with(':') {
        return found.touch(access, &Word::computed("$(…)"), Some(&tree));
    }
    if pathspec.text.contains(['*', '?', '[']) {
        tree.globs.push(pathspec.text.clone());
        return found.touch(access, &pathspec.with_text("."), Some(&tree));
    }
    found.touch(access, pathspec, Some(&tree));
}

/// An operand may be a revision, a path, or `REVISION:PATH`. A revision is harmless when it is taken for a path.
pub(super) fn show(arguments: &Arguments, found: &mut Findings) {
    for word in arguments.words().chain(arguments.values("-L")) {
        found.read(word);
        if let Some((_, path)) = word.text.rsplit_once(':') {
            found.read(&word.with_text(path));
            // Such a path starts at the top of the work tree.
            let mut ancestors = found.folder.iter().flat_map(|folder| folder.ancestors());
            let top = ancestors.find(|folder| folder.join(".git").exists());
            if let Some(from_top) = top.map(|top| top.join(path)) {
                found.read(&word.with_text(&from_top.to_string_lossy()));
            }
        }
        if arguments.has("--no-index") {
            found.touch(Read, word, Some(&Tree::default()));
        }
    }
}

pub(super) fn grep(arguments: &Arguments, found: &mut Findings) {
    let pattern_count = usize::from(!arguments.has("-e"));
    let (left_out, mut paths): (Vec<_>, Vec<_>) = arguments
        .words()
        .skip(pattern_count)
        .cloned()
        .partition(|word| word.text.starts_with(":!"));
    // An operand that is no path may be a revision or a glob, and then the search starts here.
    if paths.is_empty()
        || paths
            .iter()
            .any(|word| found.path_of(word).is_none_or(|path| !path.exists()))
    {
        paths.push(Word::literal("."));
    }
    let globs = left_out
        .iter()
        .map(|word| word.text.replacen(":!", "!/", 1))
        .collect();
    let tree = Tree {
        skips_ignored: !arguments.has_unsafe_option,
        globs,
        exclusion: Some("`-- ':!NAME'`"),
        ..Tree::default()
    };
    for path in &paths {
        found.touch(Read, path, Some(&tree));
    }
}

/// A file that has been added can be read back from the index.
pub(super) fn add(arguments: &Arguments, found: &mut Findings) {
    arguments.words().for_each(|word| found.read(word));
}

pub(super) fn config(arguments: &Arguments, found: &mut Findings) {
    let only_asks = arguments.has("--list --get --get-all --get-regexp");
    let is_one_key =
        arguments.operands.len() == 1 && arguments.words().all(|key| key.text.contains('.'));
    found.doubt_if(!only_asks && !is_one_key);
}

pub(super) fn branch(arguments: &Arguments, found: &mut Findings) {
    if !arguments.operands.is_empty() && !arguments.has("--list") {
        found.role = found.role.max(Role::Edits);
    }
    found.destroys_if(
        arguments.has("-D -M --force"),
        "drops a branch that may hold commits of its own",
    );
}

pub(super) fn tag(arguments: &Arguments, found: &mut Findings) {
    if !arguments.operands.is_empty() && !arguments.has("--list") {
        found.role = found.role.max(Role::Edits);
    }
    found.destroys_if(
        arguments.has("--delete"),
        "deletes a tag or another reference",
    );
}

pub(super) fn switch(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(arguments.has("--force"), DISCARDS_EDITS);
}

pub(super) fn checkout(arguments: &Arguments, found: &mut Findings) {
    // Without `--`, the first operand is a branch unless there is such a file.
    let names_a_file = |word: &Word| {
        word.text.contains(['*', '?', '['])
            || word.text.starts_with(':')
            || found.path_of(word).is_some_and(|path| path.exists())
    };
    let first_path = match (arguments.before_separator, arguments.words().next()) {
        (Some(count), _) => count,
        (None, Some(first)) if names_a_file(first) && !arguments.has("-b -B") => 0,
        (None, _) => 1,
    };
    for path in arguments.words().skip(first_path) {
        touch_pathspec(Write, path, found);
    }
    let has_paths = arguments.operands.len() > first_path || arguments.has("--pathspec-from-file");
    found.destroys_if(
        has_paths || arguments.has("--force --patch"),
        DISCARDS_EDITS,
    );
}

pub(super) fn restore(arguments: &Arguments, found: &mut Findings) {
    let changes_worktree = arguments
        .switch("--worktree")
        .unwrap_or(arguments.switch("--staged").is_none());
    if !changes_worktree || arguments.has("--help") {
        return;
    }
    for path in arguments.words() {
        touch_pathspec(Write, path, found);
    }
    let has_paths = !arguments.operands.is_empty() || arguments.has("--pathspec-from-file");
    found.destroys_if(
        has_paths || arguments.switch("--patch") == Some(true),
        DISCARDS_EDITS,
    );
}

pub(super) fn reset(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(arguments.has("--hard --merge"), DISCARDS_EDITS);
}

pub(super) fn remove(arguments: &Arguments, found: &mut Findings) {
    if arguments.switch("--cached") == Some(true) || arguments.switch("--dry-run") == Some(true) {
        return;
    }
    for path in arguments.words() {
        touch_pathspec(Write, path, found);
    }
    found.destroys_if(arguments.switch("--force") == Some(true), DISCARDS_EDITS);
}

pub(super) fn integrate(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(
        arguments.has("--abort"),
        "discards the conflicts that have been resolved so far",
    );
}

pub(super) fn clean(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(
        arguments.switch("--dry-run") != Some(true) && !arguments.has("-h --help"),
        "deletes files that git does not track",
    );
}

/// `+main` is another way to say `--force`, and `:main` to say `--delete`.
pub(super) fn add_options_of_refspecs(arguments: &mut Arguments) {
    let forces = arguments
        .words()
        .any(|word| word.text.starts_with('+') || word.text.contains(":+"));
    let deletes = arguments
        .words()
        .any(|word| word.text.len() > 1 && word.text.starts_with(':'));
    // A mirror is pushed by force.
    for (name, is_meant) in [
        ("--force", forces || arguments.has("--mirror")),
        ("--delete", deletes),
    ] {
        if is_meant {
            arguments.options.push(GivenOption {
                name: name.into(),
                value: None,
            });
        }
    }
}

pub(super) fn push(arguments: &Arguments, found: &mut Findings) {
    network::git_remote(arguments, found);
    let is_dry_run = arguments.switch("--dry-run") == Some(true);
    found.destroys_if(
        arguments.has("--force --delete --prune") && !is_dry_run,
        "can drop commits from the remote",
    );
}
