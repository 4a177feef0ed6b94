//! The files in tests/fixtures/, played by `wireward fixture`.

use crate::support::*;

on_every_engine!(the_fixtures_pass);

fn the_fixtures_pass(engine: Engine) {
    let folders: &[&str] = match engine {
        Engine::Script => &["any", "script"],
        Engine::KimiCli => &["any", "kimi"],
        Engine::KimiCode => &["any", "kimi", "kimi-code"],
    };
    let world = World::new(engine, json!([]));
    let files = folders.iter().flat_map(|folder| {
        std::fs::read_dir(format!(
            "{}/tests/fixtures/{folder}",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap()
    });
    let files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    let played = Ran::of(
        world
            .wireward(&["fixture", "--timeout", "90"])
            .args(&files)
            .env_remove("WIREWARD_SCRIPT"),
        "",
    )
    .exits(0);
    assert_eq!(
        played
            .stdout
            .lines()
            .filter(|line| line.starts_with("ok "))
            .count(),
        files.len()
    );
}

#[test]
fn a_mismatch_shows_the_difference() {
    let world = World::script();
    world.write(
        "wrong.jsonl",
        "\u{feff}{\"send\": {\"id\": \"1\", \"method\": \"cancel\"}}\r\n\r\n\
        {\"expect\": {\"id\": \"1\", \"error\": {\"code\": -1}}}\r\n",
    );
    world.write("empty.jsonl", "");
    let shown = world
        .run(&["fixture", "wrong.jsonl", "empty.jsonl"])
        .exits(1)
        .stdout;
    [
        "wrong.jsonl: line 3",
        "-    \"code\": -1",
        "+    \"code\": -32000",
        "no `expect` step",
    ]
    .iter()
    .for_each(|part| assert_has(&shown, part));
}
