//! A ranking as it is stored. It repeats a few paths, names and reasons thousands of times, so
//! each text is kept once and named by its index.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::methods::rank::{Ranking, Suspect};
use crate::program::SourceLine;

#[derive(Serialize, Deserialize)]
pub struct StoredRanking {
    strings: Vec<Arc<str>>,
    suspects: Vec<Entry>,
}

/// The file, the line and the function.
type Place = (usize, u32, usize);
type Pairs = Vec<(String, String)>;

/// The place, the score, the reasons and the places of inlining. Only an external method's
/// finding has the rest: its fields, their pictures, and whether it names a whole function.
#[derive(Serialize, Deserialize)]
struct Entry(
    Place,
    Option<f64>,
    Vec<usize>,
    Vec<Place>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Pairs>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<Pairs>,
    #[serde(default, skip_serializing_if = "Option::is_none")] Option<bool>,
);

impl StoredRanking {
    pub fn of(ranking: &Ranking) -> Self {
        let mut strings = Strings::default();
        let mut suspects = Vec::new();
        for suspect in &ranking.suspects {
            let is_external = !suspect.fields.is_empty() || suspect.whole_function;
            let inlined_at = suspect.inlined_at.iter();
            suspects.push(Entry(
                strings.place(&suspect.line),
                Some(suspect.score),
                suspect.why.iter().map(|why| strings.index(why)).collect(),
                inlined_at.map(|call| strings.place(call)).collect(),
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
        let line = |(file, line, function): Place| {
            Some(SourceLine {
                file: strings.get(file)?.clone(),
                line,
                function: strings.get(function)?.clone(),
            })
        };
        let suspect = |Entry(place, score, why, inlined_at, fields, pictures, whole_function)| {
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
        Ok(ranking.map_err(crate::base::stored::damaged(path))?)
    }
}

#[derive(Default)]
struct Strings<'a> {
    list: Vec<Arc<str>>,
    indexes: HashMap<&'a str, usize>,
}

impl<'a> Strings<'a> {
    fn index(&mut self, text: &'a str) -> usize {
        *self.indexes.entry(text).or_insert_with(|| {
            self.list.push(text.into());
            self.list.len() - 1
        })
    }

    fn place(&mut self, line: &'a SourceLine) -> Place {
        (
            self.index(&line.file),
            line.line,
            self.index(&line.function),
        )
    }
}
