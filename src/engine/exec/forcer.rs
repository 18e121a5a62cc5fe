//! Runs an input with one branch or value forced, so that the Causal method can test a suspect.
//!
//! Forcing may corrupt the process in any way, so each run is a fresh fork, never a snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::server::plan::LoadPlan;
use super::server::{Reply, Server};
use super::timeout::limit_to_deadline;
use super::{Confinement, Error, Subject};
use crate::engine::probe::{Probes, SwitchSetting, Switches};
use crate::failure::Outcome;

/// A fork server whose probes are switches, each of which can override one branch or value.
pub struct Forcer<'a> {
    subject: &'a Subject,
    plan: Arc<LoadPlan>,
    server: Server<'a>,
    deadline: Option<Instant>,
}

impl<'a> Forcer<'a> {
    pub fn new(
        subject: &'a Subject,
        switches: Arc<Switches>,
        deadline: Option<Instant>,
    ) -> Result<Self, Error> {
        Confinement::detect().map_err(|_| Error::NotForced("this kernel cannot ensure that"))?;
        let plan = subject.plan(&Probes::Force(switches))?;
        Ok(Self {
            server: Server::start(subject.setup(false), &plan)?,
            subject,
            plan,
            deadline,
        })
    }

    /// Runs `input` with `setting` applied, or with all switches off. The setting counts executions
    /// from where the program first uses its input.
    ///
    /// A run that takes the server down is `Lost`. It is not repeated, since the forcing itself is
    /// the likely cause.
    pub fn run(
        &mut self,
        input: &[u8],
        setting: Option<SwitchSetting>,
        limit: Duration,
    ) -> Result<Outcome, Error> {
        self.server.deadline = self.deadline;
        self.server.set_switches(setting);
        let limit = limit_to_deadline(limit, self.deadline);
        match self.server.run(input, limit)? {
            Reply::Ended(outcome) => Ok(outcome),
            Reply::NeedsFork(_) | Reply::ServerLost(_) => {
                self.server = Server::start(self.subject.setup(false), &self.plan)?;
                Ok(Outcome::Lost)
            }
        }
    }

    /// Returns how often the last run passed each switch. The count of one that was set is void.
    pub fn executions(&self) -> Vec<u64> {
        self.server.switch_executions()
    }
}
