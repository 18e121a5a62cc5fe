//! The baseline rankings, which need only the seed. A method must beat them to be worth its time.

use std::collections::HashSet;

use indicatif::HumanCount;

use super::history;
use super::replay::Replay;
use crate::engine::exec::Error;
use crate::methods::rank::{Ranking, Suspect};
use crate::program::SourceLine;

/// Ranks only the innermost line of the user's code at the crash.
pub fn crash_line(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let mut ranking = stack(replay)?;
    ranking.suspects.truncate(1);
    Ok(ranking)
}

/// Ranks the crash's stack frames, innermost first and with inlined calls.
pub fn stack(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (program, crash) = (replay.subject.program(), replay.subject.crash());
    let frames = crash.lines(program).filter(|line| !line.in_system_header());
    Ok(in_order(frames, |depth, _| match depth {
        0 => format!("the program crashed here ({})", crash.kind),
        _ => format!("this call was under way at the crash, as frame {depth} of the stack"),
    }))
}

/// Ranks every line that the seed executed, latest first.
pub fn recency(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let lines = history::seed_order(replay)?
        .into_iter()
        .map(|executed| executed.line);
    Ok(in_order(lines, |_, later| match HumanCount(later as u64) {
        HumanCount(0) => "the last line to run before the crash".to_owned(),
        HumanCount(1) => "1 other line ran between this one and the crash".to_owned(),
        count => format!("{count} other lines ran between this one and the crash"),
    }))
}

/// Ranks each line at its first occurrence, with the score 1/rank. `why` gets the index of that
/// occurrence in `lines`, and the number of distinct lines before it.
fn in_order(
    lines: impl IntoIterator<Item = SourceLine>,
    why: impl Fn(usize, usize) -> String,
) -> Ranking {
    let mut seen = HashSet::new();
    (lines.into_iter().enumerate())
        .filter(|(_, line)| seen.insert((line.file.clone(), line.line)))
        .enumerate()
        .map(|(before, (index, line))| {
            Suspect::new(line, 1.0 / (before + 1) as f64, why(index, before))
        })
        .collect()
}
