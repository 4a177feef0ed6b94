//! Which files the programs that search folders reach.

use super::arguments::{Arguments, GivenOption, Operand};
use super::findings::Findings;
use crate::call::effect::FileAccess::{Read, Remove};
use crate::call::shell::Word;
use crate::call::tree::Tree;
use crate::text::is_among;

/// These parts of a `find` expression change nothing. They take no value, and one value.
const FIND_FLAGS: &str = "( ) ! , -a -and -o -or -not -H -L -P -depth -empty -executable -false \
    -follow -ls -mount -noleaf -print -print0 -prune -quit -readable -true -writable -xdev";
const FIND_TESTS: &str = "-amin -atime -cmin -ctime -gid -group -iname -inum -ipath -iregex -links \
    -lname -maxdepth -mindepth -mmin -mtime -name -newer -newermt -path -perm -printf -regex \
    -regextype -anewer -cnewer -fstype -ilname -iwholename -used -samefile -size -type -uid -user -wholename -xtype";
/// With one of these, most files are not found.
const FIND_NARROWERS: &str =
    "-empty -iname -inum -ipath -iregex -lname -name -path -regex -samefile -wholename";
const FIND_WRITERS: [&str; 4] = ["-fprint", "-fprint0", "-fprintf", "-fls"];

/// Reads the files of a search. The first operand is the pattern, unless an option gives one.
fn read_searched(arguments: &Arguments, tree: Option<&Tree>, found: &mut Findings) {
    let pattern_count = usize::from(!arguments.has("--regexp --file -e"));
    // A computed pattern may become a pattern and some files.
    let mut files: Vec<_> = arguments
        .words()
        .enumerate()
        .filter(|(position, word)| *position >= pattern_count || word.may_split())
        .map(|(_, word)| word.clone())
        .collect();
    if files.is_empty() && tree.is_some() {
        files.push(Word::literal("."));
    }
    if arguments.may_hide_option {
        files.push(Word::computed("$(…)"));
    }
    let tree = tree.map(|tree| Tree {
        is_searched: true,
        ..tree.clone()
    });
    for file in &files {
        found.touch(Read, file, tree.as_ref());
    }
}

pub(super) fn grep(arguments: &Arguments, found: &mut Findings) {
    let filters: Vec<_> = arguments
        .named("--include --exclude --exclude-dir")
        .filter_map(|option| Some((option.name.as_str(), option.value.as_ref()?)))
        .collect();
    // If the first of these leaves files out, grep reads every file that none of them matches.
    let first = filters.iter().find(|(name, _)| *name != "--exclude-dir");
    let mut globs = Vec::new();
    if first.is_some_and(|(name, _)| *name == "--exclude") {
        globs.push("*".to_owned());
    }
    for (name, glob) in filters {
        // Braces are plain text to grep.
        let glob = glob
            .as_literal()
            .filter(|glob| !glob.contains(['{', '/']) && !glob.starts_with('!'));
        match (name, glob) {
            ("--include", _) => globs.push(glob.unwrap_or("*").to_owned()),
            // Only a file can be left out in this way, and a glob for the walk would take a folder too.
            ("--exclude", Some(glob)) => globs.extend([format!("!{glob}"), format!("{glob}/")]),
            (_, Some(folder)) => globs.push(format!("!{folder}/")),
            (_, None) => {}
        }
    }
    let tree = Tree {
        globs,
        follows_links: arguments.has("--dereference-recursive"),
        exclusion: Some("`--exclude=NAME`"),
        ..Tree::default()
    };
    let is_recursive = arguments.has("--recursive --dereference-recursive --directories");
    read_searched(arguments, is_recursive.then_some(&tree), found);
}

pub(super) fn ripgrep(arguments: &Arguments, found: &mut Findings) {
    if arguments.has("--files") {
        return;
    }
    let unrestricted = arguments.named("-u").count();
    let is_plain = !arguments.has_unsafe_option;
    let texts = |name| {
        arguments
            .values(name)
            .map(|word| word.as_literal().unwrap_or("*").to_owned())
            .collect()
    };
    let tree = Tree {
        skips_ignored: is_plain
            && unrestricted < 1
            && !arguments.has("--no-ignore --no-ignore-vcs"),
        skips_hidden: is_plain && unrestricted < 2 && !arguments.has("--hidden"),
        follows_links: arguments.has("--follow"),
        globs: if is_plain {
            texts("--glob")
        } else {
            Vec::new()
        },
        types: texts("--type"),
        exclusion: Some("`--glob '!NAME'`"),
        ..Tree::default()
    };
    read_searched(arguments, Some(&tree), found);
}

pub(super) fn other_searcher(arguments: &Arguments, found: &mut Findings) {
    read_searched(arguments, Some(&Tree::default()), found);
}

/// Given a folder, diff compares the files in it even without `-r`.
pub(super) fn diff(arguments: &Arguments, found: &mut Findings) {
    let excluded = arguments.values("--exclude").filter_map(Word::as_literal);
    let globs = excluded.map(|glob| format!("!{glob}")).collect();
    let tree = Tree {
        globs,
        follows_links: true,
        exclusion: Some("`--exclude=NAME`"),
        ..Tree::default()
    };
    for word in arguments.words() {
        found.touch(Read, word, Some(&tree));
    }
}

/// Sorts the words of `find`, whose options are whole words after its start folders.
pub(super) fn read_find(words: &[Word]) -> Arguments {
    let mut arguments = Arguments::default();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let name = word.text.as_str();
        arguments.may_hide_option |= word.may_hide_option();
        if !name.starts_with('-') && !is_among(FIND_FLAGS, name) {
            // After the first test, such a word is the value of one that we do not know.
            let is_start = arguments
                .options
                .iter()
                .all(|option| is_among("-H -L -P -E -X -d -s -x -f", &option.name));
            arguments.has_unsafe_option |= !is_start;
            arguments.operands.extend(is_start.then(|| Operand {
                word: word.clone(),
                may_be_value: false,
            }));
            continue;
        }
        let mut value = None;
        if is_among(FIND_TESTS, name) || FIND_WRITERS.contains(&name) {
            value = words.next().cloned();
            arguments.may_hide_option |= value.as_ref().is_some_and(Word::may_split);
        } else if matches!(name, "-exec" | "-execdir" | "-ok" | "-okdir") {
            // The command is a step of its own. A computed word in it could end it early.
            let mut follows_marker = false;
            for inner in words.by_ref() {
                arguments.may_hide_option |= inner.as_literal().is_none();
                if inner.text == ";" || (inner.text == "+" && follows_marker) {
                    break;
                }
                follows_marker = inner.text == "{}";
            }
        }
        if FIND_WRITERS.contains(&name) {
            arguments.written_files.extend(value.clone());
            if name == "-fprintf" {
                words.next();
            }
        }
        arguments.has_unsafe_option |= !is_among(FIND_FLAGS, name)
            && !is_among(FIND_TESTS, name)
            && !name.starts_with("-exec");
        arguments.options.push(GivenOption {
            name: name.to_owned(),
            value,
        });
    }
    arguments
}

pub(super) fn find(arguments: &Arguments, found: &mut Findings) {
    if arguments.has("-delete") {
        remove_matches(arguments, true, found);
    }
}

/// Notes that what the `find` in `argv` finds is removed, by `rm -r` or by a plain `rm`.
pub(in crate::call) fn remove_what_is_found(
    argv: &[Word],
    is_recursive: bool,
    found: &mut Findings,
) {
    remove_matches(&read_find(&argv[1..]), is_recursive, found);
}

/// `takes_folders` says that more than single files may go.
fn remove_matches(arguments: &Arguments, takes_folders: bool, found: &mut Findings) {
    let is_action = |option: &&GivenOption| {
        is_among(
            "-delete -exec -execdir -ok -okdir -print -print0",
            &option.name,
        )
    };
    let tests: Vec<_> = arguments
        .options
        .iter()
        .take_while(|option| !is_action(option))
        .collect();
    let narrows = |position: usize| {
        let is_negated = position > 0 && is_among("! -not", &tests[position - 1].name);
        let is_any_name = tests[position].value.as_ref().is_some_and(|glob| {
            glob.as_literal()
                .is_none_or(|glob| glob.chars().all(|letter| "*?./".contains(letter)))
        });
        is_among(FIND_NARROWERS, &tests[position].name) && !is_negated && !is_any_name
    };
    let positions = Vec::from_iter(0..tests.len());
    let mut choices = positions.split(|position| is_among("-o -or ,", &tests[*position].name));
    let has_negated_group = tests
        .windows(2)
        .any(|pair| is_among("! -not", &pair[0].name) && pair[1].name == "(");
    let has_one_removal = arguments.named("-delete -exec -execdir").count() <= 1;
    let is_narrowed = has_one_removal
        && !has_negated_group
        && choices.all(|choice| choice.iter().copied().any(narrows));
    // A name limits what goes only in a plain list of tests.
    let is_plain = is_narrowed && !arguments.has(", -o -or");
    // What is empty holds no secret, and nothing that could be lost.
    let is_empty = is_plain
        && positions
            .iter()
            .any(|position| tests[*position].name == "-empty" && narrows(*position));
    let name = positions
        .iter()
        .find(|position| is_plain && tests[**position].name == "-name" && narrows(**position));
    let glob = name
        .and_then(|position| tests[*position].value.as_ref())
        .filter(|glob| !glob.text.starts_with('!'));
    let tree = Tree {
        globs: if is_empty {
            vec!["!*".into()]
        } else {
            Vec::from_iter(glob.map(|glob| glob.text.clone()))
        },
        is_searched: takes_folders,
        takes_folders,
        is_narrowed,
        ..Tree::default()
    };
    let here = Word::literal(".");
    for start in arguments
        .words()
        .chain(arguments.operands.is_empty().then_some(&here))
    {
        found.touch(Remove, start, Some(&tree));
    }
}
