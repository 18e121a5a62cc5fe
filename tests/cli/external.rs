//! Tests external methods: their folders, the runner protocol, their failures and the examples.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use md5::{Digest, Md5};
use nix::sys::signal::Signal;
use serde_json::json;

use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of, wait_until};

const OLD: &str = "cli_version: 0.0.13";
const OURS: &str = "cli_version: 1.0.0";
const AUGMENTS: &str = "cli_version: 1.0.0, kind: augmentation";
const RUN: &str = "run --methods-dir methods --target-id toy --time 20 --execs 200";

/// The start of every runner's script, which turns each key into a variable and logs the keys.
const PRELUDE: &str = "#!/bin/sh\nset -e\nwhile [ $# -gt 0 ]; do eval \"$1=\\$2\"; printf '%s ' \"$1\"; shift 2; done\necho\n";

impl TestDir {
    fn script(&self, path: &str, body: &str) {
        self.write(path, &format!("{PRELUDE}{body}\n"));
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn md5(&self, path: &str) -> String {
        let digest = Md5::digest(fs::read(self.path(path)).unwrap());
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Adds a method with one release, which is a shell script.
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
    let dir = TestDir::with_target();
    dir.add_method("Mine", OURS, ". \"$(dirname \"$0\")/lib/find.sh\"");
    dir.write("e.yaml", &matrix("AFLcem", "Mine"));
    for (lines, rank) in [(vec![1, line_of("cause")], 2), (vec![line_of("cause")], 1)] {
        dir.write("methods/Mine/latest/lib/find.sh", &finds(&lines));
        dir.succeeds("--methods-dir methods experiment e.yaml --execs 50");
        let ranks = dir.ranks("out/FE/Mine/AFLcem/toy/0");
        assert!(ranks.starts_with(&format!("loc_uniq: {rank}")), "{ranks}");
    }
}

#[test]
fn a_result_that_does_not_record_the_files_beside_its_runner_stays() {
    let dir = TestDir::with_target();
    dir.add_method("Mine", OURS, &finds(&[line_of("cause")]));
    dir.write("methods/Mine/latest/README", "");
    dir.write("e.yaml", &matrix("AFLcem", "Mine"));
    let experiment = "--methods-dir methods experiment e.yaml --execs 50";
    dir.succeeds(experiment);
    let file = "out/FE/Mine/AFLcem/toy/0/20/trial.json";
    let mut trial = dir.json(file);
    let release = trial["fe_release"].as_object_mut().unwrap();
    release.remove("other_files").unwrap();
    dir.write(file, &trial.to_string());
    dir.ends(experiment, 0, &["none left to run"]);

    dir.write(
        "e.yaml",
        &matrix("AFLcem", "Mine").replace("repeat: 1", "repeat: 2"),
    );
    let summary = dir.ends(experiment, 0, &["1 to run"]).stdout;
    assert!(!summary.contains("Mine@"), "{summary}");
}

#[test]
fn a_runner_gets_the_keys_of_its_interface_and_mode() {
    let dir = TestDir::with_target();
    let body = "ls \"$target_src_path\" ${training_src_path:+\"$training_src_path\"} | grep -v /";
    dir.add_method("Oldest", "cli-version: 0.0.7", body);
    dir.add_method("Old", OLD, body);
    dir.add_method("Ours", OURS, body);
    dir.write("good/toy/use.c", "");
    let trained =
        "detector_mode training_src_path training_classpath target_src_path target_classpath";
    let alone = "detector_mode target_src_path target_classpath dep_classpath target run_info";

    dir.succeeds(&format!(
        "{RUN} --da AFLcem --da-output D --fe oldest --fe-output A"
    ));
    let expected = format!("{trained} target run_info \ninputs\nresult.json\n\ntoy.c\n");
    assert_eq!(dir.log("A"), expected);
    assert_eq!(dir.ranks("A"), "loc_uniq: \nloc_dup: \n");

    dir.succeeds(&format!(
        "{RUN} --fe Old --fe-output B --detector-mode mine_and_detect"
    ));
    assert_eq!(dir.log("B"), format!("{alone} \ntoy.c\n"));

    dir.succeeds(&format!(
        "{RUN} --fe Old --fe-output C --da-output absent --examples good"
    ));
    assert!(dir.log("C").starts_with(trained) && dir.log("C").contains("use.c"));

    dir.succeeds(&format!("{RUN} --da-output D --fe Ours --fe-output E"));
    let ours = "run_info program command seed jobs memory_limit_mb corpus time_limit \n";
    assert!(dir.log("E").contains(ours), "{}", dir.log("E"));
    dir.ends(
        &format!("{RUN} --fe Ours --fe-output G"),
        2,
        &["--da-output"],
    );
}

#[test]
fn findings_match_by_line_or_by_file_and_method() {
    let dir = TestDir::with_target();
    let keys = "cli_version: 0.0.13, mode: 0";
    let (cause, crash) = (line_of("cause"), line_of("crash"));
    let statistics = "echo 'models: 3' > \"$run_info\"";
    let lines = finds(&[crash, crash, cause + 1, cause]);
    dir.add_method("Lines", keys, &format!("{lines}; {statistics}"));
    let methods = "printf 'file: other.c\\nmethod: find\\n---\\nfile: toy.c\\nmethod: fin\\n---\\n\
                   file: toy.c\\n---\\nfile: toy.c\\nmethod: find(int)\\n' > \"$target\"";
    dir.add_method("Names", keys, methods);

    dir.succeeds(&format!("{RUN} --fe Lines --fe-output L"));
    assert_eq!(dir.ranks("L"), "loc_uniq: 3\nloc_dup: 4\n");
    assert_eq!(dir.json("L/20/trial.json")["metrics"]["function_rank"], 2);
    let run = dir.read("L/20/runner_output/run.yml");
    assert!(run.starts_with("models: 3\nresult: \"success\"\n"), "{run}");
    assert!(run.ends_with("number_of_findings: 4\n"), "{run}");

    dir.succeeds(&format!("{RUN} --fe Names --fe-output N"));
    assert_eq!(dir.ranks("N"), "loc_uniq: 4\nloc_dup: 4\n");
}

#[test]
fn a_sarif_log_is_ranked_by_level_and_specialised_for_display() {
    let dir = TestDir::with_target();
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
    dir.add_method("Lint", keys, &format!("echo '{log}' > \"$target\""));
    let show = "sed 's/^rule:/check:/; s/^startline:.*/startline: 1/' \"$findings\" > \"$target\"";
    dir.script("methods/Lint/latest/show", show);

    dir.succeeds(&format!("{RUN} --fe Lint --fe-output F"));
    assert_eq!(dir.ranks("F"), "loc_uniq: 1\nloc_dup: 1\n");
    let fields = &dir.json("F/20/ranking.json")["suspects"][0][4];
    assert_eq!(*fields, json!([["check", "R"], ["level", "error"]]));
}

#[test]
fn a_tag_picks_a_release_and_a_changed_one_is_run_again() {
    let dir = TestDir::with_target();
    let (cause, crash) = (line_of("cause"), line_of("crash"));
    let list = || {
        let (new, old) = (dir.md5("methods/M_x/v2/M"), dir.md5("methods/M_x/v1/M"));
        let text = format!(
            "\u{feff}- {OLD}\r\n  md5: {new}\r\n  tag: v2\r\n\r\n- {{{OLD}, md5: {old}, tag: V1}}\r\n"
        );
        dir.write("methods/M_x/releases.yml", &text);
    };
    dir.script("methods/M_x/v1/M", &finds(&[crash, cause]));
    dir.script("methods/M_x/v2/M", &finds(&[cause]));
    list();
    dir.write("e.yaml", &matrix("AFLcem", "[m_x, M_x@v1]"));
    let experiment = "--methods-dir methods experiment e.yaml --execs 200";
    let rank = |name| dir.ranks(&format!("out/FE/{name}/AFLcem/toy/0"));
    dir.succeeds(experiment);
    assert!(rank("M_x").starts_with("loc_uniq: 1") && rank("M_x@V1").starts_with("loc_uniq: 2"));
    dir.ends(experiment, 0, &["none left to run"]);
    let (corpus, other) = (dir.files("out/DA"), dir.files("out/FE/M_x@V1"));

    dir.script("methods/M_x/v2/M", &finds(&[1, 2, cause]));
    dir.ends(experiment, 1, &["has md5", "releases.yml says"]);
    list();
    dir.ends(experiment, 0, &["has changed", ".stale"]);
    assert!(rank("M_x").starts_with("loc_uniq: 3"));
    assert_eq!(
        (dir.files("out/DA"), dir.files("out/FE/M_x@V1")),
        (corpus, other)
    );
    let stale = dir.files("out/FE/M_x/AFLcem/toy/0/20/.stale");
    assert!(
        stale
            .values()
            .any(|bytes| bytes.starts_with(b"loc_uniq: 1"))
    );

    dir.succeeds(&format!("{experiment} --tag v1"));
    assert!(rank("M_x").starts_with("loc_uniq: 2"));
    dir.ends(
        &format!("{experiment} --tag v3"),
        1,
        &["unknown tag of M_x"],
    );

    dir.succeeds(&format!(
        "{RUN} --da-output out/DA/AFLcem/toy/0 --fe M --fe-output F"
    ));
    let both = dir.succeeds("report out F").stdout;
    assert!(both.contains("AFLcem+M_x@v2"), "{both}");
}

#[test]
fn failing_hanging_and_malformed_methods_are_recorded_and_the_rest_continue() {
    let dir = TestDir::with_target();
    fs::copy(which::which("sleep").unwrap(), dir.path("sleep")).unwrap();
    let sleep = dir.path("sleep").display().to_string();
    dir.add_method("Fails", OLD, "seq 100000; echo out of cheese >&2; exit 3");
    let hangs = format!("trap '' TERM; echo thinking; setsid {sleep} 600 & {sleep} 600");
    dir.add_method("Hangs", &format!("{OLD}, timeout: 3"), &hangs);
    dir.add_method("Babbles", OLD, "echo almost; echo '[: {' > \"$target\"");
    dir.add_method("Works", OLD, &finds(&[line_of("cause")]));
    dir.write(
        "e.yaml",
        &matrix("AFLcem", "[Fails, Hangs, Babbles, Works]"),
    );

    dir.ends(
        "experiment e.yaml --methods-dir methods --execs 200",
        1,
        &["3 of 4 rankings"],
    );
    for (name, result, phrase) in [
        ("Fails", "error", "100000\n  out of cheese"),
        ("Hangs", "timeout", "thinking"),
        ("Babbles", "error", "almost"),
    ] {
        let failure = dir.json(&format!("out/FE/{name}/AFLcem/toy/0/20/failure.json"));
        assert_eq!(failure["result"], result);
        assert!(
            failure["error"].as_str().unwrap().contains(phrase),
            "{failure}"
        );
    }
    assert!(
        dir.ranks("out/FE/Works/AFLcem/toy/0")
            .starts_with("loc_uniq: 1")
    );
    wait_until("the runner's children end", || dir.programs_running() == 0);
}

#[test]
fn a_runners_descendants_do_not_outlive_kill_9() {
    let dir = TestDir::with_target();
    fs::copy(which::which("sleep").unwrap(), dir.path("sleep")).unwrap();
    let sleep = dir.path("sleep").display().to_string();
    let body = format!("(setsid {sleep} 600 &); {sleep} 600 & wait");
    dir.add_method("Forks", &format!("{OLD}, mode: 0"), &body);
    let sleepers = || {
        let all = fs::read_dir("/proc").unwrap().flatten();
        let programs = all.filter_map(|entry| entry.path().join("exe").read_link().ok());
        let sleep = dir.path("sleep").canonicalize().unwrap();
        programs.filter(|program| *program == sleep).count()
    };
    let running = dir.start(&format!("{RUN} --fe Forks --fe-output F"));
    wait_until("the runner's children start", || sleepers() == 2);
    running.signal(Signal::SIGKILL);
    wait_until("the runner's children end", || sleepers() == 0);
}

#[test]
fn a_runners_processes_share_its_memory_limit() {
    let dir = TestDir::with_target();
    // Each shell holds 60 MB, so only the sum of the six is above the limit.
    let hold = "(x=$(head -c 60000000 /dev/zero | tr '\\0' a); while :; do sleep 0.1; done)";
    let body = format!(
        "for n in 1 2 3 4 5 6; do ({hold} || touch killed) & done; until [ -e killed ]; do sleep 0.1; done"
    );
    dir.add_method("Hoards", &format!("{OURS}, mode: 0, timeout: 100"), &body);
    dir.succeeds(&format!(
        "{RUN} --fe Hoards --fe-output F --jobs 1 --memory-limit 300"
    ));
    assert!(
        dir.log("F")
            .contains("killed a process at the --memory-limit")
    );
}

#[test]
fn a_runner_sees_its_orphans_end() {
    let dir = TestDir::with_target();
    let body = "(sleep 0.1 & echo $! > pid); while kill -0 $(cat pid); do sleep 0.05; done";
    dir.add_method("Waits", &format!("{OLD}, mode: 0, timeout: 100"), body);
    dir.succeeds(&format!("{RUN} --fe Waits --fe-output F"));
}

#[test]
fn an_augmentations_inputs_are_labelled_by_running_them() {
    let dir = TestDir::with_target();
    let body = |more| {
        format!(
            "cd \"$target\"; mkdir deep; printf '!7' > pass; printf '!a' > deep/crash; \
             cp pass again; cp \"$seed\" .; {more} echo 'executions: 77' > \"$run_info\""
        )
    };
    dir.add_method("Maker", AUGMENTS, &body(""));
    dir.write("e.yaml", &matrix("Maker", "Ochiai"));
    let counts = || {
        dir.succeeds("experiment e.yaml --methods-dir methods");
        let record = dir.json("out/FE/Ochiai/Maker/toy/0/20/trial.json");
        assert_eq!(record["augmentation"]["stats"]["executions"], 77);
        json!([record["crashing"], record["passing"]])
    };
    assert_eq!(counts(), json!([2, 1]));
    dir.add_method("Maker", AUGMENTS, &body("printf '!b' > more;"));
    assert_eq!(counts(), json!([2, 2]));

    let late = "echo > \"$target/x\"; touch -d '1 hour' \"$target/x\"";
    dir.add_method("Late", AUGMENTS, late);
    dir.ends(
        &format!("{RUN} --da Late --da-output D"),
        1,
        &["after its time"],
    );

    let outside = dir.path("outside");
    dir.add_method("Strays", AUGMENTS, &format!("echo > {}", outside.display()));
    let strays = format!("{RUN} --da Strays --da-output D");
    let stderr = dir.ends(&strays, 1, &["Strays"]).stderr;
    assert!(!outside.exists() || stderr.contains("no Landlock"));
    dir.ends(&format!("{strays} --unconfined"), 1, &["wrote no input"]);
    assert!(outside.exists());
}

#[test]
fn explain_runs_external_methods_and_hands_them_no_truth() {
    let dir = TestDir::with_program();
    dir.write("truth", &format!("prog.c:{}\n", line_of("cause")));
    dir.write("repaired.c", "");
    dir.write("deep/limits.h", "");
    dir.add_method("Maker", AUGMENTS, "printf '!a' > \"$target/x\"");
    let body = format!(
        "echo \"{{file: prog.c, line: {}, why: '$(cd \"$target_src_path\"; echo *.c */*) in \
         $(ls \"$corpus/inputs\" | wc -l)'}}\" > \"$target\"; ! grep -rs 'prog.c:[0-9]' . && ! env | grep truth",
        line_of("cause")
    );
    dir.add_method("Looks", OURS, &body);
    let line =
        "explain --methods-dir methods --da maker --fe looks -i crash --truth truth --format json";
    let report = dir.succeeds(&format!("{line} -- ./prog @@")).json();
    let first = &report["locations"][0];
    assert_eq!(first["why"], json!(["prog.c deep/limits.h in 2"]));
    assert_eq!(first["function"], "find");
    assert_eq!(report["truth"]["loc_uniq"], 1);
    let swapped = "explain --methods-dir methods --fe Maker -i crash -- ./prog";
    dir.ends(swapped, 2, &["is an augmentation"]);
}

#[test]
fn the_accepted_lines_of_an_rcabench_folder_do_not_lie_beside_its_program() {
    let dir = TestDir::empty();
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
        dir.write(&format!("targets/toy/{name}"), text);
    }
    let looks = "ls -R \"$(dirname \"$target_classpath\")/..\" \"$target_src_path\"";
    dir.add_method("Looks", "cli_version: 0.0.13, mode: 0", looks);
    dir.succeeds(&format!("{RUN} --fe Looks --fe-output F"));
    let log = dir.log("F");
    assert!(
        log.contains("config.sh") && !log.contains("locations"),
        "{log}"
    );
}

#[test]
fn check_tells_an_author_what_is_wrong() {
    let dir = TestDir::with_target();
    dir.add_method("Good", &format!("{OURS}, tga: x"), &finds(&[3]));
    dir.add_method("Future", "cli_version: 2.0.0", "");
    dir.add_method("List", OLD, "echo '- file: a.c' > \"$target\"");
    for id in ["Edited", "Stiff", "Gone", "Unlisted"] {
        dir.add_method(id, OLD, "");
    }
    dir.script("methods/Edited/latest/Edited", "true");
    let stiff = dir.path("methods/Stiff/latest/Stiff");
    fs::set_permissions(stiff, fs::Permissions::from_mode(0o644)).unwrap();
    fs::remove_file(dir.path("methods/Gone/latest/Gone")).unwrap();
    dir.write("methods/Unlisted/releases.yml", &format!("- {OLD}\n"));

    let check = "method check --methods-dir methods --target-id toy";
    let printed = dir.ends(check, 1, &["6 of 7 releases"]).stdout;
    for phrase in [
        "Good@latest: ok",
        "did you mean `tag`",
        "newer than 1.0.0",
        "not a list",
        &dir.md5("methods/Edited/latest/Edited"),
        "chmod +x",
        "neither Gone.jar nor Gone",
        "needs a value for `md5`",
    ] {
        assert!(printed.contains(phrase), "no {phrase:?} in\n{printed}");
    }
    dir.succeeds(&format!("{check} good"));
    let listed = dir.succeeds("method list --methods-dir methods").stdout;
    let has = |words: [&str; 2]| {
        listed
            .lines()
            .any(|line| line.split_whitespace().take(2).eq(words))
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
    let dir = TestDir::with_target();
    dir.write("Runner.java", include_str!("../programs/Runner.java"));
    fs::create_dir_all(dir.path("methods/Demo/latest")).unwrap();
    let jar = "methods/Demo/latest/Demo.jar";
    for line in [
        vec!["javac", "-Xlint:all", "-Werror", "Runner.java"],
        vec!["jar", "cfe", jar, "Runner", "Runner.class"],
    ] {
        let mut command = Command::new(line[0]);
        command.args(&line[1..]).current_dir(dir.path(""));
        assert!(command.status().unwrap().success());
    }
    let releases = format!(
        "- {{{OLD}, md5: {}, java_options: -Dcolour=red}}",
        dir.md5(jar)
    );
    dir.write("methods/Demo/releases.yml", &releases);
    for (flags, folder, trained) in [
        ("--da AFLcem --da-output D", "A", true),
        ("--detector-mode 0", "B", false),
    ] {
        dir.succeeds(&format!("{RUN} --fe Demo --fe-output {folder} {flags}"));
        assert_eq!(dir.ranks(folder), "loc_uniq: 2\nloc_dup: 2\n");
        let run = dir.read(&format!("{folder}/20/runner_output/run.yml"));
        assert!(
            run.starts_with(&format!("trained: {trained}\noption: \"red\"\n")),
            "{run}"
        );
    }
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_text_becomes_a_picture() {
    let dir = TestDir::with_target();
    let finding =
        "{file: toy.c, line: 3, flow: \"digraph { open -> close }\", bad: \"graph { -> }\"}";
    let body = format!("echo '{finding}' > \"$target\"");
    dir.add_method("Draws", "cli_version: 0.0.13, mode: 0", &body);
    dir.ends(
        &format!("{RUN} --fe Draws --fe-output F"),
        0,
        &["`bad` stays text"],
    );
    let pictures = dir.json("F/20/ranking.json")["suspects"][0][5].take();
    let svg = pictures[0][1].as_str().unwrap();
    assert!(pictures[0][0] == "flow" && pictures[1].is_null());
    assert!(svg.starts_with("<svg") && svg.contains(">close<"));
}

#[test]
#[ignore = "needs AFL++, clang and Python"]
fn the_bundled_examples_work() {
    let dir = TestDir::empty();
    dir.add_target("toy", "$CC -g -O0 -o program rcabench/toy.c");
    dir.write("e.yaml", &matrix("AFLplusplus", "[DStar, ClangAnalyzer]"));
    dir.succeeds("experiment e.yaml --execs 3000 --timeout 5000");
    let record = |name| dir.json(&format!("out/FE/{name}/AFLplusplus/toy/0/20/trial.json"));
    let dstar = record("DStar");
    assert!(dstar["augmentation"]["stats"]["executions"].as_u64() > Some(100));
    assert!(dstar["passing"].as_u64() > Some(0), "{dstar}");
    assert!(dstar["metrics"]["loc_uniq"].is_u64(), "{dstar}");

    let found = dir.read("out/FE/ClangAnalyzer/AFLplusplus/toy/0/20/runner_output/findings.yml");
    assert!(
        found.contains(&format!("startline: {}\n", line_of("crash"))),
        "{found}"
    );
    assert!(found.contains("core.NullDereference"), "{found}");
    dir.succeeds("method check DStar");
}
