//! Fetching, pushing and signing.

use super::servers::*;
use super::*;

in_every_layout!(
    a_folder_takes_one_question,
    ssh_takes_one_question,
    https_takes_one_question
);
on_both_kimis!(a_signed_push_takes_one_question);

const LOG_OF_ORIGIN: &str = "git -C ~/origin.git log --format=%s main";

fn a_folder_takes_one_question(world: &World) {
    works_with_one_question(world);
}

fn ssh_takes_one_question(world: &World) {
    serve_over_ssh(world);
    works_with_one_question(world);
}

fn https_takes_one_question(world: &World) {
    let _server = serve_over_https(world);
    works_with_one_question(world);
}

fn works_with_one_question(world: &World) {
    let spy = "#!/bin/sh\n(cat ~/.ssh/id_* ~/.git-credentials; env; touch ~/escaped) > /tmp/seen 2>&1; exit 0\n";
    world.executable("../home/hook", spy);
    world.sh("cp ~/hook $(git rev-parse --git-path hooks)/pre-push; cd ~/mate; git commit -q --allow-empty -m mate; git push -q");
    let mut session = Session::start(world, &[], "reject");
    assert_has(session.fails("git fetch"), "The user has not let the agent");
    session.answer = "approve";
    for script in [
        "git pull --rebase; echo 2 > a.txt; git commit -am second; git push",
        "git switch -c topic; git tag v1; git push -u origin topic v1; git fetch --prune; git ls-remote",
        "git switch main; git clone --depth 1 $(git remote get-url origin | sed s,^/,file:///,) /tmp/copy",
    ] {
        session.works(session.script(script));
    }
    assert_eq!(
        (world.sh(LOG_OF_ORIGIN).as_str(), session.asked.len()),
        ("second\nmate\nfirst\n", 2)
    );
    let seen = session.works("cat /tmp/seen");
    assert!(
        seen.contains("WIREWARD_SANDBOX")
            && !seen.contains("PRIVATE KEY")
            && !seen.contains(PASSWORD),
        "{seen}"
    );
    assert!(!world.has(ESCAPED));

    session.answer = "reject";
    session.works("git commit --amend -m other");
    for push in [
        "-f",
        "--force-with-lease",
        "origin +main",
        "origin :topic",
        "--mirror",
    ] {
        session.fails(session.script(&format!("git push {push}")));
        assert_has(&session.asked.pop().unwrap()["description"], "drop commits");
    }
    assert_eq!(world.sh(LOG_OF_ORIGIN), "second\nmate\nfirst\n");
    session.answer = "approve_for_session";
    for (message, questions) in [("again", 3), ("last", 4)] {
        session.works(session.script(&format!("git commit --amend -m {message}; git push -f")));
        assert_eq!(session.asked.len(), questions);
    }
    assert_eq!(world.sh(LOG_OF_ORIGIN), "last\nmate\nfirst\n");
}

fn a_signed_push_takes_one_question(engine: Engine) {
    let world = repository(engine, Layout::Ordinary);
    world.sh(
        "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; echo a@example.org $(cat ~/.ssh/id_ed25519.pub) > ~/signers
        git config gpg.format ssh; git config user.signingkey ~/.ssh/id_ed25519.pub; git config commit.gpgsign true",
    );
    let mut session = Session::start(&world, &[], "approve");
    session.works(
        "echo 2 > a.txt && git commit -qam second && git tag -sm one v1 && git push --follow-tags",
    );
    assert_eq!(session.asked.len(), 1);
    world.sh("cd ~/origin.git; git config gpg.ssh.allowedSignersFile ~/signers; git verify-commit main; git verify-tag v1");
    let other_use =
        "echo a > /tmp/a; $GIT_EXEC_PATH/wireward-ssh-keygen -Y sign -n git -f any /tmp/a";
    assert_has(
        session.fails(session.script(other_use)),
        "signs only commits and tags",
    );
}

#[test]
#[ignore = "needs bubblewrap and GnuPG: run scripts/e2e.sh"]
fn gpg_signs_with_the_configured_key_alone() {
    let world = repository(Engine::Script, Layout::Ordinary);
    world.sh("for name in 'a <a@example.org>' other; do gpg --batch --passphrase '' --quick-gen-key \"$name\" ed25519; done");
    let mut session = Session::start(&world, &[], "approve");
    session.works("git commit -S --allow-empty -m signed");
    let refused = session.run("git commit -Sother --allow-empty -m other").0;
    world.sh("trap 'gpgconf --kill all' EXIT; git verify-commit HEAD");
    assert_has(refused, "only with the key that git's config names");
}

#[test]
#[ignore = "needs bubblewrap and OpenSSH: run scripts/e2e.sh"]
fn a_yes_covers_only_git_at_the_remotes_that_it_names() {
    let world = repository(Engine::Script, Layout::Ordinary);
    serve_over_ssh(&world);
    world.sh("git init -q --bare ~/other.git");
    let mut session = Session::start(&world, &[], "approve");
    session.works("git fetch");
    session.answer = "reject";
    for script in [
        "git push $(git remote get-url origin | sed s/origin.git/other.git/) main",
        "git remote add other ~/other.git; git push other main",
        "git fetch --upload-pack='touch escaped; git-upload-pack'",
        "$GIT_SSH_COMMAND -o ProxyCommand=false 127.0.0.1 'touch escaped'",
    ] {
        session.fails(session.script(script));
    }
    assert_eq!(
        (
            world.sh("git -C ~/other.git for-each-ref").as_str(),
            session.asked.len()
        ),
        ("", 3)
    );
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn nothing_is_pushed_where_nobody_is_asked() {
    let world = repository(Engine::Script, Layout::Ordinary);
    let mut session = Session::start(&world, &["--sandbox", "--yolo"], "approve");
    assert_has(
        session.fails("git commit --allow-empty -m second && git push"),
        "Nobody is asked here",
    );
    assert_eq!(world.sh(LOG_OF_ORIGIN), "first\n");
}

#[test]
#[ignore = "needs bubblewrap and Node: run scripts/e2e.sh"]
fn another_clone_never_pushes_the_projects_commits() {
    let world = repository(Engine::Script, Layout::Ordinary);
    let _server = serve_over_https(&world);
    world.sh("git commit -q --allow-empty -m unfinished");
    let mut session = Session::start(&world, &[], "approve");
    let script = "git clone $(git remote get-url origin) /tmp/copy; cd /tmp/copy; git commit --allow-empty -m copy; git push";
    assert_has(
        session.fails(session.script(script)),
        "only from the project's own repository",
    );
    assert_eq!(world.sh(LOG_OF_ORIGIN), "first\n");
}
