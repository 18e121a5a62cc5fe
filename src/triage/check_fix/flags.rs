//! Compiler flags that can hide a fault while its sanitizer stays in the build.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::detector::Detector;
use crate::program::Program;

const SANITIZE: &str = "-fsanitize=";
const NO_SANITIZE: &str = "-fno-sanitize=";

/// Those of a build's flags, with each sanitizer of a list on its own. It is empty if the compiler
/// recorded none.
#[derive(Default, Serialize, Deserialize)]
pub struct Flags(BTreeSet<String>);

impl Flags {
    pub fn of(program: &Program) -> Self {
        let all = program
            .modules()
            .iter()
            .flat_map(|module| module.compiler_flags());
        Self::among(all)
    }

    fn among(all: impl Iterator<Item = String>) -> Self {
        let mut kept = BTreeSet::new();
        for flag in all {
            let list = [SANITIZE, NO_SANITIZE]
                .into_iter()
                .find_map(|start| Some((start, flag.strip_prefix(start)?)));
            if let Some((start, names)) = list {
                kept.extend(names.split(',').map(|name| format!("{start}{name}")));
            } else if flag.starts_with("-O") || hides_bad_accesses(&flag) || hides_undefined(&flag)
            {
                kept.insert(flag);
            }
        }
        Self(kept)
    }

    /// Whether `new` has a level of optimisation that this build had not.
    pub fn is_optimised_otherwise(&self, new: &Self) -> bool {
        let mut added = new.0.difference(&self.0);
        !self.0.is_empty() && added.any(|flag| flag.starts_with("-O") && flag != "-O0")
    }

    /// Why `detector` may see less in the build with the `new` flags than in this one.
    pub fn doubt(&self, new: &Self, detector: &Detector) -> Option<String> {
        if self.0.is_empty() || new.0.is_empty() {
            return None;
        }
        let (mut added, mut lost) = (new.0.difference(&self.0), self.0.difference(&new.0));
        let change = match detector {
            Detector::Address => format!("has {}", added.find(|flag| hides_bad_accesses(flag))?),
            Detector::Undefined(_) => match added.find(|flag| hides_undefined(flag)) {
                Some(flag) => format!("has {flag}"),
                None if new.0.contains("-fsanitize=undefined") => return None,
                None => format!(
                    "lacks {}",
                    lost.find(|flag| *flag == "-fsanitize=undefined")?
                ),
            },
            _ => return None,
        };
        Some(format!(
            "this build {change}, which can hide the fault from the sanitizer; rebuild with the \
             flags of the build that crashed"
        ))
    }
}

fn hides_bad_accesses(flag: &str) -> bool {
    flag.contains("asan-") && flag.ends_with("=0") || flag.starts_with("-fno-sanitize-address")
}

fn hides_undefined(flag: &str) -> bool {
    flag.starts_with(NO_SANITIZE) || flag.starts_with("-fwrapv") || flag == "-fno-strict-overflow"
}
