//! The statements that destroy data, among the words and the input of a database's client.

use super::findings::Findings;
use crate::call::shell::{Word, is_among};

pub(super) const CLIENTS: &str = "psql pgcli mysql mariadb mycli sqlite3 duckdb cockroach sqlcmd cqlsh clickhouse \
    clickhouse-client usql snowsql bq turso wrangler prisma mongosh mongo";
/// What these hold is lost with them. An index or a view can be made again.
const HOLD_DATA: &str = "DATABASE SCHEMA TABLE TABLES KEYSPACE COLUMN PARTITION OWNED";
const MONGO_CALLS: [&str; 5] = [
    ".dropDatabase(",
    ".drop(",
    ".deleteMany({})",
    ".deleteMany()",
    ".remove({})",
];
const HOW: &str = "deletes a database's data";

pub(super) fn find_danger(program: &str, words: &[Word], found: &mut Findings) {
    if !is_among(CLIENTS, program) {
        return;
    }
    let mut texts = words
        .iter()
        .chain(&found.stdin)
        .map(|word| word.text.as_str());
    let destroys = match program {
        "mongosh" | "mongo" => texts.any(|code| {
            MONGO_CALLS
                .iter()
                .any(|call| code.replace(' ', "").contains(call))
        }),
        _ => texts.any(has_destroying_statement),
    };
    if !matches!(program, "sqlite3" | "duckdb") {
        return found.destroys_if(destroys, HOW);
    }
    // These keep a database in the file that they are given.
    let file = words.iter().find(|word| !word.text.starts_with('-'));
    match file.and_then(Word::as_literal) {
        Some(":memory:") => {}
        Some(path) if !path.starts_with('/') && !path.contains("..") => {
            found.drops_if(destroys, HOW)
        }
        _ => found.destroys_if(destroys, HOW),
    }
}

fn has_destroying_statement(text: &str) -> bool {
    // The statement may follow its option in one word, as in `--command=DROP …` or `-eDROP …`.
    let sql = match text.strip_prefix('-') {
        Some(long) if long.starts_with('-') => {
            long.split_once('=').map_or(text, |(_, value)| value)
        }
        Some(short) => short.get(1..).unwrap_or_default(),
        None => text,
    };
    let outside_strings = Vec::from_iter(sql.split('\'').step_by(2)).join(" ");
    let lines = outside_strings
        .lines()
        .filter_map(|line| line.split("--").next());
    let code = Vec::from_iter(lines).join(" ").to_uppercase();
    code.split(';').any(|statement| {
        let words = statement.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let is_for_every_row = !words.contains(&"WHERE");
        match words[..] {
            ["TRUNCATE", _, ..] => true,
            ["DELETE", "FROM", ..] => is_for_every_row,
            ["UPDATE", ..] => is_for_every_row && words.contains(&"SET"),
            _ => words
                .windows(2)
                .any(|pair| pair[0] == "DROP" && is_among(HOLD_DATA, pair[1])),
        }
    })
}
