//! The rules of docs/architecture.md that can be checked on the source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;
use syn::visit::{self, Visit};

/// A module uses only those in later layers.
const LAYERS: [&[&str]; 14] = [
    &["cli"],
    &["front", "client"],
    &["session"],
    &["gate"],
    &["engine", "hooks", "approval"],
    &["exec"],
    &["sandbox", "checkpoint", "otlp", "worktree"],
    &["policy"],
    &["runlog"],
    &["config"],
    &["call"],
    &["wire", "secrets"],
    &["os"],
    &["text", "diff"],
];

/// The path of a module from the crate's root, such as `["gate", "link"]`.
type Module = Vec<String>;

/// Reads every file of the library, without its tests.
fn sources() -> BTreeMap<Module, String> {
    fn collect(folder: &Path, parent: &Module, found: &mut BTreeMap<Module, String>) {
        for entry in folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_str().unwrap();
            let mut module = parent.clone();
            if name != "mod" {
                module.push(name.into());
            }
            if path.is_dir() && name != "tests" {
                collect(&path, &module, found);
            } else if path.extension().is_some_and(|own| own == "rs")
                && !name.ends_with("tests")
                && !["lib", "main", "fuzz", "fuzz_target"].contains(&name)
            {
                let text = std::fs::read_to_string(&path).unwrap();
                found.insert(
                    module,
                    text.split("#[cfg(test)]\nmod tests {")
                        .next()
                        .unwrap()
                        .into(),
                );
            }
        }
    }
    let mut found = BTreeMap::new();
    collect(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        &Module::new(),
        &mut found,
    );
    found
}

/// Collects the paths in `use` items and in code.
#[derive(Default)]
struct Paths(Vec<Vec<String>>);

impl Paths {
    fn add_tree(&mut self, mut prefix: Vec<String>, tree: &syn::UseTree) {
        match tree {
            syn::UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_tree(prefix, &path.tree);
            }
            syn::UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|item| self.add_tree(prefix.clone(), item));
            }
            syn::UseTree::Name(name) => prefix.push(name.ident.to_string()),
            syn::UseTree::Rename(rename) => prefix.push(rename.ident.to_string()),
            syn::UseTree::Glob(_) => {}
        }
        self.0.push(prefix);
    }
}

impl Visit<'_> for Paths {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_tree(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.0.push(
                path.segments
                    .iter()
                    .map(|segment| segment.ident.to_string())
                    .collect(),
            );
        }
        visit::visit_path(self, path);
    }

    /// The parser does not look into a macro's arguments, so they are searched as text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        for word in text.split(|letter: char| !letter.is_alphanumeric() && !"_:".contains(letter)) {
            if word.starts_with("crate::") || word.starts_with("super::") {
                self.0.push(word.split("::").map(str::to_owned).collect());
            }
        }
    }

    /// `pub(in crate::cli)` imports nothing.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}

/// Lists the other files that `module` names. The empty path stands for the crate's root.
fn imports(module: &Module, text: &str, files: &BTreeMap<Module, String>) -> BTreeSet<Module> {
    let mut paths = Paths::default();
    paths.visit_file(&syn::parse_file(text).unwrap());
    let mut imported = BTreeSet::new();
    for path in paths.0 {
        let mut target = module.clone();
        for segment in path {
            match segment.as_str() {
                "crate" => target.clear(),
                "super" => drop(target.pop()),
                "self" => {}
                _ if files.contains_key(&[target.clone(), vec![segment.clone()]].concat()) => {
                    target.push(segment)
                }
                _ => break,
            }
        }
        imported.insert(target);
    }
    imported.remove(module);
    imported
}

fn import_graph() -> BTreeMap<Module, BTreeSet<Module>> {
    let files = sources();
    files
        .iter()
        .map(|(module, text)| (module.clone(), imports(module, text, &files)))
        .collect()
}

fn layer_of(module: &Module) -> usize {
    let top = module
        .first()
        .expect("nothing may import from the crate's root");
    let layer = LAYERS
        .iter()
        .position(|layer| layer.contains(&top.as_str()));
    layer.unwrap_or_else(|| panic!("{top} is in no layer"))
}

/// Lists the lines of code in which `pattern` is found, outside the `exempt` top-level modules.
fn lines_matching(pattern: &str, exempt: &[&str]) -> Vec<String> {
    let pattern = Regex::new(pattern).unwrap();
    let mut found = Vec::new();
    for (module, text) in sources() {
        let code = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.starts_with("//"));
        for line in
            code.filter(|line| pattern.is_match(line) && !exempt.contains(&module[0].as_str()))
        {
            found.push(format!("{}: {line}", module.join("/")));
        }
    }
    found
}

#[test]
fn every_form_of_import_is_seen() {
    let module = |path: &str| -> Module { path.split("::").map(str::to_owned).collect() };
    let text = "use crate::{cli::run::Args, gate::{self, link::OwnerLink as Link}, Daemon};
        use super::line::*;
        fn f() { crate::os::clock::now(); println!(\"{}\", crate::text::clip()); }";
    let mut expected: BTreeSet<_> = [
        "cli::run",
        "gate",
        "gate::link",
        "wire::line",
        "os::clock",
        "text",
    ]
    .map(module)
    .into();
    expected.insert(Module::new());
    assert_eq!(imports(&module("wire::hook"), text, &sources()), expected);
}

#[test]
fn imports_point_one_way() {
    for (module, imported) in import_graph() {
        for other in imported {
            assert!(
                layer_of(&other) > layer_of(&module) || other[0] == module[0],
                "{module:?} uses {other:?}"
            );
        }
    }
}

#[test]
fn no_files_import_each_other() {
    // Files that import nothing, or that nothing imports, are taken away until only cycles are left.
    let mut graph = import_graph();
    loop {
        let remaining: BTreeSet<_> = graph.keys().cloned().collect();
        let used: BTreeSet<_> = graph.values().flatten().cloned().collect();
        graph.retain(|module, imported| used.contains(module) && !imported.is_disjoint(&remaining));
        if graph.len() == remaining.len() {
            break;
        }
    }
    let in_cycles: Vec<_> = graph.keys().map(|module| module.join("/")).collect();
    assert!(in_cycles.is_empty(), "there is a cycle among {in_cycles:?}");
}

#[test]
fn only_the_lowest_layers_and_the_engines_index_json_by_a_string() {
    let indexing = r#"[\w)\]?]\["|\.(get|get_mut|pointer|pointer_mut|contains_key|remove)\("|\.field\("|\bstr_of\("#;
    assert_eq!(
        lines_matching(indexing, &["engine", "call", "wire"]),
        [""; 0]
    );
}

#[test]
fn nothing_above_the_engines_tests_which_engine_it_has() {
    let naming_an_engine = concat!(
        r"(EngineKind|PathStyle)::(Kimi|Script)|::KIMI_C(LI|ODE)\b|",
        r#""(kimi-cli|kimi-code|script)"|(traits|engine)(\(\))?\.name [!=]="#
    );
    assert_eq!(
        lines_matching(naming_an_engine, &["engine", "call"]),
        [""; 0]
    );
}
