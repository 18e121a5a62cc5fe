//! Runs a candidate's inputs before and after its fix, to find what failure the fix ends.

use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::inputs::RegressionInput;
use super::ledger::Rejection;
use crate::base::paths::split_build;
use crate::bench::target::{compile_regex, manifest};
use crate::engine::exec::{self, Command, Error, Options, PlainRun};
use crate::failure::Outcome;
use crate::program::read_elf;

/// After this many hangs, a candidate's other inputs are not tried.
const MAX_HANGS: usize = 2;

/// A hang counts as fixed if the run then takes at most this share of the time limit. Otherwise the
/// run is only slow, and may have met a busy machine.
const MAX_SHARE_OF_TIMEOUT: f64 = 0.25;

/// The names by which test scripts call their assertions.
static ASSERTION: LazyLock<Regex> = LazyLock::new(|| compile_regex(r"(?i-u)\b\w*assert\w*"));

/// What a fix does for its inputs.
pub enum Proof<'a> {
    /// These inputs fail before the fix, and pass after it.
    Failures(Vec<&'a RegressionInput>),
    /// This input has another result after the fix, and no rule says which is right.
    WrongResult(&'a RegressionInput),
    /// The reason, and how the first input ends before the fix.
    Nothing(Rejection, Option<String>),
}

/// The programs before and after a fix.
pub struct BuildPair<'a> {
    pub before: &'a Command,
    pub after: &'a Command,
    pub options: &'a Options,
}

/// An input, with its runs before and after the fix.
struct RunPair<'a> {
    input: &'a RegressionInput,
    before: PlainRun,
    after: PlainRun,
}

impl BuildPair<'_> {
    /// Looks for a crash first, and then for the other failures.
    pub fn prove<'a>(&self, inputs: &'a [RegressionInput]) -> Result<Proof<'a>, Error> {
        let (mut cured, mut hangs) = (Vec::new(), 0);
        let (mut rejection, mut first_ending) = (Rejection::NoFailure, None);
        for input in inputs {
            let run = |program| self.run(program, input, &input.bytes);
            let (before, after) = (run(self.before)?, run(self.after)?);
            first_ending.get_or_insert_with(|| describe_ending(&before));
            hangs += usize::from(before.outcome == Outcome::Timeout);
            match (has_exited(&before), has_exited(&after)) {
                (_, true) => cured.push(RunPair {
                    input,
                    before,
                    after,
                }),
                (false, false) => rejection = Rejection::StillFails,
                (true, false) if rejection == Rejection::NoFailure => {
                    rejection = Rejection::FailsOnlyAfter;
                }
                (true, false) => {}
            }
            if hangs == MAX_HANGS {
                break;
            }
        }
        let (mut crashes, mut others) = (Vec::new(), Vec::new());
        for pair in &cured {
            let has_rules = !self.before.fail_if.is_empty();
            match pair.before.outcome.crash().is_some()
                && (has_rules || !self.fails_own_assertion(pair)?)
            {
                true => crashes.push(pair.input),
                false => others.push(pair),
            }
        }
        if !crashes.is_empty() {
            return Ok(Proof::Failures(crashes));
        }
        others.sort_by_key(|pair| has_exited(&pair.before));
        for pair in others {
            if let Some(proof) = self.other_failure(pair)? {
                return Ok(proof);
            }
        }
        Ok(Proof::Nothing(rejection, first_ending))
    }

    /// Returns the failure, other than a crash, that an input has before the fix and not after it.
    fn other_failure<'a>(&self, pair: &RunPair<'a>) -> Result<Option<Proof<'a>>, Error> {
        let input = pair.input;
        let leaks = |program| exec::leaks(&for_input(program, input), &input.bytes, self.options);
        let repeats = |program, run: &PlainRun| -> Result<bool, Error> {
            Ok(behaves_alike(run, &self.run(program, input, &input.bytes)?))
        };
        let is_quick = pair.after.elapsed <= pair.before.elapsed.mul_f64(MAX_SHARE_OF_TIMEOUT);
        Ok(match pair.before.outcome {
            Outcome::Crash(_) => Some(Proof::WrongResult(input)),
            Outcome::Timeout => is_quick.then_some(Proof::Failures(vec![input])),
            Outcome::OutOfMemory => Some(Proof::Failures(vec![input])),
            Outcome::Lost => None,
            Outcome::Pass(_) if leaks(self.before)? && !leaks(self.after)? => {
                Some(Proof::Failures(vec![input]))
            }
            Outcome::Pass(_) => (!behaves_alike(&pair.before, &pair.after)
                && repeats(self.before, &pair.before)?
                && repeats(self.after, &pair.after)?)
            .then_some(Proof::WrongResult(input)),
        })
    }

    /// Returns whether an abort is that of an assertion in the input, which is a test script. Then
    /// the abort goes away when those calls lose their name, while the fixed program runs as before.
    fn fails_own_assertion(&self, pair: &RunPair<'_>) -> Result<bool, Error> {
        let input = pair.input;
        let aborts = (pair.before.outcome.crash()).is_some_and(|crash| crash.kind.is_abort());
        if !aborts || !ASSERTION.is_match(&input.bytes) {
            return Ok(false);
        }
        let unchecked = ASSERTION.replace_all(&input.bytes, &b""[..]);
        Ok(has_exited(&self.run(self.before, input, &unchecked)?)
            && self.run(self.after, input, &unchecked)?.outcome == pair.after.outcome)
    }

    /// Runs `bytes` under a file name like that of `input`.
    fn run(
        &self,
        program: &Command,
        input: &RegressionInput,
        bytes: &[u8],
    ) -> Result<PlainRun, Error> {
        exec::run_plain(&for_input(program, input), bytes, self.options)
    }
}

/// Returns the command with the suffix of `input` on its input file.
pub fn for_input(program: &Command, input: &RegressionInput) -> Command {
    Command {
        input_name: manifest::input_name_like(&input.path).map(Into::into),
        ..program.clone()
    }
}

/// Says how a run before the fix ended, with the last of its messages.
fn describe_ending(run: &PlainRun) -> String {
    let ending = match &run.outcome {
        Outcome::Pass(status) => format!("exits with status {status}"),
        Outcome::Crash(crash) => format!("fails with {}", crash.kind),
        Outcome::Timeout => "does not end".to_owned(),
        Outcome::OutOfMemory => "runs out of memory".to_owned(),
        Outcome::Lost => "is killed".to_owned(),
    };
    let is_checked = read_elf(&run.program).is_ok_and(|elf| elf.has_asan && elf.has_dwarf);
    let advice = match is_checked {
        true => "",
        false => "\nIt lacks -g or AddressSanitizer. Make --build use $CC and $CFLAGS",
    };
    format!(
        "before the fix, the program {ending}{}{advice}",
        exec::quote_end(&run.stderr)
    )
}

fn has_exited(run: &PlainRun) -> bool {
    matches!(run.outcome, Outcome::Pass(_))
}

/// Returns whether two runs have the same status and output.
fn behaves_alike(first: &PlainRun, second: &PlainRun) -> bool {
    first.outcome == second.outcome && output_of(first) == output_of(second)
}

/// Returns a run's two output streams, without the paths of its build and its scratch folder.
fn output_of(run: &PlainRun) -> [String; 2] {
    let escape = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let build = split_build(&run.program).map_or(&*run.program, |(root, _)| root);
    let [build, scratch] = [build, &run.folder].map(|path| escape(path.as_os_str().as_bytes()));
    [&run.stdout, &run.stderr].map(|text| escape(text).replace(&build, "").replace(&scratch, ""))
}
