//! Results that share a target's id but not its build or its accepted lines. Those of different
//! builds are kept apart, and those of one source are scored against one set of lines.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use crate::bench::Error;
use crate::bench::provenance::sha256;
use crate::bench::record::Record;
use crate::bench::scoring::{self, Accepted};
use crate::bench::target::{Build, Catalog, Target};

/// A target's id with the digest of its source.
pub type Source = (String, String);

/// Fills in the build of older releases' results, which name only its folder in the cache, where
/// another result or the catalog's target has that folder too.
pub fn identify_builds(records: &mut [Record], catalog: &Catalog) {
    let folder_of = |record: &Record| {
        let key = record.provenance.as_ref()?.cache_key()?;
        Some((record.target.clone(), key.to_owned()))
    };
    let mut known: HashMap<_, Option<Build>> = (records.iter())
        .filter_map(|record| Some((folder_of(record)?, Some(record.build.clone()?))))
        .collect();
    for record in records.iter_mut().filter(|record| record.build.is_none()) {
        if let Some(folder) = folder_of(record) {
            let build = known.entry(folder).or_insert_with_key(|(id, key)| {
                let target = catalog.get(id).ok()?;
                (target.cache_key().ok()? == *key).then(|| target.describe_build().ok())?
            });
            record.build = build.clone();
        }
    }
}

/// Scores all the results of each source against its present accepted lines, and returns those.
pub fn score_alike(
    records: &mut [Record],
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<Source, Accepted>, Error> {
    let mut groups: BTreeMap<Source, Vec<&mut Record>> = BTreeMap::new();
    for record in records {
        if let Some(build) = &record.build {
            let source = (record.target.clone(), build.source.clone());
            groups.entry(source).or_default().push(record);
        }
    }
    let mut present = BTreeMap::new();
    for (source, mut group) in groups {
        let recorded = group.iter().filter_map(|record| record.accepted.as_ref());
        let newest = recorded.max_by_key(|accepted| accepted.read_ms);
        let Some(accepted) = present_lines(&source, newest, catalog) else {
            continue;
        };
        let rescore = |record: &mut &mut Record| match (record.folder.clone(), &record.accepted) {
            (None, _) => Ok(false),
            (_, Some(old)) if old.has_lines_of(&accepted) => Ok(false),
            (Some(folder), Some(_)) => scoring::rescore(record, &folder, &accepted).map(|()| true),
            (Some(folder), None) => scoring::rescore_older(record, &folder, &accepted),
        };
        let rescored: Vec<bool> = (group.par_iter_mut().map(rescore)).collect::<Result<_, _>>()?;
        let count = rescored.iter().filter(|&&is_rescored| is_rescored).count();
        if count > 0 {
            let (id, lines) = (&source.0, accepted.lines.join(", "));
            warnings.push(format!(
                "the accepted lines of {id} have changed to {lines}, so {count} of its rankings were scored again"
            ));
            let mut has_dropped = false;
            for record in group.iter_mut().filter(|record| record.accepted.is_none()) {
                has_dropped |= !std::mem::take(&mut record.baselines).is_empty();
            }
            if has_dropped {
                warnings.push(format!(
                    "the baselines that an older release stored for {id} cannot be scored again, and are left out"
                ));
            }
        }
        present.insert(source, accepted);
    }
    Ok(present)
}

/// Returns the lines of the target in `--targets-dir`, or else of the one that the `newest` result
/// came from. If neither has this source, the newest result's own lines stand.
fn present_lines(
    (id, source): &Source,
    newest: Option<&Accepted>,
    catalog: &Catalog,
) -> Option<Accepted> {
    let lines_of = |target: &Target| {
        let has_source = target.source_digest().is_ok_and(|own| own == *source);
        has_source.then(|| Accepted::of(target))
    };
    let folder = newest.and_then(|accepted| accepted.folder.as_deref());
    // A bundled target says nothing of the lines of a user's own that has taken its id.
    let listed =
        (catalog.get(id).ok()).filter(|target| target.folder.is_some() || folder.is_none());
    (listed.and_then(lines_of))
        .or_else(|| lines_of(&Target::load(folder?).ok()?))
        .or_else(|| newest.cloned())
}

/// Where one target and seed have results of several builds, or of several inputs under the seed's
/// name, gives each a mark that tables add to the target's id.
pub fn tell_builds_apart(records: &mut [Record], warnings: &mut Vec<String>) {
    let mut cases: BTreeMap<_, Vec<&mut Record>> = BTreeMap::new();
    for record in records {
        let case = (record.target.clone(), record.seed.clone());
        cases.entry(case).or_default().push(record);
    }
    for ((id, _), mut records) in cases {
        // A trial that never started has no hash of its seed, and joins the others of its build.
        let known_seed = records.iter().find_map(|record| record.provenance.as_ref());
        let known_seed = known_seed.map_or_else(String::new, |known| known.seed_sha256.clone());
        let mut versions = BTreeMap::new();
        let mut has_unrecorded = false;
        for record in &mut records {
            match Version::of(record, &known_seed) {
                Some(version) => {
                    record.build_mark = Some(version.mark());
                    versions.insert(version.mark(), version);
                }
                None => has_unrecorded |= record.error.is_none(),
            }
        }
        if has_unrecorded && !versions.is_empty() {
            warnings.push(format!(
                "RCABench's results do not name their build, and are compared with ours of {id} as if it were the same"
            ));
        }
        match versions.pop_first().filter(|_| !versions.is_empty()) {
            Some((first_mark, first)) => warnings.extend(versions.iter().map(|(mark, other)| {
                format!(
                    "the results of {id} differ in their build or seed, and are kept apart: against {id}#{first_mark}, {id}#{mark} has {}",
                    other.difference(&first)
                )
            })),
            None => (records.iter_mut()).for_each(|record| record.build_mark = None),
        }
    }
}

/// What was run under a target's id and a seed's name.
struct Version {
    build: Option<Build>,
    /// A digest of the build, or else the best that an older release recorded of the program.
    program: String,
    seed_sha256: String,
}

impl Version {
    fn of(record: &Record, known_seed: &str) -> Option<Self> {
        let provenance = record.provenance.as_ref();
        let program = match &record.build {
            Some(build) => build.digest(),
            None => (provenance?
                .cache_key()
                .unwrap_or(&provenance?.program_sha256))
            .to_owned(),
        };
        Some(Self {
            build: record.build.clone(),
            program,
            seed_sha256: (provenance.map_or(known_seed, |own| &own.seed_sha256)).to_owned(),
        })
    }

    fn mark(&self) -> String {
        let both = format!("{}{}", self.program, self.seed_sha256);
        format!("{:.8}", sha256(both.as_bytes()))
    }

    fn difference(&self, other: &Self) -> String {
        let builds = self.build.as_ref().zip(other.build.as_ref());
        let what = match self.program == other.program {
            true => "another input as its seed",
            false => "another program",
        };
        (builds.and_then(|(own, other)| own.difference(other))).unwrap_or_else(|| what.to_owned())
    }
}
