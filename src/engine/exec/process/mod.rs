//! Starting the program as a confined process, and running it untouched.

pub mod confine;
pub mod cores;
pub mod detection;
pub mod guard;
pub mod harness;
pub mod launch;
pub mod libtool;
pub mod limits;
pub mod memory_file;
pub mod plain;
pub mod reaper;
pub mod sanitizers;
pub mod scratch;
pub mod temporary;
pub mod tool;
mod tree;
