//! What the review site knows, and what it does with each request.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Error;
use super::findings::{Finding, Findings, Place};
use super::http::{Request, Response};
use super::pages::{LONGEST_COMMENT, LONGEST_NAME, Visit};
use super::verdicts::{Answer, Verdict, Verdicts, person};
use crate::bench::results::{Results, VERDICTS};
use crate::bench::target::{self, Bug, Catalog, Target};
use crate::exec::{Options, Subject};
use crate::program::SourceLine;
use crate::rank::{GroundTruth, Location, Suspect};
use crate::{bench, interrupt, progress};

/// As in MUBench, whoever takes this name settles disputes.
const RESOLVER: &str = "resolution";

pub struct Site {
    folder: PathBuf,
    /// The file in `folder`, and then any below it.
    verdict_files: Vec<PathBuf>,
    pub(super) findings: Findings,
    pub(super) targets: BTreeMap<String, Known>,
}

/// What is known of a target. It is all empty for one that is not in the catalogue.
#[derive(Default)]
pub(super) struct Known {
    pub bug: Bug,
    pub truth: Option<GroundTruth>,
    /// The folder of its build on this machine.
    build: Option<PathBuf>,
    /// The findings that name a whole function in which an accepted line lies.
    functions: Vec<Place>,
}

impl Site {
    /// Without `top`, as many lines of each ranking are reviewed as the last time.
    pub fn open(
        folder: &Path,
        results: &Results,
        top: Option<usize>,
        catalog: &Catalog,
    ) -> Result<Self, Error> {
        let mut verdict_files = results.verdicts.clone();
        let top = top.unwrap_or(Verdicts::read(&verdict_files)?.top());
        let findings = Findings::gather(results, top)?;
        if !findings.all.is_empty() {
            // This also shows that verdicts can be saved, before anyone has given one.
            Verdicts::update(folder, |it| it.set_top(top))?;
        }
        verdict_files.insert(0, folder.join(VERDICTS));
        let mut targets = BTreeMap::new();
        for of_target in findings.by_target().take_while(|_| !interrupt::requested()) {
            let id = &of_target[0].place.target;
            let known = match catalog.get(id) {
                Ok(target) => Known::of(target, of_target)?,
                Err(_) => {
                    progress::warn(&format!(
                        "the known cause of {id} cannot be shown; give its --targets-dir"
                    ));
                    Known::default()
                }
            };
            targets.insert(id.clone(), known);
        }
        Ok(Self {
            folder: folder.to_owned(),
            verdict_files,
            findings,
            targets,
        })
    }

    pub fn finding_count(&self) -> usize {
        self.findings.all.len()
    }

    pub fn respond(&self, request: &Request) -> Response {
        self.route(request).unwrap_or_else(|error| {
            progress::warn(&error.to_string());
            let why = format!("Nothing was saved: {error}");
            Response::Refusal("500 Internal Server Error", why)
        })
    }

    fn route(&self, request: &Request) -> Result<Response, Error> {
        let files = self.verdict_files.iter().filter(|it| it.exists());
        let visit = Visit {
            site: self,
            verdicts: Verdicts::read(&files.cloned().collect::<Vec<_>>())?,
            token: request.field("token"),
            reviewer: request.field("reviewer").trim(),
        };
        let mut targets = self.findings.by_target();
        let of_target = targets.find(|it| it[0].place.target == request.field("target"));
        let finding = of_target.and_then(|all| {
            all.iter().position(|Finding { place, .. }| {
                [&place.file, &place.line.to_string(), &place.function]
                    == ["file", "line", "function"].map(|it| request.field(it))
            })
        });
        Ok(
            match (request.is_post, &*request.path, of_target, finding) {
                (false, "/", ..) => Response::Page(visit.overview()),
                (false, "/target", Some(all), _) => Response::Page(visit.target(all)),
                (false, "/finding", Some(all), Some(at)) => Response::Page(visit.finding(all, at)),
                (true, "/finding", Some(all), Some(at)) => match verdict(request, &all[at]) {
                    Ok(verdict) => {
                        let next = visit.after(all, at, verdict.resolution);
                        let verdict = visit.verdicts.postdate(verdict);
                        Verdicts::update(&self.folder, |it| it.add(it.postdate(verdict)))?;
                        Response::SeeOther(next)
                    }
                    Err(why) => Response::bad_request(format!("Nothing was saved: {why}.")),
                },
                _ => Response::Refusal("404 Not Found", "There is no such page.".to_owned()),
            },
        )
    }
}

fn verdict(request: &Request, finding: &Finding) -> Result<Verdict, String> {
    let reviewer = request.field("reviewer").trim();
    let comment = request.field("comment").trim().replace("\r\n", "\n");
    if !(1..=LONGEST_NAME).contains(&reviewer.chars().count()) {
        return Err(format!("give a name of 1 to {LONGEST_NAME} characters"));
    }
    if comment.chars().count() > LONGEST_COMMENT {
        return Err(format!("a comment may have {LONGEST_COMMENT} characters"));
    }
    let is_given = |it: &Answer| it.name().eq_ignore_ascii_case(request.field("answer"));
    let answer = Answer::ALL.into_iter().find(is_given);
    Ok(Verdict {
        place: finding.place.clone(),
        reviewer: reviewer.to_owned(),
        answer: answer.ok_or("answer yes, no or unsure")?,
        comment,
        resolution: request.field("resolution") == "true" || person(reviewer) == RESOLVER,
        saved: (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |it| it.as_secs()),
    })
}

impl Known {
    /// Results from another machine name sources that only a build can bring here.
    fn of(target: &Target, findings: &[Finding]) -> Result<Self, Error> {
        let build_of = |path: &Path| Some(target::split_build(path)?.0.to_owned());
        let files = findings.iter().map(|it| &it.best().suspect.line.file);
        let named: Vec<_> = files.filter_map(|it| build_of(Path::new(&**it))).collect();
        let mut build = named.iter().find(|it| it.is_dir()).cloned();
        if build.is_none() && !named.is_empty() {
            match target.build() {
                Ok(built) => build = build_of(&built.command.program),
                Err(error) => {
                    progress::warn(&format!("{} is shown without sources: {error}", target.id));
                }
            }
        }
        let truth = bench::truth(target)?;
        let functions = functions_at_fault(target, &truth, findings).unwrap_or_else(|error| {
            let id = &target.id;
            progress::warn(&format!(
                "cannot tell which functions hold the cause of {id}: {error}"
            ));
            Vec::new()
        });
        Ok(Self {
            bug: target.bug.clone(),
            truth: Some(truth),
            build,
            functions,
        })
    }

    /// A finding's line, where it lies on this machine.
    pub fn here(&self, finding: &Finding) -> SourceLine {
        let line = finding.best().suspect.line.clone();
        match &self.build {
            Some(build) if !Path::new(&*line.file).exists() => SourceLine {
                file: build.join(&finding.place.file).to_string_lossy().into(),
                ..line
            },
            _ => line,
        }
    }

    pub fn is_found_by(&self, finding: &Finding) -> bool {
        let suspect = &finding.best().suspect;
        match suspect.whole_function {
            true => self.functions.contains(&finding.place),
            false => self.accepts(&suspect.line),
        }
    }

    pub fn accepts(&self, line: &SourceLine) -> bool {
        self.truth.as_ref().is_some_and(|truth| truth.accepts(line))
    }

    /// The accepted lines whose files can be found, among those of `findings` if possible.
    pub fn accepted_lines(&self, findings: &[Finding]) -> Vec<SourceLine> {
        let mut files: Vec<_> = findings.iter().map(|it| self.here(it).file).collect();
        let below = self.build.iter().flat_map(|it| files_below(it));
        files.extend(below.map(|it| it.to_string_lossy().into()));
        let find = |location: &Location| {
            let mut lines = files.iter().map(|file| SourceLine {
                file: file.clone(),
                line: location.line,
                function: "".into(),
            });
            lines.find(|it| location.matches(it))
        };
        let locations = self.truth.iter().flat_map(GroundTruth::locations);
        locations.filter_map(find).collect()
    }
}

/// Only the program knows which lines a function has, so it is opened if a finding names one.
fn functions_at_fault(
    target: &Target,
    truth: &GroundTruth,
    findings: &[Finding],
) -> Result<Vec<Place>, bench::Error> {
    let is_whole = |it: &&Finding| it.best().suspect.whole_function;
    let whole: Vec<&Finding> = findings.iter().filter(is_whole).collect();
    if whole.is_empty() {
        return Ok(Vec::new());
    }
    let command = target.build()?.command;
    let build = target::split_build(&command.program).map(|it| it.0.to_owned());
    let subject = Subject::prepare(command, target.seed(None)?, Options::default())?;
    let mut truth = truth.clone();
    truth.locate(subject.program());
    let is_found = |finding: &&Finding| {
        let mut here: Suspect = finding.best().suspect.clone();
        if let Some(build) = &build {
            here.line.file = build.join(&finding.place.file).to_string_lossy().into();
        }
        truth.is_found_by(&here)
    };
    let found = whole.into_iter().filter(is_found);
    Ok(found.map(|it| it.place.clone()).collect())
}

fn files_below(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> = folder.read_dir().into_iter().flatten().flatten().collect();
    entries.sort_by_key(|it| it.file_name());
    let files = entries.iter().flat_map(|entry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_below(&entry.path()),
        _ => vec![entry.path()],
    });
    files.collect()
}
