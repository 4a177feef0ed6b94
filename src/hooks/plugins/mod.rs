//! WASM plugins. Each runs on a thread of its own, and talks back through a mailbox.

mod exports;
#[cfg(feature = "plugins")]
mod http;
#[cfg(feature = "plugins")]
mod instance;
#[cfg(not(feature = "plugins"))]
#[path = "without_feature.rs"]
mod instance;
mod mailbox;
mod set;
mod thread;

#[cfg(feature = "plugins")]
pub use exports::ToolOutput;
pub(crate) use exports::{Export, MISSING_FEATURE, PluginInfo};
#[cfg(feature = "plugins")]
pub use mailbox::{Message, Notification};
#[cfg(feature = "plugins")]
pub use set::PluginError;
pub use set::Plugins;
