//! Hands the candidates that have no result yet to one worker for each core, and records each
//! result as it comes.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;

use super::candidate::Candidate;
use super::ledger::{Ledger, LedgerEntry, MiningResult};
use super::trial::CandidateTrial;
use super::{Miner, short_id};
use crate::base::pool::run_workers;
use crate::base::sync::lock;
use crate::base::terminal::Progress;
use crate::bench::target::{Error, Target};
use crate::console;

struct CandidateQueue<'a> {
    ledger: Ledger,
    /// The candidates that no worker has taken, the next one last.
    waiting: Vec<&'a Candidate>,
    total: usize,
    running: usize,
    finished: usize,
    confirmed: usize,
    /// A bar, which only a terminal gets. Each result has a line of its own anyway.
    progress: Option<Progress>,
}

impl Miner<'_> {
    /// Tries the candidates that have no result yet, and returns the ledger with all results.
    pub(super) fn mine(&self, candidates: &[Candidate]) -> Result<Ledger, Error> {
        let queue = self.resume(candidates)?;
        let cores = self.job.options.jobs;
        let workers = cores.min(queue.waiting.len()).min(self.job.limit).max(1);
        let queue = Mutex::new(queue);
        let ends = run_workers(workers, |_| {
            let end = self.work(&queue, cores / workers);
            end.inspect_err(|_| lock(&queue).waiting.clear())
        });
        ends.into_iter().collect::<Result<(), _>>()?;
        Ok(std::mem::take(&mut lock(&queue).ledger))
    }

    /// Makes the queue, with the results of earlier runs already in it.
    fn resume<'a>(&self, candidates: &'a [Candidate]) -> Result<CandidateQueue<'a>, Error> {
        let (label, total) = (format!("mining {}", self.project), candidates.len());
        let bar = || console::monitor().progress(&label, Some(total as u64));
        let mut queue = CandidateQueue {
            ledger: Ledger::open(&self.records)?,
            waiting: Vec::new(),
            total,
            running: 0,
            finished: 0,
            confirmed: 0,
            progress: stderr().is_terminal().then(bar),
        };
        for candidate in candidates.iter().rev() {
            let recorded = queue.ledger.commits.get(&candidate.commit).cloned();
            match self.earlier_result(&candidate.commit, recorded)? {
                Some(entry) => queue.record(&candidate.commit, entry),
                None => queue.waiting.push(candidate),
            }
        }
        let known = queue.finished;
        console::note(&format!(
            "{label}: {total} candidates, of which {known} have a result already"
        ));
        Ok(queue)
    }

    /// Returns the result of an earlier run, if it still holds. A target is never made twice, so
    /// that the user's corrections to it stay.
    fn earlier_result(
        &self,
        commit: &str,
        recorded: Option<LedgerEntry>,
    ) -> Result<Option<LedgerEntry>, Error> {
        let target = self.target_id(commit);
        let folder = self.job.output.join(&target);
        if !folder.exists() {
            let holds = |entry: &LedgerEntry| match entry.result.is_rejection() {
                true => entry.settings == self.settings && !self.job.retry,
                false => !entry.result.is_crash() && entry.settings == self.settings,
            };
            return Ok(recorded.filter(holds));
        }
        if let Some(entry) = recorded.filter(|entry| entry.result.is_crash()) {
            return Ok(Some(entry));
        }
        // The earlier run was killed between saving the target and the ledger.
        let bug = Target::load(&folder)?.bug;
        let (crash, doubts) = (bug.kind, bug.doubts);
        Ok(Some(self.entry(
            bug.name,
            MiningResult::Crash {
                target,
                crash,
                doubts,
            },
        )))
    }

    /// Does one worker's share, with `jobs` cores for its builds.
    fn work(&self, queue: &Mutex<CandidateQueue<'_>>, jobs: usize) -> Result<(), Error> {
        let take = || lock(queue).take(self.job.limit);
        while let Some(candidate) = take() {
            let commit = &candidate.commit;
            let subject = self.repository.subject(commit)?;
            let trial = CandidateTrial::new(self, candidate, &subject);
            let result = trial
                .and_then(|trial| trial.run(jobs))
                .inspect_err(|error| {
                    if !matches!(error, Error::Interrupted) {
                        console::note(&format!("mining stops at {}", short_id(commit)));
                    }
                })?;
            let mut line = format!("{} {}", short_id(commit), result.describe());
            let log = self.log_path(commit);
            line.extend(log.exists().then(|| format!("; see {}", log.display())));
            let mut queue = lock(queue);
            queue.running -= 1;
            // A failure that has been proved stands, though other settings do not show it.
            let proved = queue.ledger.commits.get(commit).filter(|earlier| {
                result.is_rejection() && matches!(earlier.result, MiningResult::WrongResult { .. })
            });
            let result = proved.map_or(result, |earlier| earlier.result.clone());
            queue.record(commit, self.entry(subject, result));
            queue.ledger.save(&self.records)?;
            console::note(&format!("[{}/{}] {line}", queue.finished, queue.total));
        }
        Ok(())
    }

    fn entry(&self, subject: String, result: MiningResult) -> LedgerEntry {
        let settings = self.settings.clone();
        LedgerEntry {
            subject,
            settings,
            result,
        }
    }
}

impl<'a> CandidateQueue<'a> {
    /// Takes the next candidate, unless those that are running could reach the limit by themselves.
    /// So the same bugs are confirmed on any number of cores.
    fn take(&mut self, limit: usize) -> Option<&'a Candidate> {
        let is_needed = self.confirmed + self.running < limit;
        let next = self.waiting.pop_if(|_| is_needed)?;
        self.running += 1;
        Some(next)
    }

    fn record(&mut self, commit: &str, entry: LedgerEntry) {
        self.finished += 1;
        self.confirmed += usize::from(entry.result.is_crash());
        self.ledger.commits.insert(commit.to_owned(), entry);
        if let Some(progress) = &self.progress {
            progress.set(
                self.finished as u64,
                &format!("{} confirmed", self.confirmed),
            );
        }
    }
}
