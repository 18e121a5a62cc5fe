//! Finds and loads the available targets: the bundled ones, and those in the user's folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::folder::{self, TargetFolder};
use super::{DEFAULT_SEED, Error, Recipe, Target, classic, manifest};
use crate::base::disk::IoContext;

#[derive(Debug)]
pub struct Catalog {
    /// A broken folder keeps its error message, so that it stops only the commands that ask for it.
    targets: BTreeMap<String, Result<Target, String>>,
}

impl Catalog {
    /// Adds `extra_dirs` to the bundled targets. On equal ids the later folder wins.
    pub fn open(extra_dirs: &[PathBuf]) -> Result<Self, Error> {
        let mut folders: Vec<TargetFolder> = TargetFolder::bundled().filter(is_target).collect();
        for dir in extra_dirs {
            folders.extend(targets_in(dir)?);
        }
        let entry = |folder: &TargetFolder| {
            let target = load(folder).map_err(|error| error.to_string());
            (folder::file_name(folder.path()), target)
        };
        let targets = folders.iter().map(entry).collect();
        Ok(Self { targets })
    }

    /// Returns the ids of all targets, sorted.
    pub fn ids(&self) -> Vec<&str> {
        self.targets.keys().map(String::as_str).collect()
    }

    /// Finds a target. Letter case matters only where it tells two ids apart.
    pub fn get(&self, id: &str) -> Result<&Target, Error> {
        let found = self.targets.get(id).or_else(|| {
            let mut all = self.targets.iter();
            all.find_map(|(known, target)| known.eq_ignore_ascii_case(id).then_some(target))
        });
        match found {
            Some(Ok(target)) => Ok(target),
            Some(Err(message)) => Err(Error::Invalid(message.clone())),
            None => Err(Error::UnknownTarget {
                id: id.to_owned(),
                nearest: self.nearest(&id.to_lowercase()).to_owned(),
            }),
        }
    }

    fn nearest(&self, id: &str) -> &str {
        // Ids that contain the typed text, such as a CVE number, win over any edit distance.
        let distance = |known: &&str| (!known.contains(id), strsim::levenshtein(known, id));
        self.ids().into_iter().min_by_key(distance).unwrap_or("")
    }
}

impl Target {
    /// Returns whether `folder` is a target, even a broken one.
    pub fn exists(folder: &Path) -> bool {
        is_target(&TargetFolder::Disk(folder.to_owned()))
    }

    pub fn load(folder: &Path) -> Result<Self, Error> {
        load(&TargetFolder::Disk(folder.to_owned()))
    }
}

fn is_target(folder: &TargetFolder) -> bool {
    folder.has(manifest::FILE) || folder.has(classic::CONFIG)
}

/// Lists the targets in `dir`, or `dir` itself if it is a target.
fn targets_in(dir: &Path) -> Result<Vec<TargetFolder>, Error> {
    let root = fs::canonicalize(dir).io_context("open the folder of targets", dir)?;
    if Target::exists(&root) {
        return Ok(vec![TargetFolder::Disk(root)]);
    }
    let mut paths = folder::entries(&root)?;
    paths.retain(|path| !folder::file_name(path).starts_with('.') && Target::exists(path));
    if paths.is_empty() {
        return Err(Error::NoTargets(dir.to_owned()));
    }
    Ok(paths.into_iter().map(TargetFolder::Disk).collect())
}

fn load(folder: &TargetFolder) -> Result<Target, Error> {
    let (bug, accepted_lines, recipe) = if folder.has(manifest::FILE) {
        let (bug, accepted_lines, recipe) = manifest::load(folder)?;
        (bug, accepted_lines, Recipe::Native(Box::new(recipe)))
    } else {
        let (accepted_lines, recipe) = classic::load(folder)?;
        (Default::default(), accepted_lines, Recipe::Classic(recipe))
    };
    let target = Target {
        id: folder::file_name(folder.path()),
        bug,
        folder: match folder {
            TargetFolder::Bundled(_) => None,
            TargetFolder::Disk(path) => Some(path.clone()),
        },
        accepted_lines,
        seeds: folder.inputs_in("seeds")?,
        recipe,
    };
    let names = target.seed_names();
    let why = if !names.contains(&DEFAULT_SEED) {
        "put a crashing input called `default` here".to_owned()
    } else if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
        format!("[seeds] has a seed called {} too; rename one", pair[0])
    } else {
        return Ok(target);
    };
    Err(folder.invalid("seeds", why))
}
