//! The stored form of a ranking. A ranking repeats a few paths, names and reasons thousands of
//! times, so each text is stored once and referred to by its index.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FunctionSpan, Ranking, Suspect};
use crate::base::stored::{self, Error};
use crate::program::SourceLine;

#[derive(Serialize, Deserialize)]
pub struct StoredRanking {
    strings: Vec<Arc<str>>,
    suspects: Vec<StoredSuspect>,
}

/// The file, the line number and the function. The file and the function index `strings`.
type StoredLine = (usize, u32, usize);
type KeyValues = Vec<(String, String)>;

/// A `Suspect` as a tuple: `line`, `score`, `why` and `inlined_at`. Only an external method's
/// finding has the rest: `fields`, `pictures` and `whole_function`.
#[derive(Serialize, Deserialize)]
struct StoredSuspect(
    StoredLine,
    Option<f64>,
    Vec<usize>,
    Vec<StoredLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<KeyValues>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<KeyValues>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<bool>,
);

impl StoredRanking {
    pub fn pack(ranking: &Ranking) -> Self {
        let mut strings = StringTable::default();
        let mut suspects = Vec::new();
        for suspect in &ranking.suspects {
            let is_external = !suspect.fields.is_empty() || suspect.whole_function;
            let inlined_at = suspect.inlined_at.iter();
            suspects.push(StoredSuspect(
                strings.intern_line(&suspect.line),
                Some(suspect.score),
                suspect.why.iter().map(|why| strings.intern(why)).collect(),
                inlined_at.map(|call| strings.intern_line(call)).collect(),
                is_external.then(|| suspect.fields.clone()),
                is_external.then(|| suspect.pictures.clone()),
                is_external.then_some(suspect.whole_function),
            ));
        }
        Self {
            strings: strings.list,
            suspects,
        }
    }

    /// Restores the ranking. `path` is the file that an error names.
    pub fn unpack(self, path: &Path) -> Result<Ranking, Error> {
        let Self { strings, suspects } = self;
        let line = |(file, line, function): StoredLine| {
            Some(SourceLine {
                file: strings.get(file)?.clone(),
                line,
                function: strings.get(function)?.clone(),
            })
        };
        let suspect =
            |StoredSuspect(place, score, why, inlined_at, fields, pictures, whole_function)| {
                let why = (why.into_iter()).map(|index| Some(strings.get(index)?.to_string()));
                Some(Suspect {
                    why: why.collect::<Option<_>>()?,
                    inlined_at: inlined_at.into_iter().map(line).collect::<Option<_>>()?,
                    fields: fields.unwrap_or_default(),
                    pictures: pictures.unwrap_or_default(),
                    whole_function: whole_function.unwrap_or_default(),
                    // JSON has null for an infinite score.
                    ..Suspect::new(line(place)?, score.unwrap_or(f64::INFINITY), String::new())
                })
            };
        let ranking: Option<Ranking> = suspects.into_iter().map(suspect).collect();
        let ranking = ranking.ok_or("an index lies outside its `strings`");
        ranking.map_err(stored::damaged(path))
    }
}

/// The spans of each file.
#[derive(Default, Serialize, Deserialize)]
pub struct StoredSpans(BTreeMap<Arc<str>, Vec<StoredSpan>>);

/// The function, the first line and the last line.
type StoredSpan = (Arc<str>, u32, u32);

impl StoredSpans {
    /// Keeps the spans of the functions of `named`, since no other can affect a rank.
    pub fn pack<'a>(
        spans: &[FunctionSpan],
        named: impl IntoIterator<Item = &'a SourceLine>,
    ) -> Self {
        let named = named.into_iter().map(|line| (&line.file, &line.function));
        let (named, mut stored) = (HashSet::<_>::from_iter(named), Self::default());
        for span in spans {
            if named.contains(&(&span.file, &span.function)) {
                let in_file = stored.0.entry(span.file.clone()).or_default();
                in_file.push((span.function.clone(), span.first, span.last));
            }
        }
        stored
    }

    pub fn unpack(self) -> Vec<FunctionSpan> {
        let mut all = Vec::new();
        for (file, spans) in self.0 {
            let span = |(function, first, last)| FunctionSpan {
                file: file.clone(),
                function,
                first,
                last,
            };
            all.extend(spans.into_iter().map(span));
        }
        all
    }
}

#[derive(Default)]
struct StringTable<'a> {
    list: Vec<Arc<str>>,
    indexes: HashMap<&'a str, usize>,
}

impl<'a> StringTable<'a> {
    fn intern(&mut self, text: &'a str) -> usize {
        *self.indexes.entry(text).or_insert_with(|| {
            self.list.push(text.into());
            self.list.len() - 1
        })
    }

    fn intern_line(&mut self, line: &'a SourceLine) -> StoredLine {
        let (file, function) = (self.intern(&line.file), self.intern(&line.function));
        (file, line.line, function)
    }
}
