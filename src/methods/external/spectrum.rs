//! Measures what the inputs execute, for a runner that has no tracer of its own: the *spectrum*,
//! which sums up all runs, and the coverage of each run. Both come from the code that serves the
//! built-in methods, so a runner can give exactly their rankings.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use serde::Serialize;

use super::Error;
use crate::base::disk::{self, IoContext, IoError};
use crate::base::stored;
use crate::base::sync::{into_inner, lock};
use crate::engine::exec::{self, Subject};
use crate::engine::probe::Probes;
use crate::methods::MethodContext;
use crate::methods::corpus::{self, Corpus, Label, Tally};
use crate::methods::extract::{self, BlockLines, Replay, VisitedBlock};
use crate::program::SourceLine;

/// The share of the time left that one pass over the corpus may take.
const PASS_SHARE: f64 = 0.5;
/// The limit on all the files of single runs together.
const MAX_COVERAGE_GIB: usize = 1;

#[derive(Serialize)]
struct Spectrum<'a> {
    #[serde(flatten)]
    runs: Tally,
    crash: SpectrumCrash,
    lines: Vec<SpectrumLine<'a>>,
    blocks: Vec<SpectrumBlock>,
    seed_order: Vec<extract::SeedLine>,
}

#[derive(Serialize)]
struct SpectrumCrash {
    kind: String,
    stack: Vec<SourceLine>,
}

#[derive(Serialize)]
struct SpectrumLine<'a> {
    #[serde(flatten)]
    line: &'a SourceLine,
    #[serde(flatten)]
    runs: Tally,
}

#[derive(Serialize)]
struct SpectrumBlock {
    id: usize,
    /// The block's lines, as indices in [`Spectrum::lines`].
    lines: Vec<usize>,
    #[serde(flatten)]
    runs: Tally,
}

/// The file of one run.
#[derive(Serialize)]
struct RunCoverage<'a> {
    input: &'a str,
    crashes: bool,
    path: String,
    blocks: &'a [VisitedBlock],
}

/// Writes the spectrum to the file `spectrum`, and a file for each run in the folder `coverage`.
pub fn write(
    subject: &Subject,
    corpus: &Corpus,
    context: MethodContext<'_>,
    spectrum: &Path,
    coverage: Option<&Path>,
) -> Result<(), Error> {
    let replay = Replay::new("spectrum", subject, corpus, context);
    let write_all = || -> Result<(), Error> {
        let named = coverage.map(|folder| write_coverage(&replay, folder));
        let json = measure(&replay, named.transpose()?.unwrap_or_default())?;
        Ok(fs::write(spectrum, json).io_context("write", spectrum)?)
    };
    write_all()?;
    if subject.take_unreliable_since().is_some() {
        // The snapshot executor gave wrong results, so the fork server repeats the runs.
        write_all()?;
    }
    match subject.monitor().is_cancelled() {
        true => Err(exec::Error::Interrupted.into()),
        false => Ok(()),
    }
}

/// Returns the spectrum as JSON. It lists the blocks of `listed`, and all that a run entered.
fn measure(replay: &Replay<'_>, mut listed: BTreeSet<usize>) -> Result<String, exec::Error> {
    let (program, crash) = (replay.subject.program(), replay.subject.crash());
    let (code, seed_order) = (BlockLines::new(program), extract::seed_order(replay)?);
    let zeros = |count| vec![Tally::default(); count];
    let new_counts = || (zeros(code.by_block.len()), zeros(code.lines.len()));
    let pass = replay.within_share(PASS_SHARE);
    let (counts, runs) = pass.observe(
        &Probes::Blocks,
        new_counts,
        |(blocks, lines), label, run| {
            let (entered, one) = (code.entered(run.counters()), Tally::one(label));
            (code.in_any(&entered).into_iter()).for_each(|line| lines[line] += one);
            entered.into_iter().for_each(|block| blocks[block] += one);
        },
    )?;
    warn_if_late(&pass);
    let block_runs = |id: usize| -> Tally { counts.iter().map(|(blocks, _)| blocks[id]).sum() };
    listed.extend((0..code.by_block.len()).filter(|&id| block_runs(id).total() > 0));
    listed.extend(seed_order.iter().map(|executed| executed.block));
    let blocks = Vec::from_iter(listed);
    let lines = code.in_any(&blocks);
    let line = |&index: &usize| SpectrumLine {
        line: &code.lines[index],
        runs: counts.iter().map(|(_, lines)| lines[index]).sum(),
    };
    let position = |index: &usize| lines.partition_point(|other| other < index);
    let block = |id: usize| SpectrumBlock {
        id,
        lines: code.by_block[id].iter().map(position).collect(),
        runs: block_runs(id),
    };
    Ok(stored::to_compact_json(&Spectrum {
        runs,
        crash: SpectrumCrash {
            kind: crash.kind.to_string(),
            stack: crash.lines(program).collect(),
        },
        lines: lines.iter().map(line).collect(),
        blocks: blocks.into_iter().map(block).collect(),
        seed_order,
    }))
}

/// What has been written to the folder of single runs.
#[derive(Default)]
struct CoverageWritten {
    blocks: BTreeSet<usize>,
    bytes: usize,
    failure: Option<IoError>,
}

/// Writes a file for each run, and returns the ids of the blocks that the files name.
fn write_coverage(replay: &Replay<'_>, folder: &Path) -> Result<BTreeSet<usize>, Error> {
    disk::remove(folder)?;
    disk::create_folder(folder)?;
    let (pass, written) = (
        replay.within_share(PASS_SHARE),
        Mutex::<CoverageWritten>::default(),
    );
    extract::observe_visits(&pass, |run| {
        let input = corpus::file_name(run.input, &replay.corpus.entries()[run.input]);
        let json = stored::to_compact_json(&RunCoverage {
            input: &input,
            crashes: run.label == Label::Crash,
            path: format!("{:016x}", run.path),
            blocks: &run.blocks,
        });
        let mut written = lock(&written);
        written.bytes += json.len();
        if written.bytes <= MAX_COVERAGE_GIB << 30 && written.failure.is_none() {
            let path = folder.join(input + ".json");
            written.failure = fs::write(&path, json).io_context("write", &path).err();
            (written.blocks).extend(run.blocks.iter().map(|visits| visits.block as usize));
        }
    })?;
    warn_if_late(&pass);
    let written = into_inner(written);
    if written.bytes > MAX_COVERAGE_GIB << 30 {
        replay.subject.monitor().warn(&format!(
            "the coverage of single runs leaves out some inputs, as it has reached its limit of \
             {MAX_COVERAGE_GIB} GiB; use a smaller corpus"
        ));
    }
    match written.failure {
        Some(failure) => Err(failure.into()),
        None => Ok(written.blocks),
    }
}

fn warn_if_late(pass: &Replay<'_>) {
    let monitor = pass.subject.monitor();
    if pass.is_late() && !monitor.is_cancelled() {
        monitor.warn("the spectrum leaves out some inputs for want of time; raise --time");
    }
}
