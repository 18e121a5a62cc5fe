//! Measures the default method on many bugs, and fits its weights to the measurements.
//!
//! `campaign` runs each bug in a process of its own, where `measure` analyses it and stores a
//! `measurement`. `summary` makes the tables of ranks. `table` reduces the measurements to the
//! numbers that the repository keeps, from which `fit` finds the weights and `validation` tests them
//! on projects that they were not fitted to.

pub mod campaign;
mod fit;
pub mod measure;
pub mod measurement;
pub mod selection;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
pub mod validation;
