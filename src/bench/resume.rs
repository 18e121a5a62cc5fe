//! Comparing a trial with what its folders already hold, so that nothing is lost or redone.

use std::path::Path;

use super::Error;
use super::exploration::{self, Header};
use super::plan::{Trial, Wanted};
use super::record::{self, Record};
use super::target::DEFAULT_SEED;
use crate::augment::Augmentation;
use crate::progress;

/// What becomes of results that are already there.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Existing {
    Refuse,
    Overwrite,
    Resume { retry_failed: bool },
}

impl Trial<'_> {
    /// Drops the steps that are done, and refuses folders that may not be written.
    pub(super) fn trim(&mut self, existing: Existing) -> Result<(), Error> {
        let planned = std::mem::take(&mut self.rankings);
        let ranks = !planned.is_empty();
        for wanted in planned {
            if !self.is_done(&wanted, existing)? {
                record::LAYOUT
                    .at(&wanted.folder)
                    .check_writable(existing == Existing::Overwrite)?;
                self.rankings.push(wanted);
            }
        }
        let corpus = exploration::LAYOUT.at(&self.corpus);
        let Some(method) = self.augmentation else {
            return self.check_stored(&Header::read(&self.corpus)?);
        };
        let reusable = match existing {
            Existing::Overwrite => false,
            _ if !corpus.is_complete() => false,
            // Naming the same augmentation again, with an extraction, asks only for the latter.
            Existing::Refuse => ranks && self.would_have_made(method)?,
            Existing::Resume { .. } => {
                let header = Header::read(&self.corpus)?;
                let whole = !header.origin.as_ref().is_some_and(|it| it.interrupted);
                if whole {
                    self.check_own(&header, method)?;
                }
                whole
            }
        };
        if !reusable {
            corpus.check_writable(existing != Existing::Refuse)?;
        } else if existing == Existing::Refuse {
            progress::note(&format!(
                "using the corpus already in {}",
                self.corpus.display()
            ));
        }
        if reusable || (ranks && self.rankings.is_empty()) {
            self.augmentation = None;
        }
        Ok(())
    }

    fn is_done(&self, wanted: &Wanted, existing: Existing) -> Result<bool, Error> {
        let Existing::Resume { retry_failed } = existing else {
            return Ok(false);
        };
        let Some(record) = Record::read(&wanted.folder)? else {
            return Ok(record::LAYOUT.at(&wanted.folder).is_complete());
        };
        let differs = Mismatch(&wanted.folder);
        differs.unless("target", &record.target, &self.target.id)?;
        differs.unless("extraction", &record.fe, wanted.method.name)?;
        if let Some(method) = self.augmentation {
            differs.unless("augmentation", &record.da, method.name)?;
            differs.unless("seed", &record.seed, self.seed_name())?;
        }
        Ok(!(retry_failed && record.error.is_some()))
    }

    fn would_have_made(&self, method: &Augmentation) -> Result<bool, Error> {
        let header = Header::read(&self.corpus)?;
        let ours = header
            .origin
            .as_ref()
            .is_some_and(|it| it.target.is_some() && !it.interrupted);
        Ok(ours && self.check_own(&header, method).is_ok())
    }

    /// Refuses a corpus that another experiment left where this trial's belongs.
    fn check_own(&self, header: &Header, method: &Augmentation) -> Result<(), Error> {
        self.check_stored(header)?;
        let differs = Mismatch(&self.corpus);
        if let Some(origin) = &header.origin {
            differs.unless("augmentation", &origin.method, method.name)?;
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

    fn check_stored(&self, header: &Header) -> Result<(), Error> {
        let (differs, origin) = (Mismatch(&self.corpus), header.origin.as_ref());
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
