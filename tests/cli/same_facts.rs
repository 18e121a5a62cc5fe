//! Tests that external and library methods are told enough to rank exactly as the built-in ones do.

use std::collections::BTreeMap;
use std::sync::Mutex;

use rcabench::{Analysis, Location, Method};
use serde_json::{Value, json};

use crate::library::example;
use crate::test_dir::TestDir;

const SOURCE: &str = include_str!("../programs/split_lines.c");
/// The seed, another crash, and passing inputs.
const INPUTS: [&str; 6] = ["a5", "b6", "a1", "a3", "b0", "c7"];
const EXPLAIN: &str = "explain --methods-dir methods --corpus corpus --format json";

fn with_corpus() -> TestDir {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, "-g");
    let listed = INPUTS.iter().enumerate().map(|(index, input)| {
        dir.write(&format!("corpus/inputs/{input}"), input);
        json!({"path": input, "time": index, "tag": if index < 2 { "crash" } else { "non_crash" }})
    });
    let index = json!({"seed": INPUTS[0], "max_timeout": 9, "inputs": Vec::from_iter(listed)});
    dir.write("corpus/result.json", &index.to_string());
    dir
}

/// Returns the line, function and score of each ranked line.
fn places(report: &Value) -> Vec<Value> {
    let place = |line: &Value| json!([line["file"], line["line"], line["function"], line["score"]]);
    report["locations"]
        .as_array()
        .unwrap()
        .iter()
        .map(place)
        .collect()
}

fn ranking(dir: &TestDir, method: &str) -> Vec<Value> {
    let found = places(
        &dir.succeeds(&format!("{EXPLAIN} --fe {method} -- ./prog @@"))
            .json(),
    );
    assert!(found.len() > 8, "{found:?}");
    found
}

#[test]
fn a_runner_gets_each_runs_blocks_and_the_order_that_give_ochiais_ranking() {
    let dir = with_corpus();
    let (keys, kept) = ("cli_version: 1.0.0, coverage: true", dir.path("kept"));
    let copy = format!(
        "cp -r \"$spectrum\" \"$coverage\" \"$corpus\" {}",
        kept.display()
    );
    dir.add_method("Copies", keys, &copy);
    dir.write("kept/.keep", "");
    dir.succeeds(&format!(
        "{EXPLAIN} --fe Copies --allow-write kept -- ./prog @@"
    ));
    let spectrum = dir.json("kept/spectrum.json");
    assert_eq!(
        (&spectrum["crashing"], &spectrum["passing"]),
        (&json!(2), &json!(4))
    );
    assert_eq!(spectrum["crash"]["stack"][0]["line"], 21);

    // Each run's own file adds up to the spectrum, and counts the rounds of the loop.
    let list = |value: &Value| value.as_array().unwrap().clone();
    let line = |index: &Value| &spectrum["lines"][index.as_u64().unwrap() as usize];
    let blocks = list(&spectrum["blocks"]);
    let block = |id: &Value| blocks.iter().find(|block| block["id"] == *id).unwrap();
    let mut entered: BTreeMap<String, [u32; 2]> = BTreeMap::new();
    for text in dir.files("kept/coverage").values() {
        let run: Value = serde_json::from_slice(text).unwrap();
        let input = dir.read(&format!(
            "kept/corpus/inputs/{}",
            run["input"].as_str().unwrap()
        ));
        let mut rounds = 0;
        for visits in list(&run["blocks"]) {
            let runs = entered.entry(visits["id"].to_string()).or_default();
            runs[usize::from(run["crashes"] == false)] += 1;
            if line(&block(&visits["id"])["lines"][0])["function"] == "second" {
                rounds = visits["count"].as_u64().unwrap();
            }
        }
        assert_eq!(rounds.to_string(), input[1..]);
    }
    assert_eq!(entered.len(), blocks.len());
    for block in &blocks {
        let summed = json!(entered[&block["id"].to_string()]);
        assert_eq!(summed, json!([block["crashing"], block["passing"]]));
    }

    let order = list(&spectrum["seed_order"]);
    let inlined = order.iter().find(|executed| executed["function"] == "find");
    assert_eq!(inlined.unwrap()["inlined_at"][0]["line"], 21);
    let mut findings = Vec::from_iter(order.iter().map(|executed| {
        let [crashing, passing] = entered[&executed["block"].to_string()].map(f64::from);
        let score = (crashing * crashing / (2.0 * (crashing + passing))).sqrt();
        let (file, line, method) = (&executed["file"], &executed["line"], &executed["function"]);
        (
            score,
            json!({"file": file, "line": line, "method": method, "score": score}),
        )
    }));
    findings.sort_by(|a, b| b.0.total_cmp(&a.0));
    let documents = findings
        .iter()
        .map(|(_, finding)| format!("---\n{finding}\n"));
    dir.write("findings", &String::from_iter(documents));
    let answer = format!("cp {} \"$target\"", dir.path("findings").display());
    dir.add_method("Answers", "cli_version: 1.0.0", &answer);
    assert_eq!(ranking(&dir, "Answers"), ranking(&dir, "Ochiai"));
}

#[test]
#[ignore = "needs Python"]
fn the_bundled_runner_ranks_as_the_built_in_method_given_its_formula() {
    let dir = with_corpus();
    let script = format!(
        "PYTHONPATH='{}/methods/DStar/latest' python3 -B -c 'import DStar, math\n\
         DStar.main(lambda c, p, total: math.sqrt(c * c / max(total * (c + p), 1)))' \
         spectrum \"$spectrum\" target \"$target\" run_info \"$run_info\"",
        env!("CARGO_MANIFEST_DIR")
    );
    dir.add_method("Mine", "cli_version: 1.0.0, spectrum: true", &script);
    assert_eq!(ranking(&dir, "Mine"), ranking(&dir, "Ochiai"));
}

#[test]
fn the_librarys_example_ranks_as_the_built_in_method() {
    let dir = with_corpus();
    dir.add_method("Unused", "cli_version: 1.0.0", "");
    let line = format!("{EXPLAIN} --fe OwnOchiai -- ./prog @@");
    let report = serde_json::from_str(&example(&dir, "add_method", &line)).unwrap();
    assert_eq!(places(&report), ranking(&dir, "Ochiai"));
}

#[test]
fn a_callers_extraction_sees_each_runs_input_counts_and_order() {
    static SEEN: Mutex<BTreeMap<Vec<u8>, u64>> = Mutex::new(BTreeMap::new());
    let dir = with_corpus();
    let explore = Method::augmentation("Listed", "", |explorer| {
        for input in &INPUTS[1..] {
            assert!(explorer.run(input.as_bytes()).unwrap().keep());
        }
        Ok(())
    });
    let rank = Method::extraction("Latest", "", |runs| {
        let mut blocks = BTreeMap::new();
        runs.for_each(|run| {
            drop(blocks.insert(run.input().to_vec(), Vec::from_iter(run.blocks())))
        })?;
        runs.for_each_ordered(|run| {
            let mut visited = Vec::from_iter(run.visits().iter().map(|visits| visits.block()));
            let last_line = |number| {
                runs.block_lines(visited[0])
                    .any(|line| line.number() == number)
            };
            assert!(last_line(if run.crashes() { 21 } else { 24 }));
            visited.sort();
            assert_eq!(visited, blocks[run.input()]);
            let in_loop = run.visits().iter().find(|visits| {
                (runs.block_lines(visits.block())).any(|line| line.function() == "second")
            });
            let rounds = in_loop.map_or(0, |visits| visits.count());
            SEEN.lock().unwrap().insert(run.input().to_vec(), rounds);
        })?;
        let order = runs.seed_order()?.into_iter();
        Ok(order
            .map(|executed| Location::new(executed.line().clone(), 0.0, "ran"))
            .collect())
    });
    let analysis = Analysis::new(dir.path("prog"))
        .args(["@@"])
        .jobs(1)
        .executions(50);
    let lines = |method| {
        let explanation = analysis
            .clone()
            .method(explore)
            .method(method)
            .explain(b"a5")
            .unwrap();
        Vec::from_iter(
            explanation
                .locations()
                .iter()
                .map(|found| found.line().clone()),
        )
    };
    assert_eq!(lines(rank), lines(Method::built_in("Recency").unwrap()));
    let expected = INPUTS.map(|input| (input.as_bytes().to_vec(), input[1..].parse().unwrap()));
    assert_eq!(*SEEN.lock().unwrap(), BTreeMap::from(expected));
}
