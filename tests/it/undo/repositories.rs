//! What undo does with git's folders.

use super::*;

/// Everything that a person would miss of a repository. Git fails if an object is missing.
const STATE: &str = "git fsck --no-dangling 2>&1 | grep -v '^notice'|| true; git for-each-ref; git stash list --format='%H %gs'
    git rev-parse --symbolic-full-name HEAD; git rev-parse HEAD; git status --short --ignored; git remote -v";
const HISTORY: &str = "git commit -q --allow-empty -m zero; git branch feature; git branch deep/name; git tag -a -m v1 v1
    git add -A; git commit -qm one; for name in one two three; do echo $name > a.txt; git stash -q -m $name; done
    git remote add origin https://example.org/repository";

/// Every way of storing refs that the installed git has.
fn ref_formats() -> Vec<&'static str> {
    let help = Ran::of(std::process::Command::new("git").args(["init", "-h"]), "");
    let has_reftable = format!("{}{}", help.stdout, help.stderr).contains("ref-format");
    ["", "--ref-format=reftable"]
        .into_iter()
        .take(1 + usize::from(has_reftable))
        .collect()
}

fn with_history(format: &str) -> World {
    project(&format!(
        "rmdir .git; git init -q -b main {format}; echo a > a.txt; {HISTORY}"
    ))
}

#[test]
fn a_repository_comes_back_however_it_was_destroyed() {
    for format in ref_formats() {
        for script in [
            "rm -rf .git",
            "rm -rf .git; git init -q; git add -A; git commit -qm new",
            "rm -rf .git/*",
            "rm -rf .git/objects/*",
            "for folder in .git/objects/??; do rm -rf $folder; break; done",
            "for file in .git/objects/??/*; do chmod u+w $file; : > $file; done",
            "echo broken > .git/HEAD",
            "echo broken > .git/config",
            "echo broken > .git/index",
            "rm .git/index",
            "rm -rf .git/refs/* .git/reftable/* .git/logs",
            "mv .git old-git",
        ] {
            let world = with_history(format);
            let before = world.sh(STATE);
            turn(&world, script);
            let said = undo(&world, &[]);
            assert_eq!(world.sh(STATE), before, "{format} {script}: {said}");
        }
    }
}

#[test]
fn deleted_branches_tags_and_stashes_come_back() {
    for format in ref_formats() {
        for script in [
            "git branch -qD feature deep/name; git tag -d v1",
            "git pack-refs --all; git branch -qD feature",
            "git stash clear",
            "git stash drop -q 'stash@{1}'",
            "git stash pop -q; git remote remove origin",
            "git stash clear; git branch -qD feature; git reflog expire --expire=now --all; git gc -q --prune=now",
        ] {
            let world = with_history(format);
            let before = world.sh(STATE);
            turn(&world, script);
            let after = world.sh(STATE);
            for expected in [&before, &after, &before] {
                let said = undo(&world, &[]);
                assert_eq!(&world.sh(STATE), expected, "{format} {script}: {said}");
            }
        }
    }
}

#[test]
fn what_was_deleted_comes_back_beside_later_work() {
    let world = with_history("");
    turn(
        &world,
        "git branch -qD feature deep/name; git stash clear; git branch deep",
    );
    world.sh("echo mine > a.txt; git stash -q -m mine; git commit -q --allow-empty -m mine");
    assert_has(
        undo(&world, &[]),
        "The branch deep/name does not come back, as its name is in use",
    );
    assert_eq!(
        world.sh("git branch --format='%(refname:short)'; git stash list --format=%gs; git log -1 --format=%s"),
        "deep\nfeature\nmain\nOn main: mine\nOn main: three\nOn main: two\nOn main: one\nmine\n"
    );
}

#[test]
fn commits_move_back_only_on_request() {
    for format in ref_formats() {
        for script in [
            "echo b > a.txt; git commit -qam second",
            "git switch -qc new; echo b > b.txt; git add b.txt; git commit -qm second; git tag v2",
            "git reset -q --hard HEAD~; echo b > b.txt",
            "git checkout -q --detach feature",
            "echo b > a.txt; git add a.txt",
        ] {
            let world = with_history(format);
            let before = world.sh(STATE);
            turn(&world, script);
            let (after, head) = (world.sh(STATE), world.sh("git rev-parse HEAD"));

            assert_has(
                undo(&world, &[]),
                "`wireward undo --commits` takes that back",
            );
            assert_eq!(world.sh("git rev-parse HEAD; cat a.txt"), head + "a\n");
            let said = undo(&world, &["--commits"]);
            assert_eq!(world.sh(STATE), before, "{format} {script}: {said}");

            turn(&world, script);
            let again = world.sh(STATE);
            undo(&world, &["--commits"]);
            assert_eq!(world.sh(STATE), before, "{format} {script}");
            undo(&world, &[]);
            assert_eq!(world.sh(STATE), again, "{format} {script}");
            assert_ne!(after, before);
        }
    }
}

#[test]
fn the_commits_of_several_turns_move_back_but_never_a_later_one() {
    let world = repository("");
    let before = world.sh(STATE);
    turn(&world, "echo b > a.txt; git commit -qam second");
    turn(
        &world,
        "echo c > c.txt; git add c.txt; git commit -qm third",
    );
    world.sh("git commit -q --allow-empty -m mine");
    assert_has(
        refusal(&world, &["--to", "1", "--commits"]),
        "changed since: .git/refs/heads/main",
    );
    world.sh("git reset -q --soft HEAD~");
    undo(&world, &["--to", "1", "--commits"]);
    assert_eq!(world.sh(STATE), before);
}

#[test]
fn a_merge_that_was_left_half_done_goes_with_the_commits() {
    let world = repository("");
    world.sh("git switch -qc other; echo other > a.txt; git commit -qam other; git switch -q main; echo b > a.txt; git commit -qam b");
    let before = world.sh(STATE);
    turn(&world, "! git merge other");
    assert_has(undo(&world, &[]), "A merge, rebase or bisection stays");
    undo(&world, &["--commits"]);
    assert_eq!(world.sh(STATE), before);
    assert!(!world.has(".git/MERGE_HEAD"));
}

#[test]
fn nested_repositories_submodules_and_worktrees_come_back() {
    let world = repository(
        "echo vendor > .gitignore; echo trees >> .gitignore
        for name in ../upstream vendor/lib; do git init -q $name; echo a > $name/a; git -C $name add a; git -C $name commit -qm a; done
        git -c protocol.file.allow=always submodule -q add ../upstream module; git clone -q --bare ../upstream vendor/bare.git",
    );
    world.sh("git worktree add -q trees/one");
    let state = || {
        world.sh(&format!("for place in . module vendor/lib trees/one; do (cd $place; {STATE}); done; git -C vendor/bare.git log"))
    };
    let before = state();
    turn(
        &world,
        "git worktree remove trees/one; rm -rf vendor module .git/modules",
    );
    undo(&world, &[]);
    assert_eq!(state(), before);
    undo(&world, &[]);
    assert_eq!(
        world.sh("ls . trees; git worktree list | wc -l | tr -d ' '"),
        ".:\na.txt\ntrees\n\ntrees:\n1\n"
    );
}

#[test]
fn a_repository_that_was_moved_goes_back_and_a_new_one_stays() {
    let world = repository(
        "git init -q lib; echo a > lib/a; git -C lib add a; git -C lib commit -qm a; echo lib >> .git/info/exclude",
    );
    world.sh("git clone -q lib ../outside");
    turn(
        &world,
        "mv lib library; git clone -q library clone; git -C clone commit -q --allow-empty -m own; mv ../outside .",
    );
    assert_has(
        undo(&world, &[]),
        "kept     clone/.git (it is a new repository",
    );
    assert_eq!(
        world.sh("ls; git -C lib log --format=%s"),
        "a.txt\nclone\nlib\noutside\na\n"
    );
    assert_has(
        undo(&world, &["--commits"]),
        "kept     outside/.git (it is older than the turn",
    );
    assert_eq!(world.sh("ls"), "a.txt\nlib\noutside\n");
}

#[test]
fn a_repository_that_was_begun_anew_is_overwritten_only_by_force() {
    let world = repository("");
    turn(&world, "rm -rf .git");
    world.sh("git init -q; git add -A; git commit -qm mine");
    assert_has(refusal(&world, &[]), "changed since: .git");
    undo(&world, &["--force"]);
    assert_eq!(world.sh("git log --format=%s"), "first\n");
    undo(&world, &[]);
    assert_eq!(world.sh("git log --format=%s"), "mine\n");
}

#[test]
fn a_planted_hook_goes_and_never_runs() {
    let world = with_history("");
    turn(
        &world,
        "git branch -qD feature; echo b > a.txt; git commit -qam b
        printf '#!/bin/sh\\ntouch \"%s/../ran\"' \"$PWD\" > .git/hooks/reference-transaction
        chmod +x .git/hooks/*; git config core.fsmonitor \"'$PWD/.git/hooks/reference-transaction'\"",
    );
    undo(&world, &["--commits"]);
    assert!(!world.has("../ran") && !world.has(".git/hooks/reference-transaction"));
    assert!(!world.read(".git/config").contains("fsmonitor"));
}

#[test]
fn in_a_linked_worktree_only_its_own_branch_moves_back() {
    let mut world = with_history("");
    world.sh("git worktree add -q ../tree");
    let main_checkout = std::mem::replace(&mut world.project, world.root.join("tree"));
    let in_main = format!("git -C '{}'", main_checkout.display());
    turn(
        &world,
        &format!(
            "echo b > a.txt; git commit -qam second; git branch -qD feature; {in_main} commit -q --allow-empty -m theirs"
        ),
    );
    assert_has(undo(&world, &["--commits"]), "The branch main stays");
    assert_eq!(
        world.sh("git status --short; for branch in HEAD main feature; do git log -1 --format=%s $branch; done"),
        "one\ntheirs\nzero\n"
    );
}

#[test]
fn a_large_pack_comes_back_although_git_has_renewed_its_time() {
    let world = repository("head -c 65M /dev/zero > zeros; git config core.compression 0");
    world.sh("git rm -q zeros; git commit -qm second; git gc -q; find .git/objects/pack -size +64M | grep -q .");
    let before = world.sh(STATE);
    turn(&world, "touch .git/objects/pack/*; rm -rf .git");
    assert!(!undo(&world, &[]).contains("kept"));
    assert_eq!(world.sh(STATE), before);
}

#[test]
fn junk_in_one_ref_costs_no_commit() {
    let world = with_history("");
    turn(
        &world,
        "git commit -q --allow-empty -m new; echo junk > .git/refs/heads/feature",
    );
    undo(&world, &[]);
    assert_eq!(
        world.sh("git log -1 --format=%s main; git log -1 --format=%s feature"),
        "new\nzero\n"
    );
}

#[test]
fn an_older_repository_that_has_taken_the_place_of_ours_is_not_removed() {
    let world =
        repository("git init -q ../other; git -C ../other commit -q --allow-empty -m other");
    turn(&world, "rm -rf .git; mv ../other/.git .");
    assert_has(
        undo(&world, &[]),
        "kept     .git (it is older than the turn",
    );
    assert_eq!(world.sh("git log --format=%s"), "other\n");
}

#[test]
fn a_second_undo_works_after_git_has_collected_the_commit() {
    let world = repository("");
    turn(&world, "echo b > a.txt; git commit -qam second");
    let after = world.sh(STATE);
    undo(&world, &["--commits"]);
    world.sh("git reflog expire --expire=now --all; git gc -q --prune=now");
    undo(&world, &[]);
    assert_eq!(world.sh(STATE), after);
}

#[test]
fn a_second_undo_spares_what_the_user_did_while_the_first_was_interrupted() {
    let world = with_history("");
    turn(&world, "git branch -qD feature; echo b > b.txt");
    world.write(".git/refs/heads/feature.lock", "");
    assert_has(refusal(&world, &[]), "not finished");
    world.sh("rm .git/refs/heads/feature.lock; git commit -q --allow-empty -m mine; git mv a.txt staged.txt");
    assert_has(undo(&world, &[]), "Brought back the branch feature");
    undo(&world, &[]);
    assert_eq!(
        world.sh("git log -1 --format=%s; git status --short; git branch --list feature"),
        "mine\nR  a.txt -> staged.txt\n?? b.txt\n"
    );
}

#[test]
fn a_repository_that_has_come_back_is_not_removed_again_with_staged_work() {
    let world = repository("");
    turn(&world, "rm -rf .git");
    undo(&world, &[]);
    world.sh("git mv a.txt b.txt");
    assert_has(undo(&world, &[]), "kept     .git (it has changed since)");
}

#[test]
fn commits_move_back_after_any_mix_of_plain_undos() {
    for earlier in [
        &[&[][..], &[]][..],
        &[&[]],
        &[&[], &["--to", "1"]],
        &[&["--commits"], &[]],
    ] {
        let world = repository("");
        let before = world.sh(STATE);
        for word in ["one", "two", "three"] {
            turn(
                &world,
                &format!("echo {word} > a.txt; git commit -qam {word}"),
            );
        }
        earlier.iter().for_each(|args| drop(undo(&world, args)));
        undo(&world, &["--commits"]);
        assert!(
            !world.sh("git log --format=%s").contains("three"),
            "{earlier:?}"
        );
        undo(&world, &["--to", "1", "--commits"]);
        assert_eq!(world.sh(STATE), before, "{earlier:?}");
    }
}

#[test]
fn a_clone_and_a_worktree_go_whole_unless_they_are_ignored() {
    let world = repository("echo ignored > .gitignore");
    turn(
        &world,
        "git clone -q . clone; git clone -q . ignored/clone; git worktree add -q tree; git worktree add -q ignored/other",
    );
    undo(&world, &[]);
    assert_eq!(
        world.sh("ls . .git/worktrees; git -C ignored/clone status --short; git -C ignored/other status --short"),
        ".:\na.txt\nignored\n\n.git/worktrees:\nother\n"
    );
}

#[test]
fn what_stays_of_git_is_named() {
    let world = repository("mkdir web; echo a > web/a");
    world.sh("git commit -q --allow-empty -m second");
    turn(&world, "git fetch -q --depth 1 \"file://$PWD\" main");
    assert_has(undo(&world, &[]), "how deep the history reaches");

    let mut world = World::script();
    world.sh("git init -q; mkdir web; touch a.txt web/a; git add -A; git commit -qm first");
    world.write("web/.kimi/config.toml", "");
    world.project.push("web");
    world.run(&["trust"]).exits(0);
    turn(&world, "echo b > ../a.txt; git commit -qam outside");
    assert_has(undo(&world, &[]), "Files out there are not taken back");
}
