//! The thread that answers one command's trapped system calls.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::call::{CHANGE_A_CALLER, Call, Caller, next_notice};
use super::channel::{Channel, exactly};
use super::connect::Connector;
use super::git::{Guard, RelayServer};
use super::keeper::Keeper;
use super::restrict::is_connect;
use super::sys::Traps;
use crate::sandbox::activity::Activity;
use crate::sandbox::terms::Terms;

/// What the listener of one command needs of the session.
pub(in crate::sandbox) struct Watcher {
    pub keeper: Arc<Keeper>,
    pub activity: Arc<Activity>,
    pub proxy_port: u16,
    pub terms: Terms,
}

impl Watcher {
    /// The thread ends with the command's last process. If it ends earlier, every trapped call fails. This needs the
    /// async runtime.
    pub(super) fn start(self, from_supervisor: Channel, root: Arc<OwnedFd>) -> io::Result<()> {
        let Self {
            keeper,
            activity,
            proxy_port,
            terms,
        } = self;
        let mut guard = Guard::new(terms.clone(), activity.clone(), keeper.folder());
        let relay = RelayServer::new(terms, activity.clone(), keeper.folder());
        let connector = Connector {
            keeper,
            activity,
            proxy_port,
            relay,
        };
        let listen = move || -> io::Result<()> {
            let ((), descriptors) = from_supervisor.receive()?;
            let [listener] = exactly(descriptors)?;
            let traps = Arc::new(Traps(listener));
            traps.take_turns();
            let (mut latest_thread, mut caller) = (None, Arc::<Caller>::default());
            while let Some(notice) = next_notice(&traps)? {
                if latest_thread.replace(notice.pid) != Some(notice.pid) {
                    caller = Arc::default();
                }
                let call = Call {
                    traps: traps.clone(),
                    root: root.clone(),
                    caller: caller.clone(),
                    notice,
                };
                if CHANGE_A_CALLER.contains(&call.number()) {
                    latest_thread = None;
                    call.proceed();
                } else if is_connect(call.number()) {
                    connector.serve(call);
                } else {
                    guard.serve(call);
                }
            }
            Ok(())
        };
        std::thread::Builder::new()
            .stack_size(1 << 20)
            .spawn(listen)
            .map(drop)
    }
}
