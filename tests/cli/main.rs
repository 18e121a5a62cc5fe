//! The command line, used as a user would use it.

mod bad_input;
mod config;
mod experiment;
mod explain;
mod report;
mod run;
mod workshop;
