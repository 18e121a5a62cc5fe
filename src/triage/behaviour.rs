//! What passing inputs do, kept so that a repaired program can be compared with it.
//!
//! The run folder keeps results and not the program: by the time of the check that has usually
//! been rebuilt in place, and a folder from someone else should not bring code to run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::bench::exploration::BEHAVIOUR;
use crate::bench::provenance::sha256;
use crate::bench::stored;
use crate::corpus::{Corpus, Label};
use crate::disk;
use crate::exec::{self, Outcome, PlainRun, Subject};
use crate::pool::{Deadline, Pool};

pub const MOST_INPUTS: usize = 1000;
/// Recording takes what is left of an analysis's time, within these bounds.
const TIME_BOUNDS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
/// How much of a stream is kept as text, to show how it changed.
const KEPT_BYTES: usize = 600;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behaviour {
    pub status: i32,
    pub stdout: Output,
    pub stderr: Output,
}

/// A stream, with the paths that differ from run to run masked and odd bytes escaped.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Output {
    pub sha256: String,
    pub start: String,
}

/// By the SHA-256 of each input.
#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    pub inputs: BTreeMap<String, Behaviour>,
}

impl Behaviour {
    /// `None` unless the run passed.
    pub fn of(run: &PlainRun) -> Option<Self> {
        let Outcome::Pass(status) = run.outcome else {
            return None;
        };
        Some(Self {
            status,
            stdout: Output::of(&run.stdout, run),
            stderr: Output::of(&run.stderr, run),
        })
    }
}

impl Output {
    fn of(stream: &[u8], run: &PlainRun) -> Self {
        let escaped = |path: &Path| path.as_os_str().as_bytes().escape_ascii().to_string();
        let (program, folder) = (escaped(&run.program), escaped(&run.folder));
        // As err(3) and many others begin a message.
        let name = escaped(run.program.file_name().unwrap_or_default().as_ref()) + ":";
        let mask = |line: &[u8]| {
            let line = line.escape_ascii().to_string();
            let line = line.replace(&program, "PROGRAM").replace(&folder, ".");
            line.strip_prefix(&name)
                .map_or(line.clone(), |rest| format!("PROGRAM:{rest}"))
        };
        let lines: Vec<String> = stream.split(|&byte| byte == b'\n').map(mask).collect();
        let text = lines.join("\n");
        Self {
            sha256: sha256(text.as_bytes()),
            start: text[..text.len().min(KEPT_BYTES)].to_owned(),
        }
    }

    /// The first lines in which the two differ, if that is within the text kept.
    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<(&'a str, &'a str)> {
        let lines = |it: &'a Self| it.start.split('\n').map(Some).chain([None]);
        let (own, others) = lines(self).zip(lines(other)).find(|(a, b)| a != b)?;
        Some((own.unwrap_or_default(), others.unwrap_or_default()))
    }
}

impl Baseline {
    /// Runs as many of `inputs` as there is time for, spread over the whole list.
    pub fn record(
        inputs: &[&[u8]],
        jobs: usize,
        deadline: Deadline,
        run: impl Fn(&[u8]) -> Result<PlainRun, exec::Error> + Sync,
    ) -> Result<Self, Error> {
        let mut order: Vec<usize> = (0..inputs.len()).collect();
        order.sort_by_key(|index| index.reverse_bits());
        order.truncate(MOST_INPUTS);
        let observe = |&index: &usize| Ok(Behaviour::of(&run(inputs[index])?));
        let seen = Pool::new("Recording output", &order, deadline).on_threads(jobs, observe)?;
        let entry = |(&index, seen): (&usize, Option<_>)| Some((sha256(inputs[index]), seen?));
        let inputs = seen.into_iter().filter_map(entry).collect();
        Ok(Self { inputs })
    }

    /// Records the passing inputs of a corpus in the folder where that has been saved.
    pub fn keep(
        subject: &Subject,
        corpus: &Corpus,
        folder: &Path,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let passing = corpus.entries().iter().filter(|it| it.label == Label::Pass);
        let passing: Vec<&[u8]> = passing.map(|it| &*it.bytes).collect();
        let [shortest, longest] = TIME_BOUNDS;
        let deadline = Deadline::after(deadline.left().map(|it| it.clamp(shortest, longest)));
        let jobs = subject.options().jobs;
        let baseline = Self::record(&passing, jobs, deadline, |it| subject.run_plain(it))?;
        let json = stored::to_json(&baseline);
        Ok(disk::write_atomically(&folder.join(BEHAVIOUR), &json)?)
    }

    /// Empty if the folder has none.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(BEHAVIOUR);
        match path.exists() {
            true => Ok(stored::read(&path)?),
            false => Ok(Self::default()),
        }
    }
}
