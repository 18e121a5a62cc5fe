//! Predicates: claims about one instruction that tell crashing runs from passing ones. AuroraFE
//! and Causal both fit them to a corpus and put them into words.

mod choice;
mod naming;
mod predicate;
mod wording;

pub use choice::{best_for_branch, best_for_site, best_witnessed_branch, best_witnessed_value};
pub use naming::{name_branch_test, name_value_test};
pub use predicate::{BranchCounts, Fitted, Predicate, directions};
#[cfg(test)]
pub use predicate::{BranchTest, Flag, ValueTest};
pub use wording::{REACHED, describe};
