//! Renders a suspect line's condition, with a histogram of its values in crashing and passing runs.

use maud::{Markup, html};

use crate::methods::corpus::Tally;
use crate::methods::rank::evidence::Condition;
use crate::report::html::plot;

/// Renders the condition. Bars show shares and not counts, since passing runs often outnumber
/// crashing ones a hundredfold.
pub fn condition(condition: &Condition) -> Markup {
    let (held, total, values) = (&condition.held, &condition.total, &condition.values);
    let row = |label: &str, holds: bool, runs: Tally| {
        html! {
            tr.holds[holds] {
                th scope="row" { (label) }
                (bar_cells("bad", runs.crashing, total.crashing))
                (bar_cells("known", runs.passing, total.passing))
            }
        }
    };
    let minus = |all: Tally, some: &Tally| Tally {
        crashing: all.crashing.saturating_sub(some.crashing),
        passing: all.passing.saturating_sub(some.passing),
    };
    let rest = values.iter().map(|bin| &bin.runs).fold(*total, minus);
    html! {
        h3 { code { (condition.text) } }
        p.note {
            "Holds in " (held.crashing) " of " (total.crashing) " failing runs and in "
            (held.passing) " of " (total.passing) " passing."
        }
        table.values {
            thead { tr {
                td {}
                th.bad colspan="2" { "failing" }
                th.known colspan="2" { "passing" }
            } }
            tbody {
                @if values.is_empty() {
                    (row("true", true, *held))
                    (row("false", false, minus(*total, held)))
                } @else {
                    @for bin in values { (row(&bin.label, bin.holds, bin.runs)) }
                    @if rest != Tally::default() { (row("not reached", false, rest)) }
                }
            }
        }
    }
}

fn bar_cells(tone: &str, runs: u32, total: u32) -> Markup {
    // One run in thousands would otherwise draw nothing, and may be the one that matters.
    const THINNEST: f64 = 0.015;
    html! {
        td.number { @if runs > 0 { (runs) } @else { span.muted { "·" } } }
        td class=(tone) {
            @if runs > 0 { (plot::bar((f64::from(runs) / f64::from(total.max(1))).max(THINNEST))) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::rank::evidence::Bin;

    #[test]
    fn bars_are_shares_of_all_runs_of_their_kind() {
        let runs = |crashing, passing| Tally { crashing, passing };
        let bin = |label: &str, holds, runs| Bin {
            label: label.to_owned(),
            holds,
            runs,
        };
        let plot = condition(&Condition {
            text: "n > 3".to_owned(),
            held: runs(5, 1),
            total: runs(5, 1000),
            values: vec![
                bin("0 to 3", false, runs(0, 599)),
                bin("4", true, runs(5, 1)),
            ],
        });
        let plot = plot.into_string();
        let widths = plot.split("width=\"").skip(1);
        let widths: Vec<_> = widths.filter_map(|rest| rest.split('"').next()).collect();
        assert_eq!(widths, ["59.9%", "100.0%", "1.5%", "40.0%"]);
        assert!(plot.contains("n &gt; 3") && plot.contains("not reached"));
    }
}
