//! The methods on offer: built in, bundled as examples, and in the user's folders.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::external::release::{self, LATEST, MethodFolder, OLDEST};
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
    UnfitName(&'static str),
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
    /// For a release that has no limit of its own.
    pub default_timeout: Option<Duration>,
    /// The monitor that takes warnings about the methods themselves.
    pub monitor: Monitor,
}

#[derive(Clone)]
pub struct MethodCatalog {
    /// By their ids in lower case.
    homes: BTreeMap<String, MethodFolder>,
    choices: MethodOptions,
}

/// One line of the list of methods.
pub struct MethodSummary {
    pub name: String,
    pub kind: &'static str,
    pub summary: String,
}

impl MethodCatalog {
    /// On equal names a later folder wins, over a built-in method too.
    pub fn open(dirs: &[PathBuf], choices: MethodOptions) -> Result<Self, CatalogError> {
        let mut homes: Vec<MethodFolder> = MethodFolder::bundled().collect();
        for dir in dirs {
            homes.extend(homes_in(dir)?);
        }
        let homes = homes.into_iter().map(|it| (it.id().to_lowercase(), it));
        Ok(Self {
            homes: homes.collect(),
            choices,
        })
    }

    /// The same, in `mode` unless the user has chosen one.
    pub fn with_default_mode(&self, mode: Option<DetectorMode>) -> Self {
        let mut methods = self.clone();
        methods.choices.mode = self.choices.mode.or(mode);
        methods
    }

    /// The same, with `limit` where neither the user nor a release sets one.
    pub fn with_default_timeout(mut self, limit: Option<Duration>) -> Self {
        self.choices.default_timeout = limit;
        self
    }

    pub fn augmentation(&self, name: &str) -> Result<Augmenter, CatalogError> {
        match self.external(name, Some(MethodKind::Augmentation))? {
            Some(method) => Ok(Augmenter::External(method)),
            None => (self
                .choices
                .built_in
                .augmentation(name)
                .map(Augmenter::BuiltIn))
            .ok_or_else(|| self.unknown(name, Some(MethodKind::Augmentation))),
        }
    }

    pub fn extraction(&self, name: &str) -> Result<Extractor, CatalogError> {
        match self.external(name, Some(MethodKind::Extraction))? {
            Some(method) => Ok(Extractor::External(method)),
            None => (self
                .choices
                .built_in
                .extraction(name)
                .map(Extractor::BuiltIn))
            .ok_or_else(|| self.unknown(name, Some(MethodKind::Extraction))),
        }
    }

    /// What `all` stands for. The bundled examples are left out, since they need other tools.
    pub fn all(&self, kind: MethodKind) -> Vec<String> {
        let is_example = |name: &str| matches!(self.home(name), Some(MethodFolder::Bundled(_)));
        let mut names = Vec::new();
        for method in self.list() {
            if method.kind == BROKEN {
                self.choices
                    .monitor
                    .warn(&format!("`all` leaves out a method: {}", method.summary));
            } else if method.kind == kind.name() && !is_example(&method.name) {
                names.push(method.name);
            }
        }
        names
    }

    /// The method of that name, or all.
    pub fn select(&self, name: Option<&str>) -> Result<Vec<MethodSummary>, CatalogError> {
        let mut methods = self.list();
        if let Some(name) = name {
            let id = self.home(name).map_or(name.into(), MethodFolder::id);
            methods.retain(|it| it.name.eq_ignore_ascii_case(&id));
            if methods.is_empty() {
                return Err(self.unknown(name, None));
            }
        }
        Ok(methods)
    }

    fn list(&self) -> Vec<MethodSummary> {
        let own = self
            .choices
            .built_in
            .all()
            .filter(|(name, ..)| !self.homes.contains_key(&name.to_lowercase()));
        let own = own.map(|(name, kind, summary)| MethodSummary {
            name: name.to_owned(),
            kind: kind.name(),
            summary: summary.to_owned(),
        });
        own.chain(self.homes.values().map(listed)).collect()
    }

    /// Each release of the user's own methods as `id@tag`, or only the one that `--tag` picks.
    /// With a `name`, those of that method, of which a built-in one has none.
    pub fn releases(&self, name: Option<&str>) -> Result<Vec<String>, CatalogError> {
        let homes: Vec<&MethodFolder> = match name {
            None => (self.homes.values())
                .filter(|home| matches!(home, MethodFolder::Disk(_)))
                .collect(),
            Some(name) => match (self.home(name), name.rsplit_once('@')) {
                (Some(home), _) => vec![home],
                (None, Some((id, _))) if self.home(id).is_some() => return Ok(vec![name.into()]),
                _ if self.choices.built_in.has(name) => Vec::new(),
                _ => return Err(self.unknown(name, None)),
            },
        };
        let mut names = Vec::new();
        for home in homes {
            match home.releases() {
                Ok(releases) if self.choices.tag.is_none() => {
                    names.extend(
                        releases
                            .iter()
                            .map(|it| format!("{}@{}", home.id(), it.tag)),
                    );
                }
                _ => names.push(home.id().into_owned()),
            }
        }
        Ok(names)
    }

    /// By its id or, if it is the user's, by a beginning that no other method shares.
    fn home(&self, name: &str) -> Option<&MethodFolder> {
        let name = name.to_lowercase();
        self.homes.get(&name).or_else(|| {
            let mut fitting = self.homes.iter().filter(|(id, _)| id.starts_with(&name));
            let (_, only) = fitting.next().filter(|_| fitting.next().is_none())?;
            let is_ours = self
                .choices
                .built_in
                .all()
                .any(|(own, ..)| own.to_lowercase().starts_with(&name));
            (!is_ours && matches!(only, MethodFolder::Disk(_))).then_some(only)
        })
    }

    /// The release that `id` or `id@tag` names, verified; `None` if no external method has the id.
    pub fn external(
        &self,
        name: &str,
        kind: Option<MethodKind>,
    ) -> Result<Option<&'static ExternalMethod>, CatalogError> {
        let (home, tag) = match (self.home(name), name.rsplit_once('@')) {
            (None, Some((id, tag))) => (self.home(id), Some(tag)),
            (home, _) => (home, None),
        };
        let Some(home) = home else {
            return Ok(None);
        };
        // A bundled example has one release, and must not keep --tag from the method beside it.
        let common = self
            .choices
            .tag
            .as_deref()
            .filter(|_| matches!(home, MethodFolder::Disk(_)));
        let release = home.release(tag.or(common).unwrap_or(LATEST))?;
        let name = match tag {
            Some(_) => format!("{}@{}", home.id(), release.tag),
            None => home.id().into_owned(),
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
            self.choices.monitor.warn(&format!(
                "{name} declares interface {}, which MUBench never had; it is sent the keys of 0.0.11",
                release.cli_version
            ));
        }
        let mode = match (self.choices.mode, &self.choices.examples) {
            (Some(mode), _) => mode,
            (None, Some(_)) => DetectorMode::DetectOnly,
            (None, None) => release.mode,
        };
        let is_extraction = release.kind == MethodKind::Extraction;
        let examples = self.choices.examples.clone();
        let examples = examples.filter(|_| is_extraction && mode == DetectorMode::DetectOnly);
        let stamp = stamp(&release, is_extraction.then_some(mode), examples.as_deref())?;
        // The few methods that a command names live as long as it does, like the built-in ones.
        Ok(Some(Box::leak(Box::new(ExternalMethod {
            timeout: (self.choices.timeout.or(release.timeout)).or(self.choices.default_timeout),
            name,
            release,
            mode,
            examples,
            stamp,
        }))))
    }

    fn unknown(&self, name: &str, kind: Option<MethodKind>) -> CatalogError {
        let mut valid = self.list();
        valid.retain(|it| kind.is_none_or(|kind| it.kind == kind.name()));
        let valid: Vec<_> = valid.into_iter().map(|it| it.name).collect();
        UnknownName::new(kind.map_or("method", MethodKind::name), name, &valid).into()
    }
}

const BROKEN: &str = "broken";

fn listed(home: &MethodFolder) -> MethodSummary {
    let name = home.id().into_owned();
    match home
        .releases()
        .and_then(|all| Ok((all, home.release(LATEST)?)))
    {
        Ok((all, latest)) => {
            let tags: Vec<&str> = all.iter().map(|it| it.tag.as_str()).collect();
            let origin = match home {
                MethodFolder::Bundled(_) => "external example".to_owned(),
                MethodFolder::Disk(_) => format!("external ({})", tags.join(", ")),
            };
            MethodSummary {
                name,
                kind: latest.kind.name(),
                summary: (latest.summary).map_or(origin.clone(), |it| format!("{origin}: {it}")),
            }
        }
        Err(error) => MethodSummary {
            name,
            kind: BROKEN,
            summary: error.to_string(),
        },
    }
}

fn stamp(
    release: &release::Release,
    mode: Option<DetectorMode>,
    examples: Option<&Path>,
) -> Result<ReleaseStamp, CatalogError> {
    let postprocess = release.postprocess.as_deref().map(|name| {
        release.check_startable(name)?;
        release.md5_of(name)
    });
    let decisive = serde_json::json!([
        release.md5,
        release.version,
        mode,
        examples.map(Path::to_string_lossy),
        release.writes_sarif,
        release.wants_spectrum,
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
        digest: release::md5(decisive.to_string().as_bytes()),
        other_files: Some(release::md5(other_files.to_string().as_bytes())),
    })
}

/// The methods in `dir`, which may also be one method's own folder.
fn homes_in(dir: &Path) -> Result<Vec<MethodFolder>, CatalogError> {
    let action = "open the folder of methods";
    let root = fs::canonicalize(dir).io_context(action, dir)?;
    if root.join(release::FILE).exists() {
        return Ok(vec![MethodFolder::Disk(root)]);
    }
    let mut found = Vec::new();
    for entry in fs::read_dir(&root).io_context(action, dir)? {
        let entry = entry.io_context(action, dir)?;
        let hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        // One that lacks its releases.yml stays, so that asking for it says what is missing.
        if !hidden && entry.path().is_dir() {
            found.push(entry.path());
        }
    }
    let is_started = |path: &PathBuf| {
        let signs = [release::FILE, "releases.yaml", LATEST];
        signs.iter().any(|name| path.join(name).exists())
    };
    found.retain(is_started);
    found.sort();
    match found.is_empty() {
        true => Err(CatalogError::NoMethods(dir.to_owned())),
        false => Ok(found.into_iter().map(MethodFolder::Disk).collect()),
    }
}
