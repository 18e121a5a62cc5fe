//! The folder in which a triage is kept: its reports, and a run for each group.

use std::cell::{Cell, OnceCell};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::base::monitor::Monitor;
use crate::base::pool::Deadline;
use crate::engine::exec::{Command, RunRequirements, Subject};
use crate::methods::corpus::Corpus;
use crate::report::text::TextReport;
use crate::report::triage::{TriageReport, path_text};
use crate::report::{self, html};
use crate::session::Explanation;
use crate::session::exploration::{self, Exploration, HTML_REPORT, JSON_REPORT, TEXT_REPORT};
use crate::session::provenance::Provenance;
use crate::triage::behaviour::RecordedBehaviour;
use crate::triage::{Error, FOUND, GROUPS, HTML_SUMMARY, LAYOUT, TEXT_SUMMARY};

/// How many ranked lines the reports of a group's run show.
const KEPT_TOP: usize = 10;

/// The groups are put in place as soon as they are known, and each exploration and explanation
/// when it is made, so that a kill costs only the step that was under way.
pub struct Out<'a> {
    path: &'a Path,
    /// Where this triage grows: `path`, or a folder inside while an older triage is there.
    root: &'a Path,
    /// Where the groups' runs are written, until they are put in place.
    staging: Option<disk::Staging<'a>>,
    /// Why something could not be written, which must not cost the user the printed report.
    lost: OnceCell<Error>,
    /// The longest that one step of storing has taken.
    slowest: Cell<Duration>,
    /// What all the groups' runs have in common.
    provenance: Provenance,
    /// How many ranked lines of each group the reports show.
    top: usize,
    _lock: disk::Lock,
}

/// The folder that the user has named.
pub struct Destination<'a> {
    path: &'a Path,
    unfinished: PathBuf,
    overwrite: bool,
}

impl<'a> Destination<'a> {
    pub fn new(path: &'a Path, overwrite: bool) -> Self {
        Self {
            unfinished: path.join("unfinished"),
            path,
            overwrite,
        }
    }
}

impl<'a> Out<'a> {
    pub fn claim(
        destination: &'a Destination<'a>,
        sample: &Subject,
        command: &Command,
        top: usize,
    ) -> Result<Self, Error> {
        let path = destination.path;
        let _lock = disk::lock(&[path.to_owned()])?;
        LAYOUT.at(path).check_writable(destination.overwrite)?;
        let root = match LAYOUT.at(path).is_complete() {
            true => &destination.unfinished,
            false => path,
        };
        LAYOUT.at(root).check_writable(true)?;
        let staging = LAYOUT.at(root).stage()?;
        disk::create_folder(&staging.path().join(GROUPS))?;
        Ok(Self {
            staging: Some(staging),
            lost: OnceCell::new(),
            slowest: Cell::default(),
            provenance: Provenance::of(sample, command)?,
            path,
            root,
            top,
            _lock,
        })
    }

    /// Begins a group's run with copies of its inputs, each given with the subject that ran it.
    pub fn keep_inputs<'s>(
        &self,
        group: usize,
        inputs: impl Iterator<Item = (Vec<u8>, &'s Subject)>,
        needs: Option<RunRequirements>,
    ) {
        self.keep(|| {
            let folder = &self.run_of(group);
            let (copies, mut inputs) = (folder.join(FOUND), inputs.peekable());
            if let Some((first, subject)) = inputs.peek() {
                let mut run = Exploration::of(Corpus::from_seed(first));
                run.unexplored = Some(self.provenance(subject, first, needs));
                run.write(folder)?;
                disk::create_folder(&copies)?;
            }
            for (number, (input, subject)) in inputs.enumerate() {
                // check-fix learns from each copy what the input file must be called.
                let name = subject.command().input_name.as_deref().unwrap_or_default();
                let name = name.to_string_lossy();
                let suffix = name.find('.').map_or("", |dot| &name[dot..]);
                disk::write(&copies.join(format!("{number:06}{suffix}")), input)?;
            }
            Ok(())
        });
    }

    /// Makes the groups' runs and the reports count. If that fails, the groups have no run.
    pub fn put_in_place(&mut self, triage: &mut TriageReport) {
        if let Some(staging) = self.staging.take() {
            self.keep(|| self.commit(staging, self.root, triage));
        }
    }

    pub fn keep_exploration(
        &self,
        group: usize,
        subject: &Subject,
        needs: RunRequirements,
        found: &mut Exploration,
    ) {
        let provenance = Some(self.provenance(subject, subject.seed(), Some(needs)));
        match &mut found.origin {
            Some(origin) => origin.provenance = provenance,
            None => found.unexplored = provenance,
        }
        self.keep(|| {
            let folder = self.run_of(group);
            let staging = exploration::LAYOUT.at(&folder).stage()?;
            found.write(staging.path())?;
            Ok(staging.commit()?)
        });
    }

    pub fn keep_explanation(
        &self,
        group: usize,
        subject: &Subject,
        corpus: &Corpus,
        explanation: &Explanation,
        deadline: Deadline,
    ) {
        self.keep(|| {
            let folder = &self.run_of(group);
            for (name, text) in [
                (JSON_REPORT, report::json(explanation)),
                (HTML_REPORT, html::crash::explanation(explanation, KEPT_TOP)),
                (TEXT_REPORT, TextReport::new(explanation, KEPT_TOP).render()),
            ] {
                disk::write_atomically(&folder.join(name), text)?;
            }
            Ok(())
        });
        if !explanation.interrupted {
            self.keep_behaviour(group, subject, corpus, deadline);
        }
    }

    /// Records what a group's inputs do, for `check-fix` to compare with.
    pub fn keep_behaviour(
        &self,
        group: usize,
        subject: &Subject,
        corpus: &Corpus,
        deadline: Deadline,
    ) {
        self.attempt(|| {
            match RecordedBehaviour::record(subject, corpus, &self.run_of(group), deadline) {
                Err(error @ Error::Disk(_)) => Err(error),
                kept => {
                    kept.unwrap_or_else(|error| deadline.monitor.warn(&error.to_string()));
                    Ok(())
                }
            }
        });
    }

    /// Brings the reports up to date.
    pub fn keep_reports(&self, triage: &TriageReport) {
        self.keep(|| {
            for (name, text) in self.reports(triage) {
                disk::write_atomically(&self.root.join(name), text)?;
            }
            Ok(())
        });
    }

    /// Replaces an older triage, unless this one was interrupted, and says whether everything
    /// was written.
    pub fn close(self, triage: &mut TriageReport, monitor: &Monitor) -> Result<(), Error> {
        if self.root != self.path && triage.interrupted {
            let [path, root] = [self.path, self.root].map(Path::display);
            monitor.note(&format!(
                "{path} keeps its older result; this one is in {root}"
            ));
        } else if self.root != self.path {
            self.keep(|| {
                let staging = LAYOUT.at(self.path).stage()?;
                let (groups, to) = (self.root.join(GROUPS), staging.path().join(GROUPS));
                fs::rename(&groups, to).io_context("read", &groups)?;
                for name in [LAYOUT.marker, TEXT_SUMMARY, HTML_SUMMARY] {
                    disk::remove(&self.root.join(name))?;
                }
                // It stays if the user has put something else there.
                drop(fs::remove_dir(self.root));
                self.commit(staging, self.path, triage)
            });
        }
        self.lost.into_inner().map_or(Ok(()), Err)
    }

    /// Adds the reports to the groups' runs in `staging`, which belongs to `folder`.
    fn commit(
        &self,
        staging: disk::Staging<'_>,
        folder: &Path,
        triage: &mut TriageReport,
    ) -> Result<(), Error> {
        for (group, number) in triage.groups.iter_mut().zip(1..) {
            group.run = Some(path_text(&folder.join(GROUPS).join(format!("{number}"))));
        }
        let mut reports = self.reports(triage).into_iter();
        let written =
            reports.try_for_each(|(name, text)| disk::write(&staging.path().join(name), text));
        let committed = written.and_then(|()| staging.commit());
        if committed.is_err() {
            triage.groups.iter_mut().for_each(|group| group.run = None);
        }
        Ok(committed?)
    }

    fn reports(&self, triage: &TriageReport) -> [(&'static str, String); 3] {
        [
            (TEXT_SUMMARY, triage.text(self.top)),
            (HTML_SUMMARY, html::crash::triage(triage, self.top)),
            (LAYOUT.marker, triage.json()),
        ]
    }

    /// How long to allow, on this disk, for storing one more group's results and for closing.
    pub fn time_to_finish(&self) -> Duration {
        // The exploration, its reports with the triage's, and the replacing of an older triage.
        let steps = 2 + u32::from(self.root != self.path);
        steps * self.slowest.get()
    }

    /// As `attempt`, for a step that only writes, and so shows how slow the disk is.
    fn keep(&self, write: impl FnOnce() -> Result<(), Error>) {
        let start = Instant::now();
        self.attempt(write);
        self.slowest.set(start.elapsed().max(self.slowest.get()));
    }

    /// Writes a part of what is kept, unless an earlier one has failed.
    fn attempt(&self, write: impl FnOnce() -> Result<(), Error>) {
        if self.lost.get().is_none()
            && let Err(error) = write()
        {
            self.lost.get_or_init(|| error);
        }
    }

    fn run_of(&self, group: usize) -> PathBuf {
        let root = self.staging.as_ref().map_or(self.root, disk::Staging::path);
        root.join(GROUPS).join(group.to_string())
    }

    fn provenance(
        &self,
        subject: &Subject,
        seed: &[u8],
        needs: Option<RunRequirements>,
    ) -> Provenance {
        let name = subject.command().input_name.as_ref();
        Provenance {
            seed_sha256: sha256(seed),
            input_name: name.map(|name| name.to_string_lossy().into_owned()),
            engine: subject.options().engine,
            needs,
            ..self.provenance.clone()
        }
    }
}
