//! Reads what a path such as `p->rows[i].size` held at a moment.

use std::ops::Range;

use super::{ObservedValue, ValueHistory};
use crate::program::VariableStorage;
use crate::trace::Node;

/// So many bytes of a string are shown beside its address.
const MAX_TEXT_BYTES: u64 = 64;
const MAX_PATH_BYTES: usize = 200;

type Pieces = Vec<(Range<u64>, VariableStorage)>;

impl ValueHistory<'_> {
    /// Returns the value of `path` just before `node`, or else those of its members. An index may
    /// be a sum of paths. The error says why there is nothing to read.
    pub fn evaluate(self, path: &str, node: Node) -> Result<Vec<ObservedValue>, String> {
        if path.len() > MAX_PATH_BYTES {
            return Err(format!(
                "an expression may have {MAX_PATH_BYTES} characters"
            ));
        }
        let path = self.with_numeric_indices(path.replace(' ', ""), node)?;
        let found = (self.trace.program).resolve_path(self.trace.address(node), &path)?;
        let mut pieces = found.pieces;
        if pieces.is_empty() {
            return Err(format!("`{path}` is optimised out there"));
        }
        for &offset in &found.pointers {
            let pointer = self.read_pointer(&from_offset(&pieces, offset), node);
            pieces = match pointer {
                Some(0) => return Err(format!("a pointer on the way to `{path}` is NULL")),
                Some(start) => vec![(0..u64::MAX, VariableStorage::Absolute(start))],
                None => return Err(format!("a pointer on the way to `{path}` is not known")),
            };
        }
        let mut values =
            self.read_object(&from_offset(&pieces, found.offset), &found.members, node);
        if let (
            [
                ObservedValue {
                    value: Some((start @ 1.., text)),
                    ..
                },
            ],
            true,
        ) = (&mut values[..], found.points_to_text)
        {
            text.extend(self.quote_text(*start, node));
        }
        Ok(values)
    }

    /// Replaces each index that is no number with its value, innermost first.
    fn with_numeric_indices(self, mut path: String, node: Node) -> Result<String, String> {
        let mut end = path.len();
        while let Some(open) = path[..end].rfind('[') {
            let mut depth = 0;
            let closes = |letter: char| {
                depth += i32::from(letter == '[') - i32::from(letter == ']');
                depth == 0
            };
            let close = open + path[open..].find(closes).ok_or("a bracket is not closed")?;
            let index = &path[open + 1..close];
            let number = self.sum(index, node)?;
            path.replace_range(open + 1..close, &number.to_string());
            end = open;
        }
        Ok(path)
    }

    /// Evaluates numbers and paths with `+` and `-` between them. Any indices in those are numbers.
    fn sum(self, text: &str, node: Node) -> Result<i64, String> {
        let is_operator = |&(at, letter): &(usize, char)| {
            let is_outside = text[..at].matches('[').count() == text[..at].matches(']').count();
            at > 0
                && is_outside
                && (letter == '+' || letter == '-' && !text[at..].starts_with("->"))
        };
        let hexadecimal = text
            .strip_prefix("0x")
            .map(|digits| i64::from_str_radix(digits, 16));
        if let Ok(number) = hexadecimal.unwrap_or_else(|| text.parse()) {
            return Ok(number);
        } else if let Some((at, operator)) = text.char_indices().rfind(is_operator) {
            let (left, right) = (
                self.sum(&text[..at], node)?,
                self.sum(&text[at + 1..], node)?,
            );
            return Ok(if operator == '+' {
                left.wrapping_add(right)
            } else {
                left.wrapping_sub(right)
            });
        }
        match &self.evaluate(text, node)?[..] {
            [
                ObservedValue {
                    value: Some((bits, shown)),
                    ..
                },
            ] => Ok(shown.parse().unwrap_or(*bits as i64)),
            _ => Err(format!("the index `{text}` is not known")),
        }
    }

    pub(super) fn read_pointer(self, pieces: &Pieces, node: Node) -> Option<u64> {
        let (_, storage) = pieces.iter().find(|(bytes, _)| bytes.start == 0)?;
        let bytes: Vec<u8> = self
            .read_piece(*storage, 8, node)?
            .0
            .into_iter()
            .collect::<Option<_>>()?;
        Some(u64::from_le_bytes(bytes.try_into().ok()?))
    }

    /// Quotes the bytes at `start`, up to a zero or the first that is not known.
    fn quote_text(self, start: u64, node: Node) -> Option<String> {
        let bytes = start..start.checked_add(MAX_TEXT_BYTES)?;
        let contents = self.contents(bytes, node, 1..self.end());
        let known = contents
            .iter()
            .map_while(|&byte| byte.filter(|&byte| byte != 0));
        let text = Vec::from_iter(known);
        let is_whole = contents.get(text.len()) == Some(&Some(0));
        let more = if is_whole { "" } else { "..." };
        (is_whole || !text.is_empty()).then(|| format!(" \"{}\"{more}", text.escape_ascii()))
    }
}

/// Returns the pieces of the part of an object that starts at `offset`.
fn from_offset(pieces: &Pieces, offset: i64) -> Pieces {
    let moved = |(bytes, storage): &(Range<u64>, VariableStorage)| match bytes.end {
        u64::MAX => Some((bytes.clone(), storage.advanced(offset)?)),
        end => {
            let offset = u64::try_from(offset).ok().filter(|&offset| offset < end)?;
            let storage = storage.advanced(offset.saturating_sub(bytes.start) as i64)?;
            Some((bytes.start.saturating_sub(offset)..end - offset, storage))
        }
    };
    pieces.iter().filter_map(moved).collect()
}
