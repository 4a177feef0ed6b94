//! Kimi's own subcommands, which the SDKs call on the same executable.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;

use super::args::{Common, SessionArgs};
use super::exit::{Exit, Usage, success_if};
use crate::config::Home;
use crate::config::install::installed_events;
use crate::engine::{KimiInstallation, locate, login_with_json};
use crate::os::files::read_text;
use crate::text::nearest;
use crate::wire::hook::PRE_TOOL_USE;

const KIMI_SUBCOMMANDS: [&str; 20] = [
    "login",
    "logout",
    "term",
    "acp",
    "export",
    "mcp",
    "plugin",
    "vis",
    "web",
    "fork",
    "provider",
    "session",
    "server",
    "rc",
    "remote",
    "doctor",
    "install-desktop",
    "migrate",
    "upgrade",
    "update",
];

/// With these, Kimi runs an agent that is no child of a daemon's.
const UNGUARDED_SUBCOMMANDS: [&str; 6] = ["acp", "web", "term", "server", "rc", "remote"];

/// `our_cli` supplies the names that an unknown one may be a misspelling of.
pub(super) fn run(
    words: &[String],
    session: &SessionArgs,
    common: &Common,
    our_cli: &clap::Command,
) -> Exit {
    let name = words.first().map_or("", String::as_str);
    if !KIMI_SUBCOMMANDS.contains(&name) {
        return Err(unknown_subcommand(name, our_cli).into());
    }
    hand_over(words, session, common)
}

/// Replaces this process with Kimi.
pub(super) fn hand_over(words: &[String], session: &SessionArgs, common: &Common) -> Exit {
    let name = words.first().map_or("", String::as_str);
    let engine_cmd = common.engine_cmd();
    let program = locate(engine_cmd, true)?.with_context(|| {
        format!("`{name}` is Kimi's command, but no Kimi was found as `{engine_cmd}`; install one, or name it with --engine-cmd")
    })?;
    if UNGUARDED_SUBCOMMANDS.contains(&name)
        && !words.iter().any(|word| word == "--login")
        && !is_hook_installed(common)?
    {
        tracing::warn!(
            "`{name}` is handed to Kimi as it is, so the agent runs unguarded; use `wireward kimi`, \
             or run `wireward install` to guard it with hooks and rules"
        );
    }
    let mut kimi = Command::new(&program[0]);
    kimi.args(&program[1..])
        .args(session.to_args())
        .current_dir(common.work_dir()?);
    let wants_json_login = name == "login" && words.iter().any(|word| word == "--json");
    if wants_json_login
        && common
            .choose_engine(&Home::from_env()?)?
            .traits()
            .logs_in_with_text_only
    {
        kimi.args(words.iter().filter(|word| *word != "--json"));
        let status = login_with_json(kimi).with_context(|| format!("cannot run {}", program[0]))?;
        return Ok(success_if(status.success()));
    }
    kimi.args(words);
    Err(kimi.exec()).with_context(|| format!("cannot start {}", program[0]))
}

fn is_hook_installed(common: &Common) -> anyhow::Result<bool> {
    let home = Home::from_env()?;
    let traits = common.choose_engine(&home)?.traits();
    let config = KimiInstallation::of(traits).and_then(|kimi| read_text(&kimi.config_file()).ok());
    Ok(config.is_some_and(|text| installed_events(&text).contains(PRE_TOOL_USE)))
}

fn unknown_subcommand(name: &str, our_cli: &clap::Command) -> Usage {
    let ours = our_cli.get_subcommands().map(clap::Command::get_name);
    let known: Vec<_> = ours.chain(KIMI_SUBCOMMANDS).collect();
    match nearest(name, &known) {
        Some(meant) => Usage(format!(
            "unknown subcommand `{name}`; did you mean `{meant}`?"
        )),
        None => Usage(format!(
            "unknown subcommand `{name}`; see `wireward --help`"
        )),
    }
}
