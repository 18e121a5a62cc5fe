//! What a crash needs in order to show, kept so that a rebuilt program is run in the same way.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::survey::MOST_USED;
use crate::exec::process::launch::{Launcher, Outlived};
use crate::exec::process::plain::FIRST_TIMEOUT;
use crate::progress;

/// Departures from the usual way to run a program, which only a crashing input can teach.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Needs {
    halts_on_undefined: bool,
    drops_users_options: bool,
    /// Whether the fault is in a child process, or one that the program has a handler for.
    outlives_faults: bool,
    catches_panics: bool,
    /// Names of entries of the working folder.
    lent: Vec<String>,
    /// Those that the program looks for and must not find.
    withheld: Vec<String>,
    patience_ms: u64,
}

impl Needs {
    pub(in crate::exec) fn of(launcher: &Launcher, patience: Duration) -> Self {
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let withheld = (launcher.lendable.iter()).filter(|it| !launcher.lent.contains(it));
        Self {
            halts_on_undefined: launcher.tuning.halts_on_undefined,
            drops_users_options: launcher.tuning.drops_users_options,
            outlives_faults: launcher.outlived != Outlived::Passes,
            catches_panics: !launcher.stops_panics,
            lent: launcher.lent.iter().filter_map(name).collect(),
            withheld: withheld.filter_map(name).collect(),
            patience_ms: patience.as_millis() as u64,
        }
    }

    /// For a crash whose needs were not recorded: whatever could have shown it.
    pub fn assumed(may_be_undefined: bool) -> Self {
        Self {
            halts_on_undefined: may_be_undefined,
            outlives_faults: true,
            ..Self::default()
        }
    }

    /// What the crashes of both need.
    pub fn and(mut self, other: Self) -> Self {
        self.halts_on_undefined |= other.halts_on_undefined;
        self.drops_users_options |= other.drops_users_options;
        self.outlives_faults |= other.outlives_faults;
        self.catches_panics |= other.catches_panics;
        self.lent.extend(other.lent);
        self.lent.sort();
        self.lent.dedup();
        self.withheld.extend(other.withheld);
        self.patience_ms = self.patience_ms.max(other.patience_ms);
        self
    }

    pub(in crate::exec) fn patience(&self) -> Duration {
        Duration::from_millis(self.patience_ms).min(20 * FIRST_TIMEOUT)
    }

    pub(in crate::exec) fn apply(&self, launcher: &mut Launcher) {
        launcher.tuning.halts_on_undefined |= self.halts_on_undefined;
        launcher.tuning.drops_users_options |= self.drops_users_options;
        launcher.stops_panics &= !self.catches_panics;
        if self.outlives_faults && launcher.outlived == Outlived::Passes {
            launcher.outlived = Outlived::Counts;
        }
        let here = env::current_dir().unwrap_or_default();
        (launcher.lent).retain(|it| !self.withheld.iter().any(|name| here.join(name) == *it));
        // A run from someone else gets no more than a survey offers: entries of this very folder.
        let is_entry = |name: &&String| Path::new(name).file_name() == Some(name.as_ref());
        for name in self.lent.iter().filter(is_entry).take(MOST_USED) {
            let entry = here.join(name);
            if !entry.exists() {
                progress::warn(&format!(
                    "the program used {name:?} in its working folder when it crashed, and there \
                     is none here, so passing may show nothing; run this from that folder"
                ));
            } else if !launcher.lent.contains(&entry) {
                launcher.lent.push(entry);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::exec::{Command, Options};

    #[test]
    fn only_entries_of_the_working_folder_are_lent() {
        let command = Command {
            program: "./program".into(),
            ..Command::default()
        };
        let mut launcher = Launcher::new(&command, &Options::default()).unwrap();
        let names = ["", ".", "..", "/", "src/..", "src/exec", "absent", "src"];
        let needs = Needs {
            lent: names.map(String::from).into(),
            ..Needs::default()
        };
        needs.apply(&mut launcher);
        assert_eq!(launcher.lent, [env::current_dir().unwrap().join("src")]);
    }
}
