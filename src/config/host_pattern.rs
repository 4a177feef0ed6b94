//! A pattern for hosts: `example.org`, `*.example.org` or `*`.

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum HostPattern {
    Exactly(String),
    /// Any name with this end, which starts with a dot or is empty.
    EndingIn(String),
}

impl std::fmt::Display for HostPattern {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Exactly(name) => out.write_str(name),
            Self::EndingIn(end) => write!(out, "*{end}"),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is not a host; write `example.org` or `*.example.org`, with no scheme, port or path")]
pub(crate) struct NotAHost;

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self, NotAHost> {
        if text == "*" {
            return Ok(Self::EndingIn(String::new()));
        }
        let lowercase = text.trim_end_matches('.').to_lowercase();
        let name = lowercase.strip_prefix("*.").unwrap_or(&lowercase);
        let is_in_names = |letter: char| letter.is_ascii_alphanumeric() || "-._".contains(letter);
        let is_name = !name.is_empty() && name.chars().all(is_in_names);
        let address = name.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>();
        if !(is_name || name.starts_with('[') && address.is_ok()) {
            return Err(NotAHost);
        }
        Ok(match lowercase.strip_prefix('*') {
            Some(end) => Self::EndingIn(end.into()),
            None => Self::Exactly(lowercase),
        })
    }

    /// `host` must be in lower case.
    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exactly(name) => host == name,
            Self::EndingIn(end) => host.ends_with(end),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_stands_for_whole_labels() {
        for (pattern, host, expected) in [
            ("Example.org.", "example.org", true),
            ("example.org", "a.example.org", false),
            ("*.example.org", "a.b.example.org", true),
            ("*.example.org", "example.org", false),
            ("*.example.org", "badexample.org", false),
            ("*", "a", true),
            ("[::1]", "[::1]", true),
        ] {
            assert_eq!(
                HostPattern::parse(pattern).unwrap().matches(host),
                expected,
                "{pattern} {host}"
            );
        }
    }
}
