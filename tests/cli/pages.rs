//! Tests the HTML reports.

use serde_json::json;

use crate::report::{store, two_methods};
use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of, wait_until};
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
    browser.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)");
    browser.check_looks();
    let dead = "[...document.querySelectorAll('a[href^=\"#\"]')].map(link => link.hash)
                    .filter(hash => !document.getElementById(hash.slice(1)))";
    assert_eq!(browser.evaluate(dead), json!([]));
}

/// Checks that each `FILE:LINE` on the page is a link to the listing's row of that number.
fn check_places_are_links(browser: &Browser) {
    let faults = r"(() => {
        const [faults, texts] = [[], document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT)];
        for (let text; text = texts.nextNode();) {
            const place = text.data.match(/\.c:(\d+)/), link = text.parentElement.closest('a');
            if (!place || text.parentElement.closest('script')) continue;
            const row = link && document.getElementById(link.hash.slice(1));
            if (row?.cells[1].textContent != place[1]) faults.push(text.data);
        }
        return faults;
    })()";
    assert_eq!(browser.evaluate(faults), json!([]));
    assert!(browser.texts("a.line").len() > 10);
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
    assert!(browser.texts("#failure .focus")[0].contains("*count = 1;"));
    assert!(browser.texts(".values .holds .bad .bar").len() > 1);
    assert!(browser.texts("#causes .steps li:last-child")[0].contains("*count = 1;"));
    assert!(browser.texts("#input .bad .tested")[0].starts_with('!'));
    assert!(!browser.texts("#input mark").is_empty());

    check_places_are_links(&browser);
    let link = "#failure .stack a";
    browser.evaluate(&format!(
        "document.querySelector('{link}').scrollIntoView({{ block: 'center' }})"
    ));
    let before = browser.evaluate("scrollY");
    browser.click(link);
    assert!(browser.texts("#source :target")[0].contains("*count = 1;"));
    assert_ne!(browser.evaluate("scrollY"), before);
    browser.back();
    wait_until("Back has returned", || {
        browser.evaluate("scrollY") == before
    });
}

const OVERFLOW: &str = "#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv) {
  unsigned char head[2] = {0};
  fread(head, 1, 2, fopen(argv[1], \"r\"));
  char *block = malloc(16);
  int index = head[1];
\t\t\t\t\t\t\t\t\t\tblock[index] = 1; /* deep, and longer than the screen of any phone is wide */
  return 0;
}
";

fn with_an_overflow(input: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.compile(
        "prog",
        OVERFLOW,
        "-g -fsanitize=address -Wno-unused-parameter",
    );
    dir.write("crash.tar.gz", input);
    dir
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn an_overflow_is_drawn_down_to_its_input_byte() {
    let dir = with_an_overflow("a\x14");
    let browser = Browser::start(&dir);
    open(
        &browser,
        &dir,
        "explain -i crash.tar.gz --execs 300 --format html -- ./prog @@",
    );
    assert_eq!(
        browser.texts(".access > div"),
        ["write of 1 byte", "block, 16 bytes", "0", "16", "2021"]
    );
    let left = |part| browser.evaluate(&format!("document.querySelector('.{part}').offsetLeft"));
    assert!(left("touched").as_u64() > left("object").as_u64());
    assert_eq!(browser.texts(".operands .bytes :is(small, b)"), ["1", "14"]);
}

#[test]
fn every_accepted_line_is_badged_and_a_saved_input_keeps_its_suffix() {
    let dir = with_an_overflow("a\x14");
    dir.write("truth", "prog.c:7\nprog.c:8\n");
    let line = "explain -i crash.tar.gz --execs 300 --truth truth --format html";
    let page = dir.succeeds(&format!("{line} -- ./prog @@")).stdout;
    let summaries = page
        .split("<summary>")
        .filter_map(|rest| rest.split_once("</summary>"));
    assert_eq!(
        summaries
            .filter(|(summary, _)| summary.contains("known cause"))
            .count(),
        2
    );
    assert!(page.contains("download=\"failing.gz\"") && page.contains("\"passing.gz\""));
}

#[test]
fn an_input_that_is_too_large_to_show_is_mentioned() {
    let dir = with_an_overflow(&"\x14".repeat(70_000));
    for format in ["text", "html"] {
        let line = format!("explain -i crash.tar.gz --fe Stack --format {format} -- ./prog @@");
        assert!(
            dir.succeeds(&line)
                .stdout
                .contains("has 70000 bytes and is not shown")
        );
    }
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
    browser.click("#targets button[data-view='100 s']");
    assert_eq!(
        browser.texts(".matrix [aria-sort]").len(),
        0,
        "this time lacks that method"
    );
    browser.click(".matrix:not([hidden] *) thead th:first-child button");
    browser.click(".matrix:not([hidden] *) thead th:first-child button");
    browser.click("#targets button[data-view='10 s']");
    assert_eq!(browser.texts(".matrix tbody th"), ["two", "three", "one"]);
    browser.click("#summary [data-view='10 s'] th.highest-first button");
    assert_eq!(
        browser.texts("#summary td[data-label='top-1']"),
        ["33%", "0%"]
    );
    assert!(browser.texts(".winner")[0].starts_with("AFLcem+AuroraFE is best, but not signif"));
    let first = "#repeats [data-view='10 s'] figure:first-child";
    let dots = format!("[...document.querySelectorAll(\"{first} circle\")].length");
    assert_eq!(browser.evaluate(&dots), 4, "ranks 1 and 2, and 2 and 3");
    assert_eq!(browser.texts("#time .pooled").len(), 2);
}

#[test]
fn the_page_says_whether_a_method_is_best() {
    for (ranks, finding) in [
        (["1"; 8], "No method is best."),
        (
            ["1", "1", "1", "1", "1", "1", "1", "2"],
            "AFLcem+One is best, but not significantly so.",
        ),
        (["5"; 8], "AFLcem+One is best, and significantly so."),
    ] {
        let dir = TestDir::empty();
        store(&dir, "One", "target", &["1"; 8]);
        store(&dir, "Another", "target", &ranks);
        assert!(
            dir.succeeds("report out --format html")
                .stdout
                .contains(finding),
            "{finding}"
        );
    }
}

#[test]
fn a_method_that_lost_to_a_rival_or_never_met_one_is_not_significantly_best() {
    let page = |results: &[(&str, &str, &str)]| {
        let dir = TestDir::empty();
        for (method, target, rank) in results {
            store(&dir, method, target, &[*rank; 8]);
        }
        dir.succeeds("report out --format html").stdout
    };
    let chain = page(&[
        ("A", "x", "1"),
        ("B", "x", "2"),
        ("B", "y", "1"),
        ("C", "y", "2"),
    ]);
    assert!(chain.contains("AFLcem+A is best, but not"), "{chain}");
    assert!(
        chain.contains("It shares no target with AFLcem+C."),
        "{chain}"
    );

    let mut ring = vec![
        ("A", "x", "2"),
        ("B", "x", "1"),
        ("B", "z", "2"),
        ("C", "z", "1"),
    ];
    ring.extend([("A", "y", "1"), ("C", "y", "2"), ("D", "y", "2")]);
    let ring = page(&ring);
    assert!(
        ring.contains("It ranks worse than AFLcem+B (p: &lt;0.001)."),
        "{ring}"
    );
}

#[test]
fn a_triage_keeps_its_page_and_one_for_each_group() {
    let dir = triage::with_findings("", "AB");
    dir.write("found/<i>", "");
    let line = format!("triage found {QUICKLY} --format html --out run -- ./prog @@");
    let page = dir.succeeds(&line).stdout;
    // The stored page links to the groups' reports in a way that survives moving the folder.
    let folder = format!(
        "file://{}/",
        dir.path("run").canonicalize().unwrap().display()
    );
    assert!(page.contains(&format!("{folder}groups/2/report.html")));
    assert_eq!(page.replace(&folder, ""), dir.read("run/triage.html"));
    assert!(page.contains("download=\"group-2-failing\""));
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
        &format!("triage found {QUICKLY} --format html --out run -- ./prog @@"),
    );
    check_places_are_links(&browser);
    assert_eq!(browser.texts(".groups td.number"), ["6", "6"]);
    browser.click(".groups tr:last-child th a");
    assert!(browser.texts("section:has(:target) h2")[0].starts_with("Group 2"));
    browser.click("#group-2 a");
    assert_eq!(browser.texts(":target h2"), ["Groups"]);
    browser.follow("#group-2 a:last-child");
    assert_eq!(browser.texts("#causes h2"), ["Likeliest causes"]);
}
