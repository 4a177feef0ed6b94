//! stdin and stdout for the daemon. Tokio's own go through a thread, which would double a verdict's round trip.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

pub(crate) struct Stdio {
    pub input: Box<dyn AsyncRead + Unpin + Send>,
    pub output: Box<dyn AsyncWrite + Unpin + Send>,
    pub input_is_file: bool,
    /// Completes when the reader of stdout has gone, also while nothing is being written.
    pub output_closed: oneshot::Receiver<()>,
    pub restore: Restore,
}

/// Puts the descriptors' flags back, for whoever shares them.
pub(crate) struct Restore(Vec<(BorrowedFd<'static>, OFlags)>);

impl Drop for Restore {
    fn drop(&mut self) {
        self.0
            .iter()
            .rev()
            .for_each(|(fd, flags)| _ = fcntl_setfl(fd, *flags));
    }
}

impl Stdio {
    pub fn open() -> io::Result<Self> {
        let mut restore = Restore(Vec::new());
        // Returns a copy of the descriptor, and whether it is a pipe or a socket, now made non-blocking.
        let mut prepare = |fd: BorrowedFd<'static>| -> io::Result<(File, bool)> {
            let file = File::from(fd.try_clone_to_owned()?);
            let kind = file.metadata()?.file_type();
            let is_stream = kind.is_fifo() || kind.is_socket();
            if is_stream {
                let flags = fcntl_getfl(fd)?;
                restore.0.push((fd, flags));
                fcntl_setfl(fd, flags | OFlags::NONBLOCK)?;
            }
            Ok((file, is_stream))
        };
        let ((stdin, stdin_is_stream), (stdout, stdout_is_stream)) = (
            prepare(rustix::stdio::stdin())?,
            prepare(rustix::stdio::stdout())?,
        );
        let (closed, output_closed) = oneshot::channel();
        if stdout_is_stream {
            std::thread::Builder::new().spawn(move || {
                let stdout = io::stdout();
                let fd = stdout.as_fd();
                if rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&fd, PollFlags::HUP)], None))
                    .is_ok()
                {
                    _ = closed.send(());
                }
            })?;
        }
        Ok(Self {
            input_is_file: stdin.metadata()?.is_file(),
            input: if stdin_is_stream {
                Box::new(pipe::Receiver::from_file_unchecked(stdin)?)
            } else {
                Box::new(tokio::fs::File::from_std(stdin))
            },
            output: if stdout_is_stream {
                Box::new(pipe::Sender::from_file_unchecked(stdout)?)
            } else {
                Box::new(tokio::fs::File::from_std(stdout))
            },
            output_closed,
            restore,
        })
    }
}
