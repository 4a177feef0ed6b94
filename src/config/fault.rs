//! Places in config files, and what is wrong there.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

/// A place in a config file.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Source {
    #[serde(serialize_with = "crate::os::paths::serialize_lossy")]
    pub file: PathBuf,
    pub line: Option<usize>,
}

impl Source {
    pub fn whole_file(file: &Path) -> Self {
        Self {
            file: file.to_owned(),
            line: None,
        }
    }

    pub fn fault(&self, problem: impl Into<String>, cure: impl Into<String>) -> Fault {
        Fault {
            source: self.clone(),
            problem: problem.into(),
            cure: cure.into(),
        }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}", self.file.display()),
            None => write!(out, "{}", self.file.display()),
        }
    }
}

/// Something that is wrong with a config, and how to put it right.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Fault {
    #[serde(flatten)]
    pub source: Source,
    pub problem: String,
    pub cure: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {}; {}", self.source, self.problem, self.cure)
    }
}

/// Words the reason for which every gate blocks, if there are any faults.
pub(crate) fn broken_config_reason(faults: &[Fault]) -> Option<String> {
    if faults.is_empty() {
        return None;
    }
    let listed: Vec<_> = faults.iter().map(Fault::to_string).collect();
    Some(format!(
        "The config is broken, so its guards are unknown and every gate blocks: {}",
        listed.join(" | ")
    ))
}
