//! Where a session's config comes from.

use std::path::PathBuf;
use std::sync::Mutex;

use crate::config::{Config, Home, SandboxMode};
use crate::engine::KimiFlags;
use crate::os::stamps::Sources;
use crate::os::threads::lock;

/// All that it takes to read a session's config, and to read it again.
pub(crate) struct ConfigSource {
    pub home: Home,
    pub work_dir: PathBuf,
    pub flags: KimiFlags,
    pub executable: PathBuf,
    /// Whether `--sandbox` was given.
    pub requires_sandbox: bool,
    /// The trust store as it was before the config was last read.
    pub trust_store: Mutex<Sources>,
}

impl ConfigSource {
    pub fn load(&self, trust_project: bool) -> Config {
        let mut stamps = Sources::default();
        stamps.add(&self.home.trust());
        *lock(&self.trust_store) = stamps;
        let mut config = Config::load(&self.home, &self.work_dir, trust_project);
        if self.requires_sandbox {
            config.sandbox.mode = SandboxMode::On;
        }
        config
    }
}

impl Clone for ConfigSource {
    fn clone(&self) -> Self {
        Self {
            home: self.home.clone(),
            work_dir: self.work_dir.clone(),
            flags: self.flags.clone(),
            executable: self.executable.clone(),
            requires_sandbox: self.requires_sandbox,
            trust_store: lock(&self.trust_store).clone().into(),
        }
    }
}
