//! The diagnosis of a data race, which rests on the sanitizer's report alone.

use super::{Diagnosis, DiagnosisKind, Event, Fact};
use crate::base::text::count;
use crate::failure::{Race, RacingAccess};
use crate::program::{Program, shorten_name};

const FRAMES_NAMED: usize = 4;

pub fn diagnose_race(race: &Race, program: &Program) -> Diagnosis {
    let describe = |access: &RacingAccess| {
        let lines = access
            .stack
            .iter()
            .flat_map(|&frame| program.users_frames(frame));
        let frames =
            lines.map(|line| format!("{} in {}", line.short_name(), shorten_name(&line.function)));
        let stack = match Vec::from_iter(frames.take(FRAMES_NAMED)).join(", called from ") {
            stack if stack.is_empty() => "in code without debug information".to_owned(),
            stack => format!("at {stack}"),
        };
        let text = format!(
            "{} {} {} {} a mutex, {stack}.",
            access
                .thread
                .replace("main", "The main")
                .replace("thread T", "Thread T"),
            if access.is_write { "writes" } else { "reads" },
            count(access.size, "byte"),
            if access.holds_mutex {
                "holding"
            } else {
                "without"
            },
        );
        Fact {
            event: Event::Fault,
            line: access.place.clone(),
            text,
        }
    };
    let summary = Fact {
        event: Event::Fault,
        line: race.accesses[0].place.clone(),
        text: format!(
            "Two threads access {}, and nothing orders one after the other.",
            race.object
        ),
    };
    let facts = [summary]
        .into_iter()
        .chain(race.accesses.iter().map(describe));
    Diagnosis::new(DiagnosisKind::DataRace, None, facts.collect(), Vec::new())
}
