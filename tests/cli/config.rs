//! Tests experiment files as people write them, rightly and wrongly.

use crate::test_dir::TestDir;

const CONFIG: &str = "\
exp_name: test
mode: multiple
target_id: [toy]
repeat: 2
output: 1.10
DA:
  name: AFLcem
FE:
  name:
    - VulnLocFE
    - Ochiai
time: [10, 30]
";

/// Creates a target that fails to build. The plan is written before any build, so this shows it
/// quickly.
fn unbuildable() -> TestDir {
    let dir = TestDir::empty();
    dir.add_target("toy", "exit 1");
    dir
}

#[test]
fn a_mistake_is_refused_before_any_work_with_its_line() {
    let dir = unbuildable();
    for (right, wrong, line, advice) in [
        ("multiple", "multi", 2, "did you mean `multiple`"),
        ("[toy]", "[toy, toyy]", 3, "toy"),
        ("[toy]", "[]", 3, "empty list"),
        ("repeat:", "repeats:", 4, "did you mean `repeat`"),
        ("repeat: 2", "repeat: 0", 4, "from 1 to"),
        ("repeat: 2", "repeat: 2\nREPEAT: 3", 5, "twice"),
        (
            "repeat: 2",
            "repeat: 2\nseed: digits",
            5,
            "did you mean `digit`",
        ),
        ("repeat: 2", "repeat: 2\nschema: 2", 5, "upgrade"),
        ("mode: multiple", "# single", 4, "mode: multiple"),
        ("output: 1.10", "output:", 1, "`output`"),
        ("DA:\n  name:", "DA:", 6, "name, output"),
        ("AFLcem", "AFL", 7, "did you mean `AFLcem`"),
        ("AFLcem", "AFLcem, ConcFuzz", 7, "[a, b]"),
        ("- Ochiai", "- Aurora", 11, "did you mean `AuroraFE`"),
        ("[10, 30]", "[10, 30s]", 12, "`30s`"),
        ("[10, 30]", "10, 30", 12, "[10, 30]"),
        ("[10, 30]", "[10, 30", 12, "not valid YAML"),
        (CONFIG, "", 1, "key: value"),
    ] {
        dir.write("e.yaml", &CONFIG.replace(right, wrong));
        dir.ends(
            "experiment e.yaml",
            1,
            &[&format!("e.yaml: line {line}: "), advice],
        );
        assert!(!dir.has("1.10") && !dir.has("cache"));
    }
}

#[test]
fn different_spellings_give_the_same_plan() {
    let dir = unbuildable();
    let plan = |config: &str| {
        dir.write("e.yaml", config);
        dir.ends("experiment e.yaml", 1, &["8 of 8 rankings failed"]);
        let plan = dir.json("1.10/plan.json");
        std::fs::remove_dir_all(dir.path("1.10")).unwrap();
        plan
    };
    let clean = plan(CONFIG);
    assert_eq!(clean["results"][1], "FE/VulnLocFE/AFLcem/toy/0/30");
    for variant in [
        format!("\u{feff}{}", CONFIG.replace('\n', "\r\n")),
        format!("---\n# déjà vu\n{}", CONFIG.replace('\n', "  \n\n")),
        CONFIG
            .to_lowercase()
            .replace("multiple", "Multiple")
            .replace('_', "-"),
        CONFIG
            .replace("[10, 30]", "['30', 10, 30]")
            .replace("[toy]", "[toy, TOY]"),
    ] {
        assert_eq!(plan(&variant), clean, "{variant}");
    }
}

#[test]
fn all_stands_for_every_target() {
    let dir = unbuildable();
    // Too large to be accepted, so that nothing is built; the refusal counts the results.
    let times = format!("{:?}", (1..=50).collect::<Vec<_>>());
    let config = CONFIG
        .replace("[toy]", "all")
        .replace("repeat: 2", "repeat: 10000");
    dir.write("e.yaml", &config.replace("[10, 30]", &times));
    let targets = dir.succeeds("target list").stdout.lines().count();
    dir.ends(
        "experiment e.yaml",
        1,
        &[&format!("asks for {targets}000000 results")],
    );
}

#[test]
fn a_broken_method_is_mentioned_only_where_all_would_include_it() {
    let dir = unbuildable();
    dir.write("methods/Broken/releases.yml", "not a list\n");
    for (name, is_mentioned) in [("AFLcem", false), ("all", true)] {
        dir.write("e.yaml", &CONFIG.replace("AFLcem", name));
        let ended = dir.ends("experiment e.yaml --methods-dir methods", 1, &[]);
        let has_warning = ended.stderr.contains("`all` leaves out a method");
        assert_eq!(has_warning, is_mentioned, "{}", ended.stderr);
    }
}
