//! Passes the stream that tracing probes write on to a consumer, once, even if a run is repeated.

/// A consumer that takes a run's stream in chunks.
pub type Sink<'a> = &'a mut dyn FnMut(&[u32]);

/// The stream of one input, across all attempts to run it.
pub struct Stream<'s> {
    sink: Sink<'s>,
    /// The number of words that `sink` has been given.
    delivered: usize,
}

impl<'s> Stream<'s> {
    pub fn new(sink: Sink<'s>) -> Self {
        Self { sink, delivered: 0 }
    }

    /// Returns a sink for one attempt. It skips the words that earlier attempts have delivered.
    pub fn attempt(&mut self) -> impl FnMut(&[u32]) {
        let mut position = 0;
        move |words| {
            let new = words.get(self.delivered - position..).unwrap_or_default();
            position += words.len();
            self.delivered = self.delivered.max(position);
            (self.sink)(new);
        }
    }
}
