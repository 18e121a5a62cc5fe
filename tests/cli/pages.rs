//! Tests the HTML reports.

use crate::report::{store, two_methods};
use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of};
use crate::triage::{self, QUICKLY};
use crate::web::Browser;

const EXPLAIN: &str = "explain -i crash --execs 1500 --rng-seed 1 --jobs 1";
const MARKUP: &str = "</td><img src=x onerror=alert(1)>";

fn with_markup_in_the_source() -> TestDir {
    let dir = TestDir::empty();
    let source = SOURCE.replace("/* cause */", &format!("/* {MARKUP} */"));
    dir.compile("<b>", &source, "-g");
    dir.write("crash", CRASHING);
    dir
}

fn open(browser: &Browser, dir: &TestDir, line: &str) {
    dir.write("page.html", &dir.succeeds(line).stdout);
    browser.open(&format!("file://{}", dir.path("page.html").display()));
    browser.evaluate("document.querySelectorAll('details').forEach(it => it.open = true)");
    browser.check_looks();
}

#[test]
fn an_explanation_is_one_file_in_which_source_stays_text() {
    let dir = with_markup_in_the_source();
    let page = (dir.succeeds(&format!("{EXPLAIN} --format html --out run -- ./<b> @@"))).stdout;
    assert_eq!(page, dir.read("run/report.html"));
    assert!(page.contains("<h1>SEGV in main</h1>"));
    assert!(page.contains(&format!("&lt;b&gt;.c:{}", line_of("cause"))));
    assert!(page.contains("&lt;img src=x") && !page.contains("<img") && !page.contains("<b>.c"));
    for (_, link) in page
        .match_indices("href=\"")
        .map(|(at, _)| page.split_at(at + 6))
    {
        assert!(link.starts_with('#') || link.starts_with("data:"));
    }
}

#[test]
fn a_page_without_its_sources_still_ranks() {
    let dir = TestDir::with_program();
    std::fs::remove_file(dir.path("prog.c")).unwrap();
    let line = "explain -i crash --fe Stack --format html -- ./prog @@";
    let page = dir.ends(line, 0, &["cannot read"]).stdout;
    assert!(page.contains(&format!("prog.c:{}", line_of("crash"))));
    assert!(page.contains("Cannot read these lines"));
}

#[test]
fn five_hundred_trials_make_a_small_page() {
    let dir = TestDir::empty();
    for target in 0..125 {
        for fe in ["One", "<i>", "Three", "Four"] {
            store(
                &dir,
                fe,
                &format!("target_{target}"),
                &[&(target + 1).to_string()],
            );
        }
    }
    let page = dir.succeeds("report out --format html").stdout;
    assert!(page.contains("All 500 rankings") && !page.contains("<i>"));
    assert!(page.len() < 2_000_000, "{}", page.len());
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_explanation_in_a_browser() {
    let dir = with_markup_in_the_source();
    let browser = Browser::start(&dir);
    open(
        &browser,
        &dir,
        &format!("{EXPLAIN} --format html -- ./<b> @@"),
    );
    let shaded = browser.texts("#source tr[style]");
    assert!(
        shaded.iter().any(|line| line.contains(MARKUP)),
        "{shaded:?}"
    );
    assert!(browser.texts("#crash .focus")[0].contains("*count = 1;"));
    assert!(browser.texts(".values .holds .bad .bar").len() > 1);
    assert!(browser.texts("#causes .steps li:last-child")[0].contains("*count = 1;"));
    assert!(browser.texts("#input .bad mark")[0].starts_with('!'));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_experiment_in_a_browser_sorts_and_switches_times() {
    let dir = two_methods();
    store(&dir, "VulnLocFE", "three", &["10"]);
    dir.write(
        "out/FE/AuroraFE/AFLcem/one/0/100/fe_result.txt",
        "loc_uniq: 7\nloc_dup: 7\n",
    );
    let browser = Browser::start(&dir);
    open(&browser, &dir, "report out --format html");
    let last_column = || browser.texts(".matrix tbody td:last-child");
    assert_eq!(last_column(), ["7", "–", "–"]);
    browser.click("#targets button[data-view='10 s']");
    assert_eq!(last_column(), ["3", "10", "miss"]);
    for order in [["3", "10", "miss"], ["miss", "10", "3"]] {
        browser.click(".matrix thead th:last-child button");
        assert_eq!(last_column(), order);
    }
    let first = "#repeats [data-view='10 s'] figure:first-child";
    let dots = format!("[...document.querySelectorAll(\"{first} circle\")].length");
    assert_eq!(browser.evaluate(&dots), 4, "ranks 1 and 2, and 2 and 3");
    assert_eq!(browser.texts("#time .pooled").len(), 2);
}

#[test]
fn a_triage_keeps_its_page_and_one_for_each_group() {
    let dir = triage::with_findings("", "AB");
    dir.write("found/<i>", "");
    let line = format!("triage found {QUICKLY} --format html --out run -- ./prog @@");
    let page = dir.succeeds(&line).stdout;
    assert_eq!(page, dir.read("run/triage.html"));
    assert!(page.contains("Group 2: ") && !page.contains("Group 3"));
    assert!(page.contains("Merged because") && page.contains("found/&lt;i&gt;"));
    assert!(
        dir.read("run/groups/2/report.html")
            .contains("Likeliest causes")
    );
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn a_triage_in_a_browser() {
    let dir = triage::with_findings("", "AB");
    let browser = Browser::start(&dir);
    open(
        &browser,
        &dir,
        &format!("triage found {QUICKLY} --format html -- ./prog @@"),
    );
    assert_eq!(browser.texts(".groups td.number"), ["6", "6"]);
    browser.click(".groups tr:last-child a");
    assert!(browser.texts("section:has(:target) h2")[0].starts_with("Group 2"));
}
