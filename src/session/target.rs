//! What a session is told of a benchmark target: its built programs, and what they were built from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::base::disk::ToolOutput;
use crate::engine::exec::Command;

/// The programs of one target, ready to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct TargetBuilds {
    pub id: String,
    pub usual: Command,
    /// How `usual`, the default build, was made. It is absent in tasks queued by older releases.
    pub build: Option<BuildIdentity>,
    /// By method name, the special build that an external method needs, or why that build failed.
    pub own: BTreeMap<String, Result<Command, String>>,
    #[serde(default)]
    pub facts: TargetFacts,
}

/// What a stored run records of its target. No method sees it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TargetFacts {
    /// The name of the target's program, if it gives one.
    pub project: Option<String>,
    /// The target's folder, unless the target is bundled.
    pub target_folder: Option<PathBuf>,
    /// The lines that the target accepts.
    pub target_lines: Vec<String>,
}

impl TargetBuilds {
    /// Returns the special build of the external method `name`, if it needs one.
    pub(super) fn own_build(&self, name: &str) -> Result<Option<&Command>, Error> {
        let built = self.own.get(name).map(Result::as_ref).transpose();
        built.map_err(|why| Error::OwnBuild(name.to_owned(), ToolOutput(why.clone())))
    }
}

/// Everything that decides which program a target's results are about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BuildIdentity {
    /// A digest of the source archive, further source files and the edits.
    pub source: String,
    /// A digest of the build's scripts, without their comments.
    pub script: String,
    /// The compiler's version string.
    pub compiler: String,
    /// The variables that hold flags, as `NAME=value` with `; ` between them.
    pub flags: String,
    /// The program's arguments. A target of the original RCABench has them in `script` instead.
    pub arguments: String,
}

impl BuildIdentity {
    /// Says in what `other` differs from this build, with this one's value first.
    pub fn difference(&self, other: &Self) -> Option<String> {
        let pairs = self.fields().into_iter().zip(other.fields());
        let differences: Vec<String> = pairs
            .filter(|(own, other)| own != other)
            .map(|((name, own), (_, other))| format!("{name} `{own}`, not `{other}`"))
            .collect();
        (!differences.is_empty()).then(|| differences.join(", and "))
    }

    pub fn fields(&self) -> [(&'static str, &str); 5] {
        [
            ("source", &self.source),
            ("script", &self.script),
            ("compiler", &self.compiler),
            ("flags", &self.flags),
            ("arguments", &self.arguments),
        ]
    }
}
