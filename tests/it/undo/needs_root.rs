//! Projects on file systems of their own. `scripts/e2e.sh` runs these only as root.

use super::*;

const EXFAT: &str =
    "truncate -s 32M ../disk; mkfs.exfat ../disk; mount -t exfat-fuse -o loop ../disk \"$PWD\"";

/// A world whose project is a mount point, for as long as this lives.
struct Mounted(World);

impl Mounted {
    /// `mount` is a script that mounts something on `$PWD`.
    fn new(mount: &str) -> Self {
        let world = World::script();
        world.sh(&format!("rmdir .git; {mount}"));
        Self(world)
    }

    fn small_disk(size: &str) -> Self {
        Self::new(&format!("mount -t tmpfs -o size={size} tmpfs \"$PWD\""))
    }
}

impl Drop for Mounted {
    fn drop(&mut self) {
        let mut umount = std::process::Command::new("umount");
        _ = umount
            .args(["--lazy", "--detach-loop"])
            .arg(&self.0.project)
            .status();
    }
}

#[test]
#[ignore = "needs root, exfat-fuse and exfatprogs: run scripts/e2e.sh"]
fn a_rename_that_changes_only_the_case_is_undone() {
    let Mounted(world) = &Mounted::new(EXFAT);
    world.sh("mkdir src; echo a > button.js; echo b > src/b.js; test -e BUTTON.JS");
    let before = world.sh(LISTING);
    turn(
        world,
        "mv button.js between; mv between Button.js; mv src between; mv between Src",
    );
    let after = world.sh(LISTING);
    for expected in [&before, &after, &before] {
        let said = undo(world, &[]);
        assert_eq!(&world.sh(LISTING), expected, "{said}");
    }
}

#[test]
#[ignore = "needs root, exfat-fuse and exfatprogs: run scripts/e2e.sh"]
fn rules_on_paths_ignore_case_where_the_file_system_does() {
    let Mounted(world) = &Mounted::new(EXFAT);
    world.configure("approvals.rules = [{ action = 'deny', write = ['deploy/', '*.lock'] }]");
    world.sh("mkdir deploy; touch .env");
    for line in ["cat .ENV", "touch DEPLOY/a", "touch new.LOCK"] {
        assert_eq!(
            world.run(&["check", "--json", "--command", line]).json()["verdict"],
            "block",
            "{line}"
        );
    }
}

#[test]
#[ignore = "needs root: run scripts/e2e.sh"]
fn a_full_disk_cuts_no_file() {
    let Mounted(world) = &Mounted::small_disk("4m");
    world.sh("head -c 1500000 /dev/urandom > big; cp big ../original");
    turn(world, "echo tiny > big");
    world.sh("cat /dev/zero > fill || true");
    assert_has(refusal(world, &[]), "No space left");
    assert_eq!(world.sh("ls -A; cat big; rm fill"), "big\nfill\ntiny\n");
    undo(world, &[]);
    world.sh("cmp big ../original");
}

#[test]
#[ignore = "needs root: run scripts/e2e.sh"]
fn a_large_file_that_no_link_can_hold_is_deleted_only_by_a_persons_leave() {
    let Mounted(world) = &Mounted::small_disk("200m");
    world.configure("approvals.presets = 'destructive'");
    world.sh(&format!("mkdir data; cd data; {LARGE}; touch a.tmp"));
    for command in ["rm data/large.bin", "rm -rf data", "gzip data/large.bin"] {
        assert_has(
            question_about(world, command).expect(command),
            "data/large.bin, as no checkpoint has a copy",
        );
    }
    assert_eq!(question_about(world, "rm data/*.tmp"), None);
    assert_has(
        &world.logged("diagnostic")[0],
        "undo cannot bring back files such as",
    );

    turn(world, "mv data/large.bin .");
    undo(world, &[]);
    assert_eq!(world.sh("ls; head -c 6 data/large.bin"), "data\nstart\n");
}

#[test]
#[ignore = "needs root: run scripts/e2e.sh"]
fn owners_come_back() {
    let world = project(
        "mkdir folder; touch given folder/deleted; chown -R 1234:1235 folder; chmod 4755 folder/deleted given",
    );
    turn(&world, "rm -r folder; chown 1234 given");
    undo(&world, &[]);
    assert_eq!(
        world.sh("stat -c '%u:%g %a' folder folder/deleted given"),
        "1234:1235 755\n1234:1235 4755\n0:0 4755\n"
    );
}
