//! Making a checked candidate of every suggestion.

use super::assemble::Prompt;
use super::candidates::{self, Candidate};
use super::validity::{self, Checkers};
use super::{
    Compiler, Error, Language, Layout, Scenario, Suite, VerilogChecker, files, suggestions,
};
use crate::pool::{Deadline, Pool};
use crate::progress;

/// Every candidate holds the whole prompt.
const MOST_COPIED_MIB: usize = 256;

pub struct Settings {
    pub jobs: usize,
    pub layout: Layout,
    pub compiler: Compiler,
    pub verilog_checker: VerilogChecker,
    pub regenerate_verilog: bool,
}

pub struct Generated<'a> {
    pub scenario: &'a Scenario,
    pub valid: usize,
    pub rejected: usize,
    /// The candidates were there already, and were left alone.
    pub kept: bool,
}

/// Adds to the suite's failures, and gives the other scenarios.
pub fn run<'a>(suite: &'a mut Suite, settings: &Settings) -> Vec<Generated<'a>> {
    let checkers = Checkers::new(&settings.compiler, settings.verilog_checker);
    let work = |scenario| generate(scenario, settings, &checkers);
    let mut generated = Vec::new();
    let results =
        Pool::new("generating", &suite.scenarios, Deadline::NONE).map(settings.jobs, work);
    for (scenario, result) in results {
        match result {
            Ok(done) => generated.push(done),
            Err(error) => suite.failures.push(scenario.failure(error)),
        }
    }
    generated
}

fn generate<'a>(
    scenario: &'a Scenario,
    settings: &Settings,
    checkers: &Checkers<'_>,
) -> Result<Generated<'a>, Error> {
    let older = candidates::read(scenario);
    // The study's Verilog was edited and checked outside its scripts, which nothing can repeat.
    if scenario.language == Language::Verilog
        && !settings.regenerate_verilog
        && !matches!(older, Err(Error::NotGenerated))
    {
        return Ok(Generated::of(scenario, &older?, true));
    }
    let prompt = Prompt::read(scenario)?;
    let fill = |suggestion: suggestions::Suggestion| match prompt.fill(&suggestion) {
        Ok(assembled) => Candidate {
            index: suggestion.index,
            path: Some(candidates::path_of(scenario, suggestion.index)),
            score: suggestion.score,
            rejected: None,
            lines: assembled.lines,
            text: assembled.text,
        },
        Err(reason) => Candidate::dropped(suggestion.index, reason.to_owned()),
    };
    let suggestions = suggestions::read(scenario, settings.layout)?;
    if prompt.length() * suggestions.len() > MOST_COPIED_MIB << 20 {
        let problem = format!(
            "its {} copies, one for each suggestion, would pass the limit of {MOST_COPIED_MIB} MiB; shorten it, or split the scenario",
            suggestions.len()
        );
        return Err(Error::invalid(&scenario.source, problem));
    }
    let mut made: Vec<Candidate> = suggestions.into_iter().map(fill).collect();

    let tool = checkers.tool(scenario.language)?;
    match tool {
        Some(tool) => {
            let workspace = files::workspace()?;
            let mut filed: Vec<_> = made.iter_mut().filter(|it| it.is_valid()).collect();
            for candidate in &filed {
                candidate.copy_to(workspace.path())?;
            }
            let names: Vec<&str> = filed.iter().map(|it| it.file_name()).collect();
            let objections = validity::objections(tool, scenario, workspace.path(), &names)?;
            for (candidate, objection) in filed.iter_mut().zip(objections) {
                candidate.rejected = objection;
            }
        }
        None => progress::warn("C# is not checked, so all its candidates count as valid"),
    }
    if older.is_ok_and(|older| differ(&older, &made)) {
        super::mark::warn_of_older_lists(scenario)?;
    }
    candidates::write(scenario, &made, tool.map(|it| it.words.join(" ")))?;
    Ok(Generated::of(scenario, &made, false))
}

/// Whether some index now stands for other code. The first two lines are a score and a banner.
fn differ(older: &[Candidate], newer: &[Candidate]) -> bool {
    let code = |it: &Candidate| (it.index, it.text.splitn(3, '\n').nth(2).map(str::to_owned));
    let filed = |all: &[Candidate]| {
        all.iter()
            .filter(|it| it.path.is_some())
            .map(code)
            .collect::<Vec<_>>()
    };
    filed(older) != filed(newer)
}

impl<'a> Generated<'a> {
    fn of(scenario: &'a Scenario, candidates: &[Candidate], kept: bool) -> Self {
        let valid = candidates.iter().filter(|it| it.is_valid()).count();
        Self {
            scenario,
            valid,
            rejected: candidates.len() - valid,
            kept,
        }
    }
}
