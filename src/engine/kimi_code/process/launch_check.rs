//! Refusing, before anything starts, the flags and paths that Kimi Code cannot honour.

use std::path::Path;

use super::mcp_config::configured_servers;
use super::session_mapping::SessionMapping;
use crate::config::kimi_folders::kimi_code_home;
use crate::engine::error::EngineError;
use crate::engine::launch::Launch;
use crate::engine::traits::EngineTraits;

const NAME: &str = EngineTraits::KIMI_CODE.name;

pub(in crate::engine) fn check_launch(launch: &Launch) -> Result<(), EngineError> {
    let flags = &launch.flags;
    let why = "Kimi Code reads only the config.toml in KIMI_CODE_HOME";
    flags.refuse(NAME, &["--config", "--config-file"], why)?;
    let unsupported = ["--agent", "--agent-file", "--max-ralph-iterations"];
    flags.refuse(NAME, &unsupported, "`kimi acp` has nothing like it")?;
    for (flag, folders) in [
        ("--add-dir", &flags.add_dir),
        ("--skills-dir", &flags.skills_dir),
    ] {
        if let Some(missing) = folders.iter().find(|folder| !folder.is_dir()) {
            return Err(EngineError::Flag {
                engine: NAME,
                flag,
                why: format!("{} is not a folder", missing.display()),
            });
        }
    }

    require_utf8("the work dir", &launch.work_dir)?;
    require_utf8("the wireward executable", &launch.executable)?;
    require_utf8("wireward's state folder", &launch.home.run())?;
    require_utf8("Kimi Code's home", &kimi_code_home())?;
    let added_folders = launch.flags.added_folders();
    for folder in &added_folders {
        require_utf8("the added folder", folder)?;
    }

    if let Ok(Some(mapping)) = SessionMapping::read(launch)
        && added_folders
            .iter()
            .any(|folder| !mapping.add_dirs.contains(folder))
    {
        return Err(EngineError::Flag {
            engine: NAME,
            flag: "--add-dir",
            why: "Kimi Code adds folders only to a new session".into(),
        });
    }
    configured_servers(flags)?;
    Ok(())
}

/// These paths reach Kimi Code in JSON, which can hold only Unicode text.
fn require_utf8(what: &'static str, path: &Path) -> Result<(), EngineError> {
    match path.to_str() {
        Some(_) => Ok(()),
        None => Err(EngineError::PathNotUtf8 {
            what,
            path: path.to_owned(),
        }),
    }
}
