//! Comparing two texts line by line, without holding either in memory.
//!
//! Each text is read twice: once for the hashes of its lines, which are compared, and once for the lines to show.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek};
use std::ops::Range;
use std::time::{Duration, Instant};

use similar::algorithms::{Capture, Compact, Replace, myers};
use similar::{DiffOp, DiffTag, group_diff_ops};

/// Git shows this many unchanged lines around a change.
pub(crate) const USUAL_CONTEXT: usize = 3;
pub(crate) const NO_NEWLINE: &str = "\\ No newline at end of file";
/// A text with more lines than this is shown as replaced whole.
const MAX_HASHED_LINES: usize = 1_000_000;
/// So is the stretch from the first change to the last, if it is longer than this. Comparing takes 200 bytes a line.
const MAX_COMPARED_LINES: usize = 250_000;
/// After this long, the comparison settles for a diff that is longer than it need be.
const COMPARING_TIME: Duration = Duration::from_secs(2);
const MAX_SHOWN_LINE_BYTES: u64 = 256 << 10;

/// Takes one line of a diff, without its line feed.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(&str) -> io::Result<()>;

trait Source: Read + Seek {}
impl<T: Read + Seek> Source for T {}

pub(crate) struct Text<'a> {
    source: BufReader<Box<dyn Source + 'a>>,
    /// The number of the next line, from 0.
    position: usize,
    buffer: Vec<u8>,
}

impl<'a> Text<'a> {
    pub fn new(source: impl Read + Seek + 'a) -> Self {
        Self {
            source: BufReader::new(Box::new(source)),
            position: 0,
            buffer: Vec::new(),
        }
    }

    /// Like git, this looks for a zero byte near the start.
    pub fn is_binary(&mut self) -> io::Result<bool> {
        Ok(self.source.fill_buf()?.contains(&0))
    }

    /// Reads the next line into the buffer, or as much of it as is shown. Returns false at the end of the text.
    fn read_piece(&mut self) -> io::Result<bool> {
        self.buffer.clear();
        let mut piece = self.source.by_ref().take(MAX_SHOWN_LINE_BYTES);
        Ok(piece.read_until(b'\n', &mut self.buffer)? > 0)
    }

    /// Returns the number of lines, and their hashes unless there are too many.
    fn hash_lines(&mut self, keys: &RandomState) -> io::Result<(usize, Option<Vec<u64>>)> {
        let mut hashes = Vec::new();
        let mut count = 0;
        while self.read_piece()? {
            let mut hasher = keys.build_hasher();
            hasher.write(&self.buffer);
            while !self.buffer.ends_with(b"\n") && self.read_piece()? {
                hasher.write(&self.buffer);
            }
            count += 1;
            if count <= MAX_HASHED_LINES {
                hashes.push(hasher.finish());
            }
        }
        self.source.rewind()?;
        Ok((count, (count <= MAX_HASHED_LINES).then_some(hashes)))
    }

    /// Ranges must be asked for in order.
    fn show(&mut self, lines: Range<usize>, sign: char, sink: Sink) -> io::Result<()> {
        for _ in self.position..lines.start {
            self.source.skip_until(b'\n')?;
        }
        self.position = lines.end;
        for _ in lines {
            self.read_piece()?;
            let text = String::from_utf8_lossy(&self.buffer);
            if let Some(line) = text.strip_suffix('\n') {
                sink(&format!("{sign}{}", line.trim_end_matches('\r')))?;
                continue;
            }
            match self.source.skip_until(b'\n')? {
                0 => {
                    sink(&format!("{sign}{text}"))?;
                    sink(NO_NEWLINE)?;
                }
                rest => sink(&format!("{sign}{text}… ({rest} more bytes)"))?,
            }
        }
        Ok(())
    }
}

/// Returns the changed lines in the unified format, without its heading.
pub(crate) fn hunks(old: &str, new: &str, context_lines: usize) -> String {
    let mut hunks = String::new();
    let mut add = |line: &str| {
        hunks.extend([line, "\n"]);
        Ok(())
    };
    // Neither reading nor writing can fail in memory.
    _ = write_hunks(
        Text::new(Cursor::new(old)),
        Text::new(Cursor::new(new)),
        context_lines,
        &mut add,
    );
    hunks
}

pub(crate) fn write_hunks(
    mut old: Text,
    mut new: Text,
    context_lines: usize,
    sink: Sink,
) -> io::Result<()> {
    // With random keys, nobody can craft a change that hashes like the line it replaces.
    let keys = RandomState::new();
    let operations = match (old.hash_lines(&keys)?, new.hash_lines(&keys)?) {
        ((0, _), (0, _)) => Vec::new(),
        ((1.., Some(old)), (1.., Some(new))) => compare(&old, &new),
        ((old_len, _), (new_len, _)) => vec![DiffOp::Replace {
            old_index: 0,
            old_len,
            new_index: 0,
            new_len,
        }],
    };
    for hunk in group_diff_ops(operations, context_lines) {
        let old_lines = span(hunk.iter().map(DiffOp::old_range));
        let new_lines = span(hunk.iter().map(DiffOp::new_range));
        sink(&format!("@@ -{old_lines} +{new_lines} @@"))?;
        for (tag, old_lines, new_lines) in hunk.iter().map(DiffOp::as_tag_tuple) {
            if tag == DiffTag::Equal {
                old.show(old_lines, ' ', sink)?;
                continue;
            }
            if tag != DiffTag::Insert {
                old.show(old_lines, '-', sink)?;
            }
            if tag != DiffTag::Delete {
                new.show(new_lines, '+', sink)?;
            }
        }
    }
    Ok(())
}

fn compare(old: &[u64], new: &[u64]) -> Vec<DiffOp> {
    let is_equal = |(one, other): &(&u64, &u64)| one == other;
    let start = old.iter().zip(new).take_while(is_equal).count();
    let from_end = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end = from_end.take_while(is_equal).count();
    let (old_len, new_len) = (old.len() - start - end, new.len() - start - end);
    let equal = |old_index, new_index, len| {
        (len > 0).then_some(DiffOp::Equal {
            old_index,
            new_index,
            len,
        })
    };
    let mut operations = Vec::from_iter(equal(0, 0, start));
    if old_len.max(new_len) > MAX_COMPARED_LINES {
        operations.push(DiffOp::Replace {
            old_index: start,
            old_len,
            new_index: start,
            new_len,
        });
    } else {
        let deadline = Some(Instant::now() + COMPARING_TIME);
        // The library's shorter calls link in all of its algorithms, which would add to the daemon's memory.
        let mut captured = Compact::new(Replace::new(Capture::new()), old, new);
        let Ok(()) = myers::diff_deadline(
            &mut captured,
            old,
            start..start + old_len,
            new,
            start..start + new_len,
            deadline,
        );
        operations.extend(captured.into_inner().into_inner().into_ops());
    }
    operations.extend(equal(start + old_len, start + new_len, end));
    operations
}

/// Spells the lines of one side of a hunk, as its header has them.
fn span(ranges: impl Iterator<Item = Range<usize>> + Clone) -> String {
    let start = ranges.clone().map(|range| range.start).min().unwrap_or(0);
    match ranges.map(|range| range.len()).sum() {
        0 => format!("{start},0"),
        1 => format!("{}", start + 1),
        count => format!("{},{count}", start + 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diff(old: &str, new: &str) -> String {
        hunks(old, new, USUAL_CONTEXT)
    }

    #[test]
    fn hunks_are_those_of_a_unified_diff() {
        let numbers: String = (1..=20).map(|number| format!("{number}\n")).collect();
        let edited = numbers.replace("\n2\n", "\ntwo\n").replace("19\n", "");
        for (old, new, expected) in [
            ("", "", ""),
            ("", "a\nb\n", "@@ -0,0 +1,2 @@\n+a\n+b\n"),
            ("a\n", "", "@@ -1 +0,0 @@\n-a\n"),
            (
                "a\r\n",
                "a",
                "@@ -1 +1 @@\n-a\n+a\n\\ No newline at end of file\n",
            ),
            (
                &numbers,
                &edited,
                "@@ -1,5 +1,5 @@\n 1\n-2\n+two\n 3\n 4\n 5\n@@ -16,5 +16,4 @@\n 16\n 17\n 18\n-19\n 20\n",
            ),
        ] {
            assert_eq!(diff(old, new), expected);
        }
    }

    #[test]
    fn a_very_long_line_is_compared_whole_and_shown_cut() {
        let start = "x".repeat(MAX_SHOWN_LINE_BYTES as usize);
        let shown = diff(&format!("{start}a\nend\n"), &format!("{start}bb\nend\n"));
        assert_eq!(
            shown.replace(&start, "…"),
            "@@ -1,2 +1,2 @@\n-…… (2 more bytes)\n+…… (3 more bytes)\n end\n"
        );
    }
}
