//! What an engine brings to the gate: events to judge, and requests for the client.

use std::sync::Arc;

use super::traits::EngineTraits;
use crate::call::ToolCall;
use crate::policy::{Decision, Occasion, Permit, Veto};
use crate::wire::hook::{HookContext, HookRequest, PRE_TOOL_USE};
use crate::wire::message::RpcResult;
use crate::wire::server_request::ServerRequest;

/// An event, with what its source knows about it.
#[derive(Debug)]
pub(crate) struct HookEvent {
    /// The event as hooks get it and the log keeps it.
    pub request: HookRequest,
    /// A PreToolUse has its call here. This one call is judged, remembered and carried out.
    pub call: Option<Arc<ToolCall>>,
    pub occasion: Occasion,
    /// The traits of the engine that would run the call.
    pub engine: EngineTraits,
    /// How many hooks of the engine's own config run beside ours. If ours allow, the engine sends the
    /// HookResolved event, and we do not.
    pub engine_hooks: usize,
    pub veto: Option<Veto>,
    /// Whether the event is logged even if no hook matches it.
    pub is_always_logged: bool,
}

impl HookEvent {
    /// Reads a request that an engine has sent. `occasion` applies if it is about a call.
    pub(super) fn read(request: HookRequest, engine: EngineTraits, occasion: Occasion) -> Self {
        if request.event != PRE_TOOL_USE {
            return Self {
                engine,
                ..Self::from(request)
            };
        }
        let call = Some(ToolCall::from_hook(&request).into());
        Self {
            call,
            occasion,
            engine,
            ..Self::from(request)
        }
    }

    /// Reads a request of an agent that wireward does not run.
    pub fn from_outside(request: HookRequest, engine: EngineTraits) -> Self {
        Self {
            is_always_logged: true,
            ..Self::read(request, engine, Occasion::OutsideSession)
        }
    }

    /// Makes the PreToolUse of a call for which the engine has sent none.
    pub fn before(
        call: Arc<ToolCall>,
        context: &HookContext,
        engine: EngineTraits,
        occasion: Occasion,
    ) -> Self {
        let request = call.to_hook(PRE_TOOL_USE, context);
        Self {
            call: Some(call),
            occasion,
            engine,
            ..Self::from(request)
        }
    }
}

/// Makes an event that is no call, such as a prompt or the start of the session.
impl From<HookRequest> for HookEvent {
    fn from(request: HookRequest) -> Self {
        Self {
            request,
            call: None,
            occasion: Occasion::NotACall,
            engine: EngineTraits::UNKNOWN,
            engine_hooks: 0,
            veto: None,
            is_always_logged: false,
        }
    }
}

/// An approval request, a question or the call of an external tool.
#[derive(Debug)]
pub(crate) struct ClientRequest {
    pub request: ServerRequest,
    /// The call that an approval request is about, if the gate has seen it.
    pub judged: Option<JudgedCall>,
    /// Whether the engine itself sends the ApprovalResponse event for the answer that it gets.
    pub engine_sends_response: bool,
}

impl ClientRequest {
    pub fn new(request: ServerRequest, judged: Option<JudgedCall>) -> Self {
        Self {
            request,
            judged,
            engine_sends_response: false,
        }
    }
}

#[derive(Debug)]
pub(crate) struct ClientAnswer {
    pub result: RpcResult,
    /// An approval has this if it was decided just now, and not at PreToolUse.
    pub permit: Option<Permit>,
}

impl From<RpcResult> for ClientAnswer {
    fn from(result: RpcResult) -> Self {
        Self {
            result,
            permit: None,
        }
    }
}

/// A call, and what came of its PreToolUse. The engine keeps this, and the gate keeps nothing.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct JudgedCall {
    pub call: Arc<ToolCall>,
    pub standing: Standing,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Standing {
    /// This holds the reason.
    Blocked(String),
    /// Nothing has objected to the call, and nobody has been asked.
    Passed,
    Approved,
}

impl JudgedCall {
    pub(super) fn new(call: Arc<ToolCall>, decision: &Decision) -> Self {
        let standing = match (decision.allows(), decision.is_approval) {
            (false, _) => Standing::Blocked(decision.message()),
            (true, false) => Standing::Passed,
            (true, true) => Standing::Approved,
        };
        Self { call, standing }
    }
}
