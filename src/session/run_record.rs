//! What a stored run keeps beside its report, so that it can be compared with other runs and
//! scored against other lines when its program is gone.

use std::collections::HashSet;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::exploration::Exploration;
use super::provenance::Provenance;
use super::target::TargetFacts;
use super::{Explanation, Session};
use crate::methods::external::ReleaseStamp;
use crate::methods::rank::{FunctionSpan, StoredRanking, StoredSpans};
use crate::program::{Program, SourceLine};

/// The contents of `analysis.json`.
#[derive(Serialize, Deserialize)]
pub struct RunRecord {
    /// The id of the benchmark target, if the program is one.
    pub target: Option<String>,
    #[serde(flatten)]
    pub facts: TargetFacts,
    /// The name of the crashing input, if it is one of the target's.
    pub seed: Option<String>,
    /// The limit in seconds under which the corpus was made.
    pub time_limit: Option<u64>,
    pub fe_release: Option<ReleaseStamp>,
    /// The time at which the ranking was finished, in milliseconds since 1970.
    pub finished_ms: u64,
    /// The provenance of the ranking, which differs from that of a corpus that was loaded.
    pub provenance: Option<Provenance>,
    /// The ranking with its repeated lines, and without its reasons.
    pub ranking: StoredRanking,
    /// The spans of the functions that are ranked or on the stack.
    pub functions: StoredSpans,
}

impl RunRecord {
    pub fn new(session: &Session, exploration: &Exploration, explanation: &Explanation) -> Self {
        let (target, origin) = (session.target.as_ref(), exploration.origin.as_ref());
        let id = target.map(|target| target.id.clone());
        let seed_of_corpus = origin.filter(|origin| origin.target == id);
        let ranked = (explanation.ranking.suspects.iter())
            .flat_map(|suspect| std::iter::once(&suspect.line).chain(&suspect.inlined_at));
        let named = Vec::from_iter(ranked.chain(explanation.crash.users_frames()));
        let spans = spans_in_files_of(session.subject.program(), &named);
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self {
            seed: (session.seed_name.clone()).or_else(|| seed_of_corpus?.seed.clone()),
            target: id,
            facts: (target.map(|target| target.facts.clone())).unwrap_or_default(),
            time_limit: origin.map_or(session.time_asked, |origin| origin.time_limit),
            fe_release: session.extraction().stamp(),
            finished_ms: now.as_millis() as u64,
            provenance: session.provenance.clone(),
            ranking: StoredRanking::pack(&explanation.ranking.without_reasons()),
            functions: StoredSpans::pack(&spans, named),
        }
    }
}

/// Finds the spans of the functions in the files of `lines`. Looking up every instruction of a
/// large program would take seconds, so a block is skipped if it starts in another file.
fn spans_in_files_of(program: &Program, lines: &[&SourceLine]) -> Vec<FunctionSpan> {
    let files: HashSet<_> = lines.iter().map(|line| &line.file).collect();
    let blocks = program.blocks().iter().filter(|block| {
        let mut known = block.instructions.iter().map(|&at| program.frames(at));
        let first = known.find(|frames| !frames.is_empty());
        first.is_some_and(|frames| frames.iter().any(|line| files.contains(&line.file)))
    });
    let instructions = blocks.flat_map(|block| &block.instructions);
    FunctionSpan::among(instructions.flat_map(|&address| program.frames(address)))
}
