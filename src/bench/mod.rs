//! The benchmark: targets, trials, experiments and their statistics.
