//! The web site at which people judge findings: its state, and the routing of its requests.

mod evidence;
mod http;
mod known_cause;
mod pages;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::{
    Error, ReviewAnswer, ReviewFinding, ReviewFindings, ReviewVerdict, ReviewVerdicts,
    normalize_name,
};
use crate::base::{interrupt, progress};
use crate::bench::results::{ResultSet, SourceId, VERDICTS};
use crate::bench::target::{Catalog, Target};
pub use http::HttpServer;
use http::{HttpRequest, HttpResponse};
use known_cause::KnownCause;
use pages::{MAX_COMMENT_CHARS, MAX_NAME_CHARS, PageRenderer};

/// As in MUBench, a verdict given under this name is a resolution.
const RESOLVER: &str = "resolution";

pub struct ReviewSite {
    folder: PathBuf,
    /// The verdict file in `folder`, followed by any below it.
    verdict_files: Vec<PathBuf>,
    findings: ReviewFindings,
    targets: BTreeMap<SourceId, KnownCause>,
}

impl ReviewSite {
    /// Collects the findings of `results`. Without `top`, the last review's number of lines is
    /// used.
    pub fn open(
        folder: &Path,
        results: &ResultSet,
        top: Option<usize>,
        catalog: &Catalog,
    ) -> Result<Self, Error> {
        let mut verdict_files = results.verdicts.clone();
        let top = top.unwrap_or(ReviewVerdicts::read(&verdict_files)?.top());
        let findings = ReviewFindings::gather(results, top)?;
        if !findings.all.is_empty() {
            // Writing now also shows that verdicts can be saved, before anyone has given one.
            ReviewVerdicts::update(folder, |verdicts| verdicts.set_top(top))?;
        }
        verdict_files.insert(0, folder.join(VERDICTS));
        let mut targets = BTreeMap::new();
        for target_findings in findings.by_target().take_while(|_| !interrupt::requested()) {
            let source = target_findings[0].place.target_source();
            let (id, digest) = &source;
            let accepted = results.accepted.get(&source);
            let has_source = |target: &&Target| {
                digest.is_empty() || target.source_digest().is_ok_and(|own| own == *digest)
            };
            let target = catalog.get(id).ok().filter(has_source);
            let known = KnownCause::load(id, target, accepted, target_findings)?;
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

    /// Returns the digest of the source that a request is about. It may be left out of a request
    /// for a target that has only one.
    fn requested_source<'a>(&'a self, request: &'a HttpRequest) -> &'a str {
        match self.findings.sources_of(request.field("target"))[..] {
            [only] if request.field("source").is_empty() => only,
            _ => request.field("source"),
        }
    }

    fn route(&self, request: &HttpRequest) -> Result<HttpResponse, Error> {
        let files = self.verdict_files.iter().filter(|file| file.exists());
        let pages = PageRenderer {
            site: self,
            verdicts: ReviewVerdicts::read(&files.cloned().collect::<Vec<_>>())?
                .applied_to(&self.findings),
            token: request.field("token"),
            reviewer: request.field("reviewer").trim(),
        };
        let (mut targets, source) = (self.findings.by_target(), self.requested_source(request));
        let target_findings = targets.find(|findings| {
            let place = &findings[0].place;
            place.target == request.field("target") && place.source == source
        });
        let findings = target_findings.unwrap_or_default();
        let index = findings.iter().position(|ReviewFinding { place, .. }| {
            [&place.file, &place.line.to_string(), &place.function]
                == ["file", "line", "function"].map(|name| request.field(name))
        });
        Ok(match (request.is_post, &*request.path, index) {
            (false, "/", _) => HttpResponse::Page(pages.overview()),
            (false, "/target", _) if !findings.is_empty() => {
                HttpResponse::Page(pages.target(findings))
            }
            (false, "/finding", Some(index)) => HttpResponse::Page(pages.finding(findings, index)),
            (true, "/finding", Some(index)) => match parse_verdict(request, &findings[index]) {
                Ok(verdict) => {
                    let next = pages.next_link(findings, index, verdict.resolution);
                    // It must outdate a verdict in any merged file, and one saved just now.
                    let verdict = pages.verdicts.postdate(verdict);
                    ReviewVerdicts::update(&self.folder, |saved| {
                        saved.add(saved.postdate(verdict))
                    })?;
                    HttpResponse::SeeOther(next)
                }
                Err(why) => HttpResponse::Error(400, format!("Nothing was saved: {why}.")),
            },
            _ => HttpResponse::Error(404, "There is no such page.".to_owned()),
        })
    }
}

/// Reads a verdict from a posted form. The error tells the reviewer what to correct.
fn parse_verdict(request: &HttpRequest, finding: &ReviewFinding) -> Result<ReviewVerdict, String> {
    let reviewer = request.field("reviewer").trim();
    let comment = request.field("comment").trim().replace("\r\n", "\n");
    if !(1..=MAX_NAME_CHARS).contains(&reviewer.chars().count()) {
        return Err(format!("give a name of 1 to {MAX_NAME_CHARS} characters"));
    }
    if comment.chars().count() > MAX_COMMENT_CHARS {
        return Err(format!("a comment may have {MAX_COMMENT_CHARS} characters"));
    }
    let is_given =
        |answer: &ReviewAnswer| answer.name().eq_ignore_ascii_case(request.field("answer"));
    let answer = ReviewAnswer::ALL.into_iter().find(is_given);
    Ok(ReviewVerdict {
        place: finding.place.clone(),
        reviewer: reviewer.to_owned(),
        answer: answer.ok_or("answer yes, no or unsure")?,
        comment,
        resolution: request.field("resolution") == "true" || normalize_name(reviewer) == RESOLVER,
        saved: (SystemTime::UNIX_EPOCH.elapsed()).map_or(0, |elapsed| elapsed.as_secs()),
    })
}
