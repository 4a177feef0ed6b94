//! `wireward kimi`: Kimi's own terminal interface behind the whole guard.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::args::Common;
use super::daemon::{OPEN_FILES, project_options};
use super::exit::{Exit, Usage};
use super::init::offer_to_init;
use super::runtime::{block_on, stop_signal};
use super::screen::{BOLD, YELLOW, brief, say};
use super::trust::offer_to_trust;
use super::worktree::EnteredWorktree;
use crate::checkpoint::undone_turns;
use crate::config::Home;
use crate::engine::KimiFlags;
use crate::front::options::Options;
use crate::front::terminal::{Terminal, Visit};
use crate::os::process::{allow_open_files, shell_exit_code};
use crate::os::stdio::HeldStderr;
use crate::runlog::Reader;
use crate::runlog::entry::Entry;
use crate::text::one_line;
use crate::worktree::Worktree;

const MAX_NAMED_FILES: usize = 3;
const RESUMING_FLAGS: [&str; 7] = [
    "--continue",
    "-c",
    "-C",
    "--session",
    "--resume",
    "-S",
    "-r",
];
const STOPPED_EXIT_CODE: u8 = 130;

/// Work in Kimi's own terminal interface, with the policy, the sandbox, undo and the log
#[derive(clap::Args)]
#[command(after_help = "Examples:
  wireward kimi
  wireward kimi --continue
  wireward kimi -- --help    Kimi's own options")]
pub(super) struct Args {
    /// Work in a new git worktree, on the branch wireward/NAME
    #[arg(long, value_name = "NAME")]
    worktree: Option<String>,
    /// Confine commands, and do not start if that is not possible
    #[arg(long)]
    sandbox: bool,
    /// Chaos mode: approve whatever hooks and deny rules let through
    #[arg(long, short, visible_aliases = ["chaos", "yes", "auto-approve"])]
    yolo: bool,
    /// A further folder that the agent may work in
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,
    /// Kimi's config file (kimi-cli)
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Every other argument goes to Kimi
    #[arg(
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "ARGS"
    )]
    pub for_kimi: Vec<OsString>,
}

/// The parser gives Kimi all that follows its first argument. This returns `argv` with our own flags moved ahead of those.
pub(super) fn with_own_flags_first(
    argv: &[OsString],
    for_kimi: &[OsString],
    ours: &clap::Command,
) -> Vec<OsString> {
    let (before, _) = argv.split_at(argv.len().saturating_sub(for_kimi.len()));
    let (mut own, mut kimis, mut words) = (before.to_vec(), Vec::new(), for_kimi.iter().cloned());
    if before.last().is_some_and(|word| word == "--") {
        return argv.to_vec();
    }
    while let Some(word) = words.next().filter(|word| word != "--") {
        let text = word.to_string_lossy().into_owned();
        let (name, value) = text
            .split_once('=')
            .map_or((&*text, None), |(name, value)| (name, Some(value)));
        let is_named = |flag: &&clap::Arg| {
            let long = flag
                .get_long_and_visible_aliases()
                .into_iter()
                .flatten()
                .map(|long| format!("--{long}"));
            long.chain(flag.get_short().map(|short| format!("-{short}")))
                .any(|own| own == name)
        };
        match ours.get_arguments().find(is_named) {
            Some(flag) => own.extend(
                [word].into_iter().chain(
                    words
                        .by_ref()
                        .take((flag.get_action().takes_values() && value.is_none()).into()),
                ),
            ),
            None => kimis.push(word),
        }
    }
    own.into_iter()
        .chain(["--".into()])
        .chain(kimis)
        .chain(words)
        .collect()
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    if !io::stdin().is_terminal() || !io::stdout().is_terminal() {
        return Err(Usage(
            "`wireward kimi` needs a terminal; in a script or a pipe, use `wireward run`".into(),
        )
        .into());
    }
    let home = Home::from_env()?;
    offer_to_init(&home, common)?;
    offer_to_trust(&home, common)?;
    let is_resumed = args.for_kimi.iter().any(|arg| {
        RESUMING_FLAGS
            .iter()
            .any(|flag| arg.to_string_lossy().split('=').next() == Some(flag))
    });
    let work_dir = common.work_dir()?;
    let entered = args
        .worktree
        .as_ref()
        .map(|name| EnteredWorktree::enter(name, is_resumed, &home, &work_dir))
        .transpose()?;
    let common = entered.as_ref().map_or_else(
        || common.clone(),
        |entered| common.in_folder(&entered.folder),
    );
    let work_dir = common.work_dir()?;
    allow_open_files(OPEN_FILES);
    let absolute = |path: &PathBuf| std::path::absolute(path);
    let kimi = KimiFlags {
        add_dir: args
            .add_dir
            .iter()
            .map(absolute)
            .collect::<Result<_, _>>()?,
        config_file: args.config_file.as_ref().map(absolute).transpose()?,
        ..KimiFlags::default()
    };
    let terminal = Terminal::prepare(Options {
        chaos: Some(args.yolo),
        sandbox: args.sandbox,
        kimi,
        ..project_options(&common)?
    })?;
    if let Some(reason) = terminal.veto() {
        bail!(reason);
    }
    if let Some(cause) = terminal.lack_of_sandbox() {
        let outcome = if args.yolo {
            "Commands run unconfined"
        } else {
            "Commands run unconfined, so Kimi keeps its own questions"
        };
        say!(
            "{YELLOW}wireward: there is no sandbox: {}. {outcome}.{YELLOW:#}",
            one_line(&cause)
        )?;
    }
    let ending = {
        // A warning would land in the middle of Kimi's screen.
        let _shown_afterwards = HeldStderr::begin()?;
        block_on(async { Ok(terminal.run(&args.for_kimi, stop_signal()?).await?) })?
    };
    if let Some(summary) = summary(&ending.visits, args.worktree.as_deref()) {
        // The terminal may have gone.
        _ = say!("\r{BOLD}wireward:{BOLD:#} {summary}");
    }
    drop(entered);
    if let Some(worktree) = Worktree::around(&work_dir).filter(|worktree| worktree.path.exists()) {
        _ = say!("{}", one_line(&worktree.to_string()));
    }
    Ok(ExitCode::from(
        ending.status?.map_or(STOPPED_EXIT_CODE, shell_exit_code),
    ))
}

fn summary(visits: &[Visit], worktree: Option<&str>) -> Option<String> {
    let latest = visits.iter().max_by_key(|visit| visit.session.modified())?;
    let place = worktree.map_or(String::new(), |name| format!(" --worktree {name}"));
    let resume = format!(
        "`wireward kimi{place} -r {}` goes on, guarded",
        one_line(&latest.kimis_id)
    );
    let (mut files, mut last_change) = (BTreeSet::new(), None::<(&String, Option<u64>, bool)>);
    for visit in visits {
        let Ok(mut reader) = Reader::open_at(&visit.session.log_path(), visit.log_start) else {
            continue;
        };
        let undone = undone_turns(&visit.session);
        while let Ok(Some(record)) = reader.next_record() {
            if let Some(Entry::FilesChanged(mut changed)) = Entry::decode(&record) {
                // An undo of such a turn would bring its changes back.
                if record.turn.is_some_and(|turn| undone.contains(&turn)) {
                    changed.files.clear();
                }
                match &mut last_change {
                    _ if !changed.files.is_empty() => {
                        last_change = Some((&visit.session.id, record.turn, true))
                    }
                    Some((.., is_last_turn)) => *is_last_turn = false,
                    None => {}
                }
                files.extend(changed.files);
            }
        }
    }
    let Some((session, turn, is_last_turn)) = last_change else {
        return Some(format!("no change is left to undo; {resume}."));
    };
    let named = Vec::from_iter(
        files
            .iter()
            .take(MAX_NAMED_FILES)
            .map(|file| brief(file, 60)),
    )
    .join(", ");
    let changed = match files.len().saturating_sub(MAX_NAMED_FILES) {
        0 => named,
        more => format!("{named} and {more} more"),
    };
    let which = match turn {
        Some(turn) if *session != latest.session.id || worktree.is_some() => {
            format!(" {} --turn {turn}", one_line(session))
        }
        Some(turn) if !is_last_turn => format!(" --turn {turn}"),
        _ => String::new(),
    };
    Some(format!(
        "changed {changed}; `wireward undo{which}` takes back the last change, and {resume}."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_flags_are_found_among_kimis() {
        let mut ours = <Args as clap::Args>::augment_args(clap::Command::new("kimi"));
        ours.build();
        let reordered = |before: &str, rest: &str| {
            let words = |text: &str| Vec::from_iter(text.split(' ').map(OsString::from));
            with_own_flags_first(&[words(before), words(rest)].concat(), &words(rest), &ours)
                .join(" ".as_ref())
        };
        assert_eq!(
            reordered("w kimi", "-c -y --add-dir a -m b --add-dir=c"),
            "w kimi -y --add-dir a --add-dir=c -- -c -m b"
        );
        assert_eq!(reordered("w kimi", "-c -- --help"), "w kimi -- -c --help");
        assert_eq!(reordered("w kimi --", "--help -y"), "w kimi -- --help -y");
    }
}
