//! One name that a scan has met, and the folder that it is in.

use std::ffi::OsStr;
use std::path::Path;

use rustix::fs::FileType;

use super::ignore_rules::IgnoreRules;
use crate::checkpoint::tree::{Class, Kind, Node, Stamp, Version};
use crate::os::folder::{Folder, Status};

/// The folder whose names are being recorded.
pub(super) struct Parent<'a> {
    pub folder: &'a Folder,
    pub path: &'a Path,
    pub class: Class,
    pub depth: usize,
    pub rules: &'a IgnoreRules,
    /// Whether the classes in the previous snapshot still hold.
    pub are_rules_same: bool,
    /// Whether it is in a folder that a tool rebuilds, and that is listed only because git tracks something in it.
    pub is_rebuilt: bool,
}

/// One name in a [`Parent`].
pub(super) struct Item<'a> {
    pub name: &'a OsStr,
    pub status: Status,
    pub class: Class,
    pub previous: Option<&'a Node>,
}

impl Item<'_> {
    pub fn into_node(self, kind: Kind) -> Node {
        let stamp = match kind {
            Kind::File(_) => Stamp::from(&self.status),
            // A folder's times change with every temporary file, and would make a new listing of the one above.
            Kind::Folder(_) => Stamp {
                version: Version {
                    inode: self.status.inode,
                    ..Version::default()
                },
                changed: 0,
            },
            _ => Stamp {
                version: Version::from(&self.status),
                changed: 0,
            },
        };
        Node {
            kind,
            class: self.class,
            mode: self.status.mode,
            owner: self.status.owner,
            stamp,
        }
    }
}

impl Parent<'_> {
    pub fn item<'a>(
        &self,
        name: &'a OsStr,
        status: Status,
        previous: Option<&'a Node>,
    ) -> Item<'a> {
        let is_folder = status.kind == FileType::Directory;
        let class = match previous {
            Some(previous)
                if self.are_rules_same
                    && previous.is_folder() == is_folder
                    && !previous.is_repository() =>
            {
                previous.class
            }
            _ => self
                .rules
                .class_of(&self.path.join(name), is_folder, self.class),
        };
        Item {
            name,
            status,
            class,
            previous,
        }
    }
}
