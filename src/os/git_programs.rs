//! The programs that git's config names one by one, so that no single setting switches them off.

/// These arguments make git list the settings that [`switch_off`] reads.
pub(crate) const LIST: [&str; 5] = [
    "config",
    "-z",
    "--name-only",
    "--get-regexp",
    r"^(filter|hook)\..*\.",
];

/// Returns git's options that switch off each hook in `listed`, and each filter unless `keeps_filters`.
pub(crate) fn switch_off(listed: &str, keeps_filters: bool) -> Vec<String> {
    let sections = listed
        .split('\0')
        .filter_map(|key| Some(key.rsplit_once('.')?.0));
    let settings = sections.flat_map(|section| {
        let endings: &[&str] = match section.starts_with("hook.") {
            true => &["enabled=false"],
            false if keeps_filters => &[],
            false => &["clean=", "smudge=", "process=", "required=false"],
        };
        endings
            .iter()
            .map(move |ending| format!("{section}.{ending}"))
    });
    settings
        .flat_map(|setting| ["-c".into(), setting])
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hook_is_off_even_where_filters_stay() {
        assert_eq!(
            switch_off("filter.lfs.clean\0hook.a.b.command\0", true),
            ["-c", "hook.a.b.enabled=false"]
        );
    }
}
