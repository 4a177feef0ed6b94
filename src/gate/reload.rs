//! Taking up a config that has been trusted while the session runs.

use std::sync::Arc;

use super::Gate;
use super::snapshot::ConfigSnapshot;
use crate::approval::configured_channel;
use crate::config::SandboxMode;
use crate::os::threads::lock;
use crate::runlog::entry::{ConfigChanged, Entry};

impl Gate {
    /// Returns the record for the log if there is a new config. This reads one folder's time, unless trust has changed.
    pub fn take_up_trusted_config(&self) -> Option<Entry<'static>> {
        let (source, old) = (self.options.config_source.as_ref()?, self.config());
        if old.unusable.is_none() && lock(&source.trust_store).are_unchanged() {
            return None;
        }
        // `--trust-project` was for the files as they were at the start, and the agent may have changed them since.
        let config = source.load(false);
        // Deleted files need no trust, so that alone must not drop a policy.
        let has_lost_files = config.pinned_files.is_empty() && !old.pinned_files.is_empty();
        if config.unusable.is_some() || config.fingerprint == old.fingerprint || has_lost_files {
            return None;
        }
        old.redactor.set_patterns(&config.redact);
        let mut new = ConfigSnapshot::with_redactor(
            &config,
            &source.home,
            &source.flags,
            &source.executable,
            old.redactor.clone(),
        );
        if let Some(change) = self.change_that_needs_restart(&new) {
            new.unusable = Some(format!(
                "The newly trusted config {change}, which a running session cannot take up. Start it again."
            ));
        } else if let Some(sandbox) = &self.options.sandbox {
            sandbox.reconfigure(new.limits.clone());
            new.require(sandbox);
        }
        if self.options.channel.is_none() {
            *lock(&self.configured_channel) =
                configured_channel(&new.approvals, &new.home, &new.redactor, std::process::id);
        }
        self.hooks.set_config(Arc::new(new));
        Some(Entry::ConfigChanged(ConfigChanged {
            config: config.fingerprint,
        }))
    }

    /// These are settled when Kimi's process starts.
    fn change_that_needs_restart(&self, new: &ConfigSnapshot) -> Option<&'static str> {
        if new.sandbox_mode != SandboxMode::Off && self.options.sandbox.is_none() {
            Some("switches the sandbox on")
        } else if new.root != self.first_root {
            Some("belongs to another folder")
        } else {
            let is_withheld = self
                .withheld_env
                .iter()
                .any(|name| name == new.approvals.token_env());
            (!is_withheld).then_some("has another `token_env`")
        }
    }
}
