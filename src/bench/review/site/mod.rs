//! The site on loopback at which people judge findings, and what it does with each request.

mod exhibits;
mod http;
mod known;
mod pages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{Answer, Error, Finding, Findings, Verdict, Verdicts, person};
use crate::base::{interrupt, progress};
use crate::bench::results::{Results, Source, VERDICTS};
use crate::bench::target::{Catalog, Target};
pub use http::HttpServer;
use http::{HttpRequest, HttpResponse};
use known::Known;
use pages::{LONGEST_COMMENT, LONGEST_NAME, Visit};

/// As in MUBench, whoever takes this name settles disputes.
const RESOLVER: &str = "resolution";

pub struct Site {
    folder: PathBuf,
    /// The file in `folder`, and then any below it.
    verdict_files: Vec<PathBuf>,
    findings: Findings,
    targets: BTreeMap<Source, Known>,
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
            let source = of_target[0].place.target_source();
            let (id, digest) = &source;
            let accepted = results.accepted.get(&source);
            let has_source = |target: &&Target| {
                digest.is_empty() || target.source_digest().is_ok_and(|own| own == *digest)
            };
            let known = match catalog.get(id).ok().filter(has_source) {
                Some(target) => Known::of(target, accepted, of_target)?,
                None => {
                    progress::warn(&format!(
                        "only what the results record of {id} can be shown; give the --targets-dir that they were made with"
                    ));
                    Known::recorded(id, accepted, of_target)?
                }
            };
            targets.insert(source, known);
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

    pub fn respond(&self, request: &HttpRequest) -> HttpResponse {
        self.route(request).unwrap_or_else(|error| {
            progress::warn(&error.to_string());
            HttpResponse::Error(500, format!("Nothing was saved: {error}"))
        })
    }

    /// Returns the source that a request is about. It need not name a target's only one.
    fn source_named<'a>(&'a self, request: &'a HttpRequest) -> &'a str {
        match self.findings.sources_of(request.field("target"))[..] {
            [only] if request.field("source").is_empty() => only,
            _ => request.field("source"),
        }
    }

    fn route(&self, request: &HttpRequest) -> Result<HttpResponse, Error> {
        let files = self.verdict_files.iter().filter(|it| it.exists());
        let visit = Visit {
            site: self,
            verdicts: Verdicts::read(&files.cloned().collect::<Vec<_>>())?
                .applied_to(&self.findings),
            token: request.field("token"),
            reviewer: request.field("reviewer").trim(),
        };
        let (mut targets, source) = (self.findings.by_target(), self.source_named(request));
        let of_target = targets.find(|findings| {
            let place = &findings[0].place;
            place.target == request.field("target") && place.source == source
        });
        let finding = of_target.and_then(|all| {
            all.iter().position(|Finding { place, .. }| {
                [&place.file, &place.line.to_string(), &place.function]
                    == ["file", "line", "function"].map(|it| request.field(it))
            })
        });
        Ok(
            match (request.is_post, &*request.path, of_target, finding) {
                (false, "/", ..) => HttpResponse::Page(visit.overview()),
                (false, "/target", Some(all), _) => HttpResponse::Page(visit.target(all)),
                (false, "/finding", Some(all), Some(at)) => {
                    HttpResponse::Page(visit.finding(all, at))
                }
                (true, "/finding", Some(all), Some(at)) => match verdict(request, &all[at]) {
                    Ok(verdict) => {
                        let next = visit.after(all, at, verdict.resolution);
                        let verdict = visit.verdicts.postdate(verdict);
                        Verdicts::update(&self.folder, |it| it.add(it.postdate(verdict)))?;
                        HttpResponse::SeeOther(next)
                    }
                    Err(why) => HttpResponse::Error(400, format!("Nothing was saved: {why}.")),
                },
                _ => HttpResponse::Error(404, "There is no such page.".to_owned()),
            },
        )
    }
}

fn verdict(request: &HttpRequest, finding: &Finding) -> Result<Verdict, String> {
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
