//! Renders the diagnosis of a crash: the broken relation, and each operand's history beside it.

use maud::{Markup, html};

use super::files::PageSources;
use crate::diagnosis::{Diagnosis, Fact};
use crate::report::html::prose;

pub fn diagnosis(diagnosis: &Diagnosis, files: &PageSources<'_>) -> Markup {
    let steps = |facts: &[Fact]| {
        html! {
            ol.steps { @for fact in facts {
                li { (prose(&fact.text)) @if let Some(line) = &fact.line { (files.quote(line)) } }
            } }
        }
    };
    html! {
        div.card.diagnosis {
            @if let Some((summary, others)) = diagnosis.facts.split_first() {
                p { strong { (prose(&summary.text)) } @if let Some(line) = &summary.line { (files.quote(line)) } }
                @if !others.is_empty() { (steps(others)) }
            }
            @for operand in &diagnosis.operands {
                h3 { (prose(&operand.heading())) }
                @if !operand.facts.is_empty() { (steps(&operand.facts)) }
            }
        }
    }
}
