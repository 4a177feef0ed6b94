//! Making the channel that the config names.

use std::sync::Arc;

use super::channel::{Channel, Reply, Request};
use super::terminal::Terminal;
use crate::config::Home;
use crate::config::schema::{ApprovalSettings, ChannelKind};
use crate::secrets::Redactor;

/// Returns the configured channel, or `None` if approvals go to the client.
///
/// `agent_pid` finds the process whose descendants may not answer on the terminal channel.
pub(crate) fn configured_channel(
    settings: &ApprovalSettings,
    home: &Home,
    redactor: &Redactor,
    agent_pid: fn() -> u32,
) -> Option<Arc<dyn Channel>> {
    match settings.channel.unwrap_or_default() {
        ChannelKind::Client => None,
        ChannelKind::Terminal => Some(Arc::new(Terminal::new(home, agent_pid))),
        ChannelKind::Discord => match discord_channel(settings, redactor) {
            Ok(discord) => Some(discord),
            Err(cause) => Some(Arc::new(Unavailable(cause.to_string()))),
        },
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ChannelError {
    #[cfg(feature = "discord")]
    #[error(transparent)]
    Discord(#[from] super::discord::StartError),
    #[cfg(not(feature = "discord"))]
    #[error("this wireward was built without Discord; install it again with `--features discord`")]
    NotBuiltIn,
}

#[cfg_attr(not(feature = "discord"), expect(unused_variables))]
pub(crate) fn discord_channel(
    settings: &ApprovalSettings,
    redactor: &Redactor,
) -> Result<Arc<dyn Channel>, ChannelError> {
    #[cfg(feature = "discord")]
    return Ok(Arc::new(super::discord::Discord::start(
        settings, redactor,
    )?));
    #[cfg(not(feature = "discord"))]
    Err(ChannelError::NotBuiltIn)
}

/// A channel that cannot be used, for a reason that is known at the start.
struct Unavailable(String);

impl Channel for Unavailable {
    fn ask(&self, _: Request, reply: Reply) {
        reply.unreachable(&self.0);
    }
}
