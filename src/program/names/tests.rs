//! Checks the names found in small programs against those that their source comments expect.

use std::collections::BTreeSet;

use super::*;
use crate::engine::exec::testing::{Compiled, compile_with, source};

const ASAN: &str = "-fsanitize=address";

fn build(compiler: &str, file: &str, flags: &[&str]) -> (Compiled, Program) {
    let compiled = compile_with(compiler, file, flags);
    let program = Program::load(&compiled.path).unwrap();
    (compiled, program)
}

fn instructions(program: &Program) -> impl Iterator<Item = Address> {
    program.modules()[0].summaries().map(|(address, _)| address)
}

/// Returns every name with its line, prefixed by `if`, `value` or `through` as in the comments.
fn all_names(program: &Program) -> BTreeSet<(u32, String)> {
    let mut names = BTreeSet::new();
    let mut add = |address, what: &str, name: Option<String>| {
        if let (Some(line), Some(name)) = (program.line(address), name) {
            names.insert((line.line, format!("{what} {name}")));
        }
    };
    for &branch in program.branches() {
        add(branch, "if", program.name_condition(branch, true));
        add(branch, "if", program.name_condition(branch, false));
    }
    for &site in program.sites() {
        let name = program.name_value(site).map(|named| named.expression);
        add(site.address, "value", name);
    }
    for access in instructions(program) {
        add(access, "through", program.name_pointer(access));
    }
    names
}

/// Builds `file` with each set of flags, and checks the names that its trailing comments expect. A
/// name marked `~` is not expected with `-O2`, and one marked `^` only then.
fn check(compiler: &str, file: &str, builds: &[&[&str]]) {
    let text = std::fs::read_to_string(source(file)).unwrap();
    let mut mismatches = Vec::new();
    for flags in builds {
        let (_files, program) = build(compiler, file, flags);
        let names = all_names(&program);
        for (number, line) in (1..).zip(text.lines()) {
            let Some((_, comment)) = line.split_once("  // ") else {
                continue;
            };
            let here = names.iter().filter(|(line, _)| *line == number);
            let found: Vec<&String> = here.map(|(_, name)| name).collect();
            let is_found = |wanted: &str| match wanted {
                "nameless" => !found.iter().any(|name| name.starts_with("if ")),
                _ if wanted.contains('~') && flags.contains(&"-O2") => true,
                _ if wanted.contains('^') && !flags.contains(&"-O2") => true,
                _ => found.contains(&&wanted.replace(['~', '^'], "")),
            };
            if !comment.split("; ").all(is_found) {
                mismatches.push(format!("{flags:?}: wanted {comment}, found {found:?}"));
            }
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
}

const LEVELS: [&[&str]; 4] = [&[], &["-O2"], &[ASAN], &["-O2", ASAN]];

#[test]
fn names_c_at_each_level() {
    check("cc", "names.c", &LEVELS);
}

#[test]
fn names_c_however_it_is_linked_and_described() {
    let builds: [&[&str]; 6] = [
        &["-gdwarf-4", "-O2"],
        &["-gdwarf-4", "-fdebug-types-section"],
        &["-gsplit-dwarf", "-O2"],
        &["-gz"],
        &["-fno-pie", "-no-pie", "-O2"],
        &["-fPIC", "-shared"],
    ];
    check("cc", "names.c", &builds);
}

#[test]
#[ignore = "needs clang"]
fn names_c_from_clang() {
    check("clang", "names.c", &LEVELS);
    check("clang", "names.c", &[&["-gdwarf-4", "-O2"]]);
}

#[test]
#[ignore = "needs g++ and clang++"]
fn names_cpp() {
    check("g++", "names.cpp", &LEVELS);
    check("clang++", "names.cpp", &LEVELS);
}

fn on_line_with(program: &Program, text: &str, address: Address) -> bool {
    let source = std::fs::read_to_string(source("names.c")).unwrap();
    let number = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    program.line(address).map(|line| line.line as usize) == Some(number)
}

#[test]
fn names_both_directions_of_a_branch() {
    let (_files, program) = build("cc", "names.c", &[]);
    let is_there = |address| on_line_with(&program, "if (i >= n)", address);
    // Without optimisation, the branch jumps over the body.
    let branch = *program.branches().iter().find(|&&at| is_there(at)).unwrap();
    assert_eq!(program.name_condition(branch, true).unwrap(), "i < n");
    assert_eq!(program.name_condition(branch, false).unwrap(), "i >= n");
}

#[test]
fn names_the_pointer_from_the_sanitizers_report() {
    let (_files, program) = build("cc", "names.c", &[ASAN]);
    let reports = instructions(&program).filter(|&address| {
        program.callee(address) == Some("__asan_report_load4")
            && on_line_with(&program, "if (p->next->x", address)
    });
    let names: Vec<_> = reports.map(|call| program.name_pointer(call)).collect();
    assert_eq!(names, [Some("p->next".into())]);
}

#[test]
fn formats_values_by_their_type() {
    let (_files, program) = build("cc", "names.c", &[]);
    let sites = program.sites().iter();
    let named: Vec<NamedValue> = sites.filter_map(|&site| program.name_value(site)).collect();
    for (expression, value, width, shown) in [
        ("p->next", 0, 8, "NULL"),
        ("p->next", 0x1000, 8, "0x1000"),
        ("p->next->x", 0xffff_ffff, 4, "-1"),
        ("root.size.width", 0xfffe, 4, "-2"),
        ("p->size.depth", 0xfffe, 4, "65534"),
        ("p->token", 7, 4, "TOKEN_END"),
        ("p->token", 5, 4, "5"),
        ("p->done", 1, 1, "true"),
        ("*s", 97, 1, "'a'"),
        ("*s", 0, 4, r"'\0'"),
        ("*s", 0xff, 4, "-1"),
    ] {
        let named = named.iter().find(|named| named.expression == expression);
        assert_eq!(named.expect(expression).show(value, width), shown);
    }
}

#[test]
fn survives_damaged_dwarf() {
    use object::{Object, ObjectSection};
    use rand::{RngExt, SeedableRng};

    let Compiled { folder, path } = compile_with("cc", "names.c", &["-O2"]);
    let intact = std::fs::read(&path).unwrap();
    let file = object::File::parse(&*intact).unwrap();
    let section = file.section_by_name(".debug_info").unwrap();
    let (start, size) = section.file_range().unwrap();
    let mut random = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(1);
    let mut with_names = 0;
    for round in 0..40 {
        let mut bytes = intact.clone();
        for _ in 0..4 {
            bytes[random.random_range(start..start + size) as usize] = random.random();
        }
        let path = folder.path().join(format!("damaged{round}"));
        std::fs::write(&path, bytes).unwrap();
        if let Ok(program) = Program::load(&path) {
            with_names += usize::from(!all_names(&program).is_empty());
        }
    }
    assert!(with_names > 0);
}
