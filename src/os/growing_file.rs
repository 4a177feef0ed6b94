//! Reading a file to which another process appends lines.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::PathBuf;

pub(crate) struct GrowingFile {
    pub path: PathBuf,
    /// This many bytes have been read.
    offset: u64,
}

impl GrowingFile {
    /// The file need not exist yet.
    pub fn from_start(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }

    pub fn from_end(path: PathBuf) -> Self {
        let offset = path.metadata().map_or(0, |file| file.len());
        Self { path, offset }
    }

    /// Hands over each whole line that is new, with its offset. A file that cannot be read now is tried again next time.
    pub fn read_new(&mut self, mut take: impl FnMut(u64, Vec<u8>)) {
        let Ok(mut file) = File::open(&self.path) else {
            return;
        };
        if file.seek(SeekFrom::Start(self.offset)).is_err() {
            return;
        }
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
            let start = self.offset;
            self.offset += line.len() as u64;
            take(start, std::mem::take(&mut line));
        }
    }
}
