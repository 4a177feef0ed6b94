//! Files in the project, and the machine's other files.

use super::*;

for_both_kinds_of_user!(
    a_secret_stays_hidden_wherever_its_folder_goes,
    a_folder_stays_if_a_rule_protects_a_path_in_it,
    a_file_that_the_user_replaces_stays_protected,
    a_secret_is_hidden_behind_a_folder_that_cannot_be_entered,
    a_patched_package_leaves_its_store_alone,
    the_kernel_and_the_devices_cannot_be_changed,
    the_temporary_folder_goes_whatever_its_modes,
);

fn a_secret_is_hidden_behind_a_folder_that_cannot_be_entered(world: &World) {
    world.sh("mkdir -p a/b; echo KEY=quince > a/b/.env; chmod 600 a");
    let shown = by_hand(world, "chmod 700 a; cat a/b/.env").exits(1).stdout;
    world.sh("chmod 700 a");
    assert_eq!(shown, "");
}

fn a_patched_package_leaves_its_store_alone(world: &World) {
    world.sh(
        "echo old > ~/stored; chmod 750 ~/stored; mkdir -p node_modules/.pnpm/a .venv/lib/site-packages; ln -s .pnpm/a node_modules/a
         ln ~/stored node_modules/a/index.js; ln ~/stored .venv/lib/site-packages/a.py; echo own > first; ln first second",
    );
    by_hand(world, "echo new > node_modules/a/index.js; echo more >> .venv/lib/site-packages/a.py; echo both > first").exits(0);
    assert_eq!(
        world.sh("cat ~/stored node_modules/a/index.js .venv/lib/site-packages/a.py second"),
        "old\nnew\nold\nmore\nboth\n"
    );
    assert_eq!(mode_of(&world.path("node_modules/a/index.js")), 0o750);
}

fn a_secret_stays_hidden_wherever_its_folder_goes(world: &World) {
    world.write("backend/.env", "KEY=a-b");
    let mut daemon = world.daemon(&[]);
    let moves =
        "touch a; python3 -c 'import os; os.rename(\"a\", \"backend/a\")'; mv backend server";
    works(
        world,
        &mut daemon,
        &format!("{moves}; test $(stat -c %d:%i server/.env) != $(stat -c %d:%i /dev/null)"),
    );
    assert_has(
        agent(world, &mut daemon, "cat server/.env").0,
        "The sandbox hides",
    );
    // No rule covers a file there, and no search looks there.
    works(
        world,
        &mut daemon,
        "mkdir node_modules; mv server node_modules/x; ! cat node_modules/x/.env",
    );
    daemon.close().exits(0);
    assert_eq!(
        by_hand(world, "cat node_modules/x/.env").exits(1).stdout,
        ""
    );
    assert_eq!(world.read("node_modules/x/.env"), "KEY=a-b");
}

fn a_folder_stays_if_a_rule_protects_a_path_in_it(world: &World) {
    world.write("ops/deploy/prod", "");
    world.configure("approvals.rules = [{ write = '/ops/deploy/prod', action = 'deny' }]");
    assert_has(
        by_hand(world, "mv ops other").exits(1).stderr,
        "ops cannot be renamed",
    );
    by_hand(world, "touch a; ln a ops/deploy/b").exits(0);
    let said = by_hand(world, "mkdir -p ~/.kimi || rm .kimi/config.toml")
        .exits(1)
        .stderr;
    assert_has(said, "app/.kimi read-only");
}

fn a_file_that_the_user_replaces_stays_protected(world: &World) {
    world.write(".env", "old");
    world.write("../home/.toolrc", "old");
    let mut daemon = world.daemon(&[]);
    works(world, &mut daemon, "true");
    world.sh("for file in .env ~/.toolrc; do echo new > next; mv next $file; done");
    assert_eq!(
        works(world, &mut daemon, "cat ~/.toolrc; ! cat .env 2>/dev/null"),
        "new\n"
    );
}

/// This only tests for permissions, and writes nothing.
fn the_kernel_and_the_devices_cannot_be_changed(world: &World) {
    by_hand(
        world,
        "test -e /proc/sys/kernel/hostname; for file in /proc/sys/kernel/core_pattern \
        /sys/kernel; do test ! -w $file; done",
    )
    .exits(0);
    by_hand(
        world,
        "if unshare --user true || umount /tmp || test -e /dev/kmsg; then exit 1; fi",
    )
    .exits(0);
    assert_has(
        by_hand(world, "cat /dev/kmsg").exits(1).stderr,
        r#"`write = ["/dev/kmsg"]`"#,
    );
    world.configure("sandbox.write = '/dev/kmsg'");
    by_hand(
        world,
        "test -c /dev/kmsg; grep ' /dev/kmsg ' /proc/self/mountinfo | grep -qv nodev",
    )
    .exits(0);
}

fn the_temporary_folder_goes_whatever_its_modes(world: &World) {
    by_hand(
        world,
        "mkdir -p /tmp/a/b; touch /tmp/a/b/c; chmod 0 /tmp/a/b; chmod 500 /tmp/a",
    )
    .exits(0);
    assert_eq!(world.path("../wireward/run").read_dir().unwrap().count(), 0);
}
