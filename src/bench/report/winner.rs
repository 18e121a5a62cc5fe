//! Says in a few sentences which method is best, and whether its lead is significant.

use super::tables::p_value;
use crate::bench::comparison::{MethodComparison, PairComparison};
use crate::report::count;

/// The chance of calling any one lead significant by mistake, which the comparisons share.
const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// One method's result against another, over the targets that both have.
struct Duel<'a> {
    rival: &'a str,
    /// The chance that a trial of the method has a better rank than one of the rival.
    a12: f64,
    p: f64,
}

/// Returns the finding at one augmentation time and its grounds, if any methods can be compared.
pub fn describe(comparison: &MethodComparison<'_>, time: u64) -> Option<(String, String)> {
    let pairs = Vec::from_iter(comparison.pairs.iter().filter(|pair| pair.time == time));
    let summaries = comparison
        .methods
        .iter()
        .filter(|summary| summary.time == time);
    let mut standings = Vec::from_iter(summaries.filter_map(|summary| {
        let duels = Vec::from_iter(pairs.iter().filter_map(|pair| duel(pair, &summary.method)));
        let mean = duels.iter().map(|duel| duel.a12).sum::<f64>() / duels.len() as f64;
        (!duels.is_empty()).then_some((mean, summary, duels))
    }));
    standings.sort_by(|a, b| b.0.total_cmp(&a.0));
    let (lead, best, duels) = standings.first()?;
    let level = standings.iter().take_while(|(mean, ..)| lead - mean < 1e-9);
    if let level @ [_, _, ..] = &Vec::from_iter(level.map(|(_, other, _)| &*other.method))[..] {
        return Some((
            "No method is best.".to_owned(),
            format!("{} have the same mean A12.", list(level)),
        ));
    }
    let limit = SIGNIFICANCE_LEVEL / duels.len() as f64;
    let with_p = |duel: &Duel<'_>| format!("{} (p: {})", duel.rival, p_value(duel.p));
    let lost = Vec::from_iter(duels.iter().filter(|duel| duel.a12 < 0.5).map(with_p));
    let is_close = |duel: &&Duel<'_>| duel.a12 >= 0.5 && duel.p >= limit;
    let close = Vec::from_iter(duels.iter().filter(is_close).map(with_p));
    let rivals = standings[1..]
        .iter()
        .map(|(_, other, _)| other.method.clone());
    let unmet = Vec::from_iter(rivals.filter(|rival| duels.iter().all(|duel| duel.rival != rival)));
    let doubts = [
        (lost, "It ranks worse than ", "."),
        (close, "Its lead over ", " may be chance."),
        (unmet, "It shares no target with ", "."),
    ];
    let doubts = doubts.iter().filter(|(names, ..)| !names.is_empty());
    let doubt = doubts.map(|(names, start, end)| format!(" {start}{}{end}", list(names)));
    let doubt = String::from_iter(doubt);
    let grounds = format!(
        "It ranks the cause first in {:.0}% of trials, and in the top 5 in {:.0}%.{doubt} The best \
         has the highest mean A12, and with {} a lead needs p < {limit:.3} in the Mann-Whitney test.",
        100.0 * best.pooled.top1,
        100.0 * best.pooled.top5,
        count(duels.len(), "comparison"),
    );
    let finding = match doubt.is_empty() {
        true => "and significantly so",
        false => "but not significantly so",
    };
    Some((format!("{} is best, {finding}.", best.method), grounds))
}

fn duel<'a>(pair: &'a PairComparison, method: &str) -> Option<Duel<'a>> {
    let (rival, a12) = match (pair.a == method, pair.b == method) {
        (true, _) => (&pair.b, pair.test.a12),
        (_, true) => (&pair.a, 1.0 - pair.test.a12),
        _ => return None,
    };
    Some(Duel {
        rival,
        a12,
        p: pair.test.p,
    })
}

/// Returns "A", "A and B" or "A, B and C".
fn list<T: std::borrow::Borrow<str>>(names: &[T]) -> String {
    match names {
        [first @ .., last] if !first.is_empty() => {
            format!("{} and {}", first.join(", "), last.borrow())
        }
        _ => names.concat(),
    }
}
