//! What `wireward log diff` shows.

use super::*;

#[test]
fn a_diff_shows_no_line_of_a_private_key() {
    let world = project("true");
    turn(
        &world,
        "printf '%s\\n' before '-----BEGIN RSA PRIVATE KEY-----' hunter2 '-----END RSA PRIVATE KEY-----' after > notes",
    );
    assert_has(
        world.run(&["log", "diff"]).exits(0).stdout,
        "+before\n+[REDACTED]\n+after",
    );
}

#[test]
fn the_first_line_of_a_key_hides_no_code() {
    let world = project("true");
    let key = "Q7".repeat(32);
    world.write(
        "../code",
        &format!("# -----BEGIN PRIVATE KEY-----\nall:\n\tmake install\nfi\n  \"{key}\\n\" +\n  \"Q7==\\n\"\nrun(last)\n"),
    );
    turn(&world, "cp ../code code");
    assert_has(
        world.run(&["log", "diff"]).exits(0).stdout,
        "+all:\n+\tmake install\n+fi\n+run(last)",
    );
}

#[test]
fn git_can_read_the_diff() {
    let world =
        repository("seq 1 200 > numbers; seq 1 5 > old; echo a > gone; printf 'no end' > short");
    turn(
        &world,
        "seq 0 210 | grep -v '7$' > numbers; mv old new; rm gone; : > empty; echo b > made; echo ' yet' >> short; chmod +x a.txt",
    );
    let after = world.sh(LISTING);
    world.write("../patch", &world.run(&["log", "diff"]).exits(0).stdout);
    undo(&world, &[]);
    world.sh("git apply ../patch");
    assert_eq!(world.sh(LISTING), after);
}

#[test]
fn a_small_change_in_a_long_file_is_a_small_diff() {
    let world = project("seq 400000 > numbers");
    turn(&world, "grep -vx 300000 numbers > new; mv new numbers");
    let diff = world.run(&["log", "diff"]).exits(0).stdout;
    assert!(diff.ends_with("@@ -299997,7 +299997,6 @@\n 299997\n 299998\n 299999\n-300000\n 300001\n 300002\n 300003\n"), "{diff}");
}

#[test]
fn a_large_file_is_named_without_its_content() {
    let world = project("true");
    turn(&world, LARGE);
    assert_has(
        world.run(&["log", "diff"]).exits(0).stdout,
        "Files /dev/null and b/large.bin differ",
    );
}
