//! Results that share a target's id but not its build or its accepted lines. Those of different
//! builds are kept apart, and those of one source are scored against one set of lines.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use rayon::prelude::*;

use crate::base::digest::sha256;
use crate::bench::Error;
use crate::bench::record::Record;
use crate::bench::scoring::{Accepted, Rescored, Scorer};
use crate::bench::target::{self, Build, Catalog, Target};

/// A target's id with the digest of its source.
pub type SourceId = (String, String);

/// Fills in the build of older releases' results, which name only its folder in the cache, where
/// another result or the catalog's target has that folder too. Then fills in each result's source,
/// for which the files in that folder can vouch as well.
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
    let mut sources = HashMap::new();
    for record in records {
        let recorded = record.build.as_ref().map(|build| build.source.clone());
        record.source = recorded.or_else(|| {
            let program = record.provenance.as_ref()?.program.first()?;
            let source = sources.entry((record.target.clone(), program.clone()));
            let source = source.or_insert_with_key(|(id, program)| {
                let target = catalog.get(id).ok()?;
                let is_source = target.is_source_of(Path::new(program)).ok()?;
                is_source.then(|| target.source_digest().ok())?
            });
            source.clone()
        });
    }
}

/// Scores all the results of each source against its present accepted lines, and returns those.
pub fn score_alike(
    records: &mut [Record],
    catalog: &Catalog,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<SourceId, Accepted>, Error> {
    let mut groups: BTreeMap<SourceId, Vec<&mut Record>> = BTreeMap::new();
    for record in records {
        if record.source.is_some() || record.provenance.is_some() {
            let digest = record.source.clone().unwrap_or_default();
            let source = (record.target.clone(), digest);
            groups.entry(source).or_default().push(record);
        }
    }
    let mut present = BTreeMap::new();
    for (source, mut group) in groups {
        let (id, digest) = &source;
        let recorded = group.iter().filter_map(|record| record.accepted.as_ref());
        let newest = recorded.max_by_key(|accepted| accepted.read_ms);
        let offered = offered_lines(id, newest, catalog)?;
        let fitting = offered.iter().find(|(source, _)| source == digest);
        let accepted = (fitting.map(|(_, lines)| lines))
            .or(newest.filter(|_| !digest.is_empty()))
            .cloned();
        if let Some(accepted) = &accepted {
            score_against(accepted, id, &mut group, warnings)?;
        }
        if let Some((_, lines)) = offered.first().filter(|(source, _)| source != digest)
            && group.iter().any(|record| lines.may_differ_for(record))
        {
            let why = match digest.is_empty() {
                true => {
                    "an older release built them otherwise, from a source that cannot be shown to be the target's"
                }
                false => "they come from another source",
            };
            let warning = format!(
                "some results of {id} are not scored against the lines that it now accepts, {}: {why}",
                lines.lines.join(", ")
            );
            warnings.extend(Some(warning).filter(|warning| !warnings.contains(warning)));
        }
        present.extend(accepted.map(|accepted| (source, accepted)));
    }
    Ok(present)
}

/// Scores the results of one source again where they need it, and says what has changed.
fn score_against(
    accepted: &Accepted,
    id: &str,
    group: &mut [&mut Record],
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let due = group.iter().map(|record| &**record);
    let scorer = Scorer::new(id, accepted, due.filter(|due| accepted.may_differ_for(due)))?;
    let outcomes: Vec<Rescored> = (group.par_iter_mut())
        .filter(|record| accepted.may_differ_for(record))
        .map(|record| scorer.rescore(record))
        .collect::<Result<_, _>>()?;
    let count = |holds: fn(&Rescored) -> bool| outcomes.iter().filter(|one| holds(one)).count();
    if let changed @ 1.. = count(|outcome| outcome.has_other_lines) {
        let lines = accepted.lines.join(", ");
        warnings.push(format!(
            "the accepted lines of {id} have changed to {lines}, so {changed} of its rankings were scored again"
        ));
    }
    // Ranks against unknown lines must not be pooled with ranks against known ones.
    if group.iter().all(|record| record.accepted.is_none()) {
        return Ok(());
    }
    let mut has_lost_baselines = count(|outcome| outcome.has_lost_baselines) > 0;
    for record in group.iter_mut().filter(|record| record.accepted.is_none()) {
        has_lost_baselines |= !std::mem::take(&mut record.baselines).is_empty();
    }
    if has_lost_baselines {
        warnings.push(format!(
            "the baselines that an older release stored for {id} cannot be scored again, and are left out"
        ));
    }
    if let unsure @ 1.. = count(|outcome| outcome.lacks_functions) {
        warnings.push(format!(
            "the program behind {unsure} of an older release's rankings of {id} is gone, so their ranks by function may not fit the present lines"
        ));
    }
    Ok(())
}

/// Returns the source's digest and the lines of the target in `--targets-dir`, and then of the one
/// that the `newest` result came from. Either may be absent, but not broken.
fn offered_lines(
    id: &str,
    newest: Option<&Accepted>,
    catalog: &Catalog,
) -> Result<Vec<(String, Accepted)>, Error> {
    let lines_of = |target: &Target| {
        target
            .source_digest()
            .map(|own| (own, Accepted::of(target)))
    };
    let folder = newest.and_then(|accepted| accepted.folder.as_deref());
    let mut offered = Vec::new();
    match catalog.get(id) {
        // A bundled target says nothing of the lines of a user's own that has taken its id.
        Ok(target) if target.folder.is_none() && folder.is_some() => {}
        Ok(target) => offered.push(lines_of(target)?),
        Err(target::Error::UnknownTarget { .. }) => {}
        Err(broken) => return Err(broken.into()),
    }
    match folder.filter(|folder| Target::exists(folder)) {
        // The user has named another folder, so a fault in this one is not in the way.
        Some(folder) if !offered.is_empty() => {
            offered.extend(Target::load(folder).and_then(|target| lines_of(&target)));
        }
        Some(folder) => offered.push(lines_of(&Target::load(folder)?)?),
        None => {}
    }
    Ok(offered)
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
        // Likewise for a result that has no digest of its machine code.
        let known_code: HashMap<String, String> = (records.iter())
            .filter_map(|record| {
                let code = record.provenance.as_ref()?.code_digest.clone()?;
                Some((record.build.as_ref()?.digest(), code))
            })
            .collect();
        let mut versions = BTreeMap::new();
        let mut has_unrecorded = false;
        for record in &mut records {
            match Version::of(record, &known_seed, &known_code) {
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
    /// Digests of the build and its code, or else the best that an older release recorded of the program.
    program: String,
    seed_sha256: String,
}

impl Version {
    fn of(record: &Record, known_seed: &str, known_code: &HashMap<String, String>) -> Option<Self> {
        let provenance = record.provenance.as_ref();
        let program = match &record.build {
            Some(build) => {
                let own = provenance.and_then(|own| own.code_digest.as_ref());
                let code = own.or(known_code.get(&build.digest()));
                build.digest() + code.map_or("", String::as_str)
            }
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
