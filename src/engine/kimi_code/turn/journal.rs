//! Following Kimi Code's own records of a session, one file for each agent. They tell what ACP does not:
//! how a turn ended, what it cost, what subagents did, and which turns Kimi started by itself.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::journal_entry::{JournalEntry, JournalParser};
use crate::config::home::kimi_code_home;
use crate::engine::kimi_code::tools::names::ToolNames;
use crate::os::files::{entries, last_lines};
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
    /// How many bytes of each agent's file have been read, by the agent's id.
    offsets: HashMap<String, u64>,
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
        let mut offsets = HashMap::new();
        for agent in agents_folder.iter().flat_map(|folder| entries(folder)) {
            if let Some(id) = agent.file_name()
                && let Ok(file) = agent.join(FILE_NAME).metadata()
            {
                offsets.insert(id.to_string_lossy().into_owned(), file.len());
            }
        }
        Self {
            session_id: session_id.into(),
            main: JournalParser::new(names.clone()),
            names,
            agents_folder,
            offsets,
            subagents: BTreeMap::new(),
        }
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
        let of_main = read_agent(&folder, MAIN_AGENT, &mut self.offsets, &mut self.main);
        for entry in &of_main {
            self.follow_if_spawned(entry);
        }
        let mut all = Vec::new();
        for (id, followed) in &mut self.subagents {
            for entry in read_agent(&folder, id, &mut self.offsets, &mut followed.parser) {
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

/// Reads the whole lines past the agent's offset. A file that cannot be read now is tried again later.
fn read_agent(
    folder: &Path,
    id: &str,
    offsets: &mut HashMap<String, u64>,
    parser: &mut JournalParser,
) -> Vec<JournalEntry> {
    let offset = offsets.entry(id.to_owned()).or_default();
    let mut new_entries = Vec::new();
    let Ok(mut file) = File::open(folder.join(id).join(FILE_NAME)) else {
        return new_entries;
    };
    if file.seek(SeekFrom::Start(*offset)).is_err() {
        return new_entries;
    }
    let mut reader = BufReader::new(file);
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line).is_ok() && line.ends_with(b"\n") {
        *offset += line.len() as u64;
        if let Ok(record) = serde_json::from_str(&decode(std::mem::take(&mut line))) {
            new_entries.extend(parser.read(&record));
        }
    }
    new_entries
}
