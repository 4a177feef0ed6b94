//! These lines are only parsed, never run.

use super::syntax::{MAX_LINE_BYTES, MAX_NESTING, MAX_STEPS, MAX_SUBSTITUTIONS};
use super::*;

fn steps(line: &str) -> Result<Vec<Step>, ParseError> {
    parse(line, vec!["/p".into()])
}

/// Writes each step as text. `@folder` follows unless it is the starting folder, and `@?` is an unknown one.
fn described(line: &str) -> String {
    let place = |folder: &Option<PathBuf>| match folder {
        Some(folder) if folder.as_os_str() == "/p" => String::new(),
        Some(folder) => format!(" @{}", folder.display()),
        None => " @?".into(),
    };
    let describe = |step: &Step| match step {
        Step::Command(command) => {
            let words: Vec<_> = command.argv.iter().map(|word| word.text.as_str()).collect();
            words.join(" ") + &place(&command.folder)
        }
        Step::Redirect {
            access,
            target,
            folder,
        } => format!("{access:?} {}{}", target.text, place(folder)),
        Step::Unknown(_) => "unknown".into(),
    };
    let steps = steps(line).unwrap_or_else(|error| panic!("{line}: {error}"));
    steps.iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(rows: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (line, expected) in rows {
        let found = described(line);
        if found != *expected {
            wrong.push(format!("{line:?} gave {found:?}, not {expected:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn last_command(line: &str) -> Command {
    match steps(line).unwrap().pop() {
        Some(Step::Command(command)) => command,
        other => panic!("{line} ends in {other:?}"),
    }
}

#[test]
fn every_simple_command_is_found() {
    check(&[
        ("", ""),
        ("# only a comment", ""),
        ("a && b || c; d & e | f\ng", "a; b; c; d; e; f; g"),
        ("if a; then b; elif c; then d; else e; fi", "a; b; c; d; e"),
        ("while a; do b; done; until c; do d; done", "a; b; c; d"),
        ("for x in $(a); do b $x; done", "a; b $x"),
        ("for ((i = $(a); i < 3; i++)); do b; done", "a; unknown; b"),
        ("case $(a) in $(b)) c;; *) d;; esac", "a; b; c; d"),
        ("! time { a; (b); }", "a; b"),
        ("coproc a", "a"),
        ("ls() { rm x; }; ls", "rm x; rm x @?; unknown; ls; ls @?"),
        ("$tool --version", "$tool --version; unknown"),
        ("r? x", "r? x; unknown"),
    ]);
}

#[test]
fn substitutions_run_wherever_they_stand() {
    check(&[
        (
            "e $(a) `b` <(c) \"$(d)\"",
            "a; b; c; d; e $(…) $(…) /dev/fd/063 $(…)",
        ),
        ("e '$(a)' \"\\$(b)\" \"<(c)\"", "e $(a) $(b) <(c)"),
        ("X=$(a) e", "a; e"),
        ("e ${x:-$(a)} ${y[`b`]}", "a; b; unknown; e ${…} ${…}"),
        (
            "e $((1 + $(a))) $[$(b)] $\"$(c)\"",
            "a; unknown; b; unknown; c; e ${…} $(…) ${…}",
        ),
        ("e $(a $(b $(c $(d))))", "d; c $(…); b $(…); a $(…); e $(…)"),
        ("[[ -n $(a) && $x == `b` ]]; (( $(c) ))", "a; b; c; unknown"),
        ("e $((1 + 2)) ${x:-y} ${#x}", "e ${…} ${…} ${…}"),
        ("[[ $x -eq 1 ]]; e $((x))", "unknown; unknown; e ${…}"),
        ("e > $(a)", "a; Write $(…); e"),
        ("cat <<END\n$(a \")\"; b) <(c)\nEND", "a ); b; cat"),
        ("cat <<END\n$(a # )\nb)\nEND", "a; b; cat"),
        ("cat <<END\n$\\\n(a)\nEND", "a; cat"),
        ("cat <<'END'\n$(a)\nEND", "cat"),
        ("cat <<END\n$(a\nEND", "unknown; cat"),
        ("e `a \\`b\\``", "a `b`; unknown; e $(…)"),
        ("e ${x@P}", "unknown; e ${…}"),
        ("e ${ a; }", "unknown; e ${…}"),
    ]);
}

#[test]
fn quotes_are_removed_and_expansions_are_marked() {
    let home = crate::os::paths::user_home().display().to_string();
    let in_home = format!("{home}/x");
    for (word, literal) in [
        (r"\rm", Some("rm")),
        (r#"'a b'"c d"\ e"#, Some("a bc d e")),
        (r#""a\b\"\$""#, Some(r#"a\b"$"#)),
        (r"$'\x2eenv\0ignored'", Some(".env")),
        ("a\\\nb", Some("ab")),
        (r#"'*'"?"\["#, Some("*?[")),
        ("{}", Some("{}")),
        ("cost$", Some("cost$")),
        ("~/x", Some(&in_home)),
        ("'~'/x", Some("~/x")),
        ("./~", Some("./~")),
        ("~+/x", None),
        (".en?", None),
        (".[e]nv", None),
        (".{env,x}", None),
        ("\"$x\"", None),
    ] {
        assert_eq!(
            last_command(&format!("e {word}")).argv[1].as_literal(),
            literal,
            "{word}"
        );
    }
}

#[test]
fn redirects_read_and_write() {
    check(&[
        (
            "e >a >>b >|c &>d &>>f >&g 2>h",
            "Write a; Write b; Write c; Write d; Write f; Write g; Write h; e",
        ),
        ("e <a <>b", "Read a; Read b; Write b; e"),
        ("e 2>&1 >&2 <&0 >&- <<<text", "e"),
        ("> a", "Write a"),
        (
            "{ e; } >a; while e; do :; done <b",
            "Write a; e; Read b; e; :",
        ),
        (
            "cd sub >a && e >b",
            "Write a; cd sub; Write b @/p/sub; e @/p/sub",
        ),
    ]);
}

#[test]
fn cd_is_followed() {
    check(&[
        ("cd a && x", "cd a; x @/p/a"),
        ("cd a; x", "cd a; x @/p/a; x"),
        ("cd a || x", "cd a; x"),
        ("! cd a || x", "cd a; x @/p/a"),
        ("cd a || exit 1; x", "cd a; exit 1; x @/p/a"),
        ("cd a && cd ../b && x", "cd a; cd ../b @/p/a; x @/p/b"),
        ("(cd a && x); y", "cd a; x @/p/a; y"),
        ("cd a | x; y", "cd a; x; y"),
        ("cd a & x", "cd a; x"),
        ("{ cd /a; } && x", "cd /a; x @/a"),
        ("if cd a; then x; else y; fi", "cd a; x @/p/a; y"),
        (
            "cd \"$d\" && x && cd /a && y",
            "cd $d; x @?; cd /a @?; y @/a",
        ),
        ("cd - && x", "cd -; x @?"),
        ("CDPATH=/ cd a && x", "cd a; x @/p/a; x @?"),
        ("builtin cd a && x", "cd a; x @/p/a"),
        ("env cd a && x", "cd a; x"),
        ("eval 'cd a' && x", "cd a; x @/p/a"),
        ("sh -c 'cd a' && x", "cd a; x"),
        (". ./setup && x", ". ./setup; x; x @?"),
        ("env -C /a x; y", "x @/a; y"),
        (
            "while x; do cd ..; done",
            "x; x @/; x @?; cd ..; cd .. @/; cd .. @?",
        ),
        ("exit; x", "exit; x @?"),
        ("cd a || exit >f; x", "cd a; Write f; exit; x @/p/a; x"),
    ]);
    for line in [
        "cd a; b & x",
        "{ cd a\nb & x; }",
        "b & cd a; c & x",
        "cd a; b &\nx",
    ] {
        assert!(described(line).contains("x @/p/a"), "{line}");
    }
}

#[test]
fn wrappers_are_seen_through() {
    check(&[
        (
            "timeout -s TERM --kill-after=1 5 nice -n5 nohup x -v",
            "x -v",
        ),
        ("/usr/bin/env -i -u A B=1 x", "x"),
        ("env -S 'A=1 x y' z", "x y z"),
        ("sudo -Eu root -- x", "x"),
        ("xargs -0 x", "x $(…)"),
        (
            "find . -exec x + {} + -execdir y {} \\;",
            "find . -exec x + {} + -execdir y {} ;; x + {}; y {} @?",
        ),
        (
            "bash -euo pipefail -c 'a; sh -c \"b > c\"' name",
            "a; Write c; b",
        ),
        ("bash <<'END'\na\nEND", "a"),
        ("env sh <<< 'a'", "a"),
        ("trap 'a' EXIT", "trap a EXIT; a; a @?"),
        ("env", "env"),
        ("command -v x", "command -v x"),
        ("bash script.sh", "bash script.sh"),
        ("./env x", "./env x"),
        ("timeout --odd 5 x", "timeout --odd 5 x; unknown"),
        ("timeout $t x", "timeout $t x; unknown"),
        ("a | sh", "a; sh; unknown"),
        ("sh -c \"$script\"", "$script; unknown; unknown"),
        ("xargs -I % sh -c 'a %'", "a %; unknown"),
    ]);
    let command = last_command("A=1 sudo env B=2 sh -c 'C=3 x'");
    let texts = |words: &[Word]| {
        words
            .iter()
            .map(|word| word.text.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(texts(&command.assignments), ["A=1", "B=2", "C=3"]);
    assert_eq!(
        texts(&command.wrappers.concat()),
        ["sudo", "env", "sh", "-c"]
    );
    assert_eq!(last_command("A=1 sudo x; y").assignments, []);
}

#[test]
fn a_line_past_a_limit_is_an_error() {
    let nested = |open: &str, close: &str, depth: usize| {
        format!("{}x{}", open.repeat(depth), close.repeat(depth))
    };
    assert!(matches!(steps("ls 'unclosed"), Err(ParseError::Syntax(_))));
    assert!(matches!(steps("sh -c 'if'"), Err(ParseError::Syntax(_))));
    assert!(steps(&"x".repeat(MAX_LINE_BYTES)).is_ok());
    assert_eq!(
        steps(&"x".repeat(MAX_LINE_BYTES + 1)),
        Err(ParseError::TooLong)
    );
    assert!(steps(&nested("( ", " )", MAX_NESTING)).is_ok());
    assert_eq!(
        steps(&nested("( ", " )", MAX_NESTING + 1)),
        Err(ParseError::TooDeep)
    );
    assert_eq!(
        steps(&nested("env ", "", MAX_NESTING + 1)),
        Err(ParseError::TooDeep)
    );
    assert_eq!(
        steps(&nested("$(", ")", MAX_SUBSTITUTIONS + 1)),
        Err(ParseError::TooManySubstitutions)
    );
    let repeated = format!("A={} eval '{}'", "a".repeat(50_000), "x;".repeat(100));
    assert_eq!(steps(&repeated), Err(ParseError::TooManySteps));
    assert_eq!(
        steps(&"x;".repeat(MAX_STEPS + 1)),
        Err(ParseError::TooManySteps)
    );
}

#[test]
fn no_nesting_overflows_the_stack() {
    for (start, open, close, end) in [
        ("", "(", "", ""),
        ("e ", "${", "}", ""),
        ("e $((", "-", "", "))"),
        ("[[ ", "! ", "", " ]]"),
        ("", "x&&", "", ""),
    ] {
        let depth = 30_000;
        let line = format!("{start}{}x{}{end}", open.repeat(depth), close.repeat(depth));
        // An overflow would abort the test process. Whatever else happens, the line must not look empty.
        let is_condition = start == "[[ ";
        assert!(steps(&line) != Ok(Vec::new()) || is_condition, "{open}");
    }
}

#[test]
fn mutated_lines_never_crash_the_walk() {
    let seeds = [
        "cd 'a é' && env -C b A=1 timeout -s9 5 sh -ec \"x `y` \\$(z)\" >o 2>&1 <<E\n$(w) é\nE",
        "for x in ~/a/{b,c} ${y:-$(z)}; do [[ $x ]] || find . -exec f {} +; done | xargs -I% g %",
    ];
    for line in crate::fuzz::mutants(&seeds, 1000) {
        assert!(
            !matches!(
                steps(&line),
                Err(ParseError::Unfinished(
                    crate::os::threads::Unfinished::Panicked
                ))
            ),
            "{line:?}"
        );
    }
}
