//! The folder in which a triage is kept: its reports, and a run for each group.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use crate::analysis::Explanation;
use crate::bench::exploration::{self, Exploration, HTML_REPORT, JSON_REPORT, TEXT_REPORT};
use crate::bench::provenance::{Provenance, sha256};
use crate::corpus::Corpus;
use crate::exec::{Command, Needs, Subject};
use crate::pool::Deadline;
use crate::report::text::Text;
use crate::report::triage::Triage;
use crate::report::{self, html};
use crate::triage::behaviour::Baseline;
use crate::triage::{Error, FOUND, GROUPS, HTML_SUMMARY, LAYOUT, TEXT_SUMMARY};
use crate::{disk, progress};

/// How many ranked lines the reports of a group's run show.
const KEPT_TOP: usize = 10;

pub struct Out<'a> {
    path: &'a Path,
    /// Where the groups' runs are written, until the whole result is put in place.
    staging: disk::Staging<'a>,
    /// Why they could not be, which must not cost the user the printed report.
    lost: OnceCell<Error>,
    /// What all the groups' runs have in common.
    provenance: Provenance,
    _lock: disk::Lock,
}

impl<'a> Out<'a> {
    pub fn claim(
        path: &'a Path,
        overwrite: bool,
        sample: &Subject,
        command: &Command,
    ) -> Result<Self, Error> {
        let _lock = disk::lock(&[path.to_owned()])?;
        LAYOUT.at(path).check_writable(overwrite)?;
        let staging = LAYOUT.at(path).stage()?;
        disk::create_folder(&staging.path().join(GROUPS))?;
        Ok(Self {
            staging,
            lost: OnceCell::new(),
            provenance: Provenance::of(sample, command)?,
            path,
            _lock,
        })
    }

    pub fn keep_analysis(
        &self,
        group: usize,
        subject: &Subject,
        needs: Needs,
        mut found: Exploration,
        explanation: &Explanation,
        deadline: Deadline,
    ) {
        self.keep(|| {
            let folder = &self.run_of(group);
            let provenance = Some(self.provenance(subject.seed(), Some(needs)));
            match &mut found.origin {
                Some(origin) => origin.provenance = provenance,
                None => found.unexplored = provenance,
            }
            found.write(folder)?;
            for (name, text) in [
                (JSON_REPORT, report::json(explanation)),
                (HTML_REPORT, html::crash::explanation(explanation, KEPT_TOP)),
                (TEXT_REPORT, Text::new(explanation, KEPT_TOP).render()),
            ] {
                disk::write(&folder.join(name), text)?;
            }
            if !explanation.interrupted {
                match Baseline::keep(subject, &found.corpus, folder, deadline) {
                    Err(error @ Error::Disk(_)) => return Err(error),
                    kept => kept.unwrap_or_else(|error| progress::warn(&error.to_string())),
                }
            }
            Ok(())
        });
    }

    /// Copies a group's inputs to its run, and makes that one if there was no analysis.
    /// Gives the place that the run will have.
    pub fn keep_inputs(
        &self,
        group: usize,
        inputs: impl Iterator<Item = Vec<u8>>,
        needs: Option<Needs>,
    ) -> PathBuf {
        self.keep(|| {
            let folder = &self.run_of(group);
            let (copies, mut inputs) = (folder.join(FOUND), inputs.peekable());
            if let Some(first) = inputs.peek() {
                if !exploration::LAYOUT.at(folder).is_complete() {
                    let mut run = Exploration::of(Corpus::from_seed(first));
                    run.unexplored = Some(self.provenance(first, needs));
                    run.write(folder)?;
                }
                disk::create_folder(&copies)?;
            }
            // check-fix learns from the copies what the input file must be called.
            let name = self.provenance.input_file().unwrap_or_default();
            let name = name.to_string_lossy();
            let suffix = name.split_once('.').map_or("", |(_, suffix)| suffix);
            for (number, input) in inputs.enumerate() {
                let path = copies.join(format!("{number:06}"));
                disk::write(&path.with_extension(suffix), input)?;
            }
            Ok(())
        });
        self.path.join(GROUPS).join(group.to_string())
    }

    /// An interrupted triage replaces no other. Unless it is kept, the groups are left without a run.
    pub fn commit(self, triage: &mut Triage, top: usize) -> Result<(), Error> {
        self.keep(|| {
            let write = |name, text| disk::write(&self.staging.path().join(name), text);
            write(TEXT_SUMMARY, triage.text(top))?;
            write(HTML_SUMMARY, html::crash::triage(triage, top))?;
            Ok(write(LAYOUT.marker, triage.json())?)
        });
        let kept = match self.lost.into_inner() {
            Some(error) => Err(error),
            None if triage.interrupted => self.staging.commit_if_vacant().map_err(Error::from),
            None => self.staging.commit().map(|()| true).map_err(Error::from),
        };
        if !matches!(kept, Ok(true)) {
            triage.groups.iter_mut().for_each(|it| it.run = None);
        }
        kept.map(drop)
    }

    /// Writes a part of what is kept, unless an earlier one has failed.
    fn keep(&self, write: impl FnOnce() -> Result<(), Error>) {
        if self.lost.get().is_none()
            && let Err(error) = write()
        {
            self.lost.get_or_init(|| error);
        }
    }

    fn run_of(&self, group: usize) -> PathBuf {
        self.staging.path().join(GROUPS).join(group.to_string())
    }

    fn provenance(&self, seed: &[u8], needs: Option<Needs>) -> Provenance {
        Provenance {
            seed_sha256: sha256(seed),
            needs,
            ..self.provenance.clone()
        }
    }
}
