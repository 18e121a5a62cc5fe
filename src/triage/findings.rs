//! Finds the inputs to triage in the output folder of AFL, AFL++, libFuzzer, honggfuzz or a person.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Error, GROUPS, LAYOUT};
use crate::base::disk::{IoContext, IoError};
use crate::engine::exec::MAX_INPUT;
use crate::session::exploration::{self, INPUTS_FOLDER};

pub const MAX_FILES: usize = 200_000;

/// The files that AFL and AFL++ write beside an instance's folders.
const AFL_STATE_FILES: &str = "cmdline fastresume.bin fuzz_bitmap fuzzer_setup fuzzer_stats \
    introspection.txt is_main_node plot_data queue_data target_hash";

/// The kind of finding that a file's name and folder suggest. Inputs are run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FindingKind {
    Crash,
    /// An input on which the fuzzer saw the program run out of time or memory.
    Hang,
    /// A file in a fuzzer's folder that is not named like a finding. It counts only if it crashes.
    Unlabelled,
}

/// Whether the files of AFL's queue are wanted. They pass, unless AFL explored a crash with `-C`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueuePolicy {
    Ignore,
    Include,
}

#[derive(Debug)]
pub struct Finding {
    pub path: PathBuf,
    pub kind: FindingKind,
    pub length: u64,
    /// The file's bytes, if they are held in memory.
    pub contents: Option<Arc<[u8]>>,
}

/// The files of a folder, sorted into those to run and those to leave out.
#[derive(Default)]
pub struct Findings {
    /// The files to run, ordered by kind and then by path.
    pub inputs: Vec<Finding>,
    /// The files that cannot be run, each with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// The files that are not findings and the folders that were not entered, each with the reason.
    pub ignored: Vec<(PathBuf, &'static str)>,
    /// Whether any name looks like a fuzzer's. If none does, every file is taken for a crash.
    from_fuzzer: bool,
}

impl Finding {
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        match &self.contents {
            Some(contents) => Ok(contents.to_vec()),
            None => Ok(self.read_file().io_context("read", &self.path)?),
        }
    }

    pub(super) fn read_file(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (File::open(&self.path)?.take(MAX_INPUT as u64)).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Returns the name `input.EXT` to run it under, if it has an extension such as `tar.gz`.
    pub fn input_name(&self) -> Option<OsString> {
        const MAX_EXTENSION_BYTES: usize = 32;
        let (stem, last) = self.path.file_name()?.to_str()?.rsplit_once('.')?;
        let fits = |c: char| c.is_alphanumeric() || "+-_~".contains(c);
        if !(1..=MAX_EXTENSION_BYTES).contains(&last.len()) || !last.chars().all(fits) {
            return None;
        }
        let is_extension =
            |part: &&str| (1..=4).contains(&part.len()) && part.chars().all(char::is_alphabetic);
        let inner = stem.rsplit_once('.').map(|(_, inner)| inner);
        Some(match inner.filter(is_extension) {
            Some(inner) => format!("input.{inner}.{last}").into(),
            None => format!("input.{last}").into(),
        })
    }
}

impl Findings {
    /// Walks `folder`, leaving out the paths `excluded`: the program and our output folder.
    pub fn scan(folder: &Path, excluded: &[&Path], queue: QueuePolicy) -> Result<Self, Error> {
        if !folder.metadata().io_context("read", folder)?.is_dir() {
            return Err(Error::NotAFolder(folder.to_owned()));
        }
        let mut findings = Self::default();
        let excluded: Vec<_> = excluded.iter().filter_map(|path| file_id(path)).collect();
        let mut pending = vec![(folder.to_owned(), Some(FindingKind::Unlabelled))];
        while let Some((path, kind)) = pending.pop() {
            match findings.visit(&path, kind, &excluded, queue) {
                Ok(folders) => pending.extend(folders),
                Err(error) if path == folder => {
                    return Err(IoError::new("read", folder, error).into());
                }
                Err(error) => findings.skipped.push((path, error.to_string())),
            }
            if findings.inputs.len() > MAX_FILES {
                return Err(Error::TooManyFiles(folder.to_owned()));
            }
        }
        if !findings.from_fuzzer {
            (findings.inputs.iter_mut()).for_each(|input| input.kind = FindingKind::Crash);
        }
        (findings.inputs).sort_by(|a, b| (a.kind, &a.path).cmp(&(b.kind, &b.path)));
        findings.skipped.sort();
        findings.ignored.sort();
        if findings.inputs.is_empty() && findings.skipped.is_empty() {
            return Err(Error::NoInputs(folder.to_owned()));
        }
        Ok(findings)
    }

    /// Adds the files of another folder after these.
    pub fn extend(&mut self, other: Self) {
        self.inputs.extend(other.inputs);
        self.skipped.extend(other.skipped);
        self.ignored.extend(other.ignored);
    }

    /// Returns the [`Finding::input_name`] that more than half of the inputs share, if any.
    pub fn input_name(&self) -> Option<OsString> {
        let labelled = (self.inputs.iter()).filter(|input| input.kind != FindingKind::Unlabelled);
        let mut names: Vec<_> = labelled.map(Finding::input_name).collect();
        names.sort();
        // A strict majority, if there is one, must include the median.
        let commonest = names.get(names.len() / 2)?;
        let agreeing = names.iter().filter(|name| *name == commonest).count();
        commonest.clone().filter(|_| 2 * agreeing > names.len())
    }

    /// Adds a folder's files and returns its subfolders. `kind` is `None` within an ignored queue.
    fn visit(
        &mut self,
        folder: &Path,
        kind: Option<FindingKind>,
        excluded: &[(u64, u64)],
        queue: QueuePolicy,
    ) -> io::Result<Vec<(PathBuf, Option<FindingKind>)>> {
        let is_afl = folder.join("fuzzer_stats").is_file()
            || folder.join("queue").is_dir() && folder.join("crashes").is_dir();
        self.from_fuzzer |= is_afl;
        let is_afl_state = |name: &str| AFL_STATE_FILES.split(' ').any(|record| record == name);
        let own_records = own_records(folder);
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            if name.starts_with('.') {
                self.ignored.push((path, "hidden"));
            } else if file_id(&path).is_some_and(|found| excluded.contains(&found)) {
                let reason = "the program, or the folder of --out";
                self.ignored.push((path, reason));
            } else if own_records.contains(&&*name) || exploration::is_runners_output(&path) {
                self.ignored
                    .push((path, "a report or record of an earlier run"));
            // A symlink to a folder is not followed, since it may form a cycle.
            } else if entry.file_type()?.is_dir() {
                let kind = match name.split('.').next() {
                    Some("crashes") if is_afl => Some(FindingKind::Crash),
                    Some("hangs") if is_afl => Some(FindingKind::Hang),
                    Some("queue") if is_afl && queue == QueuePolicy::Ignore => None,
                    _ => kind,
                };
                folders.push((path, kind));
            } else if is_fuzzers_note(&name) || is_afl && is_afl_state(&name) {
                self.ignored.push((path, "a fuzzer's note or record"));
            } else if let Some(kind) = kind {
                let named = kind_of_name(&name);
                self.from_fuzzer |= named.is_some();
                let named = named.filter(|_| kind == FindingKind::Unlabelled);
                let kind = named.unwrap_or(kind);
                match readable_length(&path) {
                    Ok(length) => self.inputs.push(Finding {
                        path,
                        kind,
                        length,
                        contents: None,
                    }),
                    Err(error) => self.skipped.push((path, error.to_string())),
                }
            } else {
                (self.ignored).push((path, "in AFL's queue of passing inputs"));
            }
        }
        Ok(folders)
    }
}

/// Returns the names of our own reports and records in `folder`, if a command has written there.
fn own_records(folder: &Path) -> Vec<&'static str> {
    let mut names = Vec::new();
    for (layout, inputs) in [(&exploration::LAYOUT, INPUTS_FOLDER), (&LAYOUT, GROUPS)] {
        if folder.join(layout.marker).is_file() && folder.join(inputs).is_dir() {
            names.extend(layout.names().filter(|&name| name != inputs));
        }
    }
    names
}

/// Returns the length of a file that can be run, or the reason why it cannot.
fn readable_length(path: &Path) -> io::Result<u64> {
    let metadata = path.metadata()?;
    if metadata.is_dir() {
        return Err(io::Error::other(
            "a link to a folder, which is not followed; name that folder",
        ));
    }
    if !metadata.is_file() {
        return Err(io::Error::other("not an ordinary file"));
    }
    if metadata.len() > MAX_INPUT as u64 {
        let reason = format!("longer than the limit of {} MiB", MAX_INPUT >> 20);
        return Err(io::Error::other(reason));
    }
    File::open(path).map(|_| metadata.len())
}

fn file_id(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Recognises AFL's note in `crashes`, honggfuzz's report, and the logs of libFuzzer's jobs.
fn is_fuzzers_note(name: &str) -> bool {
    let job = || name.strip_prefix("fuzz-")?.strip_suffix(".log");
    matches!(name, "README.txt" | "HONGGFUZZ.REPORT.TXT")
        || job().is_some_and(|job| job.parse::<u32>().is_ok())
}

fn kind_of_name(name: &str) -> Option<FindingKind> {
    use FindingKind::{Crash, Hang};
    let is_afl = (name.strip_prefix("id:").or(name.strip_prefix("id_")))
        .is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 6);
    let is_honggfuzz = name.starts_with("SIG") && name.contains(".PC.");
    if is_afl || is_honggfuzz {
        let is_hang = name.starts_with("SIGVTALRM");
        return Some(if is_hang { Hang } else { Crash });
    }
    // libFuzzer's names are any prefix, a kind and a SHA-1.
    let (start, hash) = name.rsplit_once('-')?;
    let is_hash = hash.len() == 40 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_any = |kinds: [&str; 3]| is_hash && kinds.iter().any(|kind| start.ends_with(kind));
    let crash = is_any(["crash", "leak", "minimized-from"]).then_some(Crash);
    crash.or(is_any(["timeout", "oom", "slow-unit"]).then_some(Hang))
}

#[cfg(test)]
mod tests {
    use super::FindingKind::{Crash, Hang, Unlabelled};
    use super::*;

    const HASH: &str = "da39a3ee5e6b4b0d3255bfef95601890afd80709";

    /// Scans a folder of these files, and checks each one's kind and their common input name.
    #[track_caller]
    fn check(files: &[(&str, Option<FindingKind>)], input_name: Option<&str>) {
        let folder = tempfile::tempdir().unwrap();
        for (name, _) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "x").unwrap();
        }
        let program = folder.path().join("program");
        let findings = Findings::scan(folder.path(), &[&program], QueuePolicy::Ignore).unwrap();
        for (name, kind) in files {
            let path = folder.path().join(name);
            let found = findings.inputs.iter().find(|finding| finding.path == path);
            assert_eq!(found.map(|finding| finding.kind), *kind, "{name}");
            let is_ignored = (findings.ignored.iter()).any(|(above, _)| path.starts_with(above));
            assert_eq!(is_ignored, kind.is_none(), "{name}");
        }
        assert_eq!(findings.input_name(), input_name.map(OsString::from));
    }

    #[test]
    fn afl_instances_give_their_crashes_and_hangs_old_and_new() {
        let files = [
            ("main/fuzzer_stats", None),
            ("main/plot_data", None),
            ("main/queue/id:000000,orig:a.png", None),
            ("main/crashes/README.txt", None),
            ("main/crashes/id:000000,sig:06,src:000001", Some(Crash)),
            ("main/crashes.2026-01-02-03:04:05/id:000000", Some(Crash)),
            ("main/hangs/id:000000,src:000002", Some(Hang)),
            ("main/kept-by-hand", Some(Unlabelled)),
            ("main/minimised/one", Some(Unlabelled)),
            ("second/queue/.state/x", None),
            ("second/crashes/renamed", Some(Crash)),
        ];
        check(&files, None);
    }

    #[test]
    fn libfuzzer_and_honggfuzz_findings_stand_out_from_what_lies_around() {
        let honggfuzz = "SIGSEGV.PC.55.STACK.1a.CODE.1.ADDR.0.INSTR.mov.fuzz";
        let files = [
            (&*format!("crash-{HASH}"), Some(Crash)),
            (&*format!("png_timeout-{HASH}"), Some(Hang)),
            (honggfuzz, Some(Crash)),
            (&*format!("corpus/{HASH}"), Some(Unlabelled)),
            ("HONGGFUZZ.REPORT.TXT", None),
            ("fuzz-0.log", None),
            ("program", None),
        ];
        check(&files, None);
    }

    #[test]
    fn a_finding_keeps_its_extension() {
        for (path, expected) in [
            ("a.PNG", Some("input.PNG")),
            ("v1.2/a.tar.gz", Some("input.tar.gz")),
            ("crash.001.c++", Some("input.c++")),
            ("v1.2/a", None),
            ("id:000001,orig:a.png,+cov", None),
        ] {
            let finding = Finding {
                path: path.into(),
                kind: Crash,
                length: 0,
                contents: None,
            };
            assert_eq!(finding.input_name(), expected.map(OsString::from));
        }
    }

    #[test]
    fn in_a_plain_folder_every_visible_file_counts() {
        let files = [
            ("crash-1.xml", Some(Crash)),
            ("crashes/b.xml", Some(Crash)),
            ("other/c", Some(Crash)),
            (".hidden", None),
        ];
        check(&files, Some("input.xml"));
    }
}
