//! What git's subcommands read, change and destroy.

use std::path::Path;

use super::arguments::{Arguments, GivenOption};
use super::findings::Findings;
use super::network;
use crate::call::effect::FileAccess::{self, Read, Write};
use crate::call::effect::Role;
use crate::call::shell::Word;
use crate::call::tree::Tree;
use crate::os::files::read_text;
use crate::os::paths::{follow_links, normalize};
use crate::text::is_among;

const DISCARDS_EDITS: &str = "discards edits that are not committed";

const DROPS_BRANCH: &str = "drops a branch that may hold commits of its own";
const DROPS_REMOTE_COMMITS: &str = "can drop commits from the remote";

pub(super) fn apply_global_options(
    global: &Arguments,
    subcommand: &str,
    words: &[Word],
    found: &mut Findings,
) {
    for (key, value) in global
        .values("-c")
        .filter_map(|setting| setting.text.split_once('='))
    {
        let key = key.to_lowercase();
        let forces = (key.ends_with(".mirror") && value != "false")
            || (key.ends_with(".push") && value.starts_with(['+', ':']));
        found.destroys_if(subcommand == "git push" && forces, DROPS_REMOTE_COMMITS);
        let alias = key.strip_prefix("alias.").and_then(|name| {
            words
                .iter()
                .position(|word| word.text.eq_ignore_ascii_case(name))
        });
        let rest = alias.map(|position| {
            words[position + 1..]
                .iter()
                .map(|word| format!(" {word}"))
                .collect::<String>()
        });
        // Many settings name a command, such as the pager.
        found
            .possible_lines
            .extend(match (rest, value.strip_prefix('!')) {
                (Some(rest), Some(line)) => Some(format!("{line}{rest}")),
                (Some(rest), None) => Some(format!("git {value}{rest}")),
                (None, _) => (!key.starts_with("alias.")).then(|| value.to_owned()),
            });
    }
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
        if let Some(text) = word
            .as_literal()
            .filter(|text| !text.starts_with(":!") && !text.starts_with(":(exclude"))
        {
            // Magic such as `:(top)` stands before the pattern.
            let pattern = text
                .strip_prefix(":(")
                .and_then(|rest| rest.split_once(')'))
                .map(|(_, pattern)| pattern);
            if pattern.is_some() || text.contains(['*', '?', '[']) {
                touch_pathspec(Read, &word.with_text(pattern.unwrap_or(text)), found);
            }
        }
        if let Some((_, path)) = word.text.rsplit_once(':') {
            found.read(&word.with_text(path));
            // Such a path starts at the top of the work tree.
            if let Some(from_top) = top_of(found).map(|top| top.join(path)) {
                found.read(&word.with_text(&from_top.to_string_lossy()));
            }
        }
    }
}

/// A log shows the content of its paths only if an option asks for a patch, or searches one.
pub(super) fn log(arguments: &Arguments, found: &mut Findings) {
    let plain = "-# --oneline --all --follow --stat --name-only --name-status --graph --format --pretty --max-count --diff-filter";
    let is_plain = |option: &GivenOption| is_among(plain, &option.name);
    if arguments.may_hide_option || !arguments.options.iter().all(is_plain) {
        show(arguments, found);
    }
}

/// Outside a repository, or given a path outside it, `git diff` compares any two folders as `diff -r` does.
pub(super) fn diff(arguments: &Arguments, found: &mut Findings) {
    show(arguments, found);
    let top = top_of(found).and_then(follow_links);
    let is_inside = |word: &Word| {
        let path = found.path_of(word).map(|path| normalize(&path));
        // Git goes by the spelling, and a link may lead anywhere.
        path.zip(top.as_ref()).is_some_and(|(path, top)| {
            path.starts_with(top) && follow_links(&path).is_some_and(|real| real.starts_with(top))
        })
    };
    if arguments.has("--no-index") || !arguments.words().all(is_inside) {
        let everything = Tree::default();
        arguments
            .words()
            .for_each(|word| found.touch(Read, word, Some(&everything)));
    }
}

fn top_of(found: &Findings) -> Option<&Path> {
    found
        .folder
        .as_ref()?
        .ancestors()
        .find(|folder| folder.join(".git").exists())
}

/// Returns `None` if that cannot be told from the repository's files just now.
fn has_branch(name: &Word, found: &Findings) -> Option<bool> {
    let git_dir = top_of(found)?.join(".git");
    if found.follows_write || !git_dir.is_dir() || git_dir.join("reftable").exists() {
        return None;
    }
    let reference = format!("refs/heads/{}", name.as_literal()?);
    let is_packed = || {
        read_text(&git_dir.join("packed-refs"))
            .is_ok_and(|list| list.contains(&format!(" {reference}\n")))
    };
    Some(git_dir.join(&reference).is_file() || is_packed())
}

/// Notes that a branch is put somewhere else, whether or not it exists.
fn replace_branch(name: Option<&Word>, found: &mut Findings) {
    found.drops_if(
        name.is_some_and(|name| has_branch(name, found) != Some(false)),
        DROPS_BRANCH,
    );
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
        is_searched: true,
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
    // After the key, an option is taken for the value to set.
    found.doubt_if(arguments.has_late_option || (!only_asks && !is_one_key));
}

pub(super) fn branch(arguments: &Arguments, found: &mut Findings) {
    if !arguments.operands.is_empty() && !arguments.has("--list") {
        found.role = found.role.max(Role::Edits);
    }
    let is_forced = arguments.is_on("--force") || arguments.has("-M -C");
    if arguments.has("-D") || (is_forced && arguments.is_on("--delete")) {
        found.drops_if(true, DROPS_BRANCH);
    } else if is_forced && arguments.has("-M -C --move --copy") {
        replace_branch(arguments.words().last(), found);
    } else if is_forced {
        replace_branch(arguments.words().next(), found);
    }
}

pub(super) fn tag(arguments: &Arguments, found: &mut Findings) {
    if !arguments.operands.is_empty() && !arguments.has("--list") {
        found.role = found.role.max(Role::Edits);
    }
    found.drops_if(arguments.has("--delete"), "deletes a tag");
}

pub(super) fn update_reference(arguments: &Arguments, found: &mut Findings) {
    found.drops_if(arguments.has("--delete"), "deletes a reference");
    let name = arguments
        .words()
        .next()
        .map(|name| name.with_text(name.text.trim_start_matches("refs/heads/")));
    replace_branch(name.as_ref(), found);
}

pub(super) fn switch(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(arguments.is_on("--force"), DISCARDS_EDITS);
    replace_branch(arguments.values("--force-create").last(), found);
}

/// `read-tree` and `checkout-index` are the parts of which a forced checkout is made.
pub(super) fn overwrite_files(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(
        arguments.is_on("--force") || (arguments.has("--reset") && arguments.has("-u")),
        DISCARDS_EDITS,
    );
}

pub(super) fn collect_garbage(arguments: &Arguments, found: &mut Findings) {
    let prunes_all = arguments
        .values("--prune")
        .any(|age| matches!(age.text.as_str(), "now" | "all"));
    found.destroys_if(prunes_all, "removes the means to recover lost commits");
}

pub(super) fn checkout(arguments: &Arguments, found: &mut Findings) {
    // Without `--`, the first operand is a branch unless there is such a file.
    let names_a_file = |word: &Word| {
        word.text.contains(['*', '?', '['])
            || word.text.starts_with(':')
            || (found.path_of(word).is_some_and(|path| path.exists())
                && has_branch(word, found) != Some(true))
            || arguments.has("--ours --theirs")
    };
    let first_path = match (arguments.before_separator, arguments.words().next()) {
        (Some(count), _) => count,
        // This is the mode of `--track`, with its `=` left out.
        (None, Some(first))
            if arguments.has("--track") && is_among("direct inherit", &first.text) =>
        {
            2
        }
        (None, Some(first)) if names_a_file(first) && !arguments.has("-b -B") => 0,
        (None, _) => 1,
    };
    for path in arguments.words().skip(first_path) {
        touch_pathspec(Write, path, found);
    }
    let has_paths = arguments.operands.len() > first_path || arguments.has("--pathspec-from-file");
    found.destroys_if(
        has_paths || arguments.is_on("--force") || arguments.is_on("--patch"),
        DISCARDS_EDITS,
    );
    replace_branch(arguments.values("-B").last(), found);
}

pub(super) fn restore(arguments: &Arguments, found: &mut Findings) {
    // The work tree is the default only while neither place is named.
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
    found.destroys_if(has_paths || arguments.is_on("--patch"), DISCARDS_EDITS);
}

pub(super) fn reset(arguments: &Arguments, found: &mut Findings) {
    let mode = arguments
        .named("--soft --mixed --hard --merge --keep")
        .last();
    found.destroys_if(
        mode.is_some_and(|mode| matches!(mode.name.as_str(), "--hard" | "--merge")),
        DISCARDS_EDITS,
    );
}

pub(super) fn remove(arguments: &Arguments, found: &mut Findings) {
    if arguments.is_on("--cached") || arguments.is_on("--dry-run") {
        return;
    }
    for path in arguments.words() {
        touch_pathspec(Write, path, found);
    }
    found.destroys_if(arguments.is_on("--force"), DISCARDS_EDITS);
}

pub(super) fn integrate(arguments: &Arguments, found: &mut Findings) {
    found.destroys_if(
        arguments.has("--abort --skip"),
        "discards the conflicts that have been resolved so far",
    );
}

pub(super) fn clean(arguments: &Arguments, found: &mut Findings) {
    let stays_here = |word: &Word| {
        word.as_literal()
            .is_some_and(|path| !path.starts_with([':', '/']) && !path.contains(".."))
    };
    if arguments.has("-X") && arguments.words().all(stays_here) {
        found.drops_if(
            !arguments.is_on("--dry-run"),
            "deletes files that git ignores",
        );
        found
            .danger
            .iter_mut()
            .for_each(|danger| danger.takes_ignored_files = true);
    } else {
        found.destroys_if(
            !arguments.is_on("--dry-run"),
            "deletes files that git does not track",
        );
    }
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
    // A lease only makes sure that the commits which are dropped have been fetched.
    let drops = ["--force", "--force-with-lease", "--delete", "--prune"]
        .iter()
        .any(|name| arguments.is_on(name));
    found.destroys_if(drops && !arguments.is_on("--dry-run"), DROPS_REMOTE_COMMITS);
}
