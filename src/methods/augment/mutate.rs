//! The random edits that the augmentations apply to inputs. Nearly all of them are AFL's.
//!
//! An edit that does not fit the input leaves it alone. Havoc never allocates once the input has
//! room for [`EditLimits::length`] bytes.

use rand::{RngExt, SeedableRng};

use super::Rng;
use crate::engine::exec::MAX_INPUT;

/// The greatest step of an arithmetic edit.
const MAX_STEP: u32 = 35;

/// AFL's "interesting values". The rows hold nine 8-bit, ten 16-bit and eight 32-bit values.
#[rustfmt::skip]
const BOUNDARIES: [i32; 27] = [
    -128, -1, 0, 1, 16, 32, 64, 100, 127,
    -32768, -129, 128, 255, 256, 512, 1000, 1024, 4096, 32767,
    i32::MIN, -100_663_046, -32769, 32768, 65535, 65536, 100_663_045, i32::MAX,
];

/// The bounds on the size of an edit and of its result.
#[derive(Clone, Copy, Debug)]
pub struct EditLimits {
    /// No edit makes an input longer than this.
    pub length: usize,
    /// This is 1 if blocks are only small, 2 if they may be medium, and 3 if they may be large.
    pub block_sizes: u32,
}

type Mutator = fn(&mut Vec<u8>, &mut Rng, EditLimits);

/// AFL's havoc edits, repeated to give them its weights. Deletion outweighs insertion, so that
/// inputs stay short.
const HAVOC: [Mutator; 15] = [
    |input, rng, _| flip_bit(input, rng),
    |input, rng, _| set_boundary::<1>(input, rng),
    |input, rng, _| set_boundary::<2>(input, rng),
    |input, rng, _| set_boundary::<4>(input, rng),
    |input, rng, _| step::<1>(input, rng),
    |input, rng, _| step::<1>(input, rng),
    |input, rng, _| step::<2>(input, rng),
    |input, rng, _| step::<2>(input, rng),
    |input, rng, _| step::<4>(input, rng),
    |input, rng, _| step::<4>(input, rng),
    |input, rng, _| change_byte(input, rng),
    delete_block,
    delete_block,
    insert_block,
    |input, rng, limits| overwrite_block(input, rng, limits),
];

/// The edits that are applied singly, to find the value beside a check that havoc would overshoot.
const SINGLE_EDITS: [Mutator; 12] = [
    |input, rng, _| change_byte(input, rng),
    |input, rng, _| change_byte(input, rng),
    |input, rng, _| change_byte(input, rng),
    |input, rng, _| flip_bit(input, rng),
    |input, rng, _| step::<1>(input, rng),
    |input, rng, _| step::<2>(input, rng),
    |input, rng, _| set_boundary::<2>(input, rng),
    |input, rng, _| set_boundary::<4>(input, rng),
    delete_block,
    insert_block,
    |input, rng, _| input.truncate(rng.random_range(0..=input.len())),
    change_decimal,
];

/// Returns the limit on a mutant's length. Far longer ones run slowly and say little about the bug.
pub fn longest_mutant(seed_length: usize) -> usize {
    (4 * seed_length).clamp(8 << 10, MAX_INPUT)
}

pub fn single_edit(input: &mut Vec<u8>, rng: &mut Rng, limits: EditLimits) {
    SINGLE_EDITS[rng.random_range(0..SINGLE_EDITS.len())](input, rng, limits);
}

/// Returns an endless series of inputs that are one edit away from `seed`, the same every time.
pub fn neighbours(seed: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut rng = Rng::seed_from_u64(0);
    let limits = EditLimits {
        length: longest_mutant(seed.len()),
        block_sizes: 1,
    };
    std::iter::repeat_with(move || {
        let mut input = seed.to_vec();
        single_edit(&mut input, &mut rng, limits);
        input
    })
}

/// Applies AFL's havoc stage, a stack of 2, 4, ... or 128 random edits.
pub fn havoc(input: &mut Vec<u8>, rng: &mut Rng, limits: EditLimits) {
    for _ in 0..1 << rng.random_range(1..=7) {
        HAVOC[rng.random_range(0..HAVOC.len())](input, rng, limits);
    }
}

/// Writes the start of `head` and the rest of `tail` to `into`, cut where the two differ.
/// Returns `false` if they are too much alike.
pub fn splice(head: &[u8], tail: &[u8], rng: &mut Rng, into: &mut Vec<u8>) -> bool {
    let differs = |(a, b): (&u8, &u8)| a != b;
    let first = head.iter().zip(tail).position(differs);
    let last = head.iter().zip(tail).rposition(differs);
    let Some((first, last)) = first.zip(last).filter(|(first, last)| first < last) else {
        return false;
    };
    let cut = rng.random_range(first + 1..=last);
    into.clear();
    into.extend_from_slice(&head[..cut]);
    into.extend_from_slice(&tail[cut..]);
    true
}

pub fn flip_bit(input: &mut [u8], rng: &mut Rng) {
    edit_number::<1>(input, rng, |byte, rng| byte ^ (1 << rng.random_range(0..8)));
}

pub fn change_byte(input: &mut [u8], rng: &mut Rng) {
    edit_number::<1>(input, rng, |byte, rng| byte ^ rng.random_range(1..=255));
}

/// Writes one of the `BOUNDARIES` that fit in `WIDTH` bytes.
pub fn set_boundary<const WIDTH: usize>(input: &mut [u8], rng: &mut Rng) {
    let fitting = match WIDTH {
        1 => 9,
        2 => 19,
        _ => BOUNDARIES.len(),
    };
    edit_number::<WIDTH>(input, rng, |_, rng| {
        BOUNDARIES[rng.random_range(0..fitting)].cast_unsigned()
    });
}

/// Adds a small number to, or subtracts it from, a number of `WIDTH` bytes.
pub fn step<const WIDTH: usize>(input: &mut [u8], rng: &mut Rng) {
    edit_number::<WIDTH>(input, rng, |number, rng| {
        let step = rng.random_range(1..=MAX_STEP);
        match rng.random() {
            true => number.wrapping_add(step),
            false => number.wrapping_sub(step),
        }
    });
}

/// Returns a replacement for a decimal number: near it, small, negated, or near a power of two.
pub fn near_number(digits: &[u8], rng: &mut Rng) -> Vec<u8> {
    let digit = |number: i128, digit: &u8| 10 * number + i128::from(digit - b'0');
    let old = digits.iter().take(20).fold(0, digit);
    let new = match rng.random_range(0..8) {
        0 | 1 => old + rng.random_range(-2..=2),
        2 => old + rng.random_range(-32..=32),
        3 => rng.random_range(0..=old),
        4 => rng.random_range(old..=2 * old + 8),
        5 => rng.random_range(-1..=9),
        6 => -old,
        _ => (1 << rng.random_range(3..=64)) + rng.random_range(-1..=1),
    };
    new.to_string().into_bytes()
}

/// Replaces a decimal number in the input, or changes a byte if there is none.
fn change_decimal(input: &mut Vec<u8>, rng: &mut Rng, limits: EditLimits) {
    let from = rng.random_range(0..=input.len());
    let is_digit = |&at: &usize| input[at].is_ascii_digit();
    let Some(inside) = (from..input.len()).chain(0..from).find(is_digit) else {
        return change_byte(input, rng);
    };
    let start = (0..=inside).rev().take_while(is_digit).last();
    let end = (inside..input.len()).take_while(is_digit).last();
    let digits = start.unwrap_or(inside)..=end.unwrap_or(inside);
    let new = near_number(&input[digits.clone()], rng);
    input.splice(digits, new);
    input.truncate(limits.length);
}

fn delete_block(input: &mut Vec<u8>, rng: &mut Rng, limits: EditLimits) {
    if input.len() >= 2 {
        let length = block_length(input.len() - 1, rng, limits);
        let at = rng.random_range(0..=input.len() - length);
        input.drain(at..at + length);
    }
}

/// Inserts a copy of some block or, one time in four, a run of one byte.
fn insert_block(input: &mut Vec<u8>, rng: &mut Rng, limits: EditLimits) {
    let before = input.len();
    let room = limits.length.saturating_sub(before);
    if room == 0 {
        return;
    }
    if before > 0 && rng.random_ratio(3, 4) {
        let length = block_length(before.min(room), rng, limits);
        let from = rng.random_range(0..=before - length);
        input.extend_from_within(from..from + length);
    } else {
        let byte = filler(input, rng);
        input.resize(before + block_length(room, rng, limits), byte);
    }
    let added = input.len() - before;
    input[rng.random_range(0..=before)..].rotate_right(added);
}

/// Overwrites a block with another or, one time in four, with a run of one byte.
fn overwrite_block(input: &mut [u8], rng: &mut Rng, limits: EditLimits) {
    if input.len() < 2 {
        return;
    }
    let length = block_length(input.len() - 1, rng, limits);
    let to = rng.random_range(0..=input.len() - length);
    if rng.random_ratio(3, 4) {
        let from = rng.random_range(0..=input.len() - length);
        input.copy_within(from..from + length, to);
    } else {
        let byte = filler(input, rng);
        input[to..to + length].fill(byte);
    }
}

/// Rewrites `WIDTH` bytes at a random place as a number of either byte order.
fn edit_number<const WIDTH: usize>(
    input: &mut [u8],
    rng: &mut Rng,
    edit: impl FnOnce(u32, &mut Rng) -> u32,
) {
    let Some(last) = input.len().checked_sub(WIDTH) else {
        return;
    };
    let field = &mut input[rng.random_range(0..=last)..][..WIDTH];
    let big_endian = WIDTH > 1 && rng.random();
    if big_endian {
        field.reverse();
    }
    let mut bytes = [0; 4];
    bytes[..WIDTH].copy_from_slice(field);
    field.copy_from_slice(&edit(u32::from_le_bytes(bytes), rng).to_le_bytes()[..WIDTH]);
    if big_endian {
        field.reverse();
    }
}

/// Returns a random length from 1 to `max`. The ranges are AFL's block sizes.
fn block_length(max: usize, rng: &mut Rng, limits: EditLimits) -> usize {
    let (low, high) = match rng.random_range(0..limits.block_sizes) {
        0 => (1, 32),
        1 => (32, 128),
        _ if rng.random_ratio(9, 10) => (128, 1500),
        _ => (1500, 32768),
    };
    let low = if low >= max { 1 } else { low };
    rng.random_range(low..=high.min(max))
}

/// Returns a byte to fill a block with, which is random or taken from the input.
fn filler(input: &[u8], rng: &mut Rng) -> u8 {
    match input.is_empty() || rng.random() {
        true => rng.random(),
        false => input[rng.random_range(0..input.len())],
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    #[test]
    fn havoc_stays_within_the_length_limit_and_its_buffer() {
        let mut rng = Rng::seed_from_u64(1);
        for length in [1, 2, 5, 40, 3000] {
            let mut input = Vec::with_capacity(length);
            let capacity = input.capacity();
            for round in 0..300 {
                let limits = EditLimits {
                    length,
                    block_sizes: 1 + round % 3,
                };
                input.truncate(if round % 10 == 0 { 0 } else { length });
                havoc(&mut input, &mut rng, limits);
                assert!(input.len() <= length);
            }
            assert_eq!(input.capacity(), capacity);
        }
    }

    #[test]
    fn a_step_carries_in_both_byte_orders() {
        let mut rng = Rng::seed_from_u64(2);
        let mut results = BTreeSet::new();
        for _ in 0..5000 {
            let mut input = [0, 0];
            step::<2>(&mut input, &mut rng);
            results.insert(input);
        }
        let steps = (-35..=35_i16).filter(|&step| step != 0);
        let expected = steps.flat_map(|step| [step.to_le_bytes(), step.to_be_bytes()]);
        assert_eq!(results, expected.collect());
    }

    #[test]
    fn a_splice_differs_from_both_parents() {
        let mut rng = Rng::seed_from_u64(3);
        let mut child = Vec::new();
        assert!(splice(b"xxabyy", b"xxCDyyzz", &mut rng, &mut child));
        assert_eq!(child, b"xxaDyyzz");
        assert!(!splice(b"xxa", b"xxb", &mut rng, &mut child));
        assert!(!splice(b"", b"xxb", &mut rng, &mut child));
    }
}
