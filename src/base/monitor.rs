//! The handle through which one piece of work is cancelled, collects its warnings and shows its
//! progress. Analyses that run side by side each have their own.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::sync::lock;
use super::terminal::{self, Progress};

/// How much a [`Monitor`] prints on standard error. Each level includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verbosity {
    /// Warnings are only collected.
    #[default]
    Silent,
    Warnings,
    /// Notes and progress bars are shown too.
    Progress,
    /// An early answer is shown too. That would confuse if several analyses ran at once.
    Preview,
}

/// A cancel flag, a list of warnings and a verbosity. Clones share the flag and the list.
#[derive(Clone, Debug, Default)]
pub struct Monitor {
    cancelled: Arc<AtomicBool>,
    warnings: Arc<Mutex<Vec<String>>>,
    verbosity: Verbosity,
}

impl Monitor {
    pub fn with_verbosity(&self, verbosity: Verbosity) -> Self {
        Self {
            verbosity,
            ..self.clone()
        }
    }

    /// Returns a clone with a fresh cancel flag, for short final work after a cancellation.
    pub fn for_winding_up(&self) -> Self {
        Self {
            cancelled: Arc::default(),
            ..self.clone()
        }
    }

    /// Returns the flag that cancels the work. Long work polls it, stops, and keeps what it found.
    pub fn cancel_flag(&self) -> Arc<AtomicBool> {
        self.cancelled.clone()
    }

    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Relaxed)
    }

    /// Records and prints a warning, once however often it is raised.
    pub fn warn(&self, message: &str) {
        let mut warnings = lock(&self.warnings);
        if !warnings.iter().any(|earlier| earlier == message) {
            warnings.push(message.to_owned());
            if self.verbosity >= Verbosity::Warnings {
                terminal::note(&format!("warning: {message}"));
            }
        }
    }

    /// Returns the warnings that have been raised so far, in order.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    /// Puts the warnings raised so far in front of those in `report`, without duplicates.
    pub fn merge_warnings(&self, report: &mut Vec<String>) {
        for warning in std::mem::replace(report, self.warnings()) {
            if !report.contains(&warning) {
                report.push(warning);
            }
        }
    }

    /// Prints those of a report's warnings that have not been printed yet. Commands call this after
    /// printing the report, so that the warnings do not scroll out of sight.
    pub fn warn_all(&self, report: &[String]) {
        report.iter().for_each(|warning| self.warn(warning));
    }

    /// Prints a line that says what is being done.
    pub fn note(&self, message: &str) {
        if self.verbosity >= Verbosity::Progress {
            terminal::note(message);
        }
    }

    /// Shows an early answer while the work goes on.
    pub fn preview(&self, text: &str) {
        if self.verbosity >= Verbosity::Preview {
            terminal::show_preview(text);
        }
    }

    /// Starts a progress bar for work of `total` steps, or of unknown length.
    pub fn progress(&self, label: &str, total: Option<u64>) -> Progress {
        Progress::new(label, total, self.verbosity >= Verbosity::Progress)
    }
}
