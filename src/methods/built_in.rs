//! The methods that are compiled in: ours, and those that a caller of the library has added.

use super::augment::{self, Augmentation};
use super::extract::{self, Extraction};
use super::{CatalogError, MethodKind, NO_CORPUS};

/// The methods that are compiled in. The default holds only ours.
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
    /// Returns the name, kind and summary of each method.
    pub(super) fn all(&self) -> impl Iterator<Item = (&'static str, MethodKind, &'static str)> {
        let (augmentations, extractions) = (self.augmentations.iter(), self.extractions.iter());
        (augmentations.map(|method| (method.name, MethodKind::Augmentation, method.summary)))
            .chain(extractions.map(|method| (method.name, MethodKind::Extraction, method.summary)))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.all()
            .any(|(built_in_name, ..)| built_in_name.eq_ignore_ascii_case(name))
    }

    pub(super) fn augmentation(&self, name: &str) -> Option<&'static Augmentation> {
        (self.augmentations.iter().copied()).find(|method| method.name.eq_ignore_ascii_case(name))
    }

    pub(super) fn extraction(&self, name: &str) -> Option<&'static Extraction> {
        (self.extractions.iter().copied()).find(|method| method.name.eq_ignore_ascii_case(name))
    }

    /// Checks the name of a method that is to be added. It must be plain and unused, because it
    /// becomes the name of a folder of results and a word in configs.
    pub fn check_new_name(&self, name: &'static str) -> Result<(), CatalogError> {
        let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let is_reserved = (["all", NO_CORPUS].iter()).any(|word| word.eq_ignore_ascii_case(name));
        match is_plain && !is_reserved && !self.has(name) {
            true => Ok(()),
            false => Err(CatalogError::InvalidName(name)),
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
