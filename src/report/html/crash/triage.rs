//! Renders the HTML page of `triage`: a table of its groups, and then each of them.

use maud::{Markup, PreEscaped, html};

use super::files::PageSources;
use super::parts::{self, ExplanationParts};
use super::{LINES_SHADED, STYLE, headline, input, methods, title};
use crate::base::paths::to_uri_path;
use crate::report::html::code::LineMark;
use crate::report::html::{Page, Section, counted, tiles, warning};
use crate::report::sources::Sources;
use crate::report::triage::{GroupReport, TriageReport, name_groups};
use crate::report::{caller, count};
use crate::session::exploration::HTML_REPORT;
use crate::triage::GROUPS;

/// The limit on a list of paths, since a fuzzer can leave a hundred thousand.
const PATHS_SHOWN: usize = 200;

/// Where a page will lie, which decides how it links to the groups' own reports.
#[derive(Clone, Copy)]
pub enum PageHome {
    /// In the triage's folder, with which it may be moved.
    TriageFolder,
    Unknown,
}

/// Renders the page, with the first `top` ranked lines of each group.
pub fn triage(triage: &TriageReport, top: usize, home: PageHome) -> String {
    let crashes = triage
        .groups
        .iter()
        .flat_map(|group| &group.sites)
        .map(|site| &site.crash);
    let places = crashes.flat_map(|crash| crash.place().into_iter().chain(caller(crash).cloned()));
    let places = Vec::from_iter(places);
    let explanations = triage.groups.iter().flat_map(|group| &group.explanation);
    let sources = Sources::read(explanations.flat_map(parts::mentioned).chain(&places));
    let files = PageSources::new(&sources);

    let mut sections = Vec::new();
    if !triage.groups.is_empty() {
        sections.push(Section::new(
            "Groups",
            "Groups",
            overview(&triage.groups, &files),
        ));
    }
    for (group, number) in triage.groups.iter().zip(1..) {
        let heading = format!("Group {number}: {}", title(&group.crash));
        let body = html! {
            p.note.anchor id={ "group-" (number) } {
                a href="#groups" { "All groups" }
                @if let Some(link) = full_report(group, number, home) {
                    " · " a href=(link) { "Full report" }
                }
            }
            (members(group, &files))
            @if let Some(why) = &group.unexplained { (warning(&format!("not explained: {why}"))) }
            @if let Some(explanation) = &group.explanation {
                @let parts = ExplanationParts::new(explanation, &files, LINES_SHADED.max(top));
                @let inputs = input::inputs(explanation, &format!("group-{number}-"));
                @for text in &explanation.warnings { (warning(text)) }
                @if let Some(diagnosis) = parts.diagnosis() { (diagnosis) }
                (parts.causes(top, 1))
                details {
                    summary { "The failure" @if inputs.is_some() { " and the input" } }
                    (parts.crash())
                    (inputs.unwrap_or_default())
                    p.note {
                        (methods(explanation))
                        @if group.run.is_none() { " " code { "--out" } " keeps a full report of each group." }
                    }
                }
            }
        };
        sections.push(Section::unlinked(heading, body));
    }
    sections.extend(others(triage));
    let note = "Every line that this page names.";
    sections.extend(files.source_section(note, |_, _| LineMark::default()));
    let stats = &triage.stats;
    let page = Page {
        title: format!("Triage of {}", count(stats.inputs, "input")),
        lead: tiles(&[
            counted(triage.groups.len(), "group"),
            ("failing".into(), stats.failing.to_string()),
            ("in no group".into(), triage.ungrouped().to_string()),
            ("seconds".to_owned(), format!("{:.1}", stats.seconds)),
        ]),
        warnings: triage.warnings.clone(),
        style: STYLE,
        sections,
    };
    page.render()
}

/// Returns the address of the page that `--out` has kept of a group, if there is one.
fn full_report(group: &GroupReport, number: usize, home: PageHome) -> Option<String> {
    let folder = group.run.as_ref().filter(|_| group.explanation.is_some())?;
    Some(match home {
        PageHome::TriageFolder => format!("{GROUPS}/{number}/{HTML_REPORT}"),
        PageHome::Unknown => {
            let page = std::path::absolute(folder).ok()?.join(HTML_REPORT);
            format!("file://{}", to_uri_path(&page))
        }
    })
}

fn overview(groups: &[GroupReport], files: &PageSources<'_>) -> Markup {
    html! {
        div.scroll { table.sortable.groups {
            thead { tr {
                th { "group" } th.number.highest-first { "inputs" } th { "kind" } th { "fails at" }
                th { "likeliest cause" }
            } }
            tbody { @for (group, number) in groups.iter().zip(1..) { tr {
                th { a href={ "#group-" (number) } { "Group " (number) } }
                td.number { (group.inputs.len()) }
                td { (group.crash.kind) }
                td {
                    @if let Some(place) = group.crash.place() { (files.name_in_function(&place)) }
                    @if group.sites.len() > 1 {
                        " " span.badge { (count(group.sites.len() - 1, "more way")) }
                    }
                }
                td {
                    @if let Some(first) = group.explanation.as_ref().and_then(|explained| explained.locations.first()) {
                        (files.name_in_function(&first.suspect.line))
                    }
                }
            } } }
        } }
    }
}

fn members(group: &GroupReport, files: &PageSources<'_>) -> Markup {
    let place = group.crash.place();
    html! {
        div.card {
            ul.sites { @for site in &group.sites { li {
                span.badge { (count(site.inputs.len(), "input")) } " " (headline(&site.crash, files))
            } } }
            @for why in &group.merged_because { p.note { "Merged because " (files.prose(why, place.as_ref())) "." } }
            @if let Some(why) = &group.apart_because {
                p.note { "Another group fails at the same line, but here " (files.prose(why, place.as_ref())) "." }
            }
            @for related in &group.related {
                @let link = |number| html! { a href={ "#group-" (number) } { (number) } }.into_string();
                p.note { "Related to " (PreEscaped(name_groups(&related.groups, link))) ": " (files.prose(&related.because, place.as_ref())) "." }
            }
            dl.fields {
                dt { "example" } dd { code { (group.example) } }
                @if let Some(run) = &group.run { dt { "run" } dd { code { (run) } } }
            }
            @if group.inputs.len() > 1 { (paths("All inputs", &group.inputs)) }
        }
    }
}

fn others(triage: &TriageReport) -> Option<Section> {
    let lists = triage.others();
    let body = html! { @for (title, list) in &lists { div.card { (paths(title, list)) } } };
    (!lists.is_empty()).then(|| Section::new("Other inputs", "Other inputs", body))
}

fn paths(title: &str, paths: &[String]) -> Markup {
    html! {
        details {
            summary { (title) " (" (paths.len()) ")" }
            pre { @for path in paths.iter().take(PATHS_SHOWN) { (path) "\n" } }
            @if paths.len() > PATHS_SHOWN {
                p.note { "And " (paths.len() - PATHS_SHOWN) " more, which " code { "--format json" } " lists." }
            }
        }
    }
}
