//! Answering a command's trapped write: leaving it to the kernel, making it in the command's place, or stopping its git.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::chains::{Chain, Chains, kill_chain_of};
use super::git_folder::{GitFolderJudge, Judgement, Making};
use crate::call::FileAccess;
use crate::config::Grant;
use crate::os::folder::Status;
use crate::os::paths::follow_links;
use crate::os::threads::lock;
use crate::policy::Protection;
use crate::sandbox::activity::Activity;
use crate::sandbox::git::settings::is_in_reach;
use crate::sandbox::grantable::grant_for;
use crate::sandbox::linux::call::Call;
use crate::sandbox::linux::file_call::{Action, FileCall};
use crate::sandbox::linux::plain_writes::{serve_outside_git, spare_package_store};
use crate::sandbox::obstacle::Obstacle;
use crate::sandbox::plan::{Cause, Mount};
use crate::sandbox::terms::Terms;

pub(in crate::sandbox::linux) struct Guard {
    terms: Terms,
    activity: Arc<Activity>,
    chains: Chains,
    git_folders: GitFolderJudge,
    /// The protected files that an approved git of this command has changed. A later one may change them back, as when
    /// a hook sets the user's edits aside and restores them.
    approved_paths: HashSet<PathBuf>,
}

enum Route {
    Kernel,
    Daemon(Making),
    /// `deed` reads on from "because it would". With a grant, a person is asked.
    Stop {
        deed: String,
        grant: Option<Grant>,
    },
}

impl Guard {
    pub fn new(terms: Terms, activity: Arc<Activity>, scratch: &Path) -> Self {
        Self {
            terms,
            activity,
            chains: Chains::new(scratch),
            git_folders: GitFolderJudge::default(),
            approved_paths: HashSet::new(),
        }
    }

    pub fn serve(&mut self, call: Call) {
        let Some(mut write) = FileCall::read(&call)
            .ok()
            .filter(|write| !write.path.starts_with("/dev"))
        else {
            return call.proceed();
        };
        let terms = &self.terms;
        spell_as_mounted(&mut write, terms);
        let git_folder = terms.plan.guarded_git_folder_of(&write.path);
        if git_folder.is_none() {
            take_note(&write, terms, &self.activity);
        }
        if let Err(error) = spare_package_store(&write, terms) {
            return call.finish(Err(error));
        }
        let mut chain = self.chains.of(&call);
        let route = match (git_folder, &mut chain) {
            (Some(top), chain) => route_in_git_folder(
                self.git_folders.judge(&write, top, terms),
                chain.as_deref(),
                terms,
            ),
            (None, Some(chain)) => {
                route_in_work_tree(&write, chain, &mut self.approved_paths, terms, &call)
            }
            (None, None) => return serve_outside_git(call, &write, terms, &self.activity),
        };
        // Objects that nothing refers to do no harm.
        let is_object = git_folder.is_some() && write.path.iter().any(|name| name == "objects");
        let changes_real_file = matches!(route, Route::Daemon(_))
            || (matches!(route, Route::Kernel) && terms.plan.is_writable(&write.path));
        if let Some(chain) = chain.as_mut().filter(|_| changes_real_file && !is_object) {
            chain.journal.note(&write);
        }
        match (route, chain) {
            (Route::Kernel, _) | (Route::Stop { .. }, None) => call.proceed(),
            _ if !call.is_waiting() => {}
            (Route::Daemon(making), _) => match (making.carry_out(&write), &write.action) {
                (Ok(Some(file)), Action::Open { flags, .. }) => {
                    call.return_descriptor(file.as_fd(), flags.contains(OFlags::CLOEXEC))
                }
                (made, _) => call.finish(made.map(drop)),
            },
            (Route::Stop { deed, grant }, Some(chain)) => {
                self.activity.meets(take_back(chain, &deed, grant, terms));
                kill_chain_of(call.thread());
                call.finish(Err(Errno::ROFS.into()));
            }
        }
    }
}

/// Git makes a lock's path absolute with `$PWD`, which may lead through a link.
fn spell_as_mounted(write: &mut FileCall, terms: &Terms) {
    let guarded = &terms.plan.repositories.guarded;
    let respell = |path: &mut PathBuf| {
        let is_other_spelling = |folder: &PathBuf| {
            !path.starts_with(folder) && path.iter().any(|name| Some(name) == folder.file_name())
        };
        let real = || Some(follow_links(path.parent()?)?.join(path.file_name()?));
        if guarded.iter().any(is_other_spelling)
            && let Some(real) =
                real().filter(|real| guarded.iter().any(|folder| real.starts_with(folder)))
        {
            *path = real;
        }
    };
    respell(&mut write.path);
    if let Action::Replace { from, .. } = &mut write.action {
        respell(from);
    }
}

/// Remembers what a hint, or the check after the command, will want to know.
fn take_note(write: &FileCall, terms: &Terms, activity: &Activity) {
    if !terms.limits.is_in_writable_folder(&write.path) {
        return activity
            .writes_outside(&write.path, !matches!(write.action, Action::MakeFolder(_)));
    }
    // What is later written through a link does not show where it goes.
    let linked = match (&write.action, write.path.parent()) {
        (Action::Link(target), Some(folder)) => {
            follow_links(&folder.join(target)).filter(|real| is_in_reach(real, &terms.limits))
        }
        _ => None,
    };
    if let Some(dot_git) = write
        .path
        .ancestors()
        .chain(linked.iter().flat_map(|real| real.ancestors()))
        .find(|above| above.file_name().is_some_and(|name| name == ".git"))
    {
        lock(&terms.planted).note_write(dot_git);
    } else if let Some(from) = write.source() {
        lock(&terms.planted).note_move(from, &write.path);
    }
}

fn route_in_git_folder(judgement: Judgement, chain: Option<&Chain>, terms: &Terms) -> Route {
    match (judgement, chain) {
        (Judgement::Make(making), _) => Route::Daemon(making),
        (Judgement::Leave, _) | (_, None) => Route::Kernel,
        (Judgement::Refuse(deed), _) => Route::Stop { deed, grant: None },
        (Judgement::Ask(change, making), Some(chain)) => {
            let grant = Grant::GitChange {
                line: chain.line.clone(),
                change: change.clone(),
            };
            if terms.permissions.grants.take(&grant) {
                Route::Daemon(making)
            } else {
                Route::Stop {
                    deed: change,
                    grant: Some(grant),
                }
            }
        }
    }
}

fn route_in_work_tree(
    write: &FileCall,
    chain: &mut Chain,
    approved_paths: &mut HashSet<PathBuf>,
    terms: &Terms,
    call: &Call,
) -> Route {
    let exists = Status::of_path(&write.path).is_ok();
    let changes_nothing = match write.action {
        Action::Remove | Action::SetMode(_) => !exists,
        Action::SetTimes(_) => true,
        // Git tries to remove the folders above each file that it has removed.
        Action::RemoveFolder => !chain.may_change_protected,
        Action::MakeFolder(_) => call.find(&write.path).is_ok(),
        _ => false,
    };
    if changes_nothing || terms.plan.is_private(&write.path) {
        return Route::Kernel;
    }
    if !terms.limits.is_in_writable_folder(&write.path) {
        return route_outside(write, exists, terms);
    }
    let mut route = Route::Kernel;
    for path in write.paths() {
        match route_of_path(path, chain, approved_paths, terms) {
            Route::Kernel => {}
            stop @ Route::Stop { .. } => return stop,
            by_daemon => route = by_daemon,
        }
    }
    // The daemon would move whatever the machine has at the other path, hidden or not.
    let moves_plain_file = write.source().is_none_or(|from| {
        terms.limits.is_in_writable_folder(from)
            && Status::of_path(from).is_ok_and(|own| !own.kind.is_dir())
    });
    if moves_plain_file {
        route
    } else {
        Route::Kernel
    }
}

/// `git worktree add` has made its branch by the time that it makes its folder. Git's other writes outside are optional,
/// or come first.
fn route_outside(write: &FileCall, exists: bool, terms: &Terms) -> Route {
    let (Action::MakeFolder(_), Some(real)) = (&write.action, follow_links(&write.path)) else {
        return Route::Kernel;
    };
    if terms.plan.is_writable(&real) || terms.plan.is_private(&real) {
        return Route::Kernel;
    }
    let grant = grant_for(&terms.limits, &terms.plan, &real, true)
        .ok()
        .flatten()
        .filter(|_| !exists);
    Route::Stop {
        deed: format!(
            "write {}, which the sandbox does not let commands write",
            real.display()
        ),
        grant,
    }
}

fn route_of_path(
    path: &Path,
    chain: &mut Chain,
    approved_paths: &mut HashSet<PathBuf>,
    terms: &Terms,
) -> Route {
    let Terms {
        limits,
        plan,
        permissions,
        ..
    } = terms;
    let refuse = |why: &str| Route::Stop {
        deed: format!("change {}, {why}", path.display()),
        grant: None,
    };
    let is_lifted = limits.is_lifted(path);
    let protection = limits.protection(path, path.is_dir());
    let is_denied = |access| {
        limits
            .policy
            .has_rule_against(access, path, &limits.workspace)
    };
    if protection >= Protection::WriteDenied && is_denied(FileAccess::Write) {
        return refuse("which a `deny` rule protects");
    }
    match plan.covering(path) {
        // The index has all that the file has, so nothing can be lost.
        Some((_, Mount::Tracked(text, _), _))
            if std::fs::read(path).ok().is_none_or(|real| *real == **text) =>
        {
            return Route::Daemon(Making::AsItIs);
        }
        Some((_, Mount::Tracked(..), _)) => {
            return refuse("in which the user has changes that the sandbox hides");
        }
        Some((_, Mount::Real { is_writable: true }, _))
            if protection != Protection::WriteAsks || is_lifted =>
        {
            return Route::Kernel;
        }
        Some((_, Mount::Real { .. }, Cause::Outside | Cause::Rule | Cause::Control))
            if protection != Protection::ReadDenied && !path.iter().any(|name| name == ".git") => {}
        // Even `git status` tries this, in a repository that it may only read.
        _ if plan.is_writable(path) || path.ends_with(".git/index.lock") => return Route::Kernel,
        _ => return refuse("which the sandbox guards"),
    }
    let change = format!(
        "change or remove protected files, the first of which is {}",
        path.display()
    );
    let grant = Grant::GitChange {
        line: chain.line.clone(),
        change,
    };
    chain.may_change_protected = chain.may_change_protected || permissions.grants.take(&grant);
    if chain.may_change_protected || approved_paths.contains(path) {
        approved_paths.insert(path.into());
        return Route::Daemon(Making::AsItIs);
    }
    Route::Stop {
        deed: format!("change the protected {}", path.display()),
        grant: Some(grant),
    }
}

/// Git is still blocked in its call, so it sees nothing of this.
fn take_back(chain: &mut Chain, deed: &str, grant: Option<Grant>, terms: &Terms) -> Obstacle {
    let outcome = match chain.journal.take_back() {
        Ok(()) => "All that it had changed is as before.".into(),
        Err(error) => format!("Not all that it had changed could be taken back: {error}."),
    };
    let what = format!(
        "The sandbox has killed `{}`, because it would {deed}. {outcome}",
        crate::text::clip(&chain.line, 200)
    );
    match grant.filter(|grant| terms.permissions.asks() && terms.limits.policy.honours(grant)) {
        Some(grant) => Obstacle::GitStopped { what, grant },
        None => Obstacle::Git(format!(
            "{what} If the task needs that, ask the user to do it."
        )),
    }
}
