//! Runs random lines that the table vouches for under `strace`, and compares what they do with their effects.
//!
//! `WIREWARD_TRACE_SEED` picks other lines, and `WIREWARD_TRACE_LINES` says how many are made for each program.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use super::{
    BUILT_INS, NEED_A_SERVER, SAME_AS_ANOTHER, SLOW, make_tree, option_samples, run_in, snapshot,
};
use crate::call::programs::row::Row;
use crate::call::programs::table::TABLE;
use crate::call::{Effect, FileAccess, Files, PathContext, PathStyle, Role, ToolCall, effects_of};
use crate::text::is_among;

/// No line can reach beyond the temporary folder with these.
const OPERANDS: &str =
    "a 1 sub sub/b . new .env link ../outside ../outside/x ../outside/new - +1 HEAD";
const OLD_OPTIONS: &str = "-1 -10c -2l -1n -5b --";
const MORE_FILES: &str = "echo KEY=1 > .env && echo .env > .gitignore && ln -s ../outside/x link && \
    mkdir ../outside && echo x > ../outside/x && git config user.name a && git config user.email a@example.org";
/// Some of the table's programs are scripts around these, and git calls its own parts.
const HELPERS: &str = "busybox bzip2 git grep gzip xz";
/// Git starts the user's own editor for a message that the line lacks. Here that fails at once.
const EDITOR: &str = "false";

#[test]
#[ignore = "needs strace, BusyBox and every program of the table; .ci/run installs them"]
fn an_approved_line_does_nothing_that_its_effects_do_not_list() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut random = Rng::with_seed(setting("WIREWARD_TRACE_SEED", 1));
    let applets = Command::new("busybox")
        .arg("--list")
        .output()
        .unwrap()
        .stdout;
    let applets = String::from_utf8(applets).unwrap();
    let mut bench = Bench::new();
    let mut unlisted = Vec::new();
    let mut run_count = 0;
    for (name, row) in rows_to_try() {
        for _ in 0..setting("WIREWARD_TRACE_LINES", 25) {
            let argv = random_line(name, row, &mut random);
            let Some(effects) = bench.effects_if_approved(&argv) else {
                continue;
            };
            let in_busybox =
                is_among(&applets, name).then(|| [&["busybox".to_owned()], &argv[..]].concat());
            for argv in [argv].into_iter().chain(in_busybox) {
                run_count += 1;
                let mut deeds = bench.run(&argv);
                deeds.retain(|deed| !bench.is_listed(deed, name, &effects));
                unlisted.extend(
                    deeds
                        .first()
                        .map(|deed| format!("`{}`: {deed:?}", argv.join(" "))),
                );
            }
        }
    }
    println!("{run_count} lines were run");
    assert!(run_count > 1000, "only {run_count} lines were run");
    assert!(unlisted.is_empty(), "{}", unlisted.join("\n"));
}

#[test]
#[ignore = "needs strace; .ci/run installs it"]
fn the_trace_shows_a_read_a_write_and_a_run() {
    let mut bench = Bench::new();
    let line = ["sh", "-c", "cat link > new; rm a"].map(str::to_owned);
    let deeds = bench.run(&line);
    let expected = [
        Deed::Read(bench.folder.join("outside/x")),
        Deed::Write(bench.folder.join("tree/new")),
        Deed::Write(bench.folder.join("tree/a")),
        Deed::Run("cat".into()),
    ];
    for deed in expected {
        assert!(
            deeds.contains(&deed) && !bench.is_listed(&deed, "sh", &[]),
            "{deed:?} in {deeds:?}"
        );
    }
}

fn rows_to_try() -> impl Iterator<Item = (&'static str, &'static Row)> {
    let left_out = [
        &BUILT_INS[..],
        &NEED_A_SERVER,
        &SAME_AS_ANOTHER,
        &SLOW,
        &["pip3", "sleep"],
    ]
    .concat();
    let rows = TABLE.iter().filter(|row| row.role != Role::Unknown);
    let names = rows.flat_map(|row| row.names.split(", ").map(move |name| (name, row)));
    names.filter(move |(name, _)| !left_out.contains(&name.split(' ').next().unwrap()))
}

/// Options come alone, in clusters, with their values attached, and after operands.
fn random_line(name: &str, row: &Row, random: &mut Rng) -> Vec<String> {
    let pick = |list: &str, random: &mut Rng| {
        random
            .choice(Vec::from_iter(list.split(' ')))
            .unwrap()
            .to_owned()
    };
    let samples = option_samples(row);
    let mut parts: Vec<Vec<String>> = Vec::new();
    for _ in 0..random.u8(..4) {
        let mut option = random.choice(&samples).unwrap().clone();
        for value in option.iter_mut().skip(1) {
            if random.bool() {
                *value = pick(OPERANDS, random);
            }
        }
        let is_short = |words: &[String]| words.len() == 1 && !words[0].starts_with("--");
        match (random.u8(..8), parts.last_mut(), &option[..]) {
            (0, ..) => parts.push(vec![pick(OLD_OPTIONS, random)]),
            (1, _, [name, value]) if name.len() == 2 => parts.push(vec![format!("{name}{value}")]),
            (2..5, Some(last), [name, values @ ..]) if is_short(last) && name.len() == 2 => {
                last[0] += &name[1..];
                last.extend_from_slice(values);
            }
            _ => parts.push(option),
        }
    }
    let first_operands = match name {
        "sed" => "p s/b/c/ 1d wnew r.env",
        "awk" | "gawk" | "mawk" => "{print} 1",
        "jq" => ". input",
        "chmod" => "600 a+x",
        _ => OPERANDS,
    };
    for position in 0..random.u8(..4) {
        parts.push(vec![pick(
            if position == 0 {
                first_operands
            } else {
                OPERANDS
            },
            random,
        )]);
    }
    if random.u8(..4) == 0 {
        random.shuffle(&mut parts);
    }
    name.split(' ')
        .map(str::to_owned)
        .chain(parts.concat())
        .collect()
}

#[derive(Debug, PartialEq)]
enum Deed {
    Read(PathBuf),
    Write(PathBuf),
    Run(String),
}

/// A repository with a folder beside it. Both are put back after a line that changes them.
struct Bench {
    folder: PathBuf,
    _guard: tempfile::TempDir,
    trace: tempfile::NamedTempFile,
}

impl Bench {
    fn new() -> Self {
        let guard = make_tree();
        let folder = guard.path().canonicalize().unwrap();
        assert!(run_in(
            &folder,
            &["sh", "-c", MORE_FILES].map(str::to_owned)
        ));
        Self {
            folder,
            _guard: guard,
            trace: tempfile::NamedTempFile::new().unwrap(),
        }
    }

    /// Returns `None` unless the presets could approve the line.
    fn effects_if_approved(&self, argv: &[String]) -> Option<Vec<Effect>> {
        let never_ends = argv[0] == "tail"
            && argv
                .iter()
                .any(|word| word.starts_with('-') && word.contains(['f', 'F']));
        let paths = PathContext {
            style: PathStyle::Any,
            work_dir: self.folder.join("tree"),
        };
        match &effects_of(&ToolCall::shell(&shell_words::join(argv)), &paths)[..] {
            [Effect::Exec(exec)] if exec.role != Role::Unknown && !never_ends => {
                Some(exec.effects.clone())
            }
            _ => None,
        }
    }

    fn run(&mut self, argv: &[String]) -> Vec<Deed> {
        let before = snapshot(&self.folder);
        let strace = format!(
            "env GIT_EDITOR={EDITOR} strace -f -qq -y -z -e trace=/^open,/^execve,creat -o"
        );
        let output = self.trace.path().to_string_lossy().into_owned();
        let tracer = strace.split(' ').map(str::to_owned).chain([output]);
        run_in(
            &self.folder,
            &Vec::from_iter(tracer.chain(argv.iter().cloned())),
        );
        let trace = std::fs::read_to_string(self.trace.path()).unwrap();
        assert!(trace.contains("execve("), "{argv:?} did not start");
        let mut deeds = Vec::from_iter(trace.lines().filter_map(|line| self.deed_in(line)));
        // A program may read what it has just made, and may write through a temporary file.
        deeds.retain(|deed| !matches!(deed, Deed::Read(path) if !before.contains_key(path)));
        let after = snapshot(&self.folder);
        let paths: BTreeSet<_> = before.keys().chain(after.keys()).collect();
        let changed = paths
            .into_iter()
            .filter(|path| before.get(*path) != after.get(*path));
        deeds.extend(changed.cloned().map(Deed::Write));
        // The snapshots leave out the index, which any of git's edits may change.
        if before != after || (argv[0] == "git" && trace.contains("index.lock")) {
            self.put_back();
        }
        deeds
    }

    fn put_back(&mut self) {
        let fresh = Self::new();
        std::fs::remove_dir_all(&self.folder).unwrap();
        std::fs::rename(&fresh.folder, &self.folder).unwrap();
    }

    /// Writes in the temporary folder are left to the snapshots, which also see renames and modes.
    fn deed_in(&self, line: &str) -> Option<Deed> {
        if line.contains(" execve(") {
            let program = Path::new(line.split('"').nth(1)?).file_name()?;
            return Some(Deed::Run(program.to_string_lossy().into_owned()));
        }
        let path = Path::new(line.rsplit_once('<')?.1.strip_suffix('>')?);
        let is_own = path.starts_with(&self.folder);
        if line.contains("O_WRONLY") || line.contains("O_RDWR") {
            return (!is_own && !path.starts_with("/dev")).then(|| Deed::Write(path.into()));
        }
        let only_lists = path.is_dir() || line.contains("O_DIRECTORY") || line.contains("O_PATH");
        (is_own && !only_lists).then(|| Deed::Read(path.into()))
    }

    fn is_listed(&self, deed: &Deed, name: &str, effects: &[Effect]) -> bool {
        let tree = self.folder.join("tree");
        // Git works on its repository, and on the files that it does not ignore.
        let is_gits = |path: &Path| {
            name.starts_with("git ") && path.starts_with(&tree) && !path.ends_with(".env")
        };
        let has =
            |path: &Path, is_read: bool| effects.iter().any(|effect| lists(effect, path, is_read));
        match deed {
            Deed::Run(program) => {
                is_among(name, program) || is_among(HELPERS, program) || program == EDITOR
            }
            Deed::Read(path) => {
                has(path, true)
                    || is_gits(path)
                    || path.ends_with(".gitignore")
                    || path.starts_with(tree.join(".git"))
            }
            Deed::Write(path) => {
                let edits = TABLE
                    .iter()
                    .any(|row| row.role == Role::Edits && row.names.contains(name));
                has(path, false) || (is_gits(path) && (edits || is_among("branch tag", &name[4..])))
            }
        }
    }
}

fn lists(effect: &Effect, path: &Path, is_read: bool) -> bool {
    let Effect::File(access, files) = effect else {
        return false;
    };
    let (listed, is_tree) = match files {
        Files::One(one) => (one, false),
        Files::Tree(tree) if is_read && tree.root.certain() != Some(path) => {
            let is_it = |walked: &Path, _| {
                (walked.canonicalize().is_ok_and(|real| real == path)).then_some(())
            };
            return *access == FileAccess::Read && tree.find(is_it) == Ok(Some(()));
        }
        Files::Tree(tree) => (&tree.root, true),
        Files::Unknown { .. } => return false,
    };
    let mut spellings = listed.before_links.iter().chain(&listed.after_links);
    // A write may have to make the folders above its file.
    let reaches = |own: &PathBuf| {
        own == path || (is_tree && path.starts_with(own)) || (!is_read && own.starts_with(path))
    };
    (*access == FileAccess::Read) == is_read && spellings.any(reaches)
}
