//! Checks an input's label (crashing or passing) from our engine against the untouched program.

use std::time::Instant;

use super::reproduce;
use crate::engine::exec::{Error, Subject};
use crate::failure::Outcome;

/// Where the program's memory lies in a plain run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AddressLayout {
    /// Addresses are the same in every run, as under `setarch -R`.
    Fixed,
    /// Addresses are randomised as in the user's own runs.
    Random,
}

impl Subject {
    /// Returns whether a plain run of `input` confirms its label: the seed's kind of crash if
    /// `crashes` is set, and otherwise a pass. Returns `None` if the run shows neither, as when it
    /// is still going at `deadline`.
    pub fn agrees_with_plain_run(
        &self,
        input: &[u8],
        crashes: bool,
        addresses: AddressLayout,
        deadline: Option<Instant>,
    ) -> Result<Option<bool>, Error> {
        // Only waiting for the whole time limit would confirm a hang.
        if crashes && self.crash().kind.is_runaway() {
            return Ok(None);
        }
        let mut launcher = self.launcher().clone();
        launcher.random_addresses = addresses == AddressLayout::Random;
        launcher.options.deadline = launcher.options.deadline.into_iter().chain(deadline).min();
        let run = reproduce::repeat(self, &launcher, input, self.generous_timeout())?;
        let Some(run) = run else { return Ok(None) };
        let seed = self.seed_profile();
        Ok(match (&run.outcome, &seed.plain_kind) {
            (Outcome::Crash(crash), _) if crash.kind.is_runaway() => None,
            (Outcome::Crash(crash), Some(kind)) => {
                Some(crashes && (crash.kind == *kind || seed.may_be_abort && run.may_be_abort()))
            }
            (Outcome::Pass(_), Some(_)) => Some(!crashes),
            // The exit status hides the seed's fault, so a plain run can only refute a pass.
            (Outcome::Crash(_), None) if !crashes => Some(false),
            _ => None,
        })
    }
}
