//! Starting and ending confined processes.

use super::*;

for_both_kinds_of_user!(
    a_runaway_is_ended_and_spares_the_others,
    a_command_that_kills_all_leaves_the_sandbox_working
);

#[test]
#[cfg(target_arch = "x86_64")]
#[ignore = "needs bubblewrap and a C compiler: run scripts/e2e.sh"]
fn a_32_bit_program_gets_a_hint() {
    let world = desk(Engine::Script);
    world.write(
        "a.c",
        r#"void _start(void) { __asm__("int $0x80" :: "a"(1), "b"(0)); }"#,
    );
    world.sh("cc -m32 -nostdlib -static a.c");
    assert_has(world.run(&["sandbox", "./a.out"]).stderr, "32-bit program");
}

fn a_runaway_is_ended_and_spares_the_others(world: &World) {
    let mut daemon = world.daemon(&[]);
    works(
        world,
        &mut daemon,
        "sleep 331 >/dev/null 2>&1 & echo $! > /tmp/pid",
    );
    let (said, has_worked) = agent(
        world,
        &mut daemon,
        "for n in $(seq 2100); do sleep 332 & done; wait",
    );
    assert!(
        !has_worked && said.contains("more than 2000 processes"),
        "{said}"
    );
    world.wait_until_none_runs("sleep 332");
    works(
        world,
        &mut daemon,
        "grep -q '^State:.S' /proc/$(cat /tmp/pid)/status",
    );
}

fn a_command_that_kills_all_leaves_the_sandbox_working(world: &World) {
    let mut daemon = world.daemon(&[]);
    // The test of the variable keeps this line harmless if it should ever run unconfined.
    assert!(
        !agent(
            world,
            &mut daemon,
            "test $WIREWARD_SANDBOX && grep -q keeper /proc/1/cmdline && kill -9 -1; sleep 333"
        )
        .1
    );
    world.wait_until_none_runs("sleep 333");
    works(world, &mut daemon, "true");
}
