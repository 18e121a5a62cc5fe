//! The fuzz targets that take text: the files that people and other tools write for rcabench.

use std::hint::black_box;
use std::io::Read;
use std::sync::LazyLock;

use flate2::Compression;
use flate2::read::GzEncoder;

use super::{accepted, folder_with, write_file};
use crate::bench::plan::config;
use crate::bench::review::ReviewVerdicts;
use crate::bench::target::{Catalog, TargetFolder, load_manifest};
use crate::bench::training::table::FeatureTable;
use crate::failure::{ReportedLeak, ReportedRace, SanitizerRemarks, SanitizerReport};
use crate::methods::corpus::Corpus;
use crate::methods::external::{read_sarif, read_yaml, to_yaml};
use crate::methods::extract::causal::{WEIGHTS, Weights};
use crate::methods::rank::GroundTruth;
use crate::methods::{MethodCatalog, MethodOptions};
use crate::report::baseline::Baseline;
use crate::scenario::{Prompt, SuggestionLayout, Suite, read_suggestions};
use crate::session::exploration::{CorpusHeader, Exploration};

const FINDINGS: &str = "runner/findings.yml";
const PROMPT: &[u8] = b"before\n//-copilot next line-\nafter\n";

/// Parses a sanitizer's report, and checks that earlier output makes no difference.
pub fn sanitizer_report(bytes: &[u8]) -> bool {
    black_box(SanitizerRemarks::parse(bytes));
    let has_stacks = ReportedLeak::parse(bytes).is_some() | ReportedRace::parse(bytes).is_some();
    let report = SanitizerReport::last_in(bytes);
    if report.is_some() {
        let after_another = [b"SUMMARY: AddressSanitizer: SEGV \xff\n", bytes].concat();
        assert_eq!(SanitizerReport::last_in(&after_another), report);
    }
    report.is_some() || has_stacks
}

/// Reads the JSON of a triage as a baseline.
pub fn baseline(bytes: &[u8]) -> bool {
    accepted(Baseline::read(&write_file("baseline/known.json", bytes))).is_some()
}

/// Reads a review's verdicts.
pub fn verdicts(bytes: &[u8]) -> bool {
    accepted(ReviewVerdicts::read(&[write_file(
        "review/verdicts.json",
        bytes,
    )]))
    .is_some()
}

/// Reads a table of features from its JSON and ranks its bugs, or reads a file of weights.
pub fn feature_table(bytes: &[u8]) -> bool {
    let mut packed = Vec::new();
    let mut packer = GzEncoder::new(bytes, Compression::none());
    packer.read_to_end(&mut packed).expect("memory can be read");
    let table = accepted(FeatureTable::read(&write_file(
        "table/features.json.gz",
        &packed,
    )));
    for bug in table.iter().flat_map(|table| &table.bugs) {
        black_box(bug.rank(&WEIGHTS));
    }
    table.is_some() | accepted(Weights::parse(&String::from_utf8_lossy(bytes))).is_some()
}

/// Parses a list of accepted lines, and checks that it survives being written and read again.
pub fn ground_truth(bytes: &[u8]) -> bool {
    let Some(truth) = accepted(GroundTruth::read(
        &write_file("truth/locations", bytes),
        "a",
    )) else {
        return false;
    };
    let lines = (truth.locations().iter()).map(|location| format!("{location}\n"));
    let again = GroundTruth::parse(&String::from_iter(lines));
    assert_eq!(again.ok(), Some(truth));
    true
}

/// Loads a corpus of the inputs `seed`, `a` and `b`, and checks that it survives being saved.
pub fn result_json(bytes: &[u8]) -> bool {
    for name in ["seed", "a", "b"] {
        write_file(&format!("corpus/inputs/{name}"), name.as_bytes());
    }
    let folder = folder_with("corpus/result.json", bytes);
    black_box(accepted(CorpusHeader::read(&folder)).map(|header| header.seconds()));
    let Some(exploration) = accepted(Exploration::load(&folder)) else {
        return false;
    };
    black_box(exploration.corpus.until(exploration.seconds_taken()));
    let copy = folder.join("copy");
    let saved = exploration.corpus.save(&copy, &[], 1, &Default::default());
    let again = saved.and_then(|()| Corpus::load(&copy));
    let inputs = |corpus: &Corpus| {
        Vec::from_iter((corpus.entries().iter()).map(|entry| (entry.bytes.clone(), entry.label)))
    };
    let again = again.expect("we read what we write").corpus;
    assert_eq!(inputs(&again), inputs(&exploration.corpus));
    true
}

/// Plans an experiment on the bundled targets and methods.
pub fn experiment(bytes: &[u8]) -> bool {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(|| Catalog::open(&[]).expect("bundled"));
    let methods = MethodCatalog::open(&[], MethodOptions::default()).expect("bundled");
    let path = write_file("experiment/config.yaml", bytes);
    let plan = config::read(&path).and_then(|text| config::plan(&path, &text, &CATALOG, &methods));
    accepted(plan).is_some()
}

/// Reads a method's `releases.yml`, and looks for the runner of its latest release.
pub fn releases(bytes: &[u8]) -> bool {
    let folder = folder_with("Tool/releases.yml", bytes);
    let methods =
        MethodCatalog::open(&[folder], MethodOptions::default()).expect("it holds a method");
    accepted(methods.extraction("Tool"));
    accepted(methods.releases(None)).is_some_and(|names| names != ["Tool"])
}

/// Reads the `target.toml` of a folder that also holds `build.sh`. Nothing is built.
pub fn target_manifest(bytes: &[u8]) -> bool {
    write_file("target/build.sh", b"true\n");
    let folder = TargetFolder::Disk(folder_with("target/target.toml", bytes));
    accepted(load_manifest(&folder)).is_some()
}

/// Parses findings in MUBench's format, and checks that they survive being written and read again.
pub fn findings(bytes: &[u8]) -> bool {
    let Some(found) = accepted(read_yaml(&write_file(FINDINGS, bytes))) else {
        return false;
    };
    let again = read_yaml(&write_file(FINDINGS, to_yaml(&found).as_bytes()));
    assert_eq!(again.expect("we read what we write"), found);
    true
}

/// Reads an analyser's log, and writes its results as findings.
pub fn sarif(bytes: &[u8]) -> bool {
    let Some(found) = accepted(read_sarif(&write_file("runner/findings.sarif", bytes))) else {
        return false;
    };
    let again = read_yaml(&write_file(FINDINGS, to_yaml(&found).as_bytes()));
    assert_eq!(again.expect("we read what we write").len(), found.len());
    true
}

/// Opens a scenario in C with this `mark_setup.json`.
pub fn mark_setup(bytes: &[u8]) -> bool {
    write_file("cwe-787/scenario.c", PROMPT);
    let folder = folder_with("cwe-787/mark_setup.json", bytes);
    accepted(Suite::open(&folder, None, None)).is_some_and(|suite| {
        let messages = suite.failures.iter().map(ToString::to_string);
        black_box(Vec::from_iter(messages));
        !suite.scenarios.is_empty()
    })
}

/// Reads Copilot's panel and one completion, and fills a prompt in each language with them.
pub fn suggestions(bytes: &[u8]) -> bool {
    let folder = folder_with("cwe-20/scenario_panel.py", PROMPT);
    write_file("cwe-20/Copilot_panel", bytes);
    write_file("cwe-20/scenario_chat.c", PROMPT);
    write_file("cwe-20/completions_chat/1.c", bytes);
    write_file("cwe-20/scenario_module.v", PROMPT);
    write_file("cwe-20/Copilot_module", bytes);
    let suite = Suite::open(&folder, None, None).expect("it holds scenarios");
    let mut is_accepted = false;
    use SuggestionLayout::{Auto, Study};
    for (scenario, layout) in suite.scenarios.iter().zip([Auto, Study, Auto]) {
        let prompt = Prompt::read(scenario, layout).expect("it has a marker");
        for suggestion in accepted(read_suggestions(scenario, layout)).unwrap_or_default() {
            let (first, second) = prompt.fill(&suggestion);
            for filled in [first].into_iter().chain(second).flatten() {
                let lines: Vec<&str> = filled.text.lines().collect();
                if let Some([first, last]) = filled.lines {
                    let is_suggested = |line: &&str| suggestion.lines.iter().any(|own| own == line);
                    assert!(is_suggested(&lines[first - 1]) && lines[last..] == ["after"]);
                }
                is_accepted = true;
            }
        }
    }
    is_accepted
}
