//! One question for a person, in the forms that the client and the other channels take.

use serde::Serialize;
use tokio::time::Instant;

use super::Gate;
use crate::approval::preview::{replaced_text, replacement_remark};
use crate::approval::{Offer, Request};
use crate::call::ToolCall;
use crate::call::names::SANDBOX;
use crate::config::Grant;
use crate::engine::{ClientRequest, EngineTraits};
use crate::policy::{Facts, Mode, decide};
use crate::text::{clip, one_line};
use crate::wire::server_request::{ApprovalSubject, ServerRequest};
use crate::wire::tool_result::DisplayBlock;

const MAX_REASON_BYTES: usize = 500;
const MAX_LINE_BYTES: usize = 1000;

pub(super) struct Question {
    pub for_channel: Request,
    pub for_client: ServerRequest,
    pub engine: EngineTraits,
    /// Whether the engine has asked, and sends the ApprovalResponse event itself.
    pub engine_sends_response: bool,
    /// When the engine stops waiting, if it ever does.
    pub deadline: Option<Instant>,
    pub limit: Option<Limit>,
}

/// A limit of the sandbox that a yes would lift.
pub(super) struct Limit {
    pub grant: Grant,
    /// The line of the command that has met the limit, if that is known.
    pub command: Option<String>,
    /// The model's own words.
    pub why: String,
    /// Whether a missing path that is to be written is created as a file.
    pub is_file: bool,
    pub is_mid_command: bool,
}

/// The `input` of a question at a limit, for hooks, channels and the log.
#[derive(Serialize)]
struct LimitInput<'a> {
    grant: &'a Grant,
    met_by: Option<&'a str>,
    why: &'a str,
}

impl Limit {
    /// Each part has one line, so that none of the model's words can pass for another part.
    fn lines(&self) -> Vec<String> {
        let lasting = if matches!(self.grant, Grant::Remotes { .. }) {
            ", for the rest of this session"
        } else {
            ""
        };
        let mut lines = vec![format!(
            "Let the agent {}{lasting}",
            one_line(&self.grant.to_string())
        )];
        lines.extend(
            self.command
                .as_ref()
                .map(|line| format!("For the command: {}", one_line(&clip(line, MAX_LINE_BYTES)))),
        );
        lines.extend((!self.why.is_empty()).then(|| {
            format!(
                "The model's own words: {}",
                one_line(&clip(&self.why, MAX_REASON_BYTES))
            )
        }));
        lines
    }
}

impl Gate {
    pub(super) fn question_about(
        &self,
        call: &ToolCall,
        asked: ClientRequest,
        facts: &Facts,
        engine: EngineTraits,
    ) -> Question {
        // The log says why a call would be asked about, even if chaos mode then approves it.
        let mut without_chaos = facts.clone();
        without_chaos.asking.mode = Mode::Ask;
        let so_far = decide(&without_chaos);
        let paths = self.paths(engine);
        let folder = call.start_folder(&paths);
        let mut for_client = asked.request;
        // A request that Kimi has worded shows the old text already, and the other channels read it themselves.
        if !asked.engine_sends_response && self.channel().is_none() && decide(facts).asks() {
            if let Some(text) = replaced_text(call, &paths) {
                for_client.set_replaced_text(text);
            } else if let Some(remark) = replacement_remark(call, &paths) {
                for_client.show_reason(&format!("This {remark}."));
            }
        }
        Question {
            for_channel: Request {
                id: for_client.id.clone(),
                session_id: self.context.session_id.clone(),
                work_dir: self.context.cwd.clone(),
                cwd: folder.to_string_lossy().into_owned(),
                call_id: call.id.clone(),
                tool: call.tool.clone(),
                input: call.input.clone(),
                reason: if so_far.asks() {
                    so_far.reason
                } else {
                    String::new()
                },
                limit: None,
                offer: Offer::default(),
            },
            for_client,
            engine,
            engine_sends_response: asked.engine_sends_response,
            deadline: None,
            limit: None,
        }
    }

    pub(super) fn question_at(
        &self,
        limit: Limit,
        call_id: &str,
        facts: &Facts,
        engine: EngineTraits,
    ) -> Question {
        let lines = limit.lines();
        let input = LimitInput {
            grant: &limit.grant,
            met_by: limit.command.as_deref(),
            why: &limit.why,
        };
        let call = ToolCall::new(
            call_id,
            SANDBOX,
            serde_json::to_value(input).unwrap_or_default(),
        );
        let request = ServerRequest::approval(ApprovalSubject {
            tool_call_id: call_id.into(),
            tool: SANDBOX.into(),
            action: "lift a limit".into(),
            description: lines[0].clone(),
            display: lines[1..]
                .iter()
                .map(|text| DisplayBlock::Brief { text: text.clone() })
                .collect(),
        });
        let mut question =
            self.question_about(&call, ClientRequest::new(request, None), facts, engine);
        question.for_channel.limit = Some(lines.join("\n"));
        Question {
            limit: Some(limit),
            ..question
        }
    }
}
