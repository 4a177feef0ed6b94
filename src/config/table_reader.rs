//! Reading TOML tables so that every fault is found, each with its line and its cure.
//!
//! A derived `Deserialize` would stop at the first fault.

use std::path::Path;

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::fault::{Fault, Source};
use crate::text::suggest;

/// Why a value or a key is not accepted. The reader adds the place.
pub(super) struct Invalid {
    problem: String,
    cure: String,
}

impl Invalid {
    pub fn new(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            cure: cure.into(),
        }
    }
}

/// A file that is being read, and the faults found in it so far.
pub(super) struct Document<'text> {
    pub path: &'text Path,
    pub text: &'text str,
    pub faults: Vec<Fault>,
}

impl Document<'_> {
    pub fn source_at(&self, offset: usize) -> Source {
        let before = &self.text.as_bytes()[..offset.min(self.text.len())];
        let line = memchr::memchr_iter(b'\n', before).count() + 1;
        Source {
            file: self.path.to_owned(),
            line: Some(line),
        }
    }

    pub fn line_at(&self, offset: usize) -> &str {
        let number = self.source_at(offset).line.unwrap_or(1);
        self.text.lines().nth(number - 1).unwrap_or_default()
    }

    pub fn add_fault(&mut self, offset: usize, invalid: Invalid) {
        let fault = self.source_at(offset).fault(invalid.problem, invalid.cure);
        self.faults.push(fault);
    }
}

/// Reads one table. Reading a key removes it, so the keys that are left at the end are unknown.
pub(super) struct TableReader<'text, 'doc> {
    document: &'doc mut Document<'text>,
    table: DeTable<'text>,
    offset: usize,
    known_keys: Vec<&'static str>,
}

impl<'text, 'doc> TableReader<'text, 'doc> {
    pub fn new(document: &'doc mut Document<'text>, table: DeTable<'text>, offset: usize) -> Self {
        Self {
            document,
            table,
            offset,
            known_keys: Vec::new(),
        }
    }

    /// Returns the place of the table's header.
    pub fn source(&self) -> Source {
        self.document.source_at(self.offset)
    }

    /// Returns the place of a key that has not been read yet, or else of the table's header.
    pub fn source_of(&self, key: &str) -> Source {
        let offset = self
            .table
            .get(key)
            .map_or(self.offset, |value| value.span().start);
        self.document.source_at(offset)
    }

    pub fn document(&self) -> &Document<'text> {
        self.document
    }

    /// Lists the keys not read so far whose values are tables, or lists of tables.
    pub fn unread_tables(&self) -> Vec<&str> {
        let holds_tables = |value: &DeValue| match value {
            DeValue::Array(items) => items.iter().any(|item| item.get_ref().is_table()),
            value => value.is_table(),
        };
        self.table
            .iter()
            .filter(|(_, value)| holds_tables(value.get_ref()))
            .map(|(key, _)| &**key.get_ref())
            .collect()
    }

    pub fn known_keys(&self) -> &[&str] {
        &self.known_keys
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Reports a fault of the table as a whole.
    pub fn add_fault(&mut self, invalid: Invalid) {
        self.document.add_fault(self.offset, invalid);
    }

    pub fn require(&mut self, keys: &[&str]) {
        for key in keys {
            if !self.has(key) {
                let missing = Invalid::new(
                    format!("`{key}` is missing"),
                    format!("add `{key} = \"…\"`"),
                );
                self.document.add_fault(self.offset, missing);
            }
        }
    }

    /// Reads a value. One of the wrong type is a fault, and gives `None` as a missing one does.
    pub fn value<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.checked_value(key, Ok)
    }

    /// Works like [`Self::value`], and passes the value through `check`.
    pub fn checked_value<T: DeserializeOwned, U>(
        &mut self,
        key: &'static str,
        check: impl FnOnce(T) -> Result<U, Invalid>,
    ) -> Option<U> {
        let value = self.take(key)?;
        let offset = value.span().start;
        let checked = match T::deserialize(value.into_deserializer()) {
            Ok(value) => check(value),
            Err(error) => Err(Invalid::new(
                format!("`{key}`: {}", error.message()),
                "correct the value",
            )),
        };
        match checked {
            Ok(value) => Some(value),
            Err(invalid) => {
                self.document.add_fault(offset, invalid);
                None
            }
        }
    }

    /// Reads a table inside this one.
    pub fn table<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut TableReader) -> Option<T>,
    ) -> Option<T> {
        let value = self.take(key)?;
        self.read_inner_table(key, value, read)
    }

    /// Reads a list of tables. Those for which `read` gives `None` are left out.
    pub fn tables<T>(
        &mut self,
        key: &'static str,
        read: impl Fn(&mut TableReader) -> Option<T>,
    ) -> Vec<T> {
        let Some(value) = self.take(key) else {
            return Vec::new();
        };
        let offset = value.span().start;
        let DeValue::Array(items) = value.into_inner() else {
            let cure = "write its header with two brackets, as in `[[hooks]]`";
            self.document.add_fault(
                offset,
                Invalid::new(format!("`{key}` must be a list of tables"), cure),
            );
            return Vec::new();
        };
        items
            .into_iter()
            .filter_map(|item| self.read_inner_table(key, item, &read))
            .collect()
    }

    /// Reports each key that was never read. `cure_for` gets the key and the known keys, and returns
    /// `None` for a key that is to be ignored.
    pub fn report_unknown_keys(self, cure_for: impl Fn(&str, &[&str]) -> Option<String>) {
        for key in self.table.keys() {
            if let Some(cure) = cure_for(key.get_ref(), &self.known_keys) {
                let unknown = Invalid::new(format!("unknown key `{}`", key.get_ref()), cure);
                self.document.add_fault(key.span().start, unknown);
            }
        }
    }

    fn take(&mut self, key: &'static str) -> Option<Spanned<DeValue<'text>>> {
        self.known_keys.push(key);
        self.table.remove(key)
    }

    fn read_inner_table<T>(
        &mut self,
        key: &str,
        value: Spanned<DeValue<'text>>,
        read: impl FnOnce(&mut TableReader) -> Option<T>,
    ) -> Option<T> {
        let offset = value.span().start;
        let DeValue::Table(table) = value.into_inner() else {
            let cure = "see the example that `wireward init` writes";
            self.document.add_fault(
                offset,
                Invalid::new(format!("`{key}` must be a table"), cure),
            );
            return None;
        };
        let mut reader = TableReader::new(self.document, table, offset);
        let result = read(&mut reader);
        reader.report_unknown_keys(|key, known| Some(suggest(key, known)));
        result
    }
}
