//! `wireward init`: the example config and the default hooks, from inside the binary.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::args::Common;
use super::exit::Exit;
use super::screen::{is_confirmed, print_json, say};
use crate::config::project::{CONFIG_FILE, Project, is_user_folder};
use crate::config::{Config, Home, trust};
use crate::text::one_line;

struct Template {
    /// The path from the project's root.
    name: &'static str,
    content: Cow<'static, str>,
    mode: u32,
}

/// A file that shows which toolchain a project has, and that toolchain's everyday commands.
const TOOLCHAINS: [(&[&str], &[&str]); 5] = [
    (
        &["Cargo.toml"],
        &[
            "cargo build",
            "cargo check",
            "cargo clippy",
            "cargo fmt",
            "cargo test",
        ],
    ),
    (
        &["package.json"],
        &["npm test", "npm run build", "npm run lint"],
    ),
    (
        &[
            "pyproject.toml",
            "pytest.ini",
            "setup.py",
            "setup.cfg",
            "tox.ini",
            "conftest.py",
            "requirements.txt",
        ],
        &["pytest", "python -m pytest", "python3 -m pytest"],
    ),
    (&["go.mod"], &["go build", "go test", "go vet"]),
    (
        &["Makefile", "makefile", "GNUmakefile"],
        &["make check", "make test"],
    ),
];

/// The rules for the toolchains go before this line of the example config.
const FIRST_EXAMPLE_RULE: &str = "# [[approvals.rules]]\n";

fn templates(root: &Path) -> [Template; 4] {
    let hook = |name, content: &'static str| Template {
        name,
        content: content.into(),
        mode: 0o755,
    };
    let rules = toolchain_rules(root) + FIRST_EXAMPLE_RULE;
    let config = include_str!("../../config/config.toml").replacen(FIRST_EXAMPLE_RULE, &rules, 1);
    [
        Template {
            name: CONFIG_FILE,
            content: config.into(),
            mode: 0o644,
        },
        hook(
            ".kimi/hooks/safety-check.sh",
            include_str!("../../config/hooks/safety-check.sh"),
        ),
        hook(
            ".kimi/hooks/completion-check.sh",
            include_str!("../../config/hooks/completion-check.sh"),
        ),
        hook(
            ".kimi/hooks/notify.sh",
            include_str!("../../config/hooks/notify.sh"),
        ),
    ]
}

/// The rules are comments, because such a command runs whatever the agent has written into the project.
fn toolchain_rules(root: &Path) -> String {
    let mut rules = String::new();
    for (files, commands) in TOOLCHAINS {
        if files.iter().any(|file| root.join(file).is_file()) {
            rules += &format!(
                "{FIRST_EXAMPLE_RULE}# command = {commands:?}\n# action = \
                 \"allow\"                    # these run the project's code, unasked\n\n"
            );
        }
    }
    rules
}

/// Write an example config and the default hooks into .kimi/, and trust them
#[derive(clap::Args)]
#[command(
    after_help = "Nothing is overwritten, and nothing is trusted that init did not write.

Example:
  wireward init && wireward check"
)]
pub(super) struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct InitResult {
    written: Vec<&'static str>,
    kept: Vec<&'static str>,
    trusted: bool,
}

pub(super) fn run(args: &Args, common: &Common) -> Exit {
    let home = Home::from_env()?;
    let root = common.work_dir()?;
    ensure!(
        !is_user_folder(&root, Some(&home)),
        "{} is Kimi's own folder; run this in a project",
        root.join(".kimi").display()
    );
    warn_if_inside_a_project(&root, &home);

    let mut result = InitResult::default();
    let templates = templates(&root);
    for template in &templates {
        let path = root.join(template.name);
        if path.symlink_metadata().is_ok() {
            result.kept.push(template.name);
        } else {
            create(&path, template).with_context(|| format!("cannot write {}", path.display()))?;
            result.written.push(template.name);
        }
    }
    // Files that were here already are someone else's code, unless they are ours to the byte. A worktree's policy is the main checkout's.
    let project = Project::discover(&root, Some(&home));
    if project.faults.is_empty()
        && project.policy_root == root
        && project
            .manifest
            .keys()
            .all(|name| is_unchanged_template(&templates, &root, name))
    {
        trust::grant(&home, &project).context("cannot write the trust store")?;
    }
    result.trusted = Config::load(&home, &root, false).unusable.is_none();

    if args.json {
        print_json(&result)?;
    } else {
        print_text(&result)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks the person at the terminal whether to set up a project for which nothing is configured.
pub(super) fn offer_to_init(home: &Home, common: &Common) -> anyhow::Result<()> {
    let root = common.work_dir()?;
    let project = Project::discover(&root, Some(home));
    if !project.manifest.is_empty()
        || !project.faults.is_empty()
        || home.config_file().exists()
        || is_user_folder(&root, Some(home))
    {
        return Ok(());
    }
    say!(
        "{} has no config, so it has no sandbox.",
        one_line(&root.to_string_lossy())
    )?;
    if is_confirmed("Run `wireward init`, which writes one into .kimi/?")? {
        run(&Args { json: false }, common)?;
    }
    Ok(())
}

fn warn_if_inside_a_project(root: &Path, home: &Home) {
    let outer = Project::discover(root, Some(home));
    if outer.root != root && !outer.manifest.is_empty() {
        let outer = one_line(&outer.root.to_string_lossy());
        tracing::warn!(
            "this folder becomes a project of its own, so the guards of {outer} no longer apply in it"
        );
    }
}

fn create(path: &Path, template: &Template) -> io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(template.mode)
        .open(path)?;
    file.write_all(template.content.as_bytes())
}

fn is_unchanged_template(templates: &[Template], root: &Path, name: &Path) -> bool {
    let Some(template) = templates
        .iter()
        .find(|template| Path::new(template.name) == name)
    else {
        return false;
    };
    std::fs::read(root.join(name)).is_ok_and(|found| found == template.content.as_bytes())
}

fn print_text(result: &InitResult) -> io::Result<()> {
    for name in &result.written {
        say!("wrote {name}")?;
    }
    for name in &result.kept {
        say!("kept  {name}")?;
    }
    if result.trusted {
        say!("The project is trusted. After an edit, run `wireward trust` again.")
    } else {
        say!(
            "Not trusted, as some files were here already. Review them, then run `wireward trust`."
        )
    }
}
