//! Speaking of refs as a person would.

use super::plan::Target;

pub(super) fn name_in_words(name: &str) -> String {
    match (
        name.strip_prefix("refs/heads/"),
        name.strip_prefix("refs/tags/"),
    ) {
        (Some(branch), _) => format!("the branch {branch}"),
        (_, Some(tag)) => format!("the tag {tag}"),
        _ => name.to_owned(),
    }
}

/// Works like [`name_in_words`] at the start of a sentence.
pub(super) fn title(name: &str) -> String {
    name_in_words(name).replacen("the ", "The ", 1)
}

pub(super) fn place(target: Option<&Target>) -> String {
    match target {
        Some(Target::Object(id)) => format!("at {}", id.get(..12).unwrap_or(id)),
        Some(Target::Ref(name)) => {
            format!("on {}", name.strip_prefix("refs/heads/").unwrap_or(name))
        }
        None => "gone".into(),
    }
}
