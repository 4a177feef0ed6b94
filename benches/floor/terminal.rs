//! What a person feels of `wireward kimi`.

use std::time::Duration;

use crate::kimis::KIMIS;
use crate::support::*;
use crate::{missed, seconds, side_by_side, time_row};

pub fn all() {
    for (engine, name) in KIMIS {
        let world = World::outside_tmp(engine, json!([]));
        world.sh("git init -q");
        world.run(&["init"]).exits(0);
        let guarded = || Tui::start(world.on_terminal(WIREWARD).arg("kimi"));
        let alone = || Tui::start(&mut world.on_terminal(&world.kimi()));
        // The first start asks whether to trust the folder.
        alone().ready().exit();
        let times = side_by_side(9, || first_screen(guarded), || first_screen(alone));
        time_row(
            &format!("The first screen of `wireward kimi`, on {name}"),
            times,
            "`kimi`",
            1.1,
        );

        let (mut guarded, mut alone) = (guarded().ready(), alone().ready());
        let (ours, baseline) = side_by_side(60, || echo(&mut guarded), || echo(&mut alone));
        let later = (ours - baseline) * 1e3;
        println!(
            "| A key's echo there | {later:.2} ms later | {:.2} ms (`kimi`) | | at most 1 ms later{} |",
            baseline * 1e3,
            missed(later > 1.0)
        );
    }
}

fn wait_closely(tui: &Tui, holds: impl Fn(&str) -> bool, pause: Duration) {
    while !holds(&tui.screen().contents()) {
        std::thread::sleep(pause);
    }
}

fn first_screen(start: impl Fn() -> Tui) -> f64 {
    let mut started = None;
    let elapsed = seconds(|| {
        wait_closely(
            started.insert(start()),
            |screen| screen.contains("context:"),
            Duration::from_millis(2),
        )
    });
    started.unwrap().ready().exit();
    elapsed
}

fn echo(tui: &mut Tui) -> f64 {
    // A key that follows another closely has to wait for the next frame.
    std::thread::sleep(Duration::from_millis(60));
    let count = |screen: &str| screen.matches('ж').count();
    let before = count(&tui.screen().contents());
    seconds(|| {
        tui.press("ж");
        wait_closely(
            tui,
            |screen| count(screen) > before,
            Duration::from_micros(50),
        );
    })
}
