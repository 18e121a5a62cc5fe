//! Recognises a triage's groups in an earlier one, by fingerprints that have no line numbers.

use std::collections::BTreeSet;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::caller;
use super::sources::Sources;
use crate::base::digest::sha256;
use crate::base::{stored, text};
use crate::session::CrashSummary;
use crate::triage::LAYOUT;

const DIGITS: usize = 16;

/// The fingerprints of the failures that are known.
pub struct Baseline(BTreeSet<String>);

#[derive(Deserialize)]
struct StoredTriage {
    groups: Vec<StoredGroup>,
}

#[derive(Deserialize)]
struct StoredGroup {
    #[serde(default)]
    fingerprints: Vec<String>,
}

impl Baseline {
    /// Reads the JSON of a triage, or its folder. An empty file stands for no known failure.
    pub fn read(path: &Path) -> Result<Self, String> {
        const ADVICE: &str = "make one with `triage --format json --brief`, or give an empty file";
        let file = if path.is_dir() {
            &path.join(LAYOUT.marker)
        } else {
            path
        };
        let shown = file.display();
        let contents = text::read(file, text::GENERATED_MIB);
        let contents = contents
            .map_err(|error| format!("cannot read the baseline {shown}: {error}; {ADVICE}"))?;
        if contents.trim().is_empty() {
            return Ok(Self(BTreeSet::new()));
        }
        let triage: Result<StoredTriage, _> = stored::read(file);
        let groups = triage
            .map_err(|error| format!("{error}; as a baseline, {ADVICE}"))?
            .groups;
        if groups.iter().any(|group| group.fingerprints.is_empty()) {
            return Err(format!(
                "the baseline {shown} has no fingerprints; {ADVICE}"
            ));
        }
        Ok(Self(
            groups
                .into_iter()
                .flat_map(|group| group.fingerprints)
                .collect(),
        ))
    }

    /// Returns whether a group is known. Its crashes have one cause, so any of them shows that.
    pub fn knows(&self, fingerprints: &[String]) -> bool {
        fingerprints.iter().any(|own| self.0.contains(own))
    }
}

/// Returns a hash of a failure's kind, its file's name, its function, the text of its line and the
/// function that called it. It survives moved lines, another indentation and another checkout.
pub fn fingerprint(crash: &CrashSummary, sources: &Sources) -> String {
    let place = crash.place();
    let file = place
        .as_ref()
        .and_then(|place| place.file.rsplit('/').next());
    let text = place.as_ref().and_then(|place| sources.line_text(place));
    let text = text.map(|text| String::from_iter(text.split_whitespace()));
    // The frames of an exhausted stack are whatever happened to be running.
    let is_recursion = crash.kind == crate::failure::FailureKind::StackOverflow;
    let others = crash
        .races_with
        .first()
        .or(caller(crash).filter(|_| !is_recursion));
    let parts = json!([
        crash.kind,
        file,
        crash.function,
        text,
        others.map(|line| &line.function)
    ]);
    sha256(parts.to_string().as_bytes())[..DIGITS].to_owned()
}
