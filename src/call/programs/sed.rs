//! Reading a sed script far enough to find the commands that read, write or run something.

use std::path::Path;

use super::arguments::Arguments;
use super::findings::Findings;
use crate::call::effect::{Effect, Files};
use crate::call::shell::Word;

pub(super) fn examine(arguments: &Arguments, found: &mut Findings) {
    let mut operands = arguments.words();
    let mut scripts: Vec<_> = arguments.values("--expression").collect();
    if !arguments.has("--expression --file") {
        scripts.extend(operands.next());
    }
    found.doubt_if(scripts.iter().any(|script| script.as_literal().is_none()));
    let script = Vec::from_iter(scripts.iter().map(|script| script.text.as_str())).join("\n");
    let is_understood = Script {
        rest: &script,
        found,
    }
    .commands()
    .is_some();
    found.doubt_if(!is_understood);

    let backup_suffix = arguments.values("--in-place").last();
    // With either character, the suffix names a file somewhere else.
    found.doubt_if(backup_suffix.is_some_and(|suffix| {
        suffix
            .as_literal()
            .is_none_or(|suffix| suffix.contains(['*', '/']))
    }));
    if arguments
        .named("--in-place")
        .any(|option| option.value.is_none())
    {
        examine_as_bsd(&arguments.raw, found);
    }
    for file in operands {
        found.read(file);
        if arguments.has("--in-place") {
            found.write(file);
        }
        if let Some(suffix) = backup_suffix {
            found.write(&file.with_text(&format!("{}{}", file.text, suffix.text)));
        }
    }
}

/// To BSD's sed, the word after `-i` is the backup's suffix, and so the word after that is the script.
///
/// That is usually a file's name, which is no valid script. But sed opens the file of a `w` as soon as it has read it.
fn examine_as_bsd(words: &[Word], found: &mut Findings) {
    let mut arguments = Arguments::default();
    let rest = arguments.read(words, "-nEru -e= -i=", true);
    let mut operands = rest.iter();
    let mut scripts: Vec<_> = arguments.values("-e").collect();
    if scripts.is_empty() {
        scripts.extend(operands.next());
    }
    let script = Vec::from_iter(scripts.iter().map(|script| script.text.as_str())).join("\n");
    let mut other = Findings::new(found.folder.clone(), found.role);
    let is_valid = Script {
        rest: &script,
        found: &mut other,
    }
    .commands()
    .is_some();
    // Only brackets can make a valid script one that is not understood here, and only these commands touch a file.
    found.doubt_if(!is_valid && script.contains('[') && script.contains(['w', 'r']));
    let suffix = arguments
        .values("-i")
        .last()
        .filter(|suffix| is_valid && !suffix.text.is_empty());
    for (file, suffix) in operands.zip(suffix.into_iter().cycle()) {
        other.write(&file.with_text(&format!("{}{}", file.text, suffix.text)));
    }
    let follows_write = found.follows_write;
    let can_happen = |effect: &Effect| match effect {
        Effect::File(_, Files::One(path)) => {
            follows_write
                || path
                    .certain()
                    .and_then(Path::parent)
                    .is_none_or(Path::is_dir)
        }
        _ => true,
    };
    found
        .effects
        .extend(other.effects.into_iter().filter(can_happen));
}

/// Each method returns `None` at anything that it does not understand.
struct Script<'a> {
    rest: &'a str,
    found: &'a mut Findings,
}

impl<'a> Script<'a> {
    fn commands(&mut self) -> Option<()> {
        loop {
            self.skip(" \t\r\n;");
            if self.rest.is_empty() {
                return Some(());
            }
            self.address()?;
            if self.eat(',') {
                self.address()?;
            }
            self.skip(" \t!");
            match self.next()? {
                '{' | '}' | '=' | 'd' | 'D' | 'F' | 'g' | 'G' | 'h' | 'H' | 'n' | 'N' | 'p'
                | 'P' | 'x' | 'z' => {}
                'l' | 'q' | 'Q' => self.skip(" 0123456789"),
                ':' | 'b' | 't' | 'T' => self.label(),
                '#' => _ = self.line(),
                'a' | 'i' | 'c' => self.text(),
                'r' | 'R' => self.file(Findings::read),
                'w' | 'W' => self.file(Findings::write),
                's' => self.substitution()?,
                'y' => {
                    let delimiter = self.next()?;
                    self.until(delimiter)?;
                    self.until(delimiter)?;
                }
                _ => return None,
            }
        }
    }

    fn address(&mut self) -> Option<()> {
        self.skip(" \t0123456789$~+");
        let delimiter = if self.eat('\\') {
            self.next()?
        } else if self.eat('/') {
            '/'
        } else {
            return Some(());
        };
        self.regex(delimiter)?;
        self.skip("IM \t");
        Some(())
    }

    fn substitution(&mut self) -> Option<()> {
        let delimiter = self.next()?;
        self.regex(delimiter)?;
        self.until(delimiter)?;
        self.skip("gpiImM0123456789 \t");
        if self.eat('w') {
            self.file(Findings::write);
        }
        (self.rest.is_empty() || self.rest.starts_with([';', '}', '\n', '\r', '#'])).then_some(())
    }

    /// The seds disagree on whether a delimiter inside brackets ends the regex, so that is not understood.
    fn regex(&mut self, delimiter: char) -> Option<()> {
        let mut characters = self.until(delimiter)?.chars();
        while let Some(character) = characters.next() {
            if character == '\\' {
                characters.next();
            } else if character == '[' {
                characters = after_brackets(characters.as_str())?.chars();
            }
        }
        Some(())
    }

    /// Returns the text up to the next `delimiter` that has no backslash before it.
    fn until(&mut self, delimiter: char) -> Option<&'a str> {
        let start = self.rest;
        loop {
            let before = &start[..start.len() - self.rest.len()];
            match self.next()? {
                '\\' => _ = self.next()?,
                character if character == delimiter => return Some(before),
                _ => {}
            }
        }
    }

    /// The text of `a`, `i` or `c` runs to the end of a line that a backslash does not continue.
    fn text(&mut self) {
        if self.until('\n').is_none() {
            self.rest = "";
        }
    }

    fn label(&mut self) {
        self.rest = self
            .rest
            .trim_start_matches(' ')
            .trim_start_matches(|character: char| character.is_alphanumeric() || character == '_');
    }

    fn file(&mut self, touch: fn(&mut Findings, &Word)) {
        let name = Word::literal(self.line().trim_start());
        touch(self.found, &name);
    }

    fn line(&mut self) -> &'a str {
        let (line, rest) = self.rest.split_once('\n').unwrap_or((self.rest, ""));
        self.rest = rest;
        line
    }

    fn next(&mut self) -> Option<char> {
        let character = self.rest.chars().next()?;
        self.rest = &self.rest[character.len_utf8()..];
        Some(character)
    }

    fn eat(&mut self, character: char) -> bool {
        self.rest.starts_with(character) && self.next().is_some()
    }

    fn skip(&mut self, characters: &str) {
        self.rest = self
            .rest
            .trim_start_matches(|character| characters.contains(character));
    }
}

/// Returns what follows the bracket expression whose `[` stands just before `text`.
fn after_brackets(text: &str) -> Option<&str> {
    let mut rest = text.strip_prefix('^').unwrap_or(text);
    rest = rest.strip_prefix(']').unwrap_or(rest);
    loop {
        let (inside, after) = rest.split_once(']')?;
        let ends_a_class = [":", ".", "="]
            .iter()
            .any(|mark| inside.contains(&format!("[{mark}")));
        if !ends_a_class {
            return Some(after);
        }
        rest = after;
    }
}
