//! Asking again before a push drops commits. That is read off what is sent, so no spelling of "force" gets round it.

use std::io::{self, Read, Write};

use super::outside::Errand;
use crate::config::Grant;
use crate::sandbox::git::remote::Remote;

const MAX_COMMANDS_BYTES: usize = 16 << 20;
const MAX_NAMED: usize = 10;

/// A change to one of the remote's references. An id of zeros stands for none.
#[derive(Debug, PartialEq)]
pub(super) struct Update {
    pub old: String,
    pub new: String,
    pub name: String,
}

pub(super) fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_zero(id: &str) -> bool {
    id.bytes().all(|byte| byte == b'0')
}

pub(super) fn get_leave(errand: &Errand, remote: &Remote, updates: &[Update]) -> io::Result<()> {
    let is_ancestor = |own: &Update| {
        errand
            .git
            .text(
                errand.git_dir.as_deref(),
                &["merge-base", "--is-ancestor", &own.old, &own.new],
            )
            .is_some()
    };
    let dropping = Vec::from_iter(updates.iter().filter(|own| {
        !is_zero(&own.old) && own.old != own.new && (is_zero(&own.new) || !is_ancestor(own))
    }));
    if dropping.is_empty()
        || errand
            .terms
            .limits
            .granted
            .contains(&Grant::DropCommits { what: None })
    {
        return Ok(());
    }
    let words = |Update { old, new, name }: &Update| {
        if is_zero(new) {
            format!("{name} at {old:.12} is deleted")
        } else {
            format!("{name} goes from {old:.12} to {new:.12}")
        }
    };
    let mut named = Vec::from_iter(dropping.iter().take(MAX_NAMED).map(|own| words(own)));
    named.extend(
        (dropping.len() > MAX_NAMED).then(|| format!("and {} more", dropping.len() - MAX_NAMED)),
    );
    let grant = Grant::DropCommits {
        what: Some(format!("{}, at {remote}", named.join(", "))),
    };
    let grants = &errand.terms.permissions.grants;
    // Each push uses up a yes.
    while !grants.take(&grant) {
        errand.ask(&grant)?;
    }
    Ok(())
}

/// Passes on what git sends to `receive-pack`, once its list of changes has been allowed.
pub(super) fn pass_on(
    mut from_git: impl Read,
    mut to_remote: impl Write,
    errand: &Errand,
    remote: &Remote,
) -> io::Result<()> {
    let (bytes, updates) = read_commands(&mut from_git)?;
    get_leave(errand, remote, &updates)?;
    to_remote.write_all(&bytes)?;
    io::copy(&mut from_git, &mut to_remote).map(drop)
}

/// Reads packets up to the first empty one, as gitprotocol-pack(5) has them.
fn read_commands(input: &mut impl Read) -> io::Result<(Vec<u8>, Vec<Update>)> {
    let (mut bytes, mut updates) = (Vec::new(), Vec::new());
    while bytes.len() < MAX_COMMANDS_BYTES {
        let mut length = [0; 4];
        input.read_exact(&mut length)?;
        bytes.extend(length);
        let length = usize::from(u16::from_be_bytes(
            hex::FromHex::from_hex(length).map_err(io::Error::other)?,
        ));
        if length == 0 {
            return Ok((bytes, updates));
        }
        let mut packet = vec![0; length.checked_sub(4).ok_or(io::ErrorKind::InvalidData)?];
        input.read_exact(&mut packet)?;
        bytes.extend(&packet);
        let text = String::from_utf8_lossy(&packet);
        match text
            .split('\0')
            .next()
            .unwrap_or_default()
            .trim_end()
            .splitn(3, ' ')
            .collect::<Vec<_>>()[..]
        {
            [old, new, name] if is_id(old) && is_id(new) => updates.push(Update {
                old: old.into(),
                new: new.into(),
                name: name.into(),
            }),
            ["shallow", id] if is_id(id) => {}
            // A signed push has its changes in another form.
            _ => break,
        }
    }
    Err(io::ErrorKind::InvalidData.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_list_that_is_understood_whole_passes() {
        let [old, new] = ["a", "0"].map(|digit| digit.repeat(40));
        let read = |lines: &[&str]| {
            let stream = String::from_iter(
                lines
                    .iter()
                    .map(|line| format!("{:04x}{line}", line.len() + 4)),
            ) + "0000PACK";
            read_commands(&mut stream.as_bytes())
                .map(|(_, updates)| updates)
                .ok()
        };
        let command = format!("{old} {new} refs/heads/a\0 report-status");
        assert_eq!(
            read(&[&format!("shallow {old}\n"), &command]),
            Some(vec![Update {
                old,
                new,
                name: "refs/heads/a".into()
            }])
        );
        assert_eq!(read(&["push-cert\0", &command]), None);
        assert!(
            read_commands(&mut &b"0001"[..]).is_err() && read_commands(&mut &b"+0000"[..]).is_err()
        );
    }
}
