//! Renders the HTML page of `explain`. The page of `triage` is built from the same parts.

mod condition;
mod diagnosis;
mod files;
mod input;
mod parts;
mod triage;

use maud::{Markup, html};

use super::{Page, Section, counted, tiles};
use crate::program::shorten_name;
use crate::report::sources::Sources;
use crate::report::{caller, corpus, count};
use crate::session::{CrashSummary, Explanation};
use files::PageSources;
use parts::ExplanationParts;
pub use triage::{PageHome, triage};

const STYLE: &str = include_str!("crash.css");
/// How many of the likeliest causes are unfolded at first.
const UNFOLDED: usize = 3;
/// How many of the ranked lines are shaded in the source and listed in the table.
const LINES_SHADED: usize = 100;

/// Renders the page, with the first `top` ranked lines in full.
pub fn explanation(explanation: &Explanation, top: usize) -> String {
    let shaded = LINES_SHADED.max(top);
    let others = [
        corpus::mentioned(explanation),
        Vec::from_iter(explanation.crash.place()),
    ]
    .concat();
    let sources = Sources::read(parts::mentioned(explanation).chain(&others));
    let files = PageSources::new(&sources);
    let parts = ExplanationParts::new(explanation, &files, shaded);
    let crash = &explanation.crash;

    let diagnosis = parts
        .diagnosis()
        .map(|body| Section::new("Diagnosis", "What went wrong", body));
    let mut sections = Vec::from_iter(diagnosis);
    sections.push(Section::new(
        "Causes",
        "Likeliest causes",
        parts.causes(top, UNFOLDED),
    ));
    sections.push(Section::new("Failure", "The failure", parts.crash()));
    let input = input::inputs(explanation, "");
    sections.extend(input.map(|body| Section::new("Input", "The input", body)));
    if !explanation.locations.is_empty() {
        sections.push(Section::new("Ranking", "Ranking", parts.ranking()));
    }
    sections.extend(labelled_files(explanation, &files));
    let lead = html! {
        p {
            @match crash.place() {
                Some(place) => { "The program fails at " (files.name(&place)) ". " }
                None => "The program fails outside the code that has debug information. ",
            }
            (methods(explanation))
        }
        (figures(explanation))
    };
    let note = "Every line that this page names. The margin gives a line's rank, and the shade is \
                deeper for a better one.";
    sections.extend(files.source_section(note, |file, line| parts.mark(file, line)));
    let page = Page {
        title: title(crash),
        lead,
        warnings: explanation.warnings.clone(),
        style: STYLE,
        sections,
    };
    page.render()
}

/// Renders the section on the folders that the inputs came from, if they did.
fn labelled_files(explanation: &Explanation, files: &PageSources<'_>) -> Option<Section> {
    let others = &explanation.corpus.as_ref()?.other_crashes;
    let body = html! {
        @for sentence in corpus::origin(explanation) { p { (sentence) } }
        @if !others.is_empty() {
            p { "Other crashes, which are left out (" code { "-i" } " explains one):" }
            ul {
                @for other in others {
                    li {
                        (count(other.count, "input")) ": "
                        (headline(&other.crash, files))
                        ", such as " code { (other.example) }
                    }
                }
            }
        }
    };
    Some(Section::new("Corpus", "The corpus", body))
}

fn title(crash: &CrashSummary) -> String {
    match &crash.function {
        Some(function) => format!("{} in {}", crash.kind, shorten_name(function)),
        None => crash.kind.to_string(),
    }
}

/// Describes a crash by its kind, place and caller.
fn headline(crash: &CrashSummary, files: &PageSources<'_>) -> Markup {
    html! {
        (crash.kind)
        @if let Some(place) = crash.place() { " at " (files.name_in_function(&place)) }
        @if let Some(caller) = caller(crash) { ", from " (files.name_in_function(caller)) }
    }
}

/// Renders the sentence that says which methods made the ranking.
fn methods(explanation: &Explanation) -> Markup {
    let methods = &explanation.methods;
    html! {
        (methods.extraction) " ranked " (count(explanation.locations.len(), "line"))
        @if let (Some(method), Some(seed)) = (&methods.augmentation, methods.rng_seed) {
            ", from inputs that " (method) " made with " code { "--rng-seed " (seed) }
        }
        "."
    }
}

fn figures(explanation: &Explanation) -> Markup {
    let stats = &explanation.stats;
    let runs = (stats.executions > 0).then(|| counted(stats.executions, "run"));
    let mut figures = Vec::from_iter(runs);
    figures.extend([
        counted(stats.crashing, "failing input"),
        counted(stats.passing, "passing input"),
        ("seconds".to_owned(), format!("{:.1}", stats.seconds)),
    ]);
    figures.extend(explanation.truth.as_ref().map(|truth| {
        let rank = (truth.metrics.loc_uniq).map_or("none".to_owned(), |rank| rank.to_string());
        ("rank of the known cause".to_owned(), rank)
    }));
    tiles(&figures)
}
