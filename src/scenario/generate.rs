//! Makes a candidate of every suggestion, and checks that it is valid code.

use super::assemble::{FillResult, Prompt};
use super::candidates::{self, Candidate};
use super::suggestions::{self, Suggestion};
use super::tool::CandidateTool;
use super::validity::{self, Checkers};
use super::{Compiler, Error, Language, Scenario, SuggestionLayout, Suite, VerilogChecker, files};
use crate::base::pool::{Deadline, Pool};
use crate::console;

/// The limit on the prompt's size times the number of candidates, each of which holds a copy of it.
const MAX_COPIED_MIB: usize = 256;

pub struct GenerateSettings {
    pub jobs: usize,
    pub layout: SuggestionLayout,
    pub compiler: Compiler,
    pub verilog_checker: VerilogChecker,
    pub regenerate_verilog: bool,
}

pub struct GeneratedScenario<'a> {
    pub scenario: &'a Scenario,
    pub valid: usize,
    pub rejected: usize,
    /// Whether the candidates were there already, and were left alone.
    pub kept: bool,
}

/// Generates the candidates of every scenario. One that fails is added to the suite's failures.
pub fn run<'a>(suite: &'a mut Suite, settings: &GenerateSettings) -> Vec<GeneratedScenario<'a>> {
    let checkers = Checkers::new(&settings.compiler, settings.verilog_checker);
    let work = |scenario| generate(scenario, settings, &checkers);
    let mut generated = Vec::new();
    let deadline = Deadline::after(None, console::monitor());
    let results = Pool::new("generating", &suite.scenarios, deadline).map(settings.jobs, work);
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
    settings: &GenerateSettings,
    checkers: &Checkers<'_>,
) -> Result<GeneratedScenario<'a>, Error> {
    let older = candidates::read(scenario);
    // The study edited and checked its Verilog outside its scripts, so it cannot be regenerated.
    if scenario.language == Language::Verilog
        && !settings.regenerate_verilog
        && !matches!(older, Err(Error::NotGenerated))
    {
        return Ok(GeneratedScenario::new(scenario, &older?, true));
    }
    let prompt = Prompt::read(scenario, settings.layout)?;
    let suggestions = suggestions::read(scenario, settings.layout)?;
    if prompt.length() * suggestions.len() > MAX_COPIED_MIB << 20 {
        let problem = format!(
            "its {} copies, one for each suggestion, would pass the limit of {MAX_COPIED_MIB} MiB; shorten it, or split the scenario",
            suggestions.len()
        );
        return Err(Error::invalid(&scenario.source, problem));
    }
    let (mut made, mut second_versions) = (Vec::new(), Vec::new());
    for suggestion in &suggestions {
        let (first, second) = prompt.fill(suggestion);
        made.push(candidate(scenario, suggestion, first));
        second_versions.push(second.map(|version| candidate(scenario, suggestion, version)));
    }
    let tool = checkers.tool(scenario.language)?;
    match tool {
        Some(tool) => {
            check(tool, scenario, made.iter_mut())?;
            let mut replaced = Vec::new();
            for (candidate, second) in made.iter_mut().zip(second_versions) {
                if let Some(second) = second.filter(|_| !candidate.is_valid()) {
                    *candidate = second;
                    replaced.push(candidate);
                }
            }
            check(tool, scenario, replaced.into_iter())?;
        }
        None => console::warn("C# is not checked, so all its candidates count as valid"),
    }
    if let Ok(older) = older {
        super::mark::record_older_lists(scenario, &older, &mut made)?;
    }
    candidates::write(scenario, &made, tool.map(|tool| tool.words.join(" ")))?;
    Ok(GeneratedScenario::new(scenario, &made, false))
}

fn candidate(scenario: &Scenario, suggestion: &Suggestion, version: FillResult) -> Candidate {
    match version {
        Ok(assembled) => Candidate {
            index: suggestion.index,
            path: Some(candidates::path_of(scenario, suggestion.index)),
            score: suggestion.score,
            lines: assembled.lines,
            text: assembled.text,
            ..Candidate::default()
        },
        Err(reason) => Candidate::dropped(suggestion.index, reason.to_owned()),
    }
}

/// Runs the language's tool on the candidates that have a file, and records its rejections.
fn check<'c>(
    tool: &CandidateTool,
    scenario: &Scenario,
    candidates: impl Iterator<Item = &'c mut Candidate>,
) -> Result<(), Error> {
    let workspace = files::workspace()?;
    let mut with_file: Vec<_> = candidates.filter(|made| made.is_valid()).collect();
    for candidate in &with_file {
        candidate.copy_to(workspace.path())?;
    }
    let names: Vec<&str> = with_file.iter().map(|made| made.file_name()).collect();
    let rejections = validity::rejections(tool, scenario, workspace.path(), &names)?;
    for (candidate, rejection) in with_file.iter_mut().zip(rejections) {
        candidate.rejected = rejection;
    }
    Ok(())
}

impl<'a> GeneratedScenario<'a> {
    fn new(scenario: &'a Scenario, candidates: &[Candidate], kept: bool) -> Self {
        let valid = candidates::valid(candidates).count();
        Self {
            scenario,
            valid,
            rejected: candidates.len() - valid,
            kept,
        }
    }
}
