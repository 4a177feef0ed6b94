//! The view in which Kimi itself runs, with its own tools and its MCP servers.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::confinement::{Confinement, KimisNeeds, Views, with_attempts};
use super::error::SandboxError;
use super::limits::Limits;
use super::linux::{KimisWrite, trap_writes};
use super::plan::{Access, Cause, HELPER_PATH, Mount, Occupant, Plan, TEMP_FOLDER, ToolFolder};
use super::survey::Survey;
use super::tool_folders::{self, folders_of_sources};
use crate::os::files::{create_private_dir, entries};
use crate::os::paths::{canonical_or_same, expand_home};
use crate::os::threads::lock;

/// MCP servers are started from these caches, so they must not be the ones that commands can write.
const CACHE_VARIABLES: [&str; 4] = [
    "npm_config_cache",
    "GOCACHE",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
];

/// What Kimi needs beside what its commands have. It keeps this machine's network.
#[derive(Default)]
pub(crate) struct KimiView {
    pub home: PathBuf,
    pub writable: Vec<PathBuf>,
    pub readable: Vec<PathBuf>,
    /// Each path with the file that it shows.
    pub replaced: Vec<(PathBuf, PathBuf)>,
    /// The paths that these texts mention are shown, as are those in Kimi's command line.
    pub mentions: Vec<OsString>,
}

impl Confinement {
    /// Has Kimi's process enter a view of its own before it starts.
    pub fn around_kimi(&self, kimi: &mut Command, wanted: KimiView) -> Result<(), SandboxError> {
        let limits = self.permissions.current();
        let caches = limits.home.cache().join("mcp-servers");
        let mut needs = needs_of(&limits, kimi, wanted, &caches)?;
        let mut views = lock(&self.views);
        let open = with_attempts(&mut views.survey, |survey| {
            self.open_view(plan_for_kimi(&limits, survey, &needs)?, Occupant::Kimi)
        })?;
        kimi.env("TMPDIR", TEMP_FOLDER)
            .envs(CACHE_VARIABLES.map(|name| (name, caches.join(name))));
        self.keeper.enter_before_exec(&open.view, kimi)?;
        needs.limits = Some(limits);
        views.of_kimi = Some((open, needs));
        Ok(())
    }

    /// Has each of Kimi's writes outside its own home sent to `writes`, if this machine can do that. `helper` is wireward,
    /// with no arguments yet.
    pub fn trap_kimis_writes(
        &self,
        helper: &mut Command,
        writes: mpsc::Sender<KimisWrite>,
    ) -> io::Result<()> {
        if !self.features.has_listener {
            tracing::warn!(
                "System calls cannot be watched here, so only the hook guards Kimi's own writes."
            );
            return Ok(());
        }
        trap_writes(
            helper,
            self.permissions.configured().kimi_folders.clone(),
            writes,
        )
    }

    /// Whether a grant or a new config has changed the limits since Kimi's view was made.
    pub fn is_kimis_view_stale(&self) -> bool {
        let known = lock(&self.views)
            .of_kimi
            .as_ref()
            .and_then(|(_, needs)| needs.limits.clone());
        known
            .map(|old| (old, self.permissions.current()))
            .is_some_and(|(old, new)| {
                old.granted != new.granted || !Arc::ptr_eq(&old.policy, &new.policy)
            })
    }

    /// Shows Kimi's own tools what has been granted, and what a call of theirs has been allowed to read.
    /// Each path is as the call spells it.
    pub fn open_to_kimi(&self, paths: &[PathBuf]) -> Result<(), SandboxError> {
        let mut views = lock(&self.views);
        let Views {
            survey,
            of_kimi: Some((open, needs)),
            ..
        } = &mut *views
        else {
            return Ok(());
        };
        for path in paths {
            let real = path.canonicalize()?;
            needs
                .added
                .readable
                .extend((open.plan.access(&real) == Access::Hidden).then_some(real));
            needs.spellings.push(path.clone());
        }
        let limits = needs.limits.insert(self.permissions.current()).clone();
        let plan = plan_for_kimi(&limits, survey, needs)?;
        self.keeper
            .extend(&open.view, plan.steps_since(&open.plan))?;
        open.plan = plan.into();
        Ok(())
    }
}

fn needs_of(
    limits: &Limits,
    kimi: &Command,
    wanted: KimiView,
    caches: &Path,
) -> Result<KimisNeeds, SandboxError> {
    let mut needs = KimisNeeds::default();
    for folder in [&wanted.home, caches]
        .into_iter()
        .chain(wanted.writable.iter().map(PathBuf::as_path))
    {
        create_private_dir(folder)?;
        needs.added.writable.push(folder.canonicalize()?);
        needs.spellings.push(folder.to_owned());
    }
    needs.home = wanted.home.canonicalize()?;
    needs.programs.extend(which::which(kimi.get_program()));
    let of_kimi = std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"KIMI_"))
        .map(|(_, value)| value);
    let texts = kimi
        .get_args()
        .map(OsString::from)
        .chain(of_kimi)
        .chain(wanted.mentions);
    needs
        .programs
        .extend(texts.flat_map(|text| paths_in(&text)));
    // Kimi's config may be a link into a repository of dotfiles.
    let linked = entries(&needs.home).filter(|entry| entry.is_symlink());
    for path in linked.chain(limits.credential_files.iter().cloned()) {
        needs.added.readable.extend(path.canonicalize());
        needs.spellings.push(path);
    }
    let read_only = Mount::Real { is_writable: false };
    for path in wanted.readable.iter().chain([&limits.helper]) {
        needs
            .added
            .overrides
            .push((path.canonicalize()?, read_only.clone(), Cause::Guard));
    }
    for (path, source) in wanted
        .replaced
        .into_iter()
        .chain([(HELPER_PATH.into(), limits.helper.clone())])
    {
        needs.added.overrides.push((
            path,
            Mount::Replaced {
                source: source.canonicalize()?,
                is_writable: false,
            },
            Cause::Guard,
        ));
    }
    Ok(needs)
}

fn plan_for_kimi(
    limits: &Limits,
    survey: &mut Survey,
    needs: &KimisNeeds,
) -> Result<Plan, SandboxError> {
    let mut found = survey.look_with(limits, &needs.programs, &needs.spellings)?;
    found.occupant = Occupant::Kimi;
    found.writable.extend_from_slice(&needs.added.writable);
    found.readable.extend_from_slice(&needs.added.readable);
    found.control.extend(
        ["config.toml", "mcp.json"]
            .iter()
            .filter_map(|name| needs.home.join(name).canonicalize().ok()),
    );
    // The other Kimi's home stays hidden, unless this Kimi is installed there.
    let is_needed = |path: &Path| {
        let holds_program = limits.kimi_folders.homes().contains(&path)
            && needs
                .programs
                .iter()
                .any(|own| own.is_file() && canonical_or_same(own).starts_with(path));
        path == needs.home || holds_program || needs.added.readable.iter().any(|own| own == path)
    };
    found.guarded.retain(|item| !is_needed(&item.path));
    found.overrides.retain(|(path, ..)| {
        !found
            .writable
            .iter()
            .any(|own| !limits.is_in_writable_folder(own) && path.starts_with(own))
    });
    found.overrides.extend_from_slice(&needs.added.overrides);
    let tool_folders = std::mem::take(&mut found.tool_folders);
    let real_ones = tool_folders
        .iter()
        .filter(|folder| folder.path.is_dir() && folder.path != tool_folders::config_folder());
    let real_ones = real_ones.filter(|folder| !limits.is_denied(&folder.path, true));
    Arc::make_mut(&mut found.surroundings)
        .shown
        .extend(real_ones.map(|folder| folder.path.clone()));
    for (path, source) in shared_sources(&tool_folders) {
        found.overrides.push((
            path,
            Mount::Replaced {
                source,
                is_writable: false,
            },
            Cause::Outside,
        ));
    }
    Ok(Plan::new(&found))
}

/// Pairs each folder of libraries' source code with the commands' copy of it. Kimi's tools see that copy.
pub(super) fn shared_sources(tool_folders: &[ToolFolder]) -> Vec<(PathBuf, PathBuf)> {
    let with_copy = |path: PathBuf| {
        let path = path.canonicalize().ok()?;
        let tool = tool_folders
            .iter()
            .find(|own| own.is_warm && path.starts_with(&own.path))?;
        let inner = path.strip_prefix(&tool.path).ok()?;
        // A command may have removed the folder from the copy, or put something else in its place.
        let is_intact = inner.ancestors().all(|part| {
            !tool
                .changes
                .join(part)
                .symlink_metadata()
                .is_ok_and(|own| !own.is_dir())
        });
        let source = tool.source.join(inner);
        is_intact.then_some((path, source))
    };
    folders_of_sources()
        .into_iter()
        .filter_map(with_copy)
        .collect()
}

/// Lists the absolute paths in an argument or in a JSON text.
fn paths_in(text: &OsStr) -> Vec<PathBuf> {
    let text = text.to_string_lossy();
    let strings = text.split(['"', '\'']);
    let words = text.split(['"', '\'', ' ', '=', ':']);
    strings
        .chain(words)
        .map(expand_home)
        .filter(|path| path.is_absolute() && path.exists())
        .collect()
}
