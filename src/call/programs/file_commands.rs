//! What the programs that copy, move and remove files do with their operands.

use std::path::Path;

use super::arguments::Arguments;
use super::findings::Findings;
use crate::call::effect::FileAccess::{Read, Remove, Write};
use crate::call::effect::Writing;
use crate::call::path::ResolvedPath;
use crate::call::shell::Word;
use crate::call::tree::Tree;
use crate::os::paths::user_home;

/// `name` is a program with its subcommand. One that is not listed here is taken to write in place.
pub(super) fn writing_of(name: &str) -> Writing {
    match name {
        "chgrp" | "chmod" | "chown" | "mkdir" | "rmdir" | "touch" => Writing::OnlyMetadata,
        "bzip2" | "gunzip" | "gzip" | "xz" | "zstd" => Writing::ByCompressing,
        "git checkout" | "git mv" | "git restore" | "git rm" | "install" | "ln" | "mv" | "perl"
        | "sed" => Writing::ByReplacing,
        _ => Writing::InPlace,
    }
}

pub(super) fn remove(arguments: &Arguments, found: &mut Findings) {
    let tree = arguments.has("--recursive").then(Tree::default);
    for word in arguments.words() {
        // A link goes, and what it leads to stays.
        let is_link = !word.text.ends_with(['/', '.'])
            && !found.follows_write
            && found.path_of(word).is_some_and(|path| path.is_symlink());
        found.touch(Remove, word, tree.as_ref().filter(|_| !is_link));
    }
}

/// `mkdir -p ../a/../b` also makes `../a`.
pub(super) fn make_folder(arguments: &Arguments, found: &mut Findings) {
    for word in arguments.words() {
        found.write(word);
        let after_climbing = word
            .text
            .split('/')
            .skip_while(|name| matches!(*name, "" | "." | ".."));
        found
            .doubt_if(arguments.has("--parents") && Vec::from_iter(after_climbing).contains(&".."));
    }
}

pub(super) fn shred(arguments: &Arguments, found: &mut Findings) {
    arguments.words().for_each(|word| found.write(word));
    found.destroys_if(!arguments.operands.is_empty(), "overwrites files for good");
}

pub(super) fn partition(arguments: &Arguments, found: &mut Findings) {
    let only_lists = arguments.has("--list --print") && arguments.options.len() == 1;
    found.destroys_if(!only_lists, "can erase a disk");
}

pub(super) fn copy(arguments: &Arguments, found: &mut Findings) {
    let tree = arguments.has("--recursive --archive").then(following_links);
    for (source, destination) in pairs(arguments, found) {
        found.touch(Read, &source, tree.as_ref());
        found.touch(
            Write,
            &destination,
            tree.as_ref().map(|_| copy_of(&source, found)).as_ref(),
        );
        // A copy is written through any link that is in its way.
        let below = found
            .path_of(&destination)
            .filter(|path| tree.is_some() && path.is_dir());
        let copies = below.map(|path| Tree {
            root: ResolvedPath::of_kernel_path(path),
            copied_from: found.path_of(&source),
            ..Tree::default()
        });
        found.doubt_if(copies.is_some_and(|copies| {
            copies.find(|path, _| path.is_symlink().then_some(())) != Ok(None)
        }));
    }
}

/// Under its new name a file can be read, so a move counts as a read too.
pub(super) fn rename(arguments: &Arguments, found: &mut Findings) {
    for (source, destination) in pairs(arguments, found) {
        let is_folder = found.path_of(&source).is_none_or(|path| path.is_dir());
        let moved = |tree| {
            is_folder.then_some(Tree {
                is_moved: true,
                ..tree
            })
        };
        found.touch(Read, &source, moved(following_links()).as_ref());
        found.touch(Write, &source, moved(Tree::default()).as_ref());
        found.touch(Write, &destination, moved(copy_of(&source, found)).as_ref());
    }
}

/// A later command of the same line can read or write the target through the link, unseen.
pub(super) fn link(arguments: &Arguments, found: &mut Findings) {
    // If the last of several operands is no folder, BusyBox makes it a link, and puts the further links through that.
    let ends_in_folder = arguments
        .words()
        .last()
        .and_then(|last| found.path_of(last))
        .is_some_and(|path| path.is_dir());
    found.doubt_if(
        arguments.operands.len() < 2 || (arguments.operands.len() > 2 && !ends_in_folder),
    );
    for (mut target, link) in pairs(arguments, found) {
        if arguments.has("--symbolic")
            && let Some(folder) = Path::new(&link.text).parent()
        {
            target = target.with_text(&folder.join(&target.text).to_string_lossy());
        }
        found.touch(Read, &target, Some(&following_links()));
        found.touch(Write, &target, Some(&Tree::default()));
        found.write(&link);
    }
}

/// A link that is copied as a link still leads to its target, so targets always count.
pub(super) fn following_links() -> Tree {
    Tree {
        follows_links: true,
        ..Tree::default()
    }
}

/// Pairs each source with each path that it may get.
fn pairs(arguments: &Arguments, found: &Findings) -> Vec<(Word, Word)> {
    let mut sources: Vec<_> = arguments.words().collect();
    let named_folder = arguments.values("--target-directory").last();
    let Some(target) = named_folder.or_else(|| sources.pop()) else {
        return Vec::new();
    };
    let is_surely_folder = named_folder.is_some()
        || sources.len() > 1
        || target.text.ends_with('/')
        || found.path_of(target).is_some_and(|path| path.is_dir());
    // In `mkdir out && cp a out`, the folder does not exist yet when the line is judged.
    let may_become_folder =
        found.follows_write && found.path_of(target).is_some_and(|path| !path.exists());
    let may_be_folder =
        (is_surely_folder || may_become_folder) && !arguments.has("--no-target-directory");
    let mut pairs = Vec::new();
    for source in sources {
        let path = source.text.trim_end_matches('/');
        let name = path.rsplit('/').next().unwrap_or_default();
        let inside = format!("{}/{name}", target.text);
        let known_as_well = if source.as_literal().is_some() {
            target
        } else {
            source
        };
        if may_be_folder {
            pairs.push((source.clone(), known_as_well.with_text(&inside)));
        }
        // BSD's cp puts what is in `a/` straight into the target.
        if !may_be_folder
            || !is_surely_folder
            || (source.text.ends_with('/') && arguments.has("--recursive --archive"))
        {
            pairs.push((source.clone(), target.clone()));
        }
    }
    pairs
}

fn copy_of(source: &Word, found: &Findings) -> Tree {
    Tree {
        copied_from: found.path_of(source),
        ..Tree::default()
    }
}

pub(super) fn change_mode(arguments: &Arguments, found: &mut Findings) {
    let tree = arguments.has("--recursive").then(Tree::default);
    // In `chmod -x FILE` the mode looks like an option.
    let mode_count = usize::from(!arguments.has("-w -x --reference"));
    found.doubt_if(arguments.words().take(mode_count).any(|mode| {
        mode.text.contains('s') || (mode.text.len() == 4 && mode.text.starts_with(['2', '4', '6']))
    }));
    for word in arguments.words().skip(mode_count) {
        found.touch(Write, word, tree.as_ref());
    }
}

/// A compressor replaces its operand, unless it writes to standard output.
pub(super) fn rewrite(arguments: &Arguments, found: &mut Findings) {
    for word in arguments.words() {
        found.read(word);
        if !arguments.has("--stdout") {
            found.write(word);
        }
    }
}

pub(super) fn dd(arguments: &Arguments, found: &mut Findings) {
    for word in arguments.words() {
        let Some((key, path)) = word.text.split_once('=') else {
            continue;
        };
        // Bash expands a `~` after the sign in such a word.
        let path = match path.strip_prefix("~/") {
            Some(rest) => word.with_text(&user_home().join(rest).to_string_lossy()),
            None => word.with_text(path),
        };
        match key {
            "if" => found.read(&path),
            "of" => found.write(&path),
            _ => {}
        }
    }
}

pub(super) fn tar(arguments: &Arguments, found: &mut Findings) {
    let mut operands = arguments.words();
    let mut archive = arguments.values("--file").last();
    let mut creates = arguments.has("--create");
    // In the old style, as in `tar czf ARCHIVE FILE`, the first operand holds the options.
    if !arguments.has("--create --extract --file")
        && let Some(letters) = operands.next()
    {
        creates = letters.text.contains('c');
        if letters.text.contains('f') {
            archive = operands.next();
        }
    }
    if !creates {
        archive.into_iter().for_each(|archive| found.read(archive));
        return found.write(&Word::computed("$(…)"));
    }
    archive
        .into_iter()
        .filter(|archive| archive.text != "-")
        .for_each(|archive| found.write(archive));
    let globs = arguments
        .values("--exclude")
        .map(|glob| format!("!{}", glob.text))
        .collect();
    let tree = Tree {
        globs,
        exclusion: Some("`--exclude=NAME`"),
        ..Tree::default()
    };
    let folder = arguments
        .values("--directory")
        .last()
        .map_or(".", |folder| &folder.text);
    for word in operands {
        let path = Path::new(folder).join(&word.text);
        found.touch(Read, &word.with_text(&path.to_string_lossy()), Some(&tree));
    }
}

pub(super) fn zip(arguments: &Arguments, found: &mut Findings) {
    arguments
        .words()
        .take(1)
        .for_each(|archive| found.write(archive));
    for word in arguments.words().skip(1) {
        found.touch(Read, word, Some(&following_links()));
    }
}
