//! Following Kimi Code's own records of a session, one file for each agent. They tell what ACP does not:
//! how a turn ended, what it cost, what subagents did, and which turns Kimi started by itself.

use std::collections::{BTreeMap, HashMap};

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::journal_entry::{JournalEntry, JournalParser};
use crate::config::kimi_folders::kimi_code_home;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::os::files::{entries, last_lines};
use crate::os::growing_file::GrowingFile;
use crate::wire::line::decode;
use crate::wire::raw_event::Subagent;

const MAIN_AGENT: &str = "main";
const FILE_NAME: &str = "wire.jsonl";

pub(crate) struct AgentEntry {
    /// This is `None` for the main agent.
    pub subagent: Option<Subagent>,
    pub entry: JournalEntry,
}

pub(crate) struct Journal {
    session_id: String,
    names: ToolNames,
    /// This is `None` until Kimi has created the folder.
    agents_folder: Option<PathBuf>,
    /// Each agent's file, by the agent's id.
    files: HashMap<String, GrowingFile>,
    main: JournalParser,
    /// The subagents that may still write, by their ids.
    subagents: BTreeMap<String, FollowedSubagent>,
}

struct FollowedSubagent {
    subagent: Subagent,
    parser: JournalParser,
    is_running: bool,
}

impl Journal {
    /// Starts at the present end of every file.
    pub fn follow(session_id: &str, names: ToolNames) -> Self {
        let agents_folder = find_agents_folder(session_id);
        let from_end = |agent: PathBuf| {
            Some((
                agent.file_name()?.to_str()?.to_owned(),
                GrowingFile::from_end(agent.join(FILE_NAME)),
            ))
        };
        let files = agents_folder
            .iter()
            .flat_map(|folder| entries(folder))
            .filter_map(from_end)
            .collect();
        Self {
            session_id: session_id.into(),
            main: JournalParser::new(names.clone()),
            names,
            agents_folder,
            files,
            subagents: BTreeMap::new(),
        }
    }

    /// Returns the main agent's file, once Kimi has created its folder.
    pub fn main_file(&self) -> Option<PathBuf> {
        Some(
            self.agents_folder
                .as_ref()?
                .join(MAIN_AGENT)
                .join(FILE_NAME),
        )
    }

    pub fn has_running_subagents(&self) -> bool {
        self.subagents.values().any(|followed| followed.is_running)
    }

    /// Stops following the subagents that have finished. Until then, one may take a further turn unannounced.
    pub fn forget_finished_subagents(&mut self) {
        self.subagents.retain(|_, followed| followed.is_running);
    }

    /// Returns what has been written since the last call. Subagents come first, so that their entries
    /// stand before the result of the call that started them.
    pub fn read_new(&mut self) -> Vec<AgentEntry> {
        if self.agents_folder.is_none() {
            self.agents_folder = find_agents_folder(&self.session_id);
        }
        let Some(folder) = self.agents_folder.clone() else {
            return Vec::new();
        };
        let of_main = read_agent(&folder, MAIN_AGENT, &mut self.files, &mut self.main);
        for entry in &of_main {
            self.follow_if_spawned(entry);
        }
        let mut all = Vec::new();
        for (id, followed) in &mut self.subagents {
            for entry in read_agent(&folder, id, &mut self.files, &mut followed.parser) {
                match entry {
                    JournalEntry::TurnBegan { .. } => followed.is_running = true,
                    JournalEntry::TurnEnded(_) => followed.is_running = false,
                    _ => {}
                }
                all.push(AgentEntry {
                    subagent: Some(followed.subagent.clone()),
                    entry,
                });
            }
        }
        for AgentEntry { entry, .. } in &all {
            self.follow_if_spawned(entry);
        }
        all.extend(of_main.into_iter().map(|entry| AgentEntry {
            subagent: None,
            entry,
        }));
        all
    }

    fn follow_if_spawned(&mut self, entry: &JournalEntry) {
        if let JournalEntry::SubagentSpawned(subagent) = entry {
            let followed = FollowedSubagent {
                subagent: subagent.clone(),
                parser: JournalParser::new(self.names.clone()),
                is_running: true,
            };
            self.subagents.insert(subagent.agent_id.clone(), followed);
        }
    }
}

/// Returns what the main agent has said in the step that has ended its turn.
///
/// Kimi calls its Stop hooks before that step has reached the file, so this waits for it for a moment.
pub(crate) fn last_answer(session_id: &str) -> Option<String> {
    let file = find_agents_folder(session_id)?
        .join(MAIN_AGENT)
        .join(FILE_NAME);
    for _ in 0..50 {
        let mut parser = JournalParser::new(ToolNames::default());
        let mut answer = String::new();
        for record in last_lines(&file)?
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
        {
            match parser.read(&record) {
                Some(
                    JournalEntry::TurnBegan { .. }
                    | JournalEntry::StepBegan(_)
                    | JournalEntry::Call(_),
                ) => answer.clear(),
                Some(JournalEntry::Text(text)) => answer += &text,
                _ => {}
            }
        }
        if !answer.is_empty() {
            return Some(answer);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}

fn find_agents_folder(session_id: &str) -> Option<PathBuf> {
    entries(&kimi_code_home().join("sessions"))
        .map(|workspace| workspace.join(session_id).join("agents"))
        .find(|folder| folder.is_dir())
}

fn read_agent(
    folder: &Path,
    id: &str,
    files: &mut HashMap<String, GrowingFile>,
    parser: &mut JournalParser,
) -> Vec<JournalEntry> {
    let file = files
        .entry(id.to_owned())
        .or_insert_with(|| GrowingFile::from_start(folder.join(id).join(FILE_NAME)));
    let mut new_entries = Vec::new();
    file.read_new(|_, line| {
        if let Ok(record) = serde_json::from_str(&decode(line)) {
            new_entries.extend(parser.read(&record));
        }
    });
    new_entries
}
