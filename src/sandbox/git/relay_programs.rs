//! Having a command's git start wireward's relay wherever it would need the user's credentials.

use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use super::program::Git;
use crate::os::files::{create_private_dir, entries, sha256};
use crate::os::stamps::Stamp;
use crate::sandbox::limits::Limits;
use crate::sandbox::plan::HELPER_PATH;

/// The sandbox shows the folder of programs here.
pub(in crate::sandbox) const FOLDER: &str = "/dev/wireward/git";

/// The relay knows by its name which program it stands for.
#[derive(Debug, Clone, Copy, PartialEq, serde::Serialize, serde::Deserialize)]
pub(crate) enum RelayRole {
    Http,
    Https,
    UploadPack,
    ReceivePack,
    Ssh,
    Gpg,
    SshKeygen,
}

const ROLES: [(RelayRole, &str); 7] = [
    (RelayRole::Http, "git-remote-http"),
    (RelayRole::Https, "git-remote-https"),
    (RelayRole::UploadPack, "git-upload-pack"),
    (RelayRole::ReceivePack, "git-receive-pack"),
    (RelayRole::Ssh, "wireward-ssh"),
    (RelayRole::Gpg, "wireward-gpg"),
    (RelayRole::SshKeygen, "wireward-ssh-keygen"),
];

impl RelayRole {
    pub fn named(name: &str) -> Option<Self> {
        ROLES
            .into_iter()
            .find_map(|(role, own)| (own == name).then_some(role))
    }

    pub(in crate::sandbox) fn name(self) -> &'static str {
        ROLES
            .into_iter()
            .find_map(|(role, name)| (role == self).then_some(name))
            .unwrap_or_default()
    }
}

/// Returns a folder with links to git's own programs, and to the relay in place of some. It is made once for each git.
pub(in crate::sandbox) fn folder_for(git: &Git, limits: &Limits) -> io::Result<PathBuf> {
    let cache = limits.home.cache().join("git-programs");
    let key = format!(
        "{} {:?} {:?} {ROLES:?}",
        git.0.display(),
        Stamp::of(&git.0.metadata()?),
        std::env::var_os("GIT_EXEC_PATH")
    );
    let folder = cache.join(&sha256(key)[..16]);
    if !folder.exists() {
        let own_programs = git
            .text(None, &["--exec-path"])
            .ok_or(io::ErrorKind::NotFound)?;
        create_private_dir(&cache)?;
        let draft = tempfile::tempdir_in(&cache)?;
        for (_, name) in ROLES {
            symlink(HELPER_PATH, draft.path().join(name))?;
        }
        for program in entries(own_programs.as_ref()) {
            let link = draft.path().join(program.file_name().unwrap_or_default());
            if !link.is_symlink() {
                symlink(program, link)?;
            }
        }
        // If another session has been quicker, its folder serves.
        _ = std::fs::rename(draft.path(), &folder);
    }
    folder.canonicalize()
}

/// `settings` is what the user has in `GIT_CONFIG_PARAMETERS`.
pub(in crate::sandbox) fn variables(settings: &str) -> [(&'static str, String); 4] {
    let [ssh, gpg, ssh_keygen] = [RelayRole::Ssh, RelayRole::Gpg, RelayRole::SshKeygen]
        .map(|role| format!("{FOLDER}/{}", role.name()));
    // Git's upkeep goes on in the background, where the end of the session would cut it short.
    let ours = format!(
        "'gc.auto=0' 'maintenance.auto=false' 'gpg.program={gpg}' 'gpg.ssh.program={ssh_keygen}'"
    );
    [
        ("GIT_EXEC_PATH", FOLDER.into()),
        ("GIT_SSH_COMMAND", ssh),
        ("GIT_SSH_VARIANT", "ssh".into()),
        (
            "GIT_CONFIG_PARAMETERS",
            format!("{settings} {ours}").trim_start().into(),
        ),
    ]
}
