//! The methods of root-cause analysis. An augmentation makes a corpus of inputs, and an extraction
//! ranks source lines from it.

pub mod augment;
mod built_in;
mod catalog;
mod chosen;
pub mod corpus;
pub mod external;
pub mod extract;
pub mod labelling;
pub mod rank;

pub use built_in::BuiltInMethods;
pub use catalog::{CatalogError, MethodCatalog, MethodOptions, MethodSummary};
pub use chosen::{Augmenter, Chosen, Error, ExternalFailure, Extractor, MethodContext};

/// The placeholder name of the augmentation when the extraction needs no corpus.
pub const NO_CORPUS: &str = "none";

/// The step of an analysis that a method performs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MethodKind {
    Augmentation,
    Extraction,
}

impl MethodKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Augmentation => "augmentation",
            Self::Extraction => "extraction",
        }
    }
}
