//! Renders the forms of the review site, and the verdicts that have been given with them.
//!
//! A page that follows a click on an answer has all its answer buttons folded away, so that the
//! second half of a double click finds none. A form with a comment never has a name to change.

use maud::{Markup, html};

use super::answers::{MAX_COMMENT_CHARS, MAX_NAME_CHARS, WITHDRAW, is_resolver};
use super::pages::PageRenderer;
use crate::bench::review::{FindingLocation, ReviewAnswer, ReviewState, ReviewVerdict};
use crate::report::count;

impl PageRenderer<'_> {
    /// Renders the form that opens the page at `path` with its `fields` under another name.
    pub fn name_form(&self, path: &str, fields: &[(&str, String)]) -> Markup {
        html! {
            form.answers.name action=(path) {
                input type="hidden" name="token" value=(self.token);
                @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
                input name="reviewer" value=(self.reviewer) required maxlength=(MAX_NAME_CHARS)
                    placeholder="Your name" aria-label="Your name";
                button { @if self.reviewer.is_empty() { "Start" } @else { "Change" } }
            }
        }
    }

    /// Renders the reviewer's verdict and its form, which is folded after any answer.
    pub fn own_answer(&self, place: &FindingLocation, follows_answer: bool) -> Markup {
        let given = self.verdicts.by_reviewer(self.reviewer, place);
        html! {
            @if let Some(given) = given {
                (said(given))
                details #change { summary { "Change or withdraw it" } (self.form(place, false)) }
            } @else if follows_answer {
                details #change { summary { "Answer as " (self.reviewer) } (self.form(place, false)) }
            } @else {
                p.note { "You answer as " b { (self.reviewer) } "." }
                (self.form(place, false))
            }
        }
    }

    /// Renders the verdicts so far, with the form for a resolution where one is needed.
    pub fn verdict_list(&self, place: &FindingLocation, follows_answer: bool) -> Markup {
        let verdicts = Vec::from_iter(self.verdicts.at_location(place));
        let resolves = is_resolver(self.reviewer);
        let is_agreed = matches!(self.verdicts.state(place), ReviewState::Decided(_))
            && self.verdicts.resolution(place).is_none();
        html! {
            @if !verdicts.is_empty() || resolves {
                details.card #verdicts open[self.may_see_answers(place)] {
                    summary { (count(verdicts.len(), "verdict")) " so far " (self.state_badge(place)) }
                    @for verdict in verdicts { (said(verdict)) }
                    @if !is_agreed || resolves {
                        details #settle open[resolves && !follows_answer] {
                            summary { "Settle it" }
                            p.note { "A resolution overrules the other verdicts and leaves them as they are." }
                            (self.form(place, true))
                        }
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
        let is_own = |verdict: &&ReviewVerdict| self.is_own(verdict);
        let own = given.filter(is_own);
        let withdrawn = self.verdicts.withdrawn(self.reviewer, place, is_resolution);
        html! {
            form id=(id) method="post" action=(self.finding_link(place)) {
                input type="hidden" name="resolution" value=(is_resolution);
                // Enter presses the first button, so a disabled one keeps it from answering yes.
                button disabled hidden {}
                textarea name="comment" rows="3" maxlength=(MAX_COMMENT_CHARS)
                    placeholder="Comment" aria-label="Comment" {
                    @if let Some(own) = own.or(withdrawn.filter(is_own)) { (own.comment) }
                }
                @if let Some(earlier) = given.filter(|_| is_resolution) {
                    label.warning {
                        input type="checkbox" name="replaces" value=(earlier.saved) required;
                        " Replace the resolution by " b { (earlier.reviewer) } ", which says " (earlier.answer.name())
                    }
                }
                div.answers {
                    @for answer in ReviewAnswer::ALL {
                        @let is_given = own.is_some_and(|verdict| verdict.answer == answer);
                        button.(tone(answer)).given[is_given] name="answer" value=(answer.name()) {
                            (answer.name())
                        }
                    }
                    @if own.is_some() { button name="answer" value=(WITHDRAW) { (WITHDRAW) } }
                }
            }
        }
    }
}

/// Renders a verdict with its author and its comment.
fn said(verdict: &ReviewVerdict) -> Markup {
    html! {
        p {
            (answer_badge(verdict.answer)) " " b { (verdict.reviewer) }
            @if verdict.resolution { " (resolution)" }
        }
        @if !verdict.comment.is_empty() { blockquote { (verdict.comment) } }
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

pub fn answer_badge(answer: ReviewAnswer) -> Markup {
    html! { span.badge.(tone(answer)) { (answer.name()) } }
}
