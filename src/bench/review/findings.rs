//! The lines that are up for review: the first few of every ranking, pooled.
//!
//! Whether a line causes a bug does not depend on who named it, so it is judged once.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::bench::results::{Results, Row, Source};
use crate::bench::{record, target};
use crate::methods::rank::{Ranking, Suspect};

/// A line of a target, named alike on every machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub target: String,
    /// The digest of the target's source, in another of which the line may be other code. It is
    /// empty where an older release or a person wrote the file.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// From the folder of the target's build, if it lies there.
    pub file: String,
    pub line: u32,
    /// Only where a method named a whole function. `line` is then its first, or 0.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub function: String,
}

pub struct Finding {
    pub place: Place,
    /// One for each method that named it, the best rank first. Never empty.
    pub mentions: Vec<Mention>,
}

/// A finding where one method ranked it best.
pub struct Mention {
    pub method: String,
    pub rank: usize,
    /// How many of the method's rankings have it.
    pub rankings: usize,
    pub suspect: Suspect,
}

pub struct Findings {
    /// How many lines were taken from each ranking.
    pub top: usize,
    /// By target, and then by best rank.
    pub all: Vec<Finding>,
    /// Every ranking with what it contributed, which for a failed one is nothing.
    pub rankings: Vec<(Row, Vec<Place>)>,
}

impl Place {
    pub fn target_source(&self) -> Source {
        (self.target.clone(), self.source.clone())
    }

    fn of((target, source): &Source, suspect: &Suspect) -> Self {
        let line = &suspect.line;
        let path = Path::new(&*line.file);
        let file = target::split_build(path).map_or(path, |(_, rest)| rest);
        Self {
            target: target.clone(),
            source: source.clone(),
            file: file.to_string_lossy().into_owned(),
            line: line.line,
            function: match suspect.whole_function {
                true => line.function.to_string(),
                false => String::new(),
            },
        }
    }
}

impl Finding {
    pub fn best(&self) -> &Mention {
        &self.mentions[0]
    }
}

impl Findings {
    /// Leaves out results that keep no ranking: RCABench's, and the baselines of other trials.
    pub fn gather(results: &Results, top: usize) -> Result<Self, Error> {
        let read = results.rows.par_iter().filter_map(|row| {
            let lines = match (row.folder.as_ref()?, &row.error) {
                (_, Some(_)) => Ok(Vec::new()),
                (folder, None) => record::read_ranking(folder).map(|it| first_lines(&it, top)),
            };
            Some(lines.map(|lines| (row, lines)))
        });
        let mut pool: BTreeMap<Place, Vec<Mention>> = BTreeMap::new();
        let mut rankings = Vec::new();
        for ranking in read.collect::<Vec<_>>() {
            let (row, lines) = ranking?;
            let mut places = Vec::new();
            for (suspect, rank) in lines.into_iter().zip(1..) {
                let place = Place::of(&row.source, &suspect);
                let mentions = pool.entry(place.clone()).or_default();
                mention(mentions, row.method.name(), rank, suspect);
                places.push(place);
            }
            rankings.push((row.clone(), places));
        }
        let finding = |(place, mut mentions): (Place, Vec<Mention>)| {
            mentions.sort_by_key(|it| it.rank);
            Finding { place, mentions }
        };
        let mut all: Vec<_> = pool.into_iter().map(finding).collect();
        all.sort_by_cached_key(|it| (it.place.target_source(), it.best().rank));
        Ok(Self { top, all, rankings })
    }

    /// Groups the findings by their target and its source.
    pub fn by_target(&self) -> impl Iterator<Item = &[Finding]> {
        (self.all).chunk_by(|a, b| a.place.target_source() == b.place.target_source())
    }

    /// Lists the digests of the sources in which the target has findings.
    pub fn sources_of(&self, target: &str) -> Vec<&str> {
        let places = self.by_target().map(|findings| &findings[0].place);
        let own = places.filter(|place| place.target == target);
        own.map(|place| &*place.source).collect()
    }
}

/// An analyser may say several things of one line, and a reviewer needs them all.
fn first_lines(ranking: &Ranking, top: usize) -> Vec<Suspect> {
    let mut lines = ranking.lines();
    lines.truncate(top);
    for first in &mut lines {
        let place = (&first.line, first.whole_function);
        let all = (ranking.suspects.iter()).filter(|it| (&it.line, it.whole_function) == place);
        for later in all.skip(1).filter(|it| !it.fields.is_empty()) {
            if !first.fields.ends_with(&later.fields) {
                first.fields.extend_from_slice(&later.fields);
                first.pictures.extend_from_slice(&later.pictures);
            }
        }
    }
    lines
}

fn mention(mentions: &mut Vec<Mention>, method: String, rank: usize, suspect: Suspect) {
    let Some(known) = mentions.iter_mut().find(|it| it.method == method) else {
        return mentions.push(Mention {
            method,
            rank,
            rankings: 1,
            suspect,
        });
    };
    known.rankings += 1;
    if rank < known.rank {
        (known.rank, known.suspect) = (rank, suspect);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::SourceLine;

    fn suspect(file: &str, line: u32, rule: &str) -> Suspect {
        let line = SourceLine {
            file: file.into(),
            line,
            function: "f".into(),
        };
        Suspect {
            fields: vec![("rule".to_owned(), rule.to_owned())],
            ..Suspect::new(line, 1.0, String::new())
        }
    }

    #[test]
    fn a_line_keeps_the_fields_of_all_its_findings() {
        let found = [(1, "leak"), (2, "unused"), (1, "null"), (1, "null")];
        let ranking = Ranking::from_iter(found.map(|(line, rule)| suspect("a.c", line, rule)));
        let lines = first_lines(&ranking, 1);
        let rules: Vec<_> = lines
            .iter()
            .flat_map(|it| &it.fields)
            .map(|it| &*it.1)
            .collect();
        assert_eq!(rules, ["leak", "null"]);
    }

    #[test]
    fn a_place_does_not_depend_on_the_cache_or_the_build() {
        let file = |path| Place::of(&Source::default(), &suspect(path, 1, "")).file;
        assert_eq!(file("/a/builds/toy-0123456789ab/source/lib/x.c"), "lib/x.c");
        assert_eq!(
            file("/builds/b/builds/toy-ba9876543210/source/lib/x.c"),
            "lib/x.c"
        );
        assert_eq!(
            file("/builds/my-toy/source/x.c"),
            "/builds/my-toy/source/x.c"
        );
    }
}
