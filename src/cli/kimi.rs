//! Kimi's own subcommands, which the SDKs call on the same executable.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Context;
use clap::CommandFactory;

use super::args::{Common, SessionArgs};
use super::{Cli, Exit, Usage};
use crate::engine::detect::locate;
use crate::text::nearest;

const KIMIS_OWN: [&str; 20] = [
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

pub(super) fn hand_over(words: &[String], session: &SessionArgs, common: &Common) -> Exit {
    let name = words.first().map_or("", String::as_str);
    if !KIMIS_OWN.contains(&name) {
        let cli = Cli::command();
        let known: Vec<_> = cli
            .get_subcommands()
            .map(clap::Command::get_name)
            .chain(KIMIS_OWN)
            .collect();
        let advice = nearest(name, &known).map_or("see `wireward --help`".into(), |meant| {
            format!("did you mean `{meant}`?")
        });
        return Err(Usage(format!("unknown subcommand `{name}`; {advice}")).into());
    }
    let missing = || {
        format!(
            "`{name}` is Kimi's command, but no Kimi was found as `{}`; install one, or name it with --engine-cmd",
            common.engine_cmd()
        )
    };
    let program = locate(common.engine_cmd(), true)?.with_context(missing)?;
    let mut kimi = Command::new(&program[0]);
    kimi.args(&program[1..])
        .args(session.to_args())
        .args(words)
        .current_dir(common.work_dir()?);
    Err(kimi.exec()).with_context(|| format!("cannot start {}", program[0]))
}
