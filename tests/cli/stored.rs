//! What version 0.1.0 stored must always open. `tests/stored/` is its output for the toy target,
//! with the machine's paths, kernel and processor replaced. It is never made again.

use std::path::Path;
use std::process::Command;

use crate::review::Site;
use crate::workshop::{SOURCE, Workshop, line_of};

const RANKING: &str = "out/FE/Ochiai/AFLcem/toy/0/20";

fn with_stored() -> Workshop {
    let shop = Workshop::with_target();
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/0.1.0/.");
    let mut copy = Command::new("cp");
    copy.arg("-R").args([stored, shop.path("")]);
    assert!(copy.status().unwrap().success());
    shop
}

#[test]
fn an_older_experiment_is_reported_and_reviewed() {
    let shop = with_stored();
    let rank = &shop.json(&format!("{RANKING}/trial.json"))["metrics"]["loc_uniq"];
    assert!(rank.is_u64());
    let report = shop.succeeds("report out --format csv");
    assert_eq!(report.stderr, "");
    let mut rows = report.stdout.lines().map(|it| it.split(','));
    let column = rows.next().unwrap().position(|it| it == "loc_uniq");
    let mut row = rows.find(|it| it.clone().any(|it| it == "Ochiai")).unwrap();
    assert_eq!(row.nth(column.unwrap()).unwrap(), rank.to_string());
    let page = shop.succeeds("report out --format html").stdout;
    assert!(page.contains("AFLcem+Ochiai"));

    let site = Site::start(&shop, "out");
    let (token, line) = (&site.token, line_of("cause"));
    let path = format!("/finding?token={token}&target=toy&file=rcabench/toy.c&line={line}");
    let page = site.send("GET", &path, "").body;
    assert!(page.contains("AFLcem+Ochiai"), "{page}");
    assert!(page.contains("/* cause */"), "{page}");
}

#[test]
fn an_older_experiment_resumes_and_its_corpus_is_used_whole() {
    let shop = with_stored();
    let before = shop.files("out");
    shop.ends("experiment e.yaml", 0, &["none left to run"]);
    assert_eq!(shop.files("out"), before);

    shop.write(
        "e.yaml",
        &shop
            .read("e.yaml")
            .replace("[Ochiai]", "[Ochiai, VulnLocFE]"),
    );
    shop.succeeds("experiment e.yaml");
    shop.succeeds(
        "run --target_id toy --fe Ochiai --da_output out/DA/AFLcem/toy/0 --fe_output F --time 20",
    );
    let old = shop.json(&format!("{RANKING}/trial.json"));
    for folder in ["F/20", "out/FE/VulnLocFE/AFLcem/toy/0/20"] {
        let new = shop.json(&format!("{folder}/trial.json"));
        for key in ["crashing", "passing"] {
            assert_eq!(new[key], old[key], "{folder} {key}");
        }
    }
}

#[test]
fn an_older_run_of_explain_is_ranked_again_and_checks_a_fix() {
    let shop = with_stored();
    shop.compile("prog", SOURCE, "-g");
    let line = "explain --corpus run --fe Ochiai --format json -- ./prog @@";
    let (new, old) = (shop.succeeds(line).json(), shop.json("run/report.json"));
    for key in ["crashing", "passing"] {
        assert_eq!(new["stats"][key], old["stats"][key], "{key}");
    }
    shop.compile("fixed", &SOURCE.replace("return NULL", "return uses"), "-g");
    shop.succeeds("check-fix run --execs 200 -- ./fixed @@");
}
