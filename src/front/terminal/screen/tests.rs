use super::*;
use crate::approval::Offer;
use crate::call::{PathContext, PathStyle, ToolCall, approval_request};

const SECOND: Duration = Duration::from_secs(1);

/// A screen with a clock of its own.
struct Bench {
    screen: Screen,
    now: Instant,
}

impl Bench {
    fn new() -> Self {
        Self {
            screen: Screen::new(Size {
                rows: 24,
                columns: 80,
            }),
            now: Instant::now(),
        }
    }

    fn ask(&mut self, line: &str) -> oneshot::Receiver<ApprovalChoice> {
        let paths = PathContext {
            style: PathStyle::Any,
            work_dir: "/".into(),
        };
        let mut request = approval_request(&ToolCall::shell(line), &paths);
        request.show_reason("A rule wants a yes.");
        request.set_offer(&Offer {
            session: true,
            always: Some("run that".into()),
        });
        let (answer, choice) = oneshot::channel();
        self.screen.ask(
            Question {
                card: Card::of(&request),
                answer,
            },
            self.now,
        );
        self.screen.advance(self.now);
        choice
    }

    fn wait(&mut self, time: Duration) {
        let end = self.now + time;
        while self.now < end {
            self.now += Duration::from_millis(25);
            self.screen.advance(self.now);
        }
    }

    fn press(&mut self, keys: &str) {
        self.screen.user_typed(keys.as_bytes(), self.now);
    }

    fn shown(&mut self) -> String {
        String::from_utf8(std::mem::take(&mut self.screen.effects.for_terminal)).unwrap()
    }

    fn for_kimi(&self) -> &str {
        std::str::from_utf8(&self.screen.effects.for_kimi).unwrap()
    }
}

#[test]
fn each_letter_gives_its_answer_and_kimi_sees_none() {
    use ApprovalChoice::*;
    for (keys, wanted) in [
        ("y", Approve),
        ("s", ApproveForSession),
        ("a", ApproveAlways),
        ("n", Reject),
        ("y\r", Approve),
    ] {
        let mut bench = Bench::new();
        let mut choice = bench.ask("touch x");
        bench.wait(SECOND);
        bench.press(keys);
        bench.wait(SECOND);
        assert_eq!(
            (choice.try_recv(), bench.for_kimi()),
            (Ok(wanted), ""),
            "{keys}"
        );
    }
}

#[test]
fn typing_never_answers_and_is_never_lost() {
    for seed in 0..300 {
        let (mut random, mut bench, mut typed) =
            (fastrand::Rng::with_seed(seed), Bench::new(), String::new());
        let (asked_before, mut choice) = (random.usize(0..6), None);
        for word in 0..6 {
            choice = choice.or_else(|| (word == asked_before).then(|| bench.ask("touch x")));
            bench.wait(Duration::from_millis(random.u64(0..3000)));
            for letter in random
                .choice(["yes ", "and ", "so ", "no,", "yyy", "say\r"])
                .unwrap()
                .chars()
            {
                typed.push(letter);
                bench.press(&letter.to_string());
                bench.wait(Duration::from_millis(random.u64(0..350)));
            }
        }
        bench.wait(SECOND * 3);
        assert!(choice.unwrap().try_recv().is_err(), "seed {seed}");
        assert_eq!(bench.for_kimi(), typed, "seed {seed}");
    }
}

#[test]
fn a_paste_a_report_an_alt_key_and_an_early_key_are_no_answers() {
    for (delay, keys) in [
        (SECOND, "\x1b[200~y\x1b[201~"),
        (SECOND, "\x1b[?997;1n"),
        (SECOND, "\x1by"),
        (SECOND / 4, "y"),
    ] {
        let mut bench = Bench::new();
        let mut choice = bench.ask("touch x");
        bench.wait(delay);
        bench.press(keys);
        bench.wait(SECOND * 2);
        assert_eq!((choice.try_recv().ok(), bench.for_kimi()), (None, keys));
    }
}

#[test]
fn an_interrupt_rejects_and_reaches_kimi() {
    for keys in ["\x03", "\x1b", "\x1b[27;5;99~"] {
        let mut bench = Bench::new();
        let mut choice = bench.ask("touch x");
        bench.press(keys);
        assert_eq!(
            (choice.try_recv(), bench.for_kimi()),
            (Ok(ApprovalChoice::Reject), keys)
        );
    }
}

#[test]
fn a_question_waits_for_the_frame_and_holds_kimis_output_back() {
    let mut bench = Bench::new();
    bench.screen.kimi_wrote(b"\x1b[>7u\x1b[?2026hfirst \x1b[3");
    let choice = bench.ask("touch x");
    assert!(!bench.shown().contains("touch x"));
    bench.screen.kimi_wrote(b"1mframe\x1b[?2026l");
    bench.wait(SECOND / 10);
    bench.screen.kimi_wrote(b"second frame");
    let shown = bench.shown();
    assert!(
        shown.starts_with("1mframe\x1b[?2026l\x1b[?1049h\x1b[>0u")
            && shown.contains("touch x")
            && !shown.contains("second")
    );
    drop(choice);
    bench.wait(SECOND / 10);
    assert_eq!(
        bench.shown(),
        "\x1b[<u\x1b[?1049l\x1b[?25h\x1b[?2004lsecond frame"
    );
    assert!(!bench.screen.effects.needs_redraw);
}

#[test]
fn kimis_own_alternate_screen_is_drawn_again() {
    let mut bench = Bench::new();
    bench.screen.kimi_wrote(b"\x1b[?1049h");
    drop((bench.shown(), bench.ask("touch x")));
    bench.wait(SECOND);
    assert!(!bench.shown().contains("1049") && bench.screen.effects.needs_redraw);
}

#[test]
fn what_a_dead_kimi_has_switched_on_is_switched_off() {
    let mut bench = Bench::new();
    bench
        .screen
        .kimi_wrote(b"\x1b[>7u\x1b[?2004;1004h\x1b[?25l\x1b[>4;2m\x1b[?1049h\x1b[>1u\x1b[?1004l");
    assert_eq!(
        bench.screen.reset(),
        "\x1b[<1u\x1b[?25h\x1b[?1049l\x1b[?2004l\x1b[<1u\x1b[>4;0m\x1b[J"
    );
}

#[test]
fn a_long_command_scrolls_to_its_end_and_stays_text() {
    let mut bench = Bench::new();
    let _choice = bench.ask(&format!(
        "echo \x1b[2J{}{}the end",
        "\n".repeat(100),
        "界".repeat(100)
    ));
    bench
        .screen
        .set_last_words("I \x1b]0;will\x07 do it".into());
    let first = bench.shown();
    assert!(
        first.contains("rows 1 to 16 of 103")
            && first.contains("A rule wants a yes.")
            && !first.contains("the end"),
        "{first}"
    );
    assert!(!first.contains("\x1b[2J") && !first.contains('\x07'));
    bench.press(&"\x1b[6~".repeat(9));
    bench.shown();
    bench.screen.resize(Size {
        rows: 24,
        columns: 80,
    });
    let last = anstream::adapter::strip_str(&bench.shown()).to_string();
    assert!(
        last.contains("end") && last.contains("[y] yes") && last.lines().count() == 24,
        "{last}"
    );
    assert!(
        last.lines()
            .all(|row| textwrap::core::display_width(row) < 80)
    );
    for (rows, columns) in [(1, 1), (3, 5), (200, 500)] {
        bench.screen.resize(Size { rows, columns });
        assert!(bench.shown().lines().count() <= rows);
    }
}
