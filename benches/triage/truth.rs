//! Finds which fix cures each input, and the input's stack, from plain runs without rcabench's
//! engine.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::common::{self, process};
use crate::program::{Bug, Program};

const LIMIT: Duration = Duration::from_secs(30);
const FRAMES_KEPT: usize = 5;

/// Which fix makes a crashing input pass.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cure {
    /// This fix cures the input, and no other does.
    Fix(String),
    /// The input crashes even with all the fixes, so it has a bug that we do not know.
    None,
    /// Several fixes cure the input, or only several together, or a repaired run does not end.
    Unclear,
}

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub cure: Cure,
    /// AddressSanitizer's name for the crash.
    pub kind: String,
    /// The innermost few of the program's own functions.
    pub functions: Vec<String>,
}

enum Ending {
    Pass,
    /// A crash, with its kind and the addresses of the program's own frames.
    Crash(String, Vec<String>),
    Unfinished,
}

/// Labels those of the files in `folder` that crash the program, by name.
pub fn label(program: &Program, folder: &Path) -> Result<BTreeMap<String, Label>> {
    let (buggy, fixable) = (program.build()?, program.build_with_fixes()?);
    let mut labels = BTreeMap::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let input = &entry.path();
        if let Ending::Crash(kind, functions) = run(&buggy, input, &[])? {
            let label = Label {
                cure: cure(program, &fixable, input)?,
                kind,
                functions,
            };
            labels.insert(entry.file_name().to_string_lossy().into_owned(), label);
        }
    }
    let mut addr2line = Command::new("addr2line");
    addr2line.arg("-fe").arg(&buggy).arg("0");
    addr2line.args(labels.values().flat_map(|label| &label.functions));
    let printed = process::run(&mut addr2line)?.stdout;
    let frames = labels.values_mut().flat_map(|label| &mut label.functions);
    for (frame, name) in frames.zip(printed.lines().step_by(2).skip(1)) {
        *frame = name.to_owned();
    }
    Ok(labels)
}

fn cure(program: &Program, fixable: &Path, input: &Path) -> Result<Cure> {
    let mut curing = Vec::new();
    for bug in &program.bugs {
        match run(fixable, input, std::slice::from_ref(bug))? {
            Ending::Pass => curing.push(bug),
            Ending::Crash(..) => {}
            Ending::Unfinished => return Ok(Cure::Unclear),
        }
    }
    Ok(match curing[..] {
        [bug] => Cure::Fix(bug.name.clone()),
        [] if matches!(run(fixable, input, &program.bugs)?, Ending::Crash(..)) => Cure::None,
        _ => Cure::Unclear,
    })
}

fn run(binary: &Path, input: &Path, fixed: &[Bug]) -> Result<Ending> {
    let (scratch, name) = (common::scratch()?, binary.to_string_lossy());
    let mut command = process::limited(&name);
    command
        .arg(input)
        .current_dir(scratch.path())
        .stdin(Stdio::null())
        .env("ASAN_OPTIONS", "symbolize=0:detect_leaks=0:handle_abort=1")
        .envs(fixed.iter().map(|bug| (bug.switch(), "1")));
    let finished = process::confined(scratch.path(), || process::watch(&mut command, Some(LIMIT)))?;
    let Some((_, report)) = finished.stderr.split_once("ERROR: AddressSanitizer: ") else {
        return Ok(match finished.status.code() {
            Some(_) if !finished.over_limit => Ending::Pass,
            _ => Ending::Unfinished,
        });
    };
    // A frame reads "#1 0x55d0 (/path/program+0x1f2)", and an empty line ends the first stack.
    let own = format!("({name}+");
    let stack = report.split("\n\n").next().unwrap_or_default().lines();
    let frames = stack.filter_map(|line| Some(line.split_once(&own)?.1.split_once(')')?.0));
    let kind = report.split([' ', ':']).next().unwrap_or_default();
    let frames = frames.take(FRAMES_KEPT).map(str::to_owned).collect();
    Ok(Ending::Crash(kind.to_owned(), frames))
}
