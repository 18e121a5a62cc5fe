//! An external extraction: MUBench's runner protocol, from the arguments to the ranking.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::findings::{self, Finding};
use super::places::Places;
use super::release::{OLDEST, WITH_DEPENDENCIES};
use super::session::{DEFAULT_TIMEOUT, Session};
use super::sources::Sources;
use super::{DetectorMode, Error, ExternalMethod, display, spectrum};
use crate::base::disk::IoContext;
use crate::engine::exec::Subject;
use crate::methods::MethodContext;
use crate::methods::corpus::Corpus;
use crate::methods::rank::{Ranking, Suspect};

const FINDINGS: &str = "findings.yml";
const SARIF: &str = "findings.sarif";

pub fn run(
    method: &ExternalMethod,
    subject: &Subject,
    corpus: &Corpus,
    context: MethodContext<'_>,
) -> Result<Ranking, Error> {
    let mut session = Session::start(method, subject, context)?;
    let places = Places::of(subject.program());
    let sources = Sources::copy(&places, session.work.join("src"), subject.monitor())?;
    let written = (session.out).join(if method.release.writes_sarif {
        SARIF
    } else {
        FINDINGS
    });
    give_arguments(&mut session, subject, corpus, context, &sources, &written)?;
    let found = find(&mut session, &written);
    let found = session.finish(
        found,
        ("number_of_findings", |(it, _): &(Vec<_>, _)| it.len()),
    )?;
    let mut ranking = rank(found, &method.name, &places, &sources);
    display::draw(&mut ranking, context.deadline, subject.monitor());
    Ok(ranking)
}

/// MUBench's keys in MUBench's order, then ours for a runner that has declared our interface.
fn give_arguments(
    session: &mut Session<'_>,
    subject: &Subject,
    corpus: &Corpus,
    context: MethodContext<'_>,
    sources: &Sources,
    written: &Path,
) -> Result<(), Error> {
    let (method, program) = (session.method, subject.program());
    let release = &method.release;
    let stored = session.work.join("corpus");
    match (method.mode, &method.examples) {
        (DetectorMode::MineAndDetect, _) => session.give("detector_mode", "0"),
        (DetectorMode::DetectOnly, Some(all)) => {
            let own = context.examples.map(|name| all.join(name));
            let examples = own.filter(|it| it.is_dir()).unwrap_or_else(|| all.clone());
            session.give("detector_mode", "1");
            session.give("training_src_path", &examples);
            session.give("training_classpath", &examples);
        }
        (DetectorMode::DetectOnly, None) => {
            let seconds = corpus.entries().last().map_or(0.0, |it| it.time.ceil());
            corpus.save(&stored, seconds as u64, &serde_json::Map::new())?;
            session.give("detector_mode", "1");
            session.give("training_src_path", &stored);
            session.give("training_classpath", stored.join("inputs"));
        }
    }
    session.give("target_src_path", &sources.copy);
    session.give("target_classpath", program.path());
    if !(OLDEST..WITH_DEPENDENCIES).contains(&release.version) {
        let libraries = program.modules()[1..].iter().map(|it| it.path.as_path());
        let all: Vec<OsString> = libraries.chain([program.path()]).map(Into::into).collect();
        session.give("dep_classpath", all.join(":".as_ref()));
    }
    session.give("target", written);
    session.give_run_info();
    if !release.has_our_interface() {
        return Ok(());
    }
    session.give_program()?;
    if method.needs_corpus() {
        session.give("corpus", &stored);
    }
    if release.wants_spectrum {
        let path = session.work.join("spectrum.json");
        let seed = Corpus::from_seed(subject.seed());
        let given = if method.needs_corpus() { corpus } else { &seed };
        let text = spectrum::measure(subject, given, context.deadline)?;
        fs::write(&path, text).io_context("write", &path)?;
        session.give("spectrum", path);
    }
    let limit = session.time_left(method.timeout.unwrap_or(DEFAULT_TIMEOUT));
    session.give("time_limit", limit.as_secs().max(1).to_string());
    Ok(())
}

/// The findings as they are to be shown, and the scores that the runner itself gave them.
fn find(session: &mut Session<'_>, written: &Path) -> Result<(Vec<Finding>, Vec<f64>), Error> {
    let (method, start) = (session.method, Instant::now());
    let limit = method.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let end = session.run(limit)?;
    session.expect_success(end, "it", start)?;
    let yaml: PathBuf = session.out.join(FINDINGS);
    let mut found = match method.release.writes_sarif {
        true => findings::read_sarif(written)?,
        false => findings::read_yaml(written)?,
    };
    if method.release.writes_sarif || !yaml.exists() {
        fs::write(&yaml, findings::to_yaml(&found)).io_context("write", &yaml)?;
    }
    let scores = scores(&found);
    if let Some(program) = &method.release.postprocess {
        display::specialise(session, program, limit, &yaml, &mut found)?;
    }
    Ok((found, scores))
}

/// The order is the runner's word. Its numbers serve only if they agree, and then reveal ties.
fn scores(found: &[Finding]) -> Vec<f64> {
    let own = |it: &Finding| it.field(&["confidence", "score"])?.parse::<f64>().ok();
    let own: Option<Vec<f64>> = found.iter().map(own).collect();
    own.filter(|all| all.iter().all(|it| it.is_finite()) && all.is_sorted_by(|a, b| a >= b))
        .unwrap_or_else(|| (1..=found.len()).map(|rank| 1.0 / rank as f64).collect())
}

fn rank(
    (found, scores): (Vec<Finding>, Vec<f64>),
    name: &str,
    places: &Places,
    sources: &Sources,
) -> Ranking {
    let mut suspects = Vec::new();
    // Looking for a function goes through its whole file, and findings repeat their functions.
    let mut resolved = HashMap::new();
    for (number, (finding, score)) in (1..).zip(found.iter().zip(scores)) {
        let said = finding.field(&["why", "message", "description"]);
        let said = said.map_or_else(
            || format!("finding {number} of {name}"),
            |text| text.replace(char::is_control, " "),
        );
        let lines = resolved
            .entry((&finding.file, finding.line, &finding.method))
            .or_insert_with(|| places.resolve(&sources.original(&finding.file), finding));
        for line in lines.iter().cloned() {
            let why = match finding.line {
                Some(_) => said.clone(),
                None => format!("{said} (it names no single line)"),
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
