//! The public library: all that `lib.rs` exports but the command line.
//!
//! Its types wrap the private ones and hide their fields, so that those stay free to change.

mod analysis;
mod blocks;
mod error;
mod explanation;
mod explorer;
mod method;
mod recorded;
mod runs;

pub use crate::trace::BlockEventKind;
pub use analysis::Analysis;
pub use blocks::{BlockVisits, CodeBlock, ExecutedLine, OrderedRun};
pub use error::{Error, ErrorKind};
pub use explanation::{Crash, Explanation, Line, Location};
pub use explorer::{Attempt, Explorer, Outcome};
pub use method::{Method, MethodError};
pub use recorded::{HeapBlock, InputBytes, Moment, RecordedRun, Value};
pub use runs::{Run, Runs};
