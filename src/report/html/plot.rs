//! Plots of ranks, as SVG.
//!
//! Widths are percentages and there is no view box, so a plot fills any screen while its text
//! keeps its size.

use maud::{Markup, html};

/// The part of a rank axis that finite ranks take. Misses stand alone at its end.
const FINITE: f64 = 0.84;
/// In pixels.
const MARGIN_ABOVE: f64 = 10.0;
const MARGIN_BELOW: f64 = 26.0;
const CHART_HEIGHT: f64 = 140.0;
const ROW_HEIGHT: f64 = 20.0;
/// More labels than this would touch in a narrow plot.
const MOST_TICKS: usize = 5;

/// Ranks on a logarithmic scale.
#[derive(Clone, Copy)]
pub struct RankAxis {
    decades: f64,
}

impl RankAxis {
    pub fn covering(ranks: impl Iterator<Item = f64>) -> Self {
        let worst = ranks.filter(|it| it.is_finite()).fold(10.0, f64::max);
        Self {
            decades: worst.log10(),
        }
    }

    /// From 0 for the first rank to 1 for a miss.
    fn place(self, rank: f64) -> f64 {
        match rank.is_finite() {
            true => FINITE * rank.max(1.0).log10() / self.decades,
            false => 1.0,
        }
    }

    fn ticks(self) -> impl Iterator<Item = (f64, String)> {
        let whole = self.decades as usize;
        let powers = (0..=whole).step_by((whole + 1).div_ceil(MOST_TICKS));
        let ranks = powers
            .map(|it| 10f64.powi(it as i32))
            .chain([f64::INFINITY]);
        ranks.map(move |rank| {
            let label = match rank >= 1000.0 && rank.is_finite() {
                true => format!("{}k", rank / 1000.0),
                false => rank_in_words(rank),
            };
            (self.place(rank), label)
        })
    }
}

pub fn rank_in_words(rank: f64) -> String {
    match rank.is_finite() {
        true => rank.to_string(),
        false => "miss".to_owned(),
    }
}

/// One line of a chart.
pub struct Series {
    pub name: String,
    pub class: String,
    /// Times in seconds, ascending, each with its rank.
    pub points: Vec<(u64, f64)>,
    /// For each point, if there are any.
    pub intervals: Vec<[f64; 2]>,
    /// In pixels, so that equal series do not hide one another.
    pub shift: f64,
}

/// `times` are ascending and get equal steps, as they are usually chosen to grow by factors.
pub fn rank_against_time(title: &str, axis: RankAxis, times: &[u64], series: &[Series]) -> Markup {
    let x = |time: u64| {
        let share = match times.len() {
            0 | 1 => 0.5,
            all => times.partition_point(|&it| it < time) as f64 / (all - 1) as f64,
        };
        percent(0.22 + 0.68 * share)
    };
    let y = |place: f64| (MARGIN_ABOVE + CHART_HEIGHT * place).round();
    let height = MARGIN_ABOVE + CHART_HEIGHT + MARGIN_BELOW;
    html! {
        svg.plot height=(height) role="img" aria-label={ "Rank against time: " (title) } {
            @for (place, label) in axis.ticks() {
                line.grid.miss[place == 1.0] x1="16%" x2="96%" y1=(y(place)) y2=(y(place)) {}
                text x="13%" y=(y(place) + 4.0) text-anchor="end" { (label) }
            }
            @for &time in times.iter().rev().step_by(times.len().div_ceil(MOST_TICKS).max(1)) {
                text x=(x(time)) y=(height - 4.0) text-anchor="middle" { (time) " s" }
            }
            @for it in series {
                @let y = |rank: f64| y(axis.place(rank)) + it.shift;
                g class=(it.class) {
                    title {
                        (it.name)
                        @for &(time, rank) in &it.points { "\n" (time) " s: " (rank_in_words(rank)) }
                    }
                    @for (&(time, _), &[low, high]) in it.points.iter().zip(&it.intervals) {
                        line.interval x1=(x(time)) x2=(x(time)) y1=(y(low)) y2=(y(high)) {}
                    }
                    @for &[(from, before), (to, after)] in it.points.array_windows() {
                        line x1=(x(from)) y1=(y(before)) x2=(x(to)) y2=(y(after)) {}
                    }
                    @for &(time, rank) in &it.points { circle cx=(x(time)) cy=(y(rank)) r="3" {} }
                }
            }
        }
    }
}

/// The ranks of one method's repeats.
pub struct RepeatRanks<'a> {
    pub name: &'a str,
    pub class: &'a str,
    /// Ascending.
    pub ranks: Vec<f64>,
    pub median: f64,
}

/// A row for each method, with a dot for each rank that grows with the repeats that have it.
pub fn spread(axis: RankAxis, rows: &[RepeatRanks<'_>]) -> Markup {
    let x = |place: f64| percent(0.04 + 0.89 * place);
    let at = |rank: f64| x(axis.place(rank));
    let y = |row: usize| ROW_HEIGHT * (row as f64 + 0.5);
    let bottom = ROW_HEIGHT * rows.len() as f64;
    html! {
        div.spread {
            ul { @for row in rows { li title=(row.name) { (row.name) } } }
            svg.plot height=(bottom + 18.0) role="img" aria-label="The rank in each repeat" {
                @for (place, label) in axis.ticks() {
                    line.grid.miss[place == 1.0] x1=(x(place)) x2=(x(place)) y2=(bottom) {}
                    text x=(x(place)) y=(bottom + 14.0) text-anchor="middle" { (label) }
                }
                @for (index, row) in rows.iter().enumerate() {
                    @let y = y(index);
                    line.guide x2="96%" y1=(y) y2=(y) {}
                    g class=(row.class) {
                        title {
                            (row.name) ":"
                            @for &rank in &row.ranks { " " (rank_in_words(rank)) }
                        }
                        @if let [best, .., worst] = row.ranks[..] {
                            line.interval x1=(at(best)) x2=(at(worst)) y1=(y) y2=(y) {}
                        }
                        @for equal in row.ranks.chunk_by(|a, b| a == b) {
                            @let radius = (3.5 * (equal.len() as f64).sqrt()).min(8.0);
                            circle cx=(at(equal[0])) cy=(y) r=(format!("{radius:.1}")) {}
                        }
                        @if row.ranks.len() > 1 {
                            line.median x1=(at(row.median)) x2=(at(row.median))
                                y1=(y - 7.0) y2=(y + 7.0) {}
                        }
                    }
                }
            }
        }
    }
}

/// A bar that fills `share` of its place.
pub fn bar(share: f64) -> Markup {
    html! {
        svg.bar aria-hidden="true" { rect width=(percent(share.clamp(0.0, 1.0))) height="100%" rx="2" {} }
    }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_lies_beyond_every_rank() {
        let axis = RankAxis::covering([3.0, 1740.0, f64::INFINITY].into_iter());
        let labels: Vec<_> = axis.ticks().map(|(_, label)| label).collect();
        assert_eq!(labels, ["1", "10", "100", "1k", "miss"]);
        let places = [1.0, 3.0, 740.0, 1740.0, f64::INFINITY].map(|it| axis.place(it));
        assert!(places.is_sorted_by(|a, b| a < b));
        assert_eq!((places[0], places[4]), (0.0, 1.0));
    }
}
