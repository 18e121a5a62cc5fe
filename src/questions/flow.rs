//! Answers `before`, `diverge`, `flip` and `output`: the way that the failing run took.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::answer::{Answer, Row};
use super::inquiry::history;
use super::lines::FoundLine;
use super::{Error, Execution, Inquiry};
use crate::base::text::count;
use crate::diagnosis::Witness;
use crate::engine::exec::Forcer;
use crate::engine::probe::{SwitchSetting, Switches};
use crate::failure::Outcome;
use crate::trace::{Alignment, Node, Parting};

const MAX_EVENTS: usize = 80;
const MAX_PARTINGS: usize = 25;
const MAX_FLIPS: usize = 8;
const MAX_CALLERS: usize = 6;
const MAX_OUTPUT_LINES: usize = 200;

impl Inquiry {
    pub(super) fn before(
        &self,
        answer: &mut Answer,
        line: Option<&FoundLine>,
        execution: Execution,
    ) -> Result<(), Error> {
        let (trace, witness) = (&self.failing, Witness::new(history(&self.failing)));
        let (start, place) = match line {
            Some(line) => line
                .choose(execution)
                .map(|index| (*line.executions[index].start(), line.describe(index)))?,
            None if self.is_leak() => (trace.end.node, "the allocation that leaks".to_owned()),
            None => (trace.end.node, "the failure".to_owned()),
        };
        answer.summarise(&format!("The calls and branches before {place}, latest first. What a finished call did is left out."));
        answer.say(witness.line(start), "");
        // Each event is the latest execution of its instruction in one frame, with their number.
        let (mut events, mut indices) = (Vec::<(Node, usize)>::new(), HashMap::new());
        let (mut frame, mut node) = (trace.frame(start), history(trace).first_node_of(start) - 1);
        while node > 0 && events.len() < MAX_EVENTS {
            // The calls within which a node of a finished call ran lead back to the live frame.
            while trace.frame(node) > frame {
                node = trace.frame(node);
            }
            frame = trace.frame(node);
            node = history(trace).first_node_of(node);
            if trace.is_branch(node) || trace.is_call(node) {
                let index = *indices
                    .entry((frame, trace.address(node)))
                    .or_insert(events.len());
                match events.get_mut(index) {
                    Some((_, times)) => *times += 1,
                    None => events.push((node, 1)),
                }
            }
            node -= 1;
        }
        let live = Vec::from_iter(trace.callers(start).take(MAX_EVENTS));
        for (node, times) in events
            .into_iter()
            .filter(|&(node, _)| !trace.lines(node).is_empty())
        {
            let text = match trace.is_call(node) {
                true if live.contains(&node) => witness
                    .callee(node)
                    .map(|callee| format!("calls {callee}, which is still running")),
                true => witness.callee(node).map(|callee| format!("calls {callee}")),
                false => witness.condition(node),
            };
            let again = if times > 1 {
                format!(", the last of {}", count(times, "time"))
            } else {
                String::new()
            };
            if let Some((text, line)) = text.zip(witness.line(node)) {
                answer.begin(&format!(
                    "In {}",
                    crate::program::shorten_name(&line.function)
                ));
                answer.say(Some(line), text + &again);
            }
        }
        Ok(())
    }

    pub(super) fn diverge(&self, answer: &mut Answer) -> Result<(), Error> {
        let unanswerable = |why: &str| Err(Error::Unanswerable(why.to_owned()));
        let Some(passing) = self.passing()? else {
            return unanswerable(
                "no passing input is known; ask `before`, or explain again with more --time",
            );
        };
        let runs = [&self.failing, &passing.trace];
        if runs.iter().any(|run| run.is_truncated) {
            return unanswerable(
                "the runs are too long to compare from their start; try --minimised, or ask `before`",
            );
        }
        let witnesses = runs.map(|run| Witness::new(history(run)));
        let is_leak = self.is_leak();
        let alignment = Alignment::new(
            runs,
            if is_leak {
                history(runs[0]).end() - 1
            } else {
                runs[0].end.node
            },
        );
        let describe = |parting: &Parting| {
            let [failing, passing] = [0, 1].map(|run| {
                let (node, witness) = (parting.nodes[run], &witnesses[run]);
                let next = (node + 1..history(runs[run]).end())
                    .find(|&next| !runs[run].same_line(node, next));
                let next = next
                    .and_then(|next| witness.line(next))
                    .map(|line| format!("on to {}", line.short_name()));
                Vec::from_iter(witness.condition(node).into_iter().chain(next)).join(", ")
            });
            Row {
                line: witnesses[0].line(parting.nodes[0]),
                text: format!("failing: {failing}; passing: {passing}"),
                ..Row::default()
            }
        };
        let short_name = |node: Node| {
            witnesses[0]
                .line(node)
                .map_or("an unknown line".to_owned(), |line| line.short_name())
        };
        match alignment.lasting {
            Some(parting) => {
                answer.summarise(&format!(
                    "The runs part for good at {}.",
                    short_name(parting.nodes[0])
                ));
                answer.begin("Where they part for good");
                answer.add(describe(&parting));
                for caller in runs[0]
                    .callers(parting.nodes[0])
                    .flat_map(|call| runs[0].lines(call))
                    .take(MAX_CALLERS)
                {
                    answer.say(None, format!("called from {}", caller.short_name()));
                }
            }
            None if is_leak => {
                answer.summarise("The runs meet again after each parting, and only one leaks.")
            }
            None => {
                let last = short_name(runs[0].end.node);
                answer.summarise(&format!("Both runs reach {last}, where only one fails; `values {last}` compares them there."));
            }
        }
        let mut by_branch = BTreeMap::new();
        for parting in &alignment.passing {
            let (latest, times) = by_branch
                .entry(runs[0].address(parting.nodes[0]))
                .or_insert((parting, 0));
            (*latest, *times) = (parting, *times + 1);
        }
        let mut latest = Vec::from_iter(by_branch.into_values());
        latest.sort_by_key(|(parting, _)| std::cmp::Reverse(parting.nodes[0]));
        answer.begin("Where they first part");
        alignment
            .passing
            .first()
            .inspect(|first| answer.add(describe(first)));
        answer.begin("Where else they part and meet again, latest first");
        let first = alignment.passing.first().map(|first| first.nodes);
        for (parting, times) in latest
            .iter()
            .filter(|(parting, _)| Some(parting.nodes) != first)
            .take(MAX_PARTINGS)
        {
            let mut row = describe(parting);
            row.text
                .extend((*times > 1).then(|| format!("; the last of {}", count(times, "time"))));
            answer.add(row);
        }
        if latest.len() > MAX_PARTINGS + 1 {
            answer.note(&format!(
                "They part at {} in all.",
                count(latest.len(), "place")
            ));
        }
        answer.note(&self.describe_passing(passing));
        if self.subject.seed() == self.corpus.seed() {
            answer
                .note("The minimised input and its nearest passing one often part more tellingly.");
        }
        Ok(())
    }

    pub(super) fn flip(
        &self,
        answer: &mut Answer,
        line: &FoundLine,
        execution: Execution,
    ) -> Result<(), Error> {
        let (trace, history, subject) = (&self.failing, history(&self.failing), &self.subject);
        let last = line.choose(execution)?;
        // The execution that matters is often not the last, so the default takes several.
        let first = if execution == Execution::LAST {
            last.saturating_sub(MAX_FLIPS)
        } else {
            last
        };
        let is_branch = |&node: &Node| {
            subject
                .program()
                .branches()
                .binary_search(&trace.address(node))
                .is_ok()
        };
        let branches = (first..=last).rev().flat_map(|index| {
            let branches = history
                .nodes_on_line(line.executions[index].clone())
                .filter(is_branch);
            branches.filter_map(move |node| Some((node, index, trace.is_taken(node)?)))
        });
        let branches = Vec::from_iter(branches.take(MAX_FLIPS));
        if branches.is_empty() {
            return Err(Error::Unanswerable(format!(
                "{} has no branch; `before` lists those that ran",
                line.describe(last)
            )));
        }
        let mut addresses = Vec::from_iter(branches.iter().map(|&(node, ..)| trace.address(node)));
        addresses.sort_unstable();
        addresses.dedup();
        let switches = Arc::new(Switches(addresses));
        let mut forcer = Forcer::new(subject, switches.clone(), None)?;
        let (input, timeout) = (subject.seed(), subject.generous_timeout());
        if subject.seed_profile().is_nondeterministic
            || !forcer
                .run(input, None, timeout)?
                .reproduces(subject.crash())
        {
            let why = "the failure does not come every time in a forced run, so a flip would show nothing; ask `diverge`";
            return Err(Error::Unanswerable(why.to_owned()));
        }
        let (executions, witness) = (forcer.executions(), Witness::new(history));
        answer.summarise(&format!(
            "Each conditional branch of {} is sent the other way in turn.",
            line.source.short_name()
        ));
        answer.say(Some(line.source.clone()), "");
        for (node, index, is_taken) in branches {
            answer.begin(&format!(
                "From execution {} of {} on",
                index + 1,
                line.executions.len()
            ));
            let switch = switches.0.partition_point(|&at| at < trace.address(node));
            let later = (node + 1..history.end())
                .filter(|&later| trace.address(later) == trace.address(node));
            let execution = executions[switch].saturating_sub(later.count() as u64);
            let setting = SwitchSetting {
                switch,
                execution,
                value: u64::from(!is_taken),
            };
            let outcome = (execution > 0)
                .then(|| forcer.run(input, Some(setting), timeout))
                .transpose()?;
            let ending = match outcome {
                None => "it cannot be forced, since it runs before the input is opened".to_owned(),
                Some(outcome) if outcome.reproduces(subject.crash()) => {
                    "the same failure comes".to_owned()
                }
                Some(Outcome::Pass(status)) => {
                    format!("the failure is gone, and the program exits with status {status}")
                }
                Some(other) => format!(
                    "the program {}",
                    crate::engine::exec::describe_outcome(&other)
                ),
            };
            let condition = witness
                .condition(node)
                .unwrap_or_else(|| "a test".to_owned());
            answer.say(None, format!("Against {condition}, {ending}."));
        }
        Ok(())
    }

    pub(super) fn output(&self, answer: &mut Answer) -> Result<(), Error> {
        let streams = self.subject.unbuffered_output(self.subject.seed())?;
        let sizes = streams.each_ref().map(|stream| count(stream.len(), "byte"));
        answer.summarise(&format!("The failing run prints {} on standard output and {} on standard error, when nothing is buffered.", sizes[0], sizes[1]));
        for (title, stream) in [
            ("Standard error", &streams[1]),
            ("Standard output", &streams[0]),
        ] {
            let text = String::from_utf8_lossy(stream);
            let all = text.lines().count();
            answer.begin(&match all > MAX_OUTPUT_LINES {
                true => format!("{title}, its last {MAX_OUTPUT_LINES} of {all} lines"),
                false => title.to_owned(),
            });
            for line in text.lines().skip(all.saturating_sub(MAX_OUTPUT_LINES)) {
                answer.add(Row {
                    output: Some(line.to_owned()),
                    ..Row::default()
                });
            }
        }
        Ok(())
    }
}
