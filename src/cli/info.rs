//! `wireward info`: what SDKs and editors read before they connect. It starts no Kimi.

use std::process::ExitCode;

use serde::Serialize;

use super::exit::Exit;
use super::screen::say;
use crate::wire::initialize::PROTOCOL_VERSION;
use crate::wire::json::to_json;

/// We speak the Wire of this kimi-cli, whatever the engine is. Clients check it against a minimum.
const WIRE_OF_KIMI_CLI: &str = "1.49.0";

/// Print the versions of wireward and its protocol
#[derive(clap::Args)]
#[command(after_help = "Example:\n  wireward info --json")]
pub(super) struct Args {
    /// Print JSON, with the keys of `kimi info --json`
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Info {
    kimi_cli_version: &'static str,
    agent_spec_versions: [&'static str; 1],
    wire_protocol_version: &'static str,
    python_version: &'static str,
    wireward_version: &'static str,
    features: Vec<&'static str>,
}

pub(super) fn run(args: &Args) -> Exit {
    let mut features = Vec::new();
    if cfg!(feature = "discord") {
        features.push("discord");
    }
    if cfg!(feature = "plugins") {
        features.push("plugins");
    }
    let info = Info {
        kimi_cli_version: WIRE_OF_KIMI_CLI,
        agent_spec_versions: ["1"],
        wire_protocol_version: PROTOCOL_VERSION,
        python_version: "",
        wireward_version: env!("CARGO_PKG_VERSION"),
        features,
    };
    if args.json {
        say!("{}", to_json(&info))?;
    } else {
        say!("wireward {}", info.wireward_version)?;
        say!("Wire {PROTOCOL_VERSION}, as spoken by kimi-cli {WIRE_OF_KIMI_CLI}")?;
        say!("features: {}", info.features.join(", "))?;
    }
    Ok(ExitCode::SUCCESS)
}
