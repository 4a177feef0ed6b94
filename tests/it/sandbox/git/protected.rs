//! A git command that meets a protected path is done whole, or not at all.

use super::*;

in_every_layout!(
    a_refused_command_changes_nothing,
    an_approved_command_is_whole,
    edits_that_a_hook_sets_aside_come_back,
    a_change_of_remotes_is_asked_about_and_other_settings_are_refused,
    a_worktree_outside_the_project_is_asked_about,
);

on_both_kimis!(a_policy_that_arrives_by_git_needs_trust);

/// `origin/main` changes files on both sides of `deploy/`, in the order in which git writes them.
fn with_teammates_change(world: &World, action: &str) {
    world.sh("cd ~/mate; echo 2 | tee a.txt deploy/prod.yml z.txt; git rm -q b.txt; git add -A; git commit -qm two; git push -q");
    world.configure(&format!(
        "approvals.rules = [{{ write = 'deploy/', action = '{action}' }}]"
    ));
    world.sh("git fetch -q; git add -A; git commit -qm own");
}

fn a_refused_command_changes_nothing(world: &World) {
    with_teammates_change(world, "ask");
    let before = state(world);
    let mut session = Session::start(world, &[], "reject");
    let lines = [
        "git merge origin/main -m merge",
        "git cherry-pick origin/main",
        "git checkout origin/main -- .",
        "git rm -r a.txt deploy",
        "git mv deploy/prod.yml prod.yml",
        "git diff HEAD...origin/main | git apply",
    ];
    for line in lines {
        assert_has(
            session.fails(session.script(line)),
            "The user has not approved it",
        );
        assert_eq!(state(world), before, "{line}");
    }
    assert_eq!(session.asked.len(), lines.len());

    world.configure("approvals.rules = [{ write = 'deploy/', action = 'deny' }]");
    let before = state(world);
    session.answer = "approve";
    assert_has(session.fails(lines[0]), "which a `deny` rule protects");
    assert_eq!((state(world), session.asked.len()), (before, lines.len()));
}

fn an_approved_command_is_whole(world: &World) {
    with_teammates_change(world, "ask");
    let mut session = Session::start(world, &[], "approve_for_session");
    assert_has(
        session.fails("git rebase origin/main"),
        "Run the command again",
    );
    assert_has(
        &session.asked[0]["description"],
        "have `git rebase origin/main` change or remove protected files",
    );
    session.fails(session.script("echo 3 > deploy/prod.yml"));
    session.works("git rebase origin/main");
    assert_eq!(
        world.sh("git status --short; git log --format=%s; cat deploy/prod.yml"),
        "own\ntwo\nfirst\n2\n"
    );
    assert_eq!(session.asked.len(), 1);
}

/// The pre-commit tool does this around every commit.
fn edits_that_a_hook_sets_aside_come_back(world: &World) {
    with_teammates_change(world, "ask");
    world.sh("echo mine | tee -a a.txt deploy/prod.yml");
    let mut session = Session::start(world, &[], "approve");
    let script = "git diff > /tmp/patch; git checkout -- .; git commit -q --allow-empty -m empty; git apply /tmp/patch";
    session.fails(session.script(script));
    session.works(session.script(script));
    assert_eq!(
        (
            world.sh("tail -qn1 a.txt deploy/prod.yml").as_str(),
            session.asked.len()
        ),
        ("mine\nmine\n", 1)
    );
}

fn a_change_of_remotes_is_asked_about_and_other_settings_are_refused(world: &World) {
    let before = state(world);
    let mut session = Session::start(world, &[], "reject");
    for line in [
        "git remote remove origin",
        "git remote rename origin upstream",
        "git config core.pager less",
    ] {
        session.fails(session.script(line));
        assert_eq!(state(world).replace("?? .kimi/", ""), before, "{line}");
    }
    assert_eq!(session.asked.len(), 2);
    session.answer = "approve";
    let line = "git remote set-url origin https://example.org/app.git";
    session.fails(line);
    assert_has(
        &session.asked[2]["description"],
        "set remote.origin.url = https://example.org/app.git",
    );
    session.works(line);
    assert_eq!(
        world.sh("git remote get-url origin"),
        "https://example.org/app.git\n"
    );
}

fn a_worktree_outside_the_project_is_asked_about(world: &World) {
    let mut session = Session::start(world, &[], "approve_for_session");
    let line = "git worktree add ../hotfix -b hotfix";
    session.fails(line);
    session.works(line);
    session.works("cd ../hotfix && echo 2 > a.txt && git commit -am fix");
    session.daemon.close().exits(0);
    assert_eq!(
        (
            world.sh("git -C ~/hotfix log -1 --format=%s").as_str(),
            session.asked.len()
        ),
        ("fix\n", 1)
    );
}

fn a_policy_that_arrives_by_git_needs_trust(engine: Engine) {
    let world = repository(engine, Layout::Ordinary);
    world.configure("approvals.rules = [{ write = 'b.txt', action = 'deny' }]");
    world.sh(
        "git add -A; git commit -qm policy; git push -q; cd ~/mate; git pull -q
        echo > .kimi/config.toml; echo 2 > a.txt; git commit -qam loosen; git push -q",
    );
    let mut session = Session::start(&world, &[], "approve");
    session.fails("git pull");
    assert_eq!(world.read("a.txt"), "1\n");
    session.works("git pull");
    assert_eq!(
        world.sh("git status --short; cat a.txt .kimi/config.toml"),
        "2\n\n"
    );
    assert_has(
        session.daemon.prompt("hello").fails(-32000),
        "wireward trust",
    );
}
