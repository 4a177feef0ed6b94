//! A session with a person who answers the sandbox's questions.

use super::*;

pub const AUTO: &str = "approvals.presets = ['secrets']\nsandbox.mode = 'auto'\n";

/// A session in which each turn makes one call, and every question gets `answer`.
pub struct Session<'a> {
    world: &'a World,
    pub daemon: Daemon,
    turns: Vec<Value>,
    pub answer: &'static str,
    pub asked: Vec<Value>,
}

pub fn asking_desk(engine: Engine) -> World {
    let world = desk(engine);
    world.write("../wireward/config.toml", AUTO);
    world
}

pub fn behind_proxy(world: &World, args: &[&str]) -> std::process::Command {
    let mut command = world.wireward(args);
    command
        .env("http_proxy", format!("http://127.0.0.1:{}", web_server()))
        .env("no_proxy", "127.0.0.1,localhost");
    command
}

impl<'a> Session<'a> {
    pub fn start(world: &'a World, args: &[&str], answer: &'static str) -> Self {
        Self::of(world, &mut behind_proxy(world, args), answer)
    }

    pub fn of(world: &'a World, command: &mut std::process::Command, answer: &'static str) -> Self {
        Self {
            world,
            daemon: Daemon::start(command),
            turns: Vec::new(),
            answer,
            asked: Vec::new(),
        }
    }

    /// Returns all that the model is told, and whether the call has worked.
    pub fn call(&mut self, step: Value) -> (String, bool) {
        let prompt = match step["calls"][0]["args"]["command"].as_str() {
            Some(line) if self.world.engine == Engine::Script => format!("!{line}"),
            _ => format!("[[{}]]", self.turns.len()),
        };
        self.turns.push(json!([step, say("done")]));
        self.world.play(json!(self.turns));
        let turn = self
            .daemon
            .prompt_with(&prompt, |request| {
                Some(approval(request, self.answer, "not now"))
            })
            .ends("finished");
        self.asked
            .extend(turn.all("ApprovalRequest").into_iter().cloned());
        let result = turn.results()[0];
        let text = |field: &str| result[field].as_str().unwrap_or_default();
        (
            format!("{}\n{}", text("output"), text("message")),
            result["is_error"] == false,
        )
    }

    pub fn run(&mut self, line: &str) -> (String, bool) {
        self.call(shell(line))
    }

    /// Puts a script where no rule can read it, and returns the line that runs it.
    pub fn script(&self, text: &str) -> &'static str {
        self.world.write("../home/.job.sh", text);
        "sh -e ~/.job.sh"
    }

    #[track_caller]
    pub fn works(&mut self, line: &str) -> String {
        let (said, has_worked) = self.run(line);
        assert!(has_worked, "{line}: {said}");
        said
    }

    #[track_caller]
    pub fn fails(&mut self, line: &str) -> String {
        let (said, has_worked) = self.run(line);
        assert!(!has_worked, "{line}: {said}");
        said
    }
}
