//! What a session is told of a benchmark target: its built programs, and what they were built from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::base::disk::ToolOutput;
use crate::engine::exec::Command;

/// The programs of one target, ready to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct TargetBuilds {
    pub id: String,
    pub usual: Command,
    /// How `usual` was built. A task that an older release queued does not know.
    pub build: Option<BuildIdentity>,
    /// The build of each external method that wants its own, or the reason why there is none.
    pub own: BTreeMap<String, Result<Command, String>>,
}

impl TargetBuilds {
    /// Returns the build that the external method `name` has asked for, if it has.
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
    /// The compiler's own name for its version.
    pub compiler: String,
    /// The variables that hold flags, as `NAME=value` with `; ` between them.
    pub flags: String,
    /// The program's arguments. For a folder in RCABench's format they are part of `script`.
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

    /// Returns the name and the value of each field.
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
