//! The Python Kimi. It speaks Wire itself, so nearly everything passes straight through.

pub(crate) mod history;
mod subscriptions;

use std::collections::HashMap;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::{Value, json};
use subscriptions::Subscriptions;
pub(crate) use subscriptions::background_veto;
use tokio_util::sync::CancellationToken;

use super::child::{Child, Orphaned};
use super::{
    Action, Ask, Command, Commands, Died, GUARDED_ENV, HookCall, KimiFlags, Launch, Outlet, Output,
    Passage,
};
use crate::wire::event::Layout;
use crate::wire::hook::{HookRequest, is_gate};
use crate::wire::line::Line;
use crate::wire::message::{self, Envelope, Outcome, Remains, RpcError};

pub(crate) const NAME: &str = "kimi-cli";

#[derive(PartialEq)]
enum Sent {
    Initialize,
    Prompt,
    Replay,
    Other,
}

enum Answered {
    Hook {
        id: Value,
        request: Box<HookRequest>,
        beside_own_hooks: bool,
        passage: Passage,
    },
    Ask {
        id: Value,
        outcome: Outcome,
    },
}

struct KimiCli<'a> {
    child: Child,
    outlet: &'a mut Outlet,
    subscriptions: Subscriptions,
    sent: HashMap<u64, Sent>,
    answers: FuturesUnordered<BoxFuture<'static, Answered>>,
    /// Withdraws the running turn's requests when the turn ends.
    turn: CancellationToken,
    /// While a cancel is on its way, refusals wait here: one that overtook it would end the turn as `finished`.
    after_cancel: Option<Vec<String>>,
    /// The events and questions passed on from the running replay.
    replayed: Option<(u64, u64)>,
}

pub(super) async fn run(
    program: &[String],
    launch: &Launch,
    mut commands: Commands,
    outlet: &mut Outlet,
) -> Result<(), Died> {
    let Some(first) = commands.recv().await else {
        return Ok(());
    };
    let mut command = Child::command(program, launch);
    command
        .arg("--wire")
        .arg("--work-dir")
        .arg(&launch.given_work_dir)
        .arg("--session")
        .arg(&launch.session.id);
    // With either flag Kimi stops asking, and its approvals are where a block that it has lost is caught.
    let approve_alone = matches!(&first, Command::Request(_, Action::Initialize(handshake)) if handshake.approves_alone());
    let flags = KimiFlags {
        afk: launch.flags.afk && approve_alone,
        ..launch.flags.clone()
    };
    command
        .args(flags.to_args())
        .args(approve_alone.then_some("--yolo"))
        .env(GUARDED_ENV, &launch.session.id);
    let mut kimi = KimiCli {
        child: Child::spawn(command, Orphaned::Kill)?,
        outlet,
        subscriptions: Subscriptions::new(&launch.flags),
        sent: HashMap::new(),
        answers: FuturesUnordered::new(),
        turn: CancellationToken::new(),
        after_cancel: None,
        replayed: None,
    };
    kimi.obey(first)?;
    loop {
        let is_clear = kimi.outlet.is_clear();
        tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(command) => kimi.obey(command)?,
                None => break,
            },
            Some(answered) = kimi.answers.next() => kimi.pass_on(answered)?,
            () = kimi.outlet.drain(), if !is_clear => {}
            line = kimi.child.next_line(), if is_clear => match line {
                Some(line) => kimi.read(line)?,
                None => return Err(kimi.child.epitaph().await),
            },
        }
    }
    // At the end of its input Kimi allows what is pending, so in mid-turn it is killed instead.
    if !kimi.is_prompting() {
        kimi.child.close().await;
    }
    Ok(())
}

impl KimiCli<'_> {
    fn is_prompting(&self) -> bool {
        self.sent.values().any(|sent| *sent == Sent::Prompt)
    }

    fn obey(&mut self, command: Command) -> Result<(), Died> {
        let Command::Request(ticket, action) = command else {
            if self.is_prompting() {
                self.after_cancel.get_or_insert_default();
            }
            return self
                .child
                .send(&message::request("cancel", "cancel", json!({})));
        };
        let (sent, method, params) = match action {
            Action::Initialize(handshake) => (
                Sent::Initialize,
                "initialize",
                self.subscriptions.initialize_params(*handshake),
            ),
            Action::Prompt(input) => (Sent::Prompt, "prompt", json!({"user_input": input})),
            Action::Steer(input) => (Sent::Other, "steer", json!({"user_input": input})),
            Action::SetPlanMode(enabled) => {
                (Sent::Other, "set_plan_mode", json!({"enabled": enabled}))
            }
            Action::Replay => {
                self.replayed = Some((0, 0));
                (Sent::Replay, "replay", json!({}))
            }
        };
        self.sent.insert(ticket, sent);
        self.child
            .send(&message::request(ticket.to_string(), method, params))
    }

    fn pass_on(&mut self, answered: Answered) -> Result<(), Died> {
        match answered {
            Answered::Hook {
                id,
                request,
                beside_own_hooks,
                passage,
            } => {
                let refusal = passage.refusal();
                let result = HookRequest::response(
                    &request.id,
                    refusal.is_some(),
                    refusal.as_deref().unwrap_or_default(),
                );
                if beside_own_hooks && refusal.is_none() {
                    self.subscriptions
                        .expect_resolved(request.event, request.target);
                }
                self.child.send(&message::response(id, &Ok(result)))
            }
            Answered::Ask { id, outcome } => {
                let response = message::response(id, &outcome);
                match &mut self.after_cancel {
                    Some(held) => held.push(response),
                    None => self.child.send(&response)?,
                }
                Ok(())
            }
        }
    }

    fn read(&mut self, line: Line) -> Result<(), Died> {
        let line = match line {
            Line::Text(line) if line.is_empty() => return Ok(()),
            Line::Text(line) => line,
            Line::TooLong(ends) => return self.unreadable(&ends),
        };
        let Ok(message) = Envelope::parse(&line) else {
            return self.unreadable(&line);
        };
        match (message.method(), &message.id) {
            (Some("event"), _) => match message.params.and_then(|params| Layout::of(&line, params))
            {
                Some(layout) => self.event(layout.over(line)),
                None => return self.unreadable(&line),
            },
            (Some("request"), Some(id)) => {
                if message
                    .params()
                    .ok()
                    .and_then(|params| self.request(id.clone(), params, &line))
                    .is_none()
                {
                    return self.unreadable(&line);
                }
            }
            (Some(method), Some(id)) => self.child.send(&message::response(
                id,
                &Err(RpcError::unknown_method(method)),
            ))?,
            (None, Some(id)) => self.reply(id, message.outcome())?,
            (_, None) => return self.unreadable(&line),
        }
        Ok(())
    }

    fn event(&mut self, event: crate::wire::event::RawEvent) {
        match &mut self.replayed {
            Some(_) if event.kind() == "ApprovalResponse" => {}
            Some((events, _)) => {
                *events += 1;
                self.outlet.push(Output::Replayed(event.line().to_owned()));
            }
            None if self.subscriptions.hides(&event) => {}
            None => self.outlet.event(event),
        }
    }

    /// Returns `None` if the request cannot be read.
    fn request(&mut self, id: Value, params: Value, line: &str) -> Option<()> {
        let kind = params["type"].as_str()?;
        if let Some((_, questions)) = self
            .replayed
            .as_mut()
            .filter(|_| params["payload"]["source_kind"] != "background_agent")
        {
            if kind == "QuestionRequest" {
                *questions += 1;
                self.outlet.push(Output::Replayed(line.to_owned()));
            }
        } else if kind == "HookRequest" {
            let request: HookRequest = serde_json::from_value(params["payload"].clone()).ok()?;
            let withdrawn = if is_gate(&request.event) {
                self.turn.child_token()
            } else {
                CancellationToken::new()
            };
            let mut heading = HookRequest::new(&request.event, &request.target);
            heading.id.clone_from(&request.id);
            let (mut call, passage) = HookCall::new(request, withdrawn);
            (call.veto, call.engine_hooks) = (
                self.subscriptions.veto(&call.request),
                self.subscriptions.own_hooks(&call.request),
            );
            let beside_own_hooks = call.engine_hooks > 0;
            self.answers.push(
                passage
                    .map(move |passage| Answered::Hook {
                        id,
                        request: heading.into(),
                        beside_own_hooks,
                        passage,
                    })
                    .boxed(),
            );
            self.outlet.push(Output::Hook(call));
        } else {
            let (mut ask, outcome) = Ask::new(kind, Value::Null, CancellationToken::new());
            (ask.id, ask.params, ask.echoed) = (id.as_str()?.to_owned(), params, true);
            if !ask.is_background() {
                ask.withdrawn = self.turn.child_token();
            }
            self.answers
                .push(outcome.map(|outcome| Answered::Ask { id, outcome }).boxed());
            self.outlet.push(Output::Ask(ask));
        }
        Some(())
    }

    fn reply(&mut self, id: &Value, mut outcome: Outcome) -> Result<(), Died> {
        let Some((ticket, sent)) = id
            .as_str()
            .and_then(|id| self.sent.remove_entry(&id.parse().ok()?))
        else {
            return Ok(());
        };
        match (sent, &mut outcome) {
            (Sent::Initialize, Ok(result)) => self.subscriptions.accepted(result),
            (Sent::Prompt, _) => {
                std::mem::take(&mut self.turn).cancel();
                self.after_cancel
                    .take()
                    .iter()
                    .flatten()
                    .try_for_each(|response| self.child.send(response))?;
            }
            (Sent::Replay, outcome) => {
                if let (Some((events, questions)), Ok(result)) = (self.replayed.take(), outcome) {
                    *result = json!({"status": result["status"], "events": events, "requests": questions});
                }
            }
            _ => {}
        }
        self.outlet.push(Output::Reply(ticket, outcome));
        Ok(())
    }

    /// Kimi would wait for ever on a request that we dropped, so it is refused in words that fit every kind.
    fn unreadable(&mut self, line: &str) -> Result<(), Died> {
        let warning = match Remains::of(line) {
            Remains {
                id: Some(id),
                method: Some(method),
            } if method == "request" => {
                let reason = "wireward cannot read this request: it is malformed, too long or too deeply nested.";
                let refusal = json!({
                    "request_id": id, "action": "block", "reason": reason, "response": "reject", "feedback": reason,
                });
                self.child.send(&message::response(&id, &Ok(refusal)))?;
                format!("refused the engine's request {id}, which cannot be read")
            }
            Remains {
                method: Some(method),
                ..
            } if method == "event" => "dropped an event of the engine's that cannot be read".into(),
            _ => self.child.junk(line)?,
        };
        self.outlet.push(Output::Warning(warning));
        Ok(())
    }
}
