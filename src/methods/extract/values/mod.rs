//! What values the sites took over a corpus, and the thresholds that best separate the labels.

mod histogram;
mod statistics;
mod threshold;

pub use histogram::{Bucket, Histogram};
pub use statistics::{Collector, Extreme, Pointers, SiteValues, Statistics};
pub use threshold::{Accuracy, Side, Threshold, fit};
