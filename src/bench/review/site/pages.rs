//! Renders the pages of the review site: all targets, one target, and one finding.

use maud::{Markup, html};

use super::ReviewSite;
use super::evidence::{self, cause, cause_badge, source};
use super::known_cause::KnownCause;
use crate::bench::report::{accuracy, agreement};
use crate::bench::review::{
    FindingLocation, ReviewAnswer, ReviewFinding, ReviewScores, ReviewState, ReviewVerdict,
    ReviewVerdicts,
};
use crate::report::count;
use crate::report::html::plot;
use crate::report::html::{Page, Section, table, tiles};

pub const MAX_NAME_CHARS: usize = 80;
pub const MAX_COMMENT_CHARS: usize = 10_000;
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
        let count_states = |findings: &[ReviewFinding], wanted: fn(ReviewState) -> bool| {
            let states = findings
                .iter()
                .map(|finding| self.verdicts.state(&finding.place));
            states.filter(|state| wanted(*state)).count()
        };
        let decided =
            |findings: &[ReviewFinding]| count_states(findings, |state| state.decision().is_some());
        let disputed = |findings: &[ReviewFinding]| {
            count_states(findings, |state| state == ReviewState::Disputed)
        };
        let lead = html! {
            p {
                "The first " (count(collected.top as u64, "line")) " of every ranking. A line that \
                 several methods name is judged once."
            }
            (tiles(&[
                ("findings", collected.all.len().to_string()),
                ("decided", decided(&collected.all).to_string()),
                ("disputed", disputed(&collected.all).to_string()),
            ]))
            form.answers action="/" {
                input type="hidden" name="token" value=(self.token);
                (self.name_field())
                button { @if self.reviewer.is_empty() { "Start" } @else { "Change" } }
            }
        };
        let targets = html! {
            div.scroll { table.sortable {
                thead { tr {
                    th { "target" }
                    @for heading in ["findings", "decided", "disputed", "yours"] { th.number { (heading) } }
                    td.progress {}
                } }
                tbody { @for findings in collected.by_target() {
                    @let answered = findings.iter().filter(|finding| self.own_verdict(finding).is_some()).count();
                    tr {
                        th { a href=(self.target_link(&findings[0].place)) { (self.target_name(&findings[0].place)) } }
                        @for number in [findings.len(), decided(findings), disputed(findings), answered] { td.number { (number) } }
                        td.progress.known { (plot::bar(answered as f64 / findings.len() as f64)) }
                    }
                } }
            } }
        };
        let mut sections = vec![Section::unlinked("Targets", targets)];
        if !self.verdicts.is_empty() {
            let scores = ReviewScores::new(collected, &self.verdicts);
            let tables = [accuracy(&scores), agreement(&scores)];
            let filled = tables.iter().filter(|scores| !scores.rows.is_empty());
            sections.extend(filled.map(|scores| Section::unlinked(&scores.title, table(scores))));
        }
        page("Review".to_owned(), lead, sections)
    }

    pub fn target(&self, findings: &[ReviewFinding]) -> String {
        let (id, known) = (
            self.target_name(&findings[0].place),
            self.known(&findings[0]),
        );
        let lead = html! {
            p { a href=(self.link("/", &[])) { "All targets" } }
            @if let Some(next) = findings.iter().find(|finding| self.own_verdict(finding).is_none()) {
                p { a.button href=(self.finding_link(&next.place)) { "Review the next finding" } }
            }
        };
        let list = html! {
            div.scroll { table.sortable {
                thead { tr {
                    th { "finding" } th { "function" } th.number { "best rank" }
                    th.number { "methods" } th { "yours" } th { "state" }
                } }
                tbody { @for finding in findings { tr {
                    th {
                        a href=(self.finding_link(&finding.place)) { (name(&finding.place)) }
                        @if known.is_found_by(finding) { " " (cause_badge()) }
                    }
                    td { (finding.best().suspect.line.function) }
                    td.number { (finding.best().rank) }
                    td.number { (finding.mentions.len()) }
                    td { @if let Some(verdict) = self.own_verdict(finding) { (answer_badge(verdict.answer)) } }
                    td { (self.state_badge(finding)) }
                } } }
            } }
        };
        let sections = vec![
            Section::unlinked(
                "Known cause",
                html! { div.card { (cause(known, findings)) } },
            ),
            Section::unlinked("Findings", list),
        ];
        page(id, lead, sections)
    }

    pub fn finding(&self, findings: &[ReviewFinding], index: usize) -> String {
        let (finding, known) = (&findings[index], self.known(&findings[index]));
        let place = &finding.place;
        let neighbours = [("previous", index.wrapping_sub(1)), ("next", index + 1)];
        let lead = html! {
            p {
                a href=(self.link("/", &[])) { "All targets" } " / "
                a href=(self.target_link(place)) { (self.target_name(place)) } " / finding " (index + 1)
                " of " (findings.len())
                @for (word, position) in neighbours {
                    @if let Some(other) = findings.get(position) {
                        " · " a href=(self.finding_link(&other.place)) { (word) }
                    }
                }
            }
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
                div { div.card { h3 { "Your verdict" } (self.form(place, false)) } (self.verdict_list(finding)) }
            }
        };
        let title = match &*finding.best().suspect.line.function {
            function if function.is_empty() || !place.function.is_empty() => name(place),
            function => format!("{} in {function}", name(place)),
        };
        let question = Section::unlinked("Is this a cause of the bug?", beside);
        page(title, lead, vec![question])
    }

    /// Returns the link to follow after a verdict on `findings[index]`. It leads to the next
    /// finding that this reviewer has not answered or, after a resolution, to the next disputed
    /// one.
    pub fn next_link(
        &self,
        findings: &[ReviewFinding],
        index: usize,
        is_resolution: bool,
    ) -> String {
        let is_pending = |finding: &&ReviewFinding| match is_resolution {
            true => self.verdicts.state(&finding.place) == ReviewState::Disputed,
            false => self.own_verdict(finding).is_none(),
        };
        match findings[index + 1..]
            .iter()
            .chain(&findings[..index])
            .find(is_pending)
        {
            Some(next) => self.finding_link(&next.place),
            None => self.target_link(&findings[index].place),
        }
    }

    fn known(&self, finding: &ReviewFinding) -> &KnownCause {
        &self.site.targets[&finding.place.target_source()]
    }

    /// Returns the digest of a place's source if its target has several, and else nothing.
    fn distinguishing_source<'p>(&self, place: &'p FindingLocation) -> &'p str {
        let mut sources = self.site.targets.keys();
        match sources.any(|(id, source)| *id == place.target && *source != place.source) {
            true => &place.source,
            false => "",
        }
    }

    fn target_name(&self, place: &FindingLocation) -> String {
        match self.distinguishing_source(place) {
            "" => place.target.clone(),
            source => format!("{} (source {source})", place.target),
        }
    }

    fn own_verdict(&self, finding: &ReviewFinding) -> Option<&ReviewVerdict> {
        self.verdicts.by(self.reviewer, &finding.place)
    }

    /// Renders a finding's state. It hides the others' answers until the reviewer has answered,
    /// since they would sway the reviewer and inflate the agreement.
    fn state_badge(&self, finding: &ReviewFinding) -> Markup {
        let is_to_do = !self.reviewer.is_empty() && self.own_verdict(finding).is_none();
        let (tone, words) = match self.verdicts.state(&finding.place) {
            ReviewState::Open => ("", "open"),
            ReviewState::Disputed => ("warn", "disputed"),
            _ if is_to_do => ("", "answered by others"),
            ReviewState::Unsure => ("warn", "unsure"),
            ReviewState::Agreed(true) => ("good", "yes"),
            ReviewState::Agreed(false) => ("bad", "no"),
            ReviewState::Resolved(true) => ("good", "resolved: yes"),
            ReviewState::Resolved(false) => ("bad", "resolved: no"),
        };
        html! { span class={ "badge " (tone) } { (words) } }
    }

    /// Renders the verdicts so far, with the form for a resolution where one is needed.
    fn verdict_list(&self, finding: &ReviewFinding) -> Markup {
        let verdicts = self.verdicts.on(&finding.place);
        let needs_more = self.verdicts.state(&finding.place).decision().is_none();
        html! {
            @if !verdicts.is_empty() {
                details.card #verdicts open[self.own_verdict(finding).is_some()] {
                    summary { (count(verdicts.len() as u64, "verdict")) " so far " (self.state_badge(finding)) }
                    @for verdict in verdicts {
                        p { (answer_badge(verdict.answer)) " " b { (verdict.reviewer) } @if verdict.resolution { " (resolution)" } }
                        @if !verdict.comment.is_empty() { blockquote { (verdict.comment) } }
                    }
                    @if needs_more || self.verdicts.resolution(&finding.place).is_some() {
                        h3 { "Settle it" }
                        p.note { "A resolution overrules the other verdicts and leaves them as they are." }
                        (self.form(&finding.place, true))
                    }
                }
            }
        }
    }

    fn form(&self, place: &FindingLocation, is_resolution: bool) -> Markup {
        let (id, given) = match is_resolution {
            true => ("resolution", self.verdicts.resolution(place)),
            false => ("verdict", self.verdicts.by(self.reviewer, place)),
        };
        html! {
            form id=(id) method="post" action=(self.finding_link(place)) {
                input type="hidden" name="resolution" value=(is_resolution);
                // Enter in the name field presses the first button, which would answer yes.
                button disabled hidden {}
                textarea name="comment" rows="3" maxlength=(MAX_COMMENT_CHARS)
                    placeholder="Comment" aria-label="Comment" {
                    @if let Some(given) = given { (given.comment) }
                }
                div.answers {
                    (self.name_field())
                    @for answer in ReviewAnswer::ALL {
                        @let is_given = given.is_some_and(|verdict| verdict.answer == answer);
                        button.(tone(answer)).given[is_given] name="answer" value=(answer.name()) {
                            (answer.name())
                        }
                    }
                }
            }
        }
    }

    fn name_field(&self) -> Markup {
        html! {
            input name="reviewer" value=(self.reviewer) required maxlength=(MAX_NAME_CHARS)
                placeholder="Your name" aria-label="Your name";
        }
    }

    /// Returns a link that carries the token, the reviewer's name and the non-empty `fields`.
    fn link(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let visitor = [("token", self.token), ("reviewer", self.reviewer)];
        let fields = visitor
            .iter()
            .chain(fields)
            .filter(|(_, value)| !value.is_empty());
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(fields).finish())
    }

    fn target_link(&self, place: &FindingLocation) -> String {
        let source = self.distinguishing_source(place);
        self.link("/target", &[("target", &place.target), ("source", source)])
    }

    fn finding_link(&self, place: &FindingLocation) -> String {
        let line = place.line.to_string();
        let fields = [
            ("target", &*place.target),
            ("source", self.distinguishing_source(place)),
            ("file", &place.file),
            ("line", &line),
            ("function", &place.function),
        ];
        self.link("/finding", &fields)
    }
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

fn name(place: &FindingLocation) -> String {
    match (&*place.function, place.line) {
        ("", 0) => place.file.clone(),
        ("", line) => format!("{}:{line}", place.file),
        (function, _) => format!("all of {function} in {}", place.file),
    }
}

/// Returns the CSS class that colours an answer.
fn tone(answer: ReviewAnswer) -> &'static str {
    match answer {
        ReviewAnswer::Yes => "good",
        ReviewAnswer::No => "bad",
        ReviewAnswer::Unsure => "warn",
    }
}

fn answer_badge(answer: ReviewAnswer) -> Markup {
    html! { span.badge.(tone(answer)) { (answer.name()) } }
}
