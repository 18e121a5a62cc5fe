//! The table of features from which the weights are fitted. It is JSON, compressed with gzip, and
//! holds only numbers, the names of projects and of kinds of crash, and the ids of bugs.
//!
//! A crash executes thousands of lines. The table keeps those that were forced, and those that rank
//! high under the built-in weights or under any of a range of others. The choice never looks at the
//! accepted lines, and a bug that loses them all is a miss. Far down a ranking the dropped rivals
//! would improve a rank, so a rank past [`EXACT_RANKS`] counts as a miss too.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{Read, Write};
use std::path::Path;

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use super::measurement::{CAUSAL, STACK, StoredMeasurement};
use super::summary::BugFacts;
use crate::base::disk::{self, IoContext};
use crate::base::{stored, text};
use crate::bench::Error;
use crate::bench::target::parse_truth;
use crate::methods::corpus::Tally;
use crate::methods::extract::causal::confidence::{self, PerSign};
use crate::methods::extract::causal::{CrashCosts, Features, TERMS, WEIGHTS, Weights};
use crate::methods::rank::GroundTruth;

/// The table is meant to give every rank up to this one exactly.
pub const EXACT_RANKS: usize = 50;
/// The number of top lines that are kept under each set of weights.
const KEPT_LINES: usize = EXACT_RANKS + 10;

#[derive(Serialize, Deserialize)]
pub struct FeatureTable {
    pub bugs: Vec<TableBug>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct TableBug {
    pub facts: BugFacts,
    pub stack_rank: Option<usize>,
    /// Causal's rank when the bug was measured, which holds for any weights if there are no `lines`.
    pub measured_rank: Option<usize>,
    /// This is `None` if the analysis failed, or fell back on the call stack.
    pub lines: Option<LabelledLines>,
}

/// The features of a crash without its sources, and what scoring needs to know of those.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct LabelledLines {
    pub features: Features,
    /// The indices of the accepted lines.
    pub accepted: BTreeSet<usize>,
    /// The index of each line that repeats an earlier one's file and number, with that one's index.
    /// The instances of a template do so, and a ranking lists them once.
    pub repeats: Vec<(usize, usize)>,
}

/// The place of the first accepted line under some weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableRank {
    pub rank: Option<usize>,
    /// Whether the rank is certain. It is not if these weights would force a line that was not
    /// forced when the bug was measured, and that line ranks no lower than the accepted one.
    pub is_certain: bool,
    /// The signs from which the confidence is estimated.
    pub signs: Option<PerSign>,
}

impl LabelledLines {
    /// Labels the lines of `features` whose indices are in `kept`.
    pub fn new(features: &Features, truth: &GroundTruth, kept: &BTreeSet<usize>) -> Self {
        let (mut accepted, mut repeats, mut firsts) = (BTreeSet::new(), Vec::new(), HashMap::new());
        for (index, source) in kept.iter().map(|&old| &features.sources[old]).enumerate() {
            accepted.extend(truth.accepts(source).then_some(index));
            let first = *firsts.entry((&source.file, source.line)).or_insert(index);
            repeats.extend((first != index).then_some((index, first)));
        }
        let features = Features {
            lines: Vec::from_iter(kept.iter().map(|&old| features.lines[old].clone())),
            sources: Vec::new(),
            ..*features
        };
        Self {
            features,
            accepted,
            repeats,
        }
    }

    /// Ranks the lines as Causal would with these weights, which also decide what is forced.
    pub fn rank(&self, weights: &Weights) -> TableRank {
        let (stored, mut features) = (&self.features.lines, self.features.clone());
        (features.lines.iter_mut()).for_each(|line| line.forced_runs.clear());
        let mut unknown = HashSet::new();
        for index in weights.lines_to_force(&features) {
            features.lines[index].forced_runs = stored[index].forced_runs.clone();
            unknown.extend((!stored[index].is_chosen_for_forcing).then_some(index));
        }
        let repeats: HashMap<usize, usize> = self.repeats.iter().copied().collect();
        let (mut listed, mut is_certain) = (HashSet::new(), true);
        let ranked = weights.rank(&features);
        let signs = confidence::signs(&features, &ranked);
        for line in ranked {
            listed.insert(*repeats.get(&line.index).unwrap_or(&line.index));
            is_certain &= !unknown.contains(&line.index);
            if self.accepted.contains(&line.index) {
                let rank = Some(listed.len());
                return TableRank {
                    rank,
                    is_certain,
                    signs,
                };
            }
        }
        TableRank {
            rank: None,
            is_certain: true,
            signs,
        }
    }

    /// Returns whether the numbers are ones that a measurement could have given.
    fn is_valid(&self) -> bool {
        let Features { runs, lines, .. } = &self.features;
        let is_part =
            |tally: Tally| tally.crashing <= runs.crashing && tally.passing <= runs.passing;
        lines.iter().all(|line| {
            let tallies = [
                line.held,
                line.held_near,
                line.reached,
                line.function.entered,
            ];
            tallies.into_iter().all(is_part)
                && line.held_near.passing <= self.features.near_passing
                && line.forced_runs.iter().all(|run| run.work_kept <= 100)
                && line.distance.is_none_or(|steps| steps >= 0.0)
        })
    }
}

/// Returns the indices of the lines that the table keeps.
pub fn lines_that_matter(features: &Features) -> BTreeSet<usize> {
    let built_in = WEIGHTS.terms;
    let mut trials = vec![built_in];
    trials.extend([0.3, 2.0].map(|scale| built_in.map(|weight| weight * scale)));
    for term in 0..TERMS.len() {
        // The constant lets a new term, whose weight is still 0, bring its lines in.
        for weight in [0.0, 0.3 * built_in[term], 2.0 * built_in[term] + 0.5] {
            let mut changed = built_in;
            changed[term] = weight;
            trials.push(changed);
        }
    }
    let costs = CrashCosts::new(features);
    let top = (trials.iter()).flat_map(|terms| costs.rank(terms).into_iter().take(KEPT_LINES));
    let forced =
        (0..features.lines.len()).filter(|&index| features.lines[index].is_chosen_for_forcing);
    top.map(|line| line.index).chain(forced).collect()
}

impl TableBug {
    /// Reads a measured bug, with the lines that `choose` returns the indices of.
    pub fn new(
        stored: &StoredMeasurement,
        choose: fn(&Features) -> BTreeSet<usize>,
    ) -> Result<Self, Error> {
        let measurement = &stored.measurement;
        let truth = parse_truth(&measurement.bug.id, &measurement.accepted_lines)?;
        let label = |features| LabelledLines::new(&features, &truth, &choose(&features));
        Ok(Self {
            facts: BugFacts::new(measurement),
            stack_rank: measurement.metrics(STACK).loc_uniq,
            measured_rank: measurement.metrics(CAUSAL).loc_uniq,
            lines: stored.features()?.map(label),
        })
    }

    pub fn exact_rank(&self, weights: &Weights) -> Option<usize> {
        self.rank(weights).rank.filter(|&rank| rank <= EXACT_RANKS)
    }

    pub fn rank(&self, weights: &Weights) -> TableRank {
        let measured = TableRank {
            rank: self.measured_rank,
            is_certain: true,
            signs: None,
        };
        (self.lines.as_ref()).map_or(measured, |lines| lines.rank(weights))
    }
}

impl FeatureTable {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let invalid = |cause: &dyn ToString| Error::InvalidTable(path.into(), cause.to_string());
        let packed = text::read_bytes(path, text::GENERATED_MIB).io_context("read", path)?;
        let mut json = String::new();
        let mut unpacked = GzDecoder::new(&packed[..]).take(text::GENERATED_MIB << 20);
        (unpacked.read_to_string(&mut json)).map_err(|cause| invalid(&cause))?;
        let schema = text::json::schema(&json).map_err(|cause| invalid(&cause))?;
        if schema > stored::SCHEMA {
            return Err(disk::Error::TooNew(path.to_owned(), schema).into());
        }
        let table: Self = text::json::parse(&json).map_err(|cause| invalid(&cause))?;
        let is_invalid =
            |bug: &&TableBug| bug.lines.as_ref().is_some_and(|lines| !lines.is_valid());
        match table.bugs.iter().find(is_invalid) {
            Some(bug) => Err(invalid(&format!(
                "the counts of {} do not add up",
                bug.facts.identity.id
            ))),
            None => Ok(table),
        }
    }

    /// Writes the table, and returns its size in bytes.
    pub fn write(&self, path: &Path) -> Result<usize, Error> {
        let mut packer = GzEncoder::new(Vec::new(), Compression::best());
        let written = packer.write_all(stored::to_compact_json(self).as_bytes());
        let packed = (written.and_then(|()| packer.finish())).io_context("compress", path)?;
        disk::write_atomically(path, &packed)?;
        Ok(packed.len())
    }
}
