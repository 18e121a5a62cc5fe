//! Handles results that share a name but differ in their build, release or accepted lines.
//! Different builds and releases are kept apart, and results of one source are scored against one
//! set of lines.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::base::digest::sha256;
use crate::bench::Error;
use crate::bench::record::TrialRecord;
use crate::bench::scoring::{self, LinesOrigin, RecordedTruth, Rescored};
use crate::bench::target::{self, BuildIdentity, Catalog, Target};
use crate::methods::external::ReleaseStamp;

/// A target's id with the digest of its source.
pub type SourceId = (String, String);

/// Returns the source of a record. Its digest is empty if it is not known.
pub fn source_id(record: &TrialRecord) -> SourceId {
    let digest = record.source.clone().unwrap_or_default();
    (record.target.clone(), digest)
}

/// Fills in each result's build and the digest of its source.
///
/// Older rcabench versions recorded only the build's cache key. Their build is taken from a newer
/// result or a catalog target with the same key. Failing that, the source is identified by
/// comparing the cached build's files with the target's.
pub fn identify_builds(records: &mut [TrialRecord], catalog: &Catalog) {
    let folder_of = |record: &TrialRecord| {
        let key = record.provenance.as_ref()?.cache_key()?;
        Some((record.target.clone(), key.to_owned()))
    };
    let mut known: HashMap<_, Option<BuildIdentity>> = (records.iter())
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
        record.source = record.own_digest().cloned().or(recorded).or_else(|| {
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

/// Scores the results of each source against the lines that are `given` for it, or else against its
/// current accepted lines, and returns those lines.
pub fn score_by_source(
    records: &mut [TrialRecord],
    catalog: &Catalog,
    given: &BTreeMap<SourceId, RecordedTruth>,
    warnings: &mut Vec<String>,
) -> Result<BTreeMap<SourceId, RecordedTruth>, Error> {
    let mut groups: BTreeMap<SourceId, Vec<&mut TrialRecord>> = BTreeMap::new();
    for record in records {
        if record.source.is_some() || record.provenance.is_some() {
            groups.entry(source_id(record)).or_default().push(record);
        }
    }
    let mut present = BTreeMap::new();
    for (source, mut group) in groups {
        let (id, digest) = &source;
        let recorded = group.iter().filter_map(|record| record.accepted.as_ref());
        let is_targets = |accepted: &RecordedTruth| accepted.origin == LinesOrigin::Target;
        let newest = recorded.max_by_key(|accepted| (is_targets(accepted), accepted.read_ms));
        // The lines of `explain --truth` hold, unless other results need those of the target.
        let has_own_lines = group.iter().all(|record| {
            record.own_digest().is_some() || record.accepted.iter().any(|own| !is_targets(own))
        });
        let candidates = match has_own_lines {
            true => Vec::new(),
            false => candidate_lines(id, newest, catalog)?,
        };
        let fitting = candidates.iter().find(|(source, _)| source == digest);
        let usual = (fitting.map(|(_, lines)| lines)).or(newest.filter(|_| !digest.is_empty()));
        // Older results keep their baselines if the given lines turn out to be the usual ones.
        let given = given.get(&source);
        let other = given.filter(|given| usual.is_none_or(|usual| !usual.has_lines_of(given)));
        let accepted = other.or(usual).cloned();
        if let Some(accepted) = &accepted {
            score_against(accepted, id, &mut group, warnings)?;
        }
        if let Some((_, lines)) = candidates.first().filter(|(source, _)| source != digest)
            && given.is_none()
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
    accepted: &RecordedTruth,
    id: &str,
    group: &mut [&mut TrialRecord],
    warnings: &mut Vec<String>,
) -> Result<(), Error> {
    let records = group.iter_mut().map(|record| &mut **record);
    let due = records.filter(|record| {
        accepted.may_differ_for(record) || record.run.is_some() || record.metrics.loc_near.is_none()
    });
    let outcomes = scoring::rescore(id, accepted, due.collect())?;
    let count = |holds: fn(&Rescored) -> bool| outcomes.iter().filter(|&each| holds(each)).count();
    if let changed @ 1.. = count(|outcome| outcome.has_other_lines)
        && accepted.origin != LinesOrigin::Report
    {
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
            "the baselines that an older release stored for {id} cannot be scored again, and are \
             left out; `rcabench run --fe Stack` makes them anew"
        ));
    }
    if let unsure @ 1.. = count(|outcome| outcome.lacks_functions) {
        warnings.push(format!(
            "the program behind {unsure} of an older release's rankings of {id} is gone, so their ranks by function may not fit the present lines"
        ));
    }
    Ok(())
}

/// Returns the source's digest and the accepted lines of up to two targets: the catalog's, and the
/// one that the `newest` result came from. Either may be absent, but a broken one is an error.
fn candidate_lines(
    id: &str,
    newest: Option<&RecordedTruth>,
    catalog: &Catalog,
) -> Result<Vec<(String, RecordedTruth)>, Error> {
    let lines_of = |target: &Target| {
        let digest = target.source_digest();
        digest.map(|digest| (digest, RecordedTruth::from_target(target)))
    };
    let folder = newest.and_then(|accepted| accepted.folder.as_deref());
    let mut candidates = Vec::new();
    match catalog.get(id) {
        // The results came from a user's target that only shares its id with this bundled one.
        Ok(target) if target.folder.is_none() && folder.is_some() => {}
        Ok(target) => candidates.push(lines_of(target)?),
        Err(target::Error::UnknownTarget { .. }) => {}
        Err(broken) => return Err(broken.into()),
    }
    match folder.filter(|folder| Target::exists(folder)) {
        // The catalog already has the target, so a broken folder at the old path is ignored.
        Some(folder) if !candidates.is_empty() => {
            candidates.extend(Target::load(folder).and_then(|target| lines_of(&target)));
        }
        Some(folder) => candidates.push(lines_of(&Target::load(folder)?)?),
        None => {}
    }
    Ok(candidates)
}

/// Appends `@` and a tag, mode or digest to the name of a method with results of several releases
/// or modes, so that their trials are not pooled. `stage` selects the augmentation or extraction.
pub fn mark_releases(
    records: &mut [TrialRecord],
    stage: impl Fn(&mut TrialRecord) -> (&mut String, &Option<ReleaseStamp>),
) {
    let mut known: BTreeMap<String, Vec<Option<ReleaseStamp>>> = BTreeMap::new();
    for (name, release) in records.iter_mut().map(&stage) {
        let releases = known.entry(name.clone()).or_default();
        if !releases.contains(release) {
            releases.push(release.clone());
        }
    }
    for (name, release) in records.iter_mut().map(&stage) {
        let (Some(own), all) = (release, &known[name.as_str()]) else {
            continue;
        };
        let stamps = || all.iter().flatten();
        // Older stamps hash only the method's program, not its other files. Stamps with the same
        // program count as one release, unless some of them disagree about those files.
        let identity = |stamp: &ReleaseStamp| {
            let alike = || stamps().filter(|other| other.digest == stamp.digest);
            match alike().all(|one| alike().all(|other| one.agrees_with(other))) {
                true => stamp.digest.clone(),
                false => stamp.full_digest(),
            }
        };
        let digest = identity(own);
        let others = Vec::from_iter(stamps().filter(|other| identity(other) != digest));
        if others.is_empty() && !all.contains(&None) {
            continue;
        }
        let mark = match own.mode {
            _ if others.iter().all(|other| other.tag != own.tag) => &own.tag,
            Some(mode) if others.iter().all(|other| other.mode != own.mode) => mode.name(),
            _ => digest.get(..8).unwrap_or(&digest),
        };
        *name = format!("{name}@{mark}");
    }
}

/// Marks the results of a target and seed that has several builds, or several inputs under the
/// seed's name. Tables add the mark to the target's id, so that those results are not pooled.
pub fn mark_builds(records: &mut [TrialRecord], warnings: &mut Vec<String>) {
    let mut cases: BTreeMap<_, Vec<&mut TrialRecord>> = BTreeMap::new();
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
            match ProgramVersion::new(record, &known_seed, &known_code) {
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
        // With fewer than two versions, no mark is needed.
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

/// The program and the input that were run under a target's id and a seed's name.
struct ProgramVersion {
    build: Option<BuildIdentity>,
    /// The digests of the build and its code. Old records have the cache key or the program's hash.
    program: String,
    seed_sha256: String,
}

impl ProgramVersion {
    /// Returns `None` for the original RCABench's results. `known_seed` and `known_code` fill in
    /// hashes that the record lacks.
    fn new(
        record: &TrialRecord,
        known_seed: &str,
        known_code: &HashMap<String, String>,
    ) -> Option<Self> {
        let provenance = record.provenance.as_ref();
        let program = match &record.build {
            Some(build) => {
                let own = provenance.and_then(|own| own.code_digest.as_ref());
                let code = own.or(known_code.get(&build.digest()));
                build.digest() + code.map_or("", String::as_str)
            }
            None => provenance
                .map(|old| old.cache_key().unwrap_or(&old.program_sha256))?
                .to_owned(),
        };
        Some(Self {
            build: record.build.clone(),
            program,
            seed_sha256: (provenance.map_or(known_seed, |own| &own.seed_sha256)).to_owned(),
        })
    }

    /// Returns the eight digits that tables add to the target's id.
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
