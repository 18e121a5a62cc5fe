//! Finds methods by name among those that are built in, bundled as examples, or in the user's
//! folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::external::release::{self, LATEST, MethodFolder, OLDEST, Release};
use super::external::{self, DetectorMode, ExternalMethod, ReleaseStamp};
use super::{Augmenter, BuiltInMethods, Extractor, MethodKind};
use crate::base::disk::{IoContext, IoError};
use crate::base::monitor::Monitor;
use crate::base::names::UnknownName;

/// A reason why a method could not be found or added.
#[derive(Debug, thiserror::Error)]
pub enum CatalogError {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error(transparent)]
    External(#[from] external::Error),
    #[error("{0} holds no method; each is a folder with a releases.yml")]
    NoMethods(PathBuf),
    #[error("{name} is an {found}; choose an {wanted} (see `rcabench method list`)")]
    OtherKind {
        name: String,
        found: &'static str,
        wanted: &'static str,
    },
    #[error(
        "cannot add a method called `{0}`; give it a name of its own, of letters, digits, - and _"
    )]
    InvalidName(&'static str),
}

impl CatalogError {
    /// Returns whether the user has asked for a method or a tag that does not exist.
    pub fn is_wrong_name(&self) -> bool {
        matches!(
            self,
            Self::Unknown(_) | Self::OtherKind { .. } | Self::External(external::Error::Unknown(_))
        )
    }
}

/// The methods that are compiled in, and what the user has chosen for every external one.
#[derive(Clone, Default)]
pub struct MethodOptions {
    pub built_in: BuiltInMethods,
    pub tag: Option<String>,
    pub mode: Option<DetectorMode>,
    pub examples: Option<PathBuf>,
    pub timeout: Option<Duration>,
    /// The timeout that applies if neither `timeout` nor the release sets one.
    pub default_timeout: Option<Duration>,
    /// The monitor that takes warnings about the methods themselves.
    pub monitor: Monitor,
}

/// All the methods that can be chosen.
#[derive(Clone)]
pub struct MethodCatalog {
    /// The external methods, by their ids in lower case.
    folders: BTreeMap<String, MethodFolder>,
    options: MethodOptions,
}

/// One line of the list of methods.
pub struct MethodSummary {
    pub name: String,
    pub kind: &'static str,
    pub summary: String,
}

impl MethodCatalog {
    /// Opens the bundled methods and those in `dirs`. On equal names a later folder wins, over a
    /// built-in method too.
    pub fn open(dirs: &[PathBuf], options: MethodOptions) -> Result<Self, CatalogError> {
        let mut folders: Vec<MethodFolder> = MethodFolder::bundled().collect();
        for dir in dirs {
            folders.extend(method_folders_in(dir)?);
        }
        let by_id = |folder: MethodFolder| (folder.id().to_lowercase(), folder);
        Ok(Self {
            folders: folders.into_iter().map(by_id).collect(),
            options,
        })
    }

    /// Returns a copy that uses `mode` unless the user has chosen one.
    pub fn with_default_mode(&self, mode: Option<DetectorMode>) -> Self {
        let mut methods = self.clone();
        methods.options.mode = self.options.mode.or(mode);
        methods
    }

    pub fn with_default_timeout(mut self, limit: Option<Duration>) -> Self {
        self.options.default_timeout = limit;
        self
    }

    pub fn augmentation(&self, name: &str) -> Result<Augmenter, CatalogError> {
        let kind = Some(MethodKind::Augmentation);
        let external = self.external(name, kind)?.map(Augmenter::External);
        let built_in = self.options.built_in.augmentation(name);
        (external.or(built_in.map(Augmenter::BuiltIn))).ok_or_else(|| self.unknown(name, kind))
    }

    pub fn extraction(&self, name: &str) -> Result<Extractor, CatalogError> {
        let kind = Some(MethodKind::Extraction);
        let external = self.external(name, kind)?.map(Extractor::External);
        let built_in = self.options.built_in.extraction(name);
        (external.or(built_in.map(Extractor::BuiltIn))).ok_or_else(|| self.unknown(name, kind))
    }

    /// Returns the names that `all` stands for in a config. The bundled examples are left out,
    /// since they need other tools.
    pub fn all(&self, kind: MethodKind) -> Vec<String> {
        let is_example =
            |name: &str| matches!(self.find_folder(name), Some(MethodFolder::Bundled(_)));
        let mut names = Vec::new();
        for method in self.list() {
            if method.kind == BROKEN {
                let warning = format!("`all` leaves out a method: {}", method.summary);
                self.options.monitor.warn(&warning);
            } else if method.kind == kind.name() && !is_example(&method.name) {
                names.push(method.name);
            }
        }
        names
    }

    /// Summarises the method called `name`, or every method.
    pub fn select(&self, name: Option<&str>) -> Result<Vec<MethodSummary>, CatalogError> {
        let mut methods = self.list();
        if let Some(name) = name {
            let id = self.find_folder(name).map_or(name.into(), MethodFolder::id);
            methods.retain(|method| method.name.eq_ignore_ascii_case(&id));
            if methods.is_empty() {
                return Err(self.unknown(name, None));
            }
        }
        Ok(methods)
    }

    fn list(&self) -> Vec<MethodSummary> {
        let is_replaced = |name: &str| self.folders.contains_key(&name.to_lowercase());
        let built_in = self.options.built_in.all();
        let built_in = built_in.filter(|(name, ..)| !is_replaced(name));
        let built_in = built_in.map(|(name, kind, summary)| MethodSummary {
            name: name.to_owned(),
            kind: kind.name(),
            summary: summary.to_owned(),
        });
        Vec::from_iter(built_in.chain(self.folders.values().map(summarise)))
    }

    /// Returns the names that `method check` tries: each release of the user's own methods as
    /// `id@tag`, or only the id if `--tag` picks the release. With a `name`, only that method's are
    /// returned. A built-in method has no releases.
    pub fn releases(&self, name: Option<&str>) -> Result<Vec<String>, CatalogError> {
        let folders: Vec<&MethodFolder> = match name {
            None => (self.folders.values())
                .filter(|folder| matches!(folder, MethodFolder::Disk(_)))
                .collect(),
            Some(name) => match (self.find_folder(name), name.rsplit_once('@')) {
                (Some(folder), _) => vec![folder],
                (None, Some((id, _))) if self.find_folder(id).is_some() => {
                    return Ok(vec![name.into()]);
                }
                _ if self.options.built_in.has(name) => Vec::new(),
                _ => return Err(self.unknown(name, None)),
            },
        };
        let mut names = Vec::new();
        for folder in folders {
            match folder.releases() {
                Ok(releases) if self.options.tag.is_none() => {
                    let tags = releases.iter().map(|release| &release.tag);
                    names.extend(tags.map(|tag| format!("{}@{tag}", folder.id())));
                }
                _ => names.push(folder.id().into_owned()),
            }
        }
        Ok(names)
    }

    /// Finds an external method by its id or, if it is the user's, by a prefix that no other method
    /// shares.
    fn find_folder(&self, name: &str) -> Option<&MethodFolder> {
        let name = name.to_lowercase();
        self.folders.get(&name).or_else(|| {
            let mut matching = self.folders.iter().filter(|(id, _)| id.starts_with(&name));
            let (_, only) = matching.next().filter(|_| matching.next().is_none())?;
            let mut built_in = self.options.built_in.all();
            let is_shared = built_in.any(|(other, ..)| other.to_lowercase().starts_with(&name));
            (!is_shared && matches!(only, MethodFolder::Disk(_))).then_some(only)
        })
    }

    /// Finds and verifies the release that `id` or `id@tag` names, which must be of `kind` if that
    /// is given. Returns `None` if no external method has the id.
    pub fn external(
        &self,
        name: &str,
        kind: Option<MethodKind>,
    ) -> Result<Option<&'static ExternalMethod>, CatalogError> {
        let (folder, tag) = match (self.find_folder(name), name.rsplit_once('@')) {
            (None, Some((id, tag))) => (self.find_folder(id), Some(tag)),
            (folder, _) => (folder, None),
        };
        let Some(folder) = folder else {
            return Ok(None);
        };
        // --tag applies to all chosen methods. A bundled example has one release and ignores it.
        let tag_option = self.options.tag.as_deref();
        let tag_option = tag_option.filter(|_| matches!(folder, MethodFolder::Disk(_)));
        let release = folder.release(tag.or(tag_option).unwrap_or(LATEST))?;
        let name = match tag {
            Some(_) => format!("{}@{}", folder.id(), release.tag),
            None => folder.id().into_owned(),
        };
        if let Some(wanted) = kind.filter(|&kind| kind != release.kind) {
            return Err(CatalogError::OtherKind {
                name,
                found: release.kind.name(),
                wanted: wanted.name(),
            });
        }
        release.check_startable(&release.verified_program()?)?;
        if release.version < OLDEST {
            self.options.monitor.warn(&format!(
                "{name} declares interface {}, which MUBench never had; it is sent the keys of 0.0.11",
                release.cli_version
            ));
        }
        let mode = match (self.options.mode, &self.options.examples) {
            (Some(mode), _) => mode,
            (None, Some(_)) => DetectorMode::DetectOnly,
            (None, None) => release.mode,
        };
        let is_extraction = release.kind == MethodKind::Extraction;
        let examples = self.options.examples.clone();
        let examples = examples.filter(|_| is_extraction && mode == DetectorMode::DetectOnly);
        let stamp = stamp_release(&release, is_extraction.then_some(mode), examples.as_deref())?;
        // Leaking makes it `'static` like a built-in method. A command names only a few methods.
        Ok(Some(Box::leak(Box::new(ExternalMethod {
            timeout: (self.options.timeout.or(release.timeout)).or(self.options.default_timeout),
            name,
            release,
            mode,
            examples,
            stamp,
        }))))
    }

    /// Returns the error for an unknown name, which suggests the nearest method of `kind`.
    fn unknown(&self, name: &str, kind: Option<MethodKind>) -> CatalogError {
        let mut valid = self.list();
        valid.retain(|method| kind.is_none_or(|kind| method.kind == kind.name()));
        let valid: Vec<_> = valid.into_iter().map(|method| method.name).collect();
        UnknownName::new(kind.map_or("method", MethodKind::name), name, &valid).into()
    }
}

/// The kind under which a method is listed if its releases cannot be read.
const BROKEN: &str = "broken";

fn summarise(folder: &MethodFolder) -> MethodSummary {
    let describe = || -> Result<_, external::Error> {
        let (all, latest) = (folder.releases()?, folder.release(LATEST)?);
        let tags: Vec<&str> = all.iter().map(|release| release.tag.as_str()).collect();
        let mut summary = match folder {
            MethodFolder::Bundled(_) => "external example".to_owned(),
            MethodFolder::Disk(_) => format!("external ({})", tags.join(", ")),
        };
        summary.extend(latest.summary.map(|text| format!(": {text}")));
        Ok((latest.kind.name(), summary))
    };
    let (kind, summary) = describe().unwrap_or_else(|error| (BROKEN, error.to_string()));
    MethodSummary {
        name: folder.id().into_owned(),
        kind,
        summary,
    }
}

/// Computes the stamp from everything in a release and its set-up that decides a result.
fn stamp_release(
    release: &Release,
    mode: Option<DetectorMode>,
    examples: Option<&Path>,
) -> Result<ReleaseStamp, CatalogError> {
    let postprocess = release.postprocess.as_deref().map(|name| {
        release.check_startable(name)?;
        release.md5_of(name)
    });
    let settings = serde_json::json!([
        release.md5,
        release.version,
        mode,
        examples.map(Path::to_string_lossy),
        release.writes_sarif,
        // Releases without `coverage` keep the stamps that their stored results have.
        match release.wants_coverage {
            true => serde_json::json!("coverage"),
            false => serde_json::json!(release.wants_spectrum),
        },
        release.java_options,
        release.build,
        postprocess.transpose()?,
    ]);
    let other_files = serde_json::json!(release.md5_of_other_files()?);
    Ok(ReleaseStamp {
        tag: release.tag.clone(),
        cli_version: release.cli_version.clone(),
        md5: release.md5.clone(),
        mode,
        digest: release::md5(settings.to_string().as_bytes()),
        other_files: Some(release::md5(other_files.to_string().as_bytes())),
    })
}

/// Lists the methods in `dir`, which may also be one method's own folder.
fn method_folders_in(dir: &Path) -> Result<Vec<MethodFolder>, CatalogError> {
    let action = "open the folder of methods";
    let root = fs::canonicalize(dir).io_context(action, dir)?;
    if root.join(release::FILE).exists() {
        return Ok(vec![MethodFolder::Disk(root)]);
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(&root).io_context(action, dir)? {
        let entry = entry.io_context(action, dir)?;
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        // A method with a missing or misnamed releases.yml is listed too, to get a helpful error.
        let markers = [release::FILE, "releases.yaml", LATEST];
        if !hidden && markers.iter().any(|name| entry.path().join(name).exists()) {
            found.push(entry.path());
        }
    }
    found.sort();
    match found.is_empty() {
        true => Err(CatalogError::NoMethods(dir.to_owned())),
        false => Ok(found.into_iter().map(MethodFolder::Disk).collect()),
    }
}
