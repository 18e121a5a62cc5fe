//! Prints the trials as Markdown tables.

use crate::common::{median, print_heading, print_row};
use crate::{FACTORS, Pipeline, Target, Trial};

const COLUMNS: [&str; 5] = ["", "first", "top 5", "top 10", "median rank"];

/// Prints all tables. The first pipeline is the default one.
pub fn print(targets: &[Target], pipelines: &[Pipeline]) {
    let ours = &pipelines[0];
    let own = ranks(ours, |trial| trial.rank);
    print_heading("Methods", &COLUMNS);
    for pipeline in pipelines {
        print_row(
            &pipeline.name,
            &summary(&ranks(pipeline, |trial| trial.rank)),
        );
    }

    print_heading(&ours.name, &COLUMNS);
    for (name, held_out) in [("studied", false), ("held out", true)] {
        let part = targets
            .iter()
            .zip(&own)
            .filter(|(target, _)| target.held_out == held_out);
        let part: Vec<f64> = part.map(|(_, rank)| *rank).collect();
        print_row(&format!("{} {name}", part.len()), &summary(&part));
    }

    print_heading("Signals", &COLUMNS);
    print_row("all", &summary(&own));
    for (index, factor) in FACTORS.iter().enumerate() {
        let without = ranks(ours, |trial| *trial.without.get(index)?);
        print_row(&format!("without {factor}"), &summary(&without));
    }

    print_heading(
        "Each target",
        &["", "ranks", "median", "longest (s)", "peak (MB)"],
    );
    for ((target, trials), &rank) in targets.iter().zip(&ours.trials).zip(&own) {
        let each: Vec<String> = trials
            .iter()
            .map(|trial| shown(number(trial.rank)))
            .collect();
        let max = |field: fn(&Trial) -> f64| {
            format!("{:.0}", trials.iter().map(field).fold(0.0, f64::max))
        };
        let mark = if target.held_out { " (held out)" } else { "" };
        let cells = [
            each.join(", "),
            shown(rank),
            max(|trial| trial.seconds),
            max(|trial| trial.peak_mb),
        ];
        print_row(&format!("{}{mark}", target.id), &cells);
    }
}

/// Returns each target's median rank.
fn ranks(pipeline: &Pipeline, rank: impl Fn(&Trial) -> Option<u64>) -> Vec<f64> {
    let median_rank =
        |trials: &Vec<Trial>| median(trials.iter().map(|trial| number(rank(trial))).collect());
    pipeline.trials.iter().map(median_rank).collect()
}

fn summary(ranks: &[f64]) -> Vec<String> {
    let within = |max: f64| {
        let count = ranks.iter().filter(|&&rank| rank <= max).count();
        format!(
            "{count} ({:.0}%)",
            100.0 * count as f64 / ranks.len().max(1) as f64
        )
    };
    vec![
        within(1.0),
        within(5.0),
        within(10.0),
        shown(median(ranks.to_vec())),
    ]
}

fn number(rank: Option<u64>) -> f64 {
    rank.map_or(f64::INFINITY, |rank| rank as f64)
}

fn shown(rank: f64) -> String {
    if rank.is_finite() {
        rank.to_string()
    } else {
        "miss".to_owned()
    }
}
