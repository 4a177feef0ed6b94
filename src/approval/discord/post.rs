//! The text of a request's message, and what the words of an answer mean.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::approval::preview::{Audience, details};
use crate::approval::{Decision, Request};
use crate::runlog::redact::Redactor;
use crate::text::{clip, one_line, visible};

/// With the header and the longest footer, this stays under Discord's 2,000 characters.
const INLINE_BYTES: usize = 1200;
const ATTACHMENT_BYTES: usize = 8 << 20;
const WAITING: &str = "Waiting for an approver until <t:";

pub(super) struct Post {
    body: String,
    pub attachment: Option<String>,
}

impl Post {
    pub fn new(request: &Request, redactor: &Redactor) -> Self {
        let mut details = details(request, Audience::Elsewhere);
        if !request.reason.is_empty() {
            details = format!("{details}\n\n# asked because: {}", request.reason);
        }
        let details = visible(&redactor.text(&details)).into_owned();
        // A space of no width keeps backticks from closing the fence. The attachment has the exact text.
        let fenced = details.replace("``", "`\u{200b}`\u{200b}");
        let needs_file = fenced.len() > INLINE_BYTES || fenced != details;
        let note = if needs_file {
            "\nThe exact call is in the attached file."
        } else {
            ""
        };
        let (tool, session) = (code(&request.tool, 80), code(&request.session_id, 80));
        let body = format!(
            "**Approve {tool}?** Session {session}\n```\n{}\n```{note}",
            clip(&fenced, INLINE_BYTES)
        );
        Self {
            body,
            attachment: needs_file.then(|| clip(&details, ATTACHMENT_BYTES).into_owned()),
        }
    }

    pub fn waiting(&self, timeout: Duration, hint: &str) -> String {
        format!(
            "{}\n{hint}{WAITING}{}:T>. React with ✅ or ❌, or reply yes or no.",
            self.body,
            now() + timeout.as_secs()
        )
    }

    pub fn settled(&self, decision: &Decision, redactor: &Redactor) -> String {
        let outcome = if decision.approved {
            "✅ Approved"
        } else {
            "❌ Rejected"
        };
        let by = decision
            .by
            .strip_prefix("discord:")
            .map_or_else(|| code(&decision.by, 60), |id| format!("<@{id}>"));
        let reason = if decision.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", code(&redactor.text(&decision.reason), 200))
        };
        format!("{}\n{outcome} by {by}{reason}", self.body)
    }
}

/// Text as inline code, where it is neither markup nor a link.
fn code(text: &str, limit: usize) -> String {
    format!("`{}`", clip(&one_line(text).replace('`', "'"), limit))
}

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |time| time.as_secs())
}

/// Whether a message is a request, of any daemon, that can still be answered.
pub(super) fn is_waiting(content: &str) -> bool {
    let deadline = content.lines().last().and_then(|line| {
        line.strip_prefix(WAITING)?
            .split(':')
            .next()?
            .parse::<u64>()
            .ok()
    });
    deadline.is_some_and(|deadline| deadline >= now())
}

/// Yes or no, if the message is exactly one of the words for them, after any mention of the bot.
pub(super) fn answer_in(content: &str) -> Option<bool> {
    let words: Vec<_> = content
        .split_whitespace()
        .filter(|word| !word.starts_with("<@"))
        .collect();
    match words.join(" ").to_lowercase().trim_end_matches(['.', '!']) {
        "yes" | "y" | "approve" => Some(true),
        "no" | "n" | "deny" => Some(false),
        _ => None,
    }
}
