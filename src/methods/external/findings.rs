//! Reads what a runner found, from MUBench's stream of YAML documents or from a SARIF log.

use std::path::Path;

use serde_json::json;

use super::Error;
use crate::base::text;
use crate::base::yaml::{self, YamlError, YamlNode};
use crate::methods::rank::sarif;

const LINE_KEYS: [&str; 2] = ["startline", "line"];
const PLACE_KEYS: [&str; 4] = ["file", "method", LINE_KEYS[0], LINE_KEYS[1]];

/// One place that a runner suspects, as the runner wrote it.
#[derive(Debug, Default, PartialEq)]
pub struct RunnerFinding {
    pub file: String,
    pub line: Option<u32>,
    pub method: Option<String>,
    /// The other keys that have a value, in the runner's order.
    pub fields: Vec<(String, String)>,
}

impl RunnerFinding {
    /// Returns the value of the first of `keys` that the finding has.
    pub fn field(&self, keys: &[&str]) -> Option<&str> {
        let value =
            |key: &&str| (self.fields.iter()).find(|(name, _)| name.eq_ignore_ascii_case(key));
        keys.iter().find_map(value).map(|(_, text)| text.as_str())
    }
}

/// Reads the maps of a runner's YAML file. A missing file has none, as in MUBench. `what` names one
/// map in messages.
pub fn read_documents(path: &Path, what: &str) -> Result<Vec<YamlNode>, Error> {
    let Ok(file) = path.metadata() else {
        return Ok(Vec::new());
    };
    if !file.is_file() {
        return Err(bad_output(path, "it must be a plain file"));
    }
    let text = text::read(path, yaml::GENERATED_MIB).map_err(|cause| bad_output(path, cause))?;
    let documents = YamlNode::parse_stream(what, &text).map_err(|error| bad_output(path, error))?;
    match documents.iter().find(|document| !document.is_map()) {
        None => Ok(documents),
        Some(other) => {
            let advice =
                "must be `key: value` lines, not a list or plain text; `---` parts documents";
            Err(bad_output(path, other.error(format!("{what} {advice}"))))
        }
    }
}

fn bad_output(path: &Path, why: impl std::fmt::Display) -> Error {
    let name = path.file_name().unwrap_or_default().display();
    Error::BadOutput(format!("its {name} cannot be used: {why}"))
}

pub fn read_yaml(path: &Path) -> Result<Vec<RunnerFinding>, Error> {
    let documents = read_documents(path, "each finding")?;
    let findings: Result<_, YamlError> = documents.iter().map(parse_finding).collect();
    findings.map_err(|error| bad_output(path, error))
}

fn parse_finding(document: &YamlNode) -> Result<RunnerFinding, YamlError> {
    let line = LINE_KEYS.iter().find_map(|key| document.get(key));
    let line = line.map(|node| match text::parse_whole_number::<i32>(node.text()?) {
        // MUBench's runners write -1 for a line that they do not know.
        Some(number) => Ok(u32::try_from(number).ok().filter(|&line| line > 0)),
        None => Err(node.error(format!("`{}` must be a whole number", node.key()))),
    });
    let method = document.get("method").map(trimmed);
    Ok(RunnerFinding {
        file: document.require("file")?.text()?.to_owned(),
        line: line.transpose()?.flatten(),
        method: method.filter(|name| !name.is_empty()),
        fields: extra_fields(document),
    })
}

/// Returns the entries of a finding that have a value and are not among the `PLACE_KEYS`.
pub fn extra_fields(document: &YamlNode) -> Vec<(String, String)> {
    let entries = document.entries().iter();
    let extra = entries.filter(|entry| !PLACE_KEYS.iter().any(|key| entry.has_key(key)));
    extra
        .map(|entry| (entry.key().to_owned(), trimmed(entry)))
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

fn trimmed(value: &YamlNode) -> String {
    value.to_plain_text().trim().to_owned()
}

/// Reads findings from a SARIF log, the most severe level first and otherwise in the log's order.
/// Results with no file are left out.
pub fn read_sarif(path: &Path) -> Result<Vec<RunnerFinding>, Error> {
    if !path.is_file() {
        let why = "it was not written to the path in `target`";
        return Err(bad_output(path, why));
    }
    let text = text::read(path, text::GENERATED_MIB).map_err(|cause| bad_output(path, cause))?;
    let mut results = sarif::parse(&text).map_err(|cause| bad_output(path, cause))?;
    let levels = ["error", "warning", "note"];
    let severity = |level: &str| levels.iter().take_while(|&&known| known != level).count();
    results.sort_by_key(|result| severity(&result.level));
    let finding = |result: sarif::SarifFinding| {
        let cwes: Vec<String> = result.cwes.iter().map(|cwe| format!("CWE-{cwe}")).collect();
        let fields = [
            ("rule", result.rule),
            ("level", result.level),
            ("message", result.message),
            ("cwe", cwes.join(", ")),
        ];
        let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
        Some(RunnerFinding {
            file: result.file?,
            line: result.line,
            method: result.function,
            fields: fields.map(|(key, value)| (key.into(), value)).collect(),
        })
    };
    Ok(results.into_iter().filter_map(finding).collect())
}

/// Writes findings in MUBench's form.
pub fn to_yaml(findings: &[RunnerFinding]) -> String {
    let document = |finding: &RunnerFinding| {
        let mut entries = vec![("file".to_owned(), json!(finding.file))];
        let method = finding.method.as_ref();
        entries.extend(method.map(|name| ("method".into(), json!(name))));
        entries.extend(finding.line.map(|line| (LINE_KEYS[0].into(), json!(line))));
        for (key, text) in &finding.fields {
            entries.push((key.clone(), json!(text)));
        }
        format!("---\n{}", yaml::write_map(&entries))
    };
    findings.iter().map(document).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<RunnerFinding>, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_yaml(file.path())
    }

    #[test]
    fn every_kind_of_value_is_kept_in_order_however_the_file_was_saved() {
        let text = "file: é.c\nz: 1.10\nstartline: 7\nlist: [a, 2]\nmap: {k: .nan}\nnone: ''\n\
                    ---\n---\nfile: b.c\nmethod: f(int)\nstartline: -1\n";
        let found = read(text).unwrap();
        let fields = [("z", "1.10"), ("list", "a\n2"), ("map", "k: .nan")];
        let fields = fields.map(|(key, value)| (key.into(), value.into()));
        assert_eq!(found[0].fields, fields);
        assert_eq!((found[0].line, found[1].line), (Some(7), None));
        assert_eq!(found[1].method.as_deref(), Some("f(int)"));
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(&from_windows).unwrap(), found);
        assert_eq!(read(&to_yaml(&found)).unwrap(), found);
    }

    #[test]
    fn control_characters_are_written_so_that_they_read_back() {
        let found = read(r#"{file: a.c, "k\x7f": "a\x7f\x80\N\uffff b", list: ["", c]}"#).unwrap();
        assert_eq!(found[0].fields[0].1, "a\x7f\u{80}\u{85}\u{ffff} b");
        assert_eq!(read(&to_yaml(&found)).unwrap(), found);
    }

    #[test]
    fn nested_statistics_are_written_so_that_they_read_back() {
        let entries = [
            ("a b", json!({"n": [1, "two\nlines"]})),
            ("<<", json!(0.5)),
            ("z", json!(null)),
        ];
        let entries = entries.map(|(key, value)| (key.to_owned(), value));
        let read = YamlNode::parse("the statistics", &yaml::write_map(&entries)).unwrap();
        let entry = |node: &YamlNode| (node.key().to_owned(), node.to_json());
        assert_eq!(Vec::from_iter(read.entries().iter().map(entry)), entries);
    }

    #[test]
    fn a_long_stream_is_read_whole() {
        let text = "---\nfile: a.c\nstartline: 3\n".repeat(3000);
        assert_eq!(read(&text).unwrap().len(), 3000);
    }

    #[test]
    fn nonsense_is_refused_with_its_line() {
        for (text, phrase) in [
            ("- file: a.c\n", "not a list"),
            ("Segmentation fault\n", "plain text"),
            ("file: a.c\n---\nmethod: f\n", "line 3: each finding needs"),
            ("file: a.c\nstartline: ten\n", "line 2: `startline` must be"),
            ("file: a.c\nfile: b.c\n", "further finding with `---`"),
            ("file: [a.c\n", "not valid YAML"),
        ] {
            let message = read(text).unwrap_err().to_string();
            assert!(message.contains(phrase), "{message}");
        }
    }
}
