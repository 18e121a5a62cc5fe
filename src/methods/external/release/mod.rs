//! Reads a method's folder: `releases.yml`, and for each release a folder named by its tag.

mod program;

use std::borrow::Cow;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use include_dir::{Dir, include_dir};
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::Error;
use crate::base::disk::IoContext;
use crate::base::names::UnknownName;
use crate::base::yaml::{self, YamlError, YamlNode};
use crate::base::{MAX_SECONDS, text};
use crate::methods::MethodKind;

static BUNDLED: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/methods");

pub const FILE: &str = "releases.yml";
pub const LATEST: &str = "latest";

/// MUBench's oldest interface.
pub const OLDEST: InterfaceVersion = [0, 0, 7];
/// The interface that added the key `dep_classpath`.
pub const WITH_DEPENDENCIES: InterfaceVersion = [0, 0, 8];
/// Our own interface, which also tells a runner how to run the program.
const OUR_INTERFACE: InterfaceVersion = [1, 0, 0];

const KEYS: &[&str] = &[
    "cli_version",
    "md5",
    "tag",
    "kind",
    "summary",
    "program",
    "mode",
    "output",
    "postprocess",
    "timeout",
    "java_options",
    "spectrum",
    "coverage",
    "build",
];

const BUILD_VARIABLE_NAMES: [&str; 5] = ["CC", "CXX", "CFLAGS", "CXXFLAGS", "LDFLAGS"];

/// Values for some of `make`'s usual variables, with which a method wants a target built.
pub type BuildVariables = std::collections::BTreeMap<&'static str, String>;

/// The major, minor and patch numbers of a `cli_version`.
type InterfaceVersion = [u32; 3];

/// MUBench's two ways to run a detector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum DetectorMode {
    /// It is given only the program and its sources
    #[value(aliases = ["0", "mine-and-detect"])]
    MineAndDetect,
    /// It is also given the corpus, or the --examples
    #[value(aliases = ["1", "detect-only"])]
    DetectOnly,
}

/// A method's folder, embedded in our binary or on disk.
#[derive(Clone)]
pub enum MethodFolder {
    Bundled(&'static Path),
    Disk(PathBuf),
}

/// One entry of `releases.yml`. methods/README.md describes its keys.
pub struct Release {
    pub method_folder: MethodFolder,
    pub tag: String,
    /// The interface version as it was typed. `version` is its parsed form.
    pub cli_version: String,
    pub version: InterfaceVersion,
    pub md5: String,
    pub kind: MethodKind,
    pub summary: Option<String>,
    program: Option<String>,
    pub mode: DetectorMode,
    pub writes_sarif: bool,
    pub postprocess: Option<String>,
    pub timeout: Option<Duration>,
    pub java_options: Vec<String>,
    pub wants_spectrum: bool,
    pub wants_coverage: bool,
    pub build: BuildVariables,
    /// The unknown keys. They are allowed, as in MUBench, but may be typing mistakes.
    pub ignored: Vec<UnknownName>,
}

impl DetectorMode {
    pub fn name(self) -> &'static str {
        match self {
            Self::MineAndDetect => "mine_and_detect",
            Self::DetectOnly => "detect_only",
        }
    }

    pub fn read(node: &YamlNode) -> Result<Self, YamlError> {
        let text = node.text()?;
        let names = [Self::DetectOnly, Self::MineAndDetect].map(Self::name);
        clap::ValueEnum::from_str(text, true)
            .map_err(|_| node.error(UnknownName::new("mode", text, &names)))
    }
}

impl MethodFolder {
    pub fn bundled() -> impl Iterator<Item = Self> {
        BUNDLED.dirs().map(|dir| Self::Bundled(dir.path()))
    }

    pub fn path(&self) -> &Path {
        match self {
            Self::Bundled(path) => path,
            Self::Disk(path) => path,
        }
    }

    /// Returns the method's id, which is the name of its folder.
    pub fn id(&self) -> Cow<'_, str> {
        let name = self.path().file_name();
        name.unwrap_or_default().to_string_lossy()
    }

    fn has(&self, path: &Path) -> bool {
        match self {
            Self::Bundled(_) => BUNDLED.get_file(path).is_some(),
            Self::Disk(_) => path.is_file(),
        }
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, Error> {
        let bytes = match self {
            Self::Bundled(_) => (BUNDLED.get_file(path).map(|file| file.contents().to_vec()))
                .ok_or(std::io::ErrorKind::NotFound.into()),
            Self::Disk(_) => fs::read(path),
        };
        Ok(bytes.io_context("read", path)?)
    }

    /// Reads the releases in the file's order. There is at least one.
    pub fn releases(&self) -> Result<Vec<Release>, Error> {
        let path = self.path().join(FILE);
        let text = match self {
            Self::Bundled(_) => text::decode(self.read(&path)?),
            Self::Disk(_) => text::read(&path, yaml::HANDWRITTEN_MIB).io_context("read", &path)?,
        };
        let parse = || -> Result<Vec<Release>, YamlError> {
            let list = YamlNode::parse("a release", &text)?;
            let entries = list.items()?.iter();
            entries.map(|entry| Release::read(self, entry)).collect()
        };
        parse().map_err(|error| Error::Releases(path.clone(), error))
    }

    /// Returns the first release with that tag. If none is tagged `latest`, that means the first.
    pub fn release(&self, tag: &str) -> Result<Release, Error> {
        let mut all = self.releases()?;
        let has_tag = |release: &Release| release.tag.eq_ignore_ascii_case(tag);
        let found = all.iter().position(has_tag);
        match found.or(tag.eq_ignore_ascii_case(LATEST).then_some(0)) {
            Some(index) => Ok(all.swap_remove(index)),
            None => {
                let tags: Vec<_> = all.iter().map(|release| &release.tag).collect();
                Err(UnknownName::new(&format!("tag of {}:", self.id()), tag, &tags).into())
            }
        }
    }
}

impl Release {
    fn read(method_folder: &MethodFolder, entry: &YamlNode) -> Result<Self, YamlError> {
        let text = |key| entry.get(key).map(YamlNode::text).transpose();
        let name = |key| entry.get(key).map(parse_file_name).transpose();
        // The first of `words` is the default.
        let one_of = |key, words: [&'static str; 2]| {
            let given = text(key)?.unwrap_or(words[0]);
            if let Some(&word) = words.iter().find(|word| word.eq_ignore_ascii_case(given)) {
                return Ok(word);
            }
            let unknown = UnknownName::new(key, given, &words);
            Err(entry.require(key)?.error(unknown))
        };
        let declared = entry.require("cli_version")?;
        let version = parse_version(declared)?;
        let mut build = BuildVariables::new();
        if let Some(node) = entry.get("build") {
            node.check_keys(&BUILD_VARIABLE_NAMES)?;
            for name in BUILD_VARIABLE_NAMES {
                if let Some(value) = node.get(name) {
                    build.insert(name, value.exact_text()?.to_owned());
                }
            }
        }
        let timeout = (entry.get("timeout")).map(|seconds| seconds.number(1..=MAX_SECONDS));
        let mode = entry.get("mode").map(DetectorMode::read);
        let java_options = entry.get("java_options").map(YamlNode::items).transpose()?;
        let java_options = java_options.unwrap_or_default().iter();
        let release = Self {
            method_folder: method_folder.clone(),
            tag: name("tag")?.unwrap_or_else(|| LATEST.to_owned()),
            cli_version: declared.text()?.to_owned(),
            version,
            md5: entry.require("md5")?.text()?.to_ascii_lowercase(),
            kind: match one_of("kind", ["extraction", "augmentation"])? {
                "augmentation" => MethodKind::Augmentation,
                _ => MethodKind::Extraction,
            },
            summary: text("summary")?.map(|summary| summary.replace(['\n', '\r'], " ")),
            program: name("program")?,
            mode: mode.transpose()?.unwrap_or(DetectorMode::DetectOnly),
            writes_sarif: one_of("output", ["findings", "sarif"])? == "sarif",
            postprocess: name("postprocess")?,
            timeout: timeout.transpose()?.map(Duration::from_secs),
            java_options: (java_options.map(|option| option.exact_text().map(str::to_owned)))
                .collect::<Result<_, _>>()?,
            wants_spectrum: entry.get("spectrum").map_or(Ok(false), YamlNode::boolean)?,
            wants_coverage: entry.get("coverage").map_or(Ok(false), YamlNode::boolean)?,
            build,
            ignored: (entry.entries().iter())
                .filter(|entry| !KEYS.iter().any(|key| entry.has_key(key)))
                .map(|entry| UnknownName::new("key", entry.key(), KEYS))
                .collect(),
        };
        let needs_our_keys = release.kind == MethodKind::Augmentation
            || release.wants_spectrum
            || release.wants_coverage
            || !release.build.is_empty();
        if needs_our_keys && !release.has_our_interface() {
            return Err(declared.error(
                "an augmentation, `spectrum`, `coverage` and `build` need `cli_version: 1.0.0`, since MUBench's interface has no keys for them",
            ));
        }
        Ok(release)
    }

    pub fn has_our_interface(&self) -> bool {
        self.version >= OUR_INTERFACE
    }
}

/// Returns the MD5 hash of `bytes` in hexadecimal, as `releases.yml` lists it.
pub fn md5(bytes: &[u8]) -> String {
    hex::encode(Md5::digest(bytes))
}

fn parse_file_name(node: &YamlNode) -> Result<String, YamlError> {
    match node.text()? {
        name if name.contains(['/', '\0']) || name.starts_with('.') => Err(node.error(format!(
            "`{}` must be a plain name, without a slash or a leading dot",
            node.key()
        ))),
        name => Ok(name.to_owned()),
    }
}

fn parse_version(node: &YamlNode) -> Result<InterfaceVersion, YamlError> {
    let text = node.text()?;
    let numbers: Result<Vec<u32>, _> = text.split('.').map(str::parse).collect();
    let version = match numbers.as_deref() {
        Ok(&[major]) => [major, 0, 0],
        Ok(&[major, minor]) => [major, minor, 0],
        Ok(&[major, minor, patch]) => [major, minor, patch],
        _ => return Err(node.error(format!("`{text}` is no version; write 1.0.0 or 0.0.13"))),
    };
    match version[..2] > OUR_INTERFACE[..2] {
        true => Err(node.error(format!(
            "interface {text} is newer than 1.0.0, the newest that this rcabench knows; upgrade it"
        ))),
        false => Ok(version),
    }
}
