//! The system calls that only Linux has.

mod namespaces;
mod restrict;

pub(crate) use namespaces::send_network;
pub(super) use namespaces::{join_before_exec, receive_descriptors};
pub(crate) use restrict::restrict_self;
pub(super) use restrict::{file_id, read_without_links};
