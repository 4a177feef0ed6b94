//! Signing a commit or a tag with the key that the user has configured. Verifying needs no secret, and stays inside.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::Stdio;

use super::outside::{Errand, Streams};
use super::relay::Reply;
use super::remotes;
use crate::os::paths::expand_home;
use crate::sandbox::git::settings::is_in_reach;

const MAX_PAYLOAD_BYTES: u64 = 4 << 20;

/// Git's arguments are `--status-fd=2 -bsau KEY`.
pub(super) fn serve_gpg(errand: &Errand, streams: Streams) -> io::Result<Reply> {
    let program = program(errand, &["gpg.openpgp.program", "gpg.program"], "gpg");
    let [_, _, asked] = &errand.request.args[..] else {
        return Ok(errand.run_inside(&program, &[]));
    };
    if errand.request.args[1] != "-bsau" {
        return Ok(errand.run_inside(&program, &[]));
    }
    // With no key set, git asks for that of the committer.
    let committer = || {
        Some(
            errand
                .git
                .text(errand.git_dir.as_deref(), &["var", "GIT_COMMITTER_IDENT"])?
                .split_inclusive('>')
                .next()?
                .to_owned(),
        )
    };
    let Some(key) = errand
        .setting("user.signingkey")
        .or_else(committer)
        .filter(|key| key == asked)
    else {
        return Err(
            errand.refuse("The sandbox signs only with the key that git's config names.".into())
        );
    };
    let (_folder, payload) = take_payload(errand, streams.stdin)?;
    let mut command = errand.command(program);
    command
        .args(["--status-fd=2", "-bsau", &key])
        .stdin(File::open(payload)?)
        .stdout(streams.stdout)
        .stderr(streams.stderr);
    errand.wait(command.spawn()?)
}

/// Git's arguments are `-Y sign -n git -f KEY [-U] FILE`. The relay has made the file and its signature our streams.
pub(super) fn serve_ssh_keygen(errand: &Errand, mut streams: Streams) -> io::Result<Reply> {
    let program = program(errand, &["gpg.ssh.program"], "ssh-keygen");
    if errand.request.args.get(1).is_none_or(|verb| verb != "sign") {
        return Ok(errand.run_inside(&program, &[]));
    }
    let key = errand.setting("user.signingkey").ok_or_else(|| {
        errand.refuse("The sandbox signs only with the key in `user.signingkey`.".into())
    })?;
    let (folder, payload) = take_payload(errand, streams.stdin)?;
    let mut command = errand.command(program);
    command.args(["-Y", "sign", "-n", "git", "-f"]);
    match key
        .strip_prefix("key::")
        .or(key.starts_with("ssh-").then_some(&key))
    {
        Some(public_key) => {
            fs::write(folder.path().join("key"), public_key)?;
            command.arg(folder.path().join("key")).arg("-U")
        }
        None => command.arg(expand_home(&key)),
    };
    let reply = errand.wait(
        command
            .arg(&payload)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(streams.stderr)
            .spawn()?,
    )?;
    streams
        .stdout
        .write_all(&fs::read(payload.with_extension("sig")).unwrap_or_default())?;
    Ok(reply)
}

/// A program in the project is the agent's to change, so it is passed over.
fn program(errand: &Errand, keys: &[&str], usual: &str) -> PathBuf {
    let named = keys
        .iter()
        .find_map(|key| errand.setting(key))
        .map(|name| expand_home(&name));
    named
        .filter(|path| !path.is_absolute() || !is_in_reach(path, &errand.terms.limits))
        .unwrap_or(usual.into())
}

/// Gets leave to sign, and returns a private folder with the file to sign in it.
fn take_payload(errand: &Errand, input: File) -> io::Result<(tempfile::TempDir, PathBuf)> {
    let mut payload = Vec::new();
    let size = input
        .take(MAX_PAYLOAD_BYTES + 1)
        .read_to_end(&mut payload)?;
    if size as u64 > MAX_PAYLOAD_BYTES
        || !(payload.starts_with(b"tree ") || payload.starts_with(b"object "))
    {
        return Err(errand.refuse("The sandbox signs only commits and tags.".into()));
    }
    remotes::get_leave(errand, None)?;
    let folder = tempfile::tempdir_in(&errand.scratch)?;
    let file = folder.path().join("payload");
    fs::write(&file, payload)?;
    Ok((folder, file))
}
