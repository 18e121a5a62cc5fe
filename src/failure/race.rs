//! A data race that ThreadSanitizer has reported, in terms of the program.

use super::{Crash, FailureKind, ReportedRace};
use crate::program::{Address, Program, SourceLine, demangle};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Race {
    /// The two accesses in the order of their places, since either may come first in a run.
    pub accesses: [RacingAccess; 2],
    /// What both access, such as "the global variable `total`".
    pub object: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RacingAccess {
    pub is_write: bool,
    pub size: u64,
    /// The thread as the sanitizer names it, such as `thread T1`.
    pub thread: String,
    pub holds_mutex: bool,
    pub stack: Vec<Address>,
    pub place: Option<SourceLine>,
}

impl Crash {
    /// Places a reported race. `translate` returns where a run-time address is in the program.
    pub fn of_race(
        reported: ReportedRace,
        program: &Program,
        translate: impl Fn(u64) -> Option<Address>,
    ) -> Self {
        let stack = |frames: &[u64]| {
            let known = frames.iter().filter_map(|&frame| translate(frame));
            Vec::from_iter(known.filter_map(|frame| program.instruction_start(frame)))
        };
        let place = |stack: &[Address]| stack.iter().find_map(|&frame| program.line(frame));
        let mut accesses = reported.accesses.map(|(access, frames)| RacingAccess {
            place: place(&stack(&frames)),
            stack: stack(&frames),
            ..access
        });
        accesses.sort_by_key(|access| {
            (
                access.place.is_none(),
                access.place.clone(),
                access.stack.clone(),
            )
        });
        let global = translate(reported.address).and_then(|at| name_global(program, at));
        let object = global.unwrap_or_else(|| match &reported.block {
            Some((size, frames)) => {
                let at = place(&stack(frames)).map(|line| format!(" from {}", line.short_name()));
                format!("the {size}-byte heap block{}", at.unwrap_or_default())
            }
            None => "the same memory".to_owned(),
        });
        Self {
            kind: FailureKind::DataRace,
            place: accesses[0].place.clone(),
            stack: accesses[0].stack.clone(),
            race: Some(Box::new(Race { accesses, object })),
            ..Self::default()
        }
    }
}

fn name_global(program: &Program, address: Address) -> Option<String> {
    let variables = program.modules()[address.module as usize]
        .elf
        .data_names
        .iter();
    let (start, symbol) = variables
        .filter(|(start, _)| **start <= address.offset)
        .max()?;
    let name = demangle(symbol, None);
    Some(match address.offset - start {
        0 => format!("the global variable `{name}`"),
        offset => format!("offset {offset} of the global variable `{name}`"),
    })
}
