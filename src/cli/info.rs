//! `wireward info`: what SDKs and editors read before they connect. It starts no Kimi.

use std::process::ExitCode;

use super::Exit;
use super::screen::say;
use crate::wire::PROTOCOL_VERSION;

/// The kimi-cli whose Wire we speak, whatever the engine. Clients check it against a minimum.
const WIRE_OF_KIMI_CLI: &str = "1.49.0";

/// Print the versions of wireward and its protocol
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wireward info --json")]
pub(super) struct Args {
    /// Print JSON, with the keys of `kimi info --json`
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Exit {
    let version = env!("CARGO_PKG_VERSION");
    let features = [
        ("discord", cfg!(feature = "discord")),
        ("plugins", cfg!(feature = "plugins")),
    ];
    let features: Vec<_> = features
        .into_iter()
        .filter_map(|(name, is_on)| is_on.then_some(name))
        .collect();
    if args.json {
        let info = serde_json::json!({
            "kimi_cli_version": WIRE_OF_KIMI_CLI, "agent_spec_versions": ["1"],
            "wire_protocol_version": PROTOCOL_VERSION, "python_version": "",
            "wireward_version": version, "features": features,
        });
        say!("{info}")?;
    } else {
        say!(
            "wireward {version}\nWire {PROTOCOL_VERSION}, as spoken by kimi-cli {WIRE_OF_KIMI_CLI}\nfeatures: {}",
            features.join(", ")
        )?;
    }
    Ok(ExitCode::SUCCESS)
}
