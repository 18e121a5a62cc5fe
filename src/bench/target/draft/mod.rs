//! Makes a target from a user's source, crashing input and fix, for `target new`.
//!
//! `selection` chooses the files to store and `pack` archives them. `fix` turns the diff into the
//! repair and the accepted lines.

pub(super) mod effect;
pub(super) mod fix;
mod pack;
pub(super) mod secrets;
mod selection;

use std::fs;
use std::path::{Path, PathBuf};

use super::edit::SourceEdit;
use super::folder::{is_owner_only, restrict};
use super::manifest::{self, BuildTable, RootCauseTable, RunTable, SourceTable, TargetManifest};
use super::{Bug, DEFAULT_SEED, Error, Target, archive, coverage, folder};
use crate::base::disk::{self, IoContext, WorkFolder};
use crate::base::text;
use crate::console;
use crate::engine::exec::{self, Options, Subject};
use selection::FileSelection;

const PACKED_SOURCE: &str = "source.tar.gz";
pub(super) const SCRIPT: &str = "build.sh";
/// The folder in which a target is prepared. It is hidden, so that a catalog ignores leftovers.
const STAGING_FOLDER: &str = ".new-target.partial";

pub(super) const REASONING: &str = "Derived from the fix: the lines that it changes, or the executable lines \
                         around what it inserts, leaving out those that the seed does not execute.";

pub struct TargetDraft {
    pub id: String,
    /// The buggy source: a folder or an archive.
    pub source: PathBuf,
    /// The paths given with `--include`, which are stored even if `selection` would exclude them.
    pub included: Vec<PathBuf>,
    /// A shell command that builds the program inside the source.
    pub build: String,
    /// The crashing input.
    pub crash: PathBuf,
    /// The file that holds the fix as a unified diff.
    pub fix: PathBuf,
    /// The program's path, relative to the source.
    pub program: PathBuf,
    pub args: Vec<String>,
}

impl TargetDraft {
    /// Creates the target's folder in `parent` atomically, and returns its path.
    pub fn create(&self, parent: &Path, options: &Options) -> Result<PathBuf, Error> {
        let destination = parent.join(&self.id);
        let hidden = parent.join(STAGING_FOLDER);
        WorkFolder::sweep(&hidden);
        self.validate(&destination)?;
        let seed = text::read_bytes(&self.crash, exec::MAX_INPUT as u64 >> 20);
        let seed = seed.io_context("read", &self.crash)?;
        let diff = text::read(&self.fix, text::HANDWRITTEN_MIB).io_context("read", &self.fix)?;
        let staging = WorkFolder::take(&hidden, &self.id, console::monitor())?;
        // Another process may have made it while we waited.
        self.validate(&destination)?;
        // Private files are copied here before their permissions are set, so others are kept out.
        restrict(staging.path())?;
        let dir = staging.path().join("target").join(&self.id);
        let seeds = dir.join("seeds");
        fs::create_dir_all(&seeds).io_context("create", &seeds)?;
        disk::write(&seeds.join(DEFAULT_SEED), &seed)?;
        disk::write(&dir.join(SCRIPT), format!("#!/bin/sh\n{}\n", self.build))?;

        let tree = staging.path().join("tree");
        let (source, root, selection) = self.store_source(&dir, parent, &tree)?;
        if let Some(kept) = selection.describe_kept() {
            console::warn(&kept);
        }
        let left_out = selection.describe_left_out();
        let advice = match left_out.is_empty() {
            true => "",
            false => {
                console::note(&left_out);
                "\nIf that is for lack of a file that was left out, have --build make it, or name it with --include."
            }
        };
        let repair = fix::edits(&diff, &root)
            .map_err(|why| Error::Invalid(format!("{}: {why}{advice}", self.fix.display())))?;
        let mut manifest = self.manifest(source, repair);
        manifest.save(&dir)?;

        let mut built = Target::load(&dir)?.build();
        if let Err(Error::Build { advice: text, .. }) = &mut built {
            text.push_str(advice);
        }

        let subject = Subject::prepare(built?, seed, options.clone())?;
        manifest.bug.kind = subject.crash().kind.to_string();
        let coverage = coverage::measure(&subject)?;
        manifest.root_cause.lines = fix::root_cause(&manifest.repair, &root, &coverage);
        if manifest.root_cause.lines.is_empty() {
            return Err(Error::Invalid(format!(
                "{} executes no line that {} changes, nor one beside what it inserts; check that \
                 this is the fix for this crash",
                self.crash.display(),
                self.fix.display()
            )));
        }
        manifest.save(&dir)?;
        disk::publish(&dir, &destination)?;
        Ok(destination)
    }

    fn validate(&self, destination: &Path) -> Result<(), Error> {
        let plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        let (id, folder) = (&self.id, destination.display());
        let why = if !id.starts_with(char::is_alphanumeric) || !id.chars().all(plain) {
            format!("'{id}' cannot be an id: use letters, digits, '.', '_' and '-'")
        } else if destination.exists() {
            format!("{folder} exists already; remove it or choose another id")
        } else if !folder::stays_inside(&self.program) {
            let program = self.program.display();
            format!("give {program} relative to the source, where the build makes it")
        } else {
            return Ok(());
        };
        Err(Error::Invalid(why))
    }

    /// Puts an archive of the source in `dir`, and unpacks it in `tree`. Returns its entry in the
    /// manifest, its top folder in `tree`, and the choice of its files.
    fn store_source(
        &self,
        dir: &Path,
        parent: &Path,
        tree: &Path,
    ) -> Result<(SourceTable, PathBuf, FileSelection), Error> {
        let metadata = fs::metadata(&self.source).io_context("read", &self.source)?;
        let name = folder::file_name(&self.source);
        let mut top = self.source.clone();
        if !metadata.is_dir() {
            archive::unpack(&self.source, &name, Path::new(""), tree)?;
            // A release archive wraps its files in one folder.
            top = match folder::entries(tree)?.as_slice() {
                [only] if only.is_dir() && !only.is_symlink() => only.clone(),
                _ => tree.to_owned(),
            };
        }
        let selection = FileSelection::new(&top, self, parent)?;
        // An archive from which nothing is left out keeps the hash that its publisher gives.
        let stays_whole = !metadata.is_dir() && selection.is_whole();
        let file = if stays_whole {
            name
        } else {
            PACKED_SOURCE.into()
        };
        let stored = dir.join(&file);
        if stays_whole {
            fs::copy(&self.source, &stored).io_context("copy", &self.source)?;
        } else {
            pack::write(&selection, &stored)?;
            disk::remove(tree)?;
            archive::unpack(&stored, &file, Path::new(""), tree)?;
            top = tree.to_owned();
        }
        if selection.is_private || (metadata.is_file() && is_owner_only(&metadata)) {
            restrict(&stored)?;
        }
        let source = SourceTable {
            sha256: archive::sha256(&stored)?,
            folder: (top != tree).then(|| folder::file_name(&top).into()),
            file: Some(file),
            ..Default::default()
        };
        Ok((source, top, selection))
    }

    fn manifest(&self, source: SourceTable, repair: Vec<SourceEdit>) -> TargetManifest {
        // The edited lines stand in for the accepted ones until the build shows which have code.
        let lines = (repair.iter()).map(|edit| format!("{}:{}", edit.file.display(), edit.line));
        TargetManifest {
            schema: manifest::SCHEMA,
            bug: Bug {
                program: folder::file_name(&self.program),
                name: self.id.clone(),
                fix: folder::file_name(&self.fix),
                ..Default::default()
            },
            root_cause: RootCauseTable {
                lines: lines.collect(),
                reasoning: REASONING.into(),
                doubts: Vec::new(),
            },
            source: Some(source),
            build: BuildTable {
                script: SCRIPT.into(),
                ..Default::default()
            },
            run: RunTable {
                program: self.program.clone(),
                args: self.args.clone(),
                input_name: manifest::input_name_like(&self.crash),
                ..Default::default()
            },
            seeds: Default::default(),
            reintroduce: Vec::new(),
            repair,
        }
    }
}
