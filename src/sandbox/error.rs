//! Why there is no sandbox, or what it lacks. Each message names the cure.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub(crate) enum SandboxError {
    #[error("it needs Linux; on this system, set `mode = \"off\"` under [sandbox]")]
    NotLinux,
    #[error(
        "bubblewrap is not installed; install it, for example with `sudo apt install bubblewrap`"
    )]
    NoBubblewrap,
    #[error(
        "it cannot start ({0}). It needs Linux 5.12, and unprivileged user namespaces. If AppArmor restricts those, \
         `wireward check` prints the commands that allow them. In a container, allow namespaces and a new /proc"
    )]
    Refused(String),
    #[error("{} is too wide to be a project, as commands could write to all of it; work in a project's own folder", .0.display())]
    TooWide(PathBuf),
    #[error(
        "there are more than {limit} files to search for those that the policy protects; work in a smaller folder"
    )]
    TooManyFiles { limit: usize },
    #[error(
        "the policy protects more than {limit} single files and folders; write rules for whole \
         folders, or exempt test data with `overrides`"
    )]
    TooManyMounts { limit: usize },
    #[error("it cannot be set up: {0}")]
    Io(#[from] io::Error),
}

impl SandboxError {
    /// Returns the shell commands that let the sandbox start, if AppArmor is what stops it.
    pub fn apparmor_cure(&self, executable: &Path) -> Option<String> {
        let setting =
            std::fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
                .ok()?;
        (matches!(self, Self::Refused(_)) && setting.trim() == "1")
            .then(|| apparmor_commands(executable))
    }
}

/// The profile confines nothing. It only lets this executable, and so the bubblewrap that it starts, make user namespaces.
fn apparmor_commands(executable: &Path) -> String {
    let escape = |letter: char| {
        if "\\\"*?[]{}^".contains(letter) {
            format!("\\{letter}")
        } else {
            letter.into()
        }
    };
    let path: String = executable.to_string_lossy().chars().map(escape).collect();
    let profile =
        format!("abi <abi/4.0>, profile wireward \"{path}\" flags=(unconfined) {{ userns, }}");
    let file = "/etc/apparmor.d/wireward";
    format!(
        "printf '%s\\n' {} | sudo tee {file}\nsudo apparmor_parser --replace {file}",
        shell_words::quote(&profile)
    )
}

/// A feature that the machine cannot give. The rest of the sandbox works.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Shortcoming {
    #[error(
        "The sandbox cannot watch system calls here, as under WSL with mirrored networking or inside another sandbox. So \
         git cannot change its config, fetch with your credentials, push or sign, and a git command that meets a protected \
         path may stop halfway.{0} The cure is to run outside the other sandbox, or to set WSL's `networkingMode` to `nat`."
    )]
    NoListener(&'static str),
    #[error(
        "This kernel has no Landlock of version 2, so a confined command can write to a named pipe that it \
         can see. The cure is Linux 5.19, with `landlock` among its `lsm=` modules."
    )]
    NoLandlock,
    #[error("The sandbox's copy of {} starts empty, because no overlay can be mounted on it: {cause}. The \
        cure is a WIREWARD_HOME on a local disk, outside that folder.", .folder.display())]
    ColdCache { folder: PathBuf, cause: String },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cure_for_apparmor_names_the_executable_whatever_its_path_is() {
        let commands = apparmor_commands("/opt/it's [1]/wireward".as_ref());
        let words = shell_words::split(commands.lines().next().unwrap()).unwrap();
        assert_eq!(
            words[2],
            r#"abi <abi/4.0>, profile wireward "/opt/it's \[1\]/wireward" flags=(unconfined) { userns, }"#
        );
    }
}
