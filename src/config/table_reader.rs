//! Reading TOML tables so that every fault is found, each with its line and cure.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::text::suggest;

/// A place in a config file.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub(crate) struct Source {
    pub file: PathBuf,
    pub line: Option<usize>,
}

impl Source {
    pub fn file(file: &Path) -> Self {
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
        write!(out, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(out, ":{line}"))
    }
}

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

/// A file being read, and the faults found in it so far.
pub(super) struct Document<'a> {
    pub path: &'a Path,
    pub text: &'a str,
    pub faults: Vec<Fault>,
}

impl Document<'_> {
    pub fn source_at(&self, offset: usize) -> Source {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        Source {
            file: self.path.to_owned(),
            line: Some(memchr::memchr_iter(b'\n', before).count() + 1),
        }
    }

    pub fn fault(&mut self, offset: usize, problem: impl Into<String>, cure: impl Into<String>) {
        self.faults
            .push(self.source_at(offset).fault(problem, cure));
    }
}

/// One table. Each key is taken once; what is left over is unknown.
pub(super) struct Fields<'a, 'doc> {
    document: &'doc mut Document<'a>,
    table: DeTable<'a>,
    offset: usize,
    known: Vec<&'static str>,
}

impl<'a, 'doc> Fields<'a, 'doc> {
    pub fn new(document: &'doc mut Document<'a>, table: DeTable<'a>, offset: usize) -> Self {
        Self {
            document,
            table,
            offset,
            known: Vec::new(),
        }
    }

    pub fn source(&self) -> Source {
        self.document.source_at(self.offset)
    }

    /// Where a key that has not been taken yet stands.
    pub fn source_of(&self, key: &str) -> Source {
        self.document.source_at(
            self.table
                .get(key)
                .map_or(self.offset, |value| value.span().start),
        )
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    fn take(&mut self, key: &'static str) -> Option<Spanned<DeValue<'a>>> {
        self.known.push(key);
        self.table.remove(key)
    }

    pub fn get<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.checked(key, Ok)
    }

    /// A value passed through `check`, which fails with a problem and its cure.
    pub fn checked<T: DeserializeOwned, U>(
        &mut self,
        key: &'static str,
        check: impl FnOnce(T) -> Result<U, (String, String)>,
    ) -> Option<U> {
        let value = self.take(key)?;
        let offset = value.span().start;
        T::deserialize(value.into_deserializer())
            .map_err(|error| {
                (
                    format!("`{key}`: {}", error.message()),
                    "correct the value".into(),
                )
            })
            .and_then(check)
            .map_err(|(problem, cure)| self.document.fault(offset, problem, cure))
            .ok()
    }

    pub fn require(&mut self, keys: &[&str]) {
        for key in keys.iter().filter(|key| !self.table.contains_key(**key)) {
            self.document.fault(
                self.offset,
                format!("`{key}` is missing"),
                format!("add `{key} = \"…\"`"),
            );
        }
    }

    pub fn table<T>(
        &mut self,
        key: &'static str,
        read: impl FnMut(&mut Fields<'a, '_>) -> Option<T>,
    ) -> Option<T> {
        let value = self.take(key)?;
        self.descend(key, value, read)
    }

    pub fn tables<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Fields<'a, '_>) -> Option<T>,
    ) -> Vec<T> {
        let Some(value) = self.take(key) else {
            return Vec::new();
        };
        let offset = value.span().start;
        let DeValue::Array(items) = value.into_inner() else {
            self.document.fault(
                offset,
                format!("`{key}` must be a list of tables"),
                "write its header with two brackets, as in `[[hooks]]`",
            );
            return Vec::new();
        };
        items
            .into_iter()
            .filter_map(|item| self.descend(key, item, &mut read))
            .collect()
    }

    fn descend<T>(
        &mut self,
        key: &str,
        value: Spanned<DeValue<'a>>,
        mut read: impl FnMut(&mut Fields<'a, '_>) -> Option<T>,
    ) -> Option<T> {
        let offset = value.span().start;
        let DeValue::Table(table) = value.into_inner() else {
            self.document.fault(
                offset,
                format!("`{key}` must be a table"),
                "see the example that `wireward init` writes",
            );
            return None;
        };
        let mut fields = Fields::new(self.document, table, offset);
        let result = read(&mut fields);
        fields.reject_leftovers(|key, known| Some(suggest(key, known)));
        result
    }

    /// Reports each key that was never asked for, if `cure` has a cure for it.
    pub fn reject_leftovers(self, cure: impl Fn(&str, &[&str]) -> Option<String>) {
        for key in self.table.keys() {
            if let Some(cure) = cure(key.get_ref(), &self.known) {
                self.document.fault(
                    key.span().start,
                    format!("unknown key `{}`", key.get_ref()),
                    cure,
                );
            }
        }
    }
}
