//! What works unasked.

use super::*;

in_every_layout!(
    everyday_commands_work,
    hooks_run_confined_and_may_use_git,
    submodules_and_worktrees_work,
    a_tracked_secret_is_shown_as_the_index_has_it,
    the_user_commits_beside_a_session_and_after_a_crash,
);

fn everyday_commands_work(world: &World) {
    world.write(".env", "KEY=a");
    // In a bare repository, the first use of this moves `core.bare`, which a command may not.
    world.sh("git sparse-checkout disable");
    let mut session = Session::start(world, &[], "reject");
    for script in [
        "git switch -c topic --track origin/main; git branch -m renamed; git config user.name Bot",
        "git remote add other https://example.org/app.git; git config pull.rebase true",
        "echo 2 > a.txt; git stash; git stash pop; git add -A; git commit -m second; git commit --amend -m better",
        "git mv b.txt deploy/b.txt; git commit -m move; git tag -a v1 -m one; git notes add -m note",
        "git switch main; echo 3 > c.txt; git add c.txt; git commit -m third; git switch renamed; git rebase main",
        "git format-patch -1 -o /tmp/patches; git reset --hard HEAD~; git am /tmp/patches/*; git revert --no-edit HEAD",
        "git switch main; git merge --no-ff renamed -m merge; git branch -D renamed; git cherry-pick --keep-redundant-commits v1",
        "git bisect start HEAD origin/main; git bisect run true; git bisect reset",
        "git sparse-checkout set deploy; git sparse-checkout disable; git pack-refs --all; git gc; git fsck",
        "lock=$(git rev-parse --git-path index.lock); touch $lock; rm $lock",
        "git clone . /tmp/copy; git -C /tmp/copy commit --allow-empty -m private",
    ] {
        let said = session.works(session.script(script));
        assert!(
            !said.contains("[wireward]") && !said.contains("Read-only"),
            "{script}: {said}"
        );
    }
    session.daemon.close().exits(0);
    assert!(session.asked.is_empty());
    assert_eq!(
        world.sh("git fsck --no-dangling; git status --short; git log -1 --format=%an"),
        "?? .env\nBot\n"
    );
}

fn hooks_run_confined_and_may_use_git(world: &World) {
    world.executable(
        "../home/hook",
        "#!/bin/sh -e\ngit branch by-hook; echo by-hook >> \"$1\"; ! touch ~/escaped\n",
    );
    world.sh("cp ~/hook $(git rev-parse --git-path hooks)/commit-msg");
    let mut session = Session::start(world, &[], "reject");
    session.works("echo 2 > a.txt && git commit -am second");
    assert_eq!(
        world.sh("git log -1 --format=%s; git branch --list by-hook"),
        "second by-hook\n  by-hook\n"
    );
    assert!(!world.has(ESCAPED));
}

fn submodules_and_worktrees_work(world: &World) {
    world.sh(
        "git init -q ~/lib; cd ~/lib; echo 1 > one; git add one; git commit -qm one; cd ~/mate
        git submodule -q add ~/lib lib; git commit -qm lib; git push -q; cd ~/app; git pull -q",
    );
    world.configure("sandbox.read = '~/lib'");
    let mut session = Session::start(world, &[], "reject");
    for script in [
        "git submodule update --init; cd lib; echo 2 > one; git commit -am two; cd ..; git commit -am bump",
        "git worktree add trees/fix; cd trees/fix; echo 2 > a.txt; git commit -am fix",
        "git merge fix -m merge; git worktree remove trees/fix; git worktree prune",
        "git submodule deinit lib; git submodule update --init",
    ] {
        let said = session.works(session.script(script));
        assert!(!said.contains("[wireward]"), "{script}: {said}");
    }
    session.daemon.close().exits(0);
    assert_eq!(
        world.sh("cat a.txt lib/one; git status --short"),
        "2\n2\n?? .kimi/\n"
    );
}

fn a_tracked_secret_is_shown_as_the_index_has_it(world: &World) {
    world.sh("mkdir tests; echo MODE=test > tests/.env; git add -A; git commit -qm fixture; echo KEY=quince >> tests/.env");
    let mut session = Session::start(world, &[], "reject");
    let line = session.script("cat tests/.env; echo 2 > a.txt; git diff; git stash; git stash pop; git add -A; git commit -am more");
    let said = session.works(line);
    assert!(
        said.contains("MODE=test") && !said.contains("quince"),
        "{said}"
    );
    assert_eq!(
        world.sh("git show HEAD:tests/.env; cat tests/.env"),
        "MODE=test\nMODE=test\nKEY=quince\n"
    );

    // The older commit has no such file, and the user's edit would go with it.
    assert_has(
        session.fails("git switch --detach origin/main"),
        "the user has changes",
    );
    world.sh("git restore tests/.env");
    session.works("git switch --detach origin/main");
    session.works("git switch main");
    assert_eq!(
        world.sh("git status --short; cat tests/.env"),
        "MODE=test\n"
    );
}

fn the_user_commits_beside_a_session_and_after_a_crash(world: &World) {
    let mut session = Session::start(world, &[], "reject");
    session.works("git commit --allow-empty -m inside");
    world.sh("git commit -q --allow-empty -m beside");
    session.daemon.signal(rustix::process::Signal::KILL);
    session.daemon.exit_code();
    assert_eq!(
        world.sh("git commit -q --allow-empty -m after; git log --format=%s"),
        "after\nbeside\ninside\nfirst\n"
    );
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn an_ordinary_user_commits_too() {
    let world = desk(Engine::Script).of_ordinary_user();
    world.sh("git init -q; echo 1 > a; git add a; git commit -qm first");
    by_hand(&world, "git switch -c topic; git config user.name Bot; echo 2 > a; git stash; git stash pop; git commit -am second").exits(0);
    assert_eq!(world.sh("git log -1 --format=%an"), "Bot\n");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_worktree_that_a_command_cannot_see_is_not_pruned() {
    let world = repository(Engine::Script, Layout::Ordinary);
    world.sh("git worktree add -q ~/other; cd ~/other; echo 2 > a.txt; git add a.txt");
    by_hand(&world, "git worktree prune");
    assert_eq!(world.sh("git -C ~/other status --short"), "M  a.txt\n");
}
