//! Contrast's mutations: small edits, placed by what is known of the bytes that the crash needs.

use std::ops::Range;

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::tokens::{self, Token, TokenKind};
use crate::methods::augment::{Rng, mutate};
use crate::methods::corpus::Label;

/// Text is split into tokens only this far on each side of an edit.
const WINDOW_BYTES: usize = 512;
const SYMBOLS: &[u8] = b"()[]{}<>+-*/%=!&|^~?:;,.'\"\\#@$ \n";

/// An input, and for each byte whether the crash is thought to need it.
#[derive(Clone, Default)]
pub struct MarkedInput {
    pub bytes: Vec<u8>,
    /// This is empty if no byte is marked, which halves the memory of a large input.
    matters: Vec<bool>,
}

impl MarkedInput {
    /// Marks the ranges in `matter` as needed.
    pub fn new(bytes: &[u8], matter: &[Range<usize>]) -> Self {
        let mut matters = vec![false; if matter.is_empty() { 0 } else { bytes.len() }];
        (matter.iter()).for_each(|range| matters[range.clone()].fill(true));
        let bytes = bytes.to_vec();
        Self { bytes, matters }
    }

    /// Edits the input, aiming at a label. For a pass, a few edits target the bytes that the crash
    /// needs. For a crash, more edits target the other bytes, to show what is irrelevant.
    pub fn edit(&mut self, aim: Label, is_text: bool, rng: &mut Rng) {
        let max_edits = match aim {
            Label::Pass => 2,
            Label::Crash => 6,
        };
        let edits = match rng.random() {
            true => 1,
            false => rng.random_range(1..=max_edits),
        };
        for _ in 0..edits {
            let at = self.draw_offset(aim == Label::Pass, rng);
            let (range, with) = match self.bytes.is_empty() {
                true => (0..0, vec![rng.random()]),
                false if is_text && rng.random_ratio(3, 4) => edit_text(&self.bytes, at, rng),
                false => edit_bytes(&self.bytes, at, rng),
            };
            if !self.matters.is_empty() {
                let matters = self.matters[range.clone()].contains(&true);
                (self.matters).splice(range.clone(), std::iter::repeat_n(matters, with.len()));
            }
            self.bytes.splice(range, with);
        }
    }

    /// Draws an offset. Four times in five, it retries until the byte's mark equals `matters`.
    fn draw_offset(&self, matters: bool, rng: &mut Rng) -> usize {
        let mut at = 0;
        for _ in 0..if rng.random_ratio(1, 5) { 1 } else { 64 } {
            at = rng.random_range(0..self.bytes.len().max(1));
            if self.matters.get(at).is_some_and(|&mark| mark) == matters {
                break;
            }
        }
        at
    }
}

/// A range of the input, and the bytes that replace it.
type Edit = (Range<usize>, Vec<u8>);

/// Draws an edit of binary data at or near offset `at`.
fn edit_bytes(input: &[u8], at: usize, rng: &mut Rng) -> Edit {
    let slice_at = |at: usize, length: usize| at..input.len().min(at + length);
    let field = |width: usize, edit: fn(&mut [u8], &mut Rng), rng: &mut Rng| {
        let range = slice_at(at.saturating_sub(rng.random_range(0..width)), width);
        let mut bytes = input[range.clone()].to_vec();
        edit(&mut bytes, rng);
        (range, bytes)
    };
    let length = 1 << rng.random_range(0..5);
    let elsewhere = input[slice_at(rng.random_range(0..input.len()), length)].to_vec();
    match rng.random_range(0..16) {
        0 | 1 => field(1, mutate::flip_bit, rng),
        2 | 3 => field(1, mutate::change_byte, rng),
        4 => field(1, mutate::step::<1>, rng),
        5 => field(1, mutate::set_boundary::<1>, rng),
        6 => field(2, mutate::set_boundary::<2>, rng),
        7 => field(4, mutate::set_boundary::<4>, rng),
        8 | 9 => {
            let near = input[at].wrapping_add_signed(rng.random_range(-2..=2));
            (at..at + 1, vec![near])
        }
        10 => (at..at + 1, vec![rng.random_range(0..16)]),
        11 => (slice_at(at, length), Vec::new()),
        12 => (slice_at(at, elsewhere.len()), elsewhere),
        13 => (at..at, elsewhere),
        14 => (at..at, (0..length).map(|_| rng.random()).collect()),
        _ => (input.len()..input.len(), elsewhere),
    }
}

/// Draws an edit of the statement or the token at offset `at`.
fn edit_text(input: &[u8], at: usize, rng: &mut Rng) -> Edit {
    let start = at.saturating_sub(WINDOW_BYTES);
    let text = &input[start..input.len().min(at + WINDOW_BYTES)];
    let (range, with) = match rng.random_range(0..6) {
        0 => edit_statement(text, at - start, rng),
        _ => edit_token(text, at - start, rng),
    };
    (start + range.start..start + range.end, with)
}

fn edit_statement(text: &[u8], at: usize, rng: &mut Rng) -> Edit {
    let all = tokens::statements(text);
    let here = all[all.partition_point(|range| range.end <= at)].clone();
    let other = text[all[rng.random_range(0..all.len())].clone()].to_vec();
    match rng.random_range(0..4) {
        0 => (here, Vec::new()),
        1 => (here, other),
        2 => (here.start..here.start, other),
        _ => (here.end..here.end, other),
    }
}

fn edit_token(text: &[u8], at: usize, rng: &mut Rng) -> Edit {
    let all = tokens::split(text);
    let index = all.partition_point(|token| token.bytes.end <= at);
    let Token { kind, bytes: here } = all[index].clone();
    let span = |first: usize, rng: &mut Rng| {
        let last = (first + rng.random_range(0..3) * rng.random_range(0..4)).min(all.len() - 1);
        all[first].bytes.start..all[last].bytes.end
    };
    let elsewhere = text[span(rng.random_range(0..all.len()), rng)].to_vec();
    match (rng.random_range(0..10), kind) {
        (0..6, TokenKind::Number) => (here.clone(), mutate::near_number(&text[here], rng)),
        (0..3, TokenKind::Word | TokenKind::Symbol) => {
            let alike: Vec<&Token> = all.iter().filter(|token| token.kind == kind).collect();
            let other = alike.choose(rng).map_or(0..0, |token| token.bytes.clone());
            (here, text[other].to_vec())
        }
        (3, TokenKind::Word) => (here, mutate::near_number(b"1", rng)),
        (4, TokenKind::Word) => (at..at + 1, vec![rng.random_range(b'a'..=b'z')]),
        (3 | 4, TokenKind::Symbol) => (here, vec![SYMBOLS[rng.random_range(0..SYMBOLS.len())]]),
        (5, _) => (at..at, vec![rng.random_range(b' '..=b'~')]),
        (6 | 7, _) => (span(index, rng), Vec::new()),
        (8, _) => (span(index, rng), elsewhere),
        (9, _) => (here.start..here.start, text[span(index, rng)].to_vec()),
        _ => (here.start..here.start, elsewhere),
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn edits_mostly_spare_or_hit_the_bytes_that_matter_as_they_are_asked() {
        let mut rng = Rng::seed_from_u64(1);
        let text = [&b"KEY"[..], &b" filler, 12;".repeat(10)].concat();
        let parent = MarkedInput::new(&text, std::slice::from_ref(&(0..3)));
        for is_text in [false, true] {
            let [crashing, passing] = [Label::Crash, Label::Pass].map(|aim| {
                let spared = |_: &u32| {
                    let mut child = parent.clone();
                    child.edit(aim, is_text, &mut rng);
                    child.bytes.starts_with(b"KEY")
                };
                (0..500).filter(spared).count()
            });
            assert!(crashing > 450 && passing < 280, "{crashing} {passing}");
        }
    }

    #[test]
    fn marks_follow_their_bytes_through_any_edits() {
        let mut rng = Rng::seed_from_u64(2);
        for round in 0..300 {
            let bytes = &b"x1 = 007;\n\xff"[..round % 12];
            let mut input = MarkedInput::new(bytes, &Vec::from_iter(Some(0..bytes.len() / 2)));
            for _ in 0..20 {
                input.edit(Label::Crash, round % 2 == 0, &mut rng);
                assert!(input.matters.is_empty() || input.bytes.len() == input.matters.len());
            }
        }
    }
}
