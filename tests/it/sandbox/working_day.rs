//! A working day with the config that `init` writes. The README has its number of questions.

use super::session::*;
use super::*;

on_both_kimis!(a_day_takes_four_questions);

fn a_day_takes_four_questions(engine: Engine) {
    let world = desk(engine);
    world.write("../wireward/config.toml", "");
    let variables = day::set_up(&world);
    let mut session = Session::of(
        &world,
        world.wireward(&[]).envs(variables),
        "approve_for_session",
    );
    day::play(|line| session.run(line));
    session.daemon.close().exits(0);
    assert_eq!(session.asked.len(), 4, "{:#?}", session.asked);
    assert_eq!(world.sh("git status --short; git -C ~/origin.git log -1 --format=%s; .venv/bin/python -m unittest"), "Merge slugs\n");
}
