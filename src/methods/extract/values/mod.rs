//! The values that each site (an instruction's operand or result) took over a corpus, and the
//! thresholds on them that best separate the labels.

mod histogram;
mod statistics;
mod threshold;

pub use histogram::{Bucket, Histogram, leading_bits};
pub use statistics::{Extreme, Pointers, SiteStatistics, SiteValues};
pub use threshold::{Side, Threshold, fit};
