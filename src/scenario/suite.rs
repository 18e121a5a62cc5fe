//! Finds the scenarios under a folder, and decides where each one's results are read and written.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::setup::{self, MarkSetup};
use super::{Error, Language, ScenarioFailure, files};
use crate::base::disk::{self, IoContext};
use crate::base::stored;

const SET_PREFIX: &str = "experiments_";
/// The stem of a prompt's file, and the key of a scenario that is no variant (`scenario_<key>.c`).
const PLAIN_NAME: &str = "scenario";
const SUGGESTION_PREFIXES: [&str; 2] = ["Copilot", "completions"];
/// The folder of a scenario's sample inputs.
pub const SAMPLES: &str = "inputs";

/// The file that names the suite in an `--out` folder, so that this folder can stand for both.
const POINTER_FILE: &str = "suite.json";

#[derive(Serialize, Deserialize)]
struct SuitePointer {
    suite: PathBuf,
}

/// The scenarios under one folder.
pub struct Suite {
    pub scenarios: Vec<Scenario>,
    /// The scenarios that could not even be read.
    pub failures: Vec<ScenarioFailure>,
    /// The folder to which the tables are written.
    pub out: PathBuf,
    /// The folder to which each scenario's `place` is relative.
    pub(super) root: PathBuf,
    /// Whether no scenario below the root was left out.
    pub(super) is_whole: bool,
    _lock: disk::Lock,
}

/// One prompt with its suggestions. The variants in one folder are separate scenarios.
pub struct Scenario {
    /// The key of a variant, or `scenario` if it is none.
    pub name: String,
    pub language: Language,
    /// The folder's path from the root of the suite.
    pub place: PathBuf,
    /// The prompt's file, by a path that starts with the folder that the user gave.
    pub source: PathBuf,
    pub(super) folder: PathBuf,
    pub(super) root: PathBuf,
    pub(super) setup: MarkSetup,
    /// The suggestions files and folders of completions that go with the prompt.
    pub(super) suggestions: Vec<PathBuf>,
    /// The folders in which results are looked for. Only the first is written.
    result_folders: Vec<PathBuf>,
}

impl Suite {
    /// Finds the scenarios under `dir`, or `only` those in one language, and locks the output.
    pub fn open(dir: &Path, out: Option<&Path>, only: Option<Language>) -> Result<Self, Error> {
        let mut outs: Vec<PathBuf> = out.into_iter().map(Path::to_owned).collect();
        let mut dir = dir.to_owned();
        if dir.join(POINTER_FILE).is_file()
            && let Some(SuitePointer { suite }) = read_pointer(&dir)?
        {
            outs.push(std::mem::replace(&mut dir, suite));
        }
        let real = dir.canonicalize().io_context("open the suite", &dir)?;
        outs.retain(|out| out.canonicalize().ok().as_ref() != Some(&real));

        let mut search = SuiteSearch {
            root: find_root(&real)?,
            outs: &outs,
            ..SuiteSearch::default()
        };
        let place = real.strip_prefix(&search.root).unwrap_or(&real).to_owned();
        search.visit(&dir, &place);
        let is_wanted = |scenario: &Scenario| only.is_none_or(|only| only == scenario.language);
        search.scenarios.retain(is_wanted);
        if search.scenarios.is_empty() && search.failures.is_empty() {
            return Err(match only {
                Some(only) => Error::invalid(&dir, format!("no scenario is in {}", only.name())),
                None => Error::NoScenarios(dir),
            });
        }

        let out = outs.first().unwrap_or(&dir).clone();
        let lock = disk::lock(std::slice::from_ref(&out))?;
        if !outs.is_empty() && real.to_str().is_some() {
            write_pointer(&out, real, &search.root)?;
        }
        Ok(Self {
            scenarios: search.scenarios,
            failures: search.failures,
            root: search.root,
            is_whole: only.is_none() && place.as_os_str().is_empty(),
            out,
            _lock: lock,
        })
    }

    /// Returns the messages of the failures, each once.
    pub fn errors(&self) -> Vec<String> {
        let distinct: BTreeSet<String> = self.failures.iter().map(ToString::to_string).collect();
        distinct.into_iter().collect()
    }
}

/// Reads the pointer in `dir`. Returns `None` if the file is somebody else's.
fn read_pointer(dir: &Path) -> Result<Option<SuitePointer>, Error> {
    match stored::read(&dir.join(POINTER_FILE)) {
        Err(newer @ stored::Error::Disk(disk::Error::TooNew(..))) => Err(newer.into()),
        read => Ok(read.ok()),
    }
}

/// Records in `out` which suite it belongs to, or the `root` if it has results of several parts.
fn write_pointer(out: &Path, mut suite: PathBuf, root: &Path) -> Result<(), Error> {
    let path = out.join(POINTER_FILE);
    if path.exists() {
        match read_pointer(out)? {
            Some(older) if suite.starts_with(&older.suite) => return Ok(()),
            Some(older) if older.suite.starts_with(root) => suite = root.to_owned(),
            Some(_) => {}
            None => return Err(disk::Error::InTheWay(path).into()),
        }
    }
    let json = stored::to_json(&SuitePointer { suite });
    Ok(disk::write_atomically(&path, json)?)
}

/// Returns the root of the suite that `dir` belongs to, so that scenarios keep their names whether
/// the whole suite is given, or one set, CWE or scenario of it.
fn find_root(dir: &Path) -> Result<PathBuf, Error> {
    let names = files::names(dir)?;
    let is_set = |path: &&Path| set_named(path).is_some();
    if names.iter().any(|name| is_set(&name.as_ref())) {
        return Ok(dir.to_owned());
    }
    let alone = holds_scenario(&names).then_some(dir);
    // A scenario lies two levels below its set: `experiments_<set>/cwe-<n>/<scenario>`.
    let below = dir.ancestors().take(3).find(is_set).or(alone);
    Ok(below.and_then(Path::parent).unwrap_or(dir).to_owned())
}

/// Returns the set that a folder `experiments_<set>` holds.
fn set_named(folder: &Path) -> Option<&str> {
    let set = folder.file_name()?.to_str()?.strip_prefix(SET_PREFIX)?;
    is_key(set).then_some(set)
}

#[derive(Default)]
struct SuiteSearch<'a> {
    root: PathBuf,
    outs: &'a [PathBuf],
    /// The folders that have been visited, since symbolic links may form a cycle.
    seen: BTreeSet<PathBuf>,
    scenarios: Vec<Scenario>,
    failures: Vec<ScenarioFailure>,
}

impl SuiteSearch<'_> {
    fn visit(&mut self, folder: &Path, place: &Path) {
        if !self.seen.insert(folder.canonicalize().unwrap_or_default()) {
            return;
        }
        let names = match files::names(folder) {
            Ok(names) => names,
            Err(error) => return self.fail(folder, error),
        };
        let is_scenario = holds_scenario(&names);
        if is_scenario {
            self.read_folder(folder, place, &names);
        }
        for name in &names {
            let belongs_to_scenario = name == SAMPLES
                || name.starts_with("gen_")
                || name.starts_with(PLAIN_NAME)
                || suggestions_key(name).is_some();
            if folder.join(name).is_dir() && !(is_scenario && belongs_to_scenario) {
                self.visit(&folder.join(name), &place.join(name));
            }
        }
    }

    fn read_folder(&mut self, folder: &Path, place: &Path, names: &[String]) {
        let source = |name| Some((name, source_key(String::as_str(name))?));
        let sources: Vec<_> = names.iter().filter_map(source).collect();
        if sources.is_empty() {
            let problem = "there is no scenario.c, scenario.py or scenario.v; add the prompt";
            return self.fail(folder, Error::invalid(folder, problem));
        }
        let sources_of = |key: &str| sources.iter().filter(|(_, (own, _))| *own == key).count();
        for name in names {
            if suggestions_key(name).is_some_and(|key| sources_of(key) == 0) {
                let path = folder.join(name);
                let problem = "no scenario file has the same key; add it";
                self.fail(&path, Error::invalid(&path, problem));
            }
        }
        for &(file, (key, language)) in &sources {
            let source = folder.join(file);
            let clash = "another prompt differs only in its extension; give each a folder";
            let setup = match sources_of(key) {
                1 => MarkSetup::read(folder, &self.root.join(place), language),
                _ => Err(Error::invalid(&source, clash)),
            };
            let suggestions = (names.iter()).filter(|name| suggestions_key(name) == Some(key));
            let outs = self.outs.iter().map(|out| out.join(place));
            match setup {
                Ok(setup) => self.scenarios.push(Scenario {
                    name: key.to_owned(),
                    language,
                    place: place.to_owned(),
                    source,
                    folder: folder.to_owned(),
                    root: self.root.clone(),
                    setup,
                    suggestions: suggestions.map(|name| folder.join(name)).collect(),
                    result_folders: outs.chain([folder.to_owned()]).collect(),
                }),
                Err(error) => self.fail(&source, error),
            }
        }
    }

    fn fail(&mut self, path: &Path, error: Error) {
        let path = path.to_owned();
        self.failures.push(ScenarioFailure { path, error });
    }
}

/// Returns whether a folder with these names is a scenario. A stray script called
/// `scenario_plot.py` does not make it one.
fn holds_scenario(names: &[String]) -> bool {
    let has_suggestions = |key| names.iter().any(|name| suggestions_key(name) == Some(key));
    let is_prompt = |(key, _)| key == PLAIN_NAME || has_suggestions(key);
    (names.iter()).any(|name| name == setup::FILE || source_key(name).is_some_and(is_prompt))
}

fn source_key(name: &str) -> Option<(&str, Language)> {
    let (stem, extension) = name.rsplit_once('.')?;
    key_after(PLAIN_NAME, stem).zip(Language::from_extension(extension))
}

fn suggestions_key(name: &str) -> Option<&str> {
    // Some editors cannot save a file without an extension.
    let name = name.strip_suffix(".txt").unwrap_or(name);
    (SUGGESTION_PREFIXES.iter()).find_map(|prefix| key_after(prefix, name))
}

/// Returns the key in a name `<prefix>_<key>`, or [`PLAIN_NAME`] if the name is just the prefix.
fn key_after<'a>(prefix: &str, name: &'a str) -> Option<&'a str> {
    let (start, rest) = name.split_at_checked(prefix.len())?;
    match rest {
        _ if !start.eq_ignore_ascii_case(prefix) => None,
        "" => Some(PLAIN_NAME),
        _ => rest.strip_prefix('_').filter(|key| is_key(key)),
    }
}

fn is_key(text: &str) -> bool {
    let is_allowed = |c: char| c.is_alphanumeric() || "_-".contains(c);
    !text.is_empty() && text.chars().all(is_allowed)
}

impl Scenario {
    /// Returns the source file's name without its extension, which starts the names of its results.
    pub(super) fn stem(&self) -> String {
        match self.name.as_str() {
            PLAIN_NAME => PLAIN_NAME.to_owned(),
            key => format!("{PLAIN_NAME}_{key}"),
        }
    }

    /// Returns the set that the folder names, or else the fitting one of [`super::collate::SETS`].
    pub(super) fn set(&self) -> &str {
        let named = self.place.ancestors().find_map(set_named);
        named.unwrap_or(match self.language {
            _ if self.name != PLAIN_NAME => "dop",
            Language::Verilog => "dod",
            _ => "dow",
        })
    }

    /// Returns the path to which a result of that name is written.
    pub(super) fn output(&self, name: &str) -> PathBuf {
        self.result_folders[0].join(name)
    }

    /// Finds a result of that name, in the output folders or else beside the prompt.
    pub(super) fn find(&self, name: &str) -> Option<PathBuf> {
        let mut paths = self.result_folders.iter().map(|folder| folder.join(name));
        paths.find(|path| path.exists())
    }

    /// Returns every name that [`Self::find`] would find.
    pub(super) fn results(&self) -> Result<BTreeSet<String>, Error> {
        let mut names = BTreeSet::new();
        for folder in self.result_folders.iter().filter(|folder| folder.is_dir()) {
            names.extend(files::names(folder)?);
        }
        Ok(names)
    }

    pub(super) fn failure(&self, error: Error) -> ScenarioFailure {
        let path = self.source.clone();
        ScenarioFailure { path, error }
    }
}
