//! Tests `review`: its guards, what it saves, and the figures that `report` computes from that.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::test_dir::{Running, SOURCE, TestDir, line_of};
use crate::web::{Browser, Reply, request};

const PICTURE: &str = "<svg xmlns='http://www.w3.org/2000/svg' width='40' height='20'>\
                       <script>document.title = 'ran'</script></svg>";

pub struct ReviewServer {
    running: Running,
    address: String,
    port: u16,
    pub token: String,
}

impl ReviewServer {
    pub fn start(dir: &TestDir, arguments: &str) -> Self {
        let mut running = dir.start(&format!("review {arguments}"));
        let address = running.first_line();
        let parts = address.strip_prefix("http://127.0.0.1:");
        let (port, token) = (parts.and_then(|address| address.split_once("/?token=")))
            .unwrap_or_else(|| panic!("{address:?}\n{}", dir.read("stderr")));
        Self {
            running,
            port: port.parse().unwrap(),
            token: token.to_owned(),
            address,
        }
    }

    fn finding(&self, line: usize) -> String {
        let token = &self.token;
        format!("/finding?token={token}&target=toy&file=toy.c&line={line}")
    }

    pub fn send(&self, method: &str, path: &str, form: &str) -> Reply {
        let head = format!("{method} {path} HTTP/1.1\nHost: localhost:{}", self.port);
        request(self.port, &head, form)
    }

    #[track_caller]
    fn answer(&self, line: usize, form: &str) {
        let reply = self.send("POST", &self.finding(line), form);
        assert_eq!(reply.status, 303, "{}", reply.body);
    }
}

/// Writes a ranking of lines of `toy.c`, as a method with fields of its own would.
fn store(dir: &TestDir, out: &str, fe: &str, repeat: u32, lines: &[usize]) {
    let write = |name: &str, content: Value| {
        let path = format!("{out}/FE/{fe}/AFLcem/toy/{repeat}/10/{name}");
        dir.write(&path, &content.to_string());
    };
    let fields = json!([
        ["pattern", "a <b>check</b> is missing"],
        ["graph", "digraph {}"]
    ]);
    let suspect = |line| json!([[0, line, 1], 0.5, [2], [], fields, [["graph", PICTURE]]]);
    let suspects: Vec<_> = lines.iter().map(suspect).collect();
    let strings = ["toy.c", "find", "it looks odd"];
    write(
        "ranking.json",
        json!({ "schema": 1, "strings": strings, "suspects": suspects }),
    );
    let trial = json!({
        "schema": 1, "exp_name": "test", "target": "toy", "seed": "default", "repeat": repeat,
        "da": "AFLcem", "fe": fe, "time": 10, "metrics": {}, "baselines": {},
    });
    write("trial.json", trial);
    write("fe_result.txt", json!(""));
}

/// Creates results with five findings, of which the first is the known cause.
fn results() -> TestDir {
    let dir = TestDir::with_target();
    assert_eq!(line_of("cause"), 8);
    dir.write("toy.c", SOURCE);
    store(&dir, "out", "One", 0, &[8, 9, 10]);
    store(&dir, "out", "Two", 0, &[17, 8]);
    store(&dir, "out", "Two", 1, &[17, 18]);
    dir
}

fn review(dir: &TestDir, folders: &str) -> Value {
    let report = dir.succeeds(&format!("report {folders} --format json"));
    report.json()["review"].take()
}

#[test]
fn verdicts_become_precision_recall_and_kappa() {
    let dir = results();
    dir.ends(
        "report out --table review",
        1,
        &["no verdicts", "rcabench review"],
    );
    let site = ReviewServer::start(&dir, "out");
    for (line, ann, bo) in [
        (8, "yes", "yes"),
        (9, "yes", "no"),
        (10, "no", "unsure"),
        (17, "no", "no"),
        (18, "no", "no"),
    ] {
        site.answer(line, &format!("reviewer=Ann&answer={ann}"));
        site.answer(line, &format!("reviewer=Bo&answer={bo}"));
    }
    let before = review(&dir, "out");
    let one = json!({
        "time": 10, "method": "AFLcem+One", "trials": 1, "findings": 3, "confirmed": 1,
        "rejected": 0, "disputed": 1, "open": 1, "precision": 1.0, "recall": 1.0,
    });
    assert_eq!(before["methods"][0], one);
    let two = &before["methods"][1];
    assert_eq!(
        (&two["precision"], &two["recall"]),
        (&json!(0.25), &json!(0.5))
    );
    // They agree on 3/4, and chance gives 2/4 * 1/4 + 2/4 * 3/4.
    let pair = json!([{ "a": "Ann", "b": "Bo", "findings": 4, "agreed": 3, "kappa": 0.5 }]);
    assert_eq!(before["reviewers"], pair);

    site.answer(9, "reviewer=Resolution&answer=no");
    site.running.signal(Signal::SIGKILL);
    let after = review(&dir, "out");
    assert_eq!(after["methods"][0]["precision"], 0.5);
    assert_eq!(after["reviewers"], pair);
    let printed = |flags| dir.succeeds(&format!("report out {flags}")).stdout;
    assert_eq!(
        printed("--format csv --table agreement"),
        "a,b,findings,agreed,kappa\nAnn,Bo,4,3,0.5\n"
    );
    for format in ["", "--format html", "--format latex", "--format markdown"] {
        let report = printed(format);
        assert!(
            report.contains("precision") && report.contains("kappa"),
            "{format}"
        );
    }
}

#[test]
fn reviews_of_separate_copies_are_merged() {
    let dir = results();
    store(&dir, "copy", "One", 1, &[8, 9, 10]);
    ReviewServer::start(&dir, "out --top 2").answer(8, "reviewer=Ann&answer=yes");
    ReviewServer::start(&dir, "copy").answer(8, "reviewer=Bo&answer=no");
    let merged = review(&dir, "out copy");
    assert_eq!(
        (&merged["top"], &merged["methods"][0]["disputed"]),
        (&json!(2), &json!(2))
    );
    let again = ReviewServer::start(&dir, "out");
    assert_eq!(again.send("GET", &again.finding(10), "").status, 404);
}

#[test]
fn only_the_holder_of_the_address_is_served() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    let (page, port) = (site.finding(8), site.port);
    let form = "reviewer=Ann&answer=yes";
    let own = format!("Host: 127.0.0.1:{port}");
    for (path, headers) in [
        (page.replace(&site.token, ""), own.clone()),
        (page.replace(&site.token, &site.token[1..]), own.clone()),
        (page.clone(), format!("Host: other.example:{port}")),
        (page.clone(), "Host: localhost.other.example".to_owned()),
        (page.clone(), "Accept: */*".to_owned()),
        (page.clone(), format!("{own}\nOrigin: http://other.example")),
    ] {
        for method in ["GET", "POST"] {
            let reply = request(port, &format!("{method} {path} HTTP/1.1\n{headers}"), form);
            assert_eq!(reply.status, 403, "{method} {path} {headers}");
            assert!(!reply.body.contains(&site.token));
        }
    }
    let long = |length| format!("{form}&comment={}", "x".repeat(length));
    for (path, form, status) in [
        (&page, "reviewer=+&answer=yes", 400),
        (&page, "reviewer=Ann&answer=maybe", 400),
        (&page, &long(10_001), 400),
        (&page, &long(300_000), 413),
        (&site.finding(1), form, 404),
    ] {
        assert_eq!(site.send("POST", path, form).status, status);
    }
    assert_eq!(request(port, "not HTTP", "").status, 400);
    assert_eq!(site.send("GET", &format!("{page}&{form}"), "").status, 200);
    assert_eq!(dir.json("out/verdicts.json")["verdicts"], json!([]));

    dir.ends(&format!("review out --port {port}"), 1, &["--port"]);
    site.running.signal(Signal::SIGINT);
    assert_eq!(dir.finish(site.running).status, Some(0));
}

#[test]
fn an_unfinished_request_delays_nobody_and_saves_nothing() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    let connect = |sent: &str| {
        let mut stream = TcpStream::connect(("127.0.0.1", site.port)).unwrap();
        stream.write_all(sent.as_bytes()).unwrap();
        stream
    };
    let head = format!("POST {} HTTP/1.1\r\nHost: localhost\r\n", site.finding(8));
    let half_a_form = format!("{head}Content-Length: 5000\r\n\r\nreviewer=Ann&answer=yes");
    let [_silent, _slow, mut cut_short] = ["", &head, &half_a_form].map(connect);
    assert_eq!(site.send("GET", &site.finding(8), "").status, 200);

    cut_short.shutdown(Shutdown::Write).unwrap();
    let mut reply = String::new();
    cut_short.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 400"), "{reply}");

    // The server hangs up on an endless header, and does not keep it in memory.
    let mut endless = connect(&format!("{head}Cookie: "));
    assert!((0..64).any(|_| endless.write_all(&[b'x'; 1 << 20]).is_err()));
    assert_eq!(site.send("GET", &site.finding(8), "").status, 200);
    assert_eq!(dir.json("out/verdicts.json")["verdicts"], json!([]));
}

#[test]
fn verdicts_that_cannot_be_read_are_left_alone() {
    let dir = results();
    dir.ends("review targets", 1, &["no ranking.json"]);
    let site = ReviewServer::start(&dir, "out");
    for (text, complaint) in [("{\"schema\": 2}", "upgrade"), ("{\"verd", "repair it")] {
        dir.write("out/verdicts.json", text);
        let reply = site.send("POST", &site.finding(8), "reviewer=Ann&answer=yes");
        assert!(reply.status == 500 && reply.body.contains(complaint));
        dir.ends("review out", 1, &["verdicts.json", complaint]);
        dir.ends("report out", 1, &["verdicts.json", complaint]);
        assert_eq!(dir.read("out/verdicts.json"), text);
    }
}

#[test]
fn a_function_that_holds_the_known_cause_is_badged() {
    let dir = TestDir::with_target();
    let body =
        "printf 'file: toy.c\\nmethod: main\\n---\\nfile: toy.c\\nmethod: find\\n' > \"$target\"";
    dir.add_method("Names", "cli_version: 0.0.13, mode: 0", body);
    dir.succeeds("run --methods-dir methods --target-id toy --time 20 --fe Names --fe-output F");
    let ranking = dir.read("F/20/ranking.json");
    dir.write(
        "F/20/ranking.json",
        &ranking.replace("/cache/", "/elsewhere/"),
    );
    let site = ReviewServer::start(&dir, "F");
    let path = format!("/target?token={}&target=toy", site.token);
    let page = site.send("GET", &path, "").body;
    let is_badged = |function: &str| {
        let row = page.split_once(&format!("all of {function} in")).unwrap().1;
        row.split_once("</th>").unwrap().0.contains("known cause")
    };
    assert!(is_badged("find") && !is_badged("main"), "{page}");
}

#[test]
fn results_from_another_machine_are_shown_with_their_source() {
    let dir = TestDir::with_target();
    dir.succeeds(
        "run --exp_name test --target_id toy --da AFLcem --fe Ochiai --da_output D \
         --fe_output F --time 30 --execs 1500 --rng_seed 7 --jobs 1",
    );
    let ranking = dir.read("F/30/ranking.json");
    dir.write(
        "F/30/ranking.json",
        &ranking.replace("/cache/", "/elsewhere/"),
    );
    let site = ReviewServer::start(&dir, "F");
    let path = site.finding(9).replace("toy.c", "rcabench/toy.c");
    let page = site.send("GET", &path, "").body;
    assert_eq!(page.matches("/* cause */").count(), 3, "{page}");
    assert!(page.contains("AFLcem+Ochiai") && page.contains("crashing runs"));
}

#[test]
#[ignore = "needs chromium and chromedriver"]
fn two_people_disagree_in_a_browser_and_then_agree() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    let browser = Browser::start(&dir);
    let comment = "no </textarea> & <i>no</i>\nsecond line";
    for (name, answer) in [("Zoë <1>", "yes"), ("Bo", "no")] {
        browser.open(&site.address);
        browser.fill("[name=reviewer]", name);
        browser.follow("form button");
        browser.follow("tbody a");
        browser.follow("a.button");
        assert_eq!(browser.texts("h1"), ["toy.c:8 in find"]);
        assert!(browser.texts("blockquote").is_empty());
        browser.fill("#verdict textarea", comment);
        browser.double_click_slowly(&format!("#verdict [value={answer}]"));
        browser.open(&format!(
            "http://127.0.0.1:{}{}&reviewer={name}&saved=verdict",
            site.port,
            site.finding(8)
        ));
        assert_eq!(
            browser.texts(".receipt p"),
            [format!("Saved: {name}'s verdict on toy.c:8 is {answer}")]
        );
        assert!(browser.texts("[name=answer], [name=reviewer]").is_empty());
        browser.follow(".receipt a");
        assert_eq!(browser.texts("h1"), ["toy.c:17 in find"]);
    }
    assert_eq!(
        dir.json("out/verdicts.json")["verdicts"][0]["comment"],
        comment
    );

    assert_eq!(
        dir.json("out/verdicts.json")["verdicts"]
            .as_array()
            .unwrap()
            .len(),
        2
    );

    browser.follow("header a[href*='/target']");
    assert_eq!(
        browser.texts("tbody tr:first-child td .badge"),
        ["no", "disputed"]
    );
    browser.check_looks();
    browser.follow("tbody a");
    assert_eq!(browser.texts("#verdicts blockquote"), [comment; 2]);
    assert_eq!(browser.texts("#verdicts b"), ["Zoë <1>", "Bo"]);
    assert!(browser.texts(".listing tr.known")[0].contains("/* cause */"));
    assert!(
        browser
            .texts("dd")
            .contains(&"a <b>check</b> is missing".to_owned())
    );
    assert_eq!(browser.evaluate("document.images[0].naturalWidth"), 40);
    assert_ne!(browser.evaluate("document.title"), "ran");
    browser.check_looks();

    browser.click("#settle summary");
    browser.follow("#resolution [value=yes]");
    browser.follow(".receipt a");
    assert_eq!(
        browser.texts("tbody tr:first-child td .badge"),
        ["no", "resolved: yes"]
    );
    browser.open(&site.address);
    browser.check_looks();
    assert_eq!(review(&dir, "out")["methods"][0]["precision"], 1.0);

    browser.open(&format!(
        "http://127.0.0.1:{}{}&reviewer=Bo",
        site.port,
        site.finding(8)
    ));
    browser.click("#change summary");
    browser.follow("#verdict [value=withdraw]");
    assert_eq!(
        browser.texts(".receipt p"),
        ["The verdict on toy.c:8 is withdrawn."]
    );
    assert!(browser.texts("[name=answer]").is_empty());
    browser.check_looks();
}

#[test]
fn a_withdrawn_verdict_stays_so_when_a_copy_is_merged() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    site.answer(8, "reviewer=Ann&answer=yes&comment=long+thought");
    site.answer(9, "reviewer=Ann&answer=no");
    dir.write("out/FE/verdicts.json", &dir.read("out/verdicts.json"));
    // A double click sends the form twice.
    site.answer(8, "reviewer=ann&answer=withdraw");
    site.answer(8, "reviewer=ann&answer=withdraw");
    let form = site.send("GET", &format!("{}&reviewer=ANN", site.finding(8)), "");
    assert!(
        form.body.contains(">long thought</textarea>"),
        "{}",
        form.body
    );
    let confirmed = || review(&dir, "out")["methods"][0]["confirmed"].take();
    assert_eq!(confirmed(), 0);
    assert_eq!(
        site.send("POST", &site.finding(9), "reviewer=Bo&answer=withdraw")
            .status,
        409
    );
    site.answer(8, "reviewer=Ann&answer=yes");
    assert_eq!(confirmed(), 1);
}

#[test]
fn a_resolution_is_replaced_only_by_one_who_has_seen_it() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    let settle = "reviewer=Ann&answer=yes&resolution=true&comment=mine";
    site.answer(8, settle);
    site.answer(8, settle);
    let address = format!("{}&reviewer=Bo", site.finding(8));
    let refused = site.send(
        "POST",
        &address,
        "answer=no&resolution=true&comment=my+reasons",
    );
    assert_eq!(refused.status, 409);
    for part in [
        "Ann has settled this as yes",
        "my reasons",
        "Back to the finding",
    ] {
        assert!(refused.body.contains(part), "{part}");
    }
    let page = site.send("GET", &address, "").body;
    assert!(page.contains("Replace the resolution by") && !page.contains("mine</textarea>"));
    let seen = &dir.json("out/verdicts.json")["verdicts"][0]["saved"];
    site.answer(
        8,
        &format!("reviewer=Bo&answer=no&resolution=true&replaces={seen}"),
    );
    assert_eq!(review(&dir, "out")["methods"][0]["rejected"], 1);
}

#[test]
fn a_visitor_sees_no_answers_and_the_resolver_is_led_to_each_dispute_once() {
    let dir = results();
    let site = ReviewServer::start(&dir, "out");
    site.answer(9, "reviewer=Ann&answer=yes&comment=secret");
    site.answer(9, "reviewer=Bo&answer=no");
    site.answer(10, "reviewer=Ann&answer=yes");
    let get = |path: &str| site.send("GET", path, "").body;
    let list = format!("/target?token={}&target=toy", site.token);
    for path in [&list, &site.finding(9), &format!("/?token={}", site.token)] {
        let page = get(path);
        let shown = [
            "secret",
            "Ann",
            "badge good",
            "badge warn",
            "precision",
            "name=\"answer\"",
        ];
        assert_eq!(
            shown.iter().find(|text| page.contains(*text)),
            None,
            "{path}"
        );
    }
    let next = || {
        let page = get(&format!("{list}&reviewer=Resolution"));
        page.split_once("\">Review the next")
            .map(|(before, _)| before.ends_with("line=9"))
    };
    assert_eq!(next(), Some(true));
    site.answer(9, "reviewer=resolution&answer=no");
    assert_eq!(next(), None);
}

#[test]
fn verdicts_may_be_edited_by_hand_within_limits() {
    let dir = TestDir::with_target();
    store(&dir, "out", "Own", 0, &[1]);
    let verdict =
        json!({ "target": "toy", "file": "toy.c", "line": 1, "reviewer": "A", "answer": "Yes" });
    let text = format!(
        "\u{feff}{:#}",
        json!({ "schema": 1, "verdicts": [verdict] })
    );
    let text = text.replace('\n', "\r\n");
    let path = dir.path("out/verdicts.json");
    std::fs::write(
        &path,
        Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
    )
    .unwrap();
    let report = dir.succeeds("report out --format json").json();
    assert_eq!(report["review"]["methods"][0]["confirmed"], 1);

    dir.write("out/verdicts.json", &"[".repeat(100_000));
    dir.refuses("review out", "limit of 100 levels");
    std::fs::File::create(&path)
        .unwrap()
        .set_len(8 << 30)
        .unwrap();
    dir.refuses("review out", "limit of 256 MiB");
}
