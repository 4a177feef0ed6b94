//! Serving a remote over HTTP. Git's own helper runs outside, and gets only the commands of gitremote-helpers(7) that
//! fetch and push.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{ChildStdin, ChildStdout, Stdio};
use std::sync::Arc;

use super::outside::{Errand, Streams};
use super::pushes::{self, Update, is_id};
use super::relay::Reply;
use super::remotes;
use crate::sandbox::git::remote::Remote;
use crate::text::is_among;

const CAPABILITIES: &str = "stateless-connect\npush\noption\nobject-format\n\n";
const OPTIONS: &str =
    "atomic cas dry-run force-if-includes object-format progress push-option verbosity";
const MAX_LINE_BYTES: u64 = 64 << 10;
const MAX_PUSHES: usize = 10_000;

pub(super) fn serve(errand: &Arc<Errand>, streams: Streams) -> io::Result<Reply> {
    let programs = errand
        .git
        .text(None, &["--exec-path"])
        .ok_or(io::ErrorKind::NotFound)?;
    let helper = Path::new(&programs).join(errand.request.role.name());
    let wanted = errand
        .request
        .args
        .last()
        .and_then(|url| Remote::parse(url))
        .map(|remote| remote.to_string());
    let known = remotes::configured(errand)
        .into_iter()
        .find(|remote| Some(remote.to_string()) == wanted);
    // Any other URL is a download like any other, and goes through the proxy.
    let may_use_credentials = |remote: &Remote| {
        errand.terms.permissions.asks() || remotes::is_granted(errand, Some(remote))
    };
    let (Some(remote @ Remote::Http { url, .. }), Some(git_dir)) =
        (&known.filter(may_use_credentials), &errand.git_dir)
    else {
        return Ok(errand.run_inside(&helper, &[]));
    };
    remotes::get_leave(errand, Some(remote))?;
    // With the URL for the remote's name, the helper updates no reference of the repository.
    let mut command = errand.command(&helper);
    let mut child = command
        .args([url, url])
        .env("GIT_DIR", git_dir)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(streams.stderr)
        .spawn()?;
    let (to_helper, from_helper) = child
        .stdin
        .take()
        .zip(child.stdout.take())
        .ok_or(io::ErrorKind::BrokenPipe)?;
    let conversation = Conversation {
        errand: errand.clone(),
        remote: remote.clone(),
        from_git: BufReader::new(streams.stdin),
        to_git: streams.stdout,
        to_helper,
        from_helper: BufReader::new(from_helper),
        old_ids: None,
    };
    // After an error, the helper finds its input ended.
    std::thread::Builder::new().spawn(move || conversation.run())?;
    errand.wait(child)
}

struct Conversation {
    errand: Arc<Errand>,
    remote: Remote,
    from_git: BufReader<std::fs::File>,
    to_git: std::fs::File,
    to_helper: ChildStdin,
    from_helper: BufReader<ChildStdout>,
    /// What the remote has under each name. The helper pushes against this very list.
    old_ids: Option<HashMap<String, String>>,
}

impl Conversation {
    fn run(mut self) -> io::Result<()> {
        loop {
            let line = read_line(&mut self.from_git)?;
            let words = Vec::from_iter(line.splitn(3, ' '));
            match words[..] {
                ["capabilities"] => self.to_git.write_all(CAPABILITIES.as_bytes())?,
                ["option", name, ..] if is_among(OPTIONS, name) => {
                    writeln!(self.to_helper, "{line}")?;
                    writeln!(self.to_git, "{}", read_line(&mut self.from_helper)?)?;
                }
                ["option", ..] => writeln!(self.to_git, "unsupported")?,
                ["list", "for-push"] => {
                    writeln!(self.to_helper, "{line}")?;
                    let listed = self.pass_answer()?;
                    self.old_ids = Some(
                        listed
                            .iter()
                            .filter_map(|line| line.split_once(' '))
                            .map(|(id, name)| (name.into(), id.into()))
                            .collect(),
                    );
                }
                ["push", _] => self.push(line)?,
                ["stateless-connect", "git-upload-pack"] => return self.fetch(&line),
                [""] => return writeln!(self.to_helper),
                _ => {
                    return Err(self.errand.refuse(
                        "The sandbox can fetch over HTTP only with version 2 of git's protocol."
                            .into(),
                    ));
                }
            }
        }
    }

    /// Passes on the helper's lines up to an empty one, and returns them.
    fn pass_answer(&mut self) -> io::Result<Vec<String>> {
        let mut lines = Vec::new();
        while lines.last().is_none_or(|last: &String| !last.is_empty()) {
            lines.push(read_line(&mut self.from_helper)?);
        }
        writeln!(self.to_git, "{}", lines.join("\n"))?;
        Ok(lines)
    }

    /// The helper gets ids in place of names, so that what is pushed is what was checked.
    fn push(&mut self, mut line: String) -> io::Result<()> {
        // The helper would look the names up in the project, and push its commits.
        if !self.errand.is_named_repository {
            let hint = "The sandbox pushes over HTTP only from the project's own repository. Fetch the commits into it, and push there.";
            return Err(self.errand.refuse(hint.into()));
        }
        let old_ids = self.old_ids.take().ok_or(io::ErrorKind::InvalidData)?;
        let (mut updates, mut batch) = (Vec::new(), String::new());
        while !line.is_empty() {
            let spec = line
                .strip_prefix("push ")
                .filter(|_| updates.len() < MAX_PUSHES);
            let (source, name) = spec
                .and_then(|spec| spec.rsplit_once(':'))
                .ok_or(io::ErrorKind::InvalidData)?;
            let (force, source) = source
                .strip_prefix('+')
                .map_or(("", source), |rest| ("+", rest));
            let resolve = || {
                self.errand.git.text(
                    self.errand.git_dir.as_deref(),
                    &["rev-parse", "--verify", "--end-of-options", source],
                )
            };
            let new = if source.is_empty() {
                Some(String::new())
            } else {
                resolve().filter(|id| is_id(id))
            };
            // A short name or a pattern could stand for a reference other than the one that is looked up here.
            let is_whole = name.starts_with("refs/")
                && !name.contains('*')
                && !old_ids.keys().any(|own| own.ends_with(&format!("/{name}")));
            let new = new.filter(|_| is_whole).ok_or(io::ErrorKind::InvalidData)?;
            batch += &format!("push {force}{new}:{name}\n");
            updates.push(Update {
                old: old_ids.get(name).cloned().unwrap_or_default(),
                new,
                name: name.into(),
            });
            line = read_line(&mut self.from_git)?;
        }
        pushes::get_leave(&self.errand, &self.remote, &updates)?;
        writeln!(self.to_helper, "{batch}")?;
        self.pass_answer().map(drop)
    }

    /// Once the helper has agreed, it only carries packets until its input ends.
    fn fetch(mut self, line: &str) -> io::Result<()> {
        writeln!(self.to_helper, "{line}")?;
        if !read_line(&mut self.from_helper)?.is_empty() {
            return Err(self.errand.refuse("The sandbox can fetch over HTTP only from a server with version 2 of git's protocol.".into()));
        }
        writeln!(self.to_git)?;
        let Self {
            mut from_git,
            mut to_git,
            mut to_helper,
            mut from_helper,
            ..
        } = self;
        std::thread::Builder::new().spawn(move || io::copy(&mut from_helper, &mut to_git))?;
        io::copy(&mut from_git, &mut to_helper).map(drop)
    }
}

fn read_line(input: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    input.take(MAX_LINE_BYTES).read_line(&mut line)?;
    let line = line
        .strip_suffix('\n')
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    if line.contains(char::is_control) {
        Err(io::ErrorKind::InvalidData.into())
    } else {
        Ok(line.into())
    }
}
