//! Records the exit status and output of passing inputs, for `check-fix` to compare with.
//!
//! A saved analysis keeps results and not the program: by the time of the check the program has
//! usually been rebuilt in place, and a folder from someone else should not bring code to run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::check_fix::leaks::LeakRecord;
use super::check_fix::record::CoverageRecord;
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::{disk, stored};
use crate::engine::exec::{self, PlainRun, Subject};
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Label};
use crate::session::exploration::BEHAVIOUR;

const MAX_INPUTS: usize = 1000;
/// The bounds on the time for recording, which takes what is left of an analysis's time.
const TIME_BOUNDS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
/// How much of a stream is kept as text, to show how it changed.
const KEPT_BYTES: usize = 600;
/// This text is in the first line of each report of UndefinedBehaviorSanitizer.
const UBSAN_MARKER: &str = ": runtime error: ";
/// The limit on the further lines of such a report.
const MAX_REPORT_LINES: usize = 300;

/// The exit status and output of one passing run.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Behaviour {
    pub status: i32,
    pub stdout: StreamDigest,
    pub stderr: StreamDigest,
}

/// One output stream, with paths that vary between runs masked and unprintable bytes escaped.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamDigest {
    pub sha256: String,
    /// The first [`KEPT_BYTES`] of the text.
    pub start: String,
}

/// The contents of a saved analysis's `behaviour.json`.
#[derive(Default, Serialize, Deserialize)]
pub struct RecordedBehaviour {
    /// The behaviour of each passing input, by the input's SHA-256.
    pub inputs: BTreeMap<String, Behaviour>,
    /// The code that the inputs ran, which older releases did not record.
    pub coverage: Option<CoverageRecord>,
    #[serde(default)]
    pub leaks: LeakRecord,
}

impl Behaviour {
    /// Runs an input without probes, and returns its behaviour if it passes.
    pub fn observe(subject: &Subject, input: &[u8]) -> Result<Option<Self>, exec::Error> {
        let run = subject.run_plain(input)?;
        let Outcome::Pass(status) = run.outcome else {
            return Ok(None);
        };
        Ok(Some(Self {
            status,
            stdout: StreamDigest::new(&run.stdout, &run),
            stderr: StreamDigest::new(&run.stderr, &run),
        }))
    }

    pub fn differs_from(&self, other: &Self) -> bool {
        self.status != other.status
            || self.stdout.differs_from(&other.stdout)
            || self.stderr.differs_from(&other.stderr)
    }
}

impl StreamDigest {
    fn new(stream: &[u8], run: &PlainRun) -> Self {
        let escaped = |path: &Path| path.as_os_str().as_bytes().escape_ascii().to_string();
        let (program, folder) = (escaped(&run.program), escaped(&run.folder));
        // err(3) and many other functions begin a message with the program's name.
        let name = escaped(run.program.file_name().unwrap_or_default().as_ref()) + ":";
        let mask = |line: &[u8]| {
            let line = line.escape_ascii().to_string();
            let line = line.replace(&program, "PROGRAM").replace(&folder, ".");
            (line.strip_prefix(&name)).map_or(line.clone(), |rest| format!("PROGRAM:{rest}"))
        };
        let lines: Vec<String> = stream.split(|&byte| byte == b'\n').map(mask).collect();
        let text = without_tool_lines(&lines).join("\n");
        let shown = mask_variables(&text);
        Self {
            sha256: sha256(text.as_bytes()),
            start: shown[..shown.len().min(KEPT_BYTES)].to_owned(),
        }
    }

    /// Compares the hashes, unless `self` is from an older release that kept a tool's lines.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.sha256 != other.sha256 && !self.start.split('\n').any(is_from_tool)
    }

    /// Returns the first lines in which the two differ, if those are within the text kept.
    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<(&'a str, &'a str)> {
        let lines = |output: &'a Self| output.start.split('\n').map(Some).chain([None]);
        let (own, others) = lines(self).zip(lines(other)).find(|(a, b)| a != b)?;
        Some((own.unwrap_or_default(), others.unwrap_or_default()))
    }
}

/// Replaces the value of each environment variable, which may be a secret, with `$NAME`. `text` is
/// ASCII, and so is the result.
fn mask_variables(text: &str) -> String {
    /// A shorter value is too like the words and numbers of any output.
    const MIN_VALUE_BYTES: usize = 5;
    /// Each line of each variable's value, with its `$NAME`, the longest first.
    static VALUES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let mut values = Vec::new();
        for (name, value) in std::env::vars_os() {
            let lines = value.as_bytes().split(|&byte| byte == b'\n');
            let name = format!("${}", name.as_bytes().escape_ascii());
            let secret = lines.filter(|line| line.len() >= MIN_VALUE_BYTES);
            values.extend(secret.map(|line| (line.escape_ascii().to_string(), name.clone())));
        }
        values.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        values
    });
    let longest = VALUES.first().map_or(0, |(value, _)| value.len());
    let (mut rest, mut shown) = (&text[..text.len().min(KEPT_BYTES + longest)], String::new());
    let cut = rest.len().saturating_sub(KEPT_BYTES);
    while rest.len() > cut {
        let found = VALUES.iter().find(|(value, _)| rest.starts_with(value));
        let (old, new) = found.map_or((&rest[..1], &rest[..1]), |(value, name)| (value, name));
        shown += new;
        rest = &rest[old.len()..];
    }
    shown
}

/// Returns whether a fuzzer's driver or a sanitizer wrote this line.
fn is_from_tool(line: &str) -> bool {
    const STARTS: [&str; 9] = [
        "INFO: Running with entropic ",
        "INFO: Seed: ",
        "INFO: Loaded ",
        "INFO: libFuzzer ",
        "PROGRAM: Running 1 inputs ",
        "Running: ./",
        "Executed ./",
        "*** NOTE: fuzzing was not performed",
        "***       executed the target code",
    ];
    let pid = || Some(line.strip_prefix("==")?.split_once("==")?.0);
    STARTS.iter().any(|start| line.starts_with(start))
        || line.contains(UBSAN_MARKER)
        || pid().is_some_and(|pid| pid.parse::<u32>().is_ok())
}

/// Removes the lines of fuzzers and sanitizers, which hold seeds, times and addresses.
fn without_tool_lines(lines: &[String]) -> Vec<&str> {
    let (mut own, mut rest) = (Vec::new(), lines);
    while let Some((line, after)) = rest.split_first() {
        let is_summary = |line: &String| line.starts_with("SUMMARY: UndefinedBehaviorSanitizer");
        let summary = || after.iter().take(MAX_REPORT_LINES).position(is_summary);
        let summary = line.contains(UBSAN_MARKER).then(summary).flatten();
        rest = &after[summary.map_or(0, |at| at + 1)..];
        own.extend((!is_from_tool(line)).then_some(line.as_str()));
    }
    own
}

impl RecordedBehaviour {
    /// Returns how long recording may go on past the deadline. A repair can hardly be checked
    /// without a record, so a quick program must get one even on a busy machine.
    pub fn grace_period(subject: &Subject) -> Duration {
        const GRACE: Duration = Duration::from_secs(2);
        let is_quick = subject.generous_timeout() <= GRACE;
        if is_quick { GRACE } else { Duration::ZERO }
    }

    /// Returns how much of an analysis's `time` is set aside for recording.
    pub fn time_share(time: Duration) -> Duration {
        (time / 10).min(TIME_BOUNDS[1])
    }

    /// Picks the inputs to record in bit-reversal order, so that any prefix is an even sample.
    pub fn sample(inputs: Vec<&[u8]>) -> Vec<&[u8]> {
        let mut order: Vec<usize> = (0..inputs.len()).collect();
        order.sort_by_key(|index| index.reverse_bits());
        let sample = order.into_iter().take(MAX_INPUTS);
        sample.map(|index| inputs[index]).collect()
    }

    /// Runs as many of `inputs` as there is time for, and keys the passing ones by SHA-256.
    pub fn run_all(
        subject: &Subject,
        inputs: &[&[u8]],
        deadline: Deadline<'_>,
    ) -> Result<BTreeMap<String, Behaviour>, exec::Error> {
        let observe = |input: &&[u8]| Behaviour::observe(subject, input);
        let pool = Pool::new("Recording output", inputs, deadline);
        let seen = pool.on_threads(subject.options().jobs, observe)?;
        let entry = |(input, seen): (&&[u8], Option<_>)| Some((sha256(input), seen?));
        Ok(seen.into_iter().filter_map(entry).collect())
    }

    /// Records what the inputs of a corpus do, in the folder where the corpus has been saved.
    pub fn record(
        subject: &Subject,
        corpus: &Corpus,
        folder: &Path,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let entries = corpus.entries();
        let passing = entries.iter().filter(|entry| entry.label == Label::Pass);
        let passing = Self::sample(passing.map(|entry| &*entry.bytes).collect());
        let [shortest, longest] = TIME_BOUNDS;
        let deadline =
            deadline.with_time(deadline.left().map(|left| left.clamp(shortest, longest)));
        let (seed, first_part) = (&entries[0].bytes, deadline.share(0.6));
        let coverage = CoverageRecord::new(subject, seed, &passing, true, first_part)?;
        let leaks = LeakRecord::new(subject, &passing, deadline.share(0.2))?;
        let rest = deadline.with_time(deadline.left().map(|left| left.max(shortest / 2)));
        let inputs = Self::run_all(subject, &passing, rest)?;
        // The JSON is compact, since a line for each field would take megabytes more.
        let mut json = serde_json::json!(Self {
            inputs,
            coverage,
            leaks
        });
        json["schema"] = stored::SCHEMA.into();
        disk::write_atomically(&folder.join(BEHAVIOUR), format!("{json}\n")).map_err(Error::from)
    }

    /// Reads the record of a saved analysis, which is empty if the folder has none.
    pub fn load(folder: &Path) -> Result<Self, Error> {
        let path = folder.join(BEHAVIOUR);
        let recorded = path.exists().then(|| stored::read(&path));
        Ok(recorded.transpose()?.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sanitizers_report_is_no_part_of_the_output() {
        let text = "one|a.c:3:9: runtime error: misaligned|0x10: note: pointer points here| 00 00|\
            SUMMARY: UndefinedBehaviorSanitizer: x|two|INFO: Seed: 7|==12==WARNING: y|== three ==";
        let lines: Vec<String> = text.split('|').map(String::from).collect();
        assert_eq!(without_tool_lines(&lines), ["one", "two", "== three =="]);
    }
}
