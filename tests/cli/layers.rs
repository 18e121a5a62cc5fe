//! Each module of src/lib.rs uses only those above it, and only the command line uses the
//! benchmark or the scenarios. A module's tests may use any.

use std::fs;
use std::path::{Path, PathBuf};

/// The modules on which the product does not stand, and the only ones that may use them.
const BENCHMARKS: [&str; 2] = ["bench", "scenario"];
const COMMAND_LINE: [&str; 3] = ["cli", "doctor", "fuzzing"];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        _ if path.file_stem().is_some_and(|stem| stem == "tests") => Vec::new(),
        Ok(entries) => entries
            .flat_map(|entry| sources(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => {
            vec![path.to_owned()]
        }
        Err(_) => Vec::new(),
    }
}

fn first_word(text: &str) -> &str {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    text.trim_start()
        .split(is_separator)
        .next()
        .unwrap_or_default()
}

/// Returns the first segment of a path, or of each path in a group such as `{a::{b, c}, d}`.
fn first_segments(path: &str) -> Vec<&str> {
    let (mut segments, mut depth) = (vec![first_word(path)], 0);
    for (index, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (..=0, _) => break,
            (1, '{' | ',') => segments.push(first_word(&path[index + 1..])),
            _ => {}
        }
    }
    segments.retain(|segment| !segment.is_empty());
    segments
}

/// Returns what a module that lies `depth` below the crate's root names in that root.
fn used(source: &str, depth: usize) -> Vec<String> {
    let lines = source.lines().take_while(|line| *line != "mod tests {");
    let code: String = lines
        .filter(|line| !line.trim_start().starts_with("//"))
        .flat_map(|line| [line, "\n"])
        .collect();
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let paths = code.split("crate::").skip(1);
    paths.flat_map(first_segments).map(str::to_owned).collect()
}

fn is_allowed(order: &[&str], user: &str, used: &str) -> bool {
    let position = |name| order.iter().position(|&module| module == name);
    let is_above = position(used).is_some() && position(used) <= position(user);
    is_above && (user == used || !BENCHMARKS.contains(&used) || COMMAND_LINE.contains(&user))
}

#[test]
fn every_way_of_naming_another_module_is_seen() {
    let source = "use crate::{\n a::{x, y},\n b,\n};\nuse super::own;\n// crate::comment\n\
                  fn f() { super::super::c::g(crate::D, z) }\nmod tests {\nuse crate::e;";
    assert_eq!(used(source, 2), ["a", "b", "c", "D"]);
}

#[test]
fn the_benchmark_is_out_of_bounds_even_from_below_it() {
    let order = ["base", "bench", "api", "cli"];
    let uses = [
        ("api", "base"),
        ("cli", "bench"),
        ("api", "bench"),
        ("base", "api"),
    ];
    let allowed = uses.map(|(user, used)| is_allowed(&order, user, used));
    assert_eq!(allowed, [true, true, false, false]);
}

#[test]
fn every_module_uses_only_those_that_it_may() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = fs::read_to_string(root.join("lib.rs")).unwrap();
    let declared = lib.lines().map(|line| line.trim_start_matches("pub "));
    let order: Vec<&str> = declared
        .filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'))
        .collect();
    let mut named = BENCHMARKS.iter().chain(&COMMAND_LINE);
    assert!(named.all(|name| order.contains(name)), "{order:?}");

    let mut forbidden = Vec::new();
    for file in sources(&root) {
        let file_in_root = file.strip_prefix(&root).unwrap();
        let module = file_in_root.with_extension("");
        let path: Vec<_> = module.iter().filter(|part| *part != "mod").collect();
        let Some(user) = order.iter().find(|&&name| name == path[0]) else {
            continue;
        };
        let mut used = used(&fs::read_to_string(&file).unwrap(), path.len());
        used.retain(|used| !is_allowed(&order, user, used));
        forbidden.extend(
            used.iter()
                .map(|used| format!("{} uses {used}", file_in_root.display())),
        );
    }
    forbidden.sort();
    assert!(forbidden.is_empty(), "{forbidden:#?}");
}
