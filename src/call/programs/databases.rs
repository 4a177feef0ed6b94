//! The statements that destroy data, among the words and the input of a database's client.

use std::sync::LazyLock;

use regex::Regex;

use super::findings::Findings;
use crate::call::shell::Word;
use crate::text::is_among;

pub(super) const CLIENTS: &str = "psql pgcli mysql mariadb mycli sqlite3 duckdb cockroach sqlcmd cqlsh clickhouse \
    clickhouse-client redis-cli valkey-cli usql snowsql bq turso wrangler prisma mongosh mongo";
/// What these hold is lost with them. An index or a view can be made again.
const HOLD_DATA: &str = "DATABASE SCHEMA TABLE TABLES KEYSPACE COLUMN PARTITION OWNED";
const MONGO_CALLS: [&str; 5] = [
    ".dropDatabase(",
    ".drop(",
    ".deleteMany({})",
    ".deleteMany()",
    ".remove({})",
];
/// This matches strings, comments, and psql's own commands.
static NOT_CODE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"'[^']*'|--.*|(?s:/\*.*?\*/)|(?m:^\s*\\.*)").expect("a fixed pattern")
});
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
        "redis-cli" | "valkey-cli" => texts
            .flat_map(str::lines)
            .any(|line| is_among("FLUSHALL FLUSHDB", &line.trim().to_uppercase())),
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
            if destroys {
                found.write(&Word::literal(path));
            }
            found.drops_if(destroys, HOW);
        }
        _ => found.destroys_if(destroys, HOW),
    }
}

fn has_destroying_statement(text: &str) -> bool {
    // The statement may follow its option in one word, as in `--command=DROP …` or `-AtcDROP …`.
    let sql = match text.strip_prefix('-') {
        Some(long) if long.starts_with('-') => long
            .split_once('=')
            .filter(|(name, _)| !name.contains(' '))
            .map_or(text, |(_, value)| value),
        Some(short) => short
            .split_once(['c', 'e', 'q', 'Q'])
            .map_or("", |(_, value)| value),
        None => text,
    };
    let code = NOT_CODE.replace_all(sql, " ").to_uppercase();
    code.split(';').any(|statement| {
        let words = statement.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let words = words
            .filter(|word| !word.is_empty())
            .skip_while(|word| is_among("DO BEGIN", word));
        let words = Vec::from_iter(words);
        let condition = words
            .iter()
            .position(|word| *word == "WHERE")
            .map(|position| &words[position + 1..]);
        let is_for_every_row = matches!(condition, None | Some(["TRUE"] | ["1"] | ["1", "1"]));
        let drops = |test: fn(&str) -> bool| {
            words
                .windows(2)
                .any(|pair| pair[0] == "DROP" && test(pair[1]))
        };
        match words[..] {
            ["TRUNCATE", _, ..] | ["DROP", .., "CASCADE"] => true,
            ["DELETE", "FROM", ..] => is_for_every_row,
            ["UPDATE", ..] => is_for_every_row && words.contains(&"SET"),
            // The word `COLUMN` may be left out.
            ["ALTER", "TABLE", ..] => {
                drops(|what| !is_among("CONSTRAINT DEFAULT FOREIGN INDEX KEY NOT PRIMARY", what))
            }
            _ => drops(|what| is_among(HOLD_DATA, what)),
        }
    })
}
