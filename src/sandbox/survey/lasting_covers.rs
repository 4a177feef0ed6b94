//! Keeping a secret in a tool's cache covered after the user has deleted or replaced it.
//!
//! The session's copy of a cache is an overlay. That goes on showing a file which has gone from the folder below it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::sandbox::plan::{Findings, Item};

enum Cover {
    Hidden { is_folder: bool },
    Scrubbed(Arc<str>),
}

#[derive(Default)]
pub(super) struct LastingCovers(BTreeMap<PathBuf, Cover>);

impl LastingCovers {
    /// Notes the covers of this survey, and adds to it those that only earlier ones had.
    pub fn add_to(&mut self, found: &mut Findings) {
        let is_in_overlay = |path: &Path| {
            found
                .tool_folders
                .iter()
                .any(|own| own.is_warm && path.starts_with(&own.path))
        };
        let (around, below) = (&found.surroundings, &found.tool_secrets);
        let hidden = around
            .personal
            .iter()
            .chain(&below.denied)
            .filter(|item| is_in_overlay(&item.path));
        let scrubbed = below
            .scrubbed
            .iter()
            .chain(&around.scrubbed)
            .filter(|(path, _)| is_in_overlay(path));
        let scrubbed = scrubbed.map(|(path, text)| (path.clone(), Cover::Scrubbed(text.clone())));
        let hidden = hidden.map(|item| {
            (
                item.path.clone(),
                Cover::Hidden {
                    is_folder: item.is_folder,
                },
            )
        });
        let earlier = std::mem::replace(&mut self.0, scrubbed.chain(hidden).collect());
        for (path, cover) in earlier {
            self.0.entry(path).or_insert_with_key(|path| {
                match &cover {
                    &Cover::Hidden { is_folder } => found.tool_secrets.denied.push(Item {
                        path: path.clone(),
                        is_folder,
                    }),
                    Cover::Scrubbed(text) => found
                        .tool_secrets
                        .scrubbed
                        .push((path.clone(), text.clone())),
                }
                cover
            });
        }
    }
}
