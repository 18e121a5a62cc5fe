//! Starts programs as confined child processes in scratch folders, limits them and ends them.
//!
//! Both engines build on this, and `plain` uses it to run the program untouched.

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
pub mod preload;
pub mod reaper;
pub mod rules;
pub mod sanitizers;
pub mod scratch;
pub mod temporary;
pub mod tool;
pub mod tree;
pub mod unit_tests;
pub mod watch;
