//! `wireward acp`: the agent that an editor starts.

use std::process::ExitCode;

use anyhow::Context;

use super::args::{Common, SessionArgs};
use super::daemon::{OPEN_FILES, options_of};
use super::exit::{Exit, Usage};
use super::hand_over::hand_over;
use super::runtime::{block_on, stop_signal};
use crate::config::{Config, Home, SandboxMode};
use crate::front::acp::serve;
use crate::os::process::allow_open_files;
use crate::os::stdio::Stdio;

/// Speak ACP on stdio, for an editor: Kimi Code behind the gate, the sandbox and the log
#[derive(clap::Args)]
#[command(after_help = "Example, as the agent's command in an editor:\n  wireward acp")]
pub(super) struct Args {
    /// Log in to Kimi, and exit
    #[arg(long)]
    login: bool,
    /// Where to log in, as for `kimi acp`
    #[arg(long)]
    region: Option<String>,
    /// Confine commands, and run no turn if that is not possible
    #[arg(long)]
    sandbox: bool,
    /// Start each session in yolo mode, which is chaos mode
    #[arg(long)]
    yolo: bool,
}

pub(super) fn run(args: &Args, session: SessionArgs, common: Common) -> Exit {
    let home = Home::from_env()?;
    let engine = common.choose_engine(&home)?;
    let is_required = args.sandbox || session.sandbox;
    // Kimi's own `acp` has no guard at all, so it cannot stand in where a config demands the sandbox.
    let is_demanded = || {
        anyhow::Ok(
            is_required
                || Config::load(&home, &common.work_dir()?, true).sandbox.mode == SandboxMode::On,
        )
    };
    if args.login || (!engine.traits().serves_editors && !is_demanded()?) {
        let mut words = vec!["acp".to_owned()];
        if args.login {
            words.push("--login".into());
        }
        if let Some(region) = &args.region {
            words.push(format!("--region={region}"));
        }
        return hand_over(
            &words,
            &SessionArgs {
                sandbox: false,
                ..session
            },
            &common,
        );
    }
    if let Some(flag) = session
        .to_args()
        .iter()
        .find(|flag| *flag != "--yolo" && *flag != "--sandbox")
    {
        return Err(Usage(format!(
            "{} does not apply to `wireward acp`, where the editor chooses",
            flag.display()
        ))
        .into());
    }
    let mut flags = options_of(session, &common)?;
    flags.sandbox = is_required;
    if args.yolo {
        flags.chaos = Some(true);
    }
    allow_open_files(OPEN_FILES);
    block_on(async {
        let lobby = engine
            .start_lobby()
            .context("a sandbox for an editor needs Kimi Code")??;
        let Stdio {
            input,
            output,
            output_closed,
            saved_flags: _restored_at_the_end,
            ..
        } = Stdio::open()?;
        let signal = stop_signal()?;
        let stop = async {
            tokio::select! {
                _ = signal => {}
                Ok(()) = output_closed => {}
            }
        };
        serve(flags, home, lobby, input, output, stop).await?;
        Ok(ExitCode::SUCCESS)
    })
}
