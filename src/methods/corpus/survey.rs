//! Finds which bytes of a crashing input the crash needs, by changing each in turn.

use std::ops::Range;

/// An input of more bytes than this is divided into this many ranges, each changed as a whole.
const MAX_RANGES: usize = 512;

/// Returns the ranges of `input`, ascending and not adjacent, in which a change stops the crash.
///
/// `crashes` runs a changed input. If it returns `None` to give up, so does this function.
pub fn bytes_that_matter<E>(
    input: &[u8],
    mut crashes: impl FnMut(&[u8]) -> Result<Option<bool>, E>,
) -> Result<Option<Vec<Range<usize>>>, E> {
    let width = input.len().div_ceil(MAX_RANGES).max(1);
    let (mut changed, mut found) = (input.to_vec(), Vec::<Range<usize>>::new());
    for start in (0..input.len()).step_by(width) {
        let range = start..input.len().min(start + width);
        let mut matters = false;
        // 0x01 is a small change that usually keeps text valid. 0xc0 changes a number greatly.
        for mask in [0x01, 0xc0] {
            let bytes = changed[range.clone()].iter_mut().zip(&input[range.clone()]);
            bytes.for_each(|(byte, old)| *byte = old ^ mask);
            let Some(crashed) = crashes(&changed)? else {
                return Ok(None);
            };
            matters = !crashed;
            if matters {
                break;
            }
        }
        changed[range.clone()].copy_from_slice(&input[range.clone()]);
        match found.last_mut() {
            _ if !matters => {}
            Some(last) if last.end == range.start => last.end = range.end,
            _ => found.push(range),
        }
    }
    Ok(Some(found))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_a_magic_number_and_a_bound_and_nothing_else() {
        let crashes = |input: &[u8]| Ok::<_, ()>(Some(input.starts_with(b"GO") && input[5] > 100));
        let found = bytes_that_matter(b"GOabc\xf0xyz", crashes);
        assert_eq!(found, Ok(Some(vec![0..2, 5..6])));
    }

    #[test]
    fn a_long_input_takes_a_bounded_number_of_runs() {
        let mut runs = 0;
        let found = bytes_that_matter(&[7; 100_000], |input| {
            runs += 1;
            Ok::<_, ()>(Some(input[99_999] == 7))
        });
        let found = found.unwrap().unwrap();
        assert!(runs <= 2 * MAX_RANGES && found.len() == 1 && found[0].contains(&99_999));
    }
}
