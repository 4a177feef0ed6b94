//! Knowing whether another session is running in a checkout.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::config::Home;
use crate::config::repository::Checkout;
use crate::os::files::{open_private, sha256};

/// A checkout counts as in use for as long as this lives.
pub(crate) struct CheckoutUse {
    _shared_lock: File,
    pub is_shared: bool,
}

impl CheckoutUse {
    /// Returns `None` outside a repository, and if the state folder cannot be written.
    pub fn begin(home: &Home, work_dir: &Path) -> Option<Self> {
        let top = Checkout::around(work_dir)?.top;
        let is_shared = Self::is_in_use(home, &top);
        let file = lock_file(home, &top).ok()?;
        file.lock_shared().ok()?;
        Some(Self {
            _shared_lock: file,
            is_shared,
        })
    }

    /// If that cannot be told, it is.
    pub(super) fn is_in_use(home: &Home, top: &Path) -> bool {
        // Closing the file is not enough, because a child between fork and exec would keep the lock.
        !lock_file(home, top).is_ok_and(|file| file.try_lock().map(|()| file.unlock()).is_ok())
    }
}

fn lock_file(home: &Home, top: &Path) -> io::Result<File> {
    open_private(
        &home
            .checkouts_in_use()
            .join(sha256(top.as_os_str().as_encoded_bytes())),
    )
}
