//! The methods that are compiled in: ours, and those that a caller of the library has added.

use super::{CatalogError, MethodKind, NO_CORPUS};
use crate::methods::augment::{self, Augmentation};
use crate::methods::extract::{self, Extraction};

#[derive(Clone)]
pub struct BuiltInMethods {
    pub augmentations: Vec<&'static Augmentation>,
    pub extractions: Vec<&'static Extraction>,
}

impl Default for BuiltInMethods {
    fn default() -> Self {
        Self {
            augmentations: augment::METHODS.iter().collect(),
            extractions: extract::METHODS.iter().collect(),
        }
    }
}

impl BuiltInMethods {
    /// The name, kind and summary of each.
    pub(super) fn all(&self) -> impl Iterator<Item = (&'static str, MethodKind, &'static str)> {
        let (augmentations, extractions) = (self.augmentations.iter(), self.extractions.iter());
        (augmentations.map(|it| (it.name, MethodKind::Augmentation, it.summary)))
            .chain(extractions.map(|it| (it.name, MethodKind::Extraction, it.summary)))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.all().any(|(own, ..)| own.eq_ignore_ascii_case(name))
    }

    pub(super) fn augmentation(&self, name: &str) -> Option<&'static Augmentation> {
        (self.augmentations.iter().copied()).find(|it| it.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn extraction(&self, name: &str) -> Option<&'static Extraction> {
        (self.extractions.iter().copied()).find(|it| it.name.eq_ignore_ascii_case(name))
    }

    /// A name becomes that of a folder of results, and is a word in configs.
    pub fn check_new_name(&self, name: &'static str) -> Result<(), CatalogError> {
        let is_plain = name.starts_with(|it: char| it.is_ascii_alphanumeric())
            && (name.bytes()).all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it));
        let is_reserved = (["all", NO_CORPUS].iter()).any(|it| it.eq_ignore_ascii_case(name));
        match is_plain && !is_reserved && !self.has(name) {
            true => Ok(()),
            false => Err(CatalogError::UnfitName(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_name_is_plain_and_its_own() {
        let methods = BuiltInMethods::default();
        assert!(methods.check_new_name("D-Star_2").is_ok());
        for name in ["", "causal", "ALL", "none", "../up", "a@b", "-x", "a b"] {
            assert!(methods.check_new_name(name).is_err(), "{name}");
        }
    }
}
