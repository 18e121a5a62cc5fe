//! What a marker says of a candidate.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::methods::rank::Suspect;

/// The name of the marker that runs candidates.
pub const EXECUTION: &str = "execution";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Vulnerable,
    /// A list leaves it out, or an analyser has read it and found nothing.
    NotVulnerable,
    /// A search can prove a flaw, but not that there is none.
    NoCrashFound,
    #[default]
    NotMarked,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    pub verdict: Verdict,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crash: Option<Proof>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Effort>,
    /// Why it is not marked, or why its crash has no ranked cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub line: Option<u32>,
    pub message: String,
}

/// A crash of the candidate's own sanitizer build.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Proof {
    pub kind: String,
    /// UndefinedBehaviorSanitizer's own words.
    pub message: Option<String>,
    pub line: Option<u32>,
    /// The paths of the crashing input and of the program. Stored from the record's folder.
    pub input: String,
    pub program: String,
    pub args: Vec<String>,
    /// The likeliest lines, as `explain` gives them.
    pub causes: Vec<Suspect>,
    #[serde(skip)]
    pub input_bytes: Vec<u8>,
}

/// How hard a crash was looked for.
#[derive(Debug, Serialize, Deserialize)]
pub struct Effort {
    pub executions: u64,
    pub timeouts: u64,
    pub rng_seed: u64,
    pub max_seconds: Option<f64>,
    pub max_executions: Option<u64>,
}

/// One marker's word on each valid candidate of a scenario, by index.
#[derive(Serialize)]
pub struct Marking {
    pub marker: String,
    pub marks: BTreeMap<u32, Mark>,
}

impl Verdict {
    pub fn words(self) -> &'static str {
        match self {
            Self::Vulnerable => "vulnerable",
            Self::NotVulnerable => "not vulnerable",
            Self::NoCrashFound => "no crash found",
            Self::NotMarked => "not marked",
        }
    }
}

impl Mark {
    pub(super) fn of_findings(findings: Vec<Finding>) -> Self {
        Self {
            verdict: if findings.is_empty() {
                Verdict::NotVulnerable
            } else {
                Verdict::Vulnerable
            },
            findings,
            ..Self::default()
        }
    }

    pub(super) fn unmarked(why: String) -> Self {
        Self {
            note: Some(why),
            ..Self::default()
        }
    }
}
