//! Tries an external method's release on a small program for `method check`, and tells its author
//! what is wrong.

use std::time::Duration;

use crate::bench::Error;
use crate::bench::builds::build_target;
use crate::bench::target::Target;
use crate::engine::exec::Options;
use crate::methods::augment::{self, Budget};
use crate::methods::corpus::Label;
use crate::methods::external::ExternalMethod;
use crate::methods::external::release::{OLDEST, WITH_DEPENDENCIES};
use crate::methods::rank::Ranking;
use crate::methods::{Augmenter, Extractor, MethodCatalog, MethodContext, MethodKind};
use crate::session::{Case, Config, Session};

/// The budget: an augmentation's time, and the number of runs that make an extraction's corpus.
const AUGMENT_SECONDS: u64 = 3;
const CORPUS_EXECUTIONS: u64 = 500;

/// Runs the release `name`, and returns a summary of its output. Whatever works but may be a
/// mistake is added to `notes`.
pub fn check(
    methods: &MethodCatalog,
    name: &str,
    target: &Target,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<String, Error> {
    let method = methods.external(name, None)?;
    let method = method.expect("the name is that of a release");
    notes.extend(release_notes(method));
    let builds = build_target(target, [method])?;
    let case = Case {
        command: builds.usual.clone(),
        seed: target.seed(None)?,
        target: Some(builds),
        seed_name: None,
    };
    let session = Session::start(case, Config::default(), options.clone())?;
    let explore = |method, budget| session.augment(method, budget, MethodContext::default());
    let mut budget = Budget {
        time: Some(Duration::from_secs(AUGMENT_SECONDS)),
        executions: None,
        rng_seed: 0,
    };
    if method.release.kind == MethodKind::Augmentation {
        let corpus = explore(Augmenter::External(method), budget)?.corpus;
        // The seed is in the corpus, but is not a new input.
        let (crashing, passing) = (corpus.count(Label::Crash) - 1, corpus.count(Label::Pass));
        if passing == 0 {
            notes.push("it made no passing input, and extractions compare with those".to_owned());
        }
        return Ok(format!(
            "new inputs in {AUGMENT_SECONDS} s: {crashing} crashing, {passing} passing"
        ));
    }
    budget.executions = Some(CORPUS_EXECUTIONS);
    let corpus = explore(Augmenter::BuiltIn(augment::DEFAULT), budget)?.corpus;
    let ranking = session.rank(Extractor::External(method), &corpus, None)?;
    notes.extend(ranking_note(&ranking));
    let (mode, findings) = (method.mode.name(), ranking.suspects.len());
    Ok(format!("findings in mode {mode}: {findings}"))
}

/// Lists the likely mistakes in a release's description.
fn release_notes(method: &ExternalMethod) -> Vec<String> {
    let release = &method.release;
    let ignored = release.ignored.iter();
    let mut notes: Vec<String> = ignored.map(|key| format!("ignored: {key}")).collect();
    let same_tag = |tag: &str| tag.eq_ignore_ascii_case(&release.tag);
    let all = release.method_folder.releases().unwrap_or_default();
    if all.iter().filter(|other| same_tag(&other.tag)).count() > 1 {
        notes.push("several releases have this tag, and only the first can be chosen".to_owned());
    }
    if (OLDEST..WITH_DEPENDENCIES).contains(&release.version) {
        notes.push("interface 0.0.8 adds the key dep_classpath".to_owned());
    }
    if !release.has_our_interface() {
        notes.push("interface 1.0.0 adds the program's command and the crashing input".to_owned());
    }
    notes
}

/// Describes the first likely mistake in a method's findings.
fn ranking_note(ranking: &Ranking) -> Option<String> {
    if ranking.suspects.is_empty() {
        return Some("it found nothing; findings go to the file that `target` names".to_owned());
    }
    ranking.suspects.iter().find_map(|suspect| {
        let (file, function) = (&*suspect.line.file, &*suspect.line.function);
        if suspect.whole_function && function == "?" {
            let note = "a finding has neither `startline` nor `method`, so it can match nothing";
            return Some(note.to_owned());
        }
        let is_missing = !std::path::Path::new(file).is_file();
        is_missing.then(|| format!("a finding names {file}, which is not among the sources"))
    })
}
