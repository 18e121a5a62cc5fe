//! Answers `origin` and `block`: where a value has come from, and what became of a heap block.

use std::collections::{HashMap, HashSet};

use super::answer::{Answer, Row};
use super::inquiry::history;
use super::lines::FoundLine;
use super::values::{computed_in_line, evaluate};
use super::{Error, Execution, Inquiry};
use crate::base::text::count;
use crate::diagnosis::{Witness, describe_ranges};
use crate::trace::{BlockEventKind, Node, ObservedValue, ValueSource};

const MAX_STEPS: usize = 200;
const MAX_CALLERS: usize = 6;
const MAX_WRITES: usize = 80;
const MAX_WRITE_CALLERS: usize = 3;
const MAX_WRITES_SEARCHED: usize = 100_000;

impl Inquiry {
    /// Returns the one value that `path` has at a line, the moment of that, and words for the place.
    fn one_value(
        &self,
        line: &FoundLine,
        execution: Execution,
        path: &str,
    ) -> Result<(ObservedValue, Node, String), Error> {
        let index = line.choose(execution)?;
        let (trace, span) = (&self.failing, &line.executions[index]);
        let (values, when) = match computed_in_line(trace, span, path) {
            Some(value) => (Ok(vec![value]), "in"),
            None => (evaluate(trace, span, path), "just before"),
        };
        let place = format!("{when} {}", line.describe(index));
        let why = match values.as_deref() {
            Ok([value]) => {
                return Ok((value.clone(), history(trace).start_of(span.clone()), place));
            }
            Ok([first, ..]) => format!(
                "`{path}` has several values; name one, such as `{}`",
                first.name
            ),
            Ok([]) => format!("`{path}` has no value that can be shown"),
            Err(why) => why.clone(),
        };
        Err(Error::Unanswerable(format!(
            "at {}, {why}",
            line.source.short_name()
        )))
    }

    pub(super) fn origin(
        &self,
        answer: &mut Answer,
        line: &FoundLine,
        execution: Execution,
        path: &str,
    ) -> Result<(), Error> {
        let (value, moment, place) = self.one_value(line, execution, path)?;
        let (trace, history) = (&self.failing, history(&self.failing));
        let is_local = matches!(&value.source, ValueSource::Memory(bytes, _) if history.frame_start(bytes.start, moment).is_some());
        if value.value.is_none() && is_local {
            return Err(Error::Unanswerable(format!(
                "`{}` has no known value {place}; ask at a line after it is set",
                value.name
            )));
        }
        let mut witness = Witness::new(history);
        let (origin, taint) = (
            witness.origin(&value, moment),
            history.input_taint(&value.source),
        );
        let bytes = match (taint.offsets.is_empty(), taint.is_complete) {
            (false, _) => format!(" It is made from {}.", describe_ranges(&taint.offsets)),
            (true, true) => " No byte of the input is copied or computed into it.".to_owned(),
            (true, false) => String::new(),
        };
        answer.summarise(&format!(
            "`{}` is {} {place}.{bytes}",
            value.name,
            value.text().unwrap_or("not known")
        ));
        if origin.nodes.is_empty() {
            answer.say(
                None,
                "No recorded instruction writes it: it is unset, initial, or a library's.",
            );
        }
        origin
            .facts
            .into_iter()
            .for_each(|fact| answer.say(None, fact.text));

        // A line that a value passes again, as in a loop, is listed once.
        let is_same_line =
            |&a: &Node, &b: &Node| trace.frame(a) == trace.frame(b) && trace.same_line(a, b);
        let (mut steps, mut indices) = (Vec::<(&[Node], usize)>::new(), HashMap::new());
        for nodes in origin.nodes.chunk_by(is_same_line) {
            let index = *indices
                .entry(trace.address(nodes[0]))
                .or_insert(steps.len());
            match steps.get_mut(index) {
                Some((_, times)) => *times += 1,
                None => steps.push((nodes, 1)),
            }
        }
        answer.begin("Its way, from the last writer back");
        for &(nodes, times) in steps.iter().take(MAX_STEPS) {
            let results = nodes.iter().map(|&node| witness.result(node));
            let named = results
                .clone()
                .find(|(name, value)| name.is_some() && value.is_some());
            let call = nodes
                .iter()
                .find(|&&node| trace.library_callee(node).is_some());
            let by = call
                .and_then(|&call| witness.callee(call))
                .map(|callee| format!("by {callee}"));
            let again = (times > 1).then(|| format!("the last of {}", count(times, "time")));
            let (name, failing) = named.unwrap_or_default();
            let text = Vec::from_iter(by.into_iter().chain(again)).join(", ");
            answer.add(Row {
                line: witness.line(nodes[0]),
                text,
                name,
                failing,
                ..Row::default()
            });
        }
        if steps.len() > MAX_STEPS {
            answer.note(&format!(
                "{} before those are left out.",
                count(steps.len() - MAX_STEPS, "step")
            ));
        }
        Ok(())
    }

    pub(super) fn block(
        &self,
        answer: &mut Answer,
        pointer: Option<(&FoundLine, &String)>,
        execution: Execution,
    ) -> Result<(), Error> {
        let (trace, history, end) = (&self.failing, history(&self.failing), &self.failing.end);
        let (address, moment, what) = match pointer {
            Some((line, path)) => {
                let (value, _, place) = self.one_value(line, execution, path)?;
                let moment = line.executions[line.choose(execution)?].end() + 1;
                (
                    value.value.map(|(bits, _)| bits),
                    moment,
                    format!("`{path}` {place}"),
                )
            }
            None => {
                let at_fault = end.block.as_ref().map(|block| block.bytes.start);
                (
                    at_fault.or(end.address),
                    history.end(),
                    if self.is_leak() {
                        "The pointer that is lost"
                    } else {
                        "The failing access"
                    }
                    .to_owned(),
                )
            }
        };
        let Some((address, life)) =
            address.and_then(|address| Some((address, history.block_life(address, moment)?)))
        else {
            return Err(Error::Unanswerable(format!(
                "{what} leads to no known block of the heap; name a pointer to one as FILE:LINE EXPR, or ask for its `origin`"
            )));
        };
        let (start, size) = (life.bytes.start, life.bytes.end - life.bytes.start);
        let offset = end
            .address
            .filter(|_| pointer.is_none())
            .unwrap_or(address)
            .wrapping_sub(start) as i64;
        answer.summarise(&format!(
            "{what} is at offset {offset} of the {size}-byte heap block at {start:#x}."
        ));
        answer.begin("Its life");
        let witness = Witness::new(history);
        for &(node, event) in &life.events {
            let event = match event {
                BlockEventKind::Allocated { size } => {
                    format!("allocates it, with {}", count(size, "byte"))
                }
                BlockEventKind::FirstWritten => "first writes to it".to_owned(),
                BlockEventKind::Resized { size } => {
                    format!("resizes it to {}", count(size, "byte"))
                }
                BlockEventKind::LastUsed => "last uses it while it is allocated".to_owned(),
                BlockEventKind::Freed => "frees it".to_owned(),
                BlockEventKind::UsedAfterFree => "first uses it after the free".to_owned(),
                BlockEventKind::FreedAgain => "frees it again".to_owned(),
            };
            let callers = trace
                .callers(node)
                .flat_map(|call| trace.lines(call))
                .take(MAX_CALLERS);
            let callers =
                String::from_iter(callers.map(|line| format!(", from {}", line.short_name())));
            answer.say(witness.line(node), event + &callers);
        }
        let is_freed = |&&(_, event): &&(Node, BlockEventKind)| event == BlockEventKind::Freed;
        let freed = life
            .events
            .iter()
            .find(is_freed)
            .map_or(history.end(), |&(node, _)| node);
        let mut seen = HashSet::new();
        let writes = history
            .writes_to(life.bytes.clone(), life.events[0].0 + 1..freed)
            .take(MAX_WRITES_SEARCHED);
        let calls = |node: Node| {
            Vec::from_iter(
                std::iter::once(node)
                    .chain(trace.callers(node))
                    .take(1 + MAX_WRITE_CALLERS)
                    .map(|node| trace.address(node)),
            )
        };
        answer.begin("Its writes, latest first, each once for a line and its callers");
        for node in writes
            .filter(|&node| seen.insert(calls(node)))
            .take(MAX_WRITES)
        {
            let (name, failing) = Some(witness.result(node))
                .filter(|_| !trace.is_call(node))
                .unwrap_or_default();
            let offset = history
                .accessed_bytes(node)
                .map(|bytes| format!("at offset {}", bytes.start.wrapping_sub(start) as i64));
            let callers = trace
                .callers(node)
                .flat_map(|call| trace.lines(call))
                .take(MAX_WRITE_CALLERS);
            let callers = callers.map(|line| format!("from {}", line.short_name()));
            let text = Vec::from_iter(offset.into_iter().chain(callers)).join(", ");
            answer.add(Row {
                line: witness.line(node),
                failing: failing.filter(|_| name.is_some()),
                name,
                text,
                ..Row::default()
            });
        }
        Ok(())
    }
}
