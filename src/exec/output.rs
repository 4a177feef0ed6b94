//! A command's output, between its pipe and whoever takes it.

use std::sync::Mutex;

use tokio::sync::Notify;

use crate::os::threads::lock;
use crate::sandbox::Hints;
use crate::secrets::{MaskedStream, Redactor};

/// About this much output is kept until it is taken.
const CAPACITY_BYTES: usize = 2 << 20;

/// What happens to a command whose output is not taken as fast as it is printed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum WhenFull {
    /// The command waits, as it would on any full pipe.
    Wait,
    Discard,
}

pub(super) struct OutputBuffer {
    bytes: Mutex<Vec<u8>>,
    /// The end of all that has been printed, whether or not it was kept or has been taken.
    tail: Mutex<Vec<u8>>,
    stream: Mutex<MaskedStream>,
    when_full: WhenFull,
    appended: Notify,
    taken: Notify,
}

impl OutputBuffer {
    pub fn new(when_full: WhenFull, redactor: Redactor) -> Self {
        Self {
            stream: MaskedStream::new(redactor).into(),
            bytes: Mutex::default(),
            when_full,
            tail: Mutex::default(),
            appended: Notify::new(),
            taken: Notify::new(),
        }
    }

    pub async fn wait_for_room(&self) {
        while !self.has_room() {
            self.taken.notified().await;
        }
    }

    pub fn has_room(&self) -> bool {
        self.when_full == WhenFull::Discard || lock(&self.bytes).len() < CAPACITY_BYTES
    }

    pub async fn wait_for_more(&self) {
        self.appended.notified().await;
    }

    pub fn tail(&self) -> String {
        String::from_utf8_lossy(&lock(&self.tail)).into_owned()
    }

    /// Adds text of our own, even if the buffer is full.
    pub fn append_note(&self, note: &str) {
        lock(&self.bytes).extend_from_slice(note.as_bytes());
        self.appended.notify_one();
    }

    pub fn append(&self, chunk: &[u8]) {
        let mut tail = lock(&self.tail);
        tail.extend_from_slice(&chunk[chunk.len().saturating_sub(Hints::OUTPUT_BYTES)..]);
        let excess = tail.len().saturating_sub(Hints::OUTPUT_BYTES);
        tail.drain(..excess);
        self.appended.notify_one();

        let mut bytes = lock(&self.bytes);
        bytes.extend_from_slice(chunk);
        if self.when_full == WhenFull::Discard {
            bytes.truncate(CAPACITY_BYTES);
        }
    }

    /// Takes the output so far, with its secrets masked. Unless `is_complete`, the start of a character or of
    /// a secret stays until its rest has come.
    pub fn take_text(&self, is_complete: bool) -> String {
        let mut bytes = lock(&self.bytes);
        let mut end = bytes.len();
        if !is_complete && let Some(last) = bytes.utf8_chunks().last() {
            end -= last.invalid().len();
        }
        let rest = bytes.split_off(end);
        let taken = std::mem::replace(&mut *bytes, rest);
        self.taken.notify_one();
        let mut stream = lock(&self.stream);
        let mut text = stream.push(&String::from_utf8_lossy(&taken)).into_owned();
        if is_complete {
            text += &stream.finish();
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_two_reads_split_stays_whole() {
        let buffer = OutputBuffer::new(WhenFull::Wait, Redactor::default());
        buffer.append(b"\xFFa\xE6\x97");
        assert_eq!(buffer.take_text(false), "\u{fffd}a");
        buffer.append(b"\xA5\xE6");
        assert_eq!(buffer.take_text(true), "日\u{fffd}");
    }
}
