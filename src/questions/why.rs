//! Answers `why`: the evidence on any line, and what kept one from running.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Instant;

use super::answer::Answer;
use super::inquiry::{SEARCH_TIME, history};
use super::lines::FoundLine;
use super::{Error, Inquiry};
use crate::base::text::count;
use crate::diagnosis::Witness;
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::methods::corpus::{Label, Tally};
use crate::program::Address;
use crate::trace::Node;

/// Whether runs reach a line is counted in so many of each label.
const RUNS_PER_LABEL: usize = 50;

impl Inquiry {
    pub(super) fn why(&self, answer: &mut Answer, line: &FoundLine) -> Result<(), Error> {
        let (name, ranking) = (line.source.short_name(), &self.report.locations);
        let ranked = ranking
            .iter()
            .zip(1..)
            .find(|(suspect, _)| line.is(&suspect.line));
        let rank = ranked.map_or("is not ranked".to_owned(), |(suspect, rank)| {
            format!(
                "has rank {rank} of {} (score {:.2})",
                ranking.len(),
                suspect.score
            )
        });
        answer.summarise(&match line.executions.len() {
            0 => format!("{name} never runs in the failing run, and {rank}."),
            times => format!(
                "{name} runs {} in the failing run, and {rank}.",
                count(times, "time")
            ),
        });
        answer.say(Some(line.source.clone()), "");
        if let Some((suspect, _)) = ranked {
            answer.begin("The evidence");
            suspect.why.iter().for_each(|why| answer.say(None, why));
            answer.begin("Its way to the failure");
            suspect
                .chain
                .iter()
                .for_each(|step| answer.say(Some(step.line.clone()), &step.role));
        }
        let diagnosis = self.report.diagnosis.iter();
        let facts = diagnosis.flat_map(|diagnosis| {
            diagnosis
                .facts
                .iter()
                .chain(diagnosis.operands.iter().flat_map(|operand| &operand.facts))
        });
        answer.begin("In the diagnosis");
        for fact in facts.filter(|fact| fact.line.as_ref().is_some_and(|own| line.is(own))) {
            answer.say(None, &fact.text);
        }
        if ranked.is_some_and(|(suspect, _)| suspect.why.len() > 1) && !line.executions.is_empty() {
            return Ok(());
        }
        let mut code = self.code_of(|other| other.file == line.source.file);
        code.retain(|(other, ..)| line.is(other));
        if line.executions.is_empty() {
            answer.begin("What keeps it from running");
            let witness = Witness::new(history(&self.failing));
            match self.branch_that_avoids(code.iter().map(|&(.., address)| address)) {
                Some(node) if self.failing.is_branch(node) => answer.say(
                    witness.line(node),
                    witness.condition(node).unwrap_or_default(),
                ),
                Some(node) => answer.say(
                    witness.line(node),
                    "the run gets no further than this towards it",
                ),
                None => answer.say(
                    None,
                    format!(
                        "Its function, {}, is never called.",
                        crate::program::shorten_name(&line.source.function)
                    ),
                ),
            }
        }
        let (entered, all) = self.reach()?;
        let reached = code
            .iter()
            .map(|&(_, block, _)| entered[block])
            .max_by_key(|runs| runs.total());
        let reached = reached.unwrap_or_default();
        answer.begin("In similar runs");
        answer.say(
            None,
            format!(
                "It runs in {} of {} failing runs, and in {} of {} passing.",
                reached.crashing, all.crashing, reached.passing, all.passing
            ),
        );
        Ok(())
    }

    /// Returns the last execution of the instruction that ran and is the nearest before any of
    /// `targets` in their function.
    fn branch_that_avoids(&self, targets: impl Iterator<Item = Address>) -> Option<Node> {
        let (trace, mut pending) = (&self.failing, VecDeque::from_iter(targets));
        let executed: HashMap<Address, Node> = trace.last_executions().collect();
        let mut seen = HashSet::<Address>::from_iter(pending.iter().copied());
        while let Some(address) = pending.pop_front() {
            if let Some(&node) = executed.get(&address) {
                return Some(node);
            }
            let earlier = trace.program.predecessors(address).into_iter();
            pending.extend(earlier.filter(|&earlier| seen.insert(earlier)));
        }
        None
    }

    fn reach(&self) -> Result<&(Vec<Tally>, Tally), Error> {
        if let Some(known) = self.reach.get() {
            return Ok(known);
        }
        let (mut executor, deadline) = (
            self.subject.executor(&Probes::Blocks)?,
            Instant::now() + SEARCH_TIME,
        );
        executor.set_deadline(Some(deadline));
        let (mut entered, mut all) = (
            vec![Tally::default(); self.subject.program().blocks().len()],
            Tally::default(),
        );
        for label in [Label::Pass, Label::Crash] {
            let inputs = self
                .corpus
                .inputs(label)
                .step_by(self.corpus.count(label).div_ceil(RUNS_PER_LABEL).max(1));
            for input in inputs.take_while(|_| Instant::now() < deadline) {
                let outcome = executor.run(input)?;
                if matches!(
                    (label, outcome),
                    (Label::Pass, Outcome::Pass(_)) | (Label::Crash, Outcome::Crash(_))
                ) {
                    all += Tally::one(label);
                    let reached = entered
                        .iter_mut()
                        .zip(executor.counters())
                        .filter(|(_, counter)| **counter != 0);
                    reached.for_each(|(runs, _)| *runs += Tally::one(label));
                }
            }
        }
        Ok(self.reach.get_or_init(|| (entered, all)))
    }
}
