//! Runs an external extraction by MUBench's runner protocol, from the arguments to the ranking.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Instant;

use super::code_index::CodeIndex;
use super::findings::{self, RunnerFinding};
use super::release::{OLDEST, WITH_DEPENDENCIES};
use super::runner_call::{DEFAULT_TIMEOUT, RunnerCall};
use super::sources::SourceCopy;
use super::{DetectorMode, Error, ExternalMethod, display, spectrum};
use crate::base::disk::IoContext;
use crate::engine::exec::Subject;
use crate::methods::MethodContext;
use crate::methods::corpus::Corpus;
use crate::methods::rank::{Ranking, Suspect};

const FINDINGS: &str = "findings.yml";
const SARIF: &str = "findings.sarif";

/// Runs the extraction, and ranks the lines of the program that its findings name.
pub fn run(
    method: &ExternalMethod,
    subject: &Subject,
    corpus: &Corpus,
    context: MethodContext<'_>,
) -> Result<Ranking, Error> {
    let mut call = RunnerCall::start(method, subject, context)?;
    let code = CodeIndex::new(subject.program());
    let sources = SourceCopy::new(&code, call.work.join("src"), subject.monitor())?;
    let writes_sarif = method.release.writes_sarif;
    let output = call.out.join(if writes_sarif { SARIF } else { FINDINGS });
    add_arguments(&mut call, corpus, &sources, &output)?;
    let found = run_runner(&mut call, &output);
    let count = |(findings, _): &(Vec<_>, _)| findings.len();
    let found = call.finish(found, "number_of_findings", count)?;
    let mut ranking = to_ranking(found, &method.name, &code, &sources);
    display::draw_graphs(&mut ranking, context.deadline, subject.monitor());
    Ok(ranking)
}

/// Adds MUBench's keys in MUBench's order, and then ours if the runner has declared our interface.
fn add_arguments(
    call: &mut RunnerCall<'_>,
    corpus: &Corpus,
    sources: &SourceCopy,
    output: &Path,
) -> Result<(), Error> {
    let (method, subject, context) = (call.method, call.subject, call.context);
    let (release, program) = (&method.release, subject.program());
    let corpus_folder = call.work.join("corpus");
    match (method.mode, &method.examples) {
        (DetectorMode::MineAndDetect, _) => call.add_argument("detector_mode", "0"),
        (DetectorMode::DetectOnly, Some(all)) => {
            let subfolder = context.examples.map(|name| all.join(name));
            let examples = subfolder.as_ref().filter(|dir| dir.is_dir()).unwrap_or(all);
            call.add_argument("detector_mode", "1");
            call.add_argument("training_src_path", examples);
            call.add_argument("training_classpath", examples);
        }
        (DetectorMode::DetectOnly, None) => {
            let last = corpus.entries().last();
            let seconds = last.map_or(0, |entry| entry.time.ceil() as u64);
            corpus.save(&corpus_folder, &[], seconds, &serde_json::Map::new())?;
            call.add_argument("detector_mode", "1");
            call.add_argument("training_src_path", &corpus_folder);
            call.add_argument("training_classpath", corpus_folder.join("inputs"));
        }
    }
    call.add_argument("target_src_path", &sources.folder);
    call.add_argument("target_classpath", program.path());
    if !(OLDEST..WITH_DEPENDENCIES).contains(&release.version) {
        let libraries = program.modules()[1..].iter().map(|module| &*module.path);
        let all: Vec<OsString> = libraries.chain([program.path()]).map(Into::into).collect();
        call.add_argument("dep_classpath", all.join(":".as_ref()));
    }
    call.add_argument("target", output);
    call.add_run_info();
    if !release.has_our_interface() {
        return Ok(());
    }
    call.add_program_arguments()?;
    if method.needs_corpus() {
        call.add_argument("corpus", &corpus_folder);
    }
    if release.wants_spectrum || release.wants_coverage {
        let path = call.work.join("spectrum.json");
        let seed = Corpus::from_seed(subject.seed());
        let given = if method.needs_corpus() { corpus } else { &seed };
        let coverage = release.wants_coverage.then(|| call.work.join("coverage"));
        spectrum::write(subject, given, context, &path, coverage.as_deref())?;
        call.add_argument("spectrum", path);
        if let Some(folder) = coverage {
            call.add_argument("coverage", folder);
        }
    }
    let limit = call.time_left(method.timeout.unwrap_or(DEFAULT_TIMEOUT));
    call.add_argument("time_limit", limit.as_secs().max(1).to_string());
    Ok(())
}

/// Returns the findings as they are to be shown, and their scores from before post-processing.
fn run_runner(
    call: &mut RunnerCall<'_>,
    output: &Path,
) -> Result<(Vec<RunnerFinding>, Vec<f64>), Error> {
    let (method, start) = (call.method, Instant::now());
    let limit = method.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let end = call.run(limit)?;
    call.expect_success(end, "it", start)?;
    let yaml = call.out.join(FINDINGS);
    let mut found = match method.release.writes_sarif {
        true => findings::read_sarif(output)?,
        false => findings::read_yaml(output)?,
    };
    if method.release.writes_sarif || !yaml.exists() {
        fs::write(&yaml, findings::to_yaml(&found)).io_context("write", &yaml)?;
    }
    let scores = scores(&found);
    if let Some(program) = &method.release.postprocess {
        display::postprocess(call, program, limit, &yaml, &mut found)?;
    }
    Ok((found, scores))
}

/// Returns the runner's own scores, which reveal ties, if they agree with the order of its
/// findings. Otherwise the order decides, and each score is 1/rank.
fn scores(found: &[RunnerFinding]) -> Vec<f64> {
    let parse =
        |finding: &RunnerFinding| finding.field(&["confidence", "score"])?.parse::<f64>().ok();
    let given: Option<Vec<f64>> = found.iter().map(parse).collect();
    given
        .filter(|all| all.iter().all(|score| score.is_finite()) && all.is_sorted_by(|a, b| a >= b))
        .unwrap_or_else(|| (1..=found.len()).map(|rank| 1.0 / rank as f64).collect())
}

fn to_ranking(
    (found, scores): (Vec<RunnerFinding>, Vec<f64>),
    name: &str,
    code: &CodeIndex,
    sources: &SourceCopy,
) -> Ranking {
    let mut suspects = Vec::new();
    // Looking for a function goes through its whole file, and findings repeat their functions.
    let mut resolved = HashMap::new();
    for (number, (finding, score)) in (1..).zip(found.iter().zip(scores)) {
        let message = finding.field(&["why", "message", "description"]);
        let message = match message {
            Some(text) => text.replace(char::is_control, " "),
            None => format!("finding {number} of {name}"),
        };
        let lines = resolved
            .entry((&finding.file, finding.line, &finding.method))
            .or_insert_with(|| code.resolve(&sources.original(&finding.file), finding));
        for line in lines.iter().cloned() {
            let why = match finding.line {
                Some(_) => message.clone(),
                None => format!("{message} (it names no single line)"),
            };
            suspects.push(Suspect {
                whole_function: finding.line.is_none(),
                fields: finding.fields.clone(),
                ..Suspect::new(line, score, why)
            });
        }
    }
    Ranking::from_iter(suspects)
}
