//! The command line, used as a user would use it.

mod bad_input;
mod check_fix;
mod cluster;
mod config;
mod doctor;
mod experiment;
mod explain;
mod external;
mod faults;
mod fetch;
mod files;
mod help;
mod hidden_crashes;
mod layers;
mod library;
mod pages;
mod programs;
mod report;
mod review;
mod run;
mod sarif;
mod scenario;
mod stored;
mod triage;
mod web;
mod workshop;
