//! Applies the user's rules to a run that has exited, and finds the byte of output that shows a
//! breach.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};

use regex::bytes::Regex;

use super::launch::Launcher;
use super::plain::{self, PlainRun, quote_end};
use super::{memory_file, watch::Watch};
use crate::base::sync::lock;
use crate::engine::exec::{Command, Context, Error, Harness};
use crate::failure::{FailureKind, Outcome, Rule};

const STDOUT: usize = 0;
const STDERR: usize = 1;
const QUOTED_CHARACTERS: usize = 100;
const MAX_CACHED_VERDICTS: usize = 100_000;

/// What GoogleTest, Catch2 and doctest print after the place of a failed expectation.
static FAILED_TEST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?-u)(:[0-9]+|unknown file): (Failure\n|FAILED:|(FATAL )?ERROR: (CHECK|REQUIRE))")
        .expect("the pattern is valid")
});

/// A run that has exited by itself.
pub struct Ending<'a> {
    pub status: i32,
    /// Its standard output and standard error.
    pub output: &'a [Vec<u8>; 2],
    /// The folder that it ran in, which its output may name.
    pub folder: &'a Path,
    pub input: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct OutputByte {
    /// The index in [`Ending::output`].
    pub stream: usize,
    pub offset: usize,
}

#[derive(Clone)]
pub enum Verdict {
    Kept,
    Broken(Breach),
    /// The program that a rule compares with, or asks, did not get to an answer.
    Unknown,
}

#[derive(Clone)]
pub struct Breach {
    pub kind: FailureKind,
    /// The byte that shows the failure, unless only the exit does.
    pub shown_at: Option<OutputByte>,
    /// The last byte of an error message, which stands in for an exit that is no call.
    pub last_message: Option<OutputByte>,
    /// A clause on what the program did, such as "exits with status 3".
    pub symptom: String,
}

/// The verdicts for which another program had to be run, by a hash of the rules and of the ending.
/// A corpus is run several times, by several executors.
#[derive(Clone, Default)]
pub struct VerdictCache(Arc<Mutex<HashMap<u64, Verdict>>>);

pub struct Judge<'a> {
    launcher: &'a Launcher,
    /// The latest input that an old build was run on, with that run.
    reference: Option<(Vec<u8>, PlainRun)>,
}

impl<'a> Judge<'a> {
    pub fn new(launcher: &'a Launcher) -> Self {
        Self {
            launcher,
            reference: None,
        }
    }

    /// Returns the verdict of the first rule that is not kept.
    pub fn judge(&mut self, ending: &Ending<'_>) -> Result<Verdict, Error> {
        let (command, cache) = (&self.launcher.command, &self.launcher.verdicts.0);
        if command.fail_if.iter().all(|rule| rule.program().is_none()) {
            return self.apply_rules(ending);
        }
        let rules = Vec::from_iter(command.fail_if.iter().map(Rule::to_string));
        let parts = (
            rules,
            &command.args,
            &command.input_name,
            ending.input,
            ending.status,
            ending.output,
        );
        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one(parts);
        if let Some(known) = lock(cache).get(&key) {
            return Ok(known.clone());
        }
        let verdict = self.apply_rules(ending)?;
        let mut cache = lock(cache);
        if !matches!(verdict, Verdict::Unknown) && cache.len() < MAX_CACHED_VERDICTS {
            cache.insert(key, verdict.clone());
        }
        Ok(verdict)
    }

    fn apply_rules(&mut self, ending: &Ending<'_>) -> Result<Verdict, Error> {
        for rule in &self.launcher.command.fail_if {
            let verdict = match rule {
                Rule::Exit(wanted) => judge_status(ending, *wanted),
                Rule::Output(pattern) => judge_output(ending, pattern),
                Rule::Differs(Some(old)) => self.compare(ending, old)?,
                Rule::Differs(None) => {
                    return Err(Error::Rule(
                        "`differs` needs the old program; name it with --before".into(),
                    ));
                }
                Rule::Script(script) => self.ask(ending, script)?,
            };
            if !matches!(verdict, Verdict::Kept) {
                return Ok(verdict);
            }
        }
        Ok(Verdict::Kept)
    }

    /// Returns a launcher for `program` with the confinement and limits of the analysed one.
    fn launcher_for(&self, program: &Path) -> Launcher {
        self.launcher.with(|launcher| {
            launcher.program = program.to_owned();
            launcher.command.fail_if.clear();
            launcher.watch = Watch::default();
        })
    }

    fn compare(&mut self, ending: &Ending<'_>, old: &Path) -> Result<Verdict, Error> {
        let known = self
            .reference
            .take()
            .filter(|(input, _)| input == ending.input);
        let run = match known {
            Some((_, run)) => run,
            None => plain::run_for_output(&self.launcher_for(old), ending.input)?,
        };
        let (_, run) = self.reference.insert((ending.input.to_vec(), run));
        let Outcome::Pass(status) = run.outcome else {
            return Ok(Verdict::Unknown);
        };
        let paths = [
            (&*run.folder, ending.folder),
            (&*run.program, &*self.launcher.program),
        ];
        let expected = paths
            .into_iter()
            .fold(run.stdout.clone(), |text, (old, new)| {
                replace_path(&text, old, new)
            });
        let actual = &ending.output[STDOUT];
        let offset = actual
            .iter()
            .zip(&expected)
            .take_while(|(own, old)| own == old)
            .count();
        let [own, old] = [actual, &expected].map(|text| match offset < text.len() {
            true => quote_line(text, offset),
            false => "nothing more".to_owned(),
        });
        let (shown_at, symptom) = match actual.len() {
            length if offset < length => (
                Some(OutputByte {
                    stream: STDOUT,
                    offset,
                }),
                format!("writes {own} where the old build writes {old}"),
            ),
            _ if status != ending.status => (
                None,
                format!(
                    "exits with status {} where the old build exits with {status}",
                    ending.status
                ),
            ),
            _ if offset < expected.len() => (
                None,
                format!("ends its output where the old build goes on with {old}"),
            ),
            _ => return Ok(Verdict::Kept),
        };
        Ok(Verdict::Broken(Breach {
            kind: FailureKind::DifferentResult,
            last_message: last_byte(ending, STDERR).or(last_byte(ending, STDOUT)),
            shown_at,
            symptom,
        }))
    }

    /// Runs the script in the user's folder, confined as the program is.
    fn ask(&self, ending: &Ending<'_>, script: &Path) -> Result<Verdict, Error> {
        let mut launcher = self.launcher_for(script);
        launcher.options.harness = Harness::Plain;
        launcher.options.timeout = None;
        launcher.command = Command {
            args: vec!["@@".into()],
            input_name: launcher.command.input_name,
            ..Command::default()
        };
        let mut output = memory_file::create("output")?;
        let written = output
            .write_all(&ending.output[STDOUT])
            .and_then(|()| output.rewind());
        written.context("pass the program's output on")?;
        let cannot_run = |why: String| {
            Error::Rule(format!(
                "the script {} cannot be run: {why}\nIt must be executable, start with a line such \
                 as #!/bin/sh, and exit with 0 if the result is right",
                script.display()
            ))
        };
        let run = match plain::run_script(&launcher, ending.input, output) {
            Err(Error::System { cause, .. }) => return Err(cannot_run(cause.to_string())),
            run => run?,
        };
        Ok(match run.outcome {
            Outcome::Pass(0) => Verdict::Kept,
            // These are the shell's statuses for a command that it cannot start.
            Outcome::Pass(status @ (126 | 127)) => {
                return Err(cannot_run(format!(
                    "it exits with status {status}{}",
                    quote_end(&run.stderr)
                )));
            }
            Outcome::Pass(status) => Verdict::Broken(Breach {
                kind: FailureKind::RejectedByScript,
                shown_at: last_byte(ending, STDOUT),
                last_message: None,
                symptom: format!(
                    "finishes an output on which the script exits with status {status}"
                ),
            }),
            _ => Verdict::Unknown,
        })
    }
}

fn judge_status(ending: &Ending<'_>, wanted: Option<u8>) -> Verdict {
    if !wanted.map_or(ending.status != 0, |wanted| {
        ending.status == i32::from(wanted)
    }) {
        return Verdict::Kept;
    }
    let (failed_test, last_message) = (
        end_of_match(ending, &FAILED_TEST),
        last_byte(ending, STDERR),
    );
    let message = last_message.map(|byte| {
        format!(
            ", after writing {}",
            quote_line(&ending.output[STDERR], byte.offset)
        )
    });
    Verdict::Broken(Breach {
        kind: failed_test.map_or(FailureKind::ExitStatus, |_| FailureKind::TestFailure),
        symptom: match failed_test {
            Some(byte) => format!(
                "reports a failed expectation{}",
                quote_report(&ending.output[byte.stream][byte.offset + 1..])
            ),
            None => format!(
                "exits with status {}{}",
                ending.status,
                message.unwrap_or_default()
            ),
        },
        shown_at: failed_test,
        last_message,
    })
}

fn judge_output(ending: &Ending<'_>, pattern: &Regex) -> Verdict {
    let Some(byte) = end_of_match(ending, pattern) else {
        return Verdict::Kept;
    };
    Verdict::Broken(Breach {
        kind: FailureKind::WrongOutput,
        symptom: format!(
            "writes {}",
            quote_line(&ending.output[byte.stream], byte.offset)
        ),
        shown_at: Some(byte),
        last_message: None,
    })
}

/// Returns the byte that completes the first match of `pattern`.
fn end_of_match(ending: &Ending<'_>, pattern: &Regex) -> Option<OutputByte> {
    [STDOUT, STDERR].into_iter().find_map(|stream| {
        let offset = pattern
            .find(&ending.output[stream])?
            .end()
            .saturating_sub(1);
        (offset < ending.output[stream].len()).then_some(OutputByte { stream, offset })
    })
}

/// Returns the last byte of a stream that is no white space.
fn last_byte(ending: &Ending<'_>, stream: usize) -> Option<OutputByte> {
    let offset = ending.output[stream]
        .trim_ascii_end()
        .len()
        .checked_sub(1)?;
    Some(OutputByte { stream, offset })
}

/// Quotes the line that has the byte at `offset`, or as much of it as is near that byte.
fn quote_line(text: &[u8], offset: usize) -> String {
    let start = text[..offset]
        .iter()
        .rposition(|&byte| byte == b'\n')
        .map_or(0, |end| end + 1);
    let start = start.max(offset.saturating_sub(QUOTED_CHARACTERS / 2));
    let line = text[start..]
        .split(|&byte| byte == b'\n')
        .next()
        .unwrap_or_default();
    let line = String::from_utf8_lossy(&line[..line.len().min(QUOTED_CHARACTERS)]);
    format!("{:?}", line.trim())
}

/// Quotes the start of what a test framework says of a failure, which has the values.
fn quote_report(report: &[u8]) -> String {
    const MAX_CHARACTERS: usize = 200;
    let report = String::from_utf8_lossy(&report[..report.len().min(4 * MAX_CHARACTERS)]);
    let lines = report
        .lines()
        .map(str::trim)
        .skip_while(|line| line.is_empty());
    let lines = lines.take_while(|line| !line.is_empty() && !line.starts_with("[  "));
    match Vec::from_iter(lines).join(" ") {
        text if text.is_empty() => text,
        text => format!(" (`{text:.MAX_CHARACTERS$}`)"),
    }
}

fn replace_path(text: &[u8], old: &Path, new: &Path) -> Vec<u8> {
    let (old, mut replaced, mut rest) = (old.as_os_str().as_bytes(), Vec::new(), 0);
    for start in memchr::memmem::find_iter(text, old) {
        replaced.extend([&text[rest..start], new.as_os_str().as_bytes()].concat());
        rest = start + old.len();
    }
    replaced.extend(&text[rest..]);
    replaced
}
