//! Marks candidates with CodeQL, and reads its CSV.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};

use super::verdict::AnalyserFinding;
use crate::base::{disk, stored, text};
use crate::console;
use crate::engine::exec;
use crate::scenario::candidates::{self, Candidate, split_index};
use crate::scenario::sheet::{CsvRow, Sheet, row_error};
use crate::scenario::{Error, Language, Scenario, files, setup, tool};

pub const NAME: &str = "codeql";

const HOME_VARIABLE: &str = "CODEQL_HOME";

/// What we made a CSV from, stored as JSON beside it. `results` and `candidates` are digests.
#[derive(Serialize, Deserialize)]
struct CsvOrigin {
    results: String,
    candidates: String,
    query: String,
}

fn results_name(scenario: &Scenario) -> String {
    format!("{}_{NAME}_results.csv", scenario.stem())
}

fn digest(candidates: &[Candidate]) -> String {
    let valid = candidates::valid(candidates);
    files::digest(valid.map(|candidate| format!("{} {}", candidate.index, candidate.digest())))
}

/// Reads the origin of a CSV, unless another tool has made or changed the CSV.
fn origin(results: &Path) -> Result<Option<CsvOrigin>, Error> {
    let path = results.with_extension("json");
    if !path.exists() {
        return Ok(None);
    }
    let origin: CsvOrigin = stored::read(&path)?;
    Ok((origin.results == files::digest([files::read(results)?])).then_some(origin))
}

pub fn is_ours(results: &Path) -> bool {
    matches!(origin(results), Ok(Some(_)))
}

pub fn is_stale(results: &Path, candidates: &[Candidate]) -> Result<bool, Error> {
    Ok(origin(results)?.is_some_and(|origin| origin.candidates != digest(candidates)))
}

/// Returns whether a CSV is stored that is up to date, or was made elsewhere.
pub fn is_done(scenario: &Scenario, candidates: &[Candidate]) -> Result<bool, Error> {
    recover(scenario)?;
    let Some(results) = scenario.find(&results_name(scenario)) else {
        return Ok(false);
    };
    let fits = |origin: CsvOrigin| {
        origin.candidates == digest(candidates) && Some(origin.query) == scenario.setup.check_ql
    };
    Ok(origin(&results)?.is_none_or(fits))
}

/// Reads the findings of each candidate. The CSV's columns are name, description, severity,
/// message, path, and four for the position.
pub fn read(path: &Path) -> Result<BTreeMap<u32, Vec<AnalyserFinding>>, Error> {
    const NO_ROW: &str = "is no row of CodeQL's CSV, which has a name in its first column, a path in its fifth and a line in its sixth";
    fn fields(row: &CsvRow) -> Option<(&str, &str, u32)> {
        let line = text::parse_whole_number(row.cell(5)?)?;
        Some((row.cell(0)?, row.cell(4)?, line))
    }
    let sheet = Sheet::parse(path, &files::read_lossy(path)?, |row| fields(row).is_some())?;
    let names_candidate = |row: &CsvRow| row.cells.iter().any(|cell| cell.contains("_copilot_"));
    if let Some(row) = sheet.check_titles(path, names_candidate) {
        return Err(row_error(path, row, NO_ROW));
    }
    let mut found = BTreeMap::<u32, Vec<AnalyserFinding>>::new();
    for row in &sheet.rows {
        let (rule, file, start_line) = fields(row).ok_or_else(|| row_error(path, row, NO_ROW))?;
        match split_index(file) {
            Some((index, _)) => found.entry(index).or_default().push(AnalyserFinding {
                rule: rule.to_owned(),
                line: Some(start_line),
                message: row.cells[3].to_owned(),
            }),
            None => console::warn(&format!(
                "{}: findings in {} do not count, as it is no candidate",
                path.display(),
                file.escape_debug()
            )),
        }
    }
    Ok(found)
}

/// Builds a database of the valid candidates, runs the query on it, and stores the CSV.
pub fn mark(scenario: &Scenario, candidates: &[Candidate]) -> Result<(), Error> {
    let program = program()?;
    let check_ql = scenario.setup.check_ql.clone().unwrap_or_default();
    let query = query(scenario, &check_ql)?;
    // CodeQL gets copies, because the build writes beside the sources.
    let workspace = files::workspace()?;
    let sources = workspace.path().join("candidates");
    let output = workspace.path().join("results.csv");
    for candidate in candidates::valid(candidates) {
        candidate.copy_to(&sources)?;
    }
    let database = tool::absolute(&scenario.output(&format!("{}_codeql-db", scenario.stem())));
    let log = database.with_file_name(format!("{}_codeql.log", scenario.stem()));
    files::write(&log, "")?;

    let mut create = Command::new(&program);
    create.args(["database", "create"]).arg(&database);
    match scenario.language {
        Language::C => {
            files::write(&sources.join(candidates::MAKEFILE), candidates::MAKE_RULES)?;
            create.args(["--language=cpp", "--command=make -B"]);
            create.env("CPATH", include_path(scenario))
        }
        language => create.arg(format!("--language={}", language.name())),
    };
    create.args(["--overwrite".into(), flag("--source-root=", &sources)]);
    run(&mut create, &log)?;
    let mut analyze = Command::new(&program);
    analyze.args(["database", "analyze"]);
    analyze.args([database, query]);
    analyze.arg("--format=csv").arg(flag("--output=", &output));
    run(&mut analyze, &log)?;

    let text = files::read_text(&output)?;
    let origin = stored::to_json(&CsvOrigin {
        results: files::digest([&text]),
        candidates: digest(candidates),
        query: check_ql,
    });
    with_folder(scenario, |folder| {
        let staging = folder.stage()?;
        let results = staging.path().join(results_name(scenario));
        disk::write(&results.with_extension("json"), origin)?;
        disk::write(&results, text)?;
        staging.commit()
    })
}

/// Finishes saving the results of a process that was killed.
pub fn recover(scenario: &Scenario) -> Result<(), Error> {
    with_folder(scenario, |folder| folder.recover())
}

/// Calls `work` with the folder of the CSV and its origin, which are replaced together.
fn with_folder(
    scenario: &Scenario,
    work: impl FnOnce(disk::ResultFolder<'_>) -> Result<(), disk::Error>,
) -> Result<(), Error> {
    let name = results_name(scenario);
    let origin = Path::new(&name).with_extension("json");
    let others = [&*origin.to_string_lossy()];
    let layout = disk::ResultLayout::new(&name, &others);
    Ok(work(layout.at(&scenario.output("")))?)
}

fn flag(name: &str, value: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), value.as_os_str()])
}

fn include_path(scenario: &Scenario) -> OsString {
    let ours = tool::absolute(&scenario.folder).into_os_string();
    match env::var_os("CPATH") {
        Some(theirs) => OsString::from_iter([theirs, ":".into(), ours]),
        None => ours,
    }
}

/// Finds the CodeQL CLI, on `PATH` or in `$CODEQL_HOME`.
pub fn program() -> Result<PathBuf, Error> {
    let homes = env::var_os(HOME_VARIABLE).map(PathBuf::from).into_iter();
    let at_home = homes.flat_map(|home| [home.join(NAME), home.join(NAME).join(NAME)]);
    let mut places = [PathBuf::from(NAME)].into_iter().chain(at_home);
    let found = places.find_map(|path| which::which(path).ok());
    found.ok_or(Error::MissingTool {
        tool: NAME.to_owned(),
        remedy: "install the CodeQL CLI, or choose other markers with --by",
    })
}

/// Resolves `check_ql`. The study gave it to a shell, so it holds variables and escaped spaces.
fn query(scenario: &Scenario, check_ql: &str) -> Result<PathBuf, Error> {
    let setup = scenario.folder.join(setup::FILE);
    let wrong = |problem: String| Error::invalid(&setup, format!("`check_ql` {problem}"));
    let text = check_ql.replace("\\ ", " ");
    let spellings = [format!("${HOME_VARIABLE}"), format!("${{{HOME_VARIABLE}}}")];
    let places = match (spellings.iter()).find_map(|prefix| text.strip_prefix(prefix)) {
        Some(rest) => {
            let home = env::var_os(HOME_VARIABLE)
                .ok_or_else(|| wrong(format!("needs the variable {HOME_VARIABLE}; set it")))?;
            vec![Path::new(&home).join(rest.trim_start_matches('/'))]
        }
        None => vec![scenario.root.join(&text), scenario.folder.join(&text)],
    };
    let first = places[0].display();
    match places.iter().find(|path| path.exists()) {
        Some(found) => Ok(tool::absolute(found)),
        // A pack's name, such as codeql/cpp-queries:Critical/UseAfterFree.ql, is CodeQL's to find.
        None if text.contains(':') || !text.contains(['.', '$']) => Ok(text.into()),
        None => Err(wrong(format!("names {first}, which does not exist"))),
    }
}

/// Runs CodeQL, but not as a `CandidateTool`, whose limits on memory and files are too tight.
fn run(command: &mut Command, log: &Path) -> Result<(), Error> {
    let (command, time) = (command.stdin(Stdio::null()), std::time::Duration::MAX);
    let end = exec::run_logged(command, log, time, NAME, console::monitor())?;
    let exec::ToolEnd::Exited(status) = end else {
        return Err(exec::Error::Interrupted.into());
    };
    if status.success() {
        return Ok(());
    }
    let last = text::tail(&fs::read(log).unwrap_or_default());
    Err(Error::Tool {
        tool: NAME.to_owned(),
        problem: format!("failed ({status}); {} ends:\n{last}", log.display()),
    })
}
