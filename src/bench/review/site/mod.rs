//! The web site at which people judge findings: its state, and the routing of its requests.

mod answers;
mod evidence;
mod forms;
mod http;
mod known_cause;
mod pages;

use std::path::{Path, PathBuf};

use super::{Error, ReviewFinding, ReviewFindings, ReviewVerdicts};
use crate::bench::results::{ResultSet, VERDICTS};
use crate::bench::target::{Catalog, Target};
use crate::console;
pub use http::HttpServer;
use http::{HttpRequest, HttpResponse};
use known_cause::KnownCause;
use pages::PageRenderer;

/// The findings under review. Each request rereads the verdicts, as other servers may add some.
pub struct ReviewSite {
    folder: PathBuf,
    /// The verdict file in `folder`, followed by any below it.
    verdict_files: Vec<PathBuf>,
    pub findings: ReviewFindings,
    targets: Vec<TargetReview>,
}

/// The findings on one source of one target, and the cause that they are judged against.
struct TargetReview {
    id: String,
    /// The source's digest if the target has several sources, and else empty.
    source: String,
    findings: Vec<ReviewFinding>,
    known: KnownCause,
}

impl ReviewSite {
    /// Collects the findings of `results`. `top` defaults to that of the last review.
    pub fn open(
        folder: &Path,
        results: &ResultSet,
        top: Option<usize>,
        catalog: &Catalog,
    ) -> Result<Self, Error> {
        let mut verdict_files = results.verdicts.clone();
        let top = top.unwrap_or(ReviewVerdicts::read(&verdict_files)?.top_or_default());
        let findings = ReviewFindings::gather(results, top)?;
        if !findings.all.is_empty() {
            // Writing now also shows that verdicts can be saved, before anyone has given one.
            ReviewVerdicts::update(folder, |verdicts| verdicts.top = Some(top))?;
        }
        verdict_files.insert(0, folder.join(VERDICTS));
        let mut targets = Vec::new();
        let groups = findings.by_target();
        for target_findings in groups.take_while(|_| !console::is_interrupted()) {
            let source = target_findings[0].place.target_source();
            let (id, digest) = &source;
            let accepted = results.accepted.get(&source);
            let has_source = |target: &&Target| {
                digest.is_empty() || target.source_digest().is_ok_and(|own| own == *digest)
            };
            let target = catalog.get(id).ok().filter(has_source);
            let has_others = findings.sources_of(id).len() > 1;
            targets.push(TargetReview {
                id: id.clone(),
                source: if has_others { digest } else { "" }.to_owned(),
                findings: target_findings.to_vec(),
                known: KnownCause::load(id, target, accepted, target_findings)?,
            });
        }
        Ok(Self {
            folder: folder.to_owned(),
            verdict_files,
            findings,
            targets,
        })
    }

    /// Renders the page that `request` asks for, or saves the verdict that it posts.
    pub fn respond(&self, request: &HttpRequest) -> HttpResponse {
        self.route(request).unwrap_or_else(|error| {
            console::warn(&error.to_string());
            request.refuse(500, &format!("Nothing was saved: {error}"))
        })
    }

    fn route(&self, request: &HttpRequest) -> Result<HttpResponse, Error> {
        let pages = PageRenderer {
            site: self,
            verdicts: ReviewVerdicts::read(&self.verdict_files)?.applied_to(&self.findings),
            token: request.field("token"),
            reviewer: request.field("reviewer").trim(),
        };
        let target = self.targets.iter().find(|target| {
            let sources = [&*target.source, &target.findings[0].place.source];
            target.id == request.field("target") && sources.contains(&request.field("source"))
        });
        let findings = target.map_or(&[][..], |target| &target.findings);
        let index = findings.iter().position(|ReviewFinding { place, .. }| {
            [&place.file, &place.line.to_string(), &place.function]
                == ["file", "line", "function"].map(|name| request.field(name))
        });
        let page = |page: String| HttpResponse::Page(200, page);
        Ok(match (request.is_post, &*request.path, target, index) {
            (false, "/", ..) => page(pages.overview()),
            (false, "/target", Some(target), _) => page(pages.target(target)),
            (false, "/finding", Some(target), Some(index)) => {
                page(pages.finding(target, index, request.field("saved")))
            }
            (true, "/finding", Some(_), Some(index)) => {
                let place = &findings[index].place;
                match answers::parse(request, place, &pages.verdicts) {
                    Ok(verdict) => {
                        let link = pages.receipt_link(&verdict);
                        // The verdict must be newer than any merged one, and any saved meanwhile.
                        let verdict = pages.verdicts.postdate(verdict);
                        let add = |saved: &mut ReviewVerdicts| saved.add(saved.postdate(verdict));
                        ReviewVerdicts::update(&self.folder, add)?;
                        HttpResponse::SeeOther(link)
                    }
                    Err((status, why)) => {
                        request.refuse(status, &format!("Nothing was saved: {why}."))
                    }
                }
            }
            _ => {
                let back = ("All targets", &*pages.link("/", &[]));
                HttpResponse::Page(404, pages::error("There is no such page.", Some(back), ""))
            }
        })
    }
}
