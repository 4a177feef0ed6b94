//! The checkpoints and the trust that commit e141d1f stored must open whole. These tests and their data stay for good.

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::support::*;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/released-e141d1f");
/// The project as the last stored turn has left it.
const FILES: &str = r"git init -q; mkdir -p src lib/deep app/.kimi; echo '*.log' > .gitignore; echo KEY=1 > .env; echo small > large.bin
    echo three > src/a.txt; echo keep > src/keep.txt; echo new > src/new.txt; echo made > lib/deep/made.txt; echo cut > cut.txt
    echo 'echo hi' > tool.sh; chmod +x tool.sh; printf '\0\2' > data.bin; ln -s tool.sh link; echo new > app/page.txt";

fn hash(parts: &[&Path]) -> String {
    let texts: Vec<_> = parts.iter().map(|path| path.to_str().unwrap()).collect();
    hex::encode(Sha256::digest(texts.join("\0")))
}

fn stored_text(world: &World, name: &str) -> String {
    let text = fs::read_to_string(Path::new(STORED).join(name)).unwrap();
    text.replace("/stored", world.root.to_str().unwrap())
}

/// Puts everything where the release kept it.
fn restored_world() -> World {
    let world = World::script();
    world.sh(FILES);
    world.write(
        ".kimi/config.toml",
        &stored_text(&world, "project/dot-kimi/config.toml"),
    );
    world.executable(
        ".kimi/hooks/guard.sh",
        &stored_text(&world, "project/dot-kimi/hooks/guard.sh"),
    );
    let (project, app) = (world.project.clone(), world.path("app"));
    for (name, file) in [
        ("record", format!("trust/{}", hash(&[&project]))),
        (
            "texts",
            format!("trust-history/texts-{}", hash(&[&project])),
        ),
        (
            "history",
            format!(
                "trust-history/repository-{}",
                hash(&[&project.join(".git/")])
            ),
        ),
    ] {
        world.write(
            &format!("../wireward/{file}.json"),
            &stored_text(&world, &format!("trust/{name}.json")),
        );
    }
    for (store, root, folder_name, sessions) in [
        (
            "project",
            &project,
            "my_project",
            &[("work", "ffc4207f"), ("cut", "83cdc043")][..],
        ),
        ("app", &app, "app", &[("inner", "17c86c0a")]),
    ] {
        let target = format!("../wireward/checkpoints/{}", &hash(&[root, &project])[..32]);
        world.sh(&format!(
            "mkdir -p ../wireward/checkpoints; cp -R '{STORED}/stores/{store}' {target}"
        ));
        for (id, stored_hash) in sessions {
            let folder = format!(
                "../wireward/sessions/{folder_name}-{}/{id}",
                &hash(&[root])[..16]
            );
            for name in ["checkpoints.json", "events.jsonl", "session.json"] {
                world.write(
                    &format!("{folder}/{name}"),
                    &stored_text(&world, &format!("sessions/{id}/{name}")),
                );
            }
            let references = &hash(&[&world.path(&folder)])[..32];
            world.sh(&format!(
                "cd {target}/refs/sessions; mv {stored_hash}* {references}"
            ));
        }
    }
    world
}

fn old_stores(world: &World) -> usize {
    world
        .sh("find ../wireward/checkpoints -name HEAD")
        .lines()
        .count()
}

#[test]
fn every_stored_change_is_shown_as_it_was() {
    let world = restored_world();
    // The ids of git's objects are gone. And the release took a file that it had left out for a new one.
    let stored = stored_text(&world, "work.diff");
    let expected: String = stored
        .split_inclusive('\n')
        .filter(|line| !line.starts_with("index "))
        .collect();
    let expected = expected.replace(
        "new file mode 100644\n--- /dev/null\n+++ b/large.bin\n@@ -0,0 +1 @@\n+small\n",
        "Files a/large.bin and b/large.bin differ, and the checkpoints lack the content\n",
    );
    assert_eq!(
        world.run(&["log", "diff", "work"]).exits(0).stdout,
        expected
    );
    let inner = world
        .run(&["log", "diff", "inner", "--json"])
        .exits(0)
        .json();
    assert_eq!(
        inner,
        json!([{"turn": 1, "is_undo": false, "files": ["page.txt"]}])
    );
    assert_has(world.run(&["log", "diff", "cut"]).exits(0).stdout, "+cut\n");
    assert_eq!(old_stores(&world), 0);
}

#[test]
fn every_stored_turn_can_be_undone() {
    let world = restored_world();
    let said = world.run(&["undo", "work", "--to", "1"]).exits(0).stdout;
    assert_has(&said, "kept     large.bin");
    assert_has(&said, "It holds no ignored files and no repository");
    assert_eq!(
        world.sh("ls . src; cat src/a.txt docs/guide.md; readlink link; od -An -c data.bin | tr -d ' '; test ! -x tool.sh"),
        ".:\napp\ncut.txt\ndata.bin\ndocs\nlarge.bin\nlink\nsrc\ntool.sh\n\nsrc:\na.txt\nkeep.txt\none\nguide\nsrc/a.txt\n\\0001\n"
    );
    world.run(&["undo", "work"]).exits(0);
    assert_eq!(world.sh("cat src/a.txt lib/deep/made.txt"), "three\nmade\n");

    world.run(&["undo", "inner"]).exits(0);
    assert_eq!(world.read("app/page.txt"), "old\n");
    world.run(&["undo", "cut"]).exits(1);
    world.run(&["undo", "cut", "--force", "--commits"]).exits(0);
    assert!(
        !world.has("cut.txt")
            && world.has("src/keep.txt")
            && world.has(".env")
            && world.has(".git/HEAD")
    );
}

#[test]
fn a_stored_undo_is_taken_back_and_the_session_goes_on() {
    let world = restored_world();
    world.run(&["undo", "work"]).exits(0);
    assert_eq!(world.read("src/a.txt"), "two\n");
    world
        .run(&[
            "run",
            "--yolo",
            "--session",
            "work",
            "!echo four > src/a.txt",
        ])
        .exits(0);
    world.run(&["undo", "--to", "1"]).exits(0);
    assert_eq!(world.read("src/a.txt"), "one\n");
}

#[test]
fn pruning_keeps_the_other_stored_sessions_and_deletes_the_old_stores() {
    let world = restored_world();
    world.sh("touch -t 200001010000 ../wireward/sessions/*/cut/events.jsonl");
    world.run(&["log", "prune", "--older-than", "1d"]).exits(0);
    assert_eq!(old_stores(&world), 0);
    world.run(&["undo", "work", "--to", "1"]).exits(0);
    assert_eq!(world.read("docs/guide.md"), "guide\n");
}

#[test]
fn without_a_working_git_a_stored_session_waits_unharmed() {
    let world = restored_world();
    for args in [
        &["undo", "work"][..],
        &["log", "prune", "--older-than", "1d"],
    ] {
        let ran = Ran::of(world.wireward(args).env("PATH", "/nowhere"), "");
        assert_has(ran.exits(1).stderr, "git is not installed");
        world.write("../home/.gitconfig", "[broken");
        assert_has(world.run(args).exits(1).stderr, "bad config");
        world.write("../home/.gitconfig", "");
    }
    world.run(&["undo", "work"]).exits(0);
    assert_eq!(world.read("src/a.txt"), "two\n");
}

#[test]
fn stored_trust_holds_and_its_history_is_read() {
    let verdict = |world: &World, folder: &str| {
        let arguments = json!({"tool_input": {"command": "ls"}});
        world
            .daemon(&["--work-dir", folder])
            .hook("PreToolUse", "Shell", arguments)
            .0
    };
    let world = restored_world();
    assert_eq!(verdict(&world, "."), "allow");

    // A new worktree may have any version that was ever trusted.
    world.sh("git add .kimi; git commit -qm policy; git worktree add -q ../tree");
    for (version, expected) in [("first", "allow"), ("third", "block")] {
        world.executable(
            "../tree/.kimi/hooks/guard.sh",
            &format!("#!/bin/sh\n# The {version} version.\nexit 0\n"),
        );
        assert_eq!(verdict(&world, "../tree"), expected);
    }

    world.executable(".kimi/hooks/guard.sh", "#!/bin/sh\nexit 0\n");
    assert_has(
        world.run(&["trust"]).exits(0).stdout,
        "-# The second version.",
    );
}
