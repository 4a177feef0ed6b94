//! An event as it comes to the gate.

use crate::engine::EngineTraits;
use crate::policy::Veto;
use crate::wire::hook::HookRequest;

/// A hook request, with what its source knows about it.
#[derive(Debug)]
pub(crate) struct GateEvent {
    pub request: HookRequest,
    /// The traits of the engine that would run the call.
    pub engine: EngineTraits,
    /// How many hooks of the engine's own config run beside ours.
    pub engine_hooks: usize,
    pub veto: Option<Veto>,
    /// Whether the call needs an approval that the engine will not ask for later.
    pub needs_approval: bool,
    /// Whether the event is logged even if no hook matches it.
    pub is_always_logged: bool,
}

impl GateEvent {
    pub fn new(request: HookRequest, engine: EngineTraits) -> Self {
        Self {
            request,
            engine,
            engine_hooks: 0,
            veto: None,
            needs_approval: false,
            is_always_logged: false,
        }
    }

    /// Makes an event that no engine has sent, such as a prompt or the start of the session.
    pub fn without_engine(request: HookRequest) -> Self {
        Self::new(request, EngineTraits::UNKNOWN)
    }
}
