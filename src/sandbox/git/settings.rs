//! Which changes to a repository's config are harmless, whoever runs git there afterwards.

use std::io;
use std::path::Path;

use super::program::Git;
use super::remote::Remote;
use crate::os::paths::{follow_links, normalize};
use crate::sandbox::limits::Limits;
use crate::text::is_among;

pub(in crate::sandbox) const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// None of these names a program or a file, or sends a push elsewhere. A `*` stands for a subsection.
const HARMLESS: &str = "commit.verbose core.abbrev core.autocrlf core.eol core.filemode core.ignorecase core.longpaths \
    core.precomposeunicode core.quotepath core.safecrlf core.sparsecheckout core.sparsecheckoutcone core.symlinks core.whitespace \
    diff.algorithm diff.renames extensions.worktreeconfig fetch.prune gc.auto index.sparse init.defaultbranch lfs.*.access \
    lfs.*.locksverify lfs.repositoryformatversion merge.conflictstyle merge.ff pull.ff pull.rebase push.autosetupremote push.default \
    rebase.autosquash rebase.autostash rebase.updaterefs remote.*.fetch remote.*.partialclonefilter remote.*.prune remote.*.tagopt \
    rerere.enabled submodule.*.active submodule.*.branch submodule.*.ignore submodule.active user.email user.name";

/// These say what kind of repository it is, which only its creator may.
const OF_NEW_REPOSITORY: &str = "core.bare core.logallrefupdates core.repositoryformatversion extensions.objectformat \
    extensions.refstorage extensions.relativeworktrees remote.*.mirror remote.*.promisor";

#[derive(Debug, Clone, PartialEq)]
pub(in crate::sandbox) struct Entry {
    key: String,
    value: Option<String>,
}

impl Entry {
    /// Returns the section, the subsection if there is one, and the name.
    fn parts(&self) -> (&str, Option<&str>, &str) {
        let (section, rest) = self.key.split_once('.').unwrap_or((&self.key, ""));
        rest.rsplit_once('.')
            .map_or((section, None, rest), |(subsection, name)| {
                (section, Some(subsection), name)
            })
    }

    fn pattern(&self) -> String {
        let (section, subsection, name) = self.parts();
        format!(
            "{section}.{}{name}",
            if subsection.is_some() { "*." } else { "" }
        )
    }

    fn is_url_of_remote(&self) -> bool {
        matches!(self.parts(), ("remote", Some(_), "url" | "pushurl"))
    }
}

/// Git reads the text, so that we cannot read it differently.
pub(in crate::sandbox) fn read(git: &Git, text: &[u8]) -> io::Result<Vec<Entry>> {
    let listed = git.read(
        None,
        &["config", "--file", "-", "--no-includes", "--list", "-z"],
        text,
    )?;
    let entry = |field: &str| match field.split_once('\n') {
        Some((key, value)) => Entry {
            key: key.into(),
            value: Some(value.into()),
        },
        None => Entry {
            key: field.into(),
            value: None,
        },
    };
    Ok(String::from_utf8(listed)
        .map_err(io::Error::other)?
        .split_terminator('\0')
        .map(entry)
        .collect())
}

pub(in crate::sandbox) fn to_text(entries: &[Entry]) -> String {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    let lines = entries.iter().map(|entry| {
        let (section, subsection, name) = entry.parts();
        let subsection = subsection.map_or(String::new(), |own| format!(" {}", quoted(own)));
        let value = entry
            .value
            .as_deref()
            .map_or(String::new(), |own| format!(" = {}", quoted(own)));
        format!("[{section}{subsection}]\n\t{name}{value}\n")
    });
    lines.collect()
}

#[derive(Debug, PartialEq)]
pub(in crate::sandbox) enum Verdict {
    Harmless,
    /// The user's next push would go elsewhere. This says how the remotes change.
    ChangesRemotes(String),
    /// This holds the key.
    Unsafe(String),
}

/// One config before and after a command has changed it.
pub(in crate::sandbox) struct Change<'a> {
    pub old: &'a [Entry],
    pub new: &'a [Entry],
    pub git_dir: &'a Path,
    /// Whether a command has created the repository.
    pub is_new: bool,
    pub is_writable: &'a dyn Fn(&Path) -> bool,
}

/// Whether a command could choose where a path leads, or what lies there.
pub(in crate::sandbox) fn is_in_reach(path: &Path, limits: &Limits) -> bool {
    let lexical = normalize(path);
    let mut spellings = lexical
        .ancestors()
        .map(follow_links)
        .chain([follow_links(path)]);
    spellings.any(|real| real.is_none_or(|real| limits.is_in_writable_folder(&real)))
}

impl Change<'_> {
    pub fn judge(&self) -> Verdict {
        let rest = |entries: &'_ [Entry], is_passed: &dyn Fn(&Entry) -> bool| {
            Vec::from_iter(entries.iter().filter(|own| !is_passed(own)).cloned())
        };
        let [old, new] =
            [self.old, self.new].map(|entries| rest(entries, &|entry| self.is_harmless(entry)));
        if old == new {
            return Verdict::Harmless;
        }
        let is_safe_url = |entry: &Entry| {
            entry.is_url_of_remote() && (self.old.contains(entry) || self.is_safe_url(entry))
        };
        let [old_others, new_others] = [&old, &new].map(|entries| rest(entries, &is_safe_url));
        if old_others != new_others {
            let mut differing = new_others
                .iter()
                .filter(|own| !old_others.contains(own))
                .chain(old_others.iter().filter(|own| !new_others.contains(own)));
            return Verdict::Unsafe(
                differing
                    .next()
                    .or(new_others.last())
                    .map_or(String::new(), |entry| entry.key.clone()),
            );
        }
        let name = |entry: &Entry| {
            entry
                .value
                .as_deref()
                .and_then(Remote::parse)
                .map_or("another place".into(), |remote| remote.to_string())
        };
        let removed = old
            .iter()
            .filter(|own| !new.contains(own))
            .map(|entry| format!("remove {} = {}", entry.key, name(entry)));
        let added = new
            .iter()
            .filter(|own| !old.contains(own))
            .map(|entry| format!("set {} = {}", entry.key, name(entry)));
        let changes = Vec::from_iter(removed.chain(added));
        Verdict::ChangesRemotes(if changes.is_empty() {
            "reorder the remotes' URLs".into()
        } else {
            changes.join(", and ")
        })
    }

    /// Lists what may stay of the new config.
    pub fn kept(&self) -> Vec<Entry> {
        self.new
            .iter()
            .filter(|entry| self.old.contains(entry) || self.is_harmless(entry))
            .cloned()
            .collect()
    }

    fn is_harmless(&self, entry: &Entry) -> bool {
        let value = entry.value.as_deref().unwrap_or_default();
        let has_remote = |entries: &[Entry], name| {
            entries
                .iter()
                .any(|own| own.is_url_of_remote() && own.parts().1 == Some(name))
        };
        // A branch that is renamed takes its settings along.
        let was_set_so = || {
            self.old
                .iter()
                .any(|own| own.pattern() == entry.pattern() && own.value == entry.value)
        };
        match entry.parts() {
            ("branch", Some(_), "remote" | "pushremote") => {
                value == "." || has_remote(self.new, value) || was_set_so()
            }
            ("branch", Some(_), "mergeoptions") => was_set_so(),
            ("branch", Some(_), _) | ("advice" | "color", ..) => true,
            ("remote", Some(name), "url") => !has_remote(self.old, name) && self.is_safe_url(entry),
            ("submodule", Some(_), "url") => was_set_so() || self.is_safe_url(entry),
            ("submodule", Some(_), "update") => !value.starts_with('!'),
            // Git sets this for a submodule. Elsewhere, it could make `git clean` empty any folder.
            ("core", None, "worktree") => {
                let is_submodule = self.git_dir.iter().any(|name| name == "modules");
                is_submodule
                    && follow_links(&self.git_dir.join(value))
                        .is_some_and(|real| (self.is_writable)(&real))
            }
            _ => {
                is_among(HARMLESS, &entry.pattern())
                    || (self.is_new && is_among(OF_NEW_REPOSITORY, &entry.pattern()))
            }
        }
    }

    /// A push to a folder runs that folder's hooks.
    fn is_safe_url(&self, entry: &Entry) -> bool {
        match entry.value.as_deref().and_then(Remote::parse) {
            // A clone of the repository around it is safe, as that one's hooks are guarded.
            Some(Remote::Local(path))
                if self.is_new
                    && path.is_absolute()
                    && path.join(".git").exists()
                    && self.git_dir.starts_with(&path) =>
            {
                true
            }
            Some(Remote::Local(path)) => path.is_absolute() && !(self.is_writable)(&path),
            remote => remote.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "core.bare=false core.hookspath=.husky/_ remote.origin.url=a:b branch.a.remote=c:d include.path=more";

    fn entries(text: &str) -> Vec<Entry> {
        let pairs = text
            .split_whitespace()
            .filter_map(|pair| pair.split_once('='));
        pairs
            .map(|(key, value)| Entry {
                key: key.into(),
                value: Some(value.into()),
            })
            .collect()
    }

    fn judge(new: &str) -> Verdict {
        let is_writable = |path: &Path| path.starts_with("/app");
        Change {
            old: &entries(OLD),
            new: &entries(new),
            git_dir: "/app/.git".as_ref(),
            is_new: false,
            is_writable: &is_writable,
        }
        .judge()
    }

    #[test]
    fn only_what_runs_nothing_and_redirects_no_push_is_harmless() {
        for added in [
            "user.name=a branch.x.y.merge=z branch.b.remote=origin",
            "remote.fork.url=/srv/a branch.b.remote=fork",
            "branch.b.remote=c:d",
        ] {
            assert_eq!(
                judge(&format!("{OLD} {added}")),
                Verdict::Harmless,
                "{added}"
            );
        }
        for added in [
            "core.fsmonitor=a",
            "core.hookspath=.husky/_",
            "core.bare=true",
            "core.worktree=/app/a",
            "alias.a=b",
            "branch.b.remote=folder",
            "branch.b.mergeoptions=-sa",
            "remote.b.url=/app/b",
            "remote.b.url=b",
            "remote.b.url=ext::a",
            "remote.origin.uploadpack=a",
            "remote.origin.push=+a",
            "submodule.a.update=!a",
            "url.a.insteadof=b",
        ] {
            assert!(
                matches!(judge(&format!("{OLD} {added}")), Verdict::Unsafe(_)),
                "{added}"
            );
        }
        assert_eq!(
            judge(&OLD.replace("core.hookspath=.husky/_", "")),
            Verdict::Unsafe("core.hookspath".into())
        );
        let change = "remove remote.origin.url = a:b, and set remote.origin.url = e:f";
        assert_eq!(
            judge(&OLD.replace("a:b", "e:f")),
            Verdict::ChangesRemotes(change.into())
        );
        assert!(matches!(
            judge(&format!("{OLD} remote.origin.pushurl=e:f")),
            Verdict::ChangesRemotes(_)
        ));
    }

    #[test]
    fn git_reads_back_what_is_written() {
        let odd = vec![
            Entry {
                key: "a.b \"c\\.d".into(),
                value: Some(" e\n[core] #\"\\".into()),
            },
            Entry {
                key: "f.g".into(),
                value: None,
            },
        ];
        assert_eq!(
            read(&Git("git".into()), to_text(&odd).as_bytes()).unwrap(),
            odd
        );
    }
}
