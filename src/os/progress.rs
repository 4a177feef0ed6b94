//! A line on the terminal that tells of work which takes long enough to be noticed.

use std::io::{self, IsTerminal};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::threads::lock;

/// Work that ends sooner than this shows nothing.
const QUIET_TIME: Duration = Duration::from_millis(700);
const REDRAW_INTERVAL: Duration = Duration::from_millis(100);

/// The line is cleared when this is dropped.
pub(crate) struct Progress {
    bar: ProgressBar,
    /// The thread that draws, and the channel whose closing ends it.
    drawing: Mutex<Option<(mpsc::Sender<()>, JoinHandle<()>)>>,
}

impl Progress {
    pub fn hidden() -> Self {
        Self {
            bar: ProgressBar::hidden(),
            drawing: Mutex::default(),
        }
    }

    /// Draws on stderr, if that is a terminal.
    pub fn on_terminal() -> Self {
        let mut progress = Self::hidden();
        if io::stderr().is_terminal() {
            let (stop, stopped) = mpsc::channel();
            let bar = progress.bar.clone();
            let thread = std::thread::Builder::new().spawn(move || draw(&bar, &stopped));
            progress.drawing = thread.ok().map(|thread| (stop, thread)).into();
        }
        progress
    }

    /// Names the work that begins now, such as `taking a checkpoint`.
    pub fn begin(&self, work: &'static str) {
        self.bar.set_position(0);
        self.bar.set_message(work);
    }

    pub fn count_files(&self, count: usize) {
        self.bar.inc(count as u64);
    }

    /// Clears the line for good, so that something else can be printed.
    pub fn end(&self) {
        if let Some((stop, thread)) = lock(&self.drawing).take() {
            drop(stop);
            // A thread that has crashed leaves only a stale line.
            _ = thread.join();
        }
    }
}

fn draw(bar: &ProgressBar, stopped: &mpsc::Receiver<()>) {
    let goes_on = |pause| stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout);
    if !goes_on(QUIET_TIME) {
        return;
    }
    bar.set_draw_target(ProgressDrawTarget::stderr());
    loop {
        let template = match bar.position() {
            0 => "{spinner} {msg}",
            _ => "{spinner} {msg}: {human_pos} files",
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a fixed template"));
        bar.tick();
        if !goes_on(REDRAW_INTERVAL) {
            return bar.finish_and_clear();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.end();
    }
}
