//! Where a remote's URL leads, as git reads it.

use std::fmt;
use std::path::PathBuf;

use crate::os::paths::expand_home;

#[derive(Debug, Clone, PartialEq)]
pub(in crate::sandbox) enum Remote {
    /// The URL may hold a password, which is never shown.
    Http { url: String, host: String },
    /// `login` is the host, perhaps with a user before it.
    Ssh {
        login: String,
        port: Option<u16>,
        path: String,
    },
    /// The path may be relative.
    Local(PathBuf),
}

impl Remote {
    /// Returns `None` for any other transport, and for a URL that two programs might read differently.
    pub fn parse(url: &str) -> Option<Self> {
        if url.contains(char::is_control) || url.starts_with('-') {
            return None;
        }
        match url.split_once("://") {
            Some(("http" | "https", _)) => Some(Self::Http {
                url: url.into(),
                host: url.parse::<http::Uri>().ok()?.host()?.to_lowercase(),
            }),
            Some(("file", path)) => {
                (path.starts_with('/') && !path.contains('%')).then(|| Self::Local(path.into()))
            }
            Some(("ssh" | "git+ssh", rest)) => {
                let (authority, path) = rest.split_at(rest.find('/')?);
                let with_port = authority
                    .rsplit_once(':')
                    .and_then(|(login, port)| Some((login, Some(port.parse().ok()?))));
                let (login, port) = with_port.unwrap_or((authority, None));
                Self::ssh(
                    &login.replace(['[', ']'], ""),
                    port,
                    if path.starts_with("/~") {
                        &path[1..]
                    } else {
                        path
                    },
                )
            }
            Some(_) => None,
            None => match url
                .split_once(':')
                .filter(|(login, _)| !login.contains('/'))
            {
                Some((_, path)) if path.starts_with(':') => None,
                Some((login, path)) => Self::ssh(login, None, path),
                None => Some(Self::Local(expand_home(url))),
            },
        }
    }

    /// Returns `None` if ssh, or the program at the other end, could take a part for an option.
    pub fn ssh(login: &str, port: Option<u16>, path: &str) -> Option<Self> {
        let is_plain = login
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || "._-@:".contains(letter));
        let is_option = login
            .split('@')
            .chain([path])
            .any(|part| part.is_empty() || part.starts_with('-'));
        (is_plain && !is_option && !path.contains(char::is_control)).then(|| Self::Ssh {
            login: login.into(),
            port,
            path: path.into(),
        })
    }

    pub fn host(&self) -> Option<String> {
        match self {
            Self::Http { host, .. } => Some(host.trim_end_matches('.').into()),
            Self::Ssh { login, .. } => Some(
                login
                    .rsplit('@')
                    .next()?
                    .trim_end_matches('.')
                    .to_lowercase(),
            ),
            Self::Local(_) => None,
        }
    }
}

/// This is how a question and a grant name a remote.
impl fmt::Display for Remote {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Http { url, .. } => {
                let (scheme, rest) = url.split_once("://").unwrap_or_default();
                let (authority, path) =
                    rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
                write!(
                    out,
                    "{scheme}://{}{}",
                    authority.rsplit('@').next().unwrap_or_default(),
                    path.trim_end_matches('/')
                )
            }
            Self::Ssh {
                login,
                port: Some(port),
                path,
            } => write!(out, "[{login}:{port}]:{path}"),
            Self::Ssh { login, path, .. } => write!(out, "{login}:{path}"),
            Self::Local(path) => path.display().fmt(out),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remote_is_named_without_its_password_and_a_doubtful_one_is_none() {
        for (url, name) in [
            (
                "https://me:hunter2@example.org/a.git/",
                Some("https://example.org/a.git"),
            ),
            ("git@example.org:a/b.git", Some("git@example.org:a/b.git")),
            (
                "ssh://git@example.org:2222/~me/a",
                Some("[git@example.org:2222]:~me/a"),
            ),
            ("file:///srv/a:b", Some("/srv/a:b")),
            ("../a:b", Some("../a:b")),
            ("ext::sh -c a", None),
            ("ssh://-oProxyCommand=a/b", None),
            ("example.org:--help", None),
            ("a;b:c", None),
            ("git://example.org/a", None),
        ] {
            assert_eq!(
                Remote::parse(url)
                    .map(|remote| remote.to_string())
                    .as_deref(),
                name,
                "{url}"
            );
        }
    }
}
