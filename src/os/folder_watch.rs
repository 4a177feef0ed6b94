//! Learning from the kernel that none of many folders has changed.
//!
//! This uses fanotify. inotify would use up the watches that the user's editor and dev servers need.

#[cfg(target_os = "linux")]
pub(crate) use linux::FolderWatch;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::path::Path;

    use nix::libc;
    use nix::sys::fanotify::{EventFFlags, Fanotify, InitFlags, MarkFlags, MaskFlags};
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    use rustix::fs::CWD;
    use rustix::io::Errno;

    const CHANGES: MaskFlags = MaskFlags::from_bits_retain(
        libc::FAN_CREATE
            | libc::FAN_DELETE
            | libc::FAN_MOVE
            | libc::FAN_ATTRIB
            | libc::FAN_DELETE_SELF
            | libc::FAN_MOVE_SELF
            | libc::FAN_ONDIR,
    );

    /// On a file system that is shared with another machine, the kernel would not hear of every change.
    const LOCAL_FILE_SYSTEMS: [libc::c_long; 4] = [
        libc::EXT4_SUPER_MAGIC,
        libc::XFS_SUPER_MAGIC,
        libc::BTRFS_SUPER_MAGIC,
        libc::TMPFS_MAGIC,
    ];

    #[derive(Debug)]
    pub(crate) struct FolderWatch {
        events: Fanotify,
        /// A mount changes what a folder holds, with no event.
        mount_table: File,
    }

    impl FolderWatch {
        /// Returns `None` before Linux 5.13, and where fanotify is forbidden.
        pub fn new() -> Option<Self> {
            let flags = InitFlags::FAN_CLOEXEC
                | InitFlags::FAN_NONBLOCK
                | InitFlags::from_bits_retain(libc::FAN_REPORT_FID);
            Some(Self {
                events: Fanotify::init(flags, EventFFlags::O_RDONLY).ok()?,
                mount_table: File::open("/proc/self/mounts").ok()?,
            })
        }

        /// Returns whether the folder is watched now.
        pub fn add(&self, folder: &Path) -> bool {
            rustix::fs::statfs(folder).is_ok_and(|own| LOCAL_FILE_SYSTEMS.contains(&own.f_type))
                && self
                    .events
                    .mark(MarkFlags::FAN_MARK_ADD, CHANGES, CWD, Some(folder))
                    .is_ok()
        }

        pub fn remove(&self, folder: &Path) {
            // A mark that stays only causes needless events.
            _ = self
                .events
                .mark(MarkFlags::FAN_MARK_REMOVE, CHANGES, CWD, Some(folder));
        }

        /// Whether nothing has changed since this was last asked.
        pub fn has_been_quiet(&self) -> bool {
            let mut mounts = [PollFd::new(&self.mount_table, PollFlags::PRI)];
            let mut is_quiet = poll(&mut mounts, Some(&Timespec::default())) == Ok(0);
            loop {
                match rustix::io::read(&self.events, &mut [0; 16384]) {
                    Ok(1..) => is_quiet = false,
                    end => return is_quiet && end == Err(Errno::AGAIN),
                }
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Debug)]
pub(crate) enum FolderWatch {}

#[cfg(not(target_os = "linux"))]
impl FolderWatch {
    pub fn new() -> Option<Self> {
        None
    }

    pub fn add(&self, _: &std::path::Path) -> bool {
        match *self {}
    }

    pub fn remove(&self, _: &std::path::Path) {
        match *self {}
    }

    pub fn has_been_quiet(&self) -> bool {
        match *self {}
    }
}
