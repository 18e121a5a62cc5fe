//! The pages of the review site: all targets, one target, and one finding.

use maud::{Markup, html};

use super::Site;
use super::exhibits::{cause, cause_badge, mention, source};
use super::known::Known;
use crate::bench::report::{accuracy, agreement};
use crate::bench::review::{Answer, Finding, Place, Scores, State, Verdict, Verdicts};
use crate::report::count;
use crate::report::html::plot;
use crate::report::html::{Page, Section, table, tiles};

pub const LONGEST_NAME: usize = 80;
pub const LONGEST_COMMENT: usize = 10_000;
const STYLE: &str = include_str!("pages.css");

/// One request's view of the site.
pub struct Visit<'a> {
    pub site: &'a Site,
    pub verdicts: Verdicts,
    pub token: &'a str,
    /// Empty until a name is given.
    pub reviewer: &'a str,
}

impl Visit<'_> {
    pub fn overview(&self) -> String {
        let findings = &self.site.findings;
        let tally = |all: &[Finding], wanted: fn(State) -> bool| {
            let states = all.iter().map(|it| self.verdicts.state(&it.place));
            states.filter(|it| wanted(*it)).count()
        };
        let decided = |all: &[Finding]| tally(all, |it| it.decision().is_some());
        let disputed = |all: &[Finding]| tally(all, |it| it == State::Disputed);
        let lead = html! {
            p {
                "The first " (count(findings.top as u64, "line")) " of every ranking. A line that \
                 several methods name is judged once."
            }
            (tiles(&[
                ("findings", findings.all.len().to_string()),
                ("decided", decided(&findings.all).to_string()),
                ("disputed", disputed(&findings.all).to_string()),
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
                    @for it in ["findings", "decided", "disputed", "yours"] { th.number { (it) } }
                    td.progress {}
                } }
                tbody { @for all in findings.by_target() {
                    @let own = all.iter().filter(|it| self.own(it).is_some()).count();
                    tr {
                        th { a href=(self.target_link(&all[0].place)) { (self.target_name(&all[0].place)) } }
                        @for it in [all.len(), decided(all), disputed(all), own] { td.number { (it) } }
                        td.progress.known { (plot::bar(own as f64 / all.len() as f64)) }
                    }
                } }
            } }
        };
        let mut sections = vec![Section::unlinked("Targets", targets)];
        if !self.verdicts.is_empty() {
            let scores = Scores::of(findings, &self.verdicts);
            let tables = [accuracy(&scores), agreement(&scores)];
            let filled = tables.iter().filter(|it| !it.rows.is_empty());
            sections.extend(filled.map(|it| Section::unlinked(&it.title, table(it))));
        }
        page("Review".to_owned(), lead, sections)
    }

    pub fn target(&self, all: &[Finding]) -> String {
        let (id, known) = (self.target_name(&all[0].place), self.known(&all[0]));
        let lead = html! {
            p { a href=(self.link("/", &[])) { "All targets" } }
            @if let Some(next) = all.iter().find(|it| self.own(it).is_none()) {
                p { a.button href=(self.finding_link(&next.place)) { "Review the next finding" } }
            }
        };
        let list = html! {
            div.scroll { table.sortable {
                thead { tr {
                    th { "finding" } th { "function" } th.number { "best rank" }
                    th.number { "methods" } th { "yours" } th { "state" }
                } }
                tbody { @for it in all { tr {
                    th {
                        a href=(self.finding_link(&it.place)) { (name(&it.place)) }
                        @if known.is_found_by(it) { " " (cause_badge()) }
                    }
                    td { (it.best().suspect.line.function) }
                    td.number { (it.best().rank) }
                    td.number { (it.mentions.len()) }
                    td { @if let Some(own) = self.own(it) { (answer_badge(own.answer)) } }
                    td { (self.state_badge(it)) }
                } } }
            } }
        };
        let sections = vec![
            Section::unlinked("Known cause", html! { div.card { (cause(known, all)) } }),
            Section::unlinked("Findings", list),
        ];
        page(id, lead, sections)
    }

    pub fn finding(&self, all: &[Finding], at: usize) -> String {
        let (finding, known) = (&all[at], self.known(&all[at]));
        let place = &finding.place;
        let neighbours = [("previous", at.wrapping_sub(1)), ("next", at + 1)];
        let lead = html! {
            p {
                a href=(self.link("/", &[])) { "All targets" } " / "
                a href=(self.target_link(place)) { (self.target_name(place)) } " / finding " (at + 1)
                " of " (all.len())
                @for (word, index) in neighbours {
                    @if let Some(other) = all.get(index) {
                        " · " a href=(self.finding_link(&other.place)) { (word) }
                    }
                }
            }
        };
        let beside = html! {
            div.columns {
                div.card { h3 { "The finding" } (source(known, finding)) }
                div.card { h3 { "The known cause" } (cause(known, all)) }
            }
            div.columns {
                div.card {
                    h3 { "What the methods say" }
                    @for it in &finding.mentions { (mention(it)) }
                }
                div { div.card { h3 { "Your verdict" } (self.form(place, false)) } (self.others(finding)) }
            }
        };
        let title = match &*finding.best().suspect.line.function {
            function if function.is_empty() || !place.function.is_empty() => name(place),
            function => format!("{} in {function}", name(place)),
        };
        let question = Section::unlinked("Is this a cause of the bug?", beside);
        page(title, lead, vec![question])
    }

    /// Where to go from the verdict on `all[at]`: to the next finding that needs the like.
    pub fn after(&self, all: &[Finding], at: usize, is_resolution: bool) -> String {
        let waits = |it: &&Finding| match is_resolution {
            true => self.verdicts.state(&it.place) == State::Disputed,
            false => self.own(it).is_none(),
        };
        match all[at + 1..].iter().chain(&all[..at]).find(waits) {
            Some(next) => self.finding_link(&next.place),
            None => self.target_link(&all[at].place),
        }
    }

    fn known(&self, finding: &Finding) -> &Known {
        &self.site.targets[&finding.place.target_source()]
    }

    /// Returns the digest of a place's source if its target has several, and else nothing.
    fn telling_source<'p>(&self, place: &'p Place) -> &'p str {
        let mut sources = self.site.targets.keys();
        match sources.any(|(id, source)| *id == place.target && *source != place.source) {
            true => &place.source,
            false => "",
        }
    }

    fn target_name(&self, place: &Place) -> String {
        match self.telling_source(place) {
            "" => place.target.clone(),
            source => format!("{} (source {source})", place.target),
        }
    }

    fn own(&self, finding: &Finding) -> Option<&Verdict> {
        self.verdicts.by(self.reviewer, &finding.place)
    }

    /// Others' answers would sway a reviewer, and make the agreement look better than it is.
    fn state_badge(&self, finding: &Finding) -> Markup {
        let is_to_do = !self.reviewer.is_empty() && self.own(finding).is_none();
        let (tone, words) = match self.verdicts.state(&finding.place) {
            State::Open => ("", "open"),
            State::Disputed => ("warn", "disputed"),
            _ if is_to_do => ("", "answered by others"),
            State::Unsure => ("warn", "unsure"),
            State::Agreed(true) => ("good", "yes"),
            State::Agreed(false) => ("bad", "no"),
            State::Resolved(true) => ("good", "resolved: yes"),
            State::Resolved(false) => ("bad", "resolved: no"),
        };
        html! { span class={ "badge " (tone) } { (words) } }
    }

    fn others(&self, finding: &Finding) -> Markup {
        let all = self.verdicts.on(&finding.place);
        let needs_more = self.verdicts.state(&finding.place).decision().is_none();
        html! {
            @if !all.is_empty() {
                details.card #verdicts open[self.own(finding).is_some()] {
                    summary { (count(all.len() as u64, "verdict")) " so far " (self.state_badge(finding)) }
                    @for it in all {
                        p { (answer_badge(it.answer)) " " b { (it.reviewer) } @if it.resolution { " (resolution)" } }
                        @if !it.comment.is_empty() { blockquote { (it.comment) } }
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

    fn form(&self, place: &Place, is_resolution: bool) -> Markup {
        let (id, given) = match is_resolution {
            true => ("resolution", self.verdicts.resolution(place)),
            false => ("verdict", self.verdicts.by(self.reviewer, place)),
        };
        html! {
            form id=(id) method="post" action=(self.finding_link(place)) {
                input type="hidden" name="resolution" value=(is_resolution);
                // Enter in the name field presses the first button, which would answer yes.
                button disabled hidden {}
                textarea name="comment" rows="3" maxlength=(LONGEST_COMMENT)
                    placeholder="Comment" aria-label="Comment" {
                    @if let Some(given) = given { (given.comment) }
                }
                div.answers {
                    (self.name_field())
                    @for answer in Answer::ALL {
                        @let is_given = given.is_some_and(|it| it.answer == answer);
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
            input name="reviewer" value=(self.reviewer) required maxlength=(LONGEST_NAME)
                placeholder="Your name" aria-label="Your name";
        }
    }

    fn link(&self, path: &str, fields: &[(&str, &str)]) -> String {
        let visitor = [("token", self.token), ("reviewer", self.reviewer)];
        let fields = visitor.iter().chain(fields).filter(|it| !it.1.is_empty());
        let mut query = form_urlencoded::Serializer::new(String::new());
        format!("{path}?{}", query.extend_pairs(fields).finish())
    }

    fn target_link(&self, place: &Place) -> String {
        let source = self.telling_source(place);
        self.link("/target", &[("target", &place.target), ("source", source)])
    }

    fn finding_link(&self, place: &Place) -> String {
        let line = place.line.to_string();
        let fields = [
            ("target", &*place.target),
            ("source", self.telling_source(place)),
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

fn name(place: &Place) -> String {
    match (&*place.function, place.line) {
        ("", 0) => place.file.clone(),
        ("", line) => format!("{}:{line}", place.file),
        (function, _) => format!("all of {function} in {}", place.file),
    }
}

fn tone(answer: Answer) -> &'static str {
    match answer {
        Answer::Yes => "good",
        Answer::No => "bad",
        Answer::Unsure => "warn",
    }
}

fn answer_badge(answer: Answer) -> Markup {
    html! { span.badge.(tone(answer)) { (answer.name()) } }
}
