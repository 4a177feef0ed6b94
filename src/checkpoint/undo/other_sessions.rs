//! Telling a turn's changes from those of sessions that ran at the same time.
//!
//! Two snapshots show only that a file has changed. The other session's checkpoints narrow down when, and the calls in
//! the two logs say who could have done it.

use std::collections::{BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::call::shell::Word;
use crate::call::{Effect, FileAccess, Files, PathContext, PathStyle, Role, ToolCall, effects_of};
use crate::checkpoint::changes::differences_of;
use crate::checkpoint::error::Result;
use crate::checkpoint::history::{Checkpoint, History};
use crate::checkpoint::trees::Trees;
use crate::config::Home;
use crate::runlog::session_folder::SessionFolder;
use crate::runlog::transcript::{Item, Transcript};
use crate::runlog::{LogError, Reader};

/// Whose a changed path is. These are ordered, and the last that applies to any of several turns counts.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Claim {
    Ours,
    /// It cannot be told from the work of the session with this id.
    Shared(String),
    Theirs(String),
}

/// The sessions that were at work in the project during one of our turns.
#[derive(Default)]
pub(super) struct OtherSessions {
    root: PathBuf,
    ours: Writes,
    others: Vec<Other>,
}

struct Other {
    id: String,
    writes: Writes,
    /// The paths that changed while both ran. This is `None` if the other has no checkpoints that tell.
    changed_meanwhile: Option<BTreeSet<PathBuf>>,
}

/// What a session's calls may have written.
#[derive(Default)]
struct Writes {
    /// The full paths that calls have named.
    named: BTreeSet<PathBuf>,
    /// Whether a call may have written anything at all, as a script may.
    is_unbounded: bool,
}

impl OtherSessions {
    /// `span` is the checkpoints before and after our turn.
    pub fn during(
        home: &Home,
        session: &SessionFolder,
        root: &Path,
        trees: &Trees,
        span: [Checkpoint; 2],
    ) -> Self {
        let time = span[0].time..=span[1].time;
        let mut others = Vec::new();
        for other in SessionFolder::list(home, None)
            .iter()
            .filter(|other| other.path != session.path)
        {
            let history = History::read(other).ok().flatten();
            let same_store = history.as_ref().filter(|history| history.root == root);
            others.extend(
                same_store.and_then(|history| Other::undoing(other, history, trees, &time)),
            );
            if other.modified() < *time.start() {
                continue;
            }
            let Some(folder) = other.work_dir().map(PathBuf::from) else {
                continue;
            };
            let mut writes = Writes::logged(other, &folder, &time);
            // A script is taken to stay in its own project. One in a folder around ours could be anybody's.
            let its_root = history.as_ref().map_or(&folder, |history| &history.root);
            writes.is_unbounded &=
                its_root.starts_with(root) || (history.is_some() && root.starts_with(its_root));
            let changed_meanwhile = match same_store {
                Some(history) => changed_meanwhile(history, trees, span).ok().flatten(),
                None => None,
            };
            if writes.is_unbounded || !writes.named.is_empty() {
                others.push(Other {
                    id: other.id.clone(),
                    writes,
                    changed_meanwhile,
                });
            }
        }
        if others.is_empty() {
            return Self::default();
        }
        let folder = session.work_dir().map_or(root.to_owned(), PathBuf::from);
        Self {
            root: root.to_owned(),
            ours: Writes::logged(session, &folder, &time),
            others,
        }
    }

    /// A folder stands for everything in it.
    pub fn claim(&self, path: &Path) -> Claim {
        let claims = self.others.iter().map(|other| {
            let full_path = self.root.join(path);
            let has_changed_meanwhile = other.changed_meanwhile.as_ref().is_none_or(|changed| {
                let next = changed.range(path.to_owned()..).next();
                next.is_some_and(|changed| changed.starts_with(path))
            });
            let (we_name, they_name) =
                (self.ours.names(&full_path), other.writes.names(&full_path));
            if !has_changed_meanwhile || !(they_name || other.writes.is_unbounded) {
                Claim::Ours
            } else if !we_name && (they_name || !self.ours.is_unbounded) {
                Claim::Theirs(other.id.clone())
            } else {
                Claim::Shared(other.id.clone())
            }
        });
        claims.max().unwrap_or(Claim::Ours)
    }
}

impl Other {
    /// Returns what the session's undos have changed in that time, if it has had any.
    fn undoing(
        session: &SessionFolder,
        history: &History,
        trees: &Trees,
        time: &RangeInclusive<SystemTime>,
    ) -> Option<Self> {
        let mut changed = BTreeSet::new();
        for change in history
            .changes
            .iter()
            .filter(|change| change.undo.is_some())
        {
            if let Some(after) = change.after.filter(|_| time.contains(&change.before.time)) {
                let differences =
                    differences_of(trees, change, after.snapshot, |_| true).unwrap_or_default();
                changed.extend(differences.into_iter().map(|difference| difference.path));
            }
        }
        (!changed.is_empty()).then(|| Self {
            id: session.id.clone(),
            writes: Writes {
                named: changed.iter().map(|path| history.root.join(path)).collect(),
                is_unbounded: false,
            },
            changed_meanwhile: Some(changed),
        })
    }
}

/// Compares the later of the two starts with the earlier of the two ends, for each turn that overlaps `ours`.
fn changed_meanwhile(
    theirs: &History,
    trees: &Trees,
    ours: [Checkpoint; 2],
) -> Result<Option<BTreeSet<PathBuf>>> {
    let mut changed = None;
    for turn in theirs.changes.iter().filter(|change| change.undo.is_none()) {
        let start = std::cmp::max_by_key(turn.before, ours[0], |checkpoint| checkpoint.time);
        let end = std::cmp::min_by_key(ours[1], turn.after.unwrap_or(ours[1]), |checkpoint| {
            checkpoint.time
        });
        if start.time <= end.time {
            let differences = trees.differences(start.snapshot, end.snapshot)?;
            let paths = differences.into_iter().map(|difference| difference.path);
            changed.get_or_insert_with(BTreeSet::new).extend(paths);
        }
    }
    Ok(changed)
}

impl Writes {
    /// Collects the calls that may have been running at some moment of `time`.
    fn logged(session: &SessionFolder, work_dir: &Path, time: &RangeInclusive<SystemTime>) -> Self {
        let paths = PathContext {
            style: PathStyle::Any,
            work_dir: work_dir.to_owned(),
        };
        let mut writes = Self::default();
        match calls_during(session, time) {
            Ok(calls) => calls
                .iter()
                .for_each(|call| writes.add(&effects_of(call, &paths))),
            Err(_) => writes.is_unbounded = true,
        }
        writes
    }

    fn add(&mut self, effects: &[Effect]) {
        for effect in effects {
            match effect {
                Effect::File(FileAccess::Read, _) | Effect::Fetch(_) | Effect::Possible(_) => {}
                Effect::File(_, Files::One(path)) => {
                    self.named
                        .extend(path.before_links.iter().chain(&path.after_links).cloned());
                }
                Effect::File(_, Files::Tree(tree)) => {
                    self.named.extend(tree.root.after_links.iter().cloned())
                }
                Effect::File(_, Files::Unknown { .. })
                | Effect::Opaque(_)
                | Effect::Unreadable(_) => {
                    self.is_unbounded = true;
                }
                Effect::Exec(exec) => {
                    // A pattern matched other files then than it does now, and git changes files that it does not name.
                    let hides_paths = exec.argv.iter().any(|word| word.as_pattern().is_some())
                        || exec.argv.first().and_then(Word::as_literal) == Some("git");
                    self.is_unbounded |=
                        exec.role == Role::Unknown || (exec.role == Role::Edits && hides_paths);
                    self.add(&exec.effects);
                }
            }
        }
    }

    /// Whether a call has named the path, or a folder above it.
    fn names(&self, path: &Path) -> bool {
        path.ancestors().any(|path| self.named.contains(path))
    }
}

fn calls_during(
    session: &SessionFolder,
    time: &RangeInclusive<SystemTime>,
) -> std::result::Result<Vec<ToolCall>, LogError> {
    let mut transcript = Transcript::default();
    let mut calls = Vec::new();
    let mut running = HashMap::new();
    // A call is logged in parts, so all that is sure of its start is that it came after the last prompt or result.
    let mut earliest_start = SystemTime::UNIX_EPOCH;
    Reader::open(session.log_path())?.for_each(|record, _| {
        let now = humantime::parse_rfc3339(&record.ts).unwrap_or(earliest_start);
        for item in transcript.read_without_text(record) {
            let ended = match item {
                Item::Call(call) if earliest_start <= *time.end() => {
                    running.insert(call.id.clone(), call);
                    continue;
                }
                Item::Result { call_id, .. } => Vec::from_iter(running.remove(&call_id)),
                Item::Prompt(_) | Item::TurnEnded(_) => {
                    running.drain().map(|(_, call)| call).collect()
                }
                _ => continue,
            };
            calls.extend(ended.into_iter().filter(|_| now >= *time.start()));
            earliest_start = now;
        }
        Ok::<_, LogError>(())
    })?;
    calls.extend(running.into_values());
    for item in transcript.finish() {
        if let Item::Call(call) = item
            && earliest_start <= *time.end()
        {
            calls.push(call);
        }
    }
    Ok(calls)
}
