//! A run on its way to its folder. Its inputs are saved as they are found, so they survive a kill.

use std::path::Path;

use super::exploration::{Exploration, LAYOUT};
use crate::base::disk::Staging;
use crate::bench::Error;
use crate::methods::corpus::Entry;

/// A failure to save is only remembered, since the analysis is still worth finishing.
pub struct KeptRun<'a> {
    staging: Result<Staging<'a>, Error>,
    saved: Vec<Entry>,
    last_save: Result<(), Error>,
}

impl<'a> KeptRun<'a> {
    /// Any older run in `folder` stays until this one is committed.
    pub fn begin(folder: &'a Path) -> Self {
        Self {
            staging: LAYOUT.at(folder).stage().map_err(Error::from),
            saved: Vec::new(),
            last_save: Ok(()),
        }
    }

    /// If this fails, the inputs of earlier saves stay, and the next one tries again.
    pub fn save(&mut self, found: &Exploration) {
        if let Ok(staging) = &mut self.staging {
            self.last_save = found.write_after(&self.saved, staging.path());
            if self.last_save.is_ok() {
                self.saved = found.corpus.entries().to_vec();
                staging.keep_on_failure();
            }
        }
    }

    /// Gives the folder with the saved inputs, for the reports to be added before it is committed.
    pub fn into_staging(self) -> Result<Staging<'a>, Error> {
        self.last_save.and(self.staging)
    }
}
