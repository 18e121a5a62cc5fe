//! AuroraFE: finds for each instruction the predicate that best tells crashes from passes, and
//! ranks the good ones by accuracy, then by how early they come true.

mod onset;

use std::cmp::Reverse;

use super::baselines;
use super::predicates::{self, Predicate};
use super::replay::Replay;
use super::values::{Accuracy, Pointers};
use crate::engine::exec::Error;
use crate::methods::rank::{Ranking, Suspect};

/// Only predicates more accurate than this are ranked.
const CUT_OFF: f64 = 0.9;

/// Under a deadline, the rest of the time goes to the second pass, which only breaks ties.
const FIRST_PASS_SHARE: f64 = 0.75;

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (mut findings, all) = predicates::find(&replay.within_share(FIRST_PASS_SHARE), CUT_OFF)?;
    // Code that only crashing runs reach is the consequence of an earlier decision.
    findings.retain(|_, (predicate, held)| !predicate.is_reached() || held.passing > 0);
    if all.passing == 0 {
        replay
            .subject
            .monitor()
            .warn("AuroraFE has no passing run to compare with, so it ranks as Recency does");
        return baselines::recency(replay);
    }
    if findings.is_empty() {
        replay.subject.monitor().warn(&format!(
            "AuroraFE found no predicate more accurate than {CUT_OFF}; \
             explore for longer or try another extraction"
        ));
        return Ok(Ranking::default());
    }

    let predicates: Vec<Predicate> = findings.values().map(|it| it.0).collect();
    let onsets = onset::measure(replay, &predicates)?;
    let mut order: Vec<_> = findings.into_iter().zip(onsets).collect();
    order.sort_by_key(|&((_, (_, held)), onset)| (Reverse(Accuracy::of(held, all)), onset));

    let program = replay.subject.program();
    let pointers = Pointers(replay.subject.pointer_ranges());
    let suspects = order
        .into_iter()
        .filter_map(|((at, (predicate, held)), _)| {
            let claim = predicates::describe(predicate, program, pointers);
            let why = format!("{claim} {}", held.out_of(all));
            Suspect::at(program, at, Accuracy::of(held, all).value(), why)
        });
    Ok(suspects.collect())
}
