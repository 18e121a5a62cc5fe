//! The launch settings that a crash depends on. They are saved with an analysis (a *stored run*),
//! so that check-fix can run a rebuilt program in the same way.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::file_usage::MAX_USED;
use crate::engine::exec::Error;
use crate::engine::exec::process::detection::DetectionOptions;
use crate::engine::exec::process::launch::{Launcher, SurvivedFault, sorted_union};
use crate::engine::exec::process::plain::DEFAULT_TIMEOUT;
use crate::engine::exec::process::watch::Watch;
use crate::failure::{FailureKind, Rule};

/// The departures from the usual launch settings that a crashing input has shown to be necessary.
/// Most fields mirror those of [`Launcher`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunRequirements {
    halts_on_undefined: bool,
    drops_users_options: bool,
    /// Whether the fault is in a child process, or one that the program has a handler for.
    #[serde(rename = "outlives_faults")]
    survives_faults: bool,
    catches_panics: bool,
    random_addresses: bool,
    keeps_stack_limit: bool,
    serves_before_main: bool,
    /// The names of the entries of the working folder that the program gets.
    #[serde(rename = "lent")]
    shared_entries: Vec<String>,
    /// The names of the entries that the program looks for and must not find.
    withheld: Vec<String>,
    #[serde(rename = "patience_ms")]
    timeout_ms: u64,
    sanitizers: DetectionOptions,
    /// Whether `sanitizers` has all the user's options. Older releases kept none.
    knows_sanitizers: bool,
    /// The paths of `--allow-write`. These and `unconfined` are only reported, never applied.
    writable: Vec<String>,
    unconfined: bool,
    /// What counts as a failure beside a crash.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fail_if: Vec<Rule>,
    #[serde(skip_serializing_if = "is_default")]
    watch: Watch,
    #[serde(skip_serializing_if = "is_default")]
    pub has_no_input: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl RunRequirements {
    pub(in crate::engine::exec) fn from_launcher(launcher: &Launcher, timeout: Duration) -> Self {
        let name = |path: &PathBuf| Some(path.file_name()?.to_str()?.to_owned());
        let withheld =
            (launcher.used_entries.iter()).filter(|entry| !launcher.shared_entries.contains(entry));
        Self {
            halts_on_undefined: launcher.tuning.halts_on_undefined,
            drops_users_options: launcher.tuning.drops_users_options,
            survives_faults: launcher.survived_fault != SurvivedFault::Ignored,
            catches_panics: !launcher.stops_panics,
            random_addresses: launcher.random_addresses,
            keeps_stack_limit: launcher.keeps_stack_limit,
            serves_before_main: launcher.serves_before_main,
            shared_entries: launcher.shared_entries.iter().filter_map(name).collect(),
            withheld: withheld.filter_map(name).collect(),
            timeout_ms: timeout.as_millis() as u64,
            sanitizers: DetectionOptions::from_launcher(launcher),
            knows_sanitizers: true,
            writable: (launcher.options.allow_write.iter())
                .map(|path| canonical(path).to_string_lossy().into_owned())
                .collect(),
            unconfined: !launcher.options.confine,
            fail_if: launcher.command.fail_if.clone(),
            watch: launcher.watch,
            has_no_input: launcher.command.has_no_input,
        }
    }

    /// Returns the requirements to assume if a stored run has none.
    pub fn assumed() -> Self {
        Self {
            survives_faults: true,
            ..Self::default()
        }
    }

    /// Recovers the sandbox flags from the rcabench `command_line` of a run that an older release
    /// stored, since such releases recorded them nowhere else.
    pub fn add_from_command_line(&mut self, command_line: &[String]) {
        if self.knows_sanitizers {
            return;
        }
        let mut words = command_line.iter().take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let (flag, value) = word.split_once('=').unzip();
            match flag.unwrap_or(word) {
                "--unconfined" => self.unconfined = true,
                "--allow-write" | "--allow_write" => {
                    let path = value.or_else(|| words.next().map(String::as_str));
                    self.writable.extend(path.map(str::to_owned));
                }
                _ => {}
            }
        }
    }

    /// Adds the sanitizer options that detect this kind of crash, whatever the defaults of the new
    /// build's compiler. `only_reports` says that this build would report such undefined behaviour
    /// and go on.
    pub fn require_detection_of(&mut self, kind: &FailureKind, only_reports: bool) {
        let mut set = |name| self.sanitizers.set("ASAN_OPTIONS", name);
        match kind {
            FailureKind::StackUseAfterReturn => set("detect_stack_use_after_return"),
            FailureKind::InitializationOrderFiasco => set("check_initialization_order"),
            FailureKind::InvalidPointerPair => set("detect_invalid_pointer_pairs"),
            _ => {}
        }
        self.halts_on_undefined |= only_reports;
        // Unsigned wrapping is legal, and a fix for a signed overflow often relies on it.
        if only_reports && *kind != FailureKind::UnsignedIntegerOverflow {
            (self.sanitizers).set("UBSAN_OPTIONS", "silence_unsigned_overflow");
        }
    }

    /// Fails unless the programs that the rules name may be run. A stored run may come from someone
    /// else, so it must not bring one in its own `folder`.
    pub fn check_rules(&self, folder: &Path) -> Result<(), Error> {
        for program in self.fail_if.iter().filter_map(Rule::program) {
            let problem = match program.is_file() {
                false => "is missing; put it back",
                true if canonical(program).starts_with(canonical(folder)) => {
                    "lies in the run's own folder, from which nothing is run; move it"
                }
                true => continue,
            };
            let program = program.display();
            return Err(Error::Rule(format!(
                "the run's rule needs {program}, which {problem}, or give --fail-if"
            )));
        }
        Ok(())
    }

    /// Returns the time after which a run was taken to hang, if that was a failure.
    pub fn hang_after(&self) -> Option<Duration> {
        self.watch.hang_after
    }

    /// Returns requirements that satisfy both `self` and `other`.
    pub fn merge(mut self, other: Self) -> Self {
        self.halts_on_undefined |= other.halts_on_undefined;
        self.drops_users_options |= other.drops_users_options;
        self.survives_faults |= other.survives_faults;
        self.catches_panics |= other.catches_panics;
        self.random_addresses |= other.random_addresses;
        self.keeps_stack_limit |= other.keeps_stack_limit;
        self.serves_before_main |= other.serves_before_main;
        self.shared_entries = sorted_union(&self.shared_entries, &other.shared_entries);
        self.withheld.extend(other.withheld);
        self.timeout_ms = self.timeout_ms.max(other.timeout_ms);
        self.sanitizers.extend(other.sanitizers);
        self.knows_sanitizers &= other.knows_sanitizers;
        self.writable = sorted_union(&self.writable, &other.writable);
        self.unconfined |= other.unconfined;
        self.watch = self.watch.merge(other.watch);
        self
    }

    pub(in crate::engine::exec) fn timeout(&self) -> Duration {
        let timeout =
            Duration::from_millis(self.timeout_ms).max(self.watch.hang_after.unwrap_or_default());
        timeout.min(20 * DEFAULT_TIMEOUT)
    }

    pub(in crate::engine::exec) fn apply(&self, launcher: &mut Launcher) {
        launcher.tuning.halts_on_undefined |= self.halts_on_undefined;
        launcher.tuning.drops_users_options |= self.drops_users_options;
        launcher.stops_panics &= !self.catches_panics;
        launcher.random_addresses |= self.random_addresses;
        launcher.keeps_stack_limit |= self.keeps_stack_limit;
        launcher.serves_before_main |= self.serves_before_main;
        launcher.add_watch(self.watch);
        if launcher.command.fail_if.is_empty() {
            launcher.command.fail_if.clone_from(&self.fail_if);
        }
        if self.has_no_input {
            launcher.take_no_input();
        }
        if self.survives_faults && launcher.survived_fault == SurvivedFault::Ignored {
            launcher.survived_fault = SurvivedFault::Counted;
        }
        let here = env::current_dir().unwrap_or_default();
        (launcher.shared_entries)
            .retain(|entry| !self.withheld.iter().any(|name| here.join(name) == *entry));
        for entry in self.valid_shared_entries().map(|name| here.join(name)) {
            if entry.exists() && !launcher.shared_entries.contains(&entry) {
                launcher.shared_entries.push(entry);
            }
        }
        self.sanitizers.apply(launcher, !self.knows_sanitizers);
    }

    /// Lists what `apply` cannot give the program, each item with the user's next step.
    pub(in crate::engine::exec) fn unmet(&self, launcher: &Launcher) -> Vec<String> {
        let mut unmet = Vec::new();
        let entries = self.valid_shared_entries();
        for name in entries.filter(|name| !Path::new(name).exists()) {
            unmet.push(format!(
                "the program used {name:?} in its working folder when it crashed, and there is \
                 none here; run this from that folder"
            ));
        }
        let options = &launcher.options;
        let is_allowed = |path: &Path| {
            (options.allow_write.iter()).any(|allowed| match path.exists() {
                true => canonical(path).starts_with(canonical(allowed)),
                // The stored run comes from another machine or folder.
                false => path.file_name() == canonical(allowed).file_name(),
            })
        };
        let denied =
            (self.writable.iter()).filter(|path| options.confine && !is_allowed(path.as_ref()));
        for path in denied {
            unmet.push(format!(
                "the program could write to {path:?} when it crashed, and here it cannot; give \
                 --allow-write for that path, if you trust it"
            ));
        }
        if self.unconfined && options.confine {
            let reason =
                "the program was not confined when it crashed; give --unconfined, if you trust it";
            unmet.push(reason.to_owned());
        }
        if self.sanitizers.lacks_included_file(launcher) {
            let reason = "the sanitizer read its options from a file when the program crashed; \
                          set its `include` option as it was";
            unmet.push(reason.to_owned());
        }
        unmet
    }

    /// Returns the stored names that are plain entries of the working folder. A stored run may come
    /// from someone else, so it must not reach any other path.
    fn valid_shared_entries(&self) -> impl Iterator<Item = &String> {
        let is_entry = |name: &&String| Path::new(name).file_name() == Some(name.as_ref());
        self.shared_entries.iter().filter(is_entry).take(MAX_USED)
    }
}

fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::launcher;

    #[test]
    fn only_entries_of_the_working_folder_are_shared() {
        let mut launcher = launcher("");
        let names = ["", ".", "..", "/", "src/..", "src/engine", "absent", "src"];
        let requirements = RunRequirements {
            shared_entries: names.map(String::from).into(),
            ..RunRequirements::default()
        };
        requirements.apply(&mut launcher);
        let expected = env::current_dir().unwrap().join("src");
        assert_eq!(launcher.shared_entries, [expected]);
    }
}
