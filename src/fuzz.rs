//! Seeded mutation of good inputs, for the tests of the parsers that we wrote.

use std::path::Path;

use serde_json::Value;

use crate::config::{Scope, install};
use crate::runlog::transcript::Transcript;
use crate::secrets::Redactor;
use crate::wire::hook::EVENTS;
use crate::wire::line::decode;

/// Makes damaged copies of `seeds`. Under `scripts/soak.sh` it makes a hundred times as many.
pub(crate) fn mutants(seeds: &[&str], count: usize) -> impl Iterator<Item = String> {
    const PIECES: [&str; 18] = [
        "{", "}", "[", "]", "\"", "'", "\\", "\\u", ",", ":", "\n", "\r\n", "#", "é", "$(", "=",
        "null", "-1e999",
    ];
    let mut random = fastrand::Rng::with_seed(3);
    let factor = if std::env::var_os("WIREWARD_SOAK").is_some() {
        100
    } else {
        1
    };
    (0..count * factor).map(move |_| {
        let mut bytes = seeds[random.usize(..seeds.len())].as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            let other = random.usize(..bytes.len());
            match random.u8(..5) {
                0 => bytes[at] = random.u8(..),
                1 => drop(bytes.splice(at..at, PIECES[random.usize(..PIECES.len())].bytes())),
                2 => bytes.swap(at, other),
                3 => drop(bytes.drain(at.min(other)..at.max(other))),
                _ => bytes.truncate(at + 1),
            }
        }
        decode(bytes)
    })
}

#[test]
fn a_config_that_is_not_toml_always_has_a_fault() {
    let seed = "[[hooks]]\nevent = 'Stop'\ncommand = \"sh -c './a é' > b\"\nmatcher = '^(?!R)'\ntimeout = 1.5\n\
                [approvals]\ntimeout = 3\nrules = [{ tool = 'a', input = 'b+', action = 'allow' }]";
    let root = Path::new("/no/such/project");
    for text in mutants(&[seed], 2000) {
        let parsed = crate::config::parse_config(root, &text, Scope::Project, root);
        assert!(
            text.parse::<toml::Table>().is_ok()
                || !parsed.faults.is_empty()
                || text.contains("e999"),
            "{text:?}"
        );
        for hook in parsed.file.hooks() {
            hook.files();
        }
    }
}

#[test]
fn uninstall_restores_whatever_install_accepted() {
    let seeds = [
        "# é\nhooks = [ ]\n[a]\nb = 'c'\n",
        "a = 1\r\n[[hooks]]\r\nevent = 'Stop'\r\ncommand = 'x'\r\n",
    ];
    for text in mutants(&seeds, 1000) {
        if let Ok(installed) = install::with_hooks(&text, Path::new("wireward"), &EVENTS[..2], 600)
        {
            assert_eq!(install::installed_events(&installed).len(), 2, "{text:?}");
            assert_eq!(install::without_hooks(&installed).unwrap(), text);
        }
    }
}

#[test]
fn masking_keeps_json_valid_and_any_event_can_be_told() {
    let seeds = [
        r#"{"type":"ToolResult","payload":{"return_value":{"output":"\n\"sk-aaaaaaaaaaaaaaaaaaaaaaaa\\ é pin=1"}}}"#,
        r#"{"type":"SubagentEvent","payload":{"event":{"type":"ToolCall","payload":{"function":{"arguments":"{"}}}}}"#,
    ];
    let redactor = Redactor::new(&[regex::Regex::new("pin=.*|x*").unwrap()], &[]);
    let mut transcript = Transcript::default();
    for text in mutants(&seeds, 5000) {
        let masked = redactor.json(&text);
        if serde_json::from_str::<Value>(&text).is_ok() {
            assert!(
                serde_json::from_str::<Value>(&masked).is_ok(),
                "{text} became {masked}"
            );
            transcript.read_event(&text);
        }
    }
}
