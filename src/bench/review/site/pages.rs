//! Renders the pages of the review site: all targets, one target, and one finding.

use maud::{Markup, html};

use super::answers::is_resolver;
use super::evidence::{self, cause, cause_badge, source};
use super::forms::answer_badge;
use super::{ReviewSite, TargetReview};
use crate::bench::report::{accuracy, agreement};
use crate::bench::review::{
    FindingLocation, ReviewFinding, ReviewScores, ReviewState, ReviewVerdict, ReviewVerdicts,
    normalize_name,
};
use crate::program::shorten_name;
use crate::report::count;
use crate::report::html::{Page, Section, plot, prose, table, tiles};

const STYLE: &str = include_str!("pages.css");

/// The state from which the pages for one request are rendered.
pub struct PageRenderer<'a> {
    pub site: &'a ReviewSite,
    pub verdicts: ReviewVerdicts,
    pub token: &'a str,
    /// The reviewer's name, which is empty until one is given.
    pub reviewer: &'a str,
}

impl PageRenderer<'_> {
    pub fn overview(&self) -> String {
        let collected = &self.site.findings;
        // These are the numbers of all, of the decided and of the disputed findings.
        let progress = |findings: &[ReviewFinding]| {
            let places = findings.iter().map(|finding| &finding.place);
            let counts = self.verdicts.count_states(places);
            let decided = counts.confirmed + counts.rejected;
            [counts.findings, decided, counts.disputed]
        };
        let [total, decided, disputed] = progress(&collected.all).map(|count| count.to_string());
        let lead = html! {
            p {
                "The first " (count(collected.top as u64, "line")) " of every ranking. A line that \
                 several methods name is judged once."
            }
            (tiles(&[("findings", total), ("decided", decided), ("disputed", disputed)]))
            (self.name_form("/", &[]))
        };
        let targets = html! {
            div.scroll { table.sortable {
                thead { tr {
                    th { "target" }
                    @for heading in ["findings", "decided", "disputed", "yours"] { th.number.highest-first { (heading) } }
                    td.progress {}
                } }
                tbody { @for target in &self.site.targets {
                    @let findings = &target.findings;
                    @let answered = findings.iter().filter(|finding| self.own_verdict(&finding.place).is_some()).count();
                    tr {
                        th { a href=(self.target_link(target)) { (target_name(target)) } }
                        @for number in progress(findings) { td.number { (number) } }
                        td.number { (answered) }
                        td.progress.known { (plot::bar(answered as f64 / findings.len() as f64)) }
                    }
                } }
            } }
        };
        let mut sections = vec![Section::unlinked("Targets", targets)];
        if !self.verdicts.is_empty() && !self.reviewer.is_empty() {
            let scores = ReviewScores::new(collected, &self.verdicts);
            let tables = [accuracy(&scores), agreement(&scores)];
            let filled = tables.iter().filter(|scores| !scores.rows.is_empty());
            sections.extend(filled.map(|scores| Section::unlinked(&scores.title, table(scores))));
        }
        page("Review".to_owned(), lead, sections)
    }

    pub fn target(&self, target: &TargetReview) -> String {
        let (findings, known) = (&target.findings, &target.known);
        let lead = html! {
            p { a href=(self.link("/", &[])) { "All targets" } }
            @if let Some(next) = findings.iter().find(|finding| self.is_pending(&finding.place)) {
                p { a.button href=(self.finding_link(&next.place)) { "Review the next finding" } }
            }
        };
        let list = html! {
            div.scroll { table.sortable {
                thead { tr {
                    th { "finding" } th { "function" } th.number { "best rank" }
                    th.number.highest-first { "methods" } th { "yours" } th { "state" }
                } }
                tbody { @for finding in findings { tr {
                    th {
                        a href=(self.finding_link(&finding.place)) { (finding_name(&finding.place)) }
                        @if known.is_found_by(finding) { " " (cause_badge()) }
                    }
                    td { (shorten_name(&finding.best().suspect.line.function)) }
                    td.number { (finding.best().rank) }
                    td.number { (finding.mentions.len()) }
                    td { @if let Some(verdict) = self.own_verdict(&finding.place) { (answer_badge(verdict.answer)) } }
                    td { (self.state_badge(&finding.place)) }
                } } }
            } }
        };
        let card = html! { div.card { (cause(known, findings)) } };
        let sections = vec![
            Section::unlinked("Known cause", card),
            Section::unlinked("Findings", list),
        ];
        page(target_name(target), lead, sections)
    }

    /// Renders a finding. `saved` is the field of a [`Self::receipt_link`], or empty.
    pub fn finding(&self, target: &TargetReview, index: usize, saved: &str) -> String {
        let (findings, known) = (&target.findings, &target.known);
        let (finding, place) = (&findings[index], &findings[index].place);
        let neighbours = [("previous", index.wrapping_sub(1)), ("next", index + 1)];
        let lead = html! {
            p {
                a href=(self.link("/", &[])) { "All targets" } " / "
                a href=(self.target_link(target)) { (target_name(target)) } " / finding " (index + 1)
                " of " (findings.len())
                @for (word, position) in neighbours {
                    @if let Some(other) = findings.get(position) {
                        " · " a href=(self.finding_link(&other.place)) { (word) }
                    }
                }
            }
            @if !saved.is_empty() { (self.receipt(target, index, saved == "resolution")) }
        };
        let beside = html! {
            div.columns {
                div.card { h3 { "The finding" } (source(known, finding)) }
                div.card { h3 { "The known cause" } (cause(known, findings)) }
            }
            div.columns {
                div.card {
                    h3 { "What the methods say" }
                    @for mention in &finding.mentions { (evidence::mention(mention)) }
                }
                div {
                    @if self.reviewer.is_empty() {
                        div.card {
                            h3 { "Your verdict" }
                            p.note { "Give your name to answer, and to see what others have said." }
                            (self.name_form("/finding", &place_fields(place)))
                        }
                    } @else {
                        @if !is_resolver(self.reviewer) {
                            div.card { h3 { "Your verdict" } (self.own_answer(place, !saved.is_empty())) }
                        }
                        (self.verdict_list(place, !saved.is_empty()))
                    }
                }
            }
        };
        let title = match &*finding.best().suspect.line.function {
            function if function.is_empty() || !place.function.is_empty() => finding_name(place),
            function => format!("{} in {}", finding_name(place), shorten_name(function)),
        };
        let question = Section::unlinked("Is this a cause of the bug?", beside);
        page(title, lead, vec![question])
    }

    /// Says what is now stored for the finding at `index`, and links to the next one to do.
    fn receipt(&self, target: &TargetReview, index: usize, is_resolution: bool) -> Markup {
        let place = &target.findings[index].place;
        let (noun, stored) = match is_resolution {
            true => ("resolution", self.verdicts.resolution(place)),
            false => ("verdict", self.verdicts.by_reviewer(self.reviewer, place)),
        };
        let is_pending = |finding: &&ReviewFinding| match is_resolution {
            true => self.needs_settling(&finding.place),
            false => self.is_pending(&finding.place),
        };
        let is_withdrawn = (self.verdicts.withdrawn(self.reviewer, place, is_resolution)).is_some();
        let (earlier, later) = (&target.findings[..index], &target.findings[index + 1..]);
        html! {
            div.card.receipt role="status" {
                p {
                    @match stored {
                        Some(verdict) => {
                            "Saved: " b { (verdict.reviewer) } "'s " (noun) " on " (finding_name(place))
                            " is " (answer_badge(verdict.answer))
                        }
                        None if is_withdrawn => { "The " (noun) " on " (finding_name(place)) " is withdrawn." }
                        None => { "You have no " (noun) " on " (finding_name(place)) "." }
                    }
                }
                @match later.iter().chain(earlier).find(is_pending) {
                    Some(next) => a.button autofocus href=(self.finding_link(&next.place)) { "Next finding" },
                    None => a.button autofocus href=(self.target_link(target)) { "Back to the list" },
                }
            }
        }
    }

    /// Returns the verdict that the reviewer's answer would replace.
    fn own_verdict(&self, place: &FindingLocation) -> Option<&ReviewVerdict> {
        match is_resolver(self.reviewer) {
            true => self.verdicts.resolution(place),
            false => self.verdicts.by_reviewer(self.reviewer, place),
        }
    }

    /// Returns whether a finding waits for this reviewer.
    fn is_pending(&self, place: &FindingLocation) -> bool {
        match is_resolver(self.reviewer) {
            true => self.needs_settling(place),
            false => self.own_verdict(place).is_none(),
        }
    }

    fn needs_settling(&self, place: &FindingLocation) -> bool {
        matches!(
            self.verdicts.state(place),
            ReviewState::Disputed | ReviewState::Unsure
        ) && self.verdicts.resolution(place).is_none()
    }

    pub fn is_own(&self, verdict: &ReviewVerdict) -> bool {
        normalize_name(&verdict.reviewer) == normalize_name(self.reviewer)
    }

    /// Returns whether the reviewer has had a say. Before that, the others' answers would sway the
    /// reviewer and inflate the agreement.
    pub fn may_see_answers(&self, place: &FindingLocation) -> bool {
        let is_own = |verdict: &ReviewVerdict| self.is_own(verdict);
        is_resolver(self.reviewer)
            || self.own_verdict(place).is_some()
            || self.verdicts.resolution(place).is_some_and(is_own)
    }

    pub fn state_badge(&self, place: &FindingLocation) -> Markup {
        let is_resolved = self.verdicts.resolution(place).is_some();
        let (tone, words) = match self.verdicts.state(place) {
            ReviewState::Open => ("", "open"),
            _ if self.reviewer.is_empty() => ("", "answered"),
            ReviewState::Disputed => ("warn", "disputed"),
            _ if !self.may_see_answers(place) => ("", "answered by others"),
            ReviewState::Unsure => ("warn", "unsure"),
            ReviewState::Decided(true) if is_resolved => ("good", "resolved: yes"),
            ReviewState::Decided(false) if is_resolved => ("bad", "resolved: no"),
            ReviewState::Decided(true) => ("good", "yes"),
            ReviewState::Decided(false) => ("bad", "no"),
        };
        html! { span class={ "badge " (tone) } { (words) } }
    }

    /// Returns a link that carries the token, the reviewer's name and the non-empty `fields`.
    pub fn link(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let visitor = [("token", self.token), ("reviewer", self.reviewer)];
        let fields = [&visitor, fields].concat();
        let fields = fields.iter().filter(|(_, value)| !value.is_empty());
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(fields).finish())
    }

    fn target_link(&self, target: &TargetReview) -> String {
        let fields = [("target", &*target.id), ("source", &target.source)];
        self.link("/target", &fields)
    }

    pub fn finding_link(&self, place: &FindingLocation) -> String {
        let fields = place_fields(place);
        self.link(
            "/finding",
            &fields.each_ref().map(|(name, value)| (*name, &**value)),
        )
    }

    /// Returns the link to a verdict's finding, at which the page says what has been saved.
    pub fn receipt_link(&self, verdict: &ReviewVerdict) -> String {
        let noun = if verdict.resolution {
            "resolution"
        } else {
            "verdict"
        };
        format!("{}&saved={noun}", self.finding_link(&verdict.place))
    }
}

/// Returns the fields of a request that name a finding.
fn place_fields(place: &FindingLocation) -> [(&'static str, String); 5] {
    [
        ("target", place.target.clone()),
        ("source", place.source.clone()),
        ("file", place.file.clone()),
        ("line", place.line.to_string()),
        ("function", place.function.clone()),
    ]
}

/// Renders an error with the text and the address of the way `back`, and any unsaved `comment`.
pub fn error(why: &str, back: Option<(&str, &str)>, comment: &str) -> String {
    let lead = html! {
        p.warning role="alert" { (prose(why)) }
        @if !comment.is_empty() { p { "Your comment was:" } blockquote { (comment) } }
        @if let Some((text, link)) = back { p { a.button href=(link) { (text) } } }
    };
    page("That did not work".to_owned(), lead, Vec::new())
}

fn page(title: String, lead: Markup, sections: Vec<Section>) -> String {
    let page = Page {
        title,
        lead,
        warnings: Vec::new(),
        style: STYLE,
        sections,
    };
    page.render()
}

fn target_name(target: &TargetReview) -> String {
    match &*target.source {
        "" => target.id.clone(),
        source => format!("{} (source {source})", target.id),
    }
}

fn finding_name(place: &FindingLocation) -> String {
    match (&*place.function, place.line) {
        ("", 0) => place.file.clone(),
        ("", line) => format!("{}:{line}", place.file),
        (function, _) => format!("all of {} in {}", shorten_name(function), place.file),
    }
}
