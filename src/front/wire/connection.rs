//! A Wire client's lines, in both directions.

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::incoming;
use crate::session::{Client, FromClient, ToClient};
use crate::wire::line::{Line, LineReader, append_escaped};
use crate::wire::message;

/// A buffer that one huge message has grown is shrunk back to this size.
const KEPT_BUFFER_BYTES: usize = 256 << 10;

pub(super) struct WireConnection<R, W> {
    input: LineReader<R>,
    output: W,
    /// A file of requests may have blank lines. From a live client, one is an error, as it is on Kimi.
    skips_blank_lines: bool,
    buffer: Vec<u8>,
    /// The client has taken this much of the buffer.
    sent: usize,
}

impl<R: AsyncRead + Unpin, W> WireConnection<R, W> {
    pub fn new(input: R, output: W, skips_blank_lines: bool) -> Self {
        Self {
            input: LineReader::new(input),
            output,
            skips_blank_lines,
            buffer: Vec::new(),
            sent: 0,
        }
    }

    fn mark_sent(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.buffer.len() {
            self.sent = 0;
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_BUFFER_BYTES);
        }
    }

    fn append_line(&mut self, line: &str) {
        append_escaped(&mut self.buffer, line.as_bytes());
        self.buffer.push(b'\n');
    }
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Client for WireConnection<R, W> {
    async fn next(&mut self, takes_more: bool) -> FromClient {
        let unsent = &self.buffer[self.sent..];
        tokio::select! {
            biased;
            written = self.output.write(unsent), if !unsent.is_empty() => match written {
                Ok(count @ 1..) => {
                    self.mark_sent(count);
                    FromClient::Progress
                }
                Ok(0) | Err(_) => {
                    self.mark_sent(self.unsent_bytes());
                    FromClient::OutputClosed
                }
            },
            line = self.input.next(), if takes_more => match line {
                Ok(Some(Line::Text(text))) if text.is_empty() && self.skips_blank_lines => FromClient::Progress,
                Ok(Some(line)) => incoming::read(&line),
                Ok(None) | Err(_) => FromClient::InputEnded,
            },
            else => std::future::pending().await,
        }
    }

    fn deliver(&mut self, message: ToClient) {
        self.buffer.drain(..std::mem::take(&mut self.sent));
        match message {
            ToClient::Event(event) => self.append_line(event.line()),
            ToClient::Request(request) => self.append_line(&request.to_line()),
            ToClient::Reply { id, result } => self.append_line(&message::response(id, &result)),
            ToClient::Replayed(lines) => append_escaped(&mut self.buffer, &lines),
            ToClient::PromptBlocked(_) | ToClient::ForEditor(_) => {}
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.buffer.len() - self.sent
    }

    async fn flush(&mut self) {
        // Everything has been logged, so a client that does not take the last bytes loses nothing for good.
        _ = self.output.flush().await;
    }
}
