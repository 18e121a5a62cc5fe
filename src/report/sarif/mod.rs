//! Explanations as SARIF 2.1.0, which code hosts and editors show beside the source.

mod places;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::triage::{GroupReport, TriageReport};
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;
use crate::session::{Crash, Explanation, Location};
use places::Places;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// A result for each of the first `top` ranked lines, or else one for the crash itself.
pub fn explanation(explanation: &Explanation, top: usize) -> String {
    let shown = &explanation.locations[..top.min(explanation.locations.len())];
    let log = Log::new(mentioned(explanation, top));
    let mut results: Vec<_> = (shown.iter())
        .map(|location| log.cause(explanation, location, &[]))
        .collect();
    if results.is_empty() {
        results.push(log.crash(&explanation.crash));
    }
    log.finish(results, &explanation.warnings, explanation.interrupted)
}

/// A result for each group, so that a host raises one alert for each bug.
pub fn triage(triage: &TriageReport, top: usize) -> String {
    let log = Log::new(triage.groups.iter().flat_map(|group| {
        let explained = group.explanation.iter().flat_map(|it| mentioned(it, top));
        let crash = &group.crash;
        (crash.stack.iter().chain(&crash.nearest_line)).chain(explained)
    }));
    let result = |group: &GroupReport| {
        let explanation = group.explanation.as_ref();
        let ranked = explanation.map_or(&[][..], |it| &it.locations[..top.min(it.locations.len())]);
        let mut result = match (explanation, ranked) {
            (Some(explanation), [first, others @ ..]) => log.cause(explanation, first, others),
            _ => log.crash(&group.crash),
        };
        result["occurrenceCount"] = json!(group.inputs.len());
        result["properties"]["example"] = json!(group.example);
        result["properties"]["inputs"] = json!(group.inputs);
        result
    };
    let mut results: Vec<Value> = triage.groups.iter().map(result).collect();
    tell_apart(&mut results);
    log.finish(results, &triage.warnings, triage.interrupted)
}

/// A host makes one alert of results with one fingerprint, and two bugs can share a line.
fn tell_apart(results: &mut [Value]) {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for result in results {
        let rule = result["ruleId"].to_string();
        let fingerprints = result.get_mut("partialFingerprints");
        for (_, hash) in fingerprints
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let count = counts.entry(format!("{rule}{hash}")).or_default();
            *count += 1;
            if *count > 1 {
                *hash = format!("{}-{count}", hash.as_str().unwrap_or_default()).into();
            }
        }
    }
}

fn mentioned(explanation: &Explanation, top: usize) -> impl Iterator<Item = &SourceLine> {
    let suspects = explanation.locations.iter().take(top).map(|it| &it.suspect);
    let steps = suspects
        .clone()
        .flat_map(|it| &it.chain)
        .chain(&explanation.evidence.landmarks);
    (suspects.map(|it| &it.line))
        .chain(steps.map(|it| &it.line))
        .chain(&explanation.crash.stack)
        .chain(&explanation.crash.nearest_line)
}

struct Log {
    places: Places,
}

impl Log {
    fn new<'a>(mentioned: impl IntoIterator<Item = &'a SourceLine>) -> Self {
        Self {
            places: Places::new(mentioned),
        }
    }

    fn finish(&self, results: Vec<Value>, warnings: &[String], interrupted: bool) -> String {
        let kinds: BTreeSet<_> = (results.iter().filter_map(|it| it["ruleId"].as_str())).collect();
        let rule = |kind: &str| {
            json!({
                "id": kind,
                "name": kind,
                "shortDescription": message(&format!("Likely cause of a crash: {kind}")),
                "fullDescription": message(&format!(
                    "An input ends the program with {kind}, and this line is among its likeliest causes."
                )),
                "help": message(
                    "Results are ranked guesses at one bug. Start with the first, and follow its \
                     code flow to the crash."
                ),
                "defaultConfiguration": { "level": "error" },
                "properties": { "precision": "medium", "problem.severity": "error" },
            })
        };
        let notice = |text: &String| {
            // A plain message may not be indented.
            let text = Vec::from_iter(text.lines().map(str::trim)).join("\n");
            json!({ "level": "warning", "message": message(&text) })
        };
        super::json(&json!({
            "$schema": SCHEMA,
            "version": "2.1.0",
            "runs": [{
                "tool": { "driver": {
                    "name": "rcabench",
                    "version": env!("CARGO_PKG_VERSION"),
                    "rules": Vec::from_iter(kinds.into_iter().map(rule)),
                } },
                "invocations": [{
                    "executionSuccessful": !interrupted,
                    "toolExecutionNotifications": Vec::from_iter(warnings.iter().map(notice)),
                }],
                "originalUriBaseIds": self.places.bases(),
                "columnKind": "utf16CodeUnits",
                "results": results,
            }],
        }))
    }

    fn crash(&self, crash: &Crash) -> Value {
        let place = crash.place().or(crash.nearest_line.clone());
        let text = match crash.place() {
            Some(_) => "No line is ranked as its cause.",
            None => "Its stack has no source line, so it is shown at a line that ran before it.",
        };
        let text = format!("The program crashes with {}. {text}", crash.kind);
        let mut result = json!({
            "ruleId": crash.kind,
            "level": "error",
            "message": message(&text),
            "locations": [place.as_ref().map_or_else(Places::nowhere, |it| self.places.location(it))],
        });
        if let Some(place) = &place {
            result["partialFingerprints"] = self.places.fingerprints(crash, place);
        }
        if !crash.stack.is_empty() {
            let frames = crash
                .stack
                .iter()
                .map(|it| json!({ "location": self.places.location(it) }));
            let stack =
                json!({ "message": message("At the crash"), "frames": Vec::from_iter(frames) });
            result["stacks"] = json!([stack]);
        }
        result
    }

    /// `others` are ranked lines that have no result of their own.
    fn cause(&self, explanation: &Explanation, location: &Location, others: &[Location]) -> Value {
        let (crash, landmarks) = (&explanation.crash, &explanation.evidence.landmarks);
        let Location { rank, suspect } = location;
        let fault = crash.place().map(|line| LineRole {
            line,
            role: format!("crashes with {}", crash.kind),
        });
        let ranked = |it: &Location| LineRole {
            line: it.suspect.line.clone(),
            role: format!("is likely cause {}", it.rank),
        };
        let ending_in_fault = |mut steps: Vec<LineRole>| {
            let last = steps.last().map(|it| it.line.clone());
            steps.extend(fault.clone().filter(|it| Some(&it.line) != last.as_ref()));
            steps
        };
        let chain = match &suspect.chain[..] {
            [] => vec![ranked(location)],
            chain => chain.to_vec(),
        };
        let mut flows = vec![self.flow("From the cause to the fault", &ending_in_fault(chain))];
        if !landmarks.is_empty() {
            flows.push(self.flow(
                "What came before the crash",
                &ending_in_fault(landmarks.clone()),
            ));
        }
        let related = (fault.iter().chain(landmarks).cloned()).chain(others.iter().map(ranked));
        let related = related.zip(1..).map(|(it, id)| {
            let mut location = self.step(&it);
            location["id"] = json!(id);
            location
        });
        let at = crash.place().map_or(String::new(), |it| {
            let name = it.file.rsplit('/').next().unwrap_or_default();
            // A code host shows a related location only through a link. The fault is the first.
            format!(
                " at [{}:{}](1)",
                escape_brackets(&escape_braces(name)),
                it.line
            )
        });
        // Where room is short, only the first sentence is shown.
        let mut text = format!("Likely cause {rank} of the {}{at}.", literal(&crash.kind));
        if !suspect.why.is_empty() {
            let why = literal(&suspect.why.join("; "));
            text += &format!(" Why: {}.", why.trim_end_matches('.'));
        }

        let mut result = self.crash(crash);
        result["level"] = json!(if *rank == 1 { "error" } else { "warning" });
        result["message"] = json!({ "text": text });
        result["rank"] = json!(100.0 / *rank as f64);
        result["locations"] = json!([self.places.location(&suspect.line)]);
        result["relatedLocations"] = related.collect();
        result["codeFlows"] = flows.into();
        result["partialFingerprints"] = self.places.fingerprints(crash, &suspect.line);
        result["properties"] = json!({ "rank": rank, "score": suspect.score });
        result
    }

    fn flow(&self, title: &str, steps: &[LineRole]) -> Value {
        let steps = steps.iter().map(|it| json!({ "location": self.step(it) }));
        json!({ "message": message(title), "threadFlows": [{ "locations": Vec::from_iter(steps) }] })
    }

    fn step(&self, step: &LineRole) -> Value {
        let mut location = self.places.location(&step.line);
        location["message"] = message(&format!("This line {}.", step.role));
        location
    }
}

fn message(text: &str) -> Value {
    json!({ "text": literal(text) })
}

/// In a message, braces hold arguments and `[text](target)` is a link. Brackets and backslashes
/// are left as they are where no reader could take them for more.
fn literal(text: &str) -> String {
    match ["](", r"\\", r"\[", r"\]"]
        .iter()
        .any(|it| text.contains(it))
    {
        true => escape_brackets(&escape_braces(text)),
        false => escape_braces(text),
    }
}

fn escape_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn escape_brackets(text: &str) -> String {
    text.replace('\\', r"\\")
        .replace('[', r"\[")
        .replace(']', r"\]")
}

#[cfg(test)]
mod tests {
    use super::literal;

    #[test]
    fn code_in_a_message_is_neither_argument_nor_link() {
        assert_eq!(literal(r"a[i] == {0} || '\0'"), r"a[i] == {{0}} || '\0'");
        assert_eq!(literal("table[i](1)"), r"table\[i\](1)");
        assert_eq!(literal(r"c == '\\'"), r"c == '\\\\'");
    }
}
