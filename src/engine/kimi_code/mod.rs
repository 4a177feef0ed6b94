//! Today's Kimi Code. It speaks ACP, which this engine presents as Wire.

mod acp;
mod asks;
mod connect;
mod gate;
mod journal;
mod mcp;
mod overlay;
mod prompt;
pub(crate) mod relay;
mod steps;
mod turn;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use acp::Incoming;
use agent_client_protocol_schema::v1::SessionNotification;
pub(super) use connect::check_flags;
use connect::{Connection, Setup};
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::builtin::{ExternalTools, initialize_result, no_replay, plan_mode_set};
use super::{Action, Command, Commands, Died, Handshake, Launch, Outlet, Output};
use crate::wire::hook::EVENTS;
use crate::wire::params::Capabilities;
use crate::wire::tool::Call;

pub(crate) const NAME: &str = "kimi-code";
/// The list of slash commands follows the session's opening by a moment.
const SLASH_COMMANDS_PATIENCE: Duration = Duration::from_millis(500);

/// What Kimi's helper processes bring in through our sockets.
enum Relayed {
    Hook(relay::RelayedHook),
    Tool(mcp::RelayedCall),
}

/// What to do once the worker has answered.
type Continuation = Box<dyn FnOnce(&mut Live) -> Result<(), Died> + Send>;

fn then(action: impl FnOnce(&mut Live) -> Result<(), Died> + Send + 'static) -> Continuation {
    Box::new(action)
}

/// What outlives one Kimi process.
#[derive(Default)]
struct State {
    tools: ExternalTools,
    events: BTreeSet<String>,
    capabilities: Capabilities,
    plan_mode: bool,
    chaos: bool,
}

impl State {
    fn shake_hands(&mut self, handshake: &Handshake) {
        self.tools
            .offer(&handshake.params.external_tools, mcp::objection);
        self.events.clone_from(&handshake.events);
        self.chaos = handshake.chaos;
        self.capabilities = handshake.params.capabilities.clone();
    }

    fn setup(&self) -> Setup {
        let mut tools = self.tools.accepted.clone();
        tools.sort_by(|a, b| a.name.cmp(&b.name));
        Setup {
            events: self.events.clone(),
            tools,
            chaos: self.chaos,
        }
    }
}

/// The engine while a session is open. Its methods are spread over `turn`, `gate` and `asks`.
struct Live<'a> {
    kimi: Connection,
    launch: &'a Launch,
    state: &'a mut State,
    outlet: &'a mut Outlet,
    waits: FuturesUnordered<BoxFuture<'static, Continuation>>,
    turn: Option<turn::Turn>,
    /// The turn that the journal shows as running, and whether a prompt started it.
    running: Option<bool>,
    /// A cancelled prompt is still in Kimi's queue, or running out of our sight.
    abandoned: bool,
    /// The latest calls that passed the gate.
    passed: VecDeque<Call>,
    context_size: Option<u64>,
    slash_commands: Option<Value>,
}

pub(super) async fn run(
    program: &[String],
    launch: &Launch,
    mut commands: Commands,
    outlet: &mut Outlet,
) -> Result<(), Died> {
    let mut state = State {
        plan_mode: launch.flags.plan,
        ..State::default()
    };
    let mut next = commands.recv().await;
    // Each request tries afresh while there is no session, as the user may have logged in meanwhile.
    while let Some(command) = next.take() {
        if let Command::Request(ticket, action) = command {
            if let Action::Initialize(handshake) = &action {
                state.shake_hands(handshake);
            }
            match Connection::open(program, launch, state.setup(), state.plan_mode).await? {
                Ok(kimi) => {
                    let mut live = Live::new(kimi, launch, &mut state, outlet);
                    live.obey(ticket, action).await?;
                    next = live.serve(&mut commands).await?;
                    continue;
                }
                Err(_) if matches!(action, Action::Initialize(_)) => outlet.push(Output::Reply(
                    ticket,
                    Ok(initialize_result(&state.tools, &EVENTS)),
                )),
                Err(error) => outlet.push(Output::Reply(ticket, Err(error))),
            }
        }
        outlet.drain().await;
        next = commands.recv().await;
    }
    Ok(())
}

impl<'a> Live<'a> {
    fn new(
        kimi: Connection,
        launch: &'a Launch,
        state: &'a mut State,
        outlet: &'a mut Outlet,
    ) -> Self {
        let (waits, passed) = (FuturesUnordered::new(), VecDeque::new());
        Self {
            kimi,
            launch,
            state,
            outlet,
            waits,
            turn: None,
            running: None,
            abandoned: false,
            passed,
            context_size: None,
            slash_commands: None,
        }
    }

    /// Serves until the commands end, or until one needs a new Kimi process, which is then returned.
    async fn serve(mut self, commands: &mut Commands) -> Result<Option<Command>, Died> {
        let unserved = loop {
            let (is_clear, poll) = (
                self.outlet.is_clear(),
                self.turn.as_ref().and_then(turn::Turn::poll_interval),
            );
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    None => break None,
                    Some(Command::Cancel) => self.cancel()?,
                    Some(Command::Request(ticket, action)) => {
                        if let Action::Initialize(handshake) = &action {
                            self.state.shake_hands(handshake);
                        }
                        if self.state.setup() != self.kimi.setup {
                            break Some(Command::Request(ticket, action));
                        }
                        self.obey(ticket, action).await?;
                    }
                },
                Some(continuation) = self.waits.next() => continuation(&mut self)?,
                () = self.outlet.drain(), if !is_clear => {}
                // Ahead of the hooks, as Kimi announces a call before it runs the call's hook.
                message = self.kimi.acp.next(), if is_clear => self.read(message).await?,
                Some(relayed) = self.kimi.relayed.recv(), if is_clear => match relayed {
                    Relayed::Hook(hook) => self.hook(hook),
                    Relayed::Tool(call) => self.external_call(call),
                },
                () = sleep(poll.unwrap_or_default()), if is_clear && poll.is_some() => self.advance()?,
            }
        };
        // Dropping what waits blocks it.
        drop((self.waits, self.turn));
        self.kimi.close().await;
        Ok(unserved)
    }

    async fn obey(&mut self, ticket: u64, action: Action) -> Result<(), Died> {
        let outcome = match action {
            Action::Initialize(_) => Ok(self.initialize_result().await?),
            Action::Prompt(input) => match self.begin_turn(ticket, &input) {
                Ok(()) => return self.advance(),
                Err(error) => Err(error),
            },
            Action::Steer(input) => self.steer(input),
            Action::SetPlanMode(enabled) => {
                self.kimi.set_plan_mode(enabled).await?.and_then(|()| {
                    self.state.plan_mode = enabled;
                    plan_mode_set(self.outlet, enabled)
                })
            }
            Action::Replay => no_replay(),
        };
        self.outlet.push(Output::Reply(ticket, outcome));
        Ok(())
    }

    async fn initialize_result(&mut self) -> Result<Value, Died> {
        while self.slash_commands.is_none()
            && let Ok(message) = timeout(SLASH_COMMANDS_PATIENCE, self.kimi.acp.next()).await
        {
            self.read(message).await?;
        }
        let mut result = initialize_result(&self.state.tools, &EVENTS);
        result["slash_commands"] = self.slash_commands.get_or_insert(json!([])).clone();
        if let Some(server) = &self.kimi.server {
            result["server"] = json!({"name": server.name, "version": server.version});
        }
        Ok(result)
    }

    async fn read(&mut self, message: Option<Result<Incoming, Died>>) -> Result<(), Died> {
        let Some(message) = message else {
            return Err(self.kimi.acp.child.epitaph().await);
        };
        match message? {
            Incoming::Response(id, answer) => self.prompt_answered(id, answer),
            Incoming::Request(id, method, params) => self.request(id, &method, params)?,
            Incoming::Notification(method, params) => {
                // A kind of update that the schema does not know has no Wire event either.
                if let ("session/update", Ok(notification)) = (
                    method.as_str(),
                    serde_json::from_value::<SessionNotification>(params),
                ) {
                    self.update(notification.update)?;
                }
            }
            Incoming::Warning(warning) => self.outlet.push(Output::Warning(warning)),
        }
        Ok(())
    }
}
