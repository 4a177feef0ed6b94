//! The driver's end of the session: the events that it sends, and the answers that it waits for.

use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::call::ToolCall;
use crate::engine::for_gate::{ClientRequest, HookEvent};
use crate::engine::hook_relay::RelayAnswer;
use crate::engine::interface::{Output, Ticket};
use crate::engine::kimi_code::tools::allowed_calls::ExpectedRequests;
use crate::engine::kimi_code::tools::dialog::Dialog;
use crate::engine::kimi_code::turn::held_events::HeldEvents;
use crate::engine::output_sender::OutputSender;
use crate::policy::Decision;
use crate::wire::message::RpcResult;
use crate::wire::tool_result::ToolReturn;

/// Something that the driver has waited for, with what it needs in order to go on.
pub(crate) enum Completed {
    /// The gate has decided on an event that is not a call of this session.
    Event {
        decision: Decision,
        reply: oneshot::Sender<RelayAnswer>,
    },
    /// The gate has decided on a call.
    Call {
        call: Arc<ToolCall>,
        expected: ExpectedRequests,
        is_main_agents: bool,
        decision: Decision,
        reply: oneshot::Sender<RelayAnswer>,
    },
    ExternalCall {
        call_id: String,
        answer: RpcResult,
        reply: oneshot::Sender<ToolReturn>,
    },
    Dialog {
        rpc_id: Value,
        dialog: Dialog,
        answer: RpcResult,
    },
    /// The answer to a `terminal` or `fs` request is ready.
    Response { rpc_id: Value, result: RpcResult },
}

pub(crate) struct SessionLink<'a> {
    pub out: &'a mut OutputSender,
    pub events: HeldEvents,
    pub pending: FuturesUnordered<BoxFuture<'static, Completed>>,
    /// This withdraws a turn's requests when the turn ends, as Kimi withdraws none itself.
    requests: DropGuard,
    works_alone: bool,
}

impl<'a> SessionLink<'a> {
    pub fn new(out: &'a mut OutputSender) -> Self {
        Self {
            out,
            events: HeldEvents::default(),
            pending: FuturesUnordered::new(),
            requests: CancellationToken::new().drop_guard(),
            works_alone: false,
        }
    }

    pub fn send_ready_events(&mut self) {
        while let Some(event) = self.events.pop_ready(Instant::now()) {
            self.out.event(event);
        }
    }

    pub fn send_all_events(&mut self) {
        while let Some(event) = self.events.pop() {
            self.out.event(event);
        }
    }

    pub fn end_turn(&mut self, ticket: Ticket, result: RpcResult) {
        self.send_all_events();
        self.events = HeldEvents::default();
        self.requests = CancellationToken::new().drop_guard();
        self.out.reply(ticket, result);
    }

    pub fn report_works_alone(&mut self, works_alone: bool) {
        if works_alone != self.works_alone {
            self.works_alone = works_alone;
            self.out.push(Output::WorksAlone(works_alone));
        }
    }

    pub fn wait_for<T>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        then: impl FnOnce(T) -> Completed + Send + 'static,
    ) {
        self.pending.push(work.map(then).boxed());
    }

    pub fn ask_client(
        &mut self,
        request: ClientRequest,
    ) -> impl Future<Output = RpcResult> + use<> {
        let (output, answer) = Output::for_client(request, self.requests.token().child_token());
        self.out.push(output);
        answer.map(|answer| answer.result)
    }

    /// Has the gate judge an event. With no token of its own, it is withdrawn at the end of the turn.
    pub fn ask_gate(
        &mut self,
        event: HookEvent,
        withdrawn: Option<CancellationToken>,
    ) -> BoxFuture<'static, Decision> {
        let withdrawn = withdrawn.unwrap_or_else(|| self.requests.token().child_token());
        let (output, decision) = Output::for_gate(event, withdrawn);
        self.out.push(output);
        decision.boxed()
    }
}
