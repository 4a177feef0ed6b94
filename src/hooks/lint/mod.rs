//! Faults in hooks and rules that can be seen without running them.

mod commands;
mod names;

use std::path::Path;

use super::claude_code::unmet_needs;
use crate::config::rule::Rule;
use crate::config::schema::ConfigFile;
use crate::config::{Fault, Subscription};

#[derive(Debug, Default)]
pub(crate) struct Lint {
    pub errors: Vec<Fault>,
    /// Oddities that may be meant, such as a matcher for a client's own tool.
    pub warnings: Vec<Fault>,
}

impl Lint {
    pub fn check_file(&mut self, file: &ConfigFile, root: &Path) {
        self.warnings.extend_from_slice(&file.warnings);
        self.check_names(file.hooks(), &file.rules, root);
        for hook in file.hooks() {
            self.check_command(hook);
            self.check_variables(hook);
            self.warnings.extend(unmet_needs(hook));
        }
    }

    /// Looks for matchers and rules that fit no tool or no path. This reads no file.
    pub fn check_names(&mut self, hooks: &[Subscription], rules: &[Rule], root: &Path) {
        for hook in hooks {
            self.check_matcher(hook);
        }
        for rule in rules {
            self.check_rule(rule);
            self.check_paths(rule, root);
        }
    }
}

fn is_name_character(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}
