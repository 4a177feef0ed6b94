//! Wire's events, typed.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An event. One that this release does not know, or whose shape has changed, is kept as [`Event::Unknown`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", content = "payload")]
#[non_exhaustive]
pub enum Event {
    /// A turn has begun.
    #[non_exhaustive]
    TurnBegin {
        /// Text, or a list of content parts.
        user_input: Value,
    },
    /// The turn is over; its reply follows.
    #[non_exhaustive]
    TurnEnd {},
    /// The model is called.
    #[non_exhaustive]
    StepBegin {
        /// The step, from 1.
        n: u64,
    },
    /// The step was cut short.
    #[non_exhaustive]
    StepInterrupted {},
    /// The step failed and will be tried again.
    #[non_exhaustive]
    StepRetry {
        /// The step.
        n: u64,
        /// The attempt that comes next.
        next_attempt: u64,
        /// How many there may be.
        max_attempts: u64,
        /// Seconds until then.
        wait_s: f64,
        /// What went wrong.
        error_type: String,
    },
    /// The context is being compacted.
    #[non_exhaustive]
    CompactionBegin {},
    /// Compaction is over.
    #[non_exhaustive]
    CompactionEnd {},
    /// Figures of the session; those that are `None` have not changed.
    #[non_exhaustive]
    StatusUpdate {
        /// The share of the context in use.
        context_usage: Option<f64>,
        /// Tokens in the context.
        context_tokens: Option<u64>,
        /// The size of the context.
        max_context_tokens: Option<u64>,
        /// What the step cost.
        token_usage: Option<TokenUsage>,
        /// Whether plan mode is on.
        plan_mode: Option<bool>,
    },
    /// A piece of the model's output.
    ContentPart(ContentPart),
    /// The model calls a tool.
    #[non_exhaustive]
    ToolCall {
        /// The model's id for the call.
        id: String,
        /// The tool and its arguments so far.
        function: FunctionCall,
    },
    /// More of the last call's arguments.
    #[non_exhaustive]
    ToolCallPart {
        /// JSON text to append.
        arguments_part: Option<String>,
    },
    /// A call has ended.
    #[non_exhaustive]
    ToolResult {
        /// Which call.
        tool_call_id: String,
        /// How it ended.
        return_value: ReturnValue,
    },
    /// An approval was settled.
    #[non_exhaustive]
    ApprovalResponse {
        /// Which request.
        request_id: String,
        /// `approve`, `approve_for_session` or `reject`.
        response: String,
        /// What the model is told of a rejection.
        #[serde(default)]
        feedback: String,
    },
    /// An event of a subagent's.
    #[non_exhaustive]
    SubagentEvent {
        /// The call that started the subagent.
        parent_tool_call_id: Option<String>,
        /// Which subagent.
        agent_id: Option<String>,
        /// The event.
        event: Box<Event>,
    },
    /// A side question is being answered.
    #[non_exhaustive]
    BtwBegin {
        /// Its id.
        id: String,
        /// Its text.
        question: String,
    },
    /// A side question has its answer.
    #[non_exhaustive]
    BtwEnd {
        /// Its id.
        id: String,
        /// The answer.
        response: Option<String>,
        /// Why there is none.
        error: Option<String>,
    },
    /// A steer has been taken.
    #[non_exhaustive]
    SteerInput {
        /// Text, or a list of content parts.
        user_input: Value,
    },
    /// The model presents a plan.
    #[non_exhaustive]
    PlanDisplay {
        /// The plan, in Markdown.
        content: String,
        /// Where it is saved.
        file_path: String,
    },
    /// Hooks have started.
    #[non_exhaustive]
    HookTriggered {
        /// Such as `PreToolUse`.
        event: String,
        /// What the matchers were tried on.
        #[serde(default)]
        target: String,
        /// How many.
        hook_count: u64,
    },
    /// Hooks have reached their verdict.
    #[non_exhaustive]
    HookResolved {
        /// Such as `PreToolUse`.
        event: String,
        /// What the matchers were tried on.
        #[serde(default)]
        target: String,
        /// `allow` or `block`.
        action: String,
        /// Why it blocks.
        #[serde(default)]
        reason: String,
        /// How long they took.
        #[serde(default)]
        duration_ms: u64,
    },
    /// Something happened in the background.
    #[non_exhaustive]
    Notification {
        /// What happened.
        title: String,
        /// The details.
        #[serde(default)]
        body: String,
        /// Such as `info`.
        #[serde(default)]
        severity: String,
    },
    /// MCP servers are starting.
    #[non_exhaustive]
    MCPLoadingBegin {},
    /// MCP servers have started.
    #[non_exhaustive]
    MCPLoadingEnd {},
    /// Any other event.
    #[serde(untagged)]
    Unknown {
        /// Its `type`.
        #[serde(rename = "type")]
        kind: String,
        /// Its payload, untouched.
        #[serde(default)]
        payload: Value,
    },
}

/// A piece of a prompt or of the model's output.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum ContentPart {
    /// Text.
    #[non_exhaustive]
    Text {
        /// The text.
        text: String,
    },
    /// Thinking.
    #[non_exhaustive]
    Think {
        /// The text.
        think: String,
    },
    /// An image, a sound, or anything else, untouched.
    #[serde(untagged)]
    Other(Value),
}

/// The tool of a call, and its arguments.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FunctionCall {
    /// The tool's name.
    pub name: String,
    /// JSON text, which [`Event::ToolCallPart`] may continue.
    pub arguments: Option<String>,
}

/// What a tool returned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ReturnValue {
    /// Whether it failed, or was blocked or rejected.
    pub is_error: bool,
    /// Text, or a list of content parts.
    pub output: Value,
    /// A summary, or the reason for the error.
    pub message: String,
    /// Blocks to show the user: `diff`, `shell`, `todo`, `brief` and others.
    #[serde(default)]
    pub display: Vec<Value>,
}

/// The tokens of one step.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TokenUsage {
    /// Input that was not cached.
    pub input_other: u64,
    /// Input read from the cache.
    #[serde(default)]
    pub input_cache_read: u64,
    /// Input written to the cache.
    #[serde(default)]
    pub input_cache_creation: u64,
    /// Output.
    pub output: u64,
}
