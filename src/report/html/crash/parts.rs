//! Renders the sections of one explanation: its causes, the crash, the source and the ranking.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::condition::condition;
use super::diagnosis::diagnosis;
use super::files::{PageSources, function};
use crate::diagnosis::Diagnosis;
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;
use crate::report::html::code::LineMark;
use crate::report::html::plot;
use crate::report::html::reasons;
use crate::report::{count, describe_confidence, top_ranked};
use crate::session::{Explanation, RankedLine};

/// The lines of context on either side of a cause or the crash.
const CONTEXT: u32 = 5;
const FRAMES_SHOWN: usize = 24;

pub struct ExplanationParts<'a> {
    explanation: &'a Explanation,
    files: &'a PageSources<'a>,
    place: Option<SourceLine>,
    /// The ranked lines that are shaded in the source.
    shaded: &'a [RankedLine],
    /// The rank and the shade (from 0 to 1) of each of `shaded`, by file and line.
    heat: BTreeMap<(&'a str, u32), (usize, f64)>,
}

/// Returns the source lines that a page may name, so that their files can be read. A sentence may
/// name any line that bears on the failure, and so the whole ranking counts.
pub fn mentioned(explanation: &Explanation) -> impl Iterator<Item = &SourceLine> {
    let ranked = explanation.locations.iter().map(|ranked| &ranked.suspect);
    let (crash, evidence) = (&explanation.crash, &explanation.evidence);
    let roles = (ranked.clone().flat_map(|suspect| &suspect.chain)).chain(&evidence.landmarks);
    (ranked.flat_map(|suspect| suspect.inlined_at.iter().chain([&suspect.line])))
        .chain(roles.map(|step| &step.line))
        .chain(evidence.diagnosis.iter().flat_map(Diagnosis::lines))
        .chain(crash.users_frames().take(FRAMES_SHOWN))
        .chain(
            crash
                .races_with
                .iter()
                .filter(|line| !line.in_system_header()),
        )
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
        let found = self.explanation.evidence.diagnosis.as_ref()?;
        let input = self
            .explanation
            .seed
            .as_ref()
            .map_or(&[][..], |seed| &seed.bytes);
        Some(diagnosis(found, input, self.files))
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
        let has_chain = suspect.chain.len() > 1;
        html! {
            details.card.cause open[is_unfolded] {
                summary {
                    span.rank style={ "--heat:" (format!("{:.2}", self.heat[&(&*line.file, line.line)].1)) } { (rank) }
                    span {
                        (self.files.name_in_function(line))
                        (self.cause_badge(*rank))
                        (self.files.quote(line))
                    }
                    span.score { span { "score " (format!("{:.2}", suspect.score)) } }
                }
                div.columns {
                    div {
                        (self.excerpt(line))
                        (reasons(suspect, |why| self.files.prose(why, Some(line))))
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

    /// Renders a badge if the line of this rank is an accepted one.
    fn cause_badge(&self, rank: usize) -> Markup {
        let truth = self.explanation.truth.as_ref();
        let is_known = truth.is_some_and(|truth| truth.accepted_ranks.contains(&rank));
        html! { @if is_known { " " span.badge.known { "known cause" } } }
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
                        th.number { "rank" } th { "line" } th { "function" } th.number.highest-first { "score" }
                        td {} th { "why" }
                    } }
                    tbody { @for RankedLine { rank, suspect } in self.shaded { tr {
                        td.number { (rank) }
                        td { (self.files.name(&suspect.line)) (self.cause_badge(*rank)) }
                        td { (function(&suspect.line.function)) }
                        td.number { (format!("{:.3}", suspect.score)) }
                        td { (plot::bar(suspect.score / highest)) }
                        td { @if let Some(why) = suspect.why.first() { (self.files.prose(why, Some(&suspect.line))) } }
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
                    (self.files.name(line)) " " (self.files.prose(role, Some(line))) (self.files.quote(line))
                }
            } }
        }
    }

    fn excerpt(&self, line: &SourceLine) -> Markup {
        let mark = |number: u32| {
            Some(LineMark {
                class: (number == line.line).then_some("focus"),
                ..self.mark(&line.file, number)
            })
        };
        let code = self.files.code.get(&*line.file);
        let listing = code.and_then(|code| code.listing([line.line], CONTEXT, mark));
        listing
            .unwrap_or_else(|| html! { p.note { "Cannot read these lines of " (line.file) "." } })
    }

    /// Returns the shade, the rank and the badges of a line in a listing.
    pub fn mark(&self, file: &str, line: u32) -> LineMark {
        let ranked = self.heat.get(&(file, line));
        LineMark {
            heat: ranked.map_or(0.0, |&(_, heat)| heat),
            label: ranked.map_or(String::new(), |(rank, _)| format!("#{rank}")),
            remarks: html! {
                @if self.is_crash(file, line) { span.badge.bad { "failure" } }
                @if let Some(&(rank, _)) = ranked { (self.cause_badge(rank)) }
            },
            ..LineMark::default()
        }
    }

    fn is_crash(&self, file: &str, line: u32) -> bool {
        (self.place.as_ref()).is_some_and(|place| (&*place.file, place.line) == (file, line))
    }
}
