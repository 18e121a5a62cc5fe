//! Names each bug with its project and set, and chooses the bugs that a command works on.

use serde::{Deserialize, Serialize};

use crate::base::names::UnknownName;
use crate::bench::record::project_of;
use crate::bench::target::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BugSet {
    /// The targets of a --targets-dir
    Working,
    Bundled,
}

/// What is known of a bug before it is run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BugIdentity {
    pub id: String,
    /// The program's name in lower case. Bugs of one project are left out of a fit together.
    pub project: String,
    pub set: BugSet,
    /// Whether no weight may be fitted to the bug.
    pub held_out: bool,
}

impl BugIdentity {
    pub fn new(target: &Target, set: BugSet) -> Self {
        let project = project_of(target).unwrap_or_else(|| target.id.clone());
        Self {
            id: target.id.clone(),
            project: project.to_lowercase(),
            set,
            held_out: target.bug.held_out,
        }
    }
}

/// The flags that choose bugs. A bug must meet all that are given.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "Choosing bugs")]
pub struct BugSelection {
    /// Only these targets
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    pub ids: Vec<String>,
    /// Only these projects, as `program` under [bug] names them
    #[arg(long = "project", value_name = "NAME", value_delimiter = ',')]
    projects: Vec<String>,
    /// Leave out these projects
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    without: Vec<String>,
    /// Only this set
    #[arg(long, value_enum, ignore_case = true)]
    set: Option<BugSet>,
    /// Also the targets with `held_out = true`, to which no weight is ever fitted
    #[arg(long)]
    held_out: bool,
    /// Only those targets
    #[arg(long, conflicts_with = "held_out")]
    only_held_out: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error(transparent)]
    Unknown(#[from] UnknownName),
    #[error("no bug is chosen; held-out ones need --held-out, and a bug must meet every flag")]
    Empty,
}

impl BugSelection {
    /// Removes the items whose bugs are not chosen. Fails if an id or a project is unknown.
    pub fn apply<T>(
        &self,
        items: &mut Vec<T>,
        bug_of: impl Fn(&T) -> &BugIdentity,
    ) -> Result<(), SelectionError> {
        let ids = Vec::from_iter(items.iter().map(|item| bug_of(item).id.clone()));
        let mut projects = Vec::from_iter(items.iter().map(|item| bug_of(item).project.clone()));
        projects.sort();
        projects.dedup();
        for (kind, given, known) in [
            ("bug", &self.ids, &ids),
            ("project", &self.projects, &projects),
        ] {
            if let Some(name) = given.iter().find(|name| !has(known, name)) {
                return Err(UnknownName::new(kind, name, known).into());
            }
        }
        // A project to leave out may be absent for good reason, so it draws only a warning.
        for name in self.without.iter().filter(|name| !has(&projects, name)) {
            crate::console::warn(&format!("--without {name}: no bug here is of that project"));
        }
        items.retain(|item| self.includes(bug_of(item)));
        match items.is_empty() {
            true => Err(SelectionError::Empty),
            false => Ok(()),
        }
    }

    fn includes(&self, bug: &BugIdentity) -> bool {
        (self.ids.is_empty() || has(&self.ids, &bug.id))
            && (self.projects.is_empty() || has(&self.projects, &bug.project))
            && !has(&self.without, &bug.project)
            && self.set.is_none_or(|set| set == bug.set)
            && (self.held_out || bug.held_out == self.only_held_out)
    }
}

fn has(names: &[String], wanted: &str) -> bool {
    (names.iter()).any(|name| name.eq_ignore_ascii_case(wanted))
}
