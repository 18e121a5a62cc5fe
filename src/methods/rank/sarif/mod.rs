//! Reads a static analyser's findings from its SARIF 2.1.0 log. A "run" here is SARIF's term for
//! the output of one tool.

mod rules;
mod schema;

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

use crate::base::text::{GENERATED_MIB, json};
use rules::{RuleDefaults, RuleTable};
use schema::{
    ArtifactLocation, SarifLocation, SarifLog, SarifResult, SarifRule, SarifRun, ToolComponent,
    VersionOnly,
};

/// The limit on the text of all findings together. They repeat their rules' texts, and so may
/// outgrow the log.
const MAX_TEXT_BYTES: usize = (GENERATED_MIB << 20) as usize;

/// A reason why a log could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a SARIF log: {0}")]
    Malformed(#[from] serde_json::Error),
    #[error("not a SARIF log: it needs the keys \"version\" and \"runs\"")]
    OtherJson,
    #[error("this is SARIF {0:.80}; have the analyser write version 2.1.0")]
    Version(String),
    #[error("its results are in external property files; have the analyser write one log")]
    External,
    #[error(
        "its results hold more than the limit of {GENERATED_MIB} MiB of text; have the analyser report fewer rules or files"
    )]
    TooLarge,
}

/// One result of an analyser.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SarifFinding {
    /// The rule's id, which is empty if the analyser names none.
    pub rule: String,
    /// The severity: `error`, `warning`, `note` or `none`.
    pub level: String,
    pub message: String,
    /// A path, which stays relative if the log does not say where its base is.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    /// The CWE numbers that the result or its rule is tagged with, ascending.
    pub cwes: Vec<u32>,
}

/// Returns the results of all runs, in the log's order. Those that report no present problem
/// (passed, informational, not applicable, suppressed, or gone since the baseline) are left out.
pub fn parse(text: &str) -> Result<Vec<SarifFinding>, Error> {
    let VersionOnly { version } = json::parse(text)?;
    let version = version.ok_or(Error::OtherJson)?;
    if !version.starts_with("2.1.") {
        return Err(Error::Version(version));
    }
    let SarifLog { runs } = json::parse(text)?;
    let (mut findings, mut size) = (Vec::new(), 0);
    for run in &runs.ok_or(Error::OtherJson)? {
        if !run.external_property_file_references.results.is_empty() {
            return Err(Error::External);
        }
        let rules = RuleTable::new(run);
        let results = run.results.iter().flatten();
        for result in results.filter(|result| is_problem(result)) {
            let found = to_finding(run, result, rules.defaults_for(result));
            let texts = [&found.rule, &found.level, &found.message].into_iter();
            let texts = texts.chain(&found.file).chain(&found.function);
            size += texts.map(String::len).sum::<usize>();
            if size > MAX_TEXT_BYTES {
                return Err(Error::TooLarge);
            }
            findings.push(found);
        }
    }
    Ok(findings)
}

fn is_problem(result: &SarifResult) -> bool {
    let kind = result.kind.as_deref();
    let mut suppressions = result.suppressions.iter().flatten();
    !matches!(kind, Some("pass" | "informational" | "notApplicable"))
        && result.baseline_state.as_deref() != Some("absent")
        && !suppressions.any(|given| matches!(given.status.as_deref(), None | Some("accepted")))
}

fn to_finding(run: &SarifRun, result: &SarifResult, defaults: RuleDefaults<'_>) -> SarifFinding {
    let rule = defaults.rule;
    let id = result.rule_id.as_ref().or(result.rule.id.as_ref());
    let id = id.or(rule.map(|rule| &rule.id));
    let default_level = match result.kind.as_deref() {
        None | Some("fail") => defaults.level,
        Some(_) => Some("none"),
    };
    let level = result.level.as_deref().or(default_level);
    let location = result.locations.first();
    let physical = location.map(|location| &location.physical_location);
    let line = physical.and_then(|place| u32::try_from(place.region.start_line?).ok());
    SarifFinding {
        rule: id.cloned().unwrap_or_default(),
        level: level.unwrap_or("warning").to_owned(),
        message: format_message(result, rule, defaults.component).unwrap_or_default(),
        file: physical.and_then(|place| resolve_file(run, &place.artifact_location)),
        line: line.filter(|&line| line > 0),
        function: location.and_then(|location| function_name(run, location)),
        cwes: rules::cwes(run, result, rule),
    }
}

/// Returns a result's message, with its arguments substituted for `{0}`, `{1}` and so on.
fn format_message(
    result: &SarifResult,
    rule: Option<&SarifRule>,
    component: &ToolComponent,
) -> Option<String> {
    let message = &result.message;
    let template = message.text.as_ref().or_else(|| {
        let id = message.id.as_ref()?;
        let stored = rule.and_then(|rule| rule.message_strings.get(id));
        let stored = stored.or(component.global_message_strings.get(id))?;
        stored.text.as_ref()
    })?;
    // SARIF escapes braces by doubling, but analysers omit that in messages without arguments.
    if message.arguments.is_empty() {
        return Some(template.clone());
    }
    let mut text = String::new();
    let mut rest = template.as_str();
    while text.len() <= MAX_TEXT_BYTES
        && let Some(brace) = rest.find(['{', '}'])
    {
        text.push_str(&rest[..brace]);
        let (brace, after) = rest[brace..].split_at(1);
        let digits = after.bytes().take_while(u8::is_ascii_digit).count();
        let (number, tail) = after.split_at(digits);
        let argument = (number.parse().ok()).and_then(|index: usize| message.arguments.get(index));
        let (piece, tail) = match (brace, argument, tail.strip_prefix('}')) {
            ("{", Some(argument), Some(tail)) => (argument.as_str(), tail),
            _ => (brace, after.strip_prefix(brace).unwrap_or(after)),
        };
        text.push_str(piece);
        rest = tail;
    }
    Some(text + rest)
}

/// Returns the path that a location names, directly or by its index, joined to its base folders.
fn resolve_file<'a>(run: &'a SarifRun, mut location: &'a ArtifactLocation) -> Option<String> {
    if location.uri.is_none() {
        location = &location.index.look_up(&run.artifacts)?.location;
    }
    let mut uri = location.uri.clone()?;
    // A base URI may be relative to another. Each is used at most once, which breaks cycles.
    let mut used = BTreeSet::new();
    while !uri.starts_with('/')
        && without_scheme(&uri).is_none()
        && let Some(id) = &location.uri_base_id
        && let Some(base) = run.original_uri_base_ids.get(id)
        && let Some(folder) = &base.uri
        && used.insert(id)
    {
        let slash = !folder.is_empty() && !folder.ends_with('/');
        uri = format!("{folder}{}{uri}", if slash { "/" } else { "" });
        location = base;
    }
    let path = without_scheme(&uri).unwrap_or(&uri);
    let path = match path.strip_prefix("//") {
        Some(rest) if rest.starts_with("localhost/") => &rest["localhost".len()..],
        Some(rest) => rest,
        None => path,
    };
    Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
}

/// Returns what follows the scheme of `uri`, if it has one.
fn without_scheme(uri: &str) -> Option<&str> {
    let (scheme, rest) = uri.split_once(':')?;
    let is_remote = rest.starts_with("//") && !scheme.contains('/');
    (is_remote || scheme.eq_ignore_ascii_case("file")).then_some(rest)
}

fn function_name(run: &SarifRun, location: &SarifLocation) -> Option<String> {
    location.logical_locations.iter().find_map(|given| {
        let stored = given.index.look_up(&run.logical_locations).unwrap_or(given);
        let kind = given.kind.as_deref().or(stored.kind.as_deref());
        let qualified = [&given.fully_qualified_name, &stored.fully_qualified_name];
        let names = qualified.into_iter().chain([&given.name, &stored.name]);
        let name = names.flatten().next()?;
        matches!(kind, None | Some("function" | "member")).then(|| name.clone())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn findings(run: Value) -> Vec<SarifFinding> {
        let log = json!({"version": "2.1.0", "runs": [run]});
        parse(&log.to_string()).unwrap()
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
        let expected = SarifFinding {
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
        let artifacts = [
            json!({"uri": "file:///my%20src/a.c", "uriBaseId": "SRC"}),
            json!({"uri": "FILE://localhost/my%20src/a.c"}),
            json!({"uri": "a.c", "uriBaseId": "SRC", "index": -1}),
            json!({"index": 0}),
            json!({"uri": "a.c", "uriBaseId": "%SRCROOT%"}),
            json!({"uri": "a.c", "uriBaseId": "LOOP"}),
            json!({"index": 9}),
        ];
        let results = artifacts
            .map(|at| json!({"locations": [{"physicalLocation": {"artifactLocation": at}}]}));
        let found = findings(json!({
            "originalUriBaseIds": {
                "ROOT": {"uri": "file:///"},
                "SRC": {"uri": "my%20src", "uriBaseId": "ROOT"},
                "LOOP": {"uri": "x/", "uriBaseId": "LOOP"},
            },
            "artifacts": [{"location": {"uri": "a.c", "uriBaseId": "SRC"}}],
            "results": results,
        }));
        let files = Vec::from_iter(found.iter().map(|finding| finding.file.as_deref()));
        assert_eq!(files[..4], [Some("/my src/a.c"); 4]);
        assert_eq!(files[4..], [Some("a.c"), Some("x/a.c"), None]);
    }

    #[test]
    fn only_present_problems_are_kept_in_their_order() {
        let found = findings(json!({"results": [
            {"ruleId": "z", "level": "note"},
            {"ruleId": "passed", "kind": "pass"},
            {"ruleId": "told", "kind": "informational"},
            {"ruleId": "hidden", "suppressions": [{"kind": "inSource"}]},
            {"ruleId": "gone", "baselineState": "absent"},
            {"ruleId": "a", "suppressions": [{"status": "rejected"}]},
        ]}));
        let kept = Vec::from_iter(found.iter().map(|kept| (&*kept.rule, &*kept.level)));
        assert_eq!(kept, [("z", "note"), ("a", "warning")]);
    }

    #[test]
    fn what_is_no_log_is_refused() {
        assert!(matches!(parse("warning: x"), Err(Error::Malformed(_))));
        assert!(matches!(parse("{}"), Err(Error::OtherJson)));
        let old = parse(r#"{"version": "1.0.0", "runs": [{"results": [{"message": "x"}]}]}"#);
        assert!(matches!(old, Err(Error::Version(_))));
        let run = json!({"externalPropertyFileReferences": {"results": [{"guid": "a"}]}});
        let split = parse(&json!({"version": "2.1.0", "runs": [run]}).to_string());
        assert!(matches!(split, Err(Error::External)));
    }

    #[test]
    fn every_way_to_name_a_rule_gives_its_level_and_weaknesses() {
        let cwe = |index| json!({"index": index, "toolComponent": {"guid": "T"}});
        let found = findings(json!({
            "tool": {"extensions": [{"guid": "X", "rules": [
                {"id": "a", "guid": "A", "defaultConfiguration": {"level": "note"},
                 "relationships": [{"target": cwe(0)}, {"target": cwe(1), "kinds": ["disjoint"]}]},
                {"id": "b", "defaultConfiguration": {"level": "note"}},
            ]}]},
            "taxonomies": [{"name": "CWE", "guid": "t", "taxa": [{"id": "416"}, {"id": "20"}]}],
            "invocations": [{"ruleConfigurationOverrides": [{
                "descriptor": {"index": 1, "toolComponent": {"index": 0}},
                "configuration": {"level": "error"},
            }]}],
            "results": [
                {"rule": {"guid": "A", "toolComponent": {"guid": "X"}}},
                {"ruleId": "a/md5", "rule": {"toolComponent": {"index": 0}}},
                {"ruleId": "b", "rule": {"toolComponent": {"index": 0}}},
                {"ruleId": "b", "rule": {"toolComponent": {"index": 0}},
                 "provenance": {"invocationIndex": -1}},
                {"ruleId": "b", "kind": "review"},
            ],
        }));
        let levels: Vec<_> = found.iter().map(|finding| &*finding.level).collect();
        assert_eq!(levels, ["note", "note", "error", "note", "none"]);
        assert_eq!((&*found[0].rule, &found[1].cwes[..]), ("a", &[416][..]));
    }
}
