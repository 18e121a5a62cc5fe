//! Saves a session's analysis as a *stored run*. Inputs are saved as they are found, so that they
//! survive a kill, and are kept if the session is cancelled or its ranking fails.

use std::cell::OnceCell;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::exploration::{Exploration, LAYOUT};
use super::{Error, Explanation, Session};
use crate::base::disk::{self, PrivacyGuard, Staging, keep_as_private_as};
use crate::base::monitor::Monitor;
use crate::base::sync::lock;
use crate::methods::augment::Checkpoint;
use crate::methods::corpus::Entry;
use crate::methods::rank::GroundTruth;

/// A stored run that is being written. Any older one in its folder stays until this is committed.
pub struct RunWriter<'a> {
    folder: &'a Path,
    pub staging: Staging<'a>,
    /// The inputs that are on disk already.
    saved: Vec<Entry>,
    last_save: Result<(), Error>,
    /// Whether the user has been told where the inputs are.
    is_announced: bool,
}

impl<'a> RunWriter<'a> {
    pub fn begin(folder: &'a Path) -> Result<Self, Error> {
        Ok(Self {
            folder,
            staging: LAYOUT.at(folder).stage()?,
            saved: Vec::new(),
            last_save: Ok(()),
            is_announced: false,
        })
    }

    /// Writes the inputs that are new. A failure is only remembered, since the analysis is still
    /// worth finishing: the inputs of earlier saves stay, and the next save tries again.
    pub fn save(&mut self, exploration: &Exploration) {
        self.last_save = exploration.write(self.staging.path(), &self.saved);
        if self.last_save.is_ok() {
            self.saved = exploration.corpus.entries().to_vec();
            self.staging.keep_on_failure();
        }
    }

    /// Returns the writer, or the error of the last save if that failed.
    pub fn checked(mut self) -> Result<Self, Error> {
        std::mem::replace(&mut self.last_save, Ok(())).map(|()| self)
    }

    /// Replaces any older stored run with this one.
    pub fn commit(self) -> Result<(), Error> {
        Ok(self.checked()?.staging.commit()?)
    }

    /// Commits the inputs of an unfinished analysis and tells the user where they are, unless the
    /// folder holds an older stored run.
    pub fn commit_unfinished(self, monitor: &Monitor) -> Result<(), Error> {
        let (folder, is_announced) = (self.folder, self.is_announced);
        if self.checked()?.staging.commit_if_vacant(monitor)? && !is_announced {
            announce_inputs(folder, monitor);
        }
        Ok(())
    }
}

fn announce_inputs(folder: &Path, monitor: &Monitor) {
    let folder = folder.display();
    let note = format!("the inputs found so far are in {folder}; --corpus reads them");
    monitor.note(&note);
}

/// The folder for the stored run, if the user has named one. It is locked until this is dropped.
pub struct Destination {
    pub folder: Option<PathBuf>,
    /// The input and the folders that the analysis starts from.
    sources: Vec<PathBuf>,
    /// The temporary folder for the inputs of a cancelled analysis, if `folder` is absent or taken.
    rescue: OnceCell<(PathBuf, Vec<PrivacyGuard>)>,
    _lock: disk::Lock,
    _privacy: Vec<PrivacyGuard>,
}

impl Destination {
    /// Locks the folder and checks that it may be written, before any work is spent. What is stored
    /// will be as private as all the `sources` that the analysis starts from.
    pub fn claim(
        folder: Option<PathBuf>,
        overwrite: bool,
        sources: Vec<PathBuf>,
    ) -> Result<Self, Error> {
        let _privacy = (folder.as_deref()).map_or_else(Vec::new, |to| keep_private(&sources, to));
        let _lock = disk::lock(folder.as_slice())?;
        if let Some(folder) = &folder {
            LAYOUT.at(folder).check_writable(overwrite)?;
        }
        Ok(Self {
            folder,
            sources,
            rescue: OnceCell::new(),
            _lock,
            _privacy,
        })
    }

    /// Makes `folder` the rescue folder, as private as the sources, and returns it.
    fn rescue_to(&self, folder: PathBuf) -> &Path {
        let privacy = keep_private(&self.sources, &folder);
        &self.rescue.get_or_init(|| (folder, privacy)).0
    }

    /// Returns whether there is a folder, named or temporary, that holds no stored run yet.
    fn is_vacant(&self) -> bool {
        let rescue = self.rescue.get().map(|(folder, _)| folder);
        let folder = rescue.or(self.folder.as_ref());
        folder.is_some_and(|folder| !LAYOUT.at(folder).is_complete())
    }
}

fn keep_private(sources: &[PathBuf], folder: &Path) -> Vec<PrivacyGuard> {
    Vec::from_iter((sources.iter()).map(|source| keep_as_private_as(source, folder)))
}

/// Where a session gets its corpus.
pub enum CorpusSource<'a> {
    Explore,
    /// The corpus of the stored run in a folder, whose labels may not hold for this program.
    Stored(Exploration, &'a Path),
    /// A corpus that has just been labelled with this program.
    Labelled(Exploration),
}

/// The writer of the stored run, if one is wanted. If it could not begin, the error is held back
/// until the user has been given the report.
type PendingRun<'a> = Option<Result<RunWriter<'a>, Error>>;

impl Session {
    /// Runs all the steps that follow [`start`](Self::start): it explores, unless it is given a
    /// corpus, and then ranks and scores if it [`ranks`](Self::ranks). Inputs are saved on the way.
    /// The caller adds the reports to the returned writer, and commits it.
    pub fn run<'a>(
        &mut self,
        mut source: CorpusSource<'_>,
        truth: Option<GroundTruth>,
        destination: &'a Destination,
    ) -> Result<(Exploration, Explanation, PendingRun<'a>), Error> {
        let monitor = self.subject.monitor().clone();
        if let CorpusSource::Stored(stored, folder) = &mut source {
            self.adopt(stored, folder)?;
        }
        if destination.folder.is_some() {
            self.describe()?;
        }
        let mut run = destination.folder.as_deref().map(RunWriter::begin);
        let mut exploration = match source {
            CorpusSource::Stored(stored, _) => stored,
            CorpusSource::Labelled(labelled) => Exploration {
                bare_provenance: self.provenance.clone(),
                ..labelled
            },
            CorpusSource::Explore => {
                self.explore_and_checkpoint(run.iter_mut().flatten().next())?
            }
        };
        (run.iter_mut().flatten()).for_each(|writer| writer.save(&exploration));

        // A second Ctrl-C ends the process, so the inputs are rescued and named before ranking too.
        self.rescue(&monitor, &mut exploration, destination, &mut run);
        if let Some(Ok(writer)) = &mut run
            && monitor.is_cancelled()
            && writer.last_save.is_ok()
            && destination.is_vacant()
        {
            announce_inputs(writer.folder, &monitor);
            writer.is_announced = true;
        }
        let explained = match self.ranks {
            true => self.explain(&exploration, truth),
            false => Ok(self.summarise(&exploration)),
        };
        self.rescue(&monitor, &mut exploration, destination, &mut run);
        match explained {
            Ok(explanation) => Ok((exploration, explanation, run)),
            Err(error) => {
                // Keep the inputs, except on a full disk, where a retry would then need
                // --overwrite.
                if let Some(Ok(writer)) = run.filter(|_| destination.is_vacant())
                    && !disk::is_full(&error)
                {
                    drop(writer.commit_unfinished(&monitor));
                }
                Err(error)
            }
        }
    }

    /// Explores, and meanwhile saves what has been found through `writer`, if there is one.
    fn explore_and_checkpoint(
        &self,
        writer: Option<&mut RunWriter<'_>>,
    ) -> Result<Exploration, Error> {
        let Some(writer) = writer.map(Mutex::new) else {
            return self.explore(None);
        };
        let checkpoint: Checkpoint<'_> = &|corpus| {
            lock(&writer).save(&Exploration {
                seconds: self.elapsed().as_secs_f64(),
                ..self.without_origin(corpus)
            });
        };
        self.explore(Some(checkpoint))
    }

    /// Saves a cancelled session's new inputs in a temporary folder, if it has no vacant folder.
    fn rescue<'a>(
        &mut self,
        monitor: &Monitor,
        exploration: &mut Exploration,
        destination: &'a Destination,
        run: &mut PendingRun<'a>,
    ) {
        if !monitor.is_cancelled() || !exploration.is_fresh || destination.is_vacant() {
            return;
        }
        if let Ok(provenance) = self.describe() {
            exploration.set_provenance(provenance.clone());
        }
        let created = tempfile::Builder::new()
            .prefix("rcabench-interrupted-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir();
        match created {
            Ok(folder) => {
                let writer = RunWriter::begin(destination.rescue_to(folder.keep()));
                (run.insert(writer).iter_mut()).for_each(|writer| writer.save(exploration));
            }
            Err(error) => monitor.warn(&format!("cannot keep the inputs found so far: {error}")),
        }
    }
}
