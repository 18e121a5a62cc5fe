//! The marks that markers give to candidates, as they are stored and reported.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::methods::rank::Suspect;

/// The name of the marker that runs candidates.
pub const EXECUTION: &str = "execution";

/// What a marker concludes, from the strongest claim to the weakest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MarkVerdict {
    Vulnerable,
    /// A list of vulnerable files omits the candidate, or an analyser has found nothing in it.
    NotVulnerable,
    /// A search found no crash, which does not prove that there is no flaw.
    NoCrashFound,
    #[default]
    NotMarked,
}

/// One marker's verdict on one candidate, with its evidence.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    pub verdict: MarkVerdict,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<AnalyserFinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crash: Option<CrashProof>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<SearchEffort>,
    /// Why it is not marked, or why its crash has no ranked cause.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AnalyserFinding {
    pub rule: String,
    pub line: Option<u32>,
    pub message: String,
}

/// A crash of the candidate, built with sanitizers.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CrashProof {
    pub kind: String,
    /// UndefinedBehaviorSanitizer's own message.
    pub message: Option<String>,
    pub line: Option<u32>,
    /// The path of the crashing input. It is stored relative to the mark's folder, as `program` is.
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
pub struct SearchEffort {
    pub executions: u64,
    pub timeouts: u64,
    pub rng_seed: u64,
    pub max_seconds: Option<f64>,
    pub max_executions: Option<u64>,
}

/// One marker's marks for the valid candidates of a scenario, by index.
#[derive(Serialize)]
pub struct Marking {
    pub marker: String,
    pub marks: BTreeMap<u32, Mark>,
}

impl MarkVerdict {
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
    /// Returns `Vulnerable` for `Some`, else `NotVulnerable`. A list of vulnerable files gives no
    /// findings, so an empty `Some` counts too.
    pub(super) fn from_flagged(findings: Option<Vec<AnalyserFinding>>) -> Self {
        Self {
            verdict: match findings {
                Some(_) => MarkVerdict::Vulnerable,
                None => MarkVerdict::NotVulnerable,
            },
            findings: findings.unwrap_or_default(),
            ..Self::default()
        }
    }

    pub(super) fn from_findings(findings: Vec<AnalyserFinding>) -> Self {
        Self::from_flagged((!findings.is_empty()).then_some(findings))
    }

    pub(super) fn unmarked(why: impl Into<String>) -> Self {
        Self {
            note: Some(why.into()),
            ..Self::default()
        }
    }
}
