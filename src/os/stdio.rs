//! The daemon's stdin and stdout. Tokio's own go through a thread, which would double the time that a
//! verdict takes.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};
use rustix::stdio::dup2_stderr;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

pub(crate) struct Stdio {
    pub input: Box<dyn AsyncRead + Unpin + Send>,
    pub output: Box<dyn AsyncWrite + Unpin + Send>,
    pub input_is_file: bool,
    /// Completes when the reader of stdout has gone, even while nothing is being written.
    pub output_closed: oneshot::Receiver<()>,
    pub saved_flags: SavedFlags,
}

/// Restores the descriptors' flags when it is dropped, because other processes may share them.
#[derive(Default)]
pub(crate) struct SavedFlags(Vec<(BorrowedFd<'static>, OFlags)>);

impl SavedFlags {
    fn set_nonblocking(&mut self, descriptor: BorrowedFd<'static>) -> io::Result<()> {
        let flags = fcntl_getfl(descriptor)?;
        self.0.push((descriptor, flags));
        Ok(fcntl_setfl(descriptor, flags | OFlags::NONBLOCK)?)
    }
}

impl Drop for SavedFlags {
    fn drop(&mut self) {
        // Both descriptors may be one socket, whose original flags are the ones saved first.
        for (descriptor, flags) in self.0.iter().rev() {
            _ = fcntl_setfl(descriptor, *flags);
        }
    }
}

impl Stdio {
    pub fn open() -> io::Result<Self> {
        let mut saved_flags = SavedFlags::default();

        let stdin = File::from(rustix::stdio::stdin().try_clone_to_owned()?);
        let input_is_file = stdin.metadata()?.is_file();
        let input: Box<dyn AsyncRead + Unpin + Send> = if is_pipe_or_socket(&stdin)? {
            saved_flags.set_nonblocking(rustix::stdio::stdin())?;
            Box::new(pipe::Receiver::from_file_unchecked(stdin)?)
        } else {
            Box::new(tokio::fs::File::from_std(stdin))
        };

        let stdout = File::from(rustix::stdio::stdout().try_clone_to_owned()?);
        let (closed_sender, output_closed) = oneshot::channel();
        let output: Box<dyn AsyncWrite + Unpin + Send> = if is_pipe_or_socket(&stdout)? {
            saved_flags.set_nonblocking(rustix::stdio::stdout())?;
            std::thread::Builder::new().spawn(|| report_closed_stdout(closed_sender))?;
            Box::new(pipe::Sender::from_file_unchecked(stdout)?)
        } else {
            Box::new(tokio::fs::File::from_std(stdout))
        };

        Ok(Self {
            input,
            output,
            input_is_file,
            output_closed,
            saved_flags,
        })
    }
}

fn is_pipe_or_socket(file: &File) -> io::Result<bool> {
    let kind = file.metadata()?.file_type();
    Ok(kind.is_fifo() || kind.is_socket())
}

fn report_closed_stdout(closed: oneshot::Sender<()>) {
    let stdout = rustix::stdio::stdout();
    let wait_for_hangup = || poll(&mut [PollFd::new(&stdout, PollFlags::HUP)], None);
    if rustix::io::retry_on_intr(wait_for_hangup).is_ok() {
        // The daemon may have ended first.
        _ = closed.send(());
    }
}

/// While this lives, whatever goes to stderr is kept in a file. It is printed at the end.
pub(crate) struct HeldStderr {
    real: OwnedFd,
    held: File,
}

impl HeldStderr {
    pub fn begin() -> io::Result<Self> {
        let (real, held) = (
            rustix::stdio::stderr().try_clone_to_owned()?,
            tempfile::tempfile()?,
        );
        dup2_stderr(&held)?;
        Ok(Self { real, held })
    }
}

impl Drop for HeldStderr {
    fn drop(&mut self) {
        // If stderr has gone, there is nobody to tell.
        _ = dup2_stderr(&self.real);
        _ = self
            .held
            .rewind()
            .and_then(|()| io::copy(&mut self.held, &mut io::stderr()));
    }
}
