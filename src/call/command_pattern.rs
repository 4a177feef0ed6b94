//! The `command` of a rule: a program, its leading words, and options that may stand anywhere.

use super::programs::{GivenOption, Reading, base_name};
use super::shell::{Word, system_program};

#[derive(Debug, Clone)]
pub(crate) struct CommandPattern {
    words: Vec<Word>,
}

/// How well a command fits the pattern of a rule that denies or asks, from worst to best.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fit {
    No,
    /// A computed word could complete the match, or an option is a variant of the pattern's.
    Perhaps,
    Yes,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum PatternError {
    #[error("it has a quote that is not closed")]
    OpenQuote,
    #[error("it must start with a program")]
    NoProgram,
    #[error("it must be the first words of one command, with no wildcard or operator")]
    NotOneCommand,
}

impl CommandPattern {
    pub fn parse(text: &str) -> Result<Self, PatternError> {
        let words = shell_words::split(text).map_err(|_| PatternError::OpenQuote)?;
        let is_program = |word: &String| !word.starts_with('-') && !word.contains('=');
        if !words.first().is_some_and(is_program) {
            return Err(PatternError::NoProgram);
        }
        let is_operator = |word: &str| matches!(word, "&&" | "||" | "|" | ";" | ">" | ">>");
        if words
            .iter()
            .any(|word| word.ends_with('*') || is_operator(word))
        {
            return Err(PatternError::NotOneCommand);
        }
        Ok(Self {
            words: words.into_iter().map(Word::literal).collect(),
        })
    }

    /// Tries the pattern of a rule that denies or asks. Any program of that base name counts.
    pub fn restricts(&self, argv: &[Word]) -> Fit {
        if argv.first().map(base_name) != self.words.first().map(base_name) {
            return Fit::No;
        }
        let pattern = Reading::of(&self.words);
        let command = Reading::of(argv);
        let is_computed = argv.iter().any(|word| word.as_literal().is_none());
        let has_words = has_leading_words(&command, &pattern);
        let fit_of = |option| fit_of_option(option, &command);
        let options = pattern.options().map(fit_of).min().unwrap_or(Fit::Yes);
        // Once the subcommand is known to be another, no computed word can make the pattern match.
        let is_other_subcommand = command.knows_operands()
            && !format!("{} ", command.name).starts_with(&format!("{} ", pattern.name));
        match (has_words, options) {
            (true, Fit::Yes) => Fit::Yes,
            (true, Fit::Perhaps) => Fit::Perhaps,
            _ if is_computed && !is_other_subcommand => Fit::Perhaps,
            _ => Fit::No,
        }
    }

    /// Tries the pattern of a rule that allows. A program matches only under the path that the pattern has.
    pub fn allows(&self, argv: &[Word]) -> bool {
        let (Some(program), Some(wanted)) = (argv.first(), self.words.first()) else {
            return false;
        };
        if program != wanted
            && program.as_literal() != wanted.as_literal()
            && system_program(program) != wanted.as_literal()
        {
            return false;
        }
        self.starts(argv) || self.matches_by_table(argv)
    }

    /// Whether `argv` starts with the pattern up to its last plain word, and has the other options as they are written.
    fn starts(&self, argv: &[Word]) -> bool {
        let is_operand = |word: &Word| !word.text.starts_with('-');
        let head_length = 1 + self.words.iter().rposition(is_operand).unwrap_or(0);
        let Some((head, rest)) = argv.split_at_checked(head_length) else {
            return false;
        };
        let is_same = |one: &Word, other: &Word| one.as_literal() == other.as_literal();
        let has_option = |option| {
            rest.iter()
                .take_while(|word| word.text != "--")
                .any(|word| is_same(word, option))
        };
        head.iter()
            .zip(&self.words)
            .skip(1)
            .all(|(word, wanted)| is_same(word, wanted))
            && self.words[head_length..].iter().all(has_option)
    }

    /// The table knows other spellings, and which options may safely stand before a subcommand.
    fn matches_by_table(&self, argv: &[Word]) -> bool {
        let pattern = Reading::of(&self.words);
        let command = Reading::of(argv);
        let is_clear = !command.global.has_unsafe_option
            && !command.global.may_hide_option
            && !pattern.arguments.has_unsafe_option;
        let wanted = &pattern.arguments.operands;
        let leads = command.arguments.operands.len() >= wanted.len()
            && wanted
                .iter()
                .zip(&command.arguments.operands)
                .all(|(wanted, given)| {
                    !given.may_be_value && given.word.as_literal() == wanted.word.as_literal()
                });
        // An unknown option before an unknown subcommand could change what that subcommand runs.
        let is_sorted = command.knows_operands()
            || (command.name.contains(' ') || !wanted.is_empty())
                && Reading::of(&argv[..position_of(argv, wanted.last().map(|last| &last.word))])
                    .is_safe_so_far();
        command.name == pattern.name
            && is_clear
            && is_sorted
            && leads
            && pattern
                .options()
                .all(|option| command.options().any(|given| is_same_option(option, given)))
    }
}

/// Returns how many words stand before `word`, or the number of all words.
fn position_of(argv: &[Word], word: Option<&Word>) -> usize {
    argv.iter()
        .skip(1)
        .position(|given| word.is_some_and(|word| given.text == word.text))
        .map_or(argv.len(), |position| position + 1)
}

fn has_leading_words(command: &Reading, pattern: &Reading) -> bool {
    let words_of = |reading: &Reading| -> Vec<(String, bool)> {
        let subcommands = reading
            .name
            .split(' ')
            .skip(1)
            .map(|word| (word.to_owned(), false));
        let operands = reading.arguments.operands.iter().map(|operand| {
            let text = operand.word.text.trim_end_matches('/');
            (text.to_owned(), operand.may_be_value)
        });
        subcommands.chain(operands).collect()
    };
    let subcommand_count = command.name.matches(' ').count();
    let all_given = words_of(command);
    let mut given = all_given.iter().enumerate();
    words_of(pattern).iter().all(|(wanted, is_value)| {
        if *is_value {
            return all_given.iter().any(|(word, _)| word == wanted)
                || command.options().any(|option| {
                    option
                        .value
                        .as_ref()
                        .is_some_and(|value| value.text == *wanted)
                });
        }
        // What may be an option's value is passed over, and so is any operand of a program that we know.
        let can_pass = |position: usize, may_be_value: bool| {
            may_be_value || (command.knows_operands() && position >= subcommand_count)
        };
        let next = given.find(|(position, (word, may_be_value))| {
            word == wanted || !can_pass(*position, *may_be_value) && !word.starts_with('+')
        });
        next.is_some_and(|(_, (word, _))| word == wanted)
    })
}

fn is_same_option(wanted: &GivenOption, given: &GivenOption) -> bool {
    let text = |option: &GivenOption| option.value.as_ref().map(|value| value.text.clone());
    wanted.name == given.name && (wanted.value.is_none() || text(wanted) == text(given))
}

fn fit_of_option(wanted: &GivenOption, command: &Reading) -> Fit {
    // The letters of a short cluster are options of their own, and are tried as such.
    let is_cluster = !wanted.name.starts_with("--")
        && (3..=5).contains(&wanted.name.len())
        && command.name != "find";
    let fit = |given: &GivenOption| {
        let is_long = given.name.starts_with("--") && wanted.name.starts_with("--");
        let has_value_apart = wanted.name == given.name
            && given.value.is_none()
            && command.arguments.words().any(|word| {
                Some(word.text.as_str()) == wanted.value.as_ref().map(|value| value.text.as_str())
            });
        if is_same_option(wanted, given) || has_value_apart {
            Fit::Yes
        } else if is_long
            && wanted.name != given.name
            && (given.name.starts_with(&wanted.name) || wanted.name.starts_with(&given.name))
        {
            Fit::Perhaps
        } else {
            Fit::No
        }
    };
    if is_cluster {
        Fit::Yes
    } else {
        command.options().map(fit).max().unwrap_or(Fit::No)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<Word> {
        line.split(' ')
            .map(|word| {
                if word.starts_with('$') {
                    Word::computed(word)
                } else {
                    Word::literal(word)
                }
            })
            .collect()
    }

    #[test]
    fn a_restriction_sees_through_spellings() {
        for (pattern, line, expected) in [
            (
                "git push --force",
                "/opt/git -C x push -uf origin",
                Fit::Yes,
            ),
            ("git push -f", "git push origin +main", Fit::Yes),
            ("git push --force", "git push --forc", Fit::Yes),
            (
                "git push --force",
                "git push --force-with-lease",
                Fit::Perhaps,
            ),
            ("git push --force", "git push $flag", Fit::Perhaps),
            ("git push --force", "git commit -m $text", Fit::No),
            ("git push --force", "git push -o -f origin", Fit::No),
            ("git push", "git log push", Fit::No),
            ("rm -rf", "rm --force x -R", Fit::Yes),
            ("npm install", "npm i left-pad", Fit::Yes),
            ("npm publish", "npm run publish", Fit::No),
            ("npm publish", "npm --registry x publish", Fit::Yes),
            ("cargo publish", "cargo +nightly publish", Fit::Yes),
            (
                "tool delete --context prod",
                "tool -n x delete pod --context=prod",
                Fit::Yes,
            ),
            ("tool -fd", "tool -d -xf", Fit::Yes),
            ("find -delete", "find . -name -delete", Fit::No),
        ] {
            assert_eq!(
                CommandPattern::parse(pattern)
                    .unwrap()
                    .restricts(&words(line)),
                expected,
                "{pattern}: {line}"
            );
        }
    }

    #[test]
    fn an_allowance_holds_only_for_that_very_command() {
        for (pattern, line, expected) in [
            ("cargo test", "cargo test -p x $name", true),
            ("cargo test", "/usr/bin/cargo -q test --release", true),
            ("cargo test", "./cargo test", false),
            ("cargo test", "cargo --config x test", false),
            ("cargo test", "cargo run test", false),
            ("git push", "git -C src push", true),
            ("git push", "git -c core.sshCommand=x push", false),
            ("npm run lint", "npm run -s lint", true),
            ("python -m pytest", "python -m pytest -x", true),
            ("python -m pytest", "python pytest -m", false),
            ("make -n", "make all -n", true),
            ("make -n", "make all", false),
            ("./ci.sh", "./ci.sh all", true),
        ] {
            assert_eq!(
                CommandPattern::parse(pattern).unwrap().allows(&words(line)),
                expected,
                "{pattern}: {line}"
            );
        }
    }
}
