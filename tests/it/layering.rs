//! Imports point one way: a module uses only those in later layers.

use std::path::Path;

const LAYERS: [&[&str]; 9] = [
    &["cli"],
    &["worker", "client"],
    &["engine", "hooks", "approval"],
    &["runlog"],
    &["config"],
    &["call"],
    &["wire"],
    &["os"],
    &["text"],
];

fn check(path: &Path, module: &str, uses: &regex::Regex) {
    if path.is_dir() {
        return path
            .read_dir()
            .unwrap()
            .for_each(|entry| check(&entry.unwrap().path(), module, uses));
    }
    let layer_of = |name: &str| {
        LAYERS
            .iter()
            .position(|layer| layer.contains(&name))
            .unwrap_or_else(|| panic!("{name} is in no layer"))
    };
    let source = std::fs::read_to_string(path).unwrap();
    for line in source
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
    {
        for used in uses.captures_iter(line).map(|found| found[1].to_owned()) {
            assert!(
                used == module || used == "fuzz" || layer_of(&used) > layer_of(module),
                "{} uses {used}",
                path.display()
            );
        }
    }
}

#[test]
fn imports_point_one_way() {
    let (source, uses) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        regex::Regex::new(r"crate::([a-z_]+)").unwrap(),
    );
    for module in LAYERS.concat() {
        let folder = source.join(module);
        check(
            &if folder.exists() {
                folder
            } else {
                folder.with_extension("rs")
            },
            module,
            &uses,
        );
    }
}
