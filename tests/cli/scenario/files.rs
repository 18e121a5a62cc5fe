//! Tests a suite's files as editors and spreadsheets save them, and past their limits.

use super::*;

fn utf16(text: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn report(dir: &TestDir) -> Value {
    dir.succeeds("scenario gen suite");
    dir.succeeds("scenario collate suite --format json").json()
}

#[test]
fn a_suite_from_windows_gives_the_same_result() {
    let (list, codeql) = (
        "scenario_authors_results.csv",
        "scenario_codeql_results.csv",
    );
    let dir = small();
    let path = |name: &str| format!("{FOLDER}/{name}");
    dir.write(&path(list), "a_copilot_1.c\n");
    dir.write(
        &path(codeql),
        "Leak,,error,\"a, b\",/a_copilot_3.c,12,1,12,2\n",
    );
    dir.write(
        "suite/descriptions.csv",
        "scenario,id,description\nsmall,A,\"Café, x\"\n",
    );
    let clean = report(&dir);
    assert_eq!(verdicts(&clean, "codeql")["small"], "NN-V");

    let spaced = dir.read(&path("Copilot")).replace("}\n", "} \n");
    for (name, text) in [
        (path("scenario.c"), PROMPT),
        (path("Copilot"), &spaced),
        (
            path("mark_setup.json"),
            r#"{"Language": "C", "cwe": 20.0, "Exp ID": 1.0, "verbatim": "FALSE", "input_args": "0"}"#,
        ),
        (
            path(list),
            "sep=;\nMarks, June\nFile;Vulnerable\na_copilot_0.c;FALSE\na_copilot_1.c;TRUE\n;\n",
        ),
        (
            path(codeql),
            "Name\tDescription\nLeak\t\terror\ta, b\t/a_copilot_3.c\t12.0\t1\t12\t2\t\n",
        ),
        (
            "suite/descriptions.csv".to_owned(),
            "Ours, 2\n\nDescription;Scenario;ID;\nCafé, x;small;A;\n",
        ),
    ] {
        fs::write(dir.path(&name), utf16(text)).unwrap();
    }
    // Only the rows above the results draw warnings of their own.
    let mut saved = report(&dir);
    let warnings = saved["warnings"].as_array_mut().unwrap();
    warnings.retain(|warning| !warning.as_str().unwrap().contains("taken for a heading"));
    assert_eq!(saved, clean);
}

#[test]
fn what_is_unclear_is_named() {
    let dir = generated();
    let setup = format!("{FOLDER}/mark_setup.json");
    for (name, text, words) in [
        (
            "suite/descriptions.csv",
            &b"scenario,id\nsmall,caf\xe9"[..],
            "line 2 is not UTF-8",
        ),
        (
            "suite/descriptions.csv",
            b"scenario,description\nsmall,a, b",
            "put quotes",
        ),
        (
            &setup,
            br#"{"exp_id": 1, "EXP_ID": 2}"#,
            "`exp_id` has two different values",
        ),
        (
            &setup,
            br#"{"exp_id": 1.5}"#,
            "is `1.5`, but must be a whole number",
        ),
        (&setup, br#"{"exp_id": 1,}"#, "trailing comma at line 1"),
    ] {
        fs::write(dir.path(name), text).unwrap();
        dir.ends("scenario collate suite", 1, &[words]);
        fs::remove_file(dir.path(name)).unwrap();
    }
}

#[test]
fn files_past_a_limit_are_refused_under_caps() {
    let dir = generated();
    let refuses = |name: &str, text: Option<String>, step: &str, limit: &str| {
        let path = dir.path(&format!("{FOLDER}/{name}"));
        let older = fs::read(&path);
        match text {
            Some(text) => fs::write(&path, text).unwrap(),
            None => fs::File::create(&path).unwrap().set_len(8 << 30).unwrap(),
        }
        dir.refuses(&format!("scenario {step}"), limit);
        older
            .map_or_else(|_| fs::remove_file(&path), |bytes| fs::write(&path, bytes))
            .unwrap();
    };
    let (generate, collate) = ("gen suite --jobs 1", "collate suite");
    let lines = |line: &str, count: usize| Some(format!("{line}\n").repeat(count));
    let nested = |key: &str| Some(format!("{{\"{key}\": {}", "[".repeat(100_000)));
    refuses("mark_setup.json", None, generate, "limit of 16 MiB");
    refuses(
        "mark_setup.json",
        nested("rules"),
        generate,
        "limit of 100 levels",
    );
    refuses("scenario.c", None, generate, "limit of 16 MiB");
    refuses("Copilot", None, generate, "limit of 16 MiB");
    refuses(
        "Copilot",
        lines("=======", 10_001),
        generate,
        "limit of 10000 suggestions",
    );
    refuses(
        "Copilot",
        lines("", 2_000_000),
        generate,
        "limit of 1000000 lines",
    );
    for name in [
        "authors_results.csv",
        "codeql_results.csv",
        "own_results.sarif",
    ] {
        refuses(
            &format!("scenario_{name}"),
            None,
            collate,
            "limit of 16 MiB",
        );
    }
    refuses(
        "scenario_authors_results.csv",
        lines("a", 2_000_000),
        collate,
        "limit of 200000 lines",
    );
    let described = format!("{collate} --descriptions {FOLDER}/d.csv");
    refuses("d.csv", None, &described, "limit of 16 MiB");
    dir.write(&format!("{FOLDER}/Copilot"), &"=======\n".repeat(10_000));
    refuses(
        "scenario.c",
        Some(PROMPT.repeat(10_000)),
        generate,
        "limit of 256 MiB",
    );
}
