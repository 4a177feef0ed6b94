//! Who may reach a remote with the user's credentials, and serving those that ssh or a path leads to.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::outside::{Errand, Streams};
use super::pushes;
use super::relay::Reply;
use crate::call::FileAccess;
use crate::config::Grant;
use crate::config::repository::Checkout;
use crate::os::paths::follow_links;
use crate::policy::HostVerdict;
use crate::sandbox::git::relay_programs::RelayRole;
use crate::sandbox::git::remote::Remote;
use crate::sandbox::git::settings::is_in_reach;
use crate::sandbox::network::addresses::is_local;
use crate::sandbox::plan::Access;

/// Lists the remotes of the relay's repository and of the project's, with the URLs of their submodules.
pub(super) fn configured(errand: &Errand) -> Vec<Remote> {
    let checkout = Checkout::made_by_git(errand.terms.limits.root());
    let of_project = checkout
        .as_ref()
        .map(|own| &own.git_dir)
        .filter(|own| errand.terms.plan.guarded_git_folder_of(own).is_some());
    let mut urls = Vec::new();
    for git_dir in of_project
        .into_iter()
        .chain(errand.git_dir.iter().filter(|own| Some(*own) != of_project))
    {
        let listed = |args: &[&str]| errand.git.text(Some(git_dir), args).unwrap_or_default();
        // Each line is `NAME<tab>URL (fetch)`, with the user's `insteadOf` applied.
        urls.extend(
            listed(&["remote", "-v"])
                .lines()
                .filter_map(|line| Some(line.split_once('\t')?.1.rsplit_once(" (")?.0.to_owned())),
        );
        let of_submodules = listed(&["config", "-z", "--get-regexp", r"^submodule\..*\.url$"]);
        urls.extend(
            of_submodules
                .split('\0')
                .filter_map(|entry| Some(entry.split_once('\n')?.1.to_owned())),
        );
    }
    let as_real = |remote| match remote {
        Remote::Local(path) => follow_links(&checkout.as_ref()?.top.join(path))
            .filter(|real| !is_in_reach(real, &errand.terms.limits))
            .map(Remote::Local),
        other => Some(other),
    };
    urls.iter()
        .filter_map(|url| Remote::parse(url))
        .filter_map(as_real)
        .collect()
}

/// `remote` is `None` for signing.
pub(super) fn is_granted(errand: &Errand, remote: Option<&Remote>) -> bool {
    let covers = |grant: &Grant| match grant {
        Grant::Remotes { urls } => remote.is_none_or(|remote| urls.contains(&remote.to_string())),
        _ => false,
    };
    errand
        .terms
        .permissions
        .grants
        .lasting()
        .iter()
        .any(|grant| covers(grant) && errand.terms.limits.policy.honours(grant))
}

/// One question covers signing and all the remotes that are configured. Any other remote has one of its own.
pub(super) fn get_leave(errand: &Errand, remote: Option<&Remote>) -> io::Result<()> {
    if let Some(host) = remote.and_then(Remote::host) {
        // The user may well have a server of their own on the loopback.
        let is_metadata = host
            .trim_matches(['[', ']'])
            .parse()
            .is_ok_and(|address: std::net::IpAddr| is_local(address) && !address.is_loopback());
        if is_metadata
            || matches!(
                errand.terms.limits.policy.host(&host, &[]),
                HostVerdict::Denied(_)
            )
        {
            return Err(errand.refuse(format!("The sandbox refused a connection to {host}, which a rule denies or which is link-local.")));
        }
    }
    if is_granted(errand, remote) {
        return Ok(());
    }
    let mut urls = Vec::from_iter(configured(errand).iter().map(Remote::to_string));
    if let Some(other) = remote
        .map(Remote::to_string)
        .filter(|url| !urls.contains(url))
    {
        urls = vec![other];
    }
    urls.sort();
    urls.dedup();
    errand.ask(&Grant::Remotes { urls })
}

/// Git's arguments are `[-o SendEnv=GIT_PROTOCOL] [-4 | -6] [-p PORT] LOGIN "git-upload-pack 'PATH'"`.
pub(super) fn serve_ssh(errand: &Arc<Errand>, streams: Streams) -> io::Result<Reply> {
    let parse = || {
        let [options @ .., login, line] = &errand.request.args[..] else {
            return None;
        };
        let port = options
            .windows(2)
            .find(|pair| pair[0] == "-p")
            .map(|pair| pair[1].parse())
            .transpose()
            .ok()?;
        let [service, path] = <[String; 2]>::try_from(shell_words::split(line).ok()?).ok()?;
        let role = RelayRole::named(&service)
            .filter(|role| matches!(role, RelayRole::UploadPack | RelayRole::ReceivePack))?;
        Some((role, Remote::ssh(login, port, &path)?))
    };
    let Some((role, remote @ Remote::Ssh { login, port, path })) = &parse() else {
        return Err(
            errand.refuse("In the sandbox, git's ssh serves only to fetch and to push.".into())
        );
    };
    get_leave(errand, Some(remote))?;
    let program = std::env::var("GIT_SSH").map(|path| shell_words::quote(&path).into_owned());
    let ssh = std::env::var("GIT_SSH_COMMAND")
        .ok()
        .or_else(|| errand.setting("core.sshCommand"))
        .or(program.ok());
    let mut command = errand.command("/bin/sh");
    command
        .arg("-c")
        .arg(format!(
            "exec env {} \"$@\"",
            ssh.as_deref().unwrap_or("ssh")
        ))
        .args(["ssh", "-o", "SendEnv=GIT_PROTOCOL"]);
    command.args(port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    command
        .arg(login)
        .arg(format!("{} '{}'", role.name(), path.replace('\'', r"'\''")));
    run_service(errand, command, *role, remote, streams)
}

pub(super) fn serve_local(errand: &Arc<Errand>, streams: Streams) -> io::Result<Reply> {
    let (role, terms) = (errand.request.role, &errand.terms);
    let subcommand = role.name().trim_start_matches("git-");
    let inside = || Ok(errand.run_inside(&errand.git.0, &[subcommand]));
    let [path] = &errand.request.args[..] else {
        return inside();
    };
    let Some(Remote::Local(path)) = Remote::parse(path) else {
        return inside();
    };
    let Some(real) = follow_links(&errand.request.folder.join(path)) else {
        return inside();
    };
    // Git tries the path with `.git` after it too. A repository that a command could have made never runs outside.
    let is_commands_own = |path: &Path| {
        terms.plan.is_private(path)
            || is_in_reach(path, &terms.limits)
            || terms.plan.guarded_git_folder_of(path).is_some()
    };
    let with_suffix = PathBuf::from(format!("{}.git", real.display()));
    let can_be_read = role == RelayRole::UploadPack && terms.plan.access(&real) != Access::Hidden;
    let is_denied = |access| {
        terms
            .limits
            .policy
            .has_rule_against(access, &real, &terms.limits.workspace)
    };
    let is_closed = terms.limits.is_guarded(&real)
        || is_denied(FileAccess::Read)
        || (role == RelayRole::ReceivePack && is_denied(FileAccess::Write));
    if can_be_read
        || is_closed
        || is_commands_own(&real)
        || is_commands_own(&with_suffix)
        || !(real.exists() || with_suffix.exists())
    {
        return inside();
    }
    let remote = Remote::Local(real.clone());
    get_leave(errand, Some(&remote))?;
    let mut command = errand.command(&errand.git.0);
    command.arg(subcommand).arg(real);
    run_service(errand, command, role, &remote, streams)
}

fn run_service(
    errand: &Arc<Errand>,
    mut command: Command,
    role: RelayRole,
    remote: &Remote,
    streams: Streams,
) -> io::Result<Reply> {
    command.stdout(streams.stdout).stderr(streams.stderr);
    if role == RelayRole::UploadPack {
        return errand.wait(command.stdin(streams.stdin).spawn()?);
    }
    let mut child = command.stdin(Stdio::piped()).spawn()?;
    let (to_remote, own, remote) = (
        child.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?,
        errand.clone(),
        remote.clone(),
    );
    // After an error, the remote finds its input ended, and changes nothing.
    std::thread::Builder::new()
        .spawn(move || pushes::pass_on(streams.stdin, to_remote, &own, &remote))?;
    errand.wait(child)
}
