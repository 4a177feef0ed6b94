//! A program on a pty, with a terminal emulator in front of it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use super::{Engine, PATIENCE, WIREWARD, World};

pub struct Tui {
    pub process: Child,
    pty: File,
    terminal: Arc<Mutex<vt100::Parser>>,
}

impl World {
    /// Starts `wireward kimi`, and waits until Kimi takes a prompt.
    pub fn tui(&self, args: &[&str]) -> Tui {
        Tui::start(self.on_terminal(WIREWARD).arg("kimi").args(args)).ready()
    }

    /// Kimi's interface would fetch its settings, so its proxy is a port on which nothing listens.
    pub fn on_terminal(&self, program: &str) -> Command {
        if self.engine == Engine::KimiCode && !self.has("../kimi-code/tui.toml") {
            self.write("../kimi-code/tui.toml", "disable_paste_burst = true\n");
        }
        if self.engine == Engine::KimiCode {
            // It would offer to take that config over.
            _ = std::fs::remove_dir_all(self.path("../kimi-cli"));
        }
        let mut command = self.wireward(&["on-terminal", program]);
        command.envs([
            ("TERM", "xterm-256color"),
            ("LANG", "C.UTF-8"),
            ("HTTPS_PROXY", "http://127.0.0.1:9"),
            ("NO_PROXY", "127.0.0.1"),
        ]);
        command
    }
}

impl Tui {
    pub fn start(command: &mut Command) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        [&pty.master, &pty.slave]
            .into_iter()
            .for_each(|end| fcntl_setfd(end, FdFlags::CLOEXEC).unwrap());
        tcsetwinsize(&pty.master, size(40, 100)).unwrap();
        let process = command
            .stdout(pty.slave.try_clone().unwrap())
            .stderr(pty.slave)
            .spawn()
            .unwrap();
        let tui = Self {
            process,
            pty: pty.master.into(),
            terminal: Arc::new(vt100::Parser::new(cells(40), cells(100), 1000).into()),
        };
        let (mut pty, terminal) = (tui.pty.try_clone().unwrap(), tui.terminal.clone());
        std::thread::spawn(move || {
            let mut chunk = [0; 65536];
            while let Ok(count @ 1..) = pty.read(&mut chunk) {
                let mut terminal = terminal.lock().unwrap();
                terminal.process(&chunk[..count]);
                // kimi-cli asks where the cursor is.
                if chunk[..count].windows(4).any(|bytes| bytes == b"\x1b[6n") {
                    let (row, column) = terminal.screen().cursor_position();
                    _ = pty.write_all(format!("\x1b[{};{}R", row + 1, column + 1).as_bytes());
                }
            }
        });
        tui
    }

    pub fn ready(mut self) -> Self {
        let screen = self.wait_for("Kimi's start", |screen| {
            screen.contains("Trust this folder") || screen.contains("context:")
        });
        if screen.contains("Trust this folder") {
            self.press("\r");
        }
        self.wait_for("the input", |screen| {
            screen.contains("context:") && (screen.contains("── input") || screen.contains("│ >"))
        });
        self
    }

    pub fn screen(&self) -> vt100::Screen {
        self.terminal.lock().unwrap().screen().clone()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.screen().contents();
            if holds(&screen) {
                return screen;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "gave up waiting for {what}:\n{screen}"
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn wait(&self, text: &str) -> String {
        self.wait_for(text, |screen| screen.contains(text))
    }

    pub fn press(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).unwrap();
    }

    /// Kimi takes an Enter that comes with the text for part of a paste.
    #[track_caller]
    pub fn submit(&mut self, line: &str) {
        // kimi-cli drops keys for a moment after a turn.
        for _ in 0..3 {
            self.press(&format!("\x15{line}"));
            let start = Instant::now();
            if self
                .wait_for(line, |screen| {
                    screen.contains(line) || start.elapsed().as_secs() > 3
                })
                .contains(line)
            {
                break;
            }
        }
        self.wait(line);
        std::thread::sleep(Duration::from_millis(300));
        self.press("\r");
    }

    /// Waits until a question that shows `text` takes an answer, which it shows by its bold keys. Returns the screen.
    #[track_caller]
    pub fn question(&self, text: &str) -> String {
        let has_bold_keys = || {
            let screen = self.screen();
            (0..screen.size().0.get()).any(|row| {
                screen
                    .cell(row, 2)
                    .is_some_and(|cell| cell.contents() == "[" && cell.bold())
            })
        };
        self.wait_for(text, |screen| {
            screen.contains("wireward: ") && screen.contains(text) && has_bold_keys()
        })
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.terminal
            .lock()
            .unwrap()
            .screen_mut()
            .set_size(cells(rows), cells(columns));
        tcsetwinsize(&self.pty, size(rows, columns)).unwrap();
    }

    #[track_caller]
    pub fn exit(&mut self) {
        self.submit("/exit");
        assert_eq!(
            self.status().code(),
            Some(0),
            "{}",
            self.screen().contents()
        );
    }

    #[track_caller]
    pub fn status(&mut self) -> ExitStatus {
        let start = Instant::now();
        loop {
            if let Some(status) = self.process.try_wait().unwrap() {
                return status;
            }
            assert!(
                start.elapsed() < PATIENCE,
                "it still runs:\n{}",
                self.screen().contents()
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// Waits until the screen is as a shell expects it.
    #[track_caller]
    pub fn wait_until_restored(&self) {
        let is_plain = |screen: vt100::Screen| {
            !screen.alternate_screen() && !screen.hide_cursor() && !screen.bracketed_paste()
        };
        self.wait_for("the terminal's modes", |_| is_plain(self.screen()));
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.pty)
            .unwrap()
            .local_modes
            .contains(LocalModes::ECHO | LocalModes::ICANON)
    }
}

impl Drop for Tui {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

fn size(rows: u16, columns: u16) -> Winsize {
    Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

fn cells(count: u16) -> std::num::NonZeroU16 {
    count.try_into().unwrap()
}
