//! The table against the programs themselves.

mod traced;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::option_spec::{OptionSpec, ValueKind};
use super::*;

/// These would wait for ever.
const NEVER_END: [&str; 2] = ["tail -f", "tail -F"];
/// These start slowly, so only a row's usual name is tried, with its first options.
const SLOW: [&str; 1] = ["pip"];
/// These ask a server, which a test must not do.
const NEED_A_SERVER: [&str; 1] = ["docker"];
/// A shell carries these out itself.
const BUILT_INS: [&str; 9] = [
    ":", "cd", "command", "exit", "popd", "pushd", "read", "set", "type",
];
/// Every Unix with git has these, or the test fails.
const ALWAYS_THERE: [&str; 8] = ["awk", "cat", "find", "git", "grep", "ls", "sed", "sort"];
/// Debian calls this `fdfind`, and it is tried under that name.
const SAME_AS_ANOTHER: [&str; 1] = ["fd"];

fn starts_with_any(text: &str, starts: &[&str]) -> bool {
    starts.iter().any(|start| text.starts_with(start))
}

fn run_in(folder: &Path, argv: &[String]) -> bool {
    let mut command = Command::new(&argv[0]);
    command
        .args(&argv[1..])
        .current_dir(folder.join("tree"))
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", folder.join("home"));
    command
        .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
        .env("PYTHONDONTWRITEBYTECODE", "1");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let status = command.status();
    status
        .unwrap_or_else(|error| panic!("{} cannot be tried: {error}", argv[0]))
        .success()
}

fn make_tree() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["home", "tree"] {
        std::fs::create_dir(folder.path().join(name)).unwrap();
    }
    let setup = "mkdir sub && echo 1 > 1 && echo b > a && echo c > sub/b && git init -q && git add . && git \
        -c user.name=a -c user.email=a@example.org commit -qm first && echo more >> a";
    assert!(run_in(
        folder.path(),
        &["sh".into(), "-c".into(), setup.into()]
    ));
    folder
}

/// Git refreshes the times that its index caches, so only the presence of that file counts.
fn snapshot(folder: &Path) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
    let paths = ignore::WalkBuilder::new(folder)
        .standard_filters(false)
        .build()
        .map(|entry| entry.unwrap().into_path());
    paths
        .map(|path| {
            let content = if path.ends_with(".git/index") || path.is_symlink() {
                Vec::new()
            } else {
                std::fs::read(&path).unwrap_or_default()
            };
            let mode = path.symlink_metadata().unwrap().mode();
            (path, (mode, content))
        })
        .collect()
}

/// Lists each spelling of each option of a row, with a value where it takes one.
fn option_samples(row: &Row) -> Vec<Vec<String>> {
    let mut samples = vec![Vec::new()];
    for entry in row.options.split_ascii_whitespace() {
        let spec = OptionSpec::parse(entry);
        let letters = ('0'..='z')
            .filter(|letter| letter.is_alphanumeric() && spec.has_letter(*letter))
            .map(|letter| format!("-{letter}"));
        let value_count = match spec.value {
            ValueKind::None | ValueKind::Attached => 0,
            ValueKind::TwoTexts => 2,
            _ => 1,
        };
        for name in letters.chain(spec.long_names().map(str::to_owned)) {
            samples.push([vec![name], vec!["1".into(); value_count]].concat());
        }
    }
    samples
}

fn operand_samples(row: &Row) -> &'static [&'static [&'static str]] {
    match usual_name(row) {
        _ if matches!(row.operands, Operands::None | Operands::Subcommand)
            || starts_with_any(row.names, &SLOW) =>
        {
            &[&[]]
        }
        "sed" => &[&["s/b/c/;1p", "a"], &["w new", "a"]],
        "awk" => &[&["{ print $1 }", "a"], &["{ print > \"new\" }", "a"]],
        "find" => &[
            &[".", "-name", "a", "-print"],
            &[".", "-fprint", "new"],
            &["a", "-delete"],
        ],
        // A program that takes its last operand for its output would create `new`.
        _ => &[&[], &["a"], &["a", "new"]],
    }
}

#[test]
fn what_the_table_calls_read_only_leaves_a_tree_unchanged() {
    let succeeded = try_read_only_rows(|program| ALWAYS_THERE.contains(&program));
    for name in ["cat", "sort", "sed", "find", "git diff", "git status"] {
        assert!(succeeded.contains(name), "{name} never ran");
    }
}

#[test]
#[ignore = "needs every program of the table; .ci/run installs them"]
fn so_do_the_programs_that_a_machine_may_lack() {
    let left_out = [
        &ALWAYS_THERE[..],
        &BUILT_INS,
        &NEED_A_SERVER,
        &SAME_AS_ANOTHER,
    ]
    .concat();
    let succeeded = try_read_only_rows(|program| !left_out.contains(&program));
    for name in ["rg", "fdfind", "jq", "tree", "gawk"] {
        assert!(succeeded.contains(name), "{name} never ran");
    }
}

/// Runs the chosen programs with each of their options. Returns the names that have succeeded at least once.
fn try_read_only_rows(is_chosen: impl Fn(&str) -> bool) -> BTreeSet<&'static str> {
    let folder = make_tree();
    let before = snapshot(folder.path());
    let mut succeeded = BTreeSet::new();
    for row in TABLE.iter().filter(|row| row.role == Role::Reads) {
        for name in row
            .names
            .split(", ")
            .filter(|name| is_chosen(name.split(' ').next().unwrap()))
        {
            let is_slow = starts_with_any(name, &SLOW);
            if is_slow && name != usual_name(row) {
                continue;
            }
            for options in
                option_samples(row)
                    .into_iter()
                    .take(if is_slow { 2 } else { usize::MAX })
            {
                for operands in operand_samples(row) {
                    let argv: Vec<String> = name
                        .split(' ')
                        .chain(options.iter().map(String::as_str))
                        .chain(operands.iter().copied())
                        .map(str::to_owned)
                        .collect();
                    let line = argv.join(" ");
                    let words: Vec<_> = argv.iter().map(Word::literal).collect();
                    if examine(&words, None, Some(folder.path().join("tree")), false).role
                        != Role::Reads
                        || starts_with_any(&line, &NEVER_END)
                    {
                        continue;
                    }
                    if run_in(folder.path(), &argv) {
                        succeeded.insert(name);
                    }
                    assert!(
                        snapshot(folder.path()) == before,
                        "`{line}` has changed the tree"
                    );
                }
            }
        }
    }
    succeeded
}

#[test]
fn every_subcommand_can_be_reached_and_no_name_has_two_rows() {
    assert_eq!(
        ROWS.len(),
        TABLE
            .iter()
            .map(|row| row.names.split(", ").count())
            .sum::<usize>()
    );
    for (name, row) in ROWS.iter() {
        let words: Vec<_> = name.split(' ').map(Word::literal).collect();
        assert!(
            Reading::of(&words)
                .row
                .is_some_and(|found| std::ptr::eq(found, *row)),
            "{name}"
        );
    }
}
