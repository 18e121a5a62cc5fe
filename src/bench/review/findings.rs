//! Collects the lines to review: the first few of every ranking.
//!
//! Whether a line causes a bug does not depend on the method that named it, so each line becomes
//! one finding and is judged once.

use std::collections::BTreeMap;
use std::path::Path;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::base::paths::split_build;
use crate::bench::record;
use crate::bench::results::{RankingRow, ResultSet, SourceId};
use crate::methods::rank::{Ranking, Suspect};

/// A line of a target, named in a way that is the same on every machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FindingLocation {
    pub target: String,
    /// The digest of the target's source, since line numbers differ between sources. It is empty if
    /// an older rcabench or a person wrote the verdict file.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub source: String,
    /// The path from the top of the build's sources, or the whole path if it lies elsewhere.
    pub file: String,
    pub line: u32,
    /// The function, if a method named a whole one. `line` is then its first line, or 0.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub function: String,
}

/// A line to review, with what each method said about it.
#[derive(Clone)]
pub struct ReviewFinding {
    pub place: FindingLocation,
    /// One mention for each method that named the line, the best rank first. It is never empty.
    pub mentions: Vec<Mention>,
}

/// The best rank that one method gave a finding, and its reasons there.
#[derive(Clone)]
pub struct Mention {
    pub method: String,
    pub rank: usize,
    /// The number of the method's rankings that have the finding.
    pub rankings: usize,
    pub suspect: Suspect,
}

pub struct ReviewFindings {
    /// The number of lines taken from each ranking.
    pub top: usize,
    /// The findings, sorted by target and then by best rank.
    pub all: Vec<ReviewFinding>,
    /// Every ranking with the findings that it contributed. A failed one contributes none.
    pub rankings: Vec<(RankingRow, Vec<FindingLocation>)>,
}

impl FindingLocation {
    pub fn target_source(&self) -> SourceId {
        (self.target.clone(), self.source.clone())
    }

    fn new((target, source): &SourceId, suspect: &Suspect) -> Self {
        let line = &suspect.line;
        let path = Path::new(&*line.file);
        let file = split_build(path).map_or(path, |(_, rest)| rest);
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

impl ReviewFinding {
    pub fn best(&self) -> &Mention {
        &self.mentions[0]
    }
}

impl ReviewFindings {
    /// Takes the first `top` lines of each ranking. Rows without a stored ranking are skipped: the
    /// original RCABench's results, and baselines that only ran alongside another method.
    pub fn gather(results: &ResultSet, top: usize) -> Result<Self, Error> {
        let read = |row: &RankingRow, folder| match row.error {
            Some(_) => Ok(Vec::new()),
            None => record::read_ranking(folder).map(|ranking| first_lines(&ranking, top)),
        };
        let rows = results.rows.par_iter();
        let stored = rows.filter_map(|row| Some((row, read(row, row.folder.as_deref()?))));
        let mut mentions_at: BTreeMap<FindingLocation, Vec<Mention>> = BTreeMap::new();
        let mut rankings = Vec::new();
        for (row, lines) in stored.collect::<Vec<_>>() {
            let mut places = Vec::new();
            for (suspect, rank) in lines?.into_iter().zip(1..) {
                let place = FindingLocation::new(&row.source, &suspect);
                let mentions = mentions_at.entry(place.clone()).or_default();
                add_mention(mentions, row.method.name(), rank, suspect);
                places.push(place);
            }
            rankings.push((row.clone(), places));
        }
        let finding = |(place, mut mentions): (FindingLocation, Vec<Mention>)| {
            mentions.sort_by_key(|mention| mention.rank);
            ReviewFinding { place, mentions }
        };
        let mut all: Vec<_> = mentions_at.into_iter().map(finding).collect();
        all.sort_by_cached_key(|finding| (finding.place.target_source(), finding.best().rank));
        Ok(Self { top, all, rankings })
    }

    /// Groups the findings by their target and its source.
    pub fn by_target(&self) -> impl Iterator<Item = &[ReviewFinding]> {
        (self.all).chunk_by(|a, b| a.place.target_source() == b.place.target_source())
    }

    /// Lists the digests of the sources in which the target has findings.
    pub fn sources_of(&self, target: &str) -> Vec<&str> {
        let places = self.by_target().map(|findings| &findings[0].place);
        let own = places.filter(|place| place.target == target);
        own.map(|place| &*place.source).collect()
    }
}

/// Returns the first `top` distinct lines. A static analyser may report one line several times, so
/// each line gets the fields of all its reports.
fn first_lines(ranking: &Ranking, top: usize) -> Vec<Suspect> {
    let mut lines = ranking.lines();
    lines.truncate(top);
    for first in &mut lines {
        let place = (&first.line, first.whole_function);
        let all = (ranking.suspects.iter())
            .filter(|suspect| (&suspect.line, suspect.whole_function) == place);
        for later in all.skip(1).filter(|later| !later.fields.is_empty()) {
            if !first.fields.ends_with(&later.fields) {
                first.fields.extend_from_slice(&later.fields);
                first.pictures.extend_from_slice(&later.pictures);
            }
        }
    }
    lines
}

fn add_mention(mentions: &mut Vec<Mention>, method: String, rank: usize, suspect: Suspect) {
    let Some(known) = mentions.iter_mut().find(|mention| mention.method == method) else {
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
        let fields = lines.iter().flat_map(|line| &line.fields);
        let rules: Vec<_> = fields.map(|(_, rule)| rule).collect();
        assert_eq!(rules, ["leak", "null"]);
    }

    #[test]
    fn a_place_does_not_depend_on_the_cache_or_the_build() {
        let source = SourceId::default();
        let file = |path: &str| FindingLocation::new(&source, &suspect(path, 1, "")).file;
        for cache in ["/a", "/builds/b"] {
            let built = format!("{cache}/builds/toy-0123456789ab/source/lib/x.c");
            assert_eq!(file(&built), "lib/x.c");
        }
        let elsewhere = "/builds/my-toy/source/x.c";
        assert_eq!(file(elsewhere), elsewhere);
    }
}
