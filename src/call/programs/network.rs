//! Which hosts and files the programs that use the network reach.

use super::arguments::Arguments;
use super::file_commands;
use super::findings::Findings;
use crate::call::effect::{Effect, FileAccess};
use crate::call::shell::Word;

fn doubt_host(found: &mut Findings) {
    found.effects.push(Effect::Opaque(
        "the host that it connects to cannot be told".into(),
    ));
}

fn fetch(url: &Word, found: &mut Findings) {
    if let Some(path) = url.text.strip_prefix("file://") {
        return found.read(&url.with_text(path));
    }
    // Curl expands braces and brackets by itself.
    if url.as_literal().is_none_or(|url| url.contains(['{', '['])) {
        doubt_host(found);
    }
    let without_scheme = url
        .text
        .split_once("://")
        .map_or(url.text.as_str(), |(_, rest)| rest);
    found
        .effects
        .push(Effect::of_url(&format!("http://{without_scheme}")));
}

pub(super) fn curl(arguments: &Arguments, found: &mut Findings) {
    for url in arguments.words().chain(arguments.values("--url")) {
        fetch(url, found);
    }
    for data in arguments.values("--data --data-binary --data-urlencode --json --form --header -w")
    {
        if let Some((_, path)) = data.text.split_once(['@', '<']) {
            found.read(&data.with_text(path.split(';').next().unwrap_or(path)));
        } else if data.as_literal().is_none() {
            found.read(data);
        }
    }
    if arguments.has("--remote-name") {
        found.write(&Word::computed("$(…)"));
    }
    if arguments.has_unsafe_option || arguments.may_hide_option {
        doubt_host(found);
    }
}

pub(super) fn wget(arguments: &Arguments, found: &mut Findings) {
    arguments.words().for_each(|url| fetch(url, found));
    match arguments.values("--output-document").last() {
        Some(file) if file.text == "-" => {}
        Some(file) => found.write(file),
        None => found.write(&Word::computed("$(…)")),
    }
    if arguments.has_unsafe_option || arguments.may_hide_option {
        doubt_host(found);
    }
}

/// Returns the host in `user@host`, `host:path` or a URL.
fn host_in(address: &str) -> &str {
    let authority = address
        .split_once("://")
        .map_or(address, |(_, rest)| rest)
        .split('/')
        .next()
        .unwrap_or_default();
    let host = authority.rsplit('@').next().unwrap_or_default();
    host.split(':').next().unwrap_or_default()
}

fn is_remote(word: &Word) -> bool {
    word.text
        .split('/')
        .next()
        .is_some_and(|start| start.contains(':'))
}

pub(super) fn connect(arguments: &Arguments, found: &mut Findings) {
    for operand in &arguments.operands {
        found
            .effects
            .push(Effect::of_host(host_in(&operand.word.text)));
        if !operand.may_be_value {
            break;
        }
    }
    if arguments.has_unsafe_option || arguments.may_hide_option {
        doubt_host(found);
    }
}

/// A remote that is given by its name has its address in git's config, which is not read here.
pub(super) fn git_remote(arguments: &Arguments, found: &mut Findings) {
    if let Some(address) = arguments.words().next().filter(|word| is_remote(word)) {
        found.effects.push(Effect::of_host(host_in(&address.text)));
    }
}

pub(super) fn remote_copy(arguments: &Arguments, found: &mut Findings) {
    let last = arguments.operands.len().saturating_sub(1);
    for (position, word) in arguments.words().enumerate() {
        if is_remote(word) {
            found.effects.push(Effect::of_host(host_in(&word.text)));
        } else if position < last {
            let tree = file_commands::following_links();
            found.touch(FileAccess::Read, word, Some(&tree));
        } else {
            found.write(word);
            found.write(&Word::computed("$(…)"));
        }
    }
    let mut options = arguments.options.iter();
    let deletes = options.any(|option| option.name.starts_with("--delete"));
    let is_dry_run = arguments.has("-n --dry-run");
    found.destroys_if(
        deletes && !is_dry_run,
        "deletes the files that its source lacks",
    );
}
