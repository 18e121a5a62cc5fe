//! What passing inputs do, kept so that a repaired program can be compared with it.
//!
//! The run folder keeps results and not the program: by the time of the check that has usually
//! been rebuilt in place, and a folder from someone else should not bring code to run.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Error;
use super::check_fix::record::Record;
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::base::{disk, stored};
use crate::engine::exec::{self, PlainRun, Subject};
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Label};
use crate::session::exploration::BEHAVIOUR;

const MOST_INPUTS: usize = 1000;
/// Recording takes what is left of an analysis's time, within these bounds.
const TIME_BOUNDS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(3)];
/// How much of a stream is kept as text, to show how it changed.
const KEPT_BYTES: usize = 600;
/// What the first line of a report of UndefinedBehaviorSanitizer has, and the most lines that follow.
const UNDEFINED_REPORT: &str = ": runtime error: ";
const LONGEST_REPORT: usize = 300;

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

#[derive(Default, Serialize, Deserialize)]
pub struct RecordedBehaviour {
    /// By the SHA-256 of each input.
    pub inputs: BTreeMap<String, Behaviour>,
    /// Older releases did not record it.
    pub coverage: Option<Record>,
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

    pub fn differs_from(&self, other: &Self) -> bool {
        self.status != other.status
            || self.stdout.differs_from(&other.stdout)
            || self.stderr.differs_from(&other.stderr)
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
        let text = programs_own(&lines).join("\n");
        let shown = without_values(&text);
        Self {
            sha256: sha256(text.as_bytes()),
            start: shown[..shown.len().min(KEPT_BYTES)].to_owned(),
        }
    }

    /// An older record that has a tool's lines in it cannot be compared.
    pub fn differs_from(&self, other: &Self) -> bool {
        self.sha256 != other.sha256 && !self.start.split('\n').any(is_tools)
    }

    /// The first lines in which the two differ, if that is within the text kept.
    pub fn first_difference<'a>(&'a self, other: &'a Self) -> Option<(&'a str, &'a str)> {
        let lines = |it: &'a Self| it.start.split('\n').map(Some).chain([None]);
        let (own, others) = lines(self).zip(lines(other)).find(|(a, b)| a != b)?;
        Some((own.unwrap_or_default(), others.unwrap_or_default()))
    }
}

/// Puts `$NAME` for the value of each of the user's variables, which may be a secret. `text` is
/// ASCII, and so is the result.
fn without_values(text: &str) -> String {
    /// A shorter value is too like the words and numbers of any output.
    const SHORTEST: usize = 5;
    /// Each line of a value, with its replacement, the longest first.
    static VALUES: LazyLock<Vec<(String, String)>> = LazyLock::new(|| {
        let mut values = Vec::new();
        for (name, value) in std::env::vars_os() {
            let lines = value.as_bytes().split(|&byte| byte == b'\n');
            let name = format!("${}", name.as_bytes().escape_ascii());
            let secret = lines.filter(|line| line.len() >= SHORTEST);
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

/// Whether a fuzzer's driver or a sanitizer has written this line.
fn is_tools(line: &str) -> bool {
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
    let after_id = || {
        line.strip_prefix("==")?
            .split_once("==")?
            .0
            .parse::<u32>()
            .ok()
    };
    STARTS.iter().any(|start| line.starts_with(start))
        || line.contains(UNDEFINED_REPORT)
        || after_id().is_some()
}

/// The lines without the tools' own, which hold seeds, times, addresses and line numbers.
fn programs_own(lines: &[String]) -> Vec<&str> {
    let (mut own, mut rest) = (Vec::new(), lines);
    while let Some((line, after)) = rest.split_first() {
        let is_summary = |line: &String| line.starts_with("SUMMARY: UndefinedBehaviorSanitizer");
        let summary = || after.iter().take(LONGEST_REPORT).position(is_summary);
        let summary = line.contains(UNDEFINED_REPORT).then(summary).flatten();
        rest = &after[summary.map_or(0, |at| at + 1)..];
        own.extend((!is_tools(line)).then_some(line.as_str()));
    }
    own
}

impl RecordedBehaviour {
    /// How long runs for the record may go on, however late it is. Without a record a repair can
    /// hardly be checked, and a busy machine must not cost a quick program its own.
    pub fn grace_period(subject: &Subject) -> Duration {
        const LONGEST: Duration = Duration::from_secs(2);
        match subject.generous_timeout() <= LONGEST {
            true => LONGEST,
            false => Duration::ZERO,
        }
    }

    /// How much of an analysis's `time` is set aside for recording.
    pub fn time_share(time: Duration) -> Duration {
        (time / 10).min(TIME_BOUNDS[1])
    }

    /// As many of `inputs` as are ever recorded, in an order whose every start is spread over all.
    pub fn sample(inputs: Vec<&[u8]>) -> Vec<&[u8]> {
        let mut order: Vec<usize> = (0..inputs.len()).collect();
        order.sort_by_key(|index| index.reverse_bits());
        let sample = order.into_iter().take(MOST_INPUTS);
        sample.map(|index| inputs[index]).collect()
    }

    /// Runs as many of `inputs` as there is time for.
    pub fn results(
        subject: &Subject,
        inputs: &[&[u8]],
        deadline: Deadline,
    ) -> Result<BTreeMap<String, Behaviour>, exec::Error> {
        let observe =
            |input: &&[u8]| Ok::<_, exec::Error>(Behaviour::of(&subject.run_plain(input)?));
        let pool = Pool::new("Recording output", inputs, deadline);
        let seen = pool.on_threads(subject.options().jobs, observe)?;
        let entry = |(input, seen): (&&[u8], Option<_>)| Some((sha256(input), seen?));
        Ok(seen.into_iter().filter_map(entry).collect())
    }

    /// Records what the inputs of a corpus do, in the folder where that has been saved.
    pub fn record(
        subject: &Subject,
        corpus: &Corpus,
        folder: &Path,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let entries = corpus.entries();
        let passing = entries.iter().filter(|entry| entry.label == Label::Pass);
        let passing = Self::sample(passing.map(|entry| &*entry.bytes).collect());
        let [shortest, longest] = TIME_BOUNDS;
        let deadline =
            deadline.with_time(deadline.left().map(|left| left.clamp(shortest, longest)));
        let coverage = Record::make(
            subject,
            &entries[0].bytes,
            &passing,
            true,
            deadline.share(0.6),
        )?;
        let rest = deadline.with_time(deadline.left().map(|left| left.max(shortest / 2)));
        let baseline = Self {
            inputs: Self::results(subject, &passing, rest)?,
            coverage,
        };
        // With a line of text for each field of each source line, it would take megabytes more.
        let mut json = serde_json::json!(baseline);
        json["schema"] = stored::SCHEMA.into();
        Ok(disk::write_atomically(
            &folder.join(BEHAVIOUR),
            format!("{json}\n"),
        )?)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sanitizers_report_is_no_part_of_the_output() {
        let text = "one|a.c:3:9: runtime error: misaligned|0x10: note: pointer points here| 00 00|\
            SUMMARY: UndefinedBehaviorSanitizer: x|two|INFO: Seed: 7|==12==WARNING: y|== three ==";
        let lines: Vec<String> = text.split('|').map(String::from).collect();
        assert_eq!(programs_own(&lines), ["one", "two", "== three =="]);
    }
}
