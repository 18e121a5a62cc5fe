//! The sanitizer options that decide which faults are detected. They are saved with an analysis (a
//! *stored run*), so that check-fix can detect the same faults in a rebuilt program.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use serde::{Deserialize, Serialize};

use super::launch::Launcher;
use super::sanitizers::{FILE_OPTIONS, VARIABLES, split_options};

/// The prefixes of the names of such options. None of them names a file or a program.
const NAME_PREFIXES: &str = "detect_ check_ strict_ poison_ allow_user_poisoning alloc_dealloc_ \
    allocator_may_return_null new_delete_ malloc_fill_ free_fill_ max_malloc_fill_ max_free_fill_ \
    max_allocation_size_mb redzone max_redzone quarantine_ thread_local_quarantine_ replace_ \
    intercept_ halt_on_error min_uar_ max_uar_ report_globals report_umrs soft_rss_limit_mb \
    silence_unsigned_overflow";

const MAY_RETURN_NULL: &str = "allocator_may_return_null";

/// The user's options, by variable and then by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DetectionOptions {
    options: BTreeMap<String, BTreeMap<String, String>>,
    /// The names of the options whose value was a file. The paths are not kept, since a stored run
    /// is untrusted and must not choose files.
    files: BTreeSet<String>,
}

impl DetectionOptions {
    pub fn from_launcher(launcher: &Launcher) -> Self {
        let mut detection = Self::default();
        for variable in VARIABLES {
            let mut options = BTreeMap::new();
            for (name, value, _) in users_options(launcher, variable) {
                if FILE_OPTIONS.contains(&&*name) {
                    detection.files.insert(name);
                } else if is_safe(&name, &value) {
                    options.insert(name, value);
                }
            }
            if !options.is_empty() {
                detection.options.insert(variable.to_owned(), options);
            }
        }
        detection
    }

    /// Switches an option on, unless it has a value already.
    pub fn set(&mut self, variable: &str, name: &str) {
        let options = self.options.entry(variable.to_owned()).or_default();
        options.entry(name.to_owned()).or_insert("1".to_owned());
    }

    pub fn extend(&mut self, other: Self) {
        for (variable, options) in other.options {
            self.options.entry(variable).or_default().extend(options);
        }
        self.files.extend(other.files);
    }

    /// Returns whether options were read from a file in the stored run, and `launcher` reads none.
    pub fn lacks_included_file(&self, launcher: &Launcher) -> bool {
        let includes = |files: &BTreeSet<String>| files.iter().any(|name| name != "suppressions");
        includes(&self.files) && !includes(&Self::from_launcher(launcher).files)
    }

    /// Gives the program these options. Unless `keeps_user_options` is set, the user's current
    /// options that could hide a fault are left out.
    pub fn apply(&self, launcher: &mut Launcher, keeps_user_options: bool) {
        for variable in VARIABLES {
            let recorded = self.options.get(variable).cloned().unwrap_or_default();
            let mut words = Vec::new();
            for (name, value, word) in users_options(launcher, variable) {
                let affects_detection = FILE_OPTIONS.contains(&&*name) || is_safe(&name, &value);
                if keeps_user_options || name == MAY_RETURN_NULL || self.files.contains(&name) {
                    words.push(word);
                } else if affects_detection && recorded.get(&name) != Some(&value) {
                    launcher.options.monitor.warn(&format!(
                        "{name} in your {variable} is left out, so that the program is run as it \
                         was when it crashed"
                    ));
                }
            }
            // The stored run may come from someone else, so check its options again.
            let safe = recorded.iter().filter(|(name, value)| is_safe(name, value));
            words.extend(safe.map(|(name, value)| format!("{name}={value}").into_bytes()));
            if !words.is_empty() || launcher.variable(variable).is_some() {
                let value = OsString::from_vec(words.join(&b':'));
                launcher.command.env.push((variable.into(), value));
            }
        }
    }
}

/// Returns the name, the value and the whole text of each option that the user has put in
/// `variable`.
fn users_options(launcher: &Launcher, variable: &str) -> Vec<(String, String, Vec<u8>)> {
    let users = launcher.variable(variable).unwrap_or_default();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let options = split_options(variable, users.as_bytes(), &launcher.options.monitor).into_iter();
    options
        .map(|[name, value, word]| (text(name), text(value), word.to_vec()))
        .collect()
}

/// Returns whether this is a detection option, spelt so that it cannot smuggle in another option.
fn is_safe(name: &str, value: &str) -> bool {
    let is_word = |word: &str| {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        !word.is_empty() && word.bytes().all(is_plain)
    };
    let mut prefixes = NAME_PREFIXES.split(' ');
    is_word(name) && is_word(value) && prefixes.any(|prefix| name.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::launcher;

    #[test]
    fn recorded_options_replace_those_of_the_user() {
        let recorded =
            DetectionOptions::from_launcher(&launcher("redzone=64 log_path=/x suppressions=then"));
        let mut now = launcher("poison_heap=0:suppressions=now:redzone=16");
        recorded.apply(&mut now, false);
        let value = now.variable("ASAN_OPTIONS").unwrap();
        assert_eq!(value, "suppressions=now:redzone=64");
    }

    #[test]
    fn a_stored_run_cannot_name_a_file_or_a_program() {
        let stored = serde_json::json!({"options": {
            "LD_PRELOAD": {"detect_x": "1"},
            "ASAN_OPTIONS": {
                "coverage": "1", "external_symbolizer_path": "sh", "include": "file",
                "redzone": "32:coverage=1", "detect_x=1:coverage": "1", "strict_memcmp": "0",
            },
        }});
        let mut now = launcher("");
        let stored: DetectionOptions = serde_json::from_value(stored).unwrap();
        stored.apply(&mut now, false);
        assert_eq!(now.variable("ASAN_OPTIONS").unwrap(), "strict_memcmp=0");
        assert!(now.command.env.iter().all(|(name, _)| name != "LD_PRELOAD"));
    }
}
