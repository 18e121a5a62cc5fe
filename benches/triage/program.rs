//! A real program with several known bugs, as a file in `programs/` describes it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::common::{self, process};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Program {
    /// The bundled target whose source and build the program uses.
    target: String,
    /// Edits that put further bugs back.
    #[serde(default)]
    reintroduce: Vec<Edit>,
    #[serde(rename = "bug")]
    pub bugs: Vec<Bug>,
    /// Tokens of the input's language, for the mutator.
    pub words: Vec<String>,
    /// Whole statements of the input's language, for the mutator.
    #[serde(default)]
    pub lines: Vec<String>,
    /// Statements that run `$BODY` under a deeper stack.
    #[serde(default)]
    pub wrappers: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Bug {
    pub name: String,
    /// The paths of the seeds, below `targets/`.
    seeds: Vec<PathBuf>,
    /// How many mutants are run, if the usual number is too many or too few.
    pub runs: Option<u64>,
    /// Edits that repair the bug where the expression `FIXED` is true, and change nothing otherwise.
    fix: Vec<Edit>,
}

/// A change to one line of the source, as in a target's `[[reintroduce]]`.
#[derive(Clone, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Edit {
    file: String,
    line: u32,
    old: Option<String>,
    new: String,
}

impl Program {
    pub fn load(name: &str) -> Result<Self> {
        let path = format!("{ROOT}/benches/triage/programs/{name}.toml");
        let text = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        Ok(toml::from_str(&text)?)
    }

    /// Builds the binary that has all the bugs.
    pub fn build(&self) -> Result<PathBuf> {
        self.build_with(Vec::new())
    }

    /// Builds a binary in which each bug's [`Bug::switch`] turns its fix on.
    pub fn build_with_fixes(&self) -> Result<PathBuf> {
        let switched = self.bugs.iter().flat_map(|bug| {
            let is_on = format!("getenv(\"{}\")", bug.switch());
            bug.fix.iter().map(move |edit| Edit {
                new: edit.new.replace("FIXED", &is_on),
                ..edit.clone()
            })
        });
        self.build_with(switched.collect())
    }

    fn build_with(&self, edits: Vec<Edit>) -> Result<PathBuf> {
        let bundled = Path::new(ROOT).join("targets");
        let original = bundled.join(&self.target);
        let mut target: toml::Table = fs::read_to_string(original.join("target.toml"))?.parse()?;
        let edits = toml::Value::try_from([self.reintroduce.clone(), edits].concat())?;
        target.insert("reintroduce".into(), edits);
        target.remove("repair");

        let targets = common::scratch()?;
        let folder = targets.path().join(&self.target);
        fs::create_dir(&folder)?;
        fs::write(folder.join("target.toml"), target.to_string())?;
        std::os::unix::fs::symlink(original.join("seeds"), folder.join("seeds"))?;
        std::os::unix::fs::symlink(bundled.join("shared"), targets.path().join("shared"))?;
        let mut command = common::rcabench(&format!("target build {} --targets-dir", self.target));
        let printed = process::run(command.arg(targets.path()))?.stdout;
        let program = shlex::split(&printed).and_then(|words| words.into_iter().next());
        Ok(program.context("`target build` printed no command")?.into())
    }
}

impl Bug {
    /// Returns the environment variable that turns the fix on.
    pub fn switch(&self) -> String {
        format!("FIX_{}", self.name.replace('-', "_"))
    }

    pub fn seeds(&self) -> Result<Vec<Vec<u8>>> {
        let read = |path| Ok(fs::read(Path::new(ROOT).join("targets").join(path))?);
        self.seeds.iter().map(read).collect()
    }
}
