//! What undo does with ordinary, ignored and large files.

use super::*;

#[test]
fn every_kind_of_change_is_undone_and_redone_and_the_repository_is_untouched() {
    let world = project(
        r"git init -q; mkdir dir was-dir; echo '* text eol=lf' > .gitattributes; printf 'a\r\n' > crlf
        printf '\0\1' > binary; echo a > dir/a; echo a > was-dir/a; echo a > was-file
      echo a > tool; echo a > private; chmod 600 private; ln -s crlf link; echo '*.log' > .gitignore; echo a > kept.log
        git add -f kept.log; git init -q nested; echo a > nested/a",
    );
    let before = world.sh(LISTING);
    let repository = || world.sh("find .git -type f -exec cksum {} + | sort");
    let repository_before = repository();
    let changed = turn(
        &world,
        r#"echo b >> crlf; printf '\0\2' > binary; mv dir moved; chmod +x tool; echo b > private; ln -sf tool link
        echo b > nested/a; echo b > kept.log
      rm -r was-dir was-file; ln -s .. was-dir; mkdir was-file; echo a > was-file/a; echo a > "$(printf 'odd\n*')""#,
    );
    assert_eq!(changed.as_array().unwrap().len(), 14, "{changed}");
    let after = world.sh(LISTING);
    let diff = world.run(&["log", "diff"]).exits(0).stdout;
    for part in [
        "rename from",
        "new mode 100755",
        "Binary files",
        "b/nested/a",
    ] {
        assert_has(&diff, part);
    }
    for expected in [&before, &after, &before] {
        world.run(&["undo"]).exits(0);
        assert_eq!(&world.sh(LISTING), expected);
    }
    assert!(!world.has("moved"));
    assert_eq!(repository(), repository_before);
}

#[test]
fn a_later_edit_is_never_lost() {
    let world = project("echo old > edited; echo old > deleted; echo old > other");
    turn(&world, "echo agent > edited; rm deleted");
    world.sh(
        "echo mine > edited; echo mine > deleted; echo deleted > .gitignore; echo mine > other",
    );
    assert_has(world.run(&["undo"]).exits(1).stderr, "deleted, edited");
    assert!(!world.run(&["log", "diff"]).stdout.contains("mine"));
    world.run(&["undo", "--force"]).exits(0);
    assert_eq!(world.sh("cat edited deleted other"), "old\nold\nmine\n");
    world.run(&["undo"]).exits(0);
    assert_eq!(world.sh("cat edited deleted"), "mine\nmine\n");
}

#[test]
fn what_was_never_recorded_is_never_deleted() {
    let world = project("echo precious > .gitignore; echo a > precious; echo a > place");
    turn(
        &world,
        "echo '*.tmp' > .gitignore; rm place; mkdir place; echo a > place/cache.tmp",
    );
    assert_has(
        world.run(&["undo", "--force"]).exits(1).stderr,
        "place/cache.tmp",
    );
    world.sh("rm place/cache.tmp");
    world.run(&["undo"]).exits(0);
    assert_eq!(world.sh("cat precious place"), "a\na\n");
}

#[test]
fn a_project_in_a_subfolder_follows_the_repositorys_ignore_rules() {
    let world = World::script();
    world.sh("git init -q; echo build > .gitignore; echo local > .git/info/exclude");
    world.write("app/.kimi/config.toml", "log.checkpoints = true");
    let ran = world.run(&[
        "run",
        "-w",
        "app",
        "--trust-project",
        "--yolo",
        "--output",
        "-",
        "!touch made build local ../beside",
    ]);
    assert_eq!(ran.exits(0).json()["changed_files"], json!(["made"]));
    world.run(&["undo", "-w", "app"]).exits(0);
    assert!(!world.has("app/made") && world.has("beside"));
}

#[test]
fn it_needs_no_config_and_no_git() {
    let world = World::script();
    world.write("a.txt", "old");
    world.play(json!([[call(
        "WriteFile",
        json!({"path": "a.txt", "content": "new"})
    )]]));
    let mut daemon = Daemon::start(world.wireward(&["--yolo"]).env("PATH", "/nowhere"));
    daemon.prompt("go").ends("finished");
    assert_eq!(daemon.close().stderr, "");
    assert_eq!(world.read("a.txt"), "new");
    Ran::of(world.wireward(&["undo"]).env("PATH", "/nowhere"), "").exits(0);
    assert_eq!(world.read("a.txt"), "old");
}

#[test]
fn modes_and_empty_folders_come_back() {
    let world = project(
        "mkdir -p empty private/in locked; echo a > private/in/key; echo a > tool; echo a > locked/a; echo a > shared
        chmod 600 private/in/key; chmod 700 private; chmod 4750 tool; chmod 555 locked; chmod 640 shared",
    );
    let modes = || {
        world.sh("find . -name .git -prune -o -exec sh -c 'echo $(ls -ld \"$0\" | cut -c1-10) \"$0\"' {} ';' | sort")
    };
    let before = modes();
    turn(
        &world,
        "rm -r empty private tool; chmod 666 shared; chmod u+w locked; rm locked/a; chmod u-w locked; mkdir made",
    );
    let after = modes();
    for expected in [&before, &after, &before] {
        undo(&world, &[]);
        assert_eq!(&modes(), expected);
    }
    world.sh("chmod u+w locked");
}

#[test]
fn ignored_files_come_back_and_new_ones_stay() {
    let world = repository(
        "printf 'data\\n*.log\\n*.gz\\n' > .gitignore; mkdir -p data/deep; echo one > data/deep/one.csv; echo a > app.log
        echo a > edited.log",
    );
    let changed = turn(
        &world,
        "rm -r data; gzip app.log; echo b >> edited.log; echo new > new.log; echo b > a.txt",
    );
    assert_eq!(changed, json!(["a.txt"]));
    assert!(!world.run(&["log", "diff"]).stdout.contains(".log"));
    let result = world.run(&["undo", "--json"]).exits(0).json();
    assert_eq!(
        result["files"],
        json!(["a.txt", "app.log", "data/deep/one.csv", "edited.log"])
    );
    assert_eq!(result["kept"], json!(["app.log.gz", "new.log"]));
    assert_eq!(
        world.sh("cat data/deep/one.csv app.log edited.log new.log"),
        "one\na\na\nnew\n"
    );

    undo(&world, &[]);
    assert!(!world.has("data") && !world.has("app.log"));
}

#[test]
fn an_ignored_file_that_has_changed_since_stays_and_stops_nothing() {
    let world = repository("echo '*.db' > .gitignore; echo 1 > dev.db; echo 1 > gone.db");
    turn(&world, "echo 2 | tee dev.db gone.db a.txt");
    world.sh("echo 3 > dev.db; rm gone.db");
    let said = undo(&world, &[]);
    assert_has(&said, "kept     dev.db (it has changed since)");
    assert_has(&said, "missing  gone.db");
    assert_eq!(world.sh("cat a.txt dev.db"), "a\n3\n");
}

#[test]
fn a_change_of_the_ignore_rules_hides_nothing_and_loses_nothing() {
    let world = repository(
        "echo notes > .git/info/exclude; echo a > notes; mkdir -p data node_modules/x cache; echo '*' > data/.gitignore
        echo b > data/db; echo c > node_modules/x/i.js; echo node_modules > .gitignore; echo d > cache/mine",
    );
    let before = world.sh(LISTING);
    let changed = turn(
        &world,
        ": > .git/info/exclude; rm data/.gitignore; printf 'cache\\n' > .gitignore; touch cache/CACHEDIR.TAG; git rm -q cache/mine",
    );
    assert_eq!(changed, json!([".gitignore", "cache/mine"]));
    undo(&world, &[]);
    world.sh("rm cache/CACHEDIR.TAG");
    assert_eq!(world.sh(LISTING), before);
    assert_eq!(world.read(".git/info/exclude"), "notes\n");
}

#[test]
fn folders_that_tools_rebuild_are_left_out_only_if_git_ignores_them() {
    let world = repository(
        "printf '\\357\\273\\277/node_modules\\r\\n\\r\\n/target\\r\\ncache\\r\\n' > .gitignore
        mkdir -p node_modules/x target/debug cache .venv vendor/node_modules
        for folder in node_modules/x target/debug cache .venv; do echo rebuilt-words > $folder/file; done
        touch cache/CACHEDIR.TAG; echo '*' > .venv/.gitignore; echo a > vendor/node_modules/patched.js
        echo a > target/tracked; git add -f target/tracked",
    );
    let changed = turn(&world, "rm -r node_modules target cache .venv vendor");
    assert_eq!(
        changed,
        json!(["target/tracked", "vendor/node_modules/patched.js"])
    );
    assert_eq!(
        world.sh("grep -rl rebuilt-words ../wireward/checkpoints || true"),
        ""
    );
    let result = world.run(&["undo", "--json"]).exits(0).json();
    assert_eq!(
        result["kept"],
        json!([".venv", "cache", "node_modules", "target/debug"])
    );
    assert_eq!(
        world.sh("cat target/tracked vendor/node_modules/patched.js"),
        "a\na\n"
    );
}

#[test]
fn a_file_that_git_has_come_to_track_despite_a_pattern_counts_as_source() {
    let world = repository("echo dist > .gitignore; mkdir dist; echo 1 > dist/a; echo 1 > dist/b");
    assert_eq!(turn(&world, "echo 2 | tee dist/a dist/b"), json!([]));
    world.sh("git add -f dist/a");
    assert_eq!(
        turn(&world, "echo 3 | tee dist/a dist/b"),
        json!(["dist/a"])
    );
}

#[test]
fn what_was_moved_goes_back_and_leaves_no_twin() {
    let world = repository(
        "printf '*.bak\\ncache\\n' > .gitignore; mkdir cache data; echo a > cache/only; echo b > data/b; echo c > c",
    );
    let before = world.sh(LISTING);
    turn(
        &world,
        "mv cache/only .; echo more >> only; mv data data.bak; mv a.txt swap; mv c a.txt; mv swap c",
    );
    assert_eq!(
        world.run(&["undo", "--json"]).exits(0).json()["kept"],
        json!([])
    );
    assert_eq!(world.sh(LISTING), before);
    assert!(!world.has("data.bak"));
}

#[test]
fn the_last_copy_of_an_older_file_is_never_removed() {
    let world = repository(
        "echo node_modules > .gitignore; mkdir node_modules ../photos; echo a > node_modules/patched.js; echo b > ../photos/one
        echo c > ../theirs; echo KEY=1 > .env; echo .env >> .gitignore",
    );
    turn(
        &world,
        "mv node_modules/patched.js ../photos .; mv ../theirs a.txt; mv .env settings; echo new > made",
    );
    let said = undo(&world, &[]);
    for name in ["patched.js", "photos/one", "a.txt", "settings"] {
        assert_has(
            &said,
            &format!("kept     {name} (it is older than the turn"),
        );
    }
    assert_has(&said, "missing  .env (the policy denies");
    assert_eq!(
        world.sh("cat patched.js photos/one a.txt settings"),
        "a\nb\nc\nKEY=1\n"
    );
    assert!(!world.has("made"));
}

#[test]
fn a_new_file_stays_if_it_may_hold_one_that_is_lost() {
    let world = project("echo KEY=1 > .env");
    turn(
        &world,
        "tar cf backup.tar .env; rm .env; echo b > .env.local",
    );
    let said = undo(&world, &[]);
    assert_has(
        &said,
        "kept     backup.tar (it may hold what is left of .env)",
    );
    assert_has(&said, "kept     .env.local (the policy denies");
    undo(&world, &["--force"]);
    assert!(!world.has("backup.tar") && world.has(".env.local"));
}

#[test]
fn a_large_file_comes_back_however_it_has_lost_its_name() {
    for script in [
        "rm large.bin",
        "mv large.bin moved.bin",
        "mv large.bin moved.bak",
        "echo b > new; mv new large.bin",
    ] {
        let world = project(&format!(
            "echo '*.bak' > .gitignore; {LARGE}; chmod 640 large.bin"
        ));
        let state =
            || world.sh("ls -l | cut -c1-13; ls; head -qc 6 large.bin moved.* 2>/dev/null || true");
        let before = state();
        turn(&world, script);
        let after = state();
        for expected in [&before, &after, &before] {
            assert!(!undo(&world, &[]).contains("kept"), "{script}");
            assert_eq!(&state(), expected, "{script}");
        }
        assert_eq!(world.path("large.bin").metadata().unwrap().len(), 65 << 20);
    }
}

#[test]
fn between_turns_no_file_has_a_second_name() {
    let world = project(LARGE);
    turn(&world, "test -n \"$(find large.bin -links 2)\"");
    assert_eq!(
        world.sh("find . -type f -links +1; find ../wireward -size +1M"),
        ""
    );
}

#[test]
fn a_large_file_that_is_written_into_is_named() {
    let world = project(&format!("{LARGE}; echo a > a.txt"));
    turn(
        &world,
        "echo more >> large.bin; echo b > a.txt; echo new > made",
    );
    assert_has(
        undo(&world, &[]),
        "kept     large.bin (it was too large to copy)",
    );
    assert_eq!(world.read("a.txt"), "a\n");
    assert!(!world.has("made"));
}

#[test]
fn a_large_file_that_a_turn_has_made_is_removed_and_can_come_back() {
    let world = project("true");
    assert_eq!(turn(&world, LARGE), json!(["large.bin"]));
    undo(&world, &[]);
    assert!(!world.has("large.bin"));
    undo(&world, &[]);
    assert_eq!(
        world.sh("head -c 6 large.bin; find . -type f -links +1"),
        "start\n"
    );
}

#[test]
fn a_person_is_asked_before_a_large_file_is_overwritten() {
    let world = World::script();
    world.configure("approvals.presets = 'destructive'");
    world.sh(&format!(
        "mkdir data other; echo a > other/large.bin; echo a > small; cd data; {LARGE}"
    ));
    for command in [
        "echo > data/large.bin",
        "cp small data/large.bin",
        "truncate -s 0 data/*.bin",
        "cp -rT other data",
    ] {
        assert_has(
            question_about(&world, command).expect(command),
            "undo could not bring back",
        );
        let checked = world.run(&["check", "--json", "--command", command]).json();
        assert_eq!(checked["verdict"], "ask", "{command}");
    }
    let harmless = [
        "echo > small; cp small data; chmod -R go-w data",
        "truncate -s 65M new.bin; echo > new.bin",
        "mv data/large.bin data/moved.bin",
        "rm -r data",
    ];
    for command in harmless {
        assert_eq!(question_about(&world, command), None, "{command}");
    }
}

#[test]
fn a_rule_can_let_a_large_file_be_overwritten() {
    let world = World::script();
    world.configure(
        "approvals.presets = 'destructive'
        [[approvals.rules]]\naction = 'allow'\nwrite = '*.bin'\noverrides = ['destructive']",
    );
    world.sh(LARGE);
    assert_eq!(question_about(&world, "echo > large.bin"), None);
}

#[test]
fn a_change_deep_in_a_rebuilt_folder_is_named() {
    let world = project(
        "echo node_modules > .gitignore; mkdir -p node_modules/x/y app/node_modules; echo a > node_modules/x/y/z.js",
    );
    turn(&world, "echo b >> node_modules/x/y/z.js");
    assert_eq!(
        world.run(&["undo", "--json"]).exits(0).json()["kept"],
        json!(["node_modules"])
    );
}

#[test]
fn a_large_file_can_be_compressed_and_comes_back() {
    let world = World::script();
    world.configure("approvals.presets = 'destructive'");
    world.sh(LARGE);
    assert_eq!(question_about(&world, "gzip -1 large.bin"), None);
    assert_eq!(world.sh("ls"), "large.bin.gz\n");
    undo(&world, &[]);
    assert_eq!(
        world.sh("ls; head -c 6 large.bin; find . -type f -links +1"),
        "large.bin\nstart\n"
    );
}

#[test]
fn a_busy_file_costs_only_itself() {
    use std::os::unix::fs::FileExt;
    use std::sync::atomic::{AtomicBool, Ordering};

    let world =
        project("echo a > a.txt; echo '*.db' > .gitignore; truncate -s 20M dev.db; mkfifo pipe");
    let database = std::fs::File::options()
        .write(true)
        .open(world.path("dev.db"))
        .unwrap();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|threads| {
        threads.spawn(|| {
            let start = std::time::Instant::now();
            while !is_done.load(Ordering::Relaxed) && start.elapsed() < PATIENCE {
                database
                    .write_all_at(&fastrand::u64(..).to_le_bytes(), 19 << 20)
                    .unwrap();
            }
        });
        assert_eq!(turn(&world, "echo b > a.txt"), json!(["a.txt"]));
        is_done.store(true, Ordering::Relaxed);
    });
    // The writer may have been paused since the turn's end, and the file must not count as quiet.
    database.write_all_at(b"last", 0).unwrap();
    assert_has(undo(&world, &[]), "kept     dev.db");
    assert_eq!(world.read("a.txt"), "a\n");
}

#[test]
fn a_database_and_its_journal_go_back_together_or_not_at_all() {
    let world = repository("echo '*.db*' > .gitignore; echo 1 | tee idle.db used.db used.db-wal");
    turn(&world, "echo 2 | tee idle.db idle.db-wal used.db");
    world.sh("echo 3 > used.db-wal");
    assert_has(
        undo(&world, &[]),
        "kept     used.db (this database or its journal",
    );
    assert_eq!(
        world.sh("grep . *.db*"),
        "idle.db:1\nused.db:2\nused.db-wal:3\n"
    );
}

#[test]
fn undo_never_writes_through_a_link() {
    let world = project("mkdir src ../outside; echo a > src/a.txt");
    turn(&world, "rm src/a.txt");
    world.sh("rmdir src; ln -s ../outside src");
    assert_has(refusal(&world, &["--force"]), "go back: src");
    assert!(!world.has("../outside/a.txt"));
}

#[test]
fn an_undo_that_has_failed_cuts_no_file_and_is_finished_by_the_next() {
    let world = project(
        "head -c 3000000 /dev/urandom > big; cp big ../original; echo a > a.txt; echo a > mine",
    );
    turn_of(&world, "earlier", "echo tiny > big; echo b > a.txt");
    turn_of(&world, "later", "touch later");
    let mut limited = world.command("sh");
    limited.args([
        "-c",
        "trap '' XFSZ; ulimit -f 2000; exec \"$0\" undo earlier",
        WIREWARD,
    ]);
    assert_has(
        Ran::of(&mut limited, "").exits(1).stderr,
        "not finished, because of big",
    );
    assert_eq!(
        world.sh("ls -A; cat big"),
        ".git\n.kimi\na.txt\nbig\nlater\nmine\ntiny\n"
    );

    world.write("mine", "edited");
    assert_has(undo(&world, &[]), "Finished the interrupted undo");
    world.sh("cmp big ../original");
    undo(&world, &["earlier"]);
    assert_eq!(world.sh("cat big a.txt later mine"), "tiny\nb\nedited");
}

#[test]
fn a_project_that_the_turn_has_deleted_whole_comes_back() {
    let world = repository("mkdir src; echo a > src/a");
    let before = world.sh(LISTING);
    turn(&world, "rm -rf \"$PWD\"");
    Ran::of(
        world.wireward(&["undo", "one"]).current_dir(&world.root),
        "",
    )
    .exits(0);
    assert_eq!(world.sh(LISTING), before);
    assert_eq!(
        world.sh("git status --short; git log --format=%s"),
        "first\n"
    );
}

#[test]
fn names_stay_text() {
    let world = project("true");
    turn(&world, "touch \"$(printf 'a\\033[2J\\nb')\"");
    for said in [world.run(&["log", "diff"]).stdout, undo(&world, &[])] {
        assert_has(&said, "a\\u{1b}[2J\\nb");
    }
}

#[test]
fn a_large_file_that_was_written_into_and_then_deleted_comes_back_as_it_last_was() {
    let world = project(LARGE);
    turn(&world, "echo more >> large.bin; rm large.bin");
    assert_has(
        undo(&world, &[]),
        "is back as it was when the turn deleted it",
    );
    assert_eq!(
        world.sh("head -c 6 large.bin; tail -c 5 large.bin; find . -type f -links +1"),
        "start\nmore\n"
    );
}

#[test]
fn a_moved_file_stays_if_its_old_place_is_blocked_and_goes_once_that_is_free() {
    let world = repository("echo /data > .gitignore; mkdir data; echo only > data/x.csv");
    turn(&world, "mv data store; echo b > a.txt");
    world.sh("ln -s store data");
    assert_has(
        undo(&world, &[]),
        "`wireward undo --to 1` takes back the rest",
    );
    assert_eq!(world.sh("cat a.txt store/x.csv; rm data"), "a\nonly\n");
    undo(&world, &["--to", "1"]);
    assert_eq!(
        world.sh("ls; cat a.txt data/x.csv"),
        "a.txt\ndata\na\nonly\n"
    );
}

#[test]
fn a_database_that_a_program_has_open_stays_until_it_is_closed() {
    use rustix::fs::{FlockOperation, fcntl_lock};

    let world = repository("echo '*.db*' > .gitignore; echo 1 | tee dev.db dev.db-wal");
    turn(&world, "echo 2 | tee dev.db-wal a.txt");
    let connection = std::fs::File::open(world.path("dev.db")).unwrap();
    fcntl_lock(&connection, FlockOperation::LockShared).unwrap();
    assert_has(
        undo(&world, &[]),
        "kept     dev.db (a running program has it open",
    );
    assert_eq!(world.sh("cat a.txt dev.db-wal"), "a\n2\n");
    drop(connection);
    undo(&world, &["--to", "1"]);
    assert_eq!(world.read("dev.db-wal"), "1\n");
}

#[test]
fn reading_a_database_stops_no_undo_and_merging_its_journal_is_named() {
    let world = repository("echo '*.db*' > .gitignore; echo 1 | tee read.db merged.db");
    turn(&world, "echo 2 | tee read.db merged.db-wal");
    world.sh("touch read.db-wal; echo x > read.db-shm; mv merged.db-wal merged.db");
    assert_has(
        undo(&world, &[]),
        "kept     merged.db (this database or its journal has changed since",
    );
    assert_eq!(world.sh("cat read.db merged.db"), "1\n2\n");
}
