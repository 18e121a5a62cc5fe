//! Renders the sections of one explanation: its causes, the crash, the source and the ranking.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::condition::condition;
use super::diagnosis::diagnosis;
use super::files::PageSources;
use crate::diagnosis::Diagnosis;
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;
use crate::report::html::code::LineMark;
use crate::report::html::plot;
use crate::report::html::{prose, reasons};
use crate::report::{count, describe_confidence, top_ranked};
use crate::session::{Explanation, RankedLine};

/// The lines of context on either side of a cause or the crash, and of any other ranked line.
const AROUND_CAUSE: u32 = 5;
const AROUND_RANKED: u32 = 2;
const FRAMES_SHOWN: usize = 24;
const FILES_UNFOLDED: usize = 2;

pub struct ExplanationParts<'a> {
    explanation: &'a Explanation,
    files: &'a PageSources<'a>,
    place: Option<SourceLine>,
    /// The ranked lines that are shaded in the source.
    shaded: &'a [RankedLine],
    /// The rank and the shade (from 0 to 1) of each of `shaded`, by file and line.
    heat: BTreeMap<(&'a str, u32), (usize, f64)>,
}

/// Returns the source lines that a page mentions, so that their files can be read.
pub fn mentioned(explanation: &Explanation, top: usize, shaded: usize) -> Vec<SourceLine> {
    let ranked = explanation.locations.iter().map(|ranked| &ranked.suspect);
    let detailed = ranked.clone().take(top);
    let roles =
        (detailed.flat_map(|suspect| &suspect.chain)).chain(&explanation.evidence.landmarks);
    let lines = (ranked.take(shaded).map(|suspect| &suspect.line))
        .chain(roles.map(|step| &step.line))
        .chain(
            explanation
                .evidence
                .diagnosis
                .iter()
                .flat_map(Diagnosis::lines),
        )
        .chain(explanation.crash.users_frames().take(FRAMES_SHOWN));
    lines.cloned().chain(explanation.crash.place()).collect()
}

impl<'a> ExplanationParts<'a> {
    pub fn new(explanation: &'a Explanation, files: &'a PageSources<'a>, shaded: usize) -> Self {
        let shaded = top_ranked(explanation, shaded);
        let mut heat = BTreeMap::new();
        // Scores have no common scale, so the shade follows the rank. Lines that tie share it.
        for tied in shaded.chunk_by(|a, b| a.suspect.score == b.suspect.score) {
            let shade = (tied[0].rank as f64).powf(-0.5);
            for RankedLine { rank, suspect } in tied {
                heat.insert((&*suspect.line.file, suspect.line.line), (*rank, shade));
            }
        }
        Self {
            explanation,
            files,
            place: explanation.crash.place(),
            shaded,
            heat,
        }
    }

    pub fn diagnosis(&self) -> Option<Markup> {
        Some(diagnosis(
            self.explanation.evidence.diagnosis.as_ref()?,
            self.files,
        ))
    }

    pub fn causes(&self, top: usize, unfolded: usize) -> Markup {
        html! {
            @if let Some(confidence) = self.explanation.evidence.confidence { p.note { (describe_confidence(confidence)) } }
            @for cause in self.shaded.iter().take(top) { (self.cause(cause, cause.rank <= unfolded)) }
            @if self.shaded.is_empty() { p.note { "No line was ranked." } }
        }
    }

    fn cause(&self, location: &RankedLine, is_unfolded: bool) -> Markup {
        let RankedLine { rank, suspect } = location;
        let line = &suspect.line;
        let is_known = (self.explanation.truth.as_ref())
            .is_some_and(|truth| truth.metrics.loc_uniq == Some(*rank));
        let has_chain = suspect.chain.len() > 1;
        html! {
            details.card.cause open[is_unfolded] {
                summary {
                    span.rank style={ "--heat:" (format!("{:.2}", self.heat[&(&*line.file, line.line)].1)) } { (rank) }
                    span {
                        (self.files.name_in_function(line))
                        @if is_known { " " span.badge.known { "known cause" } }
                        (self.files.quote(line))
                    }
                    span.score { "score " (format!("{:.2}", suspect.score)) }
                }
                div.columns {
                    div {
                        (self.excerpt(line))
                        (reasons(suspect))
                        @for call in &suspect.inlined_at {
                            p.note { "Inlined at " (self.files.name_in_function(call)) }
                        }
                    }
                    @if suspect.condition.is_some() || has_chain {
                        div {
                            @if let Some(test) = &suspect.condition { (condition(test)) }
                            @if has_chain {
                                h3 { "From here to the fault" }
                                (self.steps(&suspect.chain))
                            }
                        }
                    }
                }
            }
        }
    }

    pub fn crash(&self) -> Markup {
        let landmarks = &self.explanation.evidence.landmarks;
        let stack: Vec<_> = self.explanation.crash.users_frames().collect();
        let hidden = stack.len().saturating_sub(FRAMES_SHOWN);
        html! {
            div.card.columns {
                div {
                    @if let Some(place) = &self.place {
                        h3 { (self.files.name_in_function(place)) }
                        (self.excerpt(place))
                    }
                    @if !landmarks.is_empty() { h3 { "What came before" } (self.steps(landmarks)) }
                }
                div {
                    h3 { "Call stack" }
                    ol.stack start="0" {
                        @for frame in stack.iter().take(FRAMES_SHOWN) { li { (self.files.name_in_function(frame)) } }
                    }
                    @if hidden > 0 { p.note { "And " (count(hidden, "more caller")) "." } }
                    @if stack.is_empty() { p.note { "No frame has debug information." } }
                }
            }
        }
    }

    /// Renders a listing for each file, the file of the likeliest line first.
    pub fn source(&self) -> Markup {
        let mut files: Vec<(&str, Vec<u32>)> = Vec::new();
        for SourceLine { file, line, .. } in self.shaded.iter().map(|ranked| &ranked.suspect.line) {
            match files.iter_mut().find(|(known, _)| *known == &**file) {
                Some((_, lines)) => lines.push(*line),
                None => files.push((file, vec![*line])),
            }
        }
        html! {
            p.note { "The margin gives a line's rank, and the shade is deeper for a better one." }
            @for (index, (file, lines)) in files.iter().enumerate() {
                details.card open[index < FILES_UNFOLDED] {
                    summary {
                        code.place { (self.files.path(file)) } " "
                        span.muted {
                            (count(lines.len(), "line")) ", from rank "
                            (self.heat[&(*file, lines[0])].0)
                        }
                    }
                    (self.listing(file, lines, AROUND_RANKED, None))
                }
            }
        }
    }

    pub fn ranking(&self) -> Markup {
        let all = self.explanation.locations.len();
        let scores = self.shaded.iter().map(|ranked| ranked.suspect.score);
        let highest = scores.fold(f64::MIN_POSITIVE, f64::max);
        html! {
            details {
                summary {
                    @if all > self.shaded.len() { "The first " (self.shaded.len()) " of " }
                    (count(all, "ranked line"))
                }
                div.scroll { table.sortable.ranking {
                    thead { tr {
                        th.number { "rank" } th { "line" } th { "function" } th.number { "score" }
                        td {} th { "why" }
                    } }
                    tbody { @for RankedLine { rank, suspect } in self.shaded { tr {
                        td.number { (rank) }
                        td { (self.files.name(&suspect.line)) }
                        td { (suspect.line.function) }
                        td.number { (format!("{:.3}", suspect.score)) }
                        td { (plot::bar(suspect.score / highest)) }
                        td { (prose(suspect.why.first().map_or("", String::as_str))) }
                    } } }
                } }
                @if all > self.shaded.len() {
                    p.note { code { "--format json" } " gives the whole ranking." }
                }
            }
        }
    }

    fn steps(&self, steps: &[LineRole]) -> Markup {
        html! {
            ol.steps { @for LineRole { line, role } in steps {
                li.bad[self.is_crash(&line.file, line.line)] {
                    (self.files.name(line)) " " (prose(role)) (self.files.quote(line))
                }
            } }
        }
    }

    fn excerpt(&self, line: &SourceLine) -> Markup {
        self.listing(&line.file, &[line.line], AROUND_CAUSE, Some(line.line))
    }

    fn listing(&self, file: &str, lines: &[u32], context: u32, focus: Option<u32>) -> Markup {
        let mark = |number: u32| {
            let ranked = self.heat.get(&(file, number));
            let is_crash = self.is_crash(file, number);
            (ranked.is_some() || is_crash).then(|| LineMark {
                heat: ranked.map_or(0.0, |&(_, heat)| heat),
                class: (focus == Some(number)).then_some("focus"),
                label: ranked.map_or(String::new(), |(rank, _)| format!("#{rank}")),
                remarks: html! { @if is_crash { span.badge.bad { "failure" } } },
            })
        };
        let code = self.files.code.get(file);
        let listing = code.and_then(|code| code.listing(lines.iter().copied(), context, mark));
        listing.unwrap_or_else(|| html! { p.note { "Cannot read these lines of " (file) "." } })
    }

    fn is_crash(&self, file: &str, line: u32) -> bool {
        (self.place.as_ref()).is_some_and(|place| (&*place.file, place.line) == (file, line))
    }
}
