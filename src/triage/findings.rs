//! The inputs in a folder that AFL, AFL++, libFuzzer, honggfuzz or a person has filled.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::Error;
use crate::base::disk::{IoContext, IoError};
use crate::engine::exec::MAX_INPUT;

pub const MOST_FILES: usize = 200_000;

/// What AFL and AFL++ write beside an instance's folders.
const AFL_RECORDS: [&str; 10] = [
    "cmdline",
    "fastresume.bin",
    "fuzz_bitmap",
    "fuzzer_setup",
    "fuzzer_stats",
    "introspection.txt",
    "is_main_node",
    "plot_data",
    "queue_data",
    "target_hash",
];

/// What a file's name and folder say of it. Inputs are run in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Crash,
    /// The fuzzer saw it run out of time or memory.
    Hang,
    /// It lies beside a fuzzer's findings without being named like one, and counts if it crashes.
    Bystander,
}

#[derive(Debug)]
pub struct Finding {
    pub path: PathBuf,
    pub claim: Claim,
    pub length: u64,
}

#[derive(Default)]
pub struct Findings {
    /// By claim, then by path.
    pub inputs: Vec<Finding>,
    /// Files that cannot be run, with the reason.
    pub skipped: Vec<(PathBuf, String)>,
    /// Files that are no findings, and folders that were not entered, with what they are.
    pub ignored: Vec<(PathBuf, &'static str)>,
    /// Whether any name or folder is a fuzzer's.
    from_fuzzer: bool,
}

impl Finding {
    pub fn read(&self) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        File::open(&self.path)
            .and_then(|file| file.take(MAX_INPUT as u64).read_to_end(&mut bytes))
            .io_context("read", &self.path)?;
        Ok(bytes)
    }

    /// The name under which the program gets it, if its own has a suffix such as `png` or `tar.gz`.
    pub fn input_name(&self) -> Option<OsString> {
        const LONGEST: usize = 32;
        let (stem, last) = self.path.file_name()?.to_str()?.rsplit_once('.')?;
        let fits = |c: char| c.is_alphanumeric() || "+-_~".contains(c);
        if !(1..=LONGEST).contains(&last.len()) || !last.chars().all(fits) {
            return None;
        }
        let is_suffix =
            |part: &&str| (1..=4).contains(&part.len()) && part.chars().all(char::is_alphabetic);
        let inner = stem.rsplit_once('.').map(|(_, inner)| inner);
        Some(match inner.filter(is_suffix) {
            Some(inner) => format!("input.{inner}.{last}").into(),
            None => format!("input.{last}").into(),
        })
    }
}

impl Findings {
    /// Leaves out `ours`: the program, and the folder that we write to.
    pub fn scan(folder: &Path, ours: &[&Path]) -> Result<Self, Error> {
        if !folder.metadata().io_context("read", folder)?.is_dir() {
            return Err(Error::NotAFolder(folder.to_owned()));
        }
        let mut findings = Self::default();
        let ours: Vec<_> = ours.iter().filter_map(|it| identity(it)).collect();
        let mut pending = vec![(folder.to_owned(), Some(Claim::Bystander))];
        while let Some((path, claim)) = pending.pop() {
            match findings.visit(&path, claim, &ours) {
                Ok(folders) => pending.extend(folders),
                Err(error) if path == folder => {
                    return Err(IoError::new("read", folder, error).into());
                }
                Err(error) => findings.skipped.push((path, error.to_string())),
            }
            if findings.inputs.len() > MOST_FILES {
                return Err(Error::TooManyFiles(folder.to_owned()));
            }
        }
        if !findings.from_fuzzer {
            (findings.inputs.iter_mut()).for_each(|it| it.claim = Claim::Crash);
        }
        (findings.inputs).sort_by(|a, b| (a.claim, &a.path).cmp(&(b.claim, &b.path)));
        findings.skipped.sort();
        findings.ignored.sort();
        if findings.inputs.is_empty() && findings.skipped.is_empty() {
            return Err(Error::NoInputs(folder.to_owned()));
        }
        Ok(findings)
    }

    /// The [`Finding::input_name`] of most inputs, if most agree.
    pub fn input_name(&self) -> Option<OsString> {
        let claimed = (self.inputs.iter()).filter(|finding| finding.claim != Claim::Bystander);
        let mut names: Vec<_> = claimed.map(Finding::input_name).collect();
        names.sort();
        let commonest = names.get(names.len() / 2)?;
        let agreeing = names.iter().filter(|name| *name == commonest).count();
        commonest.clone().filter(|_| 2 * agreeing > names.len())
    }

    /// Takes a folder's files, and gives its folders. AFL's queue has no `claim`.
    fn visit(
        &mut self,
        folder: &Path,
        claim: Option<Claim>,
        ours: &[(u64, u64)],
    ) -> std::io::Result<Vec<(PathBuf, Option<Claim>)>> {
        let is_afl = folder.join("fuzzer_stats").is_file()
            || folder.join("queue").is_dir() && folder.join("crashes").is_dir();
        self.from_fuzzer |= is_afl;
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let (path, name) = (entry.path(), entry.file_name());
            let name = name.to_string_lossy();
            if name.starts_with('.') {
                self.ignored.push((path, "hidden"));
            } else if identity(&path).is_some_and(|found| ours.contains(&found)) {
                self.ignored
                    .push((path, "the program, or the folder of --out"));
            // A link to a folder is not followed, since it may lead in a circle.
            } else if entry.file_type()?.is_dir() {
                let claim = match name.split('.').next() {
                    Some("crashes") if is_afl => Some(Claim::Crash),
                    Some("hangs") if is_afl => Some(Claim::Hang),
                    Some("queue") if is_afl => None,
                    _ => claim,
                };
                folders.push((path, claim));
            } else if is_fuzzers_note(&name) || is_afl && AFL_RECORDS.contains(&&*name) {
                self.ignored.push((path, "a fuzzer's note or record"));
            } else if let Some(claim) = claim {
                let named = claim_of_name(&name);
                self.from_fuzzer |= named.is_some();
                let named = named.filter(|_| claim == Claim::Bystander);
                self.add(path, named.unwrap_or(claim));
            } else {
                self.ignored
                    .push((path, "in AFL's queue of passing inputs"));
            }
        }
        Ok(folders)
    }

    fn add(&mut self, path: PathBuf, claim: Claim) {
        let reason = match path.metadata() {
            Ok(found) if !found.is_file() => "not an ordinary file".to_owned(),
            Ok(found) if found.len() > MAX_INPUT as u64 => {
                format!("longer than the limit of {} MiB", MAX_INPUT >> 20)
            }
            found => match found.and_then(|found| File::open(&path).map(|_| found.len())) {
                Ok(length) => {
                    return self.inputs.push(Finding {
                        path,
                        claim,
                        length,
                    });
                }
                Err(error) => error.to_string(),
            },
        };
        self.skipped.push((path, reason));
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|it| (it.dev(), it.ino()))
}

/// AFL's note in `crashes`, honggfuzz's report, and the logs of libFuzzer's jobs.
fn is_fuzzers_note(name: &str) -> bool {
    let job = name
        .strip_prefix("fuzz-")
        .and_then(|it| it.strip_suffix(".log"));
    name == "README.txt"
        || name == "HONGGFUZZ.REPORT.TXT"
        || job.is_some_and(|job| job.parse::<u32>().is_ok())
}

fn claim_of_name(name: &str) -> Option<Claim> {
    let is_afl = (name.strip_prefix("id:").or(name.strip_prefix("id_")))
        .is_some_and(|rest| rest.bytes().take_while(u8::is_ascii_digit).count() >= 6);
    if is_afl {
        return Some(Claim::Crash);
    }
    if name.starts_with("SIG") && name.contains(".PC.") {
        let is_timeout = name.starts_with("SIGVTALRM");
        return Some(if is_timeout {
            Claim::Hang
        } else {
            Claim::Crash
        });
    }
    // libFuzzer's names are any prefix, a kind and a SHA-1.
    let (start, hash) = name.rsplit_once('-')?;
    let is_hash = hash.len() == 40 && hash.bytes().all(|it| it.is_ascii_hexdigit());
    let is_any = |kinds: [&str; 3]| is_hash && kinds.iter().any(|it| start.ends_with(it));
    if is_any(["crash", "leak", "minimized-from"]) {
        return Some(Claim::Crash);
    }
    is_any(["timeout", "oom", "slow-unit"]).then_some(Claim::Hang)
}

#[cfg(test)]
mod tests {
    use super::Claim::{Bystander, Crash, Hang};
    use super::*;

    const HASH: &str = "da39a3ee5e6b4b0d3255bfef95601890afd80709";

    /// Each file with what it should be taken for, and the name that the inputs should get.
    #[track_caller]
    fn check(files: &[(&str, Option<Claim>)], input_name: Option<&str>) {
        let folder = tempfile::tempdir().unwrap();
        for (name, _) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "x").unwrap();
        }
        let findings = Findings::scan(folder.path(), &[&folder.path().join("program")]).unwrap();
        for (name, claim) in files {
            let found = findings
                .inputs
                .iter()
                .find(|it| it.path == folder.path().join(name));
            assert_eq!(found.map(|it| it.claim), *claim, "{name}");
            let mut ignored = findings.ignored.iter();
            let is_ignored = ignored.any(|(path, _)| folder.path().join(name).starts_with(path));
            assert_eq!(is_ignored, claim.is_none(), "{name}");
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
            ("main/kept-by-hand", Some(Bystander)),
            ("main/minimised/one", Some(Bystander)),
            ("second/queue/.state/x", None),
            ("second/crashes/renamed", Some(Crash)),
        ];
        check(&files, None);
    }

    #[test]
    fn libfuzzer_and_honggfuzz_findings_stand_out_from_what_lies_around() {
        let files = [
            (&*format!("crash-{HASH}"), Some(Crash)),
            (&*format!("png_timeout-{HASH}"), Some(Hang)),
            (
                "SIGSEGV.PC.55.STACK.1a.CODE.1.ADDR.0.INSTR.mov.fuzz",
                Some(Crash),
            ),
            (&*format!("corpus/{HASH}"), Some(Bystander)),
            ("HONGGFUZZ.REPORT.TXT", None),
            ("fuzz-0.log", None),
            ("program", None),
        ];
        check(&files, None);
    }

    #[test]
    fn a_finding_keeps_its_own_suffix() {
        for (path, expected) in [
            ("a.PNG", Some("input.PNG")),
            ("v1.2/a.tar.gz", Some("input.tar.gz")),
            ("crash.001.c++", Some("input.c++")),
            ("v1.2/a", None),
            ("id:000001,orig:a.png,+cov", None),
        ] {
            let finding = Finding {
                path: path.into(),
                claim: Crash,
                length: 0,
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
