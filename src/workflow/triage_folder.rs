//! Writes the folder of a triage: its reports, and a stored run for each group.

use std::cell::{Cell, OnceCell};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::explain::{record_behaviour, run_reports};
use super::triage::TriageJob;
use crate::base::digest::sha256;
use crate::base::disk::{self, IoContext};
use crate::base::monitor::Monitor;
use crate::base::pool::Deadline;
use crate::engine::exec::{Command, RunRequirements, Subject};
use crate::methods::corpus::Corpus;
use crate::report::html::crash::PageHome;
use crate::report::text::TextReport;
use crate::report::triage::{TriageReport, path_text};
use crate::report::{DEFAULT_TOP, html};
use crate::session::exploration::Exploration;
use crate::session::provenance::Provenance;
use crate::session::{Explanation, RunWriter};
use crate::triage::{Error, GROUP_INPUTS_FOLDER, GROUPS, HTML_SUMMARY, LAYOUT, TEXT_SUMMARY};

/// A triage that is being stored. The groups are put in place as soon as they are known, and each
/// exploration and explanation when it is made, so that a kill costs only the step under way.
pub struct TriageWriter<'a> {
    path: &'a Path,
    /// The folder that is written: `path`, or `path/unfinished` while `path` holds an older triage.
    root: &'a Path,
    /// The hidden folder that holds the groups' stored runs until [`Self::put_in_place`].
    staging: Option<disk::Staging<'a>>,
    /// The first failure to write. It is held back so that the user still gets the printed report.
    failure: OnceCell<Error>,
    /// The longest that one step of storing has taken.
    slowest_step: Cell<Duration>,
    /// The part of the provenance that all groups have in common.
    provenance: Provenance,
    /// The number of ranked lines of each group that the triage's reports show.
    top: usize,
    _lock: disk::Lock,
}

impl<'a> TriageWriter<'a> {
    /// Locks the folder `path` and begins the triage of `job` in it or, if it holds an older one,
    /// in `unfinished`. `sample` is any subject of the program.
    pub fn claim(
        job: &TriageJob<'_>,
        (path, unfinished): (&'a Path, &'a Path),
        sample: &Subject,
        command: &Command,
    ) -> Result<Self, Error> {
        let _lock = disk::lock(&[path.to_owned()])?;
        LAYOUT.at(path).check_writable(job.overwrite)?;
        let root = match LAYOUT.at(path).is_complete() {
            true => unfinished,
            false => path,
        };
        LAYOUT.at(root).check_writable(true)?;
        let staging = LAYOUT.at(root).stage()?;
        disk::create_folder(&staging.path().join(GROUPS))?;
        Ok(Self {
            staging: Some(staging),
            failure: OnceCell::new(),
            slowest_step: Cell::default(),
            provenance: Provenance::new(sample, command)?,
            path,
            root,
            top: job.top,
            _lock,
        })
    }

    /// Begins a group's stored run with copies of its inputs, each with the subject that ran it.
    pub fn save_inputs<'s>(
        &self,
        group: usize,
        inputs: impl Iterator<Item = (Vec<u8>, &'s Subject)>,
        needs: Option<RunRequirements>,
    ) {
        self.timed_write(|| {
            let folder = &self.run_folder(group);
            let (copies, mut inputs) = (folder.join(GROUP_INPUTS_FOLDER), inputs.peekable());
            if let Some((first, subject)) = inputs.peek() {
                let provenance = self.provenance(subject, first, needs);
                Exploration::new(Corpus::from_seed(first), Some(provenance)).write(folder, &[])?;
                disk::create_folder(&copies)?;
            }
            for (number, (input, subject)) in inputs.enumerate() {
                // Each copy keeps the file extension, from which check-fix names the input file.
                let suffix = subject.command().input_suffix();
                disk::write(&copies.join(format!("{number:06}{suffix}")), input)?;
            }
            Ok(())
        });
    }

    /// Commits the groups' stored runs and the reports. If that fails, the report names no folders.
    pub fn put_in_place(&mut self, triage: &mut TriageReport) {
        if let Some(staging) = self.staging.take() {
            self.timed_write(|| self.commit(staging, self.root, triage));
        }
    }

    /// Replaces a group's corpus, which so far is only its first input, with the explored one.
    pub fn save_exploration(&self, group: usize, exploration: &Exploration) {
        self.timed_write(|| {
            let folder = self.run_folder(group);
            let mut writer = RunWriter::begin(&folder)?;
            writer.save(exploration);
            Ok(writer.commit()?)
        });
    }

    pub fn save_explanation(&self, group: usize, explanation: &Explanation) {
        self.timed_write(|| {
            let text = TextReport::new(explanation, None).render();
            for (name, contents) in run_reports(explanation, text, DEFAULT_TOP) {
                disk::write_atomically(&self.run_folder(group).join(name), contents)?;
            }
            Ok(())
        });
    }

    /// Records what a group's inputs do, for `check-fix` to compare with.
    pub fn save_behaviour(
        &self,
        group: usize,
        subject: &Subject,
        corpus: &Corpus,
        deadline: Deadline<'_>,
    ) {
        let folder = self.run_folder(group);
        self.write(|| Ok(record_behaviour(subject, corpus, &folder, deadline)?));
    }

    pub fn save_reports(&self, triage: &TriageReport) {
        let write = |(name, text)| disk::write_atomically(&self.root.join(name), text);
        self.timed_write(|| Ok(self.reports(triage).into_iter().try_for_each(write)?));
    }

    /// Replaces any older triage, unless this one was interrupted. Returns the first failure to
    /// write, if there was one.
    pub fn close(self, triage: &mut TriageReport, monitor: &Monitor) -> Result<(), Error> {
        if self.root != self.path && triage.interrupted {
            let [path, root] = [self.path, self.root].map(Path::display);
            let note = format!("{path} keeps its older result; this one is in {root}");
            monitor.note(&note);
        } else if self.root != self.path {
            self.timed_write(|| {
                let staging = LAYOUT.at(self.path).stage()?;
                let (groups, to) = (self.root.join(GROUPS), staging.path().join(GROUPS));
                fs::rename(&groups, to).io_context("read", &groups)?;
                for name in [LAYOUT.marker, TEXT_SUMMARY, HTML_SUMMARY] {
                    disk::remove(&self.root.join(name))?;
                }
                // The folder stays if the user has put something else there.
                drop(fs::remove_dir(self.root));
                self.commit(staging, self.path, triage)
            });
        }
        self.failure.into_inner().map_or(Ok(()), Err)
    }

    /// Adds the triage's reports to `staging`, and commits it to `folder`.
    fn commit(
        &self,
        staging: disk::Staging<'_>,
        folder: &Path,
        triage: &mut TriageReport,
    ) -> Result<(), Error> {
        for (group, number) in triage.groups.iter_mut().zip(1usize..) {
            group.run = Some(path_text(&folder.join(GROUPS).join(number.to_string())));
        }
        let write = |(name, text)| disk::write(&staging.path().join(name), text);
        let written = self.reports(triage).into_iter().try_for_each(write);
        let committed = written.and_then(|()| staging.commit());
        if committed.is_err() {
            triage.groups.iter_mut().for_each(|group| group.run = None);
        }
        Ok(committed?)
    }

    /// Returns the name and the contents of each report that covers the whole triage.
    fn reports(&self, triage: &TriageReport) -> [(&'static str, String); 3] {
        [
            (TEXT_SUMMARY, triage.text(self.top)),
            (
                HTML_SUMMARY,
                html::crash::triage(triage, self.top, PageHome::TriageFolder),
            ),
            (LAYOUT.marker, crate::report::json(triage)),
        ]
    }

    /// Estimates how long this disk takes to store one more group's results and to close.
    pub fn time_to_finish(&self) -> Duration {
        // One step stores the exploration, one the reports, and one replaces an older triage.
        let steps = 2 + u32::from(self.root != self.path);
        steps * self.slowest_step.get()
    }

    /// Does as [`write`](Self::write) and times the step, which must not run the program.
    fn timed_write(&self, step: impl FnOnce() -> Result<(), Error>) {
        let start = Instant::now();
        self.write(step);
        (self.slowest_step).update(|slowest| slowest.max(start.elapsed()));
    }

    /// Runs one step of storing, unless an earlier one has failed.
    fn write(&self, step: impl FnOnce() -> Result<(), Error>) {
        if self.failure.get().is_none()
            && let Err(error) = step()
        {
            self.failure.get_or_init(|| error);
        }
    }

    /// Returns the folder of the group with this number, which is in `staging` until the commit.
    fn run_folder(&self, group: usize) -> PathBuf {
        let root = self.staging.as_ref().map_or(self.root, disk::Staging::path);
        root.join(GROUPS).join(group.to_string())
    }

    /// Returns the provenance of the analysis that starts from `seed`.
    pub fn provenance(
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
