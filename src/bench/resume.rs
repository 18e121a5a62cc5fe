//! Comparing a trial with what its folders already hold, so that nothing is lost or redone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::plan::{Trial, Wanted};
use super::record::{self, Record};
use super::scoring::{self, Accepted, Scorer};
use super::target::{Build, DEFAULT_SEED};
use super::trial::Settings;
use super::{Error, drift};
use crate::base::digest::sha256;
use crate::base::disk::ResultLayout;
use crate::base::progress;
use crate::methods::Augmenter;
use crate::methods::external::ReleaseStamp;
use crate::session::exploration::{self, CorpusHeader, CorpusOrigin};
use crate::session::provenance::Provenance;

/// What becomes of results that are already there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Overwrite,
    Resume { retry_failed: bool },
}

/// What the folders of a plan were found to hold. Looking changes no result.
pub(super) struct Survey<'a> {
    existing: Existing,
    settings: &'a Settings,
    /// Results of another release of their method, with that release's digest.
    stale: Vec<(&'static ResultLayout<'static>, PathBuf, String)>,
    /// By a target's id, its accepted lines and the results that may be scored against others.
    outdated: BTreeMap<String, (Accepted, Vec<Record>)>,
    /// By a target's id, the build that this command would run and its key in the cache, unless
    /// there is no compiler.
    builds: BTreeMap<String, Option<(Build, String)>>,
    /// The first result that stays although it was made with other flags.
    pub drift: Option<drift::Drift>,
}

impl<'a> Survey<'a> {
    pub fn new(existing: Existing, settings: &'a Settings) -> Self {
        Self {
            existing,
            settings,
            stale: Vec::new(),
            outdated: BTreeMap::new(),
            builds: BTreeMap::new(),
            drift: None,
        }
    }

    /// Drops the steps that are done, and refuses folders that may not be written.
    pub fn trim(&mut self, trial: &mut Trial<'_>) -> Result<(), Error> {
        let corpus = trial.corpus.clone();
        let stored = corpus.as_deref().filter(|_| trial.augmentation.is_none());
        let header = stored.map(CorpusHeader::read).transpose()?;
        let feeding = match &header {
            Some(header) => header.origin.as_ref().and_then(|it| it.release.clone()),
            None => trial.augmentation.and_then(Augmenter::stamp),
        };
        let planned = std::mem::take(&mut trial.rankings);
        let ranks = !planned.is_empty();
        for wanted in planned {
            if self.is_wanted(trial, &wanted, &feeding)? {
                trial.rankings.push(wanted);
            }
        }
        match (corpus, trial.augmentation, header) {
            (Some(corpus), _, Some(header)) => {
                trial.check_stored(&corpus, &header)?;
                self.check_build(trial, &corpus, header.into_provenance().as_ref())?;
            }
            (Some(corpus), Some(method), _) => {
                let reusable = self.is_reusable(trial, &corpus, method, ranks)?;
                if reusable || (ranks && trial.rankings.is_empty()) {
                    trial.augmentation = None;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Moves the stale results out of the way, and out of every report.
    pub fn set_aside(&self) -> Result<(), Error> {
        for (layout, folder, digest) in &self.stale {
            let name = if digest.is_empty() {
                "built-in"
            } else {
                digest
            };
            layout.at(folder).set_aside(name)?;
        }
        if let Some((_, first, _)) = self.stale.first() {
            progress::note(&format!(
                "a method's release or mode has changed, so stored results are made again ({} in all); the old ones move to .stale/ in their folders, such as {}",
                self.stale.len(),
                first.display()
            ));
        }
        Ok(())
    }

    /// Saves new ranks for the results whose target's accepted lines have changed.
    pub fn rescore(&mut self) -> Result<(), Error> {
        let mut saved = Vec::new();
        for (id, (accepted, records)) in std::mem::take(&mut self.outdated) {
            let scorer = Scorer::new(&id, &accepted, &records)?;
            for mut record in records {
                if scorer.rescore(&mut record)?.has_other_lines {
                    scoring::save(&record)?;
                    saved.extend(record.folder);
                }
            }
        }
        if let Some(first) = saved.first() {
            progress::note(&format!(
                "a target's accepted lines have changed, so stored rankings were scored again ({} in all), such as {}",
                saved.len(),
                first.display()
            ));
        }
        Ok(())
    }

    /// Refuses what another build of the target, or another input under the seed's name, has left
    /// in `folder`.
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
        let difference = present
            .as_ref()
            .and_then(|(build, key)| match &provenance.build {
                Some(stored) => stored.difference(build),
                None => provenance.key_difference(key),
            });
        if let Some(difference) = difference {
            let folder = folder.to_owned();
            return Err(crate::session::Error::OtherBuild { folder, difference }.into());
        }
        // A stored corpus brings its own seed.
        if trial.da.is_some() || trial.corpus.is_none() {
            let present = sha256(&target.seed(trial.seed.as_deref())?);
            Mismatch(folder).unless("the seed of SHA-256", &provenance.seed_sha256, &present)?;
        }
        Ok(())
    }

    /// Notes a result that stays, if its source is the target's but its accepted lines may not be.
    fn check_lines(&mut self, trial: &Trial<'_>, record: Record) {
        let Some(Some((build, key))) = self.builds.get(&trial.target.id) else {
            return;
        };
        let has_source = match &record.build {
            Some(stored) => stored.source == build.source,
            None => record.provenance.as_ref().and_then(Provenance::cache_key) == Some(key),
        };
        let present = Accepted::of(trial.target);
        if has_source && present.may_differ_for(&record) {
            let outdated = self.outdated.entry(trial.target.id.clone());
            outdated.or_insert((present, Vec::new())).1.push(record);
        }
    }

    fn is_wanted(
        &mut self,
        trial: &Trial<'_>,
        wanted: &Wanted,
        feeding: &Option<ReleaseStamp>,
    ) -> Result<bool, Error> {
        let folder = record::LAYOUT.at(&wanted.folder);
        folder.recover()?;
        let resumes = matches!(self.existing, Existing::Resume { .. });
        let record = match self.existing {
            Existing::Overwrite => None,
            Existing::Refuse => Record::read(&wanted.folder).ok().flatten(),
            Existing::Resume { .. } => Record::read(&wanted.folder)?,
        };
        if let Some(record) = record {
            let own = trial.check_ranking(wanted, &record);
            let is_current = agree(&record.da_release, feeding)
                && agree(&record.fe_release, &wanted.method.stamp());
            if own.is_ok() && !is_current {
                let old = [&record.da_release, &record.fe_release].map(digest);
                let stale = (&record::LAYOUT, wanted.folder.clone(), old.concat());
                self.stale.push(stale);
                return Ok(true);
            }
            if let Existing::Resume { retry_failed } = self.existing {
                own?;
                if record.error.is_none() {
                    let origin = record.augmentation.as_ref().filter(|_| trial.da.is_some());
                    self.compare(trial, &wanted.folder, record.provenance.as_ref(), origin);
                }
                if !(retry_failed && record.error.is_some()) {
                    self.check_build(trial, &wanted.folder, record.provenance.as_ref())?;
                    self.check_lines(trial, record);
                    return Ok(false);
                }
            }
        } else if resumes && folder.is_complete() {
            return Ok(false);
        }
        folder.check_writable(self.existing == Existing::Overwrite)?;
        Ok(true)
    }

    fn is_reusable(
        &mut self,
        trial: &Trial<'_>,
        corpus: &Path,
        method: Augmenter,
        ranks: bool,
    ) -> Result<bool, Error> {
        let folder = exploration::LAYOUT.at(corpus);
        folder.recover()?;
        let refuses = self.existing == Existing::Refuse;
        let header = match self.existing {
            Existing::Overwrite => None,
            _ if !folder.is_complete() => None,
            Existing::Refuse if !ranks => CorpusHeader::read(corpus).ok(),
            _ => Some(CorpusHeader::read(corpus)?),
        };
        if let Some(header) = header.filter(CorpusHeader::is_whole) {
            let (origin, own) = (
                header.origin.as_ref(),
                trial.check_own(corpus, &header, method),
            );
            let ours = origin.filter(|it| it.target.is_some() && own.is_ok());
            if let Some(ours) = ours.filter(|ours| !agree(&ours.release, &method.stamp())) {
                let old = digest(&ours.release);
                (self.stale).push((&exploration::LAYOUT, corpus.to_owned(), old));
                return Ok(false);
            }
            // Naming the same augmentation again, with an extraction, asks only for the latter.
            if !refuses || (ranks && ours.is_some()) {
                own?;
                let provenance = origin.and_then(|it| it.provenance.as_ref());
                self.check_build(trial, corpus, provenance)?;
                match refuses {
                    true => {
                        progress::note(&format!("using the corpus already in {}", corpus.display()))
                    }
                    false => self.compare(trial, corpus, provenance, origin),
                }
                return Ok(true);
            }
        }
        folder.check_writable(!refuses)?;
        Ok(false)
    }

    fn compare(
        &mut self,
        trial: &Trial<'_>,
        folder: &Path,
        provenance: Option<&Provenance>,
        origin: Option<&CorpusOrigin>,
    ) {
        if self.drift.is_none() {
            self.drift = drift::between(folder, provenance, origin, self.settings, trial.repeat);
        }
    }
}

/// Empty for a built-in method.
fn digest(release: &Option<ReleaseStamp>) -> String {
    (release.as_ref()).map_or_else(String::new, ReleaseStamp::full_digest)
}

/// Whether both are the same release, or both a built-in method.
fn agree(stored: &Option<ReleaseStamp>, present: &Option<ReleaseStamp>) -> bool {
    match (stored, present) {
        (Some(stored), Some(present)) => stored.agrees_with(present),
        _ => stored.is_none() && present.is_none(),
    }
}

impl Trial<'_> {
    fn check_ranking(&self, wanted: &Wanted, record: &Record) -> Result<(), Error> {
        let differs = Mismatch(&wanted.folder);
        differs.unless("target", &record.target, &self.target.id)?;
        differs.unless("extraction", &record.fe, wanted.method.name())?;
        if let Some(method) = self.da {
            differs.unless("augmentation", &record.da, method.name())?;
        }
        if self.da.is_some() || self.corpus.is_none() {
            differs.unless("seed", &record.seed, self.seed_name())?;
        }
        Ok(())
    }

    /// Refuses a corpus that another experiment left where this trial's belongs.
    fn check_own(
        &self,
        corpus: &Path,
        header: &CorpusHeader,
        method: Augmenter,
    ) -> Result<(), Error> {
        self.check_stored(corpus, header)?;
        let differs = Mismatch(corpus);
        if let Some(origin) = &header.origin {
            differs.unless("augmentation", &origin.method, method.name())?;
            let seed = origin.seed.as_deref().unwrap_or(DEFAULT_SEED);
            differs.unless("seed", seed, self.seed_name())?;
        }
        match header.seconds() {
            Some(seconds) if seconds < self.seconds as f64 => {
                differs.unless("time", &seconds.to_string(), &self.seconds.to_string())
            }
            _ => Ok(()),
        }
    }

    fn check_stored(&self, corpus: &Path, header: &CorpusHeader) -> Result<(), Error> {
        let (differs, origin) = (Mismatch(corpus), header.origin.as_ref());
        if let Some(target) = origin.and_then(|it| it.target.as_ref()) {
            differs.unless("target", target, &self.target.id)?;
        }
        match (origin.and_then(|it| it.seed.as_ref()), &self.seed) {
            (Some(found), Some(wanted)) => differs.unless("seed", found, wanted),
            _ => Ok(()),
        }
    }
}

/// Compares what a folder holds with what is asked of it.
struct Mismatch<'a>(&'a Path);

impl Mismatch<'_> {
    fn unless(&self, what: &'static str, found: &str, wanted: &str) -> Result<(), Error> {
        if found == wanted {
            return Ok(());
        }
        Err(Error::Mismatch {
            folder: self.0.to_owned(),
            what,
            found: found.to_owned(),
            wanted: wanted.to_owned(),
        })
    }
}
