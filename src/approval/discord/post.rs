//! The text of a request's message, and what the words of an answer mean.

use std::time::Duration;

use crate::approval::channel::{Decision, Request};
use crate::approval::preview::{Audience, details};
use crate::os::clock::unix_seconds;
use crate::secrets::Redactor;
use crate::text::{clip, one_line, visible};
use crate::wire::approval::Lasting;

/// With the header and the longest footer, this stays under Discord's limit of 2,000 characters.
const MAX_INLINE_BYTES: usize = 950;
const MAX_ATTACHMENT_BYTES: usize = 8 << 20;
/// A Unix time follows this text. Other daemons read it to see that the request is still open.
const WAITING_UNTIL: &str = "Waiting for an approver until <t:";

#[derive(Clone, Copy)]
pub(super) enum Vote {
    Yes(Lasting),
    No,
}

pub(super) struct Post {
    body: String,
    /// The exact call, if the body cannot show it whole and unchanged.
    pub attachment: Option<String>,
}

impl Post {
    pub fn new(request: &Request, redactor: &Redactor) -> Self {
        let mut details = details(request, Audience::Elsewhere);
        if !request.reason.is_empty() {
            details += &format!("\n\n# asked because: {}", request.reason);
        }
        let details = visible(&redactor.text(&details)).into_owned();
        // A zero-width space keeps backticks from closing the code fence.
        let fenced = details.replace("``", "`\u{200b}`\u{200b}");
        let tool = inline_code(&request.tool, 80);
        let session = inline_code(&request.session_id, 80);
        let folder = inline_code(&redactor.text(&request.cwd), 120);
        let mut body = format!(
            "**Approve {tool}?** Session {session}, in {folder}\n```\n{}\n```",
            clip(&fenced, MAX_INLINE_BYTES)
        );
        let mut attachment = None;
        if fenced.len() > MAX_INLINE_BYTES || fenced != details {
            body += "\nThe exact call is in the attached file.";
            attachment = Some(clip(&details, MAX_ATTACHMENT_BYTES).into_owned());
        }
        if request.offer.session {
            body += "\nReply `session` for a yes that lasts until the session ends.";
        }
        if let Some(what) = &request.offer.always {
            body += &format!(
                "\nReply `always` to let the agent {}.",
                inline_code(&redactor.text(what), 120)
            );
        }
        Self { body, attachment }
    }

    pub fn while_waiting(&self, time_left: Duration, hint: &str) -> String {
        let deadline = unix_seconds() + time_left.as_secs();
        format!(
            "{}\n{hint}{WAITING_UNTIL}{deadline}:T>. React with ✅ or ❌, or reply yes or no.",
            self.body
        )
    }

    pub fn once_settled(&self, decision: &Decision, redactor: &Redactor) -> String {
        let outcome = if decision.approved {
            "✅ Approved"
        } else {
            "❌ Rejected"
        };
        let by = match decision.by.strip_prefix("discord:") {
            Some(user_id) => format!("<@{user_id}>"),
            None => inline_code(&decision.by, 60),
        };
        let mut content = format!("{}\n{outcome} by {by}", self.body);
        if !decision.reason.is_empty() {
            content += &format!(": {}", inline_code(&redactor.text(&decision.reason), 200));
        }
        content
    }
}

/// Inside inline code, text is neither markup nor a link.
fn inline_code(text: &str, limit: usize) -> String {
    format!("`{}`", clip(&one_line(text).replace('`', "'"), limit))
}

/// Whether a message is a request, of any daemon, that can still be answered.
pub(super) fn is_waiting(content: &str) -> bool {
    deadline_in(content).is_some_and(|deadline| deadline >= unix_seconds())
}

fn deadline_in(content: &str) -> Option<u64> {
    let footer = content.lines().last()?;
    let (seconds, _) = footer.strip_prefix(WAITING_UNTIL)?.split_once(':')?;
    seconds.parse().ok()
}

/// Reads a message that is exactly one of the words for yes or no, apart from any mention of the bot.
pub(super) fn vote_in(content: &str) -> Option<Vote> {
    let words: Vec<_> = content
        .split_whitespace()
        .filter(|word| !word.starts_with("<@"))
        .collect();
    match words.join(" ").to_lowercase().trim_end_matches(['.', '!']) {
        "yes" | "y" | "approve" => Some(Vote::Yes(Lasting::Once)),
        "session" => Some(Vote::Yes(Lasting::Session)),
        "always" => Some(Vote::Yes(Lasting::Always)),
        "no" | "n" | "deny" => Some(Vote::No),
        _ => None,
    }
}
