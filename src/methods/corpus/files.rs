//! Saves and loads a corpus in the original RCABench's format: `inputs/` and `result.json`.

use std::fs;
use std::io;
use std::iter::once;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize, de::Error as _};
use serde_json::{Map, Value};

use super::{Corpus, Entry, Label};
use crate::base::disk::{self, IoContext, IoError, SCHEMA};
use crate::base::text::{self, json};
use crate::engine::exec::MAX_INPUT;

const INDEX: &str = "result.json";
const INPUTS_DIR: &str = "inputs";
const SEED_FILE: &str = "seed";

/// The limit for all the inputs together, since they are held in memory.
const MAX_GIB: u64 = 4;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Disk(#[from] disk::Error),
    #[error("{0} holds no {INDEX}; run an augmentation first, with this folder as its output")]
    Missing(PathBuf),
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{0} is not a list of inputs: {1}; repair it or run the augmentation again")]
    Malformed(PathBuf, serde_json::Error),
    #[error("the input {0:?} is not a file inside {1}; copy it there and list its name")]
    Outside(String, PathBuf),
    #[error("{0} is longer than the limit of {limit} MiB; take it off the list", limit = MAX_INPUT >> 20)]
    TooLong(PathBuf),
    #[error("the inputs in {0} are longer in all than the limit of {MAX_GIB} GiB; list fewer")]
    TooLarge(PathBuf),
}

/// What a corpus folder holds.
#[derive(Debug)]
pub struct StoredCorpus {
    pub corpus: Corpus,
    /// The file of each entry.
    pub paths: Vec<PathBuf>,
    /// The seconds that the augmentation was given.
    pub max_timeout: f64,
    /// The keys of `result.json` other than those that describe the corpus.
    pub extra: Map<String, Value>,
}

/// The contents of `result.json`.
#[derive(Serialize, Deserialize)]
struct CorpusIndex {
    #[serde(default)]
    schema: u64,
    seed: String,
    #[serde(serialize_with = "as_text", deserialize_with = "parse_seconds")]
    max_timeout: f64,
    #[serde(flatten)]
    extra: Map<String, Value>,
    inputs: Vec<IndexEntry>,
}

#[derive(Serialize, Deserialize)]
struct IndexEntry {
    #[serde(deserialize_with = "parse_tag")]
    tag: Label,
    path: String,
    #[serde(deserialize_with = "parse_seconds")]
    time: f64,
    /// The original RCABench's tools expect the key; nothing reads its content.
    #[serde(skip_deserializing)]
    info: [(); 0],
}

/// Reads a tag, ignoring case and separators.
fn parse_tag<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Label, D::Error> {
    let tag = String::deserialize(from)?;
    match &*tag.trim().to_ascii_lowercase().replace(['_', '-', ' '], "") {
        "crash" => Ok(Label::Crash),
        "noncrash" => Ok(Label::Pass),
        _ => Err(D::Error::custom(format!(
            "the tag `{tag:.80}` is neither `crash` nor `non_crash`"
        ))),
    }
}

fn as_text<S: serde::Serializer>(seconds: &f64, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(seconds)
}

/// Reads a number of seconds, which the original RCABench sometimes writes as a string.
fn parse_seconds<'de, D: serde::Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    let value = Value::deserialize(from)?;
    let number = match &value {
        Value::String(text) => text.trim().parse().ok(),
        other => other.as_f64(),
    };
    let number = number.filter(|number| number.is_finite());
    number.ok_or_else(|| D::Error::custom(format!("{value} is not a number of seconds")))
}

impl Corpus {
    /// Writes `inputs/` and `result.json`, which has `extra` as further keys.
    ///
    /// `saved` is what the previous call wrote to the folder, if any. Only the difference is
    /// written, in an order that keeps `result.json` from ever listing a missing or partial file.
    pub fn save(
        &self,
        folder: &Path,
        saved: &[Entry],
        max_timeout: u64,
        extra: &Map<String, Value>,
    ) -> Result<(), Error> {
        let write_index =
            |entries| disk::rewrite(&folder.join(INDEX), index_json(entries, max_timeout, extra));
        let inputs = folder.join(INPUTS_DIR);
        disk::create_folder(&inputs)?;
        let pairs = saved.iter().zip(&self.entries);
        let common = pairs.take_while(|(old, new)| old == new).count();
        if common < saved.len() {
            write_index(&saved[..common])?;
        }
        for (number, entry) in saved.iter().enumerate().skip(common) {
            disk::remove(&inputs.join(file_name(number, entry)))?;
        }
        for (number, entry) in self.entries.iter().enumerate().skip(common) {
            disk::write(&inputs.join(file_name(number, entry)), &entry.bytes)?;
        }
        Ok(write_index(&self.entries)?)
    }

    /// Reads a folder that this program or the original RCABench wrote.
    pub fn load(folder: &Path) -> Result<StoredCorpus, Error> {
        let mut index = read_index(folder)?;
        let inputs = folder.join(INPUTS_DIR);
        let inputs = inputs.canonicalize().io_context("read", &inputs)?;

        index.inputs.retain(|input| input.path != index.seed);
        // The original RCABench lists inputs by label, but a corpus is ordered by time.
        index.inputs.sort_by(|a, b| a.time.total_cmp(&b.time));
        let names = once(&index.seed).chain(index.inputs.iter().map(|input| &input.path));
        let paths = (names.clone().map(|name| folder.join(INPUTS_DIR).join(name))).collect();
        let found = names.map(|name| find_input(&inputs, name));
        let found = found.collect::<Result<Vec<_>, _>>()?;
        if found.iter().map(|(_, size)| size).sum::<u64>() > MAX_GIB << 30 {
            return Err(Error::TooLarge(inputs));
        }

        let read = |(path, _): &(PathBuf, u64)| fs::read(path).io_context("read", path);
        let mut corpus = Self::from_seed(&read(&found[0])?);
        for (listed, file) in index.inputs.iter().zip(&found[1..]) {
            corpus.add(read(file)?.into(), listed.tag, listed.time);
        }
        Ok(StoredCorpus {
            corpus,
            paths,
            max_timeout: index.max_timeout,
            extra: index.extra,
        })
    }
}

/// Returns the name in `inputs/` of the entry with this index.
pub fn file_name(number: usize, entry: &Entry) -> String {
    match entry.label {
        _ if number == 0 => SEED_FILE.to_owned(),
        Label::Crash => format!("{number:06}_crash"),
        Label::Pass => format!("{number:06}_non_crash"),
    }
}

fn index_json(entries: &[Entry], max_timeout: u64, extra: &Map<String, Value>) -> String {
    let listed = |(number, entry): (usize, &Entry)| IndexEntry {
        tag: entry.label,
        path: file_name(number, entry),
        time: entry.time,
        info: [],
    };
    let mut extra = extra.clone();
    extra.retain(|key, _| !["schema", "seed", "max_timeout", "inputs"].contains(&key.as_str()));
    let index = CorpusIndex {
        schema: SCHEMA,
        seed: SEED_FILE.to_owned(),
        max_timeout: max_timeout as f64,
        extra,
        inputs: entries.iter().enumerate().skip(1).map(listed).collect(),
    };
    serde_json::to_string_pretty(&index).expect("every key is a string") + "\n"
}

fn read_index(folder: &Path) -> Result<CorpusIndex, Error> {
    let path = folder.join(INDEX);
    let text = text::read(&path, text::GENERATED_MIB).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::Missing(folder.to_owned()),
        _ => IoError::new("read", &path, cause).into(),
    })?;
    let malformed = |cause| Error::Malformed(path.clone(), cause);
    let found = json::schema(&text).map_err(malformed)?;
    if found > SCHEMA {
        return Err(disk::Error::TooNew(path, found).into());
    }
    json::parse(&text).map_err(malformed)
}

/// Returns the path and size of `name` in `folder`, a canonical path. A corpus may come from a
/// stranger, so path traversal by `..` or by a symlink is refused.
fn find_input(folder: &Path, name: &str) -> Result<(PathBuf, u64), Error> {
    let outside = || Error::Outside(name.to_owned(), folder.to_owned());
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if !Path::new(name).components().all(descends) {
        return Err(outside());
    }
    let mut path = folder.join(name);
    let mut metadata = path.symlink_metadata().io_context("read", &path)?;
    // Canonicalising costs a system call per path component, so plain file names skip it.
    if metadata.is_symlink() || name.contains('/') {
        path = path.canonicalize().io_context("read", &path)?;
        metadata = path.metadata().io_context("read", &path)?;
    }
    if !path.starts_with(folder) || !metadata.is_file() {
        return Err(outside());
    }
    if metadata.len() > MAX_INPUT as u64 {
        return Err(Error::TooLong(path));
    }
    Ok((path, metadata.len()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tempfile::TempDir;

    use super::*;

    /// Makes a folder with the inputs `seed`, `a` and `b`, each holding its own name.
    fn folder_with(index: &str) -> TempDir {
        let folder = TempDir::new().unwrap();
        fs::create_dir(folder.path().join(INPUTS_DIR)).unwrap();
        for name in ["seed", "a", "b"] {
            fs::write(folder.path().join(INPUTS_DIR).join(name), name).unwrap();
        }
        fs::write(folder.path().join(INDEX), index).unwrap();
        folder
    }

    /// Returns an index that lists one input.
    fn listing(path: &str) -> String {
        let inputs = [json!({"tag": "crash", "path": path, "time": 1})];
        json!({"seed": "seed", "max_timeout": 1, "inputs": inputs}).to_string()
    }

    #[test]
    fn a_saved_corpus_loads_unchanged_and_has_rcabenchs_form() {
        let mut corpus = Corpus::from_seed(b"boom");
        corpus.add([].into(), Label::Pass, 0.25);
        corpus.add([0xff].into(), Label::Crash, 3.0);
        let folder = TempDir::new().unwrap();
        let extra = Map::from_iter([("rng_seed".to_owned(), json!(u64::MAX))]);
        corpus.save(folder.path(), &[], 10, &extra).unwrap();

        let stored = Corpus::load(folder.path()).unwrap();
        assert_eq!(stored.corpus, corpus);
        assert_eq!((stored.max_timeout, stored.extra), (10.0, extra));
        let index = fs::read(folder.path().join(INDEX)).unwrap();
        let index: Value = serde_json::from_slice(&index).unwrap();
        assert_eq!(index["max_timeout"], "10");
        let path = "000001_non_crash";
        let first = json!({"tag": "non_crash", "path": path, "time": 0.25, "info": []});
        assert_eq!(index["inputs"][0], first);
    }

    #[test]
    fn saving_again_adds_the_new_inputs_and_removes_the_dropped_ones() {
        let (folder, mut saved) = (TempDir::new().unwrap(), Vec::new());
        for inputs in ["a", "abc", "ad"] {
            let mut corpus = Corpus::from_seed(b"boom");
            for byte in inputs.bytes() {
                let crashes = byte == b'd';
                let label = if crashes { Label::Crash } else { Label::Pass };
                corpus.add([byte].into(), label, 1.0);
            }
            (corpus.save(folder.path(), &saved, 1, &Map::new())).unwrap();
            assert_eq!(Corpus::load(folder.path()).unwrap().corpus, corpus);
            let files = fs::read_dir(folder.path().join(INPUTS_DIR)).unwrap();
            assert_eq!(files.count(), corpus.entries().len());
            saved = corpus.entries().to_vec();
        }
    }

    #[test]
    fn rcabenchs_list_is_put_in_order_of_time_with_the_seed_once() {
        let folder = folder_with(
            "\u{feff}{\"seed\": \"seed\", \"max_timeout\": \"900\", \"inputs\": [\r\n\
             {\"tag\": \"crash\", \"path\": \"a\", \"time\": 7, \"info\": [\"x\"]},\
             {\"tag\": \"crash\", \"path\": \"seed\", \"time\": 0, \"info\": []},\
             {\"tag\": \"Non-Crash\", \"path\": \"b\", \"time\": \"2.5\"}]}",
        );
        let corpus = Corpus::load(folder.path()).unwrap().corpus;
        let names = Vec::from_iter(corpus.entries().iter().map(|entry| &*entry.bytes));
        assert_eq!(names, [&b"seed"[..], b"b", b"a"]);
        assert_eq!(corpus.count(Label::Crash), 2);
        assert_eq!(corpus.until(2.5).entries().len(), 2);
        assert_eq!(corpus.until(-1.0), Corpus::from_seed(b"seed"));
    }

    #[test]
    fn paths_that_leave_the_inputs_folder_are_refused() {
        let elsewhere = folder_with("");
        let absolute = elsewhere.path().join(INDEX);
        let absolute = absolute.to_str().unwrap();
        for name in ["../result.json", absolute, "link/result.json", "link", ""] {
            let folder = folder_with(&listing(name));
            let link = folder.path().join("inputs/link");
            std::os::unix::fs::symlink(elsewhere.path(), link).unwrap();
            let error = Corpus::load(folder.path()).unwrap_err();
            assert!(matches!(error, Error::Outside(..)), "{name}: {error}");
        }
    }

    #[test]
    fn each_fault_is_named() {
        for (index, expected) in [
            (r#"{"schema": 2, "inputs": 0}"#.into(), "format version 2"),
            (listing("gone"), "inputs/gone"),
            (listing("a").replace("crash", "hang"), "`hang`"),
            (listing("a").replace(":1", ":\"soon\""), "\"soon\" is not"),
            (String::new(), "not a list of inputs"),
        ] {
            let error = Corpus::load(folder_with(&index).path()).unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
        let empty = TempDir::new().unwrap();
        assert!(matches!(Corpus::load(empty.path()), Err(Error::Missing(_))));
    }

    #[test]
    fn an_overlong_input_is_refused_unread() {
        let folder = folder_with(&listing("a"));
        let file = fs::File::create(folder.path().join("inputs/a")).unwrap();
        file.set_len(MAX_INPUT as u64 + 1).unwrap();
        let result = Corpus::load(folder.path());
        assert!(matches!(result, Err(Error::TooLong(_))));
    }
}
