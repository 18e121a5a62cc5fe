//! The methods of root-cause analysis. An augmentation makes a corpus of inputs, and an extraction
//! ranks source lines from it.

pub mod augment;
pub mod corpus;
pub mod external;
pub mod extract;
pub mod rank;
