//! A random tree is changed at random, and the change is undone. `scripts/soak.sh` runs this at full length.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;

const FOLDERS: [&str; 7] = ["src", "lib", "my docs", "data", "node_modules", "ünï", "a"];
const FILES: [&str; 8] = [
    "a",
    "b.txt",
    "-c",
    "d.log",
    ".env",
    "src",
    "new\nline",
    "e.log",
];
const MODES: [&str; 6] = ["600", "644", "755", "444", "640", "700"];
const IGNORED: &str = "data\nnode_modules\n*.log\n";

/// What is at each path. A repository is one entry, which has its refs.
type Tree = BTreeMap<PathBuf, String>;

fn read_tree(world: &World) -> Tree {
    fn collect(world: &World, folder: &Path, tree: &mut Tree) {
        for entry in fs::read_dir(world.project.join(folder)).unwrap() {
            let path = folder.join(entry.unwrap().file_name());
            let full_path = world.project.join(&path);
            let metadata = full_path.symlink_metadata().unwrap();
            let state = if path.ends_with(".git") {
                let mut git = world.command("git");
                git.arg("--git-dir").arg(&full_path).args([
                    "log",
                    "--all",
                    "--decorate",
                    "--raw",
                    "--format=%H %d",
                ]);
                let listed = Ran::of(&mut git, "");
                format!("repository {:?} {}", listed.code, listed.stdout)
            } else if metadata.is_symlink() {
                format!("link {:?}", full_path.read_link().unwrap())
            } else if metadata.is_dir() {
                collect(world, &path, tree);
                format!("{:o}", metadata.mode())
            } else {
                format!(
                    "{:o} {:?}",
                    metadata.mode(),
                    fs::read_to_string(full_path).unwrap()
                )
            };
            tree.insert(path, state);
        }
    }
    let mut tree = Tree::new();
    collect(world, Path::new(""), &mut tree);
    tree
}

struct Scripts(Rng);

impl Scripts {
    fn pick<'a>(&mut self, names: &[&'a str]) -> &'a str {
        names[self.0.usize(..names.len())]
    }

    fn folder(&mut self) -> String {
        (0..self.0.usize(..3)).fold(".".into(), |path, _| {
            format!("{path}/{}", self.pick(&FOLDERS))
        })
    }

    fn new_path(&mut self) -> String {
        format!("{}/{}", self.folder(), self.pick(&FILES))
    }

    fn existing_path(&mut self, tree: &Tree) -> String {
        let paths: Vec<_> = tree
            .keys()
            .filter(|path| !path.starts_with(".kimi") && !path.ends_with(".git"))
            .collect();
        format!("./{}", paths[self.0.usize(..paths.len())].display())
    }

    /// Links lead to a plain name or upwards, and no command follows one, so nothing outside the project is touched.
    fn creation(&mut self) -> String {
        let (path, folder) = (self.new_path(), self.folder());
        let make_way = format!("real \"$(dirname '{path}')\" && rm -rf '{path}'");
        match self.0.u8(..12) {
            0 => format!(
                "{make_way} && ln -s '{}' '{path}'",
                self.pick(&["a", "src", "..", "missing"])
            ),
            1 => format!(
                "real '{folder}' && chmod {} '{folder}'",
                self.pick(&["700", "755", "750"])
            ),
            2 => format!("real '{folder}' && commit '{folder}' {}", self.0.u32(..)),
            _ => format!(
                "{make_way} && echo {} > '{path}' && chmod {} '{path}'",
                self.0.u8(..9),
                self.pick(&MODES)
            ),
        }
    }

    fn change(&mut self, tree: &Tree) -> String {
        let path = self.existing_path(tree);
        let repositories: Vec<_> = tree.keys().filter(|path| path.ends_with(".git")).collect();
        let git_dir = repositories[self.0.usize(..repositories.len())].display();
        let change = match self.0.u8(..16) {
            0..=2 => format!("rm -rf '{path}'"),
            3..=4 => format!("test ! -L '{path}' && echo {} >> '{path}'", self.0.u8(..)),
            5..=6 => {
                let target = self.new_path();
                format!(
                    "real \"$(dirname '{target}')\" && test ! -d '{target}' && mv -f '{path}' '{target}'"
                )
            }
            7 => format!(
                "test -f '{path}' -a ! -L '{path}' && chmod {} '{path}'",
                self.pick(&MODES)
            ),
            8 => return format!("rm -rf './{git_dir}'"),
            9 => return format!("git --git-dir './{git_dir}' branch -qD side"),
            10 => return format!("echo '{}' > .gitignore", self.pick(&["lib", "*.txt", ""])),
            _ => return self.creation(),
        };
        format!("is_real \"$(dirname '{path}')\" && {change}")
    }
}

/// Each line may fail, as an earlier one may have removed what it is about.
fn script(lines: impl Iterator<Item = String>) -> String {
    let functions = r#"is_real() { test "$(cd "$1" && pwd -P)" = "$(cd "$1" && pwd -L)"; }
        real() { test "$1" = . || { real "$(dirname "$1")" && test ! -L "$1" && mkdir -p "$1"; }; }
        commit() { git init -q "$1" && git -C "$1" commit -q --allow-empty -m "$2" && git -C "$1" branch -q side; }"#;
    lines.fold(functions.into(), |script, line| {
        format!("{script}\n{{ {line}; }} 2>/dev/null || true")
    })
}

/// Runs an undo to its end, and returns its result. With `random`, it is first killed a few times.
fn undo_as_json(world: &World, mut random: Option<&mut Rng>) -> Option<Value> {
    let history_file = world.log_path().with_file_name("checkpoints.json");
    let history = || fs::read_to_string(&history_file).unwrap();
    for _ in 0..3 {
        let Some(random) = random.as_deref_mut() else {
            break;
        };
        let known = history();
        let mut child = world
            .wireward(&["undo", "--json"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        // The steps follow the saving of the plan, and take only a moment. Most kills are aimed at them.
        let start = Instant::now();
        let aim = Duration::from_millis(if random.u8(..4) == 0 {
            random.u64(..40)
        } else {
            5000
        });
        while history() == known && start.elapsed() < aim && child.try_wait().unwrap().is_none() {
            std::thread::sleep(Duration::from_micros(100));
            if known.contains(r#""after":null"#)
                && start.elapsed().as_millis() > random.u128(5..400)
            {
                break;
            }
        }
        std::thread::sleep(Duration::from_micros(random.u64(..3000)));
        _ = child.kill();
        let output = child.wait_with_output().unwrap();
        world.wait_until_none_runs("git");
        if history() != known && !history().contains(r#""after":null"#) {
            return Some(serde_json::from_slice(&output.stdout).unwrap());
        }
    }
    let ran = world.run(&["undo", "--json"]);
    // The one refusal that a turn can bring about by itself changes nothing, and names what to move away.
    (!ran.stderr.contains("Move them away")).then(|| ran.exits(0).json())
}

fn differing(one: &Tree, other: &Tree) -> BTreeSet<PathBuf> {
    one.keys()
        .chain(other.keys())
        .filter(|path| one.get(*path) != other.get(*path))
        .cloned()
        .collect()
}

fn undo_a_random_change(seed: u64, is_killed: bool) {
    let mut scripts = Scripts(Rng::with_seed(seed));
    let world = project("true");
    world.write(".gitignore", IGNORED);
    world.sh(&script(
        ["commit . 0".into()]
            .into_iter()
            .chain((0..40).map(|_| scripts.creation())),
    ));
    let before = read_tree(&world);
    let changes = script(
        (0..scripts.0.u8(1..15))
            .map(|_| scripts.change(&before))
            .collect::<Vec<_>>()
            .into_iter(),
    );
    turn(&world, &changes);
    let after = read_tree(&world);

    let mut random = is_killed.then(|| scripts.0.fork());
    let Some(result) = undo_as_json(&world, random.as_mut()) else {
        return assert_eq!(read_tree(&world), after, "seed {seed}");
    };
    let context = format!("seed {seed}\n{changes}\n{result:#}");
    let kept: Vec<_> = result["kept"]
        .as_array()
        .unwrap()
        .iter()
        .map(|name| Path::new(name.as_str().unwrap()))
        .collect();
    let undone = read_tree(&world);
    for path in differing(&before, &undone) {
        let is_named = kept
            .iter()
            .any(|kept| kept.starts_with(&path) || path.starts_with(kept));
        let is_noted = path.ends_with(".git") && result["notes"].to_string().contains("stay");
        assert!(
            is_named || is_noted,
            "{path:?} was {:?}, and is {:?}: {context}",
            before.get(&path),
            undone.get(&path)
        );
    }
    // To name a file is no excuse for not restoring one that nothing stood in the way of.
    let has_no_obstacle = |path: &Path| {
        !path
            .iter()
            .any(|name| name == "node_modules" || name == ".env")
            && !kept
                .iter()
                .any(|kept| after.contains_key(*kept) && path.starts_with(kept))
    };
    for path in before
        .keys()
        .filter(|path| has_no_obstacle(path) && !path.ends_with(".git"))
    {
        assert_eq!(undone.get(path), before.get(path), "{path:?}: {context}");
    }

    if undone != after {
        let result = undo_as_json(&world, random.as_mut()).expect(&context);
        let redone = read_tree(&world);
        assert_eq!(
            differing(&after, &redone),
            BTreeSet::new(),
            "{context}\n{result:#}"
        );
    }
}

#[test]
fn the_tree_is_as_it_was_or_each_difference_is_named() {
    (0..rounds(20, 1000)).for_each(|seed| undo_a_random_change(seed, false));
}

#[test]
fn the_same_holds_if_undo_is_killed_and_run_again() {
    (0..rounds(15, 500)).for_each(|seed| undo_a_random_change(1_000_000 + seed, true));
}
