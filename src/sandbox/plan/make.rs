//! Working out the plan from what a survey has found. Later steps overrule earlier ones.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::findings::{Findings, Item, Occupant, Protected, Surroundings, ToolFolder};
use super::layout::Plan;
use super::mount::{Access, Cause, Mount, TEMP_FOLDER};
use crate::policy::Protection;

const DEVICES: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("ptmx", "pts/ptmx"),
    ("stderr", "/proc/self/fd/2"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
];

impl Plan {
    pub fn new(found: &Findings) -> Self {
        let mut plan = Self::default();
        plan.add_system(found);
        plan.add_surroundings(found);
        for path in &found.readable {
            plan.put(path, Mount::Real { is_writable: false }, Cause::Outside);
        }
        for path in &found.writable {
            plan.put(path, Mount::Real { is_writable: true }, Cause::Outside);
        }
        for folder in &found.repositories.guarded {
            plan.put(folder, Mount::Real { is_writable: false }, Cause::Control);
        }
        plan.repositories = found.repositories.clone();
        plan.add_policy(found);
        for path in &found.control {
            if plan.access(path) == Access::Writable {
                plan.put(path, Mount::Real { is_writable: false }, Cause::Control);
            }
            plan.take_exceptions(path, Access::ReadOnly, found);
        }
        for item in &found.guarded {
            plan.take_exceptions(&item.path, Access::Hidden, found);
            plan.hide(item, Cause::Guard);
        }
        for (path, mount, cause) in &found.overrides {
            plan.put(path, mount.clone(), *cause);
        }
        plan.add_links(&found.surroundings);
        plan.add_pins(found);
        plan
    }

    fn put(&mut self, path: &Path, mount: Mount, cause: Cause) {
        // In a writable /tmp, a write beside a project that lies there would seem to work.
        let top = path
            .ancestors()
            .skip(1)
            .find(|above| above.parent() == Some(Path::new(TEMP_FOLDER)));
        if let Some(top) = top.filter(|top| self.is_private(top)) {
            self.mounts
                .insert(top.into(), (Mount::Empty, Cause::SandboxOwn));
        }
        self.mounts.insert(path.into(), (mount, cause));
    }

    fn hide(&mut self, item: &Item, cause: Cause) {
        let mount = if item.is_folder {
            Mount::Empty
        } else {
            Mount::Mask(None)
        };
        let is_in_empty_folder = matches!(self.covering(&item.path), Some((_, Mount::Empty, _)));
        // Where nothing is shown anyway, the mount only records its cause.
        if self.access(&item.path) != Access::Hidden
            || (is_in_empty_folder && cause == Cause::Guard && item.is_folder)
        {
            self.put(&item.path, mount, cause);
        }
    }

    fn add_system(&mut self, found: &Findings) {
        let private = |name| Mount::Private {
            source: found.scratch.join(name),
            is_warm: false,
        };
        let devices = Path::new("/dev");
        self.put(devices, Mount::Empty, Cause::SandboxOwn);
        self.put(&devices.join("pts"), Mount::Terminals, Cause::SandboxOwn);
        self.put(&devices.join("shm"), private("shm"), Cause::SandboxOwn);
        for (name, target) in DEVICE_LINKS {
            self.put(
                &devices.join(name),
                Mount::Link(target.into()),
                Cause::SandboxOwn,
            );
        }
        for device in DEVICES
            .map(|name| devices.join(name))
            .iter()
            .chain(&found.devices)
        {
            self.put(device, Mount::Device, Cause::SandboxOwn);
        }
        // Root needs no capability to change the kernel's settings, some of which name a program that the machine runs.
        let is_writable = !found.is_root;
        let processes = match found.occupant {
            Occupant::Commands => Mount::Replaced {
                source: found.scratch.join("proc"),
                is_writable,
            },
            Occupant::Kimi => Mount::Real { is_writable },
        };
        self.put("/proc".as_ref(), processes, Cause::SandboxOwn);
        if found.occupant == Occupant::Commands {
            self.put("/run".as_ref(), Mount::Empty, Cause::SandboxOwn);
        }
        self.put(TEMP_FOLDER.as_ref(), private("tmp"), Cause::SandboxOwn);
    }

    fn add_surroundings(&mut self, found: &Findings) {
        if let Some(home) = &found.private_home {
            self.put(home, Mount::Empty, Cause::PrivateHome);
        }
        for ToolFolder {
            path,
            source,
            is_warm,
            ..
        } in &found.tool_folders
        {
            self.put(
                path,
                Mount::Private {
                    source: source.clone(),
                    is_warm: *is_warm,
                },
                Cause::PrivateHome,
            );
        }
        let around = &found.surroundings;
        // Something that is shown may lie in a personal folder, and something personal in one that is shown.
        let shown = around.shown.iter().map(|path| (path, None));
        let personal = around
            .personal
            .iter()
            .chain(&found.tool_secrets.denied)
            .map(|item| (&item.path, Some(item)));
        for (path, personal) in BTreeMap::from_iter(shown.chain(personal)) {
            match personal {
                Some(item) => self.hide(item, Cause::PrivateHome),
                None if self.access(path) == Access::Hidden => {
                    self.put(path, Mount::Real { is_writable: false }, Cause::Outside)
                }
                None => {}
            }
        }
        for (path, text) in &around.scrubbed {
            self.put(path, Mount::Text(text.clone().into()), Cause::PrivateHome);
        }
        for (path, text) in &found.tool_secrets.scrubbed {
            if self.access(path) != Access::Hidden {
                self.put(path, Mount::Text(text.clone().into()), Cause::PrivateHome);
            }
        }
        // What the user has opened is shown whole. Tools go on writing to their copies unless it is writable too.
        let is_in = |folders: &[PathBuf], path: &Path| {
            folders.iter().any(|folder| path.starts_with(folder))
        };
        self.mounts.retain(|path, (mount, cause)| {
            let stays_private = matches!(mount, Mount::Private { is_warm: true, .. });
            *cause == Cause::SandboxOwn
                || !(is_in(&found.writable, path)
                    || (is_in(&found.readable, path) && !stays_private))
        });
    }

    fn add_policy(&mut self, found: &Findings) {
        let before = self.clone();
        for Protected {
            item,
            protection,
            followed,
            tracked,
        } in &found.protected
        {
            let path = &item.path;
            let wanted = match (protection, found.occupant) {
                (Protection::ReadDenied, _) => Access::Hidden,
                // A person who says yes to an edit expects it to work, so there a rule that only asks is left to the gate.
                (Protection::Open, _) | (Protection::WriteAsks, Occupant::Kimi) => Access::Writable,
                (Protection::WriteAsks | Protection::WriteDenied, _) => Access::ReadOnly,
            };
            let access = wanted.max(before.access(path));
            let mount = match access {
                _ if access == self.access(path) => continue,
                Access::Hidden if item.is_folder => Mount::Empty,
                Access::Hidden => match tracked {
                    Some(text) if found.occupant == Occupant::Commands => {
                        Mount::Tracked(text.as_slice().into(), *followed)
                    }
                    _ => Mount::Mask(*followed),
                },
                _ => Mount::Real {
                    is_writable: access == Access::Writable,
                },
            };
            self.put(path, mount, Cause::Rule);
        }
    }

    /// Takes away the mounts below `top` that give more than `access`. A project that lies there keeps its own.
    fn take_exceptions(&mut self, top: &Path, access: Access, found: &Findings) {
        let below = self
            .mounts
            .range(top.to_owned()..)
            .take_while(|(path, _)| path.starts_with(top));
        let is_kept = |path: &Path| {
            found
                .writable
                .iter()
                .any(|own| own != top && own.starts_with(top) && path.starts_with(own))
        };
        let milder = below
            .map(|(path, _)| path)
            .filter(|path| *path != top && self.access(path) < access && !is_kept(path));
        for path in Vec::from_iter(milder.cloned()) {
            self.mounts.remove(&path);
        }
    }

    fn add_links(&mut self, around: &Surroundings) {
        for (path, target) in &around.links {
            let has_mounts = self
                .mounts
                .range(path.clone()..)
                .next()
                .is_some_and(|(next, _)| next.starts_with(path));
            if self.access(path) == Access::Hidden && !has_mounts {
                self.put(path, Mount::Link(target.clone()), self.cause(path));
            }
        }
    }

    fn add_pins(&mut self, found: &Findings) {
        let followed = BTreeSet::from_iter(
            found
                .protected
                .iter()
                .filter(|own| own.followed.is_some())
                .map(|own| &own.item.path),
        );
        let fixed = self.mounts.keys().filter(|path| !followed.contains(path));
        let above = fixed.flat_map(|path| path.ancestors().skip(1));
        let movable = above.filter(|folder| {
            self.access(folder) == Access::Writable && !self.mounts.contains_key(*folder)
        });
        self.pins = movable.map(Path::to_owned).collect();
    }
}
