//! Explanations as SARIF 2.1.0, which code hosts and editors show beside the source.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::sources::Sources;
use super::triage::{Group, Triage};
use crate::analysis::{Crash, Explanation, Location};
use crate::program::SourceLine;
use crate::rank::evidence::Role;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
const BASE: &str = "SRCROOT";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_')
    .remove(b'~');

/// A result for each of the first `top` ranked lines, or else one for the crash itself.
pub fn explanation(explanation: &Explanation, top: usize) -> String {
    let shown = &explanation.locations[..top.min(explanation.locations.len())];
    let log = Log::new(shown.iter().map(|it| &it.suspect.line));
    let mut results: Vec<_> = (shown.iter())
        .map(|location| log.cause(explanation, location, &[]))
        .collect();
    if results.is_empty() {
        results.push(log.crash(&explanation.crash));
    }
    log.finish(results, &explanation.warnings, explanation.interrupted)
}

/// A result for each group, so that a host raises one alert for each bug.
pub fn triage(triage: &Triage, top: usize) -> String {
    let explanations = triage.groups.iter().flat_map(|it| &it.explanation);
    let firsts = explanations.filter_map(|it| it.locations.first());
    let log = Log::new(firsts.map(|it| &it.suspect.line));
    let result = |group: &Group| {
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
    let results = triage.groups.iter().map(result).collect();
    log.finish(results, &triage.warnings, triage.interrupted)
}

struct Log {
    /// Hosts match paths from the top of the repository, wherever in it we were run.
    root: PathBuf,
    sources: Sources,
}

impl Log {
    /// `ranked` are the lines that will have results.
    fn new<'a>(ranked: impl IntoIterator<Item = &'a SourceLine>) -> Self {
        let here = std::env::current_dir().unwrap_or_else(|_| "/".into());
        let repository = here.ancestors().find(|it| it.join(".git").exists());
        Self {
            root: repository.unwrap_or(&here).to_owned(),
            sources: Sources::read(ranked),
        }
    }

    fn finish(&self, results: Vec<Value>, warnings: &[String], interrupted: bool) -> String {
        let kinds: BTreeSet<_> = (results.iter().filter_map(|it| it["ruleId"].as_str())).collect();
        let rule = |kind: &str| {
            json!({
                "id": kind,
                "shortDescription": message(&format!("Likely cause of a crash: {kind}")),
                "fullDescription": message(&format!(
                    "An input ends the program with {kind}, and this line is among its likeliest causes."
                )),
                "help": message(
                    "Results are ranked guesses at one bug. Start with the first, and follow its \
                     code flow to the crash."
                ),
                "defaultConfiguration": { "level": "error" },
            })
        };
        let notice = |text: &String| json!({ "level": "warning", "message": message(text) });
        let root = format!("file://{}/", encode(&self.root).trim_end_matches('/'));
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
                "originalUriBaseIds": { BASE: { "uri": root } },
                "results": results,
            }],
        }))
    }

    fn crash(&self, crash: &Crash) -> Value {
        let place = crash.place();
        let text = format!(
            "The program crashes with {}. No line is ranked as its cause.",
            crash.kind
        );
        let mut result = json!({
            "ruleId": crash.kind,
            "level": "error",
            "message": message(&text),
            "locations": Vec::from_iter(place.iter().map(|it| self.location(it, None))),
        });
        if !crash.stack.is_empty() {
            let frames = crash
                .stack
                .iter()
                .map(|it| json!({ "location": self.location(it, None) }));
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
        let fault = crash.place().map(|line| Role {
            line,
            role: format!("crashes with {}", crash.kind),
        });
        let ranked = |it: &Location| Role {
            line: it.suspect.line.clone(),
            role: format!("is likely cause {}", it.rank),
        };
        let ending_in_fault = |mut steps: Vec<Role>| {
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
            format!(" at {name}:{}", it.line)
        });
        let mut text = format!("Likely cause {rank} of the {}{at}", crash.kind);
        if !suspect.why.is_empty() {
            text += &format!(": {}", suspect.why.join("; "));
        }

        let mut result = self.crash(crash);
        result["level"] = json!(if *rank == 1 { "error" } else { "warning" });
        result["message"] = message(&format!("{}.", text.trim_end_matches('.')));
        result["rank"] = json!(100.0 / *rank as f64);
        result["locations"] = json!([self.location(&suspect.line, None)]);
        result["relatedLocations"] = related.collect();
        result["codeFlows"] = flows.into();
        result["partialFingerprints"] =
            json!({ "cause/v1": self.fingerprint(crash, &suspect.line) });
        result["properties"] = json!({ "rank": rank, "score": suspect.score });
        result
    }

    fn flow(&self, title: &str, steps: &[Role]) -> Value {
        let steps = steps.iter().map(|it| json!({ "location": self.step(it) }));
        json!({ "message": message(title), "threadFlows": [{ "locations": Vec::from_iter(steps) }] })
    }

    fn step(&self, step: &Role) -> Value {
        self.location(&step.line, Some(&format!("This line {}.", step.role)))
    }

    fn location(&self, line: &SourceLine, text: Option<&str>) -> Value {
        let mut location =
            json!({ "physicalLocation": { "artifactLocation": self.artifact(&line.file) } });
        if line.line > 0 {
            location["physicalLocation"]["region"] = json!({ "startLine": line.line });
        }
        if !line.function.is_empty() {
            location["logicalLocations"] = json!([{ "name": line.function, "kind": "function" }]);
        }
        if let Some(text) = text {
            location["message"] = message(text);
        }
        location
    }

    fn artifact(&self, file: &str) -> Value {
        let path = without_dots(&self.root.join(file));
        // The compiler may have reached the repository through a link.
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        match (path.strip_prefix(&self.root)).or_else(|_| real.strip_prefix(&self.root)) {
            Ok(inside) => json!({ "uri": encode(inside), "uriBaseId": BASE }),
            Err(_) => json!({ "uri": format!("file://{}", encode(&path)) }),
        }
    }

    /// Has no line number in it, so that a host knows the alert again after an edit elsewhere.
    fn fingerprint(&self, crash: &Crash, line: &SourceLine) -> String {
        let text = self.sources.text(line).map(str::trim);
        let parts = json!([
            crash.kind,
            crash.function,
            self.artifact(&line.file)["uri"],
            line.function,
            text.map_or(json!(line.line), |it| json!(it)),
        ]);
        hex::encode(&Sha256::digest(parts.to_string())[..16])
    }
}

/// In a message, braces hold arguments and `[text](target)` is a link.
fn message(text: &str) -> Value {
    let mut text = text.replace('{', "{{").replace('}', "}}");
    if text.contains("](") {
        text = text
            .replace('\\', r"\\")
            .replace('[', r"\[")
            .replace(']', r"\]");
    }
    json!({ "text": text })
}

fn encode(path: &Path) -> String {
    utf8_percent_encode(&path.to_string_lossy(), ESCAPED).to_string()
}

/// A build in a folder of its own records paths such as `build/../src/a.c`.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_become_uris_from_the_root_where_they_can() {
        let log = Log {
            root: "/no/repo".into(),
            sources: Sources::read([]),
        };
        let inside = json!({ "uri": "src/a%20b%23%3A%C3%A9.c", "uriBaseId": BASE });
        assert_eq!(log.artifact("/no/repo/build/../src/./a b#:é.c"), inside);
        assert_eq!(log.artifact("./src/a b#:é.c"), inside);
        assert_eq!(
            log.artifact("/no/repo2/a.c"),
            json!({ "uri": "file:///no/repo2/a.c" })
        );
    }

    #[test]
    fn code_in_a_message_is_neither_argument_nor_link() {
        assert_eq!(message("a[i] == {0}")["text"], "a[i] == {{0}}");
        assert_eq!(message("table[i](1)")["text"], r"table\[i\](1)");
    }
}
