//! The step limit that Kimi Code will apply. It counts each ACP prompt from zero, so wireward must
//! know the limit in order to hold it across steers.

use crate::config::kimi_folders::kimi_code_home;
use crate::engine::flags::KimiFlags;
use crate::os::files::read_text;

pub(crate) const MAX_STEPS_ENV: &str = "KIMI_LOOP_MAX_STEPS_PER_TURN";

pub(crate) fn step_limit(flags: &KimiFlags) -> Option<u64> {
    let from_env = || std::env::var(MAX_STEPS_ENV).ok()?.parse().ok();
    let limit = flags
        .max_steps_per_turn
        .or_else(from_env)
        .or_else(from_config)?;
    // To Kimi, zero means no limit.
    (limit > 0).then_some(limit)
}

fn from_config() -> Option<u64> {
    let config: toml::Table = read_text(&kimi_code_home().join("config.toml"))
        .ok()?
        .parse()
        .ok()?;
    let limit = config.get("loop_control")?.get("max_steps_per_turn")?;
    limit.as_integer()?.try_into().ok()
}
