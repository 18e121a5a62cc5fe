//! Handing a run's stream on, across repeated attempts at one input.

/// Takes the stream of a run, piece by piece.
pub type Sink<'a> = &'a mut dyn FnMut(&[u32]);

/// One input's stream. When the input is run again, what the sink already has is not repeated.
pub struct Stream<'s> {
    sink: Sink<'s>,
    delivered: usize,
}

impl<'s> Stream<'s> {
    pub fn new(sink: Sink<'s>) -> Self {
        Self { sink, delivered: 0 }
    }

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
