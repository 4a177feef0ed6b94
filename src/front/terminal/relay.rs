//! The thread that carries bytes between the user's terminal and Kimi's. Nothing that a session does can delay a key.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, read, retry_on_intr, write};
use rustix::stdio::{stdin, stdout};
use rustix::termios::{Winsize, tcgetwinsize, tcsetwinsize};

use super::card::Size;
use super::screen::{Question, Screen};
use crate::os::terminal::RawMode;

const TICK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 25_000_000,
};
/// Kimi draws its whole screen again when its width changes. It gets this long to notice a change.
const NARROW_TIME: Duration = Duration::from_millis(150);
/// A terminal that reports no size is taken to have this one.
const USUAL_SIZE: Size = Size {
    rows: 24,
    columns: 80,
};
/// This prints the last line of its input. So a wireward that is killed leaves the terminal as a shell expects it.
const WATCHDOG: &str = r#"while IFS= read -r line; do last=$line; done; printf %s "$last""#;

pub(super) enum Message {
    Ask(Question),
    LastWords(String),
    Resized,
    Finish,
}

#[derive(Clone)]
pub(super) struct Remote {
    messages: mpsc::Sender<Message>,
    wake: Arc<PipeWriter>,
}

impl Remote {
    /// If the terminal has gone, the message is dropped. That leaves a question with no answer.
    pub fn send(&self, message: Message) {
        if self.messages.send(message).is_ok() {
            _ = (&*self.wake).write(&[0]);
        }
    }
}

/// Dropping this shows the last of Kimi's output, and gives the terminal back.
pub(super) struct Relay {
    pub remote: Remote,
    thread: Option<JoinHandle<io::Result<()>>>,
    _raw_mode: RawMode,
}

impl Relay {
    pub fn start(pty: OwnedFd) -> io::Result<Self> {
        let ((woken, wake), (sender, messages)) = (io::pipe()?, mpsc::channel());
        // A full pipe wakes the thread as well as one more byte would.
        rustix::io::ioctl_fionbio(&wake, true)?;
        let watchdog = Command::new("/bin/sh")
            .args(["-c", WATCHDOG])
            .process_group(0)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let raw_mode = RawMode::enter()?;
        let screen = Screen::new(size_of_terminal(tcgetwinsize(stdout())?));
        let mut carrier = Carrier {
            pty,
            woken,
            messages,
            screen,
            watchdog,
            told_reset: String::new(),
            narrow_until: None,
            is_pty_open: true,
        };
        let thread = std::thread::Builder::new().spawn(move || carrier.run())?;
        Ok(Self {
            remote: Remote {
                messages: sender,
                wake: wake.into(),
            },
            thread: Some(thread),
            _raw_mode: raw_mode,
        })
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.remote.send(Message::Finish);
        // An error means that the terminal has gone.
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct Carrier {
    pty: OwnedFd,
    is_pty_open: bool,
    woken: PipeReader,
    messages: mpsc::Receiver<Message>,
    screen: Screen,
    watchdog: Child,
    /// What the watchdog would print.
    told_reset: String,
    narrow_until: Option<Instant>,
}

impl Carrier {
    /// An error closes the pty, which tells Kimi that its terminal has gone.
    fn run(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let [has_keys, has_messages] = self.wait()?;
            if has_keys {
                match retry_on_intr(|| read(stdin(), &mut buffer[..]))? {
                    0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                    count => self.screen.user_typed(&buffer[..count], Instant::now()),
                }
            }
            if self.screen.takes_output() {
                self.read_kimi(&mut buffer);
            }
            if has_messages {
                _ = self.woken.read(&mut buffer)?;
            }
            while let Ok(message) = self.messages.try_recv() {
                match message {
                    Message::Ask(question) => self.screen.ask(question, Instant::now()),
                    Message::LastWords(words) => self.screen.set_last_words(words),
                    Message::Resized => self.resize(0)?,
                    Message::Finish => return self.finish(&mut buffer),
                }
            }
            self.screen.advance(Instant::now());
            self.carry_out_effects()?;
        }
    }

    /// Says whether the user's terminal and the messages can be read.
    fn wait(&self) -> io::Result<[bool; 2]> {
        let mut of_kimi = PollFlags::empty();
        of_kimi.set(PollFlags::IN, self.screen.takes_output());
        of_kimi.set(PollFlags::OUT, !self.screen.effects.for_kimi.is_empty());
        let input = stdin();
        let mut waiting = vec![
            PollFd::new(&input, PollFlags::IN),
            PollFd::new(&self.woken, PollFlags::IN),
        ];
        waiting.extend(
            (self.is_pty_open && !of_kimi.is_empty()).then(|| PollFd::new(&self.pty, of_kimi)),
        );
        let timeout = (self.screen.has_question() || self.narrow_until.is_some()).then_some(&TICK);
        retry_on_intr(|| poll(&mut waiting, timeout))?;
        Ok([0, 1].map(|position| !waiting[position].revents().is_empty()))
    }

    /// Returns whether there was any output.
    fn read_kimi(&mut self, buffer: &mut [u8]) -> bool {
        match read(&self.pty, &mut *buffer) {
            Ok(count @ 1..) => {
                self.screen.kimi_wrote(&buffer[..count]);
                return true;
            }
            Err(Errno::AGAIN | Errno::INTR) => {}
            Ok(0) | Err(_) => self.is_pty_open = false,
        }
        false
    }

    fn carry_out_effects(&mut self) -> io::Result<()> {
        let effects = &mut self.screen.effects;
        if !effects.for_kimi.is_empty() {
            let taken = match write(&self.pty, &effects.for_kimi) {
                Err(Errno::AGAIN | Errno::INTR) => 0,
                written => written.unwrap_or(effects.for_kimi.len()),
            };
            effects.for_kimi.drain(..taken);
        }
        if !effects.for_terminal.is_empty() {
            let mut terminal = io::stdout().lock();
            terminal.write_all(&std::mem::take(&mut effects.for_terminal))?;
            terminal.flush()?;
            self.tell_watchdog(self.screen.reset());
        }
        if std::mem::take(&mut self.screen.effects.needs_redraw) {
            self.narrow_until = Some(Instant::now() + NARROW_TIME);
            self.resize(1)?;
        } else if self
            .narrow_until
            .take_if(|until| Instant::now() >= *until)
            .is_some()
        {
            self.resize(0)?;
        }
        Ok(())
    }

    fn resize(&mut self, narrower_by: u16) -> io::Result<()> {
        let size = tcgetwinsize(stdout())?;
        self.screen.resize(size_of_terminal(size));
        Ok(tcsetwinsize(
            &self.pty,
            Winsize {
                ws_col: size.ws_col.saturating_sub(narrower_by),
                ..size
            },
        )?)
    }

    fn tell_watchdog(&mut self, reset: String) {
        if reset != self.told_reset {
            // Without its watchdog, the relay works as before.
            _ = self
                .watchdog
                .stdin
                .as_mut()
                .map(|input| input.write_all(format!("{reset}\n").as_bytes()));
            self.told_reset = reset;
        }
    }

    fn finish(&mut self, buffer: &mut [u8]) -> io::Result<()> {
        while self.screen.takes_output()
            && self.screen.effects.for_terminal.len() < buffer.len() * 16
            && self.read_kimi(buffer)
        {}
        self.screen.finish();
        self.carry_out_effects()?;
        self.tell_watchdog(String::new());
        self.watchdog.wait().map(drop)
    }
}

fn size_of_terminal(size: Winsize) -> Size {
    match (size.ws_row.into(), size.ws_col.into()) {
        (0, _) | (_, 0) => USUAL_SIZE,
        (rows, columns) => Size { rows, columns },
    }
}
