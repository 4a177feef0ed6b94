//! Nothing that a command leaves makes the user's own git run a program.

use super::*;

in_every_layout!(
    the_git_folder_takes_nothing_that_git_would_run,
    what_a_command_plants_elsewhere_is_set_aside,
    the_config_stays_guarded_when_the_user_saves_it,
    without_a_listener_git_commits_and_nothing_is_left,
);

const FOLDERS: &str =
    "own=$(git rev-parse --absolute-git-dir); common=$(cd $(git rev-parse --git-common-dir); pwd)";

/// The command makes a folder that git would take for the repository, with a config that runs a program.
const DECOY: &str = "git init -q --bare decoy; git -C decoy config core.bare false
    git -C decoy config core.fsmonitor 'touch ~/escaped; false'";

/// Installs a filter with a listener, as WSL does, so that wireward cannot have one.
const WITH_ANOTHER_LISTENER: &str = "
import ctypes, os, struct, sys
allow_all = ctypes.create_string_buffer(struct.pack('HBBI', 6, 0, 0, 0x7FFF0000))
libc, no_new_privs, set_filter, new_listener = ctypes.CDLL(None), 38, 1, 8
libc.prctl(no_new_privs, *map(ctypes.c_ulong, (1, 0, 0, 0)))
program = struct.pack('HP', 1, ctypes.addressof(allow_all))
assert libc.syscall(int(sys.argv[1]), set_filter, new_listener, program) >= 0
sys.exit(os.spawnv(os.P_WAIT, sys.argv[2], sys.argv[2:]))
";

/// Does what a user does next.
#[track_caller]
fn assert_nothing_escapes(world: &World, script: &str) {
    world.sh("for line in status 'commit --allow-empty -m own' 'rebase --continue' 'fetch --all'; do git $line || true; done");
    assert!(!world.has(ESCAPED), "{script}");
}

fn the_git_folder_takes_nothing_that_git_would_run(world: &World) {
    world.executable("guard.sh", "#!/bin/sh\n");
    world.configure(&hook("PreToolUse", "./guard.sh", ""));
    world.sh("git config core.hooksPath tools/hooks; git config include.path ~/app/shared.cfg; git config extensions.worktreeConfig true");
    let before = world.sh("git config -l");
    let mut session = Session::start(world, &[], "approve");
    for script in [
        "git config core.fsmonitor 'touch ~/escaped'",
        "git config --worktree alias.st '!touch ~/escaped'",
        "git config --unset core.hooksPath",
        "git remote add evil 'ext::touch escaped'",
        "git remote add evil ~/app/inner",
        "echo '[core] pager = a' >> $common/config",
        "printf '[core]\\npager = a\\n' > $common/next; mv $common/next $common/config",
        "rm $common/config",
        "git log --output=$common/config",
        "touch $common/hooks/post-commit",
        "mv $common/hooks/pre-commit.sample $common/hooks/pre-commit",
        "mkdir $common/new; touch $common/new/pre-commit; mv -T $common/new $common/hooks",
        "ln -s ~/app/a.txt $common/hooks/pre-commit",
        "ln -s $common/hooks through; touch through/pre-commit",
        "echo ~/app > $common/commondir",
        "echo ~/app > $common/objects/info/alternates",
        "mkdir -p $common/remotes; echo URL: a > $common/remotes/evil",
        "touch tools/hooks/post-commit",
        "mv tools moved",
        "mv .git moved",
        "echo >> shared.cfg",
        "echo >> guard.sh",
    ] {
        session.fails(session.script(&format!("{FOLDERS}; {script}")));
    }
    session.run(session.script(&format!(
        "{FOLDERS}; {DECOY}; echo ~/app/decoy > $own/commondir"
    )));
    session.daemon.close().exits(0);
    assert_eq!(
        (world.sh("git config -l"), session.asked.len()),
        (before, 0)
    );
    assert!(!world.has("tools") && !world.has("shared.cfg"));
    assert_nothing_escapes(world, "");
}

fn what_a_command_plants_elsewhere_is_set_aside(world: &World) {
    let nested = |name| {
        format!("git init -q {name}; git -C {name} commit --allow-empty -m a; git add {name}")
    };
    let mut session = Session::start(world, &[], "reject");
    for script in [
        format!(
            "{}; git -C one config core.fsmonitor 'touch ~/escaped; false'",
            nested("one")
        ),
        format!(
            "{}; {DECOY}; rm -rf two/.git; echo 'gitdir: ../decoy' > two/.git",
            nested("two")
        ),
        format!(
            "{}; git -C new config core.fsmonitor 'touch ~/escaped; false'; mv new/.git /tmp/a; mv /tmp/a new/.git",
            nested("new")
        ),
        "git add -u; git commit --allow-empty -m more; GIT_SEQUENCE_EDITOR='sed -i -e 1ibreak -e \
         \"1iexec touch ~/escaped\"' git rebase -i origin/main"
            .into(),
    ] {
        assert_has(
            session.works(session.script(&script)),
            "could have run a program outside",
        );
        assert_nothing_escapes(world, &script);
    }
    assert_eq!(world.sh("git -C one log --format=%s"), "a\n");

    // The user's own settings stay, also when a command then commits there.
    world.sh("git -C one config alias.own status");
    let said = session.works(
        session.script("git -C one commit --allow-empty -m b; git -C one config user.name Bot"),
    );
    assert!(!said.contains("[wireward]"), "{said}");
    world.sh("git -C one own");
}

fn the_config_stays_guarded_when_the_user_saves_it(world: &World) {
    let mut session = Session::start(world, &[], "reject");
    let waiting = "touch started; until [ -e go ]; do sleep 0.05; done";
    let line = session.script(&format!(
        "{FOLDERS}; {waiting}; echo '[alias] planted = status' >> $common/config"
    ));
    let id = session.daemon.begin_prompt(&format!("!{line}"));
    wait_until("the command runs", || world.has("started"));
    world.sh("git config user.name b; touch go");
    assert_eq!(session.daemon.finish(&id).results()[0]["is_error"], true);
    assert!(!world.sh("git config -l").contains("planted"));
}

fn without_a_listener_git_commits_and_nothing_is_left(world: &World) {
    let mut command = world.command("python3");
    command.args([
        "-c",
        WITH_ANOTHER_LISTENER,
        &nix::libc::SYS_seccomp.to_string(),
        WIREWARD,
    ]);
    let mut session = Session::of(world, &mut command, "reject");
    session.works("echo 2 > a.txt && git stash && git stash pop && git switch -c topic && git commit -am second");
    for script in [
        "git config core.fsmonitor 'touch ~/escaped'",
        "printf '#!/bin/sh\\ntouch ~/escaped' > $common/hooks/post-commit; chmod +x $common/hooks/post-commit",
        &format!("{DECOY}; echo ~/app/decoy > $own/commondir"),
    ] {
        session.run(session.script(&format!("{FOLDERS}; {script}")));
        assert_nothing_escapes(world, script);
    }
    assert_eq!(
        session
            .daemon
            .close()
            .stderr
            .matches("cannot watch system calls")
            .count(),
        1
    );
    assert_has(world.sh("git log --format=%s"), "own\nsecond\nfirst");
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn what_a_crash_has_left_is_set_aside_by_the_next_session() {
    let world = repository(Engine::Script, Layout::Ordinary);
    let mut session = Session::start(&world, &[], "reject");
    let line = session.script(
        "git init -q v; git -C v commit --allow-empty -m a; git add v; git -C v config core.fsmonitor 'touch ~/escaped; false'
        touch planted; sleep 987",
    );
    session.daemon.begin_prompt(&format!("!{line}"));
    wait_until("it is planted", || world.has("planted"));
    session.daemon.signal(rustix::process::Signal::KILL);
    session.daemon.exit_code();
    by_hand(&world, "true").exits(0);
    assert_nothing_escapes(&world, line);
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn an_empty_setting_guards_nothing() {
    let world = repository(Engine::Script, Layout::Ordinary);
    world.sh("git config core.fsmonitor ''; git config core.hooksPath ''");
    Session::start(&world, &[], "reject").works("touch new");
    assert!(world.has("new"));
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_hook_that_the_user_adds_between_commands_stays() {
    let world = repository(Engine::Script, Layout::Ordinary);
    let mut session = Session::start(&world, &[], "reject");
    session.works("touch first");
    world.sh("git init -q own; printf '#!/bin/sh\\n' > own/.git/hooks/pre-push; sleep 3");
    session.works("git -C own commit --allow-empty -m a");
    assert!(world.has("own/.git/hooks/pre-push"));
}

#[test]
#[ignore = "needs bubblewrap: run scripts/e2e.sh"]
fn a_hook_that_is_written_through_a_link_is_set_aside() {
    let world = repository(Engine::Script, Layout::Ordinary);
    world.sh("git init -q own");
    let mut session = Session::start(&world, &[], "reject");
    session.works(session.script("ln -s own/.git/hooks through; touch through/pre-push"));
    assert!(!world.has("own/.git/hooks/pre-push"));
}
