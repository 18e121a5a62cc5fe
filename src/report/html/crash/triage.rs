//! Renders the HTML page of `triage`: a table of its groups, and then each of them.

use maud::{Markup, PreEscaped, html};

use super::files::PageSources;
use super::parts::{self, ExplanationParts};
use super::{LINES_SHADED, STYLE, input, methods, title};
use crate::report::html::{Page, Section, counted, prose, tiles, warning};
use crate::report::sources::Sources;
use crate::report::triage::{GroupReport, TriageReport, name_groups};
use crate::report::{caller, count};

/// The limit on a list of paths, since a fuzzer can leave a hundred thousand.
const PATHS_SHOWN: usize = 200;

/// Renders the page, with the first `top` ranked lines of each group.
pub fn triage(triage: &TriageReport, top: usize) -> String {
    let shaded = LINES_SHADED.max(top);
    let mut mentioned = Vec::new();
    for group in &triage.groups {
        let crashes = group.sites.iter().map(|site| &site.crash);
        for crash in crashes.chain([&group.crash]) {
            mentioned.extend(crash.place().into_iter().chain(caller(crash).cloned()));
        }
        let explanation = group.explanation.iter();
        mentioned.extend(explanation.flat_map(|explained| parts::mentioned(explained, top, top)));
    }
    let sources = Sources::read(&mentioned);
    let files = PageSources::new(&sources);

    let mut sections = Vec::new();
    if !triage.groups.is_empty() {
        let table = overview(&triage.groups, &files);
        sections.push(Section::unlinked("Groups", table));
    }
    for (group, number) in triage.groups.iter().zip(1..) {
        let heading = format!("Group {number}: {}", title(&group.crash));
        let body = html! {
            div.anchor id={ "group-" (number) } {}
            (members(group, &files))
            @if let Some(why) = &group.unexplained { (warning(&format!("not explained: {why}"))) }
            @if let Some(explanation) = &group.explanation {
                @let parts = ExplanationParts::new(explanation, &files, shaded);
                @for text in &explanation.warnings { (warning(text)) }
                @if let Some(diagnosis) = parts.diagnosis() { (diagnosis) }
                (parts.causes(top, 1))
                details {
                    summary { "The failure" @if explanation.evidence.input.is_some() { " and the input" } }
                    (parts.crash())
                    @if let Some(evidence) = &explanation.evidence.input { (input::inputs(evidence)) }
                    p.note { (methods(explanation)) }
                }
            }
        };
        sections.push(Section::unlinked(heading, body));
    }
    sections.extend(others(triage));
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

fn overview(groups: &[GroupReport], files: &PageSources<'_>) -> Markup {
    html! {
        div.scroll { table.sortable.groups {
            thead { tr {
                th { "group" } th.number { "inputs" } th { "kind" } th { "fails at" }
                th { "likeliest cause" }
            } }
            tbody { @for (group, number) in groups.iter().zip(1..) { tr {
                td { a href={ "#group-" (number) } { "Group " (number) } }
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
    html! {
        div.card {
            ul.sites { @for site in &group.sites { li {
                span.badge { (count(site.inputs.len(), "input")) } " " (site.crash.kind)
                @if let Some(place) = site.crash.place() { " at " (files.name_in_function(&place)) }
                @if let Some(caller) = caller(&site.crash) { ", from " (files.name_in_function(caller)) }
            } } }
            @for why in &group.merged_because { p.note { "Merged because " (prose(why)) "." } }
            @if let Some(why) = &group.apart_because {
                p.note { "Another group fails at the same line, but here " (prose(why)) "." }
            }
            @for related in &group.related {
                @let link = |number| html! { a href={ "#group-" (number) } { (number) } }.into_string();
                p.note { "Related to " (PreEscaped(name_groups(&related.groups, link))) ": " (prose(&related.because)) "." }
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
    (!lists.is_empty()).then(|| Section::unlinked("Other inputs", body))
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
