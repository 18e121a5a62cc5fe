//! The lines of one traced crash, and the probes that watch them in other runs.

use std::sync::Arc;
use std::time::Instant;

use super::focus::{Focus, Line};
use super::observations::Observations;
use super::score::Leader;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::trace::{self, Slice, Untraced};

pub struct Inquiry<'a> {
    pub(super) subject: &'a Subject,
    pub(super) slice: Slice,
    /// The nearest to the fault first.
    pub(super) lines: Vec<Line>,
    pub(super) focus: Focus,
}

/// What one run did on a leader's line.
pub struct Sighting {
    pub reached: bool,
    /// Whether the leader's condition held.
    pub holds: bool,
    /// The least and greatest value of the condition's site, each with a key of its own.
    pub values: Vec<(u32, u64)>,
}

impl<'a> Inquiry<'a> {
    /// Traces the seed within `deadline`, unless an earlier inquiry has handed its trace on.
    pub fn open(
        subject: &'a Subject,
        deadline: Option<Instant>,
    ) -> Result<Result<Self, Untraced>, Error> {
        let slice = match subject.take_handed_on() {
            Some(slice) => slice,
            None => trace::follow(subject, deadline)?,
        };
        Ok(slice.map(|slice| Self::of(subject, slice)))
    }

    /// Saves the next inquiry the seconds that tracing takes, or the finding that it fails.
    pub fn hand_on(subject: &Subject, inquiry: Result<Self, Untraced>) {
        subject.hand_on(inquiry.map(|it| it.slice));
    }

    fn of(subject: &'a Subject, slice: Slice) -> Self {
        let (focus, lines) = Focus::on(subject, &slice.executed);
        Self {
            subject,
            slice,
            lines,
            focus,
        }
    }

    pub fn probes(&self) -> Probes {
        Probes::Focus(Arc::new(self.focus.sites.iter().copied().collect()))
    }

    pub fn no_observations(&self) -> Observations {
        Observations::new(&self.focus)
    }

    /// Tells the user of the first ranking, which rests on the one run.
    pub fn announce(&self) {
        let leaders = self.leaders(&self.no_observations());
        let name = |leader: &Leader| super::wording::place(&self.lines[leader.id].source);
        let first: Vec<String> = leaders.iter().take(3).map(name).collect();
        self.subject.monitor().detail(&format!(
            "first suspects, from one run: {}",
            first.join(", ")
        ));
    }

    /// Looks at the last run of an executor that has these probes.
    pub fn sight(&self, leader: &Leader, run: &Executor<'_>) -> Sighting {
        let entered = |&block: &usize| self.focus.entered(run, self.focus.blocks[block]);
        let reached = self.lines[leader.id].blocks.iter().any(entered);
        let pointers = self.focus.pointers();
        let predicate = leader.finding.map(|(predicate, _)| predicate);
        let seen = predicate.and_then(|it| it.extremes(run, pointers));
        let keyed = seen.map(|it| [(2 * it.site, it.min), (2 * it.site + 1, it.max)]);
        Sighting {
            reached,
            holds: predicate.map_or(reached, |it| it.holds(run, pointers)),
            values: keyed.into_iter().flatten().collect(),
        }
    }
}
