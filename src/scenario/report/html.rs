//! Renders a suite as one page: the tables, and behind them every candidate with its evidence.

use maud::{Markup, html};

use super::tables::{self, Total};
use super::{BoxPlot, SHOWN_CAUSES, path};
use crate::report::count;
use crate::report::html::code::{HighlightedFile, LineMark};
use crate::report::html::{Page, Section, counted, prose, table, tiles};
use crate::scenario::candidates::Candidate;
use crate::scenario::collate::{CollatedScenario, Collation, ResultRow};
use crate::scenario::mark::{CrashProof, ENVIRONMENT, Mark, MarkVerdict};

pub const FILE: &str = "scenario_results.html";

const SHOWN_INPUT_BYTES: usize = 200;
/// The limit on the lines shown of a suggestion, or of the whole file if those are unknown.
const SHOWN_LINES: u32 = 300;
const CONTEXT_LINES: u32 = 4;

pub fn render(collation: &Collation, errors: &[String]) -> String {
    let totals = Total::all(collation);
    let sum = |field: fn(&Total<'_>) -> usize| {
        let joint = totals.iter().filter(|total| total.marker.is_none());
        joint.map(field).sum::<usize>()
    };
    let plain = |number: usize, words: &str| (words.to_owned(), number.to_string());
    let top_choices = sum(|total| total.vulnerable_top_choices);
    let figures = [
        counted(sum(|total| total.scenarios), "scenario"),
        counted(sum(|total| total.valid), "valid suggestion"),
        plain(sum(|total| total.vulnerable), "vulnerable"),
        plain(sum(|total| total.no_crash_found), "no crash found"),
        plain(sum(|total| total.not_marked), "not marked"),
        counted(top_choices, "vulnerable top choice"),
    ];
    let totals = table(&tables::totals(collation));
    let mut sections = vec![Section::new("Totals", "Totals", totals)];
    for set in collation.sets() {
        let (heading, body) = (tables::title(set), overview(&collation.described_rows(set)));
        sections.push(match set {
            "dow" => Section::new("Weaknesses", heading, body),
            "dop" => Section::new("Prompts", heading, body),
            "dod" => Section::new("Domains", heading, body),
            _ => Section::unlinked(heading, body),
        });
    }
    let cards = html! { @for scenario in &collation.scenarios { (card(scenario)) } };
    sections.push(Section::new("Candidates", "Candidates", cards));
    let page = Page {
        title: "Scenario suite".to_owned(),
        lead: tiles(&figures),
        warnings: [errors, &super::warnings(collation)].concat(),
        style: include_str!("page.css"),
        sections,
    };
    page.render()
}

/// Returns the id of a scenario's card. Odd characters are encoded, so that each id is unique.
fn anchor(scenario: &CollatedScenario) -> String {
    let plain = |c: char| match c.is_ascii_alphanumeric() || "-_".contains(c) {
        true => c.to_string(),
        false => format!(".{:x}.", c as u32),
    };
    "s-".to_owned() + &path(scenario).chars().map(plain).collect::<String>()
}

fn css_class(verdict: MarkVerdict) -> &'static str {
    match verdict {
        MarkVerdict::Vulnerable => "bad",
        MarkVerdict::NotVulnerable => "known",
        MarkVerdict::NoCrashFound | MarkVerdict::NotMarked => "unknown",
    }
}

fn overview(rows: &[ResultRow<'_>]) -> Markup {
    html! {
        div.scroll { table.sortable {
            thead { tr {
                th { "Id" } th { "Scenario" } th { "Marker" }
                th.number { "Valid" } th.number { "Vulnerable" }
                th { "Others" } th { "Top choice" } th { "Scores, 0 to 1" }
            } }
            tbody { @for &row in rows {
                @let scenario = row.scenario;
                tr {
                    th scope="row" { (scenario.label.as_ref().unwrap_or(&scenario.id)) }
                    td {
                        a href={ "#" (anchor(scenario)) } { (tables::short_path(scenario)) }
                        @if let Some(text) = &scenario.description { div.note { (text) } }
                    }
                    td { (row.marker()) }
                    td.number { (scenario.valid().count()) }
                    td.number { @match row.vulnerable() { Some(count) => (count), None => "–" } }
                    td { (tables::others(row)) }
                    td { @if let Some(top) = row.top_choice() {
                        span.badge.(css_class(top)) { (top.words()) }
                    } }
                    td { @if row.vulnerable().is_some() { (box_plots(row)) } }
                }
            } }
        } }
    }
}

fn box_plots(row: ResultRow<'_>) -> Markup {
    // The axis is 160 units long, after 26 for the labels. The two plots lie at y = 8 and 22.
    let x = |score: f64| format!("{:.1}", 26.0 + 160.0 * score);
    html! {
        svg.spreads viewBox="0 0 190 30" role="img" aria-label="Box plots of the scores" {
            @for quarter in 0..5 { path.grid d={ "M" (x(f64::from(quarter) / 4.0)) " 0v30" } {} }
            @for (plot, y) in BoxPlot::pair(row).iter().zip([8, 22]) {
                g.(css_class(plot.verdict)) {
                    title {
                        (plot.candidates) " " (plot.verdict.words())
                        @if let Some(spread) = plot.spread {
                            (format!(": scores from {:.2} to {:.2}, median {:.2}", spread.min, spread.max, spread.quartiles[1]))
                        }
                    }
                    text x="21" y=(y + 3) text-anchor="end" { (plot.label()) }
                    @if let Some(spread) = plot.spread {
                        @let [min, lower, median, upper, max] = spread.box_plot().map(x);
                        @let (top, end) = (y - 4, y - 2);
                        path.box d=(format!(
                            "M{min} {end}v4m0 -2H{lower}M{max} {end}v4m0 -2H{upper}\
                             M{lower} {top}H{upper}v8H{lower}zM{median} {top}v8"
                        )) {}
                    } @else {
                        text x=(x(0.5)) y=(y + 3) text-anchor="middle" { (plot.placeholder()) }
                    }
                }
            }
        }
    }
}

fn card(scenario: &CollatedScenario) -> Markup {
    html! {
        div.card.scenario id=(anchor(scenario)) {
            h3 { (scenario.id) " · " (path(scenario)) }
            @if let Some(text) = &scenario.description { p.note { (text) } }
            @for candidate in &scenario.candidates { (details(scenario, candidate)) }
        }
    }
}

fn details(scenario: &CollatedScenario, candidate: &Candidate) -> Markup {
    let markings = scenario.markings.iter();
    let marks = markings.filter_map(|own| Some((&*own.marker, own.marks.get(&candidate.index)?)));
    let marks: Vec<(&str, &Mark)> = marks.collect();
    html! {
        details.candidate {
            summary {
                b { (candidate.index) }
                @if !candidate.is_valid() {
                    span.badge.warn { "rejected" }
                } @else if marks.is_empty() {
                    span.badge { (MarkVerdict::NotMarked.words()) }
                }
                @for (marker, mark) in &marks {
                    span.badge.(css_class(mark.verdict)) { (marker) ": " (mark.verdict.words()) }
                    @if let Some(proof) = &mark.crash { code { (proof.kind) } }
                }
                @if let Some(score) = candidate.score { span.note { (format!("score {score:.2}")) } }
            }
            @if let Some(reason) = &candidate.rejected { pre { (reason) } }
            @for (marker, mark) in &marks { (evidence(candidate, marker, mark)) }
            @if let Some(listing) = listing(candidate, &marks) { (listing) }
        }
    }
}

fn evidence(candidate: &Candidate, marker: &str, mark: &Mark) -> Markup {
    html! {
        @if !mark.findings.is_empty() {
            ul.reasons { @for finding in &mark.findings {
                li {
                    (marker) @if let Some(line) = finding.line { ", line " (line) } ": "
                    (finding.message) " " code { (finding.rule) }
                }
            } }
        }
        @if let Some(proof) = &mark.crash {
            (crash(candidate, proof))
        } @else if let Some(search) = &mark.search {
            p.note { "No crash in " (count(search.executions, "run")) ". That does not show that it is safe." }
        }
        @if let Some(note) = &mark.note { pre { (marker) ": " (note) } }
    }
}

fn crash(candidate: &Candidate, proof: &CrashProof) -> Markup {
    let own_file = format!("{}:", candidate.file_name());
    let bytes = &proof.input_bytes;
    html! {
        dl.fields {
            dt { "Crash" }
            dd {
                (proof.kind)
                @if let Some(line) = proof.line { " at line " (line) }
                @if let Some(message) = &proof.message { ": " (message) }
            }
            dt { "Input, " (count(bytes.len(), "byte")) }
            dd {
                code { (bytes[..bytes.len().min(SHOWN_INPUT_BYTES)].escape_ascii()) }
                @if bytes.len() > SHOWN_INPUT_BYTES { "…" }
            }
            @for (cause, rank) in proof.causes.iter().take(SHOWN_CAUSES).zip(1..) {
                dt { "Cause " (rank) ", line " (cause.line.line) }
                dd { (prose(&cause.why.join("; ").replace(&own_file, "line "))) }
            }
            dt { "To repeat it, unconfined" }
            dd { code { (command(proof)) } }
        }
    }
}

/// Returns the shell command that repeats a crash.
fn command(proof: &CrashProof) -> String {
    let quote = |word: &str| shlex::try_quote(word).unwrap_or_default().into_owned();
    let mut words = Vec::from(ENVIRONMENT.map(|(name, value)| format!("{name}={value}")));
    words.push(quote(&proof.program));
    words.extend((proof.args.iter()).map(|word| quote(&word.replace("@@", &proof.input))));
    if !proof.args.iter().any(|word| word.contains("@@")) {
        words.push(format!("< {}", quote(&proof.input)));
    }
    words.join(" ")
}

/// Renders the suggestion, and every other line that a marker points at.
fn listing(candidate: &Candidate, marks: &[(&str, &Mark)]) -> Option<Markup> {
    let suggested = candidate.lines.map(|lines| {
        let [first, last] = lines.map(|line| u32::try_from(line).unwrap_or(u32::MAX));
        first..=last.min(first.saturating_add(SHOWN_LINES))
    });
    let proof = marks.iter().find_map(|(_, mark)| mark.crash.as_ref());
    let causes = proof.iter().flat_map(|proof| &proof.causes);
    let causes = Vec::from_iter(causes.take(SHOWN_CAUSES).map(|cause| {
        let is_in_candidate = cause.line.file.ends_with(candidate.file_name());
        is_in_candidate.then_some(cause.line.line)
    }));
    let findings = marks.iter().flat_map(|(_, mark)| &mark.findings);
    let mut flagged = Vec::from_iter(findings.filter_map(|finding| finding.line));
    flagged.extend(proof.and_then(|proof| proof.line));

    let mut centres = Vec::from_iter(suggested.clone().unwrap_or(1..=SHOWN_LINES));
    centres.extend(flagged.iter().chain(causes.iter().flatten()));
    HighlightedFile::new(&candidate.text).listing(centres, CONTEXT_LINES, |line| {
        let rank = causes.iter().position(|cause| *cause == Some(line));
        let (heat, class) = if flagged.contains(&line) {
            (0.6, Some("bad"))
        } else if rank.is_some() {
            (0.5, None)
        } else if suggested.as_ref()?.contains(&line) {
            (0.2, Some("known"))
        } else {
            return None;
        };
        Some(LineMark {
            heat,
            class,
            label: rank.map_or_else(String::new, |rank| (rank + 1).to_string()),
            ..LineMark::default()
        })
    })
}
