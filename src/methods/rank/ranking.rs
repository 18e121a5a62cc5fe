//! Defines the ranked list of suspect lines that every extraction returns.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use super::evidence::{Condition, Evidence, Factors, LineRole};
use crate::failure::FailureKind;
use crate::program::{Address, Program, SourceLine};

/// The limit on a line's reasons. A line has many instructions, whose reasons soon repeat.
const REASONS_PER_LINE: usize = 3;

/// One suspect instruction, as its source line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub line: SourceLine,
    /// The calls through which the line was inlined, innermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inlined_at: Vec<SourceLine>,
    pub score: f64,
    /// The reasons for suspecting the line, in plain words.
    pub why: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Condition>,
    /// The lines by which this one leads to the fault, from itself to the fault.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub chain: Vec<LineRole>,
    /// Whether an external method named only the function. `line` is then its first line.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub whole_function: bool,
    /// Whether the line has changed since the revision of `--since`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changed: bool,
    /// Causal's factors. The score is the square root of their product, relative to rank 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub factors: Option<Factors>,
    /// The keys and values that an external method reports for this line, in the order given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(String, String)>,
    /// The key of each field that holds Graphviz text, and that graph as SVG. The text comes
    /// from the method, so an HTML report must embed it as an image, never inline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pictures: Vec<(String, String)>,
}

impl Suspect {
    pub fn new(line: SourceLine, score: f64, why: String) -> Self {
        Self {
            line,
            inlined_at: Vec::new(),
            score,
            why: vec![why],
            condition: None,
            chain: Vec::new(),
            whole_function: false,
            changed: false,
            factors: None,
            fields: Vec::new(),
            pictures: Vec::new(),
        }
    }

    /// Returns a suspect that has no reasons.
    pub fn bare(line: SourceLine, score: f64) -> Self {
        Self {
            why: Vec::new(),
            ..Self::new(line, score, String::new())
        }
    }

    /// Returns the suspect for an instruction, or `None` if that has no line in the user's code.
    pub fn at(program: &Program, address: Address, score: f64, why: String) -> Option<Self> {
        let line = program.line(address)?;
        let frames = program.frames(address).into_iter();
        Some(Self {
            inlined_at: frames.skip_while(|frame| *frame != line).skip(1).collect(),
            ..Self::new(line, score, why)
        })
    }
}

/// A list of suspects, the likeliest first. A line may appear more than once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranking {
    pub suspects: Vec<Suspect>,
    #[serde(default)]
    pub evidence: Evidence,
}

impl Ranking {
    /// Ranks each of `lines` at its first occurrence, with the score 1/rank and no reasons.
    pub fn from_lines<'a>(lines: impl IntoIterator<Item = &'a SourceLine>) -> Self {
        let mut seen = HashSet::new();
        let distinct = (lines.into_iter()).filter(|line| seen.insert((&line.file, line.line)));
        let suspect = |(line, rank)| Suspect::bare(SourceLine::clone(line), 1.0 / f64::from(rank));
        distinct.zip(1u32..).map(suspect).collect()
    }

    /// Adapts all sentences, which methods write about a crash, to a failure of this `kind`.
    pub fn reword(&mut self, kind: &FailureKind) {
        for suspect in self.suspects.iter_mut().filter(|_| !kind.is_crash()) {
            let roles = suspect.chain.iter_mut().map(|step| &mut step.role);
            (suspect.why.iter_mut().chain(roles))
                .for_each(|sentence| *sentence = kind.reword(sentence));
        }
    }

    /// Returns a copy with only what the metrics need.
    pub fn without_reasons(&self) -> Self {
        let bare = |suspect: &Suspect| Suspect {
            whole_function: suspect.whole_function,
            ..Suspect::bare(suspect.line.clone(), suspect.score)
        };
        self.suspects.iter().map(bare).collect()
    }

    /// Returns one entry for each source line, with the position and score of its best suspect and
    /// the first few distinct reasons of all its suspects.
    pub fn lines(&self) -> Vec<Suspect> {
        let mut lines: Vec<Suspect> = Vec::new();
        let mut positions = HashMap::new();
        for suspect in &self.suspects {
            let function = suspect.whole_function.then_some(&suspect.line.function);
            let key = (&suspect.line.file, suspect.line.line, function);
            let position = *positions.entry(key).or_insert_with(|| {
                lines.push(suspect.clone());
                lines.len() - 1
            });
            let reasons = &mut lines[position].why;
            for reason in &suspect.why {
                if reasons.len() < REASONS_PER_LINE && !reasons.contains(reason) {
                    reasons.push(reason.clone());
                }
            }
        }
        lines
    }
}

impl FromIterator<Suspect> for Ranking {
    fn from_iter<I: IntoIterator<Item = Suspect>>(suspects: I) -> Self {
        let (suspects, evidence) = (Vec::from_iter(suspects), Evidence::default());
        Self { suspects, evidence }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn suspect(file: &str, line: u32, function: &str, score: f64) -> Suspect {
        let line = SourceLine {
            file: file.into(),
            line,
            function: function.into(),
        };
        Suspect::new(line, score, format!("scored {score}"))
    }

    #[test]
    fn a_line_keeps_its_best_place_and_gathers_distinct_reasons() {
        let ranking = Ranking::from_iter([
            suspect("x/a.c", 1, "f", 0.9),
            suspect("y/a.c", 1, "g", 0.8),
            suspect("x/a.c", 1, "f", 0.7),
            suspect("x/a.c", 1, "f", 0.7),
        ]);
        let lines = ranking.lines();
        let scores: Vec<f64> = lines.iter().map(|line| line.score).collect();
        assert_eq!(scores, [0.9, 0.8]);
        assert_eq!(lines[0].why, ["scored 0.9", "scored 0.7"]);
    }
}
