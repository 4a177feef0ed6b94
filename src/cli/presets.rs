//! `wireward presets`: what each preset does, from the same tables that the policy uses.

use std::process::ExitCode;

use serde::Serialize;

use super::exit::{Exit, Usage};
use super::screen::{BOLD, print_json, print_table, say};
use crate::call::{Role, destructive_commands, names_with_role};
use crate::config::Preset;
use crate::policy::presets::secrets;
use crate::text::suggest;

/// List the presets of the policy, or explain one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  wireward presets\n  wireward presets secrets")]
pub(super) struct Args {
    /// read-only, workspace, secrets or destructive
    name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Explanation {
    name: Preset,
    summary: &'static str,
    sections: Vec<Section>,
}

#[derive(Serialize)]
struct Section {
    title: &'static str,
    entries: Vec<&'static str>,
}

pub(super) fn run(args: &Args) -> Exit {
    let Some(name) = &args.name else {
        let all = Preset::ALL.map(explain);
        if args.json {
            print_json(&all)?;
        } else {
            print_table(
                ["PRESET", "DOES"],
                all.iter()
                    .map(|one| [one.name.name().into(), one.summary.into()]),
            )?;
        }
        return Ok(ExitCode::SUCCESS);
    };
    let preset = Preset::named(name).ok_or_else(|| {
        Usage(format!(
            "there is no preset `{name}`; {}",
            suggest(name, &Preset::ALL.map(Preset::name))
        ))
    })?;
    let explanation = explain(preset);
    if args.json {
        print_json(&explanation)?;
        return Ok(ExitCode::SUCCESS);
    }
    say!("{}", explanation.summary)?;
    for section in &explanation.sections {
        say!("\n{BOLD}{}{BOLD:#}", section.title)?;
        for line in section.entries.chunks(4) {
            say!("  {}", line.join(", "))?;
        }
    }
    if preset != Preset::ReadOnly {
        say!("\nTo exempt something, write an allow rule for it with `overrides = \"{name}\"`.")?;
    }
    Ok(ExitCode::SUCCESS)
}

fn explain(preset: Preset) -> Explanation {
    let section = |title, entries: &[&'static str]| Section {
        title,
        entries: entries.to_vec(),
    };
    let (summary, sections) = match preset {
        Preset::ReadOnly => (
            "Allows commands that only read.",
            vec![section(
                "Allows these, with options that are known to be safe",
                &names_with_role(Role::Reads),
            )],
        ),
        Preset::Workspace => (
            "Allows edits, file commands and local git in the project. Asks about writes elsewhere.",
            vec![
                section(
                    "Allows these in the project and added folders",
                    &names_with_role(Role::Edits),
                ),
                section(
                    "Allows the writes there, and to single temporary files, of",
                    &[
                        "the file tools",
                        "redirects",
                        "allowed commands, such as `sed -i`",
                    ],
                ),
                section(
                    "Asks about writes",
                    &[
                        "outside those folders and the temporary ones",
                        "in .git/, .kimi/ and .kimi-code/, and to .mcp.json",
                        "to the hooks and programs that git's config names",
                    ],
                ),
            ],
        ),
        Preset::Secrets => (
            "Denies reading and writing .env files, private keys and credentials.",
            vec![
                section(
                    "In any folder but an installed library's, with `!` for exceptions",
                    secrets::ANYWHERE,
                ),
                section("In the home folder", secrets::IN_HOME),
                section(
                    "Also",
                    &[
                        "Kimi's own config and login",
                        "/proc/*/environ",
                        "/etc/shadow",
                        "the machine's SSH keys",
                    ],
                ),
            ],
        ),
        Preset::Destructive => (
            "Asks a person, even in chaos mode, before a command that destroys work.",
            vec![
                section(
                    "Asks about these, or about their uses that destroy work",
                    &destructive_commands(),
                ),
                section(
                    "Asks before removing a whole folder that is",
                    &[
                        "the project",
                        "a .git folder",
                        "outside the project and not temporary",
                        "named by a variable",
                    ],
                ),
                section(
                    "Asks before running",
                    &["a download", "a program whose name the line computes"],
                ),
                section(
                    "Asks about these unless there are a sandbox and a checkpoint",
                    &[
                        "find -delete",
                        "git branch -D",
                        "git clean -X",
                        "dropping a table of an SQLite file",
                    ],
                ),
                section(
                    "Asks before writing",
                    &["to a disk", "to all of a system folder or the home folder"],
                ),
            ],
        ),
    };
    Explanation {
        name: preset,
        summary,
        sections,
    }
}
