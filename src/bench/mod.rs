//! The benchmark: targets, trials, experiments and their statistics.

pub mod target;
