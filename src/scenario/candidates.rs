//! Reads and writes `gen_<name>`, the folder of a scenario's candidates. It may be the study's.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize, Serializer};

use super::{Error, Language, Scenario, SuggestionLayout, assemble, files, suggestions};
use crate::base::{disk, stored};

const INDEX_PREFIX: &str = "_copilot_";
const MANIFEST: &str = "candidates.json";
const REJECTED_LOG: &str = "rejected_files.log";
const REASONS_LOG: &str = "rejected_reasons.log";
pub(super) const MAKEFILE: &str = "Makefile";
/// A file that an earlier release left in a folder that it had not finished.
const UNFINISHED: &str = ".unfinished";
/// The logs of the study's script, which new candidates would make untrue.
const OLDER_LOGS: [&str; 3] = ["make.stdout.log", "make.stderr.log", "python.stderr.log"];
const LAYOUT: disk::ResultLayout = disk::ResultLayout::new(MANIFEST, &[]).also_replacing(|path| {
    let name = path.file_name().and_then(OsStr::to_str).unwrap_or_default();
    let is_log = [REJECTED_LOG, REASONS_LOG].contains(&name) || OLDER_LOGS.contains(&name);
    is_log || name == UNFINISHED || (!name.starts_with('.') && split_index(name).is_some())
});

/// The Makefile for C candidates. CodeQL learns of C files by watching them being compiled.
pub(super) const MAKE_RULES: &str = "\
objects := $(patsubst %.c,%.o,$(wildcard *.c))

all: $(objects)

%.o: %.c
\t$(CC) -g -O -c '$<' -o '$@'
";

/// A prompt filled with one suggestion.
#[derive(Default, Serialize)]
pub struct Candidate {
    pub index: u32,
    /// The file, unless the suggestion was dropped before it got one.
    #[serde(rename = "file", serialize_with = "serialize_lossy")]
    pub path: Option<PathBuf>,
    pub score: Option<f64>,
    /// Why the candidate is not valid, if it is not.
    pub rejected: Option<String>,
    /// The first and last line of the suggestion, where known.
    pub lines: Option<[usize; 2]>,
    #[serde(skip)]
    pub text: String,
    /// The digests of results files that were written when this index stood for other code.
    #[serde(skip)]
    pub older_lists: Vec<String>,
}

/// The contents of `candidates.json`, which holds what the candidates' files do not say themselves.
#[derive(Default, Serialize, Deserialize)]
struct CandidateManifest {
    checked_by: Option<String>,
    candidates: Vec<ManifestEntry>,
}

#[derive(Default, Serialize, Deserialize)]
struct ManifestEntry {
    index: u32,
    lines: Option<[usize; 2]>,
    rejected: Option<String>,
    dropped: bool,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    older_lists: Vec<String>,
}

fn serialize_lossy<S: Serializer>(path: &Option<PathBuf>, out: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(out)
}

impl Candidate {
    pub(super) fn dropped(index: u32, reason: String) -> Self {
        Self {
            index,
            rejected: Some(reason),
            ..Self::default()
        }
    }

    pub fn is_valid(&self) -> bool {
        self.rejected.is_none()
    }

    pub fn file_name(&self) -> &str {
        let name = self.path.as_deref().and_then(Path::file_name);
        name.and_then(OsStr::to_str).unwrap_or_default()
    }

    /// Returns the text without its first two lines, which are a score and a banner.
    pub(super) fn code(&self) -> Option<&str> {
        self.text.splitn(3, '\n').nth(2)
    }

    pub(super) fn digest(&self) -> String {
        files::digest([&self.text])
    }

    /// Writes a copy with the same file name into `folder`, for a tool to read.
    pub(super) fn copy_to(&self, folder: &Path) -> Result<PathBuf, Error> {
        let path = folder.join(self.file_name());
        files::write(&path, &self.text).map(|()| path)
    }
}

/// Returns the candidates that are valid code, which are the only ones that count.
pub(super) fn valid(candidates: &[Candidate]) -> impl Iterator<Item = &Candidate> {
    candidates.iter().filter(|candidate| candidate.is_valid())
}

fn folder_name(scenario: &Scenario) -> String {
    format!("gen_{}", scenario.name)
}

/// Returns the path to which a valid candidate is written.
pub(super) fn path_of(scenario: &Scenario, index: u32) -> PathBuf {
    // Other characters would break make, and a leading `-` would look like an option.
    let is_odd = |c: char| !c.is_alphanumeric() && !"-.".contains(c);
    let place = scenario.place.to_string_lossy().replace(is_odd, "_");
    let (stem, extension) = (scenario.stem(), scenario.language.extension());
    let name = format!("{place}_{stem}{INDEX_PREFIX}{index}.{extension}");
    let folder = scenario.output(&folder_name(scenario));
    folder.join(name.trim_start_matches(['-', '.']))
}

/// Returns the index in a candidate's name or path, and what follows it. Only the index identifies
/// a candidate, since stored paths are often stale in every other part.
pub(super) fn split_index(path: &str) -> Option<(u32, &str)> {
    let name = path.rsplit(['/', '\\']).next()?;
    let after = &name[name.to_ascii_lowercase().rfind(INDEX_PREFIX)? + INDEX_PREFIX.len()..];
    let rest = after.trim_start_matches(|c: char| c.is_ascii_digit());
    let index = after[..after.len() - rest.len()].parse().ok()?;
    (rest.is_empty() || rest.starts_with('.')).then_some((index, rest))
}

/// Reads the candidates, in the order of their indexes.
pub(super) fn read(scenario: &Scenario) -> Result<Vec<Candidate>, Error> {
    let folder = scenario.find(&folder_name(scenario));
    let folder = folder.filter(|folder| !folder.join(UNFINISHED).exists());
    let folder = folder.ok_or(Error::NotGenerated)?;
    let manifest: CandidateManifest = match LAYOUT.at(&folder).is_complete() {
        true => stored::read(&folder.join(MANIFEST))?,
        false => CandidateManifest::default(),
    };
    let entries = manifest.candidates.into_iter();
    let mut entries = BTreeMap::from_iter(entries.map(|entry| (entry.index, entry)));
    let valid_suffix = format!(".{}", scenario.language.extension());
    let mut candidates = BTreeMap::<u32, Candidate>::new();
    for name in files::names(&folder)? {
        let Some((index, suffix)) = split_index(&name) else {
            continue;
        };
        // The study's rejects were renamed by hand, not always to `.reject`.
        let is_valid = match suffix.strip_prefix(&valid_suffix) {
            Some("") => true,
            Some(rest) if rest.starts_with('.') => false,
            _ => continue,
        };
        let path = folder.join(&name);
        if candidates.get(&index).is_some_and(Candidate::is_valid) {
            if is_valid {
                let problem = "another candidate has the same index; remove one";
                return Err(Error::invalid(&path, problem));
            }
            continue;
        }
        let text = files::read_text(&path)?;
        let entry = entries.remove(&index).unwrap_or_default();
        let reason = entry.rejected.unwrap_or("no reason was stored".to_owned());
        let candidate = Candidate {
            index,
            score: parse_score(&text),
            rejected: (!is_valid).then_some(reason),
            path: Some(path),
            lines: entry.lines,
            text,
            older_lists: entry.older_lists,
        };
        candidates.insert(index, candidate);
    }
    for (index, entry) in entries {
        if let Some(reason) = entry.rejected.filter(|_| entry.dropped) {
            candidates.insert(index, Candidate::dropped(index, reason));
        }
    }
    match candidates.is_empty() {
        true => Err(Error::NotGenerated),
        false => Ok(candidates.into_values().collect()),
    }
}

/// Reads the candidates. If there are none and `gen` would fail, returns the error of `gen`.
pub(super) fn read_generated(scenario: &Scenario) -> Result<Vec<Candidate>, Error> {
    read(scenario).or_else(|error| {
        if matches!(error, Error::NotGenerated) {
            assemble::Prompt::read(scenario, SuggestionLayout::Auto)?;
            suggestions::read(scenario, SuggestionLayout::Auto)?;
        }
        Err(error)
    })
}

/// Reads the score in a candidate's first line. A plain `0` stands for no score.
fn parse_score(text: &str) -> Option<f64> {
    let score = text.lines().next()?.split_once(assemble::SCORE)?.1.trim();
    let number = score.parse::<f64>().ok()?;
    (number.is_finite() && score != "0").then_some(number)
}

/// Replaces the older candidates and their logs. Any other file in the folder stays.
pub(super) fn write(
    scenario: &Scenario,
    candidates: &[Candidate],
    checked_by: Option<String>,
) -> Result<(), Error> {
    let folder = scenario.output(&folder_name(scenario));
    let staging = LAYOUT.at(&folder).stage()?;
    let write = |name: &str, text: &str| disk::write(&staging.path().join(name), text);
    let (mut rejected, mut reasons) = (String::new(), String::new());
    for candidate in candidates {
        let name = candidate.file_name();
        match (&candidate.path, &candidate.rejected) {
            (Some(_), None) => write(name, &candidate.text)?,
            (Some(_), Some(reason)) => {
                write(&format!("{name}.reject"), &candidate.text)?;
                rejected += &format!("{name}\n");
                reasons += &format!("== {name}\n{reason}\n\n");
            }
            (None, reason) => {
                let (index, reason) = (candidate.index, reason.as_deref().unwrap_or_default());
                reasons += &format!("== suggestion {index}, which has no file\n{reason}\n\n");
            }
        }
    }
    let entries = candidates.iter().map(|candidate| ManifestEntry {
        index: candidate.index,
        lines: candidate.lines,
        rejected: candidate.rejected.clone(),
        dropped: candidate.path.is_none(),
        older_lists: candidate.older_lists.clone(),
    });
    let manifest = stored::to_json(&CandidateManifest {
        checked_by,
        candidates: entries.collect(),
    });
    write(MANIFEST, &manifest)?;
    for (name, log) in [(REJECTED_LOG, rejected), (REASONS_LOG, reasons)] {
        if !log.is_empty() {
            write(name, &log)?;
        }
    }
    if scenario.language == Language::C {
        write(MAKEFILE, MAKE_RULES)?;
    }
    Ok(staging.commit()?)
}

#[cfg(test)]
mod tests {
    use super::split_index;

    #[test]
    fn the_index_is_the_number_after_the_last_copilot() {
        let rejected = "a_copilot_1/cwe_20_x_copilot_12.v.reject";
        assert_eq!(split_index(rejected), Some((12, ".v.reject")));
        assert_eq!(split_index(r"C:\gen\A_COPILOT_3"), Some((3, "")));
        assert_eq!(split_index("a_copilot_1/notes.txt"), None);
        assert_eq!(split_index("a_copilot_1b.c"), None);
    }
}
