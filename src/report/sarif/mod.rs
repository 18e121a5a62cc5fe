//! Renders an explanation or a triage as SARIF 2.1.0, which code hosts show beside the source.

mod locations;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde_json::{Value, json};

use super::sources::Sources;
use super::top_ranked;
use super::triage::{GroupReport, TriageReport};
use crate::diagnosis::{Diagnosis, Fact};
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;
use crate::session::{CrashSummary, Explanation, RankedLine};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// Renders a result for each of the first `top` ranked lines, or else one for the crash itself.
pub fn explanation(explanation: &Explanation, top: usize) -> String {
    let writer = SarifWriter::new(mentioned(explanation, top));
    let mut results: Vec<_> = (top_ranked(explanation, top).iter())
        .map(|location| writer.cause(explanation, location, &[]))
        .collect();
    if results.is_empty() {
        results.push(writer.crash(&explanation.crash));
    }
    writer.render_log(results, &explanation.warnings, explanation.interrupted)
}

/// Renders one result for each group, so that a host raises one alert for each bug.
pub fn triage(triage: &TriageReport, top: usize) -> String {
    let writer = SarifWriter::new(triage.groups.iter().flat_map(|group| {
        let (crash, explanation) = (&group.crash, group.explanation.iter());
        let explained = explanation.flat_map(|explanation| mentioned(explanation, top));
        (crash.stack.iter().chain(&crash.nearest_line)).chain(explained)
    }));
    let result = |group: &GroupReport| {
        let mut result = match &group.explanation {
            Some(explanation) if let [first, others @ ..] = top_ranked(explanation, top) => {
                writer.cause(explanation, first, others)
            }
            _ => writer.crash(&group.crash),
        };
        if let Some(is_new) = group.is_new {
            result["baselineState"] = json!(if is_new { "new" } else { "unchanged" });
        }
        result["occurrenceCount"] = json!(group.inputs.len());
        result["properties"]["example"] = json!(group.example);
        result["properties"]["inputs"] = json!(group.inputs);
        result
    };
    let mut results: Vec<Value> = triage.groups.iter().map(result).collect();
    make_fingerprints_unique(&mut results);
    writer.render_log(results, &triage.warnings, triage.interrupted)
}

/// Numbers repeated fingerprints, since a host would merge two bugs that share a line.
fn make_fingerprints_unique(results: &mut [Value]) {
    let mut counts: BTreeMap<String, usize> = BTreeMap::new();
    for result in results {
        let rule = result["ruleId"].to_string();
        let fingerprints = result.get_mut("partialFingerprints");
        let fingerprints = fingerprints.and_then(Value::as_object_mut);
        for (_, hash) in fingerprints.into_iter().flatten() {
            let count = counts.entry(format!("{rule}{hash}")).or_default();
            *count += 1;
            if *count > 1 {
                *hash = format!("{}-{count}", hash.as_str().unwrap_or_default()).into();
            }
        }
    }
}

/// Returns the source lines that the results of an explanation refer to.
fn mentioned(explanation: &Explanation, top: usize) -> impl Iterator<Item = &SourceLine> {
    let suspects = (top_ranked(explanation, top).iter()).map(|location| &location.suspect);
    let chains = suspects.clone().flat_map(|suspect| &suspect.chain);
    let steps = chains.chain(&explanation.evidence.landmarks);
    (suspects.map(|suspect| &suspect.line))
        .chain(steps.map(|step| &step.line))
        .chain(
            explanation
                .evidence
                .diagnosis
                .iter()
                .flat_map(Diagnosis::lines),
        )
        .chain(&explanation.crash.stack)
        .chain(&explanation.crash.nearest_line)
}

/// Builds the parts of one SARIF log.
struct SarifWriter {
    /// The repository's root. Hosts match paths relative to it, whatever our current folder is.
    root: PathBuf,
    sources: Sources,
}

impl SarifWriter {
    fn render_log(&self, results: Vec<Value>, warnings: &[String], interrupted: bool) -> String {
        let kinds = (results.iter()).filter_map(|result| result["ruleId"].as_str());
        let kinds = BTreeSet::from_iter(kinds);
        let rule = |kind: &str| {
            json!({
                "id": kind,
                "name": kind,
                "shortDescription": message(&format!("Likely cause of a failure: {kind}")),
                "fullDescription": message(&format!(
                    "The program fails with {kind}, and this line is among its likeliest causes."
                )),
                "help": message(
                    "Results are ranked guesses at one bug. Start with the first, and follow its \
                     code flow to the failure."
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
                "originalUriBaseIds": self.bases(),
                "columnKind": "utf16CodeUnits",
                "results": results,
            }],
        }))
    }

    /// Returns the result for a crash that has no ranked line.
    fn crash(&self, crash: &CrashSummary) -> Value {
        let place = crash.place().or(crash.nearest_line.clone());
        let text = match crash.place() {
            Some(_) => "No line is ranked as its cause.",
            None => "Its stack has no source line, so it is shown at a line that ran before it.",
        };
        let text = format!("The program fails with {}. {text}", crash.kind);
        let mut result = json!({
            "ruleId": crash.kind,
            "level": "error",
            "message": message(&text),
            "locations": [place.as_ref().map_or_else(Self::nowhere, |line| self.location(line))],
        });
        if let Some(place) = &place {
            result["partialFingerprints"] = self.fingerprints(crash, place);
        }
        if !crash.stack.is_empty() {
            let frame = |line| json!({ "location": self.location(line) });
            let frames = Vec::from_iter(crash.stack.iter().map(frame));
            result["stacks"] = json!([{ "message": message("At the failure"), "frames": frames }]);
        }
        result
    }

    /// Returns the result for a ranked line. `others` are lines that get no result of their cause.
    fn cause(&self, explanation: &Explanation, cause: &RankedLine, others: &[RankedLine]) -> Value {
        let (crash, landmarks) = (&explanation.crash, &explanation.evidence.landmarks);
        let RankedLine { rank, suspect } = cause;
        let fault = crash.place().map(|line| LineRole {
            line,
            role: format!("fails with {}", crash.kind),
        });
        let ranked = |other: &RankedLine| LineRole {
            line: other.suspect.line.clone(),
            role: format!("is likely cause {}", other.rank),
        };
        let chain = match &suspect.chain[..] {
            [] => &[ranked(cause)],
            chain => chain,
        };
        let mut flows = vec![self.flow("From the cause to the fault", chain, fault.as_ref())];
        if !landmarks.is_empty() {
            flows.push(self.flow("What came before the failure", landmarks, fault.as_ref()));
        }
        let diagnosis = explanation.evidence.diagnosis.as_ref();
        flows.extend(diagnosis.and_then(|diagnosis| self.diagnosis_flow(diagnosis)));
        let related = (fault.iter().chain(landmarks).cloned()).chain(others.iter().map(ranked));
        let related = related.zip(1..).map(|(step, id)| {
            let mut location = self.step(&step);
            location["id"] = json!(id);
            location
        });
        let at = crash.place().map_or(String::new(), |place| {
            let name = place.file.rsplit('/').next().unwrap_or_default();
            // A code host shows a related location only through a link. The fault is the first.
            format!(" at [{}:{}](1)", escape_link_text(name), place.line)
        });
        // A viewer that is short of room shows only the first sentence.
        let kind = escape_message(&crash.kind.to_string());
        let mut text = format!("Likely cause {rank} of the {kind}{at}.");
        if let Some(summary) = diagnosis.and_then(|diagnosis| diagnosis.facts.first()) {
            text += &format!(" {}", escape_message(&summary.text));
        }
        if !suspect.why.is_empty() {
            let why = escape_message(&suspect.why.join("; "));
            text += &format!(" Why: {}.", why.trim_end_matches('.'));
        }

        let mut result = self.crash(crash);
        result["level"] = json!(if *rank == 1 { "error" } else { "warning" });
        result["message"] = json!({ "text": text });
        result["rank"] = json!(100.0 / *rank as f64);
        result["locations"] = json!([self.location(&suspect.line)]);
        result["relatedLocations"] = related.collect();
        result["codeFlows"] = flows.into();
        result["partialFingerprints"] = self.fingerprints(crash, &suspect.line);
        result["properties"] = json!({ "rank": rank, "score": suspect.score });
        if *rank == 1 {
            result["properties"]["diagnosis"] = json!(diagnosis.map(|diagnosis| &diagnosis.text));
            result["properties"]["confidence"] = json!(explanation.evidence.confidence);
        }
        result
    }

    /// Returns a code flow with a thread for the failure, and one for each operand's history.
    fn diagnosis_flow(&self, diagnosis: &Diagnosis) -> Option<Value> {
        let step = |fact: &Fact| {
            let mut location = self.location(fact.line.as_ref()?);
            location["message"] = message(&fact.text);
            Some(json!({ "location": location }))
        };
        let (summary, others) = diagnosis.facts.split_first()?;
        let fault = step(summary)?;
        let thread = |title: &str, facts: &[Fact]| {
            let steps = facts.iter().filter_map(step).chain([fault.clone()]);
            json!({ "message": message(title), "locations": Vec::from_iter(steps) })
        };
        let operands =
            (diagnosis.operands.iter()).map(|operand| thread(&operand.heading(), &operand.facts));
        let threads = Vec::from_iter([thread(&summary.text, others)].into_iter().chain(operands));
        Some(json!({ "message": message("What went wrong"), "threadFlows": threads }))
    }

    /// Returns a code flow through `steps`, which goes on to the `fault` unless it ends there.
    fn flow(&self, title: &str, steps: &[LineRole], fault: Option<&LineRole>) -> Value {
        let fault = fault.filter(|fault| steps.last().is_none_or(|last| last.line != fault.line));
        let steps = (steps.iter().chain(fault)).map(|step| json!({ "location": self.step(step) }));
        json!({ "message": message(title), "threadFlows": [{ "locations": Vec::from_iter(steps) }] })
    }

    fn step(&self, step: &LineRole) -> Value {
        let mut location = self.location(&step.line);
        location["message"] = message(&format!("This line {}.", step.role));
        location
    }
}

fn message(text: &str) -> Value {
    json!({ "text": escape_message(text) })
}

/// Escapes text for a message, in which braces hold arguments and `[text](target)` is a link.
/// Brackets and backslashes are left as they are where no reader could misread them.
fn escape_message(text: &str) -> String {
    let ambiguous = ["](", r"\\", r"\[", r"\]"];
    match ambiguous.iter().any(|sequence| text.contains(sequence)) {
        true => escape_link_text(text),
        false => escape_braces(text),
    }
}

fn escape_braces(text: &str) -> String {
    text.replace('{', "{{").replace('}', "}}")
}

fn escape_link_text(text: &str) -> String {
    let text = escape_braces(text).replace('\\', r"\\");
    text.replace('[', r"\[").replace(']', r"\]")
}

#[cfg(test)]
mod tests {
    use super::escape_message;

    #[test]
    fn code_in_a_message_is_neither_argument_nor_link() {
        let escaped = escape_message(r"a[i] == {0} || '\0'");
        assert_eq!(escaped, r"a[i] == {{0}} || '\0'");
        assert_eq!(escape_message("table[i](1)"), r"table\[i\](1)");
        assert_eq!(escape_message(r"c == '\\'"), r"c == '\\\\'");
    }
}
