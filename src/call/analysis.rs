//! Working out a call's effects. This reads links and folders on the disk, and may parse a long line.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::effect::{Effect, Exec, FileAccess, Files, Role};
use super::names;
use super::path::{PathContext, PathStyle, ResolvedPath};
use super::programs::{self, Findings};
use super::shell::glob::{Globber, TooManyMatches};
use super::shell::{self, Access, Command, Origin, Step, Word};
use super::tool_call::{Operation, ToolCall};
use super::tree::Tree;
use crate::os::paths::normalize;

/// A command that an argument seems to hold is looked into only this many levels deep.
const MAX_GUESS_DEPTH: usize = 5;
const MAX_GUESSES: usize = 4096;

pub(crate) fn effects_of(call: &ToolCall, paths: &PathContext) -> Vec<Effect> {
    let file = |access, path| Effect::File(access, Files::One(paths.file(path)));
    match call.operation() {
        Operation::Command { line, cwd } => effects_of_line(line, cwd, paths),
        Operation::Write { path, .. } => vec![file(FileAccess::Write, path)],
        Operation::Edit { path } => {
            vec![file(FileAccess::Read, path), file(FileAccess::Write, path)]
        }
        Operation::Read { path } => vec![file(FileAccess::Read, path)],
        Operation::Glob { path } => vec![file(FileAccess::Read, path.unwrap_or("."))],
        Operation::Grep { path } => {
            vec![effect_of_grep(
                call,
                paths.grep_target(path.unwrap_or(".")),
                paths.style,
            )]
        }
        Operation::Fetch { url } => vec![Effect::of_url(url)],
        Operation::Other if !names::is_built_in(&call.tool) => {
            vec![Effect::Opaque("the tool is not built in".into())]
        }
        Operation::Other if names::needs_a_subject(&call.tool) => vec![Effect::Opaque(
            "the call lacks its command, path or URL".into(),
        )],
        // The other built-in tools act only on the conversation and on Kimi's own tasks.
        Operation::Other => Vec::new(),
    }
}

/// Both Kimis run ripgrep, on hidden files too.
fn effect_of_grep(call: &ToolCall, root: ResolvedPath, style: PathStyle) -> Effect {
    let argument = |name: &str| Vec::from_iter(call.input[name].as_str().map(str::to_owned));
    let mut globs = argument("glob");
    // Kimi Code keeps these out of a search. kimi-cli only filters its output, which a folder's name can defeat.
    if style == PathStyle::KimiCode {
        globs.extend(["!.env", "!.env.*"].map(str::to_owned));
    }
    let tree = Tree {
        root,
        skips_ignored: matches!(
            call.input["include_ignored"],
            serde_json::Value::Null | serde_json::Value::Bool(false)
        ),
        globs,
        types: argument("type"),
        exclusion: Some(r#"`"glob": "!NAME"`"#),
        ..Tree::default()
    };
    Effect::File(FileAccess::Read, Files::Tree(tree.into()))
}

fn effects_of_line(line: &str, cwd: Option<&str>, paths: &PathContext) -> Vec<Effect> {
    let mut start_folders = vec![paths.command_folder(cwd)];
    // Kimi Code runs `cd FOLDER && LINE`. If the `cd` fails, the part after a `;` runs in the work dir.
    if start_folders[0] != paths.work_dir && !start_folders[0].is_dir() {
        start_folders.push(paths.work_dir.clone());
    }
    let mut analysis = LineAnalysis::default();
    match shell::parse(line, start_folders) {
        Ok(steps) => analysis
            .steps(steps)
            .unwrap_or_else(|error| vec![Effect::Unreadable(error.to_string())]),
        Err(error) => vec![Effect::Unreadable(error.to_string())],
    }
}

#[derive(Default)]
struct LineAnalysis {
    globber: Globber,
    /// Whether an earlier step writes, so that a glob may match files that do not exist yet.
    has_written: bool,
    /// Whether any word so far is a path such as `/dev/stdin`.
    names_descriptor: bool,
    guess_depth: usize,
    /// The lines that have been looked into. Scripts may call each other, and a runner has several spellings.
    guessed: HashSet<(String, Option<PathBuf>, bool)>,
    /// Whether the present guess will lose its files. The same line must then be looked into again where they count.
    is_indirect: bool,
}

impl LineAnalysis {
    fn steps(&mut self, steps: Vec<Step>) -> Result<Vec<Effect>, TooManyMatches> {
        let mut effects = Vec::new();
        let mut if_reopened = Vec::new();
        for step in steps {
            match step {
                Step::Command(command) => effects.push(Effect::Exec(self.command(command)?.into())),
                Step::Redirect {
                    access,
                    target,
                    folder,
                } => {
                    for target in self.expand(&[target], folder.as_deref())? {
                        effects.extend(effects_of_redirect(access, &target, folder.as_deref()));
                        if_reopened.push((access, target, folder.clone()));
                    }
                    self.has_written |= access == Access::Write
                        && !matches!(effects.last(), Some(Effect::Exec(_)) | None);
                }
                Step::Unknown(cause) => effects.push(Effect::Opaque(cause.into())),
            }
        }
        // In `echo x <FILE >/dev/stdin`, the file that was opened for reading is opened again for writing.
        if self.names_descriptor {
            for (access, target, folder) in if_reopened {
                let other_access = match access {
                    Access::Read => Access::Write,
                    Access::Write => Access::Read,
                };
                let reopened = effects_of_redirect(other_access, &target, folder.as_deref());
                effects.extend(reopened.into_iter().map(Effect::possible));
            }
        }
        Ok(effects)
    }

    fn expand(
        &mut self,
        words: &[Word],
        folder: Option<&Path>,
    ) -> Result<Vec<Word>, TooManyMatches> {
        let mut expanded = Vec::new();
        for word in words {
            match (word.as_pattern(), folder) {
                (None, _) => expanded.push(word.clone()),
                (Some(_), None) => expanded.push(Word::computed(&word.text)),
                (Some(pattern), Some(folder)) => {
                    let matches = self.globber.expand(pattern, folder)?;
                    expanded.extend(matches.into_iter().map(Word::literal));
                    // A file that this very line creates could be named like an option.
                    if self.has_written && pattern.starts_with(['*', '?', '[', '-']) {
                        expanded
                            .push(Word::computed(&word.text).coming_from(Some(Origin::NewMatch)));
                    }
                }
            }
        }
        self.names_descriptor |= expanded.iter().any(Word::names_descriptor);
        Ok(expanded)
    }

    fn command(&mut self, command: Command) -> Result<Exec, TooManyMatches> {
        let Command {
            assignments,
            wrappers,
            argv,
            stdin,
            private_variable,
            folder,
        } = command;
        let expanded = self.expand(&argv, folder.as_deref())?;
        let mut found = programs::examine(&expanded, stdin, folder.clone(), self.has_written);
        self.has_written |= found.role != Role::Reads;
        for file in wrappers
            .iter()
            .flat_map(|wrapper| shell::input_files_of(wrapper))
        {
            let reads = Effect::of_path(FileAccess::Read, &file, folder.as_deref(), None);
            found.effects.extend(reads);
        }
        let emptied = argv
            .iter()
            .filter(|_| found.removes_trees())
            .find_map(|word| emptied_by(word, folder.as_deref()?));
        if expanded.iter().any(|word| word.origin.is_some()) {
            self.add_origins(&expanded, folder.as_deref(), &mut found)?;
        }
        if let Some(emptied) = emptied {
            let removals = Effect::of_path(
                FileAccess::Remove,
                &emptied,
                folder.as_deref(),
                Some(&Tree::default()),
            );
            found
                .effects
                .extend(removals.into_iter().map(Effect::possible));
        }
        // A guess at a line is often no line at all, so what it hides is no reason to ask.
        if self.guess_depth > 0 && found.has_computed_name() {
            found.danger = None;
        }
        for line in std::mem::take(&mut found.possible_lines) {
            found.effects.extend(self.guess(&line, folder.clone())?);
        }
        for line in std::mem::take(&mut found.indirect_lines) {
            let was_indirect = std::mem::replace(&mut self.is_indirect, true);
            let effects = self.guess(&line, found.folder.clone())?;
            self.is_indirect = was_indirect;
            found
                .effects
                .extend(effects.into_iter().filter_map(without_files));
        }
        Ok(Exec {
            assignments,
            wrappers,
            argv,
            expanded,
            cwd: found.folder.map(ResolvedPath::of_kernel_path),
            role: found.role,
            writing: found.writing,
            danger: found.danger,
            may_hide_danger: found.may_hide_danger,
            private_variable,
            effects: found.effects,
        })
    }

    /// Judges the command once more, with each computed word replaced by what it is likely to be.
    fn add_origins(
        &mut self,
        argv: &[Word],
        folder: Option<&Path>,
        found: &mut Findings,
    ) -> Result<(), TooManyMatches> {
        let mut likely = Vec::new();
        let mut searches = Vec::new();
        for (position, word) in argv.iter().enumerate() {
            match &word.origin {
                Some(Origin::OneOf(values)) if position > 0 || values.len() == 1 => {
                    likely.extend(self.expand(values, folder)?)
                }
                Some(Origin::Temporary | Origin::NewMatch) if position > 0 => {}
                Some(Origin::FoundBy(find)) if position > 0 => {
                    searches.push(self.expand(find, folder)?)
                }
                _ => likely.push(word.clone().coming_from(None)),
            }
        }
        if found.has_computed_name() && likely[0].as_literal().is_some() {
            found.danger = None;
            found
                .possible_lines
                .push(Vec::from_iter(likely.iter().map(Word::to_string)).join(" "));
        }
        if programs::removes_its_operands(argv) {
            let mut removals =
                programs::examine(&likely, None, folder.map(Path::to_owned), self.has_written);
            for find in searches {
                programs::remove_what_is_found(&find, found.removes_trees(), &mut removals);
            }
            found.may_hide_danger = removals.may_hide_danger;
            found.replace_unknown_removals(removals.effects);
        }
        Ok(())
    }

    /// Lists the effects of text that a program may run as a shell line.
    fn guess(
        &mut self,
        line: &str,
        folder: Option<PathBuf>,
    ) -> Result<Vec<Effect>, TooManyMatches> {
        if self.guess_depth == MAX_GUESS_DEPTH || self.guessed.len() == MAX_GUESSES {
            return Ok(vec![
                Effect::Unreadable("its commands are nested too deeply".into()).possible(),
            ]);
        }
        if !self
            .guessed
            .insert((line.to_owned(), folder.clone(), self.is_indirect))
        {
            return Ok(Vec::new());
        }
        let steps = shell::parse(line, folder.into_iter().collect()).unwrap_or_default();
        self.guess_depth += 1;
        let effects = self.steps(steps);
        self.guess_depth -= 1;
        Ok(effects?.into_iter().map(Effect::possible).collect())
    }
}

/// Removing every name that `*` matches empties a folder. This returns that, if it is `folder` or one above it.
fn emptied_by(word: &Word, folder: &Path) -> Option<Word> {
    let above = word
        .as_pattern()?
        .strip_suffix('*')
        .filter(|above| above.is_empty() || above.ends_with('/'))?;
    let above = normalize(&folder.join(above));
    folder
        .starts_with(&above)
        .then(|| Word::literal(above.to_string_lossy()))
}

/// Keeps only the commands of a guess.
fn without_files(effect: Effect) -> Option<Effect> {
    match effect {
        Effect::Possible(inner) => without_files(*inner).map(Effect::possible),
        Effect::Exec(mut exec) => {
            exec.effects = exec.effects.into_iter().filter_map(without_files).collect();
            Some(Effect::Exec(exec))
        }
        _ => None,
    }
}

fn effects_of_redirect(access: Access, target: &Word, folder: Option<&Path>) -> Vec<Effect> {
    // Bash opens a connection for these paths.
    if let Some(address) = target
        .text
        .strip_prefix("/dev/tcp/")
        .or(target.text.strip_prefix("/dev/udp/"))
    {
        return vec![Effect::of_host(
            address.split('/').next().unwrap_or_default(),
        )];
    }
    let file_access = if access == Access::Read {
        FileAccess::Read
    } else {
        FileAccess::Write
    };
    let mut effects = Effect::of_path(file_access, target, folder, None);
    if target.as_literal().is_none() {
        effects.push(Effect::Opaque(
            "a computed redirect may be a connection".into(),
        ));
    }
    effects
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::path::PathStyle::{self, KimiCli, KimiCode};
    use super::*;

    /// Describes the effects of a call in a project that has `src/`, and a link to a file that is missing.
    fn described(style: PathStyle, tool: &str, input: Value) -> String {
        let folder = tempfile::tempdir().unwrap();
        let work_dir = folder.path().canonicalize().unwrap();
        std::fs::create_dir(work_dir.join("src")).unwrap();
        std::os::unix::fs::symlink("deploy/new", work_dir.join("link")).unwrap();
        let paths = PathContext {
            style,
            work_dir: work_dir.clone(),
        };
        let effects = effects_of(&ToolCall::new("c", tool, input), &paths);
        let described: Vec<_> = effects.iter().map(Effect::to_string).collect();
        described
            .join("; ")
            .replace(work_dir.to_str().unwrap(), "/p")
    }

    #[test]
    fn each_tool_has_its_effects() {
        for (tool, input, expected) in [
            ("Write", json!({"path": "link"}), "writes /p/deploy/new"),
            (
                "Edit",
                json!({"path": r"src\a"}),
                "reads /p/src/a; writes /p/src/a",
            ),
            ("Read", json!({"path": "src/../a"}), "reads /p/a"),
            (
                "Glob",
                json!({"pattern": "*", "path": "src"}),
                "reads /p/src",
            ),
            (
                "Grep",
                json!({"pattern": "x"}),
                "reads /p and what is in it",
            ),
            (
                "FetchURL",
                json!({"url": "https://me@Example.org:8080/a?q=a b"}),
                "connects to example.org",
            ),
            (
                "FetchURL",
                json!({"url": r"https://example.org\@example.com"}),
                "does something unknown, as the URL's host cannot be read",
            ),
            ("TodoList", json!({}), ""),
            (
                "Write",
                json!({"path": 1}),
                "does something unknown, as the call lacks its command, path or URL",
            ),
            (
                "mcp__mine__ping",
                json!({"path": "a"}),
                "does something unknown, as the tool is not built in",
            ),
        ] {
            assert_eq!(described(KimiCode, tool, input), expected, "{tool}");
        }
    }

    #[test]
    fn a_line_has_the_effects_of_its_commands_and_redirects() {
        for (line, expected) in [
            (
                "A=1 timeout 5 ls 'a b' 2>/dev/null",
                "runs `ls 'a b'` with `'A=1'` through `timeout 5` in /p",
            ),
            (
                "cd src && cat <../a >../link",
                "runs `cd src` in /p; reads /p/a; writes /p/deploy/new; runs `cat` in /p/src",
            ),
            ("> /dev/tcp/Example.org/80", "connects to example.org"),
            (
                "> $file",
                "writes a path that the line computes; probably writes /p/$file; does something \
                 unknown, as a computed redirect may be a connection",
            ),
            (
                "cd $d && >a",
                "runs `cd $d` in /p; writes a path that the line computes; probably writes /…/a",
            ),
        ] {
            assert_eq!(
                described(KimiCli, "Shell", json!({"command": line})),
                expected
            );
        }
        assert!(
            described(KimiCli, "Shell", json!({"command": "ls 'a"}))
                .contains("not valid shell syntax")
        );
    }

    #[test]
    fn a_command_starts_in_its_cwd_only_where_the_engine_honours_that() {
        let ls_in = |style, cwd| described(style, "Bash", json!({"command": "ls", "cwd": cwd}));
        assert_eq!(ls_in(KimiCode, "src"), "runs `ls` in /p/src");
        assert_eq!(
            ls_in(KimiCode, "gone"),
            "runs `ls` in /p/gone; runs `ls` in /p"
        );
        assert_eq!(ls_in(KimiCli, "src"), "runs `ls` in /p");
    }
}
