//! Parses `target.toml`, the file that describes a target. targets/README.md lists its keys.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Error;
use super::edit::SourceEdit;
use super::folder::{self, TargetFolder};
use super::native::NativeRecipe;
use super::seed::SourceSeed;
use super::source::{ArchiveOrigin, Source, SourceArchive};
use super::store::StoredSource;
use crate::base::paths::is_valid_suffix;
use crate::base::{disk, text};
use crate::failure::Rule;
use crate::methods::rank::GroundTruth;

pub const FILE: &str = "target.toml";

/// The newest version of the format that we read, and the one that we write.
pub const SCHEMA: i64 = 1;

/// The whole file, with a field for each of its tables.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetManifest {
    pub schema: i64,
    #[serde(default)]
    pub bug: Bug,
    pub root_cause: RootCauseTable,
    pub source: Option<SourceTable>,
    pub build: BuildTable,
    pub run: RunTable,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seeds: BTreeMap<String, SourceSeed>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reintroduce: Vec<SourceEdit>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repair: Vec<SourceEdit>,
}

/// Facts about a bug, for people and for tables. No method sees them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bug {
    /// The program's name, without its version.
    pub program: String,
    /// The version that is built.
    pub version: String,
    /// A CVE number or another public name.
    pub name: String,
    /// The kind of bug, such as `use-after-free`.
    pub kind: String,
    /// A description of what the code does wrong.
    pub cause: String,
    /// The upstream fix.
    pub fix: String,
    /// Whether the bug is in the held-out test set, on which no method is tuned.
    pub held_out: bool,
    /// Whether the built version already had the fix, which the `reintroduce` edits undo.
    #[serde(skip)]
    pub reintroduced: bool,
    /// The reasons for choosing the accepted lines.
    #[serde(skip)]
    pub reasoning: String,
    /// The reasons to doubt the accepted lines.
    #[serde(skip)]
    pub doubts: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RootCauseTable {
    pub lines: Vec<String>,
    #[serde(default)]
    pub reasoning: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<String>,
}

/// The `[source]` table as it is written. `resolve` checks that its keys fit together.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceTable {
    #[serde(rename = "crate")]
    pub krate: Option<String>,
    pub version: Option<String>,
    pub debian: Option<String>,
    /// The Debian release that has the file, for people.
    pub suite: Option<String>,
    pub file: Option<String>,
    /// The folder, shared by many targets, that holds the source's files by their hashes.
    pub store: Option<PathBuf>,
    pub sha256: String,
    pub inner: Option<PathBuf>,
    pub folder: Option<PathBuf>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildTable {
    pub script: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub needs: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cache_objects: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunTable {
    pub program: PathBuf,
    #[serde(default)]
    pub args: Vec<String>,
    pub input_name: Option<String>,
    /// The rules of `--fail-if`. `differs` compares with the repaired program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fail_if: Vec<Rule>,
    /// The limit on one run in milliseconds, which spares a hang the usual wait.
    pub timeout_ms: Option<u32>,
}

/// Returns a name for the input file that has the same suffix as `original`, if that has one.
pub fn input_name_like(original: &Path) -> Option<String> {
    let suffix = original.extension()?.to_str()?;
    is_valid_suffix(suffix).then(|| format!("input.{suffix}"))
}

impl RunTable {
    /// Spells out the arguments, and the input file's name if it has one.
    pub fn describe(&self) -> String {
        let words = self.args.iter().map(String::as_str);
        let arguments = shlex::try_join(words).unwrap_or_else(|_| self.args.join(" "));
        match &self.input_name {
            Some(name) => format!("{arguments} (the input is {name})"),
            None => arguments,
        }
    }
}

/// Reads a target's description, its accepted lines and all that its build needs.
pub fn load(folder: &TargetFolder) -> Result<(Bug, Vec<String>, NativeRecipe), Error> {
    let invalid = |why: String| folder.invalid(FILE, why);
    let manifest = parse(&folder.read_text(FILE)?).map_err(invalid)?;
    let locations = parse_locations(&manifest.root_cause.lines.join("\n"))
        .map_err(|why| invalid(format!("in `lines` of [root_cause], {why}")))?;
    let mut files = BTreeMap::new();
    for path in manifest.build.files.iter().chain([&manifest.build.script]) {
        let name = folder::file_name(Path::new(path));
        let contents = match *path == manifest.build.script {
            true => folder.read_script(path)?,
            false => folder.read_build_file(path)?,
        };
        if files.insert(name.clone(), contents).is_some() {
            return Err(invalid(format!("two files of [build] are called {name}")));
        }
    }
    let script = folder::file_name(Path::new(&manifest.build.script));
    let source = manifest.source.map(|table| table.resolve(folder));
    let bug = Bug {
        reintroduced: !manifest.reintroduce.is_empty(),
        reasoning: manifest.root_cause.reasoning,
        doubts: manifest.root_cause.doubts,
        ..manifest.bug
    };
    let recipe = NativeRecipe {
        name: format!("{}-{}", bug.program, bug.version),
        source: source.transpose().map_err(invalid)?,
        script,
        files,
        needs: manifest.build.needs,
        cache_objects: manifest.build.cache_objects,
        run: manifest.run,
        seeds: manifest.seeds,
        reintroduce: manifest.reintroduce,
        repair: manifest.repair,
    };
    Ok((bug, locations, recipe))
}

impl TargetManifest {
    /// Writes the manifest in the target's folder `dir`.
    pub fn save(&self, dir: &Path) -> Result<(), Error> {
        let text = toml::to_string(self).map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(disk::write(&dir.join(FILE), text)?)
    }
}

fn parse(text: &str) -> Result<TargetManifest, String> {
    // The schema is checked first, or the keys of a newer format would be reported as unknown.
    let table: toml::Table = from_toml(text)?;
    match table.get("schema").and_then(toml::Value::as_integer) {
        Some(SCHEMA) => {}
        Some(newer) if newer > SCHEMA => {
            return Err(format!(
                "its schema is {newer}, and this rcabench reads up to {SCHEMA}; upgrade rcabench"
            ));
        }
        _ => {
            let why = format!("it must start with `schema = {SCHEMA}`, without quotes");
            return Err(why);
        }
    }
    let manifest: TargetManifest = from_toml(text)?;
    for word in manifest.run.args.iter().chain(&manifest.run.input_name) {
        text::require_utf8(word)?;
    }
    let edits = manifest.reintroduce.iter().chain(&manifest.repair);
    edits.clone().try_for_each(SourceEdit::validate)?;
    if manifest.run.fail_if.contains(&Rule::Differs(None)) && edits.clone().next().is_none() {
        return Err(
            "`differs` compares with the repaired program, so it needs a [[repair]]".into(),
        );
    }
    if manifest.source.is_none() && !manifest.seeds.is_empty() {
        return Err("[seeds] names files of the source, so it needs a [source]".into());
    }
    let mut paths = Vec::from_iter(edits.map(|edit| &edit.file));
    paths.extend(manifest.seeds.values().map(|seed| &seed.file));
    paths.push(&manifest.run.program);
    if let Some(source) = &manifest.source {
        paths.extend(source.folder.iter().chain(&source.inner));
    }
    if let Some(path) = paths.iter().find(|path| !folder::stays_inside(path)) {
        let path = path.display();
        return Err(format!("{path} must be a relative path inside the source"));
    }
    Ok(manifest)
}

/// Parses TOML. It rewrites the `toml` crate's error, which quotes the whole line, however long,
/// and does not state the nesting limit.
fn from_toml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let before = error.span().and_then(|at| text.get(..at.start));
        let index = before.unwrap_or_default().matches('\n').count();
        let line = text.lines().nth(index).unwrap_or_default();
        let why = match error.message() {
            why if why.contains("recursion") => "this is past the limit of 80 levels of nesting",
            _ if line.contains(['\u{a0}', '“', '”']) => &format!(
                "{}; replace no-break spaces and curly quotes with plain ones",
                error.message()
            ),
            why => why,
        };
        format!("line {}: {why:.1000}\n  {line:.100}", index + 1)
    })
}

/// Parses a list with one accepted line per row, and normalises each to `file:line`.
pub fn parse_locations(text: &str) -> Result<Vec<String>, String> {
    let truth = GroundTruth::parse(text).map_err(|error| error.to_string())?;
    Ok(truth.locations().iter().map(ToString::to_string).collect())
}

impl SourceTable {
    fn resolve(self, target: &TargetFolder) -> Result<Source, String> {
        let sha256 = self.sha256.to_ascii_lowercase();
        if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err("sha256 must be 64 hexadecimal digits, as sha256sum prints them".into());
        }
        if let Some(store) = &self.store {
            let names = [
                &self.krate,
                &self.version,
                &self.debian,
                &self.suite,
                &self.file,
            ];
            if names.iter().any(|name| name.is_some()) || self.inner.or(self.folder).is_some() {
                return Err("[source] with `store` takes only `sha256` beside it".into());
            }
            let store = target.path().join(store);
            return Ok(Source::Stored(StoredSource { store, sha256 }));
        }
        // A crate wraps its files in `<name>-<version>/`, which `inner` and `folder` leave out.
        let mut top = PathBuf::new();
        let (file, origin) = match (self.krate, self.version, self.debian, self.suite, self.file) {
            (Some(name), Some(version), None, None, None) => {
                top.push(format!("{name}-{version}"));
                let file = format!("{name}-{version}.crate");
                (file, ArchiveOrigin::Crate { name, version })
            }
            (None, None, Some(package), _, Some(file)) => (file, ArchiveOrigin::Debian { package }),
            (None, None, None, None, Some(file)) => {
                let path = target.path().join(&file);
                (folder::file_name(&path), ArchiveOrigin::Supplied(path))
            }
            _ => {
                return Err("[source] takes `crate` and `version`; or `debian` and \
                            `file`; or `file` alone; or `store`"
                    .into());
            }
        };
        let folder = self.folder.unwrap_or_default();
        let (inner, folder) = match self.inner {
            Some(inner) => (Some(top.join(inner)), folder),
            None => (None, top.join(folder)),
        };
        Ok(Source::Archive(SourceArchive {
            origin,
            file,
            sha256,
            inner,
            folder,
        }))
    }
}
