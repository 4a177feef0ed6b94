//! What a config file loosens. `wireward trust` points that out, and a system policy overrules it.

use super::fault::{Fault, Source};
use super::preset::Preset;
use super::rule::{Rule, RuleSubject};
use super::sandbox::{SandboxMode, SandboxSettings};
use super::schema::{ConfigFile, OnUnreachable};
use super::subscription::OnError;
use crate::wire::hook::PERMISSION_REQUEST;

/// Words each way in which the file lets more happen unasked than no config would.
pub(crate) fn list(file: &ConfigFile) -> Vec<String> {
    let mut found = Vec::new();
    if let Some(presets) = &file.presets {
        let defaults = Preset::merge(&None, &None);
        found.extend(
            defaults
                .difference(presets)
                .map(|preset| format!("leaves out the `{}` preset", preset.name())),
        );
        found.extend(
            presets
                .difference(&defaults)
                .map(|preset| format!("approves what the `{}` preset allows", preset.name())),
        );
    }
    for rule in &file.rules {
        let subject = subject_of(rule);
        found.extend((!rule.restricts()).then(|| format!("allows {subject}")));
        found.extend(
            rule.overrides
                .iter()
                .map(|preset| format!("exempts {subject} from the `{}` preset", preset.name())),
        );
        found.extend(
            rule.runs_unconfined
                .then(|| format!("runs {subject} outside the sandbox")),
        );
    }
    for hook in file.hooks() {
        found.extend(
            (hook.event == PERMISSION_REQUEST)
                .then(|| format!("lets `{}` answer in your place", hook.command)),
        );
        found.extend(
            (hook.on_error == OnError::Allow)
                .then(|| format!("goes on if `{}` fails", hook.command)),
        );
    }
    found.extend(
        openings(&file.sandbox)
            .into_iter()
            .map(|opening| format!("opens the sandbox with {opening}")),
    );
    found.extend(
        (file.approvals.on_unreachable == Some(OnUnreachable::Approve))
            .then(|| "approves when nobody can be reached".into()),
    );
    found.extend(
        file.approvals
            .channel
            .map(|channel| format!("sends questions to the {} channel", channel.name())),
    );
    let discord = &file.approvals.discord;
    found.extend(
        discord
            .api_base
            .iter()
            .map(|base| format!("sends questions and the bot's token to {base}")),
    );
    found.extend(
        discord
            .token_env
            .iter()
            .map(|name| format!("sends ${name} as the bot's token")),
    );
    found.extend(
        discord
            .approvers
            .iter()
            .map(|ids| format!("lets {} answer on Discord", ids.join(", "))),
    );
    found.extend(
        (file.checkpoints == Some(false))
            .then(|| "takes no checkpoints, so nothing can be undone".into()),
    );
    found
}

fn subject_of(rule: &Rule) -> String {
    format!("`{} = {:?}`", rule.subject.key(), rule.patterns)
}

fn openings(sandbox: &SandboxSettings) -> Vec<String> {
    let lists = [
        ("read", format!("{:?}", sandbox.read)),
        ("write", format!("{:?}", sandbox.write)),
        (
            "hosts",
            format!(
                "{:?}",
                Vec::from_iter(sandbox.hosts.iter().map(ToString::to_string))
            ),
        ),
        ("ports", format!("{:?}", sandbox.ports)),
        ("env", format!("{:?}", sandbox.env)),
    ];
    let given = lists
        .into_iter()
        .filter(|(_, list)| list != "[]")
        .map(|(key, list)| format!("`{key} = {list}`"));
    given
        .chain((sandbox.ask == Some(true)).then(|| "`ask = true`".into()))
        .collect()
}

/// Takes out of `file` whatever would lift the system policy in `floor`, and says what that was.
pub(super) fn overrule(floor: &ConfigFile, file: &mut ConfigFile) -> Vec<Fault> {
    let mut overruled = Vec::new();
    let whole_file = Source::whole_file(&file.path);
    let mut note = |source: &Source, what: String| {
        overruled.push(source.fault(
            format!("{what} has no effect"),
            format!("{} overrules it", floor.path.display()),
        ));
    };
    let has_sandbox = floor.sandbox.mode != SandboxMode::Off;
    file.rules.retain_mut(|rule| {
        for preset in floor
            .presets
            .iter()
            .flatten()
            .filter(|preset| rule.overrides.remove(preset))
        {
            note(&rule.source, format!("`overrides = {:?}`", preset.name()));
        }
        if has_sandbox && std::mem::take(&mut rule.runs_unconfined) {
            note(&rule.source, "`sandbox = false`".into());
        }
        let opens_host =
            has_sandbox && !rule.restricts() && matches!(rule.subject, RuleSubject::Host(_));
        if opens_host {
            note(&rule.source, format!("allowing {}", subject_of(rule)));
        }
        !opens_host
    });
    if has_sandbox {
        openings(&file.sandbox)
            .into_iter()
            .for_each(|opening| note(&whole_file, opening));
        file.sandbox = SandboxSettings {
            mode: file.sandbox.mode,
            ask: file.sandbox.ask.filter(|asks| !asks),
            system: file.sandbox.system,
            ..Default::default()
        };
    }
    if floor.checkpoints == Some(true) && file.checkpoints.take() == Some(false) {
        note(&whole_file, "`checkpoints = false`".into());
    }
    let (ours, theirs) = (&floor.approvals, &mut file.approvals);
    if ours.channel.is_some()
        && theirs
            .channel
            .take()
            .is_some_and(|own| Some(own) != ours.channel)
    {
        note(&whole_file, "`channel`".into());
    }
    if ours.on_unreachable.is_some()
        && theirs
            .on_unreachable
            .take()
            .is_some_and(|own| Some(own) != ours.on_unreachable)
    {
        note(&whole_file, "`on_unreachable`".into());
    }
    // Whoever can name the server or the approvers can answer.
    if ours.discord.approvers.is_some() {
        let given = [
            theirs.discord.approvers.take().is_some(),
            theirs.discord.api_base.take().is_some(),
        ];
        if given.contains(&true) {
            note(&whole_file, "`approvers` or `api_base`".into());
        }
    }
    overruled
}
