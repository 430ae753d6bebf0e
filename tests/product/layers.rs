//! Imports go one way, as the tables of `docs/architecture.md` say.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// For each module of a crate, the number of its line in the crate's table.
fn layers(folder: &str) -> BTreeMap<String, usize> {
    let manual = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let (_, section) = manual.split_once(&format!("### `{folder}`\n")).unwrap();
    let table = section.lines().take_while(|line| !line.starts_with('#'));
    let mut layers = BTreeMap::new();
    for (layer, line) in table.filter(|line| line.starts_with("| `")).enumerate() {
        for module in line.split('|').nth(1).unwrap().split_whitespace() {
            layers.insert(module.trim_matches('`').to_string(), layer);
        }
    }
    layers
}

/// The names and signs of some code, without its comments and its unit tests. Each `::` is one token.
fn tokens(code: &str) -> Vec<String> {
    let code = code.split("#[cfg(test)]\nmod").next().unwrap();
    let mut tokens = Vec::new();
    for line in code.lines() {
        let mut line = line.split("//").next().unwrap().replace("::", " :: ");
        for sign in "{}()[]<>,;&!$|=*.?".chars() {
            line = line.replace(sign, &format!(" {sign} "));
        }
        tokens.extend(line.split_whitespace().map(String::from));
    }
    tokens
}

/// The first name of each path in the tree at the front of `tokens`: `a` and `c` of `{a::b, c}`.
fn heads(tokens: &[String]) -> Vec<&str> {
    if tokens[0] != "{" {
        return vec![&tokens[0]];
    }
    let mut heads = Vec::new();
    let mut depth = 0;
    for pair in tokens.windows(2) {
        match &*pair[0] {
            "{" => depth += 1,
            "}" if depth == 1 => break,
            "}" => depth -= 1,
            _ => {}
        }
        if depth == 1 && matches!(&*pair[0], "{" | ",") && pair[1] != "}" {
            heads.push(&*pair[1]);
        }
    }
    heads
}

/// What a file names in the root of its crate, if it lies so many modules below that.
fn names_in_root(code: &str, depth: usize) -> BTreeSet<String> {
    let tokens = tokens(code);
    let by_parents = ["super", "::"].repeat(depth);
    let mut names = BTreeSet::new();
    for start in 0..tokens.len() {
        for prefix in [&["crate", "::"][..], &by_parents] {
            let (front, rest) = tokens[start..].split_at(prefix.len().min(tokens.len() - start));
            if front == prefix {
                names.extend(heads(rest).into_iter().map(String::from));
            }
        }
    }
    names
}

/// The module that each name comes from which the root of a crate exports.
fn homes(root: &str) -> BTreeMap<String, String> {
    let tokens = tokens(root);
    let mut homes = BTreeMap::new();
    for statement in tokens.split(|token| token == ";") {
        let Some(at) = statement.iter().position(|token| token == "use") else { continue };
        let names = &statement[at + 2..];
        for (position, name) in names.iter().enumerate() {
            let is_renamed = names.get(position + 1).is_some_and(|next| next == "as");
            if !is_renamed {
                homes.insert(name.clone(), statement[at + 1].clone());
            }
        }
    }
    homes
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into()))
        }
    }
}

/// Each import that does not go down, and each module that has no layer.
fn violations(folder: &str, layers: &BTreeMap<String, usize>) -> Vec<String> {
    let root = Path::new(ROOT).join(folder);
    let homes = homes(&fs::read_to_string(root.join("lib.rs")).unwrap());
    let mut violations = Vec::new();
    for file in files_under(&root) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let modules: Vec<_> = path.iter().filter(|&name| name != "mod").collect();
        let module = modules[0].to_str().unwrap();
        if matches!(module, "lib" | "main") {
            continue;
        }
        let Some(own_layer) = layers.get(module) else {
            violations.push(format!("{folder}: `{module}` has no layer"));
            continue;
        };
        for name in names_in_root(&fs::read_to_string(&file).unwrap(), modules.len()) {
            let used =
                if layers.contains_key(&name) { &name } else { homes.get(&name).unwrap_or(&name) };
            if used != module && layers.get(used).is_some_and(|layer| layer <= own_layer) {
                violations
                    .push(format!("{folder}/{}.rs uses `{name}` of `{used}`", path.display()));
            }
        }
    }
    violations
}

#[test]
fn each_module_uses_only_those_below_it() {
    let of_crate = |folder| violations(folder, &layers(folder));
    let all = ["src", "planner/src", "aggregators/src"].map(of_crate).concat();
    assert!(all.is_empty(), "{}", all.join("\n"));
}

#[test]
fn an_import_that_goes_up_is_found_through_a_re_export() {
    let mut layers = layers("src");
    layers.insert("job".into(), 0);
    let violations = violations("src", &layers);
    assert!(
        violations.contains(&"src/prepare/setup.rs uses `Job` of `job`".into()),
        "{violations:?}"
    );
}
