//! Reads what an analyser found from its SARIF 2.1.0 log.

mod schema;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use schema::{ArtifactLocation, Component, Location, Log, Outcome, Rule, Run};

const MAX_MEGABYTES: u64 = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("{0} is over {MAX_MEGABYTES} MB; have the analyser report fewer rules or files")]
    TooLarge(PathBuf),
    #[error("not a SARIF log: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("not a SARIF log: it needs the keys \"version\" and \"runs\"")]
    OtherJson,
    #[error("this is SARIF {0}; have the analyser write version 2.1.0")]
    Version(String),
    #[error("{path}: {cause}")]
    InFile { path: PathBuf, cause: Box<Error> },
}

/// One result of an analyser.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Finding {
    /// Empty if the analyser names none.
    pub rule: String,
    /// `error`, `warning`, `note` or `none`.
    pub level: String,
    pub message: String,
    /// A path, which stays relative if the log does not say where its base is.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The numbers of the weaknesses that the result or its rule is tagged with, ascending.
    pub cwes: Vec<u32>,
}

/// As [`parse`], of a file.
pub fn read(path: &Path) -> Result<Vec<Finding>, Error> {
    let unreadable = |cause| Error::Read {
        path: path.to_owned(),
        cause,
    };
    let limit = MAX_MEGABYTES << 20;
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > limit {
        return Err(Error::TooLarge(path.to_owned()));
    }
    let text = io::read_to_string(file.take(limit)).map_err(unreadable)?;
    parse(&text).map_err(|cause| Error::InFile {
        path: path.to_owned(),
        cause: Box::new(cause),
    })
}

/// The results of all runs, in the log's order. Those that report no present problem (passed,
/// not applicable, suppressed, or gone since the baseline) are left out.
pub fn parse(text: &str) -> Result<Vec<Finding>, Error> {
    let log: Log = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let (Some(version), Some(runs)) = (log.version, log.runs) else {
        return Err(Error::OtherJson);
    };
    if !version.starts_with("2.1.") {
        return Err(Error::Version(version));
    }
    let mut findings = Vec::new();
    for run in &runs {
        let problems = run.results.iter().flatten().filter(|it| is_problem(it));
        findings.extend(problems.map(|result| finding(run, result)));
    }
    Ok(findings)
}

fn is_problem(result: &Outcome) -> bool {
    let mut suppressions = result.suppressions.iter().flatten();
    !matches!(result.kind.as_deref(), Some("pass" | "notApplicable"))
        && result.baseline_state.as_deref() != Some("absent")
        && !suppressions.any(|it| matches!(it.status.as_deref(), None | Some("accepted")))
}

fn finding(run: &Run, result: &Outcome) -> Finding {
    let component = result.rule.tool_component.index.of(&run.tool.extensions);
    let component = component.unwrap_or(&run.tool.driver);
    let id = result.rule_id.as_ref().or(result.rule.id.as_ref());
    let rule = (result.rule_index.of(&component.rules))
        .or_else(|| result.rule.index.of(&component.rules))
        .or_else(|| component.rules.iter().find(|rule| Some(&rule.id) == id));

    let default_level = match result.kind.as_deref() {
        None | Some("fail") => rule.and_then(|it| it.default_configuration.level.as_deref()),
        Some(_) => Some("none"),
    };
    let level = result.level.as_deref().or(default_level);
    let location = result.locations.first();
    let physical = location.map(|it| &it.physical_location);
    let line = physical.and_then(|it| u32::try_from(it.region.start_line?).ok());
    Finding {
        rule: id.or(rule.map(|it| &it.id)).cloned().unwrap_or_default(),
        level: level.unwrap_or("warning").to_owned(),
        message: message(result, rule, component).unwrap_or_default(),
        file: physical.and_then(|it| file(run, &it.artifact_location)),
        line: line.filter(|&line| line > 0),
        function: location.and_then(|it| function(run, it)),
        cwes: cwes(result, rule),
    }
}

fn message(result: &Outcome, rule: Option<&Rule>, component: &Component) -> Option<String> {
    let message = &result.message;
    let template = message.text.as_ref().or_else(|| {
        let id = message.id.as_ref()?;
        let stored = rule.and_then(|rule| rule.message_strings.get(id));
        let stored = stored.or(component.global_message_strings.get(id))?;
        stored.text.as_ref()
    })?;
    // Analysers leave the braces of quoted code undoubled when they have nothing to fill in.
    if message.arguments.is_empty() {
        return Some(template.clone());
    }
    let mut text = String::new();
    let mut rest = template.as_str();
    while let Some(brace) = rest.find(['{', '}']) {
        text.push_str(&rest[..brace]);
        let (brace, after) = rest[brace..].split_at(1);
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let (number, tail) = after.split_at(digits);
        let argument = (number.parse().ok()).and_then(|it: usize| message.arguments.get(it));
        let (piece, tail) = match (brace, argument, tail.strip_prefix('}')) {
            ("{", Some(argument), Some(tail)) => (argument.as_str(), tail),
            _ => (brace, after.strip_prefix(brace).unwrap_or(after)),
        };
        text.push_str(piece);
        rest = tail;
    }
    Some(text + rest)
}

fn file<'a>(run: &'a Run, mut location: &'a ArtifactLocation) -> Option<String> {
    if location.uri.is_none() {
        location = &location.index.of(&run.artifacts)?.location;
    }
    let mut uri = location.uri.clone()?;
    // Bases may rest on bases. Each serves once, so that a cycle ends.
    let mut used = BTreeSet::new();
    while !uri.starts_with('/')
        && !uri.starts_with("file:")
        && let Some(id) = &location.uri_base_id
        && let Some(base) = run.original_uri_base_ids.get(id)
        && let Some(folder) = &base.uri
        && used.insert(id)
    {
        let slash = !folder.is_empty() && !folder.ends_with('/');
        uri = format!("{folder}{}{uri}", if slash { "/" } else { "" });
        location = base;
    }
    let path = match uri.strip_prefix("file://") {
        Some(rest) if rest.starts_with("localhost/") => &rest["localhost".len()..],
        Some(rest) => rest,
        None => uri.strip_prefix("file:").unwrap_or(&uri),
    };
    Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
}

fn function(run: &Run, location: &Location) -> Option<String> {
    location.logical_locations.iter().find_map(|given| {
        let stored = given.index.of(&run.logical_locations).unwrap_or(given);
        let kind = given.kind.as_deref().or(stored.kind.as_deref());
        let names = [
            &given.fully_qualified_name,
            &stored.fully_qualified_name,
            &given.name,
            &stored.name,
        ];
        let name = names.into_iter().flatten().next()?;
        matches!(kind, None | Some("function" | "member")).then(|| name.clone())
    })
}

/// Analysers tag (`external/cwe/cwe-079`, `CWE-79: Cross-site scripting`) or cite a taxonomy.
fn cwes(result: &Outcome, rule: Option<&Rule>) -> Vec<u32> {
    fn number_in(tag: &str) -> Option<u32> {
        let tag = tag.to_ascii_lowercase();
        let (_, rest) = tag.split_once("cwe-")?;
        rest.split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    }
    let bags = [Some(&result.properties), rule.map(|it| &it.properties)];
    let values = bags
        .into_iter()
        .flatten()
        .flat_map(|it| [&it.tags, &it.cwe]);
    let tags = values.flat_map(|value| match value {
        Value::Array(tags) => tags.as_slice(),
        tag => std::slice::from_ref(tag),
    });
    let mut numbers: BTreeSet<u32> = tags.filter_map(|tag| number_in(tag.as_str()?)).collect();

    let related = rule.iter().flat_map(|it| &it.relationships);
    for taxon in result.taxa.iter().chain(related.map(|it| &it.target)) {
        let id = taxon.id.as_deref().unwrap_or_default();
        let taxonomy = taxon.tool_component.name.as_deref().unwrap_or_default();
        let bare = (id.parse().ok()).filter(|_| taxonomy.eq_ignore_ascii_case("cwe"));
        numbers.extend(bare.or_else(|| number_in(id)));
    }
    numbers.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn findings(run: Value) -> Vec<Finding> {
        let log = json!({"version": "2.1.0", "runs": [run]});
        parse(&format!("\u{feff}{log}\r\n")).unwrap()
    }

    #[test]
    fn a_result_inherits_from_its_rule() {
        let found = findings(json!({
            "tool": {"driver": {"name": "x"}, "extensions": [{"rules": [{
                "id": "cpp/overflow",
                "defaultConfiguration": {"level": "error"},
                "messageStrings": {"m": {"text": "{1} {{is}} past {0}{2}"}},
                "properties": {"tags": ["security", "external/cwe/cwe-0787", 3]},
                "relationships": [{"target": {"id": "CWE-119"}}],
            }]}]},
            "logicalLocations": [{"name": "copy", "kind": "function"}],
            "results": [{
                "rule": {"index": 0, "toolComponent": {"index": 0}},
                "message": {"id": "m", "arguments": ["end", "{0}"]},
                "taxa": [{"id": "20", "toolComponent": {"name": "cwe"}}, {"id": "7"}],
                "locations": [{
                    "physicalLocation": {
                        "artifactLocation": {"uri": "a.c"}, "region": {"startLine": 12}},
                    "logicalLocations": [{"name": "n", "kind": "variable"}, {"index": 0}],
                }],
            }],
        }));
        let expected = Finding {
            rule: "cpp/overflow".into(),
            level: "error".into(),
            message: "{0} {is} past end{2}".into(),
            file: Some("a.c".into()),
            line: Some(12),
            function: Some("copy".into()),
            cwes: vec![20, 119, 787],
        };
        assert_eq!(found, [expected]);
    }

    #[test]
    fn every_way_to_name_a_file_is_resolved() {
        let results = [
            json!({"uri": "file:///my%20src/a.c", "uriBaseId": "SRC"}),
            json!({"uri": "file://localhost/my%20src/a.c"}),
            json!({"uri": "a.c", "uriBaseId": "SRC", "index": -1}),
            json!({"index": 0}),
            json!({"uri": "a.c", "uriBaseId": "%SRCROOT%"}),
            json!({"uri": "a.c", "uriBaseId": "LOOP"}),
            json!({"index": 9}),
        ]
        .map(|it| json!({"locations": [{"physicalLocation": {"artifactLocation": it}}]}));
        let found = findings(json!({
            "originalUriBaseIds": {
                "ROOT": {"uri": "file:///"},
                "SRC": {"uri": "my%20src", "uriBaseId": "ROOT"},
                "LOOP": {"uri": "x/", "uriBaseId": "LOOP"},
            },
            "artifacts": [{"location": {"uri": "a.c", "uriBaseId": "SRC"}}],
            "results": results,
        }));
        let files: Vec<_> = found.iter().map(|it| it.file.as_deref()).collect();
        assert_eq!(files[..4], [Some("/my src/a.c"); 4]);
        assert_eq!(files[4..], [Some("a.c"), Some("x/a.c"), None]);
    }

    #[test]
    fn only_present_problems_are_kept_in_their_order() {
        let found = findings(json!({"results": [
            {"ruleId": "z", "level": "note"},
            {"ruleId": "passed", "kind": "pass"},
            {"ruleId": "hidden", "suppressions": [{"kind": "inSource"}]},
            {"ruleId": "gone", "baselineState": "absent"},
            {"ruleId": "a", "suppressions": [{"status": "rejected"}]},
        ]}));
        let kept: Vec<_> = found.iter().map(|it| (&*it.rule, &*it.level)).collect();
        assert_eq!(kept, [("z", "note"), ("a", "warning")]);
    }

    #[test]
    fn what_is_no_log_is_refused() {
        assert!(matches!(parse("warning: x"), Err(Error::Malformed(_))));
        assert!(matches!(parse("{}"), Err(Error::OtherJson)));
        let old = parse(r#"{"version": "1.0.0", "runs": []}"#);
        assert!(matches!(old, Err(Error::Version(_))));

        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len((MAX_MEGABYTES << 20) + 1).unwrap();
        assert!(matches!(read(file.path()), Err(Error::TooLarge(_))));
    }
}
