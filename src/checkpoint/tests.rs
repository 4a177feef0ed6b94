//! The limits, at sizes that a test can reach. tests/it/undo has everything else.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use super::scan::Limits;
use super::tree::Usage;
use super::*;
use crate::config::{Config, Home};
use crate::os::progress::Progress;
use crate::policy::{Harm, UndoGaps};
use crate::runlog::session_folder::SessionFolder;

const BLOCK: u64 = 4096;

struct Project {
    root: PathBuf,
    checkpoints: Checkpoints,
    _folder: TempDir,
}

impl Project {
    fn new(limits: Limits) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap().join("project");
        fs::create_dir_all(root.join(".git")).unwrap();
        fs::write(root.join(".gitignore"), "data\n").unwrap();
        let home = Home::at(&root.with_file_name("state")).unwrap();
        let session = SessionFolder::new(&home, &root, "one").unwrap();
        fs::create_dir_all(&session.path).unwrap();
        fs::write(session.log_path(), "").unwrap();
        let config = Config::load(&home, &root, true);
        let policy = crate::policy::Policy::of(&config, &home).into();
        let mut checkpoints = Checkpoints::new(&config.root, policy, &home, &session);
        checkpoints.limits = limits;
        Self {
            root,
            checkpoints,
            _folder: folder,
        }
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Returns the first path that the checkpoint could not protect.
    fn turn(&self, number: u64, work: impl FnOnce()) -> Option<PathBuf> {
        let (progress, never) = (Progress::hidden(), CancellationToken::new());
        let start = self
            .checkpoints
            .begin_turn(number, &progress, &never)
            .unwrap();
        work();
        self.checkpoints
            .end_turn(number, false, &progress, &never)
            .unwrap();
        start.unprotected
    }

    /// Returns what was not taken back.
    fn undo(&self, turn: u64) -> Result<Vec<Kept>, CheckpointError> {
        let request = Request {
            turns: Turns::Only(turn),
            moves_commits: false,
            is_forced: false,
        };
        let mut kept = Vec::new();
        undo(&self.checkpoints, request, Progress::hidden(), |undone| {
            kept.clone_from(&undone.kept);
            Ok(())
        })?;
        Ok(kept)
    }

    fn is_lost(&self, name: &str, harm: Harm) -> bool {
        self.checkpoints
            .coverage
            .first_lost(&self.root.join(name), harm)
            .is_some()
    }
}

#[test]
fn past_the_budget_files_are_held_and_past_the_links_they_are_named() {
    let project = Project::new(Limits {
        budget: Usage {
            names: 100,
            bytes: 4 * BLOCK,
        },
        links: 3,
        ..Limits::DEFAULT
    });
    let names: Vec<_> = (0..10).map(|number| format!("data/{number}")).collect();
    names.iter().for_each(|name| project.write(name, name));
    project.write("source", "old");

    let mut lost = Vec::new();
    let unprotected = project.turn(1, || {
        lost.extend(
            names
                .iter()
                .filter(|name| project.is_lost(name, Harm::Deletion))
                .map(PathBuf::from),
        );
        assert_eq!(
            names
                .iter()
                .filter(|name| project.is_lost(name, Harm::Overwriting))
                .count(),
            6
        );
        assert!(
            project.is_lost("data", Harm::Deletion)
                && !project.is_lost("source", Harm::Overwriting)
        );
        fs::remove_dir_all(project.root.join("data")).unwrap();
        project.write("source", "new");
    });
    assert_eq!(lost.len(), 3);
    assert_eq!(unprotected, Some(project.root.join(&lost[0])));

    let kept: Vec<_> = project
        .undo(1)
        .unwrap()
        .into_iter()
        .map(|kept| kept.path)
        .collect();
    assert_eq!(kept, lost);
    for name in names
        .iter()
        .filter(|name| !lost.contains(&PathBuf::from(name)))
    {
        assert_eq!(&fs::read_to_string(project.root.join(name)).unwrap(), name);
    }
    assert_eq!(
        fs::read_to_string(project.root.join("source")).unwrap(),
        "old"
    );
}

#[test]
fn a_file_that_has_a_copy_keeps_one_when_the_budget_runs_out() {
    let project = Project::new(Limits {
        budget: Usage {
            names: 100,
            bytes: 2 * BLOCK,
        },
        ..Limits::DEFAULT
    });
    project.write("data/zz-notes", "first");
    project.turn(1, || {
        (0..10).for_each(|number| project.write(&format!("data/{number}"), "bulk"))
    });
    project.write("data/zz-notes", "second");
    project.turn(2, || project.write("data/zz-notes", "third"));
    assert_eq!(project.undo(2).unwrap(), []);
    assert_eq!(
        fs::read_to_string(project.root.join("data/zz-notes")).unwrap(),
        "second"
    );
}

#[test]
fn a_folder_with_too_many_names_costs_only_itself() {
    let project = Project::new(Limits {
        budget: Usage {
            names: 20,
            ..Limits::DEFAULT.budget
        },
        ..Limits::DEFAULT
    });
    (0..30).for_each(|number| project.write(&format!("data/many/{number}"), ""));
    project.write("data/few/one", "old");
    project.turn(1, || {
        assert!(
            project.is_lost("data/many/7", Harm::Deletion)
                && !project.is_lost("data/many/new", Harm::Overwriting)
        );
        fs::remove_dir_all(project.root.join("data")).unwrap();
    });
    let kept = project.undo(1).unwrap();
    assert_eq!(
        (kept.len(), kept[0].path.to_str(), kept[0].is_gone),
        (1, Some("data/many"), true)
    );
    assert!(project.root.join("data/few/one").exists());
}

#[test]
fn a_full_store_drops_its_oldest_turns() {
    let limit = 200 * BLOCK;
    let project = Project::new(Limits {
        store_bytes: limit,
        ..Limits::DEFAULT
    });
    for turn in 1..=20 {
        project.turn(turn, || {
            project.write("file", vec![turn as u8; 25 * BLOCK as usize])
        });
        let files = ignore::WalkBuilder::new(project.checkpoints.home.checkpoints())
            .standard_filters(false)
            .build();
        let sizes = files
            .map(|entry| entry.unwrap().metadata().unwrap())
            .filter(|file| file.is_file());
        assert!(
            sizes.map(|file| file.len()).sum::<u64>() <= limit,
            "turn {turn}"
        );
    }
    assert!(matches!(project.undo(1), Err(CheckpointError::Expired(1))));
    for turn in [20, 19] {
        project.undo(turn).unwrap();
        assert_eq!(
            fs::read(project.root.join("file")).unwrap()[0],
            turn as u8 - 1
        );
    }
}
