//! Ranks the lines of a data race. A trace cannot follow two threads, so this goes by the stacks of
//! the two accesses, and then by which code the racing runs have in common.

use super::input;
use crate::diagnosis::diagnose_race;
use crate::engine::exec::Error;
use crate::engine::probe::Probes;
use crate::methods::extract::{ochiai, replay::Replay};
use crate::methods::rank::{Ranking, Suspect};

const LIMITS: &str = "for a race, values and the order of threads are not analysed, and no line is \
    forced. The ranking is the two accesses, their callers, and then the code that racing inputs run \
    more often than others. Only the first race of a run is seen";

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (program, race) = (
        replay.subject.program(),
        replay.subject.crash().race.as_deref(),
    );
    let mut frames = Vec::new();
    for access in race.iter().flat_map(|race| &race.accesses) {
        let lines = access
            .stack
            .iter()
            .flat_map(|&frame| program.users_frames(frame));
        frames.extend(lines.enumerate());
    }
    frames.sort_by_key(|&(depth, _)| depth);
    let on_stack = |(depth, line)| match depth {
        0 => Suspect::new(
            line,
            1.0,
            "it is one of the two accesses that race".to_owned(),
        ),
        _ => Suspect::new(
            line,
            0.5 + 0.5 / (depth + 1) as f64,
            "this call leads to one of the two accesses".to_owned(),
        ),
    };
    let others = ochiai::rank(&replay.within_share(0.5))?
        .suspects
        .into_iter();
    let others = others.map(|suspect| Suspect {
        score: suspect.score / 2.0,
        ..suspect
    });
    let mut ranking = Ranking::from_iter(frames.into_iter().map(on_stack).chain(others));
    ranking.evidence.diagnosis = race.map(|race| diagnose_race(race, program));
    ranking.evidence.input = input::examine(replay, &Probes::Coverage)?;
    ranking.evidence.doubts.push(LIMITS.to_owned());
    Ok(ranking)
}
