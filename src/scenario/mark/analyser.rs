//! Marks candidates with any analyser that writes SARIF.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::log;
use super::record::MarkStore;
use crate::scenario::candidates::Candidate;
use crate::scenario::tool::{self, CandidateTool};
use crate::scenario::{Error, Language, Scenario, files};

/// The placeholders in an analyser's command, which scenarios/README.md describes.
const FILE: [&str; 2] = ["{file}", "@@"];
const FILES: &str = "{files}";
const DIR: &str = "{dir}";
const SARIF: &str = "{sarif}";
const SCENARIO: &str = "{scenario}";

pub const DEFAULT_TIME: Duration = Duration::from_secs(300);

/// A static analyser for one language, and the command that calls it.
#[derive(Clone, Debug)]
pub struct Analyser {
    pub name: String,
    pub language: Language,
    program: CandidateTool,
    arguments: Vec<String>,
    remedy: &'static str,
}

impl Analyser {
    /// Creates an analyser from its command's `words`. A candidate's path is added at the end
    /// unless they have a placeholder for one.
    pub fn new(name: &str, language: Language, words: &[impl AsRef<str>], time: Duration) -> Self {
        let mut words = words.iter().map(|word| word.as_ref().to_owned());
        let mut analyser = Self {
            name: name.to_owned(),
            language,
            program: CandidateTool {
                words: words.next().into_iter().collect(),
                time,
            },
            arguments: words.collect(),
            remedy: "install it, or give --analyser its full path",
        };
        if !analyser.takes_many() && !analyser.mentions(&FILE) {
            analyser.arguments.push(FILE[0].to_owned());
        }
        analyser
    }

    /// Returns Clang's analyser without its dead-code checkers, since a dead store is no weakness.
    pub fn clang(time: Duration) -> Self {
        let command = "clang --analyze --analyzer-output sarif -Xanalyzer -analyzer-disable-checker=deadcode \
                       -iquote {scenario} -o {sarif} {file}";
        let command: Vec<&str> = command.split(' ').collect();
        Self {
            remedy: "install clang",
            ..Self::new("clang", Language::C, &command, time)
        }
    }

    pub fn bandit(time: Duration) -> Self {
        let command = ["bandit", "-q", "-f", "sarif", "-o", SARIF, FILES];
        Self {
            remedy: "install it with `pip install 'bandit[sarif]'`",
            ..Self::new("bandit", Language::Python, &command, time)
        }
    }

    /// Returns whether one call serves all the candidates of a scenario.
    pub(super) fn takes_many(&self) -> bool {
        self.mentions(&[FILES, DIR]) && !self.mentions(&FILE)
    }

    fn mentions(&self, placeholders: &[&str]) -> bool {
        let has_placeholder = |word: &String| placeholders.iter().any(|one| word.contains(one));
        self.arguments.iter().any(has_placeholder)
    }

    pub(super) fn check_installed(&self) -> Result<(), Error> {
        self.program.locate(self.remedy).map(drop)
    }

    /// Returns a digest of the command, and of the files that it names, such as one of rules.
    pub(super) fn recipe(&self) -> String {
        let words = self.program.words.iter().chain(&self.arguments);
        let contents = |word: &String| {
            files::read(Path::new(word.rsplit('=').next().unwrap_or(word))).unwrap_or_default()
        };
        files::digest(words.flat_map(|word| [word.clone().into_bytes(), contents(word)]))
    }

    /// Analyses the candidates and stores their marks. The analyser gets copies, so that it sees no
    /// rejected candidate and leaves nothing in the suite.
    pub(super) fn mark(&self, scenario: &Scenario, candidates: &[&Candidate]) -> Result<(), Error> {
        let workspace = files::workspace()?;
        let dir = workspace.path().join("candidates");
        let output = workspace.path().join("log.sarif");
        let paths = candidates.iter().map(|candidate| candidate.copy_to(&dir));
        let paths = paths.collect::<Result<Vec<_>, _>>()?;
        let arguments = self.expand_arguments(scenario, &dir, &paths, &output);
        let run = self.program.run(&arguments, &dir)?;
        let text = match self.mentions(&[SARIF]) {
            true if output.exists() => files::read_text(&output)?,
            true => String::new(),
            false => String::from_utf8_lossy(&run.stdout).into_owned(),
        };
        // Many analysers exit with 1 when they have found something, so only the log counts.
        let log = match log::parse(&text) {
            Ok(log) if run.status.is_some() => log,
            parsed => {
                let complaint = run.complaint;
                let subject = match self.takes_many() {
                    true => "the candidates",
                    false => candidates[0].file_name(),
                };
                let cause = parsed.err().filter(|_| !text.trim().is_empty());
                let cause = cause.map_or_else(String::new, |cause| format!(" ({cause})"));
                let advice = match self.mentions(&[SARIF]) {
                    true => "",
                    false => "; if it writes a file, put {sarif} for its name",
                };
                return Err(self.program.failed(format!(
                    "gave no SARIF log for {subject}{cause}{advice}: {complaint}"
                )));
            }
        };
        let mut marks = match self.takes_many() {
            true => log.marks(candidates.iter().copied(), &scenario.source)?,
            false => [(candidates[0].index, log.only_mark(candidates[0]))].into(),
        };
        let (records, recipe) = (MarkStore::new(scenario, &self.name), self.recipe());
        let mut unmarked = None;
        for candidate in candidates {
            let mark = marks.remove(&candidate.index).unwrap_or_default();
            unmarked = unmarked.or(mark.note.clone().map(|note| (candidate.file_name(), note)));
            records.save(candidate, &recipe, mark, None)?;
        }
        match unmarked {
            Some((name, note)) => Err(self.program.failed(format!("left {name} unmarked: {note}"))),
            None => Ok(()),
        }
    }

    fn expand_arguments(
        &self,
        scenario: &Scenario,
        dir: &Path,
        paths: &[PathBuf],
        output: &Path,
    ) -> Vec<OsString> {
        let folder = tool::absolute(&scenario.folder);
        let fill = |word: &str, path: &Path| {
            let placeholders = [
                (FILE[0], path),
                (FILE[1], path),
                (FILES, path),
                (DIR, dir),
                (SARIF, output),
                (SCENARIO, &folder),
            ];
            let mut word = word.to_owned();
            for (placeholder, path) in placeholders {
                word = word.replace(placeholder, &path.to_string_lossy());
            }
            OsString::from(word)
        };
        let mut arguments = Vec::new();
        for word in &self.arguments {
            let repeats = if word.contains(FILES) { paths.len() } else { 1 };
            arguments.extend(paths[..repeats].iter().map(|path| fill(word, path)));
        }
        arguments
    }
}
