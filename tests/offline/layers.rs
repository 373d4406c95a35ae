//! The source tree has no import cycle: in every folder, the modules can be read in some order.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use regex::Regex;

type Module = Vec<String>;

/// Each module's text, without its tests and comments.
fn read_modules(folder: &Path, parent: &Module, modules: &mut BTreeMap<Module, String>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let mut module = parent.clone();
        match name {
            "tests" | "testing" | "simulation" | "main" => continue,
            "mod" | "lib" => {}
            _ => module.push(name.to_owned()),
        }
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(&path).unwrap();
            let lines = text.lines().take_while(|line| !line.ends_with("mod tests {"));
            let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
            modules.insert(module, code.join("\n"));
        }
    }
}

/// The paths that a module names, from the crate's root.
fn paths_in(module: &Module, text: &str, pattern: &Regex) -> Vec<Module> {
    let mut paths = Vec::new();
    for found in pattern.captures_iter(text) {
        let mut prefix = module.clone();
        for part in found[1].split_terminator("::") {
            match part {
                "crate" => prefix.clear(),
                "super" => _ = prefix.pop(),
                "self" => {}
                name => prefix.push(name.to_owned()),
            }
        }
        for name in
            found[2].split([',', '{', '}']).filter_map(|item| item.split_whitespace().next())
        {
            paths.push([&prefix[..], &[name.to_owned()]].concat());
        }
    }
    paths
}

#[test]
fn no_modules_import_each_other() {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &Vec::new(), &mut modules);
    let pattern = Regex::new(r"\b((?:crate|super|self)::(?:\w+::)*)(\{[^}]*\}|\w+)").unwrap();
    let named: BTreeMap<_, _> =
        modules.iter().map(|(module, text)| (module, paths_in(module, text, &pattern))).collect();

    // An import counts between the two siblings under which its ends lie.
    let mut imports = BTreeSet::new();
    for (module, paths) in &named {
        for path in paths {
            // A name that a folder passes on from one of its files stands for that file.
            let (name, folder) = path.split_last().unwrap();
            let mut passed_on = named.get(&folder.to_vec()).into_iter().flatten();
            let path = passed_on
                .find(|own| own.last() == Some(name) && own.starts_with(folder))
                .unwrap_or(path);
            let shared = module.iter().zip(path).take_while(|(own, other)| own == other).count();
            if let (Some(from), Some(to)) = (module.get(..=shared), path.get(..=shared))
                && modules.contains_key(to)
            {
                imports.insert((from.join("::"), to.join("::")));
            }
        }
    }
    assert!(imports.contains(&("engine".into(), "mirror".into())));

    // An import is on no cycle if nothing leads to its start, or nothing goes on from its end.
    let mut count = usize::MAX;
    while imports.len() < count {
        count = imports.len();
        let (importers, imported): (BTreeSet<_>, BTreeSet<_>) = imports.iter().cloned().unzip();
        imports.retain(|(from, to)| imported.contains(from) && importers.contains(to));
    }
    assert!(imports.is_empty(), "these imports form cycles: {imports:#?}");
}
