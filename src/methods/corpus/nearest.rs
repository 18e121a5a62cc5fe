//! Chooses the passing input that is nearest to a failing one.

use crate::engine::exec::Executor;
use crate::methods::rank::evidence::InputEdit;

/// One changed byte counts as much in an input's distance as this many skipped edges and blocks.
const DISTANCE_PER_BYTE: usize = 4;

/// The nearest so far. Edit size alone is a poor distance: one bad byte can make the program reject
/// an input at once. So it also counts the edges and blocks of the failing run that were skipped.
pub struct NearestPassing<'a> {
    failing: &'a [u8],
    failing_path: Vec<u8>,
    nearest: Option<(usize, InputEdit)>,
}

impl<'a> NearestPassing<'a> {
    /// Starts a search around `failing`, which `executor` has just run.
    pub fn new(failing: &'a [u8], executor: &Executor<'_>) -> Self {
        Self {
            failing,
            failing_path: executor.counters().to_vec(),
            nearest: None,
        }
    }

    /// Considers an `input` that has just passed on `executor`.
    pub fn offer(&mut self, input: &[u8], executor: &Executor<'_>) {
        let both = self.failing_path.iter().zip(executor.counters());
        let edit = InputEdit::between(self.failing, input);
        let distance =
            both.filter(|(old, new)| old > new).count() + DISTANCE_PER_BYTE * edit.size();
        if self.nearest.as_ref().is_none_or(|(min, _)| distance < *min) {
            self.nearest = Some((distance, edit));
        }
    }

    pub fn into_edit(self) -> Option<InputEdit> {
        self.nearest.map(|(_, edit)| edit)
    }
}
