use std::time::Duration;

use super::outcome::{Exit, HookInput, HookOutput, Outcome};
use super::report::{HookKind, HookReport, verdict_of};
use crate::config::OnError;
use crate::policy::Verdict;

const DENY: &str =
    r#"{"hookSpecificOutput":{"permissionDecision":"deny","permissionDecisionReason":"no"}}"#;

fn interpret_on(event: &str, output: &HookOutput, on_error: OnError) -> Outcome {
    let payload = serde_json::json!({"tool_input": {"command": "ls", "description": "List"}});
    super::outcome::interpret(
        output,
        &HookInput {
            event,
            payload: payload.as_object().unwrap(),
        },
        on_error,
    )
}

fn interpret(output: &HookOutput, on_error: OnError) -> Outcome {
    interpret_on("PreToolUse", output, on_error)
}

fn output(exit: Exit, stdout: &str, stderr: &str) -> HookOutput {
    HookOutput {
        exit,
        stdout: stdout.into(),
        stderr: stderr.into(),
        is_stdout_truncated: false,
        is_decision_lost: false,
    }
}

fn report(outcome: Outcome) -> HookReport {
    HookReport {
        name: "h".into(),
        kind: HookKind::Command,
        source: "c".into(),
        outcome,
        context: String::new(),
        on_error: OnError::Block,
        duration: Duration::ZERO,
    }
}

#[test]
fn each_exit_and_output_has_its_outcome() {
    let refused = |reason: &str| Outcome::Refused(reason.into());
    for (code, stdout, stderr, expected) in [
        (0, " fine \n", "", Outcome::Allowed("fine".into())),
        (
            0,
            r#"{"hookSpecificOutput":null}"#,
            "",
            Outcome::Allowed(r#"{"hookSpecificOutput":null}"#.into()),
        ),
        (
            0,
            r#"{"tool_input":{"decision":"block"}}"#,
            "",
            Outcome::Allowed(r#"{"tool_input":{"decision":"block"}}"#.into()),
        ),
        (
            0,
            &format!("hello {{ there\n{DENY}\nbye"),
            "",
            refused("no"),
        ),
        (
            0,
            &format!(r#"{{"decision":"approve"}}{DENY}"#),
            "",
            refused("no"),
        ),
        (
            0,
            "{\n \"decision\": \"block\",\n \"reason\": \"why\"\n}",
            "",
            refused("why"),
        ),
        (
            0,
            r#"{"hookSpecificOutput":{"permissionDecision":"ask"}}"#,
            "",
            Outcome::Ask(String::new()),
        ),
        (
            0,
            r#"{"hookSpecificOutput":{"decision":{"behavior":"allow"}}}"#,
            "",
            Outcome::Approved(String::new()),
        ),
        (1, "said\n", "noise", refused("said")),
        (1, "", "boom", Outcome::Failed("exit code 1: boom".into())),
        (2, "out", "err", refused("err")),
        (2, "out", "", refused("out")),
        (42, "", "", Outcome::Failed("exit code 42".into())),
    ] {
        assert_eq!(
            interpret(&output(Exit::Code(code), stdout, stderr), OnError::Block),
            expected,
            "{code} {stdout}"
        );
    }
}

#[test]
fn a_deny_that_is_cut_anywhere_or_misspelt_fails() {
    let cuts = (2..DENY.len()).map(|end| DENY[..end].to_owned());
    for stdout in cuts.chain([DENY.replace("deny", "Deny"), DENY.replace('"', "'")]) {
        let outcome = interpret(&output(Exit::Code(0), &stdout, ""), OnError::Block);
        assert!(
            matches!(outcome, Outcome::Failed(_)),
            "{stdout}: {outcome:?}"
        );
    }
}

#[test]
fn only_gates_block_on_failure() {
    for (event, refusal_blocks, failure_blocks) in [
        ("PreToolUse", true, true),
        ("UserPromptSubmit", true, true),
        ("Stop", true, false),
        ("PostToolUse", false, false),
    ] {
        assert_eq!(
            report(Outcome::Refused("x".into())).blocks(event),
            refusal_blocks,
            "{event}"
        );
        assert_eq!(
            report(Outcome::Failed("x".into())).blocks(event),
            failure_blocks,
            "{event}"
        );
    }
}

#[test]
fn no_failure_or_deny_becomes_an_allow() {
    let pieces = [
        "{",
        "}",
        "\"",
        "\n",
        "\\",
        "é",
        "hello",
        ":",
        "[",
        r#"{"a":1}"#,
        r#"{"decision":"approve"}"#,
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..5000 {
        let mut noise = || {
            (0..random.usize(..6))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect::<String>()
        };
        let before = noise();
        let after = noise();
        let bad = match random.u8(..4) {
            0 => output(Exit::Code(random.i32(1..256)), &before, &after),
            1 => output(Exit::Signal(random.i32(1..32)), &before, &after),
            2 => output(Exit::TimedOut(Duration::from_secs(1)), &before, &after),
            _ => output(Exit::Code(0), &format!("{before}\n{DENY}\n{after}"), ""),
        };
        let mut reports = vec![
            report(Outcome::Allowed(String::new())),
            report(Outcome::Approved(String::new())),
        ];
        reports.insert(random.usize(..3), report(interpret(&bad, OnError::Block)));
        assert!(
            matches!(verdict_of("PreToolUse", &reports), Verdict::Block(_)),
            "{bad:?}"
        );
    }
}

#[test]
fn a_request_to_stop_or_a_changed_input_refuses_a_gate() {
    let update = |command| {
        format!(
            r#"{{"hookSpecificOutput":{{"permissionDecision":"allow","updatedInput":{{"command":"{command}"}}}}}}"#
        )
    };
    let stop = r#"{"continue":false,"stopReason":"spent","decision":"block"}"#;
    for (event, stdout, refusal) in [
        (
            "PreToolUse",
            r#"{"continue":false,"stopReason":"spent"}"#,
            Some("spent"),
        ),
        ("UserPromptSubmit", r#"{"continue":false}"#, Some("")),
        ("PreToolUse", r#"{"continue":true}"#, None),
        ("Stop", stop, None),
        (
            "PreToolUse",
            &update("ls -a"),
            Some(r#"{"command":"ls -a"}"#),
        ),
        ("PreToolUse", &update("ls"), None),
        (
            "PermissionRequest",
            r#"{"hookSpecificOutput":{"decision":{"behavior":"allow","updatedInput":{"command":"x"}}}}"#,
            Some("again"),
        ),
    ] {
        match (
            interpret_on(event, &output(Exit::Code(0), stdout, ""), OnError::Block),
            refusal,
        ) {
            (Outcome::Refused(reason), Some(part)) => assert!(reason.contains(part), "{reason}"),
            (Outcome::Allowed(_) | Outcome::Approved(_), None) => {}
            (outcome, _) => panic!("{event} {stdout}: {outcome:?}"),
        }
    }
}
