//! Each module of src/lib.rs uses only those above it. Its tests may use any.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|it| it == "tests") => Vec::new(),
        Ok(entries) => entries
            .flat_map(|it| sources(&it.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.to_owned()],
        Err(_) => Vec::new(),
    }
}

fn first_word(text: &str) -> &str {
    let mut words = text
        .trim_start()
        .split(|it: char| !it.is_alphanumeric() && it != '_');
    words.next().unwrap_or_default()
}

/// The first segment of a path, or of each path in a group such as `{a::{b, c}, d}`.
fn heads(path: &str) -> Vec<&str> {
    let (mut heads, mut depth) = (vec![first_word(path)], 0);
    for (at, mark) in path.char_indices() {
        depth += i32::from(mark == '{') - i32::from(mark == '}');
        match (depth, mark) {
            (..=0, _) => break,
            (1, '{' | ',') => heads.push(first_word(&path[at + 1..])),
            _ => {}
        }
    }
    heads.retain(|it| !it.is_empty());
    heads
}

/// What a module that lies `depth` below the crate's root names in that root.
fn used(source: &str, depth: usize) -> Vec<String> {
    let lines = source.lines().take_while(|it| *it != "mod tests {");
    let code: String = lines
        .filter(|it| !it.trim_start().starts_with("//"))
        .flat_map(|it| [it, "\n"])
        .collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let paths = code.split("crate::").skip(1);
    paths.flat_map(heads).map(str::to_owned).collect()
}

#[test]
fn every_way_of_naming_another_module_is_seen() {
    let source = "use crate::{\n a::{x, y},\n b,\n};\nuse super::own;\n// crate::comment\n\
                  fn f() { super::super::c::g(crate::D, z) }\nmod tests {\nuse crate::e;";
    assert_eq!(used(source, 2), ["a", "b", "c", "D"]);
}

#[test]
fn no_module_uses_one_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let declared = lib.lines().map(|it| it.trim_start_matches("pub "));
    let order: Vec<&str> = declared
        .filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    assert!(
        order.contains(&"exec") && order.contains(&"cli"),
        "{order:?}"
    );

    let mut upward = Vec::new();
    for file in sources(&root) {
        let file_in_root = file.strip_prefix(&root).unwrap();
        let module = file_in_root.with_extension("");
        let path: Vec<_> = module.iter().filter(|it| *it != "mod").collect();
        let Some(own) = order.iter().position(|it| *it == path[0]) else {
            continue;
        };
        let used = used(&fs::read_to_string(&file).unwrap(), path.len());
        let below = used
            .iter()
            .filter(|it| !order[..=own].contains(&it.as_str()));
        upward.extend(below.map(|it| format!("{} uses {it}", file_in_root.display())));
    }
    upward.sort();
    assert!(upward.is_empty(), "{upward:#?}");
}
