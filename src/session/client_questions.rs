//! Our requests to the client, and its answers.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use tokio::sync::oneshot;

use super::outbox::Outbox;
use crate::gate::{ClientQuestion, Gate};
use crate::os::threads::lock;
use crate::runlog::entry::{Actor, Entry};
use crate::wire::approval::{ApprovalChoice, ApprovalResponse};
use crate::wire::json::to_json;
use crate::wire::message::{self, RpcResult};
use crate::wire::raw_event::RawEvent;
use crate::wire::server_request::RequestKind;

struct OpenQuestion {
    kind: RequestKind,
    call_id: Option<String>,
    session_key: Option<String>,
    reply: oneshot::Sender<RpcResult>,
}

impl OpenQuestion {
    fn answer(self, result: RpcResult) {
        // Whoever asked may have been withdrawn just now.
        _ = self.reply.send(result);
    }
}

pub(super) struct ClientQuestions {
    can_client_answer: bool,
    /// The open requests, by their ids.
    open: HashMap<String, OpenQuestion>,
    /// The ids of the ApprovalRequests that the client has seen, and has had no ApprovalResponse event for.
    shown_approvals: HashSet<String>,
}

/// The log's record of an external tool's answer. The result itself is logged by the ToolResult event,
/// after any plugin has rewritten it.
#[derive(Serialize)]
struct AnswerWithoutResult<'a> {
    id: &'a str,
}

impl ClientQuestions {
    pub fn new(can_client_answer: bool) -> Self {
        Self {
            can_client_answer,
            open: HashMap::new(),
            shown_approvals: HashSet::new(),
        }
    }

    /// Sends the request. If the client cannot answer, the question is dropped, which tells the asker so.
    pub fn ask(&mut self, question: ClientQuestion, outbox: &mut Outbox) {
        let ClientQuestion {
            request,
            session_key,
            reply,
        } = question;
        if !self.can_client_answer || reply.is_closed() {
            return;
        }
        let kind = request.kind();
        if kind == RequestKind::Approval {
            self.shown_approvals.insert(request.id.clone());
        }
        let open = OpenQuestion {
            kind,
            call_id: request.call_id().map(str::to_owned),
            session_key,
            reply,
        };
        self.open.insert(request.id.clone(), open);
        outbox.send_question(request);
    }

    /// Drops every open question, and all later ones.
    pub fn input_ended(&mut self) {
        self.can_client_answer = false;
        self.open.clear();
    }

    pub fn forget_withdrawn(&mut self) {
        self.open.retain(|_, question| !question.reply.is_closed());
    }

    /// Takes the client's answer. One to nothing that is open, such as a late one, changes nothing.
    pub fn answered(&mut self, id: &str, result: RpcResult, gate: &Gate, outbox: &mut Outbox) {
        let Some(question) = self.open.remove(id) else {
            return;
        };
        if question.reply.is_closed() {
            return;
        }
        let logged = if question.kind == RequestKind::ToolCall && result.is_ok() {
            to_json(&AnswerWithoutResult { id })
        } else {
            message::response(id, &result)
        };
        let entry = Entry::Response(&logged);
        let call_id = question.call_id.as_deref();
        outbox
            .recorder
            .record(&entry.encode(), Actor::Client, call_id);

        if let Some(key) = &question.session_key
            && ApprovalResponse::from_answer(&result).choice == ApprovalChoice::ApproveForSession
        {
            self.approve_open_questions_with(key);
            lock(&gate.options.session_approvals).insert(key.clone());
            outbox.recorder.change_state(|state| {
                state.approved_actions.insert(key.clone());
            });
        }
        question.answer(result);
    }

    fn approve_open_questions_with(&mut self, key: &str) {
        let covered = self
            .open
            .extract_if(|_, question| question.session_key.as_deref() == Some(key));
        for (id, question) in covered {
            question.answer(ApprovalResponse::new(&id, ApprovalChoice::Approve, "").to_answer());
        }
    }

    /// Takes an ApprovalResponse event of the engine's. Returns whether the client is owed it.
    pub fn take_engines_response(&mut self, event: &RawEvent) -> bool {
        let response = ApprovalResponse::read(&event.payload());
        // Kimi may have settled the request by itself.
        if let Some(question) = self.open.remove(&response.request_id) {
            question.answer(response.to_answer());
        }
        self.take_shown_approval(&response.request_id)
    }

    /// Returns whether the client is owed the ApprovalResponse event for this request. It is owed only one.
    pub fn take_shown_approval(&mut self, request_id: &str) -> bool {
        self.shown_approvals.remove(request_id)
    }
}
