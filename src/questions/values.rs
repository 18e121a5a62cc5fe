//! Answers `values`: the variables and expressions at a line, in the failing and the passing run.

use super::answer::{Answer, Row};
use super::inquiry::history;
use super::lines::{FoundLine, Span};
use super::{Error, Execution, Inquiry};
use crate::trace::{ObservedValue, Trace, ValueSource};

const UNKNOWN: &str = "<unknown>";
const UNKNOWN_NOTE: &str =
    "An <unknown> value is not yet set, optimised out, or never shown by the program's own code.";
/// Of a line that runs more often, the first and the last executions are listed.
const MAX_EXECUTIONS: usize = 60;
const MAX_CALLERS: usize = 3;
const MAX_NAMES: usize = 30;

impl Inquiry {
    pub(super) fn values(
        &self,
        answer: &mut Answer,
        line: &FoundLine,
        execution: Execution,
        wanted: &[String],
    ) -> Result<(), Error> {
        let passing = self.passing()?;
        let other_spans = passing
            .map(|run| line.executions_in(&run.trace))
            .unwrap_or_default();
        let other = |index: usize| Some((&passing?.trace, other_spans.get(index)?));
        let name = line.source.short_name();
        let (mut has_any, mut has_unknown, mut has_long_array) = (false, false, false);
        let mut compare = |answer: &mut Answer,
                           index: usize,
                           other: Option<(&Trace, &Span)>,
                           read: &Reader<'_>| {
            let own = line
                .executions
                .get(index)
                .map(|span| read(&self.failing, span));
            let other = other.map(|(trace, span)| read(trace, span));
            let rows =
                pair(own, other).map_err(|why| Error::Unanswerable(format!("at {name}, {why}")))?;
            has_any |= !rows.is_empty();
            has_long_array |= rows
                .iter()
                .flat_map(|row| &row.name)
                .any(|name| name.contains("[15]"));
            has_unknown |= rows
                .iter()
                .any(|row| row.failing.as_deref() == Some(UNKNOWN));
            rows.into_iter().for_each(|row| answer.add(row));
            Ok::<_, Error>(())
        };
        let given = |trace: &Trace, span: &Span| {
            let readings = Vec::from_iter(wanted.iter().map(|path| evaluate(trace, span, path)));
            let has_any = readings.iter().any(Result::is_ok);
            let values = readings
                .into_iter()
                .zip(wanted)
                .map(|(reading, path)| match reading {
                    Err(why) if has_any => Ok(vec![unreadable(path, &why)]),
                    reading => reading,
                });
            values
                .collect::<Result<Vec<_>, _>>()
                .map(|values| values.concat())
        };
        let variables = |trace: &Trace, span: &Span| {
            Ok(history(trace).variables(history(trace).start_of(span.clone())))
        };
        let expressions = |trace: &Trace, span: &Span| Ok(history(trace).expressions(span.clone()));
        if execution == Execution::All {
            line.choose(execution)?;
            let all = line.executions.len();
            answer.summarise(&format!(
                "The executions of {name}: {all} in the failing run, {} in the passing one.",
                other_spans.len()
            ));
            let (first, last) = (
                MAX_EXECUTIONS / 3,
                all.saturating_sub(2 * MAX_EXECUTIONS / 3),
            );
            for index in (0..all).filter(|&index| index < first || index >= last) {
                answer.begin(&format!("Execution {}", index + 1));
                let read: &Reader<'_> = if wanted.is_empty() {
                    &expressions
                } else {
                    &given
                };
                match compare(answer, index, other(index), read) {
                    Err(error) if all > 1 => answer.say(None, error.to_string()),
                    compared => compared?,
                }
            }
            if first < last {
                answer.note(&format!(
                    "Executions {} to {last} are left out; ask for one by its number.",
                    first + 1
                ));
            }
        } else {
            let is_only_passing = line.executions.is_empty() && !other_spans.is_empty();
            let index = if is_only_passing {
                other_spans.len() - 1
            } else {
                line.choose(execution)?
            };
            let other_index = index.min(other_spans.len().saturating_sub(1));
            let own = match is_only_passing {
                true => format!("{name} does not run in the failing run"),
                false => format!("{} in the failing run", line.describe(index)),
            };
            answer.summarise(&match (passing, other_spans.len()) {
                (None, _) => format!("{own}. No passing run is known."),
                (_, 0) => format!("{own}. The passing run does not reach it."),
                (_, all) => format!(
                    "{own}; execution {} of {all} in the passing one.",
                    other_index + 1
                ),
            });
            answer.say(Some(line.source.clone()), "");
            let callers = line
                .executions
                .get(index)
                .into_iter()
                .flat_map(|span| self.failing.callers(*span.start()));
            for caller in callers
                .flat_map(|call| self.failing.lines(call))
                .take(MAX_CALLERS)
            {
                answer.say(None, format!("called from {}", caller.short_name()));
            }
            answer.begin("Just before the line");
            compare(
                answer,
                index,
                other(other_index),
                if wanted.is_empty() {
                    &variables
                } else {
                    &given
                },
            )?;
            if wanted.is_empty() {
                answer.begin("What the line loads, computes and stores");
                compare(answer, index, other(other_index), &expressions)?;
            }
        }
        if has_unknown {
            answer.note(UNKNOWN_NOTE);
        }
        if !has_any {
            answer
                .note("No value has a name there; -g and a build without optimisation give most.");
        }
        if has_long_array {
            answer.note("Of an array only the first 16 elements are listed; ask for a later one by its index.");
        }
        passing.inspect(|run| answer.note(&self.describe_passing(run)));
        Ok(())
    }
}

type Reading = Result<Vec<ObservedValue>, String>;
type Reader<'a> = dyn Fn(&Trace, &Span) -> Reading + 'a;

/// Returns a stand-in for one of several expressions, which says why it has no value.
fn unreadable(path: &str, why: &str) -> ObservedValue {
    let cause = why.split(". These").next().unwrap_or(why);
    ObservedValue {
        name: path.to_owned(),
        value: Some((0, format!("<{cause}>"))),
        source: ValueSource::Unknown,
    }
}

/// Makes a row of each value of the failing run, and of the passing run's of the same name.
fn pair(failing: Option<Reading>, passing: Option<Reading>) -> Result<Vec<Row>, String> {
    let show = |value: &ObservedValue| Some(value.text().unwrap_or(UNKNOWN).to_owned());
    let row = |value: &ObservedValue| Row {
        name: Some(value.name.clone()),
        ..Row::default()
    };
    let Some(failing) = failing.transpose()? else {
        let values = passing.transpose()?.unwrap_or_default();
        return Ok(Vec::from_iter(values.iter().map(|value| Row {
            passing: show(value),
            ..row(value)
        })));
    };
    let mut others = passing.and_then(Result::ok).unwrap_or_default();
    let rows = failing.iter().map(|value| {
        let other = others.iter().position(|other| other.name == value.name);
        let other = other.map(|index| others.remove(index));
        let is_known =
            value.value.is_some() || other.as_ref().is_some_and(|other| other.value.is_some());
        Row {
            failing: show(value),
            passing: other.filter(|_| is_known).as_ref().and_then(show),
            ..row(value)
        }
    });
    Ok(rows.collect())
}

/// Returns the values of `path` before an execution of a line, or else that which the line computes
/// under this name. The error lists what can be asked.
pub fn evaluate(trace: &Trace, span: &Span, path: &str) -> Reading {
    let (history, start) = (history(trace), history(trace).start_of(span.clone()));
    history.evaluate(path, start).or_else(|why| {
        if let Some(value) = computed_in_line(trace, span, path) {
            return Ok(vec![value]);
        }
        let known = history
            .variables(start)
            .into_iter()
            .chain(history.expressions(span.clone()));
        let mut names = Vec::new();
        for value in known.filter(|value| value.value.is_some()) {
            let name = value
                .name
                .split(['.', '['])
                .next()
                .filter(|name| !name.contains(' '));
            let name = name.unwrap_or(&value.name).to_owned();
            names.extend((!names.contains(&name)).then_some(name));
        }
        names.truncate(MAX_NAMES);
        Err(match names.is_empty() {
            true => {
                format!("{why}. No value has a name there; build with -g and without optimisation")
            }
            false => format!("{why}. These have values there: {}", names.join(", ")),
        })
    })
}

/// Returns the first value that an execution of a line loads, computes or stores under `name`.
pub fn computed_in_line(trace: &Trace, span: &Span, name: &str) -> Option<ObservedValue> {
    let mut values = history(trace).expressions(span.clone()).into_iter();
    values.find(|value| value.name.replace(' ', "") == name.replace(' ', ""))
}
