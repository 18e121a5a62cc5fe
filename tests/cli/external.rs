//! External methods: their folders, the runner protocol, their failures and the examples.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use md5::{Digest, Md5};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::workshop::{CRASHING, SOURCE, Workshop, line_of, wait_until};

const OLD: &str = "cli_version: 0.0.13";
const OURS: &str = "cli_version: 1.0.0";
const AUGMENTS: &str = "cli_version: 1.0.0, kind: augmentation";
const RUN: &str = "run --methods-dir methods --target-id toy --time 20 --execs 200";

/// Makes each key a variable, and logs the keys.
const PRELUDE: &str = "#!/bin/sh\nset -e\nwhile [ $# -gt 0 ]; do eval \"$1=\\$2\"; printf '%s ' \"$1\"; shift 2; done\necho\n";

impl Workshop {
    fn script(&self, path: &str, body: &str) {
        self.write(path, &format!("{PRELUDE}{body}\n"));
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn md5(&self, path: &str) -> String {
        let digest = Md5::digest(fs::read(self.path(path)).unwrap());
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// A method of one release, which is a shell script.
    pub fn add_method(&self, id: &str, keys: &str, body: &str) {
        let runner = format!("methods/{id}/latest/{id}");
        self.script(&runner, body);
        let releases = format!("- {{{keys}, md5: {}}}\n", self.md5(&runner));
        self.write(&format!("methods/{id}/releases.yml"), &releases);
    }

    fn ranks(&self, folder: &str) -> String {
        self.read(&format!("{folder}/20/fe_result.txt"))
    }

    fn log(&self, folder: &str) -> String {
        self.read(&format!("{folder}/20/runner_output/out.log"))
    }
}

pub fn finds(lines: &[usize]) -> String {
    let document = |line| format!("---\\nfile: toy.c\\nstartline: {line}\\n");
    let documents: String = lines.iter().map(document).collect();
    format!("printf -- '{documents}' > \"$target\"")
}

fn matrix(da: &str, fe: &str) -> String {
    format!(
        "exp_name: test\nmode: multiple\ntarget_id: toy\noutput: out\nrepeat: 1\ntime: 20\n\
         DA: {{name: {da}}}\nFE: {{name: {fe}}}\n"
    )
}

#[test]
fn a_change_to_a_file_beside_the_runner_makes_its_results_stale() {
    let shop = Workshop::with_target();
    shop.add_method("Mine", OURS, ". \"$(dirname \"$0\")/lib/find.sh\"");
    shop.write("e.yaml", &matrix("AFLcem", "Mine"));
    for (lines, rank) in [(vec![1, line_of("cause")], 2), (vec![line_of("cause")], 1)] {
        shop.write("methods/Mine/latest/lib/find.sh", &finds(&lines));
        shop.succeeds("--methods-dir methods experiment e.yaml --execs 50");
        let ranks = shop.ranks("out/FE/Mine/AFLcem/toy/0");
        assert!(ranks.starts_with(&format!("loc_uniq: {rank}")), "{ranks}");
    }
}

#[test]
fn a_result_that_does_not_record_the_files_beside_its_runner_stays() {
    let shop = Workshop::with_target();
    shop.add_method("Mine", OURS, &finds(&[line_of("cause")]));
    shop.write("methods/Mine/latest/README", "");
    shop.write("e.yaml", &matrix("AFLcem", "Mine"));
    let experiment = "--methods-dir methods experiment e.yaml --execs 50";
    shop.succeeds(experiment);
    let file = "out/FE/Mine/AFLcem/toy/0/20/trial.json";
    let mut trial = shop.json(file);
    let release = trial["fe_release"].as_object_mut().unwrap();
    release.remove("other_files").unwrap();
    shop.write(file, &trial.to_string());
    shop.ends(experiment, 0, &["none left to run"]);

    shop.write(
        "e.yaml",
        &matrix("AFLcem", "Mine").replace("repeat: 1", "repeat: 2"),
    );
    let summary = shop.ends(experiment, 0, &["1 to run"]).stdout;
    assert!(!summary.contains("Mine@"), "{summary}");
}

#[test]
fn a_runner_gets_the_keys_of_its_interface_and_mode() {
    let shop = Workshop::with_target();
    let body = "ls \"$target_src_path\" ${training_src_path:+\"$training_src_path\"} | grep -v /";
    shop.add_method("Oldest", "cli-version: 0.0.7", body);
    shop.add_method("Old", OLD, body);
    shop.add_method("Ours", OURS, body);
    shop.write("good/toy/use.c", "");
    let trained =
        "detector_mode training_src_path training_classpath target_src_path target_classpath";
    let alone = "detector_mode target_src_path target_classpath dep_classpath target run_info";

    shop.succeeds(&format!(
        "{RUN} --da AFLcem --da-output D --fe oldest --fe-output A"
    ));
    let expected = format!("{trained} target run_info \ninputs\nresult.json\n\ntoy.c\n");
    assert_eq!(shop.log("A"), expected);
    assert_eq!(shop.ranks("A"), "loc_uniq: \nloc_dup: \n");

    shop.succeeds(&format!(
        "{RUN} --fe Old --fe-output B --detector-mode mine_and_detect"
    ));
    assert_eq!(shop.log("B"), format!("{alone} \ntoy.c\n"));

    shop.succeeds(&format!(
        "{RUN} --fe Old --fe-output C --da-output absent --examples good"
    ));
    assert!(shop.log("C").starts_with(trained) && shop.log("C").contains("use.c"));

    shop.succeeds(&format!("{RUN} --da-output D --fe Ours --fe-output E"));
    let ours = "run_info program command seed jobs memory_limit_mb corpus time_limit \n";
    assert!(shop.log("E").contains(ours), "{}", shop.log("E"));
    shop.ends(
        &format!("{RUN} --fe Ours --fe-output G"),
        2,
        &["--da-output"],
    );
}

#[test]
fn findings_match_by_line_or_by_file_and_method() {
    let shop = Workshop::with_target();
    let keys = "cli_version: 0.0.13, mode: 0";
    let (cause, crash) = (line_of("cause"), line_of("crash"));
    let statistics = "echo 'models: 3' > \"$run_info\"";
    let lines = finds(&[crash, crash, cause + 1, cause]);
    shop.add_method("Lines", keys, &format!("{lines}; {statistics}"));
    let methods = "printf 'file: other.c\\nmethod: find\\n---\\nfile: toy.c\\nmethod: fin\\n---\\n\
                   file: toy.c\\n---\\nfile: toy.c\\nmethod: find(int)\\n' > \"$target\"";
    shop.add_method("Names", keys, methods);

    shop.succeeds(&format!("{RUN} --fe Lines --fe-output L"));
    assert_eq!(shop.ranks("L"), "loc_uniq: 3\nloc_dup: 4\n");
    assert_eq!(shop.json("L/20/trial.json")["metrics"]["function_rank"], 2);
    let run = shop.read("L/20/runner_output/run.yml");
    assert!(run.starts_with("models: 3\nresult: \"success\"\n"), "{run}");
    assert!(run.ends_with("number_of_findings: 4\n"), "{run}");

    shop.succeeds(&format!("{RUN} --fe Names --fe-output N"));
    assert_eq!(shop.ranks("N"), "loc_uniq: 4\nloc_dup: 4\n");
}

#[test]
fn a_sarif_log_is_ranked_by_level_and_specialised_for_display() {
    let shop = Workshop::with_target();
    let result = |level, line| {
        let place = json!({"artifactLocation": {"uri": "toy.c"}, "region": {"startLine": line}});
        json!({"ruleId": "R", "level": level, "locations": [{"physicalLocation": place}]})
    };
    let results = [
        result("note", line_of("crash")),
        result("error", line_of("cause")),
    ];
    let log = json!({"version": "2.1.0", "runs": [{"results": results}]});
    let keys = "cli_version: 0.0.13, mode: 0, output: sarif, postprocess: show";
    shop.add_method("Lint", keys, &format!("echo '{log}' > \"$target\""));
    let show = "sed 's/^rule:/check:/; s/^startline:.*/startline: 1/' \"$findings\" > \"$target\"";
    shop.script("methods/Lint/latest/show", show);

    shop.succeeds(&format!("{RUN} --fe Lint --fe-output F"));
    assert_eq!(shop.ranks("F"), "loc_uniq: 1\nloc_dup: 1\n");
    let fields = &shop.json("F/20/ranking.json")["suspects"][0][4];
    assert_eq!(*fields, json!([["check", "R"], ["level", "error"]]));
}

#[test]
fn a_tag_picks_a_release_and_a_changed_one_is_run_again() {
    let shop = Workshop::with_target();
    let (cause, crash) = (line_of("cause"), line_of("crash"));
    let list = || {
        let (new, old) = (shop.md5("methods/M_x/v2/M"), shop.md5("methods/M_x/v1/M"));
        let text = format!(
            "\u{feff}- {OLD}\r\n  md5: {new}\r\n  tag: v2\r\n\r\n- {{{OLD}, md5: {old}, tag: V1}}\r\n"
        );
        shop.write("methods/M_x/releases.yml", &text);
    };
    shop.script("methods/M_x/v1/M", &finds(&[crash, cause]));
    shop.script("methods/M_x/v2/M", &finds(&[cause]));
    list();
    shop.write("e.yaml", &matrix("AFLcem", "[m_x, M_x@v1]"));
    let experiment = "--methods-dir methods experiment e.yaml --execs 200";
    let rank = |name| shop.ranks(&format!("out/FE/{name}/AFLcem/toy/0"));
    shop.succeeds(experiment);
    assert!(rank("M_x").starts_with("loc_uniq: 1") && rank("M_x@V1").starts_with("loc_uniq: 2"));
    shop.ends(experiment, 0, &["none left to run"]);
    let (corpus, other) = (shop.files("out/DA"), shop.files("out/FE/M_x@V1"));

    shop.script("methods/M_x/v2/M", &finds(&[1, 2, cause]));
    shop.ends(experiment, 1, &["has md5", "releases.yml says"]);
    list();
    shop.ends(experiment, 0, &["has changed", ".stale"]);
    assert!(rank("M_x").starts_with("loc_uniq: 3"));
    assert_eq!(
        (shop.files("out/DA"), shop.files("out/FE/M_x@V1")),
        (corpus, other)
    );
    let stale = shop.files("out/FE/M_x/AFLcem/toy/0/20/.stale");
    assert!(stale.values().any(|it| it.starts_with(b"loc_uniq: 1")));

    shop.succeeds(&format!("{experiment} --tag v1"));
    assert!(rank("M_x").starts_with("loc_uniq: 2"));
    shop.ends(
        &format!("{experiment} --tag v3"),
        1,
        &["unknown tag of M_x"],
    );

    shop.succeeds(&format!(
        "{RUN} --da-output out/DA/AFLcem/toy/0 --fe M --fe-output F"
    ));
    let both = shop.succeeds("report out F").stdout;
    assert!(both.contains("AFLcem+M_x@v2"), "{both}");
}

#[test]
fn failing_hanging_and_babbling_methods_are_recorded_and_the_rest_go_on() {
    let shop = Workshop::with_target();
    fs::copy(which::which("sleep").unwrap(), shop.path("sleep")).unwrap();
    let sleep = shop.path("sleep").display().to_string();
    shop.add_method("Fails", OLD, "seq 100000; echo out of cheese >&2; exit 3");
    let hangs = format!("trap '' TERM; echo thinking; setsid {sleep} 600 & {sleep} 600");
    shop.add_method("Hangs", &format!("{OLD}, timeout: 3"), &hangs);
    shop.add_method("Babbles", OLD, "echo almost; echo '[: {' > \"$target\"");
    shop.add_method("Works", OLD, &finds(&[line_of("cause")]));
    shop.write(
        "e.yaml",
        &matrix("AFLcem", "[Fails, Hangs, Babbles, Works]"),
    );

    shop.ends(
        "experiment e.yaml --methods-dir methods --execs 200",
        1,
        &["3 of 4 rankings"],
    );
    for (name, result, phrase) in [
        ("Fails", "error", "100000\n  out of cheese"),
        ("Hangs", "timeout", "thinking"),
        ("Babbles", "error", "almost"),
    ] {
        let failure = shop.json(&format!("out/FE/{name}/AFLcem/toy/0/20/failure.json"));
        assert_eq!(failure["result"], result);
        assert!(
            failure["error"].as_str().unwrap().contains(phrase),
            "{failure}"
        );
    }
    assert!(
        shop.ranks("out/FE/Works/AFLcem/toy/0")
            .starts_with("loc_uniq: 1")
    );
    wait_until("the runner's children end", || shop.programs_running() == 0);
}

#[test]
fn a_runners_descendants_do_not_outlive_kill_9() {
    let shop = Workshop::with_target();
    fs::copy(which::which("sleep").unwrap(), shop.path("sleep")).unwrap();
    let sleep = shop.path("sleep").display().to_string();
    let body = format!("(setsid {sleep} 600 &); {sleep} 600 & wait");
    shop.add_method("Forks", &format!("{OLD}, mode: 0"), &body);
    let sleepers = || {
        let all = fs::read_dir("/proc").unwrap().flatten();
        let programs = all.filter_map(|it| it.path().join("exe").read_link().ok());
        let sleep = shop.path("sleep").canonicalize().unwrap();
        programs.filter(|it| *it == sleep).count()
    };
    let running = shop.start(&format!("{RUN} --fe Forks --fe-output F"));
    wait_until("the runner's children start", || sleepers() == 2);
    running.signal(Signal::SIGKILL);
    wait_until("the runner's children end", || sleepers() == 0);
}

#[test]
fn a_runner_sees_its_orphans_end() {
    let shop = Workshop::with_target();
    let body = "(sleep 0.1 & echo $! > pid); while kill -0 $(cat pid); do sleep 0.05; done";
    shop.add_method("Waits", &format!("{OLD}, mode: 0, timeout: 100"), body);
    shop.succeeds(&format!("{RUN} --fe Waits --fe-output F"));
}

#[test]
fn an_augmentations_inputs_are_labelled_by_running_them() {
    let shop = Workshop::with_target();
    let body = |more| {
        format!(
            "cd \"$target\"; mkdir deep; printf '!7' > pass; printf '!a' > deep/crash; \
             cp pass again; cp \"$seed\" .; {more} echo 'executions: 77' > \"$run_info\""
        )
    };
    shop.add_method("Maker", AUGMENTS, &body(""));
    shop.write("e.yaml", &matrix("Maker", "Ochiai"));
    let counts = || {
        shop.succeeds("experiment e.yaml --methods-dir methods");
        let record = shop.json("out/FE/Ochiai/Maker/toy/0/20/trial.json");
        assert_eq!(record["augmentation"]["stats"]["executions"], 77);
        json!([record["crashing"], record["passing"]])
    };
    assert_eq!(counts(), json!([2, 1]));
    shop.add_method("Maker", AUGMENTS, &body("printf '!b' > more;"));
    assert_eq!(counts(), json!([2, 2]));

    let late = "echo > \"$target/x\"; touch -d '1 hour' \"$target/x\"";
    shop.add_method("Late", AUGMENTS, late);
    shop.ends(
        &format!("{RUN} --da Late --da-output D"),
        1,
        &["after its time"],
    );

    let outside = shop.path("outside");
    shop.add_method("Strays", AUGMENTS, &format!("echo > {}", outside.display()));
    let strays = format!("{RUN} --da Strays --da-output D");
    let stderr = shop.ends(&strays, 1, &["Strays"]).stderr;
    assert!(!outside.exists() || stderr.contains("no Landlock"));
    shop.ends(&format!("{strays} --unconfined"), 1, &["wrote no input"]);
    assert!(outside.exists());
}

#[test]
fn explain_runs_external_methods_and_hands_them_no_truth() {
    let shop = Workshop::with_program();
    shop.write("truth", &format!("prog.c:{}\n", line_of("cause")));
    shop.write("repaired.c", "");
    shop.write("deep/limits.h", "");
    shop.add_method("Maker", AUGMENTS, "printf '!a' > \"$target/x\"");
    let body = format!(
        "echo \"{{file: prog.c, line: {}, why: '$(cd \"$target_src_path\"; echo *.c */*) in \
         $(ls \"$corpus/inputs\" | wc -l)'}}\" > \"$target\"; ! grep -rs 'prog.c:[0-9]' . && ! env | grep truth",
        line_of("cause")
    );
    shop.add_method("Looks", OURS, &body);
    let line =
        "explain --methods-dir methods --da maker --fe looks -i crash --truth truth --format json";
    let report = shop.succeeds(&format!("{line} -- ./prog @@")).json();
    let first = &report["locations"][0];
    assert_eq!(first["why"], json!(["prog.c deep/limits.h in 2"]));
    assert_eq!(first["function"], "find");
    assert_eq!(report["truth"]["loc_uniq"], 1);
    let swapped = "explain --methods-dir methods --fe Maker -i crash -- ./prog";
    shop.ends(swapped, 2, &["is an augmentation"]);
}

#[test]
fn the_accepted_lines_of_an_rcabench_folder_do_not_lie_beside_its_program() {
    let shop = Workshop::empty();
    for (name, text) in [
        ("config.sh", "export RELPATH=program ARGS=@@\n"),
        (
            "build.sh",
            "mkdir \"$1\" && cc -g -o \"$1/program\" toy.c\n",
        ),
        ("toy.c", SOURCE),
        ("seeds/default", CRASHING),
        (
            "root_causes/locations",
            &format!("toy.c:{}\n", line_of("cause")),
        ),
    ] {
        shop.write(&format!("targets/toy/{name}"), text);
    }
    let looks = "ls -R \"$(dirname \"$target_classpath\")/..\" \"$target_src_path\"";
    shop.add_method("Looks", "cli_version: 0.0.13, mode: 0", looks);
    shop.succeeds(&format!("{RUN} --fe Looks --fe-output F"));
    let log = shop.log("F");
    assert!(
        log.contains("config.sh") && !log.contains("locations"),
        "{log}"
    );
}

#[test]
fn check_tells_an_author_what_is_wrong() {
    let shop = Workshop::with_target();
    shop.add_method("Good", &format!("{OURS}, tga: x"), &finds(&[3]));
    shop.add_method("Future", "cli_version: 2.0.0", "");
    shop.add_method("List", OLD, "echo '- file: a.c' > \"$target\"");
    for id in ["Edited", "Stiff", "Gone", "Unlisted"] {
        shop.add_method(id, OLD, "");
    }
    shop.script("methods/Edited/latest/Edited", "true");
    let stiff = shop.path("methods/Stiff/latest/Stiff");
    fs::set_permissions(stiff, fs::Permissions::from_mode(0o644)).unwrap();
    fs::remove_file(shop.path("methods/Gone/latest/Gone")).unwrap();
    shop.write("methods/Unlisted/releases.yml", &format!("- {OLD}\n"));

    let check = "method check --methods-dir methods --target-id toy";
    let printed = shop.ends(check, 1, &["6 of 7 releases"]).stdout;
    for phrase in [
        "Good@latest: ok",
        "did you mean `tag`",
        "newer than 1.0.0",
        "not a list",
        &shop.md5("methods/Edited/latest/Edited"),
        "chmod +x",
        "neither Gone.jar nor Gone",
        "needs a value for `md5`",
    ] {
        assert!(printed.contains(phrase), "no {phrase:?} in\n{printed}");
    }
    shop.succeeds(&format!("{check} good"));
    let listed = shop.succeeds("method list --methods-dir methods").stdout;
    let has = |words: [&str; 2]| {
        listed
            .lines()
            .any(|it| it.split_whitespace().take(2).eq(words))
    };
    assert!(
        has(["Good", "extraction"])
            && has(["Future", "broken"])
            && has(["AFLplusplus", "augmentation"])
    );
}

#[test]
#[ignore = "needs a JDK"]
fn a_jar_runs_in_both_modes() {
    let shop = Workshop::with_target();
    shop.write("Runner.java", include_str!("../programs/Runner.java"));
    fs::create_dir_all(shop.path("methods/Demo/latest")).unwrap();
    let jar = "methods/Demo/latest/Demo.jar";
    for line in [
        vec!["javac", "-Xlint:all", "-Werror", "Runner.java"],
        vec!["jar", "cfe", jar, "Runner", "Runner.class"],
    ] {
        let mut command = Command::new(line[0]);
        command.args(&line[1..]).current_dir(shop.path(""));
        assert!(command.status().unwrap().success());
    }
    let releases = format!(
        "- {{{OLD}, md5: {}, java_options: -Dcolour=red}}",
        shop.md5(jar)
    );
    shop.write("methods/Demo/releases.yml", &releases);
    for (flags, folder, trained) in [
        ("--da AFLcem --da-output D", "A", true),
        ("--detector-mode 0", "B", false),
    ] {
        shop.succeeds(&format!("{RUN} --fe Demo --fe-output {folder} {flags}"));
        assert_eq!(shop.ranks(folder), "loc_uniq: 2\nloc_dup: 2\n");
        let run = shop.read(&format!("{folder}/20/runner_output/run.yml"));
        assert!(
            run.starts_with(&format!("trained: {trained}\noption: \"red\"\n")),
            "{run}"
        );
    }
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_text_becomes_a_picture() {
    let shop = Workshop::with_target();
    let finding =
        "{file: toy.c, line: 3, flow: \"digraph { open -> close }\", bad: \"graph { -> }\"}";
    let body = format!("echo '{finding}' > \"$target\"");
    shop.add_method("Draws", "cli_version: 0.0.13, mode: 0", &body);
    shop.ends(
        &format!("{RUN} --fe Draws --fe-output F"),
        0,
        &["`bad` stays text"],
    );
    let pictures = shop.json("F/20/ranking.json")["suspects"][0][5].take();
    let svg = pictures[0][1].as_str().unwrap();
    assert!(pictures[0][0] == "flow" && pictures[1].is_null());
    assert!(svg.starts_with("<svg") && svg.contains(">close<"));
}

#[test]
#[ignore = "needs AFL++, clang and Python"]
fn the_bundled_examples_work() {
    let shop = Workshop::empty();
    shop.add_target("toy", "$CC -g -O0 -o program rcabench/toy.c");
    shop.write("e.yaml", &matrix("AFLplusplus", "[DStar, ClangAnalyzer]"));
    shop.succeeds("experiment e.yaml --execs 3000 --timeout 5000");
    let record = |name| shop.json(&format!("out/FE/{name}/AFLplusplus/toy/0/20/trial.json"));
    let dstar = record("DStar");
    assert!(dstar["augmentation"]["stats"]["executions"].as_u64() > Some(100));
    assert!(dstar["passing"].as_u64() > Some(0), "{dstar}");
    assert!(dstar["metrics"]["loc_uniq"].is_u64(), "{dstar}");

    let found = shop.read("out/FE/ClangAnalyzer/AFLplusplus/toy/0/20/runner_output/findings.yml");
    assert!(
        found.contains(&format!("startline: {}\n", line_of("crash"))),
        "{found}"
    );
    assert!(found.contains("core.NullDereference"), "{found}");
    shop.succeeds("method check DStar");
}
