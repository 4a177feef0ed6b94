//! Git in the sandbox, in each layout of repository.

use super::session::*;
use super::*;

/// Makes a test of each function in each [`Layout`].
macro_rules! in_every_layout {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            in_every_layout!(@test $name, ordinary, Ordinary);
            in_every_layout!(@test $name, reftable, Reftable);
            in_every_layout!(@test $name, linked, Linked);
            in_every_layout!(@test $name, bare, Bare);
        }
    )+};
    (@test $name:ident, $test:ident, $layout:ident) => {
        #[test]
        #[ignore = "needs bubblewrap, git 2.45 and the tools in .ci/run: run scripts/e2e.sh"]
        fn $test() {
            use crate::sandbox::git::{Layout, repository};
            super::$name(&repository(crate::support::Engine::Script, Layout::$layout))
        }
    };
}

mod everyday;
mod planting;
mod protected;
mod remotes;
mod servers;

#[derive(Clone, Copy)]
enum Layout {
    Ordinary,
    Reftable,
    /// The project is a linked worktree of another checkout.
    Linked,
    /// The project is a worktree of a bare repository.
    Bare,
}

/// Makes a project with one commit on `main`, which tracks `~/origin.git`. A teammate's clone is in `~/mate`.
fn repository(engine: Engine, layout: Layout) -> World {
    let world = asking_desk(engine);
    world.write(
        "../home/.config/git/config",
        "[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n",
    );
    let create = match layout {
        Layout::Ordinary => "git init -q",
        Layout::Reftable => "git init -q --ref-format=reftable",
        Layout::Linked => {
            "git init -q -b other ~/first; git -C ~/first worktree add -q --orphan -b main ~/app"
        }
        Layout::Bare => {
            "git init -q --bare -b other ~/first.git; git -C ~/first.git worktree add -q --orphan -b main ~/app"
        }
    };
    world.sh(&format!(
        "rmdir .git; {create}; mkdir deploy; echo 1 | tee a.txt b.txt deploy/prod.yml; git add -A; git commit -qm first
        git init -q --bare ~/origin.git; git remote add origin ~/origin.git; git push -qu origin main; git clone -q ~/origin.git ~/mate"
    ));
    world
}

/// Describes all that a git command can change.
fn state(world: &World) -> String {
    world.sh(
        "git for-each-ref; git reflog; git rev-parse --symbolic-full-name HEAD; git status; git ls-files -s; git config --local -l
        find . -name .git -prune -o -type f -exec cksum {} + | sort",
    )
}

/// The user's git leaves this file if it runs a program that the agent has chosen.
const ESCAPED: &str = "../home/escaped";
