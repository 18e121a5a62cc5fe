//! Finds compiler flags that can hide a fault even though its sanitizer is still in the build.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::detector::Detector;
use crate::program::Program;

const SANITIZE: &str = "-fsanitize=";
const UNDEFINED: &str = "-fsanitize=undefined";
const NO_SANITIZE: &str = "-fno-sanitize=";

/// The relevant flags of a build, with `-fsanitize=a,b` split into one entry for each sanitizer.
/// The set is empty if the debug information records no flags.
#[derive(Default, Serialize, Deserialize)]
pub struct CompilerFlags(BTreeSet<String>);

impl CompilerFlags {
    pub fn from_program(program: &Program) -> Self {
        let (modules, mut kept) = (program.modules().iter(), BTreeSet::new());
        for flag in modules.flat_map(|module| module.compiler_flags()) {
            let strip = |start| Some((start, flag.strip_prefix(start)?));
            if let Some((start, names)) = strip(SANITIZE).or(strip(NO_SANITIZE)) {
                kept.extend(names.split(',').map(|name| format!("{start}{name}")));
            } else if flag.starts_with("-O") || weakens_asan(&flag) || weakens_ubsan(&flag) {
                kept.insert(flag);
            }
        }
        Self(kept)
    }

    /// Returns whether `new` has an optimisation level, other than `-O0`, that this build lacked.
    pub fn is_optimised_differently(&self, new: &Self) -> bool {
        let mut added = new.0.difference(&self.0);
        !self.0.is_empty() && added.any(|flag| flag.starts_with("-O") && flag != "-O0")
    }

    /// Returns the reason, if any, why `detector` may miss more with the `new` flags.
    pub fn check_detector(&self, new: &Self, detector: &Detector) -> Option<String> {
        if self.0.is_empty() || new.0.is_empty() {
            return None;
        }
        let (mut added, mut lost) = (new.0.difference(&self.0), self.0.difference(&new.0));
        let change = match detector {
            Detector::Address => format!("has {}", added.find(|flag| weakens_asan(flag))?),
            Detector::Undefined(_) => match added.find(|flag| weakens_ubsan(flag)) {
                Some(flag) => format!("has {flag}"),
                None => format!("lacks {}", lost.find(|flag| *flag == UNDEFINED)?),
            },
            _ => return None,
        };
        Some(format!(
            "this build {change}, which can hide the fault from the sanitizer; rebuild with the \
             flags of the build that crashed"
        ))
    }
}

fn weakens_asan(flag: &str) -> bool {
    flag.contains("asan-") && flag.ends_with("=0") || flag.starts_with("-fno-sanitize-address")
}

fn weakens_ubsan(flag: &str) -> bool {
    flag.starts_with(NO_SANITIZE) || flag.starts_with("-fwrapv") || flag == "-fno-strict-overflow"
}
