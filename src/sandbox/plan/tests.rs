//! Plans for made-up machines.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Access::*;
use super::*;
use crate::policy::Protection;

fn item(path: &str) -> Item {
    Item {
        path: path.trim_end_matches('/').into(),
        is_folder: path.ends_with('/'),
    }
}

fn protected(path: &str, protection: Protection) -> Protected {
    Protected {
        item: item(path),
        protection,
        followed: None,
        tracked: None,
    }
}

fn desk() -> Findings {
    let cache = ToolFolder {
        path: "/h/.cache".into(),
        source: "/s/m".into(),
        changes: "/c/u".into(),
        is_warm: true,
    };
    let surroundings = Surroundings {
        to_search: Vec::new(),
        shown: [
            "/h/.tool",
            "/h/.agent/skills",
            "/h/sdk",
            "/h/.cache/t",
            "/h/.kimi",
            "/h/app/bin",
        ]
        .map(Into::into)
        .into(),
        links: [
            ("/h/.rc".into(), "dot/rc".into()),
            ("/h/app/link".into(), "a".into()),
        ]
        .into(),
        scrubbed: vec![("/h/.npmrc".into(), "a=1".into())],
        personal: ["/h/.tool/history", "/h/.cache/browser/", "/h/.agent/"]
            .map(item)
            .into(),
    };
    Findings {
        scratch: "/s".into(),
        private_home: Some("/h".into()),
        tool_folders: vec![cache],
        surroundings: Arc::new(surroundings),
        writable: vec!["/h/app".into()],
        control: vec!["/h/app/.kimi".into(), "/h/app/tools/hooks".into()],
        guarded: vec![item("/h/.kimi/"), item("/s/")],
        ..Findings::default()
    }
}

#[track_caller]
fn assert_access(found: &Findings, expected: &[(Access, &str)]) {
    let plan = Plan::new(found);
    for (access, paths) in expected {
        for path in paths.split(' ') {
            assert_eq!(plan.access(path.as_ref()), *access, "{path} in {plan:#?}");
        }
    }
}

#[test]
fn the_home_folder_shows_only_the_project_and_what_tools_need() {
    assert_access(
        &desk(),
        &[
            (Writable, "/h/app/a /h/app/bin/a /dev/null"),
            (
                ReadOnly,
                "/usr/bin/a /h/.tool/rc /h/sdk/bin /h/.agent/skills/a /h/.cache/a /h/app/.kimi/a",
            ),
            (
                Hidden,
                "/h/other/.env /h/.tool/history /h/.agent/log /h/.cache/browser/a /h/.npmrc /h/.kimi/a /s/a /run/a /tmp/a /dev/sda",
            ),
        ],
    );
    let plan = Plan::new(&desk());
    assert!(plan.is_private("/h/.cache/t/a".as_ref()) && !plan.is_private("/h/notes".as_ref()));
    let causes = ["/h/notes", "/h/app/.kimi/a", "/h/.kimi/a", "/etc/a"]
        .map(|path| plan.cause(path.as_ref()));
    assert_eq!(
        causes,
        [
            Cause::PrivateHome,
            Cause::Control,
            Cause::Guard,
            Cause::Outside
        ]
    );
    let links = plan
        .mounts
        .iter()
        .filter(|(path, (mount, _))| matches!(mount, Mount::Link(_)) && path.starts_with("/h"));
    assert_eq!(
        Vec::from_iter(links.map(|(path, _)| path.to_str().unwrap())),
        ["/h/.rc"]
    );
}

#[test]
fn what_the_user_opens_is_shown_whole_but_for_rules_and_guards() {
    let mut found = desk();
    found.readable = vec!["/h/.tool".into(), "/h/.kimi/sessions".into()];
    found.writable.push("/h/.cache".into());
    found.protected = vec![protected("/h/.tool/.env", Protection::ReadDenied)];
    assert_access(
        &found,
        &[
            (Writable, "/h/.cache/a"),
            (ReadOnly, "/h/.tool/history"),
            (Hidden, "/h/.tool/.env /h/.kimi/sessions/a"),
        ],
    );
}

#[test]
fn an_exception_gives_back_no_more_than_there_was() {
    let mut found = desk();
    found.protected = vec![
        protected("/h/", Protection::ReadDenied),
        protected("/h/app/", Protection::Open),
        protected("/h/app/.kimi/", Protection::WriteDenied),
        protected("/h/app/.kimi/open", Protection::Open),
        protected("/h/app/deploy/", Protection::WriteAsks),
        protected("/h/app/deploy/README", Protection::Open),
        protected("/h/other/", Protection::Open),
    ];
    assert_access(
        &found,
        &[
            (Writable, "/h/app/a /h/app/deploy/README"),
            (ReadOnly, "/h/app/deploy/a /h/app/.kimi/open"),
            (Hidden, "/h/other/a"),
        ],
    );
    found.occupant = Occupant::Kimi;
    assert_access(
        &found,
        &[
            (Writable, "/h/app/deploy/a"),
            (ReadOnly, "/run/a /h/app/.kimi/a"),
            (Hidden, "/h/other/a"),
        ],
    );
}

#[test]
fn a_project_in_a_guarded_folder_keeps_its_own_limits() {
    let mut found = desk();
    found.writable = vec!["/h/.kimi/skill".into()];
    found.protected = vec![protected("/h/.kimi/skill/.env", Protection::ReadDenied)];
    assert_access(
        &found,
        &[
            (Writable, "/h/.kimi/skill/a"),
            (Hidden, "/h/.kimi/skill/.env /h/.kimi/config.toml"),
        ],
    );
}

#[test]
fn folders_are_pinned_unless_their_secret_is_followed() {
    let mut found = desk();
    let followed = Some(FileId {
        device: 1,
        inode: 2,
    });
    found.protected = vec![
        Protected {
            followed,
            ..protected("/h/app/a/b/.env", Protection::ReadDenied)
        },
        protected("/h/app/c/d/prod", Protection::ReadDenied),
    ];
    assert_eq!(
        Plan::new(&found).steps().pins,
        ["/h/app/tools", "/h/app/c/d", "/h/app/c"]
    );
}

#[test]
fn widening_a_view_makes_again_what_the_new_mount_covers() {
    let old = Plan::new(&desk());
    let paths = |readable: &str| {
        let steps = Plan::new(&Findings {
            readable: vec![readable.into()],
            ..desk()
        })
        .steps_since(&old);
        Vec::from_iter(steps.mounts.into_iter().map(|step| step.path))
    };
    assert_eq!(paths("/h/notes/a"), [Path::new("/h/notes/a")]);
    assert!(paths("/h").contains(&"/h/app/.kimi".into()));
}

#[test]
fn nothing_can_be_written_beside_a_project_in_tmp_and_root_cannot_write_the_kernels_settings() {
    let plan = Plan::new(&Findings {
        writable: vec!["/tmp/a/app".into()],
        is_root: true,
        ..Findings::default()
    });
    assert!(plan.is_private("/tmp/b".as_ref()) && !plan.is_private("/tmp/a/beside".as_ref()));
    assert!(matches!(
        plan.covering("/proc/sys".as_ref()),
        Some((
            _,
            Mount::Replaced {
                is_writable: false,
                ..
            },
            _
        ))
    ));
}

#[test]
fn whatever_else_is_found_a_denied_file_is_hidden_and_a_control_path_is_not_writable() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut path = |depth| {
            (0..random.usize(1..=depth)).fold(PathBuf::from("/h"), |path, _| {
                path.join(random.choice(["a", "b"]).unwrap())
            })
        };
        let [secret, control] = [path(3).join(".env"), path(3).join(".kimi")];
        let found = Findings {
            private_home: Some("/h".into()),
            surroundings: Arc::new(Surroundings {
                shown: vec![path(3), path(3)],
                ..Surroundings::default()
            }),
            readable: vec![path(3)],
            writable: vec![path(3), path(3)],
            protected: vec![protected(secret.to_str().unwrap(), Protection::ReadDenied)],
            control: vec![control.clone()],
            guarded: vec![Item {
                path: path(3),
                is_folder: true,
            }],
            ..Findings::default()
        };
        let plan = Plan::new(&found);
        assert!(
            plan.access(&secret) == Hidden && plan.access(&control) != Writable,
            "{found:#?}"
        );
        let above = control
            .ancestors()
            .filter(|folder| plan.access(folder) == Writable);
        assert!(
            above
                .into_iter()
                .all(|folder| plan.is_pinned(folder) || plan.mounts.contains_key(folder)),
            "{found:#?}"
        );
    }
}
