//! Compares each trial with what its folders already hold, so that nothing is lost or done twice.
//!
//! A stored result is kept, refused because it belongs to another experiment or build, set aside
//! because its method has a new release, or scored again because the accepted lines have changed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::plan::{PlannedRanking, Trial};
use super::record::{self, TrialRecord};
use super::scoring::{self, RecordedTruth};
use super::target::{BuildIdentity, DEFAULT_SEED};
use super::trial::TrialSettings;
use super::{Error, drift};
use crate::base::digest::sha256;
use crate::base::disk::ResultLayout;
use crate::console;
use crate::methods::Augmenter;
use crate::methods::external::ReleaseStamp;
use crate::session::exploration::{self, CorpusHeader, CorpusOrigin};
use crate::session::{self, provenance::Provenance};

/// The policy for results that are already in an output folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ExistingResults {
    Refuse,
    Overwrite,
    Resume { retry_failed: bool },
}

/// The state of comparing a plan with its folders. No result changes before `apply`.
pub(super) struct ResumeCheck<'a> {
    settings: &'a TrialSettings,
    /// The layout, folder and release digest of each result that another release of its method
    /// made.
    stale: Vec<(&'static ResultLayout<'static>, PathBuf, String)>,
    /// For each target id, its current accepted lines and the results that may need rescoring.
    to_rescore: BTreeMap<String, (RecordedTruth, Vec<TrialRecord>)>,
    /// For each target's id, the build that this command would run and its key in the cache. It is
    /// `None` if there is no compiler.
    builds: BTreeMap<String, Option<(BuildIdentity, String)>>,
    /// The warning for the first kept result that was made with other execution flags.
    drift_warning: Option<String>,
}

impl<'a> ResumeCheck<'a> {
    pub fn new(settings: &'a TrialSettings) -> Self {
        Self {
            settings,
            stale: Vec::new(),
            to_rescore: BTreeMap::new(),
            builds: BTreeMap::new(),
            drift_warning: None,
        }
    }

    /// Drops the steps of `trial` that are done, and refuses folders that may not be written.
    pub fn drop_finished_steps(&mut self, trial: &mut Trial<'_>) -> Result<(), Error> {
        let corpus = trial.corpus.clone();
        let header = trial.stored_corpus().map(CorpusHeader::read).transpose()?;
        let da_release = match &header {
            Some(header) => (header.origin.as_ref()).and_then(|origin| origin.release.clone()),
            None => trial.augmentation.and_then(Augmenter::stamp),
        };
        let has_rankings = !trial.rankings.is_empty();
        for planned in std::mem::take(&mut trial.rankings) {
            if self.is_due(trial, &planned, &da_release)? {
                trial.rankings.push(planned);
            }
        }
        match (corpus, trial.augmentation, header) {
            (Some(corpus), _, Some(header)) => {
                trial.check_stored_corpus(&corpus, &header)?;
                self.check_build(trial, &corpus, header.into_provenance().as_ref())?;
            }
            (Some(corpus), Some(method), _) => {
                let reusable = self.is_reusable(trial, &corpus, method, has_rankings)?;
                if reusable || (has_rankings && trial.rankings.is_empty()) {
                    trial.augmentation = None;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Acts on what the comparison found: warns, sets stale results aside, and saves new ranks.
    pub fn apply(self) -> Result<(), Error> {
        if let Some(warning) = &self.drift_warning {
            console::warn(warning);
        }
        // Setting a result aside also takes it out of every report.
        for (layout, folder, digest) in &self.stale {
            let name = Some(digest.as_str()).filter(|digest| !digest.is_empty());
            layout.at(folder).set_aside(name.unwrap_or("built-in"))?;
        }
        if let Some((_, first, _)) = self.stale.first() {
            console::note(&format!(
                "a method's release or mode has changed, so stored results are made again ({} in all); the old ones move to .stale/ in their folders, such as {}",
                self.stale.len(),
                first.display()
            ));
        }
        self.rescore()
    }

    /// Saves new ranks for the results whose target's accepted lines have changed.
    fn rescore(self) -> Result<(), Error> {
        let mut saved = Vec::new();
        for (id, (accepted, mut records)) in self.to_rescore {
            let outcomes = scoring::rescore(&id, &accepted, Vec::from_iter(&mut records))?;
            for (record, outcome) in records.into_iter().zip(outcomes) {
                if outcome.has_other_lines {
                    record.save_ranks()?;
                    saved.extend(record.folder);
                }
            }
        }
        if let Some(first) = saved.first() {
            console::note(&format!(
                "a target's accepted lines have changed, so stored rankings were scored again ({} in all), such as {}",
                saved.len(),
                first.display()
            ));
        }
        Ok(())
    }

    /// Refuses the result in `folder` if it came from another build of the target, or from a seed
    /// with the same name but different bytes.
    fn check_build(
        &mut self,
        trial: &Trial<'_>,
        folder: &Path,
        provenance: Option<&Provenance>,
    ) -> Result<(), Error> {
        let Some(provenance) = provenance.filter(|_| !self.settings.is_prepared) else {
            return Ok(());
        };
        let target = trial.target;
        let present = self.builds.entry(target.id.clone());
        let present =
            present.or_insert_with(|| target.describe_build().ok().zip(target.cache_key().ok()));
        let difference = (present.as_ref()).and_then(|(build, key)| match &provenance.build {
            Some(stored) => stored.difference(build),
            None => provenance.key_difference(key),
        });
        if let Some(difference) = difference {
            let folder = folder.to_owned();
            return Err(session::Error::OtherBuild { folder, difference }.into());
        }
        // A corpus that the user supplies has its own seed, which need not be one of the target's.
        if trial.da.is_some() || trial.corpus.is_none() {
            let present = sha256(&target.seed(trial.seed.as_deref())?);
            let stored = &provenance.seed_sha256;
            require_same(folder, "the seed of SHA-256", stored, &present)?;
        }
        Ok(())
    }

    /// Queues a kept result if it has the target's source code but maybe other accepted lines.
    fn queue_for_rescoring(&mut self, trial: &Trial<'_>, record: TrialRecord) {
        let Some(Some((build, key))) = self.builds.get(&trial.target.id) else {
            return;
        };
        let has_source = match &record.build {
            Some(stored) => stored.source == build.source,
            None => record.provenance.as_ref().and_then(Provenance::cache_key) == Some(key),
        };
        let present = RecordedTruth::from_target(trial.target);
        if has_source && present.may_differ_for(&record) {
            let to_rescore = self.to_rescore.entry(trial.target.id.clone());
            to_rescore.or_insert((present, Vec::new())).1.push(record);
        }
    }

    /// Returns whether a ranking has yet to be made. `da_release` is the release of the
    /// augmentation behind its corpus.
    fn is_due(
        &mut self,
        trial: &Trial<'_>,
        planned: &PlannedRanking,
        da_release: &Option<ReleaseStamp>,
    ) -> Result<bool, Error> {
        let folder = record::LAYOUT.at(&planned.folder);
        folder.recover()?;
        let existing = self.settings.existing;
        let record = match existing {
            ExistingResults::Overwrite => None,
            ExistingResults::Refuse => TrialRecord::read(&planned.folder).ok().flatten(),
            ExistingResults::Resume { .. } => TrialRecord::read(&planned.folder)?,
        };
        if let Some(record) = record {
            let belongs_here = trial.check_ranking(planned, &record);
            let is_current = is_same_release(&record.da_release, da_release)
                && is_same_release(&record.fe_release, &planned.method.stamp());
            if belongs_here.is_ok() && !is_current {
                let old = [&record.da_release, &record.fe_release].map(digest);
                let stale = (&record::LAYOUT, planned.folder.clone(), old.concat());
                self.stale.push(stale);
                return Ok(true);
            }
            if let ExistingResults::Resume { retry_failed } = existing {
                belongs_here?;
                if record.error.is_none() {
                    let origin = record.augmentation.as_ref().filter(|_| trial.da.is_some());
                    self.note_drift(trial, &planned.folder, record.provenance.as_ref(), origin);
                }
                if !(retry_failed && record.error.is_some()) {
                    self.check_build(trial, &planned.folder, record.provenance.as_ref())?;
                    self.queue_for_rescoring(trial, record);
                    return Ok(false);
                }
            }
        } else if matches!(existing, ExistingResults::Resume { .. }) && folder.is_complete() {
            // The original RCABench stores ranks but no record, so there is nothing to compare.
            return Ok(false);
        }
        folder.check_writable(existing == ExistingResults::Overwrite)?;
        Ok(true)
    }

    /// Returns whether the folder `corpus` already holds what `method` is to make.
    fn is_reusable(
        &mut self,
        trial: &Trial<'_>,
        corpus: &Path,
        method: Augmenter,
        has_rankings: bool,
    ) -> Result<bool, Error> {
        let folder = exploration::LAYOUT.at(corpus);
        folder.recover()?;
        let refuses_existing = self.settings.existing == ExistingResults::Refuse;
        let header = match self.settings.existing {
            ExistingResults::Overwrite => None,
            _ if !folder.is_complete() => None,
            ExistingResults::Refuse if !has_rankings => CorpusHeader::read(corpus).ok(),
            _ => Some(CorpusHeader::read(corpus)?),
        };
        if let Some(header) = header.filter(CorpusHeader::is_whole) {
            let origin = header.origin.as_ref();
            let belongs_here = trial.check_corpus_to_reuse(corpus, &header, method);
            // Only a corpus that this same trial made is set aside or silently reused.
            let ours = origin.filter(|origin| origin.target.is_some() && belongs_here.is_ok());
            if let Some(ours) = ours
                && !is_same_release(&ours.release, &method.stamp())
            {
                let old = digest(&ours.release);
                (self.stale).push((&exploration::LAYOUT, corpus.to_owned(), old));
                return Ok(false);
            }
            // Even without resuming, a command that adds an extraction reuses its trial's corpus.
            if !refuses_existing || (has_rankings && ours.is_some()) {
                belongs_here?;
                let provenance = origin.and_then(|origin| origin.provenance.as_ref());
                self.check_build(trial, corpus, provenance)?;
                if refuses_existing {
                    console::note(&format!("using the corpus already in {}", corpus.display()));
                } else {
                    self.note_drift(trial, corpus, provenance, origin);
                }
                return Ok(true);
            }
        }
        folder.check_writable(!refuses_existing)?;
        Ok(false)
    }

    fn note_drift(
        &mut self,
        trial: &Trial<'_>,
        folder: &Path,
        provenance: Option<&Provenance>,
        origin: Option<&CorpusOrigin>,
    ) {
        if self.drift_warning.is_none() {
            self.drift_warning =
                drift::describe(folder, provenance, origin, self.settings, trial.repeat);
        }
    }
}

/// Returns a release's digest, which is empty for a built-in method.
fn digest(release: &Option<ReleaseStamp>) -> String {
    (release.as_ref()).map_or_else(String::new, ReleaseStamp::full_digest)
}

/// Returns whether both are the same release, or both stand for a built-in method.
fn is_same_release(stored: &Option<ReleaseStamp>, present: &Option<ReleaseStamp>) -> bool {
    match (stored, present) {
        (Some(stored), Some(present)) => stored.agrees_with(present),
        _ => stored.is_none() && present.is_none(),
    }
}

impl Trial<'_> {
    /// Refuses a ranking that another experiment left where this trial's belongs.
    fn check_ranking(&self, planned: &PlannedRanking, record: &TrialRecord) -> Result<(), Error> {
        let folder = &planned.folder;
        require_same(folder, "target", &record.target, &self.target.id)?;
        require_same(folder, "extraction", &record.fe, planned.method.name())?;
        if let Some(method) = self.da {
            require_same(folder, "augmentation", &record.da, method.name())?;
        }
        if self.da.is_some() || self.corpus.is_none() {
            require_same(folder, "seed", &record.seed, self.seed_name())?;
        }
        Ok(())
    }

    /// Refuses a corpus of another target, seed or augmentation, or one with too short a time.
    fn check_corpus_to_reuse(
        &self,
        folder: &Path,
        header: &CorpusHeader,
        method: Augmenter,
    ) -> Result<(), Error> {
        self.check_stored_corpus(folder, header)?;
        if let Some(origin) = &header.origin {
            require_same(folder, "augmentation", &origin.method, method.name())?;
            let seed = origin.seed.as_deref().unwrap_or(DEFAULT_SEED);
            require_same(folder, "seed", seed, self.seed_name())?;
        }
        match header.seconds() {
            Some(seconds) if seconds < self.seconds as f64 => {
                let (found, wanted) = (seconds.to_string(), self.seconds.to_string());
                require_same(folder, "time", &found, &wanted)
            }
            _ => Ok(()),
        }
    }

    /// Refuses a corpus of another target or seed.
    fn check_stored_corpus(&self, folder: &Path, header: &CorpusHeader) -> Result<(), Error> {
        let origin = header.origin.as_ref();
        if let Some(target) = origin.and_then(|origin| origin.target.as_ref()) {
            require_same(folder, "target", target, &self.target.id)?;
        }
        match (origin.and_then(|origin| origin.seed.as_ref()), &self.seed) {
            (Some(found), Some(wanted)) => require_same(folder, "seed", found, wanted),
            _ => Ok(()),
        }
    }
}

/// Refuses a folder whose results have another value of `what` than the one that is asked for.
fn require_same(folder: &Path, what: &'static str, found: &str, wanted: &str) -> Result<(), Error> {
    if found == wanted {
        return Ok(());
    }
    Err(Error::Mismatch {
        folder: folder.to_owned(),
        what,
        found: found.to_owned(),
        wanted: wanted.to_owned(),
    })
}
