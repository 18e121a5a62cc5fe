//! Renders the pages of the review site: all targets, one target, and one finding.

use maud::{Markup, html};

use super::evidence::{self, cause, cause_badge, source};
use super::{ReviewSite, TargetReview};
use crate::bench::report::{accuracy, agreement};
use crate::bench::review::{
    FindingLocation, ReviewAnswer, ReviewFinding, ReviewScores, ReviewState, ReviewVerdict,
    ReviewVerdicts,
};
use crate::report::count;
use crate::report::html::{Page, Section, plot, table, tiles};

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
                tbody { @for target in &self.site.targets {
                    @let findings = &target.findings;
                    @let answered = findings.iter().filter(|finding| self.own_verdict(finding).is_some()).count();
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
        if !self.verdicts.is_empty() {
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
                        a href=(self.finding_link(&finding.place)) { (finding_name(&finding.place)) }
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
        let card = html! { div.card { (cause(known, findings)) } };
        let sections = vec![
            Section::unlinked("Known cause", card),
            Section::unlinked("Findings", list),
        ];
        page(target_name(target), lead, sections)
    }

    pub fn finding(&self, target: &TargetReview, index: usize) -> String {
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
            function if function.is_empty() || !place.function.is_empty() => finding_name(place),
            function => format!("{} in {function}", finding_name(place)),
        };
        let question = Section::unlinked("Is this a cause of the bug?", beside);
        page(title, lead, vec![question])
    }

    /// Returns the link to follow after a verdict on the finding at `index`: to the next one that
    /// this reviewer has not answered or, after a resolution, to the next disputed one.
    pub fn next_link(&self, target: &TargetReview, index: usize, is_resolution: bool) -> String {
        let is_pending = |finding: &&ReviewFinding| match is_resolution {
            true => self.verdicts.state(&finding.place) == ReviewState::Disputed,
            false => self.own_verdict(finding).is_none(),
        };
        let (earlier, later) = (&target.findings[..index], &target.findings[index + 1..]);
        match later.iter().chain(earlier).find(is_pending) {
            Some(next) => self.finding_link(&next.place),
            None => self.target_link(target),
        }
    }

    fn own_verdict(&self, finding: &ReviewFinding) -> Option<&ReviewVerdict> {
        self.verdicts.by_reviewer(self.reviewer, &finding.place)
    }

    /// Renders a finding's state. It hides the others' answers until the reviewer has answered,
    /// since they would sway the reviewer and inflate the agreement.
    fn state_badge(&self, finding: &ReviewFinding) -> Markup {
        let is_to_do = !self.reviewer.is_empty() && self.own_verdict(finding).is_none();
        let is_resolved = self.verdicts.resolution(&finding.place).is_some();
        let (tone, words) = match self.verdicts.state(&finding.place) {
            ReviewState::Open => ("", "open"),
            ReviewState::Disputed => ("warn", "disputed"),
            _ if is_to_do => ("", "answered by others"),
            ReviewState::Unsure => ("warn", "unsure"),
            ReviewState::Decided(true) if is_resolved => ("good", "resolved: yes"),
            ReviewState::Decided(false) if is_resolved => ("bad", "resolved: no"),
            ReviewState::Decided(true) => ("good", "yes"),
            ReviewState::Decided(false) => ("bad", "no"),
        };
        html! { span class={ "badge " (tone) } { (words) } }
    }

    /// Renders the verdicts so far, with the form for a resolution where one is needed.
    fn verdict_list(&self, finding: &ReviewFinding) -> Markup {
        let verdicts = self.verdicts.at_location(&finding.place);
        let is_decided = matches!(self.verdicts.state(&finding.place), ReviewState::Decided(_));
        html! {
            @if !verdicts.is_empty() {
                details.card #verdicts open[self.own_verdict(finding).is_some()] {
                    summary { (count(verdicts.len() as u64, "verdict")) " so far " (self.state_badge(finding)) }
                    @for verdict in verdicts {
                        p { (answer_badge(verdict.answer)) " " b { (verdict.reviewer) } @if verdict.resolution { " (resolution)" } }
                        @if !verdict.comment.is_empty() { blockquote { (verdict.comment) } }
                    }
                    @if !is_decided || self.verdicts.resolution(&finding.place).is_some() {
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
            false => ("verdict", self.verdicts.by_reviewer(self.reviewer, place)),
        };
        html! {
            form id=(id) method="post" action=(self.finding_link(place)) {
                input type="hidden" name="resolution" value=(is_resolution);
                // Enter presses the first button, so a disabled one keeps it from answering yes.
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
        let fields = [&visitor, fields].concat();
        let fields = fields.iter().filter(|(_, value)| !value.is_empty());
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(fields).finish())
    }

    fn target_link(&self, target: &TargetReview) -> String {
        let fields = [("target", &*target.id), ("source", &target.source)];
        self.link("/target", &fields)
    }

    fn finding_link(&self, place: &FindingLocation) -> String {
        let line = place.line.to_string();
        let fields = [
            ("target", &*place.target),
            ("source", &place.source),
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
