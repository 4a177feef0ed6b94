//! The channels that put an approval to a person.
//!
//! A program supplies its own user interface by implementing [`Channel`]:
//!
//! ```
//! use wireward::approval::{Channel, Reply, Request};
//!
//! struct OnlyWrites;
//!
//! impl Channel for OnlyWrites {
//!     fn ask(&self, request: Request, reply: Reply) {
//!         match request.tool.as_str() {
//!             "WriteFile" => reply.approve("my-bot"),
//!             _ => reply.reject("my-bot", "this bot only writes files"),
//!         }
//!     }
//! }
//!
//! let daemon = wireward::Daemon::new(wireward::Options::default()).channel(OnlyWrites);
//! ```

mod channel;
mod configured;
#[cfg(feature = "discord")]
mod discord;
pub(crate) mod preview;
pub(crate) mod terminal;

pub(crate) use channel::DEFAULT_TIMEOUT;
pub use channel::{Channel, Decision, Reply, Request};
pub(crate) use configured::{configured_channel, discord_channel};

pub use crate::wire::approval::Offer;
