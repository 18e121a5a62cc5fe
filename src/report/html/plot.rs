//! Draws the SVG plots of ranks on an experiment's page, and the bars that all pages use.
//!
//! Widths are percentages and there is no view box, so a plot fills any screen with unscaled text.

use maud::{Markup, html};

/// The share of a rank axis for finite ranks. A miss (root cause not ranked) stands at its end.
const FINITE_SHARE: f64 = 0.84;
/// The margin above a chart. This and the next three heights are in pixels.
const MARGIN_ABOVE: f64 = 10.0;
const MARGIN_BELOW: f64 = 26.0;
const CHART_HEIGHT: f64 = 140.0;
const ROW_HEIGHT: f64 = 20.0;
/// The limit on an axis's labels. More would touch in a narrow plot.
const MAX_TICKS: usize = 5;

/// A logarithmic axis of ranks, on which an infinite rank is a miss.
#[derive(Clone, Copy)]
pub struct RankAxis {
    decades: f64,
}

impl RankAxis {
    pub fn covering(ranks: impl Iterator<Item = f64>) -> Self {
        let worst = ranks.filter(|rank| rank.is_finite()).fold(10.0, f64::max);
        let decades = worst.log10();
        Self { decades }
    }

    /// Returns a rank's position, from 0 for the first rank to 1 for a miss.
    fn position(self, rank: f64) -> f64 {
        match rank.is_finite() {
            true => FINITE_SHARE * rank.max(1.0).log10() / self.decades,
            false => 1.0,
        }
    }

    fn ticks(self) -> impl Iterator<Item = (f64, String)> {
        let whole = self.decades as usize;
        let powers = (0..=whole).step_by((whole + 1).div_ceil(MAX_TICKS));
        let ranks = powers.map(|power| 10f64.powi(power as i32));
        ranks.chain([f64::INFINITY]).map(move |rank| {
            let label = match rank >= 1000.0 && rank.is_finite() {
                true => format!("{}k", rank / 1000.0),
                false => rank_in_words(rank),
            };
            (self.position(rank), label)
        })
    }
}

pub fn rank_in_words(rank: f64) -> String {
    match rank.is_finite() {
        true => rank.to_string(),
        false => "miss".to_owned(),
    }
}

/// Names a time limit, which is 0 for the runs that have none.
pub fn time_in_words(seconds: u64) -> String {
    match seconds {
        0 => "untimed".to_owned(),
        _ => format!("{seconds} s"),
    }
}

pub struct Series {
    pub name: String,
    pub class: String,
    /// The times in seconds, ascending, each with its rank.
    pub points: Vec<(u64, f64)>,
    /// The confidence interval of each point, or nothing.
    pub intervals: Vec<[f64; 2]>,
    /// A vertical offset in pixels, so that equal series do not hide one another.
    pub shift: f64,
}

/// Draws a line chart. The ascending `times` are evenly spaced, as they usually grow by factors.
pub fn rank_against_time(title: &str, axis: RankAxis, times: &[u64], series: &[Series]) -> Markup {
    let x = |time: u64| {
        let share = match times.len() {
            0 | 1 => 0.5,
            all => times.partition_point(|&other| other < time) as f64 / (all - 1) as f64,
        };
        // The left of the plot is kept free for the labels of the rank axis.
        percent(0.22 + 0.68 * share)
    };
    let y = |position: f64| (MARGIN_ABOVE + CHART_HEIGHT * position).round();
    let height = MARGIN_ABOVE + CHART_HEIGHT + MARGIN_BELOW;
    html! {
        svg.plot height=(height) role="img" aria-label={ "Rank against time: " (title) } {
            @for (position, label) in axis.ticks() {
                line.grid.miss[position == 1.0] x1="16%" x2="96%" y1=(y(position)) y2=(y(position)) {}
                text x="13%" y=(y(position) + 4.0) text-anchor="end" { (label) }
            }
            @for &time in times.iter().rev().step_by(times.len().div_ceil(MAX_TICKS).max(1)) {
                text x=(x(time)) y=(height - 4.0) text-anchor="middle" { (time_in_words(time)) }
            }
            @for curve in series {
                @let y = |rank: f64| y(axis.position(rank)) + curve.shift;
                g class=(curve.class) {
                    title {
                        (curve.name)
                        @for &(time, rank) in &curve.points {
                            "\n" (time_in_words(time)) ": " (rank_in_words(rank))
                        }
                    }
                    @for (&(time, _), &[low, high]) in curve.points.iter().zip(&curve.intervals) {
                        line.interval x1=(x(time)) x2=(x(time)) y1=(y(low)) y2=(y(high)) {}
                    }
                    @for &[(from, before), (to, after)] in curve.points.array_windows() {
                        line x1=(x(from)) y1=(y(before)) x2=(x(to)) y2=(y(after)) {}
                    }
                    @for &(time, rank) in &curve.points { circle cx=(x(time)) cy=(y(rank)) r="3" {} }
                }
            }
        }
    }
}

/// The ranks of one method's repeats.
pub struct RepeatRanks<'a> {
    pub name: &'a str,
    pub class: &'a str,
    /// The ranks in ascending order.
    pub ranks: Vec<f64>,
    pub median: f64,
}

/// Draws a row for each method, with a dot at each rank whose area shows how many repeats had it.
pub fn spread(axis: RankAxis, rows: &[RepeatRanks<'_>]) -> Markup {
    let x = |position: f64| percent(0.04 + 0.89 * position);
    let at = |rank: f64| x(axis.position(rank));
    let y = |row: usize| ROW_HEIGHT * (row as f64 + 0.5);
    let bottom = ROW_HEIGHT * rows.len() as f64;
    html! {
        div.spread {
            ul { @for row in rows { li title=(row.name) { (row.name) } } }
            svg.plot height=(bottom + 18.0) role="img" aria-label="The rank in each repeat" {
                @for (position, label) in axis.ticks() {
                    line.grid.miss[position == 1.0] x1=(x(position)) x2=(x(position)) y2=(bottom) {}
                    text x=(x(position)) y=(bottom + 14.0) text-anchor="middle" { (label) }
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

/// Draws a bar that fills `share` of the available width.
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
        let places = [1.0, 3.0, 740.0, 1740.0, f64::INFINITY].map(|rank| axis.position(rank));
        assert!(places.is_sorted_by(|a, b| a < b));
        assert_eq!((places[0], places[4]), (0.0, 1.0));
    }
}
