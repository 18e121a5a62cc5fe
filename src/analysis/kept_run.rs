//! A run on its way to its folder. Its inputs are saved as they are found, so they survive a kill.

use std::path::Path;

use crate::bench::Error;
use crate::bench::exploration::{Exploration, LAYOUT};
use crate::corpus::Entry;
use crate::disk::Staging;

/// After a failure to save, it only remembers the error: the analysis is still worth finishing.
pub struct KeptRun<'a> {
    staging: Result<Staging<'a>, Error>,
    saved: Vec<Entry>,
}

impl<'a> KeptRun<'a> {
    /// Any older run in `folder` stays until this one is committed.
    pub fn begin(folder: &'a Path) -> Self {
        Self {
            staging: LAYOUT.at(folder).stage().map_err(Error::from),
            saved: Vec::new(),
        }
    }

    pub fn save(&mut self, found: &Exploration) {
        if let Ok(staging) = &self.staging {
            match found.write_after(&self.saved, staging.path()) {
                Ok(()) => self.saved = found.corpus.entries().to_vec(),
                Err(error) => self.staging = Err(error),
            }
        }
    }

    /// Gives the folder with the saved inputs, for the reports to be added before it is committed.
    pub fn into_staging(self) -> Result<Staging<'a>, Error> {
        self.staging
    }
}
