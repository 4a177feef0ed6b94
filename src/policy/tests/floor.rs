//! Nothing makes a verdict milder than the system policy's.

use std::sync::Arc;

use crate::call::ToolCall;
use crate::config::{Config, ConfigFiles, Grant, Home, SandboxMode};
use crate::policy::*;

const SUBJECTS: [&str; 9] = [
    "command = 'git push'",
    "command = 'sh'",
    "command = 'rm'",
    "read = '.env'",
    "read = 'data/'",
    "write = 'data/'",
    "write = '//srv/'",
    "host = '*.example.org'",
    "tool = 'Shell'",
];

const LINES: [&str; 12] = [
    "git push --force",
    "git $what",
    "sh job.sh",
    "cat .env",
    "cat $file",
    "grep -r a .",
    "cat data/a",
    "echo > data/a",
    "rm -rf data",
    "rm -rf /srv/a/b",
    "touch /srv/a/b",
    "curl https://a.example.org",
];

fn random_config(random: &mut fastrand::Rng) -> String {
    let presets = Vec::from_iter(
        ["read-only", "workspace", "secrets", "destructive"]
            .into_iter()
            .filter(|_| random.bool()),
    );
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let mut text = format!(
        "{}\n[sandbox]\n{}\n{}\n{}\n[approvals]\npresets = {presets:?}\n",
        pick(&["", "log.checkpoints = true", "log.checkpoints = false"]),
        pick(&["", "mode = 'off'", "mode = 'auto'", "mode = 'on'"]),
        pick(&["", "ask = true", "ask = false"]),
        pick(&[
            "",
            "write = '/srv/a'",
            "hosts = '*'",
            "read = '/srv'",
            "ports = [80]"
        ]),
    );
    for _ in 0..3 {
        let subject = pick(&SUBJECTS);
        let action = pick(&[
            "'deny'",
            "'ask'",
            "'allow'",
            "'allow'\noverrides = ['secrets', 'destructive', 'workspace']",
        ]);
        let outside = if subject.starts_with("command") && action != "'deny'" {
            pick(&["", "sandbox = false"])
        } else {
            ""
        };
        text += &format!("[[approvals.rules]]\n{subject}\naction = {action}\n{outside}\n");
    }
    text
}

#[test]
fn no_config_flag_hook_or_grant_lifts_the_system_policy() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let (root, home, nobodys) = (
        top.join("app"),
        Home::at(&top).unwrap(),
        Home::at(&top.join("none")).unwrap(),
    );
    let system = [top.join("first.toml"), top.join("second.toml")];
    for name in [".kimi", "data", ".git"] {
        std::fs::create_dir_all(root.join(name)).unwrap();
    }
    for name in [".env", "data/a"] {
        std::fs::write(root.join(name), "").unwrap();
    }
    let project_file = root.join(".kimi/config.toml");
    let mut restricted_count = 0;
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        std::fs::write(&system[0], random_config(&mut random)).unwrap();
        std::fs::write(&project_file, "").unwrap();
        let alone = Config::of(ConfigFiles::read_under(&system[..1], &nobodys, &root, true));
        for file in [&system[1], &home.config_file(), &project_file] {
            std::fs::write(file, random_config(&mut random)).unwrap();
        }
        let all = Config::of(ConfigFiles::read_under(&system, &home, &root, true));
        assert_eq!(all.unusable, None);
        let floor = &alone.system[0];
        assert!(
            all.sandbox.mode >= floor.sandbox.mode
                && (all.checkpoints || floor.checkpoints != Some(true)),
            "{seed}"
        );
        let has_sandbox = floor.sandbox.mode != SandboxMode::Off;
        if has_sandbox {
            let lists = |config: &Config| {
                let own = &config.sandbox;
                (
                    own.folders_outside(&root),
                    own.readable_outside(&root),
                    own.hosts.clone(),
                    own.ports.clone(),
                )
            };
            assert_eq!(lists(&all), lists(&alone), "{seed}");
            assert!(floor.sandbox.asks() || !all.sandbox.asks(), "{seed}");
        }

        let of_floor = Policy::new(
            floor.rules.clone(),
            floor.presets.clone().unwrap_or_default(),
            &root,
            &home,
        );
        let policy = Policy::of(&all, &home);
        let plain = Workspace {
            added_folders: floor.sandbox.folders_outside(&root),
            is_confined: has_sandbox || random.bool(),
            ..Workspace::at(&root)
        };
        let mut grants = vec![
            Grant::Secret {
                path: root.join(".env"),
            },
            Grant::Host {
                host: "a.example.org".into(),
            },
        ];
        grants.extend(LINES.map(|line| Grant::Outside {
            line: line.into(),
            folder: "".into(),
        }));
        grants.retain(|grant| random.bool() && policy.honours(grant));
        let widened = Workspace {
            added_folders: vec!["/srv".into()],
            grants,
            ..plain.clone()
        };
        for line in LINES {
            let call = Arc::new(ToolCall::shell(line));
            let leaves =
                policy.runs_unconfined(&call, &widened) || widened.grant_to_leave(&call).is_some();
            assert!(
                !has_sandbox || !leaves || of_floor.runs_unconfined(&call, &plain),
                "{seed}: {line}"
            );
            let least = of_floor.judge(&call, &plain).strictness;
            let decision = decide(&Facts {
                occasion: Occasion::LastChance,
                asking: Asking {
                    mode: Mode::Chaos,
                    approves_if_unreachable: true,
                    ..Asking::default()
                },
                rules: policy.judge(&call, &widened),
                sandboxing: Sandboxing::Confined,
                earlier_answer: Some(EarlierAnswer::Always),
                permission_hooks: Some(PermissionAnswer::Approved(String::new())),
                persons_answer: Some(PersonsAnswer::Unreachable(String::new())),
                ..Facts::about(Some(call))
            });
            restricted_count += usize::from(least >= Strictness::Suspect);
            assert!(
                least < Strictness::Suspect || !decision.allows(),
                "{seed}: {line}: {decision:?}"
            );
            assert!(
                least < Strictness::Deny || decision.by == Decider::Rule,
                "{seed}: {line}: {decision:?}"
            );
        }
        for name in [".env", "data/a"] {
            let protection =
                |policy: &Policy| policy.protection(&root.join(name), false, &Workspace::at(&root));
            assert!(
                protection(&policy) >= protection(&of_floor),
                "{seed}: {name}"
            );
        }
    }
    assert!(restricted_count > 500);
}
