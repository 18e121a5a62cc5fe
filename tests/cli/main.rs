//! The command line, used as a user would use it.

mod bad_input;
mod config;
mod experiment;
mod explain;
mod pages;
mod report;
mod review;
mod run;
mod sarif;
mod web;
mod workshop;
