//! Minimises a crashing input by delta debugging: pieces are removed while the crash remains.

use std::ops::Range;

use super::tokens::{self, Token};
use crate::methods::corpus::is_text;

/// A window of up to this many pieces is tried at every position. Longer windows do not overlap.
const MAX_SLIDING_PIECES: usize = 4;

/// A longer token is more likely padding than an identifier, and is shortened by bytes.
const MAX_WORD_BYTES: usize = 20;

/// A longer input is first cut into this many pieces, since a list of all its bytes or tokens would
/// be many times its size.
const MAX_PIECES: usize = 1 << 16;

/// A way of splitting an input into the pieces to remove.
type Split = fn(&[u8]) -> Vec<Range<usize>>;

/// Removes ever smaller pieces of `input`: statements, then tokens, then bytes.
///
/// `crashes` runs a shorter input, or returns `None` to end the search with what it has.
pub fn minimise<E>(
    input: &[u8],
    mut crashes: impl FnMut(&[u8]) -> Result<Option<bool>, E>,
) -> Result<Vec<u8>, E> {
    let mut kept = input.to_vec();
    loop {
        let before = kept.len();
        let splits: &[Split] = match is_text(input) && before <= MAX_PIECES {
            // Cutting letters out of words would leave the text shorter, and harder to read.
            true if input.len() > 32 => &[tokens::statements, words],
            true => &[tokens::statements, words, even_pieces],
            false => &[even_pieces],
        };
        for &split in splits {
            if !remove_pieces(&mut kept, split, &mut crashes)? {
                return Ok(kept);
            }
        }
        if kept.len() == before {
            return Ok(kept);
        }
    }
}

/// Splits an input into its bytes, or into `MAX_PIECES` pieces if it has more.
fn even_pieces(input: &[u8]) -> Vec<Range<usize>> {
    let width = input.len().div_ceil(MAX_PIECES).max(1);
    let starts = (0..input.len()).step_by(width);
    starts.map(|at| at..input.len().min(at + width)).collect()
}

/// Splits text into tokens, and overlong tokens into bytes.
fn words(text: &[u8]) -> Vec<Range<usize>> {
    let pieces = |Token { bytes, .. }| {
        let is_overlong = bytes.len() > MAX_WORD_BYTES;
        let width = if is_overlong { 1 } else { bytes.len() };
        bytes.step_by(width).map(move |at| at..at + width)
    };
    tokens::split(text).into_iter().flat_map(pieces).collect()
}

/// Tries to remove ever smaller windows of pieces. Returns `false` if `crashes` ends the search.
fn remove_pieces<E>(
    kept: &mut Vec<u8>,
    split: Split,
    crashes: &mut impl FnMut(&[u8]) -> Result<Option<bool>, E>,
) -> Result<bool, E> {
    let mut pieces = split(kept);
    let mut count = pieces.len().next_power_of_two() / 2;
    let mut shorter = Vec::new();
    while count > 0 {
        let slides = count <= MAX_SLIDING_PIECES;
        // Going from the end removes a use before its definition, and keeps earlier offsets valid.
        let mut end = pieces.len();
        while end > 0 {
            let start = end.saturating_sub(count);
            kept.clone_into(&mut shorter);
            shorter.drain(pieces[start].start..pieces[end - 1].end);
            end = match crashes(&shorter)? {
                None => return Ok(false),
                Some(true) => {
                    std::mem::swap(kept, &mut shorter);
                    start
                }
                Some(false) if slides => end - 1,
                Some(false) => start,
            };
        }
        pieces = split(kept);
        count = if slides { count - 1 } else { count / 2 };
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn contains(input: &[u8], part: &[u8]) -> bool {
        input.windows(part.len()).any(|window| window == part)
    }

    #[test]
    fn text_loses_whole_statements_and_tokens() {
        let input = b"let unused = 1;\nopen(handle, 20);\nprint(3);\nclose(handle);\n";
        let crashes = |text: &[u8]| contains(text, b"open(h") && contains(text, b"close");
        let found = minimise(input, |text| Ok::<_, ()>(Some(crashes(text)))).unwrap();
        assert_eq!(String::from_utf8_lossy(&found), "open(handleclose");
    }

    #[test]
    fn a_megabyte_shrinks_in_few_runs_and_giving_up_keeps_the_progress() {
        let mut input = vec![0; 1 << 20];
        input[700_001..700_004].copy_from_slice(b"\x01\x02\x03");
        for (max_runs, expected) in [(200, 3), (1, 1 << 20), (2, 1 << 19)] {
            let mut runs = 0;
            let found = minimise(&input, |input| {
                runs += 1;
                Ok::<_, ()>((runs <= max_runs).then(|| contains(input, b"\x01\x02\x03")))
            });
            assert_eq!(found.unwrap().len(), expected);
        }
    }
}
