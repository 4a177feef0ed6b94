//! Each of wireward's costs beside its baseline, measured in one run. `scripts/bench.sh` runs this.
//!
//! Arguments pick groups by name: `scripts/bench.sh hook start`.

#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/it/support/mod.rs"]
mod support;

mod checkpoints;
mod kimis;
mod pipe;
mod sandbox;
mod small;
mod streams;
mod terminal;
mod work;

use std::time::Instant;

const GROUPS: [(&str, fn()); 17] = [
    ("hook", small::hooks),
    ("safety", small::safety_check),
    ("plugin", small::plugin),
    ("policy", small::policy),
    ("sandbox", sandbox::commands),
    ("writes", sandbox::writes),
    ("large", sandbox::large_project),
    ("builds", work::builds),
    ("day", work::day),
    ("terminal", terminal::all),
    ("checkpoint", checkpoints::all),
    ("start", small::start),
    ("rates", streams::rates),
    ("memory", streams::memory),
    ("turns", kimis::turns),
    ("init", kimis::turns_with_everything),
    ("stop", kimis::stop),
];

fn main() {
    let wanted: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();

    for (name, measure) in GROUPS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            measure();
        }
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The medians of two measurements that take turns, so that the machine's mood hits both alike.
fn side_by_side(
    rounds: usize,
    mut ours: impl FnMut() -> f64,
    mut baseline: impl FnMut() -> f64,
) -> (f64, f64) {
    let (ours, baseline) = (0..rounds).map(|_| (ours(), baseline())).unzip();
    (median(ours), median(baseline))
}

fn time_row(what: &str, (ours, baseline): (f64, f64), baseline_name: &str, at_most: f64) {
    let show = |seconds: f64| {
        if seconds < 0.1 {
            format!("{:.3} ms", seconds * 1e3)
        } else {
            format!("{seconds:.2} s")
        }
    };
    let ratio = ours / baseline;
    println!(
        "| {what} | {} | {} ({baseline_name}) | {ratio:.3} × | at most {at_most} ×{} |",
        show(ours),
        show(baseline),
        missed(ratio > at_most)
    );
}

fn missed(is_missed: bool) -> &'static str {
    if is_missed { ": **missed**" } else { "" }
}
