//! A throwaway world with its own homes, project and scripted model, and a client to drive a daemon in it.

mod acp_peer;
mod daemon;
pub mod day;
#[cfg(feature = "discord")]
pub mod discord;
mod editor;
mod model;
mod soak;
mod tui;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use acp_peer::{AcpPeer, Kimi};
pub use daemon::*;
pub use day::request_in;
pub use editor::Editor;
pub use model::Model;
pub use serde_json::{Value, json};
pub use soak::{Footprint, rounds};
use tempfile::TempDir;
pub use tui::Tui;

pub const WIREWARD: &str = env!("CARGO_BIN_EXE_wireward");
pub const MCP_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/node/mcp-server.mjs");

/// Only a hang reaches it; no test passes by being quick.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Makes three tests of each function that takes an [`Engine`].
macro_rules! on_every_engine {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[test]
            fn script() { super::$name(super::Engine::Script) }
            on_both_kimis!(@tests $name);
        }
    )+};
}

macro_rules! on_both_kimis {
    (@tests $name:ident) => {
        #[test]
        #[ignore = "needs the real kimi-cli: run scripts/e2e.sh"]
        fn kimi_cli() { super::$name(super::Engine::KimiCli) }
        #[test]
        #[ignore = "needs the real Kimi Code: run scripts/e2e.sh"]
        fn kimi_code() { super::$name(super::Engine::KimiCode) }
    };
    ($($name:ident),+ $(,)?) => {$(
        mod $name { on_both_kimis!(@tests $name); }
    )+};
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Script,
    KimiCli,
    KimiCode,
}

/// What `scripts/e2e.sh` has installed.
pub fn installed(variable: &str) -> String {
    std::env::var(variable)
        .unwrap_or_else(|_| panic!("{variable} is not set: run this through scripts/e2e.sh"))
}

pub struct World {
    pub engine: Engine,
    pub root: PathBuf,
    /// Its name has a space in it, as real ones do.
    pub project: PathBuf,
    pub model: Model,
    /// With this, root runs every program as that user.
    user: Option<u32>,
    _folder: TempDir,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command, stdin: &str) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        _ = child.stdin.take().unwrap().write_all(stdin.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code,
            Some(code),
            "stdout: {}\nstderr: {}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl World {
    pub fn script() -> Self {
        Self::new(Engine::Script, json!([]))
    }

    /// `turns` is in the script engine's format. On a Kimi, the prompt `[[n]]` plays turn `n`.
    pub fn new(engine: Engine, turns: Value) -> Self {
        Self::in_folder(tempfile::tempdir().unwrap(), engine, turns)
    }

    /// A sandbox has a `/tmp` of its own, so a home folder there would be hidden whatever the policy says.
    pub fn outside_tmp(engine: Engine, turns: Value) -> Self {
        Self::in_folder(tempfile::tempdir_in("/var/tmp").unwrap(), engine, turns)
    }

    /// Has every program run without root's rights, whoever runs the tests.
    pub fn of_ordinary_user(self) -> Self {
        if !rustix::process::geteuid().is_root() {
            return self;
        }
        // That user may not be allowed into the folder of the build.
        let copy = self.root.join("executable");
        Ran::of(Command::new("cp").arg(WIREWARD).arg(copy), "").exits(0);
        Self {
            user: Some(1234),
            ..self
        }
    }

    pub fn executable_of_wireward(&self) -> String {
        self.user.map_or(WIREWARD.into(), |_| {
            self.root.join("executable").to_str().unwrap().into()
        })
    }

    fn in_folder(folder: TempDir, engine: Engine, turns: Value) -> Self {
        let root = folder.path().canonicalize().unwrap();
        let world = Self {
            engine,
            project: root.join("my project"),
            root,
            model: Model::start(),
            user: None,
            _folder: folder,
        };
        for folder in ["my project/.git", "home", "tmp", "kimi-code"] {
            fs::create_dir_all(world.root.join(folder)).unwrap();
        }
        let kimi_config = format!(
            "default_model = \"m\"\n[models.m]\nprovider = \"p\"\nmodel = \"scripted\"\nmax_context_size = 100000\n\
             capabilities = [\"image_in\"]\n[providers.p]\ntype = \"openai_legacy\"\nbase_url = \"{}\"\napi_key = \"none\"\n",
            world.model.url
        );
        world.write("../kimi-cli/config.toml", &kimi_config);
        world.play(turns);
        world
    }

    pub fn play(&self, turns: Value) {
        self.write("../script.json", &json!({"turns": turns}).to_string());
        self.model.play(turns);
    }

    /// Gives kimi-cli its own scripted model, which streams no arguments and so leaves no races.
    pub fn use_kimis_scripted_model(&self, replies: &[&str]) {
        let script = self.write("../replies.json", &json!(replies).to_string());
        let config = format!(
            "default_model = 'm'\n[models.m]\nprovider = 'p'\nmodel = 'scripted_echo'\nmax_context_size = 100000\n\
             [providers.p]\ntype = '_scripted_echo'\nbase_url = ''\napi_key = ''\n\
             env = {{ KIMI_SCRIPTED_ECHO_SCRIPTS = {} }}\n",
            json!(script)
        );
        self.write("../kimi-cli/config.toml", &config);
    }

    pub fn add_to_kimis_config(&self, toml: &str) {
        let file = if self.engine == Engine::KimiCli {
            "../kimi-cli/config.toml"
        } else {
            "../kimi-code/config.toml"
        };
        self.write(
            file,
            &(fs::read_to_string(self.path(file)).unwrap_or_default() + toml),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        name.strip_prefix("../")
            .map_or_else(|| self.project.join(name), |name| self.root.join(name))
    }

    pub fn has(&self, name: &str) -> bool {
        self.path(name).exists()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Written by a child: a descriptor open for writing here could leak into another test's fork, and make exec fail.
    pub fn executable(&self, name: &str, content: &str) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        Ran::of(
            Command::new("sh")
                .args(["-c", r#"cat > "$0" && chmod 755 "$0""#])
                .arg(&path),
            content,
        )
        .exits(0);
        path
    }

    /// Writes the project's config and trusts it.
    pub fn configure(&self, config: &str) {
        self.write(".kimi/config.toml", config);
        self.run(&["trust"]).exits(0);
    }

    /// A command with nothing of the real environment but `PATH`.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.project)
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        if let Some(user) = self.user {
            let own = format!("--from=0 -hR {user}:{user}");
            Ran::of(
                Command::new("chown").args(own.split(' ')).arg(&self.root),
                "",
            );
            std::os::unix::process::CommandExt::gid(
                std::os::unix::process::CommandExt::uid(&mut command, user),
                user,
            );
            command.env("PATH", "/usr/local/bin:/usr/bin:/bin");
        }
        for (name, folder) in [
            ("HOME", "home"),
            ("TMPDIR", "tmp"),
            ("WIREWARD_HOME", "wireward"),
            ("KIMI_SHARE_DIR", "kimi-cli"),
            ("KIMI_CODE_HOME", "kimi-code"),
        ] {
            command.env(name, self.root.join(folder));
        }
        command.envs([
            ("KIMI_DISABLE_TELEMETRY", "1"),
            ("KIMI_CLI_NO_AUTO_UPDATE", "1"),
            ("KIMI_CODE_NO_AUTO_UPDATE", "1"),
            ("KIMI_CODE_MODEL_CATALOG_REFRESH_ON_START", "0"),
        ]);
        match self.engine {
            Engine::Script => command.env("WIREWARD_SCRIPT", self.root.join("script.json")),
            _ => command.env("WIREWARD_ENGINE_CMD", self.kimi()),
        };
        if self.engine == Engine::KimiCode {
            command.envs([
                ("KIMI_MODEL_NAME", "scripted"),
                ("KIMI_MODEL_API_KEY", "none"),
                ("KIMI_MODEL_PROVIDER_TYPE", "openai"),
                ("KIMI_MODEL_BASE_URL", &self.model.url),
            ]);
        }
        command
    }

    pub fn kimi(&self) -> String {
        installed(if self.engine == Engine::KimiCli {
            "E2E_KIMI_CLI"
        } else {
            "E2E_KIMI_CODE"
        })
    }

    pub fn wireward(&self, args: &[&str]) -> Command {
        let mut command = self.command(&self.executable_of_wireward());
        command.args(args);
        command
    }

    /// A daemon whose engine is a shell script that stands in for `kimi --wire`.
    pub fn with_mock_engine(&self, script: &str) -> Command {
        self.executable("../mock", &format!("#!/bin/sh\n{script}"));
        let mut command =
            self.wireward(&["--engine", "kimi-cli", "--engine-cmd", "sh -c '../mock; :'"]);
        command.env_remove("WIREWARD_SCRIPT");
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.wireward(args), "")
    }

    /// Runs a script in the project, outside any sandbox, with a name for git's commits.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.write(
            "../home/.gitconfig",
            "[user]\nname = a\nemail = a@example.org\n",
        );
        Ran::of(self.command("sh").args(["-ec", script]), "")
            .exits(0)
            .stdout
    }

    pub fn editor(&self, capabilities: Value) -> Editor {
        Editor::start(
            self.wireward(&["acp"]).current_dir(&self.root),
            capabilities,
        )
    }

    pub fn daemon(&self, args: &[&str]) -> Daemon {
        Daemon::start(&mut self.wireward(args))
    }

    pub fn log_path(&self) -> PathBuf {
        self.run(&["log", "list", "--json"]).json()[0]["path"]
            .as_str()
            .expect("there is a session")
            .into()
    }

    /// The payloads of the latest session's records of one kind.
    pub fn logged(&self, kind: &str) -> Vec<Value> {
        let records = fs::read_to_string(self.log_path()).unwrap();
        let records = records
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records
            .filter(|record| record["kind"] == kind)
            .map(|record| record["payload"].clone())
            .collect()
    }

    /// The live processes that were started in this world.
    pub fn processes(&self) -> Vec<String> {
        self.processes_by_id()
            .into_iter()
            .map(|(_, command)| command)
            .collect()
    }

    pub fn processes_by_id(&self) -> Vec<(u32, String)> {
        use sysinfo::{ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
        let mut system = System::new();
        let details = ProcessRefreshKind::nothing()
            .without_tasks()
            .with_cwd(UpdateKind::Always)
            .with_cmd(UpdateKind::Always);
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
        let ours = system
            .processes()
            .values()
            .filter(|process| process.cwd().is_some_and(|cwd| cwd.starts_with(&self.root)));
        ours.filter(|process| process.status() != ProcessStatus::Zombie)
            .map(|process| {
                let command = process.cmd().join(" ".as_ref());
                (
                    process.pid().as_u32(),
                    command.to_string_lossy().into_owned(),
                )
            })
            .collect()
    }

    #[track_caller]
    pub fn wait_until_none_runs(&self, part_of_command: &str) {
        wait_until(&format!("no `{part_of_command}` runs"), || {
            !self
                .processes()
                .iter()
                .any(|command| command.contains(part_of_command))
        });
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn mode_of(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// One `[[hooks]]` entry. `more` is further lines of TOML.
pub fn hook(event: &str, command: &str, more: &str) -> String {
    format!(
        "[[hooks]]\nevent = {}\ncommand = {}\n{more}\n",
        json!(event),
        json!(command)
    )
}

pub fn rule(action: &str, tool: &str, input: &str) -> String {
    let input = if input.is_empty() {
        String::new()
    } else {
        format!("input = {}", json!(input))
    };
    format!("[[approvals.rules]]\naction = \"{action}\"\ntool = \"{tool}\"\n{input}\n")
}

/// A step with one tool call.
pub fn call(name: &str, args: Value) -> Value {
    json!({"calls": [{"name": name, "args": args}]})
}

pub fn shell(command: &str) -> Value {
    call("Shell", json!({"command": command}))
}

pub fn say(text: &str) -> Value {
    json!({"text": text})
}
